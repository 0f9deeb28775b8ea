//! The changes to the tables' states that do not come from the log. They are made together as a
//! checkpoint is taken, and the reader waits until that checkpoint is stored.

use tailrace_core::{fault::Result, sink::Defect, table::TableName};

use super::{Asker, Planner};
use crate::state::step::StepId;

impl Planner {
    /// At most `snapshot_limit` snapshots are under way at once.
    pub fn has_transitions(&self, snapshot_limit: usize) -> bool {
        self.has_edit()
            || self.has_new_order()
            || self.has_defects()
            || self.has_repairs()
            || !self.agenda.in_doubt.is_empty()
            || !self.state.tables.discards().is_empty()
            || self.may_begin_snapshots(snapshot_limit)
            || !self.finished_snapshots().is_empty()
            || !self.liftable_pauses().is_empty()
    }

    pub fn make_transitions(&mut self, snapshot_limit: usize, lineage: &str) -> Result<()> {
        if let Some(edit) = self.agenda.edit.take() {
            self.apply_edit(edit);
        }
        if self.has_new_order() {
            self.change_order();
        }
        for name in self.state.tables.take_discards() {
            if self.state.tables.lists(&name) {
                self.accept_changes_by_hand(&name);
                self.resnapshot(&name, Asker::Person, "the spec asks for it");
            }
        }
        for step in std::mem::take(&mut self.agenda.in_doubt) {
            self.repair_doubtful_ddl(step);
        }
        for (target, defect) in std::mem::take(&mut self.agenda.defects) {
            self.repair_defect(&target, &defect);
        }
        for id in self.finished_snapshots() {
            self.complete_snapshot(id);
        }
        self.begin_repairs()?;
        self.doubt_blind_tables();
        if self.may_begin_snapshots(snapshot_limit) {
            self.begin_snapshots(snapshot_limit, lineage)?;
        }
        self.unwatch_needless();
        self.lift_pauses();
        Ok(())
    }

    /// Takes what an audit found of the sink's tables.
    pub fn note_defects(&mut self, defects: Vec<(TableName, Defect)>) {
        self.agenda.defects.extend(defects);
    }

    pub fn has_defects(&self) -> bool {
        !self.agenda.defects.is_empty()
    }

    /// As after an upgrade, or a change of delivery.
    fn has_new_order(&self) -> bool {
        self.state.sink.is_ordered != self.scope.sink.takes_ordered_batches
    }

    /// That changes the key groups of every table. A streaming table's earlier rows are in the sink
    /// by this checkpoint, and a paused one gets a new pause, which waits for them.
    fn change_order(&mut self) {
        self.state.sink.is_ordered = self.scope.sink.takes_ordered_batches;
        self.cache.destinations.clear();
        for name in self.state.tables.not_streaming() {
            if self.state.tables.def(&name).is_some() {
                self.push_pause(&name);
            }
        }
    }

    fn repair_doubtful_ddl(&mut self, step: StepId) {
        let Some(removed) = self.state.tables.remove_step(step) else {
            return;
        };
        let why = "a crash left it unclear whether a schema change was applied";
        self.resnapshot_with_successors(removed.tables, step, why);
    }

    fn sources_with_defect(&self, target: &TableName, defect: &Defect) -> Vec<TableName> {
        let tables = &self.state.tables;
        let mut sources = Vec::new();
        for name in tables.sources_of(target) {
            // A snapshot that is yet to begin takes a lake's table as it finds it.
            let would_keep_it = self.scope.sink.is_staged
                && (matches!(defect, Defect::Unfaithful(_)) || self.is_doubted(name));
            if tables.def(name).is_some() || would_keep_it {
                sources.push(name.clone());
            }
        }
        sources
    }

    fn repair_defect(&mut self, target: &TableName, defect: &Defect) {
        if self.scope.sink.is_staged {
            self.void_staged(target);
        }
        for name in &self.sources_with_defect(target, defect) {
            match defect {
                Defect::Unfaithful(why) => {
                    let mut remedy = format!("then add a `recopy` operation for {name}");
                    if self.scope.sink.is_staged && self.meets_old_rows(name) {
                        remedy.insert_str(0, "delete its rows, ");
                    }
                    self.stop(name, format!("{why}, {remedy}"));
                }
                // As no row is left there, a new snapshot is right under any policy.
                Defect::Missing => {
                    self.resnapshot(name, Asker::Person, "its table in the sink is gone")
                }
                Defect::Displaced => {
                    let why = "its table in the sink is not as the job's last commit left it";
                    self.resnapshot(name, Asker::Job, why)
                }
            }
        }
    }
}
