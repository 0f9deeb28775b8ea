//! Has the reader wait a moment for DDL, so that its tables do not fall behind the others and a
//! quick one tears no join.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use crate::state::{queue::Queue, step::StepId};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Each second of waiting is earned by one of reading, so a flood of DDL takes at most twice as long.
pub struct Grace {
    awaited: BTreeSet<StepId>,
    /// It may be overdrawn.
    seconds_left: f64,
    counted: Instant,
}

impl Grace {
    pub fn new(now: Instant) -> Self {
        Self {
            awaited: BTreeSet::new(),
            seconds_left: LONGEST_WAIT.as_secs_f64(),
            counted: now,
        }
    }

    /// Awaits the steps from `first` on, but for those of tables that were behind already.
    pub fn await_steps(&mut self, queue: &Queue, first: StepId, now: Instant) {
        self.update(queue, now);
        if self.seconds_left <= 0.0 {
            return;
        }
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

    pub fn update(&mut self, queue: &Queue, now: Instant) {
        let seconds = (now - self.counted).as_secs_f64();
        self.counted = now;
        if self.awaited.is_empty() {
            self.seconds_left = (self.seconds_left + seconds).min(LONGEST_WAIT.as_secs_f64());
            return;
        }
        self.seconds_left -= seconds;
        self.awaited
            .retain(|&step| self.seconds_left > 0.0 && queue.get(step).is_some());
    }

    pub fn holds_reader(&self) -> bool {
        !self.awaited.is_empty()
    }
}
