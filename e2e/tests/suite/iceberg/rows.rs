//! Rows that are hard to find again: with no key, with values that the log leaves out, from
//! several tables, or in partitions.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    iceberg::{
        Reader,
        Storage::{Catalog, Folder},
    },
    server::{Rows, cells},
};

use super::{
    LakeJob, MYSQL, POSTGRES, begin, configure, finish, follow, lake_test, table, until_equal,
    until_read, write,
};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, equal_rows_with_no_key_are_counted,
        Sample: [(MYSQL, Folder, 3)],
        Full: [(MYSQL, Catalog, 2)],
    );
    lake_test!(suite, unchanged_toast_values_stay,
        Sample: [(POSTGRES, Folder, 2)],
        Full: [(POSTGRES, Catalog, 3)],
    );
    lake_test!(suite, transformed_shards_share_a_table,
        Sample: [(MYSQL, Folder, 2)],
        Full: [(POSTGRES, Catalog, 3)],
    );
    lake_test!(suite, tables_get_their_partitions_and_properties,
        Sample: [(MYSQL, Catalog, 2), (POSTGRES, Folder, 3)],
        Full: [(MYSQL, Folder, 2), (POSTGRES, Catalog, 3)],
    );
}

fn equal_rows_with_no_key_are_counted(job: &mut LakeJob<'_>) -> Result<()> {
    begin(
        job,
        "CREATE TABLE heap (n INT, word VARCHAR(9));
         INSERT INTO heap VALUES (1, 'a'), (1, 'a'), (1, 'a'), (1, 'A'), (1, 'a '), (NULL, NULL),
           (NULL, NULL), (NULL, '')",
    )?;
    for change in [
        "DELETE FROM heap WHERE BINARY word = 'a' LIMIT 1",
        "UPDATE heap SET n = 2 WHERE word IS NULL LIMIT 1",
        "BEGIN; INSERT INTO heap VALUES (1, 'a'), (1, 'a');
         DELETE FROM heap WHERE BINARY word = 'a' LIMIT 3; COMMIT",
        "BEGIN; DELETE FROM heap WHERE BINARY word = 'A';
         INSERT INTO heap VALUES (1, 'A'), (1, 'A'); COMMIT",
        "ALTER TABLE heap ADD COLUMN flag INT DEFAULT 7",
        "DELETE FROM heap WHERE BINARY word = 'A' LIMIT 1",
        "TRUNCATE heap; INSERT INTO heap VALUES (1, 'a', 1), (1, 'a', 1)",
    ] {
        follow(job, change)?;
    }
    finish(job)
}

fn unchanged_toast_values_stay(job: &mut LakeJob<'_>) -> Result<()> {
    begin(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, body TEXT STORAGE EXTERNAL);
         INSERT INTO t SELECT id, 0, repeat(md5(id::text), 300) FROM generate_series(1, 12) id",
    )?;
    for change in [
        "UPDATE t SET n = 1 WHERE id < 3",
        // Enough keys that some move to another lane.
        "UPDATE t SET id = id + 100 WHERE id > 4",
        "UPDATE t SET id = 0 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2;
         UPDATE t SET id = 2 WHERE id = 0",
        // The value has not been committed yet.
        "INSERT INTO t VALUES (20, 0, repeat('new', 3000)); UPDATE t SET n = 2 WHERE id = 20;
         UPDATE t SET id = 21 WHERE id = 20; UPDATE t SET n = 3 WHERE id = 21",
        "UPDATE t SET body = repeat('other', 2000) WHERE id = 3; UPDATE t SET n = 4 WHERE id = 3",
    ] {
        follow(job, change)?;
    }
    job.kill();
    write(job, "UPDATE t SET id = id + 1000; UPDATE t SET n = n + 1")?;
    job.spec["workers"] = 3.into();
    job.start()?;
    until_equal(job)?;
    finish(job)
}

fn transformed_shards_share_a_table(job: &mut LakeJob<'_>) -> Result<()> {
    write(
        job,
        "CREATE TABLE t_1 (id INT PRIMARY KEY, v INT, hidden INT);
         CREATE TABLE t_2 (id INT PRIMARY KEY, v INT, hidden INT);
         INSERT INTO t_1 VALUES (1, 1, 0), (3, -3, 0); INSERT INTO t_2 VALUES (2, 2, 0), (4, 4, 0)",
    )?;
    job.spec["routes"] = json!([{"match": ["*.t_?"], "table": "t", "shared": true}]);
    job.spec["transforms"] = json!([
        {"match": ["*.t_?"], "select": "id, v, source_table() AS shard", "where": "v > 0"},
    ]);
    let shared = |rows: [(u32, u32, &str); 3]| {
        let row = |(id, v, shard)| cells(&json!({"id": id, "v": v, "shard": shard}));
        Rows::from([("t".to_owned(), rows.map(row).to_vec())])
    };
    job.start()?;
    until_read(job, &shared([(1, 1, "t_1"), (2, 2, "t_2"), (4, 4, "t_2")]))?;
    job.settle()?;
    write(
        job,
        "UPDATE t_1 SET v = -v; UPDATE t_2 SET v = 20 WHERE id = 2;
         UPDATE t_2 SET id = 6 WHERE id = 4",
    )?;
    until_read(job, &shared([(3, 3, "t_1"), (2, 20, "t_2"), (6, 4, "t_2")]))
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
    // A row in the wrong partition is missed only by a reader that skips the others.
    for (table, condition, wanted) in [
        (&orders, "id = 7", vec!["7"]),
        (&orders, "id = 1", vec!["1"]),
        (&orders, "placed >= '2024-03-01'", vec!["1", "4"]),
        (&orders, "placed = '1969-12-31'", vec!["3"]),
        (&shops, "region = 'a/b c'", vec!["-1", "13"]),
        (&shops, "region IS NULL", vec!["15"]),
        (&shops, "id = -1", vec!["-1"]),
    ] {
        for reader in Reader::ALL {
            let rows = table.rows_where(reader, condition)?;
            let mut found: Vec<_> = rows.iter().map(|row| row["id"].as_str()).collect();
            found.sort_unstable();
            ensure!(
                found == wanted,
                "{reader:?} finds {found:?} for {condition}"
            );
        }
    }
    Ok(())
}
