//! Has the reader wait a moment for DDL, so that its tables do not fall behind the others and a
//! quick one tears no join.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use crate::state::{
    queue::Queue,
    step::{Step, StepId, Work},
};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Each second of waiting is earned by one of reading, so a flood of DDL takes at most twice as long.
pub struct Grace {
    awaited: BTreeSet<StepId>,
    is_holding: bool,
    /// It may be overdrawn.
    seconds_left: f64,
    counted: Instant,
}

impl Grace {
    /// It awaits the steps of the tables that have missed nothing yet.
    pub fn new(queue: &Queue, now: Instant) -> Self {
        let is_level = |(_, step): (StepId, &Step)| match &step.work {
            Work::Ddl(pending) => !pending.id.is_for_snapshot(),
            Work::Rows(paused) => paused.is_empty() && paused.rejected_before.is_none(),
            Work::Snapshot(_) => false,
        };
        let mut awaited = BTreeSet::new();
        for (id, step) in queue.steps() {
            if step
                .tables
                .iter()
                .all(|name| queue.of_table(name).all(is_level))
            {
                awaited.insert(id);
            }
        }
        Self {
            awaited,
            is_holding: false,
            seconds_left: LONGEST_WAIT.as_secs_f64(),
            counted: now,
        }
    }

    /// Awaits the steps from `first` on, but for those of tables that were behind already.
    pub fn await_steps(&mut self, queue: &Queue, first: StepId) {
        for (id, step) in queue.steps_from(first) {
            let mut fronts = step
                .tables
                .iter()
                .filter_map(|name| queue.of_table(name).next());
            if fronts.all(|(front, _)| front == id || self.awaited.contains(&front)) {
                self.awaited.insert(id);
            }
        }
    }

    /// `can_resume` says whether a pause could end while the reader waits.
    pub fn update(&mut self, queue: &Queue, can_resume: bool, now: Instant) {
        let seconds = (now - self.counted).as_secs_f64();
        self.counted = now;
        self.seconds_left += if self.is_holding { -seconds } else { seconds };
        self.seconds_left = self.seconds_left.min(LONGEST_WAIT.as_secs_f64());
        self.awaited
            .retain(|&step| self.seconds_left > 0.0 && queue.get(step).is_some());
        self.is_holding = can_resume && !self.awaited.is_empty();
    }

    pub fn is_awaiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn holds_reader(&self) -> bool {
        self.is_holding
    }
}

#[cfg(test)]
mod tests {
    use tailrace_core::table::TableName;

    use super::*;
    use crate::state::{step::PausedRows, tables::Tables};

    #[test]
    fn the_reader_waits_for_a_quick_step_and_only_so_long_for_a_slow_one() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut tables = Tables::default();
        let mut grace = Grace::new(tables.queue(), start);
        let mut pause = |tables: &mut Tables, id, table, seconds| {
            let names = BTreeSet::from([TableName::new("s", table)]);
            tables.push_step(id, names, Work::Rows(PausedRows::default()));
            grace.await_steps(tables.queue(), id);
            grace.update(tables.queue(), true, at(seconds));
            grace.holds_reader()
        };
        assert!(pause(&mut tables, 1, "a", 0));
        tables.remove_step(1);
        assert!(pause(&mut tables, 2, "b", 1));
        assert!(!pause(&mut tables, 3, "c", 6), "the time is used up");
        assert!(!pause(&mut tables, 4, "b", 20), "it is behind already");
        assert!(pause(&mut tables, 5, "d", 20));
    }
}
