//! Backlogs on schemas that applications really have, beside MySQL's own replica.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{job::Job, workload::numbers};

use crate::{
    backlog,
    meter::{self, Usage},
    report::{self, Chart},
    rig::{Rig, SCHEMA},
};

const CUSTOMERS: u32 = 100_000;
const ORDERS: u32 = 200_000;
const SKUS: u32 = 20_000;
const TRANSACTIONS: u32 = 50_000;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// Binary collations, no second unique key, no foreign key, and a key on every table.
    Plain,
    /// The same rows and as many indexes, as an ORM makes them: collated text keys, second unique
    /// keys, cascading foreign keys and a log with no key.
    Orm,
    /// Plain, but every transaction also updates one and the same row.
    HotRow,
}

impl Shape {
    const ALL: [Self; 3] = [Self::Plain, Self::Orm, Self::HotRow];

    fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Orm => "orm",
            Self::HotRow => "hot row",
        }
    }

    fn tables(self) -> String {
        let is_orm = self == Self::Orm;
        let (collation, unique, log_key) = if is_orm {
            ("utf8mb4_0900_ai_ci", "UNIQUE KEY", "")
        } else {
            ("utf8mb4_0900_bin", "KEY", "PRIMARY KEY")
        };
        let child = |column: &str, parent: &str| {
            if is_orm {
                format!("FOREIGN KEY ({column}) REFERENCES {parent} (id) ON DELETE CASCADE")
            } else {
                format!("KEY ({column})")
            }
        };
        format!(
            "ALTER DATABASE {SCHEMA} COLLATE {collation}; USE {SCHEMA};
             CREATE TABLE customers (id VARCHAR(36) PRIMARY KEY, email VARCHAR(80) NOT NULL,
               name VARCHAR(80), spent BIGINT, {unique} (email));
             CREATE TABLE orders (id BIGINT PRIMARY KEY, number VARCHAR(20) NOT NULL,
               customer_id VARCHAR(36), cents BIGINT, paid INT, note VARCHAR(200), {unique} (number),
               {});
             CREATE TABLE items (id BIGINT PRIMARY KEY, order_id BIGINT, sku VARCHAR(20),
               cents BIGINT, {});
             CREATE TABLE stock (sku VARCHAR(20) PRIMARY KEY, left_over BIGINT);
             CREATE TABLE audit (n BIGINT {log_key}, what VARCHAR(40));
             CREATE TABLE till (id INT PRIMARY KEY, trades BIGINT)",
            child("customer_id", "customers"),
            child("order_id", "orders"),
        )
    }

    /// Of ten transactions, six place an order and three pay one. The tenth changes an email or
    /// deletes an order.
    fn procedure(self) -> String {
        let customer = format!("MD5(1 + CRC32(i) % {CUSTOMERS})");
        let delete_items = match self {
            Self::Orm => "",
            Self::Plain | Self::HotRow => "DELETE FROM items WHERE order_id = @old;",
        };
        let count_trade = match self {
            Self::HotRow => "UPDATE till SET trades = trades + 1;",
            Self::Plain | Self::Orm => "",
        };
        format!(
            "CREATE PROCEDURE {SCHEMA}.trade(i BIGINT, last BIGINT) WHILE i <= last DO
               START TRANSACTION;
               SET @old = 1 + CRC32(CONCAT('o', i)) % {ORDERS}, @new = {ORDERS} + i;
               IF i % 10 < 6 THEN
                 INSERT INTO orders VALUES (@new, CONCAT('SO-', @new), {customer}, 300, 0, SHA2(i, 384));
                 INSERT INTO items VALUES (3 * @new, @new, 'SKU-1', 100),
                   (3 * @new + 1, @new, 'SKU-2', 100), (3 * @new + 2, @new, 'SKU-3', 100);
                 UPDATE stock SET left_over = left_over - 1
                   WHERE sku = CONCAT('SKU-', 1 + CRC32(CONCAT('s', i)) % {SKUS});
                 UPDATE customers SET spent = spent + 300 WHERE id = {customer};
               ELSEIF i % 10 < 9 THEN
                 UPDATE orders SET paid = paid + 1 WHERE id = @old;
               ELSEIF i % 20 = 9 THEN
                 UPDATE customers SET email = CONCAT('Moved', i, '@example.org') WHERE id = {customer};
               ELSE
                 {delete_items} DELETE FROM orders WHERE id = @old;
               END IF;
               INSERT INTO audit VALUES (i, 'trade'); {count_trade}
               COMMIT;
               SET i = i + 1;
             END WHILE"
        )
    }
}

fn rows() -> String {
    format!(
        "USE {SCHEMA};
         INSERT INTO customers SELECT MD5(n), CONCAT('Person', n, '@example.org'), CONCAT('Zoë ', n),
           0 FROM {};
         INSERT INTO orders SELECT n, CONCAT('SO-', n), MD5(1 + CRC32(n) % {CUSTOMERS}), 300, 0,
           SHA2(n, 384) FROM {};
         INSERT INTO items SELECT n + 2, (n + 2) DIV 3, CONCAT('SKU-', 1 + n % {SKUS}), 100 FROM {};
         INSERT INTO stock SELECT CONCAT('SKU-', n), 1000000 FROM {};
         INSERT INTO till VALUES (1, 0)",
        numbers(CUSTOMERS),
        numbers(ORDERS),
        numbers(3 * ORDERS),
        numbers(SKUS)
    )
}

/// One schema on servers of its own, with a job for each program, and what each run took.
struct Contest<'a> {
    shape: Shape,
    rig: &'a Rig,
    jobs: Vec<(Job<'a>, Vec<Usage>)>,
}

impl<'a> Contest<'a> {
    fn new(shape: Shape, rig: &'a Rig, programs: &[&Path]) -> Result<Self> {
        rig.source.run(&shape.tables())?;
        rig.source.run(&rows())?;
        rig.source.run(&shape.procedure())?;
        rig.source
            .run("SET GLOBAL sync_binlog = 0, GLOBAL innodb_flush_log_at_trx_commit = 0")?;
        rig.sink.run("SET GLOBAL local_infile = ON")?;
        let mut jobs = Vec::new();
        for program in programs {
            let startup = json!({"source": {"startup": {"mode": "SnapshotOnly"}}});
            let mut job = rig.job()?.with(startup);
            job.program = program.into();
            meter::to_end(&mut job)?;
            jobs.push((job, Vec::new()));
        }
        Ok(Self { shape, rig, jobs })
    }

    /// In a new binlog file, or the source would search through all earlier backlogs for its start.
    fn write_backlog(&self, number: u32) -> Result<()> {
        let (first, last) = (number * TRANSACTIONS + 1, (number + 1) * TRANSACTIONS);
        self.rig.source.run(&format!(
            "FLUSH BINARY LOGS; CALL {SCHEMA}.trade({first}, {last})"
        ))
    }

    /// Each program catches up on one more backlog.
    fn run(&mut self, number: u32) -> Result<()> {
        let rig = self.rig;
        self.write_backlog(number)?;
        let count = self.jobs.len();
        for turn in 0..count {
            let (job, usages) = &mut self.jobs[(turn + number as usize) % count];
            backlog::stop_now(rig, job)?;
            ensure!(
                rig.check(&job.target).is_err(),
                "there is nothing to catch up on"
            );
            rig.rest()?;
            usages.push(meter::to_end(job)?);
            rig.check(&job.target)?;
        }
        Ok(())
    }

    /// It begins with the first job's tables, and gets one more backlog.
    fn run_replica(&self, number: u32) -> Result<Usage> {
        let (rig, target) = (self.rig, &self.jobs[0].0.target);
        let moves = ["customers", "orders", "items", "stock", "audit", "till"]
            .map(|table| format!("{target}.{table} TO {SCHEMA}.{table}"));
        rig.sink.run(&format!(
            "CREATE DATABASE {SCHEMA}; RENAME TABLE {}",
            moves.join(", ")
        ))?;
        rig.follow_as_replica(&rig.position()?)?;
        self.write_backlog(number)?;
        rig.rest()?;
        let usage = meter::time(|| rig.replicate())?;
        rig.check(SCHEMA)?;
        Ok(usage)
    }
}

/// `other` is another build, which then takes turns with this one.
pub fn run(runs: usize, other: Option<&Path>, chart: &mut Chart) -> Result<()> {
    let ours = tailrace_e2e::job::program();
    let programs: Vec<_> = [ours.as_path()].into_iter().chain(other).collect();
    let rigs = [Rig::empty()?, Rig::empty()?, Rig::empty()?];
    let mut contests = Vec::new();
    for (shape, rig) in Shape::ALL.into_iter().zip(&rigs) {
        contests.push(Contest::new(shape, rig, &programs)?);
    }
    for number in 0..runs as u32 {
        for contest in &mut contests {
            contest.run(number)?;
        }
    }

    let mut replicas = Vec::new();
    for contest in &contests {
        replicas.push(contest.run_replica(runs as u32)?);
    }
    chart.begin("Catch up on a shop's 50,000 transactions");
    let mut typical = Vec::new();
    for (contest, replica) in contests.iter().zip(replicas) {
        let name = contest.shape.name();
        let ours = chart.add(&format!("Tailrace, {name}"), &contest.jobs[0].1);
        chart.add(&format!("MySQL replica, {name}"), &[replica]);
        let speed = replica.seconds / ours.seconds;
        report::at_least(
            &format!("{name}: speed over the replica's"),
            speed,
            "times",
            4.0,
        );
        report::figure(&format!("{name}: CPU"), ours.cpu_seconds, "s");
        report::at_most(&format!("{name}: peak memory"), ours.peak_mib, "MiB", 96.0);
        if let Some((_, theirs)) = contest.jobs.get(1) {
            let ratio = ours.seconds / meter::typical(theirs).seconds;
            report::at_most(
                &format!("{name}: time over the other build's"),
                ratio,
                "times",
                1.0,
            );
        }
        typical.push(ours.seconds);
    }
    report::at_most(
        "orm: time over plain",
        typical[1] / typical[0],
        "times",
        1.3,
    );
    report::figure("hot row: time over plain", typical[2] / typical[0], "times");
    Ok(())
}
