//! Reads one chunk of a snapshot from the source, and writes it to the sink.
//!
//! A chunk is one sink transaction that also records it, so it is never half done or done twice.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result},
    lake::Staged,
    sink::{ChunkRecord, Writer},
    snapshot::SnapshotReader,
};
use tailrace_transform::Mapping;
use tokio::time::Instant;

use super::{
    differences,
    feed::{Feed, misfit},
    mend,
    outlet::Outlet,
    session::Session,
};
use crate::{
    job::read_keyring,
    ledger::ChunkEntry,
    protocol::{Chunk, Report, Writes},
    scope::Destination,
    stored,
};

/// A server or a firewall may drop a connection that lies idle for long.
const IDLE_FOR: Duration = Duration::from_secs(5);

/// Runs a session's chunks, and keeps their connections for the next.
pub struct ChunkRunner {
    session: Arc<Session>,
    /// Each with the time since which it has been idle.
    idle: Mutex<Vec<(Instant, Connections)>>,
}

struct Connections {
    reader: Box<dyn SnapshotReader>,
    writer: Box<dyn Writer>,
}

impl ChunkRunner {
    pub fn new(session: Arc<Session>) -> Self {
        Self {
            session,
            idle: Mutex::default(),
        }
    }

    pub fn close_idle_connections(&self) {
        self.idle().retain(|(since, _)| since.elapsed() < IDLE_FOR);
    }

    /// A fault is the chunk's result, and does not end the session.
    pub async fn run(self: Arc<Self>, chunk: Chunk) -> Result<()> {
        let (result, staged) = match self.transfer(&chunk).await {
            Ok((entry, staged)) => (Ok(entry), staged),
            Err(fault) => (Err(fault), Vec::new()),
        };
        self.session.report(Report::Chunk {
            step: chunk.step,
            id: chunk.id,
            result,
            staged,
        });
        Ok(())
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Instant, Connections)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connect(&self) -> Result<Connections> {
        if let Some((_, connections)) = self.idle().pop() {
            return Ok(connections);
        }
        let session = &self.session;
        let (mut reader, writer) = tokio::try_join!(
            session.source.snapshot_reader(),
            session.sieve.open_writer(&session.sink)
        )?;
        reader.belong_to(&session.token().lineage).await?;
        Ok(Connections { reader, writer })
    }

    async fn transfer(&self, chunk: &Chunk) -> Result<(ChunkEntry, Vec<Staged>)> {
        let session = &*self.session;
        let Connections {
            mut reader,
            mut writer,
        } = self.connect().await?;
        writer.enter(chunk.era);
        reader.confirm(&chunk.since).await?;
        let originals: Vec<_> = chunk
            .targets
            .iter()
            .map(|target| Arc::new(target.as_read().into_owned()))
            .collect();
        let exact = if chunk.consistent {
            let exact = reader.begin_consistent(&originals).await?;
            // The changes before `since` will not come again.
            if !exact.covers(&chunk.since) {
                let message =
                    "its snapshot waits for the source to commit a transaction that it has logged";
                return Err(Fault::new(Remedy::Contended, Reason::LockConflict, message));
            }
            Some(exact)
        } else {
            None
        };

        // Any other chunk was cut only once the source could show `since`.
        if matches!(chunk.writes, Writes::Keys { .. }) {
            for original in &originals {
                reader.await_visible(&original.source, &chunk.since).await?;
            }
        }

        let tables = self.destinations(chunk)?;
        let mut feed = Feed::new(session, chunk, &mut *reader);
        let mut outlet = Outlet::new(session, chunk, &mut *writer);
        match &chunk.writes {
            Writes::Keys { wrong, extra } => {
                mend::run(&mut feed, &mut outlet, tables, wrong, extra).await?
            }
            Writes::EveryKey => {
                for table in &tables {
                    outlet.rewrite_all(&mut feed, table).await?;
                }
            }
            Writes::AllOrDifferences(compared) => {
                for table in tables {
                    if compared.contains(&table.target.source) {
                        differences::write(&mut feed, &mut outlet, table).await?;
                    } else {
                        outlet.load_all(&mut feed, &table).await?;
                    }
                }
            }
        }
        let odd_columns = feed.into_odd_columns();
        let Outlet { rows, skipped, .. } = outlet;

        // The reader has yet to reach such a TRUNCATE, whose rows are to stay.
        let mut unswept = false;
        for original in &originals {
            if chunk.swept.contains(&original.source) {
                unswept |= reader.may_be_truncated(original).await?;
            }
        }
        let entry = ChunkEntry {
            position: reader.finish().await?,
            exact,
            rows,
            unswept,
            odd_columns,
        };
        if let Writes::AllOrDifferences(compared) = &chunk.writes {
            for original in originals
                .iter()
                .filter(|own| compared.contains(&own.source))
            {
                differences::require_same_keys(&*session.source, original).await?;
            }
        }
        let record = ChunkRecord {
            snapshot: chunk.step,
            chunk: chunk.id,
            entry: stored::entry::encode_chunk(chunk.step, chunk.id, &entry)?,
        };
        writer.commit_chunk(record).await?;
        let staged = writer.take_staged();
        session.counters.copied_rows.inc_by(rows);
        for id in skipped {
            session.report(Report::Skipped(id));
        }
        self.idle()
            .push((Instant::now(), Connections { reader, writer }));
        Ok((entry, staged))
    }

    fn destinations(&self, chunk: &Chunk) -> Result<Vec<Destination>> {
        let sieve = &self.session.sieve;
        let keyring = read_keyring(&*sieve.connectors, &sieve.spec)?;
        let mut destinations = Vec::new();
        for target in &chunk.targets {
            let mapping = Mapping::of(target, &keyring).map_err(|why| misfit(target, why))?;
            destinations.push(Destination {
                target: target.clone(),
                mapping: mapping.map(Arc::new),
            });
        }
        Ok(destinations)
    }
}
