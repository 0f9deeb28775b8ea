//! What the sink must do about a RENAME TABLE.
//!
//! A table that is treated alike under both names is renamed in the sink too. Any other is gone
//! under its old name, and is snapshotted under its new one.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_core::{
    ddl::{DdlAction, DdlId},
    table::TableName,
};

use super::{Departure, Planner};
use crate::{scope::Scope, state::tables::Discard};

/// Each table's new name, with its old.
type Moves = BTreeMap<TableName, TableName>;

impl Planner {
    pub(super) fn rename(&mut self, id: DdlId, renames: Vec<(TableName, TableName)>) {
        let moves = net_moves(renames);
        let before = self.scope.clone();
        self.move_masks(&before, &moves);
        let is_vetted = |from: &&TableName| {
            self.state
                .tables
                .get(from)
                .is_some_and(|table| !table.newcomer)
        };
        let vetted: BTreeSet<_> = moves.values().filter(is_vetted).cloned().collect();

        let (mut mirrored, mut others) = (Moves::new(), Moves::new());
        for (to, from) in &moves {
            if self.can_mirror_move(&before, from, to, &moves) {
                mirrored.insert(to.clone(), from.clone());
            } else {
                others.insert(to.clone(), from.clone());
            }
        }
        for from in others.values() {
            // Keys that referred to it now refer to a table that is not in step.
            let mut rest_of_group = self.group_of(from);
            rest_of_group.remove(from);
            self.resnapshot_all(&rest_of_group, "a table of its cascade group was renamed");
            if !others.contains_key(from) {
                self.retire(from, &id, Departure::Rename);
            }
        }
        self.mirror_moves(id, &mirrored, &moves);
        for (to, from) in &others {
            if !self.scope.captures(to) {
                continue;
            }
            if self.meets_old_rows(to) {
                let message =
                    "another table took its name; the rows of the old one stay in the sink";
                self.leave_rows(to, message);
            }
            self.replace(to, "another table took its name");
            let stays_vetted = vetted.contains(from) && before.rules(from) == self.scope.rules(to);
            self.state
                .tables
                .update(to, |table| table.newcomer = !stays_vetted);
        }
    }

    fn can_mirror_move(
        &mut self,
        before: &Scope,
        from: &TableName,
        to: &TableName,
        moves: &Moves,
    ) -> bool {
        let is_past_snapshot = self
            .group_of(from)
            .iter()
            .all(|member| self.is_past_snapshot(member));
        let scope = &self.scope;
        let target = scope.target_name(to);
        let staying = self
            .state
            .tables
            .sources_of(&target)
            .filter(|name| !moves.values().any(|from| from == *name));
        let is_unopposed = scope.objection(to, staying).is_none();
        let is_alike = before.rules(from) == scope.rules(to)
            && before.mask(from) == scope.mask(to)
            && !before.depends_on_name(from);
        let is_twin = scope.captures(to) && scope.has_twin(from) && scope.has_twin(to);
        scope.sink.renames_tables && is_past_snapshot && is_unopposed && is_alike && is_twin
    }

    /// `mirrored` are those of `all` that the sink repeats.
    fn mirror_moves(&mut self, id: DdlId, mirrored: &Moves, all: &Moves) {
        let mut affected = BTreeSet::new();
        for from in mirrored.values() {
            affected.extend(self.group_of(from));
        }
        // All leave before any arrives, since one may take another's name.
        let mut moving = Vec::new();
        for (to, from) in mirrored {
            if let Some(table) = self.state.tables.remove(from) {
                moving.push((to, table));
            }
            if self.state.tables.is_discarded(from) {
                self.state.tables.discard(to, Discard::Resnapshot);
            }
        }
        let (mut sources, mut target_moves) = (Vec::new(), Vec::new());
        for (to, mut table) in moving {
            let old_target = std::mem::replace(&mut table.target, self.scope.target_name(to));
            target_moves.push((old_target, table.target.clone()));
            sources.push(to.clone());
            affected.insert(to.clone());
            self.state.tables.insert(to.clone(), table);
        }
        move_names(&mut self.state.sink.leftovers, mirrored);
        move_names(&mut self.state.sink.stale, mirrored);
        move_entries(&mut self.state.sink.altered, mirrored);
        move_names(&mut self.state.sink.written_over, mirrored);
        self.move_foreign_keys(all);
        self.note_redefined(&affected);
        if !target_moves.is_empty() {
            self.push_ddl(id, sources, affected, DdlAction::Rename(target_moves));
        }
    }

    /// Foreign keys follow their parents, and those named after their own table follow its name.
    fn move_foreign_keys(&mut self, moves: &Moves) {
        self.state.tables.revise_foreign_keys(|child, key| {
            if let Some((to, _)) = moves.iter().find(|(_, from)| **from == key.parent) {
                key.parent = to.clone();
            }
            if let Some(from) = moves.get(child)
                && let Some(suffix) = key.name.strip_prefix(&format!("{}_ibfk_", from.table))
            {
                key.name = format!("{}_ibfk_{suffix}", child.table);
            }
        });
    }
}

/// What is known of a target's rows goes with it.
fn move_names(names: &mut BTreeSet<TableName>, moves: &Moves) {
    let mut arriving = Vec::new();
    for (to, from) in moves {
        if names.remove(from) {
            arriving.push(to.clone());
        }
    }
    names.extend(arriving);
}

fn move_entries<T>(entries: &mut BTreeMap<TableName, T>, moves: &Moves) {
    let mut arriving = Vec::new();
    for (to, from) in moves {
        if let Some(entry) = entries.remove(from) {
            arriving.push((to.clone(), entry));
        }
    }
    entries.extend(arriving);
}

/// Leaves out the tables that end where they began.
fn net_moves(renames: Vec<(TableName, TableName)>) -> Moves {
    let mut moves = Moves::new();
    for (from, to) in renames {
        let origin = moves.remove(&from).unwrap_or(from);
        moves.insert(to, origin);
    }
    moves.retain(|to, from| to != from);
    moves
}
