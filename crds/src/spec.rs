//! What a user writes. The doc comments here are the text of `kubectl explain`.

// The derive repeats each printer column's type in a way that clippy takes for a duplicate.
#![allow(clippy::duplicated_attributes)]

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::{
    checkpoint::{Checkpoint, Retention, S3, S3Credentials, WorkloadIdentity},
    mysql::{MySqlSink, MySqlSource},
    postgres::{
        InvalidDates, NulCharacters, PostgresPrimary, PostgresSink, PostgresSource, ReplicaIdentity,
    },
    secret::{SecretKeyRef, SecretValue},
    sink::{Delivery, ExistingRows, Sink, UnloggedCascades},
    source::Source,
    startup::{Startup, StartupMode, Stop},
    tls::{Tls, TlsMode},
};
use crate::{
    duration::{DURATION_MESSAGE, DURATION_RULE, GoDuration},
    operation::Operation,
    status::CdcJobStatus,
};

/// Keeps one data store in step with another.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[kube(
    group = "tailrace.dev",
    version = "v1alpha1",
    kind = "CdcJob",
    namespaced,
    shortname = "cdc",
    status = "CdcJobStatus",
    doc = "A CdcJob snapshots tables from a source to a sink and then streams their changes.",
    scale(
        spec_replicas_path = ".spec.workers",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Workers", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lagSeconds"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(name = "Health", type_ = "string", json_path = ".status.health")
)]
#[x_kube(
    validation = Rule::new("has(self.checkpoint)")
        .message("spec.checkpoint is required in a cluster: give it an s3:// url"),
    validation = Rule::new(
        "!has(self.checkpoint) || !has(oldSelf.checkpoint) || has(self.checkpoint.id) == \
         has(oldSelf.checkpoint.id)"
    )
    .message("spec.checkpoint.id cannot be added or removed: the job resumes from it"),
)]
#[serde(rename_all = "camelCase")]
pub struct CdcJobSpec {
    /// Where the rows come from.
    pub source: Source,
    /// New names for tables in the sink. The first route that matches wins; other tables keep their
    /// names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
    /// Which columns and rows of a table go to the sink. A table may match one transform at most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transforms: Vec<Transform>,
    /// What happens in the sink when a table's definition changes.
    #[serde(default)]
    pub schema_changes: SchemaChanges,
    /// Where the rows go.
    pub sink: Sink,
    /// Where the job keeps its state. Required in a cluster; `tailrace run` defaults to
    /// ./.tailrace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
    /// How many worker pods share the work. Also set by `kubectl scale`.
    #[serde(default = "default_workers")]
    #[schemars(range(min = 1, max = 128))]
    pub workers: i32,
    /// How many groups the keys are hashed into, and so the most writers the job can have.
    /// Immutable.
    #[serde(default = "default_key_groups")]
    #[schemars(range(min = 1, max = 4096))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("spec.keyGroups is immutable"))]
    pub key_groups: i32,
    /// How errors of the source, the sink and the checkpoint store are retried.
    #[serde(default)]
    pub restart: Restart,
    /// One-off requests. Each runs once, by name, and is recorded in the checkpoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub operations: Vec<Operation>,
    /// Compares the sink with the source on a schedule. It is off by default, since it reads every
    /// row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    /// Throttles, to spare the source and the sink.
    #[serde(default)]
    pub limits: Throttles,
    /// Stops the job at a checkpoint and removes its pods, until it is set back to false.
    #[serde(default)]
    pub suspend: bool,
    /// What deleting the CdcJob does: Retain keeps its checkpoints and ledger, so that applying it
    /// again resumes it; Delete removes them, and its replication slot. The sink's tables,
    /// savepoints and skipped rows always stay.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// A pod template (metadata and spec) to merge over the workers' own. Their container is named
    /// worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub pod_template: Option<serde_json::Value>,
}

fn default_workers() -> i32 {
    1
}

fn default_key_groups() -> i32 {
    128
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// What becomes of a job's checkpoints and ledger when the CdcJob is deleted.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Default)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

/// How often a job compares all of its tables, and what it does about a difference.
#[derive(Serialize, Deserialize, KubeSchema, Clone, Debug, PartialEq)]
pub struct Verify {
    /// From the end of one comparison to the start of the next, as a Go duration from 1s to 8760h.
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new(Verify::EVERY_RULE).message(Verify::EVERY_MESSAGE))]
    pub every: GoDuration,
    /// Writes the rows that differ again.
    #[serde(default)]
    pub repair: bool,
}

impl Verify {
    const EVERY_RULE: &str = "self.matches('^([0-9]*[.]?[0-9]+(ns|us|µs|ms|s|m|h))+$') && \
                              duration(self) >= duration('1s') && \
                              duration(self) <= duration('8760h')";
    pub(crate) const EVERY_MESSAGE: &str = "must be a duration from 1s to 8760h, such as 24h";
}

/// Limits on the load that a job puts on the source and the sink.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Default)]
#[serde(rename_all = "camelCase")]
pub struct Throttles {
    /// The most rows a second to read from the source, for the whole job. Snapshots and streaming
    /// each get this many.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub source_rows_per_second: Option<i64>,
    /// The most connections that the whole job keeps to the sink.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 4))]
    pub sink_connections: Option<i64>,
}

/// Gives the source tables that it matches other names in the sink.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
pub struct Route {
    /// The source tables that take this route, as patterns.
    #[serde(rename = "match")]
    #[schemars(length(min = 1))]
    pub patterns: Vec<String>,
    /// The sink schema, with {schema} and {table} standing for the source's names. Default
    /// {schema}.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    /// The sink table, with {schema} and {table} standing for the source's names. Default {table}.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// Lets several source tables share one sink table, which is then never emptied or narrowed.
    #[serde(default)]
    pub shared: bool,
    /// Your word that no two tables of a shared target ever have the same key. Without it the job
    /// checks, by snapshotting each in one piece, and refuses a sink where it cannot check.
    #[serde(
        default,
        rename = "disjointKeys",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub disjoint_keys: bool,
}

/// Chooses the columns and rows that the sink gets of the tables that it matches.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Transform {
    /// The source tables that it applies to, as patterns.
    #[serde(rename = "match")]
    #[schemars(length(min = 1))]
    pub patterns: Vec<String>,
    /// The sink's columns, as in SQL: `* EXCEPT (passport), hmac(email) AS email`. Default *.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub select: Option<String>,
    /// A condition on the source's columns. Only the rows that meet it are in the sink.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// The selected columns that identify a row in the sink. By default the table's own key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub primary_key: Vec<String>,
    /// The key of `hmac()`. Changing it takes a new snapshot of the transform's tables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hmac_key: Option<SecretValue>,
}

/// How the sink follows the source's DDL.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq, Default)]
pub struct SchemaChanges {
    /// Evolve mirrors every change, Lenient only those that lose nothing, Ignore keeps the sink's
    /// shape, and Fail stops the table.
    #[serde(default)]
    pub policy: Policy,
}

/// Which of the source's schema changes are applied to the sink.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Default)]
pub enum Policy {
    #[default]
    Evolve,
    Lenient,
    Ignore,
    Fail,
}

/// How often, and how soon, a job is retried after an error.
#[derive(Serialize, Deserialize, KubeSchema, Clone, Debug, PartialEq, Default)]
pub struct Restart {
    /// How many consecutive failures are retried before the job is Failed. By default there is no
    /// end.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1_000_000))]
    pub attempts: Option<i32>,
    /// The wait before each retry, as a Go duration. By default it doubles from 100ms up to 10s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new(DURATION_RULE).message(DURATION_MESSAGE))]
    pub delay: Option<GoDuration>,
}

impl CdcJobSpec {
    /// How often a checkpoint is stored, if the spec says. Each commit to Iceberg is a checkpoint.
    pub fn checkpoint_interval(&self) -> Option<&GoDuration> {
        match (&self.sink.iceberg, &self.checkpoint) {
            (Some(iceberg), _) => Some(&iceberg.commit_interval),
            (None, Some(checkpoint)) => Some(&checkpoint.interval),
            (None, None) => None,
        }
    }
}

impl CdcJob {
    /// The name under which the job's checkpoints and its ledger are kept.
    pub fn checkpoint_id(&self) -> String {
        if let Some(checkpoint) = &self.spec.checkpoint
            && let Some(id) = &checkpoint.id
        {
            return id.clone();
        }
        let namespace = self.metadata.namespace.as_deref().unwrap_or("default");
        let name = self.metadata.name.as_deref().unwrap_or_default();
        format!("{namespace}/{name}")
    }
}
