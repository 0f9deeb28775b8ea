//! Reads tables for their snapshot, in the value model that the binlog uses.
//!
//! Only the source can order its own keys, so chunk bounds are keys that it returned, and go back
//! to it as literals. A read of the source gives way to DDL that waits for it.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use mysql_async::{Conn, prelude::Queryable};
use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result, Side},
    lookout::{Alarm, Lookout},
    position::Position,
    row::{Row, RowBuilder},
    snapshot::{Checksum, KeyRange, RowBatcher, SnapshotReader},
    table::TableName,
    target::Target,
};
use tokio::{sync::mpsc, time::sleep};

use super::{
    exact::{self, Readers},
    landmark::{self, Marker},
    origin::Origin,
    select,
};
use crate::sql;

const MOST_ROWS_IN_A_CHUNK: u64 = 1_000_000;

/// One connection that reads tables, a chunk at a time or from one consistent snapshot.
pub struct TableReader {
    origin: Arc<Origin>,
    conn: Conn,
    consistent: Option<ConsistentSnapshot>,
    /// That of the consistent snapshot.
    lookout: Lookout,
    /// The average size of a row, by the target's id.
    row_bytes: HashMap<u64, u64>,
    marker: Marker,
    /// A connection cannot outlast its server's history, so one look is enough.
    is_confirmed: bool,
}

/// The transaction that the reader's connection has open.
struct ConsistentSnapshot {
    /// A table with no transactions stays still only while this connection has it locked.
    lock: Option<Conn>,
}

#[async_trait]
impl SnapshotReader for TableReader {
    async fn await_visible(&mut self, table: &TableName, position: &Position) -> Result<()> {
        exact::await_visible(&self.origin, &mut self.conn, table, position).await
    }

    async fn confirm(&mut self, since: &Position) -> Result<()> {
        if !self.is_confirmed {
            landmark::confirm(&self.origin, &mut self.conn, since).await?;
            self.is_confirmed = true;
        }
        Ok(())
    }

    async fn split(
        &mut self,
        target: &Target,
        after: Option<&Row>,
        bytes: u64,
    ) -> Result<Option<Row>> {
        let key = select::cutting_columns(target);
        if key.is_empty() {
            return Ok(None);
        }
        let rows = (bytes / self.average_row_bytes(target).await?).clamp(1, MOST_ROWS_IN_A_CHUNK);
        let skipped = rows - 1;
        let rest = KeyRange {
            after: after.cloned(),
            through: None,
        };
        let mut query = select::query(&key, target, &rest, self.origin.dialect.mariadb)?;
        let order = sql::names(key.iter().map(|column| &column.name));
        sql::put(&mut query, &format!(" ORDER BY {order} LIMIT {skipped}, 1"));
        let found = self.conn.query_first::<mysql_async::Row, _>(query).await;
        let Some(last) = found.map_err(|error| self.origin.server.fault(error))? else {
            return Ok(None);
        };
        let bound = select::read_row(&key, &last, &mut RowBuilder::default());
        Ok(Some(bound.ok_or_else(|| unreadable(target))?))
    }

    async fn begin_consistent(&mut self, targets: &[Arc<Target>]) -> Result<Position> {
        let tables: Vec<&TableName> = targets.iter().map(|target| &target.source).collect();
        let keeps_lock = targets.iter().any(|target| target.def.non_transactional);
        let mut readers = vec![self.conn.id()];
        let mut snapshot = ConsistentSnapshot { lock: None };
        let mut found = None;
        if !keeps_lock {
            found = exact::begin_unlocked(&self.origin, &mut self.conn, &tables).await?;
        }
        let position = match found {
            Some(position) => position,
            None => {
                let may_wait = if keeps_lock {
                    Readers::MayNotWait
                } else {
                    Readers::MayWait
                };
                let mut lock = exact::lock_tables(&self.origin, &tables, may_wait).await?;
                self.origin.run(&mut self.conn, exact::BEGIN).await?;
                // Writers are waiting, so the landmark is left to `finish`, whose position covers this one.
                let position = self.origin.head(&mut lock).await?;
                // Either statement also shows that the lock was still held when the position was taken.
                if keeps_lock {
                    self.origin.run(&mut lock, "DO 0").await?;
                    readers.push(lock.id());
                    snapshot.lock = Some(lock);
                } else {
                    self.origin.run(&mut lock, "UNLOCK TABLES").await?;
                }
                position
            }
        };
        self.consistent = Some(snapshot);
        self.lookout = self.keep_lookout(&tables, readers);
        Ok(position)
    }

    async fn read(
        &mut self,
        target: &Target,
        range: &KeyRange,
        batches: mpsc::Sender<Vec<Row>>,
    ) -> Result<()> {
        if self.consistent.is_some() {
            let outcome = self.read_range(target, range, batches).await;
            return self.lookout.explain(outcome);
        }
        let lookout = self.keep_lookout(&[&target.source], vec![self.conn.id()]);
        lookout.explain(self.read_range(target, range, batches).await)
    }

    async fn checksum(&mut self, target: &Target, range: &KeyRange) -> Result<Option<Checksum>> {
        // Only the connection that has it locked reads such a table as of the snapshot.
        if matches!(self.consistent, Some(ConsistentSnapshot { lock: Some(_) })) {
            return Ok(None);
        }
        let query = select::checksum(target, range, self.origin.dialect.mariadb)?;
        let found = self.conn.query_first::<(u64, String), _>(query).await;
        let found = found.map_err(|error| self.origin.server.fault(error).about(&target.source));
        Ok(self
            .lookout
            .explain(found)?
            .map(|(rows, sum)| Checksum { rows, sum }))
    }

    async fn finish(&mut self) -> Result<Position> {
        if let Some(snapshot) = self.consistent.take() {
            let lookout = std::mem::take(&mut self.lookout);
            if let Some(mut lock) = snapshot.lock {
                lookout.explain(self.origin.run(&mut lock, "UNLOCK TABLES").await)?;
            }
            lookout.explain(self.origin.run(&mut self.conn, "COMMIT").await)?;
        }
        self.marker.head(&self.origin, &mut self.conn).await
    }
}

impl TableReader {
    pub async fn new(origin: Arc<Origin>, mut conn: Conn) -> Result<Self> {
        let time_limit = if origin.dialect.mariadb {
            "max_statement_time"
        } else {
            "max_execution_time"
        };
        let setup = format!(
            "SET {}, character_set_results = binary, {time_limit} = 0, sql_big_selects = 1; SET \
             SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
            sql::BINARY_CLIENT
        );
        origin.run(&mut conn, &setup).await?;
        Ok(Self {
            origin,
            conn,
            consistent: None,
            lookout: Lookout::default(),
            row_bytes: HashMap::new(),
            marker: Marker::default(),
            is_confirmed: false,
        })
    }

    /// `readers` are the ids of the connections that read the tables.
    fn keep_lookout(&self, tables: &[&TableName], readers: Vec<u32>) -> Lookout {
        if self.origin.server.side != Side::Source {
            return Lookout::default();
        }
        let (origin, probe) = (self.origin.clone(), exact::touching(tables));
        Lookout::keep(move |alarm| give_way(origin.clone(), probe.clone(), readers.clone(), alarm))
    }

    async fn read_range(
        &mut self,
        target: &Target,
        range: &KeyRange,
        batches: mpsc::Sender<Vec<Row>>,
    ) -> Result<()> {
        let fault = |error| self.origin.server.fault(error).about(&target.source);
        let conn = match &mut self.consistent {
            // A writer that waits for the lock would keep any other session from the table.
            Some(ConsistentSnapshot { lock: Some(lock) }) if target.def.non_transactional => {
                let setup = format!("SET {}, character_set_results = binary", sql::BINARY_CLIENT);
                lock.query_drop(setup).await.map_err(fault)?;
                lock
            }
            _ => &mut self.conn,
        };
        let columns: Vec<_> = target.def.columns.iter().collect();
        let query = select::query(&columns, target, range, self.origin.dialect.mariadb)?;
        let mut result = conn.query_iter(query).await.map_err(fault)?;
        let mut builder = RowBuilder::default();
        let mut batcher = RowBatcher::new(batches);
        while let Some(row) = result.next().await.map_err(fault)? {
            let Some(row) = select::read_row(&columns, &row, &mut builder) else {
                return Err(unreadable(target));
            };
            batcher.push(row).await?;
        }
        batcher.finish().await
    }

    /// From a sample that is taken once. It is at least 1.
    async fn average_row_bytes(&mut self, target: &Target) -> Result<u64> {
        if let Some(&bytes) = self.row_bytes.get(&target.id) {
            return Ok(bytes);
        }
        let lengths: Vec<_> = target
            .def
            .columns
            .iter()
            .map(|column| format!("8 + IFNULL(LENGTH({}), 0)", sql::name(&column.name)))
            .collect();
        let query = format!(
            "SELECT CEIL(AVG(n)) FROM (SELECT {} n FROM {} LIMIT 200) sample",
            lengths.join(" + "),
            sql::table(&target.source)
        );
        let average: Vec<Option<u64>> = self.origin.query(&mut self.conn, &query).await?;
        let bytes = average.into_iter().flatten().next().unwrap_or(1).max(1);
        self.row_bytes.insert(target.id, bytes);
        Ok(bytes)
    }
}

/// Ends the readers once the probe has had to queue, as the application's queries then do.
async fn give_way(
    origin: Arc<Origin>,
    probe: String,
    readers: Vec<u32>,
    alarm: Alarm,
) -> Result<()> {
    let mut conn = origin.server.connect("lock_wait_timeout = 1").await?;
    while exact::try_lock(&origin, &mut conn, &probe).await? {
        sleep(Lookout::EVERY).await;
    }
    alarm.raise();
    for id in readers {
        origin.run(&mut conn, &format!("KILL {id}")).await?;
    }
    Ok(())
}

fn unreadable(target: &Target) -> Fault {
    let message = format!(
        "a row of {} does not fit the table's definition, which may just have changed",
        target.source
    );
    Fault::new(Remedy::Rejected, Reason::SourceError, message)
}
