//! `tailrace rejected`: the one command that shows what status must not.

use tailrace_core::fault::{Fault, Reason, Result};
use tailrace_crds::status::CdcJobStatus;

use super::{
    output::{Output, print},
    question::{Progress, Question, Rejection},
    subject::{Place, Subject},
    table,
};

/// The arguments of `tailrace rejected`.
#[derive(clap::Args)]
pub struct Options {
    /// The errorId of one row to show, which may have been skipped. May be repeated.
    #[arg(long = "id", value_name = "ERROR_ID")]
    error_ids: Vec<String>,
    /// JSON also has the whole row.
    #[arg(short, long, default_value = "text")]
    output: Output,
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(options: Options) -> Result<()> {
    let place = options.subject.open()?;
    let mut error_ids = options.error_ids;
    if error_ids.is_empty() {
        error_ids = match &place {
            Place::Here(job) => {
                let mut status = CdcJobStatus::default();
                status.absorb(&job.last_report().await?.0);
                status.error_ids()
            }
            Place::Cluster(job) => job.get().await?.status.error_ids(),
        };
    }
    let mut rejections: Vec<Rejection> = Vec::new();
    if !error_ids.is_empty() {
        let question = Question::Rejected {
            error_ids: error_ids.clone(),
        };
        rejections = place.ask(question, Progress::default()).await?;
    }
    match options.output {
        Output::Json => print(serde_json::to_string_pretty(&rejections).map_err(Fault::internal)?),
        Output::Text if error_ids.is_empty() => print("the sink rejects no row"),
        Output::Text if rejections.is_empty() => {}
        Output::Text => {
            let described: Vec<String> = rejections.iter().map(describe).collect();
            print(described.join("\n\n"));
        }
    }
    error_ids.retain(|id| rejections.iter().all(|found| found.error_id != *id));
    if error_ids.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the checkpoint store has no row {}; take the errorId from the job's status, or try again \
         once the job has retried the row",
        error_ids.join(", ")
    );
    Err(Fault::intervene(Reason::TableInTrouble, message))
}

fn describe(rejection: &Rejection) -> String {
    let row = &rejection.row;
    let change = match (&row.before, &row.after) {
        (None, _) => "insert",
        (_, None) => "delete",
        _ => "update",
    };
    let reason = row.sink_error.as_ref().unwrap_or(&row.error);
    table::align(&[
        ["Row:".to_owned(), rejection.error_id.clone()],
        ["Table:".into(), format!("{} -> {}", row.table, row.target)],
        ["Change:".into(), change.into()],
        ["Key:".into(), row.key.to_string()],
        ["Reason:".into(), reason.clone()],
    ])
}
