//! Compaction, expiry, and which files the job removes.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    iceberg::Storage::{Bucket, Catalog, Folder},
    process::{self, free_port},
    server::{self, Rows},
};

use super::{
    CHANGE, LakeJob, MYSQL, TABLES,
    bank::{Bank, until_commits},
    begin, configure, finish, follow, lake_test, table, until_equal,
};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, many_commits_leave_few_files,
        Sample: [(MYSQL, Folder, 2)],
        Full: [(MYSQL, Catalog, 3)],
    );
    lake_test!(suite, only_the_jobs_own_unneeded_files_go, Sample: [(MYSQL, Folder, 2)]);
    lake_test!(suite, a_short_retention_takes_nothing_that_is_needed,
        Sample: [(MYSQL, Catalog, 3)],
        Full: [(MYSQL, Folder, 2), (MYSQL, Bucket, 2)],
    );
}

/// Each adds a file of rows and one of deletes, and a manifest for either.
const COMMITS: usize = 60;

fn many_commits_leave_few_files(job: &mut LakeJob<'_>) -> Result<()> {
    let mut bank = Bank::open(job)?;
    let port = free_port()?;
    job.start_with(&[("TAILRACE_METRICS_ADDRESS", &format!("127.0.0.1:{port}"))])?;
    bank.under_writes(job, |job, _| until_commits(job, COMMITS))?;
    until_equal(job)?;
    let page = process::ask(("127.0.0.1", port), "GET /metrics")?;
    let metric = |name: &str| -> Result<f64> {
        let prefix = format!("tailrace_{name}");
        let line = page.lines().find(|line| line.starts_with(&prefix));
        let figure = line.and_then(|line| line.rsplit(' ').next());
        Ok(figure
            .with_context(|| format!("no {name}: {page}"))?
            .parse()?)
    };
    ensure!(metric("worker_table_commits_total")? >= COMMITS as f64);
    ensure!(metric("worker_compacted_files_total")? > 0.0);
    ensure!(
        metric("worker_upkeep_failures_total")? == 0.0,
        "{}",
        job.log()
    );
    ensure!(metric("commit_interval_seconds")? > 0.0);
    finish(job)?;

    for name in ["accounts", "entries"] {
        let table = table(job, name);
        let files = table.files(&table.last_snapshot()?)?;
        for kind in ["data", "position_deletes", "manifest"] {
            let count = files
                .iter()
                .filter(|file| file.kind.starts_with(kind))
                .count();
            ensure!(count <= COMMITS / 3, "{name} has {count} files of {kind}");
        }
        let snapshots = table.snapshots()?;
        let mut compactions = 0;
        for pair in snapshots.windows(2).filter(|pair| pair[1].is_compaction()) {
            compactions += 1;
            ensure!(pair[0].position == pair[1].position, "{pair:?}");
            let before = Rows::from([(name.to_owned(), table.rows_at(&pair[0])?)]);
            let after = Rows::from([(name.to_owned(), table.rows_at(&pair[1])?)]);
            server::ensure_same(&before, &after)?;
        }
        ensure!(compactions > 0, "{name} was never compacted");
    }
    Ok(())
}

/// Waits until the table has only this many snapshots, and no file of the job's that they do not need.
fn until_swept(job: &mut LakeJob<'_>, name: &str, snapshots: usize) -> Result<()> {
    let table = table(job, name);
    job.until("snapshots to expire, and their files to go", |_| {
        let found = table.snapshots()?;
        ensure!(found.len() == snapshots, "{name} has {found:?}");
        let mut left = table.unreachable_files()?;
        left.retain(|file| file.starts_with("tailrace-"));
        ensure!(left.is_empty(), "{name} has {left:?}");
        Ok(())
    })
}

fn only_the_jobs_own_unneeded_files_go(job: &mut LakeJob<'_>) -> Result<()> {
    let t = table(job, "t");
    begin(job, TABLES)?;
    // No two of these share a file of rows.
    let mut history = Vec::new();
    for id in [10, 20, 30, 40] {
        follow(job, &format!("TRUNCATE t; INSERT INTO t VALUES ({id}, 0)"))?;
        history.push(t.last_snapshot()?);
    }
    job.terminate()?;
    let (tagged, branched, doomed) = (&history[0], &history[1], &history[2]);
    t.tag(tagged)?;
    t.branch(branched)?;
    let mut doomed_files = t.files(doomed)?;
    doomed_files.retain(|file| file.kind == "data parquet" || file.kind == "list");
    ensure!(doomed_files.len() >= 2, "{doomed_files:?}");
    let folder = job.sink.folder()?.join(&job.target).join("t");
    let strangers =
        ["data/00000-theirs.parquet", "metadata/theirs.avro"].map(|name| folder.join(name));
    for file in &strangers {
        std::fs::write(file, "another engine has yet to commit this")?;
    }

    // The table is idle from here on.
    configure(job, json!({"snapshotRetention": "1s"}));
    job.start()?;
    until_swept(job, "t", 3)?;
    finish(job)?;
    for file in &doomed_files {
        let path = Path::new(file.path.trim_start_matches("file:"));
        ensure!(!path.exists(), "{file:?} is left");
    }
    for file in &strangers {
        ensure!(file.exists(), "{} is gone", file.display());
    }
    for (snapshot, id) in [(tagged, "10"), (branched, "20")] {
        let rows = t.rows_at(snapshot)?;
        ensure!(rows.len() == 1 && rows[0]["id"] == id, "{rows:?}");
    }
    Ok(())
}

/// The files of a snapshot that is being loaded are in no Iceberg snapshot, and outlast the retention.
fn a_short_retention_takes_nothing_that_is_needed(job: &mut LakeJob<'_>) -> Result<()> {
    configure(job, json!({"snapshotRetention": "1s"}));
    begin(job, TABLES)?;
    let rows: Vec<_> = (10..310).map(|id| format!("({id}, 0)")).collect();
    follow(job, &format!("INSERT INTO t VALUES {}", rows.join(", ")))?;
    job.spec["limits"] = json!({"sourceRowsPerSecond": 100});
    job.operate(json!({"name": "again", "recopy": ["*.t"]}))?;
    job.until_status("the new snapshot to be scheduled", |status| {
        status["operations"][0]["state"] == "Succeeded"
    })?;
    job.settle()?;
    for _ in 0..3 {
        follow(job, CHANGE)?;
    }
    until_swept(job, "t", 1)?;
    until_swept(job, "heap", 1)?;
    until_equal(job)
}
