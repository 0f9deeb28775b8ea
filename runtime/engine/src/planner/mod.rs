//! Decides, with no I/O, what becomes of each table and of each event in the log.
//!
//! The ledger says that a transaction's rows were applied if they were streamed, so a replay must
//! stream exactly the rows that the first run did. It does, because that choice depends on the
//! checkpoint and the log alone. Whatever else changes it (a snapshot beginning or ending, a pause
//! being lifted, an edit to the spec) is a *transition*. That is made only once the reader is past
//! every inherited ledger entry, and the reader then waits until a checkpoint records it.
//!
//! | File | Decides |
//! |---|---|
//! | `rows` | Whether a row is streamed, paused or dropped |
//! | `schema_changes`, `alter`, `rename` | What the sink must do about the source's DDL |
//! | `lifecycle` | When a table is listed, snapshotted again or stopped |
//! | `transitions`, `snapshots`, `edits` | The changes that do not come from the log |
//! | `asides`, `completion` | Where a snapshot is loaded, and how it takes effect |
//! | `repairs` | When comparing a table with the source can spare it a snapshot |
//! | `altered`, `altered_shard` | How a shared target gets the values that an ALTER changed |
//! | `cascades`, `parents` | What the source's foreign keys did, which the log does not show |
//! | `pauses` | When a table is paused, and when it streams again |
//! | `steps` | What a step is to do in its turn, and what its result means |
//! | `recovery` | What a new epoch cannot trust |
//! | `masking` | What transforms hide, wherever else it may turn up |

mod alter;
mod altered;
mod altered_shard;
mod asides;
mod cascades;
mod completion;
mod edits;
mod lifecycle;
mod links;
mod masking;
mod mirroring;
mod parents;
mod pauses;
mod recovery;
mod rename;
mod repairs;
mod rows;
mod schema_changes;
mod snapshots;
mod staging;
mod steps;
mod trace;
mod transitions;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_core::{
    change::Change,
    fault::{Fault, Result},
    sink::Defect,
    source::Definitions,
    table::{TableDef, TableName},
    target::Target,
};
use tailrace_crds::{
    operation::OperationState,
    status::{LIST_LIMIT, TableNote},
};

pub use self::altered_shard::Altered;
use self::links::Cascades;
use crate::{
    scope::{Destination, Scope},
    state::{
        State,
        cascade::CascadeGroups,
        lags::Lags,
        queue::Queue,
        staging::Interim,
        step::{StepId, Work},
        table::Lookup,
        tables::Tables,
    },
    verify::Repair,
};

/// Owns the job's state. Others can read it, and change it only by these methods.
pub struct Planner {
    state: State,
    scope: Scope,
    /// What the next transition must deal with, besides what the state shows.
    agenda: Agenda,
    cache: Cache,
    /// The tables that DDL has named since the source was last asked for definitions.
    redefined: BTreeSet<TableName>,
    /// The bytes of paused rows in memory, or a little more.
    buffered_bytes: usize,
    /// The tables that are to stand before the transaction under way, whose rows so far may yet be
    /// taken back.
    withdrawn: BTreeSet<TableName>,
    /// Those that the transaction under way has changed, and that a cascade may put in doubt.
    exposed: BTreeSet<TableName>,
    /// When the source committed the transaction under way.
    transaction_ms: Option<i64>,
    /// For a lake: the tables of which the transaction under way has streamed rows.
    streamed: BTreeSet<TableName>,
    interim: Interim,
}

/// Changes that go straight to the lanes.
pub struct Streamed {
    pub target: Arc<Target>,
    pub changes: Vec<Change>,
}

/// An edit to the spec, with the source's tables as of then or later.
pub struct Edit {
    pub scope: Scope,
    pub tables: Vec<TableName>,
}

#[derive(Default)]
struct Agenda {
    edit: Option<Edit>,
    /// DDL that may or may not have run, whose tables need a new snapshot.
    in_doubt: BTreeSet<StepId>,
    /// The sink's tables that do not keep what they are given.
    defects: BTreeMap<TableName, Defect>,
    /// The tables that await a snapshot which a repair may stand in for, each as the sink has it.
    doubted: BTreeMap<TableName, Destination>,
    /// What a comparison has found wrong.
    repairs: Vec<Repair>,
    /// The altered shards that it did not clear.
    rewrites: Vec<Altered>,
    /// The sink's tables that had rows when their sources were described.
    occupied: BTreeSet<TableName>,
    /// The tables that are to be watched, once the source has described them.
    wanted_parents: BTreeSet<TableName>,
    unreadable_parents: BTreeMap<TableName, Fault>,
}

/// Derived from the tables' definitions, and dropped when those change.
#[derive(Default)]
struct Cache {
    cascade_groups: Option<CascadeGroups>,
    cascades: Option<Arc<Cascades>>,
    destinations: BTreeMap<TableName, Destination>,
    /// The notes on withheld columns, as of a revision of the tables.
    withheld_columns: Option<(u64, Vec<(TableName, String)>)>,
}

/// Who asks for a table to be snapshotted again.
#[derive(Clone, Copy, PartialEq)]
enum Asker {
    Job,
    Person,
}

/// How a table left the source, or the captured set.
#[derive(Clone, Copy, PartialEq)]
enum Departure {
    DropTable,
    DropSchema,
    /// It deletes nothing in the source.
    Rename,
}

impl Planner {
    pub fn new(state: State, mut scope: Scope) -> Self {
        scope.masks = state.masks.clone();
        let mut planner = Self {
            state,
            scope,
            agenda: Agenda::default(),
            cache: Cache::default(),
            redefined: BTreeSet::new(),
            buffered_bytes: 0,
            withdrawn: BTreeSet::new(),
            exposed: BTreeSet::new(),
            transaction_ms: None,
            streamed: BTreeSet::new(),
            interim: Interim::default(),
        };
        planner.learn_masks();
        planner
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn into_state(self) -> State {
        self.state
    }

    pub fn tables(&self) -> &Tables {
        &self.state.tables
    }

    pub fn queue(&self) -> &Queue {
        self.state.tables.queue()
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn conclude_operation(&mut self, name: &str, state: OperationState, message: String) {
        self.state.operations.conclude(name, state, message);
    }

    /// For the checkpoint that is being taken.
    pub fn record_lags(&mut self, lags: Lags) {
        self.state.lags = Some(lags.shortened(&self.state.tables));
    }

    fn cascade_groups(&mut self) -> &CascadeGroups {
        let keys = self.state.tables.foreign_keys();
        self.cache
            .cascade_groups
            .get_or_insert_with(|| self.scope.cascade_groups(keys))
    }

    /// The table's cascade group, or else the table alone.
    fn group_of(&mut self, name: &TableName) -> BTreeSet<TableName> {
        self.cascade_groups().members(name)
    }

    /// Call after any change to the definitions of `names`, which must include their cascade
    /// groups.
    fn note_redefined<'a>(&mut self, names: impl IntoIterator<Item = &'a TableName>) {
        self.cache.cascade_groups = None;
        self.cache.cascades = None;
        for name in names {
            self.cache.destinations.remove(name);
            self.state.tables.answer(name, Lookup::Unanswered);
            self.redefined.insert(name.clone());
        }
    }

    fn target(&mut self, name: &TableName) -> Result<Arc<Target>> {
        Ok(self.destination(name)?.target)
    }

    /// For a table that has a definition.
    fn destination(&mut self, name: &TableName) -> Result<Destination> {
        if let Some(destination) = self.cache.destinations.get(name) {
            return Ok(destination.clone());
        }
        let id = self.state.ids.take();
        let members = self.cascade_groups().tied_to(name).cloned();
        let tables = &self.state.tables;
        let (Some(table), Some(def)) = (tables.get(name), tables.def(name)) else {
            return Err(Fault::internal(
                "a table with no definition was to be written",
            ));
        };
        let mut destination = self.scope.destination(id, name, def)?;
        if table.unspread || self.state.sink.is_ordered {
            Arc::make_mut(&mut destination.target).spread.clear();
        }
        if let Some(members) = members {
            self.tie_to_group(&mut destination, &members);
        }
        self.cache
            .destinations
            .insert(name.clone(), destination.clone());
        Ok(destination)
    }

    fn push_step(&mut self, tables: BTreeSet<TableName>, work: Work) -> StepId {
        let id = self.state.ids.take();
        self.state.tables.push_step(id, tables, work);
        id
    }

    /// Tells people of a change that the sink did not get.
    fn withhold(&mut self, name: &TableName, message: &str) {
        tracing::warn!("{name}: {message}");
        let withheld = &mut self.state.withheld;
        withheld.push_back(TableNote {
            table: name.to_string(),
            message: message.into(),
            error_id: None,
        });
        if withheld.len() > LIST_LIMIT {
            withheld.pop_front();
        }
    }
}

impl Definitions for Planner {
    fn captures(&self, name: &TableName) -> bool {
        self.state.tables.lists(name) || self.scope.captures(name) || self.watches(name)
    }

    fn lists(&self, name: &TableName) -> bool {
        self.state.tables.lists(name) || self.definition(name).is_some()
    }

    fn definition(&self, name: &TableName) -> Option<&Arc<TableDef>> {
        self.state
            .known_def(name)
            .filter(|def| !def.columns.is_empty())
    }

    fn table_with_part(&self, part: u64) -> Option<&TableName> {
        let found = self
            .state
            .tables
            .all()
            .iter()
            .find(|(_, table)| table.parts.contains(&part));
        found.map(|(name, _)| name)
    }

    fn schema_collation(&self, schema: &str) -> Option<&str> {
        self.state.schemas.get(schema).map(String::as_str)
    }

    fn all(&self) -> Vec<(&TableName, &Arc<TableDef>)> {
        let watched = self.state.watched.iter();
        let existing = watched.filter(|(_, def)| !def.columns.is_empty());
        self.state.tables.defs().chain(existing).collect()
    }

    fn revision(&self) -> u64 {
        self.state.tables.revision()
    }

    fn sink_generates(&self) -> bool {
        self.scope.sink.generates_columns
    }

    fn wants_stamps(&self) -> bool {
        self.scope.sink.is_append_only
    }

    fn wants_whole_transactions(&self) -> bool {
        self.scope.sink.takes_ordered_batches
    }

    fn share_a_target(&self, one: &TableName, other: &TableName) -> bool {
        self.scope.target_name(one) == self.scope.target_name(other)
    }
}
