//! `tailrace status`. A cluster is asked through kubectl, so every way of logging in to one works.

use std::{io::IsTerminal, path::PathBuf, time::Duration};

use indicatif::{HumanBytes, HumanCount, HumanDuration};
use tailrace_core::fault::{Fault, Reason, Result};
use tailrace_crds::status::{CdcJobStatus, CopyProgress, Progress};
use tailrace_engine::job::Job;

use super::{
    files::{Files, bad_input},
    output::{Output, print},
    table,
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const WATCH_EVERY: Duration = Duration::from_secs(2);

/// The arguments of `tailrace status`.
#[derive(clap::Args)]
pub struct Options {
    /// The name of a CdcJob in the cluster; or the files of a job, to read its last checkpoint.
    #[arg(required = true, value_name = "NAME|FILE")]
    job: Vec<PathBuf>,
    #[arg(short, long)]
    namespace: Option<String>,
    #[arg(long)]
    context: Option<String>,
    #[arg(long)]
    kubeconfig: Option<String>,
    /// Show it again whenever it changes.
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, default_value = "text")]
    output: Output,
}

/// A job's status, with the title to show it under.
struct Found {
    title: String,
    status: CdcJobStatus,
}

pub async fn run(options: Options) -> Result<()> {
    let local = if options.names_files() {
        let files = Files {
            files: options.job.clone(),
        };
        Some(files.job()?)
    } else {
        None
    };
    let local = local.as_ref();
    let mut shown = options.render(&find(local, &options).await?)?;
    options.show(&shown);
    if !options.watch {
        return Ok(());
    }
    loop {
        tokio::time::sleep(WATCH_EVERY).await;
        let text = match find(local, &options).await {
            Ok(found) => options.render(&found)?,
            Err(fault) => {
                tracing::warn!("{fault}");
                continue;
            }
        };
        if text != shown {
            options.show(&text);
            shown = text;
        }
    }
}

impl Options {
    fn names_files(&self) -> bool {
        let has_ending = |path: &PathBuf| {
            path.extension()
                .is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
        };
        self.job.len() > 1
            || self
                .job
                .iter()
                .any(|path| path.is_file() || has_ending(path) || path.as_os_str() == "-")
    }

    fn render(&self, found: &Found) -> Result<String> {
        let json = match self.output {
            Output::Text => return Ok(describe(&found.title, &found.status)),
            Output::Json if self.watch => serde_json::to_string(&found.status),
            Output::Json => serde_json::to_string_pretty(&found.status),
        };
        json.map_err(Fault::internal)
    }

    fn show(&self, text: &str) {
        if self.watch && self.output == Output::Text && std::io::stdout().is_terminal() {
            print(format_args!("{CLEAR_SCREEN}{text}"));
        } else {
            print(text);
        }
    }
}

async fn find(local: Option<&Job>, options: &Options) -> Result<Found> {
    match local {
        Some(job) => at_last_checkpoint(job).await,
        None => in_cluster(options).await,
    }
}

async fn at_last_checkpoint(job: &Job) -> Result<Found> {
    let (report, running) = job.last_report().await?;
    let mut status = CdcJobStatus {
        phase: report.phase,
        ..CdcJobStatus::default()
    };
    status.absorb(&report);
    status.health = Some(tailrace_crds::health::judge(&status));
    if !running && let Some(progress) = &mut status.progress {
        progress.workers.clear();
        progress.changes_per_second = 0;
        status.replicas = 0;
    }
    let note = if running {
        "as of its last checkpoint"
    } else {
        "not running"
    };
    let title = format!("{} ({note})", job.id);
    Ok(Found { title, status })
}

async fn in_cluster(options: &Options) -> Result<Found> {
    let json = kubectl_get(options).await?;
    let unreadable = |error: serde_json::Error| {
        kubectl_failed(format!(
            "cannot read the job's status: {error}; upgrade Tailrace"
        ))
    };
    let mut job: serde_json::Value = serde_json::from_slice(&json).map_err(unreadable)?;
    let status: Option<CdcJobStatus> =
        serde_json::from_value(job["status"].take()).map_err(unreadable)?;
    let namespace = job["metadata"]["namespace"].as_str().unwrap_or_default();
    let name = job["metadata"]["name"].as_str().unwrap_or_default();
    Ok(Found {
        title: format!("{namespace}/{name}"),
        status: status.unwrap_or_default(),
    })
}

/// The CdcJob, in JSON.
async fn kubectl_get(options: &Options) -> Result<Vec<u8>> {
    let name = options.job[0]
        .file_name()
        .ok_or_else(|| bad_input("give the name of a CdcJob, or its files"))?;
    let mut kubectl = tokio::process::Command::new("kubectl");
    for (flag, value) in [
        ("namespace", &options.namespace),
        ("context", &options.context),
        ("kubeconfig", &options.kubeconfig),
    ] {
        if let Some(value) = value {
            kubectl.arg(format!("--{flag}={value}"));
        }
    }
    kubectl.args(["--request-timeout=20s", "--output=json"]);
    kubectl
        .args(["get", "cdcjobs.tailrace.dev", "--"])
        .arg(name);
    let answer = kubectl.output().await.map_err(|error| {
        kubectl_failed(format!(
            "cannot run kubectl: {error}; put it on PATH, or give the job's files"
        ))
    })?;
    if !answer.status.success() {
        let errors = String::from_utf8_lossy(&answer.stderr);
        let last = errors.lines().last().unwrap_or("kubectl failed");
        return Err(kubectl_failed(last));
    }
    Ok(answer.stdout)
}

fn kubectl_failed(why: impl Into<String>) -> Fault {
    Fault::intervene(Reason::KubectlFailed, why)
}

fn describe(title: &str, status: &CdcJobStatus) -> String {
    let no_progress = Progress::default();
    let progress = status.progress.as_ref().unwrap_or(&no_progress);
    let mut out = summary(title, status);

    let workers = progress.workers.iter().map(|worker| {
        let coordinates = status.coordinator.as_ref() == Some(&worker.name);
        let role = if coordinates { "coordinator" } else { "" };
        [worker.name.clone(), worker.key_groups.clone(), role.into()]
    });
    add_table(&mut out, ["WORKER", "KEY GROUPS", ""], workers);

    let behind = status.behind_tables.iter().map(|behind| {
        let lag = format!("{}s", behind.lag_seconds);
        [behind.table.clone(), lag, format!("{:?}", behind.reason)]
    });
    add_table(&mut out, ["BEHIND", "LAG", "REASON"], behind);

    let snapshots = progress.copies.iter().map(snapshot_row);
    add_table(&mut out, ["SNAPSHOTTING", "ROWS", "TIME LEFT"], snapshots);

    let paused = progress.held_tables.iter().map(|paused| {
        let size = HumanBytes(paused.bytes.unsigned_abs()).to_string();
        [paused.table.clone(), paused.reason.clone(), size]
    });
    add_table(&mut out, ["PAUSED", "FOR", "CHANGES"], paused);

    for (heading, notes) in [
        ("IN TROUBLE", &status.troubled_tables),
        ("STALE ROWS", &status.stale_tables),
        ("WITHHELD", &status.withheld_changes),
    ] {
        let rows = notes
            .iter()
            .map(|note| [note.table.clone(), note.message.clone()]);
        add_table(&mut out, [heading, ""], rows);
    }

    let warnings = status.warnings.iter().map(|warning| [warning.clone()]);
    add_table(&mut out, ["WARNINGS"], warnings);

    let verified = status
        .verification
        .iter()
        .map(|last| [last.time.clone(), last.message.clone()]);
    add_table(&mut out, ["VERIFIED", ""], verified);

    let operations = status.operations.iter().map(|operation| {
        let state = format!("{:?}", operation.state);
        [operation.name.clone(), state, operation.message.clone()]
    });
    add_table(&mut out, ["OPERATION", "STATE", ""], operations);

    let checkpoints = progress
        .checkpoints
        .iter()
        .map(|note| [note.sequence.to_string(), note.time.clone()]);
    add_table(&mut out, ["CHECKPOINT", "STORED"], checkpoints);
    out
}

fn summary(title: &str, status: &CdcJobStatus) -> String {
    let mut rows = Vec::new();
    let mut add = |label: &str, text: String| rows.push([label.to_owned(), text]);
    add("Job:", title.to_owned());
    if let Some(health) = status.health {
        add("Health:", format!("{health:?}"));
    }
    add("Phase:", format!("{:?}", status.phase));
    if let Some(ready) = status.conditions.first() {
        let text = format!("{} ({}: {})", ready.status, ready.reason, ready.message);
        add("Ready:", text);
    }
    if let Some(lag) = status.lag_seconds {
        let text = match status.log_lag_seconds {
            Some(log) if log < lag => format!("{lag}s ({log}s in the tables that stream)"),
            _ => format!("{lag}s"),
        };
        add("Lag:", text);
    }
    if let Some(progress) = &status.progress {
        let rate = count(progress.changes_per_second);
        add("Rate:", format!("{rate} changes/s"));
        let Progress {
            tables,
            tables_to_copy,
            ..
        } = progress;
        let text = format!("{tables}, of which {tables_to_copy} to snapshot");
        add("Tables:", text);
    }
    if let Some(position) = &status.position {
        add("Position:", position.clone());
    }
    table::align(&rows)
}

fn snapshot_row(snapshot: &CopyProgress) -> [String; 3] {
    let rows = format!(
        "{} of about {}",
        count(snapshot.rows),
        count(snapshot.estimated_rows)
    );
    let time_left = match snapshot.seconds_left {
        Some(seconds) => HumanDuration(Duration::from_secs(seconds.unsigned_abs())).to_string(),
        None => "unknown".to_owned(),
    };
    [snapshot.table.clone(), rows, time_left]
}

fn count(number: i64) -> HumanCount {
    HumanCount(number.unsigned_abs())
}

/// Adds nothing if there are no rows.
fn add_table<const N: usize>(
    out: &mut String,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) {
    let mut lines = vec![headings.map(String::from)];
    lines.extend(rows);
    if lines.len() > 1 {
        out.push_str("\n\n");
        out.push_str(&table::align(&lines));
    }
}
