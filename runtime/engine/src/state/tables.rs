//! The captured tables, with the queue of steps that they wait for.
//!
//! Only this module can add a step, remove one or have a table's rows discarded, and each time it
//! moves the tables concerned. So a table's state alone says what becomes of its next row.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_core::table::{ForeignKey, TableDef, TableName};

use super::{
    queue::Queue,
    step::{PausedRows, PendingDdl, Snapshot, Step, StepId, Work},
    table::{ByName, Hindrance, Lookup, Table, TableState},
};

/// Why the rows under a name are dropped until the next transition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Discard {
    /// The table is to be snapshotted again.
    Resnapshot,
    /// The spec removes or moves the table, and its target is to stay as it is.
    Leaving,
}

/// Every captured table, by its name in the source.
#[derive(Clone, Debug, Default)]
pub struct Tables {
    tables: ByName<Table>,
    queue: Queue,
    /// By name, so each outlasts a DROP and applies to the table that takes the name.
    discards: BTreeMap<TableName, Discard>,
    index: Index,
    revision: u64,
    moves: u64,
}

/// Spares looking through thousands of tables after every event.
#[derive(Clone, Debug, Default)]
struct Index {
    awaiting: BTreeSet<TableName>,
    /// Found or gone.
    answered: BTreeSet<TableName>,
    obstructed: BTreeSet<TableName>,
    stopped: BTreeSet<TableName>,
    with_foreign_keys: BTreeSet<TableName>,
}

impl Index {
    /// Those that list a table in its present state.
    fn sets_of(&mut self, table: &Table) -> Vec<&mut BTreeSet<TableName>> {
        match table.state() {
            TableState::AwaitingSnapshot(Lookup::Unanswered) => vec![&mut self.awaiting],
            TableState::AwaitingSnapshot(Lookup::Found(_) | Lookup::Gone) => {
                vec![&mut self.awaiting, &mut self.answered]
            }
            TableState::AwaitingSnapshot(Lookup::Obstructed(_)) => {
                vec![&mut self.awaiting, &mut self.obstructed]
            }
            TableState::Stopped(_) => vec![&mut self.stopped],
            _ if table.def().is_some_and(|def| !def.foreign_keys.is_empty()) => {
                vec![&mut self.with_foreign_keys]
            }
            _ => Vec::new(),
        }
    }
}

impl Tables {
    pub fn all(&self) -> &ByName<Table> {
        &self.tables
    }

    pub fn get(&self, name: &TableName) -> Option<&Table> {
        self.tables.get(name).map(|table| &**table)
    }

    pub fn lists(&self, name: &TableName) -> bool {
        self.tables.contains_key(name)
    }

    pub fn def(&self, name: &TableName) -> Option<&Arc<TableDef>> {
        self.get(name)?.def()
    }

    pub fn defs(&self) -> impl Iterator<Item = (&TableName, &Arc<TableDef>)> {
        self.tables
            .iter()
            .filter_map(|(name, table)| Some((name, table.def()?)))
    }

    /// Rises whenever a table is listed, changed or removed.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Rises whenever a table may have begun or ceased to stream.
    pub fn moves(&self) -> u64 {
        self.moves + self.revision
    }

    pub fn awaiting_snapshot(&self) -> &BTreeSet<TableName> {
        &self.index.awaiting
    }

    /// Those of them that the source has found, or has not.
    pub fn answered(&self) -> &BTreeSet<TableName> {
        &self.index.answered
    }

    /// Those of them whose snapshots cannot begin, each with the cause.
    pub fn obstructed(&self) -> impl Iterator<Item = (&TableName, &str)> {
        self.index
            .obstructed
            .iter()
            .filter_map(|name| match self.get(name)?.lookup()? {
                Lookup::Obstructed(why) => Some((name, why.as_str())),
                _ => None,
            })
    }

    pub fn has_unanswered(&self) -> bool {
        self.index.answered.len() + self.index.obstructed.len() < self.index.awaiting.len()
    }

    pub fn stopped(&self) -> impl Iterator<Item = (&TableName, &str)> {
        self.index
            .stopped
            .iter()
            .filter_map(|name| match self.get(name)?.state() {
                TableState::Stopped(why) => Some((name, why.as_str())),
                _ => None,
            })
    }

    pub fn sources_of<'a>(&'a self, target: &'a TableName) -> impl Iterator<Item = &'a TableName> {
        self.tables
            .iter()
            .filter(move |(_, table)| table.target == *target)
            .map(|(name, _)| name)
    }

    /// Every foreign key of a table that has a definition, with its child.
    pub fn foreign_keys(&self) -> impl Iterator<Item = (&TableName, &ForeignKey)> {
        let defs = self
            .index
            .with_foreign_keys
            .iter()
            .filter_map(|name| Some((name, self.def(name)?)));
        defs.flat_map(|(name, def)| def.foreign_keys.iter().map(move |key| (name, key)))
    }

    /// The tables of which the sink may lack more than the changes that are yet to be read.
    pub fn not_streaming(&self) -> BTreeSet<TableName> {
        let waiting = self.queue.steps().flat_map(|(_, step)| &step.tables);
        waiting
            .chain(self.discards.keys())
            .chain(&self.index.awaiting)
            .cloned()
            .collect()
    }

    /// Those, and the ones that are stopped.
    pub fn behind(&self) -> BTreeSet<TableName> {
        let mut names = self.not_streaming();
        names.extend(self.index.stopped.iter().cloned());
        names
    }

    pub fn insert(&mut self, name: TableName, table: impl Into<Arc<Table>>) {
        self.revision += 1;
        self.take(&name);
        self.put(name, table.into());
    }

    pub fn remove(&mut self, name: &TableName) -> Option<Table> {
        self.revision += 1;
        self.take(name).map(Arc::unwrap_or_clone)
    }

    /// Does nothing if the table is not listed.
    pub fn update(&mut self, name: &TableName, change: impl FnOnce(&mut Table)) {
        if let Some(mut table) = self.remove(name) {
            change(&mut table);
            self.put(name.clone(), table.into());
        }
    }

    /// Does nothing unless the table awaits its snapshot.
    pub fn answer(&mut self, name: &TableName, lookup: Lookup) {
        if self.index.awaiting.contains(name)
            && let Some(mut table) = self.take(name)
        {
            Arc::make_mut(&mut table).answer(lookup);
            self.put(name.clone(), table);
        }
    }

    /// Passes every foreign key to `revise`, with its child.
    pub fn revise_foreign_keys(&mut self, revise: impl Fn(&TableName, &mut ForeignKey)) {
        for name in self.index.with_foreign_keys.clone() {
            let Some(def) = self.def(&name) else { continue };
            let mut foreign_keys = def.foreign_keys.clone();
            for key in &mut foreign_keys {
                revise(&name, key);
            }
            if foreign_keys != def.foreign_keys {
                let def = Arc::new(TableDef {
                    foreign_keys,
                    ..TableDef::clone(def)
                });
                self.update(&name, |table| table.define(def));
            }
        }
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Ids must rise.
    pub fn push_step(&mut self, id: StepId, tables: BTreeSet<TableName>, work: Work) {
        self.queue.push(
            id,
            Step {
                tables: tables.clone(),
                work,
            },
        );
        for name in &tables {
            self.move_table(name);
        }
    }

    pub fn remove_step(&mut self, id: StepId) -> Option<Step> {
        let step = self.queue.remove(id)?;
        for name in &step.tables {
            self.move_table(name);
        }
        Some(step)
    }

    pub fn ddl_mut(&mut self, id: StepId) -> Option<&mut PendingDdl> {
        match self.queue.work_mut(id)? {
            Work::Ddl(ddl) => Some(ddl),
            _ => None,
        }
    }

    pub fn snapshot_mut(&mut self, id: StepId) -> Option<&mut Snapshot> {
        match self.queue.work_mut(id)? {
            Work::Snapshot(snapshot) => Some(snapshot),
            _ => None,
        }
    }

    pub fn paused_mut(&mut self, id: StepId) -> Option<&mut PausedRows> {
        match self.queue.work_mut(id)? {
            Work::Rows(paused) => Some(paused),
            _ => None,
        }
    }

    pub fn all_paused_mut(&mut self) -> impl Iterator<Item = &mut PausedRows> {
        self.queue.all_paused_mut()
    }

    pub fn discards(&self) -> &BTreeMap<TableName, Discard> {
        &self.discards
    }

    pub fn is_discarded(&self, name: &TableName) -> bool {
        self.discards.contains_key(name)
    }

    pub fn is_leaving(&self, name: &TableName) -> bool {
        self.discards.get(name) == Some(&Discard::Leaving)
    }

    /// A table that is leaving stays so.
    pub fn discard(&mut self, name: &TableName, discard: Discard) {
        let known = self.discards.entry(name.clone()).or_insert(discard);
        *known = discard.max(*known);
        self.move_table(name);
    }

    pub fn cancel_discard(&mut self, name: &TableName) {
        self.discards.remove(name);
        self.move_table(name);
    }

    /// Returns the names that were discarded.
    pub fn take_discards(&mut self) -> BTreeSet<TableName> {
        let names: BTreeSet<_> = std::mem::take(&mut self.discards).into_keys().collect();
        for name in &names {
            self.move_table(name);
        }
        names
    }

    fn take(&mut self, name: &TableName) -> Option<Arc<Table>> {
        let table = self.tables.remove(name)?;
        for set in self.index.sets_of(&table) {
            set.remove(name);
        }
        Some(table)
    }

    fn put(&mut self, name: TableName, table: Arc<Table>) {
        for set in self.index.sets_of(&table) {
            set.insert(name.clone());
        }
        self.tables.insert(name.clone(), table);
        self.move_table(&name);
    }

    /// Brings the table's state into line with the queue and the discards.
    fn move_table(&mut self, name: &TableName) {
        self.moves += 1;
        let hindrance = if self.is_discarded(name) {
            Hindrance::Discard
        } else if self.queue.snapshot_of(name).is_some() {
            Hindrance::Snapshot
        } else if self.queue.of_table(name).next().is_some() {
            Hindrance::Step
        } else {
            Hindrance::None
        };
        if let Some(table) = self.tables.get_mut(name)
            && table
                .hindrance()
                .is_some_and(|present| present != hindrance)
        {
            Arc::make_mut(table).hinder(hindrance);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_streams_only_while_nothing_hinders_it() {
        let name = TableName::new("s", "t");
        let alone = || BTreeSet::from([name.clone()]);
        let hindrance = |tables: &Tables| tables.get(&name).unwrap().hindrance();
        let mut tables = Tables::default();
        tables.insert(name.clone(), Table::new(name.clone()));
        tables.push_step(1, alone(), Work::Snapshot(Snapshot::default()));
        tables.push_step(2, alone(), Work::Rows(PausedRows::default()));
        assert_eq!(hindrance(&tables), None);
        assert!(tables.has_unanswered());

        tables.update(&name, |table| table.define(Arc::default()));
        assert_eq!(hindrance(&tables), Some(Hindrance::Snapshot));
        assert!(tables.awaiting_snapshot().is_empty());
        tables.remove_step(1);
        assert_eq!(hindrance(&tables), Some(Hindrance::Step));
        tables.discard(&name, Discard::Resnapshot);
        tables.remove_step(2);
        assert_eq!(hindrance(&tables), Some(Hindrance::Discard));
        tables.take_discards();
        assert_eq!(hindrance(&tables), Some(Hindrance::None));

        tables.update(&name, |table| table.stop("why".into()));
        tables.answer(&name, Lookup::Gone);
        assert_eq!(tables.stopped().collect::<Vec<_>>(), [(&name, "why")]);
    }
}
