//! `tailrace answer` and `tailrace idle`: the pod's side of a command for a job in a cluster.

use std::{
    fs::File,
    io::{self, Write},
    time::Duration,
};

use serde_json::Value;
use tailrace_core::{
    fault::{Fault, Result},
    secrets::Secrets,
};
use tailrace_crds::assignment::SECRETS_FOLDER;
use tailrace_engine::job::Job;
use tokio::{
    sync::{oneshot, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    files::bad_input,
    question::{self, Inquiry, Progress, Reply},
};
use crate::connectors::Real;

const REPLY_EVERY: Duration = Duration::from_millis(250);
/// A temporary pod's command may have been killed before it could delete the pod.
const IDLE_FOR: Duration = Duration::from_secs(60);

/// Ends with the answer, or as soon as whoever asked has gone.
pub async fn run() -> Result<()> {
    let at_work = presence().map_err(Fault::internal)?;
    at_work.lock_shared().map_err(Fault::internal)?;
    let mut line = String::new();
    io::stdin().read_line(&mut line).map_err(Fault::internal)?;
    let (progress, tables) = watch::channel(Vec::new());
    let answer = answer(&line, progress);
    let hung_up = hung_up();
    tokio::pin!(answer, hung_up);
    loop {
        tokio::select! {
            answer = &mut answer => return reply(&Reply::Answer(answer)),
            _ = &mut hung_up => return Ok(()),
            () = sleep(REPLY_EVERY) => {
                let tables = tables.borrow().clone();
                reply(&Reply::Progress(tables))?;
            }
        }
    }
}

async fn answer(line: &str, progress: Progress) -> Result<Value> {
    let Inquiry { job, question } = serde_json::from_str(line).map_err(|_| {
        bad_input("the job's pod does not know this command; use its release of Tailrace")
    })?;
    job.validate(true)?;
    let connectors = Real {
        secrets: Secrets::Mounted(SECRETS_FOLDER.into()),
        listener: None,
    };
    question::answer(&Job::open(&connectors, &job)?, question, progress).await
}

fn reply(reply: &Reply) -> Result<()> {
    let line = serde_json::to_string(reply).map_err(Fault::internal)?;
    writeln!(io::stdout(), "{line}").map_err(Fault::internal)
}

/// Resolves at the end of standard input. The thread is not the runtime's, which would wait for it.
fn hung_up() -> oneshot::Receiver<()> {
    let (open, closed) = oneshot::channel();
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(open);
    });
    closed
}

/// The file that each `answer` in this pod keeps locked.
fn presence() -> io::Result<File> {
    File::create(std::env::temp_dir().join("tailrace-answer.lock"))
}

/// Keeps a temporary pod running while it is in use.
pub async fn idle(stop: CancellationToken) -> Result<()> {
    let presence = presence().map_err(Fault::internal)?;
    while stop.run_until_cancelled(sleep(IDLE_FOR)).await.is_some() {
        if presence.try_lock().is_ok() {
            break;
        }
    }
    Ok(())
}
