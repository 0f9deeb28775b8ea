//! Schedules the work of snapshots: describing their tables, planning their chunks, and dealing
//! those to the workers.
//!
//! What is to do is read from the state each time and never queued, so a chunk that comes back, or
//! is restored from a checkpoint, reaches the next free worker whatever the order of events.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tailrace_core::{
    fault::{Fault, Result},
    position::Position,
    row::Row,
    target::Target,
};
use tokio::time::Instant;

use super::{
    failures::Failures,
    messages::{Action, Descriptions, PlanRequest},
    recorded::Recorded,
};
use crate::{
    ledger::ChunkEntry,
    planner::Planner,
    protocol::{Chunk, Order, Writes},
    shares::Shares,
    state::{queue::Queue, step::StepId},
};

const CONCURRENT_PLANS: usize = 4;
const DESCRIBE_OBSTRUCTED_AFTER: Duration = Duration::from_secs(10);

/// Knows which parts of the snapshots are under way.
pub struct SnapshotScheduler {
    shares: Shares,
    describing: Describing,
    describe_obstructed_at: Instant,
    planning: BTreeSet<StepId>,
    /// By id.
    running: BTreeMap<u64, RunningChunk>,
    /// Of the chunks that have committed.
    rows: u64,
}

enum Describing {
    Idle,
    Asked,
    /// They hold once the reader is past this position.
    Answered(Descriptions, Position),
}

struct RunningChunk {
    step: StepId,
    worker: usize,
    targets: Vec<Arc<Target>>,
    rows: u64,
}

impl SnapshotScheduler {
    pub fn new(shares: Shares, queue: &Queue, now: Instant) -> Self {
        Self {
            shares,
            describing: Describing::Idle,
            describe_obstructed_at: now,
            planning: BTreeSet::new(),
            running: BTreeMap::new(),
            rows: queue.snapshots().map(|(_, snapshot)| snapshot.rows).sum(),
        }
    }

    pub fn schedule(
        &mut self,
        planner: &mut Planner,
        last: &Recorded,
        failures: &Failures,
        now: Instant,
        actions: &mut Vec<Action>,
    ) {
        let queue = planner.queue();
        let snapshots = queue.snapshots().map(|(step, _)| step);
        let rested: Vec<_> = snapshots
            .filter(|&step| failures.may_try(step, now))
            .collect();
        let mut ready: Vec<_> = rested
            .iter()
            .copied()
            .filter(|step| last.heads.contains(step))
            .collect();
        while let Some(worker) = self.free_worker() {
            // The table with the fewest writers goes first: those of different tables get in each
            // other's way least.
            ready.sort_by_key(|&step| (self.chunks_of(step).count(), step));
            let Some(chunk) = ready
                .iter()
                .find_map(|&step| self.next_chunk(step, planner, last, failures))
            else {
                break;
            };
            let targets = chunk.targets.clone();
            self.running.insert(
                chunk.id,
                RunningChunk {
                    step: chunk.step,
                    worker,
                    targets,
                    rows: 0,
                },
            );
            actions.push(Action::Send {
                worker,
                order: Order::Chunk(chunk),
            });
        }
        for step in rested {
            self.start_planning(step, queue, actions);
        }
        self.start_describing(planner, now, actions);
    }

    /// The one with the fewest chunks, among those that may have another.
    fn free_worker(&self) -> Option<usize> {
        let mut counts = vec![0; self.shares.chunks.len()];
        for chunk in self.running.values() {
            counts[chunk.worker] += 1;
        }
        let free = (0..counts.len()).filter(|&worker| counts[worker] < self.shares.chunks[worker]);
        free.min_by_key(|&worker| counts[worker])
    }

    fn chunks_of(&self, step: StepId) -> impl Iterator<Item = &RunningChunk> {
        self.running
            .values()
            .filter(move |chunk| chunk.step == step)
    }

    fn next_chunk(
        &self,
        step: StepId,
        planner: &Planner,
        last: &Recorded,
        failures: &Failures,
    ) -> Option<Chunk> {
        let snapshot = planner.queue().snapshot(step)?;
        let is_due = |id: &u64| last.has(*id) && !self.running.contains_key(id);
        let (&id, planned) = snapshot.chunks.iter().find(|(id, _)| is_due(id))?;
        // The next transition gives it up.
        if snapshot
            .compared
            .iter()
            .any(|name| planner.tables().is_discarded(name))
        {
            return None;
        }
        // After a failure, one at a time: the cause may be that its chunks block each other.
        let failure = failures.get(step);
        if failure.is_some() && self.chunks_of(step).next().is_some() {
            return None;
        }
        let mut targets = snapshot.targets.clone();
        let mut writes = Writes::AllOrDifferences(snapshot.compared.clone());
        if !snapshot.consistent {
            // Only a repair has several tables with one target.
            let own = &snapshot.targets[planned.table];
            targets.retain(|other| {
                other.id == own.id || (snapshot.is_repair && other.name == own.name)
            });
        }
        if !planned.wrong_keys.is_empty() {
            writes = Writes::Keys {
                wrong: planned.wrong_keys.clone(),
                extra: planned.extra_keys.clone(),
            };
        } else if snapshot.is_repair && !snapshot.consistent {
            writes = Writes::EveryKey;
        }
        Some(Chunk {
            step,
            id,
            targets,
            range: planned.range(),
            consistent: snapshot.consistent,
            writes,
            swept: snapshot.swept.clone(),
            reports_odd_columns: planner.scope().guesses_collations(),
            kinship: planner.scope().sink.kinship(),
            since: snapshot.since.clone(),
            was_rejected: failure.is_some_and(|failure| failure.fault.rejected_table().is_some()),
            rows_per_second: self.shares.chunk_rows_per_second,
            era: last.header.era(),
        })
    }

    pub fn chunk_progressed(&mut self, id: u64, rows: u64) {
        if let Some(chunk) = self.running.get_mut(&id) {
            chunk.rows = rows;
        }
    }

    /// `entry` is there if it has committed.
    pub fn chunk_ended(
        &mut self,
        id: u64,
        entry: Option<&ChunkEntry>,
        planner: &mut Planner,
    ) -> Result<()> {
        let chunk = self
            .running
            .remove(&id)
            .ok_or_else(|| Fault::internal("an unknown chunk ended"))?;
        match entry {
            Some(entry) => {
                let snapshot = planner.queue().snapshot(chunk.step);
                let is_repair = snapshot.is_some_and(|snapshot| snapshot.is_repair);
                if planner.chunk_done(chunk.step, id, entry) && !is_repair {
                    self.rows += entry.rows;
                }
            }
            None => planner.chunk_failed(chunk.step),
        }
        Ok(())
    }

    fn start_planning(&mut self, step: StepId, queue: &Queue, actions: &mut Vec<Action>) {
        let Some(snapshot) = queue.snapshot(step) else {
            return;
        };
        let slots = self.shares.all_chunks();
        let has_enough = snapshot.planned || snapshot.chunks.len() > 2 * slots;
        if has_enough || self.planning.len() >= CONCURRENT_PLANS || self.planning.contains(&step) {
            return;
        }
        let Some(target) = snapshot.targets.get(snapshot.planning) else {
            return;
        };
        self.planning.insert(step);
        actions.push(Action::Plan(PlanRequest {
            step,
            target: target.clone(),
            since: snapshot.since.clone(),
            cursor: snapshot.cursor.clone(),
            chunk_bytes: self.shares.chunk_bytes,
            // A short first plan gets the workers going sooner.
            count: if snapshot.cursor.is_none() {
                slots
            } else {
                4 * slots
            },
        }));
    }

    /// There are no bounds if it failed.
    pub fn planning_ended(
        &mut self,
        step: StepId,
        bounds: Vec<Option<Row>>,
        planner: &mut Planner,
    ) {
        self.planning.remove(&step);
        for through in bounds {
            planner.add_chunk(step, through);
        }
    }

    fn start_describing(&mut self, planner: &mut Planner, now: Instant, actions: &mut Vec<Action>) {
        if !matches!(self.describing, Describing::Idle)
            || planner.tables().awaiting_snapshot().is_empty()
        {
            return;
        }
        let with_obstructed = self.describe_obstructed_at <= now;
        if with_obstructed {
            self.describe_obstructed_at = now + DESCRIBE_OBSTRUCTED_AFTER;
        }
        let names = planner.begin_describing(with_obstructed);
        if !names.is_empty() {
            self.describing = Describing::Asked;
            let replaced = planner.replaced_targets(&names);
            actions.push(Action::Describe { names, replaced });
        }
    }

    pub fn described(&mut self, descriptions: Descriptions, position: Position) {
        self.describing = Describing::Answered(descriptions, position);
    }

    /// Gives the planner the source's answers, once they hold. Returns whether it did.
    pub fn deliver_descriptions(&mut self, planner: &mut Planner) -> bool {
        let Describing::Answered(descriptions, position) = &mut self.describing else {
            return false;
        };
        if !planner.state().position.covers(position) {
            return false;
        }
        planner.accept_descriptions(std::mem::take(descriptions));
        self.describing = Describing::Idle;
        true
    }

    pub fn is_writing(&self) -> bool {
        !self.running.is_empty()
    }

    /// Those that chunks are being written to.
    pub fn targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        self.running.values().flat_map(|chunk| &chunk.targets)
    }

    /// Committed or not.
    pub fn rows_written(&self) -> u64 {
        self.rows + self.running.values().map(|chunk| chunk.rows).sum::<u64>()
    }

    /// The rows of a snapshot's chunks that have not yet committed.
    pub fn rows_under_way(&self, step: StepId) -> u64 {
        self.chunks_of(step).map(|chunk| chunk.rows).sum()
    }
}
