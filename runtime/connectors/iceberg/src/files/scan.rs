//! Reads a Parquet file by field ids, whichever engine wrote it and under whichever schema.

use std::ops::Range;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use iceberg::{
    arrow::ArrowFileReader,
    io::{FileIO, FileMetadata, InputFile},
    spec::{DataFile, DataFileFormat, NestedFieldRef},
};
use parquet::arrow::{
    ParquetRecordBatchStreamBuilder, ProjectionMask,
    arrow_reader::{
        ArrowReaderMetadata, ArrowReaderOptions, RowSelection, statistics::StatisticsConverter,
    },
};
use roaring::RoaringTreemap;
use tailrace_core::fault::{Fault, Reason, Result};

use super::{BATCH_BYTES, BATCH_ROWS, conform::Conformer, names::file_name};
use crate::{
    columns::{arrays::Cells, cell::Cell},
    storage::{damage, fault},
};

/// A file whose footer has been read.
pub struct Scan {
    input: InputFile,
    size: u64,
    footer: ArrowReaderMetadata,
    /// The id of each of its columns.
    ids: Vec<i32>,
}

/// One row group.
#[derive(Clone)]
pub struct Group {
    index: usize,
    /// The positions of its rows in the file.
    pub rows: Range<u64>,
}

/// The least and the greatest value of a field, [packed](Cell::as_bound). `None` if they are not known.
pub type Bounds = Option<(Vec<u8>, Vec<u8>)>;

/// Says that the job cannot work with a file which another engine wrote.
pub fn unreadable(file: &DataFile, what: &str) -> Fault {
    // Its folder may be named after a row's value.
    let name = file_name(file.file_path());
    let message =
        format!("the table's file {name:?} {what}; compact the table with another engine");
    Fault::intervene(Reason::TargetMisfit, message)
}

/// As its manifest has them.
pub fn bounds_of_file(file: &DataFile, id: i32) -> Bounds {
    let [lower, upper] = [file.lower_bounds(), file.upper_bounds()]
        .map(|bounds| Cell::of_literal(bounds.get(&id)?.literal())?.as_bound());
    lower.zip(upper)
}

impl Scan {
    pub async fn open(io: &FileIO, file: &DataFile) -> Result<Self> {
        if file.file_format() != DataFileFormat::Parquet {
            return Err(unreadable(file, "is not Parquet"));
        }
        let input = io.new_input(file.file_path()).map_err(fault)?;
        let size = file.file_size_in_bytes();
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let mut reader = reader(&input, size).await?;
        let footer = ArrowReaderMetadata::load_async(&mut reader, options).await;
        let footer = footer.map_err(damage)?;
        let mut ids = Vec::new();
        for column in footer.parquet_schema().root_schema().get_fields() {
            if !column.get_basic_info().has_id() {
                return Err(unreadable(file, "has no field ids"));
            }
            ids.push(column.get_basic_info().id());
        }
        Ok(Self {
            input,
            size,
            footer,
            ids,
        })
    }

    pub fn groups(&self) -> Vec<Group> {
        let (mut groups, mut first) = (Vec::new(), 0);
        for (index, group) in self.footer.metadata().row_groups().iter().enumerate() {
            let rows = first..first + group.num_rows().unsigned_abs();
            first = rows.end;
            groups.push(Group { index, rows });
        }
        groups
    }

    pub fn bounds(&self, group: &Group, id: i32) -> Bounds {
        let place = self.ids.iter().position(|&own| own == id)?;
        let (arrow, parquet) = (self.footer.schema(), self.footer.parquet_schema());
        let converter =
            StatisticsConverter::try_new(arrow.field(place).name(), arrow, parquet).ok()?;
        let group = [self.footer.metadata().row_group(group.index)];
        let [lower, upper] = [
            converter.row_group_mins(group),
            converter.row_group_maxes(group),
        ]
        .map(|bound| Cells::new(&bound.ok()?).ok()?.get(0).as_bound());
        lower.zip(upper)
    }

    /// The group's rows in order, or only those at these positions. The batches have just the fields.
    pub async fn read(
        &self,
        group: &Group,
        fields: &[NestedFieldRef],
        only: Option<&[u64]>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let is_wanted = |id: &i32| fields.iter().any(|field| field.id == *id);
        let roots = (0..self.ids.len()).filter(|&place| is_wanted(&self.ids[place]));
        let mask = ProjectionMask::roots(self.footer.parquet_schema(), roots);
        let sizes = self.footer.metadata().row_group(group.index);
        let columns = sizes.columns().iter();
        let decoded: i64 = columns
            .filter_map(|own| own.unencoded_byte_array_data_bytes())
            .sum();
        let row_bytes =
            (sizes.total_byte_size().max(decoded) / sizes.num_rows().max(1)).max(1) as usize;
        let reader = reader(&self.input, self.size).await?;
        let mut builder =
            ParquetRecordBatchStreamBuilder::new_with_metadata(reader, self.footer.clone())
                .with_row_groups(vec![group.index])
                .with_projection(mask)
                .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS));
        if let Some(positions) = only {
            let places = positions
                .iter()
                .map(|position| (position - group.rows.start) as usize);
            let count = (group.rows.end - group.rows.start) as usize;
            let ranges = places.map(|place| place..place + 1);
            builder =
                builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges, count));
        }
        let conformer = Conformer::new(fields)?;
        let batches = builder.build().map_err(damage)?.map_err(damage);
        Ok(batches.map(move |batch| conformer.conform(&batch?)).boxed())
    }

    /// The group's rows that are not deleted.
    pub async fn read_live<'a>(
        &self,
        group: &Group,
        fields: &[NestedFieldRef],
        deleted: &'a RoaringTreemap,
    ) -> Result<BoxStream<'a, Result<RecordBatch>>> {
        let mut first = group.rows.start;
        let live = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let positions = first..first + batch.num_rows() as u64;
            first = positions.end;
            if deleted.is_empty() {
                return Ok(batch);
            }
            let is_live = positions.map(|position| Some(!deleted.contains(position)));
            filter_record_batch(&batch, &BooleanArray::from_iter(is_live)).map_err(fault)
        };
        Ok(self.read(group, fields, None).await?.map(live).boxed())
    }
}

async fn reader(input: &InputFile, size: u64) -> Result<ArrowFileReader> {
    let bytes = input.reader().await.map_err(fault)?;
    Ok(ArrowFileReader::new(FileMetadata { size }, bytes))
}
