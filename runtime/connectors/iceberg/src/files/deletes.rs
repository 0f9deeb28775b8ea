//! The positions of a data file's deleted rows: a Parquet file of its own in format 2, and a deletion
//! vector in format 3.

use std::{collections::HashMap, sync::Arc};

use arrow_array::{Int64Array, RecordBatch, StringArray, cast::AsArray, types::Int64Type};
use bytes::{Buf, BufMut};
use futures::TryStreamExt;
use iceberg::{
    arrow::schema_to_arrow_schema,
    compression::CompressionCodec,
    io::FileIO,
    metadata_columns::{
        RESERVED_FIELD_ID_DELETE_FILE_PATH, RESERVED_FIELD_ID_POS, delete_file_path_field,
        delete_file_pos_field,
    },
    puffin::{Blob, DELETION_VECTOR_V1, PuffinWriter},
    spec::{
        DataContentType, DataFile, DataFileBuilder, DataFileFormat, NestedFieldRef,
        PrimitiveLiteral, Schema,
    },
    writer::file_writer::{FileWriter, FileWriterBuilder, ParquetWriterBuilder},
};
use parquet::{basic::Compression, file::properties::WriterProperties, schema::types::ColumnPath};
use roaring::RoaringTreemap;
use tailrace_core::fault::{Fault, Result};

use super::{
    BATCH_ROWS,
    scan::{Scan, unreadable},
};
use crate::storage::fault;

const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];
const PUFFIN_HEADER_BYTES: i64 = 4;

/// A data file with all of its deleted rows.
pub struct Deletion<'a> {
    pub file: &'a DataFile,
    pub spec_id: i32,
    pub positions: &'a RoaringTreemap,
}

/// The one data file that a delete file speaks of, if its manifest shows that.
pub fn subject(deletes: &DataFile) -> Option<String> {
    let [lower, upper] =
        [deletes.lower_bounds(), deletes.upper_bounds()].map(|bounds| {
            match bounds.get(&RESERVED_FIELD_ID_DELETE_FILE_PATH)?.literal() {
                PrimitiveLiteral::String(url) => Some(url.clone()),
                _ => None,
            }
        });
    deletes
        .referenced_data_file()
        .or(lower.filter(|url| Some(url) == upper.as_ref()))
}

fn position_fields() -> [NestedFieldRef; 2] {
    [delete_file_path_field(), delete_file_pos_field()].map(Arc::clone)
}

/// By the URL of each data file.
pub async fn read(io: &FileIO, deletes: &DataFile) -> Result<HashMap<String, RoaringTreemap>> {
    if deletes.content_type() == DataContentType::EqualityDeletes {
        return Err(unreadable(deletes, "has equality deletes"));
    }
    if deletes.file_format() == DataFileFormat::Puffin {
        let damaged = || unreadable(deletes, "has a damaged deletion vector");
        let url = deletes.referenced_data_file().ok_or_else(damaged)?;
        let place = deletes
            .content_offset()
            .zip(deletes.content_size_in_bytes());
        let (start, length) = place.ok_or_else(damaged)?;
        let input = io.new_input(deletes.file_path()).map_err(fault)?;
        let reader = input.reader().await.map_err(fault)?;
        let blob = reader.read(start as u64..(start + length) as u64).await;
        let positions = unpack_vector(&blob.map_err(fault)?).ok_or_else(damaged)?;
        return Ok(HashMap::from([(url, positions)]));
    }
    let fields = position_fields();
    let scan = Scan::open(io, deletes).await?;
    let mut all: HashMap<String, RoaringTreemap> = HashMap::new();
    for group in scan.groups() {
        let mut batches = scan.read(&group, &fields, None).await?;
        while let Some(batch) = batches.try_next().await? {
            let urls = batch.column(0).as_string::<i32>();
            let positions = batch.column(1).as_primitive::<Int64Type>().values();
            let mut row = 0;
            while row < positions.len() {
                let url = urls.value(row);
                let deleted = all.entry(url.into()).or_default();
                while row < positions.len() && urls.value(row) == url {
                    deleted.insert(positions[row] as u64);
                    row += 1;
                }
            }
        }
    }
    Ok(all)
}

/// For format 2.
pub async fn write_positions(
    io: &FileIO,
    url: String,
    compression: Compression,
    deletion: Deletion<'_>,
) -> Result<DataFile> {
    let fields = position_fields();
    let schema = Schema::builder()
        .with_fields(fields)
        .build()
        .map_err(fault)?;
    let arrow = Arc::new(schema_to_arrow_schema(&schema).map_err(fault)?);
    // Readers tell by the whole bounds of the path which file it is about.
    let properties = WriterProperties::builder()
        .set_compression(compression)
        .set_statistics_truncate_length(None)
        .set_column_dictionary_enabled(
            ColumnPath::from(delete_file_pos_field().name.clone()),
            false,
        );
    let builder = ParquetWriterBuilder::new(properties.build(), schema.into());
    let output = io.new_output(url).map_err(fault)?;
    let mut writer = builder.build(output).await.map_err(fault)?;

    let subject = deletion.file.file_path();
    let count = (deletion.positions.len() as usize).min(BATCH_ROWS);
    let urls = StringArray::from_iter_values(std::iter::repeat_n(subject, count));
    let mut positions = deletion
        .positions
        .iter()
        .map(|position| position as i64)
        .peekable();
    while positions.peek().is_some() {
        let some =
            Int64Array::from_iter_values(Vec::from_iter(positions.by_ref().take(BATCH_ROWS)));
        let urls = Arc::new(urls.slice(0, some.len()));
        let batch = RecordBatch::try_new(arrow.clone(), vec![urls, Arc::new(some)]);
        writer.write(&batch.map_err(fault)?).await.map_err(fault)?;
    }
    let builder = writer.close().await.map_err(fault)?.pop();
    describe(
        builder.ok_or_else(|| Fault::internal("a delete file has no rows"))?,
        &deletion,
    )
}

/// For format 3. They share one Puffin file.
pub async fn write_vectors(
    io: &FileIO,
    url: String,
    deletions: &[Deletion<'_>],
) -> Result<Vec<DataFile>> {
    let output = io.new_output(&url).map_err(fault)?;
    let writer = PuffinWriter::new(&output, HashMap::new(), false).await;
    let mut writer = writer.map_err(fault)?;
    let mut lengths = Vec::new();
    for Deletion {
        file, positions, ..
    } in deletions
    {
        let data = pack_vector(positions)?;
        lengths.push(data.len() as i64);
        let properties = HashMap::from([
            ("referenced-data-file".into(), file.file_path().into()),
            ("cardinality".into(), positions.len().to_string()),
        ]);
        // The format asks for -1, since the commit's own are not yet known.
        let blob = Blob::builder()
            .r#type(DELETION_VECTOR_V1.into())
            .fields(vec![RESERVED_FIELD_ID_POS])
            .snapshot_id(-1)
            .sequence_number(-1)
            .data(data)
            .properties(properties);
        writer
            .add(blob.build(), CompressionCodec::None)
            .await
            .map_err(fault)?;
    }
    let size = writer.close().await.map_err(fault)?.size;

    let (mut files, mut offset) = (Vec::new(), PUFFIN_HEADER_BYTES);
    for (deletion, length) in deletions.iter().zip(lengths) {
        let mut builder = DataFileBuilder::default();
        builder
            .file_path(url.clone())
            .file_format(DataFileFormat::Puffin)
            .file_size_in_bytes(size)
            .record_count(deletion.positions.len())
            .content_offset(Some(offset))
            .content_size_in_bytes(Some(length));
        files.push(describe(builder, deletion)?);
        offset += length;
    }
    Ok(files)
}

fn describe(mut builder: DataFileBuilder, deletion: &Deletion<'_>) -> Result<DataFile> {
    builder
        .content(DataContentType::PositionDeletes)
        .partition(deletion.file.partition().clone())
        .partition_spec_id(deletion.spec_id)
        .referenced_data_file(Some(deletion.file.file_path().into()));
    builder.build().map_err(Fault::internal)
}

fn pack_vector(positions: &RoaringTreemap) -> Result<Vec<u8>> {
    let mut body = VECTOR_MAGIC.to_vec();
    positions
        .serialize_into(&mut body)
        .map_err(Fault::internal)?;
    let mut blob = Vec::new();
    blob.put_u32(body.len() as u32);
    blob.put_slice(&body);
    blob.put_u32(crc32fast::hash(&body));
    Ok(blob)
}

fn unpack_vector(mut blob: &[u8]) -> Option<RoaringTreemap> {
    let length = blob.try_get_u32().ok()?;
    let (body, mut checksum) = blob.split_at_checked(length as usize)?;
    if checksum.try_get_u32().ok()? != crc32fast::hash(body) {
        return None;
    }
    RoaringTreemap::deserialize_from(body.strip_prefix(&VECTOR_MAGIC)?).ok()
}
