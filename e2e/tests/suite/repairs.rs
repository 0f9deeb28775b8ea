//! Repairs, which write only the rows that differ.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::workload::numbers;

use crate::{
    Lab, Suite, Tier,
    shop::{Edit, Shop, ShopJob, stream, under_traffic, with_shop},
    tests,
};

pub fn add(suite: &mut Suite) {
    for source in ["8.4", "pg-18"] {
        for sink in ["sink", "pg-replica-18"] {
            let name = format!("repairs::{source}_to_{sink}::only_the_wrong_rows_are_written");
            suite.add(name, move |lab| {
                only_the_wrong_rows_are_written(lab, source, sink)
            });
        }
    }
    for sink in ["clickhouse", "elasticsearch", "redis", "hbase"] {
        let name = format!("repairs::{sink}::an_operation_brings_a_lost_row_back");
        suite.add_to(
            Tier::sample_if(sink != "elasticsearch"),
            None,
            name,
            move |lab| with_shop(lab, "8.4", sink, an_operation_brings_a_lost_row_back),
        );
    }
    for (source, sink) in [("8.4", "sink"), ("pg-18", "pg-sink-18")] {
        let name = format!("repairs::{source}::no_slight_difference_has_the_same_checksum");
        suite.add(name, move |lab| {
            no_slight_difference_has_the_same_checksum(lab, source, sink)
        });
    }
    tests!(suite:
        a_schedule_reports_a_difference_and_then_repairs_it,
        a_table_with_no_key_is_repaired,
    );
}

fn only_the_wrong_rows_are_written(
    lab: &Lab,
    source: &'static str,
    sink: &'static str,
) -> Result<()> {
    let (source, sink) = (lab.database(source)?, lab.database(sink)?);
    let setup = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, note VARCHAR(9)); INSERT INTO t SELECT n, n, 'right' FROM {}",
        numbers(20_000)
    );
    let mut job = lab.job(&*source, &*sink, &setup)?;
    let schema = job.schema.clone();
    job.start()?;
    job.until_snapshotted("t")?;
    job.settle()?;
    sink.within(
        &schema,
        "UPDATE t SET note = 'RIGHT' WHERE id IN (1000, 2000); UPDATE t SET v = NULL WHERE id = 3000; UPDATE t SET v = 9000 - v WHERE id IN (4000, 5000);
         DELETE FROM t WHERE id IN (6000, 7000, 20000); INSERT INTO t (id) VALUES (20001), (30000)",
    )?;
    sink.audit(&schema, "t")?;
    // The writes stay below those keys, so they cannot mend the rows.
    let write = |number| {
        let sql = format!("UPDATE t SET v = v + 1 WHERE id = {}", 1 + number % 500);
        source.within(&schema, &sql)
    };
    under_traffic(write, |traffic| {
        traffic.advance()?;
        job.says(
            "verify --repair",
            0,
            &["repaired 10", "the sink equals the source"],
        )?;
        traffic.advance()
    })?;
    let all = format!("SELECT * FROM {schema}.t ORDER BY id");
    job.agree(&all, &all)?;
    job.until_sink_has(
        &format!("SELECT id FROM {schema}.written WHERE id > 500 ORDER BY 1"),
        "1000 2000 3000 4000 5000 6000 7000 20000 20001 30000",
    )?;
    job.ensure_no_snapshot_repeated()
}

fn no_slight_difference_has_the_same_checksum(
    lab: &Lab,
    source: &'static str,
    sink: &'static str,
) -> Result<()> {
    let (source, sink) = (lab.database(source)?, lab.database(sink)?);
    let setup =
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, big BIGINT, c CHAR(3), v VARCHAR(3));
        INSERT INTO t VALUES (1, 1, 2, 1, 'x', 'x'), (2, 0, 3, 2, '', '')";
    let mut job = lab.job(&*source, &*sink, setup)?;
    job.start()?;
    job.mirror()?;
    job.settle()?;
    for change in [
        "a = 1 - a",
        "a = 2, b = 1 WHERE id = 1",
        "a = NULL WHERE id = 2",
        "big = 4294967296 WHERE id = 1",
        "c = 'X' WHERE id = 1",
        "c = NULL WHERE id = 2",
        "v = 'x ' WHERE id = 1",
    ] {
        sink.within(&job.target, &format!("UPDATE t SET {change}"))?;
        job.says(
            "verify --repair",
            0,
            &["and repaired", "the sink equals the source"],
        )?;
    }
    Ok(())
}

fn an_operation_brings_a_lost_row_back(shop: &Shop, mut job: ShopJob<'_>) -> Result<()> {
    stream(&mut job)?;
    job.sink.spoil(&job.target, "orders", "599")?;
    let schema = job.schema.clone();
    job.operate(json!({"name": "mend", "repair": ["*.orders"]}))?;
    let write = |_| shop.edit(&schema, &[Edit::Count(1)]);
    under_traffic(write, |_| {
        job.until_status("the repair", |status| {
            let operation = &status["operations"][0];
            operation["state"] == "Succeeded" && operation.to_string().contains("repaired 1:")
        })
        .map(drop)
    })?;
    job.catch_up()?;
    job.ensure_no_snapshot_repeated()
}

fn a_schedule_reports_a_difference_and_then_repairs_it(lab: &Lab) -> Result<()> {
    with_shop(lab, "8.4", "pg-sink-18", |_, job| {
        let mut job = job.with(json!({"verify": {"every": "1s"}}));
        stream(&mut job)?;
        job.until_status("an equal sink", |status| {
            status["verification"]["unequalTables"] == 0
        })?;
        job.sink.spoil(&job.target, "orders", "7")?;
        job.until_status("the difference", |status| {
            status["verification"]["unequalTables"] == 1
        })?;
        job.says("status", 0, &["1 key(s) differ"])?;
        ensure!(!job.log().contains("repair"), "{}", job.log());

        job.spec["verify"]["repair"] = true.into();
        job.start()?;
        job.catch_up()?;
        job.until_status("an equal sink", |status| {
            status["verification"]["unequalTables"] == 0
        })?;
        job.ensure_no_snapshot_repeated()
    })
}

fn a_table_with_no_key_is_repaired(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database("sink")?);
    let setup = "CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (1), (2), (3)";
    let mut job = lab.job(&*source, &*sink, setup)?;
    job.start()?;
    job.mirror()?;
    job.settle()?;
    sink.within(
        &job.target,
        "DELETE FROM t WHERE id = 1 LIMIT 1; INSERT INTO t VALUES (2)",
    )?;
    sink.audit(&job.target, "t")?;
    job.says("verify --repair", 0, &["the sink equals the source"])?;
    job.until_sink_has(
        &format!("SELECT id FROM {}.t ORDER BY 1", job.target),
        "1 1 2 3",
    )?;
    job.until_sink_has(
        &format!("SELECT id FROM {}.written ORDER BY 1", job.target),
        "1 2",
    )
}
