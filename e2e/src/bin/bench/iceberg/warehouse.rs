//! Jobs into a folder of Iceberg tables, and what other engines read there.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{job::Job, process::output, repository, tool};

use crate::rig::{Rig, SCHEMA};

/// A job with a warehouse of its own, and default settings.
pub fn job(rig: &Rig) -> Result<Job<'_>> {
    let job = Job::new(&rig.source, &rig.sink, SCHEMA)?;
    let warehouse = format!("file://{}", folder(&job).display());
    Ok(job.with(json!({
        "source": {"mysql": {"tls": {"mode": "Disable"}}},
        "sink": {"mysql": null, "iceberg": {"warehouse": warehouse}},
        "checkpoint": {"interval": null},
    })))
}

pub fn snapshot_job(rig: &Rig) -> Result<Job<'_>> {
    Ok(job(rig)?.with(json!({"source": {"startup": {"mode": "SnapshotOnly"}}})))
}

fn folder(job: &Job<'_>) -> PathBuf {
    job.folder.path().join("warehouse")
}

pub fn table_folder(job: &Job<'_>, table: &str) -> PathBuf {
    folder(job).join(SCHEMA).join(table)
}

/// The number of the table's newest metadata file.
pub fn version(job: &Job<'_>, table: &str) -> Result<u64> {
    let hint = table_folder(job, table).join("metadata/version-hint.text");
    Ok(fs::read_to_string(hint)?.trim().parse()?)
}

/// Runs a command of `iceberg_timing.py` on tables, and returns its answer.
pub fn ask_readers(command: &str, tables: &[PathBuf]) -> Result<Value> {
    let mut python = Command::new(tool("iceberg-readers").join("bin/python"));
    python
        .arg(repository().join("e2e/peers/iceberg_timing.py"))
        .arg(command)
        .args(tables);
    Ok(serde_json::from_str(&output(&mut python)?)?)
}

/// For each table, its count of rows and the sum of their CRC-32s, as the readers give them.
pub fn source_checksums(rig: &Rig) -> Result<Vec<String>> {
    let mut checksums = Vec::new();
    for table in &rig.tables {
        checksums.push(rig.source.value(&format!(
            "SELECT CONCAT(COUNT(*), ' ', SUM(CRC32(CONCAT_WS('|', id, k, c, pad)))) \
             FROM {SCHEMA}.{table}"
        ))?);
    }
    Ok(checksums)
}

/// Fails unless PyIceberg reads rows with these checksums from the job's tables.
pub fn check(rig: &Rig, job: &Job<'_>, wanted: &[String]) -> Result<()> {
    let tables: Vec<_> = rig
        .tables
        .iter()
        .map(|table| table_folder(job, table))
        .collect();
    let found: Vec<String> = serde_json::from_value(ask_readers("checksums", &tables)?)?;
    ensure!(
        found == wanted,
        "the tables' counts and checksums are {found:?}, and the source's {wanted:?}"
    );
    Ok(())
}
