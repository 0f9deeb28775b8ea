//! One captured table, and the states that it moves through.
//!
//! ```text
//! AwaitingSnapshot --> Snapshotting --> Paused <--> Streaming
//!        ^                   |            |            |
//!        +------ Discarding <+------------+------------+---> Stopped
//! ```
//!
//! Any state can also go straight back to `AwaitingSnapshot`, or on to `Stopped`. A table that
//! starts with no snapshot, or that the log creates, begins as `Paused`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_core::{
    source::Description,
    table::{TableDef, TableName},
};

/// Values are shared, so a checkpoint can tell by address which have changed.
pub type ByName<T> = BTreeMap<TableName, Arc<T>>;

/// What becomes of a table's changes as they are read from the log.
#[derive(Clone, Debug)]
pub enum TableState {
    /// They are dropped, since the snapshot will have them.
    AwaitingSnapshot(Lookup),
    /// They are paused, and will be applied over the snapshot.
    Snapshotting(Arc<TableDef>),
    /// They go straight to the lanes.
    Streaming(Arc<TableDef>),
    /// They are paused behind DDL, a rejected row, or earlier rows that are yet to be sent.
    Paused(Arc<TableDef>),
    /// They are dropped, since the next transition removes the table or snapshots it again.
    Discarding(Arc<TableDef>),
    /// They are dropped until a person asks for a snapshot. The text says why, and what to do.
    Stopped(String),
}

/// What the source has said of a table that awaits its snapshot. No checkpoint keeps it.
#[derive(Clone, Debug)]
pub enum Lookup {
    Unanswered,
    /// It holds at the reader's position.
    Found(Box<Description>),
    Gone,
    /// Why the snapshot cannot begin.
    Obstructed(String),
}

/// What keeps a table that has a definition from streaming.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
    None,
    Step,
    Snapshot,
    Discard,
}

/// How much of a table the sink has been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Given {
    Nothing,
    Part,
    All,
}

/// A table that the job captures.
#[derive(Clone, Debug)]
pub struct Table {
    state: TableState,
    /// Its name in the sink.
    pub target: TableName,
    pub given: Given,
    /// The log has left columns out, so a snapshot must be a consistent one.
    pub partial_images: bool,
    /// A key changed in a partial image, so all rows share one key group.
    pub unspread: bool,
    /// It turned up while the job ran, and has yet to be looked at for what transforms hide
    /// elsewhere.
    pub newcomer: bool,
    /// The [`TableDef::parts`] of its last definition.
    pub parts: Vec<u64>,
    /// The indexed columns that may hold text which only the source can compare.
    pub odd_columns: BTreeSet<String>,
}

impl Table {
    /// It awaits its first snapshot.
    pub fn new(target: TableName) -> Self {
        Self {
            state: TableState::AwaitingSnapshot(Lookup::Unanswered),
            target,
            given: Given::Nothing,
            partial_images: false,
            unspread: false,
            newcomer: false,
            parts: Vec::new(),
            odd_columns: BTreeSet::new(),
        }
    }

    pub fn state(&self) -> &TableState {
        &self.state
    }

    pub fn def(&self) -> Option<&Arc<TableDef>> {
        match &self.state {
            TableState::Snapshotting(def)
            | TableState::Streaming(def)
            | TableState::Paused(def)
            | TableState::Discarding(def) => Some(def),
            TableState::AwaitingSnapshot(_) | TableState::Stopped(_) => None,
        }
    }

    pub fn lookup(&self) -> Option<&Lookup> {
        match &self.state {
            TableState::AwaitingSnapshot(lookup) => Some(lookup),
            _ => None,
        }
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.state, TableState::Stopped(_))
    }

    /// From any state. Its changes are decoded with this definition from now on.
    pub fn define(&mut self, def: Arc<TableDef>) {
        self.parts.clone_from(&def.parts);
        self.state = TableState::Streaming(def);
    }

    /// From any state.
    pub fn await_snapshot(&mut self) {
        self.state = TableState::AwaitingSnapshot(Lookup::Unanswered);
    }

    /// From any state.
    pub fn stop(&mut self, why: String) {
        self.state = TableState::Stopped(why);
    }

    /// Moves a table that awaits its snapshot, and no other.
    pub fn answer(&mut self, lookup: Lookup) {
        if let TableState::AwaitingSnapshot(known) = &mut self.state {
            *known = lookup;
        }
    }

    /// Moves a table that has a definition, and no other.
    pub fn hinder(&mut self, hindrance: Hindrance) {
        let Some(def) = self.def().cloned() else {
            return;
        };
        self.state = match hindrance {
            Hindrance::None => TableState::Streaming(def),
            Hindrance::Step => TableState::Paused(def),
            Hindrance::Snapshot => TableState::Snapshotting(def),
            Hindrance::Discard => TableState::Discarding(def),
        };
    }

    /// `None` if it has no definition.
    pub fn hindrance(&self) -> Option<Hindrance> {
        match self.state {
            TableState::Streaming(_) => Some(Hindrance::None),
            TableState::Paused(_) => Some(Hindrance::Step),
            TableState::Snapshotting(_) => Some(Hindrance::Snapshot),
            TableState::Discarding(_) => Some(Hindrance::Discard),
            TableState::AwaitingSnapshot(_) | TableState::Stopped(_) => None,
        }
    }
}
