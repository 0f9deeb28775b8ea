//! Proves that the sink equals the source, while both move.
//!
//! A checkpoint gives a position that the sink has reached. Both sides are then read in parallel
//! chunks, and rows whose checksums agree cancel out. For each key that is left, the log from that
//! position to the present decides. If the log never touched the key, lag cannot be the cause, and
//! the sink is wrong. If the sink's row is one of the versions in the log, it is merely behind or
//! ahead. Anything else, such as a partial image or a cascade that the log does not show, is looked
//! at again. A difference must be proved twice, under two readings of the checkpoint, so that a
//! table which the job began to snapshot again meanwhile raises no alarm.

mod case;
mod evidence;
mod progress;
pub mod request;
mod scan;
mod subject;
mod tally;
mod verdict;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result},
    sink::no_tables,
    source::Bookmark,
    table::TableName,
};
use tailrace_crds::selection::Patterns;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use self::{case::Case, progress::Meter};
pub(crate) use self::{case::Repair, subject::Subject};
pub use self::{
    progress::TableProgress,
    scan::Pace,
    verdict::{Difference, Verdict, summary},
};
use crate::{
    job::Job,
    lake,
    scope::{Destination, Scope},
    state::{
        State,
        header::Header,
        table::{Table, TableState},
    },
    store::load_state,
};

const TABLES_AT_ONCE: usize = 64;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(500);
const CHECKPOINT_ATTEMPTS: u32 = 30;
const COMMITS_WITHIN: Duration = Duration::from_secs(20);
const BOOKMARK_ATTEMPTS: u32 = 6;

/// What to compare, and how.
pub struct Options {
    /// Of the captured tables. Any others that share their targets are compared with them.
    pub patterns: Vec<String>,
    pub pace: Pace,
    /// How long to wait for a table that is paused.
    pub patience: Duration,
    /// Gets the tables that are being read or are next in line, at most 64. With no receiver, the
    /// source is not asked for their sizes.
    pub progress: watch::Sender<Vec<TableProgress>>,
}

pub async fn run(job: &Job, options: &Options) -> Result<Vec<Verdict>> {
    let (verdicts, _) = run_again(job, options, Vec::new()).await?;
    Ok(verdicts)
}

/// Leaves out the tables in which an earlier run found nothing to repair. Also returns what would
/// mend the others.
pub(crate) async fn run_again(
    job: &Job,
    options: &Options,
    earlier: Vec<Verdict>,
) -> Result<(Vec<Verdict>, Vec<Repair>)> {
    let tables = &options.patterns;
    let (source, sink) = futures::try_join!(job.source.inspect(&job.id), job.inspect_sink())?;
    let (_, state) = await_checkpoint(job).await?;
    let scope = job.scope(&source, &sink)?;
    if scope.sink.is_append_only {
        return Err(no_tables());
    }
    let patterns = Patterns::new(tables, source.ignores_case)
        .map_err(|(_, why)| Fault::edit(Reason::InvalidSpec, why))?;
    let mut cases: BTreeMap<TableName, Case> = BTreeMap::new();
    for (name, table) in state.tables.all() {
        cases
            .entry(table.target.clone())
            .or_default()
            .sources
            .push(name.clone());
    }
    cases.retain(|_, case| {
        case.sources
            .iter()
            .any(|name| patterns.matches(&name.schema, &name.table))
    });
    if cases.is_empty() {
        let message = format!("{tables:?} matches none of the tables that the job captures");
        return Err(Fault::edit(Reason::NoSuchTable, message));
    }
    let mut earlier: BTreeMap<_, _> = earlier
        .into_iter()
        .map(|verdict| (verdict.target.clone(), verdict))
        .collect();
    for (target, case) in &mut cases {
        if let Some(verdict) = earlier.remove(&target.to_string()) {
            case.follow(verdict);
        }
    }
    loop {
        let mut open: Vec<_> = cases
            .iter_mut()
            .filter(|(_, case)| !case.is_closed)
            .collect();
        let mut tables_left = open.len();
        for batch in open.chunks_mut(TABLES_AT_ONCE) {
            round(job, &scope, batch, tables_left, options).await?;
            tables_left -= batch.len();
        }
        if open.iter().all(|(_, case)| case.is_closed) {
            break;
        }
        sleep(BETWEEN_ROUNDS).await;
    }

    let (mut verdicts, mut repairs) = (Vec::new(), Vec::new());
    for (target, mut case) in cases {
        repairs.extend(case.repair.take());
        verdicts.push(case.into_verdict(&target));
    }
    Ok((verdicts, repairs))
}

/// `tables_left` counts the batch and all that come after it.
async fn round(
    job: &Job,
    scope: &Scope,
    batch: &mut [(&TableName, &mut Case)],
    mut tables_left: usize,
    options: &Options,
) -> Result<()> {
    let patience = options.patience;
    let (state, bookmark) = vantage(job).await?;
    let mut scope = scope.with(state.settings.clone())?;
    scope.masks = state.masks.clone();
    let (mut cases, mut work, mut progress) = (Vec::new(), Vec::new(), Vec::new());
    for (target, case) in batch {
        tables_left -= 1;
        // A table may have been dropped or renamed since.
        case.sources.retain(|name| {
            state
                .tables
                .get(name)
                .is_some_and(|table| table.target == **target)
        });
        let subject = async {
            let destinations = case
                .sources
                .iter()
                .map(|name| destination(&state, &scope, name));
            Subject::new(
                &job.sink,
                scope.sink.kinship(),
                destinations.collect::<Result<_>>()?,
            )
            .await
        };
        match subject.await {
            Ok(Some(subject)) => {
                progress.push(case.progress(&subject, tables_left));
                work.push((Arc::new(subject), case.ranges.clone()));
                cases.push(case);
            }
            Ok(None) => {
                case.is_closed = true;
                case.verdict = Verdict::default();
            }
            Err(fault) => case.hinder(fault, patience)?,
        }
    }

    let meter = Meter::start(&options.progress, progress);
    let scans = scan::all(job, &work, options.pace, &meter).await?;
    let mut residues = Vec::new();
    for ((subject, _), scanned) in work.iter().zip(&scans) {
        residues.push((
            &**subject,
            scanned.as_ref().ok().map(|scanned| &scanned.residue),
        ));
    }
    let evidence = evidence::gather(job, &state, bookmark, &residues).await?;
    for (at, scanned) in scans.into_iter().enumerate() {
        let (subject, _) = &work[at];
        match scanned {
            Err(fault) => cases[at].hinder(fault, patience)?,
            Ok(_) if evidence[at].redefined => {
                cases[at].hinder(busy("DDL kept changing the table"), patience)?
            }
            Ok(scanned) => cases[at].end_round(subject, &scanned, &evidence[at]),
        }
    }
    Ok(())
}

/// Fails unless the table is streaming.
fn destination(state: &State, scope: &Scope, name: &TableName) -> Result<Destination> {
    match state.tables.get(name).map(Table::state) {
        Some(TableState::Streaming(def)) => scope.destination(name.stable_hash(), name, def),
        Some(TableState::Stopped(why)) => Err(Fault::intervene(
            Reason::TableStopped,
            format!("{name} is stopped: {why}"),
        )),
        _ => Err(busy(format!(
            "{name} is being snapshotted, or is paused; see `tailrace status`"
        ))),
    }
}

fn busy(why: impl Into<String>) -> Fault {
    Fault::new(Remedy::Contended, Reason::TableBusy, why)
}

/// The last checkpoint's state, with the log from there on, unless the job is complete and the
/// source has let that go.
async fn vantage(job: &Job) -> Result<(State, Option<Bookmark>)> {
    let mut attempts = 1;
    loop {
        let (header, state) = await_checkpoint(job).await?;
        match job
            .source
            .clone()
            .bookmark(&state.position, job.follower(&header))
            .await
        {
            Err(fault) if fault.needs_person() && header.completed.is_some() => {
                return Ok((state, None));
            }
            // The job may have moved on meanwhile.
            Err(fault) if fault.needs_person() && attempts < BOOKMARK_ATTEMPTS => attempts += 1,
            bookmark => return Ok((state, Some(bookmark?))),
        }
    }
}

/// The job may be replacing its checkpoint just now, or committing its branches.
async fn await_checkpoint(job: &Job) -> Result<(Header, State)> {
    let may_pass = |fault: &Fault| {
        matches!(
            fault.reason,
            Reason::StoreBusy | Reason::CorruptCheckpoint | Reason::LockConflict
        )
    };
    for _ in 1..CHECKPOINT_ATTEMPTS {
        match read_checkpoint(job).await {
            Err(fault) if may_pass(&fault) => sleep(Duration::from_millis(100)).await,
            outcome => return outcome,
        }
    }
    read_checkpoint(job).await
}

/// Fails unless the sink has all that the last checkpoint covers.
async fn read_checkpoint(job: &Job) -> Result<(Header, State)> {
    let manifest = job.store.latest().await?.ok_or_else(|| job.never_ran())?;
    let header = manifest.header.clone();
    if !header.branches.is_empty() {
        let registration = job.inspect_sink().await?.registration;
        if registration.is_none_or(|known| known.sealed <= header.sealed) {
            let message = "the job has left prepared transactions in the sink; run it first";
            return Err(Fault::intervene(Reason::LockConflict, message));
        }
    }
    let state = load_state(&job.store, manifest).await?;
    await_commits(job, &header, &state).await?;
    Ok((header, state))
}

/// A lake gets a checkpoint's commits once that is stored, and large ones take a while.
async fn await_commits(job: &Job, header: &Header, state: &State) -> Result<()> {
    let deadline = Instant::now() + COMMITS_WITHIN;
    while !lake::are_made(&job.store, &state.sink.staging.due).await? {
        let last = job.store.latest().await?.ok_or_else(|| job.never_ran())?;
        let is_at_work = job.is_running(&last.header) && Instant::now() < deadline;
        if last.header.sequence != header.sequence || !is_at_work {
            let message = "the job has yet to make its last commits to the sink; wait for it, or run it \
                           if it has stopped";
            return Err(Fault::intervene(Reason::LockConflict, message));
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
