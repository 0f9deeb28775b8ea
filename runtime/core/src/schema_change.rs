//! What a DDL statement did to the source.

use std::sync::Arc;

use crate::{
    statement::Statement,
    table::{TableDef, TableName},
};

/// A change to the source's schema, as its log tells it.
#[derive(Clone, Debug, PartialEq)]
pub enum SchemaChange {
    /// A schema's default collation, or `None` if it is gone or unknown.
    SchemaDefault {
        schema: Arc<str>,
        collation: Option<String>,
    },
    DropSchema(Arc<str>),
    Create {
        name: TableName,
        def: Arc<TableDef>,
        statement: Statement,
        like: Option<TableName>,
    },
    Alter {
        name: TableName,
        def: Arc<TableDef>,
        statement: Statement,
        effects: AlterEffects,
    },
    /// Nothing has changed but the source's own notes on the table.
    Restate {
        name: TableName,
        def: Arc<TableDef>,
        /// The log itself says so, and not the source's catalogs as they are now.
        is_in_log: bool,
    },
    /// One after another, as one atomic step.
    Rename(Vec<(TableName, TableName)>),
    Truncate(TableName),
    /// Some of its partitions were truncated, and there is no telling which rows they had: repair
    /// it.
    TruncatePart(TableName),
    Drop(TableName),
    /// The table exists, but what the statement made of it cannot be worked out: snapshot it.
    Unrepeatable(TableName),
    /// Its definition stands, but its rows may have changed in a way that the log does not show:
    /// repair it.
    Unsure(TableName),
    /// Rows changed that the log does not show, in tables that it does not name: repair them all.
    Untraceable,
    /// Something happened to the table that must not be passed over: stop it.
    NotUnderstood {
        name: TableName,
        why: String,
    },
}

impl SchemaChange {
    /// Its one table, unless it is about several or about a schema.
    pub fn table(&self) -> Option<&TableName> {
        match self {
            Self::Create { name, .. }
            | Self::Alter { name, .. }
            | Self::Restate { name, .. }
            | Self::NotUnderstood { name, .. }
            | Self::Truncate(name)
            | Self::TruncatePart(name)
            | Self::Drop(name)
            | Self::Unrepeatable(name)
            | Self::Unsure(name) => Some(name),
            Self::SchemaDefault { .. }
            | Self::DropSchema(_)
            | Self::Rename(_)
            | Self::Untraceable => None,
        }
    }

    pub fn touches(&self, table: &TableName) -> bool {
        match self {
            Self::Restate { .. } => false,
            Self::DropSchema(schema) => *schema == table.schema,
            Self::Rename(moves) => moves.iter().any(|(from, to)| from == table || to == table),
            Self::Untraceable => true,
            _ => self.table() == Some(table),
        }
    }
}

/// What an ALTER did that its two definitions do not show.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AlterEffects {
    /// Old and new names.
    pub renamed_columns: Vec<(String, String)>,
    /// A dropped one may have had the same name.
    pub added_columns: Vec<String>,
    pub removes_rows: bool,
    /// Those whose values the source may have changed to fit, as a NULL to zero, by their new names.
    pub coerced_columns: Vec<String>,
}
