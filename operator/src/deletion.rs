//! `deletionPolicy: Delete`. The workers remove the job's records, as only they can reach its
//! servers. The finalizer is let go whether they manage or not, so that no deletion hangs.

use std::time::Duration;

use kube::{
    ResourceExt,
    runtime::events::{Event, EventType},
};
use tailrace_crds::{CdcJob, reason::Reason, spec::DeletionPolicy};

use crate::{events::event, status::Observation};

pub const FINALIZER: &str = "tailrace.dev/cleanup";
const PATIENCE: Duration = Duration::from_secs(60);

pub fn erases(job: &CdcJob) -> bool {
    job.spec.deletion_policy == DeletionPolicy::Delete
}

/// The garbage collector is removing the job's objects already, and would remove any new ones.
/// None of them blocks its owner, so this soon passes, and a pod can then be started to clean up.
pub fn is_foreground(job: &CdcJob) -> bool {
    job.finalizers()
        .iter()
        .any(|finalizer| finalizer == "foregroundDeletion")
}

/// The last event, once there is no reason to keep the job.
pub fn ending(seen: &Observation, waited: Duration) -> Option<Event> {
    let report = seen.report.as_ref();
    if report.is_some_and(|report| report.erased) {
        let note = "the job's checkpoints and ledger are removed";
        return Some(event(EventType::Normal, "CleanedUp", "Delete", note));
    }
    let problem = report
        .and_then(|report| report.problem.as_ref())
        .or(seen.obstacle.as_ref());
    let hopeless = seen.pods == 0
        && seen
            .obstacle
            .as_ref()
            .is_some_and(|obstacle| obstacle.needs_person);
    let refused = problem.is_some_and(|problem| {
        matches!(problem.reason, Reason::AnotherOwner | Reason::ForeignSink)
    });
    let gives_up = hopeless || refused || waited > PATIENCE;
    if !gives_up {
        return None;
    }
    let why = problem.map_or("no worker could do it", |problem| &problem.message);
    let note = format!(
        "the job's checkpoints and ledger may remain; remove them with `tailrace cleanup` ({why})"
    );
    Some(event(
        EventType::Warning,
        "CleanupAbandoned",
        "Delete",
        &note,
    ))
}
