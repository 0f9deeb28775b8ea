//! The backlog as JSON in a file, by Tailrace and by Debezium's embedded engine.

use std::{
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io::{BufRead, BufReader},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    eventually,
    java::{self, java},
    job::Job,
    mysql::PASSWORD,
    process::{self, Process},
};
use tempfile::TempDir;

use crate::{
    backlog::{self, CHANGES},
    meter::{self, Usage},
    report::{self, Chart},
    rig::{Rig, SCHEMA},
};

/// A job and a connector, each stopped where the backlog will begin.
pub struct Pair<'a>(Job<'a>, TempDir);

fn engine(rig: &Rig, folder: &Path, more: &str) -> Result<Process> {
    let settings = format!(
        "name=bench\nconnector.class=io.debezium.connector.mysql.MySqlConnector\ntopic.\
         prefix=tailrace\nsnapshot.mode=no_data
         database.hostname=127.0.0.1\ndatabase.port={}\ndatabase.user=cdc\ndatabase.\
         password={PASSWORD}\ndatabase.server.id=1
         database.ssl.mode=disabled\ndatabase.allowPublicKeyRetrieval=true\ndatabase.include.\
         list={SCHEMA}\nsnapshot.locking.mode=none
         include.schema.changes=false\nconverter.schemas.enable=false\noffset.storage.file.\
         filename=offsets
         schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory\nschema.\
         history.internal.file.filename=history\n{more}",
        rig.source.port
    );
    let settings = java::properties(folder, "engine", &settings)?;
    std::fs::write(folder.join("events"), "")?;
    Process::spawn(
        java("debezium", folder).args(["Embedded", &settings, "events"]),
        &folder.join("log"),
    )
}

pub fn prime(rig: &Rig) -> Result<Pair<'_>> {
    let sink =
        json!({"mysql": null, "stdout": {"events": {"keySchemas": false, "valueSchemas": false}}});
    let start = json!({"startup": {"mode": "Latest"}, "stop": {"position": rig.position()?}});
    let (mut job, folder) = (
        rig.job()?.with(json!({"sink": sink, "source": start})),
        TempDir::new()?,
    );
    meter::to_end(&mut job)?;
    java::compile("Embedded", "debezium", folder.path())?;
    let mut process = engine(
        rig,
        folder.path(),
        "heartbeat.interval.ms=100\noffset.flush.interval.ms=0",
    )?;
    eventually("Debezium's first offset", || {
        process.ensure_running()?;
        let offsets = process::read_log(&folder.path().join("offsets"));
        (offsets.contains("gtids") && !offsets.contains("\"snapshot_completed\":false"))
            .then_some(())
            .with_context(|| process::tail(&folder.path().join("log")))
    })?;
    process
        .signal(process::Signal::SIGTERM)
        .and_then(|()| process.wait())?;
    Ok(Pair(job, folder))
}

/// Until its last event, and its rate over the second half.
fn run_debezium(rig: &Rig, folder: &Path) -> Result<(Usage, f64)> {
    let (start, mut process) = (Instant::now(), engine(rig, folder, "")?);
    let (mut events, mut count, mut half) = (
        BufReader::with_capacity(1 << 20, File::open(folder.join("events"))?),
        0,
        None,
    );
    while count < CHANGES as usize {
        let arrived = events.fill_buf()?;
        let length = arrived.len();
        count += arrived.iter().filter(|&&byte| byte == b'\n').count();
        events.consume(length);
        half = half.or((count >= CHANGES as usize / 2).then(|| (Instant::now(), count)));
        if length == 0 {
            process.ensure_running()?;
            ensure!(
                start.elapsed().as_secs() < 600,
                "Debezium does not catch up:\n{}",
                process::tail(&folder.join("log"))
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    let ((_, cpu_seconds), peak_mib) = (
        meter::cpu(process.id())?,
        meter::memory_mib(process.id(), "VmHWM")?,
    );
    let rate = half.map_or(0.0, |(since, before)| {
        (count - before) as f64 / since.elapsed().as_secs_f64()
    });
    Ok((
        Usage {
            seconds: start.elapsed().as_secs_f64(),
            cpu_seconds,
            peak_mib,
        },
        rate,
    ))
}

/// The count and the sum of the events' hashes, which no order changes.
fn checksum(file: &Path) -> Result<(u32, u64)> {
    let (mut count, mut sum) = (0, 0_u64);
    for line in BufReader::new(File::open(file)?).lines() {
        let Ok(event) = serde_json::from_str::<Value>(&line?) else {
            continue;
        };
        let mut hasher = DefaultHasher::new();
        [
            &event["op"],
            &event["before"],
            &event["after"],
            &event["source"]["gtid"],
            &event["source"]["table"],
        ]
        .hash(&mut hasher);
        (count, sum) = (count + 1, sum.wrapping_add(hasher.finish()));
    }
    Ok((count, sum))
}

pub fn run(rig: &Rig, pairs: Vec<Pair<'_>>, chart: &mut Chart) -> Result<()> {
    if pairs.is_empty() {
        return Ok(());
    }
    let (mut ours, mut theirs, mut rates) = (Vec::new(), Vec::new(), Vec::new());
    for Pair(job, folder) in pairs {
        let mut job = backlog::until_now(rig, job)?;
        ours.push(meter::to_end(&mut job)?);
        let (usage, rate) = run_debezium(rig, folder.path())?;
        theirs.push(usage);
        rates.push(rate);
        let sums = [
            checksum(&job.folder.path().join("log"))?,
            checksum(&folder.path().join("events"))?,
        ];
        ensure!(
            sums[0] == sums[1] && sums[0].0 == CHANGES,
            "the events differ: {sums:?}"
        );
    }
    chart.begin("400,000 changes as JSON");
    let (theirs, ours) = (chart.add("Debezium", &theirs), chart.add("Tailrace", &ours));
    report::at_least(
        "speed over Debezium's",
        theirs.seconds / ours.seconds,
        "times",
        8.0,
    );
    report::at_most("peak memory", ours.peak_mib, "MiB", 64.0);
    report::figure("CPU", ours.cpu_seconds, "s");
    report::figure(
        "rate, start-up included",
        f64::from(CHANGES) / ours.seconds / 1000.0,
        "thousand changes/s",
    );
    report::figure("Debezium: CPU", theirs.cpu_seconds, "s");
    report::figure("Debezium: peak memory", theirs.peak_mib, "MiB");
    report::figure(
        "Debezium: rate over the second half",
        meter::quantile(rates, 0.5) / 1000.0,
        "thousand changes/s",
    );
    Ok(())
}
