//! What fencing and DDL need of a connection.

use async_trait::async_trait;
use tailrace_core::{
    ddl::{Ddl, DdlOutcome},
    fault::Result,
    sink::{Branch, Committer, FencingToken, Ledger},
    table::{TableDef, TableName},
    target::Target,
};

/// What becomes of a prepared branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Commit,
    Rollback,
}

impl Resolution {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Commit => "COMMIT",
            Self::Rollback => "ROLLBACK",
        }
    }
}

/// A connection that may write for one epoch.
#[async_trait]
pub trait Session: Committer {
    fn token(&self) -> &FencingToken;

    /// Makes this session one that a later epoch can find and end.
    async fn make_known(&mut self) -> Result<()>;

    /// Creates the ledger's tables if they are missing, and raises the job's epoch to the token's.
    /// It lowers none, and leaves the record of another lineage alone.
    async fn raise_epoch(&mut self) -> Result<()>;

    /// Whether the job's record has the token's lineage and epoch.
    async fn is_current(&mut self) -> Result<bool>;

    /// Tells the job's older sessions to end. Returns whether there were any.
    async fn end_older_sessions(&mut self) -> Result<bool>;

    /// The job's prepared branches. Unless some are `expected`, an account that may not list them
    /// has none.
    async fn prepared_branches(&mut self, expected: bool) -> Result<Vec<Branch>>;

    async fn end_branch(&mut self, branch: Branch, resolution: Resolution) -> Result<()>;

    /// All that it returns is durable.
    async fn read_ledger(&mut self) -> Result<Ledger>;

    /// Removes the job's row from the table `progress`, if there is one that it may write.
    async fn withdraw_progress(&mut self) -> Result<()>;

    /// Whether the action records that it ran, so that [`Self::run_ddl`] can tell for itself.
    fn leaves_witness(&self, _: &Ddl) -> bool {
        false
    }

    async fn has_table(&mut self, name: &TableName) -> Result<bool>;

    /// Whether the target's table in the sink has a column of each name.
    async fn has_columns(&mut self, target: &Target, names: &[&str]) -> Result<bool>;

    /// That table's definition, from a sink that runs the source's own statements.
    async fn sink_definition(&mut self, _: &Target) -> Result<Option<TableDef>> {
        Ok(None)
    }

    /// An ALTER or a RENAME must take effect whole or not at all.
    async fn run_ddl(&mut self, ddl: &Ddl) -> Result<DdlOutcome>;

    /// Follows DDL that this attempt or an earlier one applied.
    async fn finish_ddl(&mut self, _: &Ddl, _: &mut DdlOutcome) -> Result<()> {
        Ok(())
    }
}
