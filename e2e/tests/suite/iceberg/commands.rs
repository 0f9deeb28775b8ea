//! `verify` and `cleanup`.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    eventually,
    iceberg::{
        Fate,
        Storage::{Catalog, Folder},
    },
};

use super::{
    CHANGE, LakeJob, MYSQL, POSTGRES, TABLES, begin, ensure_equal, follow, lake_test, table,
    until_equal,
};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, verify_finds_and_repairs_lost_rows,
        Sample: [(MYSQL, Folder, 2)],
        Full: [(POSTGRES, Catalog, 2)],
    );
    lake_test!(suite, cleanup_leaves_the_tables_and_nothing_else, Sample: [(MYSQL, Catalog, 2)]);
}

fn verify_finds_and_repairs_lost_rows(job: &mut LakeJob<'_>) -> Result<()> {
    begin(job, TABLES)?;
    follow(job, CHANGE)?;
    job.says("verify", 0, &["the sink equals the source"])?;
    table(job, "t").compact_and_lose("3")?;
    table(job, "heap").compact_and_lose("1")?;
    job.says(
        "verify",
        1,
        &["differ in 2 table(s)", "missing", r#"{"id":3}"#],
    )?;
    job.says("verify --repair", 0, &["the sink equals the source"])?;
    until_equal(job)?;
    follow(job, CHANGE)
}

fn cleanup_leaves_the_tables_and_nothing_else(job: &mut LakeJob<'_>) -> Result<()> {
    let (door, t) = (job.sink.door()?, table(job, "t"));
    begin(job, TABLES)?;
    follow(job, CHANGE)?;
    // A new snapshot is loaded, and cannot be committed.
    door.next_commit(Fate::Refuse)?;
    job.operate(json!({"name": "again", "recopy": ["*.t"]}))?;
    eventually("the refusal", || {
        ensure!(door.count("refused")? > 0, "{}", job.log());
        Ok(())
    })?;
    job.kill();
    door.next_commit(Fate::Pass)?;
    ensure!(!t.unreachable_files()?.is_empty(), "nothing was loaded");

    job.says("cleanup", 0, &["removed the checkpoints"])?;
    ensure_equal(job)?;
    let left = t.unreachable_files()?;
    ensure!(left.is_empty(), "{left:?}");
    let mut unread = vec![job.state_folder()];
    while let Some(path) = unread.pop() {
        ensure!(!path.is_file(), "{} is left", path.display());
        for entry in std::fs::read_dir(&path).into_iter().flatten() {
            unread.push(entry?.path());
        }
    }
    Ok(())
}
