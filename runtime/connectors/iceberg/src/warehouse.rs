//! What all work on a job's tables shares.

use std::{sync::Arc, time::Duration};

use iceberg::spec::FormatVersion;
use tailrace_core::{
    fault::{Fault, Result},
    secrets::Secrets,
    table::TableName,
    target::Target,
};
use tailrace_crds::iceberg::IcebergSink;

use crate::{
    catalog::{self, Catalog, Table},
    files::manifests::Cache,
    ledger,
    rules::Rules,
    shape::Shape,
};

/// The catalog, and the job's settings.
pub struct Warehouse {
    pub catalog: Arc<dyn Catalog>,
    pub manifests: Cache,
    /// An error matters only to those who write.
    pub rules: Result<Rules>,
    pub format: FormatVersion,
    pub retention: Duration,
    pub commit_interval: Duration,
}

impl Warehouse {
    pub fn new(settings: &IcebergSink, secrets: &Secrets) -> Self {
        Self {
            catalog: catalog::open(settings, secrets),
            manifests: Cache::default(),
            rules: Rules::new(&settings.tables),
            format: match settings.format_version {
                3 => FormatVersion::V3,
                _ => FormatVersion::V2,
            },
            // A spec that has been validated has both.
            retention: settings.snapshot_retention.get().unwrap_or(Duration::MAX),
            commit_interval: settings.commit_interval.get().unwrap_or_default(),
        }
    }

    pub async fn load(&self, name: &TableName) -> Result<Option<Table>> {
        let table = self.catalog.load(name).await?;
        if let Some(table) = &table {
            ledger::require_known_format(name, &table.metadata)?;
        }
        Ok(table)
    }

    pub async fn require(&self, target: &Target) -> Result<Table> {
        let table = self.load(&target.name).await?;
        table.ok_or_else(|| Fault::target_missing(&target.name, &target.source))
    }

    pub fn rules(&self) -> Result<&Rules> {
        self.rules.as_ref().map_err(Clone::clone)
    }

    pub fn shape(&self, table: &Table) -> Result<Shape> {
        Shape::new(table, self.rules()?.of(&table.name))
    }
}
