//! What is special about PostgreSQL as a sink.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    database::Database,
    job::Job,
    postgres::{Postgres, Version},
    process::Signal,
};

use crate::{Lab, Suite, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite:
        a_value_that_it_cannot_hold_stalls_until_a_replacement_is_chosen,
        cascades_that_the_binlog_hides_are_repeated,
        a_table_that_its_owner_made_keeps_its_shape,
        a_trigger_that_the_account_cannot_turn_off_stops_its_table,
        an_unlogged_target_is_refused,
        prepared_transactions_are_resolved_and_others_left_alone,
        a_frozen_job_writes_nothing_once_another_has_taken_over,
        a_crash_at_each_step_of_a_swap_applies_it_once,
    );
}

fn a_value_that_it_cannot_hold_stalls_until_a_replacement_is_chosen(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.postgres("pg-sink-18")?);
    let setup = "SET sql_mode = 'ALLOW_INVALID_DATES'; CREATE TABLE dates (id INT PRIMARY KEY, \
                 day DATE NOT NULL, at DATETIME);
                 CREATE TABLE texts (id INT PRIMARY KEY, body TEXT); CREATE TABLE fine (id INT \
                 PRIMARY KEY);
                 INSERT INTO dates VALUES (1, '0000-00-00', '2023-02-30 01:02:03'), (2, \
                 '2024-02-29', NULL)";
    let mut job = lab.job(&*source, &*sink, setup)?;
    let schema = job.target.clone();
    job.start()?;
    job.until_snapshotted("texts")?;
    job.write("INSERT INTO texts VALUES (1, 'secret\\0b'); INSERT INTO fine VALUES (1)")?;
    let words = [
        "invalidDates",
        "the column day",
        "nulCharacters",
        "the column body",
    ];
    let status = job.until_status("both tables", |status| {
        words.iter().all(|word| status.to_string().contains(word))
    })?;
    ensure!(!format!("{status}{}", job.log()).contains("secret"));
    job.until_sink_has(&format!("SELECT * FROM {schema}.fine"), "1")?;
    let mut job = job.with(
        json!({"sink": {"postgres": {"invalidDates": "SetNull", "nulCharacters": "Replace"}}}),
    );
    job.start()?;
    job.until_sink_has(
        &format!("SELECT * FROM {schema}.dates ORDER BY 1"),
        "1,\\N,\\N 2,2024-02-29,\\N",
    )?;
    job.until_sink_has(
        &format!("SELECT * FROM {schema}.texts"),
        "1,secret\u{fffd}b",
    )?;
    job.says("verify", 0, &["the sink equals the source"])?;
    let mut job = job.with(json!({
        "sink": {
            "postgres": {"invalidDates": "NegativeInfinity", "nulCharacters": "Remove"},
        },
    }));
    job.kill();
    job.write(
        "SET sql_mode = ''; UPDATE dates SET day = '2024-00-01' WHERE id = 2; UPDATE texts SET \
         body = '\\0a\\0'",
    )?;
    job.start()?;
    job.until_sink_has(
        &format!("SELECT day, body FROM {schema}.dates d, {schema}.texts WHERE d.id = 2"),
        "-infinity,a",
    )
}

fn cascades_that_the_binlog_hides_are_repeated(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.postgres("pg-sink-18")?);
    let setup = "CREATE TABLE team (id INT PRIMARY KEY);
        CREATE TABLE player (team INT, n INT, PRIMARY KEY (team, n), FOREIGN KEY (team) REFERENCES \
                 team (id) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE goal (team INT, n INT, FOREIGN KEY (team, n) REFERENCES player (team, n) ON \
                 DELETE SET NULL ON UPDATE CASCADE);
        CREATE TABLE node (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES node (id) ON \
                 DELETE CASCADE);
        INSERT INTO team VALUES (1), (2), (3); INSERT INTO player VALUES (1, 1), (1, 2), (2, 1), \
                 (3, 1);
        INSERT INTO goal VALUES (1, 1), (1, 1), (2, 1), (3, 1); INSERT INTO node VALUES (1, NULL), \
                 (2, 1), (3, 2), (4, NULL)";
    let mut job = lab.job(&*source, &*sink, setup)?;
    job.start()?;
    job.mirror()?;
    job.settle()?;
    job.write(
        "UPDATE team SET id = 9 WHERE id = 1; DELETE FROM team WHERE id = 2; DELETE FROM node \
         WHERE id = 1; DELETE FROM goal WHERE team = 9 LIMIT 1;
         SET foreign_key_checks = 0; DELETE FROM team WHERE id = 3",
    )?;
    job.mirror()?;
    job.terminate()?;
    job.ensure_no_snapshot_repeated()
}

fn a_table_that_its_owner_made_keeps_its_shape(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, Postgres::light(Version::V18, &[])?);
    let setup = "CREATE TABLE p (Id INT PRIMARY KEY, Price DECIMAL(6,2), doc JSON, ok BOOL); \
                 CREATE TABLE c (id INT PRIMARY KEY, p INT);
                 INSERT INTO p VALUES (1, 1.25, '{\"a\": 1}', TRUE); INSERT INTO c VALUES (1, 1)";
    let mut job = lab.job(&*source, &sink, setup)?;
    sink.create_schema(&job.target)?;
    sink.within(
        &job.target,
        "CREATE TABLE p (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, price numeric(20,1), \
         doc jsonb, ok boolean, own text DEFAULT 'mine');
         CREATE TABLE c (id int PRIMARY KEY, p int REFERENCES p)",
    )?;
    job.says(
        "check",
        1,
        &[
            "would not keep every value of numeric(6,2)",
            "GRANT SET ON PARAMETER session_replication_role",
        ],
    )?;
    sink.run(&format!(
        "ALTER TABLE {}.p ALTER price TYPE numeric; GRANT SET ON PARAMETER \
         session_replication_role TO cdc",
        job.target
    ))?;
    let all = format!("SELECT * FROM {}.p ORDER BY 1", job.target);
    job.start()?;
    job.until_sink_has(&all, "1,1.25,{\"a\": 1},t,mine")?;
    sink.within(&job.target, "UPDATE p SET own = 'edited'")?;
    job.write(
        "INSERT INTO c VALUES (2, 2); INSERT INTO p VALUES (2, 2, NULL, FALSE); UPDATE p SET \
         price = 3 WHERE id = 1",
    )?;
    job.until_sink_has(&all, "1,3.00,{\"a\": 1},t,edited 2,2.00,\\N,f,mine")?;
    job.settle()?;
    sink.within(&job.target, "UPDATE p SET price = 9")?;
    job.operate(json!({"name": "again", "recopy": ["*.p"]}))?;
    job.until_sink_has(&all, "1,3.00,{\"a\": 1},t,edited 2,2.00,\\N,f,mine")
}

fn a_trigger_that_the_account_cannot_turn_off_stops_its_table(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.postgres("pg-18")?, lab.postgres("pg-sink-18")?);
    let mut job = lab.job(
        &*source,
        &*sink,
        "CREATE TABLE t (id int PRIMARY KEY, v int); CREATE TABLE u (id int PRIMARY KEY)",
    )?;
    job.start()?;
    job.settle()?;
    job.write("INSERT INTO t VALUES (1, 1)")?;
    job.mirror()?;
    sink.within(
        &job.target,
        "CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.v = NEW.v + 1; \
         RETURN NEW; END $$;
         CREATE TRIGGER bump BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION bump()",
    )?;
    job.write("INSERT INTO t VALUES (2, 2)")?;
    let words = [
        "the trigger bump",
        "GRANT SET ON PARAMETER session_replication_role",
        "`recopy`",
    ];
    job.until_status("the table to stop", |status| {
        words
            .iter()
            .all(|word| status["troubledTables"].to_string().contains(word))
    })?;
    job.write("INSERT INTO u VALUES (1)")?;
    job.until_sink_has(&format!("SELECT id FROM {}.u", job.target), "1")?;
    sink.within(&job.target, "DROP TRIGGER bump ON t")?;
    job.operate(json!({"name": "again", "recopy": ["*.t"]}))?;
    job.mirror()
}

fn an_unlogged_target_is_refused(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.postgres("pg-18")?, lab.postgres("pg-sink-18")?);
    let job = lab.job(&*source, &*sink, "CREATE TABLE t (id int PRIMARY KEY)")?;
    sink.create_schema(&job.target)?;
    sink.within(&job.target, "CREATE UNLOGGED TABLE t (id int PRIMARY KEY)")?;
    job.says("check", 1, &["is unlogged", "SET LOGGED"])
        .map(drop)
}

const KEYLESS: &str = "CREATE TABLE t (n INT); INSERT INTO t VALUES (0)";

fn prepared_transactions_are_resolved_and_others_left_alone(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.postgres("pg-18")?, Postgres::light(Version::V18, &[])?);
    let mut job = lab
        .job(&*source, &sink, KEYLESS)?
        .with(json!({"sink": {"delivery": "TwoPhase"}}));
    sink.run("BEGIN; CREATE TABLE theirs (n int); PREPARE TRANSACTION 'theirs'")?;
    job.start()?;
    job.mirror()?;
    job.settle()?;
    for point in ["branches-prepared", "branches-listed"] {
        job.terminate()?;
        job.write("INSERT INTO t VALUES (1)")?;
        job.start_with(&[("TAILRACE_CRASH_AT", point)])?;
        ensure!(job.wait()? == 137 && sink.prepared()? > 1, "{}", job.log());
        sink.restart()?;
        job.start()?;
        job.mirror()?;
    }
    job.terminate()?;
    ensure!(sink.rows("SELECT gid FROM pg_prepared_xacts")?.concat() == ["theirs"]);
    tailrace_e2e::database::ensure_same(&source.tables(&job.schema)?, &sink.tables(&job.target)?)
}

fn a_frozen_job_writes_nothing_once_another_has_taken_over(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.postgres("pg-18")?, lab.postgres("pg-sink-18")?);
    let mut first = lab.job(&*source, &*sink, KEYLESS)?;
    let mut second = Job::new(&*source, &*sink, &first.schema)?.with(first.spec.clone());
    first.start()?;
    first.mirror()?;
    first.settle()?;
    first.write("INSERT INTO t VALUES (1)")?;
    first.process()?.signal(Signal::SIGSTOP)?;
    first.write("INSERT INTO t SELECT generate_series(1, 100)")?;
    second.start()?;
    second.mirror()?;
    first.process()?.signal(Signal::SIGCONT)?;
    ensure!(first.wait()? == 1, "{}", first.log());
    second.write("INSERT INTO t VALUES (2)")?;
    second.mirror()
}

fn a_crash_at_each_step_of_a_swap_applies_it_once(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.postgres("pg-sink-18")?);
    let mut job = lab.job(
        &*source,
        &*sink,
        "CREATE TABLE a (n INT); CREATE TABLE b LIKE a; INSERT INTO a VALUES (1); INSERT INTO b \
         VALUES (2)",
    )?;
    job.start()?;
    let swap = "RENAME TABLE a TO c, b TO a, c TO b; INSERT INTO a (n) VALUES (3)";
    for (round, point) in ["control-read", "control-recorded", "control-applied"]
        .into_iter()
        .enumerate()
    {
        for change in [
            swap,
            &format!(
                "ALTER TABLE a ADD c{round} INT DEFAULT {round}; INSERT INTO a (n) VALUES (4)"
            ),
        ] {
            job.mirror()?;
            job.settle()?;
            job.terminate()?;
            job.write(change)?;
            job.start_with(&[("TAILRACE_CRASH_AT", point)])?;
            (job.wait()? == 137).then_some(()).context(job.log())?;
            job.start()?;
        }
    }
    job.mirror()?;
    job.terminate()?;
    job.ensure_no_snapshot_repeated()
}
