//! Watches the tables whose changes cascade into captured ones.
//!
//! To see a cascade coming, the job must decode the rows of every table above the child, captured or
//! not. So each such table has a definition: its own, or else a *watched* one. A watched definition
//! is never altered. Any DDL drops it, and the tables below are then in doubt. Their next snapshot
//! or repair begins only once the source has described it again.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::{
    fault::{Fault, Result},
    schema_change::SchemaChange,
    source::Description,
    table::{ForeignKey, TableDef, TableName},
};

use super::Planner;
use crate::state::cascade;

/// Whether a snapshot may begin, as far as the tables above it go.
pub enum Parents {
    Known,
    Asked,
    Unreadable(Fault),
}

impl Planner {
    /// Whether the log must report on the table, captured or not.
    pub(super) fn watches(&self, name: &TableName) -> bool {
        self.state.watched.contains_key(name) || self.agenda.wanted_parents.contains(name)
    }

    /// Those of the captured and the watched tables, each with its child.
    pub(super) fn cascading_keys(&self) -> impl Iterator<Item = (&TableName, &ForeignKey)> {
        let all = self.state.foreign_keys();
        all.filter(|(_, key)| key.cascades() && self.scope.carries_cascades())
    }

    /// Call before the table loses its definition.
    pub(super) fn keep_watching(&mut self, name: &TableName) {
        let is_parent = self.cascading_keys().any(|(_, key)| key.parent == *name);
        if let Some(def) = self.state.tables.def(name).filter(|_| is_parent) {
            self.state.watched.insert(name.clone(), def.clone());
        }
    }

    /// Call after the change has been dealt with.
    pub(super) fn unwatch_changed(&mut self, change: &SchemaChange) {
        // A table's foreign keys follow their parents through renames.
        self.state.watched.retain(|name, def| {
            let mut parents = def.foreign_keys.iter().map(|key| &key.parent);
            !change.touches(name) && !parents.any(|parent| change.touches(parent))
        });
        self.redefined
            .extend(self.agenda.wanted_parents.iter().cloned());
        self.cache.cascades = None;
        self.doubt_blind_tables();
    }

    /// Those with a table above them whose changes cannot be read.
    pub(super) fn doubt_blind_tables(&mut self) {
        let keys: Vec<_> = self.cascading_keys().collect();
        let parents = keys.iter().map(|(_, key)| &key.parent);
        let mut unseen: Vec<_> = parents
            .filter(|name| self.state.known_def(name).is_none())
            .collect();
        let mut blind = BTreeSet::new();
        while let Some(parent) = unseen.pop() {
            for &(child, key) in &keys {
                if key.parent == *parent && blind.insert(child.clone()) {
                    unseen.push(child);
                }
            }
        }
        for name in &blind {
            if self.state.tables.def(name).is_some() {
                self.doubt(name, "a table whose changes cascade into it has changed");
            }
        }
    }

    /// Watches every table above these that has no definition, or has the source asked for it.
    pub(super) fn watch_parents(&mut self, group: &BTreeSet<TableName>) -> Parents {
        if !self.scope.carries_cascades() {
            return Parents::Known;
        }
        let mut outcome = Parents::Known;
        let mut seen = group.clone();
        let mut due = Vec::from_iter(group.iter().cloned());
        while let Some(name) = due.pop() {
            let found = self.description(&name).map(|found| &found.def);
            let Some(def) = found.or(self.state.known_def(&name)).cloned() else {
                if let Some(cause) = self.agenda.unreadable_parents.get(&name) {
                    return Parents::Unreadable(cascade::unreadable_parent(&name, cause));
                }
                self.agenda.wanted_parents.insert(name);
                outcome = Parents::Asked;
                continue;
            };
            if !group.contains(&name) && self.state.tables.def(&name).is_none() {
                self.watch(name, def.clone());
            }
            for key in &def.foreign_keys {
                if key.cascades() && seen.insert(key.parent.clone()) {
                    due.push(key.parent.clone());
                }
            }
        }
        outcome
    }

    fn watch(&mut self, name: TableName, def: Arc<TableDef>) {
        self.state.watched.insert(name, def);
        self.cache.cascades = None;
    }

    pub(super) fn accept_parent(&mut self, name: &TableName, answer: &Result<Option<Description>>) {
        if !self.agenda.wanted_parents.remove(name) || self.state.tables.def(name).is_some() {
            return;
        }
        match answer {
            Ok(Some(found)) => self.watch(name.clone(), found.def.clone()),
            Ok(None) => self.watch(name.clone(), Arc::default()),
            Err(fault) => {
                let unreadable = &mut self.agenda.unreadable_parents;
                unreadable.insert(name.clone(), fault.clone());
            }
        }
    }

    /// A table that awaits its snapshot may yet need any of them.
    pub(super) fn unwatch_needless(&mut self) {
        let tables = &self.state.tables;
        let awaiting = tables.awaiting_snapshot().len();
        if self.state.watched.is_empty() || awaiting > tables.obstructed().count() {
            return;
        }
        let parents = self.cascading_keys().map(|(_, key)| key.parent.clone());
        let parents: BTreeSet<_> = parents.collect();
        self.state.watched.retain(|name, _| parents.contains(name));
        self.cache.cascades = None;
    }
}
