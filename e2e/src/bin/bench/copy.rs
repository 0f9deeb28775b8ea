//! A snapshot of a million rows.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    floor::Files,
    meter::{self, Usage},
    report::{self, Chart},
    rig::{Rig, SCHEMA},
};

pub fn snapshot(rig: &Rig) -> Result<Usage> {
    let mut job = rig
        .job()?
        .with(json!({"source": {"startup": {"mode": "SnapshotOnly"}}}));
    let usage = meter::to_end(&mut job)?;
    rig.check_and_drop(&job.target).map(|()| usage)
}

fn dump(rig: &Rig) -> Result<()> {
    rig.sink.run("CREATE DATABASE peer")?;
    let mut reader = Rig::client("mysqldump", &rig.source);
    let mut reader = reader
        .args(["--single-transaction", "--set-gtid-purged=OFF", SCHEMA])
        .stdout(Stdio::piped())
        .spawn()?;
    let written = Rig::client("mysql", &rig.sink)
        .arg("peer")
        .stdin(reader.stdout.take().context("no output")?)
        .status()?;
    ensure!(
        reader.wait()?.success() && written.success(),
        "mysqldump failed"
    );
    Ok(())
}

pub fn run(rig: &Rig, files: &Files, runs: usize, chart: &mut Chart) -> Result<()> {
    let peer = |work: &dyn Fn() -> Result<()>| {
        let usage = meter::time(work)?;
        rig.check_and_drop("peer").map(|()| usage)
    };
    let mut results: [Vec<Usage>; 4] = Default::default();
    for _ in 0..runs {
        for (local_infile, floor) in [&files.inserts, &files.loads].into_iter().enumerate() {
            rig.sink
                .run(&format!("SET GLOBAL local_infile = {local_infile}"))?;
            results[2 * local_infile].push(peer(&|| floor.run(rig, "peer"))?);
            results[2 * local_infile + 1].push(snapshot(rig)?);
        }
    }
    chart.begin("Snapshot 1,000,000 rows");
    let names = [
        "floor: INSERT",
        "Tailrace, local_infile off",
        "floor: LOAD DATA",
        "Tailrace, local_infile on",
    ];
    let [insert_floor, insert, load_floor, load] =
        [0, 1, 2, 3].map(|at| chart.add(names[at], &results[at]));
    chart.add("mysqldump into mysql", &[peer(&|| dump(rig))?]);
    report::contest("local_infile off", insert, insert_floor, 1.25);
    report::contest("local_infile on", load, load_floor, 1.25);
    Ok(())
}
