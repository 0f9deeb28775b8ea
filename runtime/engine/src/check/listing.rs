//! The captured tables, each with its target, its size and what is special about it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_core::{
    source::Sizes,
    table::{TableDef, TableName},
    target::Target,
};

use crate::{epoch::survey::Survey, scope::Scope};

/// A captured table, as `check` and `init` show it.
#[derive(Serialize, Deserialize, Clone, Debug)]
pub struct Listed {
    pub source: TableName,
    pub target: TableName,
    /// Both are the server's estimates, if it gives any.
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    /// What is special about it, each in a few words.
    pub traits: Vec<String>,
    /// Without its definition, most of what it needs could not be checked.
    pub is_described: bool,
}

impl Listed {
    fn new(scope: &Scope, name: &TableName, sizes: &Sizes) -> Self {
        let size = sizes.get(name);
        Self {
            source: name.clone(),
            target: scope.target_name(name),
            rows: size.map(|size| size.rows),
            bytes: size.map(|size| size.bytes),
            traits: Vec::new(),
            is_described: true,
        }
    }
}

pub fn undescribed(scope: &Scope, names: &[TableName], sizes: &Sizes) -> Vec<Listed> {
    let listed = |name: &TableName| Listed {
        traits: vec!["not examined: see the failed check".to_owned()],
        is_described: false,
        ..Listed::new(scope, name, sizes)
    };
    names.iter().map(listed).collect()
}

pub fn surveyed(scope: &Scope, found: &Survey, sizes: &Sizes) -> Vec<Listed> {
    let mut remarks = BTreeMap::<&TableName, Vec<String>>::new();
    for (name, remark) in found.findings.iter().flat_map(|finding| &finding.remarks) {
        remarks.entry(name).or_default().push(remark.clone());
    }
    let mut tables = undescribed(scope, &found.undescribed, sizes);
    for (name, description) in &found.tables {
        let mut table = Listed::new(scope, name, sizes);
        table.traits = match scope.destination(0, name, &description.def) {
            Ok(destination) => traits(scope, &description.def, &destination.target),
            // The survey has its fault, and the table must not seem to be left out.
            Err(_) => vec!["cannot be written: see the failed check".to_owned()],
        };
        table
            .traits
            .extend(remarks.remove(name).unwrap_or_default());
        tables.push(table);
    }
    tables.sort_by(|a, b| a.source.cmp(&b.source));
    tables
}

/// `def` is the source's.
fn traits(scope: &Scope, def: &TableDef, target: &Target) -> Vec<String> {
    let mut traits = Vec::new();
    if target.shared {
        traits.push("shared".to_owned());
    }
    let is_transformed = scope.is_transformed(&target.source);
    if is_transformed {
        traits.push("transformed".to_owned());
    }
    if target.key.is_empty() {
        traits.push("no key: snapshotted whole, under a brief lock".to_owned());
    }
    if target.spread.is_empty() && !scope.sink.takes_ordered_batches && !scope.sink.is_staged {
        traits.push("one writer".to_owned());
    }
    if def.non_transactional {
        traits.push("no transactions: a consistent snapshot locks it throughout".to_owned());
    }
    for key in def.foreign_keys.iter().filter(|key| key.cascades()) {
        traits.push(format!("cascades from {}", key.parent));
    }
    if !is_transformed {
        for column in &def.columns {
            if target.def.find(&column.name).is_none() {
                traits.push(format!("the column {} is left out", column.name));
            }
        }
    }
    traits.dedup();
    traits
}
