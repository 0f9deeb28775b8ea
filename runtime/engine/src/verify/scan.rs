//! Reads both sides in chunks, cut by the sink's keys since it has the rows of every shard.

use std::{
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, stream};
use tailrace_core::{
    fault::{Fault, Result, Side},
    row::Row,
    snapshot::{KeyRange, SnapshotReader},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    progress::Meter,
    subject::Subject,
    tally::{Residue, Tally},
};
use crate::job::Job;

/// How hard a comparison works the servers.
#[derive(Clone, Copy)]
pub enum Pace {
    /// So many chunks at a time.
    Parallel(usize),
    /// One chunk at a time, and then a rest for as long as that took.
    Gentle,
}

const BUCKETS: usize = 1 << 19;
/// Under a throttle, rows are counted in steps of a part of a second.
const STEPS_PER_SECOND: u64 = 5;

/// What one reading of a table left.
#[derive(Default)]
pub struct Scanned {
    pub ranges: Vec<KeyRange>,
    /// The source's, in each range.
    pub rows: Vec<u64>,
    pub residue: Residue,
}

/// Each subject over the ranges given, or else whole.
pub async fn all(
    job: &Job,
    work: &[(Arc<Subject>, Option<Vec<KeyRange>>)],
    pace: Pace,
    meter: &Meter,
) -> Result<Vec<Result<Scanned>>> {
    let subjects: Vec<_> = work.iter().map(|(subject, _)| subject.clone()).collect();
    let mut scanning = pin!(scan(job, work, pace, meter));
    // The scan never waits for the estimates. The order is fixed, for the simulation.
    tokio::select! {
        biased;
        results = &mut scanning => results,
        () = meter.estimate(&*job.source, &subjects) => scanning.await,
    }
}

async fn scan(
    job: &Job,
    work: &[(Arc<Subject>, Option<Vec<KeyRange>>)],
    pace: Pace,
    meter: &Meter,
) -> Result<Vec<Result<Scanned>>> {
    let scanner = Arc::new(Scanner {
        job: job.clone(),
        meter: meter.clone(),
        idle: Mutex::default(),
    });
    let (mut results, mut chunks) = (Vec::new(), Vec::new());
    for (place, (subject, ranges)) in work.iter().enumerate() {
        let ranges = match ranges {
            Some(ranges) => Ok(ranges.clone()),
            None => scanner.split(subject).await,
        };
        for (chunk, range) in ranges.iter().flatten().cloned().enumerate() {
            let (scanner, subject) = (scanner.clone(), subject.clone());
            let compare = async move {
                let began = Instant::now();
                let outcome = scanner.compare(&subject, chunk, &range).await;
                if matches!(pace, Pace::Gentle) {
                    sleep(began.elapsed()).await;
                }
                (place, outcome)
            };
            chunks.push(async { AbortOnDropHandle::new(tokio::spawn(compare)).await });
        }
        if ranges.is_err() {
            meter.finish(subject);
        }
        results.push(ranges.map(|ranges| Scanned {
            ranges,
            ..Scanned::default()
        }));
    }
    let parallel = match pace {
        Pace::Parallel(count) if job.spec.limits.source_rows_per_second.is_none() => count,
        _ => 1,
    };
    let mut running = stream::iter(chunks).buffered(parallel);
    while let Some(ended) = running.next().await {
        let (place, outcome) = ended.map_err(Fault::internal)?;
        match (&mut results[place], outcome) {
            (Ok(scanned), Ok((rows, residue))) => {
                scanned.rows.push(rows);
                scanned.residue.merge(residue);
            }
            (result, Err(fault)) => *result = Err(fault),
            (Err(_), Ok(_)) => {}
        }
        let has_more =
            matches!(&results[place], Ok(scanned) if scanned.rows.len() < scanned.ranges.len());
        if !has_more {
            meter.finish(&work[place].0);
        }
    }
    Ok(results)
}

struct Readers {
    source: Box<dyn SnapshotReader>,
    sink: Box<dyn SnapshotReader>,
}

struct Scanner {
    job: Job,
    meter: Meter,
    idle: Mutex<Vec<Readers>>,
}

impl Scanner {
    fn idle(&self) -> MutexGuard<'_, Vec<Readers>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connect(&self) -> Result<Readers> {
        if let Some(readers) = self.idle().pop() {
            return Ok(readers);
        }
        let (source, sink) =
            tokio::try_join!(self.job.source.snapshot_reader(), self.job.sink.reader())?;
        Ok(Readers { source, sink })
    }

    async fn split(&self, subject: &Subject) -> Result<Vec<KeyRange>> {
        let mut readers = self.connect().await?;
        let ranges = subject.split(&mut *readers.sink).await?;
        self.idle().push(readers);
        Ok(ranges)
    }

    /// Returns the source's rows, and the keys that did not agree.
    async fn compare(
        &self,
        subject: &Subject,
        chunk: usize,
        range: &KeyRange,
    ) -> Result<(u64, Residue)> {
        let mut readers = self.connect().await?;
        let (source, sink) = (&mut *readers.source, &mut *readers.sink);
        let equal_rows = subject.has_equal_checksums(source, sink, range).await?;
        self.idle().push(readers);
        if let Some(rows) = equal_rows {
            self.count(subject, rows).await;
            return Ok((rows, Residue::default()));
        }
        if subject.is_ordered {
            let (rows, residue) = self.cancel_out(subject, chunk, range, None).await?;
            // A server may send a range in the order in which it stores the rows.
            if !residue.is_truncated() {
                return Ok((rows, residue));
            }
            self.meter.reread(subject, rows);
        }
        // Rows that come in no common order would all wait for their twins. So a first reading sums
        // them by buckets of keys, and only the buckets that differ are looked into.
        let mut sums = vec![0_u64; BUCKETS];
        let mut surplus = 0;
        let add_to_sum = |side, key: Row, checksum: u64| {
            let sum = &mut sums[bucket(&key)];
            match side {
                Side::Source => {
                    *sum = sum.wrapping_add(checksum);
                    surplus += 1;
                }
                Side::Sink => {
                    *sum = sum.wrapping_sub(checksum);
                    surplus -= 1;
                }
            }
            surplus
        };
        let rows = self.read(subject, range, add_to_sum).await?;
        if sums.iter().all(|sum| *sum == 0) {
            return Ok((rows, Residue::default()));
        }
        self.meter.reread(subject, rows);
        self.cancel_out(subject, chunk, range, Some(&sums[..]))
            .await
    }

    /// Matches rows by key. With `sums`, it looks only into the buckets that differ.
    async fn cancel_out(
        &self,
        subject: &Subject,
        chunk: usize,
        range: &KeyRange,
        sums: Option<&[u64]>,
    ) -> Result<(u64, Residue)> {
        let mut residue = Residue::default();
        let add = |side, key: Row, checksum| {
            if sums.is_none_or(|sums| sums[bucket(&key)] != 0) {
                residue.add(key, Tally::one(side, checksum, chunk));
            }
            residue.surplus
        };
        let rows = self.read(subject, range, add).await?;
        Ok((rows, residue))
    }

    /// Counts rows that the source has read, and takes as long over it as the throttle asks.
    async fn count(&self, subject: &Subject, rows: u64) {
        let Some(rate) = self.job.spec.limits.source_rows_per_second else {
            self.meter.add(subject, rows);
            return;
        };
        let rate = rate.max(1).unsigned_abs();
        let began = Instant::now();
        let mut counted = 0;
        while counted < rows {
            let step = rate.div_ceil(STEPS_PER_SECOND).min(rows - counted);
            counted += step;
            sleep_until(began + Duration::from_secs_f64(counted as f64 / rate as f64)).await;
            self.meter.add(subject, step);
        }
    }

    /// Gives `take` each row's key and checksum. That returns how far the source is ahead, and the
    /// side that is behind is read next, so that little waits for its twin. Returns the source's
    /// rows.
    async fn read(
        &self,
        subject: &Subject,
        range: &KeyRange,
        mut take: impl FnMut(Side, Row, u64) -> i64,
    ) -> Result<u64> {
        let Readers {
            mut source,
            mut sink,
        } = self.connect().await?;
        let (source_sender, mut from_source) = mpsc::channel(1);
        let (sink_sender, mut from_sink) = mpsc::channel(1);
        let tally = async {
            let (mut surplus, mut rows) = (0, 0);
            while let Some((side, batch)) =
                next_batch(&mut from_source, &mut from_sink, surplus).await
            {
                for row in &batch {
                    let (key, checksum) = subject.digest(row);
                    surplus = take(side, key, checksum);
                }
                if side == Side::Source {
                    rows += batch.len() as u64;
                    self.count(subject, batch.len() as u64).await;
                }
            }
            Ok(rows)
        };
        let ((), (), rows) = futures::try_join!(
            read_sources(&mut *source, subject, range, source_sender),
            sink.read(&subject.in_sink, range, sink_sender),
            tally
        )?;
        self.idle().push(Readers { source, sink });
        Ok(rows)
    }
}

fn bucket(key: &Row) -> usize {
    xxh3_64(key.packed()) as usize % BUCKETS
}

type Batches = mpsc::Receiver<Vec<Row>>;

async fn next_batch(
    source: &mut Batches,
    sink: &mut Batches,
    surplus: i64,
) -> Option<(Side, Vec<Row>)> {
    let mut sides = [(Side::Source, source), (Side::Sink, sink)];
    if surplus > 0 {
        sides.reverse();
    }
    for (side, batches) in sides {
        if let Some(batch) = batches.recv().await {
            return Some((side, batch));
        }
    }
    None
}

/// Sends the rows of each shard in turn, in the form that is compared.
async fn read_sources(
    reader: &mut dyn SnapshotReader,
    subject: &Subject,
    range: &KeyRange,
    compared: mpsc::Sender<Vec<Row>>,
) -> Result<()> {
    for source in &subject.sources {
        let (sender, mut batches) = mpsc::channel(1);
        let convert = async {
            while let Some(batch) = batches.recv().await {
                // The tally ends only after this does, or with it.
                let _ = compared.send(subject.rows(source, batch)?).await;
            }
            Ok(())
        };
        futures::try_join!(reader.read(&source.read, range, sender), convert)?;
    }
    Ok(())
}
