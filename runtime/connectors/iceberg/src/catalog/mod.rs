//! Where a table's current metadata is found, and how it is replaced by the next.

mod client;
mod contract;
mod endpoint;
mod folder;
mod names;
mod requests;
mod rest;
mod token;
mod versions;

use std::sync::Arc;

use tailrace_core::secrets::Secrets;
use tailrace_crds::iceberg::IcebergSink;

pub use self::contract::{Catalog, NewTable, Table};
use self::{folder::Folder, rest::Rest};

/// It reads no secret and reaches no server until it is used.
pub fn open(spec: &IcebergSink, secrets: &Secrets) -> Arc<dyn Catalog> {
    match &spec.catalog {
        Some(catalog) => Arc::new(Rest::new(spec, catalog, secrets)),
        None => Arc::new(Folder::new(spec, secrets)),
    }
}
