//! The Apache Iceberg sink: Parquet files, with position deletes or deletion vectors.
//!
//! The engine decides what each commit holds, and sees to it that none is made twice. This crate
//! turns one into files and metadata.
//!
//! | Modules | Job |
//! |---|---|
//! | `columns` | Types and values in Iceberg's forms, and how a schema follows a target |
//! | `files` | Reads and writes data files, deletes and manifests |
//! | `version`, `ledger` | A table's next version, and what it records of the job |
//! | `draft`, `net`, `lookup`, `loader` | Turn changes and snapshots into such a version |
//! | `upkeep` | Compaction, expiry, and the removal of files |
//! | `catalog`, `storage` | A REST catalog or none; S3 or a folder |

mod catalog;
mod columns;
mod draft;
mod files;
mod ledger;
mod loader;
mod lookup;
mod net;
mod partitions;
mod reader;
mod refs;
mod rules;
mod shape;
mod sink;
mod storage;
#[cfg(test)]
mod tests;
mod upkeep;
mod version;
mod warehouse;

use std::sync::Arc;

use tailrace_core::{secrets::Secrets, sink::Sink};
use tailrace_crds::spec::CdcJobSpec;

pub fn sink(spec: &CdcJobSpec, secrets: &Secrets) -> Option<Arc<dyn Sink>> {
    let settings = spec.sink.iceberg.as_ref()?;
    Some(Arc::new(sink::IcebergSink::new(settings, secrets)))
}
