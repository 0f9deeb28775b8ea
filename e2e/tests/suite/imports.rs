//! The importers' sample files, pointed at real servers, imported and run.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;
use tailrace_e2e::{
    database::Database,
    job::{Job, merge, program},
    mysql::{Flavor, GTIDS, MySql, PASSWORD, SINK_GRANTS, SOURCE_GRANTS},
    postgres::DATABASE,
    repository,
};

use crate::{Lab, Suite, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite:
        a_seatunnel_job_with_xa_writes_to_its_own_server,
        a_flink_sql_script_goes_from_mysql_to_postgres,
        a_flink_cdc_pipeline_routes_and_transforms,
        a_flink_cdc_pipeline_partitions_iceberg_tables,
        a_ticdc_fragment_selects_and_routes,
    );
}

fn server() -> Result<MySql> {
    MySql::start(
        Flavor::MySql84,
        "127.0.0.1",
        &format!("{SOURCE_GRANTS}, {SINK_GRANTS}"),
        &GTIDS,
    )
}

/// Gives the job what `tailrace import` makes of the edited sample, saved as Windows would. Returns
/// the notes.
fn import<S: Database, K: Database>(
    job: &mut Job<'_, S, K>,
    sample: &str,
    edits: &[(&str, &str)],
) -> Result<String> {
    let mut text =
        std::fs::read_to_string(repository().join("runtime/fixtures/import").join(sample))?;
    for (from, to) in edits {
        ensure!(text.contains(from), "{sample} has no {from}");
        text = text.replace(from, to);
    }
    let file = job.folder.path().join("input");
    std::fs::write(&file, format!("\u{feff}{}", text.replace('\n', "\r\n")))?;
    let output = Command::new(program()).arg("import").arg(file).output()?;
    let notes = String::from_utf8(output.stderr)?;
    ensure!(
        output.status.success() && !notes.contains(PASSWORD),
        "{notes}"
    );
    let documents = tailrace_crds::yaml::documents(&output.stdout).map_err(anyhow::Error::msg)?;
    match &documents[..] {
        [secret, resource] => {
            let name = secret["metadata"]["name"].to_string();
            let checkpoint = job.spec["checkpoint"].take();
            job.spec = serde_json::from_str::<Value>(
                &resource["spec"].to_string().replace(&name, "\"db\""),
            )?;
            (job.spec["checkpoint"], job.secrets) = (checkpoint, secret["stringData"].clone());
        }
        fragments => fragments.iter().for_each(|fragment| {
            merge(
                &mut job.spec,
                fragment.get("spec").unwrap_or(fragment).clone(),
            )
        }),
    }
    Ok(notes)
}

fn a_seatunnel_job_with_xa_writes_to_its_own_server(_: &Lab) -> Result<()> {
    let server = server()?;
    let mut job = Job::new(&server, &server, "shop")?;
    server.create_schema("shop")?;
    job.write(
        "CREATE TABLE products (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(40), weight \
         FLOAT); INSERT INTO products VALUES (1, 'scooter', 3.14), (2, 'rocks', 5.3)",
    )?;
    let (address, password) = (
        format!("127.0.0.1:{}", server.port),
        format!("\"{PASSWORD}\""),
    );
    let edits = [
        ("db.example:3306", &*address),
        ("reader\n    password", "cdc\n    password"),
        ("\"writer\"", "cdc"),
        ("\"hunter2#source\"", &password),
        ("007.10", &password),
    ];
    let notes = import(&mut job, "seatunnel.conf", &edits)?;
    ensure!(notes.contains("read_limit.bytes_per_second"), "{notes}");
    ensure!(
        job.spec["workers"] == 5 && job.spec["sink"]["delivery"] == "TwoPhase",
        "{}",
        job.spec
    );
    job.start()?;
    for change in [
        "DO 0",
        "ALTER TABLE products ADD stock INT NOT NULL DEFAULT 3 AFTER id; INSERT INTO products \
         (name) VALUES ('hammer')",
        "ALTER TABLE products CHANGE name title VARCHAR(90), DROP weight; UPDATE products SET \
         title = 'x' WHERE id = 1; DELETE FROM products WHERE id = 2",
    ] {
        job.write(change)?;
        job.agree(
            "SELECT * FROM shop.products",
            "SELECT * FROM shop.products_sink",
        )?;
        job.settle()?;
    }
    job.terminate()?;
    ensure!(server.prepared()? == 0);
    ensure!(server.rows("SHOW GLOBAL STATUS LIKE 'Com_xa_commit'")?[0][1] != "0");
    job.ensure_no_snapshot_repeated()
}

fn a_flink_sql_script_goes_from_mysql_to_postgres(lab: &Lab) -> Result<()> {
    let (source, sink) = (server()?, lab.postgres("pg-sink-18")?);
    let mut job = Job::new(&source, &*sink, "shop")?;
    source.create_schema("shop")?;
    job.write(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, customer VARCHAR(20), total DECIMAL(10,2), \
         placed DATETIME(3), undeclared INT);
         CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(50), undeclared INT);
         INSERT INTO orders VALUES (1, 'ann', 5, NOW(), 0), (2, 'bob', 0, NOW(), 0); INSERT INTO \
         customers VALUES (1, 'Ann', 0)",
    )?;
    sink.create_schema("sales")?;
    sink.within(
        "sales",
        "CREATE TABLE order_facts (order_id bigint PRIMARY KEY, buyer text, total numeric(12,2), \
         origin text);
                          CREATE TABLE public.people (id bigint PRIMARY KEY, full_name \
         varchar(100))",
    )?;
    let (host, url) = (
        format!(
            "'127.0.0.1',\n  'port' = '{}',\n  'username' = 'cdc'",
            source.port
        ),
        format!("127.0.0.1:{}/{DATABASE}", sink.port),
    );
    let edits = [
        ("  'port' = '3306',\n", ""),
        ("'db.example',\n  'username' = 'reader'", &*host),
        ("pg.example:5432/warehouse", &url),
        ("writer", "cdc"),
        ("hunter2", PASSWORD),
    ];
    ensure!(import(&mut job, "script.sql", &edits)?.contains("sink.buffer-flush.max-rows"));
    job.start()?;
    job.until_sink_has("SELECT * FROM sales.order_facts", "1,ANN,5.00,shop")?;
    job.write("UPDATE orders SET total = 7 - total - 2; UPDATE customers SET name = 'Anne'")?;
    job.until_sink_has("SELECT * FROM sales.order_facts", "2,BOB,5.00,shop")?;
    job.until_sink_has("SELECT * FROM public.people", "1,Anne")
}

fn a_flink_cdc_pipeline_routes_and_transforms(lab: &Lab) -> Result<()> {
    let (source, sink) = (server()?, lab.postgres("pg-sink-18")?);
    let mut job = Job::new(&source, &*sink, "shop")?;
    job.name = "pipeline".into();
    source.run(
        "CREATE DATABASE shop; CREATE DATABASE branch_1; CREATE DATABASE branch_2; USE shop;
         CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20), age INT); CREATE TABLE items \
         (id INT PRIMARY KEY); CREATE TABLE tmp_x (id INT);
         CREATE TABLE branch_1.orders (id INT PRIMARY KEY); CREATE TABLE branch_2.orders (id INT \
         PRIMARY KEY);
         INSERT INTO users VALUES (1, 'ann', 30), (2, 'al', 9), (3, 'bob', 40); INSERT INTO \
         branch_1.orders VALUES (1)",
    )?;
    let (ours, theirs) = (
        format!("127.0.0.1\n  port: {}", source.port),
        format!("127.0.0.1\n  port: {}", sink.port),
    );
    let password = format!("'{PASSWORD}'");
    let edits = [
        ("db.example\n  port: 3306", &*ours),
        ("pg.example", &theirs),
        ("database: warehouse", "database: shop"),
        ("reader", "cdc"),
        ("writer", "cdc"),
        ("hunter2", &password),
        ("123456", &password),
        (
            "timestamp\n  scan.startup.timestamp-millis: 1767225600000",
            "initial",
        ),
    ];
    import(&mut job, "pipeline.yaml", &edits)?;
    job.start()?;
    job.until_sink_has("SELECT * FROM ods.shop_users", "1,ANN")?;
    job.write("INSERT INTO branch_2.orders VALUES (1); INSERT INTO items VALUES (4)")?;
    job.until_sink_has(
        "SELECT * FROM ods.all_orders ORDER BY 2",
        "1,branch_1 1,branch_2",
    )?;
    job.until_sink_has("SELECT * FROM ods.shop_items", "4,items")?;
    ensure!(sink.tables("ods")?.len() == 3);
    Ok(())
}

fn a_flink_cdc_pipeline_partitions_iceberg_tables(lab: &Lab) -> Result<()> {
    let (source, schema) = (lab.server("8.4")?, lab.schema());
    source.create_schema(&schema)?;
    let mut job = Job::new(&*source, &*source, &schema)?;
    job.write(
        "CREATE TABLE orders (id INT PRIMARY KEY, placed DATETIME);
         CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20), region VARCHAR(20));
         INSERT INTO orders VALUES (1, '2026-01-01 10:00'), (2, '2026-01-02 10:00');
         INSERT INTO users VALUES (1, 'ann', 'north')",
    )?;
    let lake = job.folder.path().join("lake");
    let warehouse = lake.display().to_string();
    let address = format!("127.0.0.1\n  port: {}", source.port);
    let (password, tables) = (format!("'{PASSWORD}'"), format!("{schema}."));
    let edits = [
        ("db.example\n  port: 3306", &*address),
        ("reader", "cdc\n  scan.startup.mode: snapshot"),
        ("shop.", &tables),
        ("hunter2", &password),
        ("/data/lake", &warehouse),
    ];
    import(&mut job, "iceberg-pipeline.yaml", &edits)?;
    job.start()?;
    ensure!(job.wait()? == 0, "{}", job.log());
    job.says("verify", 0, &[])?;
    for (table, expected) in [
        ("ods/orders".to_owned(), &["day", "bucket[4]"][..]),
        (format!("{schema}/users"), &["identity"][..]),
    ] {
        let folder = lake.join(table).join("metadata");
        let version = std::fs::read_to_string(folder.join("version-hint.text"))?;
        let file = folder.join(format!("v{}.metadata.json", version.trim()));
        let metadata: Value = serde_json::from_slice(&std::fs::read(file)?)?;
        let mut specs = metadata["partition-specs"].as_array().into_iter().flatten();
        let spec = specs.find(|spec| spec["spec-id"] == metadata["default-spec-id"]);
        let fields = spec.and_then(|spec| spec["fields"].as_array());
        let transforms: Vec<&str> = fields
            .into_iter()
            .flatten()
            .filter_map(|field| field["transform"].as_str())
            .collect();
        ensure!(
            transforms == expected
                && metadata["format-version"] == 3
                && metadata["properties"]["write.target-file-size-bytes"] == "67108864",
            "{metadata}"
        );
    }
    Ok(())
}

fn a_ticdc_fragment_selects_and_routes(lab: &Lab) -> Result<()> {
    let (source, sink) = (server()?, lab.server("sink")?);
    let mut job = Job::new(&source, &*sink, "shop")?;
    job.name = "ticdc".into();
    source.run(
        "CREATE DATABASE shop; CREATE DATABASE `my.db`; USE shop; CREATE TABLE orders SELECT 1 n; \
         CREATE TABLE items SELECT 2 n;
         CREATE TABLE tmp1 SELECT 3 n; CREATE TABLE `my.db`.log_1 SELECT 4 n",
    )?;
    ensure!(import(&mut job, "changefeed.toml", &[])?.contains("worker-num"));
    job.start()?;
    job.until_sink_has(
        "SELECT * FROM sales.shop_orders, shop_copy.items, `my.db_copy`.log_1",
        "1,2,4",
    )?;
    ensure!(sink.tables("shop_copy")?.len() == 1);
    Ok(())
}
