//! What the job has done to the sink. It outlasts the source tables that it came of.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_core::{position::Position, table::TableName};

use super::{staging::Staging, table::ByName};

/// The sink's side of a job's state, which lags behind the source's schema history.
#[derive(Clone, Debug, Default)]
pub struct SinkState {
    /// By the name in the sink.
    pub owned: ByName<OwnedTable>,
    /// The source tables whose targets may differ from them: never snapshotted, or keeping rows
    /// that the source has removed.
    pub leftovers: BTreeSet<TableName>,
    /// The source tables whose targets may hold deleted rows that cannot be told from those to
    /// keep.
    pub stale: BTreeSet<TableName>,
    /// Those of the leftovers that are so only because a snapshot was written over them. No row of
    /// theirs is one to keep.
    pub written_over: BTreeSet<TableName>,
    /// By the name in the source.
    pub altered: BTreeMap<TableName, AlteredShard>,
    /// The asides that may exist, each with its table.
    pub asides: BTreeMap<TableName, TableName>,
    /// Transactions that the sink may have though no ledger says so.
    pub unrecorded: Position,
    /// Rows are planned for ordered batches: every table is one key group, and a TRUNCATE may go with
    /// the rows around it. A replay must plan as the first run did, so this follows the job's
    /// delivery only at a transition.
    pub is_ordered: bool,
    pub staging: Staging,
}

impl SinkState {
    /// For a shard that needs no more comparing.
    pub fn settle_shard(&mut self, name: &TableName) {
        let Some(shard) = self.altered.get_mut(name) else {
            return;
        };
        shard.changed.clear();
        shard.is_rewritten = false;
        if shard.is_empty() {
            self.altered.remove(name);
        }
    }
}

/// What ALTERs have done to a shard's columns that its shared target could not follow.
#[derive(Clone, Debug, Default)]
pub struct AlteredShard {
    /// Those whose values may have changed, and are yet to be compared.
    pub changed: BTreeSet<String>,
    /// Those that it no longer has, and whose values the target keeps.
    pub former: BTreeSet<String>,
    /// A repair of all its rows was queued, and has yet to be checked.
    pub is_rewritten: bool,
}

impl AlteredShard {
    pub fn is_empty(&self) -> bool {
        self.changed.is_empty() && self.former.is_empty() && !self.is_rewritten
    }
}

/// A table in the sink that this job has made ready, and so may reshape or drop.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnedTable {
    pub source: TableName,
    pub columns: Vec<String>,
    pub indexes: Vec<String>,
    pub constraints: Vec<String>,
    /// A transform made its rows, so a column may not hold what its name holds in the source.
    pub transformed: bool,
    /// It has been shared, or its earlier rows were kept, so not all of its rows need be the source
    /// table's.
    pub mixed: bool,
}
