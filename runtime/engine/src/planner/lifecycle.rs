//! Lists a table, gives it a definition, has it snapshotted again, or stops it.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::{
    ddl::DdlAction,
    table::{TableDef, TableName},
};
use tailrace_crds::spec::Policy;

use super::{Asker, Planner};
use crate::{
    coverage::{Rare, reached},
    state::{
        step::{StepId, Work},
        table::{Given, Table},
    },
};

impl Planner {
    /// Lists a table that has come into scope. Returns false if it may not be written.
    pub(super) fn enlist(&mut self, name: &TableName) -> bool {
        let target = self.scope.target_name(name);
        let objection = self
            .scope
            .objection(name, self.state.tables.sources_of(&target));
        let is_returning = self
            .state
            .sink
            .owned
            .get(&target)
            .is_some_and(|owned| owned.source == *name);
        let mut table = Table::new(target);
        table.newcomer = true;
        table.given = if is_returning {
            Given::All
        } else {
            Given::Nothing
        };
        self.state.tables.insert(name.clone(), table);
        if self.meets_old_rows(name) {
            let message = "it is written over its earlier rows in the sink; those that the source \
                           no longer has remain";
            self.leave_rows(name, message);
        }
        self.note_redefined([name]);
        let Some(why) = objection else { return true };
        self.stop_alone(name, why);
        false
    }

    /// Lists a table for the snapshot that a job begins with, or begins again with.
    pub fn enlist_for_snapshot(&mut self, name: &TableName, def: &Arc<TableDef>, newcomer: bool) {
        let target = self.scope.target_name(name);
        let is_shared = self.scope.is_shared(name);
        let is_returning = self
            .state
            .sink
            .owned
            .get(&target)
            .is_some_and(|owned| owned.source == *name || is_shared);
        let mut table = Table::new(target);
        table.newcomer = newcomer;
        table.given = if is_returning {
            Given::All
        } else {
            Given::Nothing
        };
        table.parts.clone_from(&def.parts);
        self.state.tables.insert(name.clone(), table);
        self.learn_mask(name, def);
        if is_returning {
            // With no key, a second snapshot would stand beside the first, so that takes a person's
            // word.
            let asker = if is_shared && def.key().is_empty() {
                Asker::Job
            } else {
                Asker::Person
            };
            self.resnapshot(name, asker, "the job was reset");
        }
    }

    pub(super) fn set_definition(&mut self, name: &TableName, def: Arc<TableDef>) {
        self.learn_mask(name, &def);
        self.state.watched.remove(name);
        self.state.tables.update(name, |table| {
            table.newcomer = false;
            table.define(def);
        });
        self.note_redefined([name]);
    }

    pub(super) fn await_snapshot(&mut self, name: &TableName) {
        self.keep_watching(name);
        self.agenda.doubted.remove(name);
        self.state.tables.update(name, Table::await_snapshot);
        self.note_redefined([name]);
    }

    fn stop_alone(&mut self, name: &TableName, why: String) {
        tracing::error!("stopped {name}: {why}");
        self.note_halt(name);
        self.keep_watching(name);
        self.agenda.doubted.remove(name);
        self.state.tables.update(name, |table| table.stop(why));
        self.note_redefined([name]);
    }

    /// Stops the table, and its cascade group, whose cascades would no longer be right.
    pub(super) fn stop(&mut self, name: &TableName, why: String) {
        if !self.state.tables.lists(name) {
            self.enlist(name);
        }
        let group = self.group_of(name);
        for member in &group {
            if self.state.tables.get(member).is_none_or(Table::is_stopped) {
                continue;
            }
            if member == name {
                self.stop_alone(member, why.clone());
            } else {
                self.stop_alone(
                    member,
                    format!("foreign keys tie it to {name}, which is stopped"),
                );
            }
        }
        self.abandon_snapshot(&group);
    }

    /// Has the table snapshotted afresh, with its cascade group. Where that could leave wrong rows
    /// behind, only a person may ask.
    pub(super) fn resnapshot(&mut self, name: &TableName, asker: Asker, why: &str) {
        if !self.state.tables.lists(name) {
            self.enlist(name);
            return;
        }
        let group = self.group_of(name);
        for member in &group {
            self.resnapshot_alone(member, asker, why);
        }
        let is_superseding =
            asker == Asker::Person || group.iter().all(|member| self.will_be_emptied(member));
        self.abandon_snapshot(&group);
        if is_superseding {
            self.abandon_superseded_steps(&group);
        }
    }

    /// Whether the table awaits a snapshot that leaves none of the rows in its target.
    pub(super) fn will_be_emptied(&self, name: &TableName) -> bool {
        let table = self.state.tables.get(name);
        table.is_some_and(|table| table.lookup().is_some() && self.may_empty(name, table.given))
    }

    pub(super) fn resnapshot_alone(&mut self, name: &TableName, asker: Asker, why: &str) {
        let Some(table) = self.state.tables.get(name) else {
            return;
        };
        if table.is_stopped() && asker == Asker::Job {
            return;
        }
        let target = &table.target;
        if let Some(objection) = self
            .scope
            .objection(name, self.state.tables.sources_of(target))
        {
            return self.stop_alone(name, objection);
        }
        let is_keyless = table.def().is_some_and(|def| def.key().is_empty());
        let is_mixed = self.scope.is_shared(name) || self.scope.settings.keeps_existing_rows();
        if asker == Asker::Job && self.meets_old_rows(name) && (is_mixed || is_keyless) {
            let why = format!(
                "{why}, and a new snapshot may not remove the other rows of its target; delete this table's \
                 rows from {target}, then add a `recopy` operation"
            );
            return self.stop_alone(name, why);
        }
        if table.given != Given::Nothing {
            tracing::info!("snapshotting {name} again: {why}");
            if table.lookup().is_none() || self.is_doubted(name) {
                self.state.snapshots.repeated += 1;
            }
        }
        self.await_snapshot(name);
    }

    /// Those of the tables that are listed.
    pub(super) fn resnapshot_all<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a TableName>,
        why: &str,
    ) {
        for name in names {
            if self.state.tables.lists(name) {
                self.resnapshot(name, Asker::Job, why);
            }
        }
    }

    /// Gives up the group's unfinished snapshot, with the rows that were to go over it.
    pub(super) fn abandon_snapshot(&mut self, group: &BTreeSet<TableName>) {
        for name in group {
            let Some((snapshot, about)) = self.queue().snapshot_of(name) else {
                continue;
            };

            reached(Rare::SnapshotAbandoned);
            if !about.asides.is_empty() {
                reached(Rare::AsideAbandoned);
            }
            let over_it = self
                .queue()
                .all_paused()
                .filter(|(_, paused)| paused.snapshot == Some(snapshot));
            let over_it: Vec<_> = over_it.map(|(id, _)| id).collect();
            for id in over_it {
                self.state.tables.remove_step(id);
            }
            let step = self.state.tables.remove_step(snapshot);
            // The repair of a shared target has paused its other tables too, whose changes went with it.
            for other in step.iter().flat_map(|step| step.tables.difference(group)) {
                if self.state.tables.def(other).is_some() {
                    self.resnapshot_alone(other, Asker::Person, "its repair was given up");
                }
            }
        }
    }

    /// Removes the steps that a new snapshot of the group makes needless, from the last backwards.
    pub(super) fn abandon_superseded_steps(&mut self, group: &BTreeSet<TableName>) {
        loop {
            let needless = self
                .last_steps(group)
                .find(|&id| !self.outlasts_snapshot(id));
            let Some(id) = needless else { break };
            self.claim_replaced_columns(id);
            self.state.tables.remove_step(id);
        }
        for id in self.last_steps(group).collect::<Vec<_>>() {
            if let Some(pending) = self.state.tables.ddl_mut(id)
                && matches!(pending.action, DdlAction::Prepare { .. })
            {
                pending.superseded = true;
            }
        }
    }

    /// Removes the changes that a repair of the group makes needless. Its DDL stays, since a repair
    /// counts on the sink's definitions.
    pub(super) fn abandon_last_rows(&mut self, group: &BTreeSet<TableName>) {
        loop {
            let is_needless = |&id: &StepId| self.queue().paused(id).is_some();
            let Some(id) = self.last_steps(group).find(is_needless) else {
                break;
            };
            self.state.tables.remove_step(id);
        }
    }

    /// The steps that name only tables of the group, and that no other step waits for.
    fn last_steps(&self, group: &BTreeSet<TableName>) -> impl Iterator<Item = StepId> {
        let queue = self.queue();
        let last = group
            .iter()
            .filter_map(|name| queue.of_table(name).next_back());
        last.filter(|(id, step)| step.tables.is_subset(group) && queue.is_last(*id))
            .map(|(id, _)| id)
    }

    fn outlasts_snapshot(&self, id: StepId) -> bool {
        let Some(Work::Ddl(pending)) = self.queue().get(id).map(|step| &step.work) else {
            return false;
        };
        match pending.action {
            // The steps before these are about another table.
            DdlAction::Rename(_) | DdlAction::Drop(_) => true,
            // It may have made a table, which the job must come to know as its own.
            DdlAction::Prepare { .. } => !pending.refused && self.queue().is_first(id),
            _ => false,
        }
    }

    /// Whether a new snapshot may remove every row of the target that it lacks.
    pub(super) fn may_empty(&self, name: &TableName, given: Given) -> bool {
        let settings = &self.scope.settings;
        let keeps_history =
            matches!(settings.policy, Policy::Lenient | Policy::Ignore) && given != Given::Part;
        !(self.scope.is_shared(name)
            || settings.keeps_existing_rows()
            || keeps_history
            || self.scope.sink.is_append_only)
    }

    /// Whether a new snapshot would be written over rows of an earlier one.
    pub(super) fn meets_old_rows(&self, name: &TableName) -> bool {
        let Some(table) = self.state.tables.get(name) else {
            return false;
        };
        table.given != Given::Nothing && !self.may_empty(name, table.given)
    }

    /// From now on, a new row may meet an old one that the source no longer has.
    pub(super) fn leave_rows(&mut self, name: &TableName, message: &str) {
        self.state.sink.leftovers.insert(name.clone());
        self.state.sink.written_over.remove(name);
        // Its inserts then replace whatever row has their key, so an overlap would go unseen.
        if self
            .state
            .tables
            .def(name)
            .is_some_and(|def| self.scope.may_overlap(name, def))
        {
            self.state.sink.stale.insert(name.clone());
        }
        self.withhold(name, message);
    }
}
