//! Writes a chunk of a snapshot as data files, for a later commit to add.
//!
//! It plans the schema as that commit will, and changes no metadata. Should the plans differ, as when
//! the table has gained a column meanwhile, the commit writes the rows again.

use std::sync::Arc;

use async_trait::async_trait;
use iceberg::spec::{
    DataFile, FormatVersion, PartitionSpec, Schema, deserialize_data_file_from_json,
    serialize_data_file_to_json,
};
use serde::{Deserialize, Serialize};
use tailrace_core::{
    counter::Era,
    fault::{Fault, Result},
    lake::Loader,
    row::Row,
    target::Target,
};
use uuid::Uuid;

use crate::{
    columns::{
        cell::Defaults,
        evolution::Leeway,
        layout::{Batched, Layout},
    },
    files::{
        names::{Namer, Occasion},
        writer::DataWriter,
    },
    storage::fault,
    warehouse::Warehouse,
};

const VERSION: u32 = 1;

/// A chunk's files, as the checkpoint store has them. It is JSON, and a stored format.
#[derive(Serialize, Deserialize)]
pub struct Loaded {
    version: u32,
    pub table: Uuid,
    pub schema: Arc<Schema>,
    pub defaults: Defaults,
    pub spec: PartitionSpec,
    /// Each as Iceberg's own JSON.
    files: Vec<String>,
}

impl Loaded {
    pub fn parse(json: &[u8]) -> Result<Self> {
        let loaded: Self = serde_json::from_slice(json)
            .map_err(|_| Fault::internal("a list of staged files cannot be read"))?;
        if loaded.version > VERSION {
            return Err(Fault::newer_format(
                "a list of staged files",
                loaded.version,
                VERSION,
            ));
        }
        Ok(loaded)
    }

    /// As files of the spec with this id.
    pub fn files(&self, spec_id: i32) -> Result<Vec<DataFile>> {
        let partition = self.spec.partition_type(&self.schema).map_err(fault)?;
        let parse = |json: &String| {
            deserialize_data_file_from_json(json, spec_id, &partition, &self.schema).map_err(fault)
        };
        self.files.iter().map(parse).collect()
    }
}

/// The [`Loader`] of one chunk.
pub struct ChunkLoader {
    table: Uuid,
    layout: Layout,
    writer: DataWriter,
}

impl ChunkLoader {
    pub async fn open(warehouse: &Warehouse, target: &Arc<Target>, era: Era) -> Result<Self> {
        let table = warehouse.require(target).await?;
        let mut shape = warehouse.shape(&table)?;
        shape.fit(
            target,
            if target.keeps_shape {
                Leeway::None
            } else {
                Leeway::Retype
            },
        )?;
        let namer = Namer::new(&table.metadata, Occasion::Load(era));
        Ok(Self {
            table: table.metadata.uuid(),
            layout: shape.layout(target)?,
            writer: DataWriter::new(table.storage.io(), &namer, &shape),
        })
    }
}

#[async_trait]
impl Loader for ChunkLoader {
    /// Only a commit can add a text column, so it leaves the rows that need one.
    async fn load(&mut self, mut rows: Vec<Row>) -> Result<Vec<Row>> {
        let mut left = Vec::new();
        let mut batched = self.layout.batch(&rows)?;
        if matches!(batched, Batched::LacksText(_)) {
            left.extend(rows.extract_if(.., |row| self.layout.lacking_text(row).is_some()));
            batched = self.layout.batch(&rows)?;
        }
        let Batched::Rows(batch) = batched else {
            return Err(Fault::internal("a row still needs a text column"));
        };
        self.writer.write(batch).await?;
        Ok(left)
    }

    async fn finish(self: Box<Self>) -> Result<Vec<u8>> {
        let (schema, spec) = (self.writer.schema.clone(), (*self.writer.spec).clone());
        let partition = spec.partition_type(&schema).map_err(fault)?;
        let mut files = Vec::new();
        for file in self.writer.finish().await? {
            let json = serialize_data_file_to_json(file, &partition, FormatVersion::V2);
            files.push(json.map_err(fault)?);
        }
        let loaded = Loaded {
            version: VERSION,
            table: self.table,
            schema,
            defaults: self.layout.defaults,
            spec,
            files,
        };
        serde_json::to_vec(&loaded).map_err(Fault::internal)
    }
}
