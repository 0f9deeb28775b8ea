//! What a thousand commits cost a table's readers.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tailrace_e2e::job::Job;

use super::warehouse;
use crate::{
    backlog, meter, report,
    rig::{Rig, SCHEMA},
};

const TABLE: &str = "sbtest1";
const ROWS: u32 = 1_000_000;
const COMMITS: usize = 1000;
const UPDATES: u32 = 50;
/// Also the number of inserts, so that the table keeps about its size.
const DELETES: u32 = 25;
/// Random text as long as sysbench's in the column `c`.
const TEXT: &str = "LEFT(SHA2(RAND(), 512), 119)";

/// Transactions of random updates, deletes and inserts.
struct Churn {
    dice: StdRng,
    last_id: u32,
}

impl Churn {
    fn ids(&mut self, count: u32) -> String {
        let ids: Vec<_> = (0..count)
            .map(|_| self.dice.random_range(1..=self.last_id).to_string())
            .collect();
        ids.join(", ")
    }

    fn transaction(&mut self) -> String {
        let (updated, deleted) = (self.ids(UPDATES), self.ids(DELETES));
        let mut rows = Vec::new();
        for _ in 0..DELETES {
            self.last_id += 1;
            let (id, k) = (self.last_id, self.dice.random_range(1..=ROWS));
            rows.push(format!("({id}, {k}, {TEXT}, LEFT({TEXT}, 59))"));
        }
        format!(
            "BEGIN;
             UPDATE {SCHEMA}.{TABLE} SET k = k + 1, c = {TEXT} WHERE id IN ({updated});
             DELETE FROM {SCHEMA}.{TABLE} WHERE id IN ({deleted});
             INSERT INTO {SCHEMA}.{TABLE} VALUES {};
             COMMIT",
            rows.join(", ")
        )
    }
}

/// The table's snapshots, leaving out those of compaction.
fn commits(job: &Job<'_>) -> Result<usize> {
    let version = warehouse::version(job, TABLE)?;
    let path =
        warehouse::table_folder(job, TABLE).join(format!("metadata/v{version}.metadata.json"));
    let metadata: Value = serde_json::from_slice(&fs::read(path)?)?;
    let snapshots = metadata["snapshots"].as_array().into_iter().flatten();
    Ok(snapshots
        .filter(|snapshot| snapshot["summary"]["operation"] != "replace")
        .count())
}

/// Writes a transaction for each commit, so that a slow job gets no more changes than a fast one.
/// Returns the number of commits since the table's first.
fn age(rig: &Rig, job: &mut Job<'_>) -> Result<usize> {
    job.start()?;
    let first = job.until("the table's first commit", |job| {
        let count = commits(job)?;
        ensure!(count > 0, "it has none");
        Ok(count)
    })?;
    let mut session = rig.source.connect()?;
    let mut churn = Churn {
        dice: StdRng::seed_from_u64(0),
        last_id: ROWS,
    };
    let (mut written, mut made) = (0, 0);
    // A compaction is a new version too, so two transactions may come to share a commit.
    while made < COMMITS {
        ensure!(
            written < 3 * COMMITS,
            "{written} transactions have made only {made} commits"
        );
        for _ in made..COMMITS {
            let before = warehouse::version(job, TABLE)?;
            session.run(&churn.transaction())?;
            written += 1;
            job.until("a commit", |job| {
                ensure!(warehouse::version(job, TABLE)? > before, "none has come");
                Ok(())
            })?;
        }
        made = commits(job)?.saturating_sub(first);
    }
    // It may not have read the last transaction yet.
    let wanted = warehouse::source_checksums(rig)?;
    job.until("the last commit", |job| warehouse::check(rig, job, &wanted))?;
    job.terminate()?;
    Ok(commits(job)?.saturating_sub(first))
}

/// The median of a reader's times for one table, in milliseconds, if it read the right rows.
fn median_ms(reads: &Value, wanted: &str) -> Result<f64> {
    let found = reads["checksum"].as_str().context("no checksum")?;
    ensure!(
        found == wanted,
        "the table's count and checksum are {found}, and the source's {wanted}"
    );
    let seconds: Vec<f64> = serde_json::from_value(reads["seconds"].clone())?;
    Ok(1e3 * meter::quantile(seconds, 0.5))
}

pub fn run() -> Result<()> {
    let rig = Rig::start(1, ROWS)?;
    let often = json!({"sink": {"iceberg": {"commitInterval": "10ms"}}});
    let mut aged = warehouse::job(&rig)?.with(often);
    let made = age(&rig, &mut aged)?;
    let mut fresh = warehouse::snapshot_job(&rig)?;
    meter::to_end(&mut fresh)?;
    let wanted = warehouse::source_checksums(&rig)?.remove(0);
    let tables = [&fresh, &aged].map(|job| warehouse::table_folder(job, TABLE));

    report::heading(&format!(
        "A full read of 1,000,000 rows in Iceberg, right after {made} commits"
    ));
    rig.rest()?;
    compare_reads(&tables, &wanted)?;

    report::heading("The same, once the job has completed and compacted the deletes away");
    backlog::stop_now(&rig, &mut aged)?;
    meter::to_end(&mut aged)?;
    rig.rest()?;
    compare_reads(&tables, &wanted)
}

/// The fresh table comes first.
fn compare_reads(tables: &[PathBuf; 2], wanted: &str) -> Result<()> {
    let reads = warehouse::ask_readers("reads", tables)?;
    for reader in ["PyIceberg", "chdb"] {
        let fresh_ms = median_ms(&reads[reader][0], wanted)
            .with_context(|| format!("{reader}, on the fresh table"))?;
        let aged_ms = median_ms(&reads[reader][1], wanted)
            .with_context(|| format!("{reader}, after the commits"))?;
        report::figure(&format!("{reader}: a fresh table"), fresh_ms, "ms");
        report::figure(&format!("{reader}: after the commits"), aged_ms, "ms");
        let name = format!("{reader}: time over the fresh table's");
        report::at_most(&name, aged_ms / fresh_ms, "times", 2.0);
    }
    Ok(())
}
