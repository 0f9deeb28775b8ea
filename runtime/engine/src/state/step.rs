//! The three kinds of step that a table can wait for: DDL, a snapshot, and its own earlier rows.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
    sync::Arc,
};

use tailrace_core::{
    ddl::{DdlAction, DdlId, Trace},
    position::Position,
    row::Row,
    snapshot::KeyRange,
    table::TableName,
    target::Target,
};

use crate::ledger::Applied;

/// Later steps have higher ids.
pub type StepId = u64;

/// Work that must be done, in its turn, before some tables can stream.
#[derive(Clone, Debug)]
pub struct Step {
    /// By their names in the source.
    pub tables: BTreeSet<TableName>,
    pub work: Work,
}

/// What a [`Step`] does.
#[derive(Clone, Debug)]
pub enum Work {
    Ddl(PendingDdl),
    Snapshot(Snapshot),
    Rows(PausedRows),
}

impl Work {
    /// Whether it is a snapshot, or builds the indexes after one.
    pub fn is_snapshotting(&self) -> bool {
        matches!(self, Self::Snapshot(_)) || self.builds_indexes_of().is_some()
    }

    /// Whether it makes, renames or drops a table in the sink.
    pub fn decides_which_targets_exist(&self) -> bool {
        matches!(
            self.action(),
            Some(DdlAction::Prepare { .. } | DdlAction::Rename(_) | DdlAction::Drop(_))
        )
    }

    pub fn builds_indexes_of(&self) -> Option<&TableName> {
        match self.action()? {
            DdlAction::Index { target, .. } => Some(&target.source),
            _ => None,
        }
    }

    pub fn action(&self) -> Option<&DdlAction> {
        match self {
            Self::Ddl(pending) => Some(&pending.action),
            _ => None,
        }
    }
}

/// DDL that the sink has yet to apply.
#[derive(Clone, Debug)]
pub struct PendingDdl {
    pub id: DdlId,
    /// The source table that it is about; for a rename, the new name of each move in turn.
    pub sources: Vec<TableName>,
    pub action: DdlAction,
    /// Of its tables in the sink, from before its first attempt.
    pub fingerprint: Option<u64>,
    pub trace: Trace,
    /// The sink refused its last attempt, so it has certainly not run.
    pub refused: bool,
    /// Nothing needs it any more, but it may have run, so it gets one more attempt.
    pub superseded: bool,
    /// An epoch with no ledger may have run it.
    pub unrecorded: bool,
}

impl PendingDdl {
    pub fn new(id: DdlId, sources: Vec<TableName>, action: DdlAction) -> Self {
        Self {
            id,
            sources,
            action,
            fingerprint: None,
            trace: Trace::default(),
            refused: false,
            superseded: false,
            unrecorded: false,
        }
    }

    /// It may not run until a checkpoint has its fingerprint.
    pub fn lacks_fingerprint(&self) -> bool {
        self.action.needs_fingerprint() && self.fingerprint.is_none()
    }
}

/// The snapshot of one table, or of one cascade group.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub targets: Vec<Arc<Target>>,
    /// It is read as of one position, as one chunk.
    pub consistent: bool,
    /// Changes up to here were dropped, so the chunks must see them.
    pub since: Position,
    /// The chunks that are planned and not done.
    pub chunks: BTreeMap<u64, KeyRange>,
    /// Where planning goes on from.
    pub cursor: Option<Row>,
    /// Its last chunk has been planned.
    pub planned: bool,
    /// Covers all that the finished chunks saw. The snapshot is complete once the reader is past
    /// it.
    pub until: Position,
    /// What a consistent snapshot saw, where that is less.
    pub exact: Option<Position>,
    /// Rows of an earlier attempt may have been sent, so what it saw makes no change needless.
    pub repeated: bool,
    /// The tables from whose targets its first chunk removes the rows that the source no longer
    /// has.
    pub swept: Vec<TableName>,
    pub rows: u64,
    pub estimated_rows: u64,
}

impl Snapshot {
    pub fn is_read(&self) -> bool {
        self.planned && self.chunks.is_empty()
    }
}

/// Changes that were read while their tables were paused.
#[derive(Clone, Debug, Default)]
pub struct PausedRows {
    /// By id.
    pub targets: BTreeMap<u64, Arc<Target>>,
    /// Oldest first.
    pub batches: VecDeque<SpilledBatch>,
    /// The unfinished snapshot that these rows go over.
    pub snapshot: Option<StepId>,
    /// The snapshot already has these transactions, exactly.
    pub skip: Position,
    /// The snapshot may or may not have any of these rows.
    pub may_exist: bool,
    /// No more rows join: once these are sent, the tables stream again.
    pub lifted: bool,
    /// The sink has rejected a row from before this position. Until the reader is past it, batches
    /// go one at a time, and not by the lanes.
    pub rejected_before: Option<Position>,
    /// Rows that do not join, since the lanes had them before the table was paused.
    pub applied: Option<Applied>,
    pub open: OpenBatch,
}

impl PausedRows {
    pub fn bytes(&self) -> u64 {
        self.open.bytes + self.batches.iter().map(|batch| batch.bytes).sum::<u64>()
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.open.bytes == 0
    }
}

/// The rows that were paused between two checkpoints. It is stored before it is sent, and the
/// ledger knows it by its id, so it is applied once however often it is sent.
#[derive(Clone, Debug)]
pub struct SpilledBatch {
    pub id: u64,
    pub blobs: Vec<String>,
    pub bytes: u64,
}

/// The rows that were paused since the last checkpoint.
#[derive(Clone, Default)]
pub struct OpenBatch {
    pub blobs: Vec<String>,
    pub bytes: u64,
    /// Those that are not yet in a blob.
    pub buffer: Vec<u8>,
}

impl fmt::Debug for OpenBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes of rows>", self.bytes)
    }
}

/// Paused rows on their way to the checkpoint store.
pub struct Blob {
    pub name: String,
    pub body: Vec<u8>,
}
