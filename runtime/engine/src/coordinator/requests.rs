//! What the coordinator asks of the source and the sink itself, each as a task that ends in an
//! event.

use std::{sync::Arc, time::Duration};

use tailrace_core::{
    change::Change,
    fault::Result,
    position::{Intervals, Position},
    row::Row,
    sink::{End, LaneRecord},
    table::TableName,
    target::Target,
};
use tokio::sync::watch;

use crate::{
    host::Host,
    job::Job,
    ledger::{Inherited, LaneEntry, Origin},
    machine::{
        Setup,
        messages::{Comparison, Event, PlanRequest, RetriedBatch, RetryRequest, VerifyRequest},
    },
    rejection::Sieve,
    state::header::Header,
    stored::{self, object::Kind, paths},
    verify::{self, Pace},
};

/// Added to a spilled batch's id, it gives a lane number that no real lane has.
const RETRY_LANES: u32 = 1 << 31;
/// How long a verify waits for a table that is paused.
const VERIFY_PATIENCE: Duration = Duration::from_secs(60);

/// What those tasks need, which stays the same for the epoch.
pub struct Requests {
    pub job: Job,
    header: Header,
    inherited: Arc<Inherited>,
    sieve: Sieve,
    verify_chunks: usize,
}

impl Requests {
    pub fn new(host: &Host, job: Job, setup: &Setup) -> Self {
        let token = job.fencing_token(&setup.header);
        Self {
            header: setup.header.clone(),
            inherited: setup.inherited.clone(),
            sieve: Sieve {
                connectors: host.connectors.clone(),
                spec: job.spec.clone(),
                token,
            },
            verify_chunks: setup
                .shares
                .all_chunks()
                .min(setup.limits.chunks_per_worker),
            job,
        }
    }

    pub async fn describe(
        self: Arc<Self>,
        names: Vec<TableName>,
        replaced: Vec<TableName>,
    ) -> Result<Event> {
        let mut occupied = Vec::new();
        if !replaced.is_empty() {
            occupied = match self.job.sink.occupied(&replaced).await {
                // An aside is right for any table, and preparing it will say what is wrong.
                Err(fault) if !fault.ends_epoch() => replaced,
                outcome => outcome?,
            };
        }
        let answers = self
            .job
            .source
            .describe(&names, Some(self.job.follower(&self.header)))
            .await?;
        let position = self.job.source.head().await?;
        Ok(Event::Described {
            answers: names.into_iter().zip(answers).collect(),
            position,
            occupied,
        })
    }

    pub async fn find_log_end(self: Arc<Self>) -> Result<Event> {
        Ok(Event::LogEnd(self.job.source.head().await?))
    }

    pub async fn plan(self: Arc<Self>, request: PlanRequest) -> Result<Event> {
        Ok(Event::Planned {
            step: request.step,
            result: self.find_bounds(request).await,
        })
    }

    async fn find_bounds(&self, request: PlanRequest) -> Result<Vec<Option<Row>>> {
        let PlanRequest {
            target,
            since,
            mut cursor,
            chunk_bytes,
            count,
            ..
        } = request;
        let mut reader = self.job.source.snapshot_reader().await?;
        if cursor.is_none() {
            reader.await_visible(&target.source, &since).await?;
        }
        let mut bounds = Vec::new();
        while bounds.len() < count {
            cursor = reader
                .split(&target.as_read(), cursor.as_ref(), chunk_bytes)
                .await?;
            bounds.push(cursor.clone());
            if cursor.is_none() {
                break;
            }
        }
        Ok(bounds)
    }

    pub async fn retry(self: Arc<Self>, request: RetryRequest) -> Result<Event> {
        Ok(Event::Retried {
            step: request.step,
            result: self.write_batch(request).await,
        })
    }

    /// The batch commits whole, with a ledger entry that names it, so it is applied once.
    async fn write_batch(&self, request: RetryRequest) -> Result<RetriedBatch> {
        let RetryRequest {
            paused, batch, era, ..
        } = request;
        let token = &self.sieve.token;
        let mut writer = self.sieve.open_writer(&self.job.sink).await?;
        writer.enter(era);
        let mut skipped = Vec::new();
        for name in &batch.blobs {
            let blob = self.job.store.blob(Kind::Rows, name).await?;
            let changes = self.not_yet_applied(stored::rows::unpack(&paused, &blob)?, batch.id);
            skipped.extend(self.sieve.write(&mut *writer, &changes, name).await?);
        }
        let mut batches = Intervals::default();
        batches.add(batch.id, batch.id);
        let groups = 0..self.job.key_groups();
        let entry = LaneEntry {
            groups,
            commit_point: 0,
            position: Position::default(),
            batches,
        };
        let entry = stored::entry::encode_lane(&entry)?;
        let record = LaneRecord {
            epoch: token.epoch,
            lane: RETRY_LANES | batch.id as u32,
            entry,
        };
        writer.write(Vec::new(), End::Record(record)).await?;
        let staged = writer.take_staged();
        Ok(RetriedBatch { skipped, staged })
    }

    /// The lanes of an earlier epoch may have committed some key groups of the batch.
    fn not_yet_applied(
        &self,
        changes: Vec<(Arc<Target>, Change)>,
        batch: u64,
    ) -> Vec<(Arc<Target>, Change)> {
        let origin = Origin::SpilledBatch(batch);
        if !self.inherited.may_cover(origin) {
            return changes;
        }
        let (mut rest, mut scratch) = (Vec::new(), Vec::new());
        for (target, change) in changes {
            target.distribute(
                change,
                self.job.key_groups(),
                &mut scratch,
                |group, change| {
                    if !self.inherited.covers(group, origin) {
                        rest.push((target.clone(), change));
                    }
                },
            );
        }
        rest
    }

    pub async fn verify(self: Arc<Self>, request: VerifyRequest) -> Result<Event> {
        Ok(Event::Verified(self.compare(request).await))
    }

    /// Keys are values of rows, so they go to the store and only their count to status.
    async fn compare(&self, request: VerifyRequest) -> Result<Comparison> {
        let options = verify::Options {
            patterns: request.patterns,
            pace: if request.is_throttled {
                Pace::Gentle
            } else {
                Pace::Parallel(self.verify_chunks)
            },
            patience: VERIFY_PATIENCE,
            progress: watch::Sender::default(),
        };
        let (verdicts, repairs) = verify::run_again(&self.job, &options, request.earlier).await?;
        let path = paths::verify_result(&request.name);
        let url = self.job.store.put_document(&path, &verdicts).await?;
        Ok(Comparison {
            verdicts,
            repairs,
            url,
        })
    }
}
