//! The limits of a spec's size. They come before the other rules, which then have little to read.

use std::collections::BTreeSet;

use serde_json::Value;

use super::field::require;
use crate::{
    budget::Budget,
    document::{Extent, MAX_FILE_BYTES},
    invalid::Invalid,
    selection::{Patterns, Routes},
    spec::CdcJobSpec,
};

/// Of routes, and of transforms.
pub const MAX_RULES: usize = 10_000;
/// The operator merges the template on every pass.
pub const MAX_TEMPLATE_VALUES: usize = 3000;
pub const MAX_TEMPLATE_DEPTH: usize = 32;
/// The operator looks each one up.
const MAX_SECRETS: usize = 100;
const MAX_TEXT_BYTES: usize = 1024;
/// A GTID set with many gaps is long.
const MAX_POSITION_BYTES: usize = 256 << 10;
/// The fields with limits of their own.
const LONG_FIELDS: [&str; 8] = [
    "tables",
    "match",
    "recopy",
    "verify",
    "repair",
    "select",
    "where",
    "podTemplate",
];

pub fn check(spec: &CdcJobSpec, budget: &mut Budget) -> Result<(), Invalid> {
    for (field, count) in [
        ("spec.routes", spec.routes.len()),
        ("spec.transforms", spec.transforms.len()),
    ] {
        let message = format!("has more than {MAX_RULES} entries; let one match several tables");
        require(count <= MAX_RULES, field, &message)?;
    }
    if let Some(template) = &spec.pod_template {
        check_template(template)?;
    }
    let whole = serde_json::to_value(spec).unwrap_or_default();
    if whole.to_string().len() > MAX_FILE_BYTES {
        let message = format!(
            "is larger than {} MiB as JSON; split the job, or name tables by patterns",
            MAX_FILE_BYTES >> 20
        );
        return Err(Invalid::new("spec", message));
    }
    check_texts("spec", &whole, MAX_TEXT_BYTES)?;
    check_secrets(spec)?;
    check_patterns(spec, budget)
}

fn check_template(template: &Value) -> Result<(), Invalid> {
    let extent = Extent::of(template);
    let message = format!(
        "has more than {MAX_TEMPLATE_VALUES} keys and values, or is nested more than \
         {MAX_TEMPLATE_DEPTH} deep; shorten it"
    );
    require(
        extent.values <= MAX_TEMPLATE_VALUES && extent.depth <= MAX_TEMPLATE_DEPTH,
        "spec.podTemplate",
        &message,
    )
}

fn check_texts(path: &str, value: &Value, most: usize) -> Result<(), Invalid> {
    match value {
        Value::String(text) if text.len() > most => {
            let message = format!("is longer than {} KiB; shorten it", most >> 10);
            return Err(Invalid::new(path, message));
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                check_texts(&format!("{path}[{index}]"), item, most)?;
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                if name == "position" {
                    check_texts(&format!("{path}.{name}"), field, MAX_POSITION_BYTES)?;
                } else if !LONG_FIELDS.contains(&name.as_str()) {
                    check_texts(&format!("{path}.{name}"), field, most)?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}

fn check_secrets(spec: &CdcJobSpec) -> Result<(), Invalid> {
    let mut names = BTreeSet::new();
    for (field, value) in spec.secret_values() {
        if let Some(reference) = &value.secret_key_ref {
            names.insert(&reference.name);
        }
        if names.len() > MAX_SECRETS {
            let message = format!("makes more than {MAX_SECRETS} Secrets; put several keys in one");
            return Err(Invalid::new(field, message));
        }
    }
    Ok(())
}

fn check_patterns(spec: &CdcJobSpec, budget: &mut Budget) -> Result<(), Invalid> {
    check_list("spec.source.tables", &spec.source.tables, budget)?;
    Routes::check(&spec.routes, budget)
        .map_err(|(field, why)| Invalid::new(format!("spec.routes{field}"), why))?;
    for (index, transform) in spec.transforms.iter().enumerate() {
        let field = format!("spec.transforms[{index}].match");
        check_list(&field, &transform.patterns, budget)?;
    }
    if let Some(iceberg) = &spec.sink.iceberg {
        for (index, rule) in iceberg.tables.iter().enumerate() {
            let field = format!("spec.sink.iceberg.tables[{index}].match");
            check_list(&field, &rule.matches, budget)?;
        }
    }
    for (index, operation) in spec.operations.iter().enumerate() {
        for (name, tables) in [
            ("recopy", &operation.recopy),
            ("verify", &operation.verify),
            ("repair", &operation.repair),
        ] {
            if let Some(tables) = tables {
                check_list(&format!("spec.operations[{index}].{name}"), tables, budget)?;
            }
        }
    }
    Ok(())
}

fn check_list(field: &str, texts: &[String], budget: &mut Budget) -> Result<(), Invalid> {
    Patterns::check(texts, budget)
        .map_err(|(index, why)| Invalid::new(format!("{field}[{index}]"), why))
}
