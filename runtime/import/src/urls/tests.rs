use serde_json::{Value, json};
use tailrace_core::fault::Side;
use tailrace_crds::{manifest::Manifests, spec::TlsMode};

use super::{Draft, Endpoint, TlsWish};

const SOURCE: &str = "mysql://cdc:hunter2@db/shop";
const SINK: &str = "postgres://cdc:hunter2@warehouse/dw";

fn source(url: &str) -> Endpoint {
    Endpoint::read(url, Side::Source).unwrap()
}

fn draft(from: &str, to: &str) -> Draft {
    Draft::new(source(from), Endpoint::read(to, Side::Sink).unwrap())
}

/// As `tailrace run` would load it.
fn spec(draft: &Draft) -> Value {
    let job = draft.texts().unwrap().job;
    assert!(!job.contains("hunter2"), "{job}");
    let mut manifests = Manifests::default();
    manifests.add_file("job.yaml", job.as_bytes()).unwrap();
    json!(manifests.jobs[0].1.spec)
}

#[test]
fn a_password_may_be_encoded_or_not() {
    for (url, password) in [
        ("mysql://cdc:p@ss:w/rd#1@db:3307/shop", "p@ss:w/rd#1"),
        (
            "mysql://cdc:p%40ss%3Aw%2Frd%231@db:3307/shop/",
            "p@ss:w/rd#1",
        ),
        (
            "mariadb://cdc:12/3?4@db:3307/shop?ssl-mode=REQUIRED",
            "12/3?4",
        ),
        (
            "mysql+pymysql://cdc:100%sure%41@db:3307/shop",
            "100%sure%41",
        ),
        (
            "jdbc:mysql://db:3307/shop?user=cdc&password=p@ss+#1",
            "p@ss+#1",
        ),
        (" MySQL://cdc:@db:3307/shop\n", ""),
    ] {
        let found = source(url);
        assert_eq!(found.password.as_deref(), Some(password), "{url}");
        assert_eq!(found.user.as_deref(), Some("cdc"), "{url}");
        assert_eq!(found.database.as_deref(), Some("shop"), "{url}");
        assert_eq!(found.addresses(), ["db:3307"], "{url}");
    }
}

#[test]
fn only_an_address_that_says_so_is_loopback() {
    for (host, address, is_loopback) in [
        ("[::1]", "[::1]:5432", true),
        ("LocalHost:1", "LocalHost:1", true),
        ("127.0.0.2", "127.0.0.2:5432", true),
        ("localhost.example.com", "localhost.example.com:5432", false),
        ("[2001:db8::1]:6432", "[2001:db8::1]:6432", false),
    ] {
        let found = source(&format!("postgresql://cdc@{host}/shop"));
        assert_eq!(found.addresses(), [address]);
        assert_eq!(found.is_loopback(), is_loopback, "{host}");
    }
}

#[test]
fn tls_is_verified_unless_the_url_says_otherwise() {
    use TlsMode::{Disable, Require, VerifyCA, VerifyFull};
    for (query, mode, wish) in [
        ("", VerifyFull, TlsWish::Unstated),
        ("sslmod=disable", VerifyFull, TlsWish::Unstated),
        ("sslmode=prefer", VerifyFull, TlsWish::IfOffered),
        ("ssl-mode=VERIFY_IDENTITY", VerifyFull, TlsWish::Stated),
        ("sslrootcert=ca.pem", VerifyFull, TlsWish::Stated),
        ("sslrootcert=system", VerifyFull, TlsWish::Stated),
        (
            "sslmode=require&sslrootcert=ca.pem",
            VerifyCA,
            TlsWish::Stated,
        ),
        ("sslMode=REQUIRED&useSSL=false", Require, TlsWish::Stated),
        ("useSSL=false", Disable, TlsWish::Stated),
    ] {
        let found = source(&format!("{SOURCE}?{query}"));
        assert_eq!((found.tls, found.tls_wish), (mode, wish), "{query}");
    }
}

#[test]
fn a_mistake_is_named_and_no_password_is() {
    for (url, words) in [
        ("cdc:hunter2@db/shop", "must be like"),
        ("mysql://cdc:hunter2", "must be like"),
        ("mysql://cdc:hunter2@db:70000", "must be like"),
        ("mysql://cdc:hunter2@::1/shop", "in brackets"),
        ("mysql://db?user=cdc&password=a&hunter2", "%26"),
        ("mysql://cdc:a@hunter2?b=c@db/shop", "more than one way"),
        ("hunter2://db", "must begin with"),
        ("redis://:hunter2@db", "must begin with"),
        ("mongodb+srv://cdc:hunter2@db", "list the members"),
        ("postgres://cdc:hunter2@a,b/shop", "several hosts"),
        ("postgres://cdc@db/shop?host=other", "another server"),
        (
            "postgres://cdc@db/shop?sslmode=hunter2",
            "must be verify-full",
        ),
        (
            "postgres://cdc@db/shop?sslmode=verify-ca",
            "sslrootcert=FILE",
        ),
        ("postgres://cdc@db/shop?ssl=true&SSL=false", "repeats"),
    ] {
        let message = Endpoint::read(url, Side::Source).err().unwrap().message;
        assert!(
            message.contains(words) && !message.contains("hunter2"),
            "{url}: {message}"
        );
    }
    let notes = source("mysql://db?charset=utf8&user=cdc&password=a&hunter2=b").notes;
    assert!(
        notes[0].starts_with("the parameter charset of"),
        "{notes:?}"
    );
    assert!(notes[1].starts_with("parameter 4 of"), "{notes:?}");
}

#[test]
fn the_urls_and_the_options_choose_the_tables() {
    for (url, tables, patterns) in [
        (SOURCE, json!([]), json!(["shop.*"])),
        ("mysql://cdc@db/my.shop", json!([]), json!(["`my.shop`.*"])),
        ("mysql://cdc@db", json!([]), json!(["*.*"])),
        (SINK, json!([]), json!(["*.*"])),
        (
            "postgres://cdc@db/dw?currentSchema=a",
            json!([]),
            json!(["a.*"]),
        ),
        (SINK, json!(["orders"]), json!(["public.orders"])),
        (
            SOURCE,
            json!(["a, b", "crm.*"]),
            json!(["shop.a", "shop.b", "crm.*"]),
        ),
        (SOURCE, json!(["!log_*"]), json!(["shop.*", "!shop.log_*"])),
    ] {
        let mut draft = draft(url, SINK);
        draft.tables = serde_json::from_value(tables).unwrap();
        assert_eq!(spec(&draft)["source"]["tables"], patterns, "{url}");
    }
}

#[test]
fn a_schema_in_the_sinks_url_is_a_route() {
    assert_eq!(spec(&draft(SOURCE, SINK))["routes"], Value::Null);
    assert_eq!(
        spec(&draft(SOURCE, "mysql://cdc@other/shop"))["routes"],
        Value::Null
    );
    let mut draft = draft(SINK, &format!("{SINK}?schema=copy"));
    draft.has_one_server = true;
    let spec = spec(&draft);
    assert_eq!(spec["routes"][0]["schema"], "copy");
    assert_eq!(spec["source"]["tables"], json!(["*.*", "!copy.*"]));
}

#[test]
fn every_kind_of_server_makes_a_valid_job() {
    let mongodb = "mongodb://cdc:hunter2@a,b:27018/shop?replicaSet=rs";
    for (sink, pointer, expected) in [
        (SINK, "/source/mongodb/members", json!(["b:27018"])),
        (SINK, "/source/mongodb/authSource", json!("shop")),
        (
            "kafka://a,b:9093",
            "/sink/kafka/brokers",
            json!(["a:9092", "b:9093"]),
        ),
        (
            "kafka://cdc:hunter2@a?sasl.mechanism=SCRAM-SHA-512",
            "/sink/kafka/sasl/mechanism",
            json!("ScramSha512"),
        ),
        (
            "clickhouse+http://a/dw",
            "/sink/clickhouse/port",
            json!(8123),
        ),
        ("clickhouse://a/dw", "/routes/0/schema", json!("dw")),
        ("opensearch://a", "/sink/elasticsearch/port", json!(9200)),
        ("redis://:hunter2@a/3", "/sink/redis/database", json!(3)),
        ("rediss://a", "/sink/redis/tls/mode", json!("VerifyFull")),
        ("hbase://a", "/sink/hbase/port", json!(8080)),
    ] {
        let spec = spec(&draft(mongodb, sink));
        assert_eq!(spec.pointer(pointer), Some(&expected), "{sink}");
    }
}

#[test]
fn an_iceberg_url_names_a_folder_a_bucket_or_a_catalog() {
    let bucket = "iceberg+s3://id:hunter2@lake/cdc/?endpoint=http://minio:9000";
    let catalog = "iceberg+https://cdc:hunter2@c:8181/api?warehouse=dw&scope=all";
    for (sink, pointer, expected) in [
        ("iceberg+file:///a/b/", "/warehouse", json!("file:///a/b")),
        ("iceberg+s3://lake", "/s3/workloadIdentity", json!({})),
        (bucket, "/warehouse", json!("s3://lake/cdc")),
        (bucket, "/s3/endpoint", json!("http://minio:9000")),
        (catalog, "/catalog/uri", json!("https://c:8181/api")),
        (catalog, "/catalog/warehouse", json!("dw")),
        (catalog, "/catalog/oauth/scope", json!("all")),
    ] {
        let spec = spec(&draft(SOURCE, sink));
        let found = spec["sink"]["iceberg"].pointer(pointer);
        assert_eq!(found, Some(&expected), "{sink}");
    }
    for sink in [
        "iceberg+s3://id:hunter2+%2F@lake",
        "iceberg+http://c?token=hunter2+%2F",
    ] {
        let secret = draft(SOURCE, sink).texts().unwrap().secret.unwrap();
        assert!(secret.contains("hunter2+/"), "{sink}");
    }
}

#[test]
fn a_mistake_in_an_iceberg_url_shows_no_secret() {
    for (url, words) in [
        ("iceberg://hunter2", "must be iceberg+file://"),
        ("iceberg+hdfs://names/lake", "must be iceberg+file://"),
        ("iceberg+s3://hunter2@lake", "must be iceberg+file://"),
        ("iceberg+s3://id:12/hunter2@lake", "%2F"),
        ("iceberg+s3://lake?token=hunter2", "does not apply"),
        ("iceberg+https://a:b@c?token=hunter2", "does not apply"),
    ] {
        let message = Endpoint::read(url, Side::Sink).err().unwrap().message;
        assert!(
            message.contains(words) && !message.contains("hunter2"),
            "{url}: {message}"
        );
    }
}
