//! One-off requests to a job. The doc comments here are the text of `kubectl explain`.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::startup::Startup;

/// How the names begin that the command line makes up. No user named such an operation, so its
/// verify result expires.
pub const GENERATED_PREFIX: &str = "tailrace.";

/// Whether the text has the form of a rejected row's `errorId`.
pub fn is_error_id(text: &str) -> bool {
    let Some(digits) = text.strip_prefix("row-") else {
        return false;
    };
    let is_hex = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    digits.len() == 16 && digits.bytes().all(is_hex)
}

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
    /// Set to {} to keep the next checkpoint under this operation's name: for good, unless
    /// checkpoint.retention.savepoints is set.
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

/// Asks for a checkpoint that outlasts the later ones. It has no settings.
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
