//! Starts each step that the last stored checkpoint shows first in line, and takes its result.
//!
//! DDL runs on one worker. A table with a rejected row has its paused rows tried again, a stored
//! batch at a time, on a connection of the coordinator's own: a failure there costs no epoch, and
//! the other tables never notice. Snapshots have a scheduler of their own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_core::{
    ddl::{Ddl, DdlAction, DdlOutcome},
    fault::{Fault, Remedy, Result},
    row::Row,
    table::TableName,
    target::Target,
};
use tokio::time::Instant;

use super::{
    failures::Failures,
    messages::{Action, RetryRequest},
    recorded::Recorded,
    snapshots::SnapshotScheduler,
};
use crate::{
    coverage::{Rare, reached},
    ledger::ChunkEntry,
    planner::Planner,
    protocol::Order,
    shares::Shares,
    state::{
        queue::Queue,
        step::{PausedRows, PendingDdl, StepId},
    },
};

/// Knows which steps are under way, and which have failed.
pub struct Scheduler {
    pub snapshots: SnapshotScheduler,
    failures: Failures,
    /// Each as it was when it started.
    running_ddl: BTreeMap<StepId, PendingDdl>,
    running_retries: BTreeMap<StepId, Vec<Arc<Target>>>,
    /// The steps that may have been tried already, in this epoch or an earlier one.
    tried: BTreeSet<StepId>,
    workers: usize,
    /// For DDL and retries together.
    most_connections: usize,
}

/// What the scheduler must know of the rest of the epoch.
pub struct Situation<'a> {
    pub last: &'a Recorded,
    pub has_unrecorded_transition: bool,
    /// The reader is at the job's stop, and the last checkpoint has all that it read.
    pub is_stored_at_stop: bool,
    pub now: Instant,
}

#[derive(PartialEq)]
enum DdlTurn {
    Waits,
    Sent,
    /// It was needless, or is to get a new fingerprint.
    ChangedQueue,
}

impl Scheduler {
    pub fn new(shares: Shares, most_attempts: Option<u32>, queue: &Queue, now: Instant) -> Self {
        Self {
            failures: Failures::new(most_attempts),
            running_ddl: BTreeMap::new(),
            running_retries: BTreeMap::new(),
            tried: queue.heads().map(|(id, _)| id).collect(),
            workers: shares.chunks.len(),
            most_connections: shares.own_connections,
            snapshots: SnapshotScheduler::new(shares, queue, now),
        }
    }

    /// Returns whether that changed the queue, so that more may be possible.
    pub fn schedule(
        &mut self,
        planner: &mut Planner,
        situation: &Situation<'_>,
        actions: &mut Vec<Action>,
    ) -> bool {
        self.failures.prune(planner.queue());
        self.tried
            .retain(|&step| planner.queue().get(step).is_some());
        let heads = situation.last.heads.iter().copied();
        let ready: Vec<_> = heads
            .filter(|&step| {
                self.failures.may_try(step, situation.now) && !planner.is_held_aside(step)
            })
            .collect();
        let mut has_changed = false;
        for &step in &ready {
            if self.start_ddl(step, planner, situation.last, actions) == DdlTurn::ChangedQueue {
                has_changed = true;
            }
        }
        for &step in &ready {
            self.start_retry(step, planner, situation, actions);
        }
        self.snapshots.schedule(
            planner,
            situation.last,
            &self.failures,
            situation.now,
            actions,
        );
        has_changed
    }

    /// The worker gives the DDL to the sink's `apply_ddl`, and its report comes to
    /// [`Self::ddl_ended`].
    fn start_ddl(
        &mut self,
        step: StepId,
        planner: &mut Planner,
        last: &Recorded,
        actions: &mut Vec<Action>,
    ) -> DdlTurn {
        let Some(pending) = planner.queue().ddl(step) else {
            return DdlTurn::Waits;
        };
        let tables = pending.action.tables();
        if !self.has_free_connection() || self.is_writing_any(&tables) || planner.is_in_doubt(step)
        {
            return DdlTurn::Waits;
        }
        if pending.refused {
            self.tried.remove(&step);
            planner.renew_ddl(step);
            return DdlTurn::ChangedQueue;
        }
        if pending.lacks_fingerprint() {
            return DdlTurn::Waits;
        }
        let mut pending = pending.clone();
        if let DdlAction::SetAside(aside) = &mut pending.action {
            aside.era = last.header.era();
        }
        let Some(action) = planner.action_now(&pending) else {
            planner.ddl_done(step, &pending, &[]);
            return DdlTurn::ChangedQueue;
        };
        let repeated = !self.tried.insert(step);
        if repeated {
            reached(Rare::DdlRepeated);
        }
        let ddl = Ddl {
            id: pending.id.clone(),
            action,
            fingerprint: pending.fingerprint,
            trace: pending.trace.clone(),
            repeated,
            unrecorded: pending.unrecorded,
            era: last.header.era(),
        };
        let worker = tables
            .first()
            .map_or(0, |name| name.stable_hash() as usize % self.workers);
        actions.push(Action::Send {
            worker,
            order: Order::Ddl { step, ddl },
        });
        self.running_ddl.insert(step, pending);
        DdlTurn::Sent
    }

    /// DDL that is done leaves the queue, so the pause behind it is first in line.
    pub fn ddl_ended(
        &mut self,
        step: StepId,
        result: Result<DdlOutcome>,
        planner: &mut Planner,
        now: Instant,
    ) -> Result<()> {
        let pending = self
            .running_ddl
            .remove(&step)
            .ok_or_else(|| Fault::internal("unknown DDL ended"))?;
        match result {
            Ok(DdlOutcome::Applied(notes)) => planner.ddl_done(step, &pending, &notes),
            // Someone else had made the table, so its indexes are theirs to choose.
            Ok(DdlOutcome::Adopted(notes)) => {
                planner.ddl_done(step, &pending, &notes);
                for name in &pending.sources {
                    planner.forgo_indexes(name);
                }
            }
            Ok(DdlOutcome::InDoubt) => {
                reached(Rare::DdlFoundInDoubt);
                planner.doubt_ddl(step);
            }
            Ok(DdlOutcome::Refused(fault)) => {
                reached(Rare::DdlRefused);
                planner.ddl_refused(step);
                return self.ddl_failed(step, &pending, fault, planner, now);
            }
            Err(fault) => return self.ddl_failed(step, &pending, fault, planner, now),
        }
        self.failures.clear(step);
        Ok(())
    }

    fn ddl_failed(
        &mut self,
        step: StepId,
        pending: &PendingDdl,
        fault: Fault,
        planner: &mut Planner,
        now: Instant,
    ) -> Result<()> {
        // An earlier attempt may have made a table, so it is given up only if waiting cannot help.
        let may_pass = fault.ends_epoch() || fault.remedy == Remedy::Contended;
        if !may_pass && planner.drop_if_superseded(step) {
            reached(Rare::SupersededDdlDropped);
            self.failures.clear(step);
            return Ok(());
        }
        let table = pending
            .sources
            .first()
            .map(ToString::to_string)
            .unwrap_or_default();
        self.failures
            .record(step, &format!("a schema change of {table}"), fault, now)
    }

    fn start_retry(
        &mut self,
        step: StepId,
        planner: &mut Planner,
        situation: &Situation<'_>,
        actions: &mut Vec<Action>,
    ) {
        let Some(paused) = planner.queue().paused(step) else {
            return;
        };
        let Some(rejected_before) = &paused.rejected_before else {
            return;
        };
        if self.running_retries.contains_key(&step)
            || situation.has_unrecorded_transition
            || planner.is_discarded_step(step)
        {
            return;
        }
        let Some(batch) = paused.batches.front() else {
            if situation.is_stored_at_stop || situation.last.position.covers(rejected_before) {
                planner.end_rejection(step);
            }
            return;
        };
        if !situation.last.has(batch.id) || !self.has_free_connection() {
            return;
        }
        self.running_retries
            .insert(step, paused.targets.values().cloned().collect());
        let paused = PausedRows {
            targets: paused.targets.clone(),
            skip: paused.skip.clone(),
            may_exist: paused.may_exist,
            ..PausedRows::default()
        };
        let request = RetryRequest {
            step,
            paused,
            batch: batch.clone(),
            era: situation.last.header.era(),
        };
        actions.push(Action::Retry(Box::new(request)));
    }

    pub fn retry_committed(&mut self, step: StepId, planner: &mut Planner) {
        reached(Rare::RejectedBatchWritten);
        self.running_retries.remove(&step);
        self.failures.clear(step);
        planner.batch_done(step);
    }

    pub fn retry_failed(&mut self, step: StepId, fault: Fault, now: Instant) -> Result<()> {
        self.running_retries.remove(&step);
        self.failures
            .record(step, "writing paused rows", fault, now)
    }

    pub fn chunk_ended(
        &mut self,
        step: StepId,
        id: u64,
        result: Result<ChunkEntry>,
        planner: &mut Planner,
        now: Instant,
    ) -> Result<()> {
        self.snapshots
            .chunk_ended(id, result.as_ref().ok(), planner)?;
        if let Err(fault) = result {
            return self.failures.record(step, "a chunk", fault, now);
        }
        self.failures.clear(step);
        Ok(())
    }

    pub fn planning_ended(
        &mut self,
        step: StepId,
        result: Result<Vec<Option<Row>>>,
        planner: &mut Planner,
        now: Instant,
    ) -> Result<()> {
        let bounds = match result {
            Ok(bounds) => bounds,
            Err(fault) => {
                self.failures
                    .record(step, "planning a snapshot", fault, now)?;
                Vec::new()
            }
        };
        self.snapshots.planning_ended(step, bounds, planner);
        Ok(())
    }

    pub fn failures(&self) -> &Failures {
        &self.failures
    }

    pub fn is_writing(&self) -> bool {
        !self.running_ddl.is_empty()
            || !self.running_retries.is_empty()
            || self.snapshots.is_writing()
    }

    fn has_free_connection(&self) -> bool {
        self.running_ddl.len() + self.running_retries.len() < self.most_connections
    }

    /// Work on a table of the sink may still be running though a new snapshot has taken its step
    /// out of the queue.
    fn is_writing_any(&self, tables: &[TableName]) -> bool {
        let mut by_ddl = self
            .running_ddl
            .values()
            .flat_map(|pending| pending.action.tables());
        by_ddl.any(|name| tables.contains(&name))
            || self
                .written_targets()
                .any(|target| tables.contains(&target.name))
    }

    fn written_targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        let retried = self.running_retries.values().flatten();
        self.snapshots.targets().chain(retried)
    }

    /// Those that running work may be writing, even if its step has left the queue.
    pub fn busy_asides(&self) -> Vec<TableName> {
        let running = self.running_ddl.values();
        let by_ddl = running.flat_map(|pending| pending.action.asides());
        let by_rows = self
            .written_targets()
            .filter_map(|target| target.aside.clone());
        by_ddl
            .map(|aside| aside.name.clone())
            .chain(by_rows)
            .collect()
    }
}
