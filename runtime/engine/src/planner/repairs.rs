//! Mends tables that the sink has, by writing only the rows that differ.
//!
//! A table that the job is unsure of is put *in doubt*. As for a new snapshot, its changes are dropped
//! until the source has described it. If the sink's table still suits, one consistent chunk then
//! compares the two, and writes the difference in one transaction. The changes before its position
//! are left out.
//!
//! Where a comparison has already found the wrong keys, chunks read only their ranges, and write only
//! those rows. The table is paused meanwhile, and its changes are then applied over them as over any
//! snapshot. So no repaired row overwrites a later change.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::{
    ddl::{DdlAction, Mirroring},
    fault::Result,
    schema_change::AlterEffects,
    source::Description,
    table::{Column, DataType, Index, TableDef, TableName},
};

use super::{Asker, Planner, mirroring};
use crate::{
    coverage::{Rare, reached},
    scope::Destination,
    state::{
        step::{PlannedChunk, Snapshot, Work},
        table::Given,
    },
    verify::{Repair, Verdict},
};

impl Planner {
    /// Has the table repaired, with its cascade group, or else snapshotted again.
    pub(super) fn doubt(&mut self, name: &TableName, why: &str) {
        if self.agenda.doubted.contains_key(name) {
            return;
        }
        let group = self.group_of(name);
        let mut in_sink = Vec::new();
        for member in &group {
            match self.as_in_sink(member) {
                Some(destination) => in_sink.push((member.clone(), destination)),
                None => return self.resnapshot(name, Asker::Job, why),
            }
        }
        self.doubt_as(in_sink, why);
    }

    /// Takes each table of a group, as the sink has it.
    pub(super) fn doubt_as(&mut self, in_sink: Vec<(TableName, Destination)>, why: &str) {
        let group: BTreeSet<_> = in_sink.iter().map(|(name, _)| name.clone()).collect();
        for (name, destination) in in_sink {
            if self.may_empty(&name, Given::All) {
                tracing::info!("repairing {name}: {why}");
                self.await_snapshot(&name);
                self.agenda.doubted.insert(name, destination);
            } else {
                self.resnapshot_alone(&name, Asker::Job, why);
            }
        }
        self.abandon_snapshot(&group);
        // In a store, an attempt at those rows may yet land. So they must be there for the repair
        // to find.
        if !self.scope.sink.needs_keyed_rows {
            self.abandon_last_rows(&group);
        }
    }

    /// The table as the sink will have it once its steps are done, if that has all of it.
    pub(super) fn as_in_sink(&mut self, name: &TableName) -> Option<Destination> {
        let is_whole = self.state.tables.get(name)?.given == Given::All;
        let is_steady = match self.queue().snapshot_of(name) {
            // In a store, what a repair has sent may yet land.
            Some((_, snapshot)) => snapshot.is_repair && self.scope.sink.takes_whole_chunks(),
            None => self.state.tables.def(name).is_some(),
        };
        if is_whole && is_steady {
            // A table that takes no old row again cannot be repaired.
            let destination = self.destination(name).ok();
            destination.filter(|own| !self.scope.has_rising_column(&own.target))
        } else {
            None
        }
    }

    /// Queues the repair of a group that has just been given its definitions. Returns false if it
    /// needs a snapshot.
    pub(super) fn begin_repair(
        &mut self,
        group: &BTreeSet<TableName>,
        described: &[(TableName, Description)],
    ) -> Result<bool> {
        let mut alterations = Vec::new();
        let mut snapshot = Snapshot {
            since: self.state.position.clone(),
            is_repair: true,
            ..Snapshot::default()
        };
        for (name, description) in described {
            let new = self.destination(name)?;
            let Some(old) = self.agenda.doubted.get(name) else {
                return Ok(false);
            };
            let target = new.target.clone();
            // The sink may generate a column by an expression that has changed since.
            if !description.create.generated.is_empty() || old.target.name != target.name {
                return Ok(false);
            }
            let is_altered = !has_same_form(&old.target.def, &target.def);
            if self.scope.sink.is_staged
                && (is_altered || !self.can_compare_committed(name, &target.name))
            {
                return Ok(false);
            }
            if is_altered {
                let Some(change) = self.loosening(old, &new) else {
                    return Ok(false);
                };
                let target = target.clone();
                alterations.push((name, DdlAction::Mirror { target, change }));
            }
            let id = self.state.ids.take();
            snapshot.targets.push(Arc::new(target.without_cascades(id)));
            snapshot.compared.push(name.clone());
            snapshot.estimated_rows += description.estimated_rows;
        }
        reached(Rare::TableRepaired);
        for (name, action) in alterations {
            self.push_snapshot_ddl(name, group, action);
        }
        snapshot.read_as_one(&mut self.state.ids);
        self.push_repair(group.clone(), snapshot);
        Ok(true)
    }

    pub(super) fn push_repair(&mut self, tables: BTreeSet<TableName>, snapshot: Snapshot) {
        self.push_step(tables.clone(), Work::Snapshot(snapshot));
        for name in &tables {
            self.open_pause(name);
        }
    }

    /// The way to the new definition, if the rows that the sink has are sure to fit it.
    fn loosening(&self, old: &Destination, new: &Destination) -> Option<Mirroring> {
        let effects = AlterEffects::default();
        let (before, after) = (old.target.as_read(), new.target.as_read());
        if self.scope.repeats_ddl(&new.target)
            || !only_loosens(&before.def, &after.def)
            || !mirroring::keeps_transform(old, new, &effects)
        {
            return None;
        }
        let change = mirroring::plan(old, new, &effects)?;
        (self.scope.sink.follows_alter)(&change, &new.target).then_some(change)
    }

    /// Takes what a comparison found. The next transition begins the repairs.
    pub fn note_repairs(&mut self, repairs: Vec<Repair>) {
        self.agenda.repairs.extend(repairs);
    }

    pub fn has_repairs(&self) -> bool {
        !self.agenda.repairs.is_empty() || !self.agenda.rewrites.is_empty()
    }

    pub(super) fn begin_repairs(&mut self) -> Result<()> {
        for repair in std::mem::take(&mut self.agenda.repairs) {
            let is_unchanged = |(name, def): &(TableName, Arc<TableDef>)| {
                let now = self.state.tables.def(name);
                now.is_some_and(|now| has_same_form(def, now)) && self.is_past_snapshot(name)
            };
            // If not, the next comparison finds the table again.
            if repair.sources.iter().all(is_unchanged) {
                self.begin_repair_of_keys(repair)?;
            }
        }
        self.begin_rewrites()
    }

    fn begin_repair_of_keys(
        &mut self,
        Repair {
            sources,
            mut chunks,
            is_complete,
        }: Repair,
    ) -> Result<()> {
        let mut tables = BTreeSet::new();
        let mut needs_position = false;
        for (name, _) in &sources {
            tables.extend(self.group_of(name));
        }
        for name in &tables {
            let destination = self.destination(name)?;
            needs_position |= self.needs_position(&destination);
        }
        let Some((first, _)) = sources.first() else {
            return Ok(());
        };
        let may_compare_all = tables.iter().all(|name| self.may_empty(name, Given::All));
        let is_tied = self.has_cascades(&tables);
        if (needs_position || !is_complete) && may_compare_all {
            self.doubt(first, "a comparison found rows that differ");
            return Ok(());
        }
        // A cascade meanwhile would call for comparing it all.
        if needs_position || (is_tied && !may_compare_all) {
            self.rewrite_keyed(&sources);
            return Ok(());
        }
        if self.keeps_extra_rows(first) {
            for chunk in &mut chunks {
                let PlannedChunk {
                    wrong_keys,
                    extra_keys,
                    ..
                } = chunk;
                wrong_keys.retain(|key| !extra_keys.contains(key));
                extra_keys.clear();
            }
            chunks.retain(|chunk| !chunk.wrong_keys.is_empty());
        }
        let mut snapshot = Snapshot {
            since: self.state.position.clone(),
            planned: true,
            is_repair: true,
            ..Snapshot::default()
        };
        for name in &tables {
            let id = self.state.ids.take();
            let target = self.target(name)?.without_cascades(id);
            snapshot.targets.push(Arc::new(target));
        }
        let table = tables
            .iter()
            .position(|name| name == first)
            .unwrap_or_default();
        for chunk in chunks {
            let id = self.state.ids.take();
            snapshot.chunks.insert(id, PlannedChunk { table, ..chunk });
        }
        if !snapshot.chunks.is_empty() {
            reached(Rare::KeysRepaired);
            self.push_repair(tables, snapshot);
        }
        Ok(())
    }

    pub(super) fn has_cascades(&self, group: &BTreeSet<TableName>) -> bool {
        self.cascading_keys()
            .any(|(child, _)| group.contains(child))
    }

    /// With no key, a second snapshot would stand beside the first.
    fn rewrite_keyed(&mut self, sources: &[(TableName, Arc<TableDef>)]) {
        for (name, _) in sources {
            let is_keyed = |planner: &mut Self, member| {
                planner
                    .target(member)
                    .is_ok_and(|target| !target.key.is_empty())
            };
            let group = self.group_of(name);
            if group.iter().all(|member| is_keyed(self, member)) {
                self.resnapshot(name, Asker::Person, "a comparison found rows that differ");
            }
        }
    }

    /// Whether the table's target may rightly have rows that no table of the source has.
    fn keeps_extra_rows(&self, name: &TableName) -> bool {
        let target = self.scope.target_name(name);
        let mut leftovers = self.state.sink.leftovers.iter();
        let owned = self.state.sink.owned.get(&target);
        let was_mixed = owned.is_some_and(|owned| owned.mixed) && !self.scope.is_shared(name);
        let keeps = |other| self.keeps_rows_of(other) && self.scope.target_name(other) == target;
        self.scope.settings.keeps_existing_rows()
            || was_mixed
            || (!self.may_empty(name, Given::All) && leftovers.any(keeps))
    }

    /// Whether the table awaits a repair, and not a snapshot.
    pub fn is_doubted(&self, name: &TableName) -> bool {
        self.agenda.doubted.contains_key(name)
    }

    /// Takes what a comparison found, after any repair.
    pub fn note_verdicts(&mut self, verdicts: &[Verdict], rows_repaired: u64) {
        self.state.verifications.rows_repaired += rows_repaired;
        for verdict in verdicts.iter().filter(|verdict| verdict.is_equal()) {
            self.state.verifications.unequal.remove(&verdict.target);
            let stale = &mut self.state.sink.stale;
            stale.retain(|name| !verdict.tables.contains(&name.to_string()));
        }
    }

    /// A scheduled comparison has ended.
    pub fn note_verification(&mut self, unequal: BTreeSet<String>, message: String, now_ms: i64) {
        let verifications = &mut self.state.verifications;
        verifications.last_ms = Some(now_ms);
        verifications.unequal = unequal;
        verifications.message = message;
    }
}

/// Whether a sink's table for one would do for the other.
fn has_same_form(old: &TableDef, new: &TableDef) -> bool {
    (&old.columns, &old.indexes, &old.foreign_keys)
        == (&new.columns, &new.indexes, &new.foreign_keys)
}

/// Whether it has the same columns, with numbers and texts that are no narrower, and forbids nothing
/// new.
fn only_loosens(old: &TableDef, new: &TableDef) -> bool {
    let loosens = |(old, new): (&Column, &Column)| {
        let is_widened = matches!(
            old.data_type,
            DataType::Int { .. } | DataType::Decimal { .. } | DataType::String { fixed: false, .. }
        ) && old.data_type != new.data_type
            && old.collation == new.collation
            && old.is_boolean() == new.is_boolean();
        (&old.name, old.id, &old.labels) == (&new.name, new.id, &new.labels)
            && (old.type_sql == new.type_sql || is_widened)
            && (new.nullable || !old.nullable)
    };
    let was_unique = |index: &Index| {
        let is_same = |other: &Index| other.is_unique() && other.parts == index.parts;
        old.indexes.iter().any(is_same)
    };
    old.columns.len() == new.columns.len()
        && old.columns.iter().zip(&new.columns).all(loosens)
        && new
            .indexes
            .iter()
            .filter(|index| index.is_unique())
            .all(was_unique)
}
