//! Rows that are hard to find again: with no key, with values that the log leaves out, or
//! with keys too long for a file's bounds.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    iceberg::{
        Reader,
        Storage::{Catalog, Folder},
    },
    server::{Rows, cells},
};

use super::{
    LakeJob, MYSQL, POSTGRES, begin, finish, follow, lake_test, table, until_equal, until_read,
    write,
};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, equal_rows_with_no_key_are_counted,
        Sample: [(MYSQL, Folder, 3)],
        Full: [(MYSQL, Catalog, 2)],
    );
    lake_test!(suite, unchanged_toast_values_stay,
        Sample: [(POSTGRES, Folder, 2)],
        Full: [(POSTGRES, Catalog, 3)],
    );
    lake_test!(suite, a_truncation_commits_with_its_transaction, Sample: [(POSTGRES, Folder, 2)]);
    lake_test!(suite, a_row_of_keys_alone_comes_to_pass_a_filter, Sample: [(POSTGRES, Folder, 2)]);
    lake_test!(suite, long_keys_are_found_in_every_row_group, Sample: [(POSTGRES, Folder, 2)]);
}

fn equal_rows_with_no_key_are_counted(job: &mut LakeJob<'_>) -> Result<()> {
    begin(
        job,
        "CREATE TABLE heap (n INT, word VARCHAR(9));
         INSERT INTO heap VALUES (1, 'a'), (1, 'a'), (1, 'a'), (1, 'A'), (1, 'a '), (NULL, NULL),
           (NULL, NULL), (NULL, '')",
    )?;
    for change in [
        "DELETE FROM heap WHERE BINARY word = 'a' LIMIT 1",
        "UPDATE heap SET n = 2 WHERE word IS NULL LIMIT 1",
        "BEGIN; INSERT INTO heap VALUES (1, 'a'), (1, 'a');
         DELETE FROM heap WHERE BINARY word = 'a' LIMIT 3; COMMIT",
        "BEGIN; DELETE FROM heap WHERE BINARY word = 'A';
         INSERT INTO heap VALUES (1, 'A'), (1, 'A'); COMMIT",
        "ALTER TABLE heap ADD COLUMN flag INT DEFAULT 7",
        "DELETE FROM heap WHERE BINARY word = 'A' LIMIT 1",
        "TRUNCATE heap; INSERT INTO heap VALUES (1, 'a', 1), (1, 'a', 1)",
    ] {
        follow(job, change)?;
    }
    finish(job)
}

fn unchanged_toast_values_stay(job: &mut LakeJob<'_>) -> Result<()> {
    begin(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, body TEXT STORAGE EXTERNAL);
         INSERT INTO t SELECT id, 0, repeat(md5(id::text), 300) FROM generate_series(1, 12) id",
    )?;
    for change in [
        "UPDATE t SET n = 1 WHERE id < 3",
        // Enough keys that some move to another lane.
        "UPDATE t SET id = id + 100 WHERE id > 4",
        "UPDATE t SET id = 0 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2;
         UPDATE t SET id = 2 WHERE id = 0",
        // The value has not been committed yet.
        "INSERT INTO t VALUES (20, 0, repeat('new', 3000)); UPDATE t SET n = 2 WHERE id = 20;
         UPDATE t SET id = 21 WHERE id = 20; UPDATE t SET n = 3 WHERE id = 21",
        "UPDATE t SET body = repeat('other', 2000) WHERE id = 3; UPDATE t SET n = 4 WHERE id = 3",
    ] {
        follow(job, change)?;
    }
    job.kill();
    write(job, "UPDATE t SET id = id + 1000; UPDATE t SET n = n + 1")?;
    job.spec["workers"] = 3.into();
    job.start()?;
    until_equal(job)?;
    finish(job)
}

fn a_truncation_commits_with_its_transaction(job: &mut LakeJob<'_>) -> Result<()> {
    begin(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)",
    )?;
    for first in [10, 20, 30] {
        let refill = format!(
            "BEGIN; INSERT INTO t VALUES (0); TRUNCATE t; INSERT INTO t VALUES ({first}), ({first} + 1); COMMIT"
        );
        follow(job, &refill)?;
    }
    finish(job)?;
    let t = table(job, "t");
    for snapshot in t.snapshots()? {
        let rows = t.rows_at(&snapshot)?;
        ensure!(rows.len() == 2, "{snapshot:?} has {rows:?}");
    }
    Ok(())
}

/// One commit fills two row groups of a file, and only the second has a key that Parquet cuts short.
fn long_keys_are_found_in_every_row_group(job: &mut LakeJob<'_>) -> Result<()> {
    let long = "z".repeat(100);
    let t = table(job, "t");
    let until_n_is = |job: &mut LakeJob<'_>, n: &str| {
        job.until("the long key", |_| {
            for reader in Reader::ALL {
                let rows = t.rows_where(reader, &format!("word = '{long}'"))?;
                ensure!(
                    rows.len() == 1 && rows[0]["n"] == n,
                    "{reader:?} finds {rows:?}"
                );
            }
            Ok(())
        })
    };
    begin(
        job,
        "CREATE TABLE t (word TEXT PRIMARY KEY, n INT); INSERT INTO t VALUES ('a', 0)",
    )?;
    let fill = format!(
        "INSERT INTO t SELECT 'k' || n, 0 FROM generate_series(1, 140000) n UNION ALL SELECT '{long}', 1"
    );
    write(job, &fill)?;
    until_n_is(job, "1")?;
    write(job, "UPDATE t SET n = 2 WHERE n = 1")?;
    until_n_is(job, "2")
}

/// The log has no earlier value of `gone`, and the sink's row is the same before and after.
fn a_row_of_keys_alone_comes_to_pass_a_filter(job: &mut LakeJob<'_>) -> Result<()> {
    write(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY, gone INT); INSERT INTO t VALUES (1, NULL), (2, 1)",
    )?;
    job.spec["transforms"] = json!([{"match": ["*.t"], "select": "id", "where": "gone IS NULL"}]);
    let only = |id: u32| Rows::from([("t".to_owned(), vec![cells(&json!({"id": id}))])]);
    job.start()?;
    until_read(job, &only(1))?;
    job.settle()?;
    write(job, "UPDATE t SET gone = CASE id WHEN 1 THEN 1 END")?;
    until_read(job, &only(2))
}
