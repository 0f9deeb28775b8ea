//! When the machine wants a checkpoint, what each is for, and what follows once it is stored.

use tailrace_core::fault::{Fault, Reason, Result};

use super::{
    Machine,
    checkpointer::{Occasion, Purpose},
    messages::{Action, Ending, Status, StoredCheckpoint},
};
use crate::{state::staging::Outcome, stored};

impl Machine {
    pub(super) fn consider_checkpoint(&mut self) {
        let last = self.checkpointer.last();
        self.planner
            .remove_spent_pauses(|id| last.lifted.contains(&id));
        let queue = self.planner.queue();
        // Paused rows that only the reader can free must not hold the reader.
        let awaits_reader =
            !self.is_past_ledger() || queue.snapshots().any(|(_, snapshot)| snapshot.is_read());
        self.is_full = queue.paused_bytes() > self.limits.paused_total_bytes && !awaits_reader;
        let is_wanted = self.may_hand_over()
            || self.may_make_transitions()
            || self.may_take_savepoints()
            || self.is_at_end();
        self.checkpointer
            .consider(queue, self.now.instant, is_wanted);
    }

    pub(super) fn take_checkpoint(&mut self, mut purpose: Purpose) -> Result<()> {
        let is_at_end = self.is_at_end();
        let mut completed = None;
        if is_at_end && self.checkpointer.has_audited_at_end() && !self.planner.has_defects() {
            if let Some((name, why)) = self.planner.tables().stopped().next() {
                let message = format!("the job is at its end, but {name} is stopped: {why}");
                return Err(Fault::intervene(Reason::TableStopped, message));
            }
            purpose = Purpose::Last(Ending::Completed);
            completed = Some(stored::stop_text(self.reader.stop()));
        } else if self.may_hand_over() {
            purpose = Purpose::Last(Ending::HandedOver);
        } else if self.may_make_transitions() {
            // Such as lifting the pauses that are ready.
            let lineage = &self.checkpointer.last().header.lineage;
            self.planner
                .make_transitions(self.limits.snapshots_at_once, lineage)?;
            purpose = Purpose::Transition;
        }
        self.announce();
        self.flush()?;
        let mut savepoints = Vec::new();
        if self.may_take_savepoints() {
            let position = (self.herald.show_position)(&self.planner.state().position);
            savepoints = self
                .operations
                .take_savepoints(&mut self.planner, &position);
        }
        let status = self.record_status();
        let has_running_steps = self.scheduler.is_writing();
        let occasion = Occasion {
            purpose,
            is_at_end,
            has_running_steps,
            busy_asides: self.scheduler.busy_asides(),
            completed,
            savepoints,
            status,
        };
        self.checkpointer.take(
            occasion,
            &mut self.planner,
            &mut self.dispatcher,
            self.now.instant,
            &mut self.actions,
        );
        Ok(())
    }

    /// Publishes the status, and returns it as it will be once the checkpoint is stored.
    fn record_status(&mut self) -> Status {
        let mut status = self.status();
        self.publish_status(status.clone());
        let tables = self.planner.tables();
        let lags = self.lags.checkpoint_taken(tables, self.reader.current_ms());
        lags.note_in(&mut status.0, tables, |name| self.planner.is_doubted(name));
        self.planner.record_lags(lags);
        status
    }

    pub(super) fn checkpoint_stored(&mut self, stored: StoredCheckpoint) -> Result<()> {
        self.lags.checkpoint_stored(self.planner.tables());
        self.operations.checkpoint_stored();
        for (step, fingerprint) in stored.fingerprints {
            self.planner.set_fingerprint(step, fingerprint);
        }
        self.planner.note_defects(stored.defects);
        // A table that refused its commit falls behind from before that.
        if !stored.outcomes.iter().any(Outcome::is_refusal) {
            self.lags.uncommitted_ms = None;
        }
        self.planner.commits_ended(stored.outcomes);
        self.planner.forget_asides(&stored.removed_asides);
        if let Some(operation) = stored.request {
            self.operations.add(operation, &self.planner);
        }
        self.dispatcher
            .checkpoint_stored(&stored.recorded, &mut self.actions);
        let ending = self
            .checkpointer
            .stored(stored.recorded, &mut self.actions)?;
        if self.is_past_ledger() {
            self.actions.push(Action::CountProgress);
        }
        if let Some(ending) = ending {
            self.publish();
            self.actions.push(Action::End(ending));
        }
        Ok(())
    }

    /// A job that is suspended has no later epoch to take its savepoints.
    fn may_hand_over(&self) -> bool {
        self.is_handing_over
            && (self.is_past_ledger() || !self.operations.wants_savepoint(&self.planner))
    }

    fn may_make_transitions(&self) -> bool {
        self.is_past_ledger() && self.planner.has_transitions(self.limits.snapshots_at_once)
    }

    fn may_take_savepoints(&self) -> bool {
        self.is_past_ledger() && self.operations.wants_savepoint(&self.planner)
    }
}
