//! What the engine asks of a source: its tables, snapshots of them, and its log of changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::{
    change::Change,
    fault::{Fault, Result},
    finding::Finding,
    position::{Landmark, Position, Span, Txn},
    schema_change::SchemaChange,
    snapshot::SnapshotReader,
    statement::Statement,
    table::{TableDef, TableName},
    target::Target,
};

/// A database whose changes can be captured. Each call opens the connections that it needs.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// Checks the server's settings and the account's privileges.
    async fn inspect(&self, job: &str) -> Result<SourceInfo>;

    /// Checks what snapshots of these tables take. With `takes_locks`, even some that have keys
    /// need a consistent one.
    async fn review(&self, targets: &[Target], takes_locks: bool) -> Result<Vec<Finding>>;

    /// The end of the log. Every transaction that a reader could see is in it.
    async fn head(&self) -> Result<Position>;

    /// Where a job starts that is to start now. The empty position is wherever the log is first
    /// followed from.
    fn beginning(&self, head: Position) -> Position {
        head
    }

    /// Every table outside the system's own schemas.
    async fn tables(&self) -> Result<Vec<TableName>>;

    /// The definitions as they are now, with `None` for what is not a table. Any DDL that they
    /// reflect is in a [`Source::head`] taken afterwards. For a follower, the log carries these
    /// tables from now on.
    async fn describe(
        &self,
        tables: &[TableName],
        follower: Option<Follower<'_>>,
    ) -> Result<Vec<Result<Option<Description>>>>;

    /// About how large the tables are, as far as the server tells without reading them.
    async fn sizes(&self, _tables: &[TableName]) -> Result<Sizes> {
        Ok(Sizes::new())
    }

    async fn locate(&self, start: &Start) -> Result<Position>;

    /// What is known about the definitions as of a position in the past, from the log since then.
    async fn history(&self, since: &Position) -> Result<History>;

    /// Fails unless the server has every transaction in `applied`, and they are the ones that its
    /// landmarks saw.
    async fn confirm(&self, applied: &Position, follower: Follower<'_>) -> Result<()>;

    /// For a source whose chunks carry no landmarks: whether it may have lost what it had beyond
    /// this position's.
    async fn may_have_lost_more(&self, _than: &Position) -> Result<bool> {
        Ok(false)
    }

    /// Whether another server has taken over since the position, which may lack later commits.
    async fn has_failed_over(&self, _since: &Position) -> Result<bool> {
        Ok(false)
    }

    /// Follows the log. Fails unless the server has all of `from`, and still logs all beyond it.
    /// With no follower, it disturbs no other reader and goes no further than the present end.
    async fn log(&self, from: &Position, follower: Option<Follower<'_>>) -> Result<Box<dyn Log>>;

    /// Keeps the job's log from `from` on, to be read later without disturbing the job.
    async fn bookmark(self: Arc<Self>, from: &Position, _: Follower<'_>) -> Result<Bookmark> {
        let from = from.clone();
        Ok(Box::pin(async move { self.log(&from, None).await }))
    }

    /// Answers the fault `SlotLost`: has the server keep its log for the job again, and returns the
    /// position from which it does, which covers `applied`. The changes in between cannot be had.
    /// Fails unless the server is known to have every commit in `applied`.
    async fn renew(&self, lost: Fault, _applied: &Position, _: Follower<'_>) -> Result<Position> {
        Err(lost)
    }

    /// As [`Log::outlook`], while the job cannot run.
    async fn outlook(&self, _: Follower<'_>) -> Result<Outlook> {
        Ok(Outlook::default())
    }

    /// The statements that an administrator has yet to run before these tables can be captured.
    async fn handover(&self, _tables: &[TableName]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Removes what the server keeps for the job, if anything, and says what that was.
    async fn release(&self, _: Follower<'_>) -> Result<Option<String>> {
        Ok(None)
    }

    /// For a reset: the job's next [`Source::log`] is to begin at the log's end.
    async fn start_over(&self, follower: Follower<'_>) -> Result<()> {
        self.release(follower).await.map(drop)
    }

    async fn snapshot_reader(&self) -> Result<Box<dyn SnapshotReader>>;

    fn parse_position(&self, text: &str, like: &Position) -> Result<Position, String>;

    /// It does no I/O.
    fn show_position(&self, position: &Position) -> String;
}

/// The job, as a source tells it from the other readers of its log.
#[derive(Clone, Copy)]
pub struct Follower<'a> {
    pub job: &'a str,
    pub lineage: &'a str,
}

/// Opens the log at a position that was set aside earlier.
pub type Bookmark = BoxFuture<'static, Result<Box<dyn Log>>>;

/// What a source says of itself when an epoch starts.
#[derive(Clone, Debug, Default)]
pub struct SourceInfo {
    /// Equal to the sink's if that takes the source's types and values as they are.
    pub dialect: &'static str,
    /// It gives the text of DDL, which a sink of its dialect can repeat.
    pub spells_ddl: bool,
    /// Equal to the sink's if both are one server.
    pub server: String,
    pub ignores_case: bool,
    pub system_schemas: &'static [&'static str],
    /// The log leaves columns out by default.
    pub partial_images: bool,
    /// A TRUNCATE commits together with the changes around it.
    pub truncates_in_transactions: bool,
    pub findings: Vec<Finding>,
}

/// A table as the source has it now, with what it takes to snapshot it.
#[derive(Clone, Debug)]
pub struct Description {
    pub def: Arc<TableDef>,
    pub create: Statement,
    pub estimated_rows: u64,
}

/// A server's estimate of a table, with no indexes but one that holds its rows.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub rows: u64,
    pub bytes: u64,
}

/// By table.
pub type Sizes = BTreeMap<TableName, Size>;

/// A place in the log for [`Source::locate`] to find.
pub enum Start {
    Earliest,
    Time { unix_ms: i64 },
}

/// What DDL has done since a position in the past.
#[derive(Default)]
pub struct History {
    /// The default collation of each schema whose default is known as of that position.
    pub schemas: BTreeMap<Arc<str>, String>,
    /// The tables that DDL has changed since, by the first thing that happened to each.
    pub changed: BTreeMap<TableName, FirstChange>,
    pub truncated: BTreeSet<TableName>,
}

/// The first DDL that a table met after a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstChange {
    /// It came into being, so the log holds all of it.
    Appeared,
    /// Its earlier definition is lost.
    Redefined,
}

/// The schema history: the table definitions as of the log's current position.
pub trait Definitions {
    fn captures(&self, name: &TableName) -> bool;

    /// Whether the table is known to exist, with a definition or without.
    fn lists(&self, name: &TableName) -> bool;

    /// `None` while the table waits for its snapshot or is stopped.
    fn definition(&self, name: &TableName) -> Option<&Arc<TableDef>>;

    fn schema_collation(&self, schema: &str) -> Option<&str>;

    /// The table that had this among its [`TableDef::parts`] when it last had a definition.
    fn table_with_part(&self, _part: u64) -> Option<&TableName> {
        None
    }

    /// Every table that has a definition.
    fn all(&self) -> Vec<(&TableName, &Arc<TableDef>)>;

    /// Changes whenever a table's listing or definition does.
    fn revision(&self) -> u64;

    /// Whether the sink works out generated columns itself, by the source's expressions.
    fn sink_generates(&self) -> bool {
        false
    }

    /// Whether changes are to say where in the log they were made.
    fn wants_stamps(&self) -> bool {
        false
    }

    /// Whether a schema change should come before a transaction rather than inside it, where it can.
    fn wants_whole_transactions(&self) -> bool {
        false
    }

    /// Whether the tables go to the same place, so that a change to one pauses the other too.
    fn share_a_target(&self, one: &TableName, other: &TableName) -> bool {
        one == other
    }
}

/// A source's log of changes, such as a binlog, a WAL or an oplog, read from some position on.
#[async_trait]
pub trait Log: Send {
    /// Waits until [`Log::next`] may have something. Cancelling it loses nothing.
    async fn wait(&mut self) -> Result<()>;

    /// Decodes with the definitions given, which must reflect every event returned so far.
    fn next(&mut self, definitions: &dyn Definitions) -> Result<Option<LogEvent>>;

    /// Where the last [`LogEvent::Commit`] ended, with the name of the log that it is in.
    fn landmark(&self) -> Option<(&Arc<str>, Landmark)> {
        None
    }

    /// A checkpoint has this position, so the source need not keep what is in it.
    fn acknowledge(&mut self, _: &Position) {}

    /// The tables that it cannot keep in order at the source, each with the cause.
    fn troubles(&self) -> Vec<(TableName, String)> {
        Vec::new()
    }

    fn outlook(&self) -> Outlook {
        Outlook::default()
    }
}

/// What the job costs its source, and what threatens its place in the log.
#[derive(Clone, Debug, Default)]
pub struct Outlook {
    /// How much of its log the source keeps for this job alone.
    pub retained_bytes: Option<u64>,
    /// How much more it is willing to keep, if there is a limit.
    pub spare_bytes: Option<u64>,
    /// Each keeps its wording for as long as it holds.
    pub warnings: Vec<String>,
}

/// What a [`Log`] gives. Only committed work appears, and rows and schema changes only between
/// `Begin` and `Commit`.
#[derive(Debug)]
pub enum LogEvent {
    Begin {
        txn: Txn,
        unix_ms: i64,
    },
    Rows {
        table: TableName,
        changes: Vec<Change>,
    },
    /// Rows of a captured table that has no definition.
    Undefined(TableName),
    Schema(SchemaChange),
    /// Also comes alone, when the position moves with no transaction.
    Commit(Span),
    /// The log has nothing more for now.
    Idle,
}
