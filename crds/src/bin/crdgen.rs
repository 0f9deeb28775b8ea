//! Prints the CustomResourceDefinition; or, given `reference`, the manual's page of its fields; or,
//! given `schema`, the JSON Schema for editors.

use kube::CustomResourceExt;
use serde_json::Value;
use tailrace_crds::{CdcJob, Invalid, json_schema, yaml};

fn one_line(text: &Value) -> String {
    text.as_str()
        .unwrap_or_default()
        .replace('\n', " ")
        .replace('|', "\\|")
        .replace('<', "&lt;")
        .replace('*', "\\*")
}

fn kind(schema: &Value) -> String {
    let choices = schema["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let choices: Vec<_> = choices.map(|choice| format!("`{choice}`")).collect();
    match schema["type"].as_str().unwrap_or_default() {
        _ if !choices.is_empty() => choices.join(", "),
        _ if schema["properties"].get("secretKeyRef").is_some() => {
            "[secret value](#secret-values)".into()
        }
        "array" => format!("list of {}s", kind(&schema["items"])),
        other => other.into(),
    }
}

/// The Default column, for the field `name` of the object `parent`.
fn default_of(name: &str, parent: &Value) -> String {
    let required = parent["required"].as_array();
    if required.is_some_and(|names| names.contains(&Value::from(name))) {
        return "Required".into();
    }
    match &parent["properties"][name]["default"] {
        Value::Null | Value::Object(_) | Value::Array(_) => String::new(),
        value => format!("`{}`", value.to_string().trim_matches('"')),
    }
}

/// A row for each field, depth first. Fails on one that `kubectl explain` could say nothing about.
fn rows(path: &str, schema: &Value) -> Result<String, Invalid> {
    let mut text = String::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}{name}");
        let meaning = one_line(&field["description"]);
        if meaning.is_empty() {
            return Err(Invalid::new(path, "has no doc comment"));
        }
        let default = default_of(name, schema);
        text += &format!("| `{path}` | {} | {default} | {meaning} |\n", kind(field));
        if name != "conditions" && field["properties"].get("secretKeyRef").is_none() {
            text += &rows(&format!("{path}."), field)?;
            text += &rows(&format!("{path}[]."), &field["items"])?;
        }
    }
    Ok(text)
}

fn reference() -> Result<String, Invalid> {
    let crd = serde_json::to_value(CdcJob::crd())
        .map_err(|error| Invalid::new("CRD", error.to_string()))?;
    let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let part = |path: &str| {
        path.split('.')
            .fold(root, |schema, name| &schema["properties"][name])
    };
    let mut page = "<!-- Written by scripts/generate from the API types. Do not edit. -->\n\n# \
                    CdcJob reference\n\n`apiVersion: tailrace.dev/v1alpha1`. `kubectl explain \
                    cdcjob` gives the same text.\n"
        .to_owned();
    for (title, path) in [
        ("Spec", "spec"),
        ("Secret values", "spec.source.mysql.password"),
        ("Status", "status"),
    ] {
        page += &format!(
            "\n## {title}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n{}",
            rows("", part(path))?
        );
    }
    Ok(page)
}

fn main() -> Result<(), Invalid> {
    let text = match std::env::args().nth(1).as_deref() {
        Some("reference") => reference()?,
        Some("schema") => format!("{:#}\n", json_schema::of_job_files()),
        _ => yaml::to_string(&CdcJob::crd())?,
    };
    print!("{text}");
    Ok(())
}
