//! What `run` and `verify` show of their progress, at a terminal and into a pipe.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    job::Job,
    mysql::MySql,
    server::Server,
    terminal::{COLUMNS, INTERRUPT, Terminal},
    workload::numbers,
};

use crate::{Lab, Suite, tests};

const TABLES: [&str; 2] = ["apples", "pears"];
const BAR: [char; 2] = ['█', '░'];

pub fn add(suite: &mut Suite) {
    tests!(suite: each_table_has_a_bar_that_advances, a_pipe_gets_plain_lines);
    tests!(suite, Full: a_terminal_gets_only_what_it_has_asked_for);
}

/// The throttle makes each table take five seconds, however fast the machine is.
fn slow_job<'a, K: Server>(lab: &Lab, source: &'a MySql, sink: &'a K) -> Result<Job<'a, MySql, K>> {
    let schema = lab.schema();
    source.run(&format!("CREATE DATABASE {schema}"))?;
    for table in TABLES {
        source.run(&format!(
            "USE {schema}; CREATE TABLE {table} (id INT PRIMARY KEY, pad CHAR(99)) SELECT n id, \
             REPEAT('x', 99) pad FROM {}; ANALYZE TABLE {table}",
            numbers(5000)
        ))?;
    }
    let job = Job::new(source, sink, &schema)?;
    Ok(job.with(json!({"limits": {"sourceRowsPerSecond": 1000}})))
}

fn command(job: &Job, arguments: &str) -> Result<Command> {
    let mut command = Command::new(&job.program);
    command
        .args(arguments.split(' '))
        .arg(job.manifest()?)
        .current_dir(job.folder.path());
    Ok(command)
}

/// The filled cells and the rows of each of the table's bars that had a rate and the time left.
fn bars(transcript: &str, table: &str) -> Vec<(usize, u64)> {
    let mut bars = Vec::new();
    for rest in transcript.split(table).skip(1) {
        // A bar's line has no line feed: it fills the terminal's width.
        let width = usize::from(COLUMNS) - table.len();
        let line: String = rest.chars().take(width).collect();
        let words: Vec<_> = line.split_whitespace().collect();
        if let [bar, rows, "of", _, "rows,", _, "rows/s,", _, "left", ..] = words[..]
            && bar.starts_with(BAR)
            && let Ok(rows) = rows.replace(',', "").parse::<u64>()
        {
            bars.push((bar.matches(BAR[0]).count(), rows));
        }
    }
    bars
}

fn ensure_bars_advanced_and_went(terminal: &Terminal, schema: &str) -> Result<()> {
    let transcript = terminal.transcript();
    for table in TABLES {
        let bars = bars(&transcript, &format!("{schema}.{table}"));
        let rises = |pair: &[(usize, u64)]| pair[0].0 < pair[1].0 && pair[0].1 < pair[1].1;
        ensure!(
            bars.windows(2).any(rises),
            "{table} had the bars {bars:?}:\n{transcript}"
        );
    }
    let screen = terminal.screen().join("\n");
    ensure!(!screen.contains(BAR), "a bar is left:\n{screen}");
    Ok(())
}

fn each_table_has_a_bar_that_advances(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.server("sink")?);
    let job = slow_job(lab, &source, &*sink)?;
    let mut run = Terminal::start(&mut command(&job, "run")?)?;
    run.until_shown("streaming: ")?;

    let mut verify = Terminal::start(&mut command(&job, "verify")?)?;
    ensure!(verify.wait()?.success(), "{}", verify.transcript());
    ensure_bars_advanced_and_went(&verify, &job.schema)?;
    let screen = verify.screen().join("\n");
    ensure!(
        screen.ends_with("compared 10000 row(s) in 2 table(s): the sink equals the source"),
        "{screen}"
    );

    run.type_keys(INTERRUPT)?;
    ensure!(run.wait()?.success(), "{}", run.transcript());
    ensure_bars_advanced_and_went(&run, &job.schema)?;
    // The bars have erased no log line.
    let screen = run.screen().join("\n");
    for table in TABLES {
        let logged = format!("snapshotted {}.{table}", job.schema);
        ensure!(screen.contains(&logged), "{screen}");
    }
    job.ensure_equal()
}

fn ensure_plain_lines(output: &str, verb: &str, schema: &str) -> Result<()> {
    ensure!(
        !output.contains(['\x1b', '\r']) && !output.contains(BAR),
        "{output:?}"
    );
    for table in TABLES {
        let start = format!("{verb} {schema}.{table}: ");
        let is_progress = |line: &str| line.contains(&start) && line.contains(" rows/s");
        ensure!(output.lines().any(is_progress), "{output}");
    }
    Ok(())
}

/// Servers of two kinds share no checksum, so here `verify` reads the rows.
fn a_pipe_gets_plain_lines(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.postgres("pg-sink-18")?);
    let mut job = slow_job(lab, &source, &*sink)?;
    job.start_with(&[("TERM", "xterm")])?;
    job.until_logged(" streaming: ")?;
    ensure_plain_lines(&job.log(), "snapshotting", &job.schema)?;
    let said = job.says("verify", 0, &["the sink equals the source"])?;
    ensure_plain_lines(&said, "verifying", &job.schema)
}

fn a_terminal_gets_only_what_it_has_asked_for(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.server("sink")?);
    let job = slow_job(lab, &source, &*sink)?;
    let mut dumb = Terminal::start(command(&job, "run")?.env("TERM", "dumb"))?;
    dumb.until_shown(" streaming: ")?;
    dumb.type_keys(INTERRUPT)?;
    ensure!(dumb.wait()?.success(), "{}", dumb.transcript());
    let output = dumb.raw().replace("\r\n", "\n");
    ensure_plain_lines(&output, "snapshotting", &job.schema)?;

    let mut colourless = Terminal::start(command(&job, "run")?.env("NO_COLOR", "1"))?;
    colourless.until_shown("streaming: ")?;
    let output = colourless.raw();
    ensure!(
        output.contains("INFO") && !output.contains("\x1b[0m"),
        "{output:?}"
    );
    drop(colourless);

    let mut json = Terminal::start(&mut command(&job, "run --log-format json")?)?;
    json.until_shown("streaming: ")?;
    let output = json.raw();
    for line in output.split_inclusive('\n') {
        let is_whole = line.ends_with('\n');
        ensure!(
            !is_whole || serde_json::from_str::<Value>(line).is_ok(),
            "{line:?}"
        );
    }
    Ok(())
}
