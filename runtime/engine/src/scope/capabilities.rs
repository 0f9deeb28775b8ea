//! The one place that reads what kind of sink a job has. The rest of the engine asks what it can
//! do.

use serde::{Deserialize, Serialize};
use tailrace_core::{
    ddl::Mirroring,
    sink::{Form, SinkInfo},
    source::SourceInfo,
    target::Target,
};
use tailrace_crds::spec::Delivery;

/// What the job's sink can do with this source's tables.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// It takes the source's types and values as they are.
    pub takes_source_types: bool,
    /// It can run the source's own DDL statements.
    pub runs_source_ddl: bool,
    /// It works out generated columns itself.
    pub generates_columns: bool,
    /// It has unique keys, indexes and collations, and repeats cascades. Without them, it compares
    /// keys by their bytes.
    pub has_constraints: bool,
    pub renames_tables: bool,
    /// It keeps every change for ever: nothing can be altered, emptied or taken back.
    pub is_append_only: bool,
    /// It writes only whole rows, each by its key.
    pub needs_keyed_rows: bool,
    /// It records what it has applied, in the transactions that apply it.
    pub has_ledger: bool,
    /// It commits whole source transactions, in their order.
    pub takes_ordered_batches: bool,
    /// With no ledger, it still keeps its last seal, as durably as the rows before it.
    pub keeps_mark: bool,
    /// It is a [lake](crate::lake): nothing reaches its tables but by a checkpoint's commits.
    pub is_staged: bool,
    pub snapshots: Consistency,
    /// Whether it can follow an ALTER without a new snapshot.
    pub follows_alter: fn(&Mirroring, &Target) -> bool,
    pub ignores_case: bool,
    pub is_source_server: bool,
}

/// How much the sink has in common with the source, for comparing their rows.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kinship {
    /// It keeps its rows in no order.
    None,
    /// It puts numbers in order.
    Tables,
    /// It has the source's types, and sums rows up alike.
    Types,
    /// It also has the source's collations, unless a transform comes between.
    Collations,
}

/// When a snapshot is read as of one position, and not in chunks of different ages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consistency {
    WhereNeeded,
    /// What a failed attempt wrote cannot be rolled back, so every change must follow it.
    Never,
    Always,
}

impl Capabilities {
    /// Whether a chunk is in its tables whole, or not at all and never will be.
    pub fn takes_whole_chunks(&self) -> bool {
        self.has_constraints || self.is_staged
    }

    pub fn kinship(&self) -> Kinship {
        if !self.has_constraints {
            Kinship::None
        } else if !self.takes_source_types {
            Kinship::Tables
        } else if !self.runs_source_ddl {
            Kinship::Types
        } else {
            Kinship::Collations
        }
    }

    pub fn new(source: &SourceInfo, sink: &SinkInfo, delivery: Delivery) -> Self {
        let same_dialect = source.dialect == sink.dialect;
        let least = Self {
            takes_source_types: same_dialect,
            runs_source_ddl: false,
            generates_columns: false,
            has_constraints: false,
            renames_tables: false,
            is_append_only: false,
            needs_keyed_rows: false,
            has_ledger: delivery != Delivery::AtLeastOnce,
            takes_ordered_batches: sink.takes_ordered_batches && delivery == Delivery::ExactlyOnce,
            keeps_mark: keeps_mark(sink),
            is_staged: is_staged(sink),
            snapshots: Consistency::WhereNeeded,
            follows_alter: |_, _| true,
            ignores_case: sink.ignores_case,
            is_source_server: source.server == sink.server,
        };
        match sink.form {
            Form::Tables => Self {
                runs_source_ddl: source.spells_ddl,
                generates_columns: same_dialect,
                has_constraints: true,
                renames_tables: true,
                ..least
            },
            Form::Keys { follows } => Self {
                needs_keyed_rows: true,
                snapshots: Consistency::Never,
                follows_alter: follows,
                ..least
            },
            Form::Lake { follows } => Self {
                follows_alter: follows,
                ..least
            },
            Form::Events {
                consistent_snapshots,
            } => Self {
                // An event describes each column by the source's own type.
                takes_source_types: true,
                is_append_only: true,
                snapshots: if consistent_snapshots {
                    Consistency::Always
                } else {
                    Consistency::WhereNeeded
                },
                ..least
            },
        }
    }
}

/// [`Capabilities::keeps_mark`], for those who cannot ask the source.
pub fn keeps_mark(sink: &SinkInfo) -> bool {
    matches!(sink.form, Form::Keys { .. })
}

/// [`Capabilities::is_staged`], likewise.
pub fn is_staged(sink: &SinkInfo) -> bool {
    matches!(sink.form, Form::Lake { .. })
}
