//! Removes the savepoints, rejected rows and verify results that have expired.
//!
//! A sweep runs beside the checkpoints, and none of them waits for it or refers to what it removes.
//! It lists the store between two readings of the last checkpoint. An operation that was done in
//! the first has written all that it will, so the listing has its true age. A row is tried only
//! once a checkpoint has its step, so if the second has no steps, no listed row is still rejected.
//! A coordinator that finds a successor's checkpoint removes nothing, as its spec may be stale.
//!
//! Another job's id may lie inside this one's folders. So a document counts only if it is directly
//! in its folder and has a document's name, and a savepoint only if this lineage took it.
//!
//! A sweep may be cut short anywhere. A document loses its checksum first, and a savepoint its pages
//! last, so each is whole or absent to a reader, and a later sweep removes the rest.

mod expiry;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tailrace_core::fault::{Reason, Result};
use tailrace_crds::{assignment::JobReport, spec::Retention};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use self::expiry::{Record, Rejections, Rules};
use crate::{
    job::Job,
    state::{Operations, header::Header},
    store::Store,
    stored::{checkpoint::Manifest, paths},
    verify::request,
};
use tailrace_crds::operation::Operation;

const CHECKPOINTS_PER_SWEEP: u32 = 6;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10 * 60);
/// Of savepoints to read, and of records to remove.
const MOST_PER_SWEEP: usize = 200;
const SWEEP_WITHIN: Duration = Duration::from_secs(5 * 60);
/// The job's end waits for this one.
const LAST_SWEEP_WITHIN: Duration = Duration::from_secs(5);

/// Each with when it was written, in milliseconds since 1970.
type Records = BTreeMap<Record, i64>;

/// Sweeps for the coordinator of one epoch.
#[derive(Clone)]
pub struct Sweeper {
    job: Job,
    header: Header,
    report: watch::Receiver<JobReport>,
    retention: Retention,
    /// When each savepoint that has been read was taken. `None` if it is gone, or another job's.
    savepoints: BTreeMap<String, Option<i64>>,
    /// What the last sweep found, and did not need.
    idle: BTreeSet<Record>,
}

impl Sweeper {
    pub fn new(job: Job, header: Header, report: watch::Receiver<JobReport>) -> Self {
        let settings = job.spec.checkpoint.as_ref();
        let retention = settings.and_then(|settings| settings.retention.clone());
        Self {
            job,
            header,
            report,
            retention: retention.unwrap_or_default(),
            savepoints: BTreeMap::new(),
            idle: BTreeSet::new(),
        }
    }

    /// Goes on until it is dropped.
    pub async fn run(mut self) {
        let pause = self.job.interval * CHECKPOINTS_PER_SWEEP;
        loop {
            self.sweep_within(SWEEP_WITHIN).await;
            sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// For a job that has completed, and so will sweep no more.
    pub async fn finish(mut self) {
        self.sweep_within(LAST_SWEEP_WITHIN).await;
    }

    async fn sweep_within(&mut self, limit: Duration) {
        match timeout(limit, self.sweep()).await {
            Ok(Ok(())) => {}
            Ok(Err(fault)) => tracing::warn!("cannot yet remove what has expired: {fault}"),
            Err(_) => tracing::warn!("cannot yet remove what has expired: it took over {limit:?}"),
        }
    }

    async fn sweep(&mut self) -> Result<()> {
        let Some(first) = self.own_checkpoint().await? else {
            return Ok(());
        };
        let operations = first.state.operations;
        let mut records = self.list_documents().await?;
        if self.retention.savepoints.is_some() {
            records.extend(self.list_savepoints(&operations).await?);
        }
        if records.is_empty() {
            self.idle.clear();
            return Ok(());
        }
        let Some(last) = self.own_checkpoint().await? else {
            return Ok(());
        };
        let mut asked = self.job.spec.operations.clone();
        asked.extend(request::read(&self.job.store).await?);
        let rules = self.rules(&operations.pending(&asked), &last);
        self.idle.clear();
        let mut expired = Vec::new();
        for (record, written_ms) in records {
            if expired.len() < MOST_PER_SWEEP && rules.has_expired(&record, written_ms) {
                expired.push(record);
            } else if !rules.needed.contains(&record) {
                self.idle.insert(record);
            }
        }
        // One that cannot be removed must not keep the others.
        let mut outcome = Ok(());
        for record in expired {
            if let Err(fault) = self.remove(record).await {
                outcome = Err(fault);
            }
        }
        outcome
    }

    /// The last checkpoint, unless another epoch wrote it.
    async fn own_checkpoint(&self) -> Result<Option<Manifest>> {
        let last = self.job.store.latest().await?;
        Ok(last.filter(|last| {
            last.header.lineage == self.header.lineage && last.header.epoch == self.header.epoch
        }))
    }

    async fn list_documents(&self) -> Result<Records> {
        let mut records = Records::new();
        for folder in [paths::SKIPPED_ROWS, paths::VERIFY_RESULTS] {
            for (file, written_ms) in self.job.store.times_written(folder).await? {
                if let Some(record) = Record::of_file(folder, &file) {
                    let latest_ms = records.entry(record).or_insert(written_ms);
                    *latest_ms = written_ms.max(*latest_ms);
                }
            }
        }
        Ok(records)
    }

    /// A savepoint whose operation is done never changes, so it is read once.
    async fn list_savepoints(&mut self, operations: &Operations) -> Result<Records> {
        let mut names = self.job.store.folders(paths::SAVEPOINTS).await?;
        names.retain(|name| operations.done.contains(name) && !self.savepoints.contains_key(name));
        names.truncate(MOST_PER_SWEEP);
        for name in names {
            let taken_ms = self.taken_ms(&name).await?;
            self.savepoints.insert(name, taken_ms);
        }
        let mut records = Records::new();
        for (name, taken_ms) in &self.savepoints {
            if let Some(taken_ms) = taken_ms {
                records.insert(Record::Savepoint(name.clone()), *taken_ms);
            }
        }
        Ok(records)
    }

    /// `None` if nothing of this lineage can be seen there.
    async fn taken_ms(&self, name: &str) -> Result<Option<i64>> {
        let place = self.place_of(name);
        let saved = match place.latest().await {
            Err(fault)
                if matches!(
                    fault.reason,
                    Reason::CorruptCheckpoint | Reason::NewerFormat
                ) =>
            {
                tracing::warn!("a savepoint that cannot be read does not expire: {fault}");
                return Ok(None);
            }
            saved => saved?,
        };
        match saved {
            Some(saved) if saved.header.lineage == self.header.lineage => {
                Ok(Some(saved.header.written_ms))
            }
            Some(_) => Ok(None),
            None => {
                // Pages with no manifest are left by a sweep that was cut short.
                let pages = place.list("blobs").await?;
                Ok(if pages.is_empty() { None } else { Some(0) })
            }
        }
    }

    fn rules(&self, pending: &[&Operation], last: &Manifest) -> Rules {
        let spec = &self.job.spec;
        let mut needed = BTreeSet::new();
        for operation in pending {
            needed.extend(Record::of_operation(operation));
        }
        if let Some(path) = &spec.source.startup.savepoint
            && let Some(name) = path.strip_prefix(&paths::savepoint(&self.job.id, ""))
        {
            needed.insert(Record::Savepoint(name.into()));
        }
        let mut rejections = Rejections::Impossible;
        if last.state.tables.queue().steps().next().is_some() {
            rejections = Rejections::InStatus;
            // The resource shows the one, and the command line the other.
            let present = self.report.borrow();
            for report in [&*present, &last.report] {
                let notes = &report.troubled_tables;
                let ids = notes.iter().filter_map(|note| note.error_id.clone());
                needed.extend(ids.map(Record::PendingRow));
                if report.troubled_count > notes.len() {
                    rejections = Rejections::BeyondStatus;
                }
            }
        }
        Rules {
            now_ms: (self.job.clock)(),
            retention: self.retention.clone(),
            needed,
            rejections,
            idle_before: self.idle.clone(),
        }
    }

    async fn remove(&mut self, record: Record) -> Result<()> {
        let path = match record {
            Record::PendingRow(id) => paths::pending_row(&id),
            Record::SkippedRow(id) => paths::skipped_row(&id),
            Record::VerifyResult(name) => paths::verify_result(&name),
            Record::Savepoint(name) => {
                let place = self.place_of(&name);
                place.erase_savepoint().await?;
                tracing::info!("removed the savepoint {}, which had expired", place.url);
                self.savepoints.insert(name, None);
                return Ok(());
            }
        };
        let store = &self.job.store;
        store.delete_document(&path).await?;
        tracing::info!("removed {}, which had expired", store.url_of(&path));
        Ok(())
    }

    fn place_of(&self, savepoint: &str) -> Store {
        let path = paths::savepoint(&self.job.id, savepoint);
        self.job.store.beside(&path)
    }
}
