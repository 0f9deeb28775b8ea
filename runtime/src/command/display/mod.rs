//! Logs, and progress: a summary and a bar for each table on a terminal, and otherwise log lines
//! now and then.

mod gauge;
mod screen;
mod speed;

use std::{
    convert::Infallible,
    io::{self, IsTerminal, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use indicatif::HumanCount;
use tailrace_core::clock::now_ms;
use tailrace_crds::{assignment::JobReport, status::Phase};
use tailrace_engine::verify::TableProgress;
use tokio::{sync::watch, time::sleep};
use tracing_subscriber::EnvFilter;

use self::{
    gauge::{Count, Gauges},
    screen::Screen,
    speed::Speed,
};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const LOG_BUSY_EVERY: Duration = Duration::from_secs(10);
const LOG_IDLE_EVERY: Duration = Duration::from_secs(300);

/// The form of the log lines.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line.
    Json,
}

/// What tables are being read for.
#[derive(Clone, Copy)]
pub enum Reading {
    Comparison,
    /// One that an operation has asked a job for.
    Snapshot,
}

/// Standard error, which the logs share with the progress bars.
#[derive(Clone)]
pub struct Display(Arc<Mutex<Screen>>);

/// Log lines go above the bars.
impl Write for Display {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.screen().write_above(line)?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Display {
    pub fn install(live: bool, format: LogFormat) -> Self {
        let screen = Screen::new(live && format == LogFormat::Text);
        let display = Self(Arc::new(Mutex::new(screen)));
        // Other crates may log what they send or receive, so their level is not the user's to
        // raise.
        let level = std::env::var("RUST_LOG")
            .ok()
            .and_then(|text| text.parse::<tracing::Level>().ok())
            .unwrap_or(tracing::Level::INFO);
        let writer = display.clone();
        let logger = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::new(format!("off,tailrace={level}")))
            .with_target(false);
        let logger = logger.with_writer(move || writer.clone());
        let has_colours = io::stderr().is_terminal() && console::colors_enabled_stderr();
        match format {
            LogFormat::Text => logger.with_ansi(has_colours).init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
        display
    }

    /// Takes the summary and the bars off the terminal.
    pub fn clear(&self) {
        self.screen().clear();
    }

    /// Shows the job's progress until it is cancelled.
    pub async fn follow(&self, reports: watch::Receiver<JobReport>) {
        let is_live = self.screen().is_live();
        let mut gauges = Gauges::default();
        let mut speed = Speed::default();
        let mut logged = JobReport::default();
        let mut logged_at = Instant::now();
        loop {
            sleep(LOOK_EVERY).await;
            let report = reports.borrow().at(now_ms());
            let now = Instant::now();
            gauges.update(snapshots(&report), now);
            speed.observe(report.rows_copied, now);
            let summary = describe_job(&report, speed.rows_per_second(now));
            if is_live {
                self.screen().draw(summary, gauges.all());
                continue;
            }
            if is_worth_logging(&report, &logged, now - logged_at) {
                tracing::info!("{summary}");
                logged = report;
                logged_at = now;
            }
            for line in gauges.take_log_lines(LOG_BUSY_EVERY, now) {
                tracing::info!("snapshotting {line}");
            }
        }
    }

    /// Shows how far the tables have been read until `work` ends.
    pub async fn while_reading<T>(
        &self,
        reading: Reading,
        progress: watch::Receiver<Vec<TableProgress>>,
        work: impl Future<Output = T>,
    ) -> T {
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = self.follow_reading(reading, progress) => match never {},
        };
        self.clear();
        outcome
    }

    async fn follow_reading(
        &self,
        reading: Reading,
        progress: watch::Receiver<Vec<TableProgress>>,
    ) -> Infallible {
        let is_live = self.screen().is_live();
        let mut gauges = Gauges::default();
        let mut logged_at = Instant::now();
        loop {
            sleep(LOOK_EVERY).await;
            let tables = progress.borrow().clone();
            let now = Instant::now();
            gauges.update(tables.iter().map(count).collect(), now);
            let (summary, verb) = match reading {
                Reading::Comparison => (describe_verify(&tables), "verifying"),
                Reading::Snapshot => ("waiting for the job".into(), "snapshotting"),
            };
            if is_live {
                self.screen().draw(summary, gauges.all());
                continue;
            }
            if now - logged_at >= LOG_BUSY_EVERY {
                tracing::info!("{summary}");
                logged_at = now;
            }
            for line in gauges.take_log_lines(LOG_BUSY_EVERY, now) {
                tracing::info!("{verb} {line}");
            }
        }
    }

    /// Nothing may be logged while this is held.
    fn screen(&self) -> MutexGuard<'_, Screen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// In any other phase, the report's snapshots are those of an epoch that has ended.
fn snapshots(report: &JobReport) -> Vec<Count> {
    if report.phase != Phase::Snapshotting {
        return Vec::new();
    }
    let copies = report.progress.copies.iter();
    copies.map(|snapshot| count(&snapshot.into())).collect()
}

fn count(progress: &TableProgress) -> Count {
    let again = if progress.is_rereading {
        " (again)"
    } else {
        ""
    };
    Count {
        table: format!("{}{again}", progress.table),
        rows: progress.rows,
        estimated_rows: progress.estimated_rows,
    }
}

fn is_worth_logging(now: &JobReport, earlier: &JobReport, elapsed: Duration) -> bool {
    let idle = now.changes == earlier.changes && now.rows_copied == earlier.rows_copied;
    let interval = if idle { LOG_IDLE_EVERY } else { LOG_BUSY_EVERY };
    now.phase != earlier.phase || elapsed >= interval
}

/// Scripts wait for the line that begins with `streaming`.
fn describe_job(report: &JobReport, rows_per_second: Option<f64>) -> String {
    let progress = &report.progress;
    let trouble = match report.troubled_count {
        0 => String::new(),
        count => format!(", {count} table(s) in trouble"),
    };
    match report.phase {
        Phase::Snapshotting => {
            let rate = match rows_per_second {
                Some(rate) => format!(", {} rows/s", HumanCount(rate.round() as u64)),
                None => String::new(),
            };
            format!(
                "snapshotting: {} of {} tables done, {} of about {} rows{rate}{trouble}",
                (progress.tables - progress.tables_to_copy).max(0),
                progress.tables,
                HumanCount(report.rows_copied),
                HumanCount(report.rows_to_copy),
            )
        }
        Phase::Streaming => {
            let lag = report.lag_ms.map_or("unknown".into(), |lag| {
                format!("{:.1}s", lag as f64 / 1000.0)
            });
            format!(
                "streaming: {} changes/s, lag {lag}{trouble}",
                HumanCount(progress.changes_per_second.unsigned_abs())
            )
        }
        Phase::Pending => "starting".into(),
        phase => format!("{phase:?}").to_lowercase(),
    }
}

/// With no table being read, it reads the log or waits for a paused table.
fn describe_verify(tables: &[TableProgress]) -> String {
    match tables.first() {
        Some(first) => format!(
            "verifying: {} table(s) to go",
            first.tables_after.saturating_add(1)
        ),
        None => "verifying".into(),
    }
}
