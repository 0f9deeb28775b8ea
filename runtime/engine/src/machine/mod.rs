//! One epoch as a state machine: [`Event`]s go in, and [`Action`]s come out.
//!
//! It does no I/O, reads no clock and awaits nothing; it only logs. So the state that it
//! checkpoints is never half changed, and any order of events can be tested. Each part owns its
//! data:
//!
//! | Part | Knows |
//! |---|---|
//! | [`Planner`] | The tables, their states and the steps that they wait for |
//! | `reader` | Where in the log, or in which batch of paused rows, the epoch is |
//! | `dispatcher` | What each lane has been sent, and still owes |
//! | `progress`, `grace` | What the sink's readers are told, and how long the reader waits for DDL |
//! | `lags` | How far behind each table is that does not stream |
//! | `checkpointer` | The checkpoint under way, and what the last one shows |
//! | `scheduler` | The DDL, chunks and retries under way |
//! | `operations`, `verifier` | What people have asked for, and the comparison under way |
//!
//! This file passes events to them, and asks them in turn what is now possible. `occasions` decides
//! what each checkpoint is for.

mod checkpointer;
mod dispatcher;
mod failures;
mod grace;
mod lags;
pub mod messages;
mod occasions;
mod operations;
mod progress;
mod reader;
mod recorded;
mod scheduler;
mod snapshots;
mod status;
mod upkeep;
mod verifier;

use std::{sync::Arc, time::Duration};

use tailrace_core::{
    fault::{Fault, Reason, Result},
    source::{Definitions, LogEvent},
};
use tailrace_crds::spec::CdcJobSpec;

pub use self::{checkpointer::Beginning, recorded::Recorded, upkeep::Sealing};
use self::{
    checkpointer::Checkpointer,
    dispatcher::{Dispatcher, Layout},
    grace::Grace,
    lags::LagTracker,
    messages::{Action, Event, Now, RetriedBatch, Status},
    operations::Operations,
    progress::{Herald, ShowPosition},
    reader::Reader,
    scheduler::{Scheduler, Situation},
    status::Reporter,
    verifier::Verifier,
};
use crate::{
    coverage::{Rare, reached},
    ledger::Inherited,
    limits::Limits,
    planner::Planner,
    protocol::Report,
    shares::Shares,
    state::header::Header,
    stop::StopAt,
};

/// All that an epoch starts from, once the sink is fenced.
pub struct Setup {
    pub job: String,
    pub spec: Arc<CdcJobSpec>,
    pub store_url: String,
    pub interval: Duration,
    /// Of the checkpoint that claimed the epoch.
    pub header: Header,
    pub planner: Planner,
    pub inherited: Arc<Inherited>,
    pub beginning: Beginning,
    pub stop: Option<StopAt>,
    /// Their names.
    pub workers: Vec<String>,
    pub shares: Shares,
    pub limits: Limits,
    pub show_position: ShowPosition,
}

/// The decisions of one epoch. An error from any method ends the epoch.
pub struct Machine {
    planner: Planner,
    reader: Reader,
    dispatcher: Dispatcher,
    checkpointer: Checkpointer,
    scheduler: Scheduler,
    operations: Operations,
    verifier: Verifier,
    reporter: Reporter,
    lags: LagTracker,
    herald: Herald,
    grace: Grace,
    limits: Limits,
    now: Now,
    actions: Vec<Action>,
    /// Something has happened that may let a step start, or call for a checkpoint.
    is_stirred: bool,
    is_handing_over: bool,
    /// Pausing more rows would pass their limit.
    is_full: bool,
}

impl Machine {
    pub fn new(setup: Setup, now: Now) -> Self {
        let Setup {
            spec,
            planner,
            shares,
            limits,
            ..
        } = setup;
        let layout = Layout {
            workers: setup.workers.len(),
            lanes: shares.lanes,
            key_groups: setup.header.key_groups,
            is_ordered: planner.scope().sink.takes_ordered_batches,
        };
        let last = Recorded::new(setup.header, planner.state());
        let most_attempts = spec.restart.attempts.map(i32::unsigned_abs);
        Self {
            reader: Reader::new(setup.stop, spec.limits.source_rows_per_second, now),
            dispatcher: Dispatcher::new(layout, setup.inherited, limits, now.instant),
            checkpointer: Checkpointer::new(
                last,
                setup.beginning,
                spec.sink.delivery(),
                setup.interval,
                now.instant,
            ),
            scheduler: Scheduler::new(shares, most_attempts, planner.queue(), now.instant),
            operations: Operations::new(spec.operations.clone(), setup.job, setup.store_url),
            verifier: Verifier::new(spec.verify.clone()),
            reporter: Reporter::new(setup.workers, now.instant),
            lags: LagTracker::new(planner.state(), planner.scope().sink.is_staged, now.unix_ms),
            herald: Herald::new(setup.show_position),
            grace: Grace::new(planner.queue(), now.instant),
            planner,
            limits,
            now,
            actions: Vec::new(),
            is_stirred: true,
            is_handing_over: false,
            is_full: false,
        }
    }

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    pub fn handle(&mut self, event: Event) -> Result<()> {
        let now = self.now.instant;
        match event {
            // These are frequent, so each decides for itself whether it stirs the rest.
            Event::Log(event) => return self.read(event),
            Event::Report(report) => return self.take_report(report),
            Event::Landmark(log, landmark) => {
                self.planner.set_landmark(&log, landmark);
                return Ok(());
            }

            Event::Tick(health) => {
                self.reader.tick(self.now, &mut self.actions);
                self.dispatcher.tick(now, &mut self.actions);
                if self.dispatcher.is_heartbeat_due(now)
                    && self.reader.is_between_transactions()
                    && !self.checkpointer.holds_lanes()
                {
                    self.announce();
                }
                self.reporter.set_log_health(health);
                self.publish();
            }
            Event::HandOver => self.is_handing_over = true,
            Event::WorkerLost { worker } => {
                let message = format!(
                    "the worker {} stopped answering",
                    self.reporter.worker_name(worker)
                );
                return Err(Fault::retry(Reason::WorkerLost, message));
            }
            Event::RowsLoaded(blob) => {
                self.reader
                    .deal_blob(&blob, &mut self.planner, &mut self.dispatcher)?
            }
            Event::Described {
                answers,
                position,
                occupied,
            } => {
                self.planner.note_occupied(occupied);
                self.scheduler.snapshots.described(answers, position)
            }
            Event::Planned { step, result } => {
                self.scheduler
                    .planning_ended(step, result, &mut self.planner, now)?
            }
            Event::Retried {
                step,
                result: Err(fault),
            } => self.scheduler.retry_failed(step, fault, now)?,
            Event::Retried {
                step,
                result: Ok(RetriedBatch { skipped, staged }),
            } => {
                for id in &skipped {
                    self.operations
                        .row_skipped(id, &mut self.planner, &mut self.actions);
                }
                self.planner.stage(&staged);
                self.scheduler.retry_committed(step, &mut self.planner);
                self.checkpointer.retry_committed();
            }
            Event::Verified(result) => {
                self.verifier
                    .compared(result, &mut self.planner, self.now.unix_ms)?;
                self.checkpointer.hasten(now);
            }
            Event::LogEnd(end) => self.reader.log_ended_at(end),
            Event::Stored(stored) => self.checkpoint_stored(*stored)?,
        }
        self.is_stirred = true;
        Ok(())
    }

    /// Does all that the events so far have made possible. Call it after each run of them.
    pub fn advance(&mut self) -> Result<()> {
        if self
            .scheduler
            .snapshots
            .deliver_descriptions(&mut self.planner)
        {
            self.is_stirred = true;
        }
        if self.is_stirred {
            self.is_stirred = false;
            // The steps that the last stored checkpoint shows first in line.
            self.start_steps();
            self.consider_checkpoint();
            self.update_grace();
        }
        if self.reader.is_between_transactions()
            && let Some(purpose) = self.checkpointer.is_due(self.planner.queue())
        {
            self.take_checkpoint(purpose)?;
        }
        self.checkpointer.store_if_drained(
            &self.dispatcher,
            &mut self.planner,
            &self.herald.show_position,
            &mut self.actions,
        );
        self.send_paused_rows();
        if self.reader.has_deferred()
            && self.may_read()
            && let Some(event) = self.reader.take_deferred()
        {
            self.read(event)?;
        }
        Ok(())
    }

    /// Sends the lanes what has been dealt to them. Call it after each run of log events.
    pub fn flush(&mut self) -> Result<()> {
        let era = self.checkpointer.last().header.era();
        let inherited = self.dispatcher.inherited().clone();
        let committed_ms = self.reader.committed_ms();
        self.dispatcher.flush(
            &self.planner.state().position,
            era,
            self.now.instant,
            &mut || {
                self.herald
                    .progress(&self.planner, &inherited, committed_ms)
            },
            &mut self.actions,
        )
    }

    /// Has an ordered batch tell the sink's readers how far the reader is, unless they know.
    fn announce(&mut self) {
        if self.dispatcher.is_ordered() {
            let (inherited, time) = (self.dispatcher.inherited(), self.reader.committed_ms());
            let progress = self.herald.progress(&self.planner, inherited, time);
            self.dispatcher.announce(progress.as_ref());
        }
    }

    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// Whether [`Self::advance`] has more to do with no further event.
    pub fn is_busy(&self) -> bool {
        self.is_stirred
    }

    pub fn wants_log_event(&self) -> bool {
        self.may_read() && !self.reader.has_deferred()
    }

    /// What the log's next event is to be decoded with.
    pub fn definitions(&self) -> &dyn Definitions {
        &self.planner
    }

    fn may_read(&self) -> bool {
        let may_begin = || {
            !self.checkpointer.holds_reader(self.planner.queue())
                && !self.grace.holds_reader()
                && !self.is_full
                && !self.is_at_stop()
        };
        self.dispatcher.has_room() && self.reader.may_read(may_begin)
    }

    /// The reader gives rows to `Planner::route_rows`, and DDL to `Planner::change_schema`.
    fn read(&mut self, event: LogEvent) -> Result<()> {
        let is_schema_change = matches!(event, LogEvent::Schema(_));
        let is_commit = matches!(event, LogEvent::Commit(_));
        if let LogEvent::Begin { unix_ms, .. } = &event {
            self.lags.transaction_began(*unix_ms);
        }
        let next_step = self.planner.state().ids.next;
        self.reader
            .read(event, &mut self.planner, &mut self.dispatcher, self.now)?;
        if is_schema_change {
            self.grace.await_steps(self.planner.queue(), next_step);
        }
        if is_commit && self.grace.is_awaiting() && self.can_hold_for_ddl() {
            self.update_grace();
            self.is_stirred = true;
        }
        if is_schema_change || self.reader.has_deferred() || (is_commit && self.is_at_stop()) {
            self.is_stirred = true;
        }
        // The edit takes effect at the first boundary at which it can.
        if is_commit && self.planner.has_edit() && self.is_past_ledger() {
            self.checkpointer
                .consider(self.planner.queue(), self.now.instant, true);
        }
        if self.planner.buffered_bytes() > self.limits.paused_memory_bytes
            && let Some(blob) = self.planner.spill_largest(&self.checkpointer.last().header)
        {
            reached(Rare::PausedRowsSpilled);
            self.actions.push(Action::Spill(blob));
        }
        Ok(())
    }

    /// Only ordered batches promise anything across tables, and until the reader is past the ledger,
    /// no pause can end.
    fn can_hold_for_ddl(&self) -> bool {
        self.dispatcher.is_ordered() && self.is_past_ledger()
    }

    fn update_grace(&mut self) {
        let can_resume = self.can_hold_for_ddl();
        self.grace
            .update(self.planner.queue(), can_resume, self.now.instant);
    }

    fn take_report(&mut self, report: Report) -> Result<()> {
        let now = self.now.instant;
        match report {
            Report::Alive => {}
            Report::Wrote {
                lane,
                bytes,
                commit_point,
                staged,
            } => {
                self.checkpointer.lane_staged(staged);
                self.dispatcher
                    .wrote(lane, bytes, commit_point, now, &mut self.actions)
            }
            Report::GaveWay { lane } => self.dispatcher.gave_way(lane, now, &mut self.actions),
            Report::ChunkProgress { chunk, rows } => {
                self.scheduler.snapshots.chunk_progressed(chunk, rows)
            }
            Report::Chunk {
                step,
                id,
                result,
                staged,
            } => {
                if result.is_ok() {
                    self.planner.stage_chunk(step, &staged);
                }
                self.checkpointer.chunk_ended(step, id, result.is_ok());
                self.scheduler
                    .chunk_ended(step, id, result, &mut self.planner, now)?;
                self.is_stirred = true;
            }
            Report::Ddl { step, result } => {
                self.checkpointer.ddl_ended();
                self.scheduler
                    .ddl_ended(step, result, &mut self.planner, now)?;
                self.is_stirred = true;
            }
            Report::Skipped(id) => {
                self.operations
                    .row_skipped(&id, &mut self.planner, &mut self.actions);
                self.is_stirred = true;
            }
            Report::Failed(fault) => return Err(fault),
        }
        Ok(())
    }

    fn start_steps(&mut self) {
        if !self.is_handing_over {
            let last = self.checkpointer.last();
            let situation = Situation {
                last,
                has_unrecorded_transition: self.checkpointer.has_unrecorded_transition(),
                is_stored_at_stop: self.is_at_stop()
                    && last.position == self.planner.state().position,
                now: self.now.instant,
            };
            self.is_stirred |=
                self.scheduler
                    .schedule(&mut self.planner, &situation, &mut self.actions);
        }
        self.verifier.advance(
            &self.operations.pending(&self.planner),
            &self.planner,
            (self.scheduler.failures(), self.checkpointer.last()),
            self.now.unix_ms,
            &mut self.actions,
        );
    }

    /// One spilled batch at a time. The reader has its blobs loaded, deals their rows to the lanes,
    /// and then calls `Planner::batch_done`.
    fn send_paused_rows(&mut self) {
        if !self.dispatcher.has_room() {
            return;
        }
        if self.reader.is_between_transactions()
            && let Some(step) = self.checkpointer.step_to_send(&self.planner)
        {
            self.reader.begin_batch(step, &self.planner);
        }
        self.is_stirred |=
            self.reader
                .continue_batch(&mut self.planner, &mut self.dispatcher, &mut self.actions);
    }

    /// Until then, the planner must treat each row as the epoch that wrote the ledger did, and the
    /// sink is ahead of the position.
    fn is_past_ledger(&self) -> bool {
        self.planner
            .state()
            .position
            .covers(&self.dispatcher.inherited().position)
    }

    /// A snapshot reads the present, so the log is followed past the stop until each is complete.
    fn is_at_stop(&self) -> bool {
        self.reader.has_reached_stop(&self.planner.state().position)
            && self.is_past_ledger()
            && !self.planner.has_edit()
            && self.planner.tables().awaiting_snapshot().is_empty()
            && self.planner.queue().snapshots().next().is_none()
    }

    fn is_at_end(&self) -> bool {
        self.is_at_stop()
            && self.planner.queue().is_empty()
            && self.planner.tables().discards().is_empty()
            && self.operations.are_done(&self.planner)
            && self.planner.altered_shards().is_empty()
    }

    fn publish(&mut self) {
        let status = self.status();
        self.publish_status(status);
    }

    fn publish_status(&mut self, mut status: Status) {
        self.operations.hide_unsaved(&mut status.0.operations);
        self.actions.push(Action::Publish(Box::new(status)));
    }

    fn status(&mut self) -> Status {
        let mut report = self.reporter.report(
            &mut self.planner,
            &self.dispatcher,
            &self.scheduler,
            self.now.instant,
        );
        let last = self.checkpointer.last();
        report.epoch = last.header.epoch.0;
        report.position = Some((self.herald.show_position)(&last.position));
        report.last_checkpoint_ms = Some(last.header.written_ms);
        let current_ms = self
            .lags
            .uncommitted_ms
            .or(self.dispatcher.oldest_owed_ms())
            .or(self.reader.current_ms());
        let (lags, tables) = (&mut self.lags.present, self.planner.tables());
        lags.look(tables, current_ms, self.now.unix_ms);
        lags.note_in(&mut report, tables, |name| self.planner.is_doubted(name));
        report.current_ms = lags.current_ms;
        report.operations = self.operations.statuses(&self.planner, &self.verifier);
        report.verification = self.verifier.status(&self.planner);
        if self.is_full {
            report.problem = Some(status::too_many_paused_rows());
        }
        Status(report)
    }
}
