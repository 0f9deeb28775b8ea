//! Makes a table of the sink equal to one consistent reading of the source, by writing only what
//! differs.
//!
//! The table is paused, so the sink's rows stand still, and another connection reads them as they
//! were before this transaction. Range by range, the source's rows are hashed. Each of the sink's
//! then pairs with an equal one, or is deleted if the source lacks its key. The source's that are left
//! with no pair are read again and written. Deletes come first, since the sink may take a new key for
//! an old one with other bytes.

use std::{slice, sync::Arc};

use tailrace_core::{
    change::Change,
    fault::{Fault, Reason, Remedy, Result},
    row::Row,
    snapshot::{KeyRange, SnapshotReader},
    source::Source,
    target::Target,
};
use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    feed::Feed,
    outlet::{Outlet, rewrite},
    stretch::{Hashes, Match, Stretch},
};
use crate::{
    scope::{Destination, capabilities::Kinship},
    verify::Subject,
};

/// 40 MiB. A range with more rows is first summed by buckets of keys.
const MOST_ROWS: usize = 2 << 20;
const BUCKETS: usize = 1 << 19;

pub async fn write(feed: &mut Feed<'_>, outlet: &mut Outlet<'_>, table: Destination) -> Result<()> {
    let (sink, kinship) = (&feed.session.sink, feed.chunk.kinship);
    let mut in_sink = table.clone();
    if kinship != Kinship::None {
        in_sink.target = Arc::new(table.target.as_written().into_owned());
    }
    let subject = match Subject::new(sink, kinship, vec![in_sink]).await {
        Ok(Some(subject)) if subject.is_keyed() || subject.is_whole() => subject,
        Err(fault) if fault.reason != Reason::TargetMisfit => return Err(fault),
        // The sink holds the rows in a form that tells nothing.
        _ => {
            outlet.write(&table.target, [Change::truncation()]).await?;
            return outlet.load_all(feed, &table).await;
        }
    };
    let mut sink = sink.reader().await?;
    for range in subject.split(&mut *sink).await? {
        if subject.not_compared.is_empty()
            && let Some(rows) = subject
                .has_equal_checksums(feed.reader, &mut *sink, &range)
                .await?
        {
            feed.wait_for(rows).await;
            continue;
        }
        let mut comparison = Comparison {
            subject: &subject,
            table: &table,
            range,
            sink: &mut *sink,
            sums: None,
        };
        comparison.run(feed, outlet).await?;
    }
    Ok(())
}

/// The rows were read ahead of the log. If DDL has meanwhile taken a unique key from the table, some
/// may have displaced each other in the sink, where readers would see that. The log will bring that
/// DDL, and with it a new snapshot.
pub async fn require_same_keys(source: &dyn Source, table: &Target) -> Result<()> {
    let mut described = source
        .describe(slice::from_ref(&table.source), None)
        .await?;
    let now = described.pop().transpose()?.flatten();
    let indexes = now.iter().flat_map(|now| &now.def.indexes);
    let keys_now: Vec<_> = indexes
        .filter(|index| index.is_unique())
        .map(|index| &index.parts)
        .collect();
    let mut keys = table.def.indexes.iter().filter(|index| index.is_unique());
    if keys.all(|key| keys_now.contains(&&key.parts)) {
        return Ok(());
    }
    let message = "it lost a unique key during its repair; if this lasts, add a `recopy` operation";
    Err(Fault::new(Remedy::Rejected, Reason::SourceError, message))
}

/// Of one range.
struct Comparison<'a> {
    subject: &'a Subject,
    table: &'a Destination,
    range: KeyRange,
    sink: &'a mut dyn SnapshotReader,
    /// For each bucket, the source's sum less the sink's. Where that is 0, its rows are left alone.
    sums: Option<Vec<u64>>,
}

impl Comparison<'_> {
    async fn run(&mut self, feed: &mut Feed<'_>, outlet: &mut Outlet<'_>) -> Result<()> {
        let mut stretch = self.hash_source(feed, 0).await?;
        if stretch.next().is_some() && self.subject.not_compared.is_empty() {
            self.sums = Some(self.sum_buckets(feed).await?);
            stretch = self.hash_source(feed, 0).await?;
        }
        let has_deleted = stretch.next().is_some() && self.table.target.has_loose_key();
        if has_deleted {
            self.delete_throughout(feed, outlet).await?;
        }
        loop {
            let deletions = if has_deleted {
                None
            } else {
                Some(&mut *outlet)
            };
            self.pair_sink(&mut stretch, deletions).await?;
            if !stretch.is_all_paired() || !self.subject.not_compared.is_empty() {
                self.write_unpaired(feed, outlet, &mut stretch).await?;
            }
            let Some(first) = stretch.next() else {
                return Ok(());
            };
            stretch = self.hash_source(feed, first).await?;
        }
    }

    /// For a key that may hash into another stretch than one that the sink takes for the same.
    async fn delete_throughout(
        &mut self,
        feed: &mut Feed<'_>,
        outlet: &mut Outlet<'_>,
    ) -> Result<()> {
        let mut next = Some(0);
        while let Some(first) = next {
            let mut stretch = self.hash_source(feed, first).await?;
            self.pair_sink(&mut stretch, Some(outlet)).await?;
            next = stretch.next();
        }
        Ok(())
    }

    /// Gives `take` the hashes of each of the source's rows that may differ.
    async fn scan_source(
        &mut self,
        feed: &mut Feed<'_>,
        mut take: impl FnMut(Hashes),
    ) -> Result<()> {
        let (sender, mut batches) = mpsc::channel::<Vec<Row>>(1);
        let gather = async {
            while let Some(rows) = batches.recv().await {
                for row in rows {
                    let hashes = hashes_in_source(self.subject, row);
                    if may_differ(&self.sums, hashes) {
                        take(hashes);
                    }
                }
            }
            Ok(())
        };
        futures::try_join!(feed.read(self.table, &self.range, sender), gather)?;
        Ok(())
    }

    async fn hash_source(&mut self, feed: &mut Feed<'_>, first: u64) -> Result<Stretch> {
        let mut stretch = Stretch::new(first, MOST_ROWS);
        self.scan_source(feed, |row| stretch.add(row)).await?;
        stretch.close();
        Ok(stretch)
    }

    async fn sum_buckets(&mut self, feed: &mut Feed<'_>) -> Result<Vec<u64>> {
        let mut sums = vec![0_u64; BUCKETS];
        let add = |row: Hashes| sums[bucket(row)] = sums[bucket(row)].wrapping_add(row.row);
        self.scan_source(feed, add).await?;
        let (sender, mut batches) = mpsc::channel::<Vec<Row>>(1);
        let subtract = async {
            while let Some(rows) = batches.recv().await {
                for row in rows.iter().map(|row| hashes(self.subject, row)) {
                    sums[bucket(row)] = sums[bucket(row)].wrapping_sub(row.row);
                }
            }
            Ok(())
        };
        let read = self.sink.read(&self.subject.in_sink, &self.range, sender);
        futures::try_join!(read, subtract)?;
        Ok(sums)
    }

    /// With an outlet, it deletes the rows whose keys the source lacks.
    async fn pair_sink(
        &mut self,
        stretch: &mut Stretch,
        mut outlet: Option<&mut Outlet<'_>>,
    ) -> Result<()> {
        let subject = self.subject;
        let (sender, mut batches) = mpsc::channel::<Vec<Row>>(1);
        let pair = async {
            while let Some(rows) = batches.recv().await {
                let mut deletions = Vec::new();
                for row in &rows {
                    let hashes = hashes(subject, row);
                    let is_due = stretch.spans(hashes) && may_differ(&self.sums, hashes);
                    if is_due && stretch.pair(hashes) == Match::None {
                        let (key, _) = subject.digest(row);
                        deletions.push(subject.deletion(&subject.sources[0], &key));
                    }
                }
                if let Some(outlet) = &mut outlet {
                    outlet.write(&self.table.target, deletions).await?;
                }
            }
            Ok(())
        };
        futures::try_join!(self.sink.read(&subject.in_sink, &self.range, sender), pair)?;
        Ok(())
    }

    /// A row that pairs now had no pair in the sink. Where a column cannot be compared, any may differ.
    async fn write_unpaired(
        &mut self,
        feed: &mut Feed<'_>,
        outlet: &mut Outlet<'_>,
        stretch: &mut Stretch,
    ) -> Result<()> {
        let (sender, mut batches) = mpsc::channel::<Vec<Row>>(1);
        let mut is_due = |row: &Row| {
            let hashes = hashes_in_source(self.subject, row.clone());
            stretch.spans(hashes)
                && (!self.subject.not_compared.is_empty() || stretch.pair(hashes) == Match::Same)
        };
        let write = async {
            while let Some(mut rows) = batches.recv().await {
                rows.retain(&mut is_due);
                outlet
                    .write(&self.table.target, rows.into_iter().map(rewrite))
                    .await?;
            }
            Ok(())
        };
        futures::try_join!(feed.read(self.table, &self.range, sender), write)?;
        Ok(())
    }
}

/// Takes a row in the form that is compared.
fn hashes(subject: &Subject, row: &Row) -> Hashes {
    let (key, checksum) = subject.digest(row);
    Hashes {
        key: xxh3_64(key.packed()),
        row: checksum,
    }
}

/// Takes one of the target's rows.
fn hashes_in_source(subject: &Subject, row: Row) -> Hashes {
    hashes(subject, &subject.compared_form(&subject.sources[0], row))
}

fn bucket(row: Hashes) -> usize {
    row.key as usize % BUCKETS
}

fn may_differ(sums: &Option<Vec<u64>>, row: Hashes) -> bool {
    sums.as_ref().is_none_or(|sums| sums[bucket(row)] != 0)
}
