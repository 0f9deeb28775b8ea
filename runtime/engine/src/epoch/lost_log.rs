//! What a job does when its source no longer keeps the log from its position on.
//!
//! A sink of tables goes on from a later position, and every table is repaired or snapshotted again. That
//! position covers all that the ledger has, so no row is taken for applied. It is stored before any lane writes,
//! or the ledger would vouch for the changes that were passed over. After a crash before that, the old
//! position is still found to be lost. At worst the source can then no longer prove its history.

use tailrace_core::{
    fault::{Fault, Reason, Result},
    position::Position,
    source::Log,
};
use tailrace_crds::{assignment::JobReport, status::rfc3339};

use crate::{job::Job, planner::Planner, state::header::Header, store::Series};

pub fn is_lost(fault: &Fault) -> bool {
    fault.reason == Reason::SlotLost
}

/// Returns the log from the new position on, which the planner and a new checkpoint then have.
pub async fn skip(
    job: &Job,
    lost: Fault,
    applied: &Position,
    planner: &mut Planner,
    header: &mut Header,
    series: &mut Series,
) -> Result<Box<dyn Log>> {
    let source = &job.source;
    let position = source
        .renew(lost.clone(), applied, job.follower(header))
        .await?;
    tracing::warn!(
        "{lost}, so the job goes on from {}, and repairs each table or snapshots it again",
        source.show_position(&position)
    );
    planner.skip_lost_log(position.clone());
    header.sequence = header.sequence.next();
    if !series
        .append(header.clone(), planner.state().clone(), Vec::new())
        .await?
    {
        return Err(Fault::fenced());
    }
    source.log(&position, Some(job.follower(header))).await
}

/// No comparison can give a sink of events the changes that it has missed.
pub fn missed_events(job: &Job, lost: &Fault, position: &Position, last: &JobReport) -> Fault {
    let position = job.source.show_position(position);
    let time = match last.current_ms {
        Some(unix_ms) => format!(" (about {})", rfc3339(unix_ms)),
        None => String::new(),
    };
    let message = format!(
        "{lost}, so the sink may lack the events of every change that was committed from {position}{time} \
         until now. Start over with a `reset` operation: mode Initial sends every row again, but no \
         event for those that were deleted, and mode Latest goes on without them"
    );
    Fault::intervene(Reason::SlotLost, message)
}

/// For `check`, which changes nothing.
pub fn foreseen(lost: &Fault) -> Fault {
    let message = format!(
        "{lost}. If the source still has every commit that the sink has, the job will go on by itself and \
         repair its tables or snapshot them again; otherwise, or for a sink of events, start over with a `reset` operation"
    );
    Fault::intervene(Reason::SlotLost, message)
}
