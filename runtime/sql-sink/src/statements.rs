//! What writing rows needs of a connection.

use std::sync::Arc;

use async_trait::async_trait;
use tailrace_core::{
    change::Change,
    fault::{Fault, Result},
    row::Row,
    sink::{BatchRecord, Branch, ChunkRecord, FencingToken, LaneRecord},
    target::Target,
};

/// A target, once its table in the sink has been looked up.
pub struct Table {
    /// The target in the sink's dialect, under the same id. Statements are given this one.
    pub target: Arc<Target>,
    /// For each of the target's columns. The sink may lack one, or generate it.
    pub is_written: Vec<bool>,
    /// The table has columns that the source lacks, whose values go with any row that is deleted.
    pub has_own_columns: bool,
    /// It has constraints between rows that no definition shows, such as a partial unique index.
    pub has_opaque_keys: bool,
}

/// What an insert does if its row meets another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnConflict {
    Fail,
    /// Writes over the row with its key, and deletes none, since that could cascade.
    Update,
    /// Takes the place of every row that has its key or one of its unique values.
    Displace,
}

/// What came of [`Statements::bulk_insert`].
pub enum BulkInsert {
    Inserted,
    /// A row met another, so not all were inserted. The transaction can go on.
    Duplicate(Fault),
}

/// The ledger entry that commits with a transaction.
pub enum Record {
    Lane(LaneRecord),
    Batch(BatchRecord),
    Chunk(ChunkRecord),
}

/// One connection's SQL for rows. Statements run in the order given, and may wait in a queue until
/// [`Self::flush`] or [`Self::commit`], which then fail for them.
#[async_trait]
pub trait Statements: Send {
    fn token(&self) -> &FencingToken;

    /// Fails if the table cannot take the target's rows. It comes once for each target.
    async fn look_up(&mut self, target: &Arc<Target>) -> Result<Table>;

    /// Replaces the values that the sink has no form for, where the spec says how.
    fn replace_unfit(&self, _: &Target, _: &mut Row) -> Result<()> {
        Ok(())
    }

    async fn begin(&mut self, branch: Option<Branch>) -> Result<()>;

    /// Each row has at least its key, and need not exist.
    fn delete(&mut self, target: &Target, rows: &[Row]) -> Result<()>;

    /// For a table with no key. For each of these whole rows it deletes one that is the same in
    /// every bit, all in a pass or two over the table. One that is missing is a fault, unless
    /// `may_be_missing`.
    async fn delete_alike(
        &mut self,
        target: &Target,
        rows: &[Row],
        may_be_missing: bool,
    ) -> Result<()>;

    /// Not by TRUNCATE, which would commit, or show an empty table to a reader's older snapshot.
    fn delete_all(&mut self, target: &Target);

    /// Writes over the rows that have these keys, or inserts them. It fails if one meets another.
    fn overwrite(&mut self, target: &Target, rows: &[Row]) -> Result<()>;

    /// As [`OnConflict::Displace`], for rows that do not conflict with each other.
    fn upsert(&mut self, target: &Target, rows: &[Row]) -> Result<()>;

    /// The rows take effect one after another.
    fn insert(&mut self, target: &Target, rows: &[Row], on_conflict: OnConflict) -> Result<()>;

    /// Updates or deletes one row. With `cascades`, its children follow as they did in the source.
    async fn change(&mut self, target: &Target, change: &Change, cascades: bool) -> Result<()>;

    /// Inserts a snapshot's rows at once, in the fastest way that the server allows.
    async fn bulk_insert(&mut self, target: &Target, rows: &[Row]) -> Result<BulkInsert>;

    async fn flush(&mut self) -> Result<()>;

    async fn set_savepoint(&mut self) -> Result<()>;

    async fn release_savepoint(&mut self) -> Result<()>;

    /// Also drops what is queued.
    async fn roll_back_to_savepoint(&mut self) -> Result<()>;

    /// Undoes the whole transaction, and drops what is queued.
    async fn roll_back(&mut self) -> Result<()>;

    /// Commits, or prepares a branch. The statement that writes the record must also read the
    /// job's epoch, and under any other epoch than the token's nothing may commit. Nor may an
    /// ordered batch, unless the ledger is at the one before.
    async fn commit(&mut self, record: Option<Record>, branch: Option<Branch>) -> Result<()>;
}
