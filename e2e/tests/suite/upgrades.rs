//! The last release is killed in each state that it stores, and today's program finishes the job.
//!
//! `make test-upgrade` builds the release, and names its folder in `TAILRACE_RELEASE`. Without
//! that, these tests are not listed.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_crds::{reason::Reason, spec::Delivery, yaml};
use tailrace_e2e::{
    database::Database,
    job::{self, Job},
    mysql::{Flavor, GTIDS, MySql},
    process::output,
    repository,
    server::Server,
};

use crate::{
    Lab, Suite,
    conformance::connectors::{SINKS, SOURCES},
    shop::{Shop, ShopJob, restart_with, with_shop},
    tests,
};

type SqlJob<'a> = Job<'a, dyn Database, dyn Database>;
type SqlTest = fn(&mut SqlJob<'_>) -> Result<()>;

const TABLES: &str = "CREATE TABLE items (id INT PRIMARY KEY, n INT); CREATE TABLE heap (n INT);
    INSERT INTO items VALUES (1, 1), (2, 2), (3, 3); INSERT INTO heap VALUES (1), (1)";

/// A keyless table shows a row that is applied twice.
const CHANGES: &str = "UPDATE items SET n = n + 1; INSERT INTO heap VALUES (2)";

const SQL_TESTS: [(&str, SqlTest); 10] = [
    ("with_key_groups_apart", with_key_groups_apart),
    ("in_a_snapshot", in_a_snapshot),
    ("with_ddl_read", |job| in_ddl(job, "control-read")),
    ("with_ddl_recorded", |job| in_ddl(job, "control-recorded")),
    ("with_ddl_applied", |job| in_ddl(job, "control-applied")),
    ("with_paused_rows_sent", |job| in_ddl(job, "hold-lifted")),
    ("with_branches_prepared", |job| {
        with_branches(job, "branches-prepared")
    }),
    ("with_branches_listed", |job| {
        with_branches(job, "branches-listed")
    }),
    ("with_a_rejected_row", with_a_rejected_row),
    ("complete", complete),
];

/// The last release does not have these.
const UNRELEASED_SINKS: [&str; 1] = ["Iceberg"];

pub fn add(suite: &mut Suite) {
    if release().is_err() {
        return;
    }
    for (source, sink) in [("8.4", "sink"), ("pg-18", "pg-sink-18")] {
        for (state, test) in SQL_TESTS {
            suite.add(format!("upgrades::{source}::{state}"), move |lab| {
                let (source, sink) = (lab.database(source)?, lab.database(sink)?);
                let mut job = lab.job(&*source, &*sink, TABLES)?;
                job.program = released_program()?;
                test(&mut job)
            });
        }
    }
    let mut turn = 0;
    for sink in SINKS {
        if UNRELEASED_SINKS.contains(&sink.title) {
            continue;
        }
        for &delivery in sink.deliveries {
            let (source, sink) = (SOURCES[turn % SOURCES.len()].servers[0], sink.servers[0]);
            turn += 1;
            let name = format!("upgrades::{source}_to_{sink}::streaming::{delivery:?}");
            suite.add(name, move |lab| {
                with_shop(lab, source, sink, |shop, job| {
                    streaming(shop, job, delivery)
                })
            });
        }
    }
    tests!(suite:
        a_new_job_goes_on_from_a_savepoint,
        every_field_remains,
        every_flag_remains,
        every_example_is_valid,
        every_reason_remains,
        every_metric_remains,
    );
}

/// Its source, and its program in `bin`.
fn release() -> Result<PathBuf> {
    Ok(std::env::var("TAILRACE_RELEASE")?.into())
}

fn released_program() -> Result<PathBuf> {
    Ok(release()?.join("bin/tailrace"))
}

fn upgrade<S: Server + ?Sized, K: Server + ?Sized>(job: &mut Job<'_, S, K>) {
    job.kill();
    job.program = job::program();
}

fn finish(job: &mut SqlJob<'_>) -> Result<()> {
    upgrade(job);
    job.write(CHANGES)?;
    job.mirror_and_stop()?;
    job.ensure_no_snapshot_repeated()
}

/// The sink's ledger, or its marks, are ahead of the checkpoint.
fn streaming(shop: &Shop, mut job: ShopJob<'_>, delivery: Delivery) -> Result<()> {
    job.program = released_program()?;
    job.spec["sink"]["delivery"] = json!(delivery);
    let schema = job.schema.clone();
    shop.under_writes(&schema, |traffic| {
        restart_with(&mut job, 2)?;
        job.settle()?;
        traffic.advance()?;
        upgrade(&mut job);
        restart_with(&mut job, 3)?;
        traffic.advance()
    })?;
    job.catch_up()?;
    job.terminate()?;
    job.ensure_no_snapshot_repeated()
}

fn in_a_snapshot(job: &mut SqlJob<'_>) -> Result<()> {
    let rows: Vec<_> = (10..5000).map(|id| format!("({id}, 0)")).collect();
    job.write(&format!("INSERT INTO items VALUES {}", rows.join(", ")))?;
    job.spec["limits"] = json!({"sourceRowsPerSecond": 10});
    job.start()?;
    job.until("paused rows behind the snapshot", |job| {
        job.write("UPDATE items SET n = n + 1 WHERE id = 1")?;
        let steps = job.checkpoint()?["state"]["gate"].to_string();
        ensure!(steps.contains(r#""Copy""#) && steps.contains(r#""blobs""#));
        Ok(())
    })?;
    job.spec["limits"] = json!({});
    upgrade(job);
    job.start()?;
    job.mirror()?;
    job.settle()
}

/// One lane waits for a row that someone has locked, while the others go on.
fn with_key_groups_apart(job: &mut SqlJob<'_>) -> Result<()> {
    job.spec["checkpoint"]["interval"] = "1h".into();
    job.mirror_and_stop()?;
    let (sink, schema) = (job.sink, job.target.clone());
    let rows: Vec<_> = (10..110).map(|id| format!("({id}, 0)")).collect();
    job.write(&format!(
        "BEGIN; {CHANGES}; INSERT INTO items VALUES {}; UPDATE items SET id = 200 WHERE id = 2; \
         COMMIT",
        rows.join(", ")
    ))?;
    let lock = sink.hold(&format!(
        "SELECT id FROM {schema}.items WHERE id = 1 FOR UPDATE"
    ))?;
    job.start()?;
    let is_torn = format!("SELECT COUNT(*) FROM {schema}.items WHERE id BETWEEN 10 AND 109");
    job.until("a part of the transaction", |_| {
        let count: u32 = sink.rows(&is_torn)?.concat()[0].parse()?;
        ensure!((1..100).contains(&count), "{count} rows");
        Ok(())
    })?;
    job.kill();
    drop(lock);
    job.spec["checkpoint"]["interval"] = "1s".into();
    finish(job)
}

fn in_ddl(job: &mut SqlJob<'_>, crash_point: &str) -> Result<()> {
    job.mirror_and_stop()?;
    job.write(CHANGES)?;
    job.write("ALTER TABLE heap RENAME COLUMN n TO m")?;
    job.write("INSERT INTO heap VALUES (3)")?;
    job.start_with(&[("TAILRACE_CRASH_AT", crash_point)])?;
    ensure!(job.wait()? == 137, "{}", job.log());
    finish(job)
}

fn with_branches(job: &mut SqlJob<'_>, crash_point: &str) -> Result<()> {
    job.mirror_and_stop()?;
    job.write(CHANGES)?;
    job.spec["sink"]["delivery"] = "TwoPhase".into();
    job.start_with(&[("TAILRACE_CRASH_AT", crash_point)])?;
    ensure!(job.wait()? == 137 && job.sink.prepared()? > 0);
    finish(job)
}

/// The id that the release gave the row still names it.
fn with_a_rejected_row(job: &mut SqlJob<'_>) -> Result<()> {
    job.mirror_and_stop()?;
    let rule = format!("small_{}", job.schema);
    let constraint = format!("ALTER TABLE items ADD CONSTRAINT {rule} CHECK (n < 100)");
    job.sink.within(&job.target, &constraint)?;
    job.write("INSERT INTO items VALUES (4, 4), (5, 500), (6, 6)")?;
    job.start()?;
    let status = job.until_status("the row's id", |status| {
        status["troubledTables"][0]["errorId"].is_string()
    })?;
    upgrade(job);
    job.operate(json!({"name": "bad-row", "skip": status["troubledTables"][0]["errorId"]}))?;
    let ids = format!("SELECT id FROM {}.items ORDER BY id", job.target);
    job.until_sink_has(&ids, "1 2 3 4 6")
}

fn complete(job: &mut SqlJob<'_>) -> Result<()> {
    job.spec["source"]["startup"] = json!({"mode": "SnapshotOnly"});
    job.says("run", 0, &["the job is complete"])?;
    let rows = job.sink.tables(&job.target)?;
    job.write(CHANGES)?;
    upgrade(job);
    job.says("run", 0, &["complete"])?;
    ensure!(job.sink.tables(&job.target)? == rows, "the job ran again");
    Ok(())
}

fn a_new_job_goes_on_from_a_savepoint(lab: &Lab) -> Result<()> {
    // On a shared source, other tests' writes would carry the old job past its savepoint.
    let source: &dyn Database = &MySql::source(Flavor::MySql84, &GTIDS)?;
    let sink = lab.database("sink")?;
    let mut job = lab.job(source, &*sink, TABLES)?;
    job.program = released_program()?;
    job.mirror_and_stop()?;
    job.operate(json!({"name": "kept", "savepoint": {}}))?;
    job.until_status("the savepoint", |status| {
        status["operations"][0]["state"] == "Succeeded"
    })?;
    job.terminate()?;

    let path = format!("default/{}/savepoints/kept", job.name);
    job.name += "-new";
    job.spec["operations"] = json!([]);
    job.spec["source"]["startup"] = json!({"mode": "Savepoint", "savepoint": path});
    finish(&mut job)?;
    job.ensure_snapshots_finished(0)
}

/// Each field's path and type, and each value of an enumeration.
fn collect_fields(schema: &Value, path: &str, fields: &mut BTreeSet<String>) {
    fields.insert(format!("{path}: {}", schema["type"]));
    for value in schema["enum"].as_array().into_iter().flatten() {
        fields.insert(format!("{path} = {value}"));
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        collect_fields(field, &format!("{path}.{name}"), fields);
    }
    if let Some(items) = schema.get("items") {
        collect_fields(items, &format!("{path}[]"), fields);
    }
}

/// Fails unless today has all that `collect` finds in the release.
fn ensure_all_remain(
    released: &Path,
    today: &Path,
    collect: impl Fn(&Path) -> Result<BTreeSet<String>>,
) -> Result<()> {
    let (before, now) = (collect(released)?, collect(today)?);
    ensure!(before.len() > 10, "too few were found: {before:?}");
    let gone: Vec<_> = before.difference(&now).collect();
    ensure!(gone.is_empty(), "these are gone: {gone:?}");
    Ok(())
}

fn every_field_remains(_: &Lab) -> Result<()> {
    ensure_all_remain(&release()?, repository(), |root| {
        let crd = std::fs::read(root.join("crds/cdcjob.yaml"))?;
        let crd = yaml::documents(&crd).map_err(anyhow::Error::msg)?;
        let crd = crd.first().context("no CRD")?;
        let values = std::fs::read(root.join("charts/tailrace/values.schema.json"))?;
        let mut fields = BTreeSet::new();
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        collect_fields(schema, "CdcJob", &mut fields);
        collect_fields(&serde_json::from_slice(&values)?, "values", &mut fields);
        Ok(fields)
    })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '-' && c != '_')
}

fn every_flag_remains(_: &Lab) -> Result<()> {
    ensure_all_remain(&released_program()?, &job::program(), |program| {
        let mut flags = BTreeSet::new();
        for command in "run check verify status import cleanup worker".split(' ') {
            let help = output(Command::new(program).args([command, "--help"]))?;
            for flag in words(&help).filter(|word| word.starts_with("--")) {
                flags.insert(format!("{command} {flag}"));
            }
        }
        Ok(flags)
    })
}

fn every_example_is_valid(_: &Lab) -> Result<()> {
    let mut checked = 0;
    for example in release()?.join("manifests/examples").read_dir()? {
        let mut check = Command::new(job::program());
        output(check.args(["check", "--offline"]).arg(example?.path()))?;
        checked += 1;
    }
    ensure!(checked > 0, "the release has no examples");
    Ok(())
}

fn every_reason_remains(_: &Lab) -> Result<()> {
    // The page's other names are of the operator's progress, and of why a table is paused.
    const OTHERS: &str = "Ready Starting Updating Suspending CleaningUp WaitingForWorkers Copy \
                          Indexes SchemaChange RejectedRow Release FirstSnapshot Obstructed Stopped Repair";
    let page = std::fs::read_to_string(release()?.join("docs/troubleshooting.md"))?;
    let mut reasons = Vec::new();
    for row in page.lines().filter(|line| line.starts_with("| `")) {
        let first_cell = row.split('|').nth(1).unwrap_or_default();
        let is_name = |text: &&str| {
            text.starts_with(char::is_uppercase) && text.chars().all(char::is_alphabetic)
        };
        reasons.extend(first_cell.split('`').filter(is_name));
    }
    ensure!(reasons.len() > 10, "too few were found: {reasons:?}");
    for name in reasons {
        let reason: Reason = serde_json::from_value(json!(name))?;
        let is_known = reason != Reason::Unknown || words(OTHERS).any(|other| other == name);
        ensure!(is_known, "{name} is gone");
    }
    Ok(())
}

/// The cluster tests compare today's page with what the pods serve.
fn every_metric_remains(_: &Lab) -> Result<()> {
    ensure_all_remain(&release()?, repository(), |root| {
        let page = std::fs::read_to_string(root.join("docs/monitoring.md"))?;
        let metrics = words(&page).filter(|word| word.starts_with("tailrace_"));
        Ok(metrics.map(String::from).collect())
    })
}
