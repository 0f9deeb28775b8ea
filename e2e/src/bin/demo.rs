//! Walks a newcomer's path from MySQL to PostgreSQL under live writes: `init`, `run`, a kill, `run`
//! again and `verify`. It fails unless both sides are then equal.
//!
//! Standard output gets what the terminal showed, less its blank lines and the job's logs, and is
//! the README's session. The rest goes to standard error.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};
use tailrace_e2e::{
    job,
    mysql::{Flavor, GTIDS, MySql, SOURCE_GRANTS},
    postgres::{Postgres, Version},
    terminal::{INTERRUPT, Terminal},
    workload::{Writes, create_shop},
};
use tempfile::TempDir;

const ORDERS: u32 = 1_000_000;
const FILES: &str = "job.yaml job.secret.yaml";
/// A bar with so many full cells is well under way.
const FULL_CELLS: usize = 12;

/// The tables, and their columns other than times.
const TABLES: [(&str, &str); 4] = [
    ("customers", "id, email, balance"),
    ("history", "customer, amount"),
    ("items", "id, order_id, product"),
    ("orders", "id, customer, total, note"),
];

fn start_source() -> Result<MySql> {
    let source = MySql::source(Flavor::MySql84, &GTIDS)?;
    create_shop(&source, "shop", ORDERS)?;
    source.run(&format!(
        "CREATE USER demo IDENTIFIED BY 'secret'; GRANT {SOURCE_GRANTS} ON *.* TO demo; USE shop;
         CREATE TABLE items (id BIGINT PRIMARY KEY, order_id BIGINT, product VARCHAR(40));
         INSERT INTO items SELECT id, id, CONCAT('product ', id % 997) FROM orders;
         INSERT INTO items SELECT id + {ORDERS}, id, CONCAT('product ', id % 991) FROM orders;
         ANALYZE TABLE customers, history, items, orders"
    ))?;
    Ok(source)
}

fn tailrace(folder: &Path, arguments: &str) -> Result<Terminal> {
    println!("$ tailrace {arguments}");
    let mut command = Command::new(job::program());
    Terminal::start(command.args(arguments.split(' ')).current_dir(folder))
}

fn show(lines: &[String]) {
    for line in lines.iter().filter(|line| !line.is_empty()) {
        println!("{line}");
    }
}

fn show_end(mut terminal: Terminal) -> Result<()> {
    let status = terminal.wait()?;
    show(&terminal.screen());
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}

/// The summary and the bars, which are under the logs.
fn live_lines(terminal: &Terminal) -> Vec<String> {
    let is_summary =
        |line: &String| line.starts_with("snapshotting: ") || line.starts_with("streaming: ");
    let lines = terminal.screen().into_iter();
    lines.skip_while(|line| !is_summary(line)).collect()
}

fn is_streaming(lines: &[String]) -> bool {
    lines.iter().any(|line| line.starts_with("streaming: "))
}

/// If the snapshot ends before that, it returns the best that it saw.
fn catch_in_mid_snapshot(run: &mut Terminal) -> Result<Vec<String>> {
    let moving = |lines: &[String]| lines.iter().filter(|line| line.ends_with(" left")).count();
    let mut best: Vec<String> = Vec::new();
    run.until("the snapshot to be under way", |terminal| {
        let lines = live_lines(terminal);
        let is_far = |line: &String| line.matches('█').count() >= FULL_CELLS;
        let is_time = is_streaming(&lines) || (moving(&lines) > 0 && lines.iter().any(is_far));
        if moving(&lines) >= moving(&best) {
            best = lines;
        }
        ensure!(is_time, "it has only begun");
        Ok(())
    })?;
    Ok(best)
}

/// Each server counts a table's rows and sums their hashes, with no help from Tailrace.
fn compare(source: &MySql, sink: &Postgres) -> Result<()> {
    for (table, columns) in TABLES {
        let (source_time, sink_time) = match table {
            "orders" => (
                ", UNIX_TIMESTAMP(placed)",
                ", round(extract(epoch FROM placed), 3)",
            ),
            _ => ("", ""),
        };
        let wanted = source.value(&format!(
            "SELECT CONCAT(COUNT(*), ' rows, checksum ', SUM(CAST(CONV(LEFT(MD5(CONCAT_WS('|', \
             {columns}{source_time})), 8), 16, 10) AS UNSIGNED))) FROM shop.{table}"
        ))?;
        let found = sink.value(&format!(
            "SELECT concat(count(*), ' rows, checksum ', sum(('x' || left(md5(concat_ws('|', \
             {columns}{sink_time})), 8))::bit(32)::bigint)) FROM shop.{table}"
        ))?;
        ensure!(
            wanted == found,
            "{table} has {wanted} in the source, but {found} in the sink"
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    eprintln!("Starting MySQL, with a shop of {ORDERS} orders that takes writes, and PostgreSQL\n");
    let source = start_source()?;
    let postgres = Postgres::light(Version::V18, &[])?;
    postgres.run("CREATE ROLE demo LOGIN PASSWORD 'secret' IN ROLE app")?;
    let sink = postgres.database("warehouse", "")?;
    let writes = Writes::start(&source, "shop", ORDERS, None)?;
    let home = TempDir::new()?;
    let folder = home.path();

    let init = format!(
        "init mysql://demo:secret@{}:{}/shop postgres://demo:secret@{}:{}/warehouse",
        source.host, source.port, sink.host, sink.port
    );
    show_end(tailrace(folder, &init)?)?;

    let mut run = tailrace(folder, &format!("run {FILES}"))?;
    show(&catch_in_mid_snapshot(&mut run)?);
    drop(run);
    println!("# Killed with SIGKILL, while the shop takes writes. The same command resumes it:");
    writes.advance(300)?;

    let mut run = tailrace(folder, &format!("run {FILES}"))?;
    run.until_shown("streaming: ")?;
    writes.advance(1000)?;
    let streaming = run.until("the summary", |terminal| {
        let lines = live_lines(terminal);
        ensure!(is_streaming(&lines), "the job is not streaming");
        Ok(lines)
    })?;
    show(&streaming);
    let transactions = writes.stop()?;
    run.until("the sink to equal the source", |_| compare(&source, &sink))?;

    show_end(tailrace(folder, &format!("verify {FILES}"))?)?;
    run.type_keys(INTERRUPT)?;
    ensure!(run.wait()?.success(), "{}", run.screen().join("\n"));
    eprintln!(
        "\nAfter {transactions} transactions, both servers' own counts and checksums agree too."
    );
    Ok(())
}
