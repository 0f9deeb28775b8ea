//! `tailrace init`: from two servers' URLs to a job that has been checked.

mod connect;
mod destination;
mod loaded;
mod questions;
mod report;

use std::{collections::BTreeSet, path::PathBuf};

use tailrace_core::fault::{Fault, Reason, Result, Side};
use tailrace_engine::check::{self, Checked};
use tailrace_import::urls::{Draft, Product};

use self::{destination::Destination, questions::Audience, report::note};
use crate::command::{files::bad_input, output::print};

/// The arguments of `tailrace init`. It has no `Debug`, as URLs hold passwords.
#[derive(clap::Args)]
pub struct Options {
    /// Such as mysql://user:password@host:3306/shop; also postgres://, mongodb:// and JDBC's forms.
    /// At a terminal, what is left out is asked for.
    #[arg(
        value_name = "SOURCE_URL",
        env = "TAILRACE_SOURCE_URL",
        hide_env_values = true
    )]
    source: Option<String>,
    /// Such as postgres://user:password@host:5432/warehouse; also mysql://, kafka://, clickhouse://,
    /// elasticsearch://, redis://, hbase://, iceberg+file://, iceberg+s3:// and iceberg+https://.
    #[arg(
        value_name = "SINK_URL",
        env = "TAILRACE_SINK_URL",
        hide_env_values = true
    )]
    sink: Option<String>,
    // Taken here because clap's refusal would quote them, with any password.
    #[arg(hide = true)]
    surplus: Vec<String>,
    /// Tables to capture, such as orders, 'shop.*' or '!log_*'; it may be repeated. By default all
    /// in the source's database.
    #[arg(long = "table", short = 't', value_name = "PATTERN")]
    tables: Vec<String>,
    /// The job's name. By default that of the source's database.
    #[arg(long)]
    name: Option<String>,
    /// The job's file. Its passwords go in another beside it, such as job.secret.yaml.
    #[arg(long, short = 'o', value_name = "FILE", default_value = "job.yaml")]
    output: PathBuf,
    /// Replace those files if they hold something else.
    #[arg(long)]
    force: bool,
}

pub async fn run(options: Options) -> Result<()> {
    if !options.surplus.is_empty() {
        return Err(bad_input(
            "init takes two URLs; put each in quotes, and give tables with --table",
        ));
    }
    let destination = Destination::new(options.output, options.force)?;
    let audience = Audience::detect();
    if audience == Audience::Person && options.sink.is_none() {
        destination.warn_if_taken();
    }
    let mut source = questions::endpoint(audience, Side::Source, options.source)?;
    if options.tables.is_empty() {
        questions::choose_database(audience, &mut source)?;
    }
    let sink = questions::endpoint(audience, Side::Sink, options.sink)?;
    let mut draft = Draft::new(source, sink);
    draft.name = options.name;
    draft.tables = options.tables;

    let source = connect::establish(audience, &mut draft, Side::Source).await?;
    let sink = connect::establish(audience, &mut draft, Side::Sink).await?;
    draft.has_one_server = !source.is_empty() && source == sink;
    require_place_for_copies(&draft)?;

    let checked = survey(&mut draft).await?;
    require_tables(&checked)?;
    report::show(&checked, &draft);
    let files = destination.write(&draft.texts()?)?;
    let failures = checked
        .findings
        .iter()
        .filter(|finding| finding.outcome.is_err())
        .count();
    if failures == 0 {
        print(format_args!("\nStart it with:\n  tailrace run {files}"));
        return Ok(());
    }
    print(format_args!(
        "\nMend what failed, and then:\n  tailrace check {files}\n  tailrace run {files}"
    ));
    let message = format!("{failures} check(s) failed");
    Err(Fault::intervene(Reason::ChecksFailed, message))
}

fn require_place_for_copies(draft: &Draft) -> Result<()> {
    if !draft.has_one_server || draft.target_schema().is_some() {
        return Ok(());
    }
    let remedy = match draft.sink.product {
        Product::Postgres => "name another database in the sink's URL, or add schema=NAME to it",
        _ => "name another database in the sink's URL",
    };
    Err(bad_input(format!(
        "the source and the sink are one server, so each table would be its own copy; {remedy}"
    )))
}

async fn survey(draft: &mut Draft) -> Result<Checked> {
    let checked = check::run(&loaded::local(draft)?.open()?).await;
    let targets: BTreeSet<_> = checked.tables.iter().map(|table| &table.target).collect();
    if targets.len() == checked.tables.len() || draft.target_schema().is_none() {
        return Ok(checked);
    }
    note(
        "tables of one name go to one schema, so each target's name begins with its source's schema",
    );
    draft.has_namesakes = true;
    Ok(check::run(&loaded::local(draft)?.open()?).await)
}

/// A job with a misspelt name in it is of no use, and its file would be in the next one's way.
fn require_tables(checked: &Checked) -> Result<()> {
    // The tables may only be hidden from the account.
    if !checked.statements(Side::Source).is_empty() {
        return Ok(());
    }
    for finding in &checked.findings {
        if let Err(fault) = &finding.outcome
            && fault.reason == Reason::NoSuchTable
        {
            return Err(bad_input(format!(
                "{fault}. The patterns come from --table, or else from the source's URL"
            )));
        }
    }
    Ok(())
}
