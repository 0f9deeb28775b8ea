//! Crashes, outages and takeovers.

use std::{process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    checkpoint, eventually,
    job::Job,
    minio::{ACCESS_KEY, Minio, SECRET_KEY},
    mysql::{Flavor, GTIDS, MySql, PASSWORD},
    process::{Signal, output},
    workload::{Writes, create_shop, numbers},
};

use crate::{Lab, Pair, Suite, shop::restart_with, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite, Full: a_million_rows_survive_kills_are_read_once_and_verify);
    tests!(suite:
        outages_of_source_sink_and_bucket_are_ridden_out,
        a_frozen_job_writes_nothing_once_another_has_taken_over,
        failover_to_a_promoted_replica_loses_and_repeats_nothing,
        an_idle_job_outlives_the_purging_of_old_binlogs,
        a_rejecting_trigger_is_reported_and_retried_until_it_is_dropped,
        a_spent_restart_budget_fails_with_the_cause,
        a_job_can_be_stopped_as_it_starts,
        sigterm_ends_with_a_checkpoint_and_old_ones_are_removed,
        two_phase_resolves_its_own_branches_and_no_others,
        a_job_that_crashes_as_it_completes_commits_its_last_branches,
        dropping_the_ledger_after_a_crash_repeats_nothing,
        dropping_the_ledger_before_catching_up_with_it_repeats_nothing,
        a_ledger_is_not_believed_after_a_replay_without_it,
        a_swap_that_ran_with_no_ledger_is_not_repeated_with_one,
        at_least_once_converges_with_no_records_in_the_sink,
        a_transaction_larger_than_the_window_appears_whole,
    );
}

fn shop<'a>(source: &'a MySql, sink: &'a MySql, schema: &str, orders: u32) -> Result<Job<'a>> {
    create_shop(source, schema, orders)?;
    Job::new(source, sink, schema)
}

fn finish(job: &mut Job<'_>, writes: Writes) -> Result<()> {
    writes.advance(100)?;
    writes.stop()?;
    job.converge()?;
    job.terminate()?;
    job.ensure_equal()
}

fn a_million_rows_survive_kills_are_read_once_and_verify(lab: &Lab) -> Result<()> {
    const ORDERS: u32 = 1_000_000;
    let (source, sink, schema) = (
        MySql::source(Flavor::MySql84, &GTIDS)?,
        lab.server("sink")?,
        lab.schema(),
    );
    let mut job =
        shop(&source, &sink, &schema, ORDERS)?.with(json!({"checkpoint": {"interval": "1m"}}));
    source.run("SET GLOBAL log_output = 'TABLE', GLOBAL long_query_time = 0")?;
    let writes = Writes::start(&source, &schema, ORDERS, None)?;
    let count = |job: &Job<'_>| {
        Ok::<u32, anyhow::Error>(
            job.sink
                .value(&format!("SELECT COUNT(*) FROM {schema}.orders"))?
                .parse()?,
        )
    };
    job.start()?;
    job.until("the first chunks", |job| {
        (count(job)? > 0).then_some(()).context("none yet")
    })?;
    job.kill();
    let snapshotted = count(&job)?;
    ensure!(
        snapshotted < ORDERS - 100_000,
        "the snapshot was over before the kill"
    );

    source.run("SET GLOBAL slow_query_log = ON")?;
    job.start()?;
    job.until_snapshotted("orders")?;
    let read: u32 = source
        .value(
            "SELECT SUM(rows_sent) FROM mysql.slow_log WHERE sql_text LIKE 'SELECT%FROM \
             `%`.`orders` WHERE%'",
        )?
        .parse()?;
    ensure!(
        read > 0 && read <= ORDERS - snapshotted + 1000,
        "{snapshotted} rows were in the sink, and then {read} were read"
    );
    source.run("SET GLOBAL slow_query_log = OFF")?;
    for _ in 0..3 {
        writes.advance(150)?;
        job.start()?;
    }
    finish(&mut job, writes)?;
    job.ensure_no_snapshot_repeated()?;
    // Here, as a million rows take a while to make.
    crate::verify::three_wrong_rows_are_found_under_live_writes(&mut job, ORDERS)
}

fn outages_of_source_sink_and_bucket_are_ridden_out(_: &Lab) -> Result<()> {
    let (source, sink) = (
        MySql::source(Flavor::MySql84, &GTIDS)?,
        MySql::sink(Flavor::MySql84, &[])?,
    );
    let mut bucket = Minio::start("127.0.0.1")?;
    let mut job = shop(&source, &sink, "shop", 5000)?
        .with(json!({"checkpoint": bucket.checkpoint(), "workers": 2}));
    job.secrets = json!({"password": PASSWORD, "id": ACCESS_KEY, "secret": SECRET_KEY});
    job.start()?;
    job.converge()?;
    source.restart()?;
    let writes = Writes::start(&source, "shop", 5000, Some(100))?;
    job.until_logged("the source")?;
    writes.advance(200)?;
    sink.restart()?;
    job.until_logged("the sink")?;
    writes.advance(200)?;
    bucket.kill();
    job.until_logged("cannot use the checkpoint store")?;
    bucket.restart()?;
    finish(&mut job, writes)?;
    ensure!(std::fs::read_dir(bucket.bucket().join("cdc/default/shop/manifests"))?.count() > 0);
    Ok(())
}

fn a_frozen_job_writes_nothing_once_another_has_taken_over(lab: &Lab) -> Result<()> {
    let (source, sink, schema) = (lab.server("8.4")?, lab.server("sink")?, lab.schema());
    let mut first = shop(&source, &sink, &schema, 2000)?;
    let mut second = Job::new(&*source, &*sink, &schema)?.with(first.spec.clone());
    let writes = Writes::start(&source, &schema, 2000, None)?;
    first.start()?;
    first.until_logged("streaming")?;
    second.start()?;
    ensure!(
        second.wait()? == 1 && second.log().contains("is still checkpointing"),
        "{}",
        second.log()
    );

    first.process()?.signal(Signal::SIGSTOP)?;
    second.start()?;
    second.until_logged("streaming")?;
    first.process()?.signal(Signal::SIGCONT)?;
    ensure!(first.wait()? == 1, "{}", first.log());
    finish(&mut second, writes)
}

fn failover_to_a_promoted_replica_loses_and_repeats_nothing(lab: &Lab) -> Result<()> {
    let (primary, replica) = (
        MySql::source(Flavor::MySql84, &GTIDS)?,
        MySql::source(Flavor::MySql84, &GTIDS)?,
    );
    let (sink, schema) = (lab.server("sink")?, lab.schema());
    replica.run(&format!(
        "CREATE DATABASE only_here; FLUSH BINARY LOGS;
         CHANGE REPLICATION SOURCE TO source_host = '127.0.0.1', source_port = {}, source_user = \
         'cdc', source_password = '{PASSWORD}',
           source_auto_position = 1, source_ssl = 1; START REPLICA",
        primary.port
    ))?;
    let mut job =
        shop(&primary, &sink, &schema, 2000)?.with(json!({"checkpoint": {"interval": "1m"}}));
    let writes = Writes::start(&primary, &schema, 2000, Some(70))?;
    job.start()?;
    job.until_logged("streaming")?;
    writes.advance(200)?;
    replica.run("STOP REPLICA")?;
    writes.advance(200)?;
    job.kill();
    writes.advance(100)?;
    writes.stop()?;

    // A replica that lacks what the sink has would take the sink back in time.
    job.source = &replica;
    job.spec["source"]["mysql"]["port"] = replica.port.into();
    job.start()?;
    ensure!(
        job.wait()? == 1 && job.log().contains("a replica that has not caught up"),
        "{}",
        job.log()
    );
    replica.run("START REPLICA")?;
    let executed = primary.value("SELECT @@gtid_executed")?;
    ensure!(
        replica.value(&format!(
            "SELECT WAIT_FOR_EXECUTED_GTID_SET('{executed}', 120)"
        ))? == "0"
    );
    primary.kill();
    replica.run("STOP REPLICA; RESET REPLICA ALL")?;
    job.start()?;
    finish(&mut job, Writes::start(&replica, &schema, 2000, None)?)
}

fn an_idle_job_outlives_the_purging_of_old_binlogs(lab: &Lab) -> Result<()> {
    for options in [&GTIDS[..], &[]] {
        let (source, sink, schema) = (
            MySql::source(Flavor::MySql84, options)?,
            lab.server("sink")?,
            lab.schema(),
        );
        let mut job = shop(&source, &sink, &schema, 10)?;
        job.start()?;
        job.converge()?;
        source.run(
            "CREATE DATABASE other; CREATE TABLE other.t (n INT); FLUSH BINARY LOGS; INSERT INTO \
             other.t VALUES (1); FLUSH BINARY LOGS",
        )?;
        let sequence = |job: &Job<'_>| checkpoint::sequence(&job.checkpoint()?);
        let before = job.until("a checkpoint", sequence)?;
        job.until("later checkpoints", |job| {
            (sequence(job)? > before + 3)
                .then_some(())
                .context("too few")
        })?;
        job.kill();
        let newest = source.rows("SHOW BINARY LOG STATUS")?.remove(0).remove(0);
        eventually("the old binlogs to go", || {
            source.run(&format!("PURGE BINARY LOGS TO '{newest}'"))?;
            (source.rows("SHOW BINARY LOGS")?.len() == 1)
                .then_some(())
                .context("they are in use")
        })?;
        job.start()?;
        finish(&mut job, Writes::start(&source, &schema, 10, None)?)?;
    }
    Ok(())
}

fn reject_orders(job: &Job<'_>) -> Result<()> {
    let schema = &job.schema;
    job.sink.run(&format!(
        "CREATE TRIGGER {schema}.no BEFORE INSERT ON {schema}.orders FOR EACH ROW SIGNAL SQLSTATE \
         '45000' SET MESSAGE_TEXT = 'closed for stocktaking'"
    ))
}

fn a_rejecting_trigger_is_reported_and_retried_until_it_is_dropped(lab: &Lab) -> Result<()> {
    let (source, sink, schema) = (lab.server("8.4")?, lab.server("sink")?, lab.schema());
    let mut job = shop(&source, &sink, &schema, 100)?;
    job.start()?;
    job.converge()?;
    reject_orders(&job)?;
    let writes = Writes::start(&source, &schema, 100, None)?;
    let reported = format!(
        "writing {schema}.orders: the sink 127.0.0.1:{} said: closed for stocktaking",
        sink.port
    );
    job.until("several retries", |job| {
        (job.log().matches(&reported).count() > 2)
            .then_some(())
            .context("too few")
    })?;
    sink.run(&format!("DROP TRIGGER {schema}.no"))?;
    finish(&mut job, writes)
}

fn a_spent_restart_budget_fails_with_the_cause(lab: &Lab) -> Result<()> {
    let (source, sink, schema) = (lab.server("8.4")?, lab.server("sink")?, lab.schema());
    let mut job = shop(&source, &sink, &schema, 100)?
        .with(json!({"restart": {"attempts": 2, "delay": "50ms"}}));
    job.start()?;
    job.converge()?;
    job.settle()?;
    reject_orders(&job)?;
    source.run(&format!(
        "INSERT INTO {schema}.orders (id, customer) VALUES (1000, 1)"
    ))?;
    ensure!(job.wait()? == 1);
    let log = job.log();
    ensure!(
        log.lines().last().is_some_and(
            |line| line.contains("gave up after 3 attempts") && line.contains("stocktaking")
        ),
        "{log}"
    );

    // Taking the table out of the spec gets the job past the row, and leaves the table in the sink.
    job.spec["source"]["tables"] = json!([format!("{schema}.*"), "!*.orders"]);
    source.run(&format!(
        "DROP TABLE {schema}.orders; DELETE FROM {schema}.history"
    ))?;
    job.start()?;
    job.until_sink_has(
        &format!("SELECT (SELECT COUNT(*) FROM {schema}.history), COUNT(*) FROM {schema}.orders"),
        "0,100",
    )
}

/// Each stop comes later, so that some meet the job's first connections.
fn a_job_can_be_stopped_as_it_starts(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.server("sink")?);
    let mut job = shop(&source, &sink, &lab.schema(), 100)?;
    for milliseconds in (0..300).step_by(30) {
        job.start()?;
        std::thread::sleep(Duration::from_millis(milliseconds));
        job.terminate()?;
    }
    job.start()?;
    job.converge()
}

fn sigterm_ends_with_a_checkpoint_and_old_ones_are_removed(lab: &Lab) -> Result<()> {
    let (source, sink, schema) = (
        MySql::source(Flavor::MySql84, &GTIDS)?,
        lab.server("sink")?,
        lab.schema(),
    );
    let mut job =
        shop(&source, &sink, &schema, 100)?.with(json!({"checkpoint": {"interval": "1h"}}));
    job.start()?;
    finish(&mut job, Writes::start(&source, &schema, 100, Some(9))?)?;
    let checkpoint = job.checkpoint()?;
    let (uuid, last) = source
        .value("SELECT @@gtid_executed")?
        .split_once(":1-")
        .map(|(uuid, last)| (uuid.to_owned(), last.parse::<u64>()))
        .context("no GTIDs")?;
    let position = &checkpoint["state"]["position"];
    let landmark = &position["@landmarks"][&uuid];
    ensure!(
        landmark["at"].as_u64() > Some(0) && landmark["proof"][0].as_u64() > Some(0),
        "{checkpoint}"
    );
    ensure!(
        *position == json!({&uuid: [[1, last?]], "@landmarks": {&uuid: landmark}}),
        "{checkpoint}"
    );
    let count = |folder| std::fs::read_dir(job.state_folder().join(folder)).map(Iterator::count);
    ensure!(
        checkpoint["header"]["sequence"].as_u64() > Some(6) && count("manifests")? == 3,
        "{checkpoint}"
    );
    // What a stopped job does not refer to is gone by the time that three more checkpoints are
    // stored.
    job.spec["checkpoint"]["interval"] = "50ms".into();
    job.start()?;
    job.until("only the two pages to be left", |job| {
        (std::fs::read_dir(job.state_folder().join("blobs"))?.count() == 2)
            .then_some(())
            .context("more")
    })
}

fn two_phase_resolves_its_own_branches_and_no_others(lab: &Lab) -> Result<()> {
    let (source, sink, schema) = (
        lab.server("8.4")?,
        MySql::sink(Flavor::MySql84, &[])?,
        lab.schema(),
    );
    sink.run(
        "CREATE DATABASE app; CREATE TABLE app.t (n INT); XA START 'theirs'; INSERT INTO app.t \
         VALUES (1); XA END 'theirs'; XA PREPARE 'theirs'",
    )?;
    let mut job = shop(&source, &sink, &schema, 2000)?.with(json!({
        "workers": 3,
        "sink": {"delivery": "TwoPhase"},
        "checkpoint": {"interval": "200ms"},
    }));
    let writes = Writes::start(&source, &schema, 2000, Some(150))?;
    for point in [
        "branches-prepared",
        "branches-listed",
        "branches-listed",
        "branches-prepared",
    ] {
        job.start_with(&[("TAILRACE_CRASH_AT", point)])?;
        ensure!(
            job.wait()? == 137 && sink.rows("XA RECOVER")?.len() > 1,
            "{point}: {}",
            job.log()
        );
        if point == "branches-listed" {
            sink.restart()?;
        }
    }
    job.start()?;
    writes.advance(400)?;
    job.terminate()?;
    ensure!(
        sink.rows("XA RECOVER")? == [["1", "6", "0", "theirs"]],
        "{:?}",
        sink.rows("XA RECOVER")?
    );
    job.start()?;
    finish(&mut job, writes)?;

    // A listed branch that someone rolls back is a loss, and must be reported as one.
    job.start_with(&[("TAILRACE_CRASH_AT", "branches-listed")])?;
    source.run(&format!("DELETE FROM {schema}.history"))?;
    ensure!(job.wait()? == 137);
    for branch in sink
        .rows("XA RECOVER")?
        .iter()
        .filter(|branch| branch[3] != "theirs")
    {
        sink.run(&format!("XA ROLLBACK '{}', '', {}", branch[3], branch[0]))?;
    }
    job.start()?;
    ensure!(
        job.wait()? == 1
            && job
                .log()
                .contains("is in the checkpoint but not in the sink"),
        "{}",
        job.log()
    );
    Ok(())
}

fn a_job_that_crashes_as_it_completes_commits_its_last_branches(lab: &Lab) -> Result<()> {
    let (source, sink, schema) = (lab.server("8.4")?, lab.server("sink")?, lab.schema());
    let mut job =
        shop(&source, &sink, &schema, 10)?.with(json!({"sink": {"delivery": "TwoPhase"}}));
    job.start()?;
    job.settle()?;
    job.terminate()?;
    source.run(&format!("DELETE FROM {schema}.orders"))?;
    job.spec["source"]["stop"] = json!({"position": source.value("SELECT @@gtid_executed")?});
    job.start_with(&[("TAILRACE_CRASH_AT", "branches-listed")])?;
    ensure!(job.wait()? == 137);
    job.start()?;
    ensure!(job.wait()? == 0, "{}", job.log());
    job.ensure_equal()
}

fn dropping_the_ledger_after_a_crash_repeats_nothing(lab: &Lab) -> Result<()> {
    let (source, sink, schema) = (lab.server("8.4")?, lab.server("sink")?, lab.schema());
    let mut job =
        shop(&source, &sink, &schema, 10)?.with(json!({"checkpoint": {"interval": "1h"}}));
    job.start()?;
    job.settle()?;
    source.run(&format!("INSERT INTO {schema}.history VALUES (2, 2)"))?;
    job.converge()?;
    job.spec["sink"]["delivery"] = "AtLeastOnce".into();
    job.start()?;
    source.run(&format!("INSERT INTO {schema}.history VALUES (3, 3)"))?;
    job.converge()
}

/// It is streaming, and for an hour only the ledger will record what it writes.
fn job_past_its_last_checkpoint(pair: &Pair) -> Result<Job<'_>> {
    let mut job = pair.job()?.with(json!({"checkpoint": {"interval": "1h"}}));
    job.start()?;
    job.settle()?;
    job.terminate()?;
    restart_with(&mut job, 1)?;
    // An epoch's first checkpoint comes soon, whatever the interval.
    job.until("the first checkpoint", |job| {
        ensure!(job.checkpoint()?["report"]["epoch"] == 2);
        Ok(())
    })?;
    Ok(job)
}

fn dropping_the_ledger_before_catching_up_with_it_repeats_nothing(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    pair.run("CREATE TABLE heap (n INT)")?;
    let mut job = job_past_its_last_checkpoint(&pair)?;
    pair.run(&"INSERT INTO heap VALUES (1);".repeat(300))?;
    job.converge()?;

    job.spec["limits"] = json!({"sourceRowsPerSecond": 1});
    restart_with(&mut job, 1)?;
    job.terminate()?;
    ensure!(job.fresh_checkpoint()?["header"]["ledger_is_ahead"] == true);
    job.spec["limits"] = json!({});
    job.spec["sink"]["delivery"] = "AtLeastOnce".into();
    job.start()?;
    pair.run("INSERT INTO heap VALUES (2)")?;
    job.converge()
}

fn a_ledger_is_not_believed_after_a_replay_without_it(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    pair.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0)")?;
    let mut job = job_past_its_last_checkpoint(&pair)?;
    pair.run("UPDATE t SET n = 1")?;
    let halfway = pair.source.value("SELECT @@gtid_executed")?;
    pair.run("UPDATE t SET n = 2")?;
    job.converge()?;

    job.spec["sink"]["delivery"] = "AtLeastOnce".into();
    job.spec["source"]["stop"] = json!({"position": halfway});
    job.start()?;
    ensure!(job.wait()? == 0, "{}", job.log());
    let query = format!("SELECT n FROM {}.t", pair.schema);
    ensure!(pair.sink.value(&query)? == "1", "nothing was replayed");

    job.spec["sink"]["delivery"] = "ExactlyOnce".into();
    job.spec["source"]["stop"] = json!({"position": pair.source.value("SELECT @@gtid_executed")?});
    job.start()?;
    ensure!(job.wait()? == 0, "{}", job.log());
    job.ensure_equal()
}

fn a_swap_that_ran_with_no_ledger_is_not_repeated_with_one(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    pair.run(
        "CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a; INSERT INTO a VALUES (1)",
    )?;
    let mut job = pair
        .job()?
        .with(json!({"sink": {"delivery": "AtLeastOnce"}}));
    job.start_with(&[("TAILRACE_CRASH_AT", "control-applied")])?;
    job.settle()?;
    pair.run("RENAME TABLE a TO aside, b TO a, aside TO b; INSERT INTO a VALUES (2)")?;
    ensure!(job.wait()? == 137);
    job.spec["sink"]["delivery"] = "ExactlyOnce".into();
    job.start()?;
    job.converge()
}

fn at_least_once_converges_with_no_records_in_the_sink(lab: &Lab) -> Result<()> {
    let (source, sink, schema) = (lab.server("8.4")?, lab.server("sink")?, lab.schema());
    let mut job = shop(&source, &sink, &schema, 2000)?
        .with(json!({"sink": {"delivery": "AtLeastOnce", "stateSchema": "never_made"}}));
    source.run(&format!(
        "USE {schema}; CREATE TABLE parent (id INT PRIMARY KEY); INSERT INTO parent VALUES (1), \
         (2);
         CREATE TABLE child (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES \
         parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT INTO child VALUES (1, 1), (2, 2)"
    ))?;
    job.spec["checkpoint"]["interval"] = "1h".into();
    let writes = Writes::start(&source, &schema, 2000, None)?;
    job.start()?;
    job.until_logged("streaming")?;
    writes.advance(300)?;
    source.run(&format!(
        "USE {schema}; DELETE FROM parent WHERE id = 1; UPDATE parent SET id = 1 WHERE id = 2"
    ))?;
    job.until_sink_has(&format!("SELECT * FROM {schema}.child"), "2,1")?;
    for _ in 0..3 {
        job.start()?;
        writes.advance(150)?;
    }
    writes.stop()?;
    job.converge()?;
    ensure!(sink.rows("SHOW DATABASES LIKE 'never_made'")?.is_empty());
    Ok(())
}

fn a_transaction_larger_than_the_window_appears_whole(lab: &Lab) -> Result<()> {
    let (source, sink, schema) = (
        MySql::source(Flavor::MySql84, &GTIDS)?,
        lab.server("sink")?,
        lab.schema(),
    );
    source.run(&format!(
        "CREATE DATABASE {schema}; CREATE TABLE {schema}.t (id INT PRIMARY KEY, slot INT UNIQUE, \
         pad TEXT)"
    ))?;
    let mut job = Job::new(&source, &*sink, &schema)?;
    job.start()?;
    job.converge()?;
    job.settle()?;
    // With no room for a heap that could hold it, the job can only stream it.
    output(Command::new("prlimit").args([
        format!("--pid={}", job.process()?.id()),
        format!("--data={}", 200 << 20),
    ]))?;
    source.run(&format!(
        "BEGIN; SAVEPOINT s; INSERT INTO {schema}.t SELECT n, n, REPEAT('x', 6000) FROM {}; COMMIT",
        numbers(50_000)
    ))?;
    job.until("the transaction", |job| {
        let count = job
            .sink
            .value(&format!("SELECT COUNT(*) FROM {schema}.t"))?;
        std::thread::sleep(Duration::from_millis(200));
        match count.as_str() {
            "50000" => Ok(()),
            "0" => anyhow::bail!("not yet"),
            _ => Err(tailrace_e2e::Fatal(format!("{count} of its rows were visible")).into()),
        }
    })?;
    sink.run(&format!("DROP DATABASE {schema}"))
}
