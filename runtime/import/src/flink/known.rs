//! The options of Flink and its connectors that are not translated.

use crate::known::{
    CONNECTION, EMBEDDED, OWN_SLOT, RETRIES, Rule,
    Rule::{Also, Below, Harmless, Noted, Only, Refused},
    TINY_INTS, UNUSED_BY_MODE, utc_only,
};

pub const SOURCE: &[Rule] = &[
    // Only PostgreSQL's `server-id` is left by now, and that connector does not read it.
    Harmless(
        "name server-id connect.timeout connection.pool.size heartbeat.interval \
         heartbeat.interval.ms
         decoding.plugin.name changelog-mode chunk-meta.group.size \
         chunk-key.even-distribution.factor.lower-bound
         chunk-key.even-distribution.factor.upper-bound \
         split-key.even-distribution.factor.lower-bound
         split-key.even-distribution.factor.upper-bound scan.snapshot.fetch.size \
         scan.incremental.snapshot.enabled
         scan.incremental.snapshot.chunk.size scan.incremental.snapshot.chunk.key-column
         scan.incremental.snapshot.backfill.skip \
         scan.incremental.snapshot.unbounded-chunk-first.enabled
         scan.incremental.close-idle-reader.enabled scan.lsn-commit.checkpoints-num-delay",
    ),
    Noted("connect.max-retries", RETRIES),
    Noted("slot.name", OWN_SLOT),
    Noted(
        "scan.parse.online.schema.changes.enabled",
        "docs/schema-changes.md says how such tools are followed",
    ),
    Noted(
        "scan.startup.timestamp-millis scan.startup.specific-offset.file \
         scan.startup.specific-offset.pos
         scan.startup.specific-offset.gtid-set scan.startup.specific-offset.skip-events
         scan.startup.specific-offset.skip-rows",
        UNUSED_BY_MODE,
    ),
    utc_only("server-time-zone"),
    Only(
        "scan.newly-added-table.enabled scan.binlog.newly-added-table.enabled",
        &["true"],
        "a new table that matches is always captured; remove it, and name the tables one by one \
         to keep others out",
    ),
    Only(
        "scan.include-partitioned-tables.enabled",
        &["true"],
        "remove it, as a partitioned table is one table",
    ),
    Only("treat-tinyint1-as-boolean.enabled", &["false"], TINY_INTS),
    Only(
        "use.legacy.json.format",
        &["false"],
        "remove it, as JSON is spelt as the server spells it",
    ),
    Only(
        "include-comments.enabled",
        &["false"],
        "remove it, and create the sink's tables yourself to have comments",
    ),
    Only(
        "table-id.include-database",
        &["false"],
        "remove it, and name the targets as schema.table",
    ),
    CONNECTION,
    EMBEDDED,
];

pub const SINK: &[Rule] = &[
    Harmless("name sink.buffer-flush.max-rows sink.buffer-flush.interval sink.parallelism"),
    // These are for reading the table, which the job does not.
    Harmless(
        "scan.fetch-size scan.auto-commit lookup.cache lookup.cache.max-rows lookup.cache.ttl \
         lookup.max-retries
         lookup.partial-cache.max-rows lookup.partial-cache.expire-after-write
         lookup.partial-cache.expire-after-access",
    ),
    Noted("sink.max-retries connection.max-retry-timeout", RETRIES),
    utc_only("server-time-zone"),
    CONNECTION,
];

pub const ICEBERG_SINK: &[Rule] = &[
    Harmless("name sink.parallelism"),
    Noted(
        "sink.compaction.enabled sink.compaction.commit.interval \
         sink.compaction.commit.parallelism",
        "the job always compacts its tables",
    ),
];

/// Flink's own configuration.
pub const SETTINGS: &[Rule] = &[
    Harmless(
        "execution.checkpointing.mode execution.checkpointing.timeout \
         execution.checkpointing.min-pause
         execution.checkpointing.max-concurrent-checkpoints \
         execution.checkpointing.tolerable-failed-checkpoints
         execution.checkpointing.externalized-checkpoint-retention \
         execution.checkpointing.unaligned
         execution.checkpointing.unaligned.enabled \
         execution.checkpointing.checkpoints-after-tasks-finish.enabled
         execution.checkpointing.dir execution.checkpointing.savepoint-dir \
         execution.checkpointing.storage
         execution.checkpointing.incremental execution.checkpointing.num-retained execution.target
         execution.attached execution.buffer-timeout state.backend state.backend.type \
         state.backend.incremental
         state.checkpoint-storage state.checkpoints.dir state.checkpoints.num-retained \
         state.savepoints.dir
         jobmanager.memory.process.size taskmanager.memory.process.size \
         taskmanager.memory.managed.fraction
         taskmanager.numberOfTaskSlots rest.address rest.port yarn.application.name \
         yarn.application.queue
         classloader.resolve-order pipeline.jars pipeline.max-parallelism pipeline.object-reuse
         pipeline.operator-chaining pipeline.operator-chaining.enabled \
         sql-client.execution.result-mode
         sql-client.verbose table.dml-sync table.dynamic-table-options.enabled
         table.exec.resource.default-parallelism table.exec.mini-batch.enabled \
         table.exec.mini-batch.allow-latency
         table.exec.mini-batch.size table.exec.source.idle-timeout \
         table.exec.source.cdc-events-duplicate
         table.exec.sink.upsert-materialize table.exec.sink.keyed-shuffle",
    ),
    Below(
        "restart-strategy.",
        &[Noted(
            "failure-rate.delay failure-rate.failure-rate-interval \
             failure-rate.max-failures-per-interval
             exponential-delay.initial-backoff exponential-delay.max-backoff \
             exponential-delay.backoff-multiplier
             exponential-delay.reset-backoff-threshold exponential-delay.jitter-factor
             exponential-delay.attempts-before-reset-backoff",
            RETRIES,
        )],
    ),
    utc_only("table.local-time-zone"),
    Only(
        "table.sql-dialect",
        &["default"],
        "remove it and write Flink's own SQL",
    ),
    Only(
        "table.exec.legacy-cast-behaviour",
        &["disabled"],
        "remove it, as a CAST that fails never gives NULL",
    ),
];

/// The top level of a pipeline's file.
pub const ROOT: &[Rule] = &[Below("flink-conf.", SETTINGS)];

pub const PIPELINE: &[Rule] = &[
    Harmless(
        "operator.uid.prefix schema.operator.uid schema-operator.rpc-timeout \
         sink.partitioning.strategy",
    ),
    utc_only("local-time-zone"),
    Also(ROOT),
    Also(SETTINGS),
];

pub const TRANSFORM: &[Rule] = &[
    Harmless("table-options.delimiter"),
    Refused(
        "partition-keys table-options",
        "create the sink's table yourself, then remove it",
    ),
];
