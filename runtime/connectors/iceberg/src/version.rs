//! A table's next version: its shape and its files, and the one commit that makes them current.
//!
//! The commit requires that the main branch, the schema and the partition spec are those which the
//! version began with. So the positions that it deletes are still those of the same rows, and it
//! cannot land twice.

use std::{collections::HashMap, sync::Arc};

use arrow_array::RecordBatch;
use futures::TryStreamExt;
use iceberg::{
    TableRequirement, TableUpdate,
    io::FileIO,
    spec::{
        DataContentType, DataFile, FormatVersion, MAIN_BRANCH, ManifestFile, ManifestListWriter,
        Operation, Snapshot, SnapshotReference, SnapshotRetention, Summary, TableMetadata,
    },
};
use tailrace_core::{
    clock::now_ms,
    fault::{Fault, Reason, Result},
    lake::Landing,
};

use crate::{
    catalog::Table,
    columns::{arrays::constant, cell::Defaults},
    files::{
        live::LiveFiles,
        manifests::{self, Difference, Listed, alive, key},
        names::{Namer, Occasion},
        scan::Scan,
        writer::DataWriter,
    },
    ledger::{self, Properties},
    refs,
    shape::Shape,
    storage::fault,
    warehouse::Warehouse,
};

/// For a commit that fails only because of changes which leave it valid, such as an expiry.
const ATTEMPTS: usize = 4;

/// Nobody sees it until it commits.
pub struct Version {
    warehouse: Arc<Warehouse>,
    pub base: Table,
    pub io: FileIO,
    pub shape: Shape,
    pub files: LiveFiles,
    manifests: Vec<Listed>,
    namer: Namer,
}

/// Why a version is committed.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Changes,
    Compaction,
}

impl Version {
    pub async fn open(warehouse: &Arc<Warehouse>, base: Table) -> Result<Self> {
        let reader = manifests::Reader::new(&base)?;
        let manifests = reader.current(&warehouse.manifests).await?;
        Self::with_manifests(warehouse, base, manifests)
    }

    /// For a version that keeps none of the rows, so that it can mend a table whose manifests are lost.
    pub async fn open_to_replace(warehouse: &Arc<Warehouse>, base: Table) -> Result<Self> {
        match Self::open(warehouse, base.clone()).await {
            Err(fault) if fault.reason == Reason::TargetMisfit => {
                Self::with_manifests(warehouse, base, Vec::new())
            }
            opened => opened,
        }
    }

    fn with_manifests(
        warehouse: &Arc<Warehouse>,
        base: Table,
        manifests: Vec<Listed>,
    ) -> Result<Self> {
        let occasion = Occasion::Commit(base.metadata.last_sequence_number());
        Ok(Self {
            warehouse: warehouse.clone(),
            io: base.storage.io().clone(),
            shape: warehouse.shape(&base)?,
            files: LiveFiles::of(&manifests),
            manifests,
            namer: Namer::new(&base.metadata, occasion),
            base,
        })
    }

    /// The same, for whoever needs to know which rows it has.
    pub async fn open_settled(warehouse: &Arc<Warehouse>, base: Table) -> Result<Self> {
        let mut version = Self::open(warehouse, base).await?;
        version.files.settle(&version.io).await?;
        Ok(version)
    }

    /// The files that it began with.
    pub async fn files_at_first(&self) -> Result<LiveFiles> {
        let mut files = LiveFiles::of(&self.manifests);
        files.settle(&self.io).await?;
        Ok(files)
    }

    pub fn writer(&self) -> DataWriter {
        DataWriter::new(&self.io, &self.namer, &self.shape)
    }

    pub async fn add(&mut self, writer: DataWriter) -> Result<()> {
        let spec_id = writer.spec.spec_id();
        self.files.add(writer.finish().await?, spec_id);
        Ok(())
    }

    /// Moves the live rows of these files, in this order, to new ones. The fields with these ids get
    /// the same cell in every row.
    pub async fn rewrite(&mut self, urls: &[String], fills: &Defaults) -> Result<()> {
        if urls.is_empty() {
            return Ok(());
        }
        self.files.settle(&self.io).await?;
        let schema = self.shape.schema().clone();
        let fields = schema.as_struct().fields();
        let mut writer = self.writer();
        for url in urls {
            let Some(mut live) = self.files.remove(url) else {
                continue;
            };
            let scan = Scan::open(&self.io, live.file()).await?;
            let deleted = live.deleted(&self.io).await?;
            for group in scan.groups() {
                let mut batches = scan.read_live(&group, fields, deleted).await?;
                while let Some(batch) = batches.try_next().await? {
                    let (arrow, mut arrays, rows) = batch.into_parts();
                    for (array, field) in arrays.iter_mut().zip(fields) {
                        if let Some(cell) = fills.get(&field.id) {
                            *array = constant(cell, array.data_type(), rows).map_err(fault)?;
                        }
                    }
                    writer
                        .write(RecordBatch::try_new(arrow, arrays).map_err(fault)?)
                        .await?;
                    tokio::task::yield_now().await;
                }
            }
        }
        self.add(writer).await
    }

    /// `summary` goes into the snapshot's.
    pub async fn commit(mut self, purpose: Purpose, mut summary: Properties) -> Result<Landing> {
        self.files.settle(&self.io).await?;
        let metadata = &*self.shape.metadata;
        let rows = self.files.rows();
        let difference = self.files.finish(&self.io, &self.namer, metadata).await?;
        let operation = operation(purpose, &difference);
        summary.extend(count(&self.manifests, &difference));

        let snapshot_id = (rand::random::<u64>() >> 1) as i64;
        let writer = manifests::Writer {
            io: &self.io,
            namer: &self.namer,
            metadata,
            snapshot_id,
        };
        let manifests = writer.write(&self.manifests, difference).await?;
        let summary = Summary {
            operation,
            additional_properties: summary,
        };
        let snapshot = write_snapshot(&writer, manifests, summary).await?;

        let mut own = ledger::field_names(self.shape.schema());
        own.retain(|id, _| self.shape.own.contains(id));
        let mut properties = ledger::record(&snapshot, rows, &own, &self.shape.defaults)?;
        properties.extend(self.shape.rule.properties);
        let mut updates = self.shape.updates;
        updates.extend([
            TableUpdate::AddSnapshot { snapshot },
            move_main(&self.base.metadata, snapshot_id)?,
            TableUpdate::SetProperties {
                updates: properties,
            },
        ]);
        post(&self.warehouse, self.base, updates).await
    }
}

/// `None` if it has deletes or manifests that the job cannot read.
pub async fn count_rows(warehouse: &Arc<Warehouse>, table: Table) -> Result<Option<u64>> {
    match Version::open_settled(warehouse, table).await {
        Ok(version) => Ok(Some(version.files.rows())),
        Err(fault) if fault.reason == Reason::TargetMisfit => Ok(None),
        Err(fault) => Err(fault),
    }
}

pub async fn has_rows(warehouse: &Arc<Warehouse>, table: Table) -> Result<bool> {
    Ok(count_rows(warehouse, table).await? != Some(0))
}

fn operation(purpose: Purpose, difference: &Difference) -> Operation {
    let is_data = |(_, file): &(i32, DataFile)| file.content_type() == DataContentType::Data;
    if purpose == Purpose::Compaction {
        Operation::Replace
    } else if difference.removed.is_empty() && difference.added.iter().all(is_data) {
        Operation::Append
    } else if difference.added.iter().any(is_data) {
        Operation::Overwrite
    } else {
        Operation::Delete
    }
}

/// The standard figures of a summary. Some engines answer `count(*)` from them.
fn count(old: &[Listed], difference: &Difference) -> Properties {
    const ADDED: [&str; 5] = [
        "added-data-files",
        "added-records",
        "added-delete-files",
        "added-position-deletes",
        "added-files-size",
    ];
    const REMOVED: [&str; 5] = [
        "deleted-data-files",
        "deleted-records",
        "removed-delete-files",
        "removed-position-deletes",
        "removed-files-size",
    ];
    const TOTAL: [&str; 5] = [
        "total-data-files",
        "total-records",
        "total-delete-files",
        "total-position-deletes",
        "total-files-size",
    ];
    let mut figures: HashMap<&str, u64> = HashMap::from(TOTAL.map(|name| (name, 0)));
    figures.insert("total-equality-deletes", 0);
    let mut add = |names: [&'static str; 5], file: &DataFile| {
        let [data_files, records, delete_files, deletes, size] = names;
        let (files, rows) = match file.content_type() {
            DataContentType::Data => (data_files, records),
            _ => (delete_files, deletes),
        };
        let bytes = file.content_size_in_bytes().map(i64::unsigned_abs);
        *figures.entry(files).or_default() += 1;
        *figures.entry(rows).or_default() += file.record_count();
        *figures.entry(size).or_default() += bytes.unwrap_or(file.file_size_in_bytes());
    };
    for file in old.iter().flat_map(alive).map(|entry| entry.data_file()) {
        let is_removed = difference.removed.contains(&key(file));
        add(if is_removed { REMOVED } else { TOTAL }, file);
    }
    for (_, file) in &difference.added {
        add(ADDED, file);
        add(TOTAL, file);
    }
    let figures = figures.into_iter();
    figures
        .map(|(name, figure)| (name.into(), figure.to_string()))
        .collect()
}

/// Writes its list of manifests.
async fn write_snapshot(
    writer: &manifests::Writer<'_>,
    manifests: Vec<ManifestFile>,
    summary: Summary,
) -> Result<Snapshot> {
    let (metadata, id) = (writer.metadata, writer.snapshot_id);
    let (parent, sequence) = (
        metadata.current_snapshot_id(),
        metadata.next_sequence_number(),
    );
    let url = writer.namer.manifest("-list.avro");
    let output = writer.io.new_output(&url).map_err(fault)?;
    let output = output.writer().await.map_err(fault)?;
    let first_row = metadata.next_row_id();
    let mut list = match metadata.format_version() {
        FormatVersion::V3 => ManifestListWriter::v3(output, id, parent, sequence, Some(first_row)),
        _ => ManifestListWriter::v2(output, id, parent, sequence),
    };
    list.add_manifests(manifests.into_iter()).map_err(fault)?;
    let next_row = list.next_row_id();
    list.close().await.map_err(fault)?;

    // Time travel needs the times to rise, whatever the clocks of earlier writers said.
    let parent_ms = metadata
        .current_snapshot()
        .map(|parent| parent.timestamp_ms());
    let snapshot = Snapshot::builder()
        .with_snapshot_id(id)
        .with_parent_snapshot_id(parent)
        .with_sequence_number(sequence)
        .with_timestamp_ms(now_ms().max(parent_ms.unwrap_or_default() + 1))
        .with_manifest_list(url)
        .with_summary(summary)
        .with_schema_id(metadata.current_schema_id());
    Ok(match next_row {
        Some(next_row) => snapshot
            .with_row_range(first_row, next_row - first_row)
            .build(),
        None => snapshot.build(),
    })
}

/// It keeps the branch's own retention settings.
fn move_main(metadata: &TableMetadata, snapshot_id: i64) -> Result<TableUpdate> {
    let retention = match refs::of(metadata)?.remove(MAIN_BRANCH) {
        Some(main) => main.retention,
        None => SnapshotRetention::branch(None, None, None),
    };
    Ok(TableUpdate::SetSnapshotRef {
        ref_name: MAIN_BRANCH.into(),
        reference: SnapshotReference::new(snapshot_id, retention),
    })
}

/// That nothing which a commit builds on has changed.
pub fn requirements(metadata: &TableMetadata) -> Vec<TableRequirement> {
    vec![
        TableRequirement::UuidMatch {
            uuid: metadata.uuid(),
        },
        TableRequirement::RefSnapshotIdMatch {
            r#ref: MAIN_BRANCH.into(),
            snapshot_id: metadata.current_snapshot_id(),
        },
        TableRequirement::CurrentSchemaIdMatch {
            current_schema_id: metadata.current_schema_id(),
        },
        TableRequirement::LastAssignedFieldIdMatch {
            last_assigned_field_id: metadata.last_column_id(),
        },
        TableRequirement::DefaultSpecIdMatch {
            default_spec_id: metadata.default_partition_spec_id(),
        },
    ]
}

async fn post(
    warehouse: &Warehouse,
    mut base: Table,
    updates: Vec<TableUpdate>,
) -> Result<Landing> {
    let required = requirements(&base.metadata);
    let sequence = base.metadata.last_sequence_number();
    let reshapes = updates.iter().any(|update| {
        matches!(
            update,
            TableUpdate::AddSchema { .. } | TableUpdate::AddSpec { .. }
        )
    });
    for _ in 0..ATTEMPTS {
        let commit = warehouse
            .catalog
            .commit(&base, required.clone(), updates.clone());
        match commit.await {
            Ok(Some(_)) => return Ok(Landing::Committed),
            Ok(None) => {}
            // No later attempt would pass, and the other tables are not to wait for one.
            Err(fault) if reshapes && fault.reason == Reason::SinkError && fault.needs_person() => {
                let reason = Reason::TargetMisfit;
                return Err(Fault { reason, ..fault });
            }
            Err(fault) => return Err(fault),
        }
        let is_valid = |table: &Table| {
            requirements(&table.metadata) == required
                && table.metadata.last_sequence_number() == sequence
        };
        match warehouse.load(&base.name).await?.filter(is_valid) {
            Some(table) => base = table,
            None => return Ok(Landing::Overtaken),
        }
    }
    let message = format!("the catalog refused {ATTEMPTS} commits to a table that had not changed");
    Err(Fault::retry(Reason::SinkError, message))
}
