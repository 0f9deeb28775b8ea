//! Reads tables for their snapshot, in the value model that the binlog uses.
//!
//! Only the source can order its own keys, so chunk bounds are integers or keys that it returned, and go
//! back to it as literals. A read of the source gives way to DDL that waits for it, and the server
//! ends it if the job cannot (`guard.rs`).

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result, Side},
    lookout::{Alarm, Lookout},
    position::Position,
    row::{Row, RowBuilder, Value},
    snapshot::{Checksum, KeyRange, RowBatcher, SnapshotReader},
    table::{DataType, TableName},
    target::Target,
};
use tokio::{sync::mpsc, time::sleep};

use super::{
    exact::{self, Readers},
    guard::Guarded,
    landmark::{self, Marker},
    origin::Origin,
    select,
    sessions::Sessions,
};
use crate::{
    connection::{Conn, Patience},
    sql,
};

const MOST_ROWS_IN_A_CHUNK: u64 = 1_000_000;
/// A run of integers is a chunk if the table has more than half of its last so many.
const SAMPLED_KEYS: u64 = 1000;

/// One connection that reads tables, a chunk at a time or from one consistent snapshot.
pub struct TableReader {
    origin: Arc<Origin>,
    sessions: Arc<Sessions>,
    conn: Conn,
    _guarded: Option<Guarded>,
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
#[derive(Default)]
struct ConsistentSnapshot {
    /// A table with no transactions stays still only while this connection has it locked.
    lock: Option<Conn>,
    _lock_guarded: Option<Guarded>,
}

/// What a table has of the integers that begin at its next key.
enum Run {
    /// All of its other keys are among them.
    ToTheEnd,
    /// Enough to make a chunk.
    Through(Row),
    Sparse,
}

#[async_trait]
impl SnapshotReader for TableReader {
    async fn belong_to(&mut self, lineage: &str) -> Result<()> {
        self.sessions.belong_to(lineage);
        self.sessions.mark(&mut self.conn).await
    }

    async fn await_visible(&mut self, table: &TableName, position: &Position) -> Result<()> {
        exact::await_visible(
            &self.origin,
            &self.sessions,
            &mut self.conn,
            table,
            position,
        )
        .await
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
        if select::cutting_columns(target).is_empty() {
            return Ok(None);
        }
        let rows = (bytes / self.average_row_bytes(target).await?).clamp(1, MOST_ROWS_IN_A_CHUNK);
        let rest = KeyRange {
            after: after.cloned(),
            through: None,
        };
        if has_integer_key(target) && rows > 4 * SAMPLED_KEYS {
            match self.run_of_integers(target, &rest, rows).await? {
                Run::ToTheEnd => return Ok(None),
                Run::Through(last) => return Ok(Some(last)),
                Run::Sparse => {}
            }
        }
        self.key_in(target, &rest, rows - 1).await
    }

    async fn begin_consistent(&mut self, targets: &[Arc<Target>]) -> Result<Position> {
        let tables: Vec<&TableName> = targets.iter().map(|target| &target.source).collect();
        let keeps_lock = targets.iter().any(|target| target.def.non_transactional);
        let mut readers = vec![self.conn.id()];
        let mut snapshot = ConsistentSnapshot::default();
        let mut found = None;
        if !keeps_lock {
            let lookout = self.keep_lookout(&tables, readers.clone());
            let begun = exact::begin_unlocked(&self.origin, &mut self.conn, &tables).await;
            found = lookout.explain(begun)?;
        }
        let position = match found {
            Some(position) => position,
            None => {
                let may_wait = if keeps_lock {
                    Readers::MayNotWait
                } else {
                    Readers::MayWait
                };
                let mut lock =
                    exact::lock_tables(&self.origin, &self.sessions, &tables, may_wait).await?;
                let position = exact::begin_locked(&self.origin, &mut self.conn, &mut lock).await?;
                // Either request also shows that the lock was still held when the position was taken.
                if keeps_lock {
                    let guarded = self.sessions.guard(&mut lock).await?;
                    readers.push(lock.id());
                    snapshot = ConsistentSnapshot {
                        lock: Some(lock),
                        _lock_guarded: guarded,
                    };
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
        let lookout = self.lookout_of_its_own(target);
        let outcome = self.read_range(target, range, batches).await;
        self.explain(lookout, outcome)
    }

    async fn checksum(&mut self, target: &Target, range: &KeyRange) -> Result<Option<Checksum>> {
        // Only the connection that has it locked reads such a table as of the snapshot.
        if matches!(
            self.consistent,
            Some(ConsistentSnapshot { lock: Some(_), .. })
        ) {
            return Ok(None);
        }
        let query = select::checksum(target, range, self.origin.dialect.mariadb)?;
        let lookout = self.lookout_of_its_own(target);
        let found = self.conn.query_first::<(u64, String), _>(query).await;
        let found = found.map_err(|error| self.origin.server.fault(error).about(&target.source));
        let found = self.explain(lookout, found)?;
        Ok(found.map(|(rows, sum)| Checksum { rows, sum }))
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
    pub async fn new(origin: Arc<Origin>, sessions: Arc<Sessions>, mut conn: Conn) -> Result<Self> {
        sessions.mark(&mut conn).await?;
        let guarded = sessions.guard(&mut conn).await?;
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
            sessions,
            conn,
            _guarded: guarded,
            consistent: None,
            lookout: Lookout::default(),
            row_bytes: HashMap::new(),
            marker: Marker::default(),
            is_confirmed: false,
        })
    }

    /// For one statement that reads the table. `None` within a consistent snapshot, which has one.
    fn lookout_of_its_own(&self, target: &Target) -> Option<Lookout> {
        if self.consistent.is_some() {
            return None;
        }
        Some(self.keep_lookout(&[&target.source], vec![self.conn.id()]))
    }

    fn explain<T>(&self, own: Option<Lookout>, outcome: Result<T>) -> Result<T> {
        own.as_ref().unwrap_or(&self.lookout).explain(outcome)
    }

    /// `readers` are the ids of the connections that read the tables.
    fn keep_lookout(&self, tables: &[&TableName], readers: Vec<u64>) -> Lookout {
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
            Some(ConsistentSnapshot {
                lock: Some(lock), ..
            }) if target.def.non_transactional => {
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

    /// A run of `length` integers holds at most that many rows, so it needs no scan to count them off.
    async fn run_of_integers(
        &mut self,
        target: &Target,
        rest: &KeyRange,
        length: u64,
    ) -> Result<Run> {
        let first = self.key_in(target, rest, 0).await?;
        let Some(Value::Int(first)) = first.as_ref().map(|key| key.get(0)) else {
            return Ok(Run::Sparse);
        };
        let last = (first + i128::from(length) - 1).min(u64::MAX.into());
        let key = |number| Row::from_iter([Value::Int(number)]);
        let beyond = KeyRange {
            after: Some(key(last)),
            through: None,
        };
        if self.key_in(target, &beyond, 0).await?.is_none() {
            return Ok(Run::ToTheEnd);
        }
        let sample = KeyRange {
            after: Some(key(last - i128::from(SAMPLED_KEYS))),
            through: Some(key(last)),
        };
        match self.key_in(target, &sample, SAMPLED_KEYS / 2).await? {
            Some(_) => Ok(Run::Through(key(last))),
            None => Ok(Run::Sparse),
        }
    }

    /// The key that follows so many others in the range.
    async fn key_in(
        &mut self,
        target: &Target,
        range: &KeyRange,
        skipped: u64,
    ) -> Result<Option<Row>> {
        let key = select::cutting_columns(target);
        let mut query = select::query(&key, target, range, self.origin.dialect.mariadb)?;
        let order = sql::names(key.iter().map(|column| &column.name));
        sql::put(&mut query, &format!(" ORDER BY {order} LIMIT {skipped}, 1"));
        let lookout = self.lookout_of_its_own(target);
        let found = self.conn.query_first::<mysql_async::Row, _>(query).await;
        let found = found.map_err(|error| self.origin.server.fault(error));
        let Some(last) = self.explain(lookout, found)? else {
            return Ok(None);
        };
        let bound = select::read_row(&key, &last, &mut RowBuilder::default());
        Ok(Some(bound.ok_or_else(|| unreadable(target))?))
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

fn has_integer_key(target: &Target) -> bool {
    let [column] = target.key[..] else {
        return false;
    };
    matches!(target.def.columns[column].data_type, DataType::Int { .. })
}

/// Ends the readers once the probe has had to queue, as the application's queries then do.
async fn give_way(
    origin: Arc<Origin>,
    probe: String,
    readers: Vec<u64>,
    alarm: Alarm,
) -> Result<()> {
    let mut conn = origin
        .server
        .connect_with(Patience::Short, "lock_wait_timeout = 1")
        .await?;
    while exact::try_lock(&origin, &mut conn, &probe).await? {
        sleep(Lookout::EVERY).await;
    }
    alarm.raise();
    for id in readers {
        let killed = conn.kill(id).await;
        killed.map_err(|error| origin.server.fault(error))?;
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
