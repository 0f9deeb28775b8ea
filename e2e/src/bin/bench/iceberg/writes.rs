//! A snapshot into Iceberg, and the backlog on tables of two sizes.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use tailrace_e2e::{
    job::Job,
    mysql::{Flavor, PASSWORD},
    process::output,
};
use tempfile::TempDir;

use super::warehouse;
use crate::{
    backlog::{self, Backlog},
    meter::{self, Usage},
    report::{self, Chart},
    rig::{Rig, SCHEMA},
};

const TABLES: u32 = 4;
const ROWS_EACH: u32 = 250_000;
const MOST_MIB: f64 = 256.0;

/// Has the source send every row to `mysqlslap`, which only discards them. `mysql` would spend
/// longer on printing them than the source does on sending.
fn discard_rows(rig: &Rig) -> Result<()> {
    let queries: Vec<_> = rig
        .tables
        .iter()
        .map(|table| format!("SELECT * FROM {table}"))
        .collect();
    let mut client = Command::new(Flavor::MySql84.home().join("bin/mysqlslap"));
    client
        .args(["--no-defaults", "--silent", "--no-drop", "--delimiter=;"])
        .args([
            "--user=cdc",
            "--ssl-mode=DISABLED",
            "--get-server-public-key",
        ])
        .arg(format!("--host={}", rig.source.host))
        .arg(format!("--port={}", rig.source.port))
        .arg(format!("--create-schema={SCHEMA}"))
        .arg(format!("--query={}", queries.join(";")))
        .env("MYSQL_PWD", PASSWORD);
    // It can exit with 0 after a query has failed.
    let outcome = client.output()?;
    ensure!(
        outcome.status.success() && outcome.stderr.is_empty(),
        "mysqlslap failed: {}",
        String::from_utf8_lossy(&outcome.stderr)
    );
    Ok(())
}

pub fn snapshot(runs: usize, chart: &mut Chart) -> Result<()> {
    let rig = Rig::start(TABLES, ROWS_EACH)?;
    let wanted = warehouse::source_checksums(&rig)?;
    rig.rest()?;
    let (mut floors, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        floors.push(meter::time(|| discard_rows(&rig))?);
        let mut job = warehouse::snapshot_job(&rig)?;
        ours.push(meter::to_end(&mut job)?);
        warehouse::check(&rig, &job, &wanted)?;
    }
    chart.begin("Snapshot 1,000,000 rows into Iceberg");
    let floor = chart.add("floor: a client that discards", &floors);
    let ours = chart.add("Tailrace", &ours);
    let over_floor = ours.seconds / floor.seconds;
    report::at_most("time over the floor's", over_floor, "times", 2.5);
    report::figure("CPU", ours.cpu_seconds, "s");
    report::figure("peak memory", ours.peak_mib, "MiB");
    Ok(())
}

/// A job that has the backlog before it, and can be put back there for each run.
struct Behind<'a> {
    rig: &'a Rig,
    job: Job<'a>,
    /// The job's checkpoints and warehouse, as they were after its snapshot.
    saved: TempDir,
    wanted: Vec<String>,
}

impl<'a> Behind<'a> {
    fn prepare(rig: &'a Rig) -> Result<Self> {
        let mut job = warehouse::snapshot_job(rig)?;
        meter::to_end(&mut job)?;
        let saved = TempDir::new()?;
        link_files(job.folder.path(), saved.path())?;
        Backlog::write(rig)?;
        backlog::stop_now(rig, &mut job)?;
        let wanted = warehouse::source_checksums(rig)?;
        rig.rest()?;
        Ok(Self {
            rig,
            job,
            saved,
            wanted,
        })
    }

    fn catch_up(&mut self) -> Result<Usage> {
        let folder = self.job.folder.path();
        fs::remove_dir_all(folder)?;
        link_files(self.saved.path(), folder)?;
        let before = self.versions()?;
        let usage = meter::to_end(&mut self.job)?;
        ensure!(
            self.versions()? != before,
            "there was nothing to catch up on"
        );
        warehouse::check(self.rig, &self.job, &self.wanted)?;
        Ok(usage)
    }

    fn versions(&self) -> Result<Vec<u64>> {
        let version = |table: &String| warehouse::version(&self.job, table);
        self.rig.tables.iter().map(version).collect()
    }
}

/// Hard links are as good as copies, as a job never writes to a stored file again.
fn link_files(from: &Path, to: &Path) -> Result<()> {
    output(Command::new("cp").arg("-alT").arg(from).arg(to))?;
    Ok(())
}

fn report_backlog(runs: &[Usage], chart: &mut Chart) -> Usage {
    chart.begin("Commit 400,000 changes to Iceberg");
    let usage = chart.add("Tailrace, 1,000,000 rows", runs);
    report::at_most("CPU", usage.cpu_seconds, "s", 8.0);
    report::at_most("peak memory", usage.peak_mib, "MiB", MOST_MIB);
    usage
}

pub fn catch_up(runs: usize, chart: &mut Chart) -> Result<()> {
    let rig = Rig::start(TABLES, ROWS_EACH)?;
    let mut behind = Behind::prepare(&rig)?;
    let mut usages = Vec::new();
    for _ in 0..runs {
        usages.push(behind.catch_up()?);
    }
    report_backlog(&usages, chart);
    Ok(())
}

/// The catch-up, in turns with one whose changes are spread over ten times the rows.
pub fn growth(runs: usize, chart: &mut Chart) -> Result<()> {
    let small_rig = Rig::start(TABLES, ROWS_EACH)?;
    let mut small = Behind::prepare(&small_rig)?;
    let large_rig = Rig::start(TABLES, 10 * ROWS_EACH)?;
    let mut large = Behind::prepare(&large_rig)?;
    let (mut small_runs, mut large_runs) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        small_runs.push(small.catch_up()?);
        large_runs.push(large.catch_up()?);
    }
    let small = report_backlog(&small_runs, chart);
    let large = chart.add("Tailrace, 10,000,000 rows", &large_runs);
    let over_small = large.seconds / small.seconds;
    report::at_most("time over that with a tenth", over_small, "times", 3.0);
    report::figure("CPU", large.cpu_seconds, "s");
    report::at_most("peak memory", large.peak_mib, "MiB", MOST_MIB);
    Ok(())
}
