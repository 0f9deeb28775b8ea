//! A chunk's rows, from the source, in the form that the sink is to have them.

use std::{collections::BTreeSet, time::Duration};

use tailrace_core::{
    fault::{Fault, Reason, Result},
    row::Row,
    snapshot::{KeyRange, SnapshotReader},
    table::TableName,
    target::Target,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::session::Session;
use crate::{protocol::Chunk, scope::Destination, state::cascade::CollatedColumns};

/// Reads at the chunk's pace.
pub struct Feed<'a> {
    pub session: &'a Session,
    pub chunk: &'a Chunk,
    pub reader: &'a mut dyn SnapshotReader,
    pace: Pace,
    odd_columns: BTreeSet<(TableName, String)>,
}

struct Pace {
    rows_per_second: Option<f64>,
    began: Instant,
    rows: u64,
}

/// The rows of one read, a batch at a time.
pub type Batches = mpsc::Receiver<Vec<Row>>;

impl<'a> Feed<'a> {
    pub fn new(session: &'a Session, chunk: &'a Chunk, reader: &'a mut dyn SnapshotReader) -> Self {
        Self {
            session,
            chunk,
            reader,
            pace: Pace {
                rows_per_second: chunk.rows_per_second,
                began: Instant::now(),
                rows: 0,
            },
            odd_columns: BTreeSet::new(),
        }
    }

    /// Sends the table's rows in the range. Returns how many the source has there.
    pub async fn read(
        &mut self,
        Destination { target, mapping }: &Destination,
        range: &KeyRange,
        mapped: mpsc::Sender<Vec<Row>>,
    ) -> Result<u64> {
        let original = target.as_read();
        let collated = CollatedColumns::of(&original.def);
        let (sender, mut batches) = mpsc::channel::<Vec<Row>>(1);
        let relay = async {
            let mut count = 0;
            // Room first, so that no third batch waits in memory.
            while let Ok(room) = mapped.reserve().await
                && let Some(mut rows) = batches.recv().await
            {
                count += rows.len() as u64;
                self.pace.wait_for(rows.len() as u64).await;
                if self.chunk.reports_odd_columns {
                    for column in collated.odd_in(rows.iter()) {
                        self.odd_columns
                            .insert((target.source.clone(), column.clone()));
                    }
                }
                if let Some(mapping) = mapping {
                    rows = mapping.rows(rows).map_err(|why| misfit(target, why))?;
                }
                room.send(rows);
            }
            Ok(count)
        };
        let ((), count) = futures::try_join!(self.reader.read(&original, range, sender), relay)?;
        Ok(count)
    }

    /// For rows that the source has read and not sent.
    pub async fn wait_for(&mut self, rows: u64) {
        self.pace.wait_for(rows).await;
    }

    pub fn into_odd_columns(self) -> Vec<(TableName, String)> {
        self.odd_columns.into_iter().collect()
    }
}

impl Pace {
    async fn wait_for(&mut self, rows: u64) {
        self.rows += rows;
        if let Some(rate) = self.rows_per_second {
            sleep_until(self.began + Duration::from_secs_f64(self.rows as f64 / rate)).await;
        }
    }
}

pub fn misfit(target: &Target, why: String) -> Fault {
    Fault::intervene(Reason::TransformMisfit, why).about(&target.source)
}
