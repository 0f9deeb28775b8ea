//! A pause, from its beginning to its end.
//!
//! 1. [`Planner::push_ddl`] queues DDL, and a pause behind it. A table's state follows from its
//!    steps, so it is now `Paused`, and its rows join the pause.
//! 2. Each checkpoint stores the new rows as a spilled batch. Once the pause is first in line, the
//!    batches go to the lanes, oldest first, and [`Planner::batch_done`] removes each.
//! 3. When at most one is left, [`Planner::lift_pauses`] lifts the pause. The reader waits while a
//!    checkpoint records that and the last rows are sent.
//! 4. [`Planner::remove_spent_pauses`] removes it. With no step left, the table is `Streaming`.

use std::collections::BTreeSet;

use tailrace_core::{
    ddl::{DdlAction, DdlId},
    table::TableName,
};

use super::Planner;
use crate::state::step::{PausedRows, PendingDdl, StepId, Work};

impl Planner {
    /// Queues DDL, and behind it a pause for each of its tables, which only a transition lifts.
    pub(super) fn push_ddl(
        &mut self,
        id: DdlId,
        sources: Vec<TableName>,
        tables: BTreeSet<TableName>,
        action: DdlAction,
    ) {
        self.push_pending_ddl(tables, PendingDdl::new(id, sources, action));
    }

    pub(super) fn push_pending_ddl(&mut self, tables: BTreeSet<TableName>, pending: PendingDdl) {
        if self.scope.sink.is_staged {
            self.note_pause_of_shards(&tables);
        }
        self.push_step(tables.clone(), Work::Ddl(pending));
        for name in &tables {
            if self.state.tables.def(name).is_some() {
                self.open_pause(name);
            }
        }
    }

    /// Pauses the table and its cascade group behind all their steps so far.
    pub(super) fn push_pause(&mut self, name: &TableName) -> StepId {
        let snapshot = self.queue().snapshot_of(name).map(|(id, _)| id);
        let group = self.group_of(name);
        self.push_step(
            group,
            Work::Rows(PausedRows {
                snapshot,
                ..PausedRows::default()
            }),
        )
    }

    /// The step that the table's next rows join: its last if that still takes them, or a new one.
    pub(super) fn open_pause(&mut self, name: &TableName) -> StepId {
        let group = self.group_of(name);
        let queue = self.queue();
        let snapshot = queue.snapshot_of(name).map(|(id, _)| id);
        if let Some((id, step)) = queue.of_table(name).next_back()
            && let Work::Rows(paused) = &step.work
            && paused.snapshot == snapshot
            && !paused.lifted
            && step.tables == group
            && queue.is_last(id)
        {
            return id;
        }
        self.push_pause(name)
    }

    /// The step's oldest batch has been sent.
    pub fn batch_done(&mut self, step: StepId) {
        if let Some(paused) = self.state.tables.paused_mut(step) {
            paused.batches.pop_front();
        }
    }

    /// The rejected row is behind, so the lanes can take the rest.
    pub fn end_rejection(&mut self, step: StepId) {
        if let Some(paused) = self.state.tables.paused_mut(step) {
            paused.rejected_before = None;
        }
    }

    /// Whether the step is about discarded tables, and not about others that once had their names.
    pub fn is_discarded_step(&self, step: StepId) -> bool {
        let queue = self.queue();
        let Some(step) = queue.get(step) else {
            return false;
        };
        let is_renamed = |name| {
            queue
                .of_table(name)
                .any(|(_, step)| matches!(step.work.action(), Some(DdlAction::Rename(_))))
        };
        let is_discarded = |name| self.state.tables.is_discarded(name) && !is_renamed(name);
        !step.work.finishes_aside() && step.tables.iter().all(is_discarded)
    }

    /// The pauses that can be lifted: nothing comes before or after them, and at most one of their
    /// stored batches is yet to be sent.
    pub(super) fn liftable_pauses(&self) -> Vec<StepId> {
        let queue = self.queue();
        let mut liftable = Vec::new();
        for (id, paused) in queue.all_paused() {
            let is_unhindered = !paused.lifted && paused.rejected_before.is_none();
            if is_unhindered && paused.batches.len() <= 1 && queue.is_first(id) && queue.is_last(id)
            {
                liftable.push(id);
            }
        }
        liftable
    }

    /// A transition. No more rows join these pauses, and the reader waits until theirs are sent.
    pub(super) fn lift_pauses(&mut self) {
        for id in self.liftable_pauses() {
            if let Some(paused) = self.state.tables.paused_mut(id) {
                paused.lifted = true;
            }
        }
    }

    /// Removes the pauses whose rows have all been sent, and that no more can join. One that was
    /// lifted must wait until a stored checkpoint shows that. A table whose last step goes is
    /// streaming.
    pub fn remove_spent_pauses(&mut self, stored_as_lifted: impl Fn(StepId) -> bool) {
        let mut spent = Vec::new();
        for (id, paused) in self.queue().all_paused() {
            let is_shut = if paused.lifted {
                stored_as_lifted(id)
            } else {
                !self.queue().is_last(id)
            };
            if is_shut && paused.is_empty() && paused.snapshot.is_none() {
                spent.push(id);
            }
        }
        for id in spent {
            self.state.tables.remove_step(id);
        }
    }
}
