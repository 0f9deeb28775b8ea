//! What the sink's readers count on in a table that does not stream, and what its owner does to it.
//!
//! No snapshot empties a table that has been whole. And one that ordered batches have shown at a commit
//! of the source stays at some commit, but for the rows that someone has spoilt.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_core::{
    change::Change,
    ddl::{Ddl, DdlAction},
    table::TableName,
    target::Target,
};

use crate::simulation::{
    scenario::{Scenario, Transform},
    tables::{CHILD, FIRST_WIDTH, KEY, Numbers, PEOPLE, POISONED_KEYS, Table, WRITE, name},
    world::State,
};

/// In a row that someone has spoilt, in place of its write.
const SPOILT: i128 = -20_011;

#[derive(Default)]
pub struct Readers {
    whole: BTreeSet<TableName>,
    /// Each with its rows when they were last found to be at a commit.
    at_a_commit: BTreeMap<TableName, Vec<Numbers>>,
    spoilt_keys: BTreeSet<(TableName, i128)>,
    /// Until its next checkpoint, an upgraded job runs a TRUNCATE apart from its transaction.
    may_see_transactions_cut: bool,
}

impl Readers {
    /// Only a table that has had its snapshot is given a change that may meet no other row.
    pub fn note_write(&mut self, target: &Target, change: &Change) {
        if !change.may_exist && target.aside.is_none() && !change.is_truncation() {
            self.whole.insert(target.name.clone());
        }
    }

    pub fn note_streaming(&mut self, table: &TableName) {
        if !self.may_see_transactions_cut {
            self.at_a_commit.entry(table.clone()).or_default();
        }
    }

    pub fn promise_no_order(&mut self) {
        self.at_a_commit.clear();
    }

    /// The sink has been restored.
    pub fn forget_all(&mut self) {
        self.whole.clear();
        self.at_a_commit.clear();
    }

    pub fn note_renames(&mut self, moves: &[(TableName, TableName)]) {
        let mut arrivals = Vec::new();
        for (from, to) in moves {
            arrivals.push((to, self.whole.remove(from), self.at_a_commit.remove(from)));
        }
        for (to, is_whole, rows) in arrivals {
            self.forget(to);
            self.whole.extend(is_whole.then(|| to.clone()));
            self.at_a_commit.extend(rows.map(|rows| (to.clone(), rows)));
        }
    }

    fn forget(&mut self, table: &TableName) {
        self.whole.remove(table);
        self.at_a_commit.remove(table);
    }

    /// It may have been, at any time.
    pub fn is_spoilt(&self, table: &TableName, row: &Numbers) -> bool {
        self.spoilt_keys.contains(&(table.clone(), row[KEY]))
    }

    /// Those that nobody has spoilt, sorted.
    pub fn sound(&self, table: &TableName, mut rows: Vec<Numbers>) -> Vec<Numbers> {
        rows.retain(|row| row[KEY] < POISONED_KEYS && !self.is_spoilt(table, row));
        rows.sort();
        rows
    }
}

impl State {
    pub fn upgrade(&mut self) {
        let scenario = &mut self.scenario;
        self.sink.readers.may_see_transactions_cut |=
            !scenario.is_upgraded && scenario.truncates_in_transactions;
        scenario.is_upgraded = true;
    }
    pub(super) fn require_readers_spared(&mut self, ddl: &Ddl) {
        match &ddl.action {
            DdlAction::Prepare { target, .. } if ddl.id.is_for_snapshot() => {
                let table = self.sink.tables.get(&target.name);
                let has_rows = table.is_some_and(|table| !table.rows.is_empty());
                let is_read = has_rows && self.sink.readers.whole.contains(&target.name);
                // A stream of events has no table to empty.
                self.require(
                    !is_read || self.scenario.sink.takes_events(),
                    "a snapshot emptied a table that was whole",
                    &target.name,
                );
                self.sink.readers.forget(&target.name);
            }
            DdlAction::Prepare { target, .. } => self.sink.readers.forget(&target.name),
            DdlAction::Drop(name) => self.sink.readers.forget(name),
            _ => {}
        }
    }

    /// Whether these are the rows of that table of the source. The job may have yet to take up the last
    /// edit, so any transform will do.
    pub(super) fn stands_for(&self, name: &TableName, rows: &[Numbers], table: &Table) -> bool {
        let sound = |rows| self.sink.readers.sound(name, rows);
        let found = sound(rows.to_vec());
        Transform::ALL.into_iter().any(|transform| {
            let scenario = Scenario {
                transform,
                ..self.scenario.clone()
            };
            found == sound(scenario.expected_rows(&name.table, table))
        })
    }

    /// A table that is behind may have had another name then, and fewer columns.
    pub(super) fn require_past_states(&mut self) {
        let readers = &self.sink.readers;
        let narrow = |table: &TableName, mut rows: Vec<Numbers>| {
            rows.iter_mut().for_each(|row| row.truncate(FIRST_WIDTH));
            readers.sound(table, rows)
        };
        let mut changed = Vec::new();
        for (name, known) in &readers.at_a_commit {
            let Some(table) = self
                .sink
                .tables
                .get(name)
                .filter(|table| table.rows != *known)
            else {
                continue;
            };
            let found = narrow(name, table.rows.clone());
            let transforms = if *name.table == *PEOPLE {
                &Transform::ALL[..]
            } else {
                &[Transform::None]
            };
            let is_it = |rows: &Vec<Numbers>| {
                transforms.iter().any(|transform| {
                    let mut rows = rows.clone();
                    transform.apply(&mut rows);
                    narrow(name, rows) == found
                })
            };
            let mut past = self
                .source
                .all_states()
                .rev()
                .flat_map(|tables| tables.values());
            let is_past_state =
                past.any(|table| table.rows.len() >= found.len() && is_it(&table.rows));
            changed.push((name.clone(), table.rows.clone(), is_past_state));
        }
        for (name, rows, is_past_state) in changed {
            self.require(
                is_past_state,
                "a table stands at no commit of the source",
                &name,
            );
            self.sink.readers.at_a_commit.insert(name, rows);
        }
    }

    /// Changes a row, removes it or adds one, behind the job's back. Returns whether it did.
    pub fn spoil_row(&mut self) -> bool {
        let table_name = name(self.dice.pick(&[PEOPLE, CHILD]));
        let (place, harm) = (self.dice.below(20) as usize, self.dice.below(3));
        let Some(table) = self.sink.tables.get_mut(&table_name) else {
            return false;
        };
        if self.scenario.sink.takes_events() || table.rows.is_empty() {
            return false;
        }
        let at = place % table.rows.len();
        let mut row = table.rows.remove(at);
        if harm == 0 {
            table.rows.push(row.clone());
            row[KEY] = -1 - row[KEY].abs();
            table.take(|other| other[KEY] == row[KEY]);
        }
        self.sink
            .readers
            .spoilt_keys
            .insert((table_name.clone(), row[KEY]));
        self.sink.catalog.note_spoilt(&table_name);
        tracing::info!("the row {} of {table_name} is spoilt", row[KEY]);
        if harm != 1 {
            row[WRITE] = SPOILT;
            table.rows.push(row);
        }
        true
    }

    /// Whether one of them still differs from the source's.
    pub fn has_spoilt_rows(&self) -> bool {
        self.sink.readers.spoilt_keys.iter().any(|(name, key)| {
            let expected = self
                .scenario
                .expected_rows(&name.table, &self.source.now()[name]);
            let found = self
                .sink
                .tables
                .get(name)
                .map_or(&[][..], |table| &table.rows);
            let own = |rows: &[Numbers]| rows.iter().find(|row| row[KEY] == *key).cloned();
            self.scenario.captures(&name.table) && own(&expected) != own(found)
        })
    }
}
