//! Other names in the sink, shards that merge, and a sink on the source's own server.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    job::Job,
    mysql::{Flavor, GTIDS, MySql},
    workload::numbers,
};

use crate::{Lab, Suite, shop::under_traffic, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite:
        table_templates_reach_into_ddl_on_one_server,
        shards_merge_through_staggered_alters,
        shards_that_share_a_key_are_reported,
        values_that_an_alter_changes_reach_a_shared_target,
        a_shard_that_changes_while_it_is_written_again_ends_equal,
        an_overlap_during_a_shards_repair_is_reported,
        a_shard_that_cannot_be_written_again_is_reported_if_its_values_changed,
    );
}

fn table_templates_reach_into_ddl_on_one_server(_: &Lab) -> Result<()> {
    let server = MySql::start(Flavor::MySql84, "127.0.0.1", "ALL", &GTIDS)?;
    server.run(
        "CREATE DATABASE shop; USE shop; CREATE TABLE team (id INT PRIMARY KEY, CHECK (id > 0)); \
         INSERT INTO team VALUES (1), (2);
         CREATE TABLE player (id INT PRIMARY KEY, team INT, CONSTRAINT plays FOREIGN KEY (team) \
         REFERENCES team (id) ON DELETE CASCADE);
         INSERT INTO player VALUES (1, 1), (2, 2)",
    )?;
    let routes = json!([{"match": ["shop.*"], "table": "{table}_sink"}]);
    let mut job = Job::new(&server, &server, "shop")?
        .with(json!({"source": {"tables": ["shop.*", "!*.*_sink"]}, "routes": routes}));
    job.start()?;
    job.settle()?;
    server.run(
        "USE mysql; CREATE TABLE shop.boot (id INT PRIMARY KEY, player INT, CONSTRAINT sized \
         CHECK (id < 50), FOREIGN KEY (player) REFERENCES player (id) ON DELETE SET NULL);
         USE shop; INSERT INTO boot VALUES (1, 1), (2, 2); CREATE TABLE spare LIKE team; INSERT \
         INTO spare VALUES (7); TRUNCATE spare; INSERT INTO spare VALUES (8);
         RENAME TABLE spare TO bench, team TO club; DELETE FROM club WHERE id = 1; ALTER TABLE \
         boot DROP CHECK sized, DROP FOREIGN KEY boot_ibfk_1;
         ALTER TABLE player DROP FOREIGN KEY plays; ALTER TABLE player DROP INDEX plays; ALTER \
         TABLE club DROP CHECK club_chk_1;
         INSERT INTO boot VALUES (99, 99); INSERT INTO club VALUES (-1)",
    )?;
    for (table, rows) in [
        ("boot", "1,\\N 2,2 99,99"),
        ("player", "2,2"),
        ("club", "-1 2"),
        ("bench", "8"),
    ] {
        job.until_sink_has(
            &format!("SELECT * FROM shop.{table}_sink ORDER BY id"),
            rows,
        )?;
    }
    job.until_sink_has(
        "SHOW TABLES FROM shop LIKE '%sink'",
        "bench_sink boot_sink club_sink player_sink",
    )?;
    job.terminate()?;
    job.ensure_no_snapshot_repeated()
}

fn merging() -> serde_json::Value {
    json!({"routes": [{"match": ["*./t_\\d+/"], "table": "t", "shared": true}]})
}

fn shards(lab: &Lab, second_key: u32) -> Result<(crate::Pair, serde_json::Value)> {
    let pair = lab.pair()?;
    pair.run(&format!(
        "CREATE TABLE t_1 (id INT PRIMARY KEY, v INT, kind ENUM('a', 'b')); CREATE TABLE t_2 LIKE \
         t_1;
         INSERT INTO t_1 VALUES (1, 1, 'a'); INSERT INTO t_2 VALUES ({second_key}, 2, 'b')"
    ))?;
    Ok((pair, merging()))
}

fn shards_merge_through_staggered_alters(lab: &Lab) -> Result<()> {
    let (pair, routes) = shards(lab, 2)?;
    let (mut job, merged) = (
        pair.job()?.with(routes),
        format!("SELECT * FROM {}.t", pair.schema),
    );
    let alter = "ADD w INT NOT NULL, ADD d INT NOT NULL DEFAULT 4, MODIFY v BIGINT, MODIFY kind \
                 ENUM('new', 'a', 'b')";
    job.start()?;
    job.settle()?;
    pair.run("UPDATE t_2 SET v = 20")?;
    job.until_sink_has(&merged, "1,1,a 2,20,b")?;
    pair.run(&format!(
        "ALTER TABLE t_1 {alter}; INSERT INTO t_1 VALUES (3, 5000000000, 'new', 3, 3); UPDATE t_2 \
         SET kind = 'a'; INSERT INTO t_2 VALUES (4, 4, 'b')"
    ))?;
    job.until_sink_has(
        &format!("SELECT id, kind FROM {}.t", pair.schema),
        "1,a 2,a 3,new 4,b",
    )?;
    job.start()?;
    pair.run(&format!(
        "ALTER TABLE t_2 {alter}; CREATE TABLE t_3 LIKE t_2; INSERT INTO t_3 VALUES (5, 5, 'a', \
         5, 5);
         BEGIN; DELETE FROM t_1 WHERE id = 1; INSERT INTO t_1 VALUES (6, 1, 'a', 0, 4); COMMIT"
    ))?;
    let union = pair.source.rows(&format!(
        "SELECT * FROM {0}.t_1 UNION ALL SELECT * FROM {0}.t_2 UNION ALL SELECT * FROM {0}.t_3 \
         ORDER BY id",
        pair.schema
    ))?;
    let union = union
        .iter()
        .map(|row| row.join(","))
        .collect::<Vec<_>>()
        .join(" ");
    job.until_sink_has(&merged, &union)?;
    job.settle()?;

    pair.run(
        "ALTER TABLE t_1 DROP v; DROP TABLE t_2; TRUNCATE t_3; INSERT INTO t_3 VALUES (5, 55, \
         'a', 5, 5)",
    )?;
    job.until_sink_has(&merged, &union.replace("5,5,a", "5,55,a"))
}

fn shards_that_share_a_key_are_reported(lab: &Lab) -> Result<()> {
    let (pair, routes) = shards(lab, 1)?;
    let mut job = pair.job()?.with(routes);
    job.start()?;
    job.until_logged("tables that share a target must not share keys")
}

fn values_that_an_alter_changes_reach_a_shared_target(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    pair.run(
        "CREATE TABLE t_1 (id INT PRIMARY KEY, n INT, price DECIMAL(5,2), name VARCHAR(9));
         CREATE TABLE t_2 LIKE t_1; CREATE TABLE t_3 LIKE t_1;
         INSERT INTO t_1 VALUES (1, NULL, 1.25, 'a'); INSERT INTO t_2 VALUES (2, NULL, 2.25, 'b');
         INSERT INTO t_3 VALUES (3, NULL, 3.25, 'c')",
    )?;
    let mut job = pair.job()?.with(merging());
    let merged = |columns| format!("SELECT {columns} FROM {}.t ORDER BY id", pair.schema);
    job.start()?;
    job.settle()?;

    pair.run("ALTER TABLE t_1 MODIFY n SMALLINT")?;
    let result = job.state_folder().join("verified/_altered.json");
    job.until("a comparison", |_| Ok(std::fs::metadata(&result)?))?;
    // The rows that a policy keeps are not the repair's to remove.
    pair.run("TRUNCATE t_3; SET sql_mode = ''; ALTER TABLE t_1 MODIFY n INT NOT NULL")?;
    job.until_sink_has(&merged("id, IFNULL(n, '-')"), "1,0 2,- 3,-")?;
    job.settle()?;
    pair.run("ALTER TABLE t_2 MODIFY price DECIMAL(4,1)")?;
    job.until_sink_has(&merged("price"), "1.25 2.30 3.25")?;
    job.settle()?;
    pair.run("SET sql_mode = ''; ALTER TABLE t_1 MODIFY price DECIMAL(2,2)")?;
    job.until_sink_has(&merged("price"), "0.99 2.30 3.25")?;
    job.settle()?;

    // It is killed with the ALTER in its checkpoint, and the next run is to end at once.
    job.terminate()?;
    pair.run("ALTER TABLE t_2 DROP name; ALTER TABLE t_2 ADD name VARCHAR(9) DEFAULT 'new'")?;
    job.start_with(&[("TAILRACE_CRASH_AT", "steps-queued")])?;
    ensure!(job.wait()? == 137, "{}", job.log());
    job.spec["source"]["stop"] = json!({"position": pair.source.value("SELECT @@gtid_executed")?});
    job.start()?;
    ensure!(job.wait()? == 0, "{}", job.log());
    let names = pair.sink.rows(&merged("name"))?.concat();
    ensure!(names == ["a", "new", "c"], "{names:?}");
    ensure!(
        !job.checkpoint()?["state"]["withheld"]
            .to_string()
            .contains("not found equal")
    );
    Ok(())
}

fn a_shard_that_changes_while_it_is_written_again_ends_equal(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database("pg-sink-18")?);
    let setup = format!(
        "CREATE TABLE t_1 (id INT PRIMARY KEY, n INT, price DECIMAL(9,2), body TEXT);
         CREATE TABLE t_2 LIKE t_1; INSERT INTO t_2 VALUES (0, 0, 0.25, '');
         INSERT INTO t_1 SELECT n, 0, n + 0.25, REPEAT('x', 1000) FROM {}",
        numbers(9000)
    );
    let mut job = lab.job(&*source, &*sink, &setup)?.with(merging());
    let schema = job.schema.clone();
    job.start()?;
    job.settle()?;
    let churn = |number: u32| {
        let (gone, changed) = (2 + number, 9000 - number);
        let changes = format!(
            "DELETE FROM t_1 WHERE id = {gone}; UPDATE t_1 SET n = n + 1 WHERE id = {changed}"
        );
        source.within(&schema, &changes)
    };
    under_traffic(churn, |_| {
        source.within(&schema, "ALTER TABLE t_1 MODIFY price DECIMAL(9,0)")?;
        job.until_logged("an ALTER may have changed its values")?;
        job.start()?;
        let unrounded = format!("SELECT id FROM {schema}.t WHERE price <> id");
        job.until_sink_has(&unrounded, "0")
    })?;
    job.agree(
        &format!("SELECT id, n FROM {schema}.t_1 ORDER BY id"),
        &format!("SELECT id, n FROM {schema}.t WHERE id > 0 ORDER BY id"),
    )?;
    job.ensure_no_snapshot_repeated()
}

fn a_shard_that_cannot_be_written_again_is_reported_if_its_values_changed(lab: &Lab) -> Result<()> {
    for keys in [
        "",
        ", PRIMARY KEY (id, code)",
        ", PRIMARY KEY (id), UNIQUE (code)",
    ] {
        let pair = lab.pair()?;
        pair.run(&format!(
            "CREATE TABLE t_1 (id INT, code VARCHAR(9) NOT NULL, price DECIMAL(9,2) DEFAULT 1,
               kind ENUM('a', 'b', 'c') DEFAULT 'c' {keys});
             CREATE TABLE t_2 LIKE t_1;
             INSERT INTO t_1 (id, code) VALUES (1, 'abc'); INSERT INTO t_2 (id, code) VALUES (2, 'x')"
        ))?;
        let mut job = pair.job()?.with(merging());
        job.start()?;
        job.settle()?;
        pair.run("ALTER TABLE t_1 MODIFY code VARCHAR(5) NOT NULL, MODIFY price DECIMAL(5,2), MODIFY kind ENUM('a', 'c')")?;
        let result = job.state_folder().join("verified/_altered.json");
        job.until("a comparison", |_| Ok(std::fs::metadata(&result)?))?;
        job.settle()?;
        pair.run("INSERT INTO t_1 (id, code) VALUES (3, 'd')")?;
        let codes = format!("SELECT code FROM {}.t ORDER BY id", pair.schema);
        job.until_sink_has(&codes, "abc x d")?;
        until_compared(&mut job)?;
        ensure!(job.checkpoint()?["state"]["stale"] == json!([]));

        pair.run("SET sql_mode = ''; ALTER TABLE t_1 MODIFY code VARCHAR(2) NOT NULL")?;
        until_stale(&mut job, "add a `recopy` operation")?;
        pair.run("INSERT INTO t_1 (id, code) VALUES (4, 'e')")?;
        job.until_sink_has(&codes, "abc x d e")?;
    }
    Ok(())
}

fn an_overlap_during_a_shards_repair_is_reported(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    pair.run(
        "CREATE TABLE t_1 (id INT PRIMARY KEY, price DECIMAL(5,2)); CREATE TABLE t_2 LIKE t_1;
         INSERT INTO t_1 VALUES (1, 1.25); INSERT INTO t_2 VALUES (2, 2.25)",
    )?;
    let mut job = pair.job()?.with(merging());
    job.start()?;
    job.settle()?;
    // The job meets this row only in the repair, as it does one that is inserted just then.
    pair.run(
        "SET sql_log_bin = 0; INSERT INTO t_1 VALUES (2, 9); SET sql_log_bin = 1;
         ALTER TABLE t_1 MODIFY price DECIMAL(4,1)",
    )?;
    until_stale(&mut job, "was then not found equal")
}

/// Until the job has done all that the ALTERs which it has read call for.
fn until_compared(job: &mut Job<'_>) -> Result<()> {
    job.until("the shards' comparison", |job| {
        let altered = &job.checkpoint()?["state"]["altered"];
        ensure!(altered.is_null(), "{altered}");
        Ok(())
    })
}

fn until_stale(job: &mut Job<'_>, why: &str) -> Result<()> {
    let shard = format!("{}.t_1", job.schema);
    job.until_status("a stale shard", |status| {
        status["staleTables"][0]["table"] == shard
            && status["withheldChanges"].to_string().contains(why)
    })?;
    Ok(())
}
