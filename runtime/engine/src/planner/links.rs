//! The cascading foreign keys, as a graph from parents to children.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_core::table::{ForeignKey, Reaction, TableName, same_name};

/// Every cascading key that is known, by its parent.
#[derive(Default)]
pub struct Cascades {
    pub by_parent: BTreeMap<TableName, Vec<Link>>,
    /// The tables that a cascade which the sink cannot repeat would put in doubt.
    pub exposed: BTreeSet<TableName>,
}

/// A foreign key that cascades, as its parent sees it.
pub struct Link {
    pub child: TableName,
    pub key: ForeignKey,
    /// The sink can never repeat it.
    pub is_hindered: bool,
}

/// What has happened to some of a parent's rows, as one of its links sees it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Deleted,
    Rekeyed,
}

impl Cascades {
    pub fn from(&self, parent: &TableName) -> &[Link] {
        self.by_parent.get(parent).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = &Link> {
        self.by_parent.values().flatten()
    }
}

impl Link {
    pub fn reaction(&self, cause: Cause) -> Reaction {
        match cause {
            Cause::Deleted => self.key.on_delete,
            Cause::Rekeyed => self.key.on_update,
        }
    }

    /// What this link's reaction means to one whose parent is its child.
    pub fn passes_on(&self, cause: Cause, next: &Self) -> Option<Cause> {
        if cause == Cause::Deleted && self.key.on_delete == Reaction::Cascade {
            return Some(Cause::Deleted);
        }
        let is_set = |name: &String| self.key.columns.iter().any(|own| same_name(own, name));
        next.key
            .parent_columns
            .iter()
            .any(is_set)
            .then_some(Cause::Rekeyed)
    }
}
