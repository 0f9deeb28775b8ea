//! What a command asks of a job's servers and store, and how that crosses into a pod.
//!
//! A question is answered where the job's passwords and routes are: in this process for a job's
//! files, and by `tailrace answer` in a pod for a job in a cluster. There the question is one line of
//! JSON on standard input, and the replies are lines on standard output. Those streams belong to one
//! `kubectl exec`, so the keys and rows in an answer reach no log.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tailrace_core::fault::{Fault, Result};
use tailrace_crds::CdcJob;
use tailrace_engine::{
    RejectedRow, check,
    cleanup::{self, Extent},
    job::Job,
    verify::{self, Pace, TableProgress},
};
use tokio::sync::watch;

/// The tables that are being read, as their bars show them.
pub type Progress = watch::Sender<Vec<TableProgress>>;

/// Each has one type of answer.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// A `Checked`.
    Check,
    /// A list of `Verdict`.
    Verify {
        patterns: Vec<String>,
        parallel: usize,
        patience: Duration,
    },
    /// A list of `Verdict`.
    Repair { patterns: Vec<String> },
    /// A list of [`Rejection`].
    Rejected { error_ids: Vec<String> },
    /// A line for each thing that was removed.
    Cleanup { all: bool, force: bool },
}

/// A rejected row, under the id that status gives it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rejection {
    pub error_id: String,
    #[serde(flatten)]
    pub row: RejectedRow,
}

/// What a pod is sent. It has the job, as the pod's own copy can be a minute old.
#[derive(Serialize, Deserialize)]
pub struct Inquiry {
    pub job: CdcJob,
    pub question: Question,
}

/// One line from a pod.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Comes also when nothing has changed, to show that the pod is there.
    Progress(Vec<TableProgress>),
    Answer(Result<Value>),
}

pub async fn answer(job: &Job, question: Question, progress: Progress) -> Result<Value> {
    let answer = match question {
        Question::Check => serde_json::to_value(check::run(job).await),
        Question::Verify {
            patterns,
            parallel,
            patience,
        } => {
            let options = verify::Options {
                patterns,
                pace: Pace::Parallel(parallel),
                patience,
                progress,
            };
            serde_json::to_value(verify::run(job, &options).await?)
        }
        Question::Repair { patterns } => {
            serde_json::to_value(verify::request::repair(job, &patterns).await?)
        }
        Question::Rejected { error_ids } => serde_json::to_value(rejections(job, error_ids).await?),
        Question::Cleanup { all, force } => {
            serde_json::to_value(cleanup::erase(job, None, Extent { all, force }).await?)
        }
    };
    answer.map_err(Fault::internal)
}

/// Leaves out those that the store does not have.
async fn rejections(job: &Job, error_ids: Vec<String>) -> Result<Vec<Rejection>> {
    let mut found = Vec::new();
    for error_id in error_ids {
        if let Some(row) = job.rejected_row(&error_id).await? {
            found.push(Rejection { error_id, row });
        }
    }
    Ok(found)
}
