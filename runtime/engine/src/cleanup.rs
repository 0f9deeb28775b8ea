//! Removing a job's checkpoints and what the source and the sink keep for it. Its tables stay.
//!
//! It claims and fences as an epoch does, so no worker writes afterwards and no prepared branch is
//! left. The checkpoint goes last, so that an attempt which was cut short can be repeated.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::{
    fault::{Fault, Reason, Result},
    sink::{Branch, Obsolete, SinkInfo},
    table::TableName,
};

use crate::{
    epoch::claim::{self, Claimant},
    job::Job,
    lake,
    scope::capabilities::keeps_mark,
    state::{header::Header, staging::Staging},
    stored::{checkpoint::Manifest, paths},
};

/// How much a cleanup removes.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// Also savepoints, skipped rows and the results of verifying.
    pub all: bool,
    /// Also a ledger that has no checkpoint here.
    pub force: bool,
}

/// An `owner` removes only what it was the last to write; a person, with none, whatever has
/// stopped. Returns a line for each thing done.
pub async fn erase(job: &Job, owner: Option<&str>, extent: Extent) -> Result<Vec<String>> {
    // The sink may be gone for good, which must not make the source keep its log for ever.
    let sink = match job.inspect_sink().await {
        Err(fault) if !extent.force => return Err(fault),
        sink => sink,
    };
    let manifest = claim_last(job, owner, extent).await?;
    let mut asides = Vec::new();
    let mut staging = Staging::default();
    let mut claimed = None;
    if let Some(manifest) = manifest {
        staging = manifest.state.sink.staging;
        asides.extend(manifest.state.sink.asides);
        claimed = Some(manifest.header);
    }
    let mut done = Vec::new();
    if extent.force
        && let Some(header) = &claimed
    {
        done.extend(job.source.release(job.follower(header)).await?);
    }
    let sink = match (sink, done.first()) {
        (Err(fault), Some(line)) => return Err(fault.about(format_args!("{line}, but"))),
        (sink, _) => sink?,
    };
    if let Some(lake) = lake::Publisher::of(&job.sink, &job.store, &Arc::default())
        && let Some(header) = &claimed
    {
        let outcomes = lake.make_all(&staging.due).await?;
        staging.commits_ended(outcomes);
        let loaded = asides.iter().map(|(_, table)| table);
        for table in BTreeSet::from_iter(staging.marks.keys().chain(loaded)) {
            lake.lake.abandon(table, header.era()).await?;
        }
    } else if let Some(header) = claimed.as_ref().filter(|_| !asides.is_empty()) {
        remove_asides(job, header, asides).await?;
    }
    done.extend(erase_ledger(job, claimed.as_ref(), sink, extent).await?);
    if let Some(header) = &claimed {
        done.extend(job.source.release(job.follower(header)).await?);
    }
    job.store.erase().await?;
    if claimed.is_some() {
        done.push(format!("removed the checkpoints at {}", job.store.url));
    }
    if extent.all {
        for name in job.store.folders(paths::SAVEPOINTS).await? {
            job.store
                .beside(&paths::savepoint(&job.id, &name))
                .erase_savepoint()
                .await?;
        }
        job.store.empty(paths::SKIPPED_ROWS).await?;
        job.store.empty(paths::VERIFY_RESULTS).await?;
        done.push("removed any savepoints, skipped rows and results of verifying".into());
    }
    Ok(done)
}

/// Returns the claim, or `None` if there is no checkpoint.
async fn claim_last(job: &Job, owner: Option<&str>, extent: Extent) -> Result<Option<Manifest>> {
    let mut last = match job.store.latest().await {
        Err(fault) if extent.force && fault.reason == Reason::CorruptCheckpoint => None,
        last => last?,
    };
    match (last.as_ref().map(|last| &last.header), owner) {
        (Some(header), Some(owner)) if header.owner != owner => {
            let (url, other) = (&job.store.url, &header.owner);
            let message =
                format!("the checkpoint {url} was last written by {other}, so it is left alone");
            return Err(Fault::intervene(Reason::AnotherOwner, message));
        }
        (Some(header), None) => {
            claim::await_owner(&job.store, header, (job.clock)()).await?;
            last = job.store.latest().await?;
        }
        _ => {}
    }
    let Some(mut manifest) = last else {
        return Ok(None);
    };
    let claimant = Claimant {
        job,
        owner: owner.unwrap_or("tailrace cleanup"),
        term: manifest.header.term,
    };
    // If this is cut short, the job must not seem to have stopped cleanly.
    manifest.header.ledger_is_ahead |= !manifest.header.released;
    manifest.header =
        claimant.successor(&manifest.header, format!("{:016x}", rand::random::<u64>()));
    manifest.header.released = true;
    if !job.store.publish(&manifest).await? {
        return Err(claim::contested());
    }
    Ok(Some(manifest))
}

async fn remove_asides(
    job: &Job,
    header: &Header,
    asides: Vec<(TableName, TableName)>,
) -> Result<()> {
    let token = job.fencing_token(header);
    let (mut committer, _) = job.sink.fence(&token, &header.branches).await?;
    let obsolete = Obsolete {
        asides,
        ..Obsolete::default()
    };
    committer.forget(&obsolete).await
}

async fn erase_ledger(
    job: &Job,
    claimed: Option<&Header>,
    sink: SinkInfo,
    extent: Extent,
) -> Result<Vec<String>> {
    let Some(known) = &sink.registration else {
        if keeps_mark(&sink)
            && let Some(header) = claimed
        {
            fence_and_erase(job, header, &[]).await?;
        }
        return Ok(Vec::new());
    };
    let own = claimed.filter(|header| header.lineage == known.lineage);
    if own.is_none() && !extent.force {
        let message = format!(
            "the sink's ledger for {} does not go with a checkpoint at {}, so another job may be \
             using it; correct spec.checkpoint, or remove it all the same with `tailrace cleanup \
             --force`",
            job.id, job.store.url
        );
        return Err(Fault::intervene(Reason::ForeignSink, message));
    }
    let header = Header {
        lineage: known.lineage.clone(),
        epoch: known.epoch.next(),
        ..own.cloned().unwrap_or_default()
    };
    let mut done = Vec::from_iter(job.source.release(job.follower(&header)).await?);
    fence_and_erase(job, &header, &header.branches).await?;
    done.push(format!("removed the ledger of {} from the sink", job.id));
    Ok(done)
}

async fn fence_and_erase(job: &Job, header: &Header, branches: &[Branch]) -> Result<()> {
    let (mut committer, _) = job.sink.fence(&job.fencing_token(header), branches).await?;
    committer.erase().await
}
