//! How Iceberg tables are laid out, and how they follow the source's DDL.

use std::collections::BTreeMap;

use tailrace_core::fault::Result;
use tailrace_crds::{
    iceberg::{IcebergTables, why_not_settable},
    message,
    partitioning::PartitionField,
    spec::Policy,
};

use crate::{
    options::Options,
    report::{Notes, refusal},
};

/// A rule that sets nothing yet.
pub fn every_table() -> IcebergTables {
    IcebergTables {
        matches: vec!["*.*".into()],
        ..IcebergTables::default()
    }
}

/// It is among the table properties, so it is read before them.
pub fn read_format_version(options: &mut Options) -> Result<Option<u8>> {
    options.choice("format-version", &[("2", 2), ("3", 3)])
}

/// Takes the table properties whose names begin with `prefix`.
pub fn read_properties(options: &mut Options, prefix: &str) -> Result<BTreeMap<String, String>> {
    let mut properties = BTreeMap::new();
    for name in options.keys(prefix) {
        let Some(value) = options.text(&name)? else {
            continue;
        };
        if let Some(why) = why_not_settable(&name, &value) {
            return Err(options.fault(&message::key(&name), why));
        }
        properties.insert(name, value);
    }
    Ok(properties)
}

/// The entries of a `partitionBy`, from those that the option `key` gave.
pub fn read_partitioning<'a>(
    options: &Options,
    key: &str,
    entries: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<String>> {
    let mut fields = Vec::new();
    for entry in entries {
        let text = respell(entry.trim());
        if let Err(why) = text.parse::<PartitionField>() {
            let quoted = message::line(entry, 120);
            return Err(options.fault(key, format!("`{quoted}` {why}")));
        }
        fields.push(text);
    }
    Ok(fields)
}

/// Flink CDC writes `bucket[16](id)`, and SeaTunnel `bucket(id, 16)`.
fn respell(entry: &str) -> String {
    let call = entry
        .strip_suffix(')')
        .and_then(|call| call.split_once('('));
    let Some((function, arguments)) = call else {
        return entry.into();
    };
    if let Some((function, size)) = function.split_once('[') {
        return format!("{function}({}, {arguments})", size.trim_end_matches(']'));
    }
    match arguments.split_once(',') {
        Some((column, size)) => format!("{function}({}, {})", size.trim(), column.trim()),
        None => entry.into(),
    }
}

/// An Iceberg table cannot keep its shape. Where that is only the other program's default, the job
/// takes the nearest policy.
pub fn settle_policy(policy: Policy, is_stated: bool, notes: &mut Notes) -> Result<Policy> {
    if policy != Policy::Ignore {
        return Ok(policy);
    }
    if is_stated {
        return Err(refusal(
            "withholds schema changes, and an Iceberg table follows them; remove that setting, and \
             name the columns in a transform to keep new ones out",
        ));
    }
    notes.add(
        "spec.schemaChanges.policy",
        "is Lenient, so a new column reaches its Iceberg table; to keep it out, name the columns in \
         a transform",
    );
    Ok(Policy::Lenient)
}
