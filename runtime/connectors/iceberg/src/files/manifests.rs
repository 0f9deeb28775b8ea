//! Reads a snapshot's manifests, and writes those of the next.
//!
//! A commit rewrites the manifests that lose a file, and folds the small ones into them. So their
//! number follows that of the files, and not that of the commits.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use iceberg::{
    Runtime, TableIdent,
    io::FileIO,
    spec::{
        DataContentType, DataFile, FormatVersion, Manifest, ManifestContentType, ManifestEntryRef,
        ManifestFile, ManifestWriter, ManifestWriterBuilder, SchemaRef, SnapshotRef, TableMetadata,
    },
};
use tailrace_core::fault::{Fault, Result};

use super::names::Namer;
use crate::{
    catalog::Table,
    partitions,
    storage::{damage, fault},
};

pub const REQUESTS_AT_ONCE: usize = 8;
const ENTRIES_PER_MANIFEST: usize = 256;
const CACHED_ENTRIES: usize = 4096;

/// One of a snapshot's manifests.
#[derive(Clone)]
pub struct Listed {
    pub file: ManifestFile,
    pub manifest: Arc<Manifest>,
}

/// Tells a file from all others. Deletion vectors share one.
pub type FileKey = (String, Option<i64>);

pub fn key(file: &DataFile) -> FileKey {
    (file.file_path().into(), file.content_offset())
}

/// Spares a busy table the reading of the same manifests at every commit.
#[derive(Default)]
pub struct Cache(Mutex<HashMap<ManifestFile, Arc<Manifest>>>);

impl Cache {
    fn lock(&self) -> MutexGuard<'_, HashMap<ManifestFile, Arc<Manifest>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, listed: &Listed) {
        let mut cached = self.lock();
        let entries: usize = cached.values().map(|own| 1 + own.entries().len()).sum();
        if entries > CACHED_ENTRIES {
            cached.clear();
        }
        cached.insert(listed.file.clone(), listed.manifest.clone());
    }
}

/// Reads one table's manifests.
pub struct Reader(iceberg::table::Table);

impl Reader {
    pub fn new(table: &Table) -> Result<Self> {
        let name = TableIdent::from_strs([&table.name.schema, &table.name.table]);
        let builder = iceberg::table::Table::builder()
            .identifier(name.map_err(fault)?)
            .metadata(table.metadata.clone())
            .file_io(table.storage.io().clone())
            .runtime(Runtime::current())
            .disable_cache();
        Ok(Self(builder.build().map_err(fault)?))
    }

    pub async fn list(&self, snapshot: &SnapshotRef) -> Result<Vec<ManifestFile>> {
        let list = self.0.manifest_list_reader(snapshot).load().await;
        Ok(Vec::from_iter(list.map_err(damage)?.consume_entries()))
    }

    pub async fn manifest(&self, file: &ManifestFile) -> Result<Manifest> {
        self.0.manifest_reader().read(file).await.map_err(damage)
    }

    /// Those of the current snapshot.
    pub async fn current(&self, cache: &Cache) -> Result<Vec<Listed>> {
        let Some(snapshot) = self.0.metadata().current_snapshot() else {
            return Ok(Vec::new());
        };
        let mut reads = Vec::new();
        for file in self.list(snapshot).await? {
            reads.push(self.cached(file, cache).boxed());
        }
        stream::iter(reads)
            .buffered(REQUESTS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn cached(&self, file: ManifestFile, cache: &Cache) -> Result<Listed> {
        let cached = cache.lock().get(&file).cloned();
        if let Some(manifest) = cached {
            return Ok(Listed { file, manifest });
        }
        let manifest = Arc::new(self.manifest(&file).await?);
        let listed = Listed { file, manifest };
        cache.keep(&listed);
        Ok(listed)
    }
}

/// What a snapshot does to the files of the one before.
#[derive(Default)]
pub struct Difference {
    /// Each with the id of its partition spec.
    pub added: Vec<(i32, DataFile)>,
    pub removed: HashSet<FileKey>,
}

enum Entry {
    Added(Box<DataFile>),
    Kept(ManifestEntryRef),
    Removed(ManifestEntryRef),
}

/// What the entries of one manifest have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    has_deletes: bool,
    spec_id: i32,
    /// The current one, unless that gives their partitions other types.
    schema_id: i32,
}

/// Writes the manifests of one snapshot.
pub struct Writer<'a> {
    pub io: &'a FileIO,
    pub namer: &'a Namer,
    /// With the schema that the snapshot is to have.
    pub metadata: &'a TableMetadata,
    pub snapshot_id: i64,
}

impl Writer<'_> {
    /// Returns all of the snapshot's manifests, with those that it keeps.
    pub async fn write(&self, old: &[Listed], difference: Difference) -> Result<Vec<ManifestFile>> {
        let Difference { added, removed } = difference;
        let mut groups: BTreeMap<Kind, (SchemaRef, Vec<Entry>)> = BTreeMap::new();
        let schema = self.metadata.current_schema();
        for (spec_id, file) in added {
            let kind = Kind {
                has_deletes: file.content_type() != DataContentType::Data,
                spec_id,
                schema_id: schema.schema_id(),
            };
            let (_, entries) = groups.entry(kind).or_insert((schema.clone(), Vec::new()));
            entries.push(Entry::Added(Box::new(file)));
        }
        let is_removed = |entry: &ManifestEntryRef| removed.contains(&key(entry.data_file()));
        let (losing, whole): (Vec<_>, Vec<_>) =
            old.iter().partition(|listed| alive(listed).any(is_removed));
        let mut kept = Vec::new();
        for listed in losing.into_iter().chain(whole) {
            let is_whole = !alive(listed).any(is_removed);
            let (kind, schema) = self.kind_of(listed);
            let count = alive(listed).count();
            let is_folded = count < ENTRIES_PER_MANIFEST / 2 && groups.contains_key(&kind);
            if is_whole && !is_folded {
                kept.extend((count > 0).then(|| listed.file.clone()));
                continue;
            }
            let (_, entries) = groups.entry(kind).or_insert((schema, Vec::new()));
            for entry in alive(listed) {
                entries.push(match is_removed(entry) {
                    true => Entry::Removed(entry.clone()),
                    false => Entry::Kept(entry.clone()),
                });
            }
        }
        let mut files = Vec::new();
        for (kind, (schema, mut entries)) in groups {
            // The next commit then drops the manifests that have nothing else.
            entries.sort_by_key(|entry| matches!(entry, Entry::Removed(_)));
            for some in entries.chunks(ENTRIES_PER_MANIFEST) {
                files.push(self.write_one(kind, &schema, some).await?);
            }
        }
        files.extend(kept);
        Ok(files)
    }

    fn kind_of(&self, listed: &Listed) -> (Kind, SchemaRef) {
        let own = listed.manifest.metadata();

        let mut schema = self.metadata.current_schema();
        if !partitions::outlasts(own.partition_spec(), own.schema(), schema) {
            schema = own.schema();
        }
        let kind = Kind {
            has_deletes: listed.file.content == ManifestContentType::Deletes,
            spec_id: listed.file.partition_spec_id,
            schema_id: schema.schema_id(),
        };
        (kind, schema.clone())
    }

    async fn write_one(
        &self,
        kind: Kind,
        schema: &SchemaRef,
        entries: &[Entry],
    ) -> Result<ManifestFile> {
        let spec = self.metadata.partition_spec_by_id(kind.spec_id);
        let spec =
            spec.ok_or_else(|| Fault::internal("a manifest has an unknown partition spec"))?;
        let output = self.io.new_output(self.namer.manifest(".avro"));
        let builder = ManifestWriterBuilder::new(
            output.map_err(fault)?,
            Some(self.snapshot_id),
            schema.clone(),
            (**spec).clone(),
        );
        let mut writer = match (self.metadata.format_version(), kind.has_deletes) {
            (FormatVersion::V3, false) => builder.build_v3_data(),
            (FormatVersion::V3, true) => builder.build_v3_deletes(),
            (_, false) => builder.build_v2_data(),
            (_, true) => builder.build_v2_deletes(),
        };
        for entry in entries {
            self.add(&mut writer, entry).map_err(fault)?;
        }
        writer.write_manifest_file().await.map_err(fault)
    }

    fn add(&self, writer: &mut ManifestWriter, entry: &Entry) -> iceberg::Result<()> {
        let old = match entry {
            Entry::Added(file) => {
                return writer.add_file((**file).clone(), self.metadata.next_sequence_number());
            }
            Entry::Kept(old) | Entry::Removed(old) => old,
        };
        let file = old.data_file().clone();
        let sequence = old.sequence_number().unwrap_or_default();
        let file_sequence = old.file_sequence_number.or(Some(sequence));
        if matches!(entry, Entry::Removed(_)) {
            return writer.add_delete_file(file, sequence, file_sequence);
        }
        writer.add_existing_file(
            file,
            old.snapshot_id().unwrap_or_default(),
            sequence,
            file_sequence,
        )
    }
}

pub fn alive(listed: &Listed) -> impl Iterator<Item = &ManifestEntryRef> {
    listed
        .manifest
        .entries()
        .iter()
        .filter(|entry| entry.is_alive())
}
