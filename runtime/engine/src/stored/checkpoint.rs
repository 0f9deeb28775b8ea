//! A checkpoint's manifest and its pages of tables, as they are stored. Both are JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use tailrace_core::{sink, table};
use tailrace_crds::{
    assignment::JobReport,
    operation::OperationStatus,
    spec::{ExistingRows, Policy, Route, Transform, UnloggedCascades},
    status::TableNote,
};

use super::{
    definitions::{TableDef, TableName},
    format::{Format, stored_enum, stored_struct},
    position::Position,
    staged::Staging,
    steps::Step,
};
use crate::{
    ledger::LaneKey,
    state::{
        self, header, lags, masks, settings,
        sink::{self as sink_state, SinkState},
        step,
        table::{self as table_state, TableState},
        tables::{Discard, Tables},
    },
};

/// One checkpoint. Its state lists no tables, since those are in its pages.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub header: header::Header,
    pub state: state::State,
    pub table_pages: Vec<String>,
    pub owned_pages: Vec<String>,
    /// Entries that the sink's ledger has, and that a replay from here would need.
    pub lane_entries: BTreeSet<LaneKey>,
    /// For `tailrace status`, and to tell which rejected rows it shows.
    pub report: JobReport,
}

impl Manifest {
    /// The blobs that it refers to.
    pub fn blobs(&self) -> BTreeSet<String> {
        let mut blobs: BTreeSet<_> = self
            .table_pages
            .iter()
            .chain(&self.owned_pages)
            .cloned()
            .collect();
        for (_, paused) in self.state.tables.queue().all_paused() {
            blobs.extend(
                paused
                    .batches
                    .iter()
                    .flat_map(|batch| &batch.blobs)
                    .cloned(),
            );
        }
        blobs.extend(self.state.sink.staging.blobs().cloned());
        blobs
    }
}

stored_struct!(StoredManifest for Manifest {
    header: Header,
    state: State,
    catalog_pages as table_pages: Vec<String>,
    owned_pages: Vec<String>,
    #[serde(default)]
    lane_entries: Vec<(u64, u32)>,
    #[serde(default)]
    report: JobReport,
});

stored_struct!(Header for header::Header {
    sequence: u64,
    lineage: String,
    key_groups: u32,
    epoch: u64,
    writer: String,
    owner: String,
    term: u64,
    written_ms: i64,
    interval_ms: u64,
    released: bool,
    unrecorded_writes: bool,
    #[serde(default)]
    ledger_is_ahead: bool,
    completed: Option<String>,
    sealed: u64,
    branches: Vec<Branch>,
    #[serde(default)]
    ledger_from: u64,
    #[serde(default)]
    era_base: u64,
    #[serde(default)]
    registered: bool,
});

stored_struct!(Branch for sink::Branch {
    epoch: u64,
    lane: u32,
    number: u64,
});

#[derive(Serialize, Deserialize)]
struct State {
    position: Position,
    scope: Settings,
    counter: u64,
    schemas: BTreeMap<Arc<str>, String>,
    gate: BTreeMap<u64, Step>,
    /// The discarded names, and those of them that are leaving.
    muted: Vec<TableName>,
    leaving: Vec<TableName>,
    leftovers: Vec<TableName>,
    #[serde(default)]
    stale: Vec<TableName>,
    #[serde(default)]
    masks: Option<Box<Masks>>,
    unrecorded: Position,
    #[serde(default)]
    ordered: bool,
    operations: Vec<String>,
    #[serde(default)]
    results: Vec<OperationStatus>,
    withheld: Vec<TableNote>,
    #[serde(default)]
    snapshots_finished: u64,
    #[serde(default)]
    snapshots_repeated: u64,
    #[serde(default)]
    written_over: Vec<TableName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    altered: Vec<(TableName, AlteredShard)>,
    #[serde(default)]
    asides: Vec<(TableName, TableName)>,
    #[serde(default)]
    watched: Vec<(TableName, Box<TableDef>)>,
    #[serde(default)]
    verifications: Option<Verifications>,
    #[serde(default)]
    lags: Option<Lags>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    staging: Option<Staging>,
}

impl Format<state::State> for State {
    fn store(state: &state::State) -> Self {
        let state::State {
            position,
            settings,
            ids,
            tables,
            schemas,
            sink,
            masks,
            operations,
            withheld,
            snapshots,
            watched,
            verifications,
            lags,
        } = state;
        let discarded = tables.discards().keys();
        Self {
            position: Format::store(position),
            scope: Format::store(settings),
            counter: ids.next,
            schemas: schemas.clone(),
            gate: tables
                .queue()
                .steps()
                .map(|(id, step)| (id, Step::store(step)))
                .collect(),
            muted: discarded.clone().map(TableName::store).collect(),
            leaving: discarded
                .filter(|name| tables.is_leaving(name))
                .map(TableName::store)
                .collect(),
            leftovers: Format::store(&sink.leftovers),
            stale: Format::store(&sink.stale),
            masks: Some(Format::store(masks)),
            unrecorded: Format::store(&sink.unrecorded),
            ordered: sink.is_ordered,
            operations: Format::store(&operations.done),
            results: Format::store(&operations.results),
            withheld: Format::store(withheld),
            snapshots_finished: snapshots.finished,
            snapshots_repeated: snapshots.repeated,
            written_over: Format::store(&sink.written_over),
            altered: Format::store(&sink.altered),
            asides: Format::store(&sink.asides),
            watched: Format::store(watched),
            verifications: Some(Format::store(verifications)),
            lags: Format::store(lags),
            staging: (sink.staging != Default::default()).then(|| Format::store(&sink.staging)),
        }
    }

    fn load(self) -> state::State {
        let mut tables = Tables::default();
        for (id, step) in self.gate {
            let step: step::Step = step.load();
            tables.push_step(id, step.tables, step.work);
        }
        for name in self.muted {
            tables.discard(&name.load(), Discard::Resnapshot);
        }
        for name in self.leaving {
            tables.discard(&name.load(), Discard::Leaving);
        }
        state::State {
            position: self.position.load(),
            settings: self.scope.load(),
            ids: state::Ids { next: self.counter },
            tables,
            schemas: self.schemas,
            sink: SinkState {
                owned: BTreeMap::new(),
                leftovers: self.leftovers.load(),
                stale: self.stale.load(),
                written_over: self.written_over.load(),
                altered: self.altered.load(),
                asides: self.asides.load(),
                unrecorded: self.unrecorded.load(),
                is_ordered: self.ordered,
                staging: self.staging.map(Format::load).unwrap_or_default(),
            },
            masks: self.masks.map(Format::load).unwrap_or_default(),
            operations: state::Operations {
                done: self.operations.load(),
                results: self.results.load(),
            },
            withheld: self.withheld.load(),
            watched: self.watched.load(),
            verifications: self.verifications.map(Format::load).unwrap_or_default(),
            lags: self.lags.map(Format::load),
            snapshots: state::SnapshotCounts {
                finished: self.snapshots_finished,
                repeated: self.snapshots_repeated,
            },
        }
    }
}

stored_struct!(AlteredShard for state::sink::AlteredShard {
    changed: Vec<String>,
    former: Vec<String>,
    is_rewritten: bool,
});

stored_struct!(Verifications for state::Verifications {
    last_ms: Option<i64>,
    message: String,
    unequal: Vec<String>,
    rows_repaired: u64,
});

stored_struct!(Lags for lags::Lags {
    current_ms: Option<i64>,
    tables: Vec<(TableName, Lag)>,
    taken_on_ms: Option<i64>,
});

stored_struct!(Lag for lags::Lag {
    current_ms: i64,
    is_first: bool,
});

stored_struct!(Settings for settings::Settings {
    tables: Vec<String>,
    routes: Vec<Route>,
    #[serde(default)]
    transforms: Vec<Transform>,
    policy: Policy,
    existing_rows: ExistingRows,
    state_schema: String,
    #[serde(default)]
    unlogged_cascades: UnloggedCascades,
    #[serde(default)]
    hmac_keys: BTreeMap<usize, String>,
});

stored_struct!(Masks for masks::Masks {
    tables: Vec<(TableName, Box<Mask>)>,
    heirs: Vec<(TableName, Vec<TableName>)>,
});

stored_struct!(Mask for masks::Mask {
    hidden: Vec<String>,
    hidden_ids: Vec<u64>,
    admitted: Option<Vec<String>>,
    filtered: Vec<String>,
    parts: Vec<u64>,
});

/// Some of a checkpoint's tables, by name.
pub type Page<T> = Vec<(table::TableName, Arc<T>)>;

/// The stored form of a [`Page`].
pub type StoredPage<S> = Vec<(TableName, Box<S>)>;

/// A captured table. Whether it streams or is paused follows from the manifest's steps.
#[derive(Serialize, Deserialize)]
pub struct Table {
    target: TableName,
    standing: Standing,
    given: Given,
    partial_images: bool,
    unspread: bool,
    #[serde(default)]
    newcomer: bool,
    #[serde(default)]
    parts: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    odd_columns: Vec<String>,
}

#[derive(Serialize, Deserialize)]
enum Standing {
    Wanted,
    Live(Box<TableDef>),
    Stopped(String),
}

impl Format<table_state::Table> for Table {
    fn store(table: &table_state::Table) -> Self {
        let standing = match table.state() {
            TableState::AwaitingSnapshot(_) => Standing::Wanted,
            TableState::Snapshotting(def)
            | TableState::Streaming(def)
            | TableState::Paused(def)
            | TableState::Discarding(def) => Standing::Live(Format::store(def)),
            TableState::Stopped(why) => Standing::Stopped(why.clone()),
        };
        Self {
            target: Format::store(&table.target),
            standing,
            given: Format::store(&table.given),
            partial_images: table.partial_images,
            unspread: table.unspread,
            newcomer: table.newcomer,
            parts: table.parts.clone(),
            odd_columns: Format::store(&table.odd_columns),
        }
    }

    fn load(self) -> table_state::Table {
        let mut table = table_state::Table::new(self.target.load());
        table.given = self.given.load();
        table.partial_images = self.partial_images;
        table.unspread = self.unspread;
        table.newcomer = self.newcomer;
        table.parts = self.parts;
        table.odd_columns = self.odd_columns.load();
        match self.standing {
            Standing::Wanted => {}
            Standing::Live(def) => table.define(def.load()),
            Standing::Stopped(why) => table.stop(why),
        }
        table
    }
}

stored_enum!(Given for table_state::Given {
    Nothing,
    Part,
    All,
});

stored_struct!(OwnedTable for sink_state::OwnedTable {
    source: TableName,
    columns: Vec<String>,
    indexes: Vec<String>,
    #[serde(default)]
    constraints: Vec<String>,
    #[serde(default)]
    transformed: bool,
    #[serde(default)]
    mixed: bool,
});
