//! Table definitions.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::charset;

/// A table, by its schema (or database) and its own name.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub schema: Arc<str>,
    pub table: Arc<str>,
}

impl TableName {
    pub fn new(schema: &str, table: &str) -> Self {
        Self {
            schema: schema.into(),
            table: table.into(),
        }
    }

    /// The same in every process and release.
    pub fn stable_hash(&self) -> u64 {
        xxh3_64(&[self.schema.as_bytes(), b"\0", self.table.as_bytes()].concat())
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

/// What a column's values are, as far as a sink of another kind must know.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum DataType {
    Int {
        bytes: u8,
        unsigned: bool,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit(u8),
    Year,
    Date,
    /// Each with its digits of a second.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// At most `length` characters, or bytes if the column has no collation.
    String {
        length: u32,
        fixed: bool,
    },
    /// Text or bytes whose length fits in `length_bytes`.
    Blob {
        length_bytes: u8,
    },
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
    Geometry,
    Vector,
    /// A type of the source's own that is this many bytes.
    Packed(u8),
    /// A decimal of any size and scale.
    Numeric,
}

impl DataType {
    pub fn has_date(&self) -> bool {
        matches!(self, Self::Date | Self::DateTime(_) | Self::Timestamp(_))
    }
}

/// Labels are kept as text. One that is not has each byte as a character of a private range, which
/// begins here.
pub const RAW_BYTES: u32 = 0x10_ff00;

pub fn is_raw_label(label: &str) -> bool {
    !label.is_empty() && label.chars().all(|c| u32::from(c) >= RAW_BYTES)
}

/// One column of a [`TableDef`].
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    /// For text; it also names the character set.
    pub collation: Option<String>,
    pub nullable: bool,
    /// The type, the default and the generating clause as the source would write them.
    pub type_sql: String,
    pub default_sql: Option<String>,
    pub generated_sql: Option<String>,
    /// Its other attributes, such as a comment.
    pub extra_sql: String,
    pub auto_increment: bool,
    /// The places of the labels that are stand-ins. Only a definition that an earlier release
    /// stored has any.
    pub unknown_labels: Vec<usize>,
    /// Whose SQL its texts are in. A computed column has none.
    pub dialect: String,
    /// For an enumeration whose values travel as their labels.
    pub labels: Option<Vec<String>>,
    /// The expression that new rows get, where `default_sql` speaks only of rows that are older
    /// than the column.
    pub initial_sql: Option<String>,
    /// The source's id for it, which outlasts a rename and is never used again, if it has such ids.
    pub id: Option<u64>,
    /// For an amount of money: its currency's decimals, unless they are two.
    pub money_scale: Option<u8>,
    /// The generating clause of a stored column that depends on its writer's session, and so counts
    /// as a plain one.
    pub flattened_sql: Option<String>,
}

impl Column {
    pub fn plain(name: &str, data_type: DataType) -> Self {
        Self {
            name: name.into(),
            data_type,
            collation: None,
            nullable: true,
            type_sql: String::new(),
            default_sql: None,
            generated_sql: None,
            extra_sql: String::new(),
            auto_increment: false,
            unknown_labels: Vec::new(),
            dialect: String::new(),
            labels: None,
            initial_sql: None,
            id: None,
            money_scale: None,
            flattened_sql: None,
        }
    }

    pub fn text(name: &str, length: Option<u32>) -> Self {
        let data_type = length.map_or(DataType::Blob { length_bytes: 4 }, |length| {
            DataType::String {
                length,
                fixed: false,
            }
        });
        Self {
            collation: Some(charset::EXACT.into()),
            ..Self::plain(name, data_type)
        }
    }

    pub fn takes_the_same_values(&self, other: &Self) -> bool {
        let in_sink = |column: &Self| {
            let collation = column.collation.as_deref()?;
            Some(charset::stand_in(collation).unwrap_or_else(|| collation.into()))
        };
        self.data_type == other.data_type
            && in_sink(self) == in_sink(other)
            && self.nullable == other.nullable
    }

    /// Whether it has lost labels, or digits before the point, and so takes each of the old column's
    /// values as it is or not at all.
    pub fn only_restricts(&self, old: &Self) -> bool {
        use DataType::{Decimal, Enum, Set};
        match (&old.data_type, &self.data_type) {
            (Enum(all), Enum(some)) | (Set(all), Set(some)) => {
                some.len() < all.len() && all.iter().filter(|label| some.contains(label)).eq(some)
            }
            (
                Decimal {
                    precision: old_digits,
                    scale: old_scale,
                },
                Decimal {
                    precision: digits,
                    scale,
                },
            ) => old_scale == scale && digits < old_digits,
            _ => false,
        }
    }

    /// Whether a sink of its dialect gives it another collation, which may order it otherwise.
    pub fn has_stand_in(&self) -> bool {
        self.collation
            .as_deref()
            .and_then(charset::stand_in)
            .is_some()
    }

    /// Its values are 0 and 1.
    pub fn boolean(name: &str) -> Self {
        Self {
            type_sql: "boolean".into(),
            ..Self::plain(
                name,
                DataType::Int {
                    bytes: 1,
                    unsigned: false,
                },
            )
        }
    }

    pub fn is_boolean(&self) -> bool {
        self.type_sql == "boolean"
    }

    pub fn is_binary(&self) -> bool {
        use DataType::{Blob, Geometry, Packed, String, Vector};
        self.collation.is_none()
            && matches!(
                self.data_type,
                String { .. } | Blob { .. } | Geometry | Vector | Packed(_)
            )
    }

    /// Whether a value that both columns can hold has the same text in each.
    pub fn is_spelt_as(&self, other: &Self) -> bool {
        use DataType::{Blob, Decimal, Int, String};
        match (&self.data_type, &other.data_type) {
            (Int { .. }, Int { .. }) => self.is_boolean() == other.is_boolean(),
            (String { .. } | Blob { .. }, String { .. } | Blob { .. }) => {
                self.is_binary() == other.is_binary()
            }
            (Decimal { scale: a, .. }, Decimal { scale: b, .. }) => a == b,
            (a, b) => a == b,
        }
    }

    pub fn is_virtual(&self) -> bool {
        self.generated_sql
            .as_ref()
            .is_some_and(|clause| clause.ends_with("VIRTUAL"))
    }

    /// Whether all servers of its dialect put its values in one order, whatever their locales.
    pub fn has_fixed_order(&self) -> bool {
        matches!(
            self.data_type,
            DataType::Int { .. } | DataType::Decimal { .. }
        ) || self.data_type.has_date()
            || self.type_sql == "uuid"
    }

    /// Whether two values are equal only if their bytes are.
    pub fn compares_bytewise(&self) -> bool {
        match self.data_type {
            DataType::String { .. } | DataType::Blob { .. } => self
                .collation
                .as_deref()
                .is_none_or(|name| name == charset::EXACT),
            DataType::Numeric => false,
            DataType::Float
            | DataType::Double
            | DataType::Json
            | DataType::Geometry
            | DataType::Vector => false,
            _ => true,
        }
    }
}

/// What an [`Index`] enforces, or what made it.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexKind {
    Primary,
    Unique,
    Plain,
    /// Made by the server for a foreign key, and dropped by it once another index serves.
    Implicit,
    /// Full-text and spatial indexes.
    Special,
}

/// A column of an [`Index`], or the first so many characters of one.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct IndexPart {
    /// `None` for an expression.
    pub column: Option<String>,
    pub prefix: Option<u32>,
}

/// An index or a key of a table.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Index {
    pub name: String,
    pub kind: IndexKind,
    pub parts: Vec<IndexPart>,
}

impl Index {
    pub fn is_unique(&self) -> bool {
        matches!(self.kind, IndexKind::Primary | IndexKind::Unique)
    }
}

/// What a foreign key does to the child when its parent row goes or changes.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    Restrict,
    Cascade,
    SetNull,
}

/// A child table's reference to its parent.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Reaction,
    pub on_update: Reaction,
}

impl ForeignKey {
    /// Whether a change to the parent changes the child, which the log does not show.
    pub fn cascades(&self) -> bool {
        (self.on_delete, self.on_update) != (Reaction::Restrict, Reaction::Restrict)
    }
}

/// The column by which InnoDB's full-text indexes know a table's rows, if the table has it.
pub const DOCUMENT_ID: &str = "FTS_DOC_ID";

/// A table's definition at one position in the log.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub struct TableDef {
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    /// What a new text column gets.
    pub collation: Option<String>,
    pub partitioned: bool,
    /// The table has no snapshots, so reading it whole takes a lock.
    pub non_transactional: bool,
    /// The server keeps its files encrypted.
    pub encrypted: bool,
    /// The unique index by which the log names a row, if the source has chosen one.
    pub identity: Option<String>,
    /// What else the source knows the table by. Only the source reads it.
    pub notes: String,
    /// The source's ids for the table and its partitions, which outlast a rename, if it has such
    /// ids.
    pub parts: Vec<u64>,
    /// The tables whose queries also return its rows.
    pub ancestors: Vec<TableName>,
}

pub fn same_name(a: &str, b: &str) -> bool {
    a.chars()
        .flat_map(char::to_lowercase)
        .eq(b.chars().flat_map(char::to_lowercase))
}

impl TableDef {
    pub fn find(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| {
            self.columns
                .iter()
                .position(|column| same_name(&column.name, name))
        })
    }

    /// The index that identifies a row: the chosen one, the primary key, or else the first unique
    /// one with no NULLs.
    pub fn key_index(&self) -> Option<&Index> {
        let usable = |index: &&Index| {
            let solid = |part: &IndexPart| {
                let column = part
                    .column
                    .as_deref()
                    .and_then(|name| self.find(name))
                    .map(|at| &self.columns[at]);
                column.is_some_and(|column| !column.nullable && !column.is_virtual())
            };
            index.kind == IndexKind::Unique && index.parts.iter().all(solid)
        };
        let whole = |index: &&Index| index.parts.iter().all(|part| part.prefix.is_none());
        let chosen = self
            .indexes
            .iter()
            .find(|index| Some(&index.name) == self.identity.as_ref());
        let primary = chosen.or_else(|| {
            self.indexes
                .iter()
                .find(|index| index.kind == IndexKind::Primary)
        });
        primary
            .or_else(|| self.indexes.iter().filter(usable).find(whole))
            .or_else(|| self.indexes.iter().find(usable))
    }

    pub fn key(&self) -> Vec<usize> {
        let parts = self.key_index().into_iter().flat_map(|index| &index.parts);
        parts
            .filter_map(|part| self.find(part.column.as_deref()?))
            .collect()
    }

    pub fn has_full_text_index(&self, name: &str) -> bool {
        let mut indexes = self.indexes.iter();
        indexes.any(|index| index.name == name && self.is_full_text(index))
    }

    fn is_full_text(&self, index: &Index) -> bool {
        let is_text = |part: &IndexPart| {
            let at = part.column.as_deref().and_then(|name| self.find(name));
            at.is_some_and(|at| self.columns[at].collation.is_some())
        };
        index.kind == IndexKind::Special && index.parts.iter().all(is_text)
    }

    /// Whether it takes a new row only with a [`DOCUMENT_ID`] a little above all that it has had. So
    /// its changes must keep the log's order, and no old row can be written again.
    pub fn has_rising_column(&self) -> bool {
        self.indexes.iter().any(|index| self.is_full_text(index))
            && self.columns.iter().any(|column| column.name == DOCUMENT_ID)
    }

    /// Whether no two rows can agree in all of these columns.
    pub fn is_unique_on(&self, columns: &[String]) -> bool {
        let is_among = |part: &IndexPart| {
            let name = part.column.as_deref();
            name.is_some_and(|name| columns.iter().any(|column| same_name(column, name)))
        };
        self.indexes
            .iter()
            .any(|index| index.is_unique() && index.parts.iter().all(is_among))
    }

    /// Whether rows with different keys can conflict.
    pub fn has_second_unique_key(&self) -> bool {
        let Some(key) = self.key_index() else {
            return self.indexes.iter().any(Index::is_unique);
        };
        let implied = |index: &Index| key.parts.iter().all(|part| index.parts.contains(part));
        self.indexes
            .iter()
            .any(|index| index.is_unique() && !implied(index))
    }
}
