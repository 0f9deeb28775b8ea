//! A lane writes through one sink connection: a range of key groups, or ordered batches.
//!
//! It commits only at a commit point, which falls between source transactions, and that point's
//! ledger entry commits with the rows. Whatever has queued up during one commit goes into the next,
//! so batches grow with the load and cost no waiting when there is none. A lane retries only a
//! staged batch, which it keeps until that has committed. On any other error the epoch ends, and
//! the next one replays what the ledger does not cover.

use std::{collections::BTreeMap, sync::Arc};

use tailrace_core::{
    change::Change,
    fault::{Fault, Result},
    sink::{BatchRecord, Branch, End, LaneRecord, Stage, Writer},
    target::Target,
};
use tailrace_crds::spec::Delivery;
use tokio::{sync::mpsc, time::Instant};

use super::session::Session;
use crate::{
    protocol::{Batch, CommitPoint, LaneOrder, Report, StageNumber, StagedBatch, gather_stages},
    rejection::require_readable,
};

type Orders = mpsc::UnboundedReceiver<LaneOrder>;

struct Lane {
    session: Arc<Session>,
    number: u32,
    /// The sink's own, which turns changes into its statements or requests.
    writer: Box<dyn Writer>,
    /// Under `TwoPhase` it never commits. Each checkpoint has it prepare its transaction, a
    /// *branch*, which the coordinator then commits.
    is_two_phase: bool,
    /// By id.
    targets: BTreeMap<u64, Arc<Target>>,
    /// Received and not yet written.
    changes: Vec<(Arc<Target>, Change)>,
    bytes: usize,
    /// Present while all that was received ends at a commit point that is not yet recorded.
    commit_point: Option<CommitPoint>,
}

/// Serves the dispatcher's orders for one lane, until they end. It gathers up to `merge_bytes` of
/// those that are waiting before it writes.
pub async fn run(
    session: Arc<Session>,
    number: u32,
    merge_bytes: usize,
    mut orders: Orders,
) -> Result<()> {
    let mut lane = Lane::open(session, number).await?;
    while let Some(order) = orders.recv().await {
        match order {
            LaneOrder::Write(batch) => {
                // Commit the whole transactions in hand before taking part of a large one.
                if lane.can_commit() && batch.commit_point.is_none() {
                    lane.commit().await?;
                }
                lane.receive(batch)?;
                if lane.bytes < merge_bytes && !orders.is_empty() {
                    continue;
                }
                if lane.can_commit() {
                    lane.commit().await?;
                } else {
                    lane.write(End::StayOpen, None).await?;
                }
            }
            LaneOrder::Prepare => lane.prepare_and_wait(&mut orders).await?,
            LaneOrder::Begin(staged) => lane.write_staged(staged, &mut orders).await?,
            LaneOrder::Resume | LaneOrder::Turn | LaneOrder::GiveWay | LaneOrder::Redo => {
                return Err(out_of_turn());
            }
        }
    }
    Ok(())
}

fn out_of_turn() -> Fault {
    Fault::internal("a lane got an order out of turn")
}

/// What came of a staged batch, short of a fault.
enum Gamble {
    Committed,
    Lost,
}

impl Lane {
    async fn open(session: Arc<Session>, number: u32) -> Result<Self> {
        let mut lane = Self {
            number,
            writer: session.sieve.open_writer(&session.sink).await?,
            is_two_phase: session.token().delivery == Delivery::TwoPhase,
            session,
            targets: BTreeMap::new(),
            changes: Vec::new(),
            bytes: 0,
            commit_point: None,
        };
        if lane.is_two_phase {
            lane.begin_branch(1);
        }
        Ok(lane)
    }

    fn receive(&mut self, batch: Batch) -> Result<()> {
        for target in batch.targets {
            self.targets.insert(target.id, target);
        }
        for (id, change) in batch.changes {
            let target = self
                .targets
                .get(&id)
                .ok_or_else(|| Fault::internal("a row came before its table"))?;
            require_readable(target, change.before.iter().chain(&change.after))?;
            self.changes.push((target.clone(), change));
        }
        self.bytes += batch.bytes;
        self.commit_point = batch.commit_point;
        self.writer.enter(batch.era);
        Ok(())
    }

    fn can_commit(&self) -> bool {
        self.commit_point.is_some() && !self.is_two_phase
    }

    /// Prepares instead, if the transaction is a branch. Returns the commit point's number.
    async fn commit(&mut self) -> Result<u64> {
        let (number, end) = self.end_at_commit_point()?;
        self.write(end, Some(number)).await?;
        Ok(number)
    }

    fn end_at_commit_point(&self) -> Result<(u64, End)> {
        let Some(point) = self.commit_point.clone() else {
            return Err(Fault::internal(
                "a lane was to commit inside a source transaction",
            ));
        };
        let record = |lane| LaneRecord {
            epoch: self.session.token().epoch,
            lane,
            entry: point.entry,
        };
        let end = match point.sequel {
            Some(sequel) => End::Batch(BatchRecord {
                lane: record(0),
                sequel,
            }),
            None => End::Record(record(self.number)),
        };
        Ok((point.number, end))
    }

    /// Gives the sink all that was received, and tells the coordinator.
    async fn write(&mut self, end: End, commit_point: Option<u64>) -> Result<()> {
        let changes = std::mem::take(&mut self.changes);
        let count = changes.len();
        let began = Instant::now();
        self.writer.write(changes, end).await?;
        self.count_time(began);
        self.report_written(count, commit_point);
        Ok(())
    }

    fn count_time(&self, began: Instant) {
        let seconds = &self.session.counters.write_seconds;
        seconds.inc_by(began.elapsed().as_secs_f64());
    }

    fn report_written(&mut self, changes: usize, commit_point: Option<u64>) {
        let counters = &self.session.counters;
        counters.changes.inc_by(changes as u64);
        if commit_point.is_some() {
            counters.commits.inc();
            self.commit_point = None;
        }
        let bytes = std::mem::take(&mut self.bytes);
        self.session.report(Report::Wrote {
            lane: self.number,
            bytes,
            commit_point,
            staged: match commit_point {
                Some(_) => self.writer.take_staged(),
                None => Vec::new(),
            },
        });
    }

    async fn write_staged(&mut self, staged: StagedBatch, orders: &mut Orders) -> Result<()> {
        self.receive(staged.batch)?;
        match self.gamble(&staged.stages, staged.has_turn, orders).await {
            Ok(Gamble::Committed) => return Ok(()),
            Ok(Gamble::Lost) => {}
            Err(fault) if fault.ends_epoch() => return Err(fault),
            Err(fault) => tracing::debug!("a batch is to be redone in order: {fault}"),
        }
        self.writer.roll_back().await?;
        self.session.counters.redone_batches.inc();
        self.session.report(Report::GaveWay { lane: self.number });
        while let Some(order) = orders.recv().await {
            match order {
                LaneOrder::Redo => return self.commit().await.map(drop),
                // It crossed the report.
                LaneOrder::Turn | LaneOrder::GiveWay => {}
                _ => return Err(out_of_turn()),
            }
        }
        Ok(())
    }

    async fn gamble(
        &mut self,
        stages: &[StageNumber],
        has_turn: bool,
        orders: &mut Orders,
    ) -> Result<Gamble> {
        let mut first_left = StageNumber::FIRST;
        if !has_turn {
            first_left = StageNumber::FIRST_IN_TURN;
            let ahead = gather_stages(&self.changes, stages, |stage| stage < first_left);
            self.write_stages(ahead, End::StayOpen).await?;
            match orders.recv().await {
                Some(LaneOrder::Turn) => {}
                Some(LaneOrder::GiveWay) | None => return Ok(Gamble::Lost),
                Some(_) => return Err(out_of_turn()),
            }
        }
        let rest = gather_stages(&self.changes, stages, |stage| stage >= first_left);
        let (number, end) = self.end_at_commit_point()?;
        self.write_stages(rest, end).await?;
        let changes = std::mem::take(&mut self.changes);
        self.report_written(changes.len(), Some(number));
        Ok(Gamble::Committed)
    }

    async fn write_stages(&mut self, stages: Vec<Stage>, end: End) -> Result<()> {
        let began = Instant::now();
        let written = self.writer.write_stages(stages, end).await;
        self.count_time(began);
        written
    }

    /// A prepared branch keeps its locks, so a write before it is committed could wait for ever.
    async fn prepare_and_wait(&mut self, orders: &mut Orders) -> Result<()> {
        let prepared = self.commit().await?;
        while let Some(order) = orders.recv().await {
            match order {
                LaneOrder::Write(batch) => self.receive(batch)?,
                LaneOrder::Resume => {
                    self.begin_branch(prepared + 1);
                    return self.write(End::StayOpen, None).await;
                }
                _ => return Err(out_of_turn()),
            }
        }
        Ok(())
    }

    fn begin_branch(&mut self, first_commit_point: u64) {
        let epoch = self.session.token().epoch;
        self.writer.begin_branch(Branch {
            epoch,
            lane: self.number,
            number: first_commit_point,
        });
    }
}
