//! A statement with its parameters. Values go as arrays of text, so a statement's text holds none.

use std::{error::Error, fmt};

use bytes::BytesMut;
use tailrace_core::{
    fault::Fault,
    row::Value,
    table::{Column, TableName},
    target::Target,
};
use tailrace_postgres_types::text;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

/// A statement that is ready to run, and what its failure would mean.
#[derive(Default)]
pub struct Query {
    pub text: String,
    pub parameters: Vec<TextArray>,
    /// `None` for one that writes the ledger.
    pub tables: Option<Tables>,
    /// How many rows it must find, and what it means if it finds fewer.
    pub if_fewer: Option<(usize, Fault)>,
}

/// Whose rows a statement writes, and where, for its errors to say.
#[derive(Clone)]
pub struct Tables {
    source: TableName,
    sink: TableName,
}

impl Tables {
    pub fn of(target: &Target) -> Self {
        Self {
            source: target.source.clone(),
            sink: target.name.clone(),
        }
    }

    pub fn blame(&self, fault: Fault) -> Fault {
        let fault = fault.about(format_args!("writing {}", self.sink));
        fault.of_table(&self.source)
    }
}

/// A `text[]` in the protocol's binary form: a header, and each item after its length.
pub struct TextArray(Vec<u8>);

impl TextArray {
    /// The length that stands for NULL.
    const NULL: [u8; 4] = (-1_i32).to_be_bytes();

    /// Exactly `count` items must be pushed.
    pub fn for_items(count: usize) -> Self {
        let dimensions = 1;
        let may_have_nulls = 1;
        let first_index = 1;
        let header: [u32; 5] = [
            dimensions,
            may_have_nulls,
            Type::TEXT.oid(),
            count as u32,
            first_index,
        ];
        Self(header.into_iter().flat_map(u32::to_be_bytes).collect())
    }

    pub fn of(items: &[&str]) -> Self {
        let mut array = Self::for_items(items.len());
        for item in items {
            let length = item.len() as u32;
            array.0.extend_from_slice(&length.to_be_bytes());
            array.0.extend_from_slice(item.as_bytes());
        }
        array
    }

    /// A value that has no text is NULL.
    pub fn push(&mut self, column: &Column, value: Value<'_>) {
        let length_at = self.0.len();
        self.0.extend_from_slice(&Self::NULL);
        let text_at = self.0.len();
        if text::encode(column, value, &mut self.0).is_some() {
            let length = (self.0.len() - text_at) as u32;
            self.0[length_at..text_at].copy_from_slice(&length.to_be_bytes());
        }
    }
}

/// Gives only the size, so that values never reach logs.
impl fmt::Debug for TextArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes of values>", self.0.len())
    }
}

impl ToSql for TextArray {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::TEXT_ARRAY
    }

    to_sql_checked!();
}
