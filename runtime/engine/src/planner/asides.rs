//! Decides where a snapshot is loaded, and what becomes of the rows that its target has.
//!
//! A target that people may be reading is never emptied. Its new snapshot goes to an *aside*, and
//! takes effect once that stands at one commit of the source. Only a first snapshot, and one that may
//! remove no row from a table with no key or from a store, is written straight to the target.
//! In a lake, none is.

use std::sync::Arc;

use tailrace_core::{
    counter::Era,
    ddl::{Aside, DdlAction},
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::ExistingRows;

use super::Planner;
use crate::state::{step::StepId, table::Given};

impl Planner {
    /// Deals with the rows of an earlier snapshot that the source has since deleted, in a target that
    /// keeps truncated ones. Returns whether the new one is to remove them, which it may only if
    /// every row of the target came from this table and none is to be kept.
    pub(super) fn plan_sweep(&mut self, name: &TableName, target: &Target) -> bool {
        let is_append_only = self.scope.sink.is_append_only;
        // A table with no key waits until someone has emptied its target.
        let must_be_empty = target.key.is_empty() && !target.shared && !is_append_only;
        if !self.meets_old_rows(name) || must_be_empty {
            self.state.sink.stale.remove(name);
            return false;
        }
        let owned = self.state.sink.owned.get(&target.name);
        let was_mixed = owned.is_some_and(|owned| owned.mixed);
        let is_all_ours =
            !was_mixed && !target.shared && !self.scope.settings.keeps_existing_rows();
        let keeps_rows = self.keeps_rows_of(name);
        if is_all_ours && !is_append_only && !keeps_rows {
            self.state.sink.stale.remove(name);
            return true;
        }
        let message = "snapshotted again over the rows in the sink; those that the source no \
                       longer has remain";
        self.leave_rows(name, message);
        if !keeps_rows {
            self.state.sink.written_over.insert(name.clone());
        }
        if !is_append_only {
            self.state.sink.stale.insert(name.clone());
        }
        false
    }

    /// Whether its target may have rows that the source lacks and that are to stay.
    pub(super) fn keeps_rows_of(&self, name: &TableName) -> bool {
        let sink = &self.state.sink;
        sink.leftovers.contains(name) && !sink.written_over.contains(name)
    }

    /// Turns the preparation of a target into that of an aside, if the target needs one.
    pub(super) fn set_aside(
        &mut self,
        preparation: DdlAction,
        is_swept: bool,
        lineage: &str,
    ) -> DdlAction {
        let DdlAction::Prepare {
            target,
            create,
            mut rows,
            reshape,
        } = preparation.clone()
        else {
            return preparation;
        };
        if self.agenda.occupied.contains(&target.name) {
            rows = ExistingRows::Replace;
        }
        if !self.needs_aside(&target, rows == ExistingRows::Replace || is_swept) {
            return preparation;
        }
        DdlAction::SetAside(Aside {
            name: self.new_aside(&target, lineage),
            target,
            create,
            rows,
            reshape,
            era: Era::default(),
        })
    }

    fn needs_aside(&self, target: &Target, removes_rows: bool) -> bool {
        if self.scope.sink.is_staged {
            return true;
        }
        let table = self.state.tables.get(&target.source);
        let has_readers = table.is_some_and(|table| table.given == Given::All)
            || self.agenda.occupied.contains(&target.name);
        let can_merge = self.scope.sink.has_constraints && !target.key.is_empty();
        has_readers && !self.scope.sink.is_append_only && (removes_rows || can_merge)
    }

    fn new_aside(&mut self, target: &Arc<Target>, lineage: &str) -> TableName {
        // With no ledger, the job may have no rights on the state schema.
        let schema = if self.scope.sink.has_ledger {
            &*self.scope.settings.state_schema
        } else {
            &*target.name.schema
        };
        let id = self.state.ids.take();
        let aside = TableName::new(schema, &format!("{}{lineage}_{id}", Aside::PREFIX));
        let asides = &mut self.state.sink.asides;
        asides.insert(aside.clone(), target.name.clone());
        aside
    }

    /// The sink has made it ready, in this era.
    pub(super) fn aside_is_ready(&mut self, ready: &Aside) {
        let mut snapshots = self.queue().snapshots();
        let has_it = |asides: &[Aside]| asides.iter().any(|aside| aside.name == ready.name);
        let found = snapshots.find(|(_, snapshot)| has_it(&snapshot.asides));
        let step = found.map(|(step, _)| step);
        drop(snapshots);
        if let Some(snapshot) = step.and_then(|step| self.state.tables.snapshot_mut(step)) {
            for aside in &mut snapshot.asides {
                if aside.name == ready.name {
                    aside.era = ready.era;
                }
            }
        }
    }

    /// Whether the step waits for the next transition, which may well remove it. Were its rows only
    /// passed over, as those of a discarded table are, an aside could take effect without them.
    pub fn is_held_aside(&self, step: StepId) -> bool {
        self.queue().get(step).is_some_and(|step| {
            let is_discarded = |name| self.state.tables.is_discarded(name);
            step.work.finishes_aside() && step.tables.iter().any(is_discarded)
        })
    }

    /// The sink no longer has these.
    pub fn forget_asides(&mut self, removed: &[(TableName, TableName)]) {
        for (aside, _) in removed {
            self.state.sink.asides.remove(aside);
            self.state.sink.staging.waiting.remove(aside);
        }
    }
}
