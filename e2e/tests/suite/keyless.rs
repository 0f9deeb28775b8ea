//! Many changes to a table with no key take a few passes over it, not one each.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    database::Database,
    eventually,
    mysql::{Flavor, MySql},
    workload::numbers,
};

use crate::{Lab, Pair, Suite, tests};

const ROWS: u32 = 2000;
/// One for each changed row would be hundreds.
const MOST_PASSES: u32 = 20;

/// Each has rows that differ only in ways that an equality would miss, and rows that are the same.
const CHANGES: [&str; 3] = [
    "UPDATE k SET n = -n WHERE n % 5 = 0",
    "DELETE FROM k WHERE n % 7 = 0 AND ASCII(v) = 97",
    "UPDATE k SET v = NULL WHERE n % 3 = 0 AND LENGTH(v) = 2",
];

pub fn add(suite: &mut Suite) {
    tests!(suite:
        mysql_rows_of_every_type,
        postgres_rows_of_every_type,
        updates_that_the_sink_already_has_add_no_rows,
        the_sinks_own_columns_stay_with_their_rows,
        a_generated_value_that_the_log_leaves_out_stays,
    );
}

const TEN_ROWS: &str = "CREATE TABLE k (n INT); INSERT INTO k VALUES (0), (1), (2), (3), (4), (5), \
                        (6), (7), (8), (9)";

/// The sink was loaded from a dump that was taken after the job's start position.
fn updates_that_the_sink_already_has_add_no_rows(lab: &Lab) -> Result<()> {
    for sink in ["sink", "pg-sink-18"] {
        let (source, sink) = (lab.server("8.4")?, lab.database(sink)?);
        let job = lab.job(&*source, &*sink, TEN_ROWS)?;
        let start =
            json!({"mode": "Position", "position": source.value("SELECT @@gtid_executed")?});
        let mut job = job.with(json!({
            "source": {"startup": start},
            "sink": {"existingRows": "Keep"},
        }));
        job.start()?;
        job.settle()?;
        job.terminate()?;
        sink.within(
            &job.target,
            "INSERT INTO k VALUES (10), (11), (12), (13), (14), (5), (6)",
        )?;
        job.write("UPDATE k SET n = n + 10 WHERE n < 7; INSERT INTO k VALUES (99)")?;
        job.start()?;
        let rows = format!("SELECT n FROM {}.k ORDER BY n", job.target);
        job.until_sink_has(&rows, "10 11 12 13 14 15 16 99")?;
    }
    Ok(())
}

fn the_sinks_own_columns_stay_with_their_rows(lab: &Lab) -> Result<()> {
    for sink in ["sink", "pg-sink-18"] {
        let (source, sink) = (lab.database("8.4")?, lab.database(sink)?);
        let mut job = lab.job(&*source, &*sink, &format!("{TEN_ROWS}, (0)"))?;
        job.mirror_and_stop()?;
        sink.within(
            &job.target,
            "ALTER TABLE k ADD own INT; UPDATE k SET own = n",
        )?;
        job.write("DELETE FROM k WHERE n < 5 ORDER BY n DESC LIMIT 5; UPDATE k SET n = -n")?;
        job.start()?;
        let rows = format!("SELECT n, own FROM {}.k ORDER BY own", job.target);
        job.until_sink_has(&rows, "0,0 -5,5 -6,6 -7,7 -8,8 -9,9")?;
    }
    Ok(())
}

/// The sink stores the column as a plain one.
fn a_generated_value_that_the_log_leaves_out_stays(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database("sink")?);
    let table = "CREATE TABLE k (n INT, twice INT AS (2 * n) STORED, v INT);
                 INSERT INTO k (n) VALUES (1), (2), (3), (4), (5)";
    let mut job = lab.job(&*source, &*sink, table)?;
    job.mirror_and_stop()?;
    sink.within(&job.target, "ALTER TABLE k MODIFY twice INT")?;
    job.write("SET binlog_row_image = MINIMAL; UPDATE k SET v = 0; SET binlog_row_image = FULL")?;
    job.start()?;
    let rows = format!("SELECT twice, v FROM {}.k ORDER BY n", job.target);
    job.until_sink_has(&rows, "2,0 4,0 6,0 8,0 10,0")
}

fn mysql_rows_of_every_type(lab: &Lab) -> Result<()> {
    // The count is of the whole server.
    let pair = Pair {
        sink: MySql::sink(Flavor::MySql84, &[])?.into(),
        ..lab.pair()?
    };
    pair.run(&format!(
        "CREATE TABLE k (n INT, v VARCHAR(5), l CHAR(3) CHARACTER SET latin1, w TEXT CHARACTER SET \
           utf16, b BINARY(3), z BIGINT UNSIGNED ZEROFILL, d DECIMAL(9,3), f FLOAT, g DOUBLE, bits \
           BIT(9), y YEAR, e ENUM('a','b'), s SET('a','b'), day DATE, t TIME(2), dt DATETIME(3), ts \
           TIMESTAMP(6) NULL, j JSON, p GEOMETRY, twice INT AS (2 * n));
         INSERT INTO k (n, v, l, w, b, z, d, f, g, bits, y, e, s, day, t, dt, ts, j, p)
           SELECT n DIV 8, ELT(1 + n % 4, 'a', 'A', 'a ', NULL), 'é', 'it''s', 'r', ~0, -1.5, 0.1, \
           1e-300, 257, 2024, 'b', 'a,b', '2024-02-29', '-01:02:03.4', '2024-02-29 01:02:03', \
           '2024-02-29 01:02:03.000400', JSON_OBJECT('a', 1.50), POINT(1, 2) FROM {}",
        numbers(ROWS)
    ))?;
    let mut job = pair.job()?;
    job.start()?;
    job.converge()?;
    job.settle()?;
    let rows_read = || -> Result<u32> {
        let status = pair
            .sink
            .rows("SHOW GLOBAL STATUS LIKE 'Handler_read_rnd_next'")?;
        Ok(status[0][1].parse()?)
    };
    let one_of_two_alike = "DELETE FROM k WHERE v = 'A' ORDER BY MD5(RAND(1)) LIMIT 200";
    let minimal = "SET binlog_row_image = MINIMAL; UPDATE k SET d = 2 WHERE n % 4 = 0";
    for change in CHANGES.into_iter().chain([one_of_two_alike, minimal]) {
        let before = rows_read()?;
        pair.run(change)?;
        let position = pair.source.value("SELECT @@gtid_executed")?;
        let has_change = format!(
            "SELECT GTID_SUBSET('{position}', position) FROM tailrace.progress WHERE job = \
             'default/{}'",
            job.name
        );
        job.until_sink_has(&has_change, "1")?;
        let passes = (rows_read()? - before) / ROWS;
        ensure!(
            (1..MOST_PASSES).contains(&passes),
            "{change}: {passes} passes"
        );
        job.ensure_equal()?;
    }
    Ok(())
}

fn postgres_rows_of_every_type(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.postgres("pg-18")?, lab.postgres("pg-sink-18")?);
    let table = format!(
        "CREATE TABLE k (n int, v text, x numeric, f float8, j json, a int[], p point, b bytea, \
           ts timestamptz, i interval);
         INSERT INTO k SELECT n / 8, (ARRAY['a', 'A', 'a ', NULL])[1 + n % 4], round(1, n % 2), 0.1, \
           '{{\"a\": \"it''s\"}}', '{{1,NULL}}', '(1,2)', '\\x00ff', now(), '1 day' \
           FROM generate_series(1, {ROWS}) n"
    );
    let mut job = lab.job(&*source, &*sink, &table)?;
    job.mirror_and_stop()?;
    let one_of_two_alike =
        "DELETE FROM k WHERE ctid IN (SELECT ctid FROM k ORDER BY md5(ctid::text) LIMIT 200)";
    for change in CHANGES.into_iter().chain([one_of_two_alike]) {
        job.write(change)?;
    }
    let statistics = format!(
        "SELECT n_tup_del, seq_scan FROM pg_stat_user_tables WHERE relid = '{}.k'::regclass",
        job.target
    );
    let before: u32 = sink.rows(&statistics)?[0][1].parse()?;
    let end = source.value("SELECT pg_current_wal_lsn()")?;
    job.spec["source"]["stop"] = json!({"position": end});
    job.says("run", 0, &["the job is complete"])?;
    // A session's counts show once it has ended.
    let after: u32 = eventually("the job's statistics", || {
        let counts = sink.rows(&statistics)?.concat();
        ensure!(counts[0] != "0", "none yet");
        Ok(counts[1].parse()?)
    })?;
    ensure!(after - before < MOST_PASSES, "{} passes", after - before);
    tailrace_e2e::database::ensure_same(&source.tables(&job.schema)?, &sink.tables(&job.target)?)
}
