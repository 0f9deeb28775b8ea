//! The one value model, for snapshots and for the log alike.
//!
//! A row is its values packed one after another, so it is hashed, held and sent without being
//! taken apart. The packing is part of the stored format of paused rows and chunk bounds.

use std::fmt;

use bytes::{BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

/// What a value means is up to its column's type.
#[derive(Clone, Copy, PartialEq)]
pub enum Value<'a> {
    /// The log left this column out.
    Absent,
    Null,
    /// Integers, years, bits, an enum's index from 1 and a set's mask.
    Int(i128),
    /// Single-precision values are widened, which is exact.
    Float(f64),
    /// Binary data, text in its column's character set, JSON that survives as text, and decimals
    /// and times in ASCII: `-1.50`, `2024-02-29 01:02:03.000400`. Instants are in UTC.
    Bytes(&'a [u8]),
    /// A packed [`super::json::Json`] whose text alone would lose a type or a digit.
    JsonTree(&'a [u8]),
    /// Packed [`super::json::Edit`]s to a document that the log left out.
    JsonEdits(&'a [u8]),
}

/// Begins the text, in a column of [`super::charset::EXACT`], of a value that the source stores
/// and that has no text. No UTF-8 has this byte. The rest is the source's own form of the value.
/// Such a row reaches no sink: it is rejected, and can be skipped.
pub const UNREADABLE: u8 = 0xff;

/// Gives only the kind, so that values never reach logs.
impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("Absent"),
            Self::Null => f.write_str("Null"),
            Self::Int(_) => f.write_str("<integer>"),
            Self::Float(_) => f.write_str("<float>"),
            Self::Bytes(bytes) => write!(f, "<{} bytes>", bytes.len()),
            Self::JsonTree(_) | Self::JsonEdits(_) => f.write_str("<JSON>"),
        }
    }
}

const ABSENT: u8 = 0;
const NULL: u8 = 1;
const NEGATIVE: u8 = 2;
const NATURAL: u8 = 3;
const FLOAT: u8 = 4;
const BYTES: u8 = 5;
const JSON_TREE: u8 = 6;
const JSON_EDITS: u8 = 7;

impl Value<'_> {
    /// Equal values pack to equal bytes, and integers sort as their bytes do.
    #[inline]
    pub fn pack(self, out: &mut impl BufMut) {
        let (tag, bytes) = match self {
            Self::Absent => return out.put_u8(ABSENT),
            Self::Null => return out.put_u8(NULL),
            Self::Int(number) => {
                out.put_u8(if number < 0 { NEGATIVE } else { NATURAL });
                return out.put_u64(number as u64);
            }
            Self::Float(number) => {
                out.put_u8(FLOAT);
                return out.put_f64(number);
            }
            Self::Bytes(bytes) => (BYTES, bytes),
            Self::JsonTree(bytes) => (JSON_TREE, bytes),
            Self::JsonEdits(bytes) => (JSON_EDITS, bytes),
        };
        out.put_u8(tag);
        out.put_u32(bytes.len() as u32);
        out.put_slice(bytes);
    }

    /// Whether the value stands without the row's earlier state.
    pub fn is_whole(self) -> bool {
        !matches!(self, Self::Absent | Self::JsonEdits(_))
    }
}

/// A row's values, packed. It is cheap to clone.
#[derive(Serialize, Deserialize, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Row(Bytes);

impl Row {
    /// From the bytes that [`Value::pack`] wrote.
    pub fn from_packed(packed: impl Into<Bytes>) -> Self {
        Self(packed.into())
    }

    pub fn values(&self) -> Values<'_> {
        Values(&self.0)
    }

    #[inline]
    pub fn get(&self, column: usize) -> Value<'_> {
        self.values().nth(column).unwrap_or(Value::Absent)
    }

    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }

    pub fn packed(&self) -> &[u8] {
        &self.0
    }

    pub fn into_packed(self) -> Bytes {
        self.0
    }

    pub fn project(&self, columns: &[usize]) -> Self {
        columns.iter().map(|&column| self.get(column)).collect()
    }

    /// This image, with the earlier one's value wherever it has left one out.
    pub fn over(&self, earlier: &Self) -> Self {
        let mut earlier = earlier.values();
        let fill = |value| match (value, earlier.next()) {
            (Value::Absent, Some(old)) => old,
            _ => value,
        };
        self.values().map(fill).collect()
    }

    /// Packs the given columns alone.
    pub fn pack_columns(&self, columns: &[usize], out: &mut Vec<u8>) {
        for &column in columns {
            self.get(column).pack(out);
        }
    }
}

impl<'a> FromIterator<Value<'a>> for Row {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut packed = Vec::new();
        for value in values {
            value.pack(&mut packed);
        }
        Self(packed.into())
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<row of {} bytes>", self.0.len())
    }
}

/// The values of a [`Row`], in the order of its columns.
pub struct Values<'a>(&'a [u8]);

impl<'a> Values<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.take()?);
        self.0.split_off(..length as usize)
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        Some(match self.take::<1>()?[0] {
            ABSENT => Value::Absent,
            NULL => Value::Null,
            NEGATIVE => Value::Int(i64::from_be_bytes(self.take()?).into()),
            NATURAL => Value::Int(u64::from_be_bytes(self.take()?).into()),
            FLOAT => Value::Float(f64::from_be_bytes(self.take()?)),
            BYTES => Value::Bytes(self.bytes()?),
            JSON_TREE => Value::JsonTree(self.bytes()?),
            JSON_EDITS => Value::JsonEdits(self.bytes()?),
            _ => return None,
        })
    }
}

/// Packs rows into shared slabs, so that a row costs no allocation of its own.
#[derive(Default)]
pub struct RowBuilder(BytesMut);

impl RowBuilder {
    const SLAB_BYTES: usize = 16 << 10;

    #[inline]
    pub fn push(&mut self, value: Value<'_>) {
        value.pack(&mut self.0);
    }

    #[inline]
    pub fn finish(&mut self) -> Row {
        let row = Row(self.0.split().freeze());
        if self.0.capacity() < row.size_bytes().max(256) {
            self.0 = BytesMut::with_capacity(Self::SLAB_BYTES);
        }
        row
    }

    /// Forgets a row that could not be finished.
    pub fn discard(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_back_as_they_went_in() {
        let values = [
            Value::Int(i64::MIN.into()),
            Value::Int(u64::MAX.into()),
            Value::Absent,
            Value::Null,
            Value::Float(-0.1),
            Value::Bytes(b""),
            Value::Bytes(b"\0a"),
            Value::JsonTree(b"t"),
            Value::JsonEdits(b"e"),
        ];
        assert_eq!(Row::from_iter(values).values().collect::<Vec<_>>(), values);
    }

    #[test]
    fn integers_sort_as_their_bytes() {
        let packed = [i64::MIN.into(), -1, 0, 255, 256, u64::MAX.into()]
            .map(|n| Row::from_iter([Value::Int(n)]).0);
        assert!(packed.is_sorted());
    }
}
