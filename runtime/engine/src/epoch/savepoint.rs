//! Savepoints: checkpoints that are kept apart, and from which another job can begin.
//!
//! A savepoint holds a position and the definitions there, and no paused rows: a table that had any
//! is marked to be snapshotted again. The new job trusts the sink to be exactly at the savepoint
//! only if the old job stopped cleanly there. Otherwise the sink may be anywhere up to the present,
//! so the log is replayed as it is with no ledger, and whatever DDL has changed since is
//! snapshotted again. The old job is fenced, so that the two never both write. In a lake, every table
//! is snapshotted again instead of a replay, and a job stops any table that the other has committed to.
//!
//! The old job may remove a savepoint that has expired, for as long as it runs. So the new one
//! writes nothing until it has read all of it, seen the old job stop, and found it still there.

use std::{collections::BTreeMap, sync::Arc};

use tailrace_core::{
    fault::{Fault, Reason, Result},
    lake::Mark,
    sink::{FencingToken, Registration},
    table::TableName,
};
use tailrace_crds::{operation::OperationState, spec::ExistingRows};

use super::claim;
use crate::{
    coverage::{Rare, reached},
    job::Job,
    lake,
    planner::Planner,
    scope::Scope,
    state::{SnapshotCounts, State, Verifications, header::Header, tables::Discard},
    store::{Series, Store, load_state},
    stored::{checkpoint::Manifest, paths},
};

pub async fn save(place: Store, header: &Header, state: &State) -> Result<()> {
    let mut kept = state.clone();
    for (id, _) in state.tables.queue().steps() {
        kept.tables.remove_step(id);
    }
    for name in state.tables.not_streaming() {
        kept.tables.discard(&name, Discard::Resnapshot);
    }
    kept.sink.staging.give_up();
    // An earlier attempt at it may be there, and is as good.
    Series::new(place)
        .append(header.clone(), kept, Vec::new())
        .await?;
    Ok(())
}

/// Fails the operations that would write over a savepoint which an earlier job of this id left.
pub async fn refuse_taken_names(job: &Job, lineage: &str, state: &mut State) -> Result<()> {
    for operation in state.operations.pending(&job.spec.operations) {
        if operation.savepoint.is_none() {
            continue;
        }
        let place = job
            .store
            .beside(&paths::savepoint(&job.id, &operation.name));
        if place
            .latest()
            .await?
            .is_some_and(|saved| saved.header.lineage != lineage)
        {
            let message = format!(
                "an earlier job's savepoint is at {}; choose another name",
                place.url
            );
            state
                .operations
                .conclude(&operation.name, OperationState::Failed, message);
        }
    }
    Ok(())
}

/// The savepoint, and the id of the job that it is from. Writes nothing.
pub async fn find(job: &Job, path: &str) -> Result<(Manifest, String)> {
    let place = job.store.beside(path);
    if let Some(old_id) = paths::job_of_savepoint(path)
        && let Some(saved) = place.latest().await?
    {
        return Ok((saved, old_id.into()));
    }
    let message = format!(
        "spec.source.startup.savepoint: there is none at {}; check the name, \
         spec.checkpoint.url, and whether its job's spec.checkpoint.retention has removed it",
        place.url
    );
    Err(Fault::edit(Reason::NoSuchSavepoint, message))
}

/// The first state of a job that begins from the savepoint at `path`.
pub async fn restore(job: &Job, path: &str, scope: &Scope) -> Result<State> {
    reached(Rare::SavepointRestored);
    let (saved, old_id) = find(job, path).await?;
    let header = saved.header.clone();
    let loaded = load_state(&job.store.beside(path), saved).await;
    if loaded.is_err() {
        // One that has just expired is gone, not corrupt.
        find(job, path).await?;
    }
    let mut state = loaded?;
    // Fails unless the source still logs all since then.
    job.source.log(&state.position, None).await?;
    let registration = job.sink.inspect(&old_id, job.delivery).await?.registration;
    let known = registration.filter(|known| known.lineage == header.lineage);
    let old_store = job.store.beside(&old_id);
    let lake = lake::Publisher::of(&job.sink, &old_store, &Arc::default());
    if lake.is_none() {
        require_rows_in_sink(job, path, &header, known.as_ref())?;
    }

    let last = last_word(job, &old_store, &header, known.as_ref()).await?;
    // Once the old job is fenced, a start that is cut short must be able to begin again.
    find(job, path).await?;
    if let Some(known) = &known {
        let last_header = last
            .as_ref()
            .map(|last| last.header.clone())
            .unwrap_or_default();
        let epoch = last_header.epoch.max(known.epoch).next();
        let token = FencingToken {
            job: old_id,
            epoch,
            ..job.fencing_token(&header)
        };
        job.sink.fence(&token, &last_header.branches).await?;
    }

    let mut doubtful = state.tables.take_discards();
    let stopped_there = last.as_ref().is_some_and(|last| {
        last.header.is_exact()
            && last.state.position == state.position
            && last.state.ids == state.ids
    });
    if let Some(lake) = &lake {
        match last.as_ref().filter(|_| stopped_there) {
            Some(last) => state.sink.staging.marks = last_marks(lake, last).await?,
            // A replay would take the tables back in time.
            None => doubtful.extend(state.tables.all().keys().cloned()),
        }
    } else if known.is_none() || !stopped_there {
        state.sink.unrecorded.merge(&job.source.head().await?);
        doubtful.extend(
            job.source
                .history(&state.position)
                .await?
                .changed
                .into_keys(),
        );
    }
    let saved_scope = scope.with(state.settings.clone())?;
    if let Some(last) = last {
        let last = load_state(&old_store, last).await?;
        // The old job may have been edited since, and have snapshotted under another transform.
        let last_scope = scope.with(last.settings.clone())?;
        for name in state.tables.all().keys() {
            if last_scope.rules(name) != saved_scope.rules(name) {
                doubtful.insert(name.clone());
            }
        }
        doubtful.extend(last.tables.not_streaming());
        // People may be reading a table whose first snapshot has ended since.
        for (name, later) in last.tables.all() {
            state
                .tables
                .update(name, |table| table.given = table.given.max(later.given));
        }
        state.sink.owned.extend(last.sink.owned);
        state.sink.asides.extend(last.sink.asides);
    }
    if let Some(lake) = &lake {
        lake.disown_others(&mut state.sink, &header.lineage).await?;
    }
    state.operations.results.clear();
    state.snapshots = SnapshotCounts::default();
    state.verifications = Verifications::default();
    let mut planner = Planner::new(state, saved_scope);
    planner.distrust_tables(&doubtful, "the sink may not have it as of the savepoint");
    Ok(planner.into_state())
}

/// The commits that the old job's tables must have. It may not have lived to make the last.
async fn last_marks(lake: &lake::Publisher, last: &Manifest) -> Result<BTreeMap<TableName, Mark>> {
    let mut staging = last.state.sink.staging.clone();
    let outcomes = lake.make_all(&staging.due).await?;
    // The new job's first audit finds a table that refused.
    staging.commits_ended(outcomes);
    Ok(staging.marks)
}

fn require_rows_in_sink(
    job: &Job,
    path: &str,
    saved: &Header,
    known: Option<&Registration>,
) -> Result<()> {
    let has_rows = match known {
        Some(known) => known.sealed > saved.sealed,
        None => job.spec.sink.existing_rows == ExistingRows::Keep,
    };
    if has_rows {
        return Ok(());
    }
    let message = format!(
        "the sink's ledger does not show that it has the rows of the savepoint {path}. Point \
         spec.sink at the right server; if it has those rows but not the ledger, say so with \
         `existingRows: Keep`"
    );
    Err(Fault::intervene(Reason::SinkBehindCheckpoint, message))
}

/// The old job's last checkpoint, once it has stopped. It counts only if this is the sink that it
/// was writing to.
async fn last_word(
    job: &Job,
    old_store: &Store,
    saved: &Header,
    known: Option<&Registration>,
) -> Result<Option<Manifest>> {
    let wrote_here = |last: &Manifest| {
        last.header.lineage == saved.lineage
            && known.is_none_or(|known| known.sealed >= last.header.sealed)
    };
    if let Some(last) = old_store.latest().await?.filter(wrote_here) {
        claim::await_owner(old_store, &last.header, (job.clock)()).await?;
    }
    Ok(old_store.latest().await?.filter(wrote_here))
}
