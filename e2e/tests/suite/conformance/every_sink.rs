//! What a sink of any form must do. These tests see it only as a `Server`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bson::doc;
use serde_json::json;
use tailrace_e2e::{
    eventually,
    mongodb::MongoDb,
    server::{self, Cells, Rows},
};

use super::{pairing::Pairing, tables};
use crate::shop::{Edit, Shop, ShopJob, kill_and_rescale, restart_with, stream};

/// A sink of events has no tables to verify.
fn verify(pairing: &Pairing<'_>, job: &ShopJob<'_>) -> Result<()> {
    if pairing.sink.takes_events() {
        job.says("verify", 2, &["nothing to verify"])?;
    } else {
        job.says("verify", 0, &["the sink equals the source"])?;
    }
    Ok(())
}

/// Then no DDL of these tests takes a new snapshot: the binlog shows it, and what was sent stands.
fn sends_events_from_mysql(pairing: &Pairing<'_>, job: &ShopJob<'_>) -> bool {
    pairing.sink.takes_events() && job.source.spec().0 == "mysql"
}

pub fn rows_and_keys_arrive_and_are_verified(pairing: &Pairing<'_>) -> Result<()> {
    let (shop, mut job) = pairing.open_shop()?;
    job.says("check", 0, &["orders"])?;
    stream(&mut job)?;
    let edits = [
        Edit::Count(1),
        Edit::Move(2, 9002),
        Edit::Move(3, 2),
        Edit::Remove(4),
        Edit::Add(9000),
        Edit::Count(2),
    ];
    shop.edit(&job.schema, &edits)?;
    pairing.catch_up(&mut job)?;
    verify(pairing, &job)?;
    if !pairing.sink.takes_events() {
        job.sink.spoil(&job.target, "orders", "500")?;
        job.says("verify", 1, &["1 key(s) differ", "500"])?;
        job.operate(json!({"name": "mend", "recopy": ["*.*"]}))?;
        pairing.catch_up(&mut job)?;
    }
    job.terminate()?;
    job.says("check", 0, &[])?;

    let mut removed = vec!["removed the checkpoints"];
    // An Iceberg table is its own ledger, and stays.
    if pairing.sink.has_ledger() && pairing.sink.title != "Iceberg" {
        removed.push("removed the ledger");
    }
    job.says("cleanup", 0, &removed)?;
    if pairing.sink.takes_events() {
        job.says("check", 0, &[])?;
    } else {
        job.says("run", 1, &["already has rows"])?;
    }
    Ok(())
}

pub fn columns_change(pairing: &Pairing<'_>) -> Result<()> {
    let source = pairing.sql_source()?;
    let (_, mut job) = pairing.open_shop()?;
    source.within(
        &job.schema,
        "ALTER TABLE orders ADD COLUMN customer INT NOT NULL DEFAULT 3;
         CREATE INDEX by_customer ON orders (customer)",
    )?;
    stream(&mut job)?;
    // An event says nothing of the rows that a schema change alone has changed.
    let touch = if pairing.sink.takes_events() {
        "; UPDATE orders SET n = n + 1"
    } else {
        ""
    };

    let widen_text = source.retype("orders", "remark", "VARCHAR(200)");
    for change in [
        "ALTER TABLE orders ADD COLUMN due INT; UPDATE orders SET due = 1 WHERE id = 2",
        "ALTER TABLE orders ADD COLUMN flag INT NOT NULL DEFAULT 7;
         UPDATE orders SET flag = 8 WHERE id = 1",
        "ALTER TABLE orders ADD COLUMN tag VARCHAR(10) DEFAULT 'it''s',
           ADD COLUMN price DECIMAL(6,2) DEFAULT 1.5",
        "ALTER TABLE orders RENAME COLUMN note TO remark;
         UPDATE orders SET remark = 'renamed' WHERE id = 2",
        &format!("{widen_text}; UPDATE orders SET remark = REPEAT('x', 200) WHERE id = 3"),
        "CREATE INDEX by_total ON orders (total); ALTER TABLE orders DROP COLUMN customer",
    ] {
        pairing.follow(&mut job, &format!("{change}{touch}"))?;
    }
    if pairing.sink.has_sql() {
        job.ensure_no_snapshot_repeated()?;
    }

    // These rewrite the table in some source, or change values with no row in the binlog or WAL.
    let widen_number = source.retype("orders", "n", "BIGINT");
    let round = source.retype("orders", "total", "DECIMAL(10,0)");
    for change in [
        round.as_str(),
        "ALTER TABLE orders DROP COLUMN price, ADD COLUMN price DECIMAL(6,2) DEFAULT 9",
        "ALTER TABLE orders RENAME COLUMN remark TO note; ALTER TABLE orders DROP COLUMN due",
        &format!("{widen_number}; UPDATE orders SET n = 5000000000 WHERE id = 1"),
    ] {
        pairing.follow(&mut job, &format!("{change}{touch}"))?;
    }
    verify(pairing, &job)?;
    if sends_events_from_mysql(pairing, &job) {
        job.terminate()?;
        job.ensure_no_snapshot_repeated()?;
    }
    Ok(())
}

pub fn tables_come_and_go(pairing: &Pairing<'_>) -> Result<()> {
    let (shop, mut job) = pairing.open_shop()?;
    stream(&mut job)?;
    match &shop {
        Shop::Sql(_) => change_tables(pairing, &mut job)?,
        Shop::Documents(source) => change_collections(pairing, source, &mut job)?,
    }
    verify(pairing, &job)
}

fn change_tables(pairing: &Pairing<'_>, job: &mut ShopJob<'_>) -> Result<()> {
    pairing.follow(
        job,
        "CREATE TABLE spare (code VARCHAR(5), part INT, PRIMARY KEY (code, part));
         INSERT INTO spare VALUES ('a:', 1), ('A', 1)",
    )?;
    let truncate = "TRUNCATE TABLE orders; INSERT INTO orders (id, n) VALUES (1, 1)";
    if pairing.sink.takes_events() {
        pairing.sql_source()?.within(&job.schema, truncate)?;
        job.until_logged("TRUNCATE was withheld")?;
        if sends_events_from_mysql(pairing, job) {
            job.terminate()?;
            job.ensure_no_snapshot_repeated()?;
        }
        return Ok(());
    }
    for change in [
        truncate,
        "ALTER TABLE spare RENAME TO kept; INSERT INTO kept VALUES ('b', 2)",
        "ALTER TABLE kept RENAME TO swapping; ALTER TABLE orders RENAME TO kept;
         ALTER TABLE swapping RENAME TO orders",
        "DROP TABLE kept; CREATE TABLE kept (code VARCHAR(5) PRIMARY KEY);
         INSERT INTO kept VALUES ('a')",
        "DROP TABLE orders",
    ] {
        pairing.follow(job, change)?;
    }
    Ok(())
}

fn change_collections(
    pairing: &Pairing<'_>,
    source: &MongoDb,
    job: &mut ShopJob<'_>,
) -> Result<()> {
    let schema = job.schema.clone();
    source.run(
        &schema,
        doc! {"insert": "spare", "documents": [{"_id": "a"}]},
    )?;
    pairing.catch_up(job).context("a new collection")?;
    if pairing.sink.takes_events() {
        source.run(&schema, doc! {"drop": "spare"})?;
        return job.until_logged("DROP TABLE was withheld");
    }
    let rename = doc! {
        "renameCollection": format!("{schema}.spare"),
        "to": format!("{schema}.orders"),
        "dropTarget": true,
    };
    source.run("admin", rename)?;
    pairing.catch_up(job).context("a rename")
}

/// What a query of the source gives, under the names of the sink's columns.
fn named_rows(pairing: &Pairing<'_>, query: &str, names: &[&str]) -> Result<Vec<Cells>> {
    let rows = pairing.sql_source()?.rows(query)?;
    ensure!(!rows.is_empty(), "{query} gives no rows");
    let mut named = Vec::new();
    for row in rows {
        let mut cells = Cells::new();
        for (&name, cell) in names.iter().zip(row) {
            if cell != "\\N" {
                cells.insert(name.to_owned(), cell);
            }
        }
        named.push(cells);
    }
    Ok(named)
}

/// Waits until the sink has what the source's own SQL makes of the two transforms. Of `orders`,
/// `origin` and these columns are compared.
fn until_transformed(pairing: &Pairing<'_>, job: &mut ShopJob<'_>, columns: &[&str]) -> Result<()> {
    let schema = job.schema.clone();
    let customers =
        format!("SELECT id, md5(email), balance * 2 FROM {schema}.customers WHERE balance >= 0");
    let orders = format!(
        "SELECT 'ORDERS', {} FROM {schema}.orders WHERE customer <> 7 AND total < 2000",
        columns.join(", ")
    );
    let mut compared = vec!["origin"];
    compared.extend_from_slice(columns);
    let mut wanted = Rows::new();
    wanted.insert(
        "customers".into(),
        named_rows(pairing, &customers, &["number", "email", "twice"])?,
    );
    wanted.insert("orders".into(), named_rows(pairing, &orders, &compared)?);
    job.until("the transformed rows", |job| {
        let mut found = job.sink.contents(&job.target)?;
        for row in found.get_mut("orders").context("no orders")? {
            row.retain(|name, _| compared.contains(&name.as_str()));
        }
        server::ensure_same(&wanted, &found)
    })?;
    job.settle()
}

pub fn transforms_follow_rows_and_columns(pairing: &Pairing<'_>) -> Result<()> {
    let source = pairing.sql_source()?;
    let job = pairing.job(&tables::keyed())?;
    let schema = job.schema.clone();
    let mut job = job.with(json!({"transforms": [
        {
            "match": [format!("{schema}.customers")],
            "select": "id AS number, md5(email) AS email, balance * 2 AS twice",
            "where": "balance >= 0",
        },
        {
            "match": [format!("{schema}.orders")],
            "select": "*, upper(source_table()) AS origin",
            "where": "customer <> 7 AND total < 2000",
        },
    ]}));
    job.start()?;
    until_transformed(pairing, &mut job, &["id", "total", "note"])?;
    source.within(
        &schema,
        "UPDATE customers SET balance = -1 WHERE id < 5;
         UPDATE customers SET balance = 1.5, email = 'back' WHERE id = 2;
         UPDATE orders SET customer = 7 WHERE id < 20;
         UPDATE orders SET customer = 8 WHERE id IN (56, 106);
         UPDATE orders SET id = 9000, total = 1 WHERE id = 2500;
         UPDATE orders SET total = NULL WHERE id = 30; DELETE FROM orders WHERE id IN (6, 31)",
    )?;
    until_transformed(pairing, &mut job, &["id", "total", "note"])?;

    source.within(
        &schema,
        "ALTER TABLE orders ADD COLUMN flag INT DEFAULT 3;
         ALTER TABLE orders RENAME COLUMN note TO remark;
         ALTER TABLE customers ADD COLUMN secret INT;
         UPDATE customers SET secret = 1, balance = 4 WHERE id = 9",
    )?;
    if pairing.sink.takes_events() {
        // An event says nothing of the rows that a schema change alone has changed.
        source.within(&schema, "UPDATE orders SET placed = '2024-03-01'")?;
    }
    let columns = ["id", "total", "remark", "flag"];
    until_transformed(pairing, &mut job, &columns)?;
    if pairing.sink.has_sql() {
        // A column with only NULL does not show in the rows.
        let found = pairing.sql_sink()?.tables(&job.target)?;
        let (names, _) = &found["customers"];
        ensure!(*names == ["email", "number", "twice"], "{names:?}");
        job.ensure_no_snapshot_repeated()?;
    }
    verify(pairing, &job)?;

    if !pairing.sink.takes_events() {
        // Rounding moves a row across the filter, with no row in the binlog or WAL.
        let round = source.retype("orders", "total", "DECIMAL(10,0)");
        let change = format!("UPDATE orders SET total = 1999.75 WHERE id = 40; {round}");
        source.within(&schema, &change)?;
        until_transformed(pairing, &mut job, &columns)?;
    }
    source.within(
        &schema,
        "ALTER TABLE customers RENAME COLUMN email TO address",
    )?;
    let status = job.until_status("the table to stop", |status| {
        status.to_string().contains("spec.transforms[0]")
    })?;
    ensure!(status.to_string().contains("email"), "{status}");
    Ok(())
}

pub fn crashes_and_rescaling(pairing: &Pairing<'_>) -> Result<()> {
    let (shop, mut job) = pairing.open_shop()?;
    kill_and_rescale(&shop, &mut job, |_| Ok(()))?;
    // The job has stopped, so this waits only for the sink's reader.
    let wanted = job.source.contents(&job.schema)?;
    eventually("the stopped job's rows", || {
        server::ensure_same(&wanted, &job.sink.contents(&job.target)?)
    })?;
    restart_with(&mut job, 2)?;
    job.catch_up()?;
    job.terminate()
}

/// The `n` of the first order, as the sink has it.
fn first_count(job: &ShopJob<'_>) -> Result<u32> {
    let rows = job.sink.contents(&job.target)?;
    let orders = rows.get("orders").context("no orders")?;
    let first = orders.iter().find(|row| row["id"] == "1");
    Ok(first.context("no first order")?["n"].parse()?)
}

/// The first process reads slowly and checkpoints seldom, so it goes on writing old values after it
/// is replaced.
pub fn a_replaced_job_overwrites_nothing(pairing: &Pairing<'_>) -> Result<()> {
    let (shop, mut job) = pairing.open_shop()?;
    stream(&mut job)?;
    job.terminate()?;
    for _ in 0..150 {
        shop.edit(&job.schema, &[Edit::Count(1)])?;
    }
    let usual = job.spec.clone();
    let server_id = 7_000_000 + u32::from(rand::random::<u16>());
    job = job.with(json!({
        "limits": {"sourceRowsPerSecond": 2},
        "checkpoint": {"interval": "1h"},
        "source": {"mysql": {"serverId": server_id}},
    }));
    if pairing.sink.has_sql() {
        // Its sessions will be ended. It has the same owner as its successor, so a retry would take
        // the job back.
        job = job.with(json!({"restart": {"attempts": 0}}));
    }
    job.start()?;
    job.until("the slow process to write", |job| {
        ensure!(first_count(job)? > 3, "it has not");
        Ok(())
    })?;
    let _slow = job.detach();

    job.spec = usual;
    job.start()?;
    job.catch_up()?;
    job.terminate()?;
    std::thread::sleep(Duration::from_secs(2));
    ensure!(
        first_count(&job)? == 150,
        "the replaced process wrote over its successor:\n{}",
        job.log()
    );
    Ok(())
}
