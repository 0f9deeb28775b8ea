//! Removes the job's own files that no snapshot has, and that none can come to have.
//!
//! A file's name says what it was written for. One for a commit can still be committed only while the
//! main branch is where that commit began. One for a chunk can be only until the engine says that the
//! table's snapshots have ended. The files are listed before the metadata is read, so a commit that
//! lands in between is seen. This holds too for a coordinator that has been replaced.

use std::collections::{HashMap, HashSet};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tailrace_core::{counter::Era, fault::Result};

use crate::{
    catalog::Table,
    files::{
        manifests::{REQUESTS_AT_ONCE, Reader},
        names::{self, Occasion, file_name},
    },
    storage::Listed,
    warehouse::Warehouse,
};

/// Which files may go, if no snapshot has them.
pub struct Sweep {
    pub idle_since: Option<Era>,
    pub written_before_ms: i64,
}

impl Sweep {
    pub async fn run(&self, warehouse: &Warehouse, earlier: &Table) -> Result<()> {
        let metadata = &earlier.metadata;
        let sequence = metadata
            .current_snapshot()
            .map_or(0, |own| own.sequence_number());
        let may_go = |file: &Listed| {
            let is_finished = match names::occasion(metadata, &file.url) {
                Some(Occasion::Commit(base)) => base < sequence,
                Some(Occasion::Load(era)) => Some(era) < self.idle_since,
                None => false,
            };
            is_finished && file.modified_ms < self.written_before_ms
        };
        let mut needless = HashMap::new();
        for folder in names::folders(metadata) {
            for file in earlier.storage.list(&folder, may_go).await? {
                needless.insert(file_name(&file.url).to_owned(), file.url);
            }
        }
        if needless.is_empty() {
            return Ok(());
        }
        let table = warehouse.load(&earlier.name).await?;
        let Some(table) = table.filter(|table| table.metadata.uuid() == metadata.uuid()) else {
            return Ok(());
        };
        spare_reachable(&table, &mut needless).await?;
        table.storage.delete(needless.into_values().collect()).await
    }
}

/// Takes out the files of every snapshot, whichever branch or tag it is of. They go by their names.
async fn spare_reachable(table: &Table, needless: &mut HashMap<String, String>) -> Result<()> {
    let reader = Reader::new(table)?;
    let mut lists = Vec::new();
    for snapshot in table.metadata.snapshots() {
        needless.remove(file_name(snapshot.manifest_list()));
        lists.push(reader.list(snapshot).boxed());
    }
    let mut lists = stream::iter(lists).buffer_unordered(REQUESTS_AT_ONCE);
    let (mut manifests, mut seen) = (Vec::new(), HashSet::new());
    while let Some(list) = lists.try_next().await? {
        manifests.extend(
            list.into_iter()
                .filter(|own| seen.insert(own.manifest_path.clone())),
        );
    }
    let mut reads = Vec::new();
    for manifest in &manifests {
        needless.remove(file_name(&manifest.manifest_path));
        reads.push(reader.manifest(manifest).boxed());
    }
    let mut reads = stream::iter(reads).buffer_unordered(REQUESTS_AT_ONCE);
    while let Some(manifest) = reads.try_next().await? {
        for entry in manifest.entries().iter().filter(|entry| entry.is_alive()) {
            needless.remove(file_name(entry.file_path()));
        }
    }
    Ok(())
}
