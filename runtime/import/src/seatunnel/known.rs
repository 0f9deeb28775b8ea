//! The options of a SeaTunnel job that are not translated.

use crate::known::{
    CONNECTION, EMBEDDED, OWN_SLOT, RETRIES, Rule,
    Rule::{Harmless, Noted, Only, Refused},
    TINY_INTS, UNUSED_BY_MODE, utc_only,
};

pub const ENV: &[Rule] = &[
    Harmless(
        "checkpoint.timeout min-pause jars savemode.execute.location execution.checkpoint.timeout
         execution.checkpoint.mode execution.checkpoint.data-uri \
         execution.max-concurrent-checkpoints
         execution.buffer.timeout spark.app.name spark.master spark.executor.instances \
         spark.executor.cores
         spark.executor.memory",
    ),
    Noted("read_limit.bytes_per_second", "spec.limits counts rows"),
];

pub const SOURCE: &[Rule] = &[
    // Only PostgreSQL's `server-id` is left by now, and that plugin does not read it.
    Harmless(
        "parallelism incremental.parallelism server-id exactly_once snapshot.split.size \
         snapshot.fetch.size
         connect.timeout.ms connection.pool.size source.reader.close.timeout decoding.plugin.name
         chunk-key.even-distribution.factor.lower-bound \
         chunk-key.even-distribution.factor.upper-bound
         sample-sharding.threshold inverse-sampling.rate",
    ),
    Noted("connect.max-retries", RETRIES),
    Noted("slot.name", OWN_SLOT),
    Noted(
        "startup.timestamp startup.specific-offset.file startup.specific-offset.pos \
         startup.specific-offset.gtid-set
         startup.specific-offset.skip-events startup.specific-offset.skip-rows stop.timestamp
         stop.specific-offset.file stop.specific-offset.pos",
        UNUSED_BY_MODE,
    ),
    // They are left only if schema changes are off.
    Noted(
        "schema-changes.behavior schema-changes.include schema-changes.exclude",
        "schema changes are not enabled",
    ),
    utc_only("server-time-zone"),
    Only("int_type_narrowing", &["false"], TINY_INTS),
    Only(
        "database-pattern",
        &[".*"],
        "remove it, as a job reads one PostgreSQL database",
    ),
    CONNECTION,
    EMBEDDED,
];

/// An entry of `table-names-config`.
pub const TABLE: &[Rule] = &[Harmless("snapshotSplitColumn")];

pub const TRANSFORM: &[Rule] = &[
    Harmless("parallelism"),
    Only("engine", &["ZETA"], "remove it and write Zeta's SQL"),
];

pub const SINK: &[Rule] = &[
    Harmless(
        "parallelism multi_table_sink_replica batch_size batch_interval_ms auto_commit \
         connection_check_timeout_sec
         transaction_timeout_sec xa_data_source_class_name \
         support_upsert_by_query_primary_key_exist
         is_primary_key_updated",
    ),
    Noted("max_retries max_commit_attempts", RETRIES),
    Only(
        "enable_upsert",
        &["true"],
        "remove it, as rows are written over by key",
    ),
    Only(
        "support_upsert_by_insert_only use_copy_statement",
        &["false"],
        "remove it, as changes are applied by key",
    ),
    Only(
        "create_index",
        &["true"],
        "create the sink's tables yourself, then remove it",
    ),
    Refused(
        "query",
        "it stands beside generate_sink_sql = true; keep one of the two",
    ),
    Refused(
        "database table tablePrefix tableSuffix",
        "the query names the sink's table; remove one of the two",
    ),
    CONNECTION,
];

pub const ICEBERG_SINK: &[Rule] = &[
    Harmless("parallelism multi_table_sink_replica catalog_name case_sensitive"),
    Noted(
        "iceberg.table.upsert-mode-enabled",
        "each change is applied to its row, by key",
    ),
    Only(
        "iceberg.table.schema-evolution-enabled",
        &["true"],
        "remove it, and name the columns in a Sql transform to keep new ones out",
    ),
    Only(
        "iceberg.table.commit-branch",
        &["main", ""],
        "remove it, as the job commits to the main branch",
    ),
    Refused(
        "iceberg.hadoop-conf-path",
        "no other file is read; remove it, and write its settings for S3 in hadoop.config",
    ),
];
