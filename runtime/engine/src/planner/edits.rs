//! Edits to the spec, and `recopy` operations.
//!
//! Each takes two steps. As the epoch starts, the rows of the tables concerned begin to be
//! discarded. That is safe even before the reader is past the ledger, as it changes nothing for any
//! other table, and it lets an edit get a job past rows that the sink rejects. The next transition
//! does the rest.

use std::collections::BTreeSet;

use tailrace_core::table::TableName;
use tailrace_crds::{
    operation::{Operation, OperationState},
    selection::Patterns,
    spec::UnloggedCascades,
};

use super::{Asker, Edit, Planner};
use crate::{
    coverage::{Rare, reached},
    scope::Scope,
    state::{
        settings::Settings,
        table::{Given, Lookup},
        tables::Discard,
    },
};

impl Planner {
    /// Returns whether that changed the state.
    pub fn begin_edit(&mut self, edit: Edit) -> bool {
        let has_changed = self.discard_leaving(&edit.scope);
        self.agenda.edit = Some(edit);
        has_changed
    }

    pub fn has_edit(&self) -> bool {
        self.agenda.edit.is_some()
    }

    /// Returns whether there were any.
    pub fn begin_recopies(&mut self, operations: &[Operation]) -> bool {
        let mut has_changed = false;
        for operation in self.state.operations.pending(operations) {
            let Some(texts) = &operation.recopy else {
                continue;
            };
            let Ok(patterns) = Patterns::new(texts, self.scope.source.ignores_case) else {
                continue;
            };
            let listed = self.state.tables.all().keys();
            let chosen: Vec<_> = listed
                .filter(|name| patterns.matches(&name.schema, &name.table))
                .cloned()
                .collect();
            for name in &chosen {
                self.discard_group(name);
            }
            if chosen.is_empty() {
                let message =
                    "its patterns match no captured table; correct them, under a new name";
                self.conclude_operation(&operation.name, OperationState::Failed, message.into());
            } else {
                let message = format!("{} table(s) will be snapshotted again", chosen.len());
                self.conclude_operation(&operation.name, OperationState::Succeeded, message);
            }
            has_changed = true;
        }
        has_changed
    }

    fn discard_group(&mut self, name: &TableName) {
        for member in self.group_of(name) {
            self.state.tables.discard(&member, Discard::Resnapshot);
        }
    }

    /// The listed tables that the next scope removes, moves or transforms otherwise.
    fn changed_by(&self, next: &Scope) -> Vec<TableName> {
        let listed = self.state.tables.all().keys();
        listed
            .filter(|name| !next.captures(name) || !next.treats_alike(&self.scope, name))
            .cloned()
            .collect()
    }

    /// The sink's tables that no table goes to after the edit.
    pub fn targets_left_by(&self, edit: &Edit) -> BTreeSet<TableName> {
        let (mut left, mut kept) = (BTreeSet::new(), BTreeSet::new());
        for (name, table) in self.state.tables.all() {
            left.insert(table.target.clone());
            if edit.scope.captures(name) {
                kept.insert(edit.scope.target_name(name));
            }
        }
        &left - &kept
    }

    /// Returns whether there were any.
    fn discard_leaving(&mut self, next: &Scope) -> bool {
        let changed = self.changed_by(next);
        for name in &changed {
            self.discard_group(name);
            self.state.tables.discard(name, Discard::Leaving);
        }
        !changed.is_empty()
    }

    pub(super) fn apply_edit(
        &mut self,
        Edit {
            mut scope,
            tables: in_source,
        }: Edit,
    ) {
        reached(Rare::EditApplied);
        scope.masks = self.scope.masks.clone();
        self.discard_leaving(&scope);
        let changed = self.changed_by(&scope);
        let keeps_target = |name: &TableName| {
            scope.captures(name) && scope.target_name(name) == self.scope.target_name(name)
        };
        let (transformed, leaving): (Vec<_>, Vec<_>) = changed.into_iter().partition(keeps_target);
        let is_newcomer = |name: &&TableName| {
            self.state
                .tables
                .get(name)
                .is_some_and(|table| table.newcomer)
        };
        let unvetted: BTreeSet<_> = leaving.iter().filter(is_newcomer).cloned().collect();
        for name in transformed.iter().chain(&leaving) {
            let group = self.group_of(name);
            self.abandon_snapshot(&group);
            self.abandon_superseded_steps(&group);
            if leaving.contains(name) {
                self.keep_watching(name);
                self.agenda.doubted.remove(name);
                self.state.tables.remove(name);
                self.drop_staged_of(name);
                self.state.sink.stale.remove(name);
                self.state.sink.altered.remove(name);
            }
            self.note_redefined(&group);
        }

        let before = self.replace_scope(scope);
        for name in &transformed {
            // Its rows in the sink are of the old transform, so where they cannot be removed, a
            // person must decide.
            self.state.tables.cancel_discard(name);
            self.await_snapshot(name);
            self.resnapshot(name, Asker::Job, "its transform changed");
        }
        self.restart_stopped_tables(&before);
        for name in &in_source {
            if self.scope.captures(name) && !self.state.tables.lists(name) {
                self.enlist(name);
                // One that the edit brings in or moves has been looked at.
                let newcomer =
                    (before.captures(name) && !leaving.contains(name)) || unvetted.contains(name);
                self.state
                    .tables
                    .update(name, |table| table.newcomer = newcomer);
            }
        }
        for name in transformed.iter().chain(&leaving) {
            self.stop_if_disinherited(name, &before);
        }
    }

    /// Returns the old one.
    fn replace_scope(&mut self, scope: Scope) -> Scope {
        self.state.settings = scope.settings.clone();
        let before = std::mem::replace(&mut self.scope, scope);
        self.revise_masks(&before);
        self.cache.withheld_columns = None;
        self.cache.destinations.clear();
        self.cache.cascade_groups = None;
        self.cache.cascades = None;
        let obstructed: Vec<_> = self
            .state
            .tables
            .obstructed()
            .map(|(name, _)| name.clone())
            .collect();
        for name in &obstructed {
            self.state.tables.answer(name, Lookup::Unanswered);
        }
        before
    }

    /// The edit may have removed what stopped them.
    fn restart_stopped_tables(&mut self, before: &Scope) {
        let (old, new) = (&before.settings, &self.scope.settings);
        let ignores = |settings: &Settings| settings.unlogged_cascades == UnloggedCascades::Ignore;
        let has_new_policy = old.policy != new.policy || ignores(old) != ignores(new);
        let stopped: Vec<_> = self
            .state
            .tables
            .stopped()
            .map(|(name, _)| name.clone())
            .collect();
        for name in &stopped {
            let is_untouched = self
                .state
                .tables
                .get(name)
                .is_some_and(|table| table.given == Given::Nothing);
            if is_untouched || has_new_policy {
                self.await_snapshot(name);
                self.resnapshot(name, Asker::Job, "the spec changed");
            }
        }
    }

    /// Nobody has said that a table which has lost its inherited transform may go as it is.
    fn stop_if_disinherited(&mut self, name: &TableName, before: &Scope) {
        let was_heir = before.is_transformed(name) && !before.has_own_transform(name);
        if was_heir && self.state.tables.lists(name) && !self.scope.is_transformed(name) {
            self.state.tables.cancel_discard(name);
            let why = "it had the transform of a table that it came of, and that is gone; have a \
                       transform match it, or add a `recopy` operation to snapshot it as it is";
            self.stop(name, why.into());
        }
    }
}
