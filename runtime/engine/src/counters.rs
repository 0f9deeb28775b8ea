//! What a worker counts for its metrics.

use prometheus_client::metrics::counter::Counter;

/// Each counts from when the process began.
#[derive(Default)]
pub struct Counters {
    pub changes: Counter,
    pub copied_rows: Counter,
    pub commits: Counter,
    pub redone_batches: Counter,
    pub write_seconds: Counter<f64>,
    pub skipped_rows: Counter,
    pub table_commits: Counter,
    pub table_commit_seconds: Counter<f64>,
    pub compacted_files: Counter,
    pub upkeep_failures: Counter,
}
