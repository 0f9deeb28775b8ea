//! Brings a shared target up to date with an ALTER that may have changed a shard's values.
//!
//! The log does not show those values, and a new snapshot may not replace the target's rows. So the
//! table is marked in the checkpoint, and compared with the source once the ALTER is in the sink. If
//! that does not find it equal, a repair writes each of its rows again. Its changes are paused
//! meanwhile and none is dropped, so no deleted row stays. The mark goes only with a verdict on the
//! definition that the table still has, or in the transition that queues the repair.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::{
    fault::Result,
    schema_change::AlterEffects,
    table::{TableDef, TableName},
};
use tailrace_crds::spec::Policy;

use super::{Planner, mirroring};
use crate::{scope::Destination, state::step::Snapshot, verify::Verdict};

/// A marked table, as it was when its comparison began.
pub struct Altered {
    pub name: TableName,
    def: Arc<TableDef>,
}

impl Planner {
    /// For a target that is no twin, and so only makes room for the new rows.
    pub(super) fn note_changed_values(
        &mut self,
        name: &TableName,
        (old, new): (&Destination, &Destination),
        effects: &AlterEffects,
    ) {
        if self.scope.sink.is_append_only {
            return;
        }
        if self.scope.settings.policy == Policy::Evolve {
            if mirroring::may_change_values(old, new, effects) {
                self.state.sink.altered.insert(name.clone());
            }
        } else if let Some(column) = mirroring::coerced_column(new, effects) {
            let note = format!(
                "values of {column} that the ALTER may have coerced stay as they were in the sink; \
                 a `verify` operation with `repair` mends them"
            );
            self.withhold(name, &note);
        }
    }

    /// The marked tables that can be compared now, since all tables of their targets stream.
    pub fn altered_tables(&self) -> Vec<Altered> {
        let tables = &self.state.tables;
        let streams = |name: &TableName| {
            tables.def(name).is_some() && self.queue().of_table(name).next().is_none()
        };
        let mut altered = Vec::new();
        for name in &self.state.sink.altered {
            if let (Some(table), Some(def)) = (tables.get(name), tables.def(name))
                && tables.sources_of(&table.target).all(streams)
            {
                let (name, def) = (name.clone(), def.clone());
                altered.push(Altered { name, def });
            }
        }
        altered
    }

    /// Takes what their comparison found, which is nothing if it failed.
    pub fn altered_tables_compared(&mut self, altered: Vec<Altered>, verdicts: &[Verdict]) {
        for table in altered {
            let name = table.name.to_string();
            // A column that other shards still lack is not compared.
            let clears = |verdict: &Verdict| {
                verdict.tables.contains(&name)
                    && verdict.is_equal()
                    && verdict.columns_not_compared.is_empty()
            };
            if !verdicts.iter().any(clears) {
                self.agenda.rewrites.push(table);
            } else if self.is_as_compared(&table) {
                self.state.sink.altered.remove(&table.name);
            }
        }
    }

    /// If not, it stays marked and is compared again.
    fn is_as_compared(&self, Altered { name, def }: &Altered) -> bool {
        let now = self.state.tables.def(name);
        now.is_some_and(|now| Arc::ptr_eq(now, def)) && self.is_past_snapshot(name)
    }

    pub(super) fn begin_rewrites(&mut self) -> Result<()> {
        for table in std::mem::take(&mut self.agenda.rewrites) {
            if self.is_as_compared(&table) {
                self.state.sink.altered.remove(&table.name);
                self.begin_rewrite(table.name)?;
            }
        }
        Ok(())
    }

    fn begin_rewrite(&mut self, name: TableName) -> Result<()> {
        let destination = self.destination(&name)?;
        let group = self.group_of(&name);
        if self.needs_position(&destination) || self.has_cascades(&group) {
            let note = format!(
                "an ALTER may have changed its values, and its rows cannot be written over those in \
                 the sink; delete them from {}, then add a `recopy` operation",
                destination.target.name
            );
            self.withhold(&name, &note);
            self.state.sink.stale.insert(name);
            return Ok(());
        }
        tracing::info!(
            "repairing {name}: an ALTER changed its values, which the log does not show"
        );
        let target = destination.target.without_cascades(self.state.ids.take());
        let snapshot = Snapshot {
            targets: vec![Arc::new(target)],
            since: self.state.position.clone(),
            is_repair: true,
            ..Snapshot::default()
        };
        self.push_repair(BTreeSet::from([name]), snapshot);
        Ok(())
    }
}
