//! Flink CDC pipelines and Flink SQL scripts, which share their sources and their settings.

mod iceberg;
mod known;
pub mod pipeline;
pub mod script;
mod table;

use tailrace_core::fault::Result;
use tailrace_crds::spec::{ExistingRows, StartupMode};

use crate::{
    job::Job,
    log,
    options::Options,
    report::Notes,
    server::{Kind, Server},
};

/// A job with its source's server and starting point.
fn read_source(kind: Kind, options: &mut Options, notes: &mut Notes) -> Result<Job> {
    options.forbid(
        "scan.read-changelog-as-append-only.enabled",
        &["false"],
        "remove it, as rows are applied by key",
    )?;
    log::forbid_rewrites(options)?;
    Ok(Job {
        source: Server::at_host(kind, options, "source", notes)?,
        server_id: if kind == Kind::MySql {
            log::server_id(options, notes)?
        } else {
            None
        },
        startup: log::startup(options, "scan.startup", kind, notes)?,
        existing_rows: ExistingRows::Keep,
        ..Job::default()
    })
}

/// Flink's own settings, whose keys begin with `prefix`.
fn read_settings(
    job: &mut Job,
    options: &mut Options,
    prefix: &str,
    notes: &mut Notes,
) -> Result<()> {
    let key = |name: &str| format!("{prefix}{name}");
    for name in ["execution.savepoint.path", "execution.state-recovery.path"] {
        options.forbid(
            &key(name),
            &[],
            "remove it and start from the position that the savepoint holds",
        )?;
    }
    options.forbid(
        &key("table.exec.sink.not-null-enforcer"),
        &["ERROR"],
        "remove it and filter with WHERE",
    )?;
    options.forbid(
        &key("table.exec.sink.type-length-enforcer"),
        &["IGNORE", "ERROR"],
        "remove it and use left()",
    )?;
    let ends = job.startup.mode == StartupMode::SnapshotOnly;
    let modes: &[&str] = if ends {
        &["streaming", "automatic", "batch"]
    } else {
        &["streaming", "automatic"]
    };
    options.forbid(
        &key("execution.runtime-mode"),
        modes,
        "remove it, or set scan.startup.mode to snapshot",
    )?;
    job.read_workers(options, &key("parallelism.default"), notes)?;
    job.checkpoint_millis =
        millis(options, &key("execution.checkpointing.interval"))?.or(job.checkpoint_millis);
    job.delay_millis =
        millis(options, &key("restart-strategy.fixed-delay.delay"))?.or(job.delay_millis);
    job.attempts = options
        .number(&key("restart-strategy.fixed-delay.attempts"))?
        .or(job.attempts);
    for name in ["restart-strategy", "restart-strategy.type"] {
        match options
            .text(&key(name))?
            .map(|text| text.to_lowercase())
            .as_deref()
        {
            None | Some("fixed-delay" | "fixeddelay") => {}
            Some("none" | "off" | "disable") => job.attempts = Some(0),
            Some(_) => options.note(&key(name), "has no equivalent; see spec.restart", notes),
        }
    }
    Ok(())
}

fn millis(options: &mut Options, key: &str) -> Result<Option<u64>> {
    let Some(text) = options.text(key)? else {
        return Ok(None);
    };
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let scale = match unit.trim() {
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => Some(1),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1000),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60_000),
        "h" | "hour" | "hours" => Some(3_600_000),
        "d" | "day" | "days" => Some(86_400_000),
        _ => None,
    };
    let millis = number
        .parse::<u64>()
        .ok()
        .zip(scale)
        .and_then(|(number, scale)| number.checked_mul(scale));
    millis
        .map(Some)
        .ok_or_else(|| options.fault(key, "must be a duration, such as 10s or 3 min"))
}
