//! The text of a DDL statement, in pieces.

use serde::{Deserialize, Serialize};

use crate::table::{TableDef, TableName};

/// A statement in the source's dialect, with every name that a route may change set apart.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub struct Statement {
    pub pieces: Vec<Piece>,
    /// The settings of the source's session that decide what the statement means.
    pub settings: Vec<(String, String)>,
    /// From a source that gives no text: each generated column's name and expression.
    pub generated: Vec<(String, String)>,
    /// A new table's second unique keys may be left out, and built with its other late indexes.
    pub defers_unique_keys: bool,
}

/// A part of a [`Statement`].
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Table(TableName),
    /// The name of a constraint, which must be unique in its schema.
    Constraint(String),
    /// Left out of a table that does not follow the source's partition changes.
    Partitioning(String),
    /// One of a new table's plain indexes, which may be left out and built once the rows are in.
    Index(IndexClause),
}

/// An index's name, and its clause in `CREATE TABLE`.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct IndexClause {
    pub name: String,
    pub text: String,
}

impl Statement {
    /// Stands for a table's partitioning among its constraints. No constraint has this name.
    pub const PARTITIONING: &str = "";

    /// One with no text, from which the sink makes the table by its definition.
    pub fn outline(def: &TableDef) -> Self {
        let plain = def.indexes.iter().filter(|index| !index.is_unique());
        let pieces = plain.map(|index| {
            Piece::Index(IndexClause {
                name: index.name.clone(),
                text: String::new(),
            })
        });
        Self {
            pieces: pieces.collect(),
            ..Self::default()
        }
    }

    pub fn is_outline(&self) -> bool {
        !self
            .pieces
            .iter()
            .any(|piece| matches!(piece, Piece::Text(_)))
    }

    /// The names of its constraints, with [`Self::PARTITIONING`] if it has that.
    pub fn constraints(&self) -> Vec<String> {
        let mut names = Vec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Constraint(name) => names.push(name.clone()),
                Piece::Partitioning(_) => names.push(Self::PARTITIONING.into()),
                Piece::Text(_) | Piece::Table(_) | Piece::Index(_) => {}
            }
        }
        names
    }

    pub fn has_index(&self, name: &str) -> bool {
        self.pieces
            .iter()
            .any(|piece| matches!(piece, Piece::Index(index) if index.name == name))
    }

    /// Takes out the indexes that may wait.
    pub fn defer_indexes(&mut self, may_wait: impl Fn(&str) -> bool) -> Vec<IndexClause> {
        let taken = self.pieces.extract_if(
            ..,
            |piece| matches!(piece, Piece::Index(index) if may_wait(&index.name)),
        );
        taken
            .filter_map(|piece| {
                if let Piece::Index(index) = piece {
                    Some(index)
                } else {
                    None
                }
            })
            .collect()
    }
}
