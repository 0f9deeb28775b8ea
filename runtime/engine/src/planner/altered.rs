//! Brings a shared target up to date with an ALTER that may have changed a shard's values.
//!
//! The log does not show those values, and a new snapshot may not replace the target's rows. So the
//! columns are noted in the checkpoint, and the shard is compared with the source once the ALTER is in
//! the sink. Unless that clears it, a repair writes each of its rows again. Its changes are paused
//! meanwhile and none is dropped, so no deleted row stays. That could hide an overlap of keys, so it is
//! then compared once more. The note goes only with a verdict on the definition that the shard still
//! has, or with a new snapshot. A shard that cannot be mended is reported, and streams on, since the
//! comparison may have found what the ALTER did not do.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_core::{fault::Result, schema_change::AlterEffects, table::TableName};
use tailrace_crds::spec::Policy;

use super::{Planner, altered_shard::Altered, mirroring};
use crate::{
    scope::Destination,
    state::{
        step::Snapshot,
        table::{Table, TableState},
    },
    verify::{Repair, Verdict},
};

const WHY: &str = "an ALTER may have changed its values, which the log does not show";

/// How the shards of one target stand.
#[derive(PartialEq)]
enum Shards {
    /// One does not stream, so they cannot be compared.
    Busy,
    /// One has columns that are yet to be compared.
    Changed,
    /// No ALTER can explain a difference.
    Mended,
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
        if self.scope.settings.policy != Policy::Evolve {
            if let Some(column) = mirroring::coerced_columns(new, effects).next() {
                let note = format!(
                    "values of {column} that the ALTER may have coerced stay as they were in the \
                     sink; a `verify` operation with `repair` mends them"
                );
                self.withhold(name, &note);
            }
            return;
        }
        let mut shard = self.state.sink.altered.remove(name).unwrap_or_default();
        let (before, after) = (&old.target.def, &new.target.def);
        for column in &before.columns {
            if after.find(&column.name).is_none() {
                shard.former.insert(column.name.clone());
            }
        }
        for column in &after.columns {
            if shard.former.remove(&column.name) {
                shard.changed.insert(column.name.clone());
            }
        }
        shard
            .changed
            .extend(mirroring::changed_columns(old, new, effects));
        if !shard.is_empty() {
            self.state.sink.altered.insert(name.clone(), shard);
        }
    }

    /// Those that can be compared now, since all the shards of their targets stream.
    pub fn altered_shards(&self) -> Vec<Altered> {
        let tables = &self.state.tables;
        let mut by_target = BTreeMap::new();
        let mut altered = Vec::new();
        for (name, shard) in &self.state.sink.altered {
            let (Some(table), Some(def)) = (tables.get(name), tables.def(name)) else {
                continue;
            };
            let shards = by_target
                .entry(&table.target)
                .or_insert_with(|| self.shards_of(&table.target));
            let is_due = match shards {
                Shards::Busy => false,
                Shards::Changed => !shard.changed.is_empty(),
                Shards::Mended => shard.is_rewritten,
            };
            if is_due {
                altered.push(Altered {
                    name: name.clone(),
                    def: def.clone(),
                    columns: shard.changed.clone(),
                });
            }
        }
        altered
    }

    fn shards_of(&self, target: &TableName) -> Shards {
        let mut shards = Shards::Mended;
        for name in self.state.tables.sources_of(target) {
            let state = self.state.tables.get(name).map(Table::state);
            if !matches!(state, Some(TableState::Streaming(_))) {
                return Shards::Busy;
            }
            let altered = self.state.sink.altered.get(name);
            if altered.is_some_and(|shard| !shard.changed.is_empty()) {
                shards = Shards::Changed;
            }
        }
        shards
    }

    /// Takes what their comparison found, which is nothing if it failed.
    pub fn altered_shards_compared(
        &mut self,
        altered: Vec<Altered>,
        verdicts: &[Verdict],
        repairs: &[Repair],
    ) {
        for shard in altered {
            if !self.is_as_compared(&shard) {
                continue;
            }
            if shard.is_cleared_by(verdicts, repairs) {
                self.state.sink.settle_shard(&shard.name);
            } else if !shard.columns.is_empty() {
                self.agenda.rewrites.push(shard);
            } else if self.shards_of(&self.scope.target_name(&shard.name)) == Shards::Mended {
                let note = "its rows were written again after an ALTER, and its target was then not \
                            found equal; a `verify` operation lists the rows that differ";
                self.report_unmended(shard.name, note);
            }
        }
    }

    fn report_unmended(&mut self, name: TableName, note: &str) {
        self.withhold(&name, note);
        self.state.sink.settle_shard(&name);
        self.state.sink.stale.insert(name);
    }

    /// If not, it is compared again.
    fn is_as_compared(&self, Altered { name, def, .. }: &Altered) -> bool {
        let now = self.state.tables.def(name);
        now.is_some_and(|now| Arc::ptr_eq(now, def)) && self.is_past_snapshot(name)
    }

    pub(super) fn begin_rewrites(&mut self) -> Result<()> {
        for shard in std::mem::take(&mut self.agenda.rewrites) {
            if !self.is_as_compared(&shard) {
                continue;
            }
            let destination = self.destination(&shard.name)?;
            if self.can_be_rewritten(&shard, &destination) {
                self.begin_rewrite(shard.name, &destination);
            } else {
                let note = format!(
                    "{WHY}, and its rows cannot be written over those in the sink; unless they are \
                     right, delete them from {}, then add a `recopy` operation",
                    destination.target.name
                );
                self.report_unmended(shard.name, &note);
            }
        }
        Ok(())
    }

    /// Whether each row would take the place of its old self, and of no other.
    fn can_be_rewritten(&mut self, shard: &Altered, destination: &Destination) -> bool {
        let target = &destination.target;
        let mut key = target.key.iter().map(|&at| &target.def.columns[at].name);
        let group = self.group_of(&shard.name);
        !(key.any(|column| shard.columns.contains(column))
            || (target.second_unique_key && self.scope.sink.has_constraints)
            || self.needs_position(destination)
            || self.has_cascades(&group))
    }

    fn begin_rewrite(&mut self, name: TableName, destination: &Destination) {
        tracing::info!("repairing {name}: {WHY}");
        let shard = self.state.sink.altered.entry(name.clone()).or_default();
        shard.changed.clear();
        shard.is_rewritten = true;
        let target = destination.target.without_cascades(self.state.ids.take());
        let snapshot = Snapshot {
            targets: vec![Arc::new(target)],
            since: self.state.position.clone(),
            is_repair: true,
            ..Snapshot::default()
        };
        let tables = BTreeSet::from([name]);
        if self.scope.sink.is_staged {
            self.note_pause_of_shards(&tables);
        }
        self.push_repair(tables, snapshot);
    }
}
