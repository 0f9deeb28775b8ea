//! Keeps the sessions of earlier epochs from writing.
//!
//! Every session first makes itself known, and then checks the epoch. A fence first raises the
//! epoch, and then ends the sessions that it knows. So an older session either is ended, with its
//! transaction and its row locks, or sees the new epoch and never writes. With no ledger there is
//! no epoch to check: older sessions are ended, but can connect again.

use std::time::Duration;

use tailrace_core::{
    fault::{Fault, Reason, Result},
    sink::{Branch, Ledger},
};
use tailrace_crds::spec::Delivery;
use tokio::time::{Instant, sleep};

use crate::session::{Resolution, Session};

const ENDED_WITHIN: Duration = Duration::from_secs(60);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(5);

/// Fails if a later epoch has begun.
pub async fn check_epoch(session: &mut impl Session) -> Result<()> {
    if session.token().has_ledger() && !session.is_current().await? {
        return Err(Fault::fenced());
    }
    Ok(())
}

/// Does what [`Sink::fence`](tailrace_core::sink::Sink::fence) promises, on a new session.
pub async fn fence(session: &mut impl Session, listed: &[Branch]) -> Result<Ledger> {
    let has_ledger = session.token().has_ledger();
    if has_ledger {
        session.raise_epoch().await?;
    }
    check_epoch(session).await?;
    await_older_sessions(session).await?;
    session.make_known().await?;
    check_epoch(session).await?;
    resolve_branches(session, listed).await?;
    // Only ordered batches keep it true.
    if session.token().delivery != Delivery::ExactlyOnce {
        session.withdraw_progress().await?;
    }
    if has_ledger {
        session.read_ledger().await
    } else {
        Ok(Ledger::default())
    }
}

/// Returns once each has let go of its transaction.
async fn await_older_sessions(session: &mut impl Session) -> Result<()> {
    let deadline = Instant::now() + ENDED_WITHIN;
    while session.end_older_sessions().await? {
        if Instant::now() > deadline {
            let message = "the sink is still rolling back the work of an earlier epoch";
            return Err(Fault::retry(Reason::SinkBusy, message));
        }
        sleep(LOOK_AGAIN_AFTER).await;
    }
    Ok(())
}

/// A branch of an earlier epoch commits if the checkpoint lists it, and is otherwise replayed.
async fn resolve_branches(session: &mut impl Session, listed: &[Branch]) -> Result<()> {
    for branch in session.prepared_branches(!listed.is_empty()).await? {
        if branch.epoch >= session.token().epoch {
            continue;
        }
        let resolution = if listed.contains(&branch) {
            Resolution::Commit
        } else {
            Resolution::Rollback
        };
        session.end_branch(branch, resolution).await?;
    }
    Ok(())
}
