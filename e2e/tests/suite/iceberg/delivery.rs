//! When the job commits, what a snapshot says of itself, and commits that are lost or late.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    eventually,
    iceberg::{
        Fate,
        Storage::{Catalog, Folder},
    },
    process::Signal,
};

use super::{
    CHANGE, LakeJob, MYSQL, POSTGRES, TABLES, begin, configure, ensure_equal, finish, follow,
    lake_test, table, until_counted, until_equal, write,
};
use crate::{Suite, shop::restart_with};

pub fn add(suite: &mut Suite) {
    lake_test!(suite, each_snapshot_says_its_position, Sample: [(MYSQL, Folder, 2)]);
    lake_test!(suite, an_idle_table_gets_no_commit,
        Sample: [(POSTGRES, Folder, 2)],
        Full: [(MYSQL, Catalog, 3)],
    );
    lake_test!(suite, a_run_commits_everything_before_it_ends, Sample: [(MYSQL, Folder, 3)]);
    lake_test!(suite, a_commit_whose_reply_is_lost_counts_once,
        Sample: [(MYSQL, Catalog, 2)],
        Full: [(POSTGRES, Catalog, 3)],
    );
    lake_test!(suite, a_stale_coordinators_commit_comes_too_late, Sample: [(MYSQL, Catalog, 3)]);
}

fn value(job: &LakeJob<'_>, query: &str) -> Result<String> {
    job.source.rows(query)?.concat().pop().context("no rows")
}

fn executed(job: &LakeJob<'_>) -> Result<String> {
    value(job, "SELECT @@gtid_executed")
}

/// Other tests write to the server too, so a position is known only to lie between two marks.
fn each_snapshot_says_its_position(job: &mut LakeJob<'_>) -> Result<()> {
    begin(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0)",
    )?;
    let count = "UPDATE t SET n = n + 1";
    // The mark at `n` is from after the transaction that counted to `n`, and before the next.
    let mut marks = vec![executed(job)?];
    for _ in 0..4 {
        for _ in 0..3 {
            write(job, count)?;
            marks.push(executed(job)?);
        }
        until_equal(job)?;
    }
    finish(job)?;

    let is_within = |part: &str, whole: &str| -> Result<bool> {
        Ok(value(job, &format!("SELECT GTID_SUBSET('{part}', '{whole}')"))? == "1")
    };
    let t = table(job, "t");
    ensure!(t.commits()? >= 5, "{:?}", t.snapshots()?);
    for snapshot in t.snapshots()? {
        let position = snapshot.position.as_deref().context("no position")?;
        let rows = t.rows_at(&snapshot)?;
        ensure!(rows.len() == 1, "{rows:?} at {snapshot:?}");
        let n: usize = rows[0]["n"].parse()?;
        if n > 0 {
            let is_early = is_within(position, &marks[n - 1])?;
            ensure!(!is_early, "{snapshot:?} lacks the count to {n}");
        }
        if let Some(next) = marks.get(n + 1) {
            let is_late = is_within(next, position)?;
            ensure!(!is_late, "{snapshot:?} is past the count to {n}");
        }
    }
    Ok(())
}

fn an_idle_table_gets_no_commit(job: &mut LakeJob<'_>) -> Result<()> {
    let busy = "INSERT INTO heap VALUES (5)";
    begin(job, TABLES)?;
    follow(job, busy)?;
    let idle = table(job, "t");
    let (metadata, snapshots) = (idle.metadata()?, idle.snapshots()?);
    for _ in 0..3 {
        follow(job, busy)?;
    }
    job.fresh_checkpoint()?;
    let later = idle.metadata()?;
    ensure!(later == metadata, "{metadata} has become {later}");

    restart_with(job, 2)?;
    follow(job, busy)?;
    finish(job)?;
    ensure!(idle.snapshots()? == snapshots, "{:?}", idle.snapshots()?);
    Ok(())
}

fn a_run_commits_everything_before_it_ends(job: &mut LakeJob<'_>) -> Result<()> {
    configure(job, json!({"commitInterval": "1h"}));
    // The first run takes the snapshots, and the second has only changes.
    for change in [TABLES, CHANGE] {
        write(job, change)?;
        job.spec["source"]["stop"] = json!({"position": executed(job)?});
        job.start()?;
        ensure!(job.wait()? == 0, "{}", job.log());
        ensure_equal(job)?;
    }
    Ok(())
}

fn a_commit_whose_reply_is_lost_counts_once(job: &mut LakeJob<'_>) -> Result<()> {
    let door = job.sink.door()?;
    let insert = "INSERT INTO heap VALUES (7)";
    write(job, TABLES)?;
    // The first commit of all is a table's snapshot.
    door.next_commit(Fate::LoseReply)?;
    job.start()?;
    until_counted(job, "lost", 1)?;
    until_equal(job)?;
    for (lost, fate) in [(2, Fate::LoseReply), (3, Fate::GatewayTimeout)] {
        door.next_commit(fate)?;
        write(job, insert)?;
        until_counted(job, "lost", lost)?;
        follow(job, CHANGE)?;
    }

    // This one lands after its sender has died.
    door.next_commit(Fate::Hold)?;
    write(job, insert)?;
    until_counted(job, "held", 1)?;
    job.kill();
    door.next_commit(Fate::Pass)?;
    eventually("the held commit", || {
        ensure!(door.count("heldAndApplied")? == 1, "it has not landed");
        Ok(())
    })?;
    job.start()?;
    follow(job, CHANGE)?;
    finish(job)
}

fn a_stale_coordinators_commit_comes_too_late(job: &mut LakeJob<'_>) -> Result<()> {
    let door = job.sink.door()?;
    begin(job, TABLES)?;
    door.next_commit(Fate::Hold)?;
    write(job, "INSERT INTO heap VALUES (7)")?;
    until_counted(job, "held", 1)?;
    let mut frozen = job.detach().context("it does not run")?;
    frozen.signal(Signal::SIGSTOP)?;

    job.start()?;
    follow(job, CHANGE)?;
    door.next_commit(Fate::Pass)?;
    until_counted(job, "heldAndRejected", 1)?;
    // It wakes to a conflict, as if another engine had compacted the table, and must not try again.
    frozen.signal(Signal::SIGCONT)?;
    ensure!(frozen.wait()? == 1, "{}", job.log());
    follow(job, CHANGE)?;
    finish(job)
}
