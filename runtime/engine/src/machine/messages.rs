//! All that goes into the machine, and all that comes out.

use std::sync::Arc;

use bytes::Bytes;
use tailrace_core::{
    counter::Era,
    fault::{Reason, Result},
    lake::Staged,
    position::{Landmark, Position},
    row::Row,
    sink::{Defect, Obsolete},
    source::{Description, LogEvent, Outlook},
    table::TableName,
    target::Target,
};
use tailrace_crds::{assignment::JobReport, operation::Operation, status::Phase};
use tokio::time::Instant;

use super::recorded::Recorded;
use crate::{
    protocol::{Order, Report},
    state::{
        State,
        header::Header,
        staging::Outcome,
        step::{Blob, PausedRows, SpilledBatch, StepId},
    },
    verify::{Repair, Verdict},
};

/// Something that has happened.
pub enum Event {
    /// Send it only while [`wants_log_event`](super::Machine::wants_log_event).
    Log(LogEvent),
    /// Where the commit that was just sent ended, in the log of this name.
    Landmark(Arc<str>, Landmark),
    /// Comes a few times a second.
    Tick(LogHealth),
    /// The epoch is to store a last checkpoint and end.
    HandOver,
    Report(Report),
    /// Workers go by their place in the epoch's list.
    WorkerLost {
        worker: usize,
    },

    // The answers to actions.
    RowsLoaded(Bytes),
    /// The answers hold once the reader is past the position.
    Described {
        answers: Descriptions,
        position: Position,
        /// Those of the replaced targets that have rows.
        occupied: Vec<TableName>,
    },
    /// The key that ends each chunk, with `None` for the table's last.
    Planned {
        step: StepId,
        result: Result<Vec<Option<Row>>>,
    },
    Retried {
        step: StepId,
        result: Result<RetriedBatch>,
    },
    Verified(Result<Comparison>),
    LogEnd(Position),
    Stored(Box<StoredCheckpoint>),
}

/// Something to be done. Actions are begun in order.
pub enum Action {
    Send {
        worker: usize,
        order: Order,
    },
    /// Must be stored before any later event is sent.
    Spill(Blob),
    /// Of the blob with this name. `RowsLoaded` must be the next event.
    LoadRows(String),
    Describe {
        names: Vec<TableName>,
        /// The sink is to say which of these tables have rows.
        replaced: Vec<TableName>,
    },
    Plan(PlanRequest),
    Retry(Box<RetryRequest>),
    Verify(VerifyRequest),
    FindLogEnd,
    Store(Box<PendingCheckpoint>),
    /// The source need not keep this much of its log.
    Acknowledge(Position),
    Publish(Box<Status>),
    CountSkippedRow,
    /// A checkpoint has got past all that earlier epochs wrote.
    CountProgress,
    End(Ending),
}

/// The time, which the machine never reads for itself.
#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub unix_ms: i64,
}

/// What the source's log says of itself, for status.
#[derive(Default)]
pub struct LogHealth {
    pub troubles: Vec<(TableName, String)>,
    pub outlook: Outlook,
}

/// What the source said of each table that it was asked about.
pub type Descriptions = Vec<(TableName, Result<Option<Description>>)>;

/// Asks for the bounds of a snapshot's next chunks.
pub struct PlanRequest {
    pub step: StepId,
    pub target: Arc<Target>,
    pub since: Position,
    /// Where the last chunk so far ends.
    pub cursor: Option<Row>,
    pub chunk_bytes: u64,
    pub count: usize,
}

/// Asks for one batch of a table with a rejected row to be written, on a connection of its own.
pub struct RetryRequest {
    pub step: StepId,
    /// Only what it takes to unpack the batch.
    pub paused: PausedRows,
    pub batch: SpilledBatch,
    pub era: Era,
}

/// What came of a retry that has committed.
pub struct RetriedBatch {
    /// The ids of the rows that it left out.
    pub skipped: Vec<String>,
    pub staged: Vec<Staged>,
}

/// Asks for tables to be compared with the source.
#[derive(Clone)]
pub struct VerifyRequest {
    /// That of its operation, under which the result is stored.
    pub name: String,
    pub patterns: Vec<String>,
    /// It is to leave both servers room for their other work.
    pub is_throttled: bool,
    /// What it found before its repairs so far. Only the tables that differed are compared again.
    pub earlier: Vec<Verdict>,
}

/// What a comparison found.
pub struct Comparison {
    pub verdicts: Vec<Verdict>,
    pub repairs: Vec<Repair>,
    /// Where the verdicts are stored.
    pub url: String,
}

/// A state that was taken between two transactions, with all that goes with storing it.
pub struct PendingCheckpoint {
    pub header: Header,
    pub state: State,
    pub rows: Vec<Blob>,
    pub obsolete: Obsolete,
    /// The paths to store it under as well.
    pub savepoints: Vec<String>,
    pub status: Status,
    /// Whether the sink has changed, or is about to.
    pub seals: bool,
    pub audits: bool,
}

/// What was learnt in storing a checkpoint.
pub struct StoredCheckpoint {
    pub recorded: Recorded,
    /// Of the DDL that is first in line and had none.
    pub fingerprints: Vec<(StepId, u64)>,
    pub defects: Vec<(TableName, Defect)>,
    /// Of each commit that it lists.
    pub outcomes: Vec<Outcome>,
    pub removed_asides: Vec<(TableName, TableName)>,
    /// What `tailrace verify --repair` last asked for.
    pub request: Option<Operation>,
}

/// How an epoch ends that has met no fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It was asked to end, and has stored a last checkpoint.
    HandedOver,
    Completed,
}

pub fn log_new_warnings(warnings: &[String], last: &JobReport) {
    for warning in warnings {
        if !last.warnings.contains(warning) {
            tracing::warn!("{warning}");
        }
    }
}

/// The machine's part of the job's report. The rest is the supervisor's.
#[derive(Clone)]
pub struct Status(pub JobReport);

impl Status {
    pub fn merge_into(self, report: &mut JobReport) {
        let Self(mut own) = self;
        log_new_warnings(&own.warnings, report);
        // The supervisor says when a job that has been failing has recovered.
        if report.phase == Phase::Recovering && report.problem.is_some() {
            own.phase = Phase::Recovering;
        }
        let others_problem = report
            .problem
            .take()
            .filter(|problem| problem.reason != Reason::TooManyHeldRows);
        own.problem = own.problem.or(others_problem);
        own.current_ms = own.current_ms.or(report.current_ms);
        own.progress.checkpoints = std::mem::take(&mut report.progress.checkpoints);
        let JobReport {
            generation,
            superseded,
            term,
            erased,
            lag_ms,
            ..
        } = *report;
        *report = JobReport {
            generation,
            superseded,
            term,
            erased,
            lag_ms,
            ..own
        };
    }
}
