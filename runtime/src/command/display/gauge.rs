//! What is said of each table that is being read: how far it is, how fast, and the time left.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration};
use tailrace_crds::message;

use super::speed::Speed;

const MOST_NAME_BYTES: usize = 200;

/// One table's rows, as a snapshot or a comparison reports them.
pub struct Count {
    pub table: String,
    pub rows: u64,
    /// It may be far too low, or 0.
    pub estimated_rows: u64,
}

/// One table, as it has been followed.
pub struct Gauge {
    count: Count,
    speed: Speed,
    rows_per_second: Option<f64>,
    logged_at: Option<Instant>,
}

impl Gauge {
    /// It stays on one line, and cannot command a terminal.
    pub fn name(&self) -> String {
        message::line(&self.count.table, MOST_NAME_BYTES).replace('\t', "\\t")
    }

    pub fn has_begun(&self) -> bool {
        self.count.rows > 0
    }

    /// Never 100: only the end of a table shows that it has no more rows.
    pub fn percent(&self) -> u64 {
        match self.count.estimated_rows {
            0 => 0,
            all => (self.count.rows.saturating_mul(100) / all).min(99),
        }
    }

    /// `None` once the estimate has proved too low.
    fn rows_left(&self) -> Option<u64> {
        let left = self.count.estimated_rows.saturating_sub(self.count.rows);
        (left > 0).then_some(left)
    }

    pub fn amount(&self) -> String {
        let rows = HumanCount(self.count.rows);
        match self.rows_left() {
            Some(_) => format!("{rows} of ~{} rows", HumanCount(self.count.estimated_rows)),
            None => format!("{rows} rows"),
        }
    }

    /// The rate and the time left, as far as they are known.
    pub fn outlook(&self) -> String {
        let Some(rate) = self.rows_per_second else {
            let state = if self.has_begun() {
                "reading"
            } else {
                "waiting"
            };
            return state.into();
        };
        let time_left = self
            .rows_left()
            .and_then(|rows| Duration::try_from_secs_f64((rows as f64 / rate).ceil()).ok());
        let rate = HumanCount(rate.round() as u64);
        match time_left {
            Some(time) => format!("{rate} rows/s, {:#} left", HumanDuration(time)),
            None => format!("{rate} rows/s"),
        }
    }
}

/// The tables that are under way. One that has finished is forgotten.
#[derive(Default)]
pub struct Gauges(Vec<Gauge>);

impl Gauges {
    pub fn update(&mut self, counts: Vec<Count>, now: Instant) {
        let mut earlier = std::mem::take(&mut self.0);
        for count in counts {
            let known = earlier
                .iter_mut()
                .find(|gauge| gauge.count.table == count.table);
            let (mut speed, logged_at) = match known {
                Some(gauge) => (std::mem::take(&mut gauge.speed), gauge.logged_at),
                None => (Speed::default(), None),
            };
            speed.observe(count.rows, now);
            self.0.push(Gauge {
                count,
                rows_per_second: speed.rows_per_second(now),
                speed,
                logged_at,
            });
        }
        // If the terminal has no room for all, it shows those that move.
        self.0.sort_by_key(|gauge| !gauge.has_begun());
    }

    pub fn all(&self) -> &[Gauge] {
        &self.0
    }

    /// A table gets its first line once it has a rate, so thousands of small ones get none.
    pub fn take_log_lines(&mut self, every: Duration, now: Instant) -> Vec<String> {
        let mut lines = Vec::new();
        for gauge in &mut self.0 {
            let is_due = gauge.logged_at.is_none_or(|then| now - then >= every);
            if is_due && gauge.rows_per_second.is_some() {
                gauge.logged_at = Some(now);
                let (name, amount, outlook) = (gauge.name(), gauge.amount(), gauge.outlook());
                lines.push(format!("{name}: {amount}, {outlook}"));
            }
        }
        lines
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A table whose counts are a second apart, and the lines that were logged of it.
    pub fn follow(table: &str, estimated_rows: u64, counts: &[u64]) -> (Gauges, Vec<String>) {
        let (mut gauges, mut lines) = (Gauges::default(), Vec::new());
        let mut now = Instant::now();
        for &rows in counts {
            now += Duration::from_secs(1);
            let count = Count {
                table: table.into(),
                rows,
                estimated_rows,
            };
            gauges.update(vec![count], now);
            lines.extend(gauges.take_log_lines(Duration::from_secs(2), now));
        }
        (gauges, lines)
    }

    #[test]
    fn a_table_is_logged_once_it_has_a_rate_and_then_now_and_then() {
        let (_, lines) = follow("a.t", 9000, &[0, 1000, 2000, 3000, 4000]);
        assert_eq!(
            lines,
            [
                "a.t: 2,000 of ~9,000 rows, 1,000 rows/s, 7s left",
                "a.t: 4,000 of ~9,000 rows, 1,000 rows/s, 5s left"
            ]
        );
    }

    #[test]
    fn an_estimate_that_is_too_low_promises_no_end() {
        for (estimate, percent) in [(0, 0), (5, 99), (20, 99)] {
            let (gauges, lines) = follow("a.t", estimate, &[0, 10, 20]);
            assert_eq!(lines, ["a.t: 20 rows, 10 rows/s"]);
            assert_eq!(gauges.all()[0].percent(), percent);
        }
    }

    #[test]
    fn a_table_that_stands_still_promises_no_end() {
        let (gauges, _) = follow("a.t", u64::MAX, &[&[0_u64, 10][..], &[20; 20]].concat());
        assert_eq!(gauges.all()[0].outlook(), "0 rows/s");
    }

    #[test]
    fn a_name_cannot_command_the_terminal() {
        let (gauges, _) = follow("a.\x1b[2J\r\n\t\0", 0, &[0]);
        assert_eq!(gauges.all()[0].name(), r"a.\u{1b}[2J\r\n\t\u{0}");
    }
}
