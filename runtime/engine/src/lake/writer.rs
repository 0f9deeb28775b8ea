//! The writer that lanes and chunks get for a lake. It stages what it is given.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use async_trait::async_trait;
use tailrace_core::{
    change::Change,
    counter::{Epoch, Era},
    fault::{Fault, Result},
    lake::{Lake, Loader, Staged},
    row::{Row, Value},
    sink::{Branch, ChunkRecord, End, FencingToken, Sink, Writer},
    table::TableName,
    target::Target,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    store::Store,
    stored::{object::Kind, staged},
};

/// A writer holds no more than this of all its tables together.
const BUFFER_BYTES: usize = 4 << 20;
const MOST_KEYS: usize = 100_000;

/// The sink's own writer, unless it is a lake.
pub async fn open_writer(
    sink: &Arc<dyn Sink>,
    token: &FencingToken,
    store: impl FnOnce() -> Result<Store>,
) -> Result<Box<dyn Writer>> {
    let Some(lake) = sink.clone().lake() else {
        return sink.writer(token).await;
    };
    Ok(Box::new(Stager {
        lake,
        store: store()?,
        epoch: token.epoch,
        era: token.era,
        buffers: BTreeMap::new(),
        buffered_bytes: 0,
        last_writers: HashMap::new(),
        loading: None,
        staged: Vec::new(),
    }))
}

struct Stager {
    lake: Arc<dyn Lake>,
    store: Store,
    epoch: Epoch,
    era: Era,
    /// By the table's name in the source.
    buffers: BTreeMap<TableName, Buffer>,
    buffered_bytes: usize,
    /// The shard that last changed each key of a shared target, by a hash of both.
    last_writers: HashMap<u64, TableName>,
    loading: Option<(Arc<Target>, Box<dyn Loader>)>,
    staged: Vec<Staged>,
}

struct Buffer {
    target: Arc<Target>,
    blob: Vec<u8>,
}

#[async_trait]
impl Writer for Stager {
    async fn write(&mut self, changes: Vec<(Arc<Target>, Change)>, end: End) -> Result<()> {
        for (target, change) in changes {
            let Some(change) = essence(&target, change) else {
                continue;
            };
            if target.shared {
                self.keep_order_between_shards(&target, &change).await?;
            }
            let buffer = self.buffers.get(&target.source);
            if buffer.is_none_or(|buffer| buffer.target.id != target.id) {
                self.begin_buffer(&target).await?;
            }
            if let Some(buffer) = self.buffers.get_mut(&target.source) {
                self.buffered_bytes += staged::pack_change(&change, &mut buffer.blob)?;
            }
            if self.buffered_bytes > BUFFER_BYTES {
                self.spill_largest().await?;
            }
        }
        match end {
            End::StayOpen => Ok(()),
            End::Record(_) | End::Batch(_) => self.finish().await,
        }
    }

    /// A lake has a form for every value, so it rejects no row.
    async fn attempt(&mut self, changes: Vec<(Arc<Target>, Change)>) -> Result<Option<Fault>> {
        self.write(changes, End::StayOpen).await?;
        Ok(None)
    }

    async fn load(&mut self, target: &Arc<Target>, rows: Vec<Row>) -> Result<()> {
        let mut loader = match self.loading.take() {
            Some((loaded, loader)) if loaded.id == target.id => loader,
            other => {
                self.loading = other;
                self.finish().await?;
                self.lake.loader(target, self.era).await?
            }
        };
        let left = loader.load(rows).await?;
        self.loading = Some((target.clone(), loader));
        let insert = |row| {
            let change = Change {
                may_exist: !target.guards_keys,
                ..Change::new(None, Some(row))
            };
            (target.clone(), change)
        };
        self.write(left.into_iter().map(insert).collect(), End::StayOpen)
            .await
    }

    async fn commit_chunk(&mut self, _: ChunkRecord) -> Result<()> {
        self.finish().await
    }

    fn begin_branch(&mut self, _: Branch) {}

    fn enter(&mut self, era: Era) {
        self.era = era;
    }

    fn take_staged(&mut self) -> Vec<Staged> {
        std::mem::take(&mut self.staged)
    }
}

impl Stager {
    /// Each shard has a buffer of its own, so that one can wait while the others commit. A key that
    /// moves from one to another must leave before it arrives.
    async fn keep_order_between_shards(&mut self, target: &Target, change: &Change) -> Result<()> {
        if self.last_writers.len() > MOST_KEYS {
            self.spill_all().await?;
        }
        for row in change.before.iter().chain(&change.after) {
            let key = xxh3_64_with_seed(row.project(&target.key).packed(), target.seed);
            if let Some(other) = self.last_writers.insert(key, target.source.clone())
                && other != target.source
                && !target.key.is_empty()
                && let Some(earlier) = self.buffers.remove(&other)
            {
                self.spill(earlier).await?;
            }
        }
        Ok(())
    }

    async fn begin_buffer(&mut self, target: &Arc<Target>) -> Result<()> {
        let buffer = Buffer {
            target: target.clone(),
            blob: staged::begin_changes(target)?,
        };
        self.buffered_bytes += buffer.blob.len();
        match self.buffers.insert(target.source.clone(), buffer) {
            Some(earlier) => self.spill(earlier).await,
            None => Ok(()),
        }
    }

    async fn spill_largest(&mut self) -> Result<()> {
        let largest = self.buffers.values().max_by_key(|buffer| buffer.blob.len());
        let source = largest.map(|buffer| buffer.target.source.clone());
        match source.and_then(|source| self.buffers.remove(&source)) {
            Some(buffer) => self.spill(buffer).await,
            None => Ok(()),
        }
    }

    async fn spill(&mut self, buffer: Buffer) -> Result<()> {
        self.buffered_bytes -= buffer.blob.len();
        self.stage(&buffer.target, &buffer.blob).await
    }

    async fn spill_all(&mut self) -> Result<()> {
        while let Some((_, buffer)) = self.buffers.pop_first() {
            self.spill(buffer).await?;
        }
        self.last_writers.clear();
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        self.spill_all().await?;
        if let Some((target, loader)) = self.loading.take() {
            let blob = staged::pack_files(&target, &loader.finish().await?)?;
            self.stage(&target, &blob).await?;
        }
        Ok(())
    }

    /// The name is never used again, so a request that was given up cannot write over a later one.
    async fn stage(&mut self, target: &Target, blob: &[u8]) -> Result<()> {
        static PROCESS: LazyLock<u64> = LazyLock::new(rand::random);
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let prefix = staged::prefix(self.epoch);
        let name = format!("{prefix}{:016x}-{number:012}", *PROCESS);
        self.store.put_blob(Kind::Rows, &name, blob).await?;
        self.staged.push(Staged {
            source: target.source.clone(),
            table: target.aside.as_ref().unwrap_or(&target.name).clone(),
            blob: name,
        });
        Ok(())
    }
}

/// The change with no more than a commit needs: all that is known of the new row, and the old one's
/// key. `None` if it leaves the row as it was.
fn essence(target: &Target, mut change: Change) -> Option<Change> {
    let Some(before) = &change.before else {
        return Some(change);
    };
    if let Some(after) = &mut change.after {
        if change.partial {
            *after = after.over(before);
        }
        // One that may have come to pass a filter is still to be written.
        if after == before && !change.may_exist {
            return None;
        }
    }
    if !target.key.is_empty() {
        let length = target.key.iter().max().map_or(0, |last| last + 1);
        let key_alone = |(at, value)| match target.key.contains(&at) {
            true => value,
            false => Value::Absent,
        };
        let values = before.values().take(length).enumerate();
        change.before = Some(values.map(key_alone).collect());
    }
    Some(change)
}
