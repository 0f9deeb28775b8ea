//! The CPU of the snapshot and the catch-up, beside that of another build of Tailrace.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::job;

use crate::{
    backlog::{self, Backlog},
    meter::{self, Usage},
    report,
    rig::Rig,
};

const MOST_CPU_RATIO: f64 = 1.1;

#[derive(Default)]
struct Contest {
    ours: Vec<Usage>,
    theirs: Vec<Usage>,
}

impl Contest {
    fn add(&mut self, program: &Path, usage: Usage) {
        if program == job::program() {
            self.ours.push(usage);
        } else {
            self.theirs.push(usage);
        }
    }

    fn report(&self, work: &str) {
        report::heading(&format!("{work}, beside the other build"));
        let (ours, theirs) = (meter::typical(&self.ours), meter::typical(&self.theirs));
        for (name, usage) in [("this build", ours), ("the other", theirs)] {
            report::figure(&format!("{name}: time"), usage.seconds, "s");
            report::figure(&format!("{name}: CPU"), usage.cpu_seconds, "s");
            report::figure(&format!("{name}: peak memory"), usage.peak_mib, "MiB");
        }
        let ratio = ours.cpu_seconds / theirs.cpu_seconds;
        report::at_most("CPU over the other's", ratio, "", MOST_CPU_RATIO);
    }
}

pub fn run(other: &Path, runs: usize) -> Result<()> {
    let mut programs = [job::program(), other.canonicalize()?];
    ensure!(programs[0] != programs[1], "--against names this build");
    let rig = Rig::start(4, 250_000)?;
    rig.sink.run("SET GLOBAL local_infile = ON")?;

    let mut snapshots = Contest::default();
    let mut jobs = Vec::new();
    for _ in 0..runs {
        for program in &programs {
            let startup = json!({"source": {"startup": {"mode": "SnapshotOnly"}}});
            let mut job = rig.job()?.with(startup);
            job.program.clone_from(program);
            snapshots.add(program, meter::to_end(&mut job)?);
            rig.check(&job.target)?;
            jobs.push(job);
        }
        programs.reverse();
    }
    snapshots.report("Snapshot 1,000,000 rows");

    Backlog::write(&rig)?;
    let mut catch_ups = Contest::default();
    for job in jobs {
        let mut job = backlog::until_now(&rig, job)?;
        // Reading its tables also puts them in the buffer pool.
        let is_behind = rig.check(&job.target).is_err();
        ensure!(is_behind, "there is nothing to catch up on");
        let usage = meter::to_end(&mut job)?;
        catch_ups.add(&job.program, usage);
        rig.check_and_drop(&job.target)?;
    }
    catch_ups.report("Catch up on 100,000 transactions");
    Ok(())
}
