//! The recent rate of a count of rows that rises in uneven steps.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

const RATE_OVER: Duration = Duration::from_secs(10);

/// It measures from one step to another, so neither the rows of an earlier run nor the wait for a
/// turn count.
#[derive(Default)]
pub struct Speed {
    rows: Option<u64>,
    /// When the count was seen to rise, and to what.
    steps: VecDeque<(Instant, u64)>,
}

impl Speed {
    pub fn observe(&mut self, rows: u64, now: Instant) {
        match self.rows.replace(rows) {
            Some(earlier) if rows > earlier => self.steps.push_back((now, rows)),
            // A chunk was rolled back.
            Some(earlier) if rows < earlier => self.steps.clear(),
            _ => return,
        }
        while self.steps.len() > 2 && now - self.steps[0].0 > RATE_OVER {
            self.steps.pop_front();
        }
    }

    /// `None` before the second step. It falls once the next step is overdue, and in the end to 0.
    pub fn rows_per_second(&self, now: Instant) -> Option<f64> {
        let (&(first_at, first), &(last_at, last)) = (self.steps.front()?, self.steps.back()?);
        let span = last_at - first_at;
        if span.is_zero() {
            return None;
        }
        let usual_gap = span / (self.steps.len() - 1) as u32;
        let overdue = (now - last_at).saturating_sub(usual_gap);
        if overdue > RATE_OVER {
            return Some(0.0);
        }
        Some((last - first) as f64 / (span + overdue).as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rate after counts that are a second apart.
    fn rate(counts: &[u64]) -> Option<f64> {
        let mut speed = Speed::default();
        let mut now = Instant::now();
        for &rows in counts {
            now += Duration::from_secs(1);
            speed.observe(rows, now);
        }
        speed.rows_per_second(now)
    }

    #[test]
    fn rows_of_an_earlier_run_and_the_wait_for_a_turn_do_not_count() {
        assert_eq!(rate(&[0, 9000]), None);
        assert_eq!(rate(&[0, 9000, 9100, 9200]), Some(100.0));
        assert_eq!(rate(&[0, 0, 0, 0, 100, 200]), Some(100.0));
    }

    #[test]
    fn it_holds_between_steps_and_falls_when_they_stop() {
        assert_eq!(rate(&[0, 200, 200, 400, 400]), Some(100.0));
        assert_eq!(rate(&[0, 100, 200, 200, 200]), Some(50.0));
        assert_eq!(rate(&[&[0_u64, 100][..], &[200; 20]].concat()), Some(0.0));
    }

    #[test]
    fn a_count_that_falls_starts_afresh() {
        assert_eq!(rate(&[0, 500, 1000, 0]), None);
        assert_eq!(rate(&[0, 500, 1000, 0, 10, 20]), Some(10.0));
    }

    #[test]
    fn the_distant_past_is_forgotten() {
        let counts: Vec<u64> = (0..20).map(|second| 5000 + 10 * second).collect();
        assert_eq!(rate(&[&[0_u64, 1][..], &counts[..]].concat()), Some(10.0));
    }
}
