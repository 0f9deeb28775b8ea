//! The fields of `spec.sink.iceberg`. The doc comments here are the text of `kubectl explain`.

use std::collections::BTreeMap;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    checkpoint::{RETENTION_MESSAGE, RETENTION_RULE, S3},
    duration::{DURATION_MESSAGE, DURATION_RULE, GoDuration},
    secret::SecretValue,
    tls::Tls,
};

/// A warehouse that gets an Apache Iceberg table for each table.
#[derive(Serialize, Deserialize, KubeSchema, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("has(self.warehouse) || has(self.catalog)")
        .message("needs a warehouse, such as s3://bucket/prefix, or a catalog"),
    validation = Rule::new("!has(self.warehouse) || self.warehouse.startsWith('s3://')")
        .message("warehouse must be s3://bucket/prefix: a folder does not outlive its pod"),
    validation = Rule::new("has(self.s3) || has(self.catalog)")
        .message("with no catalog it needs s3, with credentials or `workloadIdentity: {}`"),
)]
pub struct IcebergSink {
    /// s3://bucket/prefix, or file:///folder outside a cluster. A new table is made at
    /// <warehouse>/<schema>/<table>. With a catalog it may be left out, and the catalog chooses.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub warehouse: Option<String>,
    /// How to reach the bucket. It may be left out if the catalog vends credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3>,
    /// A REST catalog. With none, readers open a table by its path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catalog: Option<IcebergCatalog>,
    /// The format of new tables: 2, with position deletes, or 3, with deletion vectors.
    #[serde(default = "default_format_version")]
    #[schemars(range(min = 2, max = 3))]
    pub format_version: u8,
    /// How often changes are committed, as a Go duration. Each commit is a checkpoint, so this takes
    /// the place of spec.checkpoint.interval.
    #[serde(default = "default_commit_interval")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new(DURATION_RULE).message(DURATION_MESSAGE))]
    pub commit_interval: GoDuration,
    /// How long a snapshot stays once a later one has replaced it, as a Go duration from 1s to
    /// 87600h. It must outlast the longest query.
    #[serde(default = "default_snapshot_retention")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new(RETENTION_RULE).message(RETENTION_MESSAGE))]
    pub snapshot_retention: GoDuration,
    /// Partition specs and properties. A table gets the properties of every rule that matches it, and
    /// the last partitionBy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub tables: Vec<IcebergTables>,
}

fn default_format_version() -> u8 {
    2
}

fn default_commit_interval() -> GoDuration {
    GoDuration::from("1m")
}

fn default_snapshot_retention() -> GoDuration {
    GoDuration::from("24h")
}

/// An Iceberg REST catalog.
#[derive(Serialize, Deserialize, KubeSchema, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new(
        "(self.uri.startsWith('https://') || self.uri.startsWith('http://')) && \
         !self.uri.contains('@')"
    )
    .message("uri must be an http:// or https:// URL with no credentials in it"),
    validation = Rule::new("!has(self.token) || !has(self.oauth)")
        .message("takes a token or oauth, not both"),
    validation = Rule::new("!has(self.tls) || self.uri.startsWith('https://')")
        .message("tls has no meaning with an http:// uri; remove it, or use https://"),
)]
pub struct IcebergCatalog {
    /// Its URL, without /v1.
    #[schemars(length(max = 1024))]
    pub uri: String,
    /// The catalog's own name for the warehouse, if it serves several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warehouse: Option<String>,
    /// A bearer token. Give at most one of token and oauth.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<SecretValue>,
    /// OAuth client credentials, with which the job gets its tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuth>,
    /// Which certificates are trusted and shown, for an https:// uri.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
}

/// A client of OAuth 2's client credentials grant.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct OAuth {
    /// The client's id.
    pub client_id: String,
    /// The client's secret.
    pub client_secret: SecretValue,
    /// The token endpoint. Default <uri>/v1/oauth/tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_uri: Option<String>,
    /// The scope to ask for. Default catalog.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
}

/// How some Iceberg tables are laid out.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct IcebergTables {
    /// Patterns of the tables' names in the sink, as in spec.source.tables.
    #[serde(rename = "match")]
    #[schemars(length(min = 1))]
    pub matches: Vec<String>,
    /// Each is a column, or year(column), month(column), day(column), hour(column),
    /// bucket(16, column) or truncate(10, column).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub partition_by: Vec<String>,
    /// Table properties, such as write.target-file-size-bytes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub properties: BTreeMap<String, String>,
}

/// The properties that Iceberg derives from a table's metadata.
const RESERVED_PROPERTIES: [&str; 8] = [
    "current-schema",
    "current-snapshot-id",
    "current-snapshot-summary",
    "current-snapshot-timestamp-ms",
    "default-partition-spec",
    "default-sort-order",
    "snapshot-count",
    "uuid",
];

/// Why a rule may not give a table this property, if it may not.
pub fn why_not_settable(name: &str, value: &str) -> Option<&'static str> {
    match name {
        "format-version" => Some("is set by spec.sink.iceberg.formatVersion; remove it"),
        "write.data.path" | "write.metadata.path" => {
            Some("cannot be set, since a table's files stay in its own folder; remove it")
        }
        "write.format.default" if !value.eq_ignore_ascii_case("parquet") => {
            Some("must be parquet, since the job reads and writes only Parquet; remove it")
        }
        _ if name.starts_with("tailrace.") => Some("is kept for the job's own ledger; remove it"),
        _ if RESERVED_PROPERTIES.contains(&name) => Some("is reserved by Iceberg; remove it"),
        _ => None,
    }
}
