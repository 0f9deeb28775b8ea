//! Targets, and the DDL that is to be applied to them, as they are stored.

use std::sync::Arc;

use tailrace_core::{ddl, statement, target};
use tailrace_crds::spec::ExistingRows;

use super::{
    definitions::{ForeignKey, TableDef, TableName},
    format::{Format, stored_enum, stored_struct},
};

stored_struct!(Target for target::Target {
    id: u64,
    source: TableName,
    name: TableName,
    def: Box<TableDef>,
    key: Vec<usize>,
    second_unique_key: bool,
    spread: Vec<usize>,
    seed: u64,
    family as cascade_group: Option<CascadeGroup>,
    keeps_shape: bool,
    shared: bool,
    guards_keys: bool,
    #[serde(default)]
    frozen as consistent_snapshot: bool,
    derivation: Option<Derivation>,
    #[serde(default)]
    stamped: bool,
    #[serde(default)]
    aside: Option<TableName>,
});

stored_struct!(CascadeGroup for target::CascadeGroup {
    referenced: Vec<usize>,
    #[serde(default)]
    keys: Vec<(TableName, ForeignKey)>,
    #[serde(default)]
    caseless: Vec<(TableName, String)>,
    #[serde(default)]
    may_be_overtaken: bool,
});

stored_struct!(Derivation for target::Derivation {
    from: Box<TableDef>,
    rule: Rule,
    portable: bool,
    #[serde(default)]
    unadmitted: Vec<String>,
});

stored_struct!(Rule for target::Rule {
    select: Option<String>,
    filter: Option<String>,
    key: Vec<String>,
    #[serde(default)]
    hmac_key: Option<String>,
});

stored_struct!(DdlId for ddl::DdlId {
    producer: Arc<str>,
    sequence: u64,
});

stored_enum!(DdlAction for ddl::DdlAction {
    Prepare { target: Box<Target>, create: Statement, rows: ExistingRows, reshape: Reshape },
    Alter { target: Box<Target>, statement: Statement },
    Adapt { target: Box<Target>, reshape: Reshape, added: Vec<String>, settings: SessionSettings },
    Rename(moves: Vec<(TableName, TableName)>),
    Truncate(name: TableName),
    Drop(name: TableName),
    Index { target: Box<Target>, indexes: Vec<IndexClause> },
    Mirror { target: Box<Target>, change: Mirroring },
    SetAside(aside: Aside),
    Replace(asides: Vec<Aside>),
});

stored_struct!(Aside for ddl::Aside {
    name: TableName,
    target: Box<Target>,
    create: Statement,
    rows: ExistingRows,
    reshape: Reshape,
    era: u64,
});

type SessionSettings = Vec<(String, String)>;

stored_enum!(Reshape for ddl::Reshape {
    Never,
    Widen { backfill: bool },
    Rebuild {
        columns: Vec<String>,
        indexes: Vec<String>,
        #[serde(default)]
        constraints: Vec<String>
    },
});

stored_struct!(Mirroring for ddl::Mirroring {
    before: Box<TableDef>,
    renamed: Vec<(String, String)>,
    dropped: Vec<String>,
});

stored_struct!(Statement for statement::Statement {
    pieces: Vec<Piece>,
    settings: SessionSettings,
    #[serde(default)]
    generated: Vec<(String, String)>,
    #[serde(default)]
    defers_unique_keys: bool,
});

stored_enum!(Piece for statement::Piece {
    Text(text: String),
    Table(name: TableName),
    Constraint(name: String),
    Partitioning(text: String),
    Index(clause: IndexClause),
});

stored_struct!(IndexClause for statement::IndexClause {
    name: String,
    text: String,
});
