//! Status and metrics show a table that does not stream, for as long as it has been behind.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_crds::health::LAGGING_ABOVE_SECONDS;
use tailrace_e2e::{
    cluster::{self, kubectl},
    eventually,
    job::{Job, program},
    process::{self, free_port},
    repository,
};

use crate::{Lab, Suite, tests};

const PAUSED_FOR_SECONDS: u64 = 15;
/// A heartbeat counts from when the job reads it, which on a busy machine is late.
const SLACK_SECONDS: u64 = 5;

pub fn add(suite: &mut Suite) {
    tests!(suite:
        paused_and_stopped_tables_show_until_they_are_mended,
        a_job_is_lagging_where_the_alert_fires_by_default,
    );
}

/// Returns the table's lag, which the job's must be no less than.
fn lag_in_status(status: &Value, table: &str, reason: &str) -> Result<u64> {
    let mut behind = status["behindTables"].as_array().into_iter().flatten();
    let lag = behind
        .find(|entry| entry["table"] == table && entry["reason"] == reason)
        .and_then(|entry| entry["lagSeconds"].as_u64())
        .with_context(|| format!("{table} is not behind for {reason}: {status}"))?;
    ensure!(status["lagSeconds"].as_u64() >= Some(lag), "{status}");
    Ok(lag)
}

/// The value of the series of this name that has `labels`.
fn sample(page: &str, name: &str, labels: &str) -> Result<f64> {
    let start = format!("{name}{{");
    page.lines()
        .find(|line| line.starts_with(&start) && line.contains(labels))
        .and_then(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .with_context(|| format!("no {name} with {labels} in {page}"))
}

fn lag_in_metrics(page: &str, table: &str, reason: &str) -> Result<u64> {
    let labels = format!("table=\"{table}\",reason=\"{reason}\"");
    let lag = sample(page, "tailrace_table_lag_seconds", &labels)?;
    ensure!(sample(page, "tailrace_lag_seconds", "")? >= lag, "{page}");
    Ok(lag as u64)
}

/// From what `tailrace status` prints.
fn lag_in_text(text: &str, table: &str, reason: &str) -> Result<u64> {
    for line in text.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if let [name, lag, why] = words[..]
            && (name, why) == (table, reason)
        {
            return Ok(lag.trim_end_matches('s').parse()?);
        }
    }
    anyhow::bail!("{table} is not behind for {reason}:\n{text}")
}

fn scrape(port: u16) -> Result<String> {
    process::ask(("127.0.0.1", port), "GET /metrics")
}

fn paused_and_stopped_tables_show_until_they_are_mended(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let schema = &pair.schema;
    pair.run(
        "CREATE TABLE paused (id INT PRIMARY KEY); CREATE TABLE stopped (id INT PRIMARY KEY);
         CREATE TABLE flowing (id INT PRIMARY KEY)",
    )?;
    let port = free_port()?;
    let address = format!("127.0.0.1:{port}");
    let environment = [("TAILRACE_METRICS_ADDRESS", address.as_str())];
    let mut job = pair
        .job()?
        .with(json!({"schemaChanges": {"policy": "Fail"}}));
    job.start_with(&environment)?;
    job.settle()?;
    until_healthy(&mut job, port)?;

    pair.sink.run(&format!(
        "ALTER TABLE {schema}.paused ADD CONSTRAINT small CHECK (id < 100)"
    ))?;
    pair.run("INSERT INTO paused VALUES (100); ALTER TABLE stopped ADD COLUMN n INT")?;
    let since = Instant::now();
    let (paused, stopped) = (format!("{schema}.paused"), format!("{schema}.stopped"));
    let behind = [(&paused, "RejectedRow"), (&stopped, "Stopped")];
    let all_show_it = |job: &Job<'_>, is_running: bool| -> Result<()> {
        // The source's clock is this machine's, so the tables are at least this far behind.
        let truth = since.elapsed().as_secs().saturating_sub(SLACK_SECONDS);
        let status: Value = serde_json::from_str(&job.says("status -o json", 0, &[])?)?;
        let text = job.says("status", 0, &["Stalled", "BEHIND"])?;
        for (table, reason) in behind {
            let mut lags = vec![
                lag_in_status(&status, table, reason)?,
                lag_in_text(&text, table, reason)?,
            ];
            if is_running {
                lags.push(lag_in_metrics(&scrape(port)?, table, reason)?);
            }
            // A lag that had begun anew would never catch up with the truth.
            ensure!(
                lags.iter().all(|&lag| lag >= truth.max(PAUSED_FOR_SECONDS)),
                "{table} has been behind for {truth}s, not for {lags:?}"
            );
        }
        ensure!(status["behindTables"][2].is_null(), "{status}");
        Ok(())
    };
    job.until("the tables to be far behind", |job| all_show_it(job, true))?;

    job.kill();
    all_show_it(&job, false)?;
    job.spec["workers"] = 2.into();
    job.start_with(&environment)?;
    pair.run("INSERT INTO flowing VALUES (1)")?;
    job.until_sink_has(&format!("SELECT id FROM {schema}.flowing"), "1")?;
    job.fresh_checkpoint()?;
    job.until("the log alone to be current", |job| {
        let log_lag = sample(&scrape(port)?, "tailrace_log_lag_seconds", "")?;
        ensure!(log_lag < PAUSED_FOR_SECONDS as f64, "it lags by {log_lag}");
        all_show_it(job, true)
    })?;

    pair.sink
        .run(&format!("ALTER TABLE {schema}.paused DROP CHECK small"))?;
    job.spec["source"]["tables"] = json!([paused, format!("{schema}.flowing")]);
    job.start_with(&environment)?;
    job.until_sink_has(&format!("SELECT id FROM {schema}.paused"), "100")?;
    until_healthy(&mut job, port)?;
    job.terminate()
}

fn is_well(status: &Value) -> bool {
    let lag = status["lagSeconds"].as_u64();
    status["health"] == "Healthy"
        && status["behindTables"].is_null()
        && lag.is_some_and(|lag| lag < PAUSED_FOR_SECONDS)
}

fn until_healthy(job: &mut Job<'_>, port: u16) -> Result<()> {
    job.until_status("all tables to be current", is_well)?;
    job.until("the metrics to agree", |_| {
        let page = scrape(port)?;
        ensure!(
            sample(&page, "tailrace_lag_seconds", "")? < PAUSED_FOR_SECONDS as f64
                && !page.contains("tailrace_table_lag_seconds"),
            "{page}"
        );
        Ok(())
    })
}

fn a_job_is_lagging_where_the_alert_fires_by_default(_: &Lab) -> Result<()> {
    let values = std::fs::read_to_string(repository().join("charts/tailrace/values.yaml"))?;
    let line = format!(" lagSeconds: {LAGGING_ABOVE_SECONDS}\n");
    ensure!(values.contains(&line), "the chart has another default");
    Ok(())
}

/// Waits until all that a user can look at shows a table of the cluster's job `shop` as 15 seconds
/// behind, for a rejected row.
pub fn cluster_shows_rejected_table(table: &str) -> Result<()> {
    const REASON: &str = "RejectedRow";
    let status = cluster::until_status("shop", "the table to be far behind", |status| {
        status["health"] == "Stalled"
            && lag_in_status(status, table, REASON).is_ok_and(|lag| lag >= PAUSED_FOR_SECONDS)
    })?;
    let coordinator = status["coordinator"].as_str().context("no coordinator")?;
    let page = cluster::ask(coordinator, 8080, "GET /metrics")?;
    let mut command = std::process::Command::new(program());
    let text = process::output(command.args(["status", "shop", "-n", "shop"]))?;
    let row = kubectl("get cdcjob shop --no-headers")?;
    let columns: Vec<_> = row.split_whitespace().collect();
    let ["shop", "False", _phase, _workers, lag, _age, "Stalled"] = columns[..] else {
        anyhow::bail!("kubectl get shows: {row}");
    };
    let lags = [
        lag_in_metrics(&page, table, REASON)?,
        lag_in_text(&text, table, REASON)?,
        lag.parse()?,
    ];
    ensure!(
        lags.iter().all(|&lag| lag >= PAUSED_FOR_SECONDS),
        "the metric, status and kubectl get show {lags:?}"
    );
    eventually("the operator's metric", || {
        let operator = format!("-n tailrace-system {}", cluster::leader()?);
        let page = cluster::ask(&operator, 8080, "GET /metrics")?;
        let labels = "job_name=\"shop\",health=\"Stalled\"";
        sample(&page, "tailrace_job_health", labels).map(drop)
    })
}

/// Waits until the job `shop` is well again.
pub fn cluster_shows_no_table_behind() -> Result<()> {
    cluster::until_status("shop", "all tables to be current", is_well).map(drop)
}
