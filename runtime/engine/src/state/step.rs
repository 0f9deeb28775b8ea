//! The three kinds of step that a table can wait for: DDL, a snapshot, and its own earlier rows.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
    sync::Arc,
};

use tailrace_core::{
    ddl::{Aside, DdlAction, DdlId, Trace},
    position::Position,
    row::Row,
    snapshot::KeyRange,
    table::TableName,
    target::Target,
};

use super::Ids;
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
    /// Whether it is a snapshot, or finishes one.
    pub fn is_snapshotting(&self) -> bool {
        match self {
            Self::Snapshot(snapshot) => !snapshot.is_repair,
            Self::Ddl(pending) => matches!(
                pending.action,
                DdlAction::Index { .. } | DdlAction::Replace(_)
            ),
            Self::Rows(_) => false,
        }
    }

    /// Whether it fills an aside with paused rows, or has an aside take effect.
    pub fn finishes_aside(&self) -> bool {
        match self {
            Self::Rows(paused) => paused.targets.values().any(|target| target.aside.is_some()),
            Self::Ddl(pending) => matches!(pending.action, DdlAction::Replace(_)),
            Self::Snapshot(_) => false,
        }
    }

    /// The names of the asides that it still needs.
    pub fn asides(&self) -> Vec<&TableName> {
        let asides = match self {
            Self::Snapshot(snapshot) => &snapshot.asides,
            Self::Ddl(pending) => pending.action.asides(),
            Self::Rows(paused) => {
                let targets = paused.targets.values();
                return targets.filter_map(|target| target.aside.as_ref()).collect();
            }
        };
        asides.iter().map(|aside| &aside.name).collect()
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

/// The snapshot of one table, or of one cascade group. A repair is one that writes less.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub targets: Vec<Arc<Target>>,
    /// It is read as of one position, as one chunk.
    pub consistent: bool,
    /// Changes up to here were dropped, so the chunks must see them.
    pub since: Position,
    /// The chunks that are planned and not done.
    pub chunks: BTreeMap<u64, PlannedChunk>,
    /// The place among the targets of the one whose chunks are being planned.
    pub planning: usize,
    /// Where planning goes on from.
    pub cursor: Option<Row>,
    /// Its last chunk has been planned.
    pub planned: bool,
    /// So many of the last targets cannot be cut into chunks, and wait for a consistent one.
    pub uncut: usize,
    /// Covers all that the finished chunks saw. The snapshot is complete once the reader is past
    /// it.
    pub until: Position,
    /// What a consistent snapshot saw, where that is less.
    pub exact: Option<Position>,
    /// Rows of an earlier attempt may have been sent, so what it saw makes no change needless. In a
    /// store they may yet land.
    pub repeated: bool,
    /// Where the tables are loaded that people may be reading.
    pub asides: Vec<Aside>,
    /// The tables of which a consistent chunk writes only the rows that differ.
    pub compared: Vec<TableName>,
    /// The tables that lose their stale rows though the policy keeps truncated ones. One leaves the
    /// list if a chunk finds that it may have been truncated.
    pub swept: Vec<TableName>,
    /// The last transaction so far that cascaded into one of its tables.
    pub cascaded: Position,
    /// The sink has the tables already, but for some rows.
    pub is_repair: bool,
    pub rows: u64,
    pub estimated_rows: u64,
}

impl Snapshot {
    pub fn is_read(&self) -> bool {
        self.planned && self.chunks.is_empty()
    }

    /// Makes all that is left of it one chunk, which is read as of one position.
    pub fn read_as_one(&mut self, ids: &mut Ids) {
        for target in &mut self.targets {
            *target = Arc::new(Target {
                id: ids.take(),
                consistent_snapshot: true,
                ..Target::clone(target)
            });
        }
        self.consistent = true;
        self.uncut = 0;
        self.chunks.insert(ids.take(), PlannedChunk::default());
        self.planned = true;
    }
}

/// A range of one table's keys, unless the snapshot is consistent or a repair.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlannedChunk {
    /// The table's place among the snapshot's targets.
    pub table: usize,
    pub after: Option<Row>,
    pub through: Option<Row>,
    /// For a repair: the only keys to write, in the form that is compared. With none, it writes all.
    pub wrong_keys: Vec<Row>,
    /// Those of them whose rows are removed first.
    pub extra_keys: Vec<Row>,
}

impl PlannedChunk {
    pub fn range(&self) -> KeyRange {
        KeyRange {
            after: self.after.clone(),
            through: self.through.clone(),
        }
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
    /// When the source committed its first row.
    pub first_ms: Option<i64>,
}

/// The rows that were paused since the last checkpoint.
#[derive(Clone, Default)]
pub struct OpenBatch {
    pub blobs: Vec<String>,
    pub bytes: u64,
    /// When the source committed the first of them.
    pub first_ms: Option<i64>,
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
