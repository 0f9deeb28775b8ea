//! The fields of `spec.checkpoint`. The doc comments here are the text of `kubectl explain`.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    duration::{DURATION_MESSAGE, DURATION_RULE, GoDuration},
    secret::SecretValue,
};

/// Where and how often a job stores the state that it resumes from.
#[derive(Serialize, Deserialize, KubeSchema, Clone, Debug, PartialEq)]
#[x_kube(
    validation = Rule::new("self.url.startsWith('s3://')")
        .message("url must be s3://bucket/prefix: a folder does not outlive its pod"),
    validation = Rule::new("has(self.s3)")
        .message("needs s3, with credentials or `workloadIdentity: {}`"),
)]
pub struct Checkpoint {
    /// s3://bucket/prefix, or file:///folder outside a cluster.
    pub url: String,
    /// The job's name under the url. Default <namespace>/<name>. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 320))]
    #[x_kube(
        validation = Rule::new("self == oldSelf")
            .message("spec.checkpoint.id is immutable: the job resumes from it"),
    )]
    pub id: Option<String>,
    /// How often a checkpoint is stored, as a Go duration such as 1m30s. For an Iceberg sink, its
    /// commitInterval counts instead.
    #[serde(default = "default_interval")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new(DURATION_RULE).message(DURATION_MESSAGE))]
    pub interval: GoDuration,
    /// How to reach the bucket. Required with an s3:// url.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3>,
    /// How long savepoints, skipped rows and verify results stay. By default, nothing that you
    /// named expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
}

/// How long the job keeps what lies beside its checkpoints. Only a running job removes anything.
#[derive(Serialize, Deserialize, KubeSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    /// How long a savepoint stays, as a Go duration from 1s to 87600h. By default for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new(RETENTION_RULE).message(RETENTION_MESSAGE))]
    pub savepoints: Option<GoDuration>,
    /// How long a skipped row stays, as a Go duration from 1s to 87600h. By default for ever, since
    /// it may be the only copy of that change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new(RETENTION_RULE).message(RETENTION_MESSAGE))]
    pub skipped_rows: Option<GoDuration>,
    /// How long the result of a verify or a repair stays, as a Go duration from 1s to 87600h. By
    /// default for ever if you named its operation, and otherwise 168h. The latest scheduled result
    /// always stays.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new(RETENTION_RULE).message(RETENTION_MESSAGE))]
    pub verify_results: Option<GoDuration>,
}

pub const RETENTION_RULE: &str = "self.matches('^([0-9]*[.]?[0-9]+(ns|us|µs|ms|s|m|h))+$') && \
                                  duration(self) >= duration('1s') && \
                                  duration(self) <= duration('87600h')";
pub const RETENTION_MESSAGE: &str =
    "must be a duration from 1s to 87600h, such as 720h for 30 days; leave it out for the default";

fn default_interval() -> GoDuration {
    GoDuration::from("10s")
}

impl Checkpoint {
    pub fn at(url: String) -> Self {
        Self {
            url,
            id: None,
            interval: default_interval(),
            s3: None,
            retention: None,
        }
    }
}

/// How to reach and authenticate to a bucket.
#[derive(Serialize, Deserialize, KubeSchema, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("has(self.credentials) != has(self.workloadIdentity)")
        .message("needs exactly one of credentials and `workloadIdentity: {}`"),
)]
pub struct S3 {
    /// The URL of an S3-compatible store. By default Amazon's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The bucket's region. Default us-east-1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// Static keys. Give exactly one of credentials and workloadIdentity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<S3Credentials>,
    /// Set to {} to use the identity of the pod or the machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload_identity: Option<WorkloadIdentity>,
}

/// A static access key for a bucket.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct S3Credentials {
    /// The access key's id.
    pub access_key_id: SecretValue,
    /// The access key's secret.
    pub secret_access_key: SecretValue,
}

/// Authenticates to a bucket with the identity of the pod or the machine.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
pub struct WorkloadIdentity {}
