//! Deals changes to the lanes by key group, leaving out what the ledger covers, and keeps count of
//! what each lane still owes.
//!
//! 1. For each change that streams, the reader calls [`Dispatcher::deal`], which adds it to its
//!    lane's batch.
//! 2. At the source's commit, the reader calls [`Dispatcher::end_transaction`], which notes that
//!    each batch could commit where it now ends.
//! 3. After each stretch of the log, the coordinator has the machine call [`Dispatcher::flush`].
//!    That addresses each batch to its worker, with the ledger entry to commit.
//! 4. The coordinator sends it, and the worker passes it unchanged to `worker::lane::run`.

use std::{
    collections::{HashSet, VecDeque},
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use tailrace_core::{
    change::Change,
    counter::{Epoch, Era},
    fault::Result,
    position::{Intervals, Position},
    sink::Branch,
    target::Target,
};

use super::{messages::Action, recorded::Recorded};
use crate::{
    coverage::{Rare, reached},
    ledger::{Inherited, LaneEntry, Origin},
    limits::Limits,
    protocol::{Batch, CommitPoint, LaneOrder, Order},
    stored,
};

/// The coordinator's end of all the lanes.
pub struct Dispatcher {
    lanes: Vec<Lane>,
    lane_of_group: Vec<usize>,
    /// The ledger, as this epoch found it.
    inherited: Arc<Inherited>,
    /// The spilled batches sent in this epoch that a stored checkpoint still lists.
    sent_batches: Intervals,
    lane_window_bytes: usize,
    batch_bytes: usize,
    scratch: Vec<u8>,
    /// When the transaction under way was committed; `None` for paused rows, which do not count as
    /// lag.
    time_ms: Option<i64>,
    changes: u64,
}

struct Lane {
    number: u32,
    worker: usize,
    groups: Range<u32>,
    /// The ids of the targets that it has been sent, and the latest of them.
    known_targets: HashSet<u64>,
    last_target: u64,
    batch: Batch,
    /// Where in the batch the last transaction with changes for this lane ends.
    boundary: Option<Boundary>,
    /// It has changes from the transaction under way.
    in_transaction: bool,
    /// When the oldest change was made that no commit point covers yet.
    oldest_ms: Option<i64>,
    outstanding_bytes: usize,
    last_commit_point: u64,
    last_prepared: u64,
    /// The commit points that it has not acknowledged, each with the time of its oldest change.
    owed: VecDeque<(u64, Option<i64>)>,
}

#[derive(Clone, Copy)]
struct Boundary {
    changes: usize,
    bytes: usize,
}

/// For each lane, the commit point that a checkpoint waits for.
pub struct Barrier(Vec<u64>);

impl Dispatcher {
    /// Each worker gets a run of lanes, and each lane a run of key groups.
    pub fn new(
        workers: usize,
        lanes: usize,
        key_groups: u32,
        inherited: Arc<Inherited>,
        limits: &Limits,
    ) -> Self {
        let count = lanes.clamp(1, key_groups as usize);
        let first_group = |lane: usize| (lane * key_groups as usize / count) as u32;
        let mut lanes = Vec::new();
        let mut lane_of_group = Vec::new();
        for number in 0..count {
            let groups = first_group(number)..first_group(number + 1);
            lane_of_group.resize(groups.end as usize, number);
            lanes.push(Lane::new(number as u32, number * workers / count, groups));
        }
        Self {
            lanes,
            lane_of_group,
            inherited,
            sent_batches: Intervals::default(),
            lane_window_bytes: (limits.window_bytes / count).max(4 * limits.batch_bytes),
            batch_bytes: limits.batch_bytes,
            scratch: Vec::new(),
            time_ms: None,
            changes: 0,
        }
    }

    /// The changes that follow were committed at this time, unless they were paused.
    pub fn begin_transaction(&mut self, unix_ms: Option<i64>) {
        self.time_ms = unix_ms;
    }

    /// Hashes the change to its key group, and gives it to the lane that owns that. An update that
    /// moves a row to another group becomes a delete and an insert.
    pub fn deal(&mut self, target: &Arc<Target>, change: Change, origin: Origin<'_>) {
        let key_groups = self.lane_of_group.len() as u32;
        target.distribute(change, key_groups, &mut self.scratch, |group, change| {
            if self.inherited.covers(group, origin) {
                reached(match origin {
                    Origin::Log(_) => Rare::LogRowSkippedByLedger,
                    Origin::SpilledBatch(_) => Rare::PausedRowSkippedByLedger,
                });
                return;
            }
            self.lanes[self.lane_of_group[group as usize]].push(target, change, self.time_ms);
            self.changes += 1;
        });
    }

    /// All that was dealt so far ends between two transactions.
    pub fn end_transaction(&mut self) {
        for lane in self.lanes.iter_mut().filter(|lane| lane.in_transaction) {
            lane.in_transaction = false;
            lane.boundary = Some(Boundary {
                changes: lane.batch.changes.len(),
                bytes: lane.batch.bytes,
            });
        }
    }

    /// A spilled batch counts as one transaction.
    pub fn end_spilled_batch(&mut self, id: u64) {
        self.sent_batches.add(id, id);
        self.end_transaction();
    }

    /// Sends the transactions that are whole, and what is too big to wait. `position` is that of
    /// the last transaction's end. Only a store of keys uses the era, for its versions.
    pub fn flush(
        &mut self,
        position: &Position,
        era: Era,
        actions: &mut Vec<Action>,
    ) -> Result<()> {
        for lane in &mut self.lanes {
            if let Some(boundary) = lane.boundary.take() {
                let mut whole = lane.take_up_to(boundary, self.time_ms);
                let entry = LaneEntry {
                    groups: lane.groups.clone(),
                    commit_point: lane.last_commit_point,
                    position: position.clone(),
                    batches: self.sent_batches.clone(),
                };
                let entry = stored::entry::encode_lane(&entry)?;
                whole.commit_point = Some(CommitPoint {
                    number: lane.last_commit_point,
                    entry,
                });
                actions.push(lane.write(whole, era));
            }
            if lane.batch.bytes >= self.batch_bytes {
                let part = std::mem::take(&mut lane.batch);
                actions.push(lane.write(part, era));
            }
        }
        Ok(())
    }

    /// Takes a lane's report.
    pub fn wrote(&mut self, lane: u32, bytes: usize, commit_point: Option<u64>) {
        let Some(lane) = self.lanes.get_mut(lane as usize) else {
            return;
        };
        lane.outstanding_bytes = lane.outstanding_bytes.saturating_sub(bytes);
        if let Some(committed) = commit_point {
            lane.owed.retain(|&(owed, _)| owed > committed);
        }
    }

    pub fn has_room(&self) -> bool {
        self.lanes
            .iter()
            .all(|lane| lane.outstanding_bytes < self.lane_window_bytes)
    }

    /// Call between transactions, after a flush.
    pub fn barrier(&self) -> Barrier {
        Barrier(
            self.lanes
                .iter()
                .map(|lane| lane.last_commit_point)
                .collect(),
        )
    }

    pub fn has_passed(&self, barrier: &Barrier) -> bool {
        let mut lanes = self.lanes.iter().zip(&barrier.0);
        lanes.all(|(lane, awaited)| lane.owed.front().is_none_or(|(owed, _)| owed > awaited))
    }

    /// Has every lane with new rows prepare them. Call between transactions, after a flush.
    pub fn prepare(&mut self, epoch: Epoch, actions: &mut Vec<Action>) -> Vec<Branch> {
        let mut branches = Vec::new();
        for lane in &mut self.lanes {
            if lane.last_commit_point > lane.last_prepared {
                branches.push(Branch {
                    epoch,
                    lane: lane.number,
                    number: lane.last_prepared + 1,
                });
                lane.last_prepared = lane.last_commit_point;
                actions.push(lane.order(LaneOrder::Prepare));
            }
        }
        branches
    }

    /// The checkpoint's branches have been committed, and the batches that it no longer lists need
    /// no ledger entry.
    pub fn checkpoint_stored(&mut self, recorded: &Recorded, actions: &mut Vec<Action>) {
        for branch in &recorded.header.branches {
            actions.push(self.lanes[branch.lane as usize].order(LaneOrder::Resume));
        }
        let sent = std::mem::take(&mut self.sent_batches);
        for &id in &recorded.batches {
            if sent.contains(id) {
                self.sent_batches.add(id, id);
            }
        }
    }

    pub fn inherited(&self) -> &Inherited {
        &self.inherited
    }

    /// How many changes this epoch has dealt.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// The key groups that a worker writes.
    pub fn groups_of(&self, worker: usize) -> Option<RangeInclusive<u32>> {
        let first = self.lanes.iter().find(|lane| lane.worker == worker)?;
        let last = self.lanes.iter().rfind(|lane| lane.worker == worker)?;
        Some(first.groups.start..=last.groups.end - 1)
    }

    /// When the oldest change that the sink still lacks was made.
    pub fn oldest_owed_ms(&self) -> Option<i64> {
        let oldest = |lane: &Lane| {
            lane.owed
                .iter()
                .find_map(|(_, time)| *time)
                .or(lane.oldest_ms)
        };
        self.lanes.iter().filter_map(oldest).min()
    }
}

impl Lane {
    fn new(number: u32, worker: usize, groups: Range<u32>) -> Self {
        Self {
            number,
            worker,
            groups,
            known_targets: HashSet::new(),
            last_target: 0,
            batch: Batch::default(),
            boundary: None,
            in_transaction: false,
            oldest_ms: None,
            outstanding_bytes: 0,
            last_commit_point: 0,
            last_prepared: 0,
            owed: VecDeque::new(),
        }
    }

    fn push(&mut self, target: &Arc<Target>, change: Change, time_ms: Option<i64>) {
        if self.last_target != target.id && self.known_targets.insert(target.id) {
            self.batch.targets.push(target.clone());
        }
        self.last_target = target.id;
        self.in_transaction = true;
        self.oldest_ms = self.oldest_ms.or(time_ms);
        self.batch.bytes += change.size_bytes();
        self.batch.changes.push((target.id, change));
    }

    /// Makes a commit point of the boundary, and returns what comes before it. `time_ms` is that of
    /// the transaction under way.
    fn take_up_to(&mut self, boundary: Boundary, time_ms: Option<i64>) -> Batch {
        let mut whole = std::mem::take(&mut self.batch);
        self.batch.changes = whole.changes.split_off(boundary.changes);
        self.batch.bytes = whole.bytes - boundary.bytes;
        whole.bytes = boundary.bytes;
        self.last_commit_point += 1;
        self.owed
            .push_back((self.last_commit_point, self.oldest_ms));
        self.oldest_ms = if self.in_transaction { time_ms } else { None };
        whole
    }

    fn write(&mut self, batch: Batch, era: Era) -> Action {
        self.outstanding_bytes += batch.bytes;
        self.order(LaneOrder::Write(Batch { era, ..batch }))
    }

    fn order(&self, order: LaneOrder) -> Action {
        Action::Send {
            worker: self.worker,
            order: Order::Lane(self.number, order),
        }
    }
}
