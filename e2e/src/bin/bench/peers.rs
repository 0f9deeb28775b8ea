//! The snapshot and the catch-up beside Flink CDC and SeaTunnel. Both need a MySQL 8.0 source.

use std::{
    path::{Path, PathBuf},
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tailrace_e2e::{
    java,
    mysql::{Flavor, PASSWORD},
    process::{self, Process, free_port},
    repository, tool,
};
use tempfile::TempDir;

use crate::{
    backlog::{self, Backlog},
    copy,
    meter::{self, Usage},
    report::{self, Chart},
    rig::{Rig, SCHEMA},
};

const LONGEST_RUN: Duration = Duration::from_secs(900);
/// Three of a peer's checkpoints.
const CHECKPOINTS_TAKE: Duration = Duration::from_secs(9);
const JVM: &str = "-Xmx2g -XX:+UseParallelGC -Djava.net.preferIPv4Stack=true -Djava.io.tmpdir=.";
const OPENED_PACKAGES: &str = "java.lang java.lang.invoke java.lang.reflect java.util \
    java.util.concurrent java.util.concurrent.atomic java.util.concurrent.locks java.io java.net \
    java.nio java.text java.time java.math sun.nio.ch";
/// With `-Xrs`, no shutdown hook cancels the job, which would delete its checkpoints.
const SEATUNNEL_JVM: &str = "-Xrs --add-modules=java.se \
    --add-exports=java.base/jdk.internal.ref=ALL-UNNAMED \
    --add-opens=java.management/sun.management=ALL-UNNAMED \
    --add-opens=jdk.management/com.sun.management.internal=ALL-UNNAMED \
    -Dhazelcast.phone.home.enabled=false -Dhazelcast.config=hazelcast.yaml \
    -Dhazelcast.client.config=hazelcast-client.yaml -Dseatunnel.config=seatunnel.yaml \
    -Dlog4j2.configurationFile=log4j2.properties";

#[derive(Clone, Copy)]
enum Peer {
    Flink,
    SeaTunnel,
}

impl Peer {
    const ALL: [Self; 2] = [Self::Flink, Self::SeaTunnel];

    fn name(self) -> &'static str {
        match self {
            Self::Flink => "Flink CDC",
            Self::SeaTunnel => "SeaTunnel",
        }
    }
}

/// A peer's job, with its checkpoints and its schema in the sink.
struct PeerJob<'a> {
    peer: Peer,
    rig: &'a Rig,
    folder: TempDir,
    schema: String,
}

impl<'a> PeerJob<'a> {
    /// Neither makes its own tables.
    fn new(peer: Peer, rig: &'a Rig, schema: String) -> Result<Self> {
        rig.sink.run(&format!("CREATE DATABASE {schema}"))?;
        for table in &rig.tables {
            let shown = rig
                .source
                .rows(&format!("SHOW CREATE TABLE {SCHEMA}.{table}"))?;
            rig.sink.run(&format!("USE {schema}; {}", shown[0][1]))?;
        }
        let folder = TempDir::new()?;
        if matches!(peer, Peer::Flink) {
            java::compile("Replicate", "flink", folder.path())?;
        }
        Ok(Self {
            peer,
            rig,
            folder,
            schema,
        })
    }

    /// It resumes from its last checkpoint, if it has one.
    fn start(&self) -> Result<Process> {
        let folder = self.folder.path();
        let mut command = Command::new(tool("java").join("bin/java"));
        command.current_dir(folder).args(JVM.split(' '));
        for package in OPENED_PACKAGES.split(' ') {
            command.arg(format!("--add-opens=java.base/{package}=ALL-UNNAMED"));
        }
        match self.peer {
            Peer::Flink => self.add_flink(&mut command)?,
            Peer::SeaTunnel => self.add_seatunnel(&mut command)?,
        }
        Process::spawn(&mut command, &folder.join("log"))
    }

    fn add_flink(&self, command: &mut Command) -> Result<()> {
        let ports = [self.rig.source.port, self.rig.sink.port].map(|port| port.to_string());
        command
            .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"])
            .arg(format!(".:{}/lib/*", tool("flink").display()))
            .arg("Replicate")
            .args(ports)
            .args([&self.schema, PASSWORD])
            .args(last_flink_checkpoint(self.folder.path())?);
        Ok(())
    }

    fn add_seatunnel(&self, command: &mut Command) -> Result<()> {
        let (folder, home) = (self.folder.path(), tool("seatunnel"));
        let blanks = [
            ("@PORT@", free_port()?.to_string()),
            ("@SOURCE_PORT@", self.rig.source.port.to_string()),
            ("@SINK_PORT@", self.rig.sink.port.to_string()),
            ("@FOLDER@", folder.display().to_string()),
            ("@SCHEMA@", self.schema.clone()),
            ("@PASSWORD@", PASSWORD.into()),
        ];
        for file in repository().join("e2e/peers/seatunnel").read_dir()? {
            let file = file?;
            let mut text = std::fs::read_to_string(file.path())?;
            for (blank, value) in &blanks {
                text = text.replace(blank, value);
            }
            std::fs::write(folder.join(file.file_name()), text)?;
        }
        let has_run = folder.join("checkpoints/1").exists();
        command
            .env("SEATUNNEL_HOME", &home)
            .env_remove("ST_DOCKER_MEMBER_LIST")
            .args(SEATUNNEL_JVM.split(' '))
            .arg("-cp")
            .arg(format!("{0}/lib/*:{0}/starter/*", home.display()))
            .arg("org.apache.seatunnel.core.starter.seatunnel.SeaTunnelClient")
            .args(["--config", "job.conf", "--master", "local"])
            .args([if has_run { "--restore" } else { "--set-job-id" }, "1"]);
        Ok(())
    }

    /// Neither ends by itself, so the time runs until a cheap query gives `1`, and from then on only
    /// while the tables are found to differ. Returns the process too.
    fn run_until(&self, query: &str) -> Result<(Usage, Process)> {
        let mut sink = self.rig.sink.connect()?;
        let (start, mut process) = (Instant::now(), self.start()?);
        loop {
            let log = || process::tail(&self.folder.path().join("log"));
            process.ensure_running().with_context(log)?;
            ensure!(start.elapsed() < LONGEST_RUN, "it does not end:\n{}", log());
            let usage = Usage {
                seconds: start.elapsed().as_secs_f64(),
                cpu_seconds: meter::cpu(process.id())?.1,
                peak_mib: meter::memory_mib(process.id(), "VmHWM")?,
            };
            if sink.rows(query)?.concat() == ["1"] && self.rig.check(&self.schema).is_ok() {
                return Ok((usage, process));
            }
            sleep(Duration::from_millis(100));
        }
    }

    fn copy(&self) -> Result<Usage> {
        let inserted = "SELECT variable_value FROM performance_schema.global_status WHERE \
                        variable_name = 'Innodb_rows_inserted'";
        let before: u64 = self.rig.sink.value(inserted)?.parse()?;
        let rows = u64::from(self.rig.rows) * self.rig.tables.len() as u64;
        let (usage, _running) =
            self.run_until(&format!("SELECT ({inserted}) >= {}", before + rows))?;
        sleep(CHECKPOINTS_TAKE);
        Ok(usage)
    }

    fn catch_up(&self) -> Result<Usage> {
        let mut have_last = Vec::new();
        for table in &self.rig.tables {
            let schema = &self.schema;
            have_last.push(format!(
                "(SELECT c = 'last' FROM {schema}.{table} WHERE id = 1)"
            ));
        }
        ensure!(
            self.rig.check(&self.schema).is_err(),
            "there is nothing to catch up on"
        );
        self.rig.rest()?;
        let (usage, _) = self.run_until(&format!("SELECT {}", have_last.join(" AND ")))?;
        self.rig.check_and_drop(&self.schema)?;
        Ok(usage)
    }
}

fn last_flink_checkpoint(folder: &Path) -> Result<Option<PathBuf>> {
    let mut found = Vec::new();
    for job in folder.join("checkpoints").read_dir().into_iter().flatten() {
        for checkpoint in job?.path().read_dir()? {
            let path = checkpoint?.path();
            if let Ok(file) = path.join("_metadata").metadata() {
                found.push((file.modified()?, path));
            }
        }
    }
    Ok(found.into_iter().max().map(|(_, path)| path))
}

pub fn run(runs: usize, chart: &mut Chart) -> Result<()> {
    let rig = Rig::with_source(Flavor::MySql80)?.filled(4, 250_000)?;
    // So that no peer's time has the reading of the source's checksums in it.
    ensure!(rig.check("none").is_err());
    let mut copies: [Vec<Usage>; 3] = Default::default();
    let mut rounds = Vec::new();
    for round in 0..runs {
        rig.sink.run("SET GLOBAL local_infile = OFF")?;
        copies[0].push(copy::snapshot(&rig)?);
        let mut theirs = Vec::new();
        for (at, peer) in Peer::ALL.into_iter().enumerate() {
            let job = PeerJob::new(peer, &rig, format!("peer_{round}_{at}"))?;
            copies[1 + at].push(job.copy()?);
            theirs.push(job);
        }
        rounds.push((backlog::copy_and_stop(&rig)?, theirs));
    }
    report_contest(
        "Snapshot 1,000,000 rows, beside peers",
        &copies,
        None,
        chart,
    );

    Backlog::write(&rig)?;
    for table in &rig.tables {
        rig.source.run(&format!(
            "UPDATE {SCHEMA}.{table} SET c = 'last' WHERE id = 1"
        ))?;
    }
    let mut catch_ups: [Vec<Usage>; 3] = Default::default();
    for (ours, theirs) in rounds {
        catch_ups[0].push(backlog::catch_up(&rig, ours)?);
        for (at, job) in theirs.iter().enumerate() {
            catch_ups[1 + at].push(job.catch_up()?);
        }
    }
    report_contest("Catch up, beside peers", &catch_ups, Some(3.0), chart);
    Ok(())
}

/// Tailrace's runs come first.
fn report_contest(title: &str, runs: &[Vec<Usage>], least_speed: Option<f64>, chart: &mut Chart) {
    chart.begin(title);
    let ours = chart.add("Tailrace", &runs[0]);
    report::figure("Tailrace: CPU", ours.cpu_seconds, "s");
    report::figure("Tailrace: peak memory", ours.peak_mib, "MiB");
    for (peer, theirs) in Peer::ALL.into_iter().zip(&runs[1..]) {
        let name = peer.name();
        let theirs = chart.add(name, theirs);
        report::figure(&format!("{name}: CPU"), theirs.cpu_seconds, "s");
        report::figure(&format!("{name}: peak memory"), theirs.peak_mib, "MiB");
        let (label, speed) = (
            format!("speed over {name}'s"),
            theirs.seconds / ours.seconds,
        );
        match least_speed {
            Some(target) => report::at_least(&label, speed, "times", target),
            None => report::figure(&label, speed, "times"),
        }
    }
}
