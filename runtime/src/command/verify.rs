//! `tailrace verify`.

use std::time::Duration;

use tailrace_core::fault::{Fault, Reason, Result};
use tailrace_engine::verify::{self, Verdict};

use super::{
    display::{Display, Reading},
    files::{bad_input, duration},
    operation,
    output::{Output, print},
    question::{Progress, Question},
    subject::{Place, Subject},
    table,
};

/// The arguments of `tailrace verify`.
#[derive(clap::Args)]
pub struct Options {
    /// A pattern of the source tables to compare. May be repeated.
    #[arg(long = "table", value_name = "PATTERN", default_value = "*.*")]
    tables: Vec<String>,
    /// How many chunks to compare at once.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=64))]
    parallel: u8,
    /// How long to wait for a table that is being snapshotted or changed.
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    wait: Duration,
    /// Have the running job compare the tables, and write the rows that differ again.
    #[arg(long, conflicts_with_all = ["parallel", "wait"])]
    repair: bool,
    /// Have a job in a cluster compare the tables, and record the result in its status.
    #[arg(long, conflicts_with_all = ["parallel", "wait", "repair", "output"])]
    record: bool,
    #[arg(short, long, default_value = "text")]
    output: Output,
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(options: Options, display: &Display) -> Result<()> {
    let place = options.subject.open()?;
    let patterns = options.tables;
    if options.record {
        let Place::Cluster(job) = &place else {
            return Err(bad_input(
                "--record takes the name of a job in a cluster; for a job in a file, add a `verify` \
                 operation to its spec",
            ));
        };
        return operation::verify(job, patterns, display).await;
    }
    let question = if options.repair {
        Question::Repair { patterns }
    } else {
        Question::Verify {
            patterns,
            parallel: options.parallel.into(),
            patience: options.wait,
        }
    };
    let progress = Progress::default();
    let answer = place.ask(question, progress.clone());
    let verdicts: Vec<Verdict> = display
        .while_reading(Reading::Comparison, progress.subscribe(), answer)
        .await?;
    match options.output {
        Output::Json => print(serde_json::to_string_pretty(&verdicts).map_err(Fault::internal)?),
        Output::Text => {
            for verdict in &verdicts {
                show(verdict, options.repair);
            }
        }
    }
    let summary = verify::summary(&verdicts);
    if !verdicts.iter().all(Verdict::is_equal) {
        return Err(Fault::intervene(Reason::NotEqual, summary));
    }
    if options.output == Output::Text {
        print(summary);
    }
    Ok(())
}

fn show(verdict: &Verdict, has_repaired: bool) {
    let remedy = if has_repaired {
        ", which no repair could mend"
    } else {
        "; --repair mends them"
    };
    let outcome = match (verdict.differing, &verdict.unverified) {
        (0, None) if verdict.repaired > 0 => format!("equal after repairing {}", verdict.repaired),
        (0, None) => "equal".into(),
        (0, Some(why)) => format!("not verified: {why}"),
        (count, _) => format!(
            "{}{count} key(s) differ{remedy}",
            if verdict.truncated { "at least " } else { "" }
        ),
    };
    print(format_args!(
        "{} -> {}: {} row(s), {outcome}",
        verdict.tables.join(", "),
        verdict.target,
        verdict.rows
    ));
    if !verdict.columns_not_compared.is_empty() {
        print(format_args!(
            "  not compared: {}",
            verdict.columns_not_compared.join(", ")
        ));
    }
    let mut rows = Vec::new();
    for difference in &verdict.differences {
        rows.push([format!("  {}", difference.kind), difference.key.to_string()]);
    }
    if !rows.is_empty() {
        print(table::align(&rows));
    }
}
