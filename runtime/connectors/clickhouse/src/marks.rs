//! The job's own rows in the table `<stateSchema>.marks`: its epoch, its mark, and its tables'
//! floors.
//!
//! Each number is its row's version, so the highest stays. Every insert of the job reads the epoch
//! in the same statement, and fails under a later one.

use std::{cmp::Ordering, time::Duration};

use tailrace_core::{
    counter::{Epoch, Seal},
    fault::{Fault, Reason, Remedy, Result},
    sink::FencingToken,
};

use crate::{client::Client, shape};

const VERSION: &str = "1";
const TABLE: &str = "marks";
const EPOCH: &str = "epoch";
pub const MARK: &str = "mark";
/// A table's name follows.
const FLOOR: &str = "floor ";

/// A replica gets so many pauses in which to catch up.
const PAUSES: usize = 20;
const PAUSE: Duration = Duration::from_millis(250);

/// The numbers in the job's rows.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Record {
    epoch: Option<Epoch>,
    pub mark: Option<Seal>,
}

impl Record {
    /// Each line is a row: its format, its name and its value.
    fn parse(lines: &str) -> Result<Self> {
        let corrupt = || {
            let message = "the job's mark in ClickHouse cannot be read; delete it";
            Fault::intervene(Reason::CorruptLedger, message)
        };
        let number = |text: &str| text.parse::<u64>().map_err(|_| corrupt());
        let mut record = Self::default();
        for line in lines.lines() {
            let words: Vec<&str> = line.split(' ').collect();
            match words[..] {
                [VERSION, EPOCH, value] => {
                    record.epoch = record.epoch.max(Some(Epoch(number(value)?)));
                }
                [VERSION, MARK, value] => record.mark = record.mark.max(Some(Seal(number(value)?))),
                [version, ..] if version != VERSION => {
                    let what = "the job's mark in ClickHouse";
                    return Err(Fault::newer_format(what, version, VERSION));
                }
                _ => return Err(corrupt()),
            }
        }
        Ok(record)
    }
}

pub fn floor_of(place: &str) -> String {
    format!("{FLOOR}{place}")
}

fn owned_by(token: &FencingToken) -> String {
    format!(
        "job = {} AND lineage = {}",
        shape::string(&token.job),
        shape::string(&token.lineage)
    )
}

impl Client {
    fn marks(&self) -> String {
        format!("{}.{TABLE}", shape::name(&self.state_schema))
    }

    /// Trouble with this table is not the fault of the rows that are being written.
    fn explain(&self, fault: Fault) -> Fault {
        let marks = self.marks();
        match fault.reason {
            Reason::AccessDenied => fault.about(format_args!(
                "the job needs CREATE DATABASE, CREATE TABLE, SELECT, INSERT and ALTER DELETE for \
                 {marks}, and SELECT on system.replicas if that table is replicated"
            )),
            Reason::TargetMissing => self.lost(),
            _ if fault.remedy == Remedy::Rejected => Fault {
                remedy: Remedy::Retry,
                ..fault
            }
            .about(marks),
            _ => fault,
        }
    }

    /// The next epoch makes the row anew, and then sees what has become of the mark.
    fn lost(&self) -> Fault {
        let message = format!("has lost the job's epoch in {}", self.marks());
        self.http.remote.fault(Remedy::Retry, message)
    }

    pub async fn review_marks(&self) -> Result<()> {
        let probe = format!("SELECT value FROM {} LIMIT 0", self.marks());
        self.rows(probe)
            .await
            .map_err(|fault| self.explain(fault))?;
        Ok(())
    }

    /// Or will be, once the table is made.
    async fn are_marks_replicated(&self) -> Result<bool> {
        let engines = self.engines(&self.state_schema, TABLE).await?;
        Ok(engines.is_replicated())
    }

    /// The flaw of a replicated table, unless the mark is replicated too. Another replica would not
    /// know the mark.
    pub async fn flaw_of_replicas(&self) -> Result<Option<String>> {
        if self.are_marks_replicated().await? {
            return Ok(None);
        }
        Ok(Some(format!(
            "is replicated, and the job's table {0}.marks is not; make {0} a Replicated database, \
             or make that table a ReplicatedReplacingMergeTree on every replica",
            self.state_schema
        )))
    }

    async fn read_marks(&self, query: String) -> Result<Vec<Vec<String>>> {
        match self.rows(query).await {
            Ok(Some(rows)) => Ok(rows),
            Ok(None) => Err(self.lost()),
            Err(fault) => Err(self.explain(fault)),
        }
    }

    /// The lag and the rows are read in one statement, since the next may reach another replica.
    async fn record(&self, token: &FencingToken) -> Result<Record> {
        let mut lag = "0".to_owned();
        if self.are_marks_replicated().await? {
            lag = format!(
                "SELECT count() FROM system.replicas WHERE database = {} AND table = '{TABLE}' \
                 AND (is_readonly OR log_pointer <= log_max_index OR inserts_in_queue > 0)",
                shape::string(&self.state_schema)
            );
        }
        let query = format!(
            "SELECT ({lag}), (SELECT arrayStringConcat(groupArray(concat(toString(format), ' ', \
             name, ' ', toString(value))), '\\n') FROM {} FINAL WHERE {} AND NOT startsWith(name, \
             '{FLOOR}')) SETTINGS select_sequential_consistency = 1, use_query_cache = 0",
            self.marks(),
            owned_by(token)
        );
        for _ in 0..PAUSES {
            let found = self.read_marks(query.clone()).await?.concat();
            let [lag, lines] = &found[..] else {
                return Err(self.http.remote.garbled());
            };
            if lag == "0" {
                return Record::parse(lines);
            }
            tokio::time::sleep(PAUSE).await;
        }
        let message = format!("has a replica of {} that lags", self.marks());
        Err(self.http.remote.fault(Remedy::Retry, message))
    }

    /// Fails unless the record is of this very epoch.
    pub async fn own_record(&self, token: &FencingToken) -> Result<Record> {
        let record = self.record(token).await?;
        match record.epoch.cmp(&Some(token.epoch)) {
            Ordering::Equal => Ok(record),
            Ordering::Greater => Err(Fault::fenced()),
            Ordering::Less => Err(self.lost()),
        }
    }

    /// Runs DDL, unless a later epoch has begun.
    pub async fn run_ddl(&self, statement: String) -> Result<()> {
        self.own_record(self.token.get()?).await?;
        self.run_on_replicas(statement).await
    }

    /// Runs an `INSERT ... SELECT` that has no `WHERE`, unless a later epoch has begun.
    pub async fn insert(&self, token: &FencingToken, mut statement: String) -> Result<()> {
        let epoch = format!(
            "SELECT max(value) FROM {} WHERE {} AND name = '{EPOCH}'",
            self.marks(),
            owned_by(token)
        );
        statement.push_str(&format!(" WHERE NOT throwIf(({epoch}) > {})", token.epoch));
        let Err(fault) = self.run(statement).await else {
            return Ok(());
        };
        // The error does not say which of the statement's two tables it is about.
        match self.own_record(token).await {
            Err(cause)
                if cause.remedy == Remedy::Fenced || fault.reason == Reason::TargetMissing =>
            {
                Err(cause)
            }
            _ => Err(fault),
        }
    }

    pub async fn raise(&self, token: &FencingToken, name: &str, value: u64) -> Result<()> {
        let statement = format!(
            "INSERT INTO {} (job, lineage, name, value, format) SELECT {}, {}, {}, {value}, \
             {VERSION}",
            self.marks(),
            shape::string(&token.job),
            shape::string(&token.lineage),
            shape::string(name)
        );
        match self.insert(token, statement).await {
            Err(fault) if fault.remedy != Remedy::Fenced => Err(self.explain(fault)),
            outcome => outcome,
        }
    }

    /// Each with its table.
    pub async fn floors(&self) -> Result<Vec<(String, u64)>> {
        let query = format!(
            "SELECT name, max(value) FROM {} WHERE {} AND startsWith(name, '{FLOOR}') GROUP BY \
             name",
            self.marks(),
            owned_by(self.token.get()?)
        );
        let mut floors = Vec::new();
        for row in self.read_marks(query).await? {
            if let [name, value] = &row[..]
                && let Some(place) = name.strip_prefix(FLOOR)
                && let Ok(floor) = value.parse::<u64>()
            {
                floors.push((place.to_owned(), floor));
            } else {
                return Err(self.http.remote.garbled());
            }
        }
        Ok(floors)
    }

    pub async fn forget_floor(&self, place: &str, floor: u64) -> Result<()> {
        let statement = format!(
            "ALTER TABLE {} DELETE WHERE {} AND name = {} AND value <= {floor} SETTINGS \
             mutations_sync = 0",
            self.marks(),
            owned_by(self.token.get()?),
            shape::string(&floor_of(place))
        );
        self.run(statement)
            .await
            .map_err(|fault| self.explain(fault))
    }

    /// Only what is absent is created, since even `IF NOT EXISTS` takes the right to create.
    async fn provide_marks(&self) -> Result<()> {
        let engines = self.engines(&self.state_schema, TABLE).await?;
        if engines.database.is_empty() {
            let database = shape::name(&self.state_schema);
            self.run(format!("CREATE DATABASE IF NOT EXISTS {database}"))
                .await?;
        }
        if engines.table.is_empty() {
            let create = format!(
                "CREATE TABLE IF NOT EXISTS {} (job String, lineage String, name String, value \
                 UInt64, format UInt32) ENGINE = {}(value) ORDER BY (job, lineage, name)",
                self.marks(),
                engines.for_new_table()
            );
            self.run_on_replicas(create).await?;
        }
        Ok(())
    }

    pub async fn raise_epoch(&self, token: &FencingToken) -> Result<()> {
        self.provide_marks()
            .await
            .map_err(|fault| self.explain(fault))?;
        self.raise(token, EPOCH, token.epoch.0).await
    }

    pub async fn remove_record(&self, token: &FencingToken) -> Result<()> {
        let statement = format!(
            "ALTER TABLE {} DELETE WHERE {}",
            self.marks(),
            owned_by(token)
        );
        self.run_on_replicas(statement)
            .await
            .map_err(|fault| self.explain(fault))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_version_1_open_and_newer_ones_are_refused() {
        let stored = Record::parse(include_str!("../fixtures/v1/clickhouse-mark"));
        assert_eq!(
            stored,
            Ok(Record {
                epoch: Some(Epoch(7)),
                mark: Some(Seal(58))
            })
        );
        assert_eq!(Record::parse(""), Ok(Record::default()));
        assert_eq!(
            Record::parse("2 mark 58").unwrap_err().reason,
            Reason::NewerFormat
        );
        assert_eq!(
            Record::parse("1 mark x").unwrap_err().reason,
            Reason::CorruptLedger
        );
    }
}
