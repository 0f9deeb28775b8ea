//! Writes a job out as a Secret and a CdcJob.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tailrace_core::fault::Result;
use tailrace_crds::{manifest::Manifests, spec::ExistingRows, yaml};

use crate::{
    job::Job,
    report::{Notes, refusal},
    secret::Secret,
    selector::{Selector, overlap},
    server::{Kind, Server},
    settings::Settings,
    work::Work,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    api_version: &'static str,
    kind: &'static str,
    metadata: Value,
    spec: Fields,
}

/// A mapping in the order of reading, where a `Value` would sort it.
pub struct Fields(pub Vec<(&'static str, Value)>);

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = self
            .0
            .iter()
            .map(|(name, value)| (name, pruned(value.clone())));
        serializer.collect_map(fields.filter(|(_, value)| !value.is_null()))
    }
}

/// Without the fields that are null or empty.
fn pruned(value: Value) -> Value {
    let value = match value {
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(name, value)| match name.as_str() {
                // It says all that it has to by being there.
                "workloadIdentity" => (name, value),
                _ => (name, pruned(value)),
            });
            Value::Object(fields.filter(|(_, value)| !value.is_null()).collect())
        }
        scalar => scalar,
    };
    if value == json!([]) || value == json!({}) {
        Value::Null
    } else {
        value
    }
}

pub fn print(job: &Job, settings: &Settings, notes: &mut Notes) -> Result<String> {
    let name = settings.name.clone().unwrap_or_else(|| default_name(job));
    let mut secret = Secret::of_job(&name);
    let namespace = settings.namespace.as_deref();
    let mut source = json!({
        "tables": patterns(&job.tables, &job.excluded),
        "startup": job.startup,
        "stop": job.stop,
    });
    source[job.source.field()] = server(&job.source, &mut secret, "source");
    source[job.source.field()]["serverId"] = json!(job.server_id);
    let sink = sink(job, &mut secret, notes);
    // Flink's way of saying "without end" is a huge number.
    let attempts = job.attempts.filter(|count| *count <= 1_000_000);
    let delay = job.delay_millis.map(duration);
    let mut work = Work::default();
    let spec = Fields(vec![
        ("source", source),
        ("routes", routes(job, &mut work)?),
        ("transforms", transforms(job, &mut work)?),
        ("schemaChanges", json!({"policy": job.policy})),
        ("sink", job.other_sink.clone().unwrap_or(sink)),
        ("checkpoint", checkpoint(job, settings, notes)?),
        ("workers", json!(job.workers)),
        ("restart", json!({"attempts": attempts, "delay": delay})),
        (
            "limits",
            json!({"sourceRowsPerSecond": job.rows_per_second}),
        ),
    ]);
    let text = format!(
        "{}---\n{}",
        secret_yaml(secret, namespace)?,
        job_yaml(&name, namespace, spec)?
    );
    Manifests::default().add_file("the CdcJob would be invalid", text.as_bytes())?;
    Ok(text)
}

fn sink(job: &Job, secret: &mut Secret, notes: &mut Notes) -> Value {
    let mut sink = json!({"delivery": job.delivery, "existingRows": job.existing_rows});
    let Some(iceberg) = &job.iceberg else {
        sink[job.sink.field()] = server(&job.sink, secret, "sink");
        return sink;
    };
    sink["iceberg"] = iceberg.fields(secret);
    sink["iceberg"]["tables"] = json!(job.layouts);
    // The peers commit to Iceberg with each checkpoint.
    sink["iceberg"]["commitInterval"] = json!(job.checkpoint_millis.map(duration));
    notes.add(
        "spec.sink.iceberg.snapshotRetention",
        "the job expires replaced snapshots, by default after 24h; raise it to keep more history",
    );
    if job.existing_rows == ExistingRows::Keep {
        notes.add(
            "spec.sink.existingRows",
            "is Keep; to take over the old job's tables, set Replace, which gives each its new rows \
             in one commit and leaves no equality deletes",
        );
    }
    sink
}

fn metadata(name: &str, namespace: Option<&str>) -> Value {
    pruned(json!({"name": name, "namespace": namespace}))
}

pub fn job_yaml(name: &str, namespace: Option<&str>, spec: Fields) -> Result<String> {
    let resource = Resource {
        api_version: "tailrace.dev/v1alpha1",
        kind: "CdcJob",
        metadata: metadata(name, namespace),
        spec,
    };
    Ok(yaml::to_string(&resource)?)
}

pub fn secret_yaml(secret: Secret, namespace: Option<&str>) -> Result<String> {
    let secret = pruned(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata(&secret.name, namespace),
        "stringData": secret.values,
    }));
    Ok(yaml::to_string(&secret)?)
}

fn default_name(job: &Job) -> String {
    job.name
        .as_deref()
        .and_then(slug)
        .or_else(|| slug(&job.tables.first()?.pattern()))
        .unwrap_or_else(|| "imported".into())
}

/// A name that Kubernetes takes, if the text has any letters or digits for one.
pub fn slug(text: &str) -> Option<String> {
    let text: String = text.to_ascii_lowercase().chars().take(50).collect();
    let words: Vec<_> = text
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        return None;
    }
    Some(words.join("-"))
}

fn server(server: &Server, secret: &mut Secret, key: &str) -> Value {
    let password = match &server.password {
        Some(password) => secret.keep(key, password),
        None => Value::Null,
    };
    let database = match server.kind {
        Kind::Postgres => server.database.as_deref(),
        Kind::MySql => None,
    };
    json!({
        "host": server.host,
        "port": server.port,
        "database": database,
        "user": server.user,
        "password": password,
        "tls": {"mode": server.tls},
        "publication": server.publication,
    })
}

fn patterns(included: &[Selector], excluded: &[Selector]) -> Vec<String> {
    let exclusions = excluded
        .iter()
        .map(|selector| format!("!{}", selector.pattern()));
    included
        .iter()
        .map(Selector::pattern)
        .chain(exclusions)
        .collect()
}

fn routes(job: &Job, work: &mut Work) -> Result<Value> {
    let mut routes = Vec::new();
    let mut needed = 0;
    for (route, is_shared) in job.routes.iter().zip(job.merging_routes(work)?) {
        let renames = |template: &str, mark: &str, own: fn(&Selector) -> Option<&str>| {
            template != mark
                && route
                    .tables
                    .iter()
                    .any(|table| own(table) != Some(template))
        };
        let renames_schema = renames(&route.schema, "{schema}", |table| table.schema.name());
        let renames_table = renames(&route.table, "{table}", |table| table.table.name());

        let mut entry = json!({"match": patterns(&route.tables, &[])});
        if renames_schema {
            entry["schema"] = json!(route.schema);
        }
        if renames_table {
            entry["table"] = json!(route.table);
        }
        if is_shared {
            entry["shared"] = json!(true);
        }
        routes.push(entry);
        if renames_schema || renames_table || is_shared {
            needed = routes.len();
        }
    }
    // A route that changes nothing matters only in front of one that does.
    routes.truncate(needed);
    Ok(routes.into())
}

/// Two transforms on one table are an error in a spec, so each excludes the tables of those before
/// it.
fn transforms(job: &Job, work: &mut Work) -> Result<Value> {
    let mut transforms = Vec::new();
    let mut taken = Vec::<Selector>::new();
    for transform in &job.transforms {
        if transform.select.is_some()
            || transform.condition.is_some()
            || !transform.primary_key.is_empty()
        {
            let mut excluded = Vec::new();
            for earlier in &taken {
                if overlap(std::slice::from_ref(earlier), &transform.tables, work)? != Some(false) {
                    work.write(earlier.bytes())?;
                    excluded.push(earlier.clone());
                }
            }
            transforms.push(json!({
                "match": patterns(&transform.tables, &excluded),
                "select": transform.select,
                "where": transform.condition,
                "primaryKey": transform.primary_key,
            }));
        }
        taken.extend_from_slice(&transform.tables);
    }
    Ok(transforms.into())
}

fn checkpoint(job: &Job, settings: &Settings, notes: &mut Notes) -> Result<Value> {
    notes.add(
        "spec.checkpoint",
        "a cluster needs it, with an s3:// url; `tailrace run` defaults to ./.tailrace",
    );
    let millis = job.checkpoint_millis.filter(|_| job.iceberg.is_none());
    let interval = millis.map(duration);
    match (&settings.checkpoint, interval) {
        (Some(url), _) if !url.starts_with("file:///") => Err(refusal(
            "--checkpoint must be file:///absolute/folder; for a bucket, add spec.checkpoint \
             afterwards",
        )),
        (Some(url), interval) => Ok(json!({"url": url, "interval": interval})),
        (None, Some(interval)) => {
            notes.add(
                "spec.checkpoint.interval",
                format!("set it to {interval}, as in the file"),
            );
            Ok(Value::Null)
        }
        (None, None) => Ok(Value::Null),
    }
}

fn duration(millis: u64) -> String {
    match millis.max(10) {
        whole if whole.is_multiple_of(1000) => format!("{}s", whole / 1000),
        millis => format!("{millis}ms"),
    }
}
