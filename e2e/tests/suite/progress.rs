//! The table `progress`, which tells a reader of the sink how fresh its rows are.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{database::Database, job::Job};

use crate::{Lab, Suite};

type SqlJob<'a> = Job<'a, dyn Database, dyn Database>;

const TABLES: &str = "CREATE TABLE a (id INT PRIMARY KEY, n INT); CREATE TABLE b (id INT PRIMARY \
                      KEY, n INT); CREATE TABLE other (id INT PRIMARY KEY);
                      INSERT INTO a VALUES (1, 0), (2, 0); INSERT INTO b VALUES (1, 0)";

pub fn add(suite: &mut Suite) {
    for (source, sink) in [("8.4", "sink"), ("pg-18", "pg-sink-18")] {
        let name = format!("progress::{source}::a_report_can_wait_for_a_position");
        suite.add(name, move |lab: &Lab| {
            let (source, sink) = (lab.database(source)?, lab.database(sink)?);
            a_report_can_wait_for_a_position(lab.job(&*source, &*sink, TABLES)?)
        });
    }
}

/// The job's row, as what follows FROM.
fn own_row(job: &SqlJob<'_>) -> String {
    format!("tailrace.progress WHERE job = 'default/{}'", job.name)
}

/// Waits until the sink has all that the source has now, and gives the columns from that same read.
fn report(job: &mut SqlJob<'_>, columns: &str) -> Result<String> {
    let has_all = if job.source.kind() == "mysql" {
        let now = job.source.rows("SELECT @@gtid_executed")?.concat().concat();
        format!("GTID_SUBSET('{now}', position)")
    } else {
        let now = job
            .source
            .rows("SELECT pg_current_wal_lsn()")?
            .concat()
            .concat();
        format!("position::pg_lsn >= '{now}'")
    };
    let query = format!("SELECT {columns} FROM {} AND {has_all}", own_row(job));
    job.until("the position", |job| {
        let row = job.sink.rows(&query)?.concat();
        ensure!(!row.is_empty(), "not yet");
        Ok(row.join(" "))
    })
}

fn a_report_can_wait_for_a_position(mut job: SqlJob<'_>) -> Result<()> {
    let schema = job.schema.clone();
    job.spec["source"]["tables"] = json!([format!("{schema}.a"), format!("{schema}.b")]);
    job.spec["checkpoint"]["interval"] = "1h".into();
    job.start()?;
    job.until_sink_has(&format!("SELECT tables_behind FROM {}", own_row(&job)), "0")?;
    let sums = format!(
        "(SELECT SUM(n) FROM {schema}.a), (SELECT SUM(n) FROM {schema}.b), tables_behind, \
         names_behind"
    );
    for n in 1..=5 {
        job.write("BEGIN; UPDATE a SET n = n + 1; UPDATE b SET n = n + 1; COMMIT")?;
        let found = report(&mut job, &sums)?;
        ensure!(found == format!("{} {n} 0 []", 2 * n), "{found}");
    }
    job.write("INSERT INTO other VALUES (1)")?;
    let now = if job.sink.kind() == "mysql" {
        "UTC_TIMESTAMP(3)"
    } else {
        "now()"
    };
    let is_recent = format!(
        "CASE WHEN committed_at BETWEEN {now} - INTERVAL '10' MINUTE AND {now} THEN 'recent' END"
    );
    ensure!(report(&mut job, &is_recent)? == "recent");

    // Of the transaction that has the rejected row, the table gets nothing.
    job.spec["checkpoint"]["interval"] = "1s".into();
    job.start()?;
    let rule = format!("small_{schema}");
    job.sink.within(
        &schema,
        &format!("ALTER TABLE a ADD CONSTRAINT {rule} CHECK (n < 100)"),
    )?;
    job.write(
        "BEGIN; UPDATE a SET n = 6 WHERE id = 1; UPDATE a SET n = 100 WHERE id = 2;
         UPDATE b SET n = 6; COMMIT",
    )?;
    let found = report(&mut job, &sums)?;
    ensure!(found == format!("10 6 1 [\"{schema}.a\"]"), "{found}");
    job.sink
        .within(&schema, &format!("ALTER TABLE a DROP CONSTRAINT {rule}"))?;
    job.until_sink_has(
        &format!("SELECT {sums} FROM {}", own_row(&job)),
        "106,6,0,[]",
    )?;

    let rows = format!("SELECT COUNT(*) FROM {}", own_row(&job));
    for (delivery, count) in [
        ("TwoPhase", "0"),
        ("ExactlyOnce", "1"),
        ("AtLeastOnce", "0"),
        ("ExactlyOnce", "1"),
    ] {
        job.spec["sink"]["delivery"] = delivery.into();
        job.start()?;
        job.until_sink_has(&rows, count)?;
    }
    job.terminate()?;
    job.says("cleanup", 0, &[])?;
    ensure!(job.sink.rows(&rows)?.concat() == ["0"]);
    Ok(())
}
