//! What the engine asks of a *lake*: a sink whose tables are files, which change by one conditional
//! commit at a time. The engine's `lake` module has the protocol.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{
    change::Change, counter::Era, ddl::DdlAction, fault::Result, row::Row, table::TableName,
    target::Target,
};

/// Its [`Sink::apply_ddl`](crate::sink::Sink::apply_ddl) only makes missing tables, and refuses
/// those that do not suit. All else reaches a table through a [`Draft`].
#[async_trait]
pub trait Lake: Send + Sync {
    /// Writes rows of a snapshot to files that no reader sees. `era` is that of the last checkpoint.
    async fn loader(&self, target: &Arc<Target>, era: Era) -> Result<Box<dyn Loader>>;

    /// Begins the table's next commit. `None` if there is no such table.
    async fn draft(&self, table: &TableName) -> Result<Option<Box<dyn Draft>>>;

    /// Rewrites a bounded part of the table's files, with the same rows. Returns how many it replaced.
    async fn compact(&self, table: &TableName) -> Result<u64>;

    /// The same once the job has completed, when the table is only to be read.
    async fn settle(&self, table: &TableName) -> Result<u64> {
        self.compact(table).await
    }

    /// Lets go of old versions and needless files. It may run beside commits, and after a later epoch
    /// has begun. What loaders wrote before `idle_since` has been committed or given up.
    async fn tend(&self, table: &TableName, idle_since: Option<Era>) -> Result<()>;

    /// For a job that will never run again: removes the files that it never committed.
    async fn abandon(&self, table: &TableName, era: Era) -> Result<()>;
}

/// Writes the files of one chunk of a snapshot.
#[async_trait]
pub trait Loader: Send {
    /// Returns the rows that only a [`Draft`] can write.
    async fn load(&mut self, rows: Vec<Row>) -> Result<Vec<Row>>;

    /// Returns what [`Draft::add`] needs to find the files.
    async fn finish(self: Box<Self>) -> Result<Vec<u8>>;
}

/// The next version of a table. Nothing shows until it commits. A fault with the reason
/// `TargetMisfit`, or that names a table of the source, says that these changes can never be made.
#[async_trait]
pub trait Draft: Send {
    /// Of the version that it began with.
    async fn standing(&mut self) -> Result<Standing>;

    /// Likewise.
    async fn has_rows(&mut self) -> Result<bool>;

    /// A `Replace` has one aside, whose files and changes follow.
    async fn alter(&mut self, action: &DdlAction) -> Result<()>;

    /// Adds a loader's rows. Each replaces any that has its key, unless the target guards its keys.
    async fn add(&mut self, target: &Arc<Target>, files: &[u8]) -> Result<()>;

    /// An earlier image may have its key alone.
    async fn write(&mut self, target: &Arc<Target>, changes: Vec<Change>) -> Result<()>;

    /// Commits with the label, in one step, and only onto the version that it began with. After a
    /// fault, the commit may have landed, or may yet.
    async fn commit(self: Box<Self>, label: &Label) -> Result<Landing>;
}

/// Names one commit of a job to a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    pub lineage: String,
    /// Of the checkpoint that lists it.
    pub era: Era,
}

/// What a commit says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub mark: Mark,
    /// The job's last commit to the table, unless it takes the table as it finds it.
    pub previous: Option<Mark>,
    /// People have been told to delete some of the table's rows, so [`Drift::Written`] is no fault.
    pub allows_edits: bool,
    /// The table had no rows when the job took it on, and must still have none.
    pub needs_empty_table: bool,
    /// The source's position, as its users write it.
    pub position: String,
    /// In a shared target: the tables of the source that stand at an earlier one.
    pub behind: Vec<TableName>,
}

/// What a table says of the last commit that a job made to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub mark: Option<Mark>,
    pub drift: Drift,
}

/// What others have done to a table since that commit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Drift {
    /// At most, they have moved its rows to other files.
    #[default]
    None,
    /// They have written or deleted rows, in snapshots that follow on from it. This is the id of one.
    Written(i64),
    /// They have changed rows or columns in any other way. The text completes "someone else has".
    Changed(String),
    /// It has been rolled back, or its history no longer tells.
    Unknown,
}

/// What came of a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    Committed,
    /// It would have changed nothing, so none was made. Never so for a label with no previous mark.
    Needless,
    /// The table has moved on, perhaps by this very commit.
    Overtaken,
}

/// A part of a commit to come, which a writer has put in the checkpoint store.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Staged {
    pub source: TableName,
    /// The target, or its aside.
    pub table: TableName,
    pub blob: String,
}
