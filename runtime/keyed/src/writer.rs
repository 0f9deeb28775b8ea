//! Writes a batch's net effect per key, under rising versions.
//!
//! There is no transaction and no ledger: a row is written once its request returns.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use tailrace_core::{
    change::Change,
    counter::Era,
    fault::{Fault, Reason, Remedy, Result},
    net_effect::{self, Handling, Operation},
    row::{Row, Value},
    sink::{Branch, ChunkRecord, End, Writer},
    table::TableName,
    target::Target,
};
use tokio::time::Instant;

use crate::{
    store::{Session, Store},
    version::Versions,
};

/// A batch of this size does not wait for more.
const LARGE_BYTES: usize = 1 << 20;

/// The [`Writer`] of every store of keys.
pub struct KeyWriter<S> {
    store: Arc<S>,
    session: Box<dyn Session>,
    versions: Arc<Versions>,
    /// When the next small batch may be written.
    next_at: Instant,
    /// The place of each aside that it has written.
    asides: BTreeMap<TableName, String>,
}

#[async_trait]
impl<S: Store> Writer for KeyWriter<S> {
    async fn write(&mut self, changes: Vec<(Arc<Target>, Change)>, end: End) -> Result<()> {
        if matches!(end, End::Record(_)) && is_small(&changes) {
            self.keep_pace().await;
        }
        let handling = |target: &Target, change: &Change| {
            if target.key.is_empty() || change.partial || change.is_truncation() {
                Handling::InOrder
            } else {
                Handling::Upsert
            }
        };
        for operation in net_effect::plan(changes, handling) {
            match operation {
                Operation::Delete(target, rows) => self.delete(&target, &rows).await?,
                Operation::Upsert(target, rows) => self.put(&target, &rows).await?,
                Operation::Update(..) | Operation::Insert(..) | Operation::InOrder(..) => {
                    return Err(Fault::internal(
                        "a store of keys was given a change with no key, or with no whole row",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Some of a rejected batch may stay written. Its parts then come again in order, and write
    /// over it.
    async fn attempt(&mut self, changes: Vec<(Arc<Target>, Change)>) -> Result<Option<Fault>> {
        match self.write(changes, End::StayOpen).await {
            Ok(()) => Ok(None),
            Err(fault) if fault.remedy == Remedy::Rejected => Ok(Some(fault)),
            Err(fault) => Err(fault),
        }
    }

    async fn load(&mut self, target: &Arc<Target>, rows: Vec<Row>) -> Result<()> {
        self.put(target, &rows).await
    }

    async fn commit_chunk(&mut self, _: ChunkRecord) -> Result<()> {
        Ok(())
    }

    fn begin_branch(&mut self, _: Branch) {}

    fn enter(&mut self, era: Era) {
        self.versions.enter(era);
    }
}

impl<S: Store> KeyWriter<S> {
    pub fn new(store: Arc<S>, session: Box<dyn Session>, versions: Arc<Versions>) -> Self {
        Self {
            store,
            session,
            versions,
            next_at: Instant::now(),
            asides: BTreeMap::new(),
        }
    }

    /// While this waits, the lane's next batch grows.
    async fn keep_pace(&mut self) {
        if self.next_at > Instant::now() {
            tokio::time::sleep_until(self.next_at).await;
        }
        self.next_at = Instant::now() + S::PACE;
    }

    async fn place(&mut self, target: &Target) -> Result<String> {
        let place = self.store.place(&target.name)?;
        let Some(aside) = &target.aside else {
            return Ok(place);
        };
        if let Some(known) = self.asides.get(aside) {
            return Ok(known.clone());
        }
        let place = self.session.place_of_aside(&place, aside).await?;
        self.asides.insert(aside.clone(), place.clone());
        Ok(place)
    }

    async fn put(&mut self, target: &Target, rows: &[Row]) -> Result<()> {
        let version = self.versions.take()?;
        require_keys(target, rows)?;
        let place = self.place(target).await?;
        let written = self.session.put(&place, target, rows, version).await;
        written.map_err(|fault| blame(target, fault))
    }

    async fn delete(&mut self, target: &Target, rows: &[Row]) -> Result<()> {
        let version = self.versions.take()?;
        require_keys(target, rows)?;
        let place = self.place(target).await?;
        let written = self.session.delete(&place, target, rows, version).await;
        written.map_err(|fault| blame(target, fault))
    }
}

fn is_small(changes: &[(Arc<Target>, Change)]) -> bool {
    let bytes: usize = changes.iter().map(|(_, change)| change.size_bytes()).sum();
    bytes < LARGE_BYTES
}

/// Rows with NULL in their keys would write over each other.
fn require_keys(target: &Target, rows: &[Row]) -> Result<()> {
    for row in rows {
        if target.key.iter().any(|&at| row.get(at) == Value::Null) {
            let source = &target.source;
            let message = format!("a row of {source} has NULL in its primaryKey; choose another");
            return Err(Fault::new(Remedy::Rejected, Reason::SinkError, message).of_table(source));
        }
    }
    Ok(())
}

fn blame(target: &Target, fault: Fault) -> Fault {
    fault
        .about(format_args!("writing {}", target.name))
        .of_table(&target.source)
}
