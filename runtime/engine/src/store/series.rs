//! The run of checkpoints that one epoch writes, and the removal of those before them.

use std::collections::{BTreeSet, VecDeque};

use futures::{StreamExt, TryStreamExt, stream};
use tailrace_core::{
    counter::{Epoch, Sequence},
    fault::Result,
};
use tailrace_crds::assignment::JobReport;

use super::{
    objects::{CONCURRENT_REQUESTS, Store, blob_path, manifest_path},
    old_lags::Undated,
    pages::Pages,
};
use crate::{
    ledger::LaneKey,
    state::{State, header::Header, sink::OwnedTable, step::Blob, table::Table},
    stored::{
        checkpoint::{self, Manifest},
        object::Kind,
        staged,
    },
};

const KEPT_MANIFESTS: usize = 3;

/// Appends checkpoints to a store, and remembers which pages and blobs they use.
pub struct Series {
    store: Store,
    tables: Pages<Table, checkpoint::Table>,
    owned: Pages<OwnedTable, checkpoint::OwnedTable>,
    /// The manifests still stored, oldest first, each with its blobs.
    kept: VecDeque<(Sequence, BTreeSet<String>)>,
    /// This epoch's staged blobs that no manifest listed at the last sweep.
    unlisted: Vec<String>,
    /// Goes into the next manifest.
    pub report: JobReport,
    /// Likewise.
    pub lane_entries: BTreeSet<LaneKey>,
}

/// The manifest's state, with the tables of its pages.
pub async fn load_state(store: &Store, manifest: Manifest) -> Result<State> {
    let (_, state) = Series::open(store.clone(), manifest).await?;
    Ok(state)
}

impl Series {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            tables: Pages::default(),
            owned: Pages::default(),
            kept: VecDeque::new(),
            unlisted: Vec::new(),
            report: JobReport::default(),
            lane_entries: BTreeSet::new(),
        }
    }

    async fn open(store: Store, manifest: Manifest) -> Result<(Self, State)> {
        let tables = Pages::load(&store, &manifest.table_pages).await?;
        let owned = Pages::load(&store, &manifest.owned_pages).await?;
        let kept = VecDeque::from([(manifest.header.sequence, manifest.blobs())]);
        let undated = Undated::of(&manifest);
        let mut state = manifest.state;
        for (name, table) in tables.entries() {
            state.tables.insert(name, table);
        }
        state.sink.owned = owned.entries().collect();
        if let Some(undated) = undated {
            state.lags = Some(undated.estimate(&store, &state.tables).await);
        }
        Ok((
            Self {
                store,
                tables,
                owned,
                kept,
                unlisted: Vec::new(),
                report: manifest.report,
                lane_entries: manifest.lane_entries,
            },
            state,
        ))
    }

    /// Reads a manifest that this epoch has just claimed, and clears away what earlier epochs left.
    pub async fn resume(store: Store, manifest: Manifest) -> Result<(Self, State)> {
        let Header {
            sequence, epoch, ..
        } = manifest.header;
        let used = manifest.blobs();
        let opened = Self::open(store.clone(), manifest).await?;
        let mut leftovers = Vec::new();
        for other in store.sequences().await? {
            if other < sequence {
                leftovers.push(manifest_path(other));
            }
        }
        for name in store.list("blobs").await? {
            if epoch_of_blob(&name).is_some_and(|other| other < epoch) && !used.contains(&name) {
                leftovers.push(blob_path(&name));
            }
        }
        store.delete(leftovers).await?;
        Ok(opened)
    }

    /// Stores the paused rows, the pages and then the manifest. Returns false if another writer has
    /// taken over.
    pub async fn append(&mut self, header: Header, state: State, rows: Vec<Blob>) -> Result<bool> {
        let store = &self.store;
        let put =
            |blob: Blob| async move { store.put_blob(Kind::Rows, &blob.name, &blob.body).await };
        stream::iter(rows)
            .map(put)
            .buffered(CONCURRENT_REQUESTS)
            .try_collect::<()>()
            .await?;
        let prefix = header.blob_name(header.sequence);
        let table_pages = self
            .tables
            .save(store, &format!("{prefix}c"), state.tables.all())
            .await?;
        let owned_pages = self
            .owned
            .save(store, &format!("{prefix}o"), &state.sink.owned)
            .await?;
        let report = self.report.clone();
        let manifest = Manifest {
            header,
            state,
            table_pages,
            owned_pages,
            lane_entries: self.lane_entries.clone(),
            report,
        };
        self.kept
            .push_back((manifest.header.sequence, manifest.blobs()));
        store.publish(&manifest).await
    }

    fn lists(&self, blob: &str) -> bool {
        self.kept.iter().any(|(_, used)| used.contains(blob))
    }

    /// Deletes what was staged in vain, as by a chunk that failed. Call it once a checkpoint is stored
    /// that was taken with no step running: whatever was staged before the last call has by then been
    /// listed, or never will be.
    pub async fn sweep_staged(&mut self, epoch: Epoch) -> Result<()> {
        let mut litter = std::mem::take(&mut self.unlisted);
        litter.retain(|name| !self.lists(name));
        let paths = litter.iter().map(|name| blob_path(name));
        self.store.delete(paths.collect()).await?;
        let prefix = staged::prefix(epoch);
        for name in self.store.list("blobs").await? {
            if name.starts_with(&prefix) && !self.lists(&name) {
                self.unlisted.push(name);
            }
        }
        Ok(())
    }

    /// Deletes all but the latest manifests, with the blobs that only they use.
    pub async fn retire(&mut self) -> Result<()> {
        while self.kept.len() > KEPT_MANIFESTS
            && let Some((sequence, blobs)) = self.kept.pop_front()
        {
            let mut paths = vec![manifest_path(sequence)];
            for name in &blobs {
                if !self.lists(name) {
                    paths.push(blob_path(name));
                }
            }
            self.store.delete(paths).await?;
        }
        Ok(())
    }
}

fn epoch_of_blob(name: &str) -> Option<Epoch> {
    name.split('-').next()?.parse().ok().map(Epoch)
}
