//! Writes batches of rows as data files, each of one partition and of bounded size.

use std::collections::{BTreeSet, HashMap, VecDeque};

use arrow_array::{Array, RecordBatch, cast::AsArray};
use arrow_schema::DataType;
use arrow_select::interleave::interleave_record_batch;
use iceberg::{
    io::FileIO,
    spec::{DataFile, PartitionSpecRef, SchemaRef, Struct, TableMetadata},
    writer::{
        CurrentFileStatus,
        file_writer::{FileWriter, FileWriterBuilder, ParquetWriter, ParquetWriterBuilder},
    },
};
use parquet::{basic::Compression, file::properties::WriterProperties};
use tailrace_core::fault::{Fault, Result};

use super::names::Namer;
use crate::{partitions, shape::Shape, storage::fault};

const TARGET_FILE_BYTES: u64 = 128 << 20;
/// A key is looked for in whole row groups, and a writer holds one in memory.
const ROW_GROUP_ROWS: usize = 128 << 10;
const ROW_GROUP_BYTES: usize = 4 << 20;
/// A column with more distinct values than fit is not worth the search.
const DICTIONARY_BYTES: usize = 128 << 10;
/// Parquet cuts a longer value's bounds short.
const BOUND_BYTES: usize = 64;
/// A partitioned table's rows gather up to this, so that a partition does not get a file for each few.
const GATHERED_BYTES: usize = 16 << 20;
const OPEN_FILES: usize = 8;
const OPEN_BYTES: usize = 32 << 20;

/// The table's `write.target-file-size-bytes`.
pub fn target_file_bytes(metadata: &TableMetadata) -> u64 {
    let asked = metadata.properties().get("write.target-file-size-bytes");
    let asked = asked.and_then(|text| text.parse().ok());
    asked.unwrap_or(TARGET_FILE_BYTES).max(1)
}

/// The table's `write.parquet.compression-codec`, at its quickest level.
pub fn compression(metadata: &TableMetadata) -> Compression {
    let asked = metadata.properties().get("write.parquet.compression-codec");
    match asked.map(|name| name.to_ascii_lowercase()).as_deref() {
        Some("uncompressed") => Compression::UNCOMPRESSED,
        Some("snappy") => Compression::SNAPPY,
        Some("gzip") => Compression::GZIP(Default::default()),
        Some("lz4") => Compression::LZ4_RAW,
        _ => Compression::ZSTD(Default::default()),
    }
}

/// Writes under one schema and one partition spec.
pub struct DataWriter {
    io: FileIO,
    namer: Namer,
    pub schema: SchemaRef,
    pub spec: PartitionSpecRef,
    builder: ParquetWriterBuilder,
    file_bytes: u64,
    gathered: Vec<RecordBatch>,
    gathered_bytes: usize,
    /// The least recently written first.
    open: VecDeque<OpenFile>,
    finished: Vec<DataFile>,
}

struct OpenFile {
    partition: Struct,
    writer: ParquetWriter,
    /// The ids of the fields that have had a value too long for a bound.
    unbounded: BTreeSet<i32>,
}

impl DataWriter {
    pub fn new(io: &FileIO, namer: &Namer, shape: &Shape) -> Self {
        let properties = WriterProperties::builder()
            .set_compression(compression(&shape.metadata))
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_truncate_length(Some(BOUND_BYTES));
        Self {
            io: io.clone(),
            namer: namer.clone(),
            schema: shape.schema().clone(),
            spec: shape.spec().clone(),
            builder: ParquetWriterBuilder::new(properties.build(), shape.schema().clone()),
            file_bytes: target_file_bytes(&shape.metadata),
            gathered: Vec::new(),
            gathered_bytes: 0,
            open: VecDeque::new(),
            finished: Vec::new(),
        }
    }

    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.spec.is_unpartitioned() {
            // It may still have void fields.
            let nulls = self.spec.fields().iter().map(|_| None);
            return self.write_to(nulls.collect(), &batch).await;
        }
        self.gathered_bytes += batch.get_array_memory_size();
        self.gathered.push(batch);
        if self.gathered_bytes >= GATHERED_BYTES {
            self.deal_gathered().await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<DataFile>> {
        self.deal_gathered().await?;
        while let Some(file) = self.open.pop_front() {
            self.close(file).await?;
        }
        Ok(self.finished)
    }

    async fn deal_gathered(&mut self) -> Result<()> {
        let gathered = std::mem::take(&mut self.gathered);
        self.gathered_bytes = 0;
        let mut places: HashMap<Struct, Vec<(usize, usize)>> = HashMap::new();
        for (number, batch) in gathered.iter().enumerate() {
            let of_rows = partitions::of_rows(&self.spec, &self.schema, batch)?;
            for (row, partition) in of_rows.into_iter().enumerate() {
                places.entry(partition).or_default().push((number, row));
            }
        }
        let batches: Vec<_> = gathered.iter().collect();
        for (partition, rows) in places {
            let batch = interleave_record_batch(&batches, &rows).map_err(fault)?;
            self.write_to(partition, &batch).await?;
        }
        Ok(())
    }

    async fn write_to(&mut self, partition: Struct, batch: &RecordBatch) -> Result<()> {
        let found = self
            .open
            .iter()
            .position(|file| file.partition == partition);
        let mut file = match found.and_then(|at| self.open.remove(at)) {
            Some(file) => file,
            None => {
                let output = self.io.new_output(self.namer.data(".parquet"));
                OpenFile {
                    partition,
                    writer: self
                        .builder
                        .build(output.map_err(fault)?)
                        .await
                        .map_err(fault)?,
                    unbounded: BTreeSet::new(),
                }
            }
        };
        for (field, array) in self.schema.as_struct().fields().iter().zip(batch.columns()) {
            if has_long_value(array) {
                file.unbounded.insert(field.id);
            }
        }
        file.writer.write(batch).await.map_err(fault)?;
        if file.writer.current_written_size() as u64 >= self.file_bytes {
            return self.close(file).await;
        }
        self.open.push_back(file);
        while self.is_too_full()
            && let Some(oldest) = self.open.pop_front()
        {
            self.close(oldest).await?;
        }
        Ok(())
    }

    /// Each open file holds a row group, and a part of an upload.
    fn is_too_full(&self) -> bool {
        let held = |file: &OpenFile| file.writer.current_written_size().min(OPEN_BYTES / 2);
        let bytes: usize = self.open.iter().map(held).sum();
        self.open.len() > OPEN_FILES || bytes > OPEN_BYTES
    }

    /// The library leaves a row group out of a file's bounds if its own were cut short, and readers
    /// would then skip the file wrongly. So such a field gets none, and nor do the items of lists.
    async fn close(&mut self, file: OpenFile) -> Result<()> {
        let fields = self.schema.as_struct();
        let is_bounded =
            |id: &i32| fields.field_by_id(*id).is_some() && !file.unbounded.contains(id);
        for mut builder in file.writer.close().await.map_err(fault)? {
            let found = builder.build().map_err(Fault::internal)?;
            let (mut lower, mut upper) =
                (found.lower_bounds().clone(), found.upper_bounds().clone());
            lower.retain(|id, _| is_bounded(id));
            upper.retain(|id, _| is_bounded(id));
            builder
                .lower_bounds(lower)
                .upper_bounds(upper)
                .partition(file.partition.clone())
                .partition_spec_id(self.spec.spec_id());
            self.finished
                .push(builder.build().map_err(Fault::internal)?);
        }
        Ok(())
    }
}

fn has_long_value(array: &dyn Array) -> bool {
    let is_long = |length: usize| length > BOUND_BYTES;
    match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().offsets().lengths().any(is_long),
        DataType::LargeBinary => array.as_binary::<i64>().offsets().lengths().any(is_long),
        DataType::FixedSizeBinary(length) => is_long(*length as usize),
        _ => false,
    }
}
