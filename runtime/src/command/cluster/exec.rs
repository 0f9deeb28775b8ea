//! Has a question answered in one of the job's pods, which have its passwords and its routes.

use std::time::Duration;

use serde_json::Value;
use tailrace_core::fault::{Fault, Result};
use tailrace_crds::{
    pods::{CONTAINER, PROGRAM},
    status::Phase,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    time::timeout,
};

use super::{
    job::{ClusterJob, Found},
    kubectl::{Kubectl, complaint, failed},
    temporary_pod,
};
use crate::command::{
    question::{Inquiry, Progress, Question, Reply},
    shutdown::stop_on_signal,
};

const SILENT_FOR: Duration = Duration::from_secs(60);
const MOST_ERROR_BYTES: usize = 16 << 10;

pub async fn ask(job: &ClusterJob, question: Question, progress: Progress) -> Result<Value> {
    let found = job.get().await?;
    let inquiry = Inquiry {
        job: found.resource.clone(),
        question,
    };
    // A comparison could take the memory that the coordinator needs.
    let is_light = !matches!(inquiry.question, Question::Verify { .. });
    if is_light && let Some(pod) = lasting_pod(&found) {
        return exec(&job.kubectl, pod, &inquiry, progress).await;
    }
    let interrupted = stop_on_signal()?;
    let pod = temporary_pod::create(&job.kubectl, &found).await?;
    let answer = interrupted
        .run_until_cancelled(async {
            temporary_pod::await_running(&job.kubectl, &pod).await?;
            exec(&job.kubectl, &pod, &inquiry, progress).await
        })
        .await;
    temporary_pod::delete(&job.kubectl, &pod).await;
    answer.unwrap_or_else(|| Err(failed("interrupted")))
}

/// The pods of a job that is suspended or complete are about to go, if they are there at all.
fn lasting_pod(found: &Found) -> Option<&str> {
    if found.resource.spec.suspend || found.status.phase == Phase::Completed {
        return None;
    }
    found.status.coordinator.as_deref()
}

async fn exec(
    kubectl: &Kubectl,
    pod: &str,
    inquiry: &Inquiry,
    progress: Progress,
) -> Result<Value> {
    let (object, container) = (format!("pod/{pod}"), format!("--container={CONTAINER}"));
    let arguments = [
        "exec", "--stdin", &container, &object, "--", PROGRAM, "answer",
    ];
    let mut child = kubectl.spawn(&arguments)?;
    let (Some(mut input), Some(output), Some(errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(Fault::internal("kubectl has no pipes"));
    };
    let errors = tokio::spawn(tail(errors));
    let line = serde_json::to_string(inquiry).map_err(Fault::internal)? + "\n";
    let silent = |_| failed(format!("the pod {pod} has not answered for {SILENT_FOR:?}"));
    // The input stays open, as its end tells the pod to stop. If it is not read, kubectl says why.
    let sent = timeout(SILENT_FOR, input.write_all(line.as_bytes())).await;
    let _ = sent.map_err(silent)?;
    let mut replies = BufReader::new(output).lines();
    while let Ok(Some(line)) = timeout(SILENT_FOR, replies.next_line())
        .await
        .map_err(silent)?
    {
        match serde_json::from_str(&line) {
            Ok(Reply::Progress(tables)) => drop(progress.send_replace(tables)),
            Ok(Reply::Answer(answer)) => return answer,
            Err(error) if error.is_eof() => break,
            Err(_) => return Err(another_release(pod)),
        }
    }
    drop(input);
    let errors = timeout(SILENT_FOR, errors).await.map_err(silent)?;
    Err(unanswered(pod, &errors.map_err(Fault::internal)?))
}

/// Reads to the end, so that the writer never blocks, and keeps the last of it.
async fn tail(mut stream: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Ok(1..) = stream.read_buf(&mut bytes).await {
        bytes.drain(..bytes.len().saturating_sub(MOST_ERROR_BYTES));
    }
    bytes
}

fn another_release(pod: &str) -> Fault {
    failed(format!(
        "the pod {pod} runs another release of Tailrace; use the same one here and in the operator"
    ))
}

fn unanswered(pod: &str, errors: &[u8]) -> Fault {
    if String::from_utf8_lossy(errors).contains("unrecognized subcommand") {
        return another_release(pod);
    }
    failed(format!(
        "the pod {pod} gave no answer: {}; this command needs the right to exec into it, and can be \
         run again if the pod has gone",
        complaint(errors)
    ))
}
