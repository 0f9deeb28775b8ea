//! The tables that have definitions, by name and by the oid of each part, and how they differ from
//! what the source says of them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use tailrace_core::{
    fault::Result,
    schema_change::SchemaChange,
    source::Definitions,
    statement::Statement,
    table::{TableDef, TableName},
};

use super::{
    ddl_marker::DdlMarker,
    drift::{self, Drift},
    watcher::{CatalogPoll, Request},
};
use crate::catalog::Relation;

const TABLES_A_MARKER: usize = 100;

/// A table's definition, with the catalog entries that it was made from.
pub struct KnownTable {
    pub name: TableName,
    pub def: Arc<TableDef>,
    /// The WAL's end when it was read.
    pub seen: u64,
    pub relation: Relation,
}

impl KnownTable {
    pub fn new(name: &TableName, seen: u64, relation: Relation) -> Self {
        Self {
            name: name.clone(),
            def: Arc::new(relation.definition(seen)),
            seen,
            relation,
        }
    }

    fn from_definition(name: &TableName, def: &Arc<TableDef>) -> Result<Self> {
        let (seen, relation) = Relation::noted_in(def)?;
        Ok(Self {
            name: name.clone(),
            def: def.clone(),
            seen,
            relation,
        })
    }

    /// What the engine is to make of the table's becoming `next`. `is_in_log` if a marker says so.
    pub fn change_to(&self, next: &Self, is_in_log: bool) -> SchemaChange {
        let name = next.name.clone();
        let def = next.def.clone();
        match drift::between(&self.relation, &next.relation) {
            Drift::Quiet => SchemaChange::Restate {
                name,
                def,
                is_in_log,
            },
            Drift::Altered(effects) => SchemaChange::Alter {
                name,
                def,
                statement: Statement::default(),
                effects,
            },
            Drift::Replaced => SchemaChange::Unrepeatable(name),
        }
    }
}

/// The engine's [`Definitions`], unpacked so that a row's oid leads to its table.
#[derive(Default)]
pub struct Register {
    revision: Option<u64>,
    tables: BTreeMap<TableName, Arc<KnownTable>>,
    parts: HashMap<u32, Arc<KnownTable>>,
}

impl Register {
    pub fn table_with_part(&self, oid: u32) -> Option<&Arc<KnownTable>> {
        self.parts.get(&oid)
    }

    pub fn partitioned(&self) -> impl Iterator<Item = &Arc<KnownTable>> {
        self.tables
            .values()
            .filter(|table| table.relation.partitioned)
    }

    /// Returns whether the definitions have changed.
    pub fn refresh(&mut self, definitions: &dyn Definitions) -> Result<bool> {
        let revision = Some(definitions.revision());
        if self.revision == revision {
            return Ok(false);
        }
        self.revision = revision;
        let earlier = std::mem::take(&mut self.tables);
        self.parts.clear();
        for (name, def) in definitions.all() {
            let table = match earlier.get(name) {
                Some(table) if Arc::ptr_eq(&table.def, def) => table.clone(),
                _ => Arc::new(KnownTable::from_definition(name, def)?),
            };
            for part in &table.relation.parts {
                self.parts.insert(part.oid, table.clone());
            }
            self.tables.insert(name.clone(), table);
        }
        // An heir that has come to be captured is its own, though its parent may not yet know that.
        for table in self.tables.values() {
            self.parts.insert(table.relation.oid, table.clone());
        }
        Ok(true)
    }

    /// What the watcher is to do about the catalogs' being as it found them.
    pub fn request(&self, poll: &CatalogPoll, definitions: &dyn Definitions) -> Option<Request> {
        let mut changed = Vec::new();
        for table in self.tables.values() {
            if table.seen <= poll.end && poll.tables.get(&table.name) != Some(&table.relation) {
                changed.push((table.name.clone(), Some(table.relation.oid)));
            }
        }
        for name in poll.tables.keys() {
            if definitions.captures(name) && !definitions.lists(name) {
                changed.push((name.clone(), None));
            }
        }
        if !changed.is_empty() {
            changed.truncate(TABLES_A_MARKER);
            return Some(Request::WriteMarker(changed));
        }
        for stray in poll.strays.iter() {
            if !definitions.captures(&stray.name) && !self.parts.contains_key(&stray.oid) {
                return Some(Request::Unpublish(Box::new(stray.clone())));
            }
        }
        None
    }

    /// What must have happened, for the tables to be as the marker has them.
    pub fn changes(&self, marker: &DdlMarker, definitions: &dyn Definitions) -> Vec<SchemaChange> {
        let mut renames = Vec::new();
        let mut changes = Vec::new();
        let as_marked =
            |relation: &Relation| KnownTable::new(&relation.name, marker.seen, relation.clone());
        for name in &marker.names {
            let Some(table) = self.tables.get(name) else {
                if self.is_new(name, marker, definitions) {
                    changes.push(SchemaChange::Unrepeatable(name.clone()));
                }
                continue;
            };
            if table.seen > marker.seen {
                continue;
            }
            if let Some(namesake) = marker.named(name) {
                if *namesake != table.relation {
                    changes.push(table.change_to(&as_marked(namesake), true));
                }
            } else if let Some(itself) = marker.with_oid(table.relation.oid)
                && self.was_renamed(itself, marker, definitions)
            {
                renames.push((name.clone(), itself.name.clone()));
                if definitions.captures(&itself.name) {
                    changes.push(table.change_to(&as_marked(itself), true));
                }
            } else {
                changes.push(SchemaChange::Drop(name.clone()));
            }
        }
        if !renames.is_empty() {
            changes.insert(0, SchemaChange::Rename(renames));
        }
        changes
    }

    /// Whether the name is that of a captured table which the job has never had.
    fn is_new(&self, name: &TableName, marker: &DdlMarker, definitions: &dyn Definitions) -> bool {
        let Some(relation) = marker.named(name) else {
            return false;
        };
        definitions.captures(name)
            && !definitions.lists(name)
            && !self.was_renamed(relation, marker, definitions)
    }

    /// Whether a known table has taken a name that was free, and left its own free.
    fn was_renamed(
        &self,
        relation: &Relation,
        marker: &DdlMarker,
        definitions: &dyn Definitions,
    ) -> bool {
        self.parts.get(&relation.oid).is_some_and(|table| {
            table.relation.oid == relation.oid
                && table.seen <= marker.seen
                && marker.names.contains(&table.name)
                && !definitions.lists(&relation.name)
                && marker.named(&table.name).is_none()
        })
    }
}
