//! A store with no transactions, which keeps the highest version of each key.

use std::collections::BTreeMap;

use tailrace_core::{
    counter::{Era, Seal},
    ddl::{Ddl, DdlAction, DdlOutcome},
    fault::{Fault, Reason, Result},
    sink::FencingToken,
    table::TableName,
};
use tailrace_crds::spec::ExistingRows;

use super::Changes;
use crate::simulation::{
    scenario::SinkKind,
    tables::{CHILD, KEY, Shape, Table, Tables, unpack},
    world::State,
};

#[derive(Default)]
pub struct Store {
    pub mark: Option<Seal>,
    pub restores: u32,
    /// The writes that failed, for all their senders know. They land last of all.
    pub stragglers: Vec<Write>,
    versions: Versions,
    backup: Option<(Tables, Versions, Seal)>,
}

#[derive(Clone)]
pub struct Write {
    pub token: FencingToken,
    pub changes: Changes,
    /// The other changes have the versions that follow.
    pub first_version: u64,
}

#[derive(Clone, Default)]
struct Versions {
    /// Also of the keys that have been deleted.
    keys: BTreeMap<(TableName, i128), u64>,
    /// A write from before the table was last emptied is below this.
    floors: BTreeMap<TableName, u64>,
}

pub fn first_version(era: Era) -> u64 {
    era.0 << 22
}

impl State {
    pub fn land_stragglers(&mut self) {
        for write in std::mem::take(&mut self.sink.store.stragglers) {
            self.put_versions(write);
        }
    }

    /// A cascade's child is where a late write can do harm, as no logged delete follows it. So its
    /// writes are held up more often.
    pub(super) fn take_write(&mut self, write: Write) -> Result<()> {
        let mut changes = write.changes.iter();
        let has_child = changes.any(|(target, _)| &*target.name.table == CHILD);
        if has_child && self.fault_odds > 0 && self.dice.one_in(10) {
            return Err(Fault::retry(Reason::SinkUnreachable, "an injected delay"));
        }
        self.put_versions(write);
        Ok(())
    }

    fn put_versions(&mut self, write: Write) {
        for ((target, change), version) in write.changes.into_iter().zip(write.first_version..) {
            self.add_to_digest(&write.token, &change);
            self.sink.readers.note_write(&target, &change);
            let versions = &mut self.sink.store.versions;
            // Only a restore loses a table, and the job then learns of that from the mark.
            let Some(table) = self.sink.tables.get_mut(&target.name) else {
                continue;
            };
            if versions
                .floors
                .get(&target.name)
                .is_some_and(|&floor| version < floor)
            {
                continue;
            }
            let [before, after] =
                [&change.before, &change.after].map(|row| row.as_ref().map(unpack));
            for row in before.iter().chain(&after) {
                let known = versions
                    .keys
                    .entry((target.name.clone(), row[KEY]))
                    .or_default();
                if *known > version {
                    continue;
                }
                *known = version;
                table.take(|other| other[KEY] == row[KEY]);
                if let Some(after) = after.as_ref().filter(|after| after[KEY] == row[KEY]) {
                    let mut row = after.clone();
                    row.resize(table.shape.width, 0);
                    table.rows.push(row);
                }
            }
        }
    }

    pub(super) fn alter_store(&mut self, ddl: Ddl) -> Result<DdlOutcome> {
        let name = ddl.action.tables().remove(0);
        let tables = &mut self.sink.tables;
        match (&ddl.action, tables.get_mut(&name)) {
            (
                DdlAction::Prepare {
                    rows: ExistingRows::Fail,
                    ..
                },
                Some(table),
            ) if !table.rows.is_empty() => {
                return Err(Fault::occupied(&name));
            }
            (DdlAction::Prepare { target, .. }, _) => {
                tables.insert(name.clone(), Table::empty(Shape::of(&target.def)));
            }
            (DdlAction::SetAside(aside), _) => {
                let table = tables.entry(name.clone()).or_default();
                if aside.rows == ExistingRows::Fail && !table.rows.is_empty() {
                    return Err(Fault::occupied(&name));
                }
                table.widen(table.shape.width.max(aside.target.def.columns.len()));
                self.sink
                    .asides
                    .insert(aside.name.clone(), Table::default());
                return Ok(DdlOutcome::Applied(Vec::new()));
            }
            (DdlAction::Replace(asides), Some(table)) => {
                let floor = first_version(asides[0].era.next());
                let versions = &mut self.sink.store.versions;
                let is_new = |key| versions.keys.get(&(name.clone(), key)) >= Some(&floor);
                table.rows.retain(|row| is_new(row[KEY]));
                table.widen(asides[0].target.def.columns.len());
                versions.floors.insert(name, floor);
                return Ok(DdlOutcome::Applied(Vec::new()));
            }
            (DdlAction::Drop(_), _) => {
                tables.remove(&name);
            }
            (_, None) => return Ok(DdlOutcome::InDoubt),
            (DdlAction::Truncate(_), Some(table)) => table.rows.clear(),
            (DdlAction::Mirror { target, .. }, Some(table)) => {
                table.widen(target.def.columns.len());
                return Ok(DdlOutcome::Applied(Vec::new()));
            }
            _ => panic!("a store of keys was given {ddl:?}"),
        }
        let versions = &mut self.sink.store.versions;
        versions.keys.retain(|(table, _), _| *table != name);
        versions.floors.insert(name, first_version(ddl.era.next()));
        Ok(DdlOutcome::Applied(Vec::new()))
    }

    /// Takes a backup of a store of keys, or goes back to the one that it has. Returns whether it
    /// went back.
    pub fn back_up_or_restore_sink(&mut self) -> bool {
        let store = &mut self.sink.store;
        let (SinkKind::Keys { .. }, Some(mark)) = (self.scenario.sink, store.mark) else {
            return false;
        };
        let Some((tables, versions, mark)) = store.backup.take() else {
            store.backup = Some((self.sink.tables.clone(), store.versions.clone(), mark));
            return false;
        };
        tracing::info!("the sink goes back to the mark {mark}");
        self.sink.tables = tables;
        store.versions = versions;
        store.mark = Some(mark);
        store.restores += 1;
        store.stragglers.clear();
        self.sink.readers.forget_all();
        self.scenario.has_missed_ddl = true;
        true
    }
}
