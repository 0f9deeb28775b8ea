//! Partition specs and properties.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::iceberg::{
    Reader,
    Storage::{Catalog, Folder},
    Table,
};

use super::{LakeJob, MYSQL, POSTGRES, begin, configure, finish, follow, lake_test, table, write};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, a_value_with_no_partition_stops_its_table_alone, Sample: [(MYSQL, Folder, 2)]);
    lake_test!(suite, tables_get_their_partitions_and_properties,
        Sample: [(MYSQL, Catalog, 2), (POSTGRES, Folder, 3)],
        Full: [(MYSQL, Folder, 2), (POSTGRES, Catalog, 3)],
    );
    lake_test!(suite, a_partition_can_be_of_any_type, Sample: [(MYSQL, Folder, 2)]);
    lake_test!(suite, partitions_outlast_their_columns,
        Sample: [(MYSQL, Catalog, 2)],
        Full: [(MYSQL, Folder, 3)],
    );
}

fn tables_get_their_partitions_and_properties(job: &mut LakeJob<'_>) -> Result<()> {
    let rules = json!([
        {"match": ["*.*"], "partitionBy": ["region", "truncate(10, id)"], "properties": {"team": "cdc"}},
        {
            "match": ["*.orders"],
            "partitionBy": ["month(placed)", "bucket(4, id)"],
            "properties": {"write.parquet.compression-codec": "snappy"},
        },
    ]);
    configure(job, json!({"tables": rules}));
    begin(
        job,
        "CREATE TABLE orders (id INT PRIMARY KEY, placed DATE);
         CREATE TABLE shops (id INT PRIMARY KEY, region VARCHAR(20));
         INSERT INTO orders VALUES (1, '2024-01-31'), (2, '2024-02-01'), (3, '1969-12-31'),
           (4, NULL), (5, '2024-02-29');
         INSERT INTO shops VALUES (-1, 'a/b c'), (2, '../é%20'), (13, NULL), (14, ''), (15, 'a/b c')",
    )?;
    follow(
        job,
        "UPDATE orders SET placed = '2024-03-01' WHERE id IN (1, 4);
         UPDATE orders SET id = 7 WHERE id = 2; DELETE FROM orders WHERE id = 5;
         UPDATE shops SET region = 'a/b c' WHERE id = 13; UPDATE shops SET region = NULL WHERE id = 15",
    )?;
    finish(job)?;

    let (orders, shops) = (table(job, "orders"), table(job, "shops"));
    ensure!(orders.partition_transforms()? == ["month", "bucket[4]"]);
    ensure!(shops.partition_transforms()? == ["identity", "truncate[10]"]);
    let properties = orders.metadata()?["properties"].clone();
    ensure!(
        properties["team"] == "cdc" && properties["write.parquet.compression-codec"] == "snappy",
        "{properties}"
    );
    for (table, condition, wanted) in [
        (&orders, "id = 7", vec!["7"]),
        (&orders, "id = 1", vec!["1"]),
        (&orders, "placed >= '2024-03-01'", vec!["1", "4"]),
        (&orders, "placed = '1969-12-31'", vec!["3"]),
        (&shops, "region = 'a/b c'", vec!["-1", "13"]),
        (&shops, "region IS NULL", vec!["15"]),
        (&shops, "id = -1", vec!["-1"]),
    ] {
        ensure_finds(table, condition, &wanted)?;
    }
    Ok(())
}

/// A row in the wrong partition is missed only by a reader that skips the others.
fn ensure_finds(table: &Table<'_>, condition: &str, wanted: &[&str]) -> Result<()> {
    for reader in Reader::ALL {
        let rows = table.rows_where(reader, condition)?;
        let mut found: Vec<_> = rows.iter().map(|row| row["id"].as_str()).collect();
        found.sort_unstable();
        ensure!(
            found == wanted,
            "{reader:?} finds {found:?} for {condition}"
        );
    }
    Ok(())
}

fn a_partition_can_be_of_any_type(job: &mut LakeJob<'_>) -> Result<()> {
    let fields = [
        "day(at)",
        "hour(stamp)",
        "year(born)",
        "price",
        "cost",
        "bucket(3, bytes)",
        "born",
        "stamp",
        "truncate(2, word)",
    ];
    configure(
        job,
        json!({"tables": [{"match": ["*.*"], "partitionBy": fields}]}),
    );
    let values =
        "'1969-12-30 23:59:59.5', '1969-12-31 23:30:00', '1969-01-01', -12.34, -0.01, 'ab', 'ééé'";
    let setup = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, at DATETIME(6), stamp DATETIME, born DATE,
           price DECIMAL(6, 2), cost DECIMAL(30, 2), bytes VARBINARY(9), word VARCHAR(9));
         INSERT INTO t VALUES (1, {values}), (2, {values}); INSERT INTO t (id) VALUES (3)"
    );
    write(job, &setup)?;
    job.start()?;
    job.settle()?;
    write(job, "UPDATE t SET id = 4 WHERE id = 2")?;
    let t = table(job, "t");
    job.until("the update", |_| {
        ensure_finds(&t, "id > 0", &["1", "3", "4"])
    })?;
    for condition in [
        "at < '1969-12-31T00:00:00'",
        "stamp < '1970-01-01T00:00:00'",
        "born = '1969-01-01'",
        "price < 0.00",
        "cost < 0.00",
        "word = 'ééé'",
    ] {
        ensure_finds(&t, condition, &["1", "4"])?;
    }
    job.says("verify", 0, &[]).map(drop)
}

fn partitions_outlast_their_columns(job: &mut LakeJob<'_>) -> Result<()> {
    let fields = ["region", "truncate(10, size)"];
    configure(
        job,
        json!({"tables": [{"match": ["*.*"], "partitionBy": fields}]}),
    );
    begin(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY, region VARCHAR(9), size INT);
         INSERT INTO t VALUES (1, 'a', 1), (2, 'a', 1), (3, 'a', 1), (4, 'a', 1), (5, 'a', 1),
           (6, 'a', 1), (7, 'a', 1), (8, 'a', 1), (9, 'a', 1), (10, 'a', 1), (11, 'b', 20)",
    )?;
    for (id, change) in (1..).zip([
        "MODIFY size BIGINT",
        "RENAME COLUMN region TO area",
        "ADD COLUMN region VARCHAR(9)",
        "DROP COLUMN size",
    ]) {
        follow(
            job,
            &format!("ALTER TABLE t {change}; DELETE FROM t WHERE id = {id}"),
        )?;
    }
    follow(job, "UPDATE t SET region = 'c' WHERE id = 11")?;
    ensure_finds(&table(job, "t"), "region = 'c'", &["11"])?;
    finish(job)?;
    write(job, "ALTER TABLE t ADD COLUMN _deleted INT")?;
    let advice = [
        "it has no column size, so it keeps the partitions",
        "keep the name _deleted",
    ];
    job.says("check", 0, &advice).map(drop)
}

fn a_value_with_no_partition_stops_its_table_alone(job: &mut LakeJob<'_>) -> Result<()> {
    let rule = json!({"match": ["*.t"], "partitionBy": ["truncate(10, n)", "day(at)"]});
    configure(job, json!({"tables": [rule]}));
    begin(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, at DATE); INSERT INTO t (id) VALUES (1)",
    )?;
    follow(
        job,
        "ALTER TABLE t ADD at_day INT; INSERT INTO t VALUES (2, -2147483640, NULL, 1)",
    )?;
    write(job, "INSERT INTO t (id, n) VALUES (3, -2147483641)")?;
    job.until_status("the table to stop", |status| {
        status
            .to_string()
            .contains("its partition would not fit the type")
    })?;
    Ok(())
}
