//! What the operator tells the workers, and what they report back.
//!
//! Operator and workers of neighbouring releases meet during an upgrade, so new fields need
//! defaults.

use serde::{Deserialize, Serialize};

use crate::{
    operation::OperationStatus,
    reason::Reason,
    spec::CdcJob,
    status::{BehindTable, CdcJobStatus, Delay, Phase, Progress, TableNote, Verification, rfc3339},
};

/// Health and metrics, open to anyone.
pub const HEALTH_PORT: u16 = 8080;
/// Everything else, behind the job's mutual TLS.
pub const PEER_PORT: u16 = 7400;
/// The name in every job's certificate. It is the job's own authority that tells jobs apart.
pub const PEER_NAME: &str = "worker.tailrace.invalid";
/// Posting an [`Assignment`] here returns a [`WorkerReport`].
pub const ASSIGNMENT_ROUTE: &str = "/v1/assignment";
/// The worker's starting assignment, for when it starts while the operator is away.
pub const ASSIGNMENT_FILE: &str = "/etc/tailrace/config/assignment.json";
/// Holds `ca.crt`, `tls.crt` and `tls.key`.
pub const TLS_FOLDER: &str = "/etc/tailrace/tls";
/// Holds `<secret name>/<key>` for each reference in the spec.
pub const SECRETS_FOLDER: &str = "/etc/tailrace/secrets";

/// What the operator tells each pod: the job, who takes part, and who coordinates.
#[derive(Serialize, Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub job: CdcJob,
    /// Rises whenever a coordinator is named.
    pub term: u64,
    pub coordinator: Option<Member>,
    /// The workers to deal work to.
    pub members: Vec<Member>,
    /// The job is being deleted, and its checkpoints and ledger are to go with it.
    #[serde(default)]
    pub erase: bool,
    /// This generation of the job is complete, so it needs no pods. Only the operator reads this.
    #[serde(default)]
    pub completed: bool,
}

/// A worker that takes part in a job, and where to reach it.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// The pod's name.
    pub name: String,
    /// `host:port`.
    pub address: String,
}

/// A pod's answer to an [`Assignment`].
#[derive(Serialize, Deserialize, Clone, Debug, Default)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkerReport {
    /// The worker was asked to end and is handing its work over.
    pub leaving: bool,
    /// Of the assignment that it holds.
    pub term: u64,
    /// Present on the coordinator.
    pub job: Option<JobReport>,
}

/// What a coordinator says of its job. The status, the metrics and the progress line come from it.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct JobReport {
    /// The generation of the spec in force.
    pub generation: i64,
    pub phase: Phase,
    pub epoch: u64,
    /// Why the job is not running.
    pub problem: Option<Problem>,
    /// Another coordinator has taken over; this one waits for a newer term.
    pub superseded: bool,
    /// The term that a newer one must exceed.
    pub term: u64,
    pub position: Option<String>,
    pub last_checkpoint_ms: Option<i64>,
    /// The sink has all that the source had committed by this time, paused tables aside.
    pub current_ms: Option<i64>,
    /// Of the table furthest behind, as of [`JobReport::at`].
    pub lag_ms: Option<i64>,
    /// Of the tables that stream, likewise.
    pub log_lag_ms: Option<i64>,
    /// Some of the tables that do not stream, beginning with the one furthest behind.
    pub behind_tables: Vec<TableLag>,
    pub behind_count: usize,
    pub troubled_tables: Vec<TableNote>,
    pub withheld_changes: Vec<TableNote>,
    pub stale_tables: Vec<TableNote>,
    pub verification: Option<Verification>,
    /// The rows that a comparison found wrong and a repair then mended, over the job's life.
    pub rows_repaired: u64,
    pub operations: Vec<OperationStatus>,
    pub progress: Progress,
    pub troubled_count: usize,
    pub held_count: usize,
    pub held_bytes: u64,
    /// How much WAL the source keeps for this job alone.
    pub retained_log_bytes: Option<u64>,
    /// How much more it will keep before it gives up the job's slot.
    pub spare_log_bytes: Option<u64>,
    pub warnings: Vec<String>,
    pub rows_copied: u64,
    /// An estimate, for the snapshots that have begun.
    pub rows_to_copy: u64,
    /// Snapshots of tables that have finished, over the job's life.
    pub snapshots_finished: u64,
    /// Snapshots that were called for when the sink already had some of the table, over the job's
    /// life.
    pub snapshots_repeated: u64,
    pub changes: u64,
    /// The answer to [`Assignment::erase`].
    pub erased: bool,
}

/// How current the sink is in a table that does not stream.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct TableLag {
    pub table: String,
    pub reason: Delay,
    /// The sink has all that the source had committed to it by this time.
    pub current_ms: i64,
    /// As of [`JobReport::at`].
    pub lag_ms: i64,
}

impl JobReport {
    /// The lag is reckoned when it is asked for, so it grows while the job reports nothing new.
    pub fn at(&self, now_ms: i64) -> Self {
        let mut report = self.clone();
        if matches!(self.phase, Phase::Suspended | Phase::Completed) {
            report.lag_ms = None;
            report.log_lag_ms = None;
            report.behind_tables.clear();
            report.behind_count = 0;
            return report;
        }
        let lag_since = |current_ms: i64| now_ms.saturating_sub(current_ms).max(0);
        report.log_lag_ms = self.current_ms.map(lag_since);
        report.lag_ms = report.log_lag_ms;
        for table in &mut report.behind_tables {
            table.lag_ms = lag_since(table.current_ms);
            report.lag_ms = report.lag_ms.max(Some(table.lag_ms));
        }
        report
    }

    /// Takes what a checkpoint's report says of lag, unless this one knows of a later time.
    pub fn recall_lag(&mut self, stored: Self) {
        if stored.current_ms >= self.current_ms {
            self.current_ms = stored.current_ms;
            self.behind_tables = stored.behind_tables;
            self.behind_count = stored.behind_count;
        }
    }
}

impl CdcJobStatus {
    /// Takes in what a coordinator says. What an epoch has reported stays true until another
    /// reports.
    pub fn absorb(&mut self, report: &JobReport) {
        self.lag_seconds = report.lag_ms.map(|lag| lag / 1000);
        self.log_lag_seconds = report.log_lag_ms.map(|lag| lag / 1000);
        self.behind_tables.clear();
        for lag in &report.behind_tables {
            self.behind_tables.push(BehindTable {
                table: lag.table.clone(),
                lag_seconds: lag.lag_ms / 1000,
                reason: lag.reason,
            });
        }
        self.warnings.clone_from(&report.warnings);
        if let Some(position) = &report.position {
            self.position = Some(position.clone());
        }
        if let Some(unix_ms) = report.last_checkpoint_ms {
            self.last_checkpoint_time = Some(rfc3339(unix_ms));
        }
        if report.epoch > 0 {
            self.replicas = report.progress.workers.len() as i32;
            self.troubled_tables.clone_from(&report.troubled_tables);
            self.withheld_changes.clone_from(&report.withheld_changes);
            self.stale_tables.clone_from(&report.stale_tables);
            self.verification.clone_from(&report.verification);
            self.operations.clone_from(&report.operations);
            self.progress = Some(report.progress.clone());
        }
    }
}

/// Why a job is not running, as its conditions give it.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
    /// Retrying alone will not mend it.
    pub needs_person: bool,
}
