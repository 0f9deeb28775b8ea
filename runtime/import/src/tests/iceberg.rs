//! The Iceberg sinks of Flink CDC, Flink SQL and SeaTunnel.

use serde_json::{Value, json};

use super::{edited, run, untranslated::assert_refused};

const PIPELINE: &str = include_str!("../../fixtures/import/iceberg-pipeline.yaml");
const SEATUNNEL: &str = include_str!("../../fixtures/import/iceberg-seatunnel.conf");
const SCRIPT: &str = include_str!("../../fixtures/import/iceberg-script.sql");

fn spec(text: &str) -> Value {
    run(text).0[1]["spec"].clone()
}

#[test]
fn a_flink_cdc_pipeline_with_a_hadoop_catalog() {
    let (documents, notes) = run(PIPELINE);
    let spec = &documents[1]["spec"];
    let expected = json!({
        "warehouse": "file:///data/lake",
        "formatVersion": 3,
        "commitInterval": "30s",
        "tables": [
            {"match": ["*.*"], "properties": {"write.target-file-size-bytes": "67108864"}},
            {"match": ["shop.users"], "partitionBy": ["region"]},
            {"match": ["ods.orders"], "partitionBy": ["day(placed)", "bucket(4, id)"]},
        ],
    });
    assert_eq!(spec["sink"]["iceberg"], expected);
    assert_eq!(spec["schemaChanges"]["policy"], "Lenient");
    for note in ["always compacts", "set Replace", "snapshotRetention"] {
        assert!(notes.contains(note), "{note} in {notes}");
    }
    assert!(!notes.contains("spec.checkpoint.interval"), "{notes}");
}

#[test]
fn a_transforms_partition_keys_go_to_its_targets() {
    let rule = |text: &str| spec(text)["sink"]["iceberg"]["tables"][1]["match"].clone();
    let routed = edited(PIPELINE, "table: shop.users", "table: shop.orders");
    assert_eq!(rule(&routed), json!(["ods.orders"]));

    let earlier = "transform:\n  - source-table: crm.notes\n    projection: id\n";
    let wide = edited(PIPELINE, "table: shop.users", "table: crm.\\.*");
    let second = edited(&wide, "transform:\n", earlier);
    assert_eq!(rule(&second), json!(["crm.*", "!crm.notes"]));

    let mixed = edited(PIPELINE, "table: shop.users", "table: shop.\\.*");
    assert_refused(&mixed, "partition-keys: is for tables whose targets");
}

#[test]
fn a_seatunnel_job_with_a_rest_catalog() {
    let (documents, notes) = run(SEATUNNEL);
    let secrets = json!({
        "source": "hunter2",
        "sink-access-key-id": "hunter2-id",
        "sink-secret-access-key": "hunter2-key",
        "sink-client-secret": "hunter2:oauth",
    });
    assert_eq!(documents[0]["stringData"], secrets);
    let secret = |key: &str| json!({"secretKeyRef": {"name": "lake-passwords", "key": key}});
    let expected = json!({
        "catalog": {
            "uri": "https://catalog.example/api",
            "warehouse": "sales",
            "oauth": {"clientId": "cdc", "clientSecret": secret("sink-client-secret"),
                      "scope": "PRINCIPAL_ROLE:ALL"},
        },
        "s3": {
            "endpoint": "http://minio.example:9000",
            "region": "eu-west-1",
            "credentials": {"accessKeyId": secret("sink-access-key-id"),
                            "secretAccessKey": secret("sink-secret-access-key")},
        },
        "commitInterval": "5s",
        "tables": [{
            "match": ["*.*"],
            "partitionBy": ["days(placed)", "bucket(16, id)"],
            "properties": {"write.format.default": "parquet",
                           "write.parquet.compression-codec": "zstd"},
        }],
    });
    let spec = &documents[1]["spec"];
    assert_eq!(spec["sink"]["iceberg"], expected);
    assert_eq!(spec["sink"]["existingRows"], "Replace");
    assert_eq!(spec["routes"][0]["schema"], "ods_{schema}");
    assert_eq!(spec["transforms"][0]["primaryKey"], json!(["id", "region"]));
    assert_eq!(spec["schemaChanges"]["policy"], "Lenient");
    assert!(notes.contains("a new column reaches"), "{notes}");
}

#[test]
fn a_token_goes_to_the_secret() {
    let (documents, _) = run(&edited(SEATUNNEL, "credential =", "token ="));
    assert_eq!(
        documents[0]["stringData"]["sink-token"],
        "cdc:hunter2:oauth"
    );
    let catalog = &documents[1]["spec"]["sink"]["iceberg"]["catalog"];
    assert_eq!(catalog["token"]["secretKeyRef"]["key"], "sink-token");
    assert_eq!(catalog["oauth"], Value::Null);
}

#[test]
fn hadoops_settings_reach_the_bucket() {
    let settings = "s3a://lake/cdc
  hadoop.conf.fs.s3a.endpoint: minio.example:9000
  hadoop.conf.fs.s3a.connection.ssl.enabled: false
  hadoop.conf.fs.s3a.access.key: hunter2-id
  hadoop.conf.fs.s3a.secret.key: hunter2-key";
    let (documents, _) = run(&edited(PIPELINE, "/data/lake", settings));
    let sink = &documents[1]["spec"]["sink"]["iceberg"];
    assert_eq!(sink["warehouse"], "s3://lake/cdc");
    assert_eq!(sink["s3"]["endpoint"], "http://minio.example:9000");
    let secrets = &documents[0]["stringData"];
    assert_eq!(secrets["sink-secret-access-key"], "hunter2-key");
}

#[test]
fn a_flink_sql_script_with_a_bucket_and_no_keys() {
    let spec = spec(SCRIPT);
    let expected = json!({
        "warehouse": "s3://lake/cdc",
        "s3": {"workloadIdentity": {}},
        "formatVersion": 2,
        "tables": [{"match": ["ods.facts"], "partitionBy": ["region"],
                    "properties": {"write.upsert.enabled": "true"}}],
    });
    assert_eq!(spec["sink"]["iceberg"], expected);
    let routes = json!([{"match": ["shop.orders"], "schema": "ods", "table": "facts"}]);
    assert_eq!(spec["routes"], routes);
}

#[test]
fn what_a_pipeline_cannot_carry_over_is_refused_by_name() {
    let glue = "catalog-impl: org.apache.iceberg.aws.glue.GlueCatalog";
    let on_hdfs = "/data/lake\n  hadoop.conf.fs.defaultFS: hdfs://names";
    let ignoring = "pipeline:\n  schema.change.behavior: ignore";
    for (from, to, message) in [
        ("type: hadoop", "type: hive", "use one of: hadoop, rest"),
        ("type: hadoop", glue, "use one of: hadoop, rest"),
        ("type: hadoop", "clients: 2", "which means Hive"),
        ("/data/lake", "hdfs://names/lake", "warehouse: has no"),
        ("/data/lake", on_hdfs, "warehouse: has no"),
        ("/data/lake", "lake", "warehouse: has no"),
        ("version: 3", "version: 1", "format-version: has no"),
        ("target-file-size-bytes", "data.path", "write.data.path: "),
        ("day(placed)", "week(placed)", "partition.key: `week"),
        ("key: ods.orders", "key: orders", "must be database.table:"),
        ("name: Lake", "branch: audit", "sink.branch: is not known"),
        ("pipeline:", ignoring, "withholds schema changes"),
    ] {
        assert_refused(&edited(PIPELINE, from, to), message);
    }
}

#[test]
fn what_a_seatunnel_job_cannot_carry_over_is_refused_by_name() {
    let name = "catalog_name = \"lake\"";
    let withholding = "schema-changes.enabled = false\nusername =";
    for (from, to, message) in [
        (
            "\"parquet\"",
            "orc",
            "write.format.default: must be parquet",
        ),
        (
            "cdc:hunter2:oauth",
            "hunter2",
            "credential: names no client",
        ),
        ("scope =", "token =", "keep one of the two"),
        ("s3.access-key-id", "s3.session-token", "needs both"),
        ("client.region", "s3.session-token", "s3.session-token: "),
        ("https://", "https://cdc:hunter2@", "catalog.uri: must be"),
        ("days(placed)", "${partition_keys}", "placeholder"),
        ("username =", withholding, "withholds schema changes"),
        (name, "iceberg.table.commit-branch = a", "the main branch"),
        (name, "kerberos_principal = a", "kerberos_principal: "),
        (name, "hadoop.config.fs.s3a.access.key = a", "differs from"),
    ] {
        assert_refused(&edited(SEATUNNEL, from, to), message);
    }
}
