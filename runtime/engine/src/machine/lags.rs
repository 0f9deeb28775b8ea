//! How far behind each table is, while an epoch runs.
//!
//! Rows that have been sent may not be in the sink. So a table's lag falls, or ends, only when a
//! checkpoint is stored that was taken after they were sent.

use tailrace_core::table::TableName;

use crate::state::{
    State,
    lags::{Lag, Lags},
    tables::Tables,
};

/// Knows what holds now, and what will once the checkpoint under way is stored.
pub struct LagTracker {
    pub present: Lags,
    promised: Lags,
    /// The tables that were behind, and that this checkpoint has as streaming.
    resumed: Vec<TableName>,
    /// The sink shows none of a table's paused rows until that streams again.
    is_staged: bool,
    /// Such a sink has the tables that stream up to here, until the checkpoint's commits are made.
    pub uncommitted_ms: Option<i64>,
}

impl LagTracker {
    pub fn new(state: &State, is_staged: bool, now_ms: i64) -> Self {
        let mut present = state.lags.clone().unwrap_or_default();
        present.look(&state.tables, None, now_ms);
        Self {
            present,
            promised: Lags::default(),
            resumed: Vec::new(),
            is_staged,
            uncommitted_ms: None,
        }
    }

    /// A job that starts with no snapshot has its tables up to the first transaction that it reads.
    pub fn transaction_began(&mut self, unix_ms: i64) {
        self.present.current_ms.get_or_insert(unix_ms);
    }

    /// Returns what the checkpoint is to say. Call it right after a look.
    pub fn checkpoint_taken(&mut self, tables: &Tables, read_ms: Option<i64>) -> Lags {
        self.promised = self.present.once_drained(tables, read_ms);
        if self.is_staged {
            self.uncommitted_ms = self.present.current_ms;
            for (name, lag) in &mut self.promised.tables {
                *lag = self.present.tables[name];
            }
        }
        let names = self.present.tables.keys();
        self.resumed = names
            .filter(|name| !self.promised.tables.contains_key(*name))
            .cloned()
            .collect();
        self.promised.clone()
    }

    pub fn checkpoint_stored(&mut self, tables: &Tables) {
        let promised = std::mem::take(&mut self.promised);
        self.present.tables.extend(promised.tables);
        let behind = tables.behind();
        for name in std::mem::take(&mut self.resumed) {
            if !behind.contains(&name) {
                self.present.tables.remove(&name);
            } else if let Some(current_ms) = promised.current_ms {
                let again = Lag {
                    current_ms,
                    is_first: false,
                };
                self.present.tables.insert(name, again);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tailrace_crds::{
        assignment::JobReport,
        status::{Delay, LIST_LIMIT},
    };

    use super::*;
    use crate::state::{
        step::{PausedRows, Snapshot, SpilledBatch, Work},
        table::{Given, Table},
    };

    const NOW_MS: i64 = 9000;

    fn name() -> TableName {
        TableName::new("s", "t")
    }

    /// One table, which streams and which the sink has up to 100.
    fn streaming() -> (Tables, LagTracker) {
        let mut table = Table::new(name());
        table.given = Given::All;
        table.define(Arc::default());
        let mut tables = Tables::default();
        tables.insert(name(), table);
        let mut tracker = LagTracker {
            present: Lags::default(),
            promised: Lags::default(),
            resumed: Vec::new(),
            is_staged: false,
            uncommitted_ms: None,
        };
        tracker.present.look(&tables, Some(100), NOW_MS);
        (tables, tracker)
    }

    fn rows_from(times: &[i64]) -> Work {
        let batch = |&unix_ms: &i64| SpilledBatch {
            id: 0,
            blobs: Vec::new(),
            bytes: 1,
            first_ms: Some(unix_ms),
        };
        Work::Rows(PausedRows {
            batches: times.iter().map(batch).collect(),
            ..PausedRows::default()
        })
    }

    fn shown(lags: &Lags, tables: &Tables) -> Vec<(i64, Delay)> {
        let mut report = JobReport::default();
        lags.note_in(&mut report, tables, |_| false);
        let behind = report.behind_tables.iter();
        behind.map(|lag| (lag.current_ms, lag.reason)).collect()
    }

    fn take(tracker: &mut LagTracker, tables: &Tables, read_ms: i64) -> Lags {
        tracker.present.look(tables, Some(read_ms), NOW_MS);
        tracker.checkpoint_taken(tables, Some(read_ms))
    }

    #[test]
    fn lag_falls_with_a_backlog_but_only_once_the_sink_has_the_rows() {
        let (mut tables, mut tracker) = streaming();
        tables.push_step(1, [name()].into(), rows_from(&[150, 400]));
        take(&mut tracker, &tables, 500);
        assert_eq!(shown(&tracker.present, &tables), [(100, Delay::Release)]);
        tracker.checkpoint_stored(&tables);
        assert_eq!(shown(&tracker.present, &tables), [(150, Delay::Release)]);

        tables.paused_mut(1).unwrap().batches.pop_front();
        take(&mut tracker, &tables, 600);
        assert_eq!(shown(&tracker.present, &tables), [(150, Delay::Release)]);
        tracker.checkpoint_stored(&tables);
        assert_eq!(shown(&tracker.present, &tables), [(400, Delay::Release)]);

        tables.remove_step(1);
        assert!(take(&mut tracker, &tables, 700).tables.is_empty());
        assert_eq!(shown(&tracker.present, &tables), [(400, Delay::Release)]);
        tracker.checkpoint_stored(&tables);
        assert!(tracker.present.tables.is_empty());
    }

    #[test]
    fn a_stopped_table_keeps_its_time_through_its_new_snapshot() {
        let (mut tables, mut tracker) = streaming();
        tables.update(&name(), |table| table.stop("why".into()));
        let stored = take(&mut tracker, &tables, 500);
        assert_eq!(shown(&stored, &tables), [(100, Delay::Stopped)]);

        tables.update(&name(), |table| table.define(Arc::default()));
        tables.push_step(1, [name()].into(), Work::Snapshot(Snapshot::default()));
        tables.push_step(2, [name()].into(), rows_from(&[550]));
        let stored = take(&mut tracker, &tables, 600);
        assert_eq!(shown(&stored, &tables), [(100, Delay::Copy)]);
    }

    #[test]
    fn a_table_that_is_paused_again_counts_from_the_checkpoint_between() {
        let (mut tables, mut tracker) = streaming();
        tables.push_step(1, [name()].into(), rows_from(&[150]));
        tracker.present.look(&tables, Some(200), NOW_MS);
        tables.remove_step(1);
        take(&mut tracker, &tables, 500);
        tables.push_step(2, [name()].into(), rows_from(&[550]));
        tracker.present.look(&tables, Some(600), NOW_MS);
        tracker.checkpoint_stored(&tables);
        assert_eq!(shown(&tracker.present, &tables), [(500, Delay::Release)]);
    }

    #[test]
    fn first_snapshots_are_stored_as_one_time_and_crowd_out_no_other_table() {
        let (mut tables, mut tracker) = streaming();
        for number in 0..2 * LIST_LIMIT {
            let name = TableName::new("s", &format!("new{number}"));
            tables.insert(name.clone(), Table::new(name));
        }
        tracker.present.look(&tables, Some(200), 50);
        tables.update(&name(), |table| table.stop("why".into()));
        let mut stored = take(&mut tracker, &tables, 500).shortened(&tables);
        assert_eq!(stored.tables.len(), 1);

        stored.look(&tables, None, NOW_MS);
        let mut expected = vec![(50, Delay::FirstSnapshot); LIST_LIMIT - 1];
        expected.push((200, Delay::Stopped));
        assert_eq!(shown(&stored, &tables), expected);
    }
}
