//! A snapshot starts however busy its table is, and keeps the application from nothing.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use tailrace_e2e::{
    database::Database,
    job::Job,
    mysql::{Flavor, GTIDS, MySql},
    workload::numbers,
};

use crate::{Lab, Suite, shop::under_traffic, tests, without_mariadb};

pub fn add(suite: &mut Suite) {
    for source in ["8.4", "mariadb"] {
        let name = format!("source_locks::{source}::an_open_transaction_delays_no_snapshot");
        suite.add_unless(without_mariadb(source), name, move |lab| {
            an_open_transaction_delays_no_snapshot(lab, source)
        });
    }
    for source in ["8.4", "pg-18"] {
        let name = format!("source_locks::{source}::a_long_read_gives_way_to_an_alter");
        suite.add(name, move |lab| {
            a_long_read_gives_way_to_an_alter(lab, source)
        });
    }
    tests!(suite: with_no_gtids_overlapping_transactions_delay_no_snapshot);
}

const TABLES: &str = "CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE keyless (n INT);
    CREATE TABLE child (id INT AUTO_INCREMENT PRIMARY KEY, n INT, FOREIGN KEY (n) REFERENCES parent (id) ON DELETE CASCADE);
    INSERT INTO parent VALUES (1)";

fn writes(schema: &str) -> String {
    format!(
        "BEGIN; INSERT INTO {schema}.keyless VALUES (1); INSERT INTO {schema}.child (n) VALUES (1)"
    )
}

/// No lock could be had while it is open.
fn an_open_transaction_delays_no_snapshot(lab: &Lab, source: &'static str) -> Result<()> {
    let source = if source == "mariadb" {
        MySql::source(Flavor::MariaDb, &[])?
    } else {
        MySql::source(Flavor::MySql84, &GTIDS)?
    };
    let sink = lab.server("sink")?;
    let mut job = lab.job(&source, &*sink, TABLES)?;
    let mut writer = source.connect()?;
    writer.run(&writes(&job.schema))?;
    job.start()?;
    job.until_snapshotted("keyless")?;
    job.until_snapshotted("child")?;
    writer.run("COMMIT")?;
    job.converge()
}

/// Each transaction begins before the last has ended, unless a lock keeps it waiting.
fn with_no_gtids_overlapping_transactions_delay_no_snapshot(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4-no-gtids")?, lab.server("sink")?);
    let mut job = lab.job(&*source, &*sink, TABLES)?;
    let statements = format!("{}; DO SLEEP(0.3); COMMIT", writes(&job.schema));
    let write = |_| source.run(&statements);
    under_traffic(write, |first| {
        first.advance_by(1)?;
        std::thread::sleep(Duration::from_millis(150));
        under_traffic(write, |second| {
            second.advance_by(1)?;
            job.start()?;
            job.until_snapshotted("keyless")?;
            job.until_snapshotted("child")
        })
    })?;
    job.converge()
}

/// At the first pace, the snapshot would take hours.
fn a_long_read_gives_way_to_an_alter(lab: &Lab, source: &'static str) -> Result<()> {
    let (source, sink) = (lab.database(source)?, lab.database("pg-sink-18")?);
    let setup = format!(
        "CREATE TABLE t (n INT, pad VARCHAR(200)); INSERT INTO t SELECT n, REPEAT('x', 200) FROM {}",
        numbers(100_000)
    );
    let mut job = lab.job(&*source, &*sink, &setup)?;
    if source.kind() == "postgres" {
        job.write("ALTER TABLE t REPLICA IDENTITY FULL")?;
    }
    job.spec["limits"] = json!({"sourceRowsPerSecond": 10});
    job.start()?;
    until_read(&mut job)?;
    let schema = job.schema.clone();
    std::thread::scope(|scope| {
        let alter = scope.spawn(|| source.within(&schema, "ALTER TABLE t ADD z INT"));
        let outcome = job.until("the ALTER", |_| {
            ensure!(alter.is_finished());
            Ok(())
        });
        job.kill();
        outcome.and(alter.join().map_err(|_| anyhow!("the ALTER panicked"))?)
    })?;
    job.spec["limits"] = json!({});
    job.start()?;
    job.until_sink_has(
        &format!("SELECT count(*), count(z) FROM {schema}.t"),
        "100000,0",
    )
}

/// Waits until the job holds the table's lock for a read.
fn until_read(job: &mut Job<'_, dyn Database, dyn Database>) -> Result<()> {
    let schema = &job.schema;
    let query = if job.source.kind() == "postgres" {
        format!(
            "SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE relation = '{schema}.t'::regclass AND now() - xact_start > '1s'"
        )
    } else {
        format!(
            "SELECT 1 FROM information_schema.processlist WHERE user = 'cdc' AND info LIKE '%{schema}%' AND time >= 1"
        )
    };
    job.until("the read", |job| {
        ensure!(!job.source.rows(&query)?.is_empty());
        Ok(())
    })
}
