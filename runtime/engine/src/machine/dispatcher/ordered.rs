//! Deals changes to the lanes by stretch of the log, as *ordered batches*.
//!
//! A batch is a run of whole source transactions, and one transaction in the sink. It commits only
//! in its *turn*, which comes once the batch before has committed, so the sink always stands at a
//! commit of the source. Each ledger entry therefore covers every key group.
//!
//! A job that has caught up has one batch under way, of whatever came during the last commit. With
//! a backlog there are several, each on a lane of its own, and each writes ahead of its turn what
//! does not depend on the earlier ones (`stages.rs`).
//!
//! That is a gamble, which is lost if a staged statement fails, or if the first batch stalls, as it
//! would on a later one's lock. The batches that may be to blame then *give way*: they roll back.
//! Each is redone in its turn, in the log's order and with no other under way, so only then is a
//! fault a row's, and the epoch's end. The next batches go *alone* like that too, and more of them
//! the more often it happens. So does a transaction too large for a batch, in parts.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tailrace_core::{
    change::Change,
    fault::Result,
    sink::{Progress, Sequel},
    table::TableName,
    target::Target,
};
use tokio::time::Instant;

use super::{address::Address, stages::Stager, stand::Stand};
use crate::{
    coverage::{Rare, reached},
    limits::Limits,
    machine::messages::Action,
    protocol::{Batch, CommitPoint, LaneOrder, StagedBatch},
};

/// With more batches under way, more rows would wait than are written sooner.
const MOST_LANES: usize = 32;
const MOST_BATCHES_ALONE: u64 = 64;
/// The first batch has stalled if its turn takes this many times as long as all of the last one.
const STALL_FACTOR: u32 = 3;
const SHORTEST_STALL: Duration = Duration::from_millis(500);
const LONGEST_STALL: Duration = Duration::from_secs(30);
/// How often a position that has moved with no rows is written to the sink.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);

/// The batch that is being gathered, and those under way.
pub struct OrderedBatches {
    lanes: Vec<Address>,
    key_groups: u32,
    limits: Limits,
    open: Open,
    /// In order.
    under_way: VecDeque<Flight>,
    /// The number of the last batch that was begun.
    last: u64,
    committed: u64,
    stager: Stager,
    caution: Caution,
    /// From its beginning to its commit.
    last_batch_took: Duration,
    /// What the last batch that was sent whole commits with.
    last_entry: Option<String>,
    last_progress: Option<Progress>,
    last_sent: Instant,
}

/// The changes that are yet to be sent.
#[derive(Default)]
struct Open {
    changes: Vec<(Arc<Target>, Change)>,
    bytes: usize,
    /// Where the last whole transaction ends, if the next batch has anything to commit.
    boundary: Option<Boundary>,
    /// When the oldest of them was made.
    oldest_ms: Option<i64>,
    /// A checkpoint waits for those before the boundary.
    is_awaited: bool,
    has_paused_rows: bool,
}

#[derive(Clone, Copy, Default)]
struct Boundary {
    changes: usize,
    bytes: usize,
}

/// A batch that has been sent, and has yet to commit.
struct Flight {
    lane: usize,
    phase: Phase,
    oldest_ms: Option<i64>,
    began: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Ahead,
    InTurn {
        since: Instant,
    },
    /// It has been told to give way.
    RollingBack,
    RolledBack,
    /// It is a large transaction, whose end is yet to be read.
    InParts {
        unwritten_bytes: usize,
    },
    Alone,
}

/// Keeps gambles that are often lost from costing more than they gain.
#[derive(Default)]
struct Caution {
    /// Batches up to this one go alone.
    through: u64,
    /// How many did after the last conflict, less those that have gone well since.
    penalty: u64,
}

impl OrderedBatches {
    /// The lanes take turns among the workers.
    pub fn new(
        workers: usize,
        lanes: usize,
        key_groups: u32,
        limits: Limits,
        now: Instant,
    ) -> Self {
        let numbers = 0..lanes.min(MOST_LANES);
        Self {
            lanes: numbers
                .map(|number| Address::new(number as u32, number % workers))
                .collect(),
            key_groups,
            limits,
            open: Open::default(),
            under_way: VecDeque::new(),
            last: 0,
            committed: 0,
            stager: Stager::default(),
            caution: Caution::default(),
            last_batch_took: SHORTEST_STALL,
            last_entry: None,
            last_progress: None,
            last_sent: now,
        }
    }

    /// `time_ms` is that of its transaction, or `None` if it was paused.
    pub fn push(&mut self, target: &Arc<Target>, change: Change, time_ms: Option<i64>) {
        let open = &mut self.open;
        open.oldest_ms = open.oldest_ms.or(time_ms);
        open.has_paused_rows |= time_ms.is_none();
        open.bytes += change.size_bytes();
        open.changes.push((target.clone(), change));
    }

    pub fn sends_in_parts(&self) -> bool {
        match self.open.boundary {
            Some(boundary) => self.open.bytes - boundary.bytes >= self.limits.merge_bytes(),
            None => {
                self.large_transaction().is_some() || self.open.bytes >= self.limits.merge_bytes()
            }
        }
    }

    /// Takes back what the transaction under way has done to these tables, as far as that is unsent.
    /// Returns how many changes that was.
    pub fn withdraw(&mut self, sources: &BTreeSet<TableName>) -> u64 {
        let open = &mut self.open;
        let first = open.boundary.map_or(0, |boundary| boundary.changes);
        let is_withdrawn =
            |(target, _): &mut (Arc<Target>, Change)| sources.contains(&target.source);
        let mut count = 0;
        for (_, change) in open.changes.extract_if(first.., is_withdrawn) {
            open.bytes -= change.size_bytes();
            count += 1;
        }
        if open.changes.is_empty() {
            open.oldest_ms = None;
        }
        count
    }

    pub fn end_transaction(&mut self) {
        if !self.open.changes.is_empty() || self.large_transaction().is_some() {
            self.open.boundary = Some(Boundary {
                changes: self.open.changes.len(),
                bytes: self.open.bytes,
            });
        }
    }

    /// Whether it has had nothing to send for a while.
    pub fn is_heartbeat_due(&self, now: Instant) -> bool {
        self.under_way.is_empty() && now - self.last_sent >= HEARTBEAT_EVERY
    }

    /// Has a batch sent, even with no rows, unless the sink already has this progress.
    pub fn announce(&mut self, progress: Option<&Progress>) {
        if progress.is_some() && progress != self.last_progress.as_ref() {
            self.open.boundary.get_or_insert_default();
        }
    }

    /// Sends what is due, if a lane may take it.
    pub fn flush(&mut self, stand: &mut Stand<'_>, actions: &mut Vec<Action>) -> Result<()> {
        match self.open.boundary {
            Some(boundary) => self.send_whole(boundary, stand, actions)?,
            None if self.open.bytes >= self.limits.merge_bytes() => {
                self.send_part(stand.now, actions)
            }
            None => {}
        }
        Ok(())
    }

    fn send_whole(
        &mut self,
        boundary: Boundary,
        stand: &mut Stand<'_>,
        actions: &mut Vec<Action>,
    ) -> Result<()> {
        let ends_large_transaction = self.large_transaction().is_some();
        // Paused rows may meet their later selves, and a lane keeps a staged batch in memory.
        let goes_alone = ends_large_transaction
            || self.open.has_paused_rows
            || self.last < self.caution.through
            || boundary.bytes > 2 * self.limits.merge_bytes();
        let is_first = self.under_way.is_empty();
        let may_go = is_first || ends_large_transaction || (!goes_alone && self.may_go_ahead());
        if !may_go {
            return Ok(());
        }
        if !ends_large_transaction {
            self.begin_flight(stand.now);
        }
        let changes = self.open.take_up_to(boundary, stand.time_ms);
        let commit_point = self.commit_point(stand)?;
        let stages = if goes_alone {
            None
        } else {
            Some(self.stager.stage(self.last, self.committed, &changes))
        };
        let Some(flight) = self.under_way.back_mut() else {
            return Ok(());
        };
        let lane = &mut self.lanes[flight.lane];
        let batch = Batch {
            commit_point: Some(commit_point),
            ..lane.batch_of(changes, boundary.bytes)
        };
        let Some(stages) = stages else {
            flight.phase = Phase::Alone;
            actions.push(lane.order(LaneOrder::Write(batch)));
            return Ok(());
        };
        if is_first {
            flight.phase = Phase::InTurn { since: stand.now };
        }
        actions.push(lane.order(LaneOrder::Begin(StagedBatch {
            batch,
            stages,
            has_turn: is_first,
        })));
        Ok(())
    }

    /// A few transactions wait for the commit that is under way, and go with the next.
    fn may_go_ahead(&self) -> bool {
        let is_staged =
            |flight: &Flight| matches!(flight.phase, Phase::Ahead | Phase::InTurn { .. });
        (self.open.is_awaited || self.open.bytes >= self.limits.batch_bytes)
            && self.under_way.len() < self.lanes.len()
            && self.under_way.iter().all(is_staged)
    }

    fn send_part(&mut self, now: Instant, actions: &mut Vec<Action>) {
        let unwritten_bytes = match self.large_transaction() {
            Some(bytes) if bytes <= self.limits.merge_bytes() => bytes,
            None if self.under_way.is_empty() => {
                reached(Rare::TransactionSentInParts);
                self.begin_flight(now);
                0
            }
            _ => return,
        };
        let Open { changes, bytes, .. } = std::mem::take(&mut self.open);
        if let Some(flight) = self.under_way.back_mut() {
            flight.phase = Phase::InParts {
                unwritten_bytes: unwritten_bytes + bytes,
            };
            let lane = &mut self.lanes[flight.lane];
            let part = lane.batch_of(changes, bytes);
            actions.push(lane.order(LaneOrder::Write(part)));
        }
    }

    /// How much of it is on its way to the sink.
    fn large_transaction(&self) -> Option<usize> {
        match self.under_way.front()?.phase {
            Phase::InParts { unwritten_bytes } => Some(unwritten_bytes),
            _ => None,
        }
    }

    /// On the first lane that is free, so that a quiet job needs only one.
    fn begin_flight(&mut self, now: Instant) {
        let is_free = |lane: &usize| self.under_way.iter().all(|flight| flight.lane != *lane);
        let lane = (0..self.lanes.len()).find(is_free).unwrap_or_default();
        self.last += 1;
        self.under_way.push_back(Flight {
            lane,
            phase: Phase::Ahead,
            oldest_ms: self.open.oldest_ms,
            began: now,
        });
    }

    fn commit_point(&mut self, stand: &mut Stand<'_>) -> Result<CommitPoint> {
        let entry = stand.entry(0..self.key_groups, self.last)?;
        let progress = (stand.progress)();
        self.last_progress.clone_from(&progress);
        self.last_sent = stand.now;
        Ok(CommitPoint {
            number: self.last,
            sequel: Some(Sequel {
                previous: self.last_entry.replace(entry.clone()),
                progress,
            }),
            entry,
        })
    }

    /// Only the first batch can commit, or be written in parts.
    pub fn wrote(
        &mut self,
        bytes: usize,
        commit_point: Option<u64>,
        now: Instant,
        actions: &mut Vec<Action>,
    ) {
        let Some(first) = self.under_way.front_mut() else {
            return;
        };
        if let Phase::InParts { unwritten_bytes } = &mut first.phase {
            *unwritten_bytes = unwritten_bytes.saturating_sub(bytes);
        }
        if commit_point.is_none() {
            return;
        }
        if first.phase != Phase::Alone {
            self.caution.penalty = self.caution.penalty.saturating_sub(1);
        }
        self.last_batch_took = now - first.began;
        self.committed += 1;
        self.under_way.pop_front();
        self.pass_turn(now, actions);
    }

    /// The lane has rolled its batch back, because it was told to or because it failed.
    pub fn gave_way(&mut self, lane: u32, now: Instant, actions: &mut Vec<Action>) {
        let mut flights = self.under_way.iter();
        let Some(place) = flights.position(|flight| flight.lane == lane as usize) else {
            return;
        };
        let was_told = self.under_way[place].phase == Phase::RollingBack;
        self.under_way[place].phase = Phase::RolledBack;
        if !was_told {
            reached(Rare::StagedBatchFailed);
            self.roll_back_from(place + 1, actions);
        }
        self.pass_turn(now, actions);
    }

    /// Looks whether the first batch has stalled.
    pub fn tick(&mut self, now: Instant, actions: &mut Vec<Action>) {
        let Some(Phase::InTurn { since }) = self.under_way.front().map(|first| first.phase) else {
            return;
        };
        let patience = (STALL_FACTOR * self.last_batch_took).clamp(SHORTEST_STALL, LONGEST_STALL);
        let mut flights = self.under_way.iter();
        if now - since > patience && flights.any(|flight| flight.phase == Phase::Ahead) {
            reached(Rare::FirstBatchStalled);
            tracing::debug!("a batch has stalled, so the later ones give way");
            self.roll_back_from(1, actions);
        }
    }

    fn roll_back_from(&mut self, place: usize, actions: &mut Vec<Action>) {
        for flight in self.under_way.iter_mut().skip(place) {
            if flight.phase == Phase::Ahead {
                flight.phase = Phase::RollingBack;
                actions.push(self.lanes[flight.lane].order(LaneOrder::GiveWay));
            }
        }
        let caution = &mut self.caution;
        if caution.through < self.last {
            caution.penalty = (2 * caution.penalty + 1).min(MOST_BATCHES_ALONE);
            caution.through = self.last + caution.penalty;
        }
    }

    fn pass_turn(&mut self, now: Instant, actions: &mut Vec<Action>) {
        let mut flights = self.under_way.iter();
        let hold_no_locks = flights.all(|flight| flight.phase == Phase::RolledBack);
        let Some(first) = self.under_way.front_mut() else {
            return;
        };
        let lane = &self.lanes[first.lane];
        if first.phase == Phase::Ahead {
            first.phase = Phase::InTurn { since: now };
            actions.push(lane.order(LaneOrder::Turn));
        } else if hold_no_locks {
            first.phase = Phase::Alone;
            first.began = now;
            actions.push(lane.order(LaneOrder::Redo));
        }
    }

    pub fn has_room(&self) -> bool {
        self.open.bytes < self.limits.merge_bytes()
    }

    /// The batch that will have all that was dealt. Call between transactions.
    pub fn barrier(&mut self) -> u64 {
        self.open.is_awaited = self.open.boundary.is_some();
        let needs_another = self.open.is_awaited && self.large_transaction().is_none();
        self.last + u64::from(needs_another)
    }

    pub fn has_committed(&self, batch: u64) -> bool {
        self.committed >= batch
    }

    pub fn has_lane_on(&self, worker: usize) -> bool {
        self.lanes.iter().any(|lane| lane.worker == worker)
    }

    pub fn oldest_owed_ms(&self) -> Option<i64> {
        let mut flights = self.under_way.iter();
        flights
            .find_map(|flight| flight.oldest_ms)
            .or(self.open.oldest_ms)
    }
}

impl Open {
    /// `time_ms` is that of the transaction under way.
    fn take_up_to(
        &mut self,
        boundary: Boundary,
        time_ms: Option<i64>,
    ) -> Vec<(Arc<Target>, Change)> {
        let rest = self.changes.split_off(boundary.changes);
        let is_empty = rest.is_empty();
        let rest = Self {
            changes: rest,
            bytes: self.bytes - boundary.bytes,
            boundary: None,
            oldest_ms: if is_empty { None } else { time_ms },
            is_awaited: false,
            has_paused_rows: !is_empty && time_ms.is_none(),
        };
        std::mem::replace(self, rest).changes
    }
}
