//! What a step is to do when its turn comes, and what its result changes.

use std::sync::Arc;

use tailrace_core::{
    ddl::{Aside, DdlAction, Reshape},
    row::Row,
    table::TableName,
    target::{Rule, Target},
};
use tailrace_crds::spec::ExistingRows;

use super::Planner;
use crate::{
    ledger::ChunkEntry,
    state::{
        sink::OwnedTable,
        step::{PendingDdl, PlannedChunk, StepId},
        tables::Discard,
    },
};

/// DDL.
impl Planner {
    /// The action as it is to run now, or `None` if there is nothing to do. Only a table that this
    /// job made ready is its to replace, rebuild or drop.
    pub fn action_now(&self, pending: &PendingDdl) -> Option<DdlAction> {
        let mut action = pending.action.clone();
        match &mut action {
            DdlAction::Prepare {
                target,
                rows,
                reshape,
                ..
            } => self.settle_rights(target, pending, rows, reshape),
            DdlAction::SetAside(aside) => {
                self.settle_rights(&aside.target, pending, &mut aside.rows, &mut aside.reshape)
            }
            DdlAction::Replace(asides) => {
                for aside in asides {
                    self.settle_rights(&aside.target, pending, &mut aside.rows, &mut aside.reshape);
                }
            }
            DdlAction::Drop(target) => {
                self.owned(pending.sources.first()?, target)?;
            }
            DdlAction::Rename(moves) => {
                moves.retain(|(from, to)| from != to);
                if moves.is_empty() {
                    return None;
                }
            }
            DdlAction::Alter { .. }
            | DdlAction::Adapt { .. }
            | DdlAction::Mirror { .. }
            | DdlAction::Truncate(_)
            | DdlAction::Index { .. } => {}
        }
        Some(action)
    }

    fn settle_rights(
        &self,
        target: &Target,
        pending: &PendingDdl,
        rows: &mut ExistingRows,
        reshape: &mut Reshape,
    ) {
        if self.state.sink.staging.dropped.contains(&target.name) && !target.shared {
            // In a lake the table is still there, and its last rows may be too.
            *rows = ExistingRows::Replace;
            return;
        }
        match self.owned(&target.source, &target.name) {
            Some(owned) => prepare_own_table(owned, target, pending, rows, reshape),
            None => self.prepare_foreign_table(target, rows, reshape),
        }
    }

    fn owned(&self, source: &TableName, target: &TableName) -> Option<&OwnedTable> {
        let owned = self.state.sink.owned.get(target)?;
        if owned.source == *source || self.scope.is_shared(source) {
            Some(owned)
        } else {
            None
        }
    }

    fn prepare_foreign_table(
        &self,
        target: &Target,
        rows: &mut ExistingRows,
        reshape: &mut Reshape,
    ) {
        let is_snapshotted = self.queue().snapshot_of(&target.source).is_some();
        *rows = match self.scope.settings.existing_rows {
            // A shared target is never emptied, and old rows must not pass for the source's.
            ExistingRows::Replace if self.scope.is_shared(&target.source) => ExistingRows::Fail,
            // With no key, the snapshot would stand beside the rows that are kept.
            ExistingRows::Keep if target.key.is_empty() && is_snapshotted => ExistingRows::Fail,
            as_asked => as_asked,
        };
        if *reshape != Reshape::Never {
            *reshape = Reshape::Widen { backfill: false };
        }
    }

    /// Takes the DDL as it was when it started, since a new snapshot may have removed its step
    /// meanwhile.
    pub fn ddl_done(&mut self, step: StepId, pending: &PendingDdl, notes: &[String]) {
        if self.scope.sink.is_staged {
            self.stage_ddl(pending);
        }
        self.state.tables.remove_step(step);
        match &pending.action {
            DdlAction::Prepare {
                target,
                create: statement,
                ..
            }
            | DdlAction::Alter { target, statement } => self.own(target, statement.constraints()),
            DdlAction::Adapt { target, .. } | DdlAction::Mirror { target, .. } => {
                self.own(target, Vec::new())
            }
            // From here on the table is the job's, so that a second attempt at replacing it is not
            // refused for the rows of the first.
            DdlAction::SetAside(aside) => {
                self.aside_is_ready(aside);
                self.claim(&aside.target);
            }
            DdlAction::Replace(asides) => {
                for aside in asides {
                    self.own(&aside.target, aside.create.constraints());
                }
            }
            DdlAction::Rename(moves) => self.move_owned(moves, &pending.sources),
            DdlAction::Drop(target) => {
                if pending
                    .sources
                    .first()
                    .is_some_and(|source| self.owned(source, target).is_some())
                {
                    self.state.sink.owned.remove(target);
                }
            }
            DdlAction::Truncate(_) | DdlAction::Index { .. } => {}
        }
        if let Some(source) = pending.sources.first() {
            for note in notes {
                self.withhold(source, note);
            }
        }
    }

    /// Owns a table to which the job has given nothing yet.
    fn claim(&mut self, target: &Target) {
        if self.owned(&target.source, &target.name).is_none() {
            let nothing = Target {
                def: Arc::default(),
                ..target.clone()
            };
            self.own(&nothing, Vec::new());
        }
    }

    /// For a step that is given up: if it is a replacement that may have run, its columns are not to
    /// pass for the owner's.
    pub(super) fn claim_replaced_columns(&mut self, step: StepId) {
        let is_first = self.queue().is_first(step);
        let Some(DdlAction::Replace(asides)) = self.queue().ddl(step).map(|ddl| ddl.action.clone())
        else {
            return;
        };
        for Aside { target, .. } in asides.iter().filter(|_| is_first) {
            if let Some(owned) = self.state.sink.owned.get_mut(&target.name) {
                let columns = target.def.columns.iter().map(|column| column.name.clone());
                Arc::make_mut(owned).columns.extend(columns);
            }
        }
    }

    /// An ALTER names only some constraints, so those of earlier statements are kept.
    fn own(&mut self, target: &Target, mut constraints: Vec<String>) {
        let keys = target.def.foreign_keys.iter();
        constraints.extend(keys.map(|key| key.name.clone()));
        if let Some(owned) = self.state.sink.owned.get(&target.name) {
            constraints.extend(owned.constraints.iter().cloned());
        }
        constraints.sort();
        constraints.dedup();
        let was_mixed = self
            .state
            .sink
            .owned
            .get(&target.name)
            .is_some_and(|owned| owned.mixed);
        let owned = OwnedTable {
            source: target.source.clone(),
            columns: target
                .def
                .columns
                .iter()
                .map(|column| column.name.clone())
                .collect(),
            indexes: target
                .def
                .indexes
                .iter()
                .map(|index| index.name.clone())
                .collect(),
            constraints,
            transformed: target
                .derivation
                .as_ref()
                .is_some_and(|derivation| derivation.rule != Rule::default()),
            mixed: was_mixed || target.shared || self.scope.settings.keeps_existing_rows(),
        };
        self.state
            .sink
            .owned
            .insert(target.name.clone(), Arc::new(owned));
    }

    /// All leave before any arrives, since one may take another's name.
    fn move_owned(&mut self, moves: &[(TableName, TableName)], sources: &[TableName]) {
        let mut moved = Vec::new();
        for ((from, to), source) in moves.iter().zip(sources) {
            if let Some(owned) = self.state.sink.owned.remove(from) {
                let owned = OwnedTable {
                    source: source.clone(),
                    ..Arc::unwrap_or_clone(owned)
                };
                moved.push((to.clone(), Arc::new(owned)));
            }
        }
        self.state.sink.owned.extend(moved);
    }

    /// The target is someone else's, so the indexes that were left for later are not built.
    pub fn forgo_indexes(&mut self, name: &TableName) {
        let found = self
            .queue()
            .of_table(name)
            .find(|(_, step)| step.work.builds_indexes_of() == Some(name));
        if let Some((id, _)) = found {
            self.state.tables.remove_step(id);
        }
    }

    /// Removes failed DDL that would only block the snapshot that has taken its place. Returns
    /// whether it did.
    pub fn drop_if_superseded(&mut self, step: StepId) -> bool {
        let is_superseded = self
            .queue()
            .ddl(step)
            .is_some_and(|pending| pending.superseded);
        if is_superseded {
            self.state.tables.remove_step(step);
        }
        is_superseded
    }

    pub fn ddl_refused(&mut self, step: StepId) {
        if let Some(pending) = self.state.tables.ddl_mut(step) {
            pending.refused = true;
        }
    }

    /// A person may have changed the table since the refusal, so it waits for a new fingerprint.
    pub fn renew_ddl(&mut self, step: StepId) {
        if let Some(pending) = self.state.tables.ddl_mut(step) {
            pending.refused = false;
            pending.fingerprint = None;
        }
    }

    pub fn set_fingerprint(&mut self, step: StepId, fingerprint: u64) {
        if let Some(pending) = self.state.tables.ddl_mut(step) {
            pending.fingerprint = Some(fingerprint);
        }
    }

    /// The next transition has its tables snapshotted again.
    pub fn doubt_ddl(&mut self, step: StepId) {
        self.agenda.in_doubt.insert(step);
    }

    pub fn is_in_doubt(&self, step: StepId) -> bool {
        self.agenda.in_doubt.contains(&step)
    }
}

fn prepare_own_table(
    owned: &OwnedTable,
    target: &Target,
    pending: &PendingDdl,
    rows: &mut ExistingRows,
    reshape: &mut Reshape,
) {
    if let Reshape::Rebuild {
        columns,
        indexes,
        constraints,
    } = reshape
    {
        constraints.clone_from(&owned.constraints);
        columns.clone_from(&owned.columns);
        indexes.clone_from(&owned.indexes);
    } else if target.key.is_empty()
        && !target.shared
        && pending.id.is_for_snapshot()
        && *rows == ExistingRows::Keep
    {
        // With no key, a second snapshot would stand beside the first.
        *rows = ExistingRows::Fail;
    }
}

/// Snapshots.
impl Planner {
    /// Adds a chunk that ends at `through`, or else at the table's end.
    pub fn add_chunk(&mut self, step: StepId, through: Option<Row>) {
        let id = self.state.ids.take();
        let Some(snapshot) = self.state.tables.snapshot_mut(step) else {
            return;
        };
        let chunk = PlannedChunk {
            table: snapshot.planning,
            after: std::mem::replace(&mut snapshot.cursor, through.clone()),
            through,
            ..PlannedChunk::default()
        };
        if chunk.through.is_none() {
            snapshot.planning += 1;
            snapshot.planned = snapshot.planning + snapshot.uncut == snapshot.targets.len();
        }
        snapshot.chunks.insert(id, chunk);
    }

    /// Returns false if the chunk is no longer wanted, or was done before.
    pub fn chunk_done(&mut self, step: StepId, chunk: u64, entry: &ChunkEntry) -> bool {
        let Some(snapshot) = self.state.tables.snapshot_mut(step) else {
            return false;
        };
        if snapshot.chunks.remove(&chunk).is_none() {
            return false;
        }
        snapshot.until.merge(&entry.position);
        snapshot.exact.clone_from(&entry.exact);
        snapshot.rows += entry.rows;
        if entry.unswept {
            let unswept = std::mem::take(&mut snapshot.swept);
            let sink = &mut self.state.sink;
            sink.written_over.retain(|name| !unswept.contains(name));
            sink.leftovers.extend(unswept.iter().cloned());
            sink.stale.extend(unswept);
        }
        for (name, column) in &entry.odd_columns {
            self.note_odd_column(name, column);
        }
        true
    }

    /// With no ledger, what it wrote may stay.
    pub fn chunk_failed(&mut self, step: StepId) {
        if !self.scope.sink.has_ledger {
            self.note_repeated_snapshot(step);
        }
        // In a store it may even land later, where a second comparison has found nothing to write.
        if self.scope.sink.needs_keyed_rows
            && let Some(snapshot) = self.queue().snapshot(step)
        {
            for name in snapshot.compared.clone() {
                self.state.tables.discard(&name, Discard::Resnapshot);
            }
        }
    }

    /// An attempt at the snapshot may have left events that nothing can take back, or writes that
    /// have yet to land in a store.
    pub(super) fn note_repeated_snapshot(&mut self, step: StepId) {
        let sink = &self.scope.sink;
        if let Some(snapshot) = self.state.tables.snapshot_mut(step)
            && !snapshot.is_read()
            && (sink.is_append_only || (sink.needs_keyed_rows && !snapshot.consistent))
        {
            snapshot.repeated = true;
        }
    }
}
