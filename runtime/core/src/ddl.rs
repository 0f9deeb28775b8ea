//! The DDL that a sink is asked to apply.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_crds::spec::ExistingRows;

use crate::{
    counter::Era,
    fault::Fault,
    statement::{IndexClause, Statement},
    table::{Column, TableDef, TableName},
    target::Target,
};

/// One attempt at changing the sink's tables.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Ddl {
    pub id: DdlId,
    pub action: DdlAction,
    /// Of the action's tables, from before the first attempt.
    pub fingerprint: Option<u64>,
    pub trace: Trace,
    /// An earlier attempt may have got through.
    pub repeated: bool,
    /// An earlier attempt may have had no ledger, and so have left no record in the sink.
    pub unrecorded: bool,
    /// The rows before it were written in this era or an earlier one. Later epochs write in later
    /// ones.
    pub era: Era,
}

/// What shows that an ALTER has run, in a table whose fingerprint a person may have changed too.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub enum Trace {
    /// The table has all of the target's columns. Either one is new, or the ALTER changes no row.
    #[default]
    AllColumns,
    /// The table lacks this column.
    Dropped(String),
    /// These columns are as the target defines them, and no longer as they are here.
    Redefined(Vec<Column>),
    /// Nothing does, although it may change rows, now or at a later statement.
    Nothing,
}

/// What came of a [`Ddl`].
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum DdlOutcome {
    /// With a note for each part that the sink's table did not get.
    Applied(Vec<String>),
    /// Neither this attempt nor any before it was applied. A plain error says nothing of the
    /// earlier ones.
    Refused(Fault),
    /// There is no telling whether it was applied, so its tables need a new snapshot.
    InDoubt,
    /// Applied, to a table that someone else had made, whose indexes are theirs to choose.
    Adopted(Vec<String>),
}

/// Names a [`Ddl`] the same on every replay: by its source transaction, or by a count if it
/// prepares for a snapshot.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct DdlId {
    pub producer: Arc<str>,
    pub sequence: u64,
}

impl DdlId {
    /// It is stored in checkpoints.
    const SNAPSHOT_PRODUCER: &str = "copy";

    pub fn for_snapshot(sequence: u64) -> Self {
        Self {
            producer: Self::SNAPSHOT_PRODUCER.into(),
            sequence,
        }
    }

    pub fn is_for_snapshot(&self) -> bool {
        &*self.producer == Self::SNAPSHOT_PRODUCER
    }
}

/// One convergent step in the sink. All names are the sink's.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum DdlAction {
    /// Make the table ready for its rows, creating it if it is missing.
    Prepare {
        target: Arc<Target>,
        create: Statement,
        rows: ExistingRows,
        reshape: Reshape,
    },
    Alter {
        target: Arc<Target>,
        statement: Statement,
    },
    /// Make the table hold the new definition's rows, in the given way.
    Adapt {
        target: Arc<Target>,
        reshape: Reshape,
        added: Vec<String>,
        settings: Vec<(String, String)>,
    },
    /// All at once; the names may form cycles.
    Rename(Vec<(TableName, TableName)>),
    Truncate(TableName),
    Drop(TableName),
    /// Build those of the indexes that the table lacks.
    Index {
        target: Arc<Target>,
        indexes: Vec<IndexClause>,
    },
    /// What `Alter` does, by definitions, for a table that the source's statement does not suit.
    Mirror {
        target: Arc<Target>,
        change: Mirroring,
    },
    /// Make ready for a snapshot that readers are not to see under way. The table stays as it is.
    SetAside(Aside),
    /// Give the tables the definitions and the rows of their asides, which stay until a checkpoint
    /// has made them [obsolete](crate::sink::Obsolete). SQL sinks change all the rows in one
    /// transaction.
    Replace(Vec<Aside>),
}

/// A new snapshot of a table that people may be reading.
///
/// A SQL sink loads it into a table of its own. A store of keys writes it over the old rows if it
/// can, and keeps under the aside's name whatever it needs to tell the two apart.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Aside {
    pub name: TableName,
    /// The table whose rows it is to replace.
    pub target: Arc<Target>,
    pub create: Statement,
    /// What becomes of the table's rows that the snapshot lacks.
    pub rows: ExistingRows,
    pub reshape: Reshape,
    /// The old rows were written in this era or an earlier one, and the new ones in later ones.
    pub era: Era,
}

impl Aside {
    /// What the names of all asides begin with.
    pub const PREFIX: &str = "tailrace_aside_";

    /// The target by which rows are written to it, under its own name.
    pub fn own_target(&self) -> Target {
        let target = self.target.set_aside(self.target.id, &self.name);
        target.as_written().into_owned()
    }
}

/// The way from one definition to the next. The rows get a new column's default, and keep all other
/// values.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Mirroring {
    pub before: Arc<TableDef>,
    /// Old and new names.
    pub renamed: Vec<(String, String)>,
    pub dropped: Vec<String>,
}

impl Mirroring {
    /// What the column with this name was before, unless it is new.
    pub fn origin(&self, name: &str) -> Option<&Column> {
        let earlier = match self.renamed.iter().find(|(_, new)| new == name) {
            Some((old, _)) => old,
            None if self.dropped.iter().any(|old| old == name) => return None,
            None if self.renamed.iter().any(|(old, _)| old == name) => return None,
            None => name,
        };
        self.before
            .columns
            .iter()
            .find(|column| column.name == earlier)
    }
}

/// How far an existing table in the sink may be changed.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Reshape {
    Never,
    /// Add and widen, losing nothing. With `backfill`, existing rows get what the source's got.
    Widen {
        backfill: bool,
    },
    /// Give it the target's definition. These are the parts that the job gave it before, which go if
    /// the target lacks them. All others are its owner's, and stay.
    Rebuild {
        columns: Vec<String>,
        indexes: Vec<String>,
        constraints: Vec<String>,
    },
}

impl DdlAction {
    pub fn tables(&self) -> Vec<TableName> {
        match self {
            Self::Rename(moves) => moves
                .iter()
                .flat_map(|(from, to)| [from.clone(), to.clone()])
                .collect(),
            Self::Truncate(name) | Self::Drop(name) => vec![name.clone()],
            _ => {
                let targets = self.targets().into_iter();
                targets.map(|target| target.name.clone()).collect()
            }
        }
    }

    pub fn targets(&self) -> Vec<&Arc<Target>> {
        match self {
            Self::Prepare { target, .. }
            | Self::Alter { target, .. }
            | Self::Adapt { target, .. }
            | Self::Mirror { target, .. }
            | Self::Index { target, .. }
            | Self::SetAside(Aside { target, .. }) => vec![target],
            Self::Replace(asides) => asides.iter().map(|aside| &aside.target).collect(),
            Self::Rename(_) | Self::Truncate(_) | Self::Drop(_) => Vec::new(),
        }
    }

    pub fn targets_mut(&mut self) -> Vec<&mut Arc<Target>> {
        match self {
            Self::Prepare { target, .. }
            | Self::Alter { target, .. }
            | Self::Adapt { target, .. }
            | Self::Mirror { target, .. }
            | Self::Index { target, .. }
            | Self::SetAside(Aside { target, .. }) => vec![target],
            Self::Replace(asides) => asides.iter_mut().map(|aside| &mut aside.target).collect(),
            Self::Rename(_) | Self::Truncate(_) | Self::Drop(_) => Vec::new(),
        }
    }

    pub fn asides(&self) -> &[Aside] {
        match self {
            Self::SetAside(aside) => std::slice::from_ref(aside),
            Self::Replace(asides) => asides,
            _ => &[],
        }
    }

    /// Whether doing it twice differs from doing it once.
    pub fn needs_fingerprint(&self) -> bool {
        matches!(
            self,
            Self::Alter { .. } | Self::Mirror { .. } | Self::Rename(_)
        )
    }
}
