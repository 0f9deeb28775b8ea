//! One-off requests to a job. The doc comments here are the text of `kubectl explain`.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::startup::Startup;

/// A one-off request to the job, which runs once under its name.
#[derive(Serialize, Deserialize, KubeSchema, Clone, Debug, PartialEq, Default)]
#[x_kube(
    validation = Rule::new(
        "[has(self.recopy), has(self.skip), has(self.reset), has(self.savepoint), \
         has(self.verify), has(self.repair)].exists_one(given, given)"
    )
    .message("needs exactly one of recopy, skip, reset, savepoint, verify and repair"),
)]
pub struct Operation {
    /// A name that no earlier operation of this job had: letters, digits, '-', '_' and '.'.
    #[schemars(length(max = 128), regex(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]*$"))]
    pub name: String,
    /// Patterns of source tables to snapshot again. This also resumes a stopped table.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub recopy: Option<Vec<String>>,
    /// The errorId, from status.troubledTables, of a row that the sink rejects. The row is saved
    /// beside the checkpoints and left out of the sink.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^row-[0-9a-f]{16}$"))]
    pub skip: Option<String>,
    /// Gives up the job's position and starts over, as source.startup would. Mode Initial snapshots
    /// every table again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(
        validation = Rule::new("self.mode != 'SnapshotOnly' && self.mode != 'Savepoint'")
            .message("cannot have mode SnapshotOnly or Savepoint"),
    )]
    pub reset: Option<Startup>,
    /// Set to {} to keep the next checkpoint for good, under this operation's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub savepoint: Option<Savepoint>,
    /// Patterns of source tables to compare with the sink while the job runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub verify: Option<Vec<String>>,
    /// Patterns of source tables to compare with the sink, and whose differing rows to write again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub repair: Option<Vec<String>>,
}

/// Asks for a checkpoint that is kept for good. It has no settings.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
pub struct Savepoint {}

/// What has come of one operation.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq, Eq)]
pub struct OperationStatus {
    /// The operation's name.
    pub name: String,
    /// Pending, Succeeded or Failed. A verify that finds a difference has Failed.
    pub state: OperationState,
    /// What came of it, or what it waits for.
    pub message: String,
}

/// Whether an operation has finished, and how.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationState {
    Pending,
    Succeeded,
    Failed,
}
