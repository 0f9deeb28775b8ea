//! A table's files: data, deletes and manifests.

mod conform;
pub mod deletes;
pub mod live;
pub mod manifests;
pub mod names;
pub mod scan;
pub mod writer;

/// The most that a batch holds.
pub const BATCH_ROWS: usize = 8192;
pub const BATCH_BYTES: usize = 2 << 20;
