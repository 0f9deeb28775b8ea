//! Several tables of the source in one Iceberg table.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    iceberg::Storage::{Catalog, Folder},
    server::{Rows, cells},
};

use super::{LakeJob, MYSQL, POSTGRES, lake_test, table, until_read, write};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, transformed_shards_share_a_table,
        Sample: [(MYSQL, Folder, 2)],
        Full: [(POSTGRES, Catalog, 3)],
    );
    lake_test!(suite, a_key_moves_between_shards_and_a_late_one_gets_the_default,
        Sample: [(MYSQL, Folder, 3)],
        Full: [(POSTGRES, Catalog, 2)],
    );
    lake_test!(suite, a_stopped_shard_excuses_deleted_rows_and_no_rollback, Sample: [(MYSQL, Folder, 2)]);
    lake_test!(suite, shards_with_one_key_stop_and_lose_no_row, Sample: [(MYSQL, Folder, 2)]);
    lake_test!(suite, values_that_an_alter_changes_in_a_shard_are_written_again, Sample: [(MYSQL, Folder, 3)]);
}

fn transformed_shards_share_a_table(job: &mut LakeJob<'_>) -> Result<()> {
    write(
        job,
        "CREATE TABLE t_1 (id INT PRIMARY KEY, v INT, hidden INT);
         CREATE TABLE t_2 (id INT PRIMARY KEY, v INT, hidden INT);
         INSERT INTO t_1 VALUES (1, 1, 0), (3, -3, 0); INSERT INTO t_2 VALUES (2, 2, 0), (4, 4, 0)",
    )?;
    job.spec["routes"] = json!([{"match": ["*.t_?"], "table": "t", "shared": true}]);
    job.spec["transforms"] = json!([
        {"match": ["*.t_?"], "select": "id, v, source_table() AS shard", "where": "v > 0"},
    ]);
    let shared = |rows: [(u32, u32, &str); 3]| {
        let row = |(id, v, shard)| cells(&json!({"id": id, "v": v, "shard": shard}));
        Rows::from([("t".to_owned(), rows.map(row).to_vec())])
    };
    job.start()?;
    until_read(job, &shared([(1, 1, "t_1"), (2, 2, "t_2"), (4, 4, "t_2")]))?;
    job.settle()?;
    write(
        job,
        "UPDATE t_1 SET v = -v; UPDATE t_2 SET v = 20 WHERE id = 2;
         UPDATE t_2 SET id = 6 WHERE id = 4",
    )?;
    until_read(job, &shared([(3, 3, "t_1"), (2, 20, "t_2"), (6, 4, "t_2")]))
}

fn until_shared(job: &mut LakeJob<'_>, rows: &[Value]) -> Result<()> {
    until_read(
        job,
        &Rows::from([("t".to_owned(), rows.iter().map(cells).collect())]),
    )
}

fn begin_with_two_shards(job: &mut LakeJob<'_>) -> Result<()> {
    write(
        job,
        "CREATE TABLE t_1 (id INT PRIMARY KEY); CREATE TABLE t_2 (id INT PRIMARY KEY);
         INSERT INTO t_1 VALUES (1); INSERT INTO t_2 VALUES (2)",
    )?;
    job.spec["routes"] = json!([{"match": ["*.t_?"], "table": "t", "shared": true}]);
    job.start()?;
    until_shared(job, &[json!({"id": 1}), json!({"id": 2})])?;
    job.settle()
}

fn a_key_moves_between_shards_and_a_late_one_gets_the_default(job: &mut LakeJob<'_>) -> Result<()> {
    begin_with_two_shards(job)?;
    write(
        job,
        "BEGIN; DELETE FROM t_2; INSERT INTO t_1 VALUES (2); DELETE FROM t_1 WHERE id = 1;
         INSERT INTO t_2 VALUES (1), (3); COMMIT",
    )?;
    until_shared(job, &[1, 2, 3].map(|id| json!({"id": id})))?;
    write(job, "ALTER TABLE t_1 ADD COLUMN n INT NOT NULL DEFAULT 5")?;
    write(job, "INSERT INTO t_1 VALUES (4, 5)")?;
    until_shared(job, &[1, 2, 3, 4].map(|id| json!({"id": id, "n": 5})))?;
    write(
        job,
        "INSERT INTO t_2 VALUES (5); UPDATE t_2 SET id = 6 WHERE id = 3",
    )?;
    until_shared(job, &[1, 2, 4, 5, 6].map(|id| json!({"id": id, "n": 5})))?;
    write(job, "ALTER TABLE t_2 ADD COLUMN n INT NOT NULL DEFAULT 5")?;
    write(job, "DELETE FROM t_2 WHERE id = 1")?;
    until_shared(job, &[2, 4, 5, 6].map(|id| json!({"id": id, "n": 5})))?;

    // Keys cross in both directions, with no commit before the pause.
    job.terminate()?;
    write(
        job,
        "BEGIN; DELETE FROM t_1 WHERE id = 2; INSERT INTO t_2 (id) VALUES (2);
         DELETE FROM t_2 WHERE id = 5; INSERT INTO t_1 (id) VALUES (5); COMMIT",
    )?;
    write(job, "ALTER TABLE t_1 ADD COLUMN other INT")?;
    write(job, "DELETE FROM t_1 WHERE id = 4")?;
    job.start()?;
    until_shared(job, &[2, 5, 6].map(|id| json!({"id": id, "n": 5})))
}

fn shards_with_one_key_stop_and_lose_no_row(job: &mut LakeJob<'_>) -> Result<()> {
    begin_with_two_shards(job)?;
    write(
        job,
        "BEGIN; INSERT INTO t_2 VALUES (1); DELETE FROM t_2; COMMIT",
    )?;
    job.until_status("the shards to stop", |status| {
        status.to_string().contains("has the key of another row")
    })?;
    until_shared(job, &[json!({"id": 1}), json!({"id": 2})])
}

fn until_said(job: &mut LakeJob<'_>, words: &str) -> Result<()> {
    job.until(words, |job| {
        ensure!(job.log().contains(words), "the log lacks it");
        Ok(())
    })
}

fn a_stopped_shard_excuses_deleted_rows_and_no_rollback(job: &mut LakeJob<'_>) -> Result<()> {
    let t = table(job, "t");
    let [first, second] = [1, 2].map(|shard| format!("stopped {}.t_{shard}", job.schema));
    let rows = |ids: &[u32]| Vec::from_iter(ids.iter().map(|id| json!({"id": id})));
    begin_with_two_shards(job)?;
    write(job, "ALTER TABLE t_1 DROP PRIMARY KEY")?;
    until_said(job, &first)?;
    t.delete("id = 1")?;
    write(job, "INSERT INTO t_2 VALUES (3)")?;
    until_shared(job, &rows(&[2, 3]))?;
    let earlier = t.last_snapshot()?;
    write(job, "INSERT INTO t_2 VALUES (4)")?;
    until_shared(job, &rows(&[2, 3, 4]))?;
    ensure!(!job.log().contains(&second), "{}", job.log());

    job.terminate()?;
    t.roll_back(&earlier)?;
    write(job, "INSERT INTO t_2 VALUES (5)")?;
    job.start()?;
    until_said(job, &second)?;
    until_shared(job, &rows(&[2, 3]))
}

fn values_that_an_alter_changes_in_a_shard_are_written_again(job: &mut LakeJob<'_>) -> Result<()> {
    begin_with_two_shards(job)?;
    write(job, "ALTER TABLE t_1 ADD n INT; ALTER TABLE t_2 ADD n INT")?;
    write(
        job,
        "SET sql_mode = ''; ALTER TABLE t_1 MODIFY n INT NOT NULL",
    )?;
    until_shared(job, &[json!({"id": 1, "n": 0}), json!({"id": 2})])?;
    write(job, "UPDATE t_1 SET n = 1")?;
    until_shared(job, &[json!({"id": 1, "n": 1}), json!({"id": 2})])
}
