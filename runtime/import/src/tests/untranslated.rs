//! An option is translated, known to be harmless, or refused by name.

use tailrace_core::fault::Remedy;

use super::{CHANGEFEED, CONNECTOR, JSON, PIPELINE, SCRIPT, SEATUNNEL, edited, run};
use crate::{Settings, import};

/// Where a sample takes another option: its text, what the option follows, and the separator.
#[derive(Clone, Copy)]
struct Place(&'static str, &'static str, &'static str);

const SEATUNNEL_ENV: Place = Place(SEATUNNEL, "parallelism = 5", "\n");
const SEATUNNEL_SOURCE: Place = Place(SEATUNNEL, "schema-changes.enabled = true", "\n");
const SEATUNNEL_SINK: Place = Place(SEATUNNEL, "is_exactly_once = true", "\n");
const SEATUNNEL_URL: Place = Place(SEATUNNEL, "useSSL=false", "&");
const JSON_SQL: Place = Place(JSON, r#""plugin_output": "adults""#, ", ");
const JSON_SINK: Place = Place(JSON, r#""DROP_DATA""#, ", ");
const PIPELINE_ROOT: Place = Place(PIPELINE, "parallelism: 2", "\n");
const PIPELINE_SETTINGS: Place = Place(PIPELINE, "parallelism: 2", "\n  ");
const PIPELINE_SOURCE: Place = Place(PIPELINE, "port: 3306", "\n  ");
const PIPELINE_SINK: Place = Place(PIPELINE, "database: warehouse", "\n  ");
const PIPELINE_ROUTE: Place = Place(PIPELINE, "replace-symbol: <>", "\n    ");
const PIPELINE_TRANSFORM: Place = Place(PIPELINE, "primary-keys: branch, id", "\n    ");
const SCRIPT_START: Place = Place(SCRIPT, "SET parallelism.default = 2;", "\n");
const SCRIPT_SOURCE: Place = Place(SCRIPT, "'table-name' = 'orders'", ", ");
const SCRIPT_SINK: Place = Place(SCRIPT, "'table-name' = 'people'", ", ");
const CHANGEFEED_ROOT: Place = Place(CHANGEFEED, "case-sensitive = true", "\n");
const CHANGEFEED_DISPATCHER: Place = Place(CHANGEFEED, r#"target-schema = "sales""#, "\n");
const CONNECTOR_CONFIG: Place = Place(CONNECTOR, r#""tasks.max": "1""#, ", ");

fn with(Place(text, after, separator): Place, option: &str) -> String {
    edited(text, after, &format!("{after}{separator}{option}"))
}

pub fn assert_refused(text: &str, message: &str) {
    let fault = import(text.as_bytes(), &Settings::default())
        .err()
        .expect(message);
    assert_eq!(fault.remedy, Remedy::Edit);
    assert!(
        fault.message.contains(message) && !fault.message.contains("hunter2"),
        "{message} in {fault}"
    );
}

#[test]
fn a_seatunnel_job_that_keeps_dropped_columns_is_refused() {
    let text = with(
        SEATUNNEL_SOURCE,
        r#"schema-changes.exclude = ["drop.column"]"#,
    );
    assert_refused(
        &text,
        "schema-changes.exclude: no policy withholds just these changes",
    );
}

#[test]
fn a_users_function_is_not_taken_for_the_built_in_one_of_its_name() {
    for name in ["mask_email", "upper"] {
        let declaration =
            format!("user-defined-function: [{{name: {name}, classpath: com.example.SaltedHash}}]");
        let text = edited(
            &with(PIPELINE_SETTINGS, &declaration),
            "UPPER(name)",
            &format!("{name}(name)"),
        );
        assert_refused(&text, "pipeline.user-defined-function");
    }
}

#[test]
fn a_connector_keeps_a_publication_made_by_hand() {
    let options = concat!(
        r#""database.dbname": "shop", "publication.name": "few", "#,
        r#""publication.autocreate.mode": "disabled""#
    );
    let text = edited(
        &with(CONNECTOR_CONFIG, options),
        "mysql.MySqlConnector",
        "postgresql.PostgresConnector",
    );
    let text = edited(&text, "database.include.list", "schema.include.list");
    let (manifest, notes) = run(&text);
    let job = manifest.last().unwrap();
    assert_eq!(job["spec"]["source"]["postgres"]["publication"], "few");
    assert!(format!("{notes:?}").contains("spec.source.postgres.publication"));
}

#[test]
fn a_connector_with_compacted_topics_is_refused() {
    let options = concat!(
        r#""topic.creation.default.cleanup.policy": "compact", "#,
        r#""topic.creation.default.retention.ms": -1"#
    );
    let text = with(CONNECTOR_CONFIG, options);
    assert_refused(
        &text,
        "topic.creation.default.cleanup.policy: has no equivalent",
    );
    assert_refused(
        &text,
        "topic.creation.default.retention.ms: has no equivalent",
    );
}

#[test]
fn no_option_of_seatunnel_is_dropped() {
    for (place, option, message) in [
        (
            SEATUNNEL_ENV,
            "novelty = hunter2",
            "env.novelty: is not known",
        ),
        (
            SEATUNNEL_SOURCE,
            "schema-changes.include = [add.column]",
            "schema-changes.include",
        ),
        (
            SEATUNNEL_SOURCE,
            "schema-changes.exclude = [comment]",
            "schema-changes.exclude: `comment`",
        ),
        (
            SEATUNNEL_SOURCE,
            "schema-changes.behavior = ignore",
            "schema-changes.behavior",
        ),
        (
            SEATUNNEL_SOURCE,
            "server-time-zone = Asia/Tokyo",
            "server-time-zone",
        ),
        (
            SEATUNNEL_SOURCE,
            "debezium { database.exclude.list = hr }",
            "debezium.database.exclude.list",
        ),
        (
            SEATUNNEL_SOURCE,
            "debezium { decimal.handling.mode = double }",
            "decimal.handling.mode",
        ),
        (
            SEATUNNEL_SOURCE,
            "table-names-config = [{table = shop.products, where = x}]",
            "config[0].where",
        ),
        (
            SEATUNNEL_URL,
            "zeroDateTimeBehavior=convertToNull",
            "url?zeroDateTimeBehavior",
        ),
        (
            SEATUNNEL_URL,
            "trustCertificateKeyStorePassword=hunter2",
            "tls.ca",
        ),
        (
            SEATUNNEL_URL,
            "password=hunter2",
            "password: differs from url?password",
        ),
        (SEATUNNEL_SINK, "enable_upsert = false", "enable_upsert"),
        (
            SEATUNNEL_SINK,
            "support_upsert_by_insert_only = true",
            "support_upsert_by_insert_only",
        ),
        (
            SEATUNNEL_SINK,
            "schema_save_mode = ERROR_WHEN_SCHEMA_NOT_EXIST",
            "schema_save_mode",
        ),
        (
            SEATUNNEL_SINK,
            r#"query = "insert into other (id) values (?)""#,
            "sink.jdbc.query",
        ),
        (
            SEATUNNEL_SINK,
            "properties { sessionVariables = x }",
            "properties.sessionVariables",
        ),
        (
            JSON_SQL,
            r#""row_error_handle_way": "SKIP""#,
            "transform.Sql.row_error_handle_way",
        ),
        (JSON_SINK, r#""table": "other""#, "sink.Jdbc.table"),
    ] {
        assert_refused(&with(place, option), message);
    }
}

#[test]
fn no_option_of_flink_is_dropped() {
    for (place, option, message) in [
        (
            PIPELINE_ROOT,
            "transforms: [{source-table: shop.users, projection: id}]",
            "transforms: is not known",
        ),
        (
            PIPELINE_SETTINGS,
            "model: [{model-name: upper}]",
            "pipeline.model",
        ),
        (
            PIPELINE_SETTINGS,
            "local-time-zone: Asia/Tokyo",
            "pipeline.local-time-zone",
        ),
        (
            PIPELINE_SETTINGS,
            "execution.runtime-mode: BATCH",
            "pipeline.execution.runtime-mode",
        ),
        (
            PIPELINE_SOURCE,
            "scan.binlog.newly-added-table.enabled: false",
            "newly-added-table",
        ),
        (
            PIPELINE_SOURCE,
            "treat-tinyint1-as-boolean.enabled: true",
            "treat-tinyint1-as-boolean",
        ),
        (
            PIPELINE_SOURCE,
            "debezium.publication.autocreate.mode: disabled",
            "publication.autocreate.mode",
        ),
        (PIPELINE_SINK, "schema: other", "sink.schema"),
        (
            PIPELINE_SINK,
            "exclude.schema.changes: [drop.table, truncate, comment]",
            "`comment`",
        ),
        (PIPELINE_ROUTE, "replace: x", "route[1].replace"),
        (
            PIPELINE_TRANSFORM,
            "partition-keys: branch",
            "transform[2].partition-keys",
        ),
        (
            PIPELINE_TRANSFORM,
            "table-options: ttl=1d",
            "transform[2].table-options",
        ),
        (
            SCRIPT_START,
            "CREATE TEMPORARY SYSTEM FUNCTION upper AS 'a.B';",
            "SYSTEM FUNCTION has no",
        ),
        (SCRIPT_START, "LOAD MODULE hive;", "LOAD MODULE has no"),
        (SCRIPT_START, "USE CATALOG other;", "USE CATALOG has no"),
        (
            SCRIPT_START,
            "CREATE TEMPORARY VIEW orders AS SELECT 1;",
            "VIEW has no",
        ),
        (
            SCRIPT_START,
            "CREATE OR REPLACE TABLE t AS SELECT 1;",
            "only SET, CREATE TABLE",
        ),
        (
            SCRIPT_START,
            "CREATE TABLE people (id INT) WITH ('a' = 'b');",
            "people is declared twice",
        ),
        (
            SCRIPT_START,
            "SET 'table.exec.legacy-cast-behaviour' = 'enabled';",
            "legacy-cast-behaviour",
        ),
        (
            SCRIPT_SOURCE,
            "'debezium.inconsistent.schema.handling.mode' = 'skip'",
            "inconsistent.schema",
        ),
        (
            SCRIPT_SINK,
            "'sink.ignore-delete' = 'true'",
            "table people: sink.ignore-delete",
        ),
    ] {
        assert_refused(&with(place, option), message);
    }
}

#[test]
fn no_option_of_ticdc_is_dropped() {
    for (place, option, message) in [
        (CHANGEFEED_ROOT, "bdr-mode = true", "bdr-mode"),
        (
            CHANGEFEED_ROOT,
            "force-replicate = false",
            "force-replicate",
        ),
        (
            CHANGEFEED_ROOT,
            "ignore-ineligible-table = true",
            "ignore-ineligible-table",
        ),
        (
            CHANGEFEED_ROOT,
            "consistent.level = 'eventual'",
            "consistent.level",
        ),
        (
            CHANGEFEED_DISPATCHER,
            "topic = 'orders'",
            "sink.dispatchers[1].topic",
        ),
        (
            CHANGEFEED_DISPATCHER,
            "partition = 'ts'",
            "sink.dispatchers[1].partition",
        ),
    ] {
        assert_refused(&with(place, option), message);
    }
}

#[test]
fn no_option_of_debezium_is_dropped() {
    for (place, option, message) in [
        (
            CONNECTOR_CONFIG,
            r#""topic.creation.groups": "compacted""#,
            "topic.creation.groups",
        ),
        (
            CONNECTOR_CONFIG,
            r#""include.schema.changes": true"#,
            "include.schema.changes",
        ),
        (
            CONNECTOR_CONFIG,
            r#""errors.tolerance": "all""#,
            "errors.tolerance",
        ),
        (
            CONNECTOR_CONFIG,
            r#""skipped.operations": """#,
            "skipped.operations",
        ),
        (CONNECTOR_CONFIG, r#""converters": "money""#, "money.type"),
        (
            CONNECTOR_CONFIG,
            r#""heartbeat.action.query": "DO 0""#,
            "heartbeat.action.query",
        ),
        (
            CONNECTOR_CONFIG,
            r#""database.initial.statements": "DO 0""#,
            "database.initial.statements",
        ),
        (
            CONNECTOR_CONFIG,
            r#""database.ssl.truststore": "/a""#,
            "database.ssl.truststore",
        ),
        (
            CONNECTOR_CONFIG,
            r#""producer.override.partitioner.class": "a.B""#,
            "partitioner.class",
        ),
        (
            CONNECTOR_CONFIG,
            r#""producer.override.security.protocol": "SASL_SSL""#,
            "security.protocol",
        ),
        (
            CONNECTOR_CONFIG,
            r#""producer.override.sasl.jaas.config": "hunter2""#,
            "sasl.jaas.config",
        ),
    ] {
        assert_refused(&with(place, option), message);
    }
}

#[test]
fn no_value_rule_or_function_gets_another_meaning() {
    for (text, from, to, message) in [
        (SEATUNNEL, "STREAMING", "BATCH", "env.job.mode"),
        (
            JSON,
            "concat(given, ' ', family)",
            "md5(given)",
            "md5() is not known",
        ),
        (
            JSON,
            "concat(given, ' ', family)",
            "mask(given)",
            "mask() is not known",
        ),
        (
            PIPELINE,
            "UPPER(name)",
            "mask_email(name)",
            "mask_email() is not known",
        ),
        (
            PIPELINE,
            "source-table: shop.users",
            r"source-table: shop.\.*",
            "transform[1].source-table",
        ),
        (
            PIPELINE,
            r"source-table: shop.\.*",
            "source-table: b[a-z_0-9]+.orders",
            "a second target",
        ),
        (SCRIPT, "'UTC'", "'Asia/Tokyo'", "SET table.local-time-zone"),
        (
            SCRIPT,
            "people SELECT *",
            "people (id) SELECT id",
            "Flink writes NULL",
        ),
        (
            SCRIPT,
            "warehouse',",
            "warehouse?sslrootcert=a',",
            "url?sslrootcert",
        ),
        (
            CHANGEFEED,
            "case-sensitive = true",
            "case-sensitive = false",
            "case-sensitive",
        ),
    ] {
        assert_refused(&edited(text, from, to), message);
    }
}

#[test]
fn a_behavior_does_not_hide_the_sinks_lists() {
    for (behavior, change) in [("ignore", "create.table"), ("exception", "drop.column")] {
        let text = with(
            PIPELINE_SINK,
            &format!("exclude.schema.changes: [{change}]"),
        );
        let text = edited(
            &text,
            "parallelism: 2",
            &format!("schema.change.behavior: {behavior}"),
        );
        assert_refused(&text, "exclude.schema.changes: no policy");
    }
}

#[test]
fn a_later_set_does_not_hide_the_one_that_an_insert_runs_with() {
    let text = with(
        SCRIPT_START,
        "SET 'table.exec.sink.not-null-enforcer' = 'DROP';",
    );
    assert_refused(
        &format!("{text}SET 'table.exec.sink.not-null-enforcer' = 'ERROR';"),
        "not-null-enforcer",
    );
}

#[test]
fn a_search_path_is_not_cut_to_its_first_schema() {
    let text = with(SCRIPT_SINK, "'properties.currentSchema' = 'a,b'");
    assert_refused(&text, "currentSchema: has several schemas");
}

#[test]
fn inserts_may_share_a_job_only_if_their_tables_surely_differ() {
    let reading = |first: &str, second: &str| {
        edited(&edited(SCRIPT, "'orders'", first), "'customers'", second)
    };
    run(&reading("'orders_[0-9]+'", "'customers_[0-9]+'"));
    for second in ["'orders_1[0-9]'", "'x?orders_1'", "'customers|orders_1'"] {
        assert_refused(&reading("'orders_[0-9]+'", second), "one target for each");
    }
}

#[test]
fn seatunnels_schema_changes_become_a_policy() {
    for (option, policy) in [
        ("schema-changes.behavior = strict", "Fail"),
        ("schema-changes.exclude = [update.columns]", "Ignore"),
        (
            "schema-changes { include = [add.column], exclude = [add.column] }",
            "Ignore",
        ),
    ] {
        let (documents, _) = run(&with(SEATUNNEL_SOURCE, option));
        assert_eq!(
            documents[1]["spec"]["schemaChanges"]["policy"], policy,
            "{option}"
        );
    }
}

#[test]
fn the_older_name_of_the_historys_protocol_turns_tls_on() {
    let (documents, _) = run(&with(
        CONNECTOR_CONFIG,
        r#""database.history.producer.security.protocol": "SSL""#,
    ));
    assert_eq!(
        documents[1]["spec"]["sink"]["kafka"]["tls"]["mode"],
        "VerifyFull"
    );
}

#[test]
fn what_is_harmless_or_done_anyway_leaves_the_job_as_it_is() {
    for (place, option) in [
        (
            SEATUNNEL_SOURCE,
            "schema-changes { include = [update.columns], exclude = [], behavior = evolve }",
        ),
        (
            SEATUNNEL_SOURCE,
            "server-time-zone = UTC, snapshot.split.size = 10, debezium.max.batch.size = 10",
        ),
        (SEATUNNEL_SOURCE, "startup.timestamp = 1"),
        (
            SEATUNNEL_URL,
            "user=reader&characterEncoding=UTF-8&connectTimeout=5",
        ),
        (
            SEATUNNEL_SINK,
            "enable_upsert = true, batch_size = 10, max_retries = 0",
        ),
        (JSON_SINK, r#""properties": {"useSSL": true}"#),
        (PIPELINE_SETTINGS, "user-defined-function: []"),
        (
            PIPELINE_SETTINGS,
            "flink-conf: {execution.checkpointing.timeout: 1min}",
        ),
        (
            PIPELINE_SOURCE,
            "scan.binlog.newly-added-table.enabled: true",
        ),
        (PIPELINE_SINK, "name: Warehouse"),
        (
            SCRIPT_START,
            "SET; ADD JAR 'cdc.jar'; DROP TABLE IF EXISTS orders; SET 'execution.runtime-mode' = \
             'streaming';",
        ),
        (
            SCRIPT_SOURCE,
            "'scan.incremental.snapshot.chunk.size' = '10'",
        ),
        (
            CHANGEFEED_ROOT,
            "force-replicate = true\nbdr-mode = false\nmemory-quota = 1024",
        ),
        (
            CONNECTOR_CONFIG,
            r#""include.schema.changes": false, "errors.tolerance": "none", "max.batch.size": 10"#,
        ),
        (
            CONNECTOR_CONFIG,
            r#""publication.name": "theirs", "publication.autocreate.mode": "filtered""#,
        ),
        (
            CONNECTOR_CONFIG,
            r#""schema.history.internal.consumer.sasl.jaas.config": "hunter2""#,
        ),
    ] {
        assert_eq!(run(&with(place, option)).0, run(place.0).0, "{option}");
    }
}
