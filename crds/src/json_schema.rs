//! A JSON Schema of the files that [`manifest`](crate::manifest) loads, for editors.
//!
//! It has the CRD's names, types and bounds. The CRD's rules in CEL are left out: editors cannot run
//! them, and some refuse jobs that `tailrace run` takes.

use kube::CustomResourceExt;
use serde_json::{Map, Value, json};

use crate::CdcJob;

/// Those that mean the same in OpenAPI and in JSON Schema.
const COMMON_KEYWORDS: [&str; 13] = [
    "default",
    "description",
    "enum",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "pattern",
    "required",
    "type",
];

/// Editors read YAML 1.2, in which these booleans of kubectl's are strings.
const YAML_1_1_BOOLEANS: &str = "^([yY]([eE][sS])?|[nN][oO]?|[oO]([nN]|[fF][fF]))$";

/// For each document of a file. One that is no CdcJob, such as a Secret, may be anything.
pub fn of_job_files() -> Value {
    let crd = json!(CdcJob::crd());
    let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let job = json!({
        "description": root["description"],
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "additionalProperties": false,
        "properties": {
            "apiVersion": {"const": "tailrace.dev/v1alpha1"},
            "kind": {"const": "CdcJob"},
            "metadata": {
                "type": "object",
                "required": ["name"],
                "properties": {"name": {"type": "string", "description": "The job's name."}},
            },
            "spec": convert(&root["properties"]["spec"]),
            "status": {"description": "What the operator reports. In a file, it is ignored."},
        },
    });
    let having = |field: &str, schema: Value| json!({"type": "object", "required": [field], "properties": {field: schema}});
    let is_list = having(
        "kind",
        json!({"enum": ["List", "CdcJobList", "SecretList"]}),
    );
    let has_our_kind = having("kind", json!({"const": "CdcJob"}));
    let has_our_group = having(
        "apiVersion",
        json!({"type": "string", "pattern": "^tailrace[.]dev/"}),
    );
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Tailrace job",
        // What an editor offers in an empty file.
        "properties": {
            "apiVersion": {"examples": ["tailrace.dev/v1alpha1"]},
            "kind": {"examples": ["CdcJob"]},
        },
        "if": is_list,
        "then": {"properties": {"items": {"items": {"$ref": "#"}}}},
        "else": {"if": {"anyOf": [has_our_kind, has_our_group]}, "then": job},
    })
}

fn convert(open_api: &Value) -> Value {
    let mut schema = json!({});
    for keyword in COMMON_KEYWORDS {
        if let Some(value) = open_api.get(keyword) {
            schema[keyword] = value.clone();
        }
    }
    match open_api["type"].as_str() {
        Some("object") if open_api["additionalProperties"].is_object() => {
            let mut entry = convert(&open_api["additionalProperties"]);
            allow_null(&mut entry);
            schema["additionalProperties"] = entry;
        }
        Some("object") if open_api["x-kubernetes-preserve-unknown-fields"] != true => {
            schema["properties"] = Value::Object(fields(open_api));
            schema["additionalProperties"] = json!(false);
        }
        Some("array") => schema["items"] = convert(&open_api["items"]),
        Some("boolean") => {
            schema["type"] = json!(["boolean", "string"]);
            schema["pattern"] = json!(YAML_1_1_BOOLEANS);
        }
        _ => {}
    }
    schema
}

fn fields(object: &Value) -> Map<String, Value> {
    let required = object["required"].as_array();
    let mut fields = Map::new();
    for (name, open_api) in object["properties"].as_object().into_iter().flatten() {
        let mut field = convert(open_api);
        if !required.is_some_and(|names| names.contains(&json!(name))) {
            allow_null(&mut field);
        }
        fields.insert(name.clone(), field);
    }
    fields
}

/// A field that is null counts as left out.
fn allow_null(schema: &mut Value) {
    match schema.get_mut("type") {
        Some(Value::Array(types)) => types.push(json!("null")),
        Some(only) => *only = json!([only.clone(), "null"]),
        None => {}
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum")
        && !choices.contains(&Value::Null)
    {
        choices.push(Value::Null);
    }
}
