mod expressions;
mod iceberg;
mod untranslated;

use serde_json::{Value, json};
use tailrace_core::fault::Remedy;
use tailrace_crds::{selection::Patterns, yaml};

use super::{Settings, import};

const SEATUNNEL: &str = include_str!("../fixtures/import/seatunnel.conf");
const JSON: &str = include_str!("../fixtures/import/seatunnel.json");
const PIPELINE: &str = include_str!("../fixtures/import/pipeline.yaml");
const SCRIPT: &str = include_str!("../fixtures/import/script.sql");
const CHANGEFEED: &str = include_str!("../fixtures/import/changefeed.toml");
const CONNECTOR: &str = include_str!("../fixtures/import/connector.json");
const ALL: [&str; 5] = [SEATUNNEL, JSON, PIPELINE, SCRIPT, CHANGEFEED];

/// The documents and the notes.
fn run(text: &str) -> (Vec<Value>, String) {
    let imported = import(text.as_bytes(), &Settings::default()).unwrap();
    let (documents, notes) = (
        yaml::documents(imported.yaml.as_bytes()).unwrap(),
        imported.notes.join("\n"),
    );
    assert!(!format!("{notes}{}", documents.last().unwrap()).contains("hunter2"));
    (documents, notes)
}

fn edited(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "{from}");
    text.replacen(from, to, 1)
}

#[test]
fn a_seatunnel_job_with_xa() {
    let (documents, notes) = run(SEATUNNEL);
    assert_eq!(
        documents[0]["stringData"],
        json!({"source": "hunter2#source", "sink": "007.10"})
    );
    let password =
        |key: &str| json!({"secretKeyRef": {"name": "shop-products-passwords", "key": key}});
    let expected = json!({
        "source": {
            "mysql": {"host": "db.example", "port": 3306, "user": "reader",
                      "password": password("source"),
                      "tls": {"mode": "Disable"}, "serverId": 5652},
            "tables": ["shop.products"],
            "startup": {"mode": "Initial"},
        },
        "routes": [{"match": ["shop.products"], "table": "{table}_sink"}],
        "transforms": [{"match": ["shop.products"], "primaryKey": ["id"]}],
        "schemaChanges": {"policy": "Evolve"},
        "sink": {
            "mysql": {"host": "db.example", "port": 3306, "user": "writer",
                      "password": password("sink"), "tls": {"mode": "Require"}},
            "delivery": "TwoPhase",
            "existingRows": "Keep",
        },
        "workers": 5,
        "restart": {"attempts": 4, "delay": "15s"},
        "limits": {"sourceRowsPerSecond": 2000},
    });
    assert_eq!(documents[1]["spec"], expected);
    for note in [
        "bytes_per_second: has no",
        "url?rewriteBatchedStatements: has no",
        "set it to 5s",
        "mode is Require",
    ] {
        assert!(notes.contains(note), "{note} in {notes}");
    }
}

#[test]
fn a_seatunnel_job_in_json_with_a_transform_and_a_statement() {
    let (documents, notes) = run(JSON);
    let spec = &documents[1]["spec"];
    assert_eq!(documents[1]["metadata"], json!({"name": "crm-to-mysql"}));
    assert_eq!(spec["source"]["postgres"]["database"], "crm");
    assert_eq!(
        spec["routes"],
        json!([{"match": ["sales.people"], "schema": "reports", "table": "adults"}])
    );
    assert_eq!(
        spec["transforms"][0]["select"],
        "`id`, concat_ws('', `given`, ' ', `family`) AS `name`"
    );
    assert_eq!(spec["transforms"][0]["where"], "`age` >= 18");
    assert_eq!(spec["schemaChanges"]["policy"], "Ignore");
    assert_eq!(spec["sink"]["existingRows"], "Replace");
    assert!(notes.contains("drop the old one"), "{notes}");
}

#[test]
fn a_flink_cdc_pipeline() {
    let (documents, notes) = run(PIPELINE);
    let spec = &documents[1]["spec"];
    assert_eq!(documents[0]["stringData"]["sink"], "123456");
    assert_eq!(
        spec["source"]["tables"],
        json!(["shop.*", "/branch_[0-9]+/.orders", "!shop.tmp_*"])
    );
    assert_eq!(
        spec["source"]["startup"],
        json!({"mode": "Timestamp", "timestamp": "2026-01-01T00:00:00Z"})
    );
    let routes = json!([
        {"match": ["/branch_[0-9]+/.orders"], "schema": "ods", "table": "all_orders",
         "shared": true},
        {"match": ["shop.*"], "schema": "ods", "table": "shop_{table}"},
    ]);
    assert_eq!(spec["routes"], routes);
    let transforms = json!([
        {"match": ["shop.users"], "select": "`id`, upper(`name`) AS `loud`",
         "where": "regexp_like((upper(`name`)), '^A') AND NOT ((`age` < 18) IS TRUE)"},
        {"match": ["shop.*", "!shop.users"], "select": "*, source_table() AS `origin`"},
        {"match": ["/branch_[0-9]+/.orders"], "select": "*, source_schema() AS `branch`",
         "primaryKey": ["branch", "id"]},
    ]);
    assert_eq!(spec["transforms"], transforms);
    assert_eq!(spec["schemaChanges"]["policy"], "Lenient");
    assert_eq!(spec["sink"]["postgres"]["tls"]["mode"], "Disable");
    assert!(!notes.contains("server-time-zone"), "{notes}");
}

#[test]
fn a_flink_sql_script() {
    let (documents, notes) = run(SCRIPT);
    let spec = &documents[1]["spec"];
    let routes = json!([
        {"match": ["shop.orders"], "schema": "sales", "table": "order_facts"},
        {"match": ["shop.customers"], "schema": "public", "table": "people"},
    ]);
    assert_eq!(spec["routes"], routes);
    let transforms = json!([
        {"match": ["shop.orders"], "where": "`total` > 0", "primaryKey": ["order_id"],
         "select": "`id` AS `order_id`, upper(`customer`) AS `buyer`, `total`, \
                    source_schema() AS `origin`"},
        {"match": ["shop.customers"], "select": "`id`, `name` AS `full_name`",
         "primaryKey": ["id"]},
    ]);
    assert_eq!(spec["transforms"], transforms);
    assert_eq!(spec["workers"], 2);
    assert_eq!(spec["sink"]["postgres"]["database"], "warehouse");
    assert_eq!(spec["sink"]["existingRows"], "Keep");
    assert_eq!(spec["schemaChanges"]["policy"], "Ignore");
    assert!(
        notes.contains("table order_facts: sink.buffer-flush.max-rows"),
        "{notes}"
    );
}

#[test]
fn a_ticdc_changefeed() {
    let (documents, notes) = run(CHANGEFEED);
    let routes = json!([
        {"match": ["shop.orders"], "schema": "sales", "table": "{schema}_{table}"},
        {"match": ["*.*"], "schema": "{schema}_copy"},
    ]);
    assert_eq!(documents[0]["routes"], routes);
    let tables: Vec<String> =
        serde_json::from_value(documents[0]["source"]["tables"].clone()).unwrap();
    let tables = Patterns::new(&tables, false).unwrap();
    assert!(
        tables.matches("shop", "a_tmp")
            && tables.matches("my.db", "log_1")
            && !tables.matches("shop", "tmp_a")
    );
    assert!(notes.contains("mounter.worker-num"), "{notes}");
}

#[test]
fn a_debezium_connector() {
    let (documents, notes) = run(CONNECTOR);
    let spec = &documents[1]["spec"];
    assert_eq!(
        spec["source"]["tables"],
        json!(["shop.orders", "shop./log_[0-9]{1,3}/"])
    );
    assert_eq!(
        (
            &spec["source"]["mysql"]["tls"]["mode"],
            &documents[0]["stringData"]["source"]
        ),
        (&json!("Require"), &json!("hunter2"))
    );
    let events = json!({"name": "shop1", "keySchemas": false, "decimals": "String"});
    let brokers = ["kafka-0.example:9092", "kafka-1.example:9092"];
    assert_eq!(
        spec["sink"]["kafka"],
        json!({"brokers": brokers, "tls": {"mode": "Disable"}, "partitions": 6, "events": events})
    );
    assert!(
        notes.contains("value.converter.schemas.enable") && notes.contains("tasks.max"),
        "{notes}"
    );
    assert_eq!(
        run(&format!("\u{feff}{}", CONNECTOR.replace('\n', "\r\n"))).0,
        documents
    );
    for (option, value) in [
        ("transforms", "unwrap"),
        ("column.exclude.list", "shop.orders.card"),
        ("value.converter", "io.confluent.connect.avro.AvroConverter"),
        ("time.precision.mode", "isostring"),
        ("skipped.operations", "d"),
        ("database.user", "${file:/secrets:user}"),
    ] {
        let text = edited(CONNECTOR, ": -1", &format!(": -1, {option:?}: {value:?}"));
        let fault = import(text.as_bytes(), &Settings::default()).err().unwrap();
        assert!(
            fault.remedy == Remedy::Edit && fault.message.contains(option),
            "{fault}"
        );
    }
}

#[test]
fn settings_name_the_job_and_its_checkpoint() {
    let (name, namespace, checkpoint) = (
        Some("a".into()),
        Some("b".into()),
        Some("file:///state".into()),
    );
    let imported = import(
        SCRIPT.as_bytes(),
        &Settings {
            format: None,
            name,
            namespace,
            checkpoint,
            ..Settings::default()
        },
    )
    .unwrap();
    let documents = yaml::documents(imported.yaml.as_bytes()).unwrap();
    assert_eq!(
        documents[0]["metadata"],
        json!({"name": "a-passwords", "namespace": "b"})
    );
    assert_eq!(
        documents[1]["spec"]["checkpoint"],
        json!({"url": "file:///state", "interval": "3s"})
    );
}

#[test]
fn options_carry_over() {
    let (source, names) = (
        "schema-changes.enabled = true",
        "table-names = [\"shop.products\"]",
    );
    let offset =
        "startup { mode = SPECIFIC, specific-offset.file = bin.000003, specific-offset.pos = 4 }";
    let (sink, workers) = ("  database: warehouse", "  parallelism: 2");
    let only_create = "  database: w\n  include.schema.changes: [create.table]";
    for (text, from, to, path, expected) in [
        (
            SEATUNNEL,
            source,
            offset,
            "/source/startup/position",
            json!("bin.000003:4"),
        ),
        (
            SEATUNNEL,
            source,
            "stop.mode = latest",
            "/source/startup/mode",
            json!("SnapshotOnly"),
        ),
        (
            SEATUNNEL,
            source,
            "debezium = {include.schema.changes: true}",
            "/schemaChanges/policy",
            json!("Evolve"),
        ),
        (
            SEATUNNEL,
            names,
            r#"table-pattern = "s_\\d+\\..*""#,
            "/source/tables/0",
            json!("/s_\\d+/.*"),
        ),
        (
            SEATUNNEL,
            names,
            r#"table-pattern = "shop.*""#,
            "/routes/0/shared",
            json!(true),
        ),
        (
            SEATUNNEL,
            "[\"id\"]",
            "[\"${primary_key}\"]",
            "/transforms",
            Value::Null,
        ),
        (
            SEATUNNEL,
            "useSSL=false",
            "sslMode=VERIFY_IDENTITY",
            "/source/mysql/tls/mode",
            json!("VerifyFull"),
        ),
        (
            JSON,
            "[\"adults\"]",
            "\"people\"",
            "/transforms/0/select",
            json!("`id`, `name`"),
        ),
        (
            PIPELINE,
            workers,
            "  schema.change.behavior: EXCEPTION",
            "/schemaChanges/policy",
            json!("Fail"),
        ),
        (
            PIPELINE,
            sink,
            only_create,
            "/schemaChanges/policy",
            json!("Ignore"),
        ),
        (
            SCRIPT,
            "total > 0",
            "-total / 2 != - -1",
            "/transforms/0/where",
            json!("-`total` / 2 <> -(-1)"),
        ),
    ] {
        let (documents, _) = run(&edited(text, from, to));
        assert_eq!(
            documents[1]["spec"].pointer(path).unwrap_or(&Value::Null),
            &expected,
            "{to}"
        );
    }
}

#[test]
fn what_would_change_the_data_is_refused() {
    let (source, sink) = ("schema-changes.enabled = true", "is_exactly_once = true");
    let (key, table) = (
        "    primary-keys: branch, id",
        "source-table: branch_[0-9]+.orders",
    );
    let deep = format!("{}total{}", "(".repeat(10_000), ")".repeat(10_000));
    for (text, from, to, message) in [
        (
            SEATUNNEL,
            source,
            "include \"other.conf\"",
            "line 19: `include`",
        ),
        (
            SEATUNNEL,
            "007.10",
            "${HOME}",
            "password or url?password: holds a ${...} variable",
        ),
        (
            SEATUNNEL,
            "007.10",
            "\"hunter2",
            "line 31: a string is not closed",
        ),
        (
            SEATUNNEL,
            source,
            "debezium { skipped.operations = d }",
            "debezium.skipped.operations: changes the data",
        ),
        (
            SEATUNNEL,
            sink,
            "field_ide = UPPERCASE",
            "sink.jdbc.field_ide",
        ),
        (
            SEATUNNEL,
            sink,
            "data_save_mode = CUSTOM_PROCESSING",
            "data_save_mode",
        ),
        (
            SEATUNNEL,
            "${table_name}",
            "${schema_name}",
            "${schema_name} has no value",
        ),
        (SEATUNNEL, "sink {", "sink {\n jdbc {}", "several plugins"),
        (
            SEATUNNEL,
            "MySQL-CDC",
            "Oracle-CDC",
            "Oracle-CDC cannot be imported",
        ),
        (
            JSON,
            "values (?, ?)",
            "values (?, now())",
            "only INSERT INTO",
        ),
        (
            JSON,
            "\"slot.name\": \"seatunnel\"",
            "\"startup.mode\": \"earliest\"",
            "startup.mode",
        ),
        (
            PIPELINE,
            "type: postgres",
            "type: doris",
            "a doris sink cannot be imported",
        ),
        (
            PIPELINE,
            key,
            "    converter-after-transform: SOFT_DELETE",
            "transform[2].converter-after-transform",
        ),
        (
            PIPELINE,
            "__table_name__",
            "__data_event_type__",
            "__data_event_type__ has no equivalent",
        ),
        (
            PIPELINE,
            "UPPER(name)",
            "CAST(price AS INT)",
            "cuts a fraction off",
        ),
        (PIPELINE, "UPPER(name)", "id / 2", "drops the remainder"),
        (
            PIPELINE,
            "UPPER(name)",
            "UUID()",
            "transform[0].projection: cannot be written as a transform",
        ),
        (
            PIPELINE,
            table,
            "source-table: shop.orders",
            "a second target",
        ),
        (PIPELINE, "ods.all_orders", "ods.orders_$1", "capture group"),
        (
            SCRIPT,
            "AS o WHERE",
            "AS o JOIN customers c ON c.id = o.id WHERE",
            "joins",
        ),
        (SCRIPT, "total > 0", "total > 0 GROUP BY id", "groups"),
        (SCRIPT, "UPPER(customer)", "MAX(customer)", "aggregate"),
        (
            SCRIPT,
            "UPPER(customer)",
            "missing",
            "`missing` is not declared",
        ),
        (
            SCRIPT,
            "DECIMAL(12, 2)",
            "DECIMAL(12, 1)",
            "`total` is declared narrower",
        ),
        (
            SCRIPT,
            "order_id BIGINT",
            "order_id INT",
            "`order_id` is declared narrower",
        ),
        (
            SCRIPT,
            "'database_name'",
            "'op_ts'",
            "op_ts has no equivalent",
        ),
        (
            SCRIPT,
            "* FROM customers",
            "id FROM customers",
            "selects 1 columns",
        ),
        (
            SCRIPT,
            "* FROM customers",
            "id, customer FROM orders",
            "one target for each",
        ),
        (
            SCRIPT,
            "FROM customers",
            "FROM customers /*+ OPTIONS('a'='b') */",
            "a hint",
        ),
        (
            SCRIPT,
            "'hunter2'",
            "hunter2",
            "expected text in single quotes",
        ),
        (
            SCRIPT,
            "'db.example'",
            "'other.example'",
            "another source server",
        ),
        (SCRIPT, "total > 0", deep.as_str(), "nested too deeply"),
        (
            CHANGEFEED,
            "[mounter]",
            "[[filter.event-filters]]",
            "filter.event-filters: changes the data",
        ),
        (CHANGEFEED, "'shop.*',", "'@rules.txt',", "another file"),
        (CHANGEFEED, "{schema}_copy", "{db}", "only the placeholders"),
    ] {
        let fault = import(edited(text, from, to).as_bytes(), &Settings::default())
            .err()
            .expect(message);
        assert_eq!(fault.remedy, Remedy::Edit);
        assert!(
            fault.message.contains(message) && !fault.message.contains("hunter2"),
            "{message} in {fault}"
        );
    }
}

#[test]
fn files_import_however_they_were_saved() {
    let printed = |bytes: &[u8]| import(bytes, &Settings::default()).unwrap().yaml;
    for text in ALL {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let legacy = encoding_rs::GB18030.encode(text).0.into_owned();
        for bytes in [marked.into_bytes(), little, big, legacy] {
            assert_eq!(printed(&bytes), printed(text.as_bytes()));
        }
    }
    assert_eq!(
        printed(SCRIPT.to_lowercase().as_bytes()),
        printed(SCRIPT.as_bytes())
    );
    assert_eq!(
        printed(SEATUNNEL.to_lowercase().as_bytes()),
        printed(SEATUNNEL.as_bytes())
    );
}

#[test]
fn a_file_cut_off_anywhere_is_no_crash_and_shows_no_password() {
    for text in ALL {
        for (end, _) in text.char_indices().step_by(7) {
            if let Err(fault) = import(&text.as_bytes()[..end], &Settings::default()) {
                assert!(
                    fault.remedy == Remedy::Edit && !fault.message.contains("hunter2"),
                    "{fault}"
                );
            }
        }
    }
}
