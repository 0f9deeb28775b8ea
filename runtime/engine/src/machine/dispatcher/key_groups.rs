//! Deals changes to the lanes by key group, and keeps count of what each lane still owes. The lanes
//! commit independently, so only the changes of one group keep their order.

use std::{
    collections::VecDeque,
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use tailrace_core::{
    change::Change,
    counter::{Epoch, Era},
    fault::Result,
    sink::Branch,
    target::Target,
};

use super::{address::Address, stand::Stand};
use crate::{
    limits::Limits,
    machine::messages::Action,
    protocol::{Batch, CommitPoint, LaneOrder},
};

/// The coordinator's end of lanes that each write a run of key groups.
pub struct KeyGroups {
    lanes: Vec<Lane>,
    lane_of_group: Vec<usize>,
    lane_window_bytes: usize,
    batch_bytes: usize,
}

struct Lane {
    address: Address,
    groups: Range<u32>,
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
    /// It has been told to prepare, and writes no more until it is resumed.
    is_waiting: bool,
    /// The commit points that it has not acknowledged, each with the time of its oldest change.
    owed: VecDeque<(u64, Option<i64>)>,
}

#[derive(Clone, Copy)]
struct Boundary {
    changes: usize,
    bytes: usize,
}

impl KeyGroups {
    /// Each worker gets a run of lanes, and each lane a run of key groups.
    pub fn new(workers: usize, count: usize, key_groups: u32, limits: &Limits) -> Self {
        let first_group = |lane: usize| (lane * key_groups as usize / count) as u32;
        let mut lanes = Vec::new();
        let mut lane_of_group = Vec::new();
        for number in 0..count {
            let groups = first_group(number)..first_group(number + 1);
            lane_of_group.resize(groups.end as usize, number);
            let address = Address::new(number as u32, number * workers / count);
            lanes.push(Lane::new(address, groups));
        }
        Self {
            lanes,
            lane_of_group,
            lane_window_bytes: (limits.window_bytes / count).max(4 * limits.batch_bytes),
            batch_bytes: limits.batch_bytes,
        }
    }

    /// `time_ms` is that of its transaction, or `None` if it was paused.
    pub fn push(&mut self, group: u32, target: &Arc<Target>, change: Change, time_ms: Option<i64>) {
        let lane = &mut self.lanes[self.lane_of_group[group as usize]];
        lane.in_transaction = true;
        lane.oldest_ms = lane.oldest_ms.or(time_ms);
        lane.batch.bytes += change.size_bytes();
        lane.address.add_to(&mut lane.batch, target, change);
    }

    pub fn end_transaction(&mut self) {
        for lane in self.lanes.iter_mut().filter(|lane| lane.in_transaction) {
            lane.in_transaction = false;
            lane.boundary = Some(Boundary {
                changes: lane.batch.changes.len(),
                bytes: lane.batch.bytes,
            });
        }
    }

    /// Sends the transactions that are whole, and what is too big to wait.
    pub fn flush(&mut self, stand: &Stand<'_>, actions: &mut Vec<Action>) -> Result<()> {
        for lane in &mut self.lanes {
            if let Some(boundary) = lane.boundary.take() {
                let mut whole = lane.take_up_to(boundary, stand.time_ms);
                whole.commit_point = Some(CommitPoint {
                    number: lane.last_commit_point,
                    entry: stand.entry(lane.groups.clone(), lane.last_commit_point)?,
                    sequel: None,
                });
                actions.push(lane.write(whole, stand.era));
            }
            if lane.batch.bytes >= self.batch_bytes {
                let part = std::mem::take(&mut lane.batch);
                actions.push(lane.write(part, stand.era));
            }
        }
        Ok(())
    }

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

    /// Each lane's last commit point.
    pub fn barrier(&self) -> Vec<u64> {
        self.lanes
            .iter()
            .map(|lane| lane.last_commit_point)
            .collect()
    }

    pub fn has_passed(&self, barrier: &[u64]) -> bool {
        let mut lanes = self.lanes.iter().zip(barrier);
        lanes.all(|(lane, awaited)| lane.owed.front().is_none_or(|(owed, _)| owed > awaited))
    }

    /// Has every lane with new rows prepare them.
    pub fn prepare(&mut self, epoch: Epoch, actions: &mut Vec<Action>) -> Vec<Branch> {
        let mut branches = Vec::new();
        for lane in &mut self.lanes {
            if lane.last_commit_point > lane.last_prepared {
                branches.push(Branch {
                    epoch,
                    lane: lane.address.number,
                    number: lane.last_prepared + 1,
                });
                lane.last_prepared = lane.last_commit_point;
                lane.is_waiting = true;
                actions.push(lane.address.order(LaneOrder::Prepare));
            }
        }
        branches
    }

    /// What the lanes prepared has been committed.
    pub fn resume(&mut self, actions: &mut Vec<Action>) {
        for lane in self.lanes.iter_mut().filter(|lane| lane.is_waiting) {
            lane.is_waiting = false;
            actions.push(lane.address.order(LaneOrder::Resume));
        }
    }

    pub fn groups_of(&self, worker: usize) -> Option<RangeInclusive<u32>> {
        let is_its = |lane: &&Lane| lane.address.worker == worker;
        let first = self.lanes.iter().find(is_its)?;
        let last = self.lanes.iter().rfind(is_its)?;
        Some(first.groups.start..=last.groups.end - 1)
    }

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
    fn new(address: Address, groups: Range<u32>) -> Self {
        Self {
            address,
            groups,
            batch: Batch::default(),
            boundary: None,
            in_transaction: false,
            oldest_ms: None,
            outstanding_bytes: 0,
            last_commit_point: 0,
            last_prepared: 0,
            is_waiting: false,
            owed: VecDeque::new(),
        }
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
        self.address.order(LaneOrder::Write(Batch { era, ..batch }))
    }
}
