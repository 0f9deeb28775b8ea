//! What each checkpoint does to the sink besides committing: it seals, audits and tidies the
//! ledger.

use std::time::Duration;

use tailrace_core::{sink::Obsolete, table::TableName};
use tokio::time::Instant;

use crate::{ledger::Inherited, state::State};

/// Whether the sink is told the number of each checkpoint that follows a change to it.
#[derive(Clone, Copy, PartialEq)]
pub enum Sealing {
    Never,
    Always,
    /// The sink has lost writes. Its old seal is the only sign of that until a checkpoint records
    /// the repair.
    AfterNextCheckpoint,
}

/// Seals only a sink that has changed, so that an idle job writes nothing to it.
pub struct Sealer {
    sealing: Sealing,
    /// DDL, a chunk or a retry has ended since the last checkpoint.
    step_ended: bool,
    /// The dispatcher's count at the last checkpoint.
    changes: u64,
}

impl Sealer {
    pub fn new(sealing: Sealing) -> Self {
        Self {
            sealing,
            step_ended: true,
            changes: 0,
        }
    }

    pub fn step_ended(&mut self) {
        self.step_ended = true;
    }

    /// Whether this checkpoint seals. `will_change` says that something counts on it.
    pub fn take_turn(&mut self, changes: u64, will_change: bool) -> bool {
        let has_changed = self.step_ended || changes != self.changes;
        self.step_ended = false;
        self.changes = changes;
        match self.sealing {
            Sealing::Never => false,
            Sealing::Always => has_changed || will_change,
            Sealing::AfterNextCheckpoint => {
                self.sealing = Sealing::Always;
                false
            }
        }
    }
}

/// Has the sink audited once an interval, and once more before the job completes.
pub struct Auditor {
    interval: Duration,
    due: Instant,
    audited_at_end: bool,
}

impl Auditor {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self {
            interval,
            due: now + interval,
            audited_at_end: false,
        }
    }

    /// Whether this checkpoint audits.
    pub fn take_turn(&mut self, is_at_end: bool, now: Instant) -> bool {
        self.audited_at_end = is_at_end;
        let audits = is_at_end || now >= self.due;
        if audits {
            self.due = now + self.interval;
        }
        audits
    }

    /// Whether the last checkpoint found the job at its end.
    pub fn has_audited_at_end(&self) -> bool {
        self.audited_at_end
    }
}

/// The records that the sink has, and that a checkpoint will make needless.
pub struct Litter {
    /// By snapshot and chunk.
    chunks: Vec<(u64, u64)>,
    ddl_traces: bool,
    earlier_lanes: bool,
}

impl Litter {
    /// Earlier epochs may have left any kind.
    pub fn new(chunks: Vec<(u64, u64)>) -> Self {
        Self {
            chunks,
            ddl_traces: true,
            earlier_lanes: true,
        }
    }

    pub fn chunk_committed(&mut self, snapshot: u64, chunk: u64) {
        self.chunks.push((snapshot, chunk));
    }

    pub fn ddl_ran(&mut self) {
        self.ddl_traces = true;
    }

    /// Those that are needless once this state is stored.
    pub fn take_obsolete(
        &mut self,
        state: &State,
        inherited: &Inherited,
        busy_asides: &[TableName],
    ) -> Obsolete {
        let queue = state.tables.queue();
        let has_pending_ddl = queue.steps().any(|(_, step)| step.work.action().is_some());
        let obsolete = Obsolete {
            earlier_lanes: self.earlier_lanes && state.covers(inherited),
            chunks: std::mem::take(&mut self.chunks),
            ddl_traces: self.ddl_traces && !has_pending_ddl,
            asides: unused_asides(state, busy_asides),
        };
        if obsolete.earlier_lanes {
            self.earlier_lanes = false;
        }
        if obsolete.ddl_traces {
            self.ddl_traces = false;
        }
        obsolete
    }
}

pub fn unused_asides(state: &State, busy: &[TableName]) -> Vec<(TableName, TableName)> {
    let mut unused = state.sink.asides.clone();
    if unused.is_empty() {
        return Vec::new();
    }
    let steps = state.tables.queue().steps();
    for name in steps.flat_map(|(_, step)| step.work.asides()).chain(busy) {
        unused.remove(name);
    }
    unused.into_iter().collect()
}
