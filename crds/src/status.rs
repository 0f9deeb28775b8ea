//! What a user reads back. Conditions follow kstatus.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::OperationStatus;

/// The most entries that a list in the status holds.
pub const LIST_LIMIT: usize = 20;

/// What the job is doing, and whether it needs a person.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq, Default)]
#[serde(rename_all = "camelCase")]
pub struct CdcJobStatus {
    /// Ready, and while they are true, Reconciling or Stalled, and StaleRows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// What the job is doing.
    #[serde(default)]
    pub phase: Phase,
    /// The worst that the rest of this status shows, in one word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// How many workers take part in the job.
    #[serde(default)]
    pub replicas: i32,
    /// The label selector of the worker pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// The pod that reads the source's changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coordinator: Option<String>,
    /// How far the sink is behind the source, in the table that is furthest behind. Paused and
    /// stopped tables count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<i64>,
    /// How far the sink is behind the source's log, and so in the tables that stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_lag_seconds: Option<i64>,
    /// Tables that do not stream, furthest behind first, at most 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub behind_tables: Vec<BehindTable>,
    /// The source position of the last checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<String>,
    /// When the last checkpoint was stored, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_checkpoint_time: Option<String>,
    /// Tables that are stopped, being retried, or withheld in whole or in part, at most 20. The
    /// other tables flow on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub troubled_tables: Vec<TableNote>,
    /// The latest 20 schema changes that the sink did not get, in whole or in part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld_changes: Vec<TableNote>,
    /// Tables whose targets may hold rows that the source has deleted, at most 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale_tables: Vec<TableNote>,
    /// What works for now and needs a person before long, such as WAL that piles up in the source.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// What the last comparison under spec.verify found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    /// The latest 20 operations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operations: Vec<OperationStatus>,
    /// The figures of the running job, as `tailrace status` shows them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
}

impl CdcJobStatus {
    /// The rows that the sink rejects.
    pub fn error_ids(&self) -> Vec<String> {
        let notes = self.troubled_tables.iter();
        notes.filter_map(|note| note.error_id.clone()).collect()
    }

    /// Which tables are behind and why, without the figures, which move all the time.
    pub fn delays(&self) -> BTreeSet<(&str, Delay)> {
        let tables = self.behind_tables.iter();
        tables
            .map(|behind| (behind.table.as_str(), behind.reason))
            .collect()
    }
}

/// Whether a job is well, and if not, the worst that is wrong with it.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Stalled,
    Unequal,
    NotReady,
    Lagging,
    StaleRows,
    Warning,
    Suspended,
    Healthy,
}

/// A table that does not stream, and so is behind the others.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct BehindTable {
    /// The source table, as schema.table.
    pub table: String,
    /// How far the sink's table is behind the source's. A first snapshot counts from when the job
    /// took the table on.
    pub lag_seconds: i64,
    /// Why it does not stream.
    pub reason: Delay,
}

/// Why a table does not stream.
#[derive(
    Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord,
)]
pub enum Delay {
    FirstSnapshot,
    Copy,
    Repair,
    Indexes,
    SchemaChange,
    RejectedRow,
    Release,
    Obstructed,
    Stopped,
}

/// The outcome of a scheduled comparison of the sink with the source.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    /// When it ended, in RFC 3339.
    pub time: String,
    /// How many tables differ or could not be compared, after any repair.
    pub unequal_tables: i64,
    /// What it found, and where the full result is.
    pub message: String,
}

/// A time as the status gives it, in whole seconds.
pub fn rfc3339(unix_ms: i64) -> String {
    jiff::Timestamp::from_second(unix_ms / 1000)
        .unwrap_or_default()
        .to_string()
}

/// The figures of a running job.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq, Default)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// Changes sent to the sink, averaged over the last few seconds.
    pub changes_per_second: i64,
    /// How many tables the job captures.
    pub tables: i64,
    /// How many of them are being snapshotted, or wait for that.
    pub tables_to_copy: i64,
    /// The workers that take part.
    pub workers: Vec<WorkerShare>,
    /// Up to 20 snapshots that are under way.
    pub copies: Vec<CopyProgress>,
    /// Up to 20 paused tables, whose changes wait.
    pub held_tables: Vec<HeldTable>,
    /// The latest checkpoints, newest first.
    pub checkpoints: Vec<CheckpointNote>,
}

/// One worker, with the key groups that it writes.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct WorkerShare {
    /// The worker's pod.
    pub name: String,
    /// The key groups that it writes, as first-last; empty if it has none. Where batches commit in
    /// order, every worker with a lane writes them all.
    pub key_groups: String,
}

/// How far one table's snapshot has got.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct CopyProgress {
    /// The source table, as schema.table.
    pub table: String,
    /// The rows that the snapshot has read so far.
    pub rows: i64,
    /// The source's estimate of them all.
    pub estimated_rows: i64,
    /// At the rate so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<i64>,
}

/// A paused table, whose changes wait while those of other tables flow on.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
pub struct HeldTable {
    /// The source table, as schema.table.
    pub table: String,
    /// What its changes wait for: Copy, Indexes, SchemaChange, RejectedRow or Release.
    pub reason: String,
    /// The size of the changes that wait.
    pub bytes: i64,
}

/// One checkpoint that the job has stored.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
pub struct CheckpointNote {
    /// Its number.
    pub sequence: i64,
    /// When it was stored, in RFC 3339.
    pub time: String,
}

/// The stage of its life that a job is in.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Default)]
pub enum Phase {
    #[default]
    Pending,
    Snapshotting,
    Streaming,
    Recovering,
    Suspended,
    Completed,
    Failed,
}

/// Something about one table that a person should know.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct TableNote {
    /// The source table, as schema.table.
    pub table: String,
    /// What happened, and what to do about it.
    pub message: String,
    /// Present if the sink rejects one row. A `skip` operation takes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_id: Option<String>,
}
