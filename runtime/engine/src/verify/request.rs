//! Has the running job repair tables, for someone who can reach its checkpoints and not its spec.
//!
//! The request is one object in the store, which the coordinator reads with each checkpoint and takes
//! for a `repair` operation.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_core::fault::{Fault, Reason, Result};
use tailrace_crds::operation::Operation;
use tokio::time::sleep;

use super::{Verdict, await_checkpoint};
use crate::{
    job::Job,
    state::State,
    store::Store,
    stored::{
        object::{self, Kind},
        paths,
    },
};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(500);

/// As it is stored.
#[derive(Serialize, Deserialize)]
struct Request {
    name: String,
    patterns: Vec<String>,
}

/// One that cannot be read is no reason to stop the job.
pub(crate) async fn read(store: &Store) -> Result<Option<Operation>> {
    let request = match stored_request(store).await {
        Err(fault) if !fault.ends_epoch() => None,
        request => Some(request?),
    };
    Ok(request.map(|request| Operation {
        name: request.name,
        repair: Some(request.patterns),
        ..Operation::default()
    }))
}

async fn stored_request(store: &Store) -> Result<Request> {
    let Some(body) = store.request().await? else {
        let url = store.url_of(paths::REPAIR_REQUEST);
        return Err(object::corrupt(Kind::Request, &url, "is missing"));
    };
    store.parse(Kind::Request, paths::REPAIR_REQUEST, &body)
}

/// Returns what the job found once it had repaired the tables that match.
pub async fn repair(job: &Job, patterns: &[String]) -> Result<Vec<Verdict>> {
    let state = running_state(job).await?;
    if let Some(earlier) = read(&job.store).await?
        && !state.operations.done.contains(&earlier.name)
    {
        await_outcome(job, &earlier.name).await?;
    }
    let request = Request {
        name: format!("{}{:016x}", paths::REQUESTED, rand::random::<u64>()),
        patterns: patterns.to_vec(),
    };
    let body = serde_json::to_vec(&request).map_err(Fault::internal)?;
    job.store.put_request(&body).await?;
    let message = await_outcome(job, &request.name).await?;
    let verdicts = job
        .store
        .document(&paths::verify_result(&request.name))
        .await?;
    verdicts.ok_or_else(|| Fault::intervene(Reason::NotEqual, message))
}

/// Returns the operation's message.
async fn await_outcome(job: &Job, name: &str) -> Result<String> {
    loop {
        let current = stored_request(&job.store).await;
        let state = running_state(job).await?;
        if state.operations.done.contains(name) {
            let mut results = state.operations.results.iter();
            let result = results.rfind(|result| result.name == name);
            return Ok(result
                .map(|result| result.message.clone())
                .unwrap_or_default());
        }
        if current?.name != name {
            let message =
                "another repair has been asked for meanwhile; try again once it has ended";
            return Err(Fault::intervene(Reason::TableBusy, message));
        }
        sleep(LOOK_AGAIN_AFTER).await;
    }
}

/// A job that is between two epochs gets as long as any other to store its next checkpoint.
async fn running_state(job: &Job) -> Result<State> {
    let (header, state) = await_checkpoint(job).await?;
    if header.completed.is_some() || header.wait_for_owner((job.clock)()).is_zero() {
        let message = "a repair is written by the job, which is not running; start it, or add a \
                       `repair` operation for its next start";
        return Err(Fault::intervene(Reason::NotEqual, message));
    }
    Ok(state)
}
