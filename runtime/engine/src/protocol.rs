//! What a coordinator and a worker say to each other during one epoch.
//!
//! Neither side needs a bound on its queue, since the coordinator bounds what it has outstanding:
//! bytes per lane, and chunks and DDL per worker.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use tailrace_core::{
    change::Change,
    counter::Era,
    ddl::{Ddl, DdlOutcome},
    fault::{Fault, Result},
    lake::Staged,
    position::Position,
    row::Row,
    sink::{FencingToken, Sequel, Stage},
    snapshot::KeyRange,
    table::TableName,
    target::Target,
};
use tailrace_crds::assignment::Member;
use tokio::sync::mpsc;

use crate::{ledger::ChunkEntry, scope::capabilities::Kinship, state::step::StepId};

/// From the coordinator to a worker.
#[derive(Serialize, Deserialize, Clone, Debug)]
pub enum Order {
    /// Comes first. The spec is JSON and holds references to secrets, never their values.
    Open {
        token: FencingToken,
        spec: String,
    },
    Lane(u32, LaneOrder),
    Chunk(Chunk),
    Ddl {
        step: StepId,
        ddl: Ddl,
    },
}

/// An order for one of the worker's lanes.
#[derive(Serialize, Deserialize, Clone, Debug)]
pub enum LaneOrder {
    Write(Batch),
    /// Prepare all that was sent, and write nothing until `Resume`.
    Prepare,
    Resume,
    /// Write what goes ahead, and await `Turn` or `GiveWay`.
    Begin(StagedBatch),
    /// All earlier batches have committed, so write the rest and commit.
    Turn,
    /// Roll back, and await `Redo`.
    GiveWay,
    /// Write the batch in the log's order, and commit.
    Redo,
}

/// An ordered batch, which need not be written in the log's order.
#[derive(Serialize, Deserialize, Clone, Debug)]
pub struct StagedBatch {
    pub batch: Batch,
    /// One for each change.
    pub stages: Vec<StageNumber>,
    /// It is the first, so no `Turn` follows.
    pub has_turn: bool,
}

/// When a change of an ordered batch is written. Even stages are merged, and odd ones in order.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StageNumber(u32);

impl StageNumber {
    pub const FIRST: Self = Self(0);
    /// Those before it are written ahead.
    pub const FIRST_IN_TURN: Self = Self(2);

    pub fn is_merged(self) -> bool {
        self.0.is_multiple_of(2)
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// This one, if it is.
    pub fn next_merged(self) -> Self {
        if self.is_merged() { self } else { self.next() }
    }

    /// Likewise.
    pub fn next_in_order(self) -> Self {
        if self.is_merged() { self.next() } else { self }
    }
}

/// The changes of the chosen stages, in the order in which they are to be written.
pub fn gather_stages(
    changes: &[(Arc<Target>, Change)],
    numbers: &[StageNumber],
    is_chosen: impl Fn(StageNumber) -> bool,
) -> Vec<Stage> {
    let mut by_number: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (change, &number) in changes.iter().zip(numbers) {
        if is_chosen(number) {
            by_number.entry(number).or_default().push(change.clone());
        }
    }
    let mut stages = Vec::new();
    for (number, changes) in by_number {
        stages.push(if number.is_merged() {
            Stage::Merged(changes)
        } else {
            Stage::InOrder(changes)
        });
    }
    stages
}

/// Changes for one lane, in the order of the log.
#[derive(Serialize, Deserialize, Clone, Debug, Default)]
pub struct Batch {
    /// The targets that this lane has not met.
    pub targets: Vec<Arc<Target>>,
    /// Each with its target's id.
    pub changes: Vec<(u64, Change)>,
    pub bytes: usize,
    /// Present if the batch ends between two source transactions.
    pub commit_point: Option<CommitPoint>,
    pub era: Era,
}

/// A place between two source transactions, at which a lane may commit.
#[derive(Serialize, Deserialize, Clone, Debug)]
pub struct CommitPoint {
    pub number: u64,
    /// For the ledger, if the lane commits here.
    pub entry: String,
    /// Present if it ends an ordered batch.
    pub sequel: Option<Sequel>,
}

/// A part of a snapshot, for one worker to read and write in one sink transaction.
#[derive(Serialize, Deserialize, Clone, Debug)]
pub struct Chunk {
    pub step: StepId,
    pub id: u64,
    pub targets: Vec<Arc<Target>>,
    pub range: KeyRange,
    pub consistent: bool,
    pub writes: Writes,
    /// The tables of which it must say whether they may have been truncated.
    pub swept: Vec<TableName>,
    /// It must look for [odd columns](crate::state::table::Table::odd_columns).
    pub reports_odd_columns: bool,
    pub kinship: Kinship,
    /// It must see every change up to here.
    pub since: Position,
    /// The sink has rejected it before, so the row at fault is to be found.
    pub was_rejected: bool,
    pub rows_per_second: Option<f64>,
    pub era: Era,
}

/// Which of the rows that it reads a chunk writes.
#[derive(Serialize, Deserialize, Clone, Debug)]
pub enum Writes {
    /// All of them, but for these tables only what the sink lacks. Their other rows are removed.
    AllOrDifferences(Vec<TableName>),
    /// Those with the wrong keys, once the rows with the extra ones are removed.
    Keys { wrong: Vec<Row>, extra: Vec<Row> },
    /// All of them, each over the row that the sink has with its key.
    EveryKey,
}

/// From a worker to the coordinator.
#[derive(Serialize, Deserialize, Clone, Debug)]
pub enum Report {
    /// Comes first, and then regularly.
    Alive,
    /// `bytes` have left the lane's queue, and all up to `commit_point` is committed or prepared.
    Wrote {
        lane: u32,
        bytes: usize,
        commit_point: Option<u64>,
        staged: Vec<Staged>,
    },
    /// The lane has rolled its staged batch back, as it was told to or after a fault.
    GaveWay {
        lane: u32,
    },
    ChunkProgress {
        chunk: u64,
        rows: u64,
    },
    Chunk {
        step: StepId,
        id: u64,
        result: Result<ChunkEntry>,
        staged: Vec<Staged>,
    },
    Ddl {
        step: StepId,
        result: Result<DdlOutcome>,
    },
    /// The id of a row that a chunk left out.
    Skipped(String),
    Failed(Fault),
}

/// A session with one worker. Dropping it ends the session and all of its work.
pub struct Link {
    pub orders: mpsc::UnboundedSender<Order>,
    pub reports: BoxStream<'static, Report>,
}

/// How a coordinator reaches the job's workers.
#[async_trait]
pub trait Network: Send + Sync {
    async fn connect(&self, member: &Member) -> Result<Link>;
}
