//! A table's branches and tags.

use std::collections::BTreeMap;

use iceberg::spec::{SnapshotReference, TableMetadata};
use serde::Deserialize;
use tailrace_core::fault::{Fault, Result};

/// By name.
pub type Refs = BTreeMap<String, SnapshotReference>;

/// The library shows them only in the metadata's JSON.
pub fn of(metadata: &TableMetadata) -> Result<Refs> {
    #[derive(Deserialize)]
    struct Json {
        refs: Option<Refs>,
    }
    let json = serde_json::to_vec(metadata).map_err(Fault::internal)?;
    let Json { refs } = serde_json::from_slice(&json).map_err(Fault::internal)?;
    Ok(refs.unwrap_or_default())
}
