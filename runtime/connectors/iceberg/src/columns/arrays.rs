//! Cells in Arrow's arrays.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, LargeBinaryArray, ListArray, StringArray,
    builder::{
        BooleanBuilder, Decimal128Builder, Float32Builder, Float64Builder, Int32Builder,
        Int64Builder, LargeBinaryBuilder, NullBufferBuilder, OffsetBufferBuilder, StringBuilder,
    },
    cast::AsArray,
    new_null_array,
};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, FieldRef};

use super::cell::Cell;

/// Gathers the cells of one column. One that is not of its kind becomes NULL.
pub enum Builder {
    Boolean(BooleanBuilder),
    Int(Int32Builder),
    Long(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder),
    Text(StringBuilder),
    Bytes(LargeBinaryBuilder),
    List(Box<ListBuilder>),
    /// For a type that the job never writes. It counts the cells.
    Nulls(usize),
}

/// Gathers lists.
pub struct ListBuilder {
    item: FieldRef,
    items: Builder,
    offsets: OffsetBufferBuilder<i32>,
    nulls: NullBufferBuilder,
}

impl Builder {
    /// `bytes` is a guess at the size of all its texts.
    pub fn new(kind: &DataType, rows: usize, bytes: usize) -> Self {
        match kind {
            DataType::Boolean => Self::Boolean(BooleanBuilder::with_capacity(rows)),
            DataType::Int32 | DataType::Date32 => Self::Int(Int32Builder::with_capacity(rows)),
            DataType::Int64 | DataType::Timestamp(..) | DataType::Time64(_) => {
                Self::Long(Int64Builder::with_capacity(rows))
            }
            DataType::Float32 => Self::Float(Float32Builder::with_capacity(rows)),
            DataType::Float64 => Self::Double(Float64Builder::with_capacity(rows)),
            DataType::Decimal128(..) => {
                Self::Decimal(Decimal128Builder::with_capacity(rows).with_data_type(kind.clone()))
            }
            DataType::Utf8 => Self::Text(StringBuilder::with_capacity(rows, bytes)),
            DataType::LargeBinary | DataType::FixedSizeBinary(_) => {
                Self::Bytes(LargeBinaryBuilder::with_capacity(rows, bytes))
            }
            DataType::List(item) => Self::List(Box::new(ListBuilder {
                item: item.clone(),
                items: Self::new(item.data_type(), rows, bytes),
                offsets: OffsetBufferBuilder::new(rows),
                nulls: NullBufferBuilder::new(rows),
            })),
            _ => Self::Nulls(0),
        }
    }

    #[inline]
    pub fn push(&mut self, cell: &Cell<'_>) {
        match (&mut *self, cell) {
            (Self::Text(out), Cell::Text(text)) => out.append_value(text),
            (Self::Int(out), &Cell::Int(number)) => out.append_value(number as i32),
            (Self::Long(out), &Cell::Int(number)) => out.append_value(number),
            (Self::Boolean(out), &Cell::Int(number)) => out.append_value(number != 0),
            (Self::Float(out), &Cell::Float(number)) => out.append_value(number as f32),
            (Self::Double(out), &Cell::Float(number)) => out.append_value(number),
            (Self::Decimal(out), &Cell::Decimal(number)) => out.append_value(number),
            (Self::Bytes(out), Cell::Bytes(bytes)) => out.append_value(bytes),
            (Self::List(out), Cell::List(items)) => out.push(items),
            _ => self.push_null(),
        }
    }

    fn push_null(&mut self) {
        match self {
            Self::Boolean(out) => out.append_null(),
            Self::Int(out) => out.append_null(),
            Self::Long(out) => out.append_null(),
            Self::Float(out) => out.append_null(),
            Self::Double(out) => out.append_null(),
            Self::Decimal(out) => out.append_null(),
            Self::Text(out) => out.append_null(),
            Self::Bytes(out) => out.append_null(),
            Self::List(out) => {
                out.offsets.push_length(0);
                out.nulls.append_null();
            }
            Self::Nulls(count) => *count += 1,
        }
    }

    /// `kind` is the one that it was made for.
    pub fn finish(self, kind: &DataType) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Boolean(mut out) => Arc::new(out.finish()),
            Self::Int(mut out) => cast(&out.finish(), kind)?,
            Self::Long(mut out) => cast(&out.finish(), kind)?,
            Self::Float(mut out) => Arc::new(out.finish()),
            Self::Double(mut out) => Arc::new(out.finish()),
            Self::Decimal(mut out) => Arc::new(out.finish()),
            Self::Text(mut out) => Arc::new(out.finish()),
            Self::Bytes(mut out) => cast(&out.finish(), kind)?,
            Self::List(mut out) => {
                let nulls = out.nulls.finish();
                let items = out.items.finish(out.item.data_type())?;
                Arc::new(ListArray::try_new(
                    out.item,
                    out.offsets.finish(),
                    items,
                    nulls,
                )?)
            }
            Self::Nulls(count) => new_null_array(kind, count),
        })
    }
}

impl ListBuilder {
    fn push(&mut self, items: &[Cell<'_>]) {
        for item in items {
            self.items.push(item);
        }
        self.offsets.push_length(items.len());
        self.nulls.append_non_null();
    }
}

pub fn constant(cell: &Cell<'_>, kind: &DataType, rows: usize) -> Result<ArrayRef, ArrowError> {
    let mut builder = Builder::new(kind, rows, 0);
    for _ in 0..rows {
        builder.push(cell);
    }
    builder.finish(kind)
}

/// Reads the cells of one column.
pub enum Cells {
    Boolean(BooleanArray),
    Int(Int32Array),
    Long(Int64Array),
    Float(Float32Array),
    Double(Float64Array),
    Decimal(Decimal128Array),
    Text(StringArray),
    Bytes(LargeBinaryArray),
    List(ListArray, Box<Cells>),
}

impl Cells {
    pub fn new(array: &dyn Array) -> Result<Self, ArrowError> {
        Ok(match array.data_type() {
            DataType::Boolean => Self::Boolean(array.as_boolean().clone()),
            DataType::Int32 | DataType::Date32 => {
                Self::Int(cast(array, &DataType::Int32)?.as_primitive().clone())
            }
            DataType::Int64 | DataType::Timestamp(..) => {
                Self::Long(cast(array, &DataType::Int64)?.as_primitive().clone())
            }
            DataType::Float32 => Self::Float(array.as_primitive().clone()),
            DataType::Float64 => Self::Double(array.as_primitive().clone()),
            DataType::Decimal128(..) => Self::Decimal(array.as_primitive().clone()),
            DataType::Utf8 => Self::Text(array.as_string().clone()),
            DataType::Binary | DataType::LargeBinary => {
                Self::Bytes(cast(array, &DataType::LargeBinary)?.as_binary().clone())
            }
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                Self::List(lists.clone(), Box::new(Self::new(lists.values())?))
            }
            other => return Err(ArrowError::CastError(format!("cannot read {other}"))),
        })
    }

    #[inline]
    pub fn get(&self, at: usize) -> Cell<'_> {
        match self {
            Self::Int(array) if array.is_valid(at) => Cell::Int(array.value(at).into()),
            Self::Long(array) if array.is_valid(at) => Cell::Int(array.value(at)),
            Self::Text(array) if array.is_valid(at) => Cell::Text(array.value(at).into()),
            Self::Boolean(array) if array.is_valid(at) => Cell::Int(array.value(at).into()),
            Self::Float(array) if array.is_valid(at) => Cell::Float(array.value(at).into()),
            Self::Double(array) if array.is_valid(at) => Cell::Float(array.value(at)),
            Self::Decimal(array) if array.is_valid(at) => Cell::Decimal(array.value(at)),
            Self::Bytes(array) if array.is_valid(at) => Cell::Bytes(array.value(at).into()),
            Self::List(lists, items) if lists.is_valid(at) => {
                let offsets = lists.value_offsets();
                let places = offsets[at] as usize..offsets[at + 1] as usize;
                Cell::List(places.map(|place| items.get(place)).collect())
            }
            _ => Cell::Null,
        }
    }
}
