//! What is special to the sinks that keep rows by key.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    job::Job,
    server::{Rows, Server, cells, ensure_same},
    workload::numbers,
};

use crate::{
    Lab, Suite, Tier,
    shop::{Edit, with_shop},
    tests,
};

pub fn add(suite: &mut Suite) {
    for sink in [
        "clickhouse",
        "opensearch",
        "elasticsearch",
        "redis",
        "hbase",
    ] {
        suite.add(
            format!("stores::every_type_comes_back_from_{sink}"),
            move |lab| every_type_comes_back(lab, sink),
        );
    }
    for sink in ["clickhouse", "opensearch", "redis", "hbase", "pg-sink-18"] {
        suite.add(
            format!("stores::values_that_an_alter_coerces_reach_{sink}"),
            move |lab| coerced_values_arrive(lab, sink),
        );
    }
    for (sink, error) in [
        ("opensearch", "mapper_parsing_exception"),
        ("elasticsearch", "document_parsing_exception"),
    ] {
        suite.add_to(
            Tier::sample_if(sink == "elasticsearch"),
            None,
            format!("stores::a_document_that_{sink}_rejects_pauses_its_table"),
            move |lab| a_rejected_document_pauses_its_table(lab, sink, error),
        );
    }
    tests!(suite:
        a_route_frees_a_table_whose_name_the_store_refuses,
        an_index_is_emptied_page_by_page_and_a_forbidden_one_is_named,
        clickhouse_alters_in_place_and_never_moves_a_date,
        redis_takes_json_under_a_key_template,
        a_large_value_that_postgres_leaves_out_is_kept,
        what_a_store_cannot_keep_is_refused,
        a_key_that_changes_or_is_null_never_merges_rows,
        a_job_that_returns_writes_over_a_later_one,
    );
}

const COLUMNS: &str = "k VARCHAR(9), b VARBINARY(4), i BIGINT, u BIGINT UNSIGNED, m MEDIUMINT, \
    f FLOAT, d DOUBLE, money DECIMAL(65,30),
    bits BIT(64), y YEAR, day DATE, t TIME(3), dt DATETIME(6), ts TIMESTAMP(3) NULL, \
    txt TEXT CHARSET latin1, raw BLOB, e ENUM('a', 'é'), j JSON,
    PRIMARY KEY (k, b)";

fn rows(suffix: &str) -> String {
    let random = (0..200).map(|n| {
        format!(
            "('r{n}{suffix}', RANDOM_BYTES(4), RAND() * 1e30, RAND() * POW(10, {n} - 100), \
             RANDOM_BYTES(9))"
        )
    });
    format!(
        r#"SET time_zone = '+00:00'; INSERT INTO every VALUES
        (' :\\{suffix}', x'00ff', -9223372036854775808, 18446744073709551615, -8388608, 0.1, 5e-324,
         '-99999999999999999999999999999999999.000000000000000000000000000010',
         18446744073709551615, 2155, '1900-01-01', '-838:59:59', '2024-02-29 01:02:03.000004',
         '2038-01-19 03:14:07.5', '€\t\n\r\0\\N"''', x'5c00090aff', 'é', '{{"a": [1.5, null]}}'),
        ('🦀{suffix}', '', 0, 0, 0, 3.4028234e38, 1.7976931348623157e308, 0, 0, 0,
         '2299-12-31', 0, '1969-12-31 23:59:59.5', NULL, '', '', NULL, 'null');
        INSERT INTO every (k, b, f, d, raw) VALUES {}"#,
        random.collect::<Vec<_>>().join(", ")
    )
}

/// `verify` reads each value back from the server, and one row is also looked at as any client
/// would.
fn every_type_comes_back(lab: &Lab, sink: &'static str) -> Result<()> {
    let pair = lab.pair()?;
    // This build lacks the module for unsigned_long.
    if sink == "elasticsearch" {
        let fields = json!({"u": {"type": "keyword"}, "bits": {"type": "keyword"}});
        lab.search(sink)?.put(
            &format!("/{}.every", pair.schema),
            &json!({"mappings": {"properties": fields}}),
        )?;
    }
    let sink = lab.any(sink)?;
    pair.run(&format!("CREATE TABLE every ({COLUMNS}); {}", rows("c")))?;
    let mut job = Job::new(&*pair.source, &*sink, &pair.schema)?;
    job.start()?;
    job.settle()?;
    pair.run(&format!(
        "{}; DELETE FROM every WHERE k LIKE 'r1_c' OR k = ' :\\\\c'",
        rows("l")
    ))?;
    job.spec["source"]["stop"] = json!({"position": pair.source.value("SELECT @@gtid_executed")?});
    job.terminate()?;
    job.says("run", 0, &[])?;
    job.says(
        "verify",
        0,
        &["compared 393 row(s)", "the sink equals the source"],
    )?;
    let all = sink.contents(&job.target)?;
    let row = all["every"]
        .iter()
        .find(|row| row["k"] == " :\\l")
        .context("no such row")?;
    let expected = [
        ("u", "18446744073709551615"),
        ("f", "0.1"),
        ("txt", "€\t\n\r\0\\N\"'"),
        ("e", "é"),
        ("t", "-838:59:59.000"),
        ("day", "1900-01-01"),
    ];
    ensure!(
        all["every"].len() == 393 && expected.iter().all(|(name, text)| row[*name] == *text),
        "{row:?}"
    );
    ensure!(
        row["ts"].starts_with("2038-01-19")
            && row["ts"].contains("03:14:07.500")
            && row["money"].ends_with("010"),
        "{row:?}"
    );
    Ok(())
}

fn an_index_is_emptied_page_by_page_and_a_forbidden_one_is_named(lab: &Lab) -> Result<()> {
    let (pair, server) = (lab.pair()?, lab.search("elasticsearch")?);
    pair.run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY) SELECT n id FROM {}",
        numbers(2500)
    ))?;
    server.put(
        &format!("/{}.t", pair.schema),
        &json!({"settings": {"number_of_shards": 5}}),
    )?;
    for id in 1..=5 {
        server.put(
            &format!("/{}.t/_doc/stray{id}?routing=elsewhere", pair.schema),
            &json!({}),
        )?;
    }
    let mut job = Job::new(&*pair.source, &*server, &pair.schema)?
        .with(json!({"sink": {"existingRows": "Replace"}}));
    job.start()?;
    job.catch_up()?;
    job.settle()?;
    pair.run("TRUNCATE t; INSERT INTO t VALUES (7)")?;
    job.catch_up()?;
    let routes = json!({"routes": [{"match": ["*.*"], "schema": "forbidden"}]});
    Job::new(job.source, job.sink, &job.schema)?
        .with(routes)
        .says("check", 1, &["security_exception", "account"])
        .map(drop)
}

fn a_rejected_document_pauses_its_table(lab: &Lab, sink: &'static str, error: &str) -> Result<()> {
    let server = lab.search(sink)?;
    with_shop(lab, "8.4", sink, |shop, mut job| {
        server.put(
            &format!("/{}.orders", job.schema),
            &json!({"mappings": {"properties": {"id": {"type": "short"}}}}),
        )?;
        job.start()?;
        job.catch_up()?;
        job.settle()?;
        shop.edit(
            &job.schema,
            &[Edit::Count(1), Edit::Add(777_777), Edit::Count(2)],
        )?;
        let status = job
            .until_status("the row's id", |status| {
                status.to_string().contains("errorId")
            })?
            .to_string();
        ensure!(
            status.contains(error) && !(status.clone() + &job.log()).contains("777777"),
            "{status}"
        );
        let id = &status[status.find("row-").context("no id")?..][..20];
        job.operate(json!({"name": "leave-out", "skip": id}))?;
        shop.edit(&job.schema, &[Edit::Remove(777_777), Edit::Count(1)])?;
        job.catch_up()?;
        server.put(
            &format!(
                "/{}.orders/_doc/3?version_type=external&version={}",
                job.schema,
                i64::MAX
            ),
            &json!({}),
        )?;
        shop.edit(&job.schema, &[Edit::Count(3)])?;
        job.until_logged("a higher version than any job gives")
    })
}

fn clickhouse_alters_in_place_and_never_moves_a_date(lab: &Lab) -> Result<()> {
    let (pair, sink) = (lab.pair()?, lab.any("clickhouse")?);
    pair.run(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT NOT NULL, b TEXT, day DATE); INSERT INTO t \
         VALUES (1, 1, 'x', '2024-02-29')",
    )?;
    let mut job = Job::new(&*pair.source, &*sink, &pair.schema)?;
    job.start()?;
    job.settle()?;
    pair.run(
        "ALTER TABLE t ADD c DECIMAL(4,2) NOT NULL DEFAULT 1.5, RENAME COLUMN b TO bb, MODIFY a \
         BIGINT; INSERT INTO t (id) VALUES (2); ALTER TABLE t DROP bb",
    )?;
    job.catch_up()?;
    pair.run("UPDATE t SET day = '9999-12-31'")?;
    job.until_status("the date", |status| {
        status.to_string().contains("from 1900 to 2299")
    })?;
    job.ensure_no_snapshot_repeated()
}

fn redis_takes_json_under_a_key_template(lab: &Lab) -> Result<()> {
    let server = lab.redis()?;
    with_shop(lab, "8.4", "redis", |shop, job| {
        let schema = job.schema.clone();
        let mut job = job.with(json!({
            "sink": {
                "redis": {
                    "format": "Json",
                    "database": 3,
                    "key": "x-{schema}:{table}:{key}",
                },
            },
        }));
        job.start()?;
        job.settle()?;
        shop.edit(&schema, &[Edit::Add(9000)])?;
        let get = |key: u32| server.run(&["-n", "3", "GET", &format!("x-{schema}:orders:{key}")]);
        job.until("the row", |_| {
            (get(9000)?.trim() == r#"{"id":9000,"n":0,"total":null,"note":null}"#)
                .then_some(())
                .context("none")
        })?;
        ensure!(get(7)?.trim() == r#"{"id":7,"n":0,"total":"7.25","note":"né 7"}"#);
        job.says("verify", 0, &["the sink equals the source"])?;
        job.terminate()?;
        server.run(&["-n", "3", "FLUSHDB"])?;
        job.says("run", 1, &["reset"])?;
        job.operate(json!({"name": "again", "reset": {"mode": "Initial"}}))?;
        job.until("the row", |_| {
            get(7)?.contains("7.25").then_some(()).context("none")
        })
    })
}

fn a_large_value_that_postgres_leaves_out_is_kept(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("pg-18")?, lab.redis()?);
    let schema = lab.schema();
    source.create_schema(&schema)?;
    source.within(
        &schema,
        "CREATE TABLE t (id int PRIMARY KEY, n int, big text); ALTER TABLE t ALTER big SET \
         STORAGE EXTERNAL; INSERT INTO t VALUES (1, 1, repeat('x', 9000))",
    )?;
    let mut job = Job::new(&*source, &*sink, &schema)?;
    job.start()?;
    job.settle()?;
    source.within(&schema, "UPDATE t SET n = 2")?;
    job.catch_up()
}

fn what_a_store_cannot_keep_is_refused(lab: &Lab) -> Result<()> {
    let (pair, sink) = (lab.pair()?, lab.redis()?);
    pair.run(
        "CREATE TABLE keyless (n INT); CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT \
         INTO t VALUES (1, 1, 1)",
    )?;
    let new = || Job::new(&*pair.source, &*sink, &pair.schema);
    new()?.says("run", 2, &["keyless", "primaryKey"])?;
    new()?
        .with(json!({"sink": {"delivery": "ExactlyOnce"}}))
        .says("run", 2, &["spec.sink.delivery"])?;
    new()?
        .with(json!({"sink": {"redis": {"key": "{key}:{table}"}}}))
        .says("run", 2, &["spec.sink.redis.key"])?;
    new()?
        .with(json!({"sink": {"redis": {"user": "nobody"}}}))
        .says("check", 1, &["WRONGPASS"])?;
    let mut job = new()?.with(json!({"source": {"tables": [format!("{}.t", pair.schema)]}}));
    job.start()?;
    job.settle()?;
    pair.run("SET binlog_row_image = MINIMAL; UPDATE t SET a = 2")?;
    job.until_logged("binlog_row_image = FULL")?;
    ensure!(sink.contents(&job.target)?["t"][0]["b"] == "1");
    Ok(())
}

fn a_key_that_changes_or_is_null_never_merges_rows(lab: &Lab) -> Result<()> {
    let (pair, sink) = (lab.pair()?, lab.redis()?);
    pair.run(
        "CREATE TABLE t (id INT PRIMARY KEY, part INT NOT NULL); CREATE TABLE u (id INT PRIMARY \
         KEY, code INT)",
    )?;
    let transforms = json!([{"match": ["*.u"], "primaryKey": ["code"]}]);
    let mut job = Job::new(&*pair.source, &*sink, &pair.schema)?
        .with(json!({"schemaChanges": {"policy": "Lenient"}, "transforms": transforms}));
    job.start()?;
    job.settle()?;
    pair.run(
        "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, part); INSERT INTO t VALUES (1, 1); \
         INSERT INTO u VALUES (1, NULL)",
    )?;
    job.until_logged("its key changed")?;
    job.until_logged("NULL in its primaryKey")?;
    ensure!(sink.contents(&job.target)?.is_empty());
    Ok(())
}

fn a_job_that_returns_writes_over_a_later_one(lab: &Lab) -> Result<()> {
    with_shop(lab, "8.4", "clickhouse", |shop, first| {
        let second = Job::new(first.source, first.sink, &first.schema)?
            .with(json!({"sink": {"existingRows": "Keep"}}));
        let mut jobs = [first, second];
        for turn in [0, 1, 0] {
            let job = &mut jobs[turn];
            shop.edit(&job.schema, &[Edit::Count(1)])?;
            job.start()
                .and_then(|()| job.catch_up())
                .and_then(|()| job.settle())
                .and_then(|()| job.terminate())?;
        }
        Ok(())
    })
}

fn a_route_frees_a_table_whose_name_the_store_refuses(lab: &Lab) -> Result<()> {
    let (pair, sink) = (lab.pair()?, lab.any("opensearch")?);
    pair.run("CREATE TABLE first (id INT PRIMARY KEY)")?;
    let mut job = Job::new(&*pair.source, &*sink, &pair.schema)?;
    job.start()?;
    job.settle()?;
    pair.run("CREATE TABLE `a b` (id INT PRIMARY KEY); INSERT INTO `a b` VALUES (1)")?;
    job.until_status("the remedy", |status| {
        status.to_string().contains("route the table")
    })?;
    job.spec["routes"] = json!([{"match": ["*.`a b`"], "table": "ab"}]);
    job.start()?;
    job.until("its row", |job| {
        job.sink
            .contents(&job.target)?
            .get("ab")
            .map(drop)
            .context("none")
    })?;
    job.settle()
}

/// In a table of its own, and in one that two shards share.
fn coerced_values_arrive(lab: &Lab, sink: &'static str) -> Result<()> {
    let (pair, sink) = (lab.pair()?, lab.any(sink)?);
    pair.run(
        "CREATE TABLE own (id INT PRIMARY KEY, n INT); CREATE TABLE t_1 LIKE own;
         CREATE TABLE t_2 LIKE own; INSERT INTO own VALUES (1, NULL);
         INSERT INTO t_1 VALUES (1, NULL); INSERT INTO t_2 VALUES (2, 2)",
    )?;
    let route = json!({"match": ["*.t_?"], "table": "t", "shared": true, "disjointKeys": true});
    let mut job = Job::new(&*pair.source, &*sink, &pair.schema)?.with(json!({"routes": [route]}));
    job.start()?;
    job.settle()?;
    pair.run(
        "SET sql_mode = ''; ALTER TABLE own MODIFY n INT NOT NULL;
         ALTER TABLE t_1 MODIFY n INT NOT NULL",
    )?;
    let rows = |rows: &[(u32, u32)]| {
        let row = |&(id, n): &(u32, u32)| cells(&json!({"id": id, "n": n}));
        Vec::from_iter(rows.iter().map(row))
    };
    let wanted = Rows::from([
        ("own".to_owned(), rows(&[(1, 0)])),
        ("t".to_owned(), rows(&[(1, 0), (2, 2)])),
    ]);
    job.until("the coerced values", |job| {
        ensure_same(&wanted, &sink.contents(&job.target)?)
    })
}
