//! The job's state as people and the operator see it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use tailrace_core::{
    fault::{Reason, Remedy},
    table::TableName,
};
use tailrace_crds::{
    assignment::{JobReport, Problem},
    status::{CopyProgress, HeldTable, LIST_LIMIT, Phase, Progress, TableNote, WorkerShare},
};
use tokio::time::Instant;

use super::{
    dispatcher::Dispatcher, failures::Failures, messages::LogHealth, scheduler::Scheduler,
    snapshots::SnapshotScheduler,
};
use crate::{
    planner::Planner,
    state::{
        State,
        lags::awaited_by,
        queue::Queue,
        step::{StepId, Work},
        tables::Discard,
    },
};

const RATE_OVER: Duration = Duration::from_secs(5);

/// Remembers the recent past, from which rates are reckoned.
pub struct Reporter {
    workers: Vec<String>,
    log: LogHealth,
    /// The dispatcher's count of changes, at each report.
    changes: VecDeque<(Instant, u64)>,
    /// When each snapshot was first seen, and its rows then.
    snapshots: BTreeMap<StepId, (Instant, u64)>,
}

pub fn too_many_paused_rows() -> Problem {
    let message = "the log is not being read, as paused rows have reached their limit; it resumes \
                   when what they wait for is done or mended, or when their table is removed from \
                   the spec";
    Problem {
        reason: Reason::TooManyHeldRows,
        message: message.into(),
        needs_person: true,
    }
}

impl Reporter {
    pub fn new(workers: Vec<String>, now: Instant) -> Self {
        Self {
            workers,
            log: LogHealth::default(),
            changes: VecDeque::from([(now, 0)]),
            snapshots: BTreeMap::new(),
        }
    }

    pub fn set_log_health(&mut self, log: LogHealth) {
        self.log = log;
    }

    pub fn worker_name(&self, worker: usize) -> &str {
        &self.workers[worker]
    }

    /// What the report says of tables, snapshots and lanes.
    pub fn report(
        &mut self,
        planner: &mut Planner,
        dispatcher: &Dispatcher,
        scheduler: &Scheduler,
        now: Instant,
    ) -> JobReport {
        let mut troubled = failing_tables(planner.queue(), scheduler.failures());
        let tables = planner.tables();
        troubled.extend(
            tables
                .stopped()
                .chain(tables.obstructed())
                .map(|(name, why)| note(name, why)),
        );
        for (name, why) in planner.withheld_columns().iter().chain(&self.log.troubles) {
            troubled.push(note(name, why));
        }
        let state = planner.state();
        let paused = paused_tables(planner);
        let snapshots = self.snapshot_progress(planner.queue(), &scheduler.snapshots, now);
        let rows_left: i64 = snapshots
            .iter()
            .map(|progress| progress.estimated_rows - progress.rows)
            .sum();
        let rows_copied = scheduler.snapshots.rows_written();
        let tables_to_copy = tables_to_snapshot(planner);
        JobReport {
            phase: if tables_to_copy == 0 {
                Phase::Streaming
            } else {
                Phase::Snapshotting
            },
            troubled_count: troubled.len(),
            troubled_tables: first_few(troubled),
            withheld_changes: state.withheld.iter().cloned().collect(),
            stale_tables: first_few(stale_tables(state)),
            held_count: paused.len(),
            held_bytes: planner.queue().paused_bytes(),
            retained_log_bytes: self.log.outlook.retained_bytes,
            spare_log_bytes: self.log.outlook.spare_bytes,
            warnings: self.log.outlook.warnings.clone(),
            rows_copied,
            rows_to_copy: rows_copied + rows_left.unsigned_abs(),
            changes: dispatcher.changes(),
            snapshots_finished: state.snapshots.finished,
            snapshots_repeated: state.snapshots.repeated,
            rows_repaired: state.verifications.rows_repaired,
            progress: Progress {
                changes_per_second: self.changes_per_second(dispatcher.changes(), now),
                tables: state.tables.all().len() as i64,
                tables_to_copy: tables_to_copy as i64,
                workers: self.worker_shares(dispatcher),
                copies: first_few(snapshots),
                held_tables: first_few(paused),
                checkpoints: Vec::new(),
            },
            ..JobReport::default()
        }
    }

    fn changes_per_second(&mut self, changes: u64, now: Instant) -> i64 {
        self.changes.push_back((now, changes));
        while self
            .changes
            .front()
            .is_some_and(|(then, _)| now - *then > RATE_OVER)
        {
            self.changes.pop_front();
        }
        let (then, earlier) = self.changes[0];
        ((changes - earlier) as f64 / (now - then).as_secs_f64().max(1.0)).round() as i64
    }

    fn worker_shares(&self, dispatcher: &Dispatcher) -> Vec<WorkerShare> {
        let mut shares = Vec::new();
        for (worker, name) in self.workers.iter().enumerate() {
            let groups = dispatcher
                .groups_of(worker)
                .map(|groups| format!("{}-{}", groups.start(), groups.end()));
            shares.push(WorkerShare {
                name: name.clone(),
                key_groups: groups.unwrap_or_default(),
            });
        }
        shares
    }

    fn snapshot_progress(
        &mut self,
        queue: &Queue,
        scheduler: &SnapshotScheduler,
        now: Instant,
    ) -> Vec<CopyProgress> {
        self.snapshots.retain(|&step, _| queue.get(step).is_some());
        let mut all = Vec::new();
        for (step, snapshot) in queue
            .snapshots()
            .filter(|(_, snapshot)| !snapshot.is_repair)
        {
            let rows = snapshot.rows + scheduler.rows_under_way(step);
            let total = if snapshot.is_read() {
                rows
            } else {
                snapshot.estimated_rows.max(rows)
            };
            let (since, rows_then) = *self.snapshots.entry(step).or_insert((now, rows));
            let mut seconds_left = None;
            if rows > rows_then {
                let seconds_per_row = (now - since).as_secs_f64() / (rows - rows_then) as f64;
                seconds_left = Some((seconds_per_row * (total - rows) as f64).ceil() as i64);
            }
            all.push(CopyProgress {
                table: snapshot
                    .targets
                    .first()
                    .map(|target| target.source.to_string())
                    .unwrap_or_default(),
                rows: rows as i64,
                estimated_rows: total as i64,
                seconds_left,
            });
        }
        all
    }
}

fn first_few<T>(mut list: Vec<T>) -> Vec<T> {
    list.truncate(LIST_LIMIT);
    list
}

fn note(name: &TableName, message: &str) -> TableNote {
    TableNote {
        table: name.to_string(),
        message: message.into(),
        error_id: None,
    }
}

fn tables_to_snapshot(planner: &Planner) -> usize {
    let mut under_way = BTreeSet::new();
    for (_, step) in planner.queue().steps() {
        if step.work.is_snapshotting() {
            under_way.extend(&step.tables);
        }
    }
    let awaiting = planner.tables().awaiting_snapshot().iter();
    under_way.extend(awaiting.filter(|name| !planner.is_doubted(name)));
    for (name, discard) in planner.tables().discards() {
        if *discard == Discard::Resnapshot {
            under_way.insert(name);
        }
    }
    under_way.len()
}

fn failing_tables(queue: &Queue, failures: &Failures) -> Vec<TableNote> {
    let mut notes = Vec::new();
    for (id, failure) in failures.iter() {
        let Some(step) = queue.get(id) else { continue };
        let fault = &failure.fault;
        let forgiven = match (&step.work, fault.remedy) {
            (_, Remedy::Contended) => 4,
            (Work::Rows(_), _) => 0,
            // It may be a chunk that met DDL which the reader has yet to see.
            _ => 1,
        };
        if failure.count > forgiven
            && let Some(name) = fault.table.as_ref().or(step.tables.first())
        {
            notes.push(TableNote {
                error_id: fault.row.clone(),
                ..note(name, &fault.message)
            });
        }
    }
    notes
}

fn stale_tables(state: &State) -> Vec<TableNote> {
    let mut notes = Vec::new();
    for name in &state.sink.stale {
        let Some(table) = state.tables.get(name) else {
            continue;
        };
        let message = format!(
            "{} may hold rows that the source has deleted, and the job cannot tell them from \
             those that it must keep; a `verify` operation lists them, and clears this once it \
             finds none",
            table.target
        );
        notes.push(note(name, &message));
    }
    notes
}

fn paused_tables(planner: &Planner) -> Vec<HeldTable> {
    let queue = planner.queue();
    let mut names: BTreeSet<_> = queue.steps().flat_map(|(_, step)| &step.tables).collect();
    let awaiting = planner.tables().awaiting_snapshot().iter();
    names.extend(awaiting.filter(|name| planner.is_doubted(name)));
    let mut tables = Vec::new();
    for name in names {
        let reason = awaited_by(queue, name, planner.is_doubted(name));
        let pauses = queue.of_table(name).filter_map(|(id, _)| queue.paused(id));
        let bytes: u64 = pauses.map(|paused| paused.bytes()).sum();
        tables.push(HeldTable {
            table: name.to_string(),
            reason: format!("{reason:?}"),
            bytes: bytes as i64,
        });
    }
    tables
}
