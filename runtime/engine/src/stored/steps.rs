//! The queue's steps, as they are stored.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use tailrace_core::{ddl, snapshot};

use super::{
    definitions::{Column, TableName},
    format::{Format, stored_enum, stored_struct},
    position::Position,
    targets::{DdlAction, DdlId, Target},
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
    chunks: BTreeMap<u64, KeyRange>,
    cursor: Option<Bytes>,
    planned: bool,
    until: Position,
    snapshot as exact: Option<Position>,
    #[serde(default)]
    repeated: bool,
    #[serde(default)]
    swept: Vec<TableName>,
    rows: u64,
    estimated_rows: u64,
});

stored_struct!(KeyRange for snapshot::KeyRange {
    after: Option<Bytes>,
    through: Option<Bytes>,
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
});

stored_struct!(Applied for ledger::Applied {
    key_groups: u32,
    entries: Vec<(Range<u32>, Position)>,
});
