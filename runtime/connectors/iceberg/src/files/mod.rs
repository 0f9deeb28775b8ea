//! A table's files: data, deletes and manifests.

mod conform;
pub mod deletes;
pub mod live;
pub mod manifests;
pub mod names;
pub mod scan;
pub mod writer;
