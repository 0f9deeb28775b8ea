//! Tables that another engine has compacted, expired or written rows to.

use std::{fs, io};

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    iceberg::{
        Fate, Reader,
        Storage::{Catalog, Folder},
    },
    server::{Server, cells},
};

use super::{
    CHANGE, LakeJob, MYSQL, POSTGRES, TABLES, begin, finish, follow, lake_test, table,
    until_counted, until_equal, until_read, write,
};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, compaction_and_expiry_lose_nothing,
        Sample: [(POSTGRES, Folder, 2)],
        Full: [(MYSQL, Catalog, 2)],
    );
    lake_test!(suite, a_compaction_overtakes_a_commit, Sample: [(MYSQL, Catalog, 2)]);
    lake_test!(suite, foreign_rows_stop_their_table_alone,
        Sample: [(MYSQL, Folder, 2)],
        Full: [(POSTGRES, Catalog, 2)],
    );
    lake_test!(suite, a_column_that_is_renamed_stops_its_table, Sample: [(MYSQL, Folder, 2)]);
    lake_test!(suite, a_lost_file_stops_its_table_alone, Sample: [(MYSQL, Folder, 2)]);
    lake_test!(suite, existing_rows_are_refused_and_then_kept, Sample: [(MYSQL, Catalog, 2)]);
    lake_test!(suite, existing_rows_are_replaced, Sample: [(MYSQL, Catalog, 2)]);
}

fn compaction_and_expiry_lose_nothing(job: &mut LakeJob<'_>) -> Result<()> {
    let tables = [table(job, "t"), table(job, "heap")];
    begin(job, TABLES)?;
    follow(job, CHANGE)?;
    for table in &tables {
        table.compact()?;
    }
    follow(
        job,
        "DELETE FROM t WHERE id = 1; DELETE FROM heap WHERE n = 1",
    )?;
    follow(job, CHANGE)?;

    // No snapshot that the job made is left to say what it has committed.
    job.kill();
    for table in &tables {
        table.compact()?;
        table.expire()?;
        let snapshots = table.snapshots()?;
        ensure!(snapshots.len() == 1, "{snapshots:?}");
    }
    job.start()?;
    follow(job, CHANGE)?;
    finish(job)
}

/// The commit's deletes name positions in files that are gone by the time it arrives.
fn a_compaction_overtakes_a_commit(job: &mut LakeJob<'_>) -> Result<()> {
    let door = job.sink.door()?;
    begin(job, TABLES)?;
    door.next_commit(Fate::Hold)?;
    write(
        job,
        "BEGIN; UPDATE t SET v = 9 WHERE id = 1; DELETE FROM t WHERE id = 2; COMMIT",
    )?;
    until_counted(job, "held", 1)?;
    table(job, "t").compact()?;
    door.next_commit(Fate::Pass)?;
    until_counted(job, "heldAndRejected", 1)?;
    until_equal(job)?;
    finish(job)
}

fn foreign_rows_stop_their_table_alone(job: &mut LakeJob<'_>) -> Result<()> {
    let t = table(job, "t");
    begin(job, TABLES)?;
    t.append(&json!([{"id": 50, "v": 50}]))?;
    let theirs = t.rows(Reader::PyIceberg)?;
    write(job, CHANGE)?;
    until_stopped(job, "someone else has written")?;

    write(job, CHANGE)?;
    let mut wanted = job.source.contents(&job.schema)?;
    wanted.insert("t".into(), theirs);
    until_read(job, &wanted)?;

    job.operate(json!({"name": "mend", "recopy": ["*.t"]}))?;
    until_equal(job)?;
    follow(job, CHANGE)
}

fn until_stopped(job: &mut LakeJob<'_>, why: &str) -> Result<()> {
    job.until_status("the table to stop", |status| {
        let text = status.to_string();
        text.contains(why) && text.contains("recopy")
    })?;
    Ok(())
}

fn a_column_that_is_renamed_stops_its_table(job: &mut LakeJob<'_>) -> Result<()> {
    begin(job, TABLES)?;
    job.terminate()?;
    table(job, "t").replace_column("v")?;
    write(job, CHANGE)?;
    job.start()?;
    until_stopped(job, "someone else has dropped or renamed a column")?;
    job.operate(json!({"name": "mend", "recopy": ["*.t"]}))?;
    until_equal(job)
}

fn a_lost_file_stops_its_table_alone(job: &mut LakeJob<'_>) -> Result<()> {
    let t = table(job, "t");
    begin(job, TABLES)?;
    let remove: fn(&str) -> io::Result<()> = |path| fs::remove_file(path);
    let cut = |path: &str| fs::write(path, "PAR1");
    for (name, kind, spoil) in [
        ("lost", "data parquet", remove),
        ("cut", "data parquet", cut),
        ("manifest", "manifest", remove),
    ] {
        job.terminate()?;
        let files = t.files(&t.last_snapshot()?)?;
        for file in files.iter().filter(|file| file.kind == kind) {
            spoil(file.path.trim_start_matches("file://"))?;
        }
        write(job, CHANGE)?;
        job.start()?;
        until_stopped(job, "is gone or cut short")?;
        write(job, CHANGE)?;
        let wanted = job.source.contents(&job.schema)?["heap"].len();
        job.until("the other table", |job| {
            ensure!(table(job, "heap").rows(Reader::PyIceberg)?.len() == wanted);
            Ok(())
        })?;
        job.operate(json!({"name": name, "recopy": ["*.t"]}))?;
        until_equal(job)?;
        job.settle()?;
    }
    Ok(())
}

/// Of its rows, the source has the key 1 and lacks 50.
fn make_their_table(job: &LakeJob<'_>) -> Result<()> {
    write(job, TABLES)?;
    let t = table(job, "t");
    t.create()?;
    t.append(&json!([{"id": 1, "v": 40}, {"id": 50, "v": 50}]))
}

fn existing_rows_are_refused_and_then_kept(job: &mut LakeJob<'_>) -> Result<()> {
    make_their_table(job)?;
    let t = table(job, "t");
    let theirs = t.snapshots()?;
    job.says("check", 1, &["already has rows"])?;
    job.says("run", 1, &["already has rows", "existingRows"])?;
    ensure!(t.snapshots()? == theirs, "{:?}", t.snapshots()?);

    job.spec["sink"]["existingRows"] = "Keep".into();
    job.start()?;
    for change in ["DELETE FROM t WHERE id = 3", CHANGE] {
        write(job, change)?;
        let mut wanted = job.source.contents(&job.schema)?;
        let kept = cells(&json!({"id": 50, "v": 50}));
        wanted.entry("t".into()).or_default().push(kept);
        until_read(job, &wanted)?;
    }
    Ok(())
}

fn existing_rows_are_replaced(job: &mut LakeJob<'_>) -> Result<()> {
    make_their_table(job)?;
    job.spec["sink"]["existingRows"] = "Replace".into();
    job.start()?;
    until_equal(job)?;
    // Their snapshot and one of the job's, so no reader has seen the table empty.
    let t = table(job, "t");
    ensure!(t.commits()? == 2, "{:?}", t.snapshots()?);
    follow(job, CHANGE)
}
