//! Columns that a table's owner has added, and that the source lacks.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    iceberg::{
        Reader,
        Storage::{Catalog, Folder},
    },
    server::{self, Rows, cells},
};

use super::{LakeJob, MYSQL, POSTGRES, begin, lake_test, table, write};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, a_row_whose_key_stays_keeps_their_values,
        Sample: [(MYSQL, Catalog, 2)],
        Full: [(POSTGRES, Catalog, 2)], );
    lake_test!(suite, they_hold_up_no_odd_key_and_no_new_snapshot, Sample: [(POSTGRES, Folder, 2)]);
}

fn until_rows(job: &mut LakeJob<'_>, rows: &[Value]) -> Result<()> {
    let wanted = Rows::from([("t".to_owned(), rows.iter().map(cells).collect())]);
    job.until("the table's rows", |job| {
        let mut found = table(job, "t").rows(Reader::PyIceberg)?;
        for row in &mut found {
            // PyIceberg reads a NULL map as empty.
            row.retain(|_, cell| cell != "{}");
        }
        server::ensure_same(&wanted, &Rows::from([("t".to_owned(), found)]))
    })
}

fn a_row_whose_key_stays_keeps_their_values(job: &mut LakeJob<'_>) -> Result<()> {
    write(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)",
    )?;
    let t = table(job, "t");
    t.create()?;
    t.add_columns()?;
    let (home, marks) = (
        json!({"city": "a", "street": "b"}),
        json!({"m": {"score": 7}}),
    );
    t.append(&json!([
        {"id": 1, "v": 0, "note": "one", "home": home, "marks": marks},
        {"id": 2, "v": 0, "note": "two"},
        {"id": 50, "v": 0, "note": "gone"},
    ]))?;
    let marks = marks.to_string();
    let first =
        |v: u32, home: &str| json!({"id": 1, "v": v, "note": "one", "home": home, "marks": marks});
    let second = json!({"id": 2, "v": 2, "note": "two"});
    let third = json!({"id": 3, "v": 3});
    job.spec["sink"]["existingRows"] = "Replace".into();
    job.start()?;
    until_rows(job, &[first(1, &home.to_string()), second, third.clone()])?;
    job.settle()?;

    // A deleted row leaves nothing to the next with its key.
    write(
        job,
        "UPDATE t SET v = 10 WHERE id = 1; DELETE FROM t WHERE id = 2",
    )?;
    until_rows(job, &[first(10, &home.to_string()), third.clone()])?;
    job.terminate()?;
    t.reshape_home()?;
    let home = r#"{"city":"b","street":null}"#;
    let before = t.snapshots()?.len();
    job.start()?;
    let mut rows = vec![first(10, home), third];
    for id in [2, 4, 5, 6, 7] {
        write(job, &format!("INSERT INTO t VALUES ({id}, 0)"))?;
        rows.push(json!({"id": id, "v": 0}));
        until_rows(job, &rows)?;
    }
    let since = t.snapshots()?.split_off(before);
    ensure!(since.iter().any(|one| one.is_compaction()), "{since:?}");

    let commits = t.commits()?;
    job.operate(json!({"name": "again", "recopy": ["*.t"]}))?;
    job.until("the new snapshot", |_| {
        ensure!(t.commits()? > commits, "it has no commit");
        Ok(())
    })?;
    until_rows(job, &rows)?;
    job.settle()?;

    // From here on, the column is the source's.
    write(job, "DELETE FROM t WHERE id > 1")?;
    write(job, "ALTER TABLE t ADD COLUMN note TEXT")?;
    write(job, "INSERT INTO t VALUES (2, 0, 'new')")?;
    until_rows(
        job,
        &[
            json!({"id": 1, "v": 10, "home": home, "marks": marks}),
            json!({"id": 2, "v": 0, "note": "new"}),
        ],
    )
}

fn they_hold_up_no_odd_key_and_no_new_snapshot(job: &mut LakeJob<'_>) -> Result<()> {
    let t = table(job, "t");
    begin(
        job,
        "CREATE TABLE t (id DATE PRIMARY KEY); INSERT INTO t VALUES ('2026-01-31')",
    )?;
    job.terminate()?;
    t.add_columns()?;
    job.start()?;
    write(job, "INSERT INTO t VALUES ('infinity')")?;
    until_rows(
        job,
        &[json!({"id": "2026-01-31"}), json!({"id__text": "infinity"})],
    )?;
    write(job, "DELETE FROM t WHERE id = 'infinity'")?;
    write(job, "ALTER TABLE t DROP id, ADD n SERIAL PRIMARY KEY")?;
    write(job, "INSERT INTO t DEFAULT VALUES")?;
    let rows = [json!({"n": 1}), json!({"n": 2})];
    until_rows(job, &rows)?;

    job.terminate()?;
    let files = t.files(&t.last_snapshot()?)?;
    for file in files.iter().filter(|file| file.kind == "data parquet") {
        std::fs::write(file.path.trim_start_matches("file://"), "PAR1")?;
    }
    job.operate(json!({"name": "mend", "recopy": ["*.t"]}))?;
    until_rows(job, &rows)
}
