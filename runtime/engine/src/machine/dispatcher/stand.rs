//! What a batch that is sent now would commit with.

use std::ops::Range;

use tailrace_core::{
    counter::Era,
    fault::Result,
    position::{Intervals, Position},
    sink::Progress,
};
use tokio::time::Instant;

use crate::{ledger::LaneEntry, stored};

/// Where the reader stands.
pub struct Stand<'a> {
    /// That of the end of its last whole transaction.
    pub position: &'a Position,
    pub sent_batches: &'a Intervals,
    /// That of the transaction under way.
    pub time_ms: Option<i64>,
    /// Only a store of keys uses it, for its versions.
    pub era: Era,
    pub now: Instant,
    /// Asked only for an ordered batch.
    pub progress: &'a mut dyn FnMut() -> Option<Progress>,
}

impl Stand<'_> {
    pub fn entry(&self, groups: Range<u32>, commit_point: u64) -> Result<String> {
        stored::entry::encode_lane(&LaneEntry {
            groups,
            commit_point,
            position: self.position.clone(),
            batches: self.sent_batches.clone(),
        })
    }
}
