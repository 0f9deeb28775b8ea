//! What a connector must supply to be a sink of rows by key.

use std::time::Duration;

use async_trait::async_trait;
use tailrace_core::{
    counter::Seal,
    ddl::{Aside, Mirroring},
    fault::{Fault, Reason, Result},
    row::{Row, Value},
    sink::{Defect, FencingToken, Registration},
    snapshot::RowBatcher,
    table::{Column, TableName},
    target::Target,
};

/// A server that keeps rows by key: what it can do, and how to reach it.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    const DIALECT: &'static str;
    const IGNORES_CASE: bool = false;
    /// Whether [`Session::fence`] leaves a record of the job.
    const REGISTERS: bool = false;
    /// How long a writer lets small batches gather.
    const PACE: Duration = Duration::ZERO;

    /// Whether the rows that are there can be given the new definition. By default, only where that
    /// asks nothing of them.
    fn follows(change: &Mirroring, target: &Target) -> bool {
        let is_untouched = |column: &Column| match change.origin(&column.name) {
            Some(old) => old.is_spelt_as(column),
            None => column
                .default_value()
                .is_some_and(|row| row.get(0) == Value::Null),
        };
        change.renamed.is_empty()
            && change.dropped.is_empty()
            && target.def.columns.iter().all(is_untouched)
    }

    /// The store's name for the table, or why it can have none.
    fn place(&self, name: &TableName) -> Result<String>;

    async fn connect(&self) -> Result<Box<dyn Session>>;
}

/// One connection to a store. Each call can be made twice with no harm.
///
/// A `place` is the name that [`Store::place`] gave a table.
#[async_trait]
pub trait Session: Send {
    /// Checks the server and the account.
    async fn inspect(&mut self, job: &str) -> Result<Option<Registration>>;

    /// For a store with no versions: bars the writers of earlier epochs.
    async fn fence(&mut self, _: &FencingToken) -> Result<()> {
        Ok(())
    }

    /// The highest mark that the store has of this job and lineage.
    async fn mark(&mut self, token: &FencingToken) -> Result<Option<Seal>>;

    /// The mark is as durable as the rows written before it, and no more. A lower one never
    /// replaces a higher.
    async fn set_mark(&mut self, token: &FencingToken, mark: Seal) -> Result<()>;

    /// Removes the mark, and whatever else the store keeps of the job itself.
    async fn erase(&mut self, token: &FencingToken) -> Result<()>;

    /// Those of the tables that are missing, or would no longer keep their rows right. It also
    /// removes the rows that lie beneath a table's floor.
    async fn audit(&mut self, _places: &[String]) -> Result<Vec<(String, Defect)>> {
        Ok(Vec::new())
    }

    /// From now on, this session may change nothing once a later epoch has begun.
    fn serve(&mut self, _: &FencingToken) {}

    async fn is_occupied(&mut self, place: &str) -> Result<bool>;

    /// Fails if the table exists and cannot be made to hold the target's rows.
    async fn review(&mut self, _place: &str, _: &Target) -> Result<()> {
        Ok(())
    }

    /// Comes before each DDL. Schema changes that earlier epochs have sent for the table then fail.
    async fn fence_table(&mut self, _place: &str) -> Result<()> {
        Ok(())
    }

    /// Creates the table if it is missing.
    async fn provide(&mut self, _place: &str, _: &Target) -> Result<()> {
        Ok(())
    }

    /// Adds to the table what the target's rows need, and never creates it. With `backfill`, it
    /// returns whether the rows that are there have got the defaults of new columns.
    async fn adapt(&mut self, place: &str, target: &Target, _backfill: bool) -> Result<bool> {
        self.review(place, target).await?;
        Ok(false)
    }

    /// For a change that the store follows.
    async fn mirror(&mut self, place: &str, target: &Target, _: &Mirroring) -> Result<()> {
        self.adapt(place, target, true).await?;
        Ok(())
    }

    /// Whether a first snapshot is better off with a new table. `own` are the columns that the job
    /// gave it.
    async fn is_outgrown(&mut self, place: &str, target: &Target, _own: &[String]) -> Result<bool> {
        match self.review(place, target).await {
            Ok(()) => Ok(false),
            Err(fault) if fault.reason == Reason::TargetMisfit => Ok(true),
            Err(fault) => Err(fault),
        }
    }

    /// The versions that the job has given so far are below `ceiling`, and those of later epochs
    /// are not.
    async fn empty(&mut self, place: &str, ceiling: u64) -> Result<()>;

    async fn remove(&mut self, place: &str, ceiling: u64) -> Result<()>;

    /// Makes ready for a snapshot that is written over the table's rows, or else beside a table that it
    /// has outgrown. Its rows have versions from `floor` on.
    async fn set_aside(&mut self, place: &str, aside: &Aside, _floor: u64) -> Result<()> {
        self.provide(place, &aside.target).await?;
        self.adapt(place, &aside.target, false).await?;
        Ok(())
    }

    /// Where the rows of that snapshot go.
    async fn place_of_aside(&mut self, place: &str, _aside: &TableName) -> Result<String> {
        Ok(place.to_owned())
    }

    /// Leaves the table with only the rows of that snapshot.
    async fn replace(&mut self, place: &str, aside: &Aside, floor: u64) -> Result<()>;

    /// Removes whatever was kept for that snapshot, apart from the table.
    async fn remove_aside(&mut self, _place: &str, _aside: &TableName) -> Result<()> {
        Ok(())
    }

    /// For a store in which a late row can land. A lower floor never replaces a higher.
    async fn set_floor(&mut self, _place: &str, _floor: u64) -> Result<()> {
        Ok(())
    }

    async fn put(&mut self, place: &str, target: &Target, rows: &[Row], version: u64)
    -> Result<()>;

    async fn delete(
        &mut self,
        place: &str,
        target: &Target,
        rows: &[Row],
        version: u64,
    ) -> Result<()>;

    /// Gives every row, as [`crate::cell::row`] makes it of the cells of the target's columns.
    async fn scan(&mut self, place: &str, target: &Target, rows: &mut RowBatcher) -> Result<()>;
}

/// Where a session keeps the fencing token that [`Session::serve`] gave it. One that only reads has
/// none.
#[derive(Default)]
pub struct SessionToken(Option<FencingToken>);

impl SessionToken {
    pub fn set(&mut self, token: &FencingToken) {
        self.0 = Some(token.clone());
    }

    pub fn get(&self) -> Result<&FencingToken> {
        self.0
            .as_ref()
            .ok_or_else(|| Fault::internal("a session with no fencing token was to write"))
    }
}
