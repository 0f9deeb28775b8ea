//! The two things that feed the lanes: the log, and stored batches of paused rows. They take turns,
//! and change turns only between transactions, so that each commit point follows whole ones.

use std::collections::VecDeque;

use tailrace_core::{
    fault::{Fault, Result},
    position::{Position, Txn},
    source::LogEvent,
};
use tokio::time::Instant;

use super::{
    dispatcher::Dispatcher,
    messages::{Action, Now},
};
use crate::{
    ledger::Origin,
    planner::{Planner, Streamed},
    state::step::StepId,
    stop::StopAt,
    stored,
};

/// Allows for a transaction on its way, and for clocks that differ a little.
const STOP_TIME_MARGIN_MS: i64 = 2000;

/// Knows where in the log, or in which spilled batch, the epoch is.
pub struct Reader {
    activity: Activity,
    stop: Option<StopAt>,
    stop_time: StopTime,
    /// The start of a transaction that lies past the stop time.
    deferred: Option<LogEvent>,
    /// Every transaction committed before this time has been read.
    current_ms: Option<i64>,
    /// When the last whole transaction was committed.
    committed_ms: Option<i64>,
    throttle: Option<Throttle>,
}

enum Activity {
    BetweenTransactions,
    Reading {
        txn: Txn,
        unix_ms: i64,
    },
    SendingBatch {
        step: StepId,
        batch: u64,
        /// Those still to send.
        blobs: VecDeque<String>,
    },
}

/// How the reader learns that it has all from before the stop time.
enum StopTime {
    Ahead,
    /// The clock says that it has passed. An idle source sends nothing to show that, so it has been
    /// asked where its log ends.
    AskedForLogEnd,
    LogEndedAt(Position),
    /// A later transaction has begun.
    Passed,
}

struct Throttle {
    rows_per_second: f64,
    /// The rows that may still be read.
    allowance: f64,
    refilled: Instant,
}

impl Reader {
    pub fn new(stop: Option<StopAt>, rows_per_second: Option<i64>, now: Now) -> Self {
        let throttle = |rate| Throttle {
            rows_per_second: rate as f64,
            allowance: 1.0,
            refilled: now.instant,
        };
        Self {
            activity: Activity::BetweenTransactions,
            stop,
            stop_time: StopTime::Ahead,
            deferred: None,
            current_ms: None,
            committed_ms: None,
            throttle: rows_per_second.map(throttle),
        }
    }

    /// The planner decides what becomes of the event, and the dispatcher gets the rows that stream.
    pub fn read(
        &mut self,
        event: LogEvent,
        planner: &mut Planner,
        dispatcher: &mut Dispatcher,
        now: Now,
    ) -> Result<()> {
        match event {
            LogEvent::Begin { unix_ms, .. } if self.is_first_past_stop_time(unix_ms) => {
                self.stop_time = StopTime::Passed;
                self.deferred = Some(event);
            }
            LogEvent::Begin { txn, unix_ms } => {
                self.activity = Activity::Reading { txn, unix_ms };
                self.current_ms = Some(unix_ms);
                planner.begin_transaction(unix_ms);
                dispatcher.begin_transaction(Some(unix_ms));
            }
            LogEvent::Rows { table, changes } => {
                if let Some(throttle) = &mut self.throttle {
                    throttle.allowance -= changes.len() as f64;
                }
                let txn = self.transaction()?;
                deal(planner.route_rows(&table, txn, changes)?, txn, dispatcher);
                withdraw_doubted(txn, planner, dispatcher);
            }
            LogEvent::Undefined(table) => planner.note_undefined(&table),
            LogEvent::Schema(change) => {
                let txn = self.transaction()?;
                deal(planner.change_schema(change, txn)?, txn, dispatcher);
                withdraw_doubted(txn, planner, dispatcher);
            }
            LogEvent::Commit(span) => {
                // DDL may come ahead of the transaction that shows it.
                if let Activity::Reading { txn, unix_ms } = &self.activity
                    && txn.number <= span.last
                {
                    self.committed_ms = Some(*unix_ms);
                }
                planner.advance(&span);
                dispatcher.end_transaction();
                self.activity = Activity::BetweenTransactions;
            }
            LogEvent::Idle => self.current_ms = Some(now.unix_ms),
        }
        Ok(())
    }

    fn transaction(&self) -> Result<&Txn> {
        match &self.activity {
            Activity::Reading { txn, .. } => Ok(txn),
            _ => Err(Fault::internal(
                "the source sent a change outside a transaction",
            )),
        }
    }

    /// Whether it could take another event of the log. `may_begin` says whether a new transaction
    /// may.
    pub fn may_read(&self, may_begin: impl FnOnce() -> bool) -> bool {
        if self
            .throttle
            .as_ref()
            .is_some_and(|throttle| throttle.allowance <= 0.0)
        {
            return false;
        }
        match self.activity {
            Activity::BetweenTransactions => may_begin(),
            Activity::Reading { .. } => true,
            Activity::SendingBatch { .. } => false,
        }
    }

    pub fn is_between_transactions(&self) -> bool {
        matches!(self.activity, Activity::BetweenTransactions)
    }

    pub fn has_deferred(&self) -> bool {
        self.deferred.is_some()
    }

    pub fn take_deferred(&mut self) -> Option<LogEvent> {
        self.deferred.take()
    }

    /// Turns to the oldest batch of the step. Call between transactions.
    pub fn begin_batch(&mut self, step: StepId, planner: &Planner) {
        if let Some(batch) = planner
            .queue()
            .paused(step)
            .and_then(|paused| paused.batches.front())
        {
            let blobs = batch.blobs.iter().cloned().collect();
            self.activity = Activity::SendingBatch {
                step,
                batch: batch.id,
                blobs,
            };
        }
    }

    /// Asks for the next blob of the batch under way, or else ends that. Returns false if there is
    /// no such batch.
    pub fn continue_batch(
        &mut self,
        planner: &mut Planner,
        dispatcher: &mut Dispatcher,
        actions: &mut Vec<Action>,
    ) -> bool {
        let Activity::SendingBatch { step, blobs, .. } = &mut self.activity else {
            return false;
        };
        match blobs.pop_front() {
            Some(name) if !planner.is_discarded_step(*step) => actions.push(Action::LoadRows(name)),
            _ => self.end_batch(planner, dispatcher),
        }
        true
    }

    /// Deals the rows of the blob that was asked for.
    pub fn deal_blob(
        &mut self,
        blob: &[u8],
        planner: &mut Planner,
        dispatcher: &mut Dispatcher,
    ) -> Result<()> {
        let Activity::SendingBatch { step, batch, blobs } = &self.activity else {
            return Err(Fault::internal(
                "paused rows came that nobody had asked for",
            ));
        };
        let Some(paused) = planner.queue().paused(*step) else {
            return Err(Fault::internal(
                "a pause vanished while its rows were being sent",
            ));
        };
        dispatcher.begin_transaction(None);
        for (target, change) in stored::rows::unpack(paused, blob)? {
            dispatcher.deal(&target, change, Origin::SpilledBatch(*batch));
        }
        // At once: a lane that waited for its commit point could hold locks that another needs.
        if blobs.is_empty() {
            self.end_batch(planner, dispatcher);
        }
        Ok(())
    }

    fn end_batch(&mut self, planner: &mut Planner, dispatcher: &mut Dispatcher) {
        if let Activity::SendingBatch { step, batch, .. } = self.activity {
            planner.batch_done(step);
            dispatcher.end_spilled_batch(batch);
            self.activity = Activity::BetweenTransactions;
        }
    }

    pub fn tick(&mut self, now: Now, actions: &mut Vec<Action>) {
        if let Some(throttle) = &mut self.throttle {
            let earned = (now.instant - throttle.refilled).as_secs_f64() * throttle.rows_per_second;
            // Idle time earns no more than half a second's rows.
            throttle.allowance = (throttle.allowance + earned).min(throttle.rows_per_second / 2.0);
            throttle.refilled = now.instant;
        }
        if matches!(self.stop_time, StopTime::Ahead)
            && self.is_past_stop_time(now.unix_ms - STOP_TIME_MARGIN_MS)
        {
            self.stop_time = StopTime::AskedForLogEnd;
            actions.push(Action::FindLogEnd);
        }
    }

    pub fn log_ended_at(&mut self, end: Position) {
        if matches!(self.stop_time, StopTime::AskedForLogEnd) {
            self.stop_time = StopTime::LogEndedAt(end);
        }
    }

    fn is_past_stop_time(&self, unix_ms: i64) -> bool {
        matches!(self.stop, Some(StopAt::Time { unix_ms: stop }) if unix_ms > stop)
    }

    fn is_first_past_stop_time(&self, unix_ms: i64) -> bool {
        self.is_past_stop_time(unix_ms) && !matches!(self.stop_time, StopTime::Passed)
    }

    pub fn has_reached_stop(&self, position: &Position) -> bool {
        match (&self.stop, &self.stop_time) {
            (None, _) => false,
            (Some(StopAt::Snapshotted), _) => true,
            (Some(StopAt::Position(stop)), _) => position.covers(stop),
            (Some(StopAt::Time { .. }), StopTime::Passed) => true,
            (Some(StopAt::Time { .. }), StopTime::LogEndedAt(end)) => position.covers(end),
            (Some(StopAt::Time { .. }), StopTime::Ahead | StopTime::AskedForLogEnd) => false,
        }
    }

    pub fn stop(&self) -> Option<&StopAt> {
        self.stop.as_ref()
    }

    pub fn current_ms(&self) -> Option<i64> {
        self.current_ms
    }

    pub fn committed_ms(&self) -> Option<i64> {
        self.committed_ms
    }
}

/// Follows whatever adds to the transaction, before any of that is sent.
fn withdraw_doubted(txn: &Txn, planner: &mut Planner, dispatcher: &mut Dispatcher) {
    // The first run may have sent it in parts. The ledger then covers it, though the rows of the
    // tables that this put in doubt were dropped.
    let is_replayed = dispatcher.inherited().may_cover(Origin::Log(txn));
    if dispatcher.sends_in_parts() || is_replayed {
        planner.doubt_exposed();
    }
    dispatcher.withdraw(&planner.take_withdrawn());
}

fn deal(streamed: Option<Streamed>, txn: &Txn, dispatcher: &mut Dispatcher) {
    if let Some(Streamed { target, changes }) = streamed {
        for change in changes {
            dispatcher.deal(&target, change, Origin::Log(txn));
        }
    }
}
