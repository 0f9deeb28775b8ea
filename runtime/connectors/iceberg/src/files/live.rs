//! The data files of a version that is being made, each with its deleted rows.
//!
//! A data file has at most one delete file after a commit that touches it, with all of its deleted
//! rows. So a reader opens no more than two files for one, however many commits there have been.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use iceberg::{
    io::FileIO,
    spec::{
        DataContentType, DataFile, FormatVersion, ManifestEntry, ManifestEntryRef, ManifestStatus,
        TableMetadata,
    },
};
use roaring::RoaringTreemap;
use tailrace_core::fault::Result;

use super::{
    deletes::{self, Deletion},
    manifests::{Difference, FileKey, Listed, REQUESTS_AT_ONCE, alive, key},
    names::Namer,
    writer::compression,
};

/// By URL.
#[derive(Default)]
pub struct LiveFiles {
    pub data: BTreeMap<String, LiveFile>,
    /// Delete files of other engines that may speak of any data file.
    loose_deletes: Vec<ManifestEntryRef>,
    removed: HashSet<FileKey>,
}

/// One data file.
pub struct LiveFile {
    entry: ManifestEntryRef,
    pub spec_id: i32,
    is_new: bool,
    delete_files: Vec<ManifestEntryRef>,
    /// Present once the delete files have been read.
    deleted: Option<RoaringTreemap>,
    /// It has more than they do.
    has_new_deletes: bool,
}

impl LiveFile {
    fn new(entry: ManifestEntryRef, spec_id: i32, is_new: bool) -> Self {
        Self {
            entry,
            spec_id,
            is_new,
            delete_files: Vec::new(),
            deleted: None,
            has_new_deletes: false,
        }
    }

    pub fn file(&self) -> &DataFile {
        self.entry.data_file()
    }

    /// The id of the snapshot that added it.
    pub fn added_by(&self) -> Option<i64> {
        self.entry.snapshot_id()
    }

    pub fn deleted_rows(&self) -> u64 {
        match &self.deleted {
            Some(deleted) => deleted.len(),
            None => self.delete_files.iter().map(|own| own.record_count()).sum(),
        }
    }

    pub fn live_rows(&self) -> u64 {
        self.file()
            .record_count()
            .saturating_sub(self.deleted_rows())
    }

    pub async fn deleted(&mut self, io: &FileIO) -> Result<&mut RoaringTreemap> {
        if self.deleted.is_none() {
            let mut deleted = RoaringTreemap::new();
            for entry in &self.delete_files {
                let mut all = deletes::read(io, entry.data_file()).await?;
                deleted |= all.remove(self.entry.file_path()).unwrap_or_default();
            }
            self.deleted = Some(deleted);
        }
        Ok(self.deleted.get_or_insert_default())
    }

    /// Returns false if the row was deleted before.
    pub async fn delete(&mut self, io: &FileIO, position: u64) -> Result<bool> {
        let was_live = self.deleted(io).await?.insert(position);
        self.has_new_deletes |= was_live;
        Ok(was_live)
    }
}

impl LiveFiles {
    /// Call [`Self::settle`] before anything depends on which rows are deleted.
    pub fn of(manifests: &[Listed]) -> Self {
        let mut files = Self::default();
        let mut delete_files = Vec::new();
        for listed in manifests {
            for entry in alive(listed) {
                if entry.content_type() == DataContentType::Data {
                    let file = LiveFile::new(entry.clone(), listed.file.partition_spec_id, false);
                    files.data.insert(entry.file_path().into(), file);
                } else {
                    delete_files.push(entry.clone());
                }
            }
        }
        for entry in delete_files {
            let subject = deletes::subject(entry.data_file());
            match subject.and_then(|url| files.data.get_mut(&url)) {
                Some(file) if file.delete_files.is_empty() => file.delete_files.push(entry),
                _ => files.loose_deletes.push(entry),
            }
        }
        files
    }

    /// Gives each data file its share of the deletes that other engines have kept otherwise.
    pub async fn settle(&mut self, io: &FileIO) -> Result<()> {
        while let Some(entry) = self.loose_deletes.last().cloned() {
            for (url, positions) in deletes::read(io, entry.data_file()).await? {
                if let Some(file) = self.data.get_mut(&url) {
                    *file.deleted(io).await? |= positions;
                    file.has_new_deletes = true;
                }
            }
            self.removed.insert(key(entry.data_file()));
            self.loose_deletes.pop();
        }
        Ok(())
    }

    pub fn rows(&self) -> u64 {
        self.data.values().map(LiveFile::live_rows).sum()
    }

    pub fn add(&mut self, files: Vec<DataFile>, spec_id: i32) {
        for data_file in files {
            let url = data_file.file_path().to_owned();
            let entry = ManifestEntry::builder()
                .status(ManifestStatus::Added)
                .data_file(data_file);
            self.data
                .insert(url, LiveFile::new(Arc::new(entry.build()), spec_id, true));
        }
    }

    pub fn remove(&mut self, url: &str) -> Option<LiveFile> {
        let file = self.data.remove(url)?;
        if !file.is_new {
            self.removed.insert(key(file.file()));
        }
        let delete_files = file.delete_files.iter();
        self.removed
            .extend(delete_files.map(|entry| key(entry.data_file())));
        Some(file)
    }

    /// Those that no snapshot has yet.
    pub fn remove_new(&mut self) -> Vec<LiveFile> {
        let new = self.data.extract_if(.., |_, file| file.is_new);
        new.map(|(_, file)| file).collect()
    }

    pub fn clear(&mut self) {
        for url in Vec::from_iter(self.data.keys().cloned()) {
            self.remove(&url);
        }
        for entry in self.loose_deletes.drain(..) {
            self.removed.insert(key(entry.data_file()));
        }
    }

    /// Writes the deletes that are new, and says what the snapshot is to change.
    pub async fn finish(
        mut self,
        io: &FileIO,
        namer: &Namer,
        metadata: &TableMetadata,
    ) -> Result<Difference> {
        let emptied = self.data.iter().filter(|(_, file)| file.live_rows() == 0);
        for url in Vec::from_iter(emptied.map(|(url, _)| url.clone())) {
            self.remove(&url);
        }
        let mut difference = Difference {
            added: Vec::new(),
            removed: self.removed,
        };
        let mut deletions = Vec::new();
        for live in self.data.values() {
            let (file, spec_id) = (live.file(), live.spec_id);
            if live.is_new {
                difference.added.push((spec_id, file.clone()));
            }
            if let Some(positions) = live.deleted.as_ref().filter(|_| live.has_new_deletes) {
                let superseded = live.delete_files.iter();
                difference
                    .removed
                    .extend(superseded.map(|entry| key(entry.data_file())));
                deletions.push(Deletion {
                    file,
                    spec_id,
                    positions,
                });
            }
        }
        let spec_ids: Vec<_> = deletions.iter().map(|deletion| deletion.spec_id).collect();
        let written = write_deletes(io, namer, metadata, deletions).await?;
        difference.added.extend(spec_ids.into_iter().zip(written));
        Ok(difference)
    }
}

/// Returns one file for each, in their order.
async fn write_deletes(
    io: &FileIO,
    namer: &Namer,
    metadata: &TableMetadata,
    deletions: Vec<Deletion<'_>>,
) -> Result<Vec<DataFile>> {
    if metadata.format_version() == FormatVersion::V3 && !deletions.is_empty() {
        return deletes::write_vectors(io, namer.data("-deletes.puffin"), &deletions).await;
    }
    let mut writes = Vec::new();
    for deletion in deletions {
        let url = namer.data("-deletes.parquet");
        writes.push(deletes::write_positions(io, url, compression(metadata), deletion).boxed());
    }
    stream::iter(writes)
        .buffered(REQUESTS_AT_ONCE)
        .try_collect()
        .await
}
