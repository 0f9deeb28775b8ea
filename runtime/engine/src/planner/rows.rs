//! What becomes of the rows in the log: each is streamed, paused or dropped.

use std::sync::Arc;

use tailrace_core::{
    change::Change,
    fault::{Fault, Result},
    position::{Landmark, Span, Txn},
    row::{Row, Value},
    table::TableName,
    target::Target,
};
use tailrace_transform::LEFT_OUT;

use super::{Asker, Planner, Streamed};
use crate::{
    coverage::{Rare, reached},
    state::{
        header::Header,
        step::{Blob, OpenBatch, SpilledBatch},
        table::{Table, TableState},
    },
    stored,
};

impl Planner {
    /// Takes some changes to one table. Returns them, as the sink is to have them, if the table is
    /// streaming; the caller gives those to the dispatcher.
    pub fn route_rows(
        &mut self,
        name: &TableName,
        txn: &Txn,
        changes: Vec<Change>,
    ) -> Result<Option<Streamed>> {
        self.follow_cascades(name, txn, &changes);
        match self.transform(name, changes)? {
            Some(rows) => self.route(name, txn, rows),
            None => Ok(None),
        }
    }

    /// The same for the table's TRUNCATE.
    pub(super) fn route_truncation(
        &mut self,
        name: &TableName,
        txn: &Txn,
    ) -> Result<Option<Streamed>> {
        if self.queue().of_table(name).next().is_some() {
            reached(Rare::TruncationPaused);
        }
        let target = self.target(name)?;
        let changes = vec![Change::truncation()];
        self.route(name, txn, Streamed { target, changes })
    }

    fn route(
        &mut self,
        name: &TableName,
        txn: &Txn,
        mut rows: Streamed,
    ) -> Result<Option<Streamed>> {
        self.allow_for_repeats(name, txn, &mut rows)?;
        match self.state.tables.get(name).map(Table::state) {
            Some(TableState::Streaming(_)) => {
                if self.scope.sink.is_staged && !self.streamed.contains(name) {
                    self.streamed.insert(name.clone());
                }
                Ok(Some(rows))
            }
            Some(TableState::Snapshotting(_) | TableState::Paused(_)) => {
                self.pause_rows(name, txn, rows)?;
                Ok(None)
            }
            Some(
                TableState::AwaitingSnapshot(_)
                | TableState::Discarding(_)
                | TableState::Stopped(_),
            )
            | None => Ok(None),
        }
    }

    /// Rows arrived for a captured table that has no definition.
    pub fn note_undefined(&mut self, name: &TableName) {
        if !self.state.tables.lists(name) && self.scope.captures(name) {
            self.enlist(name);
        }
    }

    /// The rows that follow were committed at this time.
    pub fn begin_transaction(&mut self, unix_ms: i64) {
        self.transaction_ms = Some(unix_ms);
    }

    /// These transactions have been read.
    pub fn advance(&mut self, span: &Span) {
        self.exposed.clear();
        self.streamed.clear();
        self.state.position.add(span);
    }

    pub fn set_landmark(&mut self, log: &Arc<str>, landmark: Landmark) {
        self.state.position.set_landmark(log, landmark);
    }

    /// Makes the sink's rows of the source's. Stops the table if that cannot be done.
    fn transform(
        &mut self,
        name: &TableName,
        mut changes: Vec<Change>,
    ) -> Result<Option<Streamed>> {
        if self.state.tables.def(name).is_none() {
            return Ok(None);
        }
        let destination = self.destination(name)?;
        let target = destination.target;
        if let Some(mapping) = destination.mapping {
            // The transform that it had may no longer be possible, as when its key has gone.
            if self.state.tables.is_leaving(name) {
                return Ok(None);
            }
            let mapped = changes
                .into_iter()
                .filter_map(|change| mapping.change(change, target.shared).transpose());
            changes = match mapped.collect() {
                Ok(mapped) => mapped,
                Err(why) => {
                    let remedy = "once that is mended, add a `recopy` operation for the table";
                    self.stop(name, format!("{why}; {remedy}"));
                    return Ok(None);
                }
            };
        }
        if self.scope.sink.needs_keyed_rows && !changes.iter().all(is_whole) {
            self.stop(
                name,
                format!("{LEFT_OUT}, then add a `recopy` operation for the table"),
            );
            return Ok(None);
        }
        Ok(Some(Streamed { target, changes }))
    }

    /// An ordinary row passes unchanged. One that may meet a row which the sink already has is
    /// marked so. Where that, or a partial image, could leave a wrong row, the table is snapshotted
    /// again.
    fn allow_for_repeats(
        &mut self,
        name: &TableName,
        txn: &Txn,
        rows: &mut Streamed,
    ) -> Result<()> {
        let target = &rows.target;
        let needs_exact_row = rows
            .changes
            .iter()
            .any(|change| change.partial && !converges(target, change));
        // Only changes by key come out the same when they are applied a second time.
        let is_repeatable =
            !(needs_exact_row || target.key.is_empty() || target.cascade_group.is_some());
        if needs_exact_row {
            self.allow_for_partial_images(name, rows)?;
        }
        // An epoch with no ledger may have applied it.
        let may_repeat = self.state.sink.unrecorded.contains(txn);
        if may_repeat
            && !is_repeatable
            && !self.scope.sink.is_append_only
            && self.state.tables.def(name).is_some()
        {
            reached(Rare::UnrepeatableReplay);
            self.doubt(name, "with no ledger, its changes cannot be replayed");
        }
        // Or the target has rows from before the job, or that the source has since removed.
        if may_repeat
            || self.scope.settings.keeps_existing_rows()
            || self.state.sink.leftovers.contains(name)
        {
            for change in &mut rows.changes {
                change.may_exist = true;
            }
        }
        Ok(())
    }

    /// A partial image lacks some columns, as under `binlog_row_image=MINIMAL`.
    fn allow_for_partial_images(&mut self, name: &TableName, rows: &mut Streamed) -> Result<()> {
        if self
            .state
            .tables
            .get(name)
            .is_some_and(|table| !table.partial_images)
        {
            self.state
                .tables
                .update(name, |table| table.partial_images = true);
        }
        // A partial image means nothing over a row whose age is unknown.
        let has_inconsistent_snapshot = self
            .queue()
            .snapshot_of(name)
            .is_some_and(|(_, snapshot)| !snapshot.consistent);
        if has_inconsistent_snapshot && !self.scope.sink.is_append_only {
            self.resnapshot(
                name,
                Asker::Job,
                "the log left columns out during its snapshot",
            );
        }
        if self.state.tables.def(name).is_none() {
            return Ok(());
        }
        // Such a row cannot be split into a delete and an insert, so it cannot change lanes. If it
        // alters a column that picks its key group, the table becomes one group.
        if rows
            .changes
            .iter()
            .any(|change| change.partial && change.alters(&rows.target.spread))
        {
            self.state
                .tables
                .update(name, |table| table.unspread = true);
            self.cache.destinations.remove(name);
            self.push_pause(name);
            rows.target = self.target(name)?;
        }
        Ok(())
    }

    fn pause_rows(&mut self, name: &TableName, txn: &Txn, rows: Streamed) -> Result<()> {
        let Streamed {
            target,
            mut changes,
        } = rows;
        let step = self.open_pause(name);
        let paused = self
            .state
            .tables
            .paused_mut(step)
            .ok_or_else(|| Fault::internal("a pause vanished"))?;
        if let Some(applied) = &paused.applied {
            changes = applied.remainder(&target, txn, changes);
        }
        for change in changes {
            self.buffered_bytes += stored::rows::pack(paused, &target, txn, change)?;
        }
        if paused.open.bytes > 0 {
            paused.open.first_ms = paused.open.first_ms.or(self.transaction_ms);
        }
        Ok(())
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// Takes the largest buffer of paused rows out of memory. The caller must store it.
    pub fn spill_largest(&mut self, header: &Header) -> Option<Blob> {
        let open = self
            .state
            .tables
            .all_paused_mut()
            .map(|paused| &mut paused.open);
        let largest = open
            .filter(|open| !open.buffer.is_empty())
            .max_by_key(|open| open.buffer.len());
        let blob = largest.map(|open| spill(open, header.blob_name(self.state.ids.take())));
        self.buffered_bytes = self
            .queue()
            .all_paused()
            .map(|(_, paused)| paused.open.buffer.len())
            .sum();
        blob
    }

    /// Closes each open batch for a checkpoint. Returns the blobs that are still to be stored.
    pub fn close_batches(&mut self, header: &Header) -> Vec<Blob> {
        let mut blobs = Vec::new();
        for paused in self.state.tables.all_paused_mut() {
            if !paused.open.buffer.is_empty() {
                blobs.push(spill(
                    &mut paused.open,
                    header.blob_name(self.state.ids.take()),
                ));
            }
            if paused.open.bytes > 0 {
                let OpenBatch {
                    blobs,
                    bytes,
                    first_ms,
                    ..
                } = std::mem::take(&mut paused.open);
                paused.batches.push_back(SpilledBatch {
                    id: self.state.ids.take(),
                    blobs,
                    bytes,
                    first_ms,
                });
            }
        }
        self.buffered_bytes = 0;
        blobs
    }
}

fn spill(open: &mut OpenBatch, name: String) -> Blob {
    open.blobs.push(name.clone());
    Blob {
        name,
        body: std::mem::take(&mut open.buffer),
    }
}

fn is_whole(change: &Change) -> bool {
    !change.partial
        && change
            .after
            .iter()
            .flat_map(Row::values)
            .all(Value::is_whole)
}

/// Whether a partial change leaves a row of any age right, once all later changes have followed it:
/// it sets whole values in a row that keeps its key, and that can be in no other row's way.
fn converges(target: &Target, change: &Change) -> bool {
    let Some(before) = &change.before else {
        return false;
    };
    let has_key = !target.key.is_empty() && target.key.iter().all(|&at| before.get(at).is_whole());
    let may_conflict = target.second_unique_key || change.alters(&target.key);
    let mut values = change.after.iter().flat_map(Row::values);
    has_key && !may_conflict && !values.any(|value| matches!(value, Value::JsonEdits(_)))
}
