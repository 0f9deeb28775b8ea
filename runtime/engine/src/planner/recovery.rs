//! What a new epoch does about all that it cannot trust, before it reads on.

use std::collections::BTreeSet;

use tailrace_core::{
    fault::{Fault, Reason},
    position::Position,
    table::TableName,
    target::Target,
};

use super::{Asker, Planner};
use crate::{
    coverage::{Rare, reached},
    ledger::Applied,
    state::{
        step::{StepId, Work},
        table::Given,
        tables::Discard,
    },
};

impl Planner {
    /// Pauses a table whose rows the sink rejects, so that the other tables stream on. The rejected
    /// row is among its paused rows, or in the log before `before`.
    ///
    /// When a lane meets such a row the epoch ends, and other lanes may already have committed
    /// later rows of that table. This epoch pauses it from the checkpoint on, which streams fewer
    /// rows than the first run did. So the pause keeps what the ledger says now, and leaves out the
    /// rows that it covers: each row is then either in the sink or paused, never both. A checkpoint
    /// records this before any lane writes, so every later replay makes the same choice.
    pub fn pause_rejected(&mut self, name: &TableName, before: Position, applied: Applied) {
        if self.state.tables.is_discarded(name) {
            return;
        }
        let first = self.queue().of_table(name).next().map(|(id, _)| id);
        if let Some(first) = first {
            let Some(paused) = self.state.tables.paused_mut(first) else {
                return;
            };
            paused.rejected_before = Some(before.clone());
            if !paused.lifted {
                return;
            }
            // It had been lifted, so the rows behind it were streamed.
            reached(Rare::LiftedPauseReopened);
            paused.lifted = false;
        }
        if self.state.tables.def(name).is_none() {
            return;
        }
        let step = self.push_pause(name);
        if let Some(paused) = self.state.tables.paused_mut(step) {
            paused.rejected_before = Some(before);
            paused.applied = Some(applied);
        }
    }

    /// A table that takes its rows only in rising order can get an earlier one by a new snapshot alone.
    pub fn discard_if_out_of_order(&mut self, rejection: &Fault) {
        if let Some(name) = rejection.rejected_table()
            && rejection.reason == Reason::RowsOutOfOrder
            && self.scope.has_twin(name)
            && self.may_empty(name, Given::All)
        {
            for member in self.group_of(name) {
                self.state.tables.discard(&member, Discard::Resnapshot);
            }
        }
    }

    /// Has every table snapshotted again, as the sink has lost some of what it was given.
    pub fn distrust_sink(&mut self) {
        for name in &self.defined_tables() {
            self.state.tables.discard(name, Discard::Resnapshot);
        }
    }

    fn defined_tables(&self) -> Vec<TableName> {
        let defs = self.state.tables.defs();
        defs.map(|(name, _)| name.clone()).collect()
    }

    /// Goes on from a later position, since the source no longer has the changes before it.
    pub fn skip_lost_log(&mut self, position: Position) {
        reached(Rare::LostLogSkipped);
        self.state.position = position;
        self.doubt_all("the source has lost some of its log");
    }

    /// Has every table made equal to the source again.
    pub fn doubt_all(&mut self, why: &str) {
        for name in &self.defined_tables() {
            // One of its group may have taken it along.
            if self.state.tables.def(name).is_none() {
                continue;
            }
            if self.scope.sink.takes_whole_chunks() {
                self.doubt(name, why);
            } else {
                // In a store, an earlier epoch's writes may yet land, and no replay will delete them.
                self.resnapshot(name, Asker::Job, why);
            }
        }
    }

    /// Has those snapshots begin again whose chunks may have read commits that the source has lost.
    pub fn distrust_snapshots_beyond(&mut self, confirmed: &Position) {
        let doubtful = self
            .queue()
            .snapshots()
            .filter(|(_, snapshot)| !confirmed.covers(&snapshot.until));
        let targets: Vec<_> = doubtful
            .flat_map(|(_, snapshot)| snapshot.targets.clone())
            .collect();
        for target in &targets {
            self.state
                .tables
                .discard(&target.source, Discard::Resnapshot);
        }
    }

    /// An epoch with no ledger may have applied anything up to `head`, and any step that was free
    /// to act.
    pub fn distrust_unrecorded_writes(&mut self, head: &Position) {
        self.state.sink.unrecorded.merge(head);
        for paused in self.state.tables.all_paused_mut() {
            paused.may_exist = true;
        }
        let heads: Vec<_> = self.queue().heads().map(|(id, _)| id).collect();
        for &step in &heads {
            if let Some(pending) = self.state.tables.ddl_mut(step) {
                pending.unrecorded = true;
            }
        }
        for step in heads {
            self.note_repeated_snapshot(step);
        }
        if self.scope.sink.is_append_only {
            return;
        }
        let mut names = BTreeSet::new();
        for (_, step) in self.queue().heads() {
            if !self.is_repeatable(&step.work) {
                reached(Rare::UnrepeatableStep);
                names.extend(step.tables.iter().cloned());
            }
        }
        self.resnapshot_with_successors(
            names,
            0,
            "with no ledger, its last writes cannot be repeated",
        );
    }

    fn is_repeatable(&self, work: &Work) -> bool {
        let converges = |target: &Target| {
            let has_partial_images = self
                .state
                .tables
                .get(&target.source)
                .is_some_and(|table| table.partial_images);
            !target.key.is_empty() && target.cascade_group.is_none() && !has_partial_images
        };
        match work {
            // A second consistent snapshot over the first would leave the rows that were deleted in
            // between.
            Work::Snapshot(snapshot) => !snapshot.consistent || snapshot.is_read(),
            Work::Rows(paused) => paused.targets.values().all(|target| converges(target)),
            Work::Ddl(_) => true,
        }
    }

    /// For a job's first state: has these tables snapshotted, or stopped where that could leave
    /// wrong rows.
    pub fn distrust_tables(&mut self, names: &BTreeSet<TableName>, why: &str) {
        self.resnapshot_all(names, why);
    }

    /// Snapshots the tables again, also under whatever names the steps after `step` give them.
    pub(super) fn resnapshot_with_successors(
        &mut self,
        mut names: BTreeSet<TableName>,
        step: StepId,
        why: &str,
    ) {
        let mut needless = Vec::new();
        for (id, later) in self.queue().steps() {
            if id > step && !later.tables.is_disjoint(&names) {
                names.extend(later.tables.iter().cloned());
                if !later.work.decides_which_targets_exist() {
                    needless.push(id);
                }
            }
        }
        self.resnapshot_all(&names, why);
        // Rows and ALTERs between two renames could meet the wrong table, or come twice. If the
        // sink refused one, the snapshot behind it would never begin.
        let keeps_no_row = |name| {
            if self.state.tables.lists(name) {
                self.will_be_emptied(name)
            } else {
                self.may_empty(name, Given::All)
            }
        };
        if names.iter().all(keeps_no_row) {
            for id in needless {
                self.state.tables.remove_step(id);
            }
        }
    }
}
