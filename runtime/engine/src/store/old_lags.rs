//! Dates the tables that are behind in a checkpoint from before checkpoints did so.

use super::objects::Store;
use crate::{
    state::{lags::Lags, tables::Tables},
    stored::checkpoint::Manifest,
};

/// What such a checkpoint does say of time.
#[derive(Clone, Copy)]
pub struct Undated {
    current_ms: i64,
    interval_ms: u64,
}

impl Undated {
    /// `None` if the checkpoint has its lags, or the job had read nothing.
    pub fn of(manifest: &Manifest) -> Option<Self> {
        if manifest.state.lags.is_some() {
            return None;
        }
        Some(Self {
            current_ms: manifest.report.current_ms?,
            interval_ms: manifest.header.interval_ms,
        })
    }

    /// Paused rows were read within an interval before they were stored. A table that has none
    /// counts from the checkpoint, as nothing shows when it fell behind.
    pub async fn estimate(self, store: &Store, tables: &Tables) -> Lags {
        let mut lags = Lags::default();
        lags.look(tables, Some(self.current_ms), self.current_ms);
        // An estimate is no reason to refuse a checkpoint.
        let written = store.times_written("blobs").await.unwrap_or_default();
        let queue = tables.queue();
        for (name, lag) in &mut lags.tables {
            let pauses = queue.of_table(name).filter_map(|(id, _)| queue.paused(id));
            let mut batches = pauses.flat_map(|paused| &paused.batches);
            if let Some(blob) = batches.next().and_then(|batch| batch.blobs.first())
                && let Some(written_ms) = written.get(blob)
            {
                let read_ms = written_ms.saturating_sub_unsigned(self.interval_ms);
                lag.current_ms = lag.current_ms.min(read_ms);
            }
        }
        lags
    }
}
