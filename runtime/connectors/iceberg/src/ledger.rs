//! What a table records of the job, and what that shows of other writers.
//!
//! The properties change in the same commit as the rows. They repeat the snapshot's summary, because
//! another engine may compact the table and expire that snapshot. All of this is a stored format.

use std::{
    collections::{BTreeMap, HashMap},
    str::FromStr,
};

use iceberg::spec::{Operation, Schema, Snapshot, TableMetadata};
use tailrace_core::{
    counter::Era,
    fault::{Fault, Result},
    lake::{Label, Mark},
    table::TableName,
};

use crate::columns::cell::Defaults;

const VERSION: u32 = 1;
const FORMAT: &str = "tailrace.format";
const LINEAGE: &str = "tailrace.lineage";
const COMMIT: &str = "tailrace.commit";
const POSITION: &str = "tailrace.position";
const BEHIND: &str = "tailrace.behind";
/// The last snapshot that is known to have just the rows of that commit, with its sequence number.
const SNAPSHOT: &str = "tailrace.snapshot";
const SEQUENCE: &str = "tailrace.sequence";
const ROWS: &str = "tailrace.rows";
const FIELDS: &str = "tailrace.fields";
const DEFAULTS: &str = "tailrace.defaults";
const MOST_NAMES_BEHIND: usize = 100;

/// Of a table, or of a snapshot's summary.
pub type Properties = HashMap<String, String>;

/// By id.
pub type FieldNames = BTreeMap<i32, String>;

/// How the current snapshot came from the one that the ledger names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descent {
    Same,
    Compacted,
    /// By a commit of this snapshot, which changed rows.
    Written(i64),
    /// The same, after a rollback or across snapshots that have expired.
    Overwritten(i64),
    /// By compactions alone, of which the first has forgotten which snapshot it began with.
    Adjacent,
    /// The snapshots in between have expired.
    Untraceable,
    RolledBack,
}

fn number<T: FromStr>(metadata: &TableMetadata, key: &str) -> Option<T> {
    metadata.properties().get(key)?.parse().ok()
}

fn pair(key: &str, value: impl ToString) -> (String, String) {
    (key.into(), value.to_string())
}

pub fn require_known_format(name: &TableName, metadata: &TableMetadata) -> Result<()> {
    match number::<u32>(metadata, FORMAT) {
        Some(version) if version > VERSION => Err(Fault::newer_format(
            &format!("the table {name}"),
            version,
            VERSION,
        )),
        _ => Ok(()),
    }
}

pub fn of_new_table() -> Properties {
    Properties::from([pair(FORMAT, VERSION)])
}

pub fn mark(metadata: &TableMetadata) -> Option<Mark> {
    Some(Mark {
        lineage: metadata.properties().get(LINEAGE)?.clone(),
        era: Era(number(metadata, COMMIT)?),
    })
}

pub fn is_own(snapshot: &Snapshot) -> bool {
    snapshot
        .summary()
        .additional_properties
        .contains_key(COMMIT)
}

pub fn rows(metadata: &TableMetadata) -> Option<u64> {
    number(metadata, ROWS)
}

/// The fields that the job writes. Until its first commit, those that it made the table with.
pub fn own_fields(metadata: &TableMetadata) -> FieldNames {
    let properties = metadata.properties();
    match properties.get(FIELDS) {
        Some(json) => serde_json::from_str(json).unwrap_or_default(),
        None if properties.contains_key(FORMAT) => {
            let first = metadata
                .schemas_iter()
                .min_by_key(|schema| schema.schema_id());
            first.map(|schema| field_names(schema)).unwrap_or_default()
        }
        None => FieldNames::new(),
    }
}

pub fn field_names(schema: &Schema) -> FieldNames {
    let fields = schema.as_struct().fields().iter();
    fields.map(|field| (field.id, field.name.clone())).collect()
}

/// Whether each of the job's fields is there, under its name. Columns are found by their names.
pub fn has_own_fields(metadata: &TableMetadata) -> bool {
    let present = field_names(metadata.current_schema());
    let own = own_fields(metadata);
    own.iter().all(|(id, name)| present.get(id) == Some(name))
}

pub fn defaults(metadata: &TableMetadata) -> Defaults {
    let json = metadata.properties().get(DEFAULTS);
    json.and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default()
}

/// For the summary of a commit's snapshot.
pub fn summary(label: &Label) -> Properties {
    let mut summary = Properties::from([
        pair(LINEAGE, &label.mark.lineage),
        pair(COMMIT, label.mark.era.0),
        pair(POSITION, &label.position),
    ]);
    if !label.behind.is_empty() {
        let names = label.behind.iter().take(MOST_NAMES_BEHIND);
        let names = serde_json::Value::from_iter(names.map(ToString::to_string));
        summary.extend([pair(BEHIND, names)]);
    }
    summary
}

/// The same for a snapshot that has the rows of the job's last commit.
pub fn summary_of_last(metadata: &TableMetadata) -> Properties {
    let mut summary = metadata.properties().clone();
    summary.retain(|key, value| {
        [LINEAGE, COMMIT, POSITION, BEHIND].contains(&key.as_str()) && !value.is_empty()
    });
    summary
}

/// The properties to set with a snapshot of the job's own.
pub fn record(
    snapshot: &Snapshot,
    rows: u64,
    own_fields: &FieldNames,
    defaults: &Defaults,
) -> Result<Properties> {
    let summary = &snapshot.summary().additional_properties;
    let mut properties = vouch_for(snapshot);
    for key in [LINEAGE, COMMIT, POSITION, BEHIND] {
        properties.extend([pair(key, summary.get(key).map_or("", String::as_str))]);
    }

    properties.extend([
        pair(FORMAT, VERSION),
        pair(ROWS, rows),
        pair(
            FIELDS,
            serde_json::to_string(own_fields).map_err(Fault::internal)?,
        ),
        pair(
            DEFAULTS,
            serde_json::to_string(defaults).map_err(Fault::internal)?,
        ),
    ]);
    Ok(properties)
}

/// The properties which say that the snapshot has the rows of the job's last commit.
pub fn vouch_for(snapshot: &Snapshot) -> Properties {
    Properties::from([
        pair(SNAPSHOT, snapshot.snapshot_id()),
        pair(SEQUENCE, snapshot.sequence_number()),
    ])
}

pub fn descent(metadata: &TableMetadata) -> Descent {
    let mut written = None;
    match (trace(metadata, &mut written), written) {
        (Descent::Compacted, Some(id)) => Descent::Written(id),
        (_, Some(id)) => Descent::Overwritten(id),
        (descent, None) => descent,
    }
}

/// The descent if no snapshot on the way had changed rows. It notes one that has.
fn trace(metadata: &TableMetadata, written: &mut Option<i64>) -> Descent {
    let known: Option<i64> = number(metadata, SNAPSHOT);
    let sequence: i64 = number(metadata, SEQUENCE).unwrap_or_default();
    if metadata.current_snapshot_id() == known {
        return Descent::Same;
    }
    let mut next = metadata.current_snapshot_id();
    // Each step is to another snapshot, unless the metadata is damaged.
    for _ in 0..=metadata.snapshots().len() {
        let Some(id) = next else { break };
        if Some(id) == known {
            return Descent::Compacted;
        }
        let Some(snapshot) = metadata.snapshot_by_id(id) else {
            return Descent::Untraceable;
        };
        if snapshot.sequence_number() <= sequence {
            break;
        }
        if snapshot.summary().operation != Operation::Replace {
            *written = Some(id);
        }
        next = snapshot.parent_snapshot_id();
        // Some engines forget the parent when they expire it.
        if next.is_none() && snapshot.sequence_number() == sequence + 1 {
            return Descent::Adjacent;
        }
        if next.is_none() {
            return Descent::Untraceable;
        }
    }
    Descent::RolledBack
}
