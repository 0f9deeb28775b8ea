//! What the sink must do about an ALTER TABLE.
//!
//! By default a target is its table's *twin*, and follows all DDL. It is not under the policies
//! `Lenient` and `Ignore`, if other tables share it, or in a sink of events.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::{
    ddl::{DdlAction, DdlId, Mirroring, Reshape},
    fault::Result,
    schema_change::AlterEffects,
    statement::Statement,
    table::{TableDef, TableName, same_name},
    target::Target,
};
use tailrace_crds::spec::Policy;

use super::{Asker, Planner, mirroring, trace};
use crate::{
    coverage::{Rare, reached},
    scope::Destination,
    state::step::PendingDdl,
};

/// How the sink follows an ALTER.
enum Way {
    /// It runs the source's own statement.
    Repeat,
    /// It makes the same change, from the two definitions.
    Mirror(Mirroring),
    /// The target is no twin. It makes room for the new rows, or under `Ignore` stays as it is.
    Adapt,
    /// It cannot tell what became of the rows that it has.
    Resnapshot,
}

impl Planner {
    pub(super) fn alter(
        &mut self,
        id: DdlId,
        name: TableName,
        def: Arc<TableDef>,
        statement: Statement,
        effects: &AlterEffects,
    ) -> Result<()> {
        if !self.may_alter_in_order(&name, &def, effects) {
            return Ok(());
        }
        self.rename_referenced_columns(&name, &effects.renamed_columns);
        let old = self.destination(&name)?;
        self.rename_masked_columns(&name, &effects.renamed_columns);
        let Some(mut affected) = self.redefine(&name, def) else {
            return Ok(());
        };
        self.suspect_unseen_columns(&name, &old.target.as_read().def, &effects.renamed_columns);
        let new = self.destination(&name)?;
        let target = new.target.clone();
        if (self.scope.sink.needs_keyed_rows || self.scope.sink.is_staged)
            && !self.scope.has_twin(&name)
            && !mirroring::keeps_key(&old.target, &target)
        {
            let why = format!(
                "its key changed, so its rows in the sink could no longer be found; remove its \
                 rows from {}, then add a `recopy` operation",
                target.name
            );
            self.stop(&name, why);
            return Ok(());
        }
        let action = match self.way_to_follow(&old, &new, effects) {
            Way::Repeat => DdlAction::Alter {
                target,
                statement: self.scope.route_statement(&name, statement),
            },
            Way::Mirror(change) => DdlAction::Mirror { target, change },
            Way::Adapt => {
                if effects.removes_rows {
                    self.leave_rows(
                        &name,
                        "the rows of a dropped or truncated partition stay in the sink",
                    );
                }
                self.note_changed_values(&name, (&old, &new), effects);
                // The other shards wait too, since their open transactions would keep the ALTER
                // from its lock.
                affected.extend(self.shards_past_snapshot(&target.name));
                self.adaptation(&old.target, &new, statement, effects)
            }
            Way::Resnapshot => {
                if effects.removes_rows {
                    self.keep_truncated_rows(&name);
                }
                let why = "it was altered in a way that may have changed its rows, which the log \
                           does not show";
                let keeps_columns =
                    effects.renamed_columns.is_empty() && effects.added_columns.is_empty();
                if keeps_columns && affected.len() == 1 && self.as_in_sink(&name).is_some() {
                    self.doubt_as(vec![(name, old)], why);
                } else {
                    self.resnapshot_all(&affected, why);
                }
                return Ok(());
            }
        };
        let pending = PendingDdl {
            trace: trace::of(&old.target.def, &action, effects),
            ..PendingDdl::new(id, vec![name], action)
        };
        // The rows that follow in the log are paused behind it.
        self.push_pending_ddl(affected, pending);
        Ok(())
    }

    /// If not, this has stopped the table or called for a new snapshot.
    fn may_alter_in_order(
        &mut self,
        name: &TableName,
        def: &TableDef,
        effects: &AlterEffects,
    ) -> bool {
        if self.policy_stops(name, "the table was altered") {
            return false;
        }
        if !self.is_past_snapshot(name) {
            reached(Rare::AlteredDuringSnapshot);
            if effects.removes_rows {
                self.keep_truncated_rows(name);
            }
            self.rename_masked_columns(name, &effects.renamed_columns);
            self.resnapshot(name, Asker::Job, "it was altered during its snapshot");
            return false;
        }
        // It may now hold rows of a transformed table, and so inherit its transform.
        if self.resnapshot_if_heir(name, def) {
            return false;
        }
        // Old rows would keep their values under the old name, where no later change could find
        // them.
        let only_widens = !self.scope.has_twin(name)
            && !self.scope.sink.is_append_only
            && self.scope.settings.policy != Policy::Ignore;
        if only_widens && def.key().is_empty() && !effects.renamed_columns.is_empty() {
            let why = "it has no key, and a column was renamed, which the sink's table may not \
                       follow; rename it in the sink too and empty the table there, then add a \
                       `recopy` operation";
            self.stop(name, why.into());
            return false;
        }
        true
    }

    fn way_to_follow(&self, old: &Destination, new: &Destination, effects: &AlterEffects) -> Way {
        let target = &new.target;
        if self.scope.sink.is_append_only {
            // Events that were sent stand, and later ones have the new columns.
            return Way::Adapt;
        }
        if !mirroring::keeps_transform(old, new, effects) {
            return Way::Resnapshot;
        }
        let repeats_ddl = self.scope.repeats_ddl(target);
        if !self.scope.has_twin(&target.source) {
            let lacks_values = !repeats_ddl
                && self.backfills(target)
                && !mirroring::knows_new_values(new, effects);
            return if lacks_values {
                Way::Resnapshot
            } else {
                Way::Adapt
            };
        }
        if repeats_ddl {
            return Way::Repeat;
        }
        match mirroring::plan(old, new, effects) {
            Some(change) if (self.scope.sink.follows_alter)(&change, target) => Way::Mirror(change),
            _ => Way::Resnapshot,
        }
    }

    /// Whether the rows that the sink has must get in a new column what the source's got.
    fn backfills(&self, target: &Target) -> bool {
        let policy = self.scope.settings.policy;
        policy == Policy::Evolve || (policy == Policy::Lenient && target.key.is_empty())
    }

    fn adaptation(
        &self,
        old: &Target,
        new: &Destination,
        statement: Statement,
        effects: &AlterEffects,
    ) -> DdlAction {
        let target = new.target.clone();
        // A lake fills new columns wherever it can. A renamed column is a new one there, whose values it lacks.
        let can_backfill = self.scope.sink.is_staged
            && effects.renamed_columns.is_empty()
            && mirroring::knows_new_values(new, effects);
        let names = target.def.columns.iter().map(|column| &column.name);
        let added = names
            .filter(|name| old.def.find(name).is_none())
            .cloned()
            .collect();
        let reshape = match self.scope.settings.policy {
            Policy::Ignore => Reshape::Never,
            _ => Reshape::Widen {
                backfill: self.backfills(&target) || can_backfill,
            },
        };
        DdlAction::Adapt {
            target,
            reshape,
            added,
            settings: statement.settings,
        }
    }

    /// The tables that go to this target, with their cascade groups.
    pub(super) fn shards_past_snapshot(&mut self, target: &TableName) -> BTreeSet<TableName> {
        let shards: Vec<_> = self.state.tables.sources_of(target).cloned().collect();
        let mut tables = BTreeSet::new();
        for shard in &shards {
            if self.is_past_snapshot(shard) {
                tables.extend(self.group_of(shard));
            }
        }
        tables
    }

    /// Other tables' foreign keys follow the columns that they refer to.
    fn rename_referenced_columns(&mut self, parent: &TableName, renames: &[(String, String)]) {
        if renames.is_empty() {
            return;
        }
        self.state.tables.revise_foreign_keys(|child, key| {
            if key.parent != *parent || child == parent {
                return;
            }
            for column in &mut key.parent_columns {
                if let Some((_, new)) = renames.iter().find(|(old, _)| same_name(old, column)) {
                    column.clone_from(new);
                }
            }
        });
    }
}
