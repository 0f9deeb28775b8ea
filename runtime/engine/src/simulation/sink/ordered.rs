//! Ordered batches, and what a reader of the sink sees once each has committed.

use std::{collections::BTreeSet, sync::Weak};

use tailrace_core::{
    change::Change,
    counter::Epoch,
    fault::{Fault, Reason, Remedy, Result},
    sink::{BatchRecord, FencingToken, Progress},
    target::Target,
};

use super::Changes;
use crate::simulation::{
    tables::{KEY, Numbers, VALUE, name, unpack},
    world::State,
};

#[derive(Default)]
pub struct Batches {
    /// The sessions that have written ahead, for as long as each holds its locks.
    pub ahead: Vec<(Epoch, Weak<()>)>,
    progress: Option<Shown>,
}

/// What the table `progress` says.
struct Shown {
    job: String,
    /// How many of the source's transactions the tables have.
    position: usize,
    behind: BTreeSet<String>,
}

impl Batches {
    pub fn has_writers_ahead(&mut self, epoch: Epoch) -> bool {
        self.ahead.retain(|(_, locks)| locks.strong_count() > 0);
        self.ahead.iter().any(|(own, _)| *own == epoch)
    }

    /// Whoever writes by key group does not keep it true.
    pub fn withdraw_progress(&mut self) {
        self.progress = None;
    }
}

impl State {
    /// Writes the changes where only their own transaction sees them, after its earlier ones. So
    /// each must find its row as it expects, with no help from batches that have yet to commit.
    pub(super) fn try_staged(&mut self, earlier: &Changes, changes: &Changes) -> Result<()> {
        let committed = (self.sink.tables.clone(), self.sink.asides.clone());
        for (target, change) in earlier {
            self.apply_change(target, change);
        }
        let mut outcome = Ok(());
        for (target, change) in changes {
            if let Some(fault) = self.sink.rejects(target, change) {
                outcome = Err(fault);
            } else if self.meets_another_row(target, change) {
                outcome = Err(Fault::new(
                    Remedy::Rejected,
                    Reason::SinkError,
                    "a duplicate",
                ));
            }
            if outcome.is_err() {
                break;
            }
            self.apply_change(target, change);
        }
        (self.sink.tables, self.sink.asides) = committed;
        outcome
    }

    fn meets_another_row(&self, target: &Target, change: &Change) -> bool {
        let (Some(table), Some(after)) = (self.sink.tables.get(&target.name), &change.after) else {
            return false;
        };
        let is_plain = !table.shape.has_unique_value && target.cascade_group.is_none();
        if is_plain || !table.shape.has_key {
            return false;
        }
        let after = unpack(after);
        let own_key = change.before.as_ref().map(|row| unpack(row)[KEY]);
        let is_in_the_way = |other: &Numbers| {
            other[KEY] == after[KEY]
                || (table.shape.has_unique_value && other[VALUE] == after[VALUE])
        };
        let mut others = table.rows.iter().filter(|row| Some(row[KEY]) != own_key);
        others.any(is_in_the_way)
    }

    pub(super) fn commit_batch(
        &mut self,
        token: &FencingToken,
        changes: Changes,
        BatchRecord { lane, sequel }: BatchRecord,
    ) -> Result<()> {
        let mut records = self.sink.job(token).ledger.lanes.iter();
        let last = records.find(|old| (old.epoch, old.lane) == (lane.epoch, lane.lane));
        if last.map(|record| &record.entry) != sequel.previous.as_ref() {
            return Err(Fault::lost_commit());
        }
        if let Some(progress) = sequel.progress {
            self.show_progress(token, progress);
        }
        self.commit_lane(token, changes, Some(lane));
        Ok(())
    }

    fn show_progress(&mut self, token: &FencingToken, progress: Progress) {
        let shown = Shown {
            job: token.job.clone(),
            position: progress.position.parse().unwrap(),
            behind: serde_json::from_str(&progress.names_behind).unwrap(),
        };
        let earlier = self.sink.batches.progress.as_ref();
        let goes_back = earlier
            .is_some_and(|earlier| earlier.job == shown.job && earlier.position > shown.position);
        self.require(!goes_back, "an earlier state after a later one", &name("*"));
        // A new job may write again what the old one did.
        if self
            .sink
            .batches
            .progress
            .as_ref()
            .is_some_and(|earlier| earlier.job != shown.job)
        {
            self.sink.readers.promise_no_order();
        }
        self.sink.batches.progress = Some(shown);
    }

    /// Every table that `progress` does not name must equal the source's at its position.
    pub fn require_state_of_source(&mut self) {
        self.require_past_states();
        let Some(shown) = &self.sink.batches.progress else {
            return;
        };
        let mut torn = None;
        for (name, table) in self.source.after(shown.position).iter() {
            let may_be_excluded = self.scenario.once_excluded.contains(&*name.table);
            // A job takes its position before it surveys the tables, so it never hears of one that
            // goes in between.
            let surveyed = self.source.surveyed;
            let is_unheard_of = shown.position < surveyed
                && !self.source.after(surveyed).contains_key(name)
                && !self.sink.tables.contains_key(name);
            if shown.behind.contains(&name.to_string()) || may_be_excluded || is_unheard_of {
                continue;
            }
            let found = self.sink.tables.get(name);
            let is_expected = found.is_some_and(|found| self.stands_for(name, &found.rows, table));
            if is_expected {
                self.sink.readers.note_streaming(name);
            } else {
                torn = Some(name.clone());
            }
        }
        if let Some(name) = torn {
            self.require(
                false,
                "a streaming table is not at the batch's commit",
                &name,
            );
        }
    }
}
