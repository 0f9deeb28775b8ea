//! What the sink asks of a catalog.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use iceberg::{
    TableRequirement, TableUpdate,
    spec::{FormatVersion, Schema, TableMetadata, UnboundPartitionSpec},
};
use tailrace_core::{fault::Result, finding::Finding, table::TableName};

use crate::storage::Storage;

/// One version of a table.
#[derive(Clone)]
pub struct Table {
    pub name: TableName,
    pub metadata: Arc<TableMetadata>,
    /// The URL of the file that holds the metadata.
    pub metadata_url: String,
    /// Reaches the table's files, for as long as it is kept.
    pub storage: Storage,
}

/// A table that is yet to be made. The catalog may give its fields other ids.
pub struct NewTable {
    pub schema: Schema,
    pub spec: UnboundPartitionSpec,
    pub properties: HashMap<String, String>,
    pub format: FormatVersion,
}

/// A REST catalog, or the warehouse itself. Its faults name the field of the spec or the table, and
/// the remedy.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// Checks that it answers and accepts the job, and changes no table.
    async fn inspect(&self) -> Result<Vec<Finding>>;

    /// Fails if a table can have no such name.
    fn vet(&self, name: &TableName) -> Result<()>;

    /// The newest version.
    async fn load(&self, name: &TableName) -> Result<Option<Table>>;

    /// Makes the table and its namespace. If someone else has just done so, it returns theirs.
    async fn create(&self, name: &TableName, table: NewTable) -> Result<Table>;

    /// Applies the updates in one step, and returns the new version. `None` means that the table may
    /// have changed since `base`. After that or a fault, only the table can show whether they were applied.
    async fn commit(
        &self,
        base: &Table,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Option<Table>>;

    /// Finishes what a commit that was cut short left undone, and removes the job's own metadata files
    /// that the table's log no longer lists and that were written before this time.
    async fn tidy(&self, _table: &Table, _before_ms: i64) -> Result<()> {
        Ok(())
    }
}
