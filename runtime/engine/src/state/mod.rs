//! What a checkpoint records. It is plain data: the planner changes it, and `stored` writes it.

pub mod cascade;
pub mod header;
mod ids;
pub mod lags;
pub mod masks;
pub mod queue;
pub mod settings;
pub mod sink;
pub mod staging;
pub mod step;
pub mod table;
pub mod tables;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use tailrace_core::{
    position::Position,
    table::{ForeignKey, TableDef, TableName},
};
use tailrace_crds::{
    operation::{Operation, OperationState, OperationStatus},
    status::{LIST_LIMIT, TableNote},
};

pub use self::ids::Ids;
use self::{
    lags::Lags, masks::Masks, settings::Settings, sink::SinkState, table::ByName, tables::Tables,
};
use crate::ledger::Inherited;

/// A job's whole state, between two source transactions.
#[derive(Clone, Debug)]
pub struct State {
    /// The transactions that have been read.
    pub position: Position,
    pub settings: Settings,
    pub ids: Ids,
    /// The captured tables as of `position`, and the steps that they wait for.
    pub tables: Tables,
    /// The definitions, as of `position`, of the tables whose changes cascade into captured ones
    /// and that have none in `tables`. One with no columns stands for a table that does not exist.
    pub watched: ByName<TableDef>,
    /// Each schema's default collation as of `position`.
    pub schemas: BTreeMap<Arc<str>, String>,
    pub sink: SinkState,
    pub masks: Arc<Masks>,
    pub operations: Operations,
    /// The latest schema changes that the sink did not get.
    pub withheld: VecDeque<TableNote>,
    pub snapshots: SnapshotCounts,
    pub verifications: Verifications,
    /// As of the last checkpoint, if that had them.
    pub lags: Option<Lags>,
}

impl State {
    /// The table's own definition, or else its watched one.
    pub fn known_def(&self, name: &TableName) -> Option<&Arc<TableDef>> {
        self.tables.def(name).or_else(|| self.watched.get(name))
    }

    /// Those of the captured and the watched tables, each with its child.
    pub fn foreign_keys(&self) -> impl Iterator<Item = (&TableName, &ForeignKey)> {
        let watched = self.watched.iter();
        let of_watched =
            watched.flat_map(|(name, def)| def.foreign_keys.iter().map(move |key| (name, key)));
        self.tables.foreign_keys().chain(of_watched)
    }
    pub fn new(position: Position, settings: Settings) -> Self {
        Self {
            position,
            settings,
            ids: Ids { next: 1 },
            tables: Tables::default(),
            watched: ByName::new(),
            schemas: BTreeMap::new(),
            sink: SinkState::default(),
            masks: Arc::default(),
            operations: Operations::default(),
            withheld: VecDeque::new(),
            snapshots: SnapshotCounts::default(),
            verifications: Verifications::default(),
            lags: None,
        }
    }

    /// The lake's tables that a stopped table shares with others. People are told to delete its rows
    /// there, which must not stop the others.
    pub fn mendable_targets(&self) -> BTreeSet<TableName> {
        let mut targets = self.sink.staging.mended.clone();
        for (name, _) in self.tables.stopped() {
            let Some(target) = self.tables.get(name).map(|table| &table.target) else {
                continue;
            };
            if self.sink.owned.get(target).is_some_and(|owned| owned.mixed) {
                targets.insert(target.clone());
            }
        }
        targets
    }

    /// Whether it has all that these ledger entries speak of.
    pub fn covers(&self, inherited: &Inherited) -> bool {
        let queue = self.tables.queue();
        let mut batches = queue.all_paused().flat_map(|(_, paused)| &paused.batches);
        self.position.covers(&inherited.position)
            && !batches.any(|batch| inherited.batches.contains(batch.id))
    }
}

/// How often tables have been snapshotted, over the job's life.
#[derive(Clone, Copy, Debug, Default)]
pub struct SnapshotCounts {
    pub finished: u64,
    /// Those that were called for when the sink already had some of the table.
    pub repeated: u64,
}

/// What comparisons of the sink with the source have come to.
#[derive(Clone, Debug, Default)]
pub struct Verifications {
    /// When the last scheduled one ended.
    pub last_ms: Option<i64>,
    pub message: String,
    /// The sink's tables that it did not find equal, and that nothing has found so since.
    pub unequal: BTreeSet<String>,
    /// Over the job's life.
    pub rows_repaired: u64,
}

/// The spec's operations that have run.
#[derive(Clone, Debug, Default)]
pub struct Operations {
    pub done: BTreeSet<String>,
    /// What came of the latest of them.
    pub results: VecDeque<OperationStatus>,
}

impl Operations {
    /// Those of the spec's that have yet to run.
    pub fn pending<'a>(&self, asked: &'a [Operation]) -> Vec<&'a Operation> {
        asked
            .iter()
            .filter(|operation| !self.done.contains(&operation.name))
            .collect()
    }

    pub fn conclude(&mut self, name: &str, state: OperationState, message: String) {
        tracing::info!("operation {name}: {message}");
        self.done.insert(name.into());
        self.results.push_back(OperationStatus {
            name: name.into(),
            state,
            message,
        });
        if self.results.len() > LIST_LIMIT {
            self.results.pop_front();
        }
    }
}
