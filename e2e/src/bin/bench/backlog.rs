//! Catching up on sysbench's transactions.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{job::Job, process::output};

use crate::{
    delay,
    floor::Files,
    meter::{self, Usage},
    report::{self, Chart},
    rig::{Rig, SCHEMA},
};

const ADDED_ROUND_TRIP: Duration = Duration::from_millis(5);
const TRANSACTIONS: u32 = 100_000;
pub const CHANGES: u32 = 4 * TRANSACTIONS;

pub struct Backlog {
    from: String,
}

impl Backlog {
    pub fn write(rig: &Rig) -> Result<Self> {
        let from = rig.position()?;
        output(rig.sysbench().args([
            "--threads=4",
            "--time=0",
            &format!("--events={TRANSACTIONS}"),
            "run",
        ]))?;
        Ok(Self { from })
    }
}

/// A job that has snapshotted the tables and stopped at a checkpoint.
pub fn copy_and_stop(rig: &Rig) -> Result<Job<'_>> {
    rig.sink.run("SET GLOBAL local_infile = ON")?;
    let mut job = rig
        .job()?
        .with(json!({"source": {"startup": {"mode": "SnapshotOnly"}}}));
    meter::to_end(&mut job).map(|_| job)
}

/// Has the job end once it has all that the source has now.
pub fn stop_now(rig: &Rig, job: &mut Job<'_>) -> Result<()> {
    let stop = json!({"source": {"startup": null, "stop": {"position": rig.position()?}}});
    tailrace_e2e::job::merge(&mut job.spec, stop);
    Ok(())
}

pub fn until_now<'a>(rig: &Rig, mut job: Job<'a>) -> Result<Job<'a>> {
    stop_now(rig, &mut job)?;
    Ok(job)
}

/// Reading its tables puts them in the buffer pool, as loading the floor's does.
pub fn catch_up(rig: &Rig, job: Job<'_>) -> Result<Usage> {
    let mut job = until_now(rig, job)?;
    ensure!(
        rig.check(&job.target).is_err(),
        "there is nothing to catch up on"
    );
    rig.rest()?;
    let usage = meter::to_end(&mut job)?;
    rig.check_and_drop(&job.target)?;
    Ok(usage)
}

/// It takes two jobs for each run.
pub fn run(
    rig: &Rig,
    files: &Files,
    backlog: &Backlog,
    jobs: Vec<Job<'_>>,
    chart: &mut Chart,
) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    let (upserts, mut floors, mut ours) = (files.upserts(rig)?, Vec::new(), Vec::new());
    let far_port = delay::before(rig.sink.port, ADDED_ROUND_TRIP)?;
    let mut distant = Vec::new();
    let mut jobs = jobs.into_iter();
    while let (Some(near), Some(far)) = (jobs.next(), jobs.next()) {
        ours.push(catch_up(rig, near)?);
        let far = far.with(json!({"sink": {"mysql": {"port": far_port}}}));
        distant.push(catch_up(rig, far)?);
        files.loads.run(rig, "peer")?;
        rig.rest()?;
        floors.push(meter::time(|| upserts.run(rig, "peer"))?);
        rig.check_and_drop("peer")?;
    }
    files.loads.run(rig, SCHEMA)?;
    rig.follow_as_replica(&backlog.from)?;
    rig.rest()?;
    let replica = meter::time(|| rig.replicate())?;
    rig.check_and_drop(SCHEMA)?;

    chart.begin("Catch up on 100,000 transactions");
    let (floor, ours) = (
        chart.add("floor: sorted upserts", &floors),
        chart.add("Tailrace", &ours),
    );
    chart.add("MySQL replica, 4 threads", &[replica]);
    let distant = chart.add("Tailrace, 5 ms from the sink", &distant);
    report::contest("catch-up", ours, floor, 1.15);
    let over_near = distant.seconds / ours.seconds;
    report::at_most(
        "catch-up: time 5 ms away, over near",
        over_near,
        "times",
        1.3,
    );
    report::at_least(
        "catch-up: speed over the replica's",
        replica.seconds / ours.seconds,
        "times",
        4.0,
    );
    Ok(())
}
