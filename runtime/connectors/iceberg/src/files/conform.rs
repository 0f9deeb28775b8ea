//! Gives a file's columns the types of the table's fields, and supplies those that it lacks. Fields go
//! by their ids at every depth, since their names and places can change.

use std::{collections::HashMap, sync::Arc};

use arrow_array::{
    Array, ArrayRef, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray,
    cast::AsArray,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Field, Fields, SchemaRef as ArrowSchema};
use iceberg::{
    arrow::schema_to_arrow_schema,
    spec::{NestedFieldRef, Schema},
};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use tailrace_core::fault::{Fault, Reason, Result};

use crate::{
    columns::{arrays::constant, cell::Cell},
    storage::{damage, fault},
};

/// For some of a table's fields.
pub struct Conformer {
    schema: Schema,
    arrow: ArrowSchema,
}

/// The columns that a file has at one depth, by their ids.
type Found<'a> = HashMap<Option<i32>, &'a ArrayRef>;

fn id_of(field: &Field) -> Option<i32> {
    field
        .metadata()
        .get(PARQUET_FIELD_ID_META_KEY)?
        .parse()
        .ok()
}

fn by_id<'a>(fields: &Fields, columns: &'a [ArrayRef]) -> Found<'a> {
    let ids = fields.iter().map(|field| id_of(field));
    ids.zip(columns).collect()
}

impl Conformer {
    pub fn new(fields: &[NestedFieldRef]) -> Result<Self> {
        let schema = Schema::builder().with_fields(fields.to_vec()).build();
        let schema = schema.map_err(fault)?;
        let arrow = Arc::new(schema_to_arrow_schema(&schema).map_err(fault)?);
        Ok(Self { schema, arrow })
    }

    pub fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let found = by_id(batch.schema_ref().fields(), batch.columns());
        let mut arrays = Vec::new();
        for field in self.arrow.fields() {
            // Its own words could quote a value.
            arrays.push(self.column(field, &found, rows).map_err(|_| {
                let (name, kind) = (field.name(), field.data_type());
                let message = format!("a data file has values for {name} that are not {kind}");
                Fault::intervene(Reason::TargetMisfit, message)
            })?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.arrow.clone(), arrays, &options).map_err(damage)
    }

    fn column(
        &self,
        field: &Field,
        found: &Found<'_>,
        rows: usize,
    ) -> Result<ArrayRef, ArrowError> {
        let id = id_of(field);
        if let Some(array) = found.get(&id) {
            return self.convert(array, field.data_type());
        }
        let described = id.and_then(|id| self.schema.field_by_id(id));
        let default = described.and_then(|field| field.initial_default.as_ref());
        constant(&Cell::of_default(default), field.data_type(), rows)
    }

    fn convert(&self, array: &dyn Array, kind: &DataType) -> Result<ArrayRef, ArrowError> {
        let nulls = array.nulls().cloned();
        Ok(match (array.data_type(), kind) {
            (DataType::Struct(had), DataType::Struct(fields)) => {
                let found = by_id(had, array.as_struct().columns());
                let mut columns = Vec::new();
                for field in fields {
                    columns.push(self.column(field, &found, array.len())?);
                }
                Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?)
            }
            (DataType::List(_), DataType::List(item)) => {
                let lists = array.as_list::<i32>();
                let items = self.convert(lists.values(), item.data_type())?;
                let offsets = lists.offsets().clone();
                Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
            }
            (DataType::Map(..), DataType::Map(entry, is_sorted)) => {
                let maps = array.as_map();
                let entries = self.convert(maps.entries(), entry.data_type())?;
                let (offsets, entries) = (maps.offsets().clone(), entries.as_struct().clone());
                Arc::new(MapArray::try_new(
                    entry.clone(),
                    offsets,
                    entries,
                    nulls,
                    *is_sorted,
                )?)
            }
            _ => {
                // By default, a value that cannot be cast would become NULL.
                let strictly = CastOptions {
                    safe: false,
                    ..CastOptions::default()
                };
                cast_with_options(array, kind, &strictly)?
            }
        })
    }
}
