//! `tailrace status`.

use std::{io::IsTerminal, time::Duration};

use indicatif::{HumanBytes, HumanCount, HumanDuration};
use tailrace_core::fault::{Fault, Result};
use tailrace_crds::status::{CdcJobStatus, CopyProgress, Progress};
use tailrace_engine::job::Job;

use super::{
    output::{Output, print},
    subject::{Place, Subject},
    table,
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const WATCH_EVERY: Duration = Duration::from_secs(2);

/// The arguments of `tailrace status`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    subject: Subject,
}

/// How to show the status.
#[derive(clap::Args)]
struct View {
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
    let (view, place) = (options.view, options.subject.open()?);
    let mut shown = view.render(&find(&place).await?)?;
    view.show(&shown);
    if !view.watch {
        return Ok(());
    }
    loop {
        tokio::time::sleep(WATCH_EVERY).await;
        let text = match find(&place).await {
            Ok(found) => view.render(&found)?,
            Err(fault) => {
                tracing::warn!("{fault}");
                continue;
            }
        };
        if text != shown {
            view.show(&text);
            shown = text;
        }
    }
}

impl View {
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

async fn find(place: &Place<Job>) -> Result<Found> {
    match place {
        Place::Here(job) => at_last_checkpoint(job).await,
        Place::Cluster(job) => {
            let found = job.get().await?;
            Ok(Found {
                title: found.title(),
                status: found.status,
            })
        }
    }
}

async fn at_last_checkpoint(job: &Job) -> Result<Found> {
    let (report, running) = job.last_report().await?;
    let mut status = CdcJobStatus {
        phase: report.phase,
        ..CdcJobStatus::default()
    };
    status.absorb(&report);
    let commit_interval = job.spec.sink.commit_interval();
    status.health = Some(tailrace_crds::health::judge(&status, commit_interval));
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
