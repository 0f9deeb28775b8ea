//! Schema changes under crashes, and the four policies.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    checkpoint::Snapshots,
    job::Job,
    mysql::{Flavor, MySql},
    workload::numbers,
};

use crate::{Lab, Pair, Suite, Tier, in_turn, tests};

pub fn add(suite: &mut Suite) {
    let changes = [
        (
            "add_column",
            "ALTER TABLE a ADD COLUMN w INT NOT NULL DEFAULT 7 FIRST",
        ),
        ("truncate", "TRUNCATE a"),
        ("swap", "RENAME TABLE a TO c, b TO a, c TO b"),
    ];
    let deliveries = ["TwoPhase", "AtLeastOnce", "ExactlyOnce"];
    for (number, (name, ddl)) in changes.into_iter().enumerate() {
        for delivery in deliveries {
            suite.add_to(
                Tier::sample_if(delivery == in_turn(&deliveries, number)),
                None,
                format!("schema_changes::a_crash_at_each_step::{name}::{delivery}"),
                move |lab| a_crash_at_each_step(lab, ddl, delivery),
            );
        }
    }
    for (name, sink, change, aftermath) in INTERRUPTED_ALTERS {
        suite.add_to(
            Tier::Sample,
            None,
            format!("schema_changes::an_alter_is_told_from_a_manual_change::{name}::{sink}"),
            move |lab| an_alter_is_told_from_a_manual_change(lab, sink, change, aftermath),
        );
    }
    tests!(suite:
        a_dropped_cascade_is_told_from_a_manual_change,
        ddl_in_the_middle_of_a_snapshot,
        a_slow_alter_delays_no_other_table,
        lenient_loses_nothing,
        lenient_follows_defaults_and_writes_over_kept_rows,
        ignore_keeps_the_shape,
        fail_stops_the_one_table_until_it_is_snapshotted_again,
        a_statement_in_place_of_rows_stops_the_table,
        unlogged_ddl_stops_the_table,
        ddl_on_other_tables_is_never_an_error,
        tables_move_into_and_out_of_the_captured_set,
        a_refused_change_waits_for_a_person_and_is_then_applied,
        edits_add_and_move_tables,
    );
    suite.add_unless(
        crate::without_mariadb("mariadb"),
        "schema_changes::an_alter_in_two_phases_is_applied_once_whatever_its_number",
        an_alter_in_two_phases_is_applied_once_whatever_its_number,
    );
}

fn streaming<'a>(pair: &'a Pair, setup: &str, patch: serde_json::Value) -> Result<Job<'a>> {
    pair.run(setup)?;
    let mut job = pair.job()?.with(patch);
    job.start()?;
    job.settle().map(|()| job)
}

const TWINS: &str = "CREATE TABLE a (id INT PRIMARY KEY, v INT); CREATE TABLE b LIKE a; INSERT \
                     INTO a VALUES (1, 1), (2, 2); INSERT INTO b VALUES (3, 3)";

fn a_crash_at_each_step(lab: &Lab, ddl: &str, delivery: &str) -> Result<()> {
    for point in [
        "control-read",
        "control-recorded",
        "control-applied",
        "hold-lifted",
    ] {
        let pair = lab.pair()?;
        let mut job = streaming(&pair, TWINS, json!({"sink": {"delivery": delivery}}))?;
        job.terminate()?;
        pair.run(&format!(
            "UPDATE a SET v = v + 10; {ddl}; INSERT INTO a (id, v) VALUES (4, 4); UPDATE b SET v \
             = v + 100"
        ))?;
        job.start_with(&[("TAILRACE_CRASH_AT", point)])?;
        ensure!(job.wait()? == 137, "{point}: {}", job.log());
        job.start()?;
        job.converge()
            .and_then(|()| job.terminate())
            .and_then(|()| job.ensure_equal())
            .context(point)?;
        if delivery != "AtLeastOnce" {
            job.ensure_no_snapshot_repeated().context(point)?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Aftermath {
    GoesOn,
    MaySnapshot,
}

/// None of them adds a column's name.
#[rustfmt::skip]
const INTERRUPTED_ALTERS: [(&str, &str, &str, Aftermath); 8] = [
    ("drop", "sink", "DROP v", Aftermath::GoesOn),
    ("drop", "pg-sink-18", "DROP v", Aftermath::GoesOn),
    ("round", "sink", "MODIFY price DECIMAL(8, 2)", Aftermath::GoesOn),
    ("replace", "sink", "DROP v, ADD v INT DEFAULT 7", Aftermath::MaySnapshot),
    ("replace", "pg-sink-18", "DROP v, ADD v INT DEFAULT 7", Aftermath::MaySnapshot),
    ("remove_rows", "sink", "TRUNCATE PARTITION p0", Aftermath::MaySnapshot),
    ("repartition", "sink", "ADD PARTITION PARTITIONS 2; ALTER TABLE a TRUNCATE PARTITION p0", Aftermath::MaySnapshot),
    ("round_and_widen", "sink", "MODIFY n BIGINT, MODIFY price DECIMAL(8, 2)", Aftermath::GoesOn),
];

/// Someone indexes the sink's table after a crash, which came just before or after the ALTER.
fn an_alter_is_told_from_a_manual_change(
    lab: &Lab,
    sink: &'static str,
    change: &str,
    aftermath: Aftermath,
) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database(sink)?);
    let table = "CREATE TABLE a (id INT PRIMARY KEY, n INT, price DECIMAL(8, 4), v INT)
        PARTITION BY HASH (id) PARTITIONS 2;
        INSERT INTO a VALUES (1, 1, 1.2345, 1), (2, 2, 2.3456, 2)";
    for point in ["control-recorded", "control-applied"] {
        let mut job = lab.job(&*source, &*sink, table)?;
        job.mirror_and_stop()?;
        // The sink's owner was first with a part of it.
        if change.contains("n BIGINT") {
            sink.within(&job.target, "ALTER TABLE a MODIFY n BIGINT")?;
        }
        job.write(&format!(
            "ALTER TABLE a {change}; INSERT INTO a (id) VALUES (3)"
        ))?;
        job.start_with(&[("TAILRACE_CRASH_AT", point)])?;
        ensure!(job.wait()? == 137, "{point}: {}", job.log());
        sink.within(&job.target, "CREATE INDEX by_hand ON a (n)")?;
        job.start()?;
        job.mirror().context(point)?;
        job.terminate()?;
        if aftermath == Aftermath::GoesOn {
            job.ensure_no_snapshot_repeated().context(point)?;
        }
    }
    Ok(())
}

/// The other child keeps the parent's deletes cascading in the sink.
fn a_dropped_cascade_is_told_from_a_manual_change(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database("sink")?);
    let tables = "CREATE TABLE parent (id INT PRIMARY KEY);
        CREATE TABLE a (id INT PRIMARY KEY, n INT,
            CONSTRAINT of_a FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE);
        CREATE TABLE b (id INT PRIMARY KEY,
            CONSTRAINT of_b FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE);
        INSERT INTO parent VALUES (1), (2);
        INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO b VALUES (1), (2)";
    let mut job = lab.job(&*source, &*sink, tables)?;
    job.mirror_and_stop()?;
    job.write("ALTER TABLE a DROP FOREIGN KEY of_a")?;
    job.start_with(&[("TAILRACE_CRASH_AT", "control-recorded")])?;
    ensure!(job.wait()? == 137, "{}", job.log());
    sink.within(&job.target, "CREATE INDEX by_hand ON a (n)")?;
    job.start()?;
    job.settle()?;
    job.write("DELETE FROM parent WHERE id = 1")?;
    job.mirror()
}

fn ddl_in_the_middle_of_a_snapshot(lab: &Lab) -> Result<()> {
    for ddl in [
        "ALTER TABLE big CHANGE pad b VARCHAR(300), CHANGE b pad VARCHAR(300), ADD w INT DEFAULT 3",
        "RENAME TABLE big TO huge",
    ] {
        let pair = lab.pair()?;
        pair.run(&format!(
            "CREATE TABLE big (id INT PRIMARY KEY, pad VARCHAR(300), b VARCHAR(300)) SELECT n id, \
             REPEAT('x', 250) pad, n b FROM {}",
            numbers(100_000)
        ))?;
        // A row that is locked in the sink keeps the last chunk from ending.
        let table = format!("{}.big", pair.schema);
        let mut blocker = pair.sink.connect()?;
        blocker.run(&format!(
            "CREATE DATABASE {}; CREATE TABLE {table} (id INT PRIMARY KEY, pad VARCHAR(300), b \
             VARCHAR(300))",
            pair.schema
        ))?;
        blocker.run(&format!("BEGIN; INSERT INTO {table} (id) VALUES (100000)"))?;
        let mut job = pair.job()?;
        job.start()?;
        job.until_sink_has(&format!("SELECT COUNT(*) > 0 FROM {table}"), "1")?;
        pair.run(&format!("DELETE FROM big WHERE id = 5; {ddl}"))?;
        // The reader stands still from a snapshot's end until a checkpoint has it, so the last one
        // will do, and waiting for another would let the DDL settle before the chunk is free.
        let finished = Snapshots::of(&job.checkpoint()?)?.finished;
        ensure!(finished == 0, "the snapshot was over before the DDL");
        blocker.run("ROLLBACK")?;
        job.converge()?;
    }
    Ok(())
}

fn a_slow_alter_delays_no_other_table(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let mut job = streaming(&pair, TWINS, json!({}))?;
    let mut blocker = pair.sink.connect()?;
    blocker.run(&format!("BEGIN; SELECT * FROM {}.a", pair.schema))?;
    pair.run(
        "ALTER TABLE a ADD w INT; INSERT INTO a VALUES (9, 9, 9); INSERT INTO b VALUES (9, 9)",
    )?;
    job.until_sink_has(&format!("SELECT id FROM {}.b", pair.schema), "3 9")?;
    // The paused table's row is in the checkpoint, and is not read from the binlog again.
    job.until("the row to be stored", |job| {
        job.checkpoint()?
            .to_string()
            .contains("\"blobs\":[")
            .then_some(())
            .context("not yet")
    })?;
    job.start()?;
    ensure!(
        blocker
            .rows(&format!("SELECT id FROM {}.a FOR SHARE", pair.schema))?
            .len()
            == 2
    );
    blocker.run("COMMIT")?;
    job.converge()
}

const ITEMS: &str = "CREATE TABLE t (id INT PRIMARY KEY, gone INT NOT NULL, old INT, grows INT, \
                     shrinks BIGINT, kind ENUM('a', 'b'));
                     INSERT INTO t VALUES (1, 1, 1, 1, 1, 'b'); CREATE TABLE cache (id INT PRIMARY \
                     KEY); INSERT INTO cache VALUES (1), (2)";

fn lenient_loses_nothing(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let mut job = streaming(
        &pair,
        ITEMS,
        json!({"schemaChanges": {"policy": "Lenient"}}),
    )?;
    pair.run(
        "ALTER TABLE t DROP gone, RENAME COLUMN old TO new, MODIFY grows BIGINT, MODIFY shrinks \
         INT, MODIFY kind ENUM('c', 'b'), ADD extra INT NOT NULL;
         INSERT INTO t VALUES (2, 2, 5000000000, 2, 'c', 2); TRUNCATE cache; INSERT INTO cache \
         VALUES (2), (3); DROP TABLE cache;
         CREATE TABLE cache (id INT PRIMARY KEY, v INT); INSERT INTO cache VALUES (3, 3)",
    )?;
    let schema = &pair.schema;
    job.until_sink_has(
        &format!("SELECT * FROM {schema}.t"),
        "1,1,1,1,1,b,\\N,\\N 2,\\N,\\N,5000000000,2,c,2,2",
    )?;
    job.until_sink_has(&format!("SELECT * FROM {schema}.cache"), "1,\\N 2,\\N 3,3")?;
    let columns = format!(
        "SELECT column_type, is_nullable FROM information_schema.columns WHERE table_schema = \
         '{schema}' AND table_name = 't' ORDER BY ordinal_position"
    );
    job.until_sink_has(
        &columns,
        "int,NO int,YES int,YES bigint,YES bigint,YES enum('a','b','c'),YES int,YES int,YES",
    )?;
    job.terminate()?;
    let withheld = job.checkpoint()?["state"]["withheld"].to_string();
    ensure!(
        [
            "column gone stays",
            "shrinks stays bigint",
            "TRUNCATE was withheld",
            "DROP TABLE was withheld"
        ]
        .iter()
        .all(|note| withheld.contains(note)),
        "{withheld}"
    );
    Ok(())
}

fn lenient_follows_defaults_and_writes_over_kept_rows(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(5) CHARSET latin1 DEFAULT 'a', n \
                 INT DEFAULT 1);
                 CREATE TABLE heap (email VARCHAR(9) UNIQUE); INSERT INTO heap VALUES ('a')";
    let mut job = streaming(
        &pair,
        setup,
        json!({"schemaChanges": {"policy": "Lenient"}}),
    )?;
    pair.run(
        "SET binlog_row_image = MINIMAL; ALTER TABLE t ALTER s SET DEFAULT 'é', MODIFY n INT; \
         INSERT INTO t (id) VALUES (1);
         TRUNCATE heap; INSERT INTO heap VALUES ('a'), ('b')",
    )?;
    job.converge()
}

fn ignore_keeps_the_shape(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let mut job = streaming(&pair, ITEMS, json!({"schemaChanges": {"policy": "Ignore"}}))?;
    pair.run(
        "ALTER TABLE t DROP old, ADD extra INT FIRST, MODIFY kind ENUM('b', 'a'); INSERT INTO t \
         VALUES (9, 2, 2, 2, 2, 'a'); DROP TABLE cache",
    )?;
    job.until_sink_has(
        &format!("SELECT * FROM {}.t", pair.schema),
        "1,1,1,1,1,b 2,2,\\N,2,2,a",
    )?;
    job.until_logged("DROP TABLE was withheld")?;
    ensure!(
        job.log().contains("the column extra is not in the sink")
            && pair
                .sink
                .rows(&format!("SELECT * FROM {}.cache", pair.schema))?
                .len()
                == 2
    );

    job.spec["schemaChanges"]["policy"] = "Evolve".into();
    job.spec["operations"] = json!([{"name": "catch-up", "recopy": ["*.t"]}]);
    job.start()?;
    job.until_sink_has(
        &format!("SELECT id, extra FROM {}.t", pair.schema),
        "1,\\N 2,9",
    )
}

/// `a` must stop where it was while `b` flows on, also after a restart, and then be mended by a
/// snapshot.
fn stops_one_table(lab: &Lab, policy: &str, cause: &str, words: &str) -> Result<()> {
    let pair = lab.pair()?;
    let mut job = streaming(&pair, TWINS, json!({"schemaChanges": {"policy": policy}}))?;
    pair.run(cause)?;
    for id in [8, 9] {
        pair.run(&format!(
            "INSERT INTO a (id) VALUES ({id}); INSERT INTO b (id) VALUES ({id})"
        ))?;
        job.until_sink_has(
            &format!("SELECT MAX(id) FROM {}.b", pair.schema),
            &id.to_string(),
        )?;
        job.start()?;
    }
    ensure!(
        job.log().contains(&format!("stopped {}.a: ", pair.schema)) && job.log().contains(words),
        "{}",
        job.log()
    );
    ensure!(
        pair.sink
            .rows(&format!("SELECT * FROM {}.a", pair.schema))?
            == [["1", "1"], ["2", "2"]]
    );
    // A statement has `b` snapshotted again, as it is in the statement's reach.
    let before = job.snapshots()?.repeated;
    job.spec["operations"] = json!([{"name": "mend", "recopy": ["*.a"]}]);
    job.start()?;
    job.converge()?;
    job.terminate()?;
    job.start()?;
    pair.run("DELETE FROM a")?;
    job.converge()?;
    job.terminate()?;
    let repeated = job.snapshots()?.repeated;
    ensure!(
        repeated == before + 1,
        "an operation runs once: {}",
        job.log()
    );
    Ok(())
}

fn fail_stops_the_one_table_until_it_is_snapshotted_again(lab: &Lab) -> Result<()> {
    stops_one_table(lab, "Fail", "ALTER TABLE a ADD w INT", "policy is Fail")
}

fn a_statement_in_place_of_rows_stops_the_table(lab: &Lab) -> Result<()> {
    stops_one_table(
        lab,
        "Evolve",
        "SET binlog_format = STATEMENT; UPDATE a SET v = v + (SELECT MAX(v) FROM b)",
        "binlog_format = ROW",
    )
}

fn unlogged_ddl_stops_the_table(lab: &Lab) -> Result<()> {
    stops_one_table(
        lab,
        "Evolve",
        "SET sql_log_bin = 0; ALTER TABLE a MODIFY v BIGINT",
        "sql_log_bin",
    )
}

fn ddl_on_other_tables_is_never_an_error(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let mut job = streaming(
        &pair,
        TWINS,
        json!({"source": {"tables": [format!("{}.[ab]", pair.schema)]}}),
    )?;
    pair.run(
        "CREATE TABLE other (n INT) ENGINE=BLACKHOLE; ALTER TABLE other ADD m INT; RENAME TABLE \
         other TO another; DROP TABLE another; DELETE FROM a",
    )?;
    job.converge()?;
    ensure!(!job.log().contains("ERROR"), "{}", job.log());
    Ok(())
}

fn tables_move_into_and_out_of_the_captured_set(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let mut job = streaming(
        &pair,
        TWINS,
        json!({"source": {"tables": [format!("{}.*", pair.schema), "!*._*"]}}),
    )?;
    pair.run(
        "CREATE TABLE _a_gho LIKE a; ALTER TABLE _a_gho ADD w INT DEFAULT 5 FIRST, DROP v; INSERT \
         INTO _a_gho (id) SELECT id FROM a;
         RENAME TABLE a TO _a_del, _a_gho TO a; INSERT INTO a VALUES (6, 6); DELETE FROM a WHERE \
         id = 1;
         CREATE TABLE _new (n INT); INSERT INTO _new VALUES (1), (1); ALTER TABLE _new RENAME TO \
         c; INSERT INTO c VALUES (2);
         CREATE TABLE d LIKE _a_del; INSERT INTO d VALUES (1, 1); RENAME TABLE b TO _b; DROP TABLE \
         _a_del, _b",
    )?;
    job.converge()
}

fn a_refused_change_waits_for_a_person_and_is_then_applied(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let mut job = streaming(&pair, TWINS, json!({}))?;
    pair.sink.run(&format!(
        "USE {}; CREATE TABLE c (mine INT); ALTER TABLE b ADD w TEXT",
        pair.schema
    ))?;
    pair.run(
        "RENAME TABLE a TO c; INSERT INTO c VALUES (5, 5); ALTER TABLE b ADD w INT; INSERT INTO b \
         VALUES (5, 5, 5)",
    )?;
    job.until_logged("already exists")?;
    job.until_logged("Duplicate column name 'w'")?;
    pair.sink.run(&format!(
        "USE {}; DROP TABLE c; ALTER TABLE b DROP w",
        pair.schema
    ))?;
    job.converge()
}

fn edits_add_and_move_tables(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let mut job = streaming(
        &pair,
        TWINS,
        json!({"source": {"tables": [format!("{}.a", pair.schema)]}}),
    )?;
    job.spec["source"]["tables"] = json!([format!("{}.*", pair.schema)]);
    job.start()?;
    job.converge()?;
    let mut job = job.routed("moved");
    job.name = pair.schema.clone();
    job.start()?;
    job.converge()?;
    pair.run("DELETE FROM a")?;
    job.converge()?;
    ensure!(
        pair.sink
            .rows(&format!("SELECT * FROM {}.a", pair.schema))?
            .len()
            == 2,
        "the old target is left as it was"
    );
    Ok(())
}

/// The second phase carries the first one's number among its variables. These numbers begin like
/// other variables.
fn an_alter_in_two_phases_is_applied_once_whatever_its_number(lab: &Lab) -> Result<()> {
    let (source, sink) = (
        MySql::source(Flavor::MariaDb, &["--binlog-alter-two-phase=ON"])?,
        lab.server("sink")?,
    );
    let mut job = lab.job(
        &source,
        &*sink,
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 1)",
    )?;
    job.start()?;
    job.settle()?;
    let mut session = source.connect()?;
    session.run(&format!("USE {}", job.schema))?;
    for code in [0, 4, 5, 13, 16, 128, 130] {
        let number = (code + 1) << 16 | 2 << 8 | code;
        session.run(&format!(
            "SET gtid_seq_no = {number}; ALTER TABLE t ADD c{code} CHAR(2) DEFAULT 'é'"
        ))?;
        let undone = format!(
            "SET gtid_seq_no = {}; ALTER TABLE t ADD d INT, ADD UNIQUE (v)",
            number + (2 << 8)
        );
        ensure!(session.run(&undone).is_err());
        session.run(&format!(
            "INSERT INTO t (id, c{code}) VALUES ({}, 'x')",
            code + 3
        ))?;
    }
    job.converge()?;
    job.terminate()?;
    job.ensure_no_snapshot_repeated()
}
