//! The fields of `spec.sink`. The doc comments here are the text of `kubectl explain`.

use std::time::Duration;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    events::{KafkaSink, StdoutSink},
    iceberg::IcebergSink,
    mysql::MySqlSink,
    postgres::PostgresSink,
    stores::{ClickHouseSink, ElasticsearchSink, HBaseSink, RedisSink},
};

/// The data store to write to, and the guarantees with which rows reach it.
#[derive(Serialize, Deserialize, KubeSchema, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new(
        "[has(self.mysql), has(self.postgres), has(self.kafka), has(self.clickhouse), \
         has(self.elasticsearch), has(self.redis), has(self.hbase), has(self.iceberg), \
         has(self.stdout)].exists_one(given, given)"
    )
    .message(
        "needs a server: exactly one of `mysql`, `postgres`, `kafka`, `clickhouse`, \
         `elasticsearch`, `redis`, `hbase` and `iceberg`"
    ),
    validation = Rule::new("!has(self.stdout)")
        .message("stdout would put rows in the pods' logs; it works with `tailrace run` only"),
    validation = Rule::new(
        "!has(self.delivery) || self.delivery == 'AtLeastOnce' || has(self.mysql) || \
         has(self.postgres) || has(self.iceberg) || \
         (has(self.kafka) && self.delivery == 'ExactlyOnce')"
    )
    .message("this sink cannot give that delivery; leave it out"),
    validation = Rule::new(
        "!has(self.iceberg) || !has(self.delivery) || self.delivery != 'AtLeastOnce'"
    )
    .message("Iceberg is always written exactly once; leave delivery out"),
)]
pub struct Sink {
    /// A MySQL server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mysql: Option<MySqlSink>,
    /// A PostgreSQL database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postgres: Option<PostgresSink>,
    /// A Kafka cluster, which gets every change as Debezium's JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<KafkaSink>,
    /// A ClickHouse server, which gets a ReplacingMergeTree for each table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clickhouse: Option<ClickHouseSink>,
    /// An Elasticsearch or OpenSearch cluster, which gets an index `schema.table` for each table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elasticsearch: Option<ElasticsearchSink>,
    /// A Redis server, which gets a key for each row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redis: Option<RedisSink>,
    /// An HBase cluster, which gets a table `schema:table` for each table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hbase: Option<HBaseSink>,
    /// A warehouse of Apache Iceberg tables, on S3 or in a folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iceberg: Option<IcebergSink>,
    /// Every change as a line of Debezium's JSON on standard output. Works with `tailrace run`
    /// only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<StdoutSink>,
    /// ExactlyOnce commits rows together with a ledger entry, and is the default for MySQL,
    /// PostgreSQL and Kafka. TwoPhase commits through prepared transactions at each checkpoint, in
    /// MySQL and PostgreSQL. Iceberg is always written exactly once. AtLeastOnce keeps no ledger,
    /// and is all that the other sinks have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
    /// What to do when a target has rows before its first snapshot: Fail, Keep them, or Replace
    /// them.
    #[serde(default)]
    pub existing_rows: ExistingRows,
    /// The schema in the sink that holds Tailrace's own records. An Iceberg sink has none.
    #[serde(default = "default_state_schema")]
    pub state_schema: String,
    /// MySQL's binlog does not show what a cascading foreign key changes. Where the sink cannot
    /// repeat that, Repair compares the child table with the source after each such change, Fail
    /// refuses the table, and Ignore lets a store or a sink of events miss those changes. A sink of
    /// events cannot be repaired, so there Repair is as Fail.
    #[serde(default)]
    pub unlogged_cascades: UnloggedCascades,
}

fn default_state_schema() -> String {
    "tailrace".into()
}

impl Sink {
    /// The protocol that the job follows: the one that the spec asks for, or else this sink's own.
    pub fn delivery(&self) -> Delivery {
        match self.delivery {
            // A table's commit follows the checkpoint that lists it.
            _ if self.iceberg.is_some() => Delivery::TwoPhase,
            Some(delivery) => delivery,
            None if self.is_relational() || self.kafka.is_some() => Delivery::ExactlyOnce,
            None => Delivery::AtLeastOnce,
        }
    }

    /// How long a change may wait for its commit with nothing wrong, in a sink that commits on a
    /// schedule.
    pub fn commit_interval(&self) -> Option<Duration> {
        self.iceberg.as_ref()?.commit_interval.get()
    }

    pub fn is_relational(&self) -> bool {
        self.mysql.is_some() || self.postgres.is_some()
    }

    pub fn takes_events(&self) -> bool {
        self.kafka.is_some() || self.stdout.is_some()
    }

    /// Whether it keeps rows by key, and can only replace one whole.
    pub fn is_keyed(&self) -> bool {
        self.clickhouse.is_some()
            || self.elasticsearch.is_some()
            || self.redis.is_some()
            || self.hbase.is_some()
    }
}

/// How often a change may reach the sink, and when it commits there.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    ExactlyOnce,
    TwoPhase,
    AtLeastOnce,
}

/// What to do with the rows that a sink table has before its first snapshot.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Default)]
pub enum ExistingRows {
    #[default]
    Fail,
    Keep,
    Replace,
}

/// What to do with a table whose cascading foreign keys the sink cannot repeat.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Default)]
pub enum UnloggedCascades {
    #[default]
    Repair,
    Fail,
    Ignore,
}
