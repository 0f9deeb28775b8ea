//! Rejected rows, operations, throttles, status and clean-up, with no cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    checkpoint,
    job::Job,
    mysql::{Flavor, GTIDS, MySql, PASSWORD},
    workload::{Writes, create_shop, numbers},
};

use crate::{Lab, Pair, Suite, Tier, bad_input::refused, tests};

pub fn add(suite: &mut Suite) {
    for (delivery, tier) in [("ExactlyOnce", Tier::Full), ("TwoPhase", Tier::Sample)] {
        suite.add_to(
            tier,
            None,
            format!("operations::a_rejected_row_pauses_its_table_alone::{delivery}"),
            |lab| rejected_row(lab, delivery),
        );
    }
    tests!(suite:
        a_row_that_stops_a_snapshot_can_be_skipped,
        a_reset_gets_past_a_purged_binlog,
        a_reset_into_the_past_repeats_nothing_and_forgets_no_table,
        a_row_that_is_too_large_pauses_its_snapshot_alone,
        a_job_goes_on_from_the_savepoint_of_another,
        a_savepoint_that_the_sink_has_passed_still_converges,
        a_savepoint_undoes_a_later_transform,
        cleanup_removes_the_records_of_a_stopped_job,
        throttles_hold,
        logs_can_be_json,
    );
}

fn shop(lab: &Lab) -> Result<Pair> {
    let pair = Pair {
        source: lab.server("8.4")?,
        sink: lab.server("sink")?,
        schema: lab.schema(),
    };
    create_shop(&pair.source, &pair.schema, 1000).map(|()| pair)
}

fn skip_rejected_row(job: &mut Job<'_>, table: &str) -> Result<Value> {
    let status = job.until_status("the row to be named", |status| {
        status["troubledTables"][0]["errorId"].is_string()
    })?;
    let (note, id) = (
        &status["troubledTables"][0],
        status["troubledTables"][0]["errorId"]
            .as_str()
            .context("no id")?,
    );
    ensure!(
        note["table"] == format!("{}.{table}", job.schema)
            && note["message"].to_string().contains("'polite'"),
        "{status}"
    );
    job.operate(json!({"name": "bad-row", "skip": id}))?;
    job.until_status("the skip", |status| {
        status["operations"][0]["state"] == "Succeeded"
    })?;
    ensure!(
        !status.to_string().contains("rude") && !job.log().contains("rude"),
        "a value got out"
    );
    Ok(serde_json::from_slice(&std::fs::read(
        job.state_folder().join(format!("skipped/{id}.json")),
    )?)?)
}

fn rejected_row(lab: &Lab, delivery: &str) -> Result<()> {
    let pair = shop(lab)?;
    let schema = &pair.schema;
    let mut job = pair
        .job()?
        .with(json!({"workers": 2, "sink": {"delivery": delivery}}));
    job.start()?;
    job.settle()?;
    pair.sink.run(&format!(
        "ALTER TABLE {schema}.orders ADD CONSTRAINT polite CHECK (note <> 'rude')"
    ))?;
    let writes = Writes::start(&pair.source, schema, 1000, None)?;
    writes.advance(50)?;
    pair.run(
        "INSERT INTO orders (id, customer, note) VALUES (5000, 1, 'fine'), (5001, 1, 'rude'), \
         (5002, 1, 'fine')",
    )?;
    job.until_status("the pause", |status| {
        status["progress"]["heldTables"][0]["reason"] == "RejectedRow"
    })?;
    // An ordered batch has rows of every key group.
    let second_worker = match delivery {
        "ExactlyOnce" => "worker-1   0-127",
        _ => "worker-1   64-127",
    };
    job.says(
        "status",
        0,
        &["PAUSED", "RejectedRow", second_worker, "CHECKPOINT"],
    )?;
    job.start()?;
    writes.advance(50)?;
    pair.run("INSERT INTO history VALUES (0, 0)")?;
    job.until_sink_has(
        &format!("SELECT COUNT(*) FROM {schema}.history WHERE customer = 0"),
        "1",
    )?;

    let saved = skip_rejected_row(&mut job, "orders")?;
    ensure!(
        saved["after"]["id"] == 5001
            && saved["after"]["note"] == "rude"
            && saved["before"].is_null(),
        "{saved}"
    );
    job.settle()?;
    writes.stop()?;
    job.says("verify", 1, &["1 key(s) differ", r#"{"id":5001}"#])?;
    pair.run("DELETE FROM orders WHERE id = 5001")?;
    job.converge()
}

fn a_row_that_stops_a_snapshot_can_be_skipped(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let schema = &pair.schema;
    pair.run("CREATE TABLE heap (note TEXT); INSERT INTO heap VALUES ('a'), ('rude'), ('b')")?;
    pair.sink.run(&format!(
        "CREATE DATABASE {schema}; CREATE TABLE {schema}.heap (note TEXT, CONSTRAINT polite CHECK \
         (note <> 'rude'))"
    ))?;
    let mut job = pair.job()?;
    job.start()?;
    ensure!(skip_rejected_row(&mut job, "heap")?["after"] == json!({"note": "rude"}));
    job.until_sink_has(&format!("SELECT * FROM {schema}.heap ORDER BY 1"), "a b")
}

fn a_reset_gets_past_a_purged_binlog(lab: &Lab) -> Result<()> {
    let (source, sink, schema) = (
        MySql::source(Flavor::MySql84, &GTIDS)?,
        lab.server("sink")?,
        lab.schema(),
    );
    create_shop(&source, &schema, 100)?;
    let mut job = Job::new(&source, &*sink, &schema)?;
    job.start()?;
    job.settle()?;
    job.terminate()?;
    // The ledger's transactions come round again with other rows in them.
    source.run(&format!(
        "USE {schema}; DELETE FROM orders WHERE id > 10; RESET BINARY LOGS AND GTIDS"
    ))?;
    refused(&mut job, 1, &["`reset` operation"])?;
    job.operate(json!({"name": "skip-ahead", "reset": {"mode": "Latest"}}))?;
    job.until_status("the reset", |status| {
        status["operations"][0]["state"] == "Succeeded"
    })?;
    source.run(&format!("DELETE FROM {schema}.orders WHERE id = 1"))?;
    job.until_sink_has(&format!("SELECT COUNT(*) FROM {schema}.orders"), "99")?;
    job.operate(json!({"name": "start-over", "reset": {"mode": "Initial"}}))?;
    job.converge()?;
    job.settle()?;
    job.start()?;
    source.run(&format!("INSERT INTO {schema}.history VALUES (2, 2)"))?;
    job.converge()?;
    ensure!(
        job.log().matches("started over").count() == 2,
        "an operation runs once:\n{}",
        job.log()
    );
    Ok(())
}

fn a_reset_into_the_past_repeats_nothing_and_forgets_no_table(lab: &Lab) -> Result<()> {
    let pair = shop(lab)?;
    let (schema, mut job) = (&pair.schema, pair.job()?);
    job.start()?;
    job.settle()?;
    pair.sink.run(&format!(
        "ALTER TABLE {schema}.orders ADD CONSTRAINT polite CHECK (note <> 'rude')"
    ))?;
    pair.run("UPDATE orders SET note = 'rude' WHERE id = 1")?;
    job.until_status("the pause", |status| {
        status["troubledTables"][0]["errorId"].is_string()
    })?;
    let past = pair.source.value("SELECT @@gtid_executed")?;
    pair.run("INSERT INTO history VALUES (2, 2)")?;
    job.until_sink_has(&format!("SELECT COUNT(*) FROM {schema}.history"), "3")?;
    job.kill();
    pair.sink
        .run(&format!("ALTER TABLE {schema}.orders DROP CHECK polite"))?;
    job.operate(json!({"name": "back", "reset": {"mode": "Position", "position": past}}))?;
    pair.run("INSERT INTO history VALUES (3, 3)")?;
    job.converge()
}

fn a_row_that_is_too_large_pauses_its_snapshot_alone(lab: &Lab) -> Result<()> {
    let (pair, sink) = (
        lab.pair()?,
        MySql::sink(
            Flavor::MySql84,
            &["--local-infile=ON", "--max-allowed-packet=1M"],
        )?,
    );
    pair.run(
        "CREATE TABLE t (id INT PRIMARY KEY, v LONGBLOB); INSERT INTO t VALUES (1, 'a'), (2, \
         REPEAT('x', 2000000))",
    )?;
    let mut job = Job::new(&*pair.source, &sink, &pair.schema)?;
    job.start()?;
    let status = job.until_status("the row to be named", |status| {
        status["troubledTables"][0]["errorId"].is_string()
    })?;
    let epoch = checkpoint::epoch(&job.fresh_checkpoint()?)?;
    ensure!(
        status.to_string().contains("max_allowed_packet") && epoch == 1,
        "{}",
        job.log()
    );
    sink.run("SET GLOBAL max_allowed_packet = 64000000")?;
    job.converge()
}

/// A job that has taken a savepoint, and one that is to begin from it.
fn saved(pair: &Pair) -> Result<(Job<'_>, Job<'_>)> {
    let mut old = pair.job()?;
    old.start()?;
    old.settle()?;
    old.operate(json!({"name": "kept", "savepoint": {}}))?;
    let path = format!("default/{}/savepoints/kept", old.name);
    old.until_status("the savepoint", |status| {
        status["operations"][0]["message"]
            .to_string()
            .contains(&path)
    })?;
    let startup = json!({"mode": "Savepoint", "savepoint": path});
    let mut new = pair.job()?.with(json!({
        "checkpoint": old.spec["checkpoint"],
        "keyGroups": 7,
        "source": {"startup": startup},
    }));
    new.name += "-new";
    Ok((old, new))
}

fn a_job_goes_on_from_the_savepoint_of_another(lab: &Lab) -> Result<()> {
    // A server of its own, so that no other test moves the position.
    let pair = Pair {
        source: MySql::source(Flavor::MySql84, &GTIDS)?.into(),
        sink: lab.server("sink")?,
        schema: lab.schema(),
    };
    create_shop(&pair.source, &pair.schema, 1000)?;
    let (mut old, mut new) = saved(&pair)?;
    refused(&mut new, 1, &["is still checkpointing"])?;
    let sequence = |job: &Job<'_>| checkpoint::sequence(&job.checkpoint()?);
    let taken = sequence(&old)?;
    old.until("retention to pass it", |job| {
        (sequence(job)? > taken + 3)
            .then_some(())
            .context("too few")
    })?;
    old.terminate()?;
    let writes = Writes::start(&pair.source, &pair.schema, 1000, None)?;
    writes.advance(100)?;
    new.start()?;
    writes.stop()?;
    new.converge()?;
    new.terminate()?;
    new.ensure_snapshots_finished(0)?;
    refused(&mut old, 1, &["has replaced this one"])?;
    new.name += "er";
    new.spec["source"]["startup"]["savepoint"] = "default/none/savepoints/kept".into();
    refused(
        &mut new,
        2,
        &["spec.source.startup.savepoint", "there is none"],
    )
}

fn a_savepoint_that_the_sink_has_passed_still_converges(lab: &Lab) -> Result<()> {
    let pair = shop(lab)?;
    let (mut old, mut new) = saved(&pair)?;
    let writes = Writes::start(&pair.source, &pair.schema, 1000, Some(30))?;
    writes.advance(100)?;
    old.terminate()?;
    new.start()?;
    writes.advance(100)?;
    writes.stop()?;
    new.converge()
}

fn a_savepoint_undoes_a_later_transform(lab: &Lab) -> Result<()> {
    let pair = shop(lab)?;
    let (mut old, mut new) = saved(&pair)?;
    let orders = format!("{}.orders", pair.schema);
    old.spec["transforms"] = json!([{"match": [orders], "where": "id <= 5"}]);
    old.start()?;
    old.until_sink_has(&format!("SELECT COUNT(*) FROM {orders}"), "5")?;
    old.settle()?;
    old.terminate()?;
    new.start()?;
    new.converge()
}

fn cleanup_removes_the_records_of_a_stopped_job(lab: &Lab) -> Result<()> {
    let pair = shop(lab)?;
    let (mut job, _) = saved(&pair)?;
    job.says("cleanup", 1, &["is still checkpointing", "stop it first"])?;
    job.spec["sink"]["delivery"] = "TwoPhase".into();
    job.start_with(&[("TAILRACE_CRASH_AT", "branches-listed")])?;
    pair.run("DELETE FROM history")?;
    ensure!(job.wait()? == 137);
    let lineage = job.checkpoint()?["header"]["lineage"]
        .as_str()
        .context("no lineage")?
        .to_owned();
    pair.job()?
        .says("cleanup", 1, &["does not go with a checkpoint", "--force"])?;
    job.says(
        "cleanup",
        0,
        &["removed the ledger", "removed the checkpoints"],
    )?;
    for table in ["jobs", "lanes", "chunks"] {
        ensure!(
            pair.sink
                .rows(&format!(
                    "SELECT 1 FROM tailrace.{table} WHERE lineage = '{lineage}'"
                ))?
                .is_empty()
        );
    }
    ensure!(
        !pair
            .sink
            .rows("XA RECOVER")?
            .concat()
            .concat()
            .contains(&lineage),
        "a branch was left"
    );
    job.ensure_equal()?;
    let state = job.state_folder();
    let files = |folder: &str| state.join(folder).read_dir().map_or(0, Iterator::count);
    ensure!(
        (
            files("manifests"),
            files("blobs"),
            files("savepoints/kept/manifests")
        ) == (0, 0, 1)
    );
    job.says("cleanup", 0, &["nothing to remove"])?;
    job.spec["sink"]["existingRows"] = "Replace".into();
    job.start()?;
    job.until_status("the name to be refused", |status| {
        status["operations"][0]["state"] == "Failed"
    })?;
    job.terminate()?;
    job.says("cleanup --all", 0, &["savepoints"])?;
    ensure!(files("savepoints/kept/manifests") == 0);
    Ok(())
}

/// Each time is one that the job must not beat, so a slow machine cannot fail it.
fn throttles_hold(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let user = &pair.schema;
    pair.run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, pad CHAR(99)) SELECT n id, REPEAT('x', 99) pad FROM \
         {}; ANALYZE TABLE t",
        numbers(4000)
    ))?;
    pair.sink.run(&format!(
        "CREATE USER {user} IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO {user}"
    ))?;
    let limits = json!({"sourceRowsPerSecond": 1000, "sinkConnections": 4});
    let mut job = pair
        .job()?
        .with(json!({"workers": 3, "limits": limits, "sink": {"mysql": {"user": user}}}));
    let start = Instant::now();
    job.start()?;
    job.until_status("the time left", |status| {
        status["progress"]["copies"][0]["secondsLeft"].is_i64()
    })?;
    job.converge()?;
    ensure!(
        start.elapsed() >= Duration::from_secs(4),
        "the snapshot took {:?}",
        start.elapsed()
    );
    job.settle()?;
    let start = Instant::now();
    pair.run("UPDATE t SET pad = 'y'")?;
    job.converge()?;
    ensure!(
        start.elapsed() >= Duration::from_secs(3),
        "the changes took {:?}",
        start.elapsed()
    );
    let sessions: u32 = pair
        .sink
        .value(&format!(
            "SELECT COUNT(*) FROM information_schema.processlist WHERE user = '{user}'"
        ))?
        .parse()?;
    ensure!((2..=4).contains(&sessions), "{sessions} sessions");
    Ok(())
}

fn logs_can_be_json(lab: &Lab) -> Result<()> {
    let pair = shop(lab)?;
    let job = pair
        .job()?
        .with(json!({"source": {"startup": {"mode": "SnapshotOnly"}}}));
    let said = job.says("run --log-format json", 0, &["the job is complete"])?;
    let said = said
        + &job.says(
            "check --offline --cluster --log-format json",
            2,
            &[r#""reason":"InvalidSpec""#],
        )?;
    for line in said.lines() {
        ensure!(
            serde_json::from_str::<Value>(line)?["message"].is_string(),
            "{line}"
        );
    }
    Ok(())
}
