//! Deals changes to the lanes, leaving out what the ledger covers. It does so in [ordered
//! batches](ordered) where the sink is to show whole transactions, and otherwise by [key
//! group](key_groups).
//!
//! 1. For each change that streams, the reader calls [`Dispatcher::deal`], which adds it to a batch.
//! 2. At the source's commit, the reader calls [`Dispatcher::end_transaction`], which notes that
//!    each batch could commit where it now ends.
//! 3. After each stretch of the log, the coordinator has the machine call [`Dispatcher::flush`].
//!    That addresses each batch that is due to its worker, with the ledger entry to commit.
//! 4. The coordinator sends it, and the worker passes it unchanged to `worker::lane::run`.

mod address;
mod key_groups;
mod ordered;
mod stages;
#[cfg(test)]
mod stages_tests;
mod stand;

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};

use tailrace_core::{
    change::Change,
    counter::{Epoch, Era},
    fault::Result,
    position::{Intervals, Position},
    sink::{Branch, Progress},
    table::TableName,
    target::Target,
};
use tokio::time::Instant;

use self::{key_groups::KeyGroups, ordered::OrderedBatches, stand::Stand};
use super::{messages::Action, recorded::Recorded};
use crate::{
    coverage::{Rare, reached},
    ledger::{Inherited, Origin},
    limits::Limits,
};

/// The coordinator's end of all the lanes.
pub struct Dispatcher {
    lanes: Lanes,
    key_groups: u32,
    /// The ledger, as this epoch found it.
    inherited: Arc<Inherited>,
    /// The spilled batches sent in this epoch that a stored checkpoint still lists.
    sent_batches: Intervals,
    scratch: Vec<u8>,
    /// When the transaction under way was committed; `None` for paused rows, whose lag is their
    /// table's and not the log's.
    time_ms: Option<i64>,
    changes: u64,
}

enum Lanes {
    Ordered(Box<OrderedBatches>),
    ByKey(KeyGroups),
}

/// How many lanes an epoch has, and how they are dealt to.
pub struct Layout {
    pub workers: usize,
    pub lanes: usize,
    pub key_groups: u32,
    pub is_ordered: bool,
}

/// The commit points that a checkpoint waits for: an ordered batch, or one of each lane.
pub struct Barrier(Vec<u64>);

impl Dispatcher {
    pub fn new(layout: Layout, inherited: Arc<Inherited>, limits: Limits, now: Instant) -> Self {
        let Layout {
            workers,
            key_groups,
            ..
        } = layout;
        let count = layout.lanes.clamp(1, key_groups as usize);
        let lanes = if layout.is_ordered {
            let batches = OrderedBatches::new(workers, count, key_groups, limits, now);
            Lanes::Ordered(Box::new(batches))
        } else {
            Lanes::ByKey(KeyGroups::new(workers, count, key_groups, &limits))
        };
        Self {
            lanes,
            key_groups,
            inherited,
            sent_batches: Intervals::default(),
            scratch: Vec::new(),
            time_ms: None,
            changes: 0,
        }
    }

    /// The changes that follow were committed at this time, unless they were paused.
    pub fn begin_transaction(&mut self, unix_ms: Option<i64>) {
        self.time_ms = unix_ms;
    }

    /// An earlier epoch may have dealt by key group, and so have left only some groups of the
    /// origin in the sink. An update that moves a row between groups is then a delete and an insert.
    pub fn deal(&mut self, target: &Arc<Target>, change: Change, origin: Origin<'_>) {
        if let Lanes::Ordered(batches) = &mut self.lanes {
            if self.inherited.covers_all(self.key_groups, origin) {
                return reached(skipped_by_ledger(origin));
            }
            if !self.inherited.may_cover(origin) {
                self.changes += 1;
                return batches.push(target, change, self.time_ms);
            }
            reached(Rare::KeyGroupsMadeWhole);
        }
        target.distribute(
            change,
            self.key_groups,
            &mut self.scratch,
            |group, change| {
                if self.inherited.covers(group, origin) {
                    return reached(skipped_by_ledger(origin));
                }
                self.changes += 1;
                match &mut self.lanes {
                    Lanes::Ordered(batches) => batches.push(target, change, self.time_ms),
                    Lanes::ByKey(groups) => groups.push(group, target, change, self.time_ms),
                }
            },
        );
    }

    /// Whether the transaction under way is too large to wait for its end, in an ordered batch.
    pub fn sends_in_parts(&self) -> bool {
        matches!(&self.lanes, Lanes::Ordered(batches) if batches.sends_in_parts())
    }

    /// These tables are to stand before the transaction under way. Only ordered batches promise that.
    pub fn withdraw(&mut self, sources: &BTreeSet<TableName>) {
        if let Lanes::Ordered(batches) = &mut self.lanes
            && !sources.is_empty()
        {
            self.changes -= batches.withdraw(sources);
        }
    }

    /// All that was dealt so far ends between two transactions.
    pub fn end_transaction(&mut self) {
        match &mut self.lanes {
            Lanes::Ordered(batches) => batches.end_transaction(),
            Lanes::ByKey(groups) => groups.end_transaction(),
        }
    }

    /// A spilled batch counts as one transaction.
    pub fn end_spilled_batch(&mut self, id: u64) {
        self.sent_batches.add(id, id);
        self.end_transaction();
    }

    /// Sends what is due. `position` is that of the last transaction's end.
    pub fn flush(
        &mut self,
        position: &Position,
        era: Era,
        now: Instant,
        progress: &mut dyn FnMut() -> Option<Progress>,
        actions: &mut Vec<Action>,
    ) -> Result<()> {
        let mut stand = Stand {
            position,
            sent_batches: &self.sent_batches,
            time_ms: self.time_ms,
            era,
            now,
            progress,
        };
        match &mut self.lanes {
            Lanes::Ordered(batches) => batches.flush(&mut stand, actions),
            Lanes::ByKey(groups) => groups.flush(&stand, actions),
        }
    }

    /// Whether the sink's readers should hear how far the reader is, even with no rows.
    pub fn is_heartbeat_due(&self, now: Instant) -> bool {
        matches!(&self.lanes, Lanes::Ordered(batches) if batches.is_heartbeat_due(now))
    }

    /// Has the sink's readers told, unless they know. Call between transactions.
    pub fn announce(&mut self, progress: Option<&Progress>) {
        if let Lanes::Ordered(batches) = &mut self.lanes {
            batches.announce(progress);
        }
    }

    pub fn tick(&mut self, now: Instant, actions: &mut Vec<Action>) {
        if let Lanes::Ordered(batches) = &mut self.lanes {
            batches.tick(now, actions);
        }
    }

    /// Takes a lane's report.
    pub fn wrote(
        &mut self,
        lane: u32,
        bytes: usize,
        commit_point: Option<u64>,
        now: Instant,
        actions: &mut Vec<Action>,
    ) {
        match &mut self.lanes {
            Lanes::Ordered(batches) => batches.wrote(bytes, commit_point, now, actions),
            Lanes::ByKey(groups) => groups.wrote(lane, bytes, commit_point),
        }
    }

    /// Likewise.
    pub fn gave_way(&mut self, lane: u32, now: Instant, actions: &mut Vec<Action>) {
        if let Lanes::Ordered(batches) = &mut self.lanes {
            batches.gave_way(lane, now, actions);
        }
    }

    pub fn has_room(&self) -> bool {
        match &self.lanes {
            Lanes::Ordered(batches) => batches.has_room(),
            Lanes::ByKey(groups) => groups.has_room(),
        }
    }

    /// Call between transactions, after a flush.
    pub fn barrier(&mut self) -> Barrier {
        match &mut self.lanes {
            Lanes::Ordered(batches) => Barrier(vec![batches.barrier()]),
            Lanes::ByKey(groups) => Barrier(groups.barrier()),
        }
    }

    pub fn has_passed(&self, Barrier(awaited): &Barrier) -> bool {
        match &self.lanes {
            Lanes::Ordered(batches) => awaited.iter().all(|&batch| batches.has_committed(batch)),
            Lanes::ByKey(groups) => groups.has_passed(awaited),
        }
    }

    /// Has every lane with new rows prepare them. Call between transactions, after a flush.
    pub fn prepare(&mut self, epoch: Epoch, actions: &mut Vec<Action>) -> Vec<Branch> {
        match &mut self.lanes {
            Lanes::Ordered(_) => Vec::new(),
            Lanes::ByKey(groups) => groups.prepare(epoch, actions),
        }
    }

    /// The checkpoint's branches have been committed, and the batches that it no longer lists need
    /// no ledger entry.
    pub fn checkpoint_stored(&mut self, recorded: &Recorded, actions: &mut Vec<Action>) {
        if let Lanes::ByKey(groups) = &mut self.lanes {
            groups.resume(actions);
        }
        let sent = std::mem::take(&mut self.sent_batches);
        for &id in &recorded.batches {
            if sent.contains(id) {
                self.sent_batches.add(id, id);
            }
        }
    }

    pub fn is_ordered(&self) -> bool {
        matches!(self.lanes, Lanes::Ordered(_))
    }

    pub fn inherited(&self) -> &Arc<Inherited> {
        &self.inherited
    }

    /// How many changes this epoch has dealt.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// The key groups that a worker writes.
    pub fn groups_of(&self, worker: usize) -> Option<RangeInclusive<u32>> {
        match &self.lanes {
            Lanes::Ordered(batches) if batches.has_lane_on(worker) => Some(0..=self.key_groups - 1),
            Lanes::Ordered(_) => None,
            Lanes::ByKey(groups) => groups.groups_of(worker),
        }
    }

    /// When the oldest change that the sink still lacks was made.
    pub fn oldest_owed_ms(&self) -> Option<i64> {
        match &self.lanes {
            Lanes::Ordered(batches) => batches.oldest_owed_ms(),
            Lanes::ByKey(groups) => groups.oldest_owed_ms(),
        }
    }
}

fn skipped_by_ledger(origin: Origin<'_>) -> Rare {
    match origin {
        Origin::Log(_) => Rare::LogRowSkippedByLedger,
        Origin::SpilledBatch(_) => Rare::PausedRowSkippedByLedger,
    }
}
