//! Random changes of rows, keys and columns, under kills, rescaling and a frozen coordinator.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use tailrace_e2e::{
    iceberg::Storage::{Bucket, Catalog, Folder},
    process::Signal,
};

use super::{
    LakeJob, MYSQL, POSTGRES,
    bank::{Bank, ensure_history_is_whole, until_commits},
    ensure_equal, finish, lake_test, table, until_equal, write,
};
use crate::{
    Lab, Suite,
    shop::{Shop, restart_with},
    tests,
};

pub fn add(suite: &mut Suite) {
    lake_test!(suite, random_changes_survive_kills_and_rescaling,
        Sample: [
            (MYSQL, Folder, 2), (MYSQL, Catalog, 3), (POSTGRES, Folder, 3), (POSTGRES, Catalog, 2),
        ],
        Full: [
            (MYSQL, Folder, 3), (MYSQL, Catalog, 2), (POSTGRES, Folder, 2), (POSTGRES, Catalog, 3),
            (MYSQL, Bucket, 2), (POSTGRES, Bucket, 3),
        ],
    );
    lake_test!(suite, a_frozen_coordinator_commits_nothing_stale,
        Sample: [(MYSQL, Bucket, 3)],
        Full: [(MYSQL, Folder, 2), (MYSQL, Catalog, 2)],
    );
    tests!(suite: documents_survive_kills_and_rescaling);
}

/// Each run of the job is killed soon after a schema change.
pub fn kill_and_rescale(job: &mut LakeJob<'_>, bank: &mut Bank) -> Result<()> {
    let widen = job.source.retype("accounts", "flag", "BIGINT");
    let rounds = [
        (3, "ALTER TABLE accounts ADD COLUMN flag INT DEFAULT 7"),
        (2, "ALTER TABLE accounts RENAME COLUMN note TO remark"),
        (5, widen.as_str()),
        (1, "ALTER TABLE accounts DROP COLUMN remark"),
    ];
    bank.under_writes(job, |job, traffic| {
        // This one is killed as its first snapshots begin.
        restart_with(job, 2)?;
        for (workers, change) in rounds {
            restart_with(job, workers)?;
            job.settle()?;
            until_commits(job, 2)?;
            traffic.paused(|| write(job, change))?;
            traffic.advance_by(4 * workers)?;
        }
        restart_with(job, 2)?;
        until_commits(job, 1)
    })?;
    until_equal(job)?;
    job.settle()?;
    job.terminate()
}

fn random_changes_survive_kills_and_rescaling(job: &mut LakeJob<'_>) -> Result<()> {
    let mut bank = Bank::open(job)?;
    kill_and_rescale(job, &mut bank)?;
    ensure_equal(job)?;
    ensure_history_is_whole(job)?;
    ensure_deletes_suit_the_format(job)?;
    job.says("verify", 0, &["the sink equals the source"])?;
    Ok(())
}

fn ensure_deletes_suit_the_format(job: &LakeJob<'_>) -> Result<()> {
    let accounts = table(job, "accounts");
    let format = accounts.metadata()?["format-version"].clone();
    ensure!(format == job.sink.format, "the format is {format}");
    let mut kinds = BTreeSet::<String>::new();
    for snapshot in accounts.snapshots()? {
        kinds.extend(accounts.files(&snapshot)?.into_iter().map(|file| file.kind));
    }
    let deletes = match job.sink.format {
        2 => "position_deletes parquet",
        _ => "position_deletes puffin",
    };
    let wanted = ["data parquet", "list", "manifest", deletes].map(String::from);
    ensure!(kinds == BTreeSet::from(wanted), "{kinds:?}");
    Ok(())
}

fn a_frozen_coordinator_commits_nothing_stale(job: &mut LakeJob<'_>) -> Result<()> {
    let mut bank = Bank::open(job)?;
    job.start()?;
    job.settle()?;
    bank.under_writes(job, |job, _| {
        until_commits(job, 2)?;
        let mut frozen = job.detach().context("it does not run")?;
        frozen.signal(Signal::SIGSTOP)?;
        restart_with(job, 2)?;
        until_commits(job, 2)?;
        frozen.signal(Signal::SIGCONT)?;
        ensure!(frozen.wait()? == 1, "{}", job.log());
        until_commits(job, 1)
    })?;
    until_equal(job)?;
    finish(job)?;
    ensure_history_is_whole(job)
}

fn documents_survive_kills_and_rescaling(lab: &Lab) -> Result<()> {
    let (shop, schema) = Shop::open(lab, "mongodb")?;
    let (source, lake) = (lab.mongodb()?, lab.lake(Catalog, 3)?);
    let mut job = lake.job(&*source, &schema)?;
    shop.under_writes(&schema, |traffic| {
        for workers in [1, 3, 2] {
            restart_with(&mut job, workers)?;
            job.settle()?;
            traffic.advance()?;
        }
        Ok(())
    })?;
    until_equal(&mut job)
}
