//! What only a sink with SQL can do or show: unique keys, keyless tables, constraints and columns.

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tailrace_e2e::{database, eventually};

use super::{
    pairing::{Pairing, SqlJob},
    tables::{self, CUSTOMERS, ORDERS},
};
use crate::shop::{restart_with, under_traffic};

fn swap_emails(a: u32, b: u32) -> String {
    format!(
        "UPDATE customers SET email = 'swapping' WHERE id = {a}; UPDATE customers SET email = \
         'c{a}@example.com' WHERE id = {b};
         UPDATE customers SET email = 'c{b}@example.com' WHERE id = {a};"
    )
}

fn stream(job: &mut SqlJob<'_>) -> Result<()> {
    job.start()?;
    job.mirror()?;
    job.settle()
}

fn follow(job: &mut SqlJob<'_>, change: &str) -> Result<()> {
    job.write(change)?;
    job.mirror().with_context(|| change.to_owned())?;
    job.settle()
}

pub fn unique_keys_and_keyless_rows_are_verified(pairing: &Pairing<'_>) -> Result<()> {
    let mut job = pairing.sql_job(&tables::all())?;
    job.says("check", 0, &["orders"])?;
    stream(&mut job)?;
    job.write(&format!(
        "BEGIN; {} UPDATE orders SET id = id + 10000 WHERE id < 100; DELETE FROM orders WHERE id \
         BETWEEN 200 AND 300;
         INSERT INTO orders VALUES (1, 1, -0.01, 'a''; DROP TABLE x; --', NULL); UPDATE history \
         SET amount = 5 WHERE customer = 1;
         DELETE FROM history WHERE remark IS NULL; DELETE FROM history WHERE ASCII(remark) = 65; \
         COMMIT;
         BEGIN; DELETE FROM customers; ROLLBACK",
        swap_emails(1, 2)
    ))?;
    job.mirror()?;
    job.says("verify", 0, &["the sink equals the source"])?;
    job.sink.within(
        &job.target,
        "UPDATE orders SET note = 'wrong' WHERE id = 500; DELETE FROM orders WHERE id = 501; \
         INSERT INTO history VALUES (9, 9, 'extra')",
    )?;
    job.says("verify", 1, &["3 key(s) differ", "500", "501", "extra"])?;
    job.operate(json!({"name": "mend", "recopy": ["*.*"]}))?;
    job.mirror()?;
    job.terminate()?;
    job.says("check", 0, &[])?;
    Ok(())
}

pub fn a_keyless_table_changes(pairing: &Pairing<'_>) -> Result<()> {
    let mut job = pairing.sql_job(&tables::all())?;
    stream(&mut job)?;
    for change in [
        "ALTER TABLE history ADD COLUMN due DATE DEFAULT '2030-01-02';
         UPDATE history SET amount = 2 WHERE customer = 1",
        // With no row after it, this arrives only by a look at PostgreSQL's catalogs. Between two
        // looks, a change of columns and a TRUNCATE could also be a rewrite.
        "ALTER TABLE history ADD COLUMN paid INT DEFAULT 3",
        "TRUNCATE TABLE history; INSERT INTO history VALUES (7, 7, 'after', NULL, NULL)",
    ] {
        follow(&mut job, change)?;
    }
    job.ensure_no_snapshot_repeated()?;
    job.says("verify", 0, &["the sink equals the source"])?;
    for change in [
        "CREATE TABLE kept (id INT PRIMARY KEY, n INT); INSERT INTO kept VALUES (1, 1)",
        "ALTER TABLE kept RENAME TO swapping; ALTER TABLE history RENAME TO kept;
         ALTER TABLE swapping RENAME TO history",
        "DROP TABLE kept; CREATE TABLE kept (code VARCHAR(5) PRIMARY KEY);
         INSERT INTO kept VALUES ('a')",
        "DROP TABLE customers",
    ] {
        follow(&mut job, change)?;
    }
    Ok(())
}

pub fn lenient_loses_nothing(pairing: &Pairing<'_>) -> Result<()> {
    let lenient = json!({"schemaChanges": {"policy": "Lenient"}});
    let mut job = pairing.sql_job(&tables::all())?.with(lenient);
    stream(&mut job)?;
    job.write(
        "ALTER TABLE orders ADD COLUMN flag INT; UPDATE orders SET flag = 1 WHERE id = 1; \
         TRUNCATE TABLE customers;
         ALTER TABLE orders DROP COLUMN customer; INSERT INTO orders (id, flag) VALUES (0, 2)",
    )?;
    let schema = job.target.clone();
    job.until_sink_has(
        &format!("SELECT id, customer, flag FROM {schema}.orders WHERE id < 3 ORDER BY id"),
        "0,\\N,2 1,2,1 2,3,\\N",
    )?;
    job.until_logged("TRUNCATE was withheld")?;
    job.until_sink_has(&format!("SELECT COUNT(*) FROM {schema}.customers"), "50")
}

/// A change that a person makes to a sink table while the job is down must not pass for the RENAME.
pub fn a_rename_is_told_from_a_manual_change(pairing: &Pairing<'_>) -> Result<()> {
    let mut job = pairing.sql_job(
        "CREATE TABLE a (id INT PRIMARY KEY, n INT); CREATE TABLE b LIKE a;
         INSERT INTO a VALUES (1, 1); INSERT INTO b VALUES (2, 2)",
    )?;
    stream(&mut job)?;
    let swap = "RENAME TABLE a TO aside, b TO a, aside TO b";
    let rounds = [
        ("control-recorded", "RENAME TABLE a TO old, b TO a"),
        ("control-applied", "RENAME TABLE a TO b, old TO a"),
        ("control-recorded", swap),
        ("control-applied", swap),
    ];
    for (round, (crash_point, rename)) in rounds.into_iter().enumerate() {
        job.terminate()?;
        job.write(&format!("{rename}; INSERT INTO a VALUES (1{round}, 0)"))?;
        job.start_with(&[("TAILRACE_CRASH_AT", crash_point)])?;
        ensure!(job.wait()? == 137, "{}", job.log());
        let index = format!("CREATE INDEX by_hand_{round} ON a (n)");
        job.sink.within(&job.target, &index)?;
        job.start()?;
        job.mirror()
            .with_context(|| format!("{rename}, at {crash_point}"))?;
        job.settle()?;
        // Only in a swap do the names leave it open whether the RENAME ran.
        if rename != swap {
            job.ensure_no_snapshot_repeated()?;
        }
    }
    Ok(())
}

pub fn a_rejected_row_pauses_its_table_alone(pairing: &Pairing<'_>) -> Result<()> {
    let mut job = pairing.sql_job(&tables::all())?;
    stream(&mut job)?;
    let (rule, schema) = (format!("rule_{}", job.target), job.target.clone());
    job.sink.within(
        &schema,
        &format!("ALTER TABLE orders ADD CONSTRAINT {rule} CHECK (note <> 'forbidden')"),
    )?;
    job.write(
        "UPDATE orders SET note = 'forbidden' WHERE id = 5; UPDATE customers SET balance = 1 \
         WHERE id = 1",
    )?;
    let status = job.until_status("the row's id", |status| {
        status.to_string().contains("errorId")
    })?;
    ensure!(
        status.to_string().contains(&rule)
            && !format!("{status}{}", job.log()).contains("forbidden"),
        "{status}"
    );
    job.until_sink_has(
        &format!("SELECT balance FROM {schema}.customers WHERE id = 1"),
        "1.00",
    )?;
    job.sink.within(
        &schema,
        &format!("ALTER TABLE orders DROP CONSTRAINT {rule}"),
    )?;
    job.mirror()
}

fn transaction(dice: &mut StdRng, number: u32) -> String {
    let [a, b] = [(); 2].map(|()| dice.random_range(1..=ORDERS));
    let (customer, fresh) = (dice.random_range(3..=CUSTOMERS), 10_000 + 2 * number);
    let rare = match number % 40 {
        5 => swap_emails(1, 2),
        15 => "UPDATE customers SET email = 'x' WHERE id = 2; UPDATE customers SET email = \
               'c1@example.com' WHERE id = 1;
               UPDATE customers SET email = 'c2@example.com' WHERE id = 2;"
            .into(),
        25 => format!("DELETE FROM history WHERE customer = {customer};"),
        _ => String::new(),
    };
    let ddl = match number % 120 {
        30 => "; ALTER TABLE orders ADD COLUMN flag INT NOT NULL DEFAULT 7",
        60 => "; ALTER TABLE orders RENAME COLUMN flag TO banner",
        90 => "; ALTER TABLE orders DROP COLUMN banner",
        _ => "",
    };
    format!(
        "BEGIN; UPDATE orders SET total = total + 1 WHERE id = {a}; UPDATE orders SET id = \
         {fresh} + 1 WHERE id = {b};
         INSERT INTO orders (id, customer) VALUES ({fresh}, {customer}); UPDATE customers SET \
         balance = balance + 1 WHERE id = {customer};
         INSERT INTO history VALUES ({customer}, 1, NULL); {rare} COMMIT{ddl}"
    )
}

/// The writes also swap unique values, change keys and alter a table.
pub fn keyless_rows_and_ddl_survive_crashes(pairing: &Pairing<'_>) -> Result<()> {
    let mut job = pairing.sql_job(&tables::all())?;
    job.spec["checkpoint"]["interval"] = "200ms".into();
    let source = job.source;
    let schema = job.schema.clone();
    let mut dice = StdRng::seed_from_u64(7);
    under_traffic(
        |number| source.within(&schema, &transaction(&mut dice, number)),
        |traffic| {
            for workers in [1, 3, 2, 5, 1, 2] {
                restart_with(&mut job, workers)?;
                traffic.advance_by(45)?;
            }
            Ok(())
        },
    )?;
    job.mirror()?;
    job.settle()?;
    job.terminate()?;
    // The sink is shared, so other jobs' branches come and go.
    eventually("no prepared transaction", || {
        ensure!(job.sink.prepared()? == 0, "some are left");
        Ok(())
    })?;
    database::ensure_same(&source.tables(&schema)?, &job.sink.tables(&schema)?)
}
