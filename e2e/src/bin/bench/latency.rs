//! The time from a commit in the source to its row being visible in the sink, and what an idle job
//! costs.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tailrace_e2e::process::Process;

use crate::{
    meter, report,
    rig::{Rig, SCHEMA},
};

const LOAD_FOR: Duration = Duration::from_secs(20);
const IDLE_FOR: Duration = Duration::from_secs(20);

pub fn run() -> Result<()> {
    let rig = Rig::start(4, 25_000)?;
    rig.source
        .run(&format!("CREATE TABLE {SCHEMA}.probe (id INT PRIMARY KEY)"))?;
    let mut job = rig.job()?;
    job.start()?;
    job.until_logged("streaming")?;
    let mut sysbench = rig.sysbench();
    let mut load = Process::spawn(
        sysbench.args(["--threads=4", "--time=0", "--rate=500", "run"]),
        &job.folder.path().join("load"),
    )?;
    let (mut source, mut sink, mut delays, start) = (
        rig.source.connect()?,
        rig.sink.connect()?,
        Vec::new(),
        Instant::now(),
    );
    while start.elapsed() < LOAD_FOR {
        let id = delays.len();
        source.run(&format!("INSERT INTO {SCHEMA}.probe VALUES ({id})"))?;
        let committed = Instant::now();
        while sink
            .rows(&format!(
                "SELECT 1 FROM {}.probe WHERE id = {id}",
                job.target
            ))?
            .is_empty()
        {
            ensure!(
                committed.elapsed() < LOAD_FOR,
                "a row never arrived:\n{}",
                job.log()
            );
            sleep(Duration::from_millis(1));
        }
        delays.push(committed.elapsed().as_secs_f64() * 1e3);
        sleep(Duration::from_millis(10));
    }
    load.ensure_running()?;
    drop(load);
    job.until("the last rows", |job| rig.check(&job.target))?;
    report::heading(&format!(
        "Latency at 500 transactions a second, over {} probes",
        delays.len()
    ));
    report::at_most("median", meter::quantile(delays.clone(), 0.5), "ms", 20.0);
    report::at_most("99th percentile", meter::quantile(delays, 0.99), "ms", 25.0);

    let pid = job.process()?.id();
    let before = meter::cpu(pid)?.1;
    sleep(IDLE_FOR);
    report::heading("Idle, after that copy and load");
    report::at_most("memory", meter::memory_mib(pid, "VmRSS")?, "MiB", 25.0);
    report::figure(
        "CPU",
        100.0 * (meter::cpu(pid)?.1 - before) / IDLE_FOR.as_secs_f64(),
        "% of a core",
    );
    Ok(())
}
