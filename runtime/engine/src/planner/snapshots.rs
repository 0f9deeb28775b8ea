//! Begins snapshots.
//!
//! A snapshot reads the table in chunks of different ages while its changes are paused. Those are
//! then applied over it, from a position that every chunk had seen until one that covers all that
//! any chunk saw, so each row ends in its latest state. That converges only with a key that the
//! source keeps unique, and whole rows. Any other table is read as of one position, and the changes
//! before that are dropped. `completion` has what cascades call for.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::{
    ddl::{Aside, DdlAction, DdlId, Reshape},
    fault::Result,
    source::Description,
    table::{ForeignKey, TableDef, TableName, same_name},
    target::Target,
};
use tailrace_crds::spec::{ExistingRows, Policy};

use super::{Departure, Planner, parents::Parents};
use crate::{
    coverage::{Rare, reached},
    scope::{Destination, capabilities::Consistency},
    state::{
        step::{PendingDdl, Snapshot, Work},
        table::{Given, Lookup},
    },
};

/// From this size on, building a table's plain indexes after its rows is worth another statement.
const LATE_INDEX_ROWS: u64 = 10_000;

impl Planner {
    /// The tables to ask the source about. What it answers is void for any that DDL names before
    /// the answer is accepted.
    pub fn begin_describing(&mut self, with_obstructed: bool) -> Vec<TableName> {
        self.redefined.clear();
        let tables = &self.state.tables;
        // Asked after every event, so thousands of tables must not be looked through each time.
        let mut names = self.agenda.wanted_parents.clone();
        if !tables.has_unanswered() && !with_obstructed {
            return Vec::from_iter(names);
        }
        if with_obstructed {
            self.agenda.unreadable_parents.clear();
        }
        let is_due = |name: &&TableName| match tables.get(name).and_then(|table| table.lookup()) {
            Some(Lookup::Unanswered) => true,
            Some(Lookup::Obstructed(_)) => with_obstructed,
            _ => false,
        };
        names.extend(tables.awaiting_snapshot().iter().filter(is_due).cloned());
        Vec::from_iter(names)
    }

    /// The targets of these tables that may have someone else's rows, which a snapshot is to replace.
    pub fn replaced_targets(&self, names: &[TableName]) -> Vec<TableName> {
        if self.scope.settings.existing_rows != ExistingRows::Replace {
            return Vec::new();
        }
        let unshared = names.iter().filter(|name| !self.scope.is_shared(name));
        let tables = unshared.filter_map(|name| self.state.tables.get(name));
        let unwritten = tables.filter(|table| table.given != Given::All);
        unwritten.map(|table| table.target.clone()).collect()
    }

    pub fn note_occupied(&mut self, targets: Vec<TableName>) {
        self.agenda.occupied.extend(targets);
    }

    /// Call once the reader is past a position taken after the answers: they then hold at its
    /// position.
    pub fn accept_descriptions(&mut self, answers: Vec<(TableName, Result<Option<Description>>)>) {
        for (name, answer) in answers {
            if self.redefined.contains(&name) {
                reached(Rare::DescriptionOutdated);
                continue;
            }
            self.accept_parent(&name, &answer);
            match answer {
                Ok(Some(description)) => self
                    .state
                    .tables
                    .answer(&name, Lookup::Found(description.into())),
                Ok(None) => self.state.tables.answer(&name, Lookup::Gone),
                Err(fault) => self.obstruct(&name, fault.message),
            }
        }
    }

    fn obstruct(&mut self, name: &TableName, why: String) {
        match self.lookup(name) {
            None => {}
            Some(Lookup::Obstructed(known)) if *known == why => {}
            Some(_) => {
                tracing::error!("cannot snapshot {name}: {why}");
                self.state.tables.answer(name, Lookup::Obstructed(why));
            }
        }
    }

    fn lookup(&self, name: &TableName) -> Option<&Lookup> {
        self.state.tables.get(name)?.lookup()
    }

    pub(super) fn description(&self, name: &TableName) -> Option<&Description> {
        match self.lookup(name)? {
            Lookup::Found(description) => Some(description),
            _ => None,
        }
    }

    /// The tables that the source has found, and that await their snapshots.
    fn found(&self) -> impl Iterator<Item = (&TableName, &Arc<TableDef>)> {
        let names = self.state.tables.answered().iter();
        names.filter_map(|name| Some((name, &self.description(name)?.def)))
    }

    /// Theirs, and those of the tables that have definitions. Each comes with its child.
    fn all_foreign_keys(&self) -> impl Iterator<Item = (&TableName, &ForeignKey)> {
        let of_found = self
            .found()
            .flat_map(|(name, def)| def.foreign_keys.iter().map(move |key| (name, key)));
        of_found.chain(self.state.tables.foreign_keys())
    }

    /// A cascade group is only known once the source has answered for every table.
    pub(super) fn may_begin_snapshots(&self, limit: usize) -> bool {
        let tables = &self.state.tables;
        !tables.answered().is_empty()
            && !tables.has_unanswered()
            && self.agenda.wanted_parents.is_empty()
            && self.queue().snapshots().count() <= limit / 2
    }

    pub(super) fn begin_snapshots(&mut self, limit: usize, lineage: &str) -> Result<()> {
        self.retire_gone_tables();
        self.recognise_found_tables();
        let groups = self.scope.cascade_groups(self.all_foreign_keys());
        let mut room = limit.saturating_sub(self.queue().snapshots().count());
        for name in self.state.tables.answered().clone() {
            if room == 0 || self.description(&name).is_none() {
                continue;
            }
            let group = groups.members(&name);
            let has_def = |member: &&TableName| self.state.tables.def(member).is_some();
            if let Some(absent) = group
                .iter()
                .find(|member| self.description(member).is_none() && !has_def(member))
            {
                let why = format!(
                    "cascading foreign keys tie it to {absent}, which cannot be snapshotted; mend \
                     that, or exclude one of the two in spec.source.tables"
                );
                self.obstruct(&name, why);
            } else if let Some(defined) = group.iter().find(has_def) {
                reached(Rare::CascadeGroupJoined);
                let why = "foreign keys tie it to a table that is to be snapshotted";
                self.doubt(defined, why);
                // Nothing more may begin until the source has answered for this one.
                break;
            } else if let Err(fault) = self.require_group_suited(&group) {
                for member in &group {
                    self.obstruct(member, fault.message.clone());
                }
            } else {
                match self.watch_parents(&group) {
                    Parents::Known => {
                        self.begin_snapshot(group, lineage)?;
                        room -= 1;
                    }
                    Parents::Asked => {}
                    Parents::Unreadable(fault) => self.obstruct(&name, fault.message),
                }
            }
        }
        Ok(())
    }

    /// A source that logs DDL has shown how each went, or else only hides it.
    fn retire_gone_tables(&mut self) {
        let answered = self.state.tables.answered().iter();
        let gone: Vec<_> = answered
            .filter(|name| self.description(name).is_none())
            .cloned()
            .collect();
        for name in &gone {
            if !self.scope.source.spells_ddl {
                let id = DdlId::for_snapshot(self.state.ids.take());
                // It may have been renamed, which deletes nothing.
                self.drop_table(name, &id, Departure::Rename);
            }
            if self.lookup(name).is_some() {
                self.state.tables.remove(name);
                self.drop_staged_of(name);
            }
        }
    }

    fn recognise_found_tables(&mut self) {
        let mut found: Vec<_> = self
            .found()
            .map(|(name, def)| (name.clone(), def.clone()))
            .collect();
        for (name, def) in &found {
            self.recognise(name, def);
        }
        // Those that the job knew come first, since a newcomer is admitted only the columns that
        // they are.
        found.sort_by_key(|(name, _)| self.is_newcomer(name));
        for (name, def) in &found {
            self.learn_mask(name, def);
        }
    }

    /// Works out from a table's parts what became of it while its changes were being dropped, and
    /// whose rows it has.
    fn recognise(&mut self, name: &TableName, def: &TableDef) {
        let before = self
            .state
            .tables
            .get(name)
            .map(|table| table.parts.clone())
            .unwrap_or_default();
        let lost = before
            .iter()
            .filter(|part| !def.parts.contains(part))
            .count();
        let is_unknown = before.is_empty() && !def.parts.is_empty();
        if (lost > 0 || is_unknown) && self.meets_old_rows(name) {
            self.leave_rows(
                name,
                "the rows of any dropped table or partition stay in the sink",
            );
        }
        let is_another = lost > 0 && lost == before.len();
        if before != def.parts {
            self.state.tables.update(name, |table| {
                table.parts.clone_from(&def.parts);
                table.newcomer |= is_another;
            });
        }
        self.inherit_transform(name, def);
        if !is_unknown && !is_another && self.scope.has_own_transform(name) {
            let gained: Vec<_> = def
                .parts
                .iter()
                .filter(|part| !before.contains(part))
                .copied()
                .collect();
            self.stop_if_masks_clash(name, &gained);
        }
    }

    fn require_group_suited(&self, group: &BTreeSet<TableName>) -> Result<()> {
        let defs: Vec<_> = group
            .iter()
            .filter_map(|name| Some((name, &self.description(name)?.def)))
            .collect();
        for (name, def) in &defs {
            self.require_suited(name, def)?;
            self.vet(name, def)?;
        }
        Ok(())
    }

    fn begin_snapshot(&mut self, group: BTreeSet<TableName>, lineage: &str) -> Result<()> {
        let described: Vec<_> = group
            .iter()
            .filter_map(|name| Some((name.clone(), self.description(name)?.clone())))
            .collect();
        for (name, description) in &described {
            self.set_definition(name, description.def.clone());
            // The chunks look at every row.
            self.state
                .tables
                .update(name, |table| table.odd_columns.clear());
        }
        let is_repaired = self.begin_repair(&group, &described)?;
        for name in &group {
            if self.agenda.doubted.remove(name).is_some() && !is_repaired {
                tracing::info!("snapshotting {name} again: a repair cannot mend it");
                self.state.snapshots.repeated += 1;
            }
        }
        if is_repaired {
            return Ok(());
        }
        self.queue_snapshot(group, described, lineage)
    }

    /// Queues, in this order: DDL that prepares each target or its aside, the snapshot, DDL that
    /// builds the indexes which were left for later, and a pause for the changes meanwhile.
    fn queue_snapshot(
        &mut self,
        group: BTreeSet<TableName>,
        described: Vec<(TableName, Description)>,
        lineage: &str,
    ) -> Result<()> {
        let mut snapshot = Snapshot {
            since: self.state.position.clone(),
            ..Snapshot::default()
        };
        let mut uncut = Vec::new();
        let mut late_indexes = Vec::new();
        for (name, description) in described {
            let destination = self.destination(&name)?;
            let is_swept = self.plan_sweep(&name, &destination.target);
            let preparation = self.preparation(&name, description.create)?;
            let mut preparation = self.set_aside(preparation, is_swept, lineage);
            let is_large = description.estimated_rows >= LATE_INDEX_ROWS;
            if (is_large || self.scope.has_rising_column(&destination.target))
                && let Some(action) = self.defer_indexes(&name, &mut preparation)
            {
                late_indexes.push((name.clone(), action));
            }
            let aside = preparation.asides().first();
            let target = self.target_of_chunks(&destination.target, aside);
            if self.can_be_cut(&destination, aside.is_some()) {
                snapshot.targets.push(target);
            } else {
                uncut.push(target);
            }
            if is_swept {
                snapshot.swept.push(name.clone());
            }
            snapshot.asides.extend(aside.cloned());
            snapshot.estimated_rows += description.estimated_rows;
            self.agenda.occupied.remove(&destination.target.name);
            self.state.sink.settle_shard(&name);
            self.push_snapshot_ddl(&name, &group, preparation);
            self.state
                .tables
                .update(&name, |table| table.given = table.given.max(Given::Part));
        }
        snapshot.uncut = uncut.len();
        snapshot.targets.extend(uncut);
        if snapshot.uncut == snapshot.targets.len() {
            snapshot.read_as_one(&mut self.state.ids);
        }
        self.push_step(group.clone(), Work::Snapshot(snapshot));
        for (name, action) in late_indexes {
            // With no foreign keys in the sink, each table's can be built at once.
            let held = if self.scope.sink.takes_source_types {
                group.clone()
            } else {
                BTreeSet::from([name.clone()])
            };
            self.push_snapshot_ddl(&name, &held, action);
        }
        if let Some(name) = group.first() {
            self.push_pause(name);
        }
        Ok(())
    }

    fn target_of_chunks(&mut self, target: &Target, aside: Option<&Aside>) -> Arc<Target> {
        let id = self.state.ids.take();
        let mut written = match aside {
            Some(aside) => target.set_aside(id, &aside.name),
            None => target.without_cascades(id),
        };
        written.guards_keys &= !self.meets_old_rows(&target.source);
        Arc::new(written)
    }

    /// Whether the table can be read in chunks of different ages.
    fn can_be_cut(&self, destination: &Destination, is_aside: bool) -> bool {
        match self.scope.sink.snapshots {
            Consistency::Never => return true,
            Consistency::Always => return false,
            Consistency::WhereNeeded => {}
        }
        let name = &destination.target.source;
        let Some(def) = self.state.tables.def(name) else {
            return false;
        };
        // Reconciling it after a cascade would remove the rows that are not its own.
        let is_mixed = self.scope.is_shared(name)
            || self.scope.settings.keeps_existing_rows()
            || self.meets_old_rows(name);
        let cannot_reconcile = destination.target.cascade_group.is_some() && is_mixed && !is_aside;
        // Only in one piece does a row that meets its key prove an overlap, and not a change that a
        // chunk had seen.
        let may_overlap = self.scope.may_overlap(name, def) || self.scope.may_merge_keys(def);
        // A lake's aside cannot be reconciled, so under steady cascades it would never be whole.
        let is_child = def.foreign_keys.iter().any(ForeignKey::cascades);
        let must_be_whole = self.scope.sink.is_staged && is_child && self.scope.carries_cascades();
        !(self.needs_position(destination) || cannot_reconcile || may_overlap || must_be_whole)
    }

    /// Whether its changes come out right only over the very rows that they were made to.
    pub(super) fn needs_position(&self, Destination { target, mapping }: &Destination) -> bool {
        let table = self.state.tables.get(&target.source);
        let has_partial_images =
            self.scope.source.partial_images || table.is_some_and(|table| table.partial_images);
        let has_other_key = mapping.as_ref().is_some_and(|mapping| mapping.rekeys());
        self.scope.sink.snapshots != Consistency::Never
            && (target.key.is_empty()
                || has_partial_images
                || has_other_key
                || self.scope.has_rising_column(target))
    }

    pub(super) fn push_snapshot_ddl(
        &mut self,
        name: &TableName,
        group: &BTreeSet<TableName>,
        action: DdlAction,
    ) {
        let step = self.state.ids.take();
        let pending = PendingDdl::new(DdlId::for_snapshot(step), vec![name.clone()], action);
        self.state
            .tables
            .push_step(step, group.clone(), Work::Ddl(pending));
    }

    /// Takes the indexes that may wait out of a new table's statement. Returns what builds them.
    fn defer_indexes(&self, name: &TableName, preparation: &mut DdlAction) -> Option<DdlAction> {
        let DdlAction::Prepare {
            target,
            create,
            reshape: Reshape::Rebuild { .. },
            ..
        } = preparation
        else {
            return None;
        };
        if self.scope.settings.policy != Policy::Evolve || !self.scope.sink.has_constraints {
            return None;
        }
        let indexes = create.defer_indexes(|index| !self.is_relied_on(name, index));
        let unique_keys = target.def.indexes.iter().filter(|index| index.is_unique());
        create.defers_unique_keys = create.is_outline() && unique_keys.count() > 1;
        if indexes.is_empty() && !create.defers_unique_keys {
            return None;
        }
        Some(DdlAction::Index {
            target: target.clone(),
            indexes,
        })
    }

    /// Whether a counter, or either end of a foreign key, may rely on the table's index.
    fn is_relied_on(&self, name: &TableName, index: &str) -> bool {
        // Only the source's own kind of table has those.
        if !self.scope.sink.takes_source_types {
            return false;
        }
        let Some(def) = self.state.tables.def(name) else {
            return true;
        };
        let index = def.indexes.iter().find(|own| own.name == index);
        let Some(first) = index.and_then(|index| index.parts.first()?.column.as_ref()) else {
            return true;
        };
        let to_it = self
            .all_foreign_keys()
            .filter(|(_, key)| key.parent == *name);
        let referenced = to_it.flat_map(|(_, key)| &key.parent_columns);
        let referring = def.foreign_keys.iter().flat_map(|key| &key.columns);
        let counters = def
            .columns
            .iter()
            .filter(|column| column.auto_increment)
            .map(|column| &column.name);
        referenced
            .chain(referring)
            .chain(counters)
            .any(|column| same_name(column, first))
    }
}
