//! Takes checkpoints, one at a time.
//!
//! ```text
//! Idle --> Due --> Draining --> Storing --> Idle
//! ```
//!
//! The state is taken between two transactions. The lanes then make all that came before it
//! durable, or prepare it. The manifest is stored, and only then are prepared branches committed
//! and the steps that are first in line allowed to act. So a stored checkpoint never counts a row
//! that the sink could lose, and the sink never has DDL that no checkpoint led up to. Nothing here
//! times out on a slow sink.
//!
//! The coordinator carries out [`Action::Store`]. As it does, it adds a fingerprint of the sink's
//! tables to any DDL that is first in line and could not safely run twice.

use std::time::Duration;

use tailrace_core::{
    fault::{Fault, Result},
    lake::{Mark, Staged},
    table::TableName,
};
use tailrace_crds::spec::Delivery;
use tokio::time::Instant;

use super::{
    dispatcher::{Barrier, Dispatcher},
    messages::{Action, Ending, PendingCheckpoint, Status},
    progress::ShowPosition,
    recorded::Recorded,
    upkeep::{Auditor, Litter, Sealer, Sealing},
};
use crate::{
    planner::Planner,
    state::{
        header::Header,
        queue::Queue,
        staging::Interim,
        step::{StepId, Work},
    },
};

/// An epoch shows soon that it works, however long the interval.
const FIRST_WITHIN: Duration = Duration::from_secs(1);

/// Decides when a checkpoint is taken, and what may happen meanwhile.
pub struct Checkpointer {
    stage: Stage,
    last: Recorded,
    delivery: Delivery,
    interval: Duration,
    due: Instant,
    sealer: Sealer,
    auditor: Auditor,
    litter: Litter,
    /// For a lake: what goes into the commits of the checkpoint that is draining.
    interim: Interim,
    staged: Vec<Staged>,
}

enum Stage {
    Idle,
    /// The state is to be taken at the next boundary between transactions.
    Due(Purpose),
    /// It has been taken, and waits for the lanes.
    Draining(Purpose, Box<PendingCheckpoint>, Barrier),
    Storing(Purpose),
}

/// What a checkpoint is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The reader goes on while it is stored.
    Routine,
    /// It records a transition. Nothing is sent to the lanes until it is stored.
    Transition,
    /// The epoch ends with it.
    Last(Ending),
}

/// What goes into a checkpoint besides the state.
pub struct Occasion {
    pub purpose: Purpose,
    /// The job has nothing left to do.
    pub is_at_end: bool,
    /// DDL, a chunk or a retry is under way.
    pub has_running_steps: bool,
    /// The asides that those may be writing.
    pub busy_asides: Vec<TableName>,
    /// The stop condition, if the job completes with this checkpoint.
    pub completed: Option<String>,
    pub savepoints: Vec<String>,
    pub status: Status,
}

/// What the checkpointer starts an epoch with.
pub struct Beginning {
    /// The state differs from the claimed checkpoint's.
    pub has_transition: bool,
    pub sealing: Sealing,
    /// The chunks that the ledger records, by snapshot and chunk.
    pub chunks: Vec<(u64, u64)>,
}

impl Checkpointer {
    pub fn new(
        last: Recorded,
        beginning: Beginning,
        delivery: Delivery,
        interval: Duration,
        now: Instant,
    ) -> Self {
        Self {
            stage: if beginning.has_transition {
                Stage::Due(Purpose::Transition)
            } else {
                Stage::Idle
            },
            last,
            delivery,
            interval,
            due: now + interval.min(FIRST_WITHIN),
            sealer: Sealer::new(beginning.sealing),
            auditor: Auditor::new(interval, now),
            litter: Litter::new(beginning.chunks),
            interim: Interim::default(),
            staged: Vec::new(),
        }
    }

    pub fn last(&self) -> &Recorded {
        &self.last
    }

    /// Decides whether a checkpoint is due. `is_wanted` tells whether any other part needs one.
    pub fn consider(&mut self, queue: &Queue, now: Instant, is_wanted: bool) {
        if !matches!(self.stage, Stage::Idle | Stage::Due(Purpose::Routine)) {
            return;
        }
        // Until a checkpoint says so, `status` and `verify` take the tables to be paused still.
        let has_resumed_tables = !self.last.lifted.is_empty() && !self.is_lifting(queue);
        let is_due =
            is_wanted || now >= self.due || has_resumed_tables || self.is_awaited_by_step(queue);
        self.stage = if is_due {
            Stage::Due(Purpose::Routine)
        } else {
            Stage::Idle
        };
    }

    /// Whether a step is first in line, and lacks only a checkpoint.
    fn is_awaited_by_step(&self, queue: &Queue) -> bool {
        queue.heads().any(|(id, step)| {
            if !self.last.heads.contains(&id) {
                return true;
            }
            match &step.work {
                Work::Ddl(pending) => pending.lacks_fingerprint(),
                Work::Snapshot(snapshot) => {
                    let newest_chunk = snapshot.chunks.keys().next_back();
                    newest_chunk.is_some_and(|&chunk| !self.last.has(chunk))
                }
                Work::Rows(paused) => {
                    let is_all_unspilled = paused.batches.is_empty() && paused.open.bytes > 0;
                    is_all_unspilled && (paused.rejected_before.is_some() || !queue.is_last(id))
                }
            }
        })
    }

    pub fn hasten(&mut self, now: Instant) {
        self.due = now;
    }

    /// Whether rows of lifted pauses are still to be sent, ahead of any later ones.
    fn is_lifting(&self, queue: &Queue) -> bool {
        self.last.lifted.iter().any(|&id| queue.get(id).is_some())
    }

    fn purpose(&self) -> Option<Purpose> {
        match self.stage {
            Stage::Idle => None,
            Stage::Due(purpose) | Stage::Draining(purpose, ..) | Stage::Storing(purpose) => {
                Some(purpose)
            }
        }
    }

    /// Whether the state has changed in a way that no stored checkpoint shows.
    pub fn has_unrecorded_transition(&self) -> bool {
        self.purpose() == Some(Purpose::Transition)
    }

    pub fn holds_lanes(&self) -> bool {
        matches!(self.purpose(), Some(Purpose::Transition | Purpose::Last(_)))
    }

    /// Whether the reader must wait before its next transaction.
    pub fn holds_reader(&self, queue: &Queue) -> bool {
        self.holds_lanes() || matches!(self.stage, Stage::Due(_)) || self.is_lifting(queue)
    }

    /// A step whose oldest batch of paused rows may go to the lanes now.
    pub fn step_to_send(&self, planner: &Planner) -> Option<StepId> {
        let queue = planner.queue();
        if self.holds_lanes() || self.is_due(queue).is_some() {
            return None;
        }
        let is_ready = |id: &StepId| {
            let Some(paused) = queue.paused(*id) else {
                return false;
            };
            paused.rejected_before.is_none()
                && !planner.is_held_aside(*id)
                && paused
                    .batches
                    .front()
                    .is_some_and(|batch| self.last.has(batch.id))
        };
        self.last
            .lifted
            .iter()
            .chain(&self.last.heads)
            .copied()
            .find(is_ready)
    }

    /// If the state is to be taken at the next boundary, what for.
    pub fn is_due(&self, queue: &Queue) -> Option<Purpose> {
        match self.stage {
            // An epoch's first transition goes before even the rows of lifted pauses, since it may
            // discard the one that the sink rejects.
            Stage::Due(Purpose::Routine) if self.is_lifting(queue) => None,
            Stage::Due(purpose) => Some(purpose),
            _ => None,
        }
    }

    pub fn has_audited_at_end(&self) -> bool {
        self.auditor.has_audited_at_end()
    }

    /// Takes the state. Call between transactions, after the dispatcher has been flushed.
    pub fn take(
        &mut self,
        occasion: Occasion,
        planner: &mut Planner,
        dispatcher: &mut Dispatcher,
        now: Instant,
        actions: &mut Vec<Action>,
    ) {
        let Occasion {
            purpose,
            is_at_end,
            has_running_steps,
            busy_asides,
            completed,
            savepoints,
            status,
        } = occasion;
        let is_last = matches!(purpose, Purpose::Last(_));
        let rows = planner.close_batches(&self.last.header);
        let state = planner.state().clone();
        self.interim = planner.take_interim();
        let will_change =
            purpose == Purpose::Transition || !planner.queue().is_empty() || !savepoints.is_empty();
        let seals = self.sealer.take_turn(dispatcher.changes(), will_change);
        let audits = !is_last && self.auditor.take_turn(is_at_end, now);
        let obsolete = self
            .litter
            .take_obsolete(&state, dispatcher.inherited(), &busy_asides);

        let mut header = Header {
            sequence: self.last.header.sequence.next(),
            released: is_last,
            unrecorded_writes: self.delivery == Delivery::AtLeastOnce
                && (!is_last || has_running_steps),
            ledger_is_ahead: has_running_steps || !state.covers(dispatcher.inherited()),
            completed,
            branches: Vec::new(),
            ..self.last.header.clone()
        };
        if seals {
            header.sealed = header.sequence.seal();
        }
        if self.delivery == Delivery::TwoPhase {
            let branches = dispatcher.prepare(header.epoch, actions);
            // A lake's lanes report what they have prepared, and the state lists that.
            if !planner.scope().sink.is_staged {
                header.branches = branches;
            }
        }
        let pending = PendingCheckpoint {
            header,
            state,
            rows,
            obsolete,
            savepoints,
            status,
            seals,
            audits,
        };
        self.stage = Stage::Draining(purpose, Box::new(pending), dispatcher.barrier());
        self.due = now + self.interval;
    }

    /// A lane reports this only as it prepares.
    pub fn lane_staged(&mut self, staged: Vec<Staged>) {
        self.staged.extend(staged);
    }

    /// Has the checkpoint stored, once the lanes have all that came before it.
    pub fn store_if_drained(
        &mut self,
        dispatcher: &Dispatcher,
        planner: &mut Planner,
        show: &ShowPosition,
        actions: &mut Vec<Action>,
    ) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Draining(purpose, mut pending, barrier) if dispatcher.has_passed(&barrier) => {
                if planner.scope().sink.is_staged {
                    let mark = Mark {
                        lineage: pending.header.lineage.clone(),
                        era: pending.header.era(),
                    };
                    let staged = std::mem::take(&mut self.staged);
                    planner.list_commits(&mut pending.state, &self.interim, staged, &mark, show);
                }
                actions.push(Action::Store(pending));
                Stage::Storing(purpose)
            }
            unchanged => unchanged,
        };
    }

    /// Returns the ending, if this was the epoch's last checkpoint.
    pub fn stored(
        &mut self,
        recorded: Recorded,
        actions: &mut Vec<Action>,
    ) -> Result<Option<Ending>> {
        let Stage::Storing(purpose) = self.stage else {
            return Err(Fault::internal("a checkpoint was stored that was not due"));
        };
        let previous = std::mem::replace(&mut self.last, recorded);
        // One checkpoint late, so that whoever has just read that one can still read the log from
        // there.
        actions.push(Action::Acknowledge(previous.position));
        if let Purpose::Last(ending) = purpose {
            // It stays in this stage, so nothing more is sent.
            return Ok(Some(ending));
        }
        self.stage = Stage::Idle;
        Ok(None)
    }

    pub fn ddl_ended(&mut self) {
        self.sealer.step_ended();
        self.litter.ddl_ran();
    }

    pub fn chunk_ended(&mut self, step: StepId, chunk: u64, has_committed: bool) {
        self.sealer.step_ended();
        if has_committed {
            self.litter.chunk_committed(step, chunk);
        }
    }

    pub fn retry_committed(&mut self) {
        self.sealer.step_ended();
    }
}
