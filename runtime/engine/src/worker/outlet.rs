//! A chunk's transaction in the sink.

use std::sync::Arc;

use tailrace_core::{
    change::Change,
    fault::Result,
    row::Row,
    sink::{End, Writer},
    target::Target,
};
use tokio::sync::mpsc;

use super::{
    feed::{Batches, Feed},
    session::Session,
};
use crate::{
    protocol::{Chunk, Report},
    rejection::{require_readable, require_readable_changes},
    scope::Destination,
};

/// Once the sink has rejected the chunk, it looks for the row at fault.
pub struct Outlet<'a> {
    session: &'a Session,
    chunk: &'a Chunk,
    pub writer: &'a mut dyn Writer,
    /// How many have been loaded.
    pub rows: u64,
    /// The ids of the rows that it has left out.
    pub skipped: Vec<String>,
}

impl<'a> Outlet<'a> {
    pub fn new(session: &'a Session, chunk: &'a Chunk, writer: &'a mut dyn Writer) -> Self {
        Self {
            session,
            chunk,
            writer,
            rows: 0,
            skipped: Vec::new(),
        }
    }

    /// Loads all of the table's rows in the chunk's range.
    pub async fn load_all(&mut self, feed: &mut Feed<'_>, table: &Destination) -> Result<()> {
        let (sender, batches) = mpsc::channel(1);
        let read = feed.read(table, &self.chunk.range, sender);
        let before = self.rows;
        let (count, ()) = futures::try_join!(read, self.load(&table.target, batches))?;
        // Progress is measured against the source's estimate, which knows no filter.
        self.rows = before + count;
        Ok(())
    }

    /// Writes each of the table's rows in the chunk's range over the one with its key.
    pub async fn rewrite_all(&mut self, feed: &mut Feed<'_>, table: &Destination) -> Result<()> {
        let (sender, mut batches) = mpsc::channel(1);
        let read = feed.read(table, &self.chunk.range, sender);
        let write = async move {
            while let Some(rows) = batches.recv().await {
                self.write(&table.target, rows.into_iter().map(rewrite))
                    .await?;
            }
            Ok(())
        };
        futures::try_join!(read, write)?;
        Ok(())
    }

    async fn load(&mut self, target: &Arc<Target>, mut batches: Batches) -> Result<()> {
        while let Some(rows) = batches.recv().await {
            self.rows += rows.len() as u64;
            if self.chunk.was_rejected {
                let insert = |row| Change {
                    may_exist: !target.guards_keys,
                    ..Change::new(None, Some(row))
                };
                self.write(target, rows.into_iter().map(insert)).await?;
            } else if !rows.is_empty() {
                require_readable(target, &rows)?;
                self.writer.load(target, rows).await?;
            }
            self.session.report(Report::ChunkProgress {
                chunk: self.chunk.id,
                rows: self.rows,
            });
        }
        Ok(())
    }

    pub async fn write(
        &mut self,
        target: &Arc<Target>,
        changes: impl IntoIterator<Item = Change>,
    ) -> Result<()> {
        let changes = changes.into_iter().map(|change| (target.clone(), change));
        let changes: Vec<_> = changes.collect();
        if !self.chunk.was_rejected || changes.is_empty() {
            require_readable_changes(&changes)?;
            return self.writer.write(changes, End::StayOpen).await;
        }
        let origin = self.chunk.step.to_string();
        let skipped = self.session.sieve.write(self.writer, &changes, &origin);
        self.skipped.extend(skipped.await?);
        Ok(())
    }
}

/// The change that gives the sink this row, whatever it has under its key.
pub fn rewrite(row: Row) -> Change {
    Change {
        cascades: false,
        may_exist: true,
        ..Change::new(None, Some(row))
    }
}
