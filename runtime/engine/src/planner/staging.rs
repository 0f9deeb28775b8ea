//! Decides what is staged for a lake, and which of it a checkpoint commits.
//!
//! A table that streams at a checkpoint stands at its position. One that does not may be within a
//! transaction, or hold chunks of different ages, so its entries wait. It has two other moments at
//! which it is whole: when a consistent snapshot or repair completes, and when it is stopped or
//! paused between two of its transactions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_core::{
    ddl::{Aside, DdlAction},
    lake::{Label, Mark, Staged},
    position::Position,
    table::TableName,
};
use tailrace_crds::spec::ExistingRows;

use super::Planner;
use crate::state::{
    State,
    staging::{Commit, Entry, Interim, Outcome, Piece},
    step::{PendingDdl, Snapshot, StepId},
    table::{Table, TableState},
};

/// The part of a table's entries that a checkpoint takes.
#[derive(Default)]
struct Cut {
    committed: Vec<Entry>,
    /// `None` for the checkpoint's own.
    position: Option<Position>,
    behind: Vec<TableName>,
}

impl Planner {
    /// Takes what a retry has staged.
    pub fn stage(&mut self, staged: &[Staged]) {
        self.state.sink.staging.push_staged(staged);
    }

    /// Takes what a chunk has staged. A comparison read the table as it was last committed, so what
    /// it found takes the place of all since.
    pub fn stage_chunk(&mut self, step: StepId, staged: &[Staged]) {
        let Some(snapshot) = self.state.tables.queue().snapshot(step) else {
            return;
        };
        let staging = &mut self.state.sink.staging;
        for target in &snapshot.targets {
            if snapshot.compared.contains(&target.source) {
                staging.waiting.remove(&target.name);
            }
        }
        staging.push_staged(staged);
    }

    /// Whether the table will have been committed with the definition that the job has given it, by
    /// the time a comparison can begin.
    pub(super) fn can_compare_committed(&self, name: &TableName, target: &TableName) -> bool {
        let waiting = &self.state.sink.staging.waiting;
        let entries = waiting.get(target).map_or(&[][..], Vec::as_slice);
        let unsettled = &entries[whole_prefix(entries).len()..];
        let ends_whole = |aside: &Aside| {
            let last = waiting.get(&aside.name).and_then(|entries| entries.last());
            last.is_some_and(Entry::is_marker)
        };
        let mut steps = self.queue().of_table(name);
        !unsettled
            .iter()
            .any(|entry| matches!(entry.piece, Piece::Ddl(_)))
            && steps.all(|(_, step)| match step.work.action() {
                Some(DdlAction::Replace(asides)) => asides.iter().all(ends_whole),
                Some(_) => false,
                None => true,
            })
    }

    /// Takes DDL that the sink has not refused, as it was sent.
    pub(super) fn stage_ddl(&mut self, pending: &PendingDdl) {
        let (Some(action), Some(source)) = (self.action_now(pending), pending.sources.first())
        else {
            return;
        };
        let staging = &mut self.state.sink.staging;
        if let DdlAction::Replace(asides) = action {
            for aside in asides {
                let (table, source) = (aside.target.name.clone(), aside.target.source.clone());
                if aside.rows == ExistingRows::Replace {
                    staging.waiting.remove(&table);
                }
                let loaded = staging.waiting.remove(&aside.name).unwrap_or_default();
                let action = Arc::new(DdlAction::Replace(vec![aside]));
                staging.push(&table, &source, Piece::Ddl(action));
                staging.dropped.remove(&table);
                staging.waiting.entry(table).or_default().extend(loaded);
            }
            return;
        }
        let Some(table) = action.tables().pop() else {
            return;
        };
        if let DdlAction::Prepare {
            rows: ExistingRows::Fail,
            ..
        }
        | DdlAction::SetAside(Aside {
            rows: ExistingRows::Fail,
            ..
        }) = action
        {
            staging.vacant.insert(table.clone());
        }
        match action {
            DdlAction::SetAside(_) => return,
            DdlAction::Drop(_) => staging.dropped.insert(table.clone()),
            _ => staging.dropped.remove(&table),
        };
        staging.push(&table, source, Piece::Ddl(Arc::new(action)));
    }

    /// For a snapshot that has completed at one position.
    pub(super) fn stage_whole(&mut self, snapshot: &Snapshot, exact: &Position) {
        for target in &snapshot.targets {
            let table = target.aside.as_ref().unwrap_or(&target.name);
            let staging = &mut self.state.sink.staging;
            staging.push(table, &target.source, Piece::Whole(exact.clone()));
        }
    }

    /// Call before the table is stopped or paused, to have the next checkpoint commit what it has.
    pub(super) fn note_halt(&mut self, name: &TableName) {
        let state = self.state.tables.get(name).map(Table::state);
        if matches!(state, Some(TableState::Streaming(_))) && !self.streamed.contains(name) {
            let position = self.state.position.clone();
            self.interim.halted_at.insert(name.clone(), position);
        }
    }

    /// Call before they are paused. A key may have moved from one shard to another, and must leave
    /// before it arrives. So all have what they have staged committed, or all wait.
    pub(super) fn note_pause_of_shards(&mut self, tables: &BTreeSet<TableName>) {
        if !tables.is_disjoint(&self.streamed) {
            return;
        }
        for name in tables {
            if self.scope.is_shared(name) {
                self.note_halt(name);
            }
        }
    }

    /// For a table that is not as the job left it, and that is to get a new snapshot if anything.
    pub(super) fn void_staged(&mut self, target: &TableName) {
        self.state.sink.staging.forget(target);
        self.interim.voided.insert(target.clone());
    }

    /// For a table that leaves the job while it is not whole.
    pub(super) fn drop_staged_of(&mut self, name: &TableName) {
        let sink = &mut self.state.sink;
        sink.staging.waiting.retain(|table, entries| {
            // An aside goes whole, once no step needs it.
            if !sink.asides.contains_key(table) {
                entries.retain(|entry| entry.source != *name);
            }
            !entries.is_empty()
        });
        self.interim.left.insert(name.clone());
    }

    /// For a table that a person has asked to have snapshotted again. If it was stopped, they may have
    /// been told to change its target.
    pub(super) fn accept_changes_by_hand(&mut self, name: &TableName) {
        let tables = &self.state.tables;
        let Some(Table { target, .. }) = tables.get(name).filter(|table| table.is_stopped()) else {
            return;
        };
        let staging = &mut self.state.sink.staging;
        if tables
            .sources_of(target)
            .any(|other| tables.def(other).is_some())
        {
            staging.mended.insert(target.clone());
        } else {
            staging.marks.remove(target);
        }
    }

    /// Call as a checkpoint's state is taken.
    pub fn take_interim(&mut self) -> Interim {
        std::mem::take(&mut self.interim)
    }

    /// Adds what the lanes have staged to the state that a checkpoint took, and decides its commits.
    /// The job's own state, which has moved on, gets the same.
    pub fn list_commits(
        &mut self,
        taken: &mut State,
        interim: &Interim,
        mut from_lanes: Vec<Staged>,
        mark: &Mark,
        show: &dyn Fn(&Position) -> String,
    ) {
        from_lanes.retain(|staged| {
            !interim.voided.contains(&staged.table) && !interim.left.contains(&staged.source)
        });
        self.state.sink.staging.push_staged(&from_lanes);
        taken.sink.staging.push_staged(&from_lanes);

        let mendable = taken.mendable_targets();
        let behind = taken.tables.behind();
        let mut behind_by_target: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for name in &behind {
            let sources = behind_by_target.entry(self.scope.target_name(name));
            sources.or_default().insert(name.clone());
        }
        for (table, entries) in taken.sink.staging.waiting.clone() {
            if taken.sink.asides.contains_key(&table) {
                continue;
            }
            let mut late = behind_by_target.remove(&table).unwrap_or_default();
            let sources = entries.iter().map(|entry| &entry.source);
            late.extend(sources.filter(|name| behind.contains(name)).cloned());
            let is_shared = entries
                .iter()
                .all(|entry| self.scope.is_shared(&entry.source));
            let cut = if is_shared {
                cut_shared(&entries, late, interim)
            } else {
                cut_alone(&entries, &late, interim)
            };
            for staging in [&mut taken.sink.staging, &mut self.state.sink.staging] {
                staging.remove(&table, &cut.committed);
            }

            if !cut.committed.iter().all(Entry::is_marker) {
                self.state.sink.staging.vacant.remove(&table);
                let label = Label {
                    mark: mark.clone(),
                    previous: taken.sink.staging.marks.get(&table).cloned(),
                    allows_edits: mendable.contains(&table),
                    needs_empty_table: taken.sink.staging.vacant.remove(&table),
                    position: show(cut.position.as_ref().unwrap_or(&taken.position)),
                    behind: cut.behind,
                };
                let entries = cut.committed;
                taken.sink.staging.due.push(Commit {
                    table,
                    label,
                    entries,
                });
            }
        }
        self.drop_entries_of_stopped(taken);
        let staging = &mut self.state.sink.staging;
        staging.due.clone_from(&taken.sink.staging.due);
    }

    /// They may end within a transaction, and only a new snapshot can follow them.
    fn drop_entries_of_stopped(&mut self, taken: &mut State) {
        for (table, mut entries) in taken.sink.staging.waiting.clone() {
            let tables = &taken.tables;
            entries.retain(|entry| tables.get(&entry.source).is_some_and(Table::is_stopped));
            for staging in [&mut taken.sink.staging, &mut self.state.sink.staging] {
                staging.remove(&table, &entries);
            }
        }
    }

    /// Takes what came of the commits that the last checkpoint lists.
    pub fn commits_ended(&mut self, outcomes: Vec<Outcome>) {
        let defects = self.state.sink.staging.commits_ended(outcomes);
        self.note_defects(defects);
    }
}

/// The entries up to the last that leaves the table whole.
fn whole_prefix(entries: &[Entry]) -> &[Entry] {
    let last = entries.iter().rposition(Entry::is_marker);
    &entries[..last.map_or(0, |at| at + 1)]
}

/// For a target of one table. `late` are its sources, past or present, that do not stream.
fn cut_alone(entries: &[Entry], late: &BTreeSet<TableName>, interim: &Interim) -> Cut {
    if late.iter().all(|name| interim.halted_at.contains_key(name)) {
        return Cut {
            committed: entries.to_vec(),
            position: late.first().map(|name| interim.halted_at[name].clone()),
            behind: Vec::new(),
        };
    }
    let prefix = whole_prefix(entries);
    match prefix.last().map(|entry| &entry.piece) {
        Some(Piece::Whole(position)) => Cut {
            committed: prefix.to_vec(),
            position: Some(position.clone()),
            behind: Vec::new(),
        },
        _ => Cut::default(),
    }
}

/// Shards have no row in common, so one that is late holds up no other.
fn cut_shared(entries: &[Entry], late: BTreeSet<TableName>, interim: &Interim) -> Cut {
    let is_whole = |entry: &&Entry| {
        !late.contains(&entry.source) || interim.halted_at.contains_key(&entry.source)
    };
    Cut {
        committed: entries.iter().filter(is_whole).cloned().collect(),
        position: None,
        behind: late.into_iter().collect(),
    }
}
