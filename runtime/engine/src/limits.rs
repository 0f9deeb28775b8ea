//! The bounds on an epoch's queues and batches.

use std::time::Duration;

use crate::scope::capabilities::Capabilities;

/// No spec changes these. The simulation makes them small, so that each is met.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub lanes_per_worker: usize,
    pub chunks_per_worker: usize,
    /// How much may be on its way to all lanes together.
    pub window_bytes: usize,
    /// How much gathers before it is sent on: of an unfinished transaction, or for an ordered batch
    /// beside one that is under way.
    pub batch_bytes: usize,
    pub chunk_bytes: u64,
    pub snapshots_at_once: usize,
    pub paused_memory_bytes: usize,
    pub paused_total_bytes: u64,
    /// A worker that says nothing for this long is lost.
    pub silence: Duration,
}

impl Limits {
    /// How much one sink transaction takes, as a rule.
    pub fn merge_bytes(&self) -> usize {
        self.window_bytes / self.lanes_per_worker / 2
    }

    pub(crate) fn for_sink(mut self, sink: &Capabilities) -> Self {
        if sink.is_staged {
            // Each chunk is a file, which readers should find worth opening.
            self.chunk_bytes *= 4;
        }
        self
    }

    /// How often a worker says that it is alive, and how long it may take to greet.
    pub fn pulse(&self) -> Duration {
        self.silence / 5
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            lanes_per_worker: 4,
            chunks_per_worker: 4,
            window_bytes: 16 << 20,
            batch_bytes: 256 << 10,
            chunk_bytes: 8 << 20,
            snapshots_at_once: 32,
            paused_memory_bytes: 16 << 20,
            paused_total_bytes: 256 << 30,
            silence: Duration::from_secs(5),
        }
    }
}
