//! A job's first state, and the one that a reset gives it. `startup` is resolved here, once; ever
//! after, the checkpoint decides.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::{
    counter::{Epoch, Seal},
    ddl::DdlId,
    fault::{Fault, Reason, Result},
    finding::Finding,
    position::Position,
    sink::SinkInfo,
    source::{FirstChange, History, Start},
    table::TableName,
};
use tailrace_crds::{
    operation::OperationState,
    spec::{Startup, StartupMode},
};

use super::{
    claim::Claimant,
    savepoint,
    survey::{Survey, survey, takes_snapshots},
};
use crate::{
    coverage::{Rare, reached},
    host::Host,
    job::Job,
    lake,
    planner::Planner,
    scope::Scope,
    state::{State, header::Header, sink::SinkState, staging::Staging, table::Table},
    stop::StopAt,
    store::Series,
    stored::checkpoint::Manifest,
};

/// What a reset must remember of the tables before it.
#[derive(Default)]
struct Past {
    /// `None` for a new job.
    scope: Option<Scope>,
    /// The tables that had been looked at for what transforms hide.
    vetted: BTreeSet<TableName>,
    /// The tables of which the sink did not have all.
    unfinished: BTreeSet<TableName>,
}

impl Past {
    fn is_newcomer(&self, name: &TableName) -> bool {
        self.scope
            .as_ref()
            .is_some_and(|scope| scope.captures(name))
            && !self.vetted.contains(name)
    }
}

/// Stores the first checkpoint, with the start position and the lineage that all else derives from.
pub async fn found(host: &Host, claimant: &Claimant<'_>, scope: &Scope) -> Result<()> {
    let job = claimant.job;
    let startup = &job.spec.source.startup;
    let mut state = match &startup.savepoint {
        Some(path) => savepoint::restore(job, path, scope).await?,
        None => first_state(job, startup, scope.clone(), None).await?,
    };
    // A new job has nothing to snapshot again, skip or give up.
    let needless = job.spec.operations.iter().filter(|operation| {
        operation.recopy.is_some() || operation.skip.is_some() || operation.reset.is_some()
    });
    state.operations.done = needless.map(|operation| operation.name.clone()).collect();
    stop_of(job, &state.position).await?;
    let nothing = Header {
        lineage: host.random_id(),
        key_groups: job.key_groups(),
        ..Header::default()
    };
    let header = Header {
        epoch: Epoch(0),
        released: true,
        unrecorded_writes: false,
        ..claimant.successor(&nothing, host.random_id())
    };
    // If another got there first, its checkpoint is the one to claim.
    Series::new(job.store.clone())
        .append(header, state, Vec::new())
        .await?;
    Ok(())
}

pub fn is_reset_due(job: &Job, state: &State) -> bool {
    state
        .operations
        .pending(&job.spec.operations)
        .iter()
        .any(|operation| operation.reset.is_some())
}

/// Follows the claim with a checkpoint that keeps only the job's identity and what it owns in the
/// sink. Of several resets, the last counts.
pub async fn reset(job: &Job, claimed: Manifest, scope: Scope, sink: &SinkInfo) -> Result<()> {
    reached(Rare::Reset);
    let last = claimed.header.clone();
    let (mut series, mut old) = Series::resume(job.store.clone(), claimed).await?;
    let pending = old.operations.pending(&job.spec.operations);
    let resets: Vec<_> = pending
        .iter()
        .filter_map(|operation| Some((&operation.name, operation.reset.as_ref()?)))
        .collect();
    let &(name, startup) = resets
        .last()
        .ok_or_else(|| Fault::internal("no reset is due"))?;
    if let Some(lake) = lake::Publisher::of(&job.sink, &job.store, &Arc::default()) {
        lake.disown_others(&mut old.sink, &last.lineage).await?;
        // They are of tables that did not stream, and each of those gets a snapshot.
        old.sink.staging.waiting.clear();
        // The snapshots will do instead, and so a commit that cannot be made holds nothing up.
        if takes_snapshots(startup) {
            old.sink.staging.give_up();
        }
    } else if sink.registration.is_some() || !job.has_ledger() {
        // So that the sink has nothing from beyond the end of the log as it is taken next.
        job.sink
            .fence(&job.fencing_token(&last), &last.branches)
            .await?;
    } else {
        // A server that has never heard of the job holds none of its tables.
        old.sink.owned.clear();
    }
    let state = first_state(job, startup, scope, Some(old)).await;
    let mut state = state.map_err(|fault| fault.about(format_args!("the operation {name}")))?;
    job.source.start_over(job.follower(&last)).await?;
    let mut position = job.source.show_position(&state.position);
    if position.is_empty() {
        position = "the log's end".into();
    }
    for (name, _) in resets {
        let message = format!("started over at {position}, in mode {:?}", startup.mode);
        state
            .operations
            .conclude(name, OperationState::Succeeded, message);
    }
    let header = Header {
        sequence: last.sequence.next(),
        ledger_from: last.epoch.next(),
        sealed: Seal(0),
        released: true,
        unrecorded_writes: false,
        ..last
    };
    if !series.append(header, state, Vec::new()).await? {
        return Err(Fault::fenced());
    }
    Ok(())
}

/// Refuses all that can be refused before anything is written, to the store or to the sink. `old`
/// is the state that a reset gives up.
async fn first_state(
    job: &Job,
    startup: &Startup,
    mut scope: Scope,
    old: Option<State>,
) -> Result<State> {
    let head = job.source.head().await?;
    let mut state = State::new(
        start_position(job, startup, &head).await?,
        scope.settings.clone(),
    );
    let mut past = Past::default();
    if let Some(old) = old {
        scope.masks = old.masks.clone();
        past.scope = Some(scope.with(old.settings.clone())?);
        let vetted = old.tables.all().iter().filter(|(_, table)| !table.newcomer);
        past.vetted = vetted.map(|(name, _)| name.clone()).collect();
        past.unfinished = old.tables.behind();
        state.ids = old.ids;
        state.operations = old.operations;
        state.snapshots = old.snapshots;
        state.verifications = old.verifications;
        state.lags = old.lags;
        // The sink may have any transaction so far, and the ledger no longer says which.
        state.sink = SinkState {
            unrecorded: head,
            ..old.sink
        };
    }
    state.sink.is_ordered = scope.sink.takes_ordered_batches;
    if scope.sink.is_staged {
        state.sink.staging.is_used = true;
    } else {
        state.sink.staging = Staging::default();
    }
    let found = survey(job, &mut scope, startup, &state.sink.owned).await?;
    state.masks = scope.masks.clone();
    Finding::require(&found.findings)?;

    // Taken after the descriptions, so it holds any DDL that they reflect.
    let history = job.source.history(&state.position).await?;
    state.schemas.clone_from(&history.schemas);
    if !takes_snapshots(startup) {
        return adopt_tables(state, scope, found, &history, &past);
    }
    let mut planner = Planner::new(state, scope);
    for (name, description) in &found.tables {
        planner.enlist_for_snapshot(name, &description.def, past.is_newcomer(name));
    }
    Ok(planner.into_state())
}

/// With no snapshot, each table begins with the definition that it has now.
fn adopt_tables(
    mut state: State,
    scope: Scope,
    found: Survey,
    history: &History,
    past: &Past,
) -> Result<State> {
    for (name, change) in &history.changed {
        if *change == FirstChange::Redefined && scope.captures(name) {
            let message = format!(
                "DDL has changed {name} since the start position, so its definition there cannot \
                 be established; start after that DDL, exclude the table, or use startup mode \
                 Initial"
            );
            return Err(Fault::edit(Reason::DefinitionUnknown, message));
        }
    }
    let mut tables = found.tables;
    // The log will create the others.
    tables.retain(|(name, _)| !history.changed.contains_key(name));
    for (name, description) in &tables {
        let mut table = Table::new(scope.target_name(name));
        table.newcomer = past.is_newcomer(name);
        table.define(description.def.clone());
        state.tables.insert(name.clone(), table);
    }
    let mut planner = Planner::new(state, scope);
    for (number, (name, description)) in tables.into_iter().enumerate() {
        planner.adopt(
            DdlId::for_snapshot(number as u64),
            &name,
            description.create,
        )?;
    }
    planner.distrust_tables(
        &past.unfinished,
        "the sink did not have all of it when the job was reset",
    );
    Ok(planner.into_state())
}

async fn start_position(job: &Job, startup: &Startup, head: &Position) -> Result<Position> {
    match (startup.mode, &startup.position) {
        (_, Some(text)) => parse_position(job, "spec.source.startup.position", text, head),
        (StartupMode::Earliest, None) => job.source.locate(&Start::Earliest).await,
        (StartupMode::Timestamp, None) => {
            let unix_ms = parse_time(startup.timestamp.as_deref())?;
            job.source.locate(&Start::Time { unix_ms }).await
        }
        (_, None) => Ok(job.source.beginning(head.clone())),
    }
}

/// The spec's stop condition, for a job that is at `position`.
pub async fn stop_of(job: &Job, position: &Position) -> Result<Option<StopAt>> {
    let source = &job.spec.source;
    let like = if position.is_empty() {
        job.source.head().await?
    } else {
        position.clone()
    };
    let stop = match &source.stop {
        None if source.startup.mode == StartupMode::SnapshotOnly => StopAt::Snapshotted,
        None => return Ok(None),
        Some(stop) => match &stop.position {
            Some(text) => StopAt::Position(parse_position(
                job,
                "spec.source.stop.position",
                text,
                &like,
            )?),
            None => StopAt::Time {
                unix_ms: parse_time(stop.timestamp.as_deref())?,
            },
        },
    };
    Ok(Some(stop))
}

fn parse_position(job: &Job, field: &str, text: &str, like: &Position) -> Result<Position> {
    let position = job.source.parse_position(text, like);
    position.map_err(|why| Fault::edit(Reason::InvalidSpec, format!("{field}: {why}")))
}

fn parse_time(text: Option<&str>) -> Result<i64> {
    match text.unwrap_or_default().parse::<jiff::Timestamp>() {
        Ok(time) => Ok(time.as_millisecond()),
        Err(_) => Err(Fault::edit(Reason::InvalidSpec, "a time is not RFC 3339")),
    }
}
