//! The queue's steps, as they are stored.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use tailrace_core::ddl;

use super::{
    definitions::{Column, TableName},
    format::{Format, stored_enum, stored_struct},
    position::Position,
    targets::{Aside, DdlAction, DdlId, Target},
};
use crate::{ledger, state::step as model};

stored_struct!(Step for model::Step {
    tables: Vec<TableName>,
    work: Work,
});

stored_enum!(Work for model::Work {
    Control(ddl: PendingDdl) as Ddl,
    Copy(snapshot: Snapshot) as Snapshot,
    Rows(rows: PausedRows),
});

stored_struct!(PendingDdl for model::PendingDdl {
    id: DdlId,
    sources: Vec<TableName>,
    action: DdlAction,
    fingerprint: Option<u64>,
    #[serde(default = "trace_of_version_1")]
    trace: Trace,
    refused: bool,
    #[serde(default)]
    superseded: bool,
    #[serde(default)]
    unrecorded: bool,
});

stored_enum!(Trace for ddl::Trace {
    AllColumns,
    Dropped(name: String),
    Redefined(before: Vec<Column>),
    Nothing,
});

fn trace_of_version_1() -> Trace {
    Trace::AllColumns
}

stored_struct!(Snapshot for model::Snapshot {
    targets: Vec<Box<Target>>,
    frozen as consistent: bool,
    since: Position,
    chunks: BTreeMap<u64, PlannedChunk>,
    #[serde(default)]
    planning: usize,
    cursor: Option<Bytes>,
    planned: bool,
    #[serde(default)]
    uncut: usize,
    until: Position,
    snapshot as exact: Option<Position>,
    #[serde(default)]
    repeated: bool,
    #[serde(default)]
    swept: Vec<TableName>,
    #[serde(default)]
    asides: Vec<Aside>,
    #[serde(default)]
    compared: Vec<TableName>,
    #[serde(default = "no_position")]
    cascaded: Position,
    #[serde(default)]
    is_repair: bool,
    rows: u64,
    estimated_rows: u64,
});

fn no_position() -> Position {
    Position::store(&Default::default())
}

stored_struct!(PlannedChunk for model::PlannedChunk {
    #[serde(default)]
    table: usize,
    after: Option<Bytes>,
    through: Option<Bytes>,
    #[serde(default)]
    wrong_keys: Vec<Bytes>,
    #[serde(default)]
    extra_keys: Vec<Bytes>,
});

stored_struct!(PausedRows for model::PausedRows {
    targets: BTreeMap<u64, Box<Target>>,
    parcels as batches: Vec<SpilledBatch>,
    copy as snapshot: Option<u64>,
    skip: Position,
    replayed as may_exist: bool,
    closed as lifted: bool,
    blocked as rejected_before: Option<Position>,
    passed as applied: Option<Applied>,
} without open);

stored_struct!(SpilledBatch for model::SpilledBatch {
    id: u64,
    blobs: Vec<String>,
    bytes: u64,
    #[serde(default)]
    first_ms: Option<i64>,
});

stored_struct!(Applied for ledger::Applied {
    key_groups: u32,
    entries: Vec<(Range<u32>, Position)>,
});
