//! Loads the files that a user would give to `kubectl apply`, as strictly as the API server would.

use std::{collections::BTreeMap, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::CustomResourceExt;
use serde_json::{Map, Value};

use crate::{CdcJob, Invalid, budget::Budget, message, spec::SecretKeyRef, yaml};

/// In one file.
const MAX_JOBS: usize = 200;
const MAX_LISTED_KEYS: usize = 10;

static SPEC_SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let crd = serde_json::json!(CdcJob::crd());
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].clone()
});

/// The CdcJobs and Secrets of some files. It has no `Debug`, as it holds passwords.
#[derive(Default)]
pub struct Manifests {
    /// Each job with the name of its file.
    pub jobs: Vec<(String, CdcJob)>,
    secrets: Vec<Secret>,
}

struct Secret {
    namespace: Option<String>,
    name: String,
    values: BTreeMap<String, Result<Vec<u8>, &'static str>>,
}

/// The file that is being read, and what it has used of its limits.
struct File<'a> {
    name: &'a str,
    jobs: usize,
    budget: Budget,
}

impl Secret {
    fn is_in(&self, namespace: Option<&str>) -> bool {
        match (self.namespace.as_deref(), namespace) {
            (Some(own), Some(wanted)) => own == wanted,
            _ => true,
        }
    }

    /// Some of its keys. One with no value may be the part of a password after a comma.
    fn listed_keys(&self) -> Vec<String> {
        let has_value = |value: &Result<Vec<u8>, &str>| !value.as_ref().is_ok_and(Vec::is_empty);
        let keys = self.values.iter().filter(|(_, value)| has_value(value));
        keys.take(MAX_LISTED_KEYS)
            .map(|(key, _)| message::key(key))
            .collect()
    }
}

impl Manifests {
    pub fn add_file(&mut self, file: &str, bytes: &[u8]) -> Result<(), Invalid> {
        let mut reading = File {
            name: file,
            jobs: 0,
            budget: Budget::default(),
        };
        for document in yaml::documents(bytes).map_err(|why| Invalid::new(file, why))? {
            self.add(&mut reading, document)
                .map_err(|bad| Invalid::new(format!("{file}: {}", bad.field), bad.message))?;
        }
        Ok(())
    }

    fn add(&mut self, file: &mut File<'_>, mut document: Value) -> Result<(), Invalid> {
        let text = |field: &str| document[field].as_str().unwrap_or_default();
        match (text("apiVersion"), text("kind")) {
            ("tailrace.dev/v1alpha1", "CdcJob") => {
                file.jobs += 1;
                if file.jobs > MAX_JOBS {
                    let message = format!("the file has more than {MAX_JOBS} CdcJobs; split it");
                    return Err(Invalid::new("kind", message));
                }
                self.jobs
                    .push((file.name.into(), job(document, &mut file.budget)?));
            }
            ("v1", "Secret") => self.secrets.push(secret(&document)),
            (_, "List" | "CdcJobList" | "SecretList") => {
                if let Value::Array(items) = document["items"].take() {
                    for item in items {
                        self.add(file, item)?;
                    }
                }
            }
            (_, "CdcJob") => {
                return Err(Invalid::new("apiVersion", "must be tailrace.dev/v1alpha1"));
            }
            (version, _) if version.starts_with("tailrace.dev/") => {
                return Err(Invalid::new("kind", "must be CdcJob"));
            }
            _ => {}
        }
        Ok(())
    }

    /// A Secret's value, or why there is none. Documents with no namespace belong to any.
    pub fn secret(
        &self,
        namespace: Option<&str>,
        reference: &SecretKeyRef,
    ) -> Result<Vec<u8>, String> {
        let SecretKeyRef { name, key } = reference;
        let is_named = |secret: &&Secret| secret.name == *name && secret.is_in(namespace);
        let Some(secret) = self.secrets.iter().rfind(is_named) else {
            return Err(format!(
                "the Secret {name:?} is in none of the files given; add its file to the command, \
                 or use {{env: NAME}}"
            ));
        };
        let value = secret.values.get(key).ok_or_else(|| {
            let keys = secret.listed_keys();
            format!("the Secret {name:?} has no key {key:?}; add it, or name one of {keys:?}")
        })?;
        value
            .clone()
            .map_err(|why| format!("the key {key:?} of the Secret {name:?} {why}"))
    }
}

fn secret(document: &Value) -> Secret {
    let mut values = BTreeMap::new();
    for section in ["data", "stringData"] {
        for (key, value) in document[section].as_object().into_iter().flatten() {
            let bytes = match value {
                Value::Null => Ok(Vec::new()),
                Value::String(text) if section == "stringData" => Ok(text.clone().into_bytes()),
                Value::String(text) => STANDARD
                    .decode(text.replace(['\r', '\n'], ""))
                    .map_err(|_| "is not base64; use stringData"),
                _ => Err("is not a string; put it in quotes"),
            };
            values.insert(key.clone(), bytes);
        }
    }
    let field = |name: &str| document["metadata"][name].as_str().map(String::from);
    Secret {
        namespace: field("namespace"),
        name: field("name").unwrap_or_default(),
        values,
    }
}

fn job(mut document: Value, budget: &mut Budget) -> Result<CdcJob, Invalid> {
    if let Some(fields) = document.as_object_mut() {
        fields.remove("status");
        // Nothing reads it, and it can be the largest part of what `kubectl get` prints.
        if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        let known = ["apiVersion", "kind", "metadata", "spec"];
        if let Some(stray) = fields.keys().find(|field| !known.contains(&field.as_str())) {
            return Err(unknown_field("", stray, &known));
        }
    }
    conform("spec", &mut document["spec"], &SPEC_SCHEMA)?;
    let job: CdcJob = serde_path_to_error::deserialize(document).map_err(|error| {
        let why = message::without_value(&error.inner().to_string());
        Invalid::new(message::key(&error.path().to_string()), why)
    })?;
    job.validate_within(false, budget)?;
    Ok(job)
}

/// Checks names and types against the CRD's schema and drops nulls. Unlike serde's, its messages
/// never repeat a value, which may be a password in the wrong place.
fn conform(path: &str, value: &mut Value, schema: &Value) -> Result<(), Invalid> {
    let Some(kind) = schema["type"].as_str() else {
        return Ok(());
    };
    if kind == "boolean"
        && let Some(flag) = value.as_str().and_then(yaml_1_1_boolean)
    {
        *value = Value::Bool(flag);
    }
    match (kind, value) {
        ("object", Value::Object(fields)) => conform_fields(path, fields, schema),
        ("array", Value::Array(items)) => {
            for (index, item) in items.iter_mut().enumerate() {
                conform(&format!("{path}[{index}]"), item, &schema["items"])?;
            }
            Ok(())
        }
        ("integer", Value::Number(number)) if !number.is_f64() => Ok(()),
        ("string", Value::String(_)) | ("boolean", Value::Bool(_)) => Ok(()),
        _ => Err(wrong_type(path, kind, schema)),
    }
}

fn conform_fields(
    path: &str,
    fields: &mut Map<String, Value>,
    schema: &Value,
) -> Result<(), Invalid> {
    if schema["x-kubernetes-preserve-unknown-fields"] == true {
        return Ok(());
    }
    let entry_schema = &schema["additionalProperties"];
    if entry_schema.is_object() {
        fields.retain(|_, entry| !entry.is_null());
        for (name, entry) in fields {
            conform(
                &format!("{path}.{}", message::key(name)),
                entry,
                entry_schema,
            )?;
        }
        return Ok(());
    }
    let properties = &schema["properties"];
    // An unknown field is a mistake even if it is null.
    fields.retain(|name, field| !field.is_null() || properties.get(name).is_none());
    for (name, field) in fields {
        let Some(field_schema) = properties.get(name.as_str()) else {
            // `password: {hunter2}` is a mapping, with the password as its key.
            if properties.get("secretKeyRef").is_some() {
                return Err(wrong_type(path, "object", schema));
            }
            let names = properties.as_object().into_iter().flat_map(Map::keys);
            let known: Vec<&str> = names.map(String::as_str).collect();
            return Err(unknown_field(&format!("{path}."), name, &known));
        };
        conform(&format!("{path}.{name}"), field, field_schema)?;
    }
    Ok(())
}

/// kubectl reads YAML 1.1, in which these words are booleans.
fn yaml_1_1_boolean(word: &str) -> Option<bool> {
    match word.to_lowercase().as_str() {
        "yes" | "on" | "y" => Some(true),
        "no" | "off" | "n" => Some(false),
        _ => None,
    }
}

fn wrong_type(path: &str, kind: &str, schema: &Value) -> Invalid {
    let expected = match kind {
        "object" if schema["properties"].get("secretKeyRef").is_some() => {
            "a reference such as {secretKeyRef: {name: ..., key: ...}} or {env: NAME}, never the \
             value itself"
        }
        "object" => "a mapping of fields",
        "array" => "a list, such as [a, b]",
        "integer" => "a whole number, with no quotes",
        "boolean" => "true or false, with no quotes",
        _ => "a string; put it in quotes",
    };
    Invalid::new(path, format!("has the wrong type: it must be {expected}"))
}

fn unknown_field(parent: &str, name: &str, known: &[&str]) -> Invalid {
    let name = message::key(name);
    let distance = |candidate: &str| {
        strsim::damerau_levenshtein(&candidate.to_lowercase(), &name.to_lowercase())
    };
    let nearest = known.iter().copied().min_by_key(|known| distance(known));
    let remedy = match nearest {
        Some(nearest) if distance(nearest) <= 2 => format!("did you mean `{nearest}`?"),
        _ => format!("the fields here are: {}", known.join(", ")),
    };
    Invalid::new(
        format!("{parent}{name}"),
        format!("unknown field; {remedy}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: &str = "\
apiVersion: tailrace.dev/v1alpha1
kind: CdcJob
metadata: {name: shop}
spec:
  source:
    mysql: &server # the same account on both sides
      host: a
      user: cdc
      password: {secretKeyRef: {name: db, key: password}}
    tables: ['shop.*']
  sink:
    mysql: {<<: *server, host: b}
";

    fn load(bytes: &[u8]) -> Result<Manifests, Invalid> {
        let mut manifests = Manifests::default();
        manifests.add_file("job.yaml", bytes)?;
        Ok(manifests)
    }

    #[test]
    fn files_load_however_they_were_saved() {
        let expected = load(JOB.as_bytes()).unwrap().jobs.remove(0).1;
        assert_eq!(
            expected
                .spec
                .sink
                .mysql
                .as_ref()
                .map(|sink| (&*sink.host, &*sink.user)),
            Some(("b", "cdc"))
        );
        assert_eq!((expected.spec.workers, expected.spec.key_groups), (1, 128));
        let json = serde_json::to_string_pretty(&expected).unwrap();
        let utf16 = format!("\u{feff}{JOB}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let texts = [
            format!("\u{feff}{}", JOB.replace('\n', "\r\n")),
            format!(
                "---\n# nothing\n---\nkind: ConfigMap\ndata: {{1: 2}}\n---\n{JOB}  routes:\n  \
                 suspend: no\n---\n"
            ),
            json.replace("  ", "\t"),
            format!("{{\"kind\": \"Service\"}}\n{json}"),
            format!("{{\"kind\": \"List\", \"items\": [{json}]}}"),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(load(&bytes).unwrap().jobs[0].1.spec, expected.spec);
        }
    }

    #[test]
    fn mistakes_name_their_field_and_never_a_value() {
        for (from, to, message) in [
            (
                "tables:",
                "tabels:",
                "spec.source.tabels: unknown field; did you mean `tables`?",
            ),
            (
                "host: a",
                "host: a\n      port: '3306'",
                "mysql.port: has the wrong type",
            ),
            (
                "{secretKeyRef: {name: db, key: password}}",
                "hunter2",
                "mysql.password: has the wrong type",
            ),
            ("      user: cdc\n", "", "missing field `user`"),
            (
                "['shop.*']",
                "[shop]",
                "spec.source.tables[0]: the pattern \"shop\" needs the form",
            ),
            ("host: b}", "host: 'b:3306'}", "spec.sink.mysql.host"),
            (
                "host: b}",
                "host: b}\n    delivery: Twice",
                "spec.sink.delivery: unknown variant",
            ),
            ("v1alpha1", "v1", "apiVersion: must be"),
            (
                "  sink:",
                "  checkpoint: {url: 's3://b/p'}\n  sink:",
                "spec.checkpoint.s3: needs exactly one",
            ),
            (
                "  sink:",
                "  checkpoint: {url: 'file:///a', id: ../b}\n  sink:",
                "spec.checkpoint.id",
            ),
            (
                "  sink:",
                "  restart: {delay: '5'}\n  sink:",
                "spec.restart.delay",
            ),
            (
                "  sink:",
                "    startup: {mode: Timestamp}\n  sink:",
                "spec.source.startup.timestamp",
            ),
        ] {
            let error = load(JOB.replace(from, to).as_bytes())
                .err()
                .unwrap()
                .to_string();
            assert!(
                error.contains(message) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn secrets_resolve_as_in_a_cluster() {
        let text = "{apiVersion: v1, kind: Secret, metadata: {name: db, namespace: a}, data: {x: \
                    b2xk, y: eWVz, z: '*'}, stringData: {x: new}}";
        let manifests = load(text.as_bytes()).unwrap();
        let get = |namespace, key: &str| {
            manifests.secret(
                namespace,
                &SecretKeyRef {
                    name: "db".into(),
                    key: key.into(),
                },
            )
        };
        assert_eq!(get(Some("a"), "x").unwrap(), b"new");
        assert_eq!(get(None, "y").unwrap(), b"yes");
        assert!(get(None, "z").unwrap_err().contains("base64"));
        assert!(get(None, "w").unwrap_err().contains("no key"));
        assert!(
            get(Some("b"), "x")
                .unwrap_err()
                .contains("none of the files")
        );
    }
}
