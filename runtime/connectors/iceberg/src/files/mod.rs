//! A table's files: data, deletes and manifests.

pub mod deletes;
pub mod live;
pub mod manifests;
pub mod names;
pub mod scan;
pub mod writer;
