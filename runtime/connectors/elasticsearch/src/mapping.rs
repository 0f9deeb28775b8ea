//! How an index maps a table's columns. A document's `_source` is exact, whatever a field can
//! index.

use serde_json::{Map, Value, json};
use tailrace_core::{
    table::{Column, DataType},
    target::Target,
};

/// A document cannot have a field of this name. As the table's key, it is the document's id.
pub const ID: &str = "_id";

fn lenient(kind: &str) -> Value {
    json!({"type": kind, "ignore_malformed": true})
}

fn text() -> Value {
    let keyword = json!({"type": "keyword", "ignore_above": 256});
    json!({"type": "text", "fields": {"keyword": keyword}})
}

fn field(column: &Column) -> Value {
    match column.data_type {
        _ if column.is_boolean() => json!({"type": "boolean"}),
        _ if column.is_binary() => json!({"type": "binary"}),
        DataType::Int {
            bytes: 8,
            unsigned: true,
        }
        | DataType::Bit(64) => json!({"type": "unsigned_long"}),
        DataType::Int { .. } | DataType::Year | DataType::Bit(_) => json!({"type": "long"}),
        DataType::Float | DataType::Double | DataType::Decimal { .. } | DataType::Numeric => {
            lenient("double")
        }
        DataType::Date | DataType::DateTime(_) | DataType::Timestamp(_) => lenient("date"),
        DataType::Time(_) => json!({"type": "keyword"}),
        _ => text(),
    }
}

/// Of the columns that `existing` does not map.
pub fn additions(target: &Target, existing: &Value) -> Map<String, Value> {
    let is_new = |column: &&Column| column.name != ID && existing.get(&column.name).is_none();
    target
        .def
        .columns
        .iter()
        .filter(is_new)
        .map(|column| (column.name.clone(), field(column)))
        .collect()
}

/// The columns whose fields are as the job maps a column of another type, each with its own mapping.
/// A field of any other kind is its owner's choice, and a keyword takes any value.
pub fn outgrown(target: &Target, existing: &Value) -> Map<String, Value> {
    let is_ours = |theirs: &Value| {
        let kinds = ["boolean", "binary", "unsigned_long", "long"];
        *theirs == text()
            || kinds.iter().any(|kind| *theirs == json!({"type": kind}))
            || ["double", "date"]
                .iter()
                .any(|kind| *theirs == lenient(kind))
    };
    let mut fields = Map::new();
    for column in &target.def.columns {
        let (ours, theirs) = (field(column), &existing[&column.name]);
        if is_ours(theirs) && theirs["type"] != ours["type"] {
            fields.insert(column.name.clone(), ours);
        }
    }
    fields
}
