//! Turns a lane's changes or a chunk's rows into messages, a bounded part at a time and in their
//! order.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use tailrace_core::{
    change::Change,
    fault::{Fault, Reason, Remedy, Result},
    row::Row,
    sink::{Branch, ChunkRecord, End, LaneRecord, Writer, no_ordered_batches},
    target::Target,
};

use crate::{
    envelope::{self, Messages},
    format::{Format, Layout},
};

/// With schemas, messages are many times the size of their rows.
const PART_BYTES: usize = 512 << 10;
const MOST_LAYOUTS: usize = 1000;

/// The ledger's record of what a transaction has sent.
pub enum Receipt {
    Lane(LaneRecord),
    Chunk(ChunkRecord),
}

/// Where messages go.
#[async_trait]
pub trait Outlet: Send {
    /// Fails as `send` would for a message that cannot be taken, and sends nothing.
    async fn vet(&mut self, _: &Messages) -> Result<()> {
        Ok(())
    }

    async fn send(&mut self, messages: Messages) -> Result<()>;

    /// Makes all that was sent final, together with the receipt if there is a ledger.
    async fn commit(&mut self, _: Receipt) -> Result<()> {
        Ok(())
    }
}

/// The [`Writer`] of every sink of events.
pub struct EventWriter<O> {
    format: Arc<Format>,
    /// By the target's id.
    layouts: HashMap<u64, Arc<Layout>>,
    outlet: O,
}

type Changes = std::vec::IntoIter<(Arc<Target>, Change)>;

#[async_trait]
impl<O: Outlet> Writer for EventWriter<O> {
    async fn write(&mut self, changes: Vec<(Arc<Target>, Change)>, end: End) -> Result<()> {
        let mut changes = changes.into_iter();
        while let Some(messages) = self.next_part(&mut changes)? {
            self.outlet.send(messages).await?;
        }
        match end {
            End::StayOpen => Ok(()),
            End::Record(record) => self.outlet.commit(Receipt::Lane(record)).await,
            End::Batch(_) => Err(no_ordered_batches()),
        }
    }

    /// What is sent cannot be taken back in part, so all is tried first.
    async fn attempt(&mut self, changes: Vec<(Arc<Target>, Change)>) -> Result<Option<Fault>> {
        match self.vet(changes.clone()).await {
            Ok(()) => {
                self.write(changes, End::StayOpen).await?;
                Ok(None)
            }
            Err(fault) if fault.remedy == Remedy::Rejected => Ok(Some(fault)),
            Err(fault) => Err(fault),
        }
    }

    async fn load(&mut self, target: &Arc<Target>, rows: Vec<Row>) -> Result<()> {
        let reads = rows
            .into_iter()
            .map(|row| (target.clone(), Change::new(None, Some(row))));
        self.write(reads.collect(), End::StayOpen).await
    }

    async fn commit_chunk(&mut self, record: ChunkRecord) -> Result<()> {
        self.outlet.commit(Receipt::Chunk(record)).await
    }

    fn begin_branch(&mut self, _: Branch) {}
}

impl<O: Outlet> EventWriter<O> {
    pub fn new(format: Arc<Format>, outlet: O) -> Self {
        Self {
            format,
            layouts: HashMap::new(),
            outlet,
        }
    }

    /// Encodes changes until the part is full. `None` once there are no more.
    fn next_part(&mut self, changes: &mut Changes) -> Result<Option<Messages>> {
        if self.layouts.len() > MOST_LAYOUTS {
            self.layouts.clear();
        }
        let now_micros = jiff::Timestamp::now().as_microsecond();
        let mut messages = Messages::default();
        for (target, change) in changes {
            let layout = self
                .layouts
                .entry(target.id)
                .or_insert_with(|| Arc::new(self.format.layout(&target)));
            if let Err(why) = envelope::encode(layout, change, now_micros, &mut messages) {
                let fault = Fault::new(Remedy::Rejected, Reason::SinkError, why);
                return Err(fault.about(&target.source).of_table(&target.source));
            }
            if messages.bytes.len() >= PART_BYTES {
                break;
            }
        }
        if messages.list.is_empty() {
            return Ok(None);
        }
        Ok(Some(messages))
    }

    async fn vet(&mut self, changes: Vec<(Arc<Target>, Change)>) -> Result<()> {
        let mut changes = changes.into_iter();
        while let Some(messages) = self.next_part(&mut changes)? {
            self.outlet.vet(&messages).await?;
        }
        Ok(())
    }
}
