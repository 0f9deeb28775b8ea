//! One value as a table holds it.

use std::{borrow::Cow, collections::BTreeMap};

use iceberg::spec::{Literal, PrimitiveLiteral};
use serde::{Deserialize, Serialize};

/// What a row of a shared table gets in the fields that its shard lacks, by their ids. Its JSON is a
/// stored format.
pub type Defaults = BTreeMap<i32, Cell<'static>>;

/// A type that is promoted keeps its cells, so files of any age compare alike.
#[derive(Serialize, Deserialize, Clone, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// Also a boolean, the days of a date, and the microseconds of a time.
    Int(i64),
    Float(#[serde(with = "float_bits")] f64),
    /// With no point.
    Decimal(i128),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    List(Vec<Cell<'a>>),
    /// The text of a value that the column's type cannot hold.
    Unfit(Cow<'a, str>),
}

const NULL: u8 = 0;
const UNFIT: u8 = 1;
const FIT: u8 = 2;

impl<'a> Cell<'a> {
    pub fn of_literal(literal: &'a PrimitiveLiteral) -> Option<Self> {
        Some(match literal {
            PrimitiveLiteral::Boolean(flag) => Self::Int((*flag).into()),
            PrimitiveLiteral::Int(number) => Self::Int((*number).into()),
            PrimitiveLiteral::Long(number) => Self::Int(*number),
            PrimitiveLiteral::Float(number) => Self::Float(number.0.into()),
            PrimitiveLiteral::Double(number) => Self::Float(number.0),
            PrimitiveLiteral::Int128(number) => Self::Decimal(*number),
            PrimitiveLiteral::String(text) => Self::Text(text.into()),
            PrimitiveLiteral::Binary(bytes) => Self::Bytes(bytes.into()),
            PrimitiveLiteral::UInt128(uuid) => Self::Bytes(uuid.to_be_bytes().to_vec().into()),
            _ => return None,
        })
    }

    /// Of a field's default, as format 3 has them.
    pub fn of_default(default: Option<&'a Literal>) -> Self {
        match default {
            Some(Literal::Primitive(literal)) => Self::of_literal(literal).unwrap_or(Self::Null),
            Some(Literal::List(items)) => Self::List(
                items
                    .iter()
                    .map(|item| Self::of_default(item.as_ref()))
                    .collect(),
            ),
            _ => Self::Null,
        }
    }

    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Null => Cell::Null,
            Self::Int(number) => Cell::Int(number),
            Self::Float(number) => Cell::Float(number),
            Self::Decimal(number) => Cell::Decimal(number),
            Self::Text(text) => Cell::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Cell::Bytes(bytes.into_owned().into()),
            Self::List(items) => Cell::List(items.into_iter().map(Self::into_owned).collect()),
            Self::Unfit(text) => Cell::Unfit(text.into_owned().into()),
        }
    }

    /// Only equal cells pack alike, and none packs to the beginning of another.
    pub fn pack(&self, out: &mut Vec<u8>) {
        out.push(match self {
            Self::Null => NULL,
            Self::Unfit(_) => UNFIT,
            _ => FIT,
        });
        match self {
            Self::Null => {}
            Self::Int(number) => out.extend((number ^ i64::MIN).to_be_bytes()),
            Self::Decimal(number) => out.extend((number ^ i128::MIN).to_be_bytes()),
            Self::Float(number) if number.is_nan() => out.extend(f64::NAN.to_be_bytes()),
            Self::Float(number) => out.extend(number.to_be_bytes()),
            Self::Text(text) | Self::Unfit(text) => pack_bytes(text.as_bytes(), out),
            Self::Bytes(bytes) => pack_bytes(bytes, out),
            Self::List(items) => {
                out.extend((items.len() as u64).to_be_bytes());
                for item in items {
                    item.pack(out);
                }
            }
        }
    }

    /// Packed, if such cells sort as their packed bytes do. Then it can be a bound.
    pub fn as_bound(&self) -> Option<Vec<u8>> {
        let (Self::Int(_) | Self::Decimal(_) | Self::Text(_) | Self::Bytes(_)) = self else {
            return None;
        };
        let mut packed = Vec::new();
        self.pack(&mut packed);
        Some(packed)
    }
}

/// Whether the first of some packed cells is one that a column's bounds speak of.
pub fn is_within_bounds(packed: &[u8]) -> bool {
    packed.first() == Some(&FIT)
}

/// Two zeros end them, so a zero within them is followed by a one.
fn pack_bytes(mut bytes: &[u8], out: &mut Vec<u8>) {
    while let Some(zero) = memchr::memchr(0, bytes) {
        out.extend_from_slice(&bytes[..=zero]);
        out.push(1);
        bytes = &bytes[zero + 1..];
    }
    out.extend_from_slice(bytes);
    out.extend([0, 0]);
}

/// JSON has no infinity.
mod float_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(number: &f64, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_u64(number.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
        u64::deserialize(input).map(f64::from_bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_sort_as_their_cells() {
        let bytes = [
            &b""[..],
            b"\0",
            b"\0\0",
            b"\0a",
            b"a",
            b"a\0",
            b"a\x01",
            b"b",
        ];
        let ascending = [
            [i64::MIN, -1, 0, 256, i64::MAX].map(Cell::Int).to_vec(),
            [-300, -1, 0, 1 << 100].map(Cell::Decimal).to_vec(),
            bytes.map(|bytes| Cell::Bytes(bytes.into())).to_vec(),
        ];
        for cells in ascending {
            let packed: Vec<_> = cells.iter().map(|cell| cell.as_bound().unwrap()).collect();
            assert!(packed.is_sorted_by(|a, b| a < b && !b.starts_with(a)));
        }
    }
}
