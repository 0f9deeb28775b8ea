//! Completes a snapshot, once its chunks are in the sink and the reader is past all that they saw.
//!
//! A consistent snapshot stands at its own position. Any other comes to stand at the reader's, once
//! the changes that were paused meanwhile have been applied over it. Either way an aside then takes
//! effect, ahead of all later changes.
//!
//! A cascade that is replayed over chunks of different ages can miss its rows, or take others. So
//! none is. If one came while the chunks were being read, the group is compared with the source as
//! of one position before it takes effect. A store of keys is repaired afterwards instead. But if a
//! chunk was tried twice, the first attempt may yet land, with a row that the cascade took and that
//! the repair did not find. Only a new snapshot hides such a write.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::{
    ddl::{DdlAction, DdlId},
    table::TableName,
};
use tailrace_crds::spec::ExistingRows;

use super::{Asker, Planner, cascades::UNREPEATED};
use crate::{
    coverage::{Rare, reached},
    state::{
        step::{PendingDdl, Snapshot, StepId, Work},
        table::Given,
    },
};

impl Planner {
    pub(super) fn finished_snapshots(&self) -> Vec<StepId> {
        let is_finished =
            |snapshot: &Snapshot| snapshot.is_read() && self.state.position.covers(&snapshot.until);
        self.queue()
            .snapshots()
            .filter(|(_, snapshot)| is_finished(snapshot))
            .map(|(id, _)| id)
            .collect()
    }

    pub(super) fn complete_snapshot(&mut self, id: StepId) {
        if self.begin_reconciling(id) {
            return;
        }
        let Some(step) = self.state.tables.remove_step(id) else {
            return;
        };
        let Work::Snapshot(snapshot) = step.work else {
            return;
        };
        let all_paused = self.queue().all_paused();
        let over_it = all_paused.filter(|(_, paused)| paused.snapshot == Some(id));
        let pauses: Vec<_> = over_it.map(|(id, _)| id).collect();
        let missed_cascade = if snapshot.consistent && !snapshot.repeated {
            self.resume_from_position(&step.tables, &snapshot, &pauses)
        } else {
            self.replay_over_chunks(&step.tables, &snapshot, &pauses);
            !snapshot.cascaded.is_empty()
        };
        for target in &snapshot.targets {
            if snapshot.is_repair {
                continue;
            }
            tracing::info!("snapshotted {} to {}", target.source, target.name);
            self.state.snapshots.finished += 1;
            self.state
                .tables
                .update(&target.source, |table| table.given = Given::All);
        }
        if missed_cascade && let Some(name) = step.tables.first() {
            if snapshot.repeated && self.scope.sink.needs_keyed_rows {
                reached(Rare::RepeatedSnapshotCascaded);
                self.resnapshot(name, Asker::Job, UNREPEATED);
            } else {
                self.doubt(name, UNREPEATED);
            }
        }
    }

    /// Returns whether the snapshot has been given a last, consistent chunk.
    fn begin_reconciling(&mut self, id: StepId) -> bool {
        let state = &mut self.state;
        let Some(snapshot) = state.tables.snapshot_mut(id) else {
            return false;
        };
        let is_needed = snapshot.uncut > 0 || !snapshot.cascaded.is_empty();
        if snapshot.consistent || !is_needed || !self.scope.sink.has_constraints {
            return false;
        }
        reached(Rare::GroupReconciled);
        let cut = &snapshot.targets[..snapshot.targets.len() - snapshot.uncut];
        snapshot.compared = cut.iter().map(|target| target.source.clone()).collect();
        snapshot.read_as_one(&mut state.ids);
        true
    }

    /// Returns whether a cascade has come since, which the sink may be unable to repeat.
    fn resume_from_position(
        &mut self,
        tables: &BTreeSet<TableName>,
        snapshot: &Snapshot,
        pauses: &[StepId],
    ) -> bool {
        let exact = snapshot.exact.as_ref().unwrap_or(&snapshot.until);
        for &id in pauses {
            if let Some(paused) = self.state.tables.paused_mut(id) {
                paused.snapshot = None;
                paused.skip = exact.clone();
            }
        }
        if self.scope.sink.is_staged {
            self.stage_whole(snapshot, exact);
        }
        if self.push_replacement(tables, snapshot) {
            for &id in pauses {
                if let Some(pause) = self.state.tables.remove_step(id) {
                    self.push_step(pause.tables, pause.work);
                }
            }
        }
        !exact.covers(&snapshot.cascaded) && !self.repeats_cascades_into(tables)
    }

    fn replay_over_chunks(
        &mut self,
        tables: &BTreeSet<TableName>,
        snapshot: &Snapshot,
        pauses: &[StepId],
    ) {
        let state = &mut self.state;
        for &id in pauses {
            let Some(paused) = state.tables.paused_mut(id) else {
                continue;
            };
            paused.snapshot = None;
            paused.may_exist = true;
            for target in paused.targets.values_mut() {
                let mut asides = snapshot.asides.iter();
                if let Some(aside) = asides.find(|aside| aside.target.source == target.source) {
                    *target = Arc::new(target.set_aside(state.ids.take(), &aside.name));
                } else if target.cascade_group.is_some() {
                    *target = Arc::new(target.without_cascades(state.ids.take()));
                }
            }
        }
        let is_replaced = self.push_replacement(tables, snapshot);
        // Later changes go to the tables themselves, and cascade.
        if let Some(name) = tables.first()
            && (is_replaced || self.cascade_groups().tied_to(name).is_some())
        {
            self.push_pause(name);
        }
    }

    /// Returns whether it has any asides.
    fn push_replacement(&mut self, tables: &BTreeSet<TableName>, snapshot: &Snapshot) -> bool {
        if snapshot.asides.is_empty() {
            return false;
        }
        let mut asides = snapshot.asides.clone();
        for aside in &mut asides {
            if snapshot.swept.contains(&aside.target.source) {
                aside.rows = ExistingRows::Replace;
            }
        }
        let sources = asides.iter().map(|aside| aside.target.source.clone());
        let id = DdlId::for_snapshot(self.state.ids.take());
        let pending = PendingDdl::new(id, sources.collect(), DdlAction::Replace(asides));
        self.push_step(tables.clone(), Work::Ddl(pending));
        true
    }
}
