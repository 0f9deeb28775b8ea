//! The source's time up to which the sink has each table that does not stream.
//!
//! No time here is later than the truth. A table that is first seen behind was streaming at the look
//! before, so the sink had it as far as it then had the log. Its time then rises only to that of its
//! oldest paused row, and only in a checkpoint, which is stored once the sink has all rows that were
//! sent. No decision of the job depends on these times.

use std::collections::BTreeMap;

use tailrace_core::table::TableName;
use tailrace_crds::{
    assignment::{JobReport, TableLag},
    status::{Delay, LIST_LIMIT},
};

use super::{
    queue::Queue,
    step::Work,
    table::{Given, Lookup, Table, TableState},
    tables::Tables,
};

/// How current the sink is.
#[derive(Clone, Debug, Default)]
pub struct Lags {
    /// For the tables that stream.
    pub current_ms: Option<i64>,
    /// For the others, by their names in the source.
    pub tables: BTreeMap<TableName, Lag>,
    /// For those that [`Lags::shortened`] has left out.
    pub taken_on_ms: Option<i64>,
}

/// How current one table is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    /// The sink has all its changes from before this time. A first snapshot counts from when the job
    /// took the table on.
    pub current_ms: i64,
    /// It has yet to stream after its first snapshot.
    pub is_first: bool,
}

impl Lags {
    /// Adds the tables that have fallen behind since the last look. The sink has the others up to
    /// `current_ms`.
    pub fn look(&mut self, tables: &Tables, current_ms: Option<i64>, now_ms: i64) {
        let behind = tables.behind();
        self.tables
            .retain(|name, _| tables.lists(name) || behind.contains(name));
        let taken_on_ms = self.taken_on_ms.take().unwrap_or(now_ms);
        for name in behind {
            let is_first = lacks_first_snapshot(tables, &name);
            let since = if is_first {
                Some(taken_on_ms)
            } else {
                self.current_ms.or(current_ms)
            };
            if let Some(current_ms) = since {
                self.tables.entry(name).or_insert(Lag {
                    current_ms,
                    is_first,
                });
            }
        }
        self.current_ms = current_ms.or(self.current_ms);
    }

    /// What holds once the sink has all that has been sent. The log has been read up to `read_ms`.
    pub fn once_drained(&self, tables: &Tables, read_ms: Option<i64>) -> Self {
        let mut drained = Self {
            current_ms: read_ms.or(self.current_ms),
            ..Self::default()
        };
        for name in tables.behind() {
            let Some(mut lag) = self.tables.get(&name).copied() else {
                continue;
            };
            if let Some(sent_ms) = sent_until_ms(tables, &name, drained.current_ms) {
                lag.current_ms = lag.current_ms.max(sent_ms);
            }
            drained.tables.insert(name, lag);
        }
        drained
    }

    /// Thousands of tables may await their first snapshots since one time, which a checkpoint then
    /// has only once. The next look brings them back.
    pub fn shortened(mut self, tables: &Tables) -> Self {
        let firsts = self.tables.values().filter(|lag| lag.is_first);
        let oldest = firsts.min_by_key(|lag| lag.current_ms).copied();
        self.taken_on_ms = oldest.map(|lag| lag.current_ms);
        self.tables
            .retain(|name, lag| Some(*lag) != oldest || !lacks_first_snapshot(tables, name));
        self
    }

    /// Lists the tables that are behind, the furthest first.
    pub fn note_in(
        &self,
        report: &mut JobReport,
        tables: &Tables,
        is_doubted: impl Fn(&TableName) -> bool,
    ) {
        let mut all = Vec::new();
        for (name, lag) in &self.tables {
            let reason = delay(tables, name, lag.is_first, is_doubted(name));
            all.push((lag.current_ms, name, reason));
        }
        all.sort();
        report.behind_count = all.len();
        if all.len() > LIST_LIMIT {
            // First snapshots must not crowd out a table that has something wrong with it.
            all[1..].sort_by_key(|(_, _, reason)| *reason == Delay::FirstSnapshot);
            all.truncate(LIST_LIMIT);
            all.sort();
        }
        report.behind_tables.clear();
        for (current_ms, name, reason) in all {
            report.behind_tables.push(TableLag {
                table: name.to_string(),
                reason,
                current_ms,
                lag_ms: 0,
            });
        }
    }
}

fn lacks_first_snapshot(tables: &Tables, name: &TableName) -> bool {
    tables
        .get(name)
        .is_some_and(|table| table.given != Given::All)
}

/// The time before which all the table's changes have been sent, if its paused rows show that.
fn sent_until_ms(tables: &Tables, name: &TableName, read_ms: Option<i64>) -> Option<i64> {
    let queue = tables.queue();
    let is_paused = matches!(tables.get(name)?.state(), TableState::Paused(_));
    // Nobody reads what goes to an aside, until that takes effect.
    let is_aside = queue
        .of_table(name)
        .any(|(_, step)| step.work.finishes_aside());
    if !is_paused || is_aside {
        return None;
    }
    let (first, _) = queue.of_table(name).next()?;
    let paused = queue.paused(first)?;
    match paused.batches.front() {
        Some(batch) => batch.first_ms,
        None if paused.is_empty() && queue.is_last(first) => read_ms,
        None => paused.open.first_ms,
    }
}

fn delay(tables: &Tables, name: &TableName, is_first: bool, is_doubted: bool) -> Delay {
    let awaited = awaited_by(tables.queue(), name, is_doubted);
    match tables.get(name).map(Table::state) {
        Some(TableState::Stopped(_)) => Delay::Stopped,
        Some(TableState::AwaitingSnapshot(Lookup::Obstructed(_))) => Delay::Obstructed,
        _ if awaited == Delay::RejectedRow => awaited,
        _ if is_first => Delay::FirstSnapshot,
        Some(TableState::AwaitingSnapshot(_) | TableState::Discarding(_)) if !is_doubted => {
            Delay::Copy
        }
        _ => awaited,
    }
}

/// What a paused table's changes wait for.
pub fn awaited_by(queue: &Queue, name: &TableName, is_doubted: bool) -> Delay {
    let snapshot = queue.snapshot_of(name).map(|(_, snapshot)| snapshot);
    match queue.of_table(name).next().map(|(_, step)| &step.work) {
        _ if is_doubted || snapshot.is_some_and(|own| own.is_repair) => Delay::Repair,
        _ if snapshot.is_some() => Delay::Copy,
        Some(work) if work.finishes_aside() => Delay::Copy,
        Some(work) if work.builds_indexes_of().is_some() => Delay::Indexes,
        Some(Work::Ddl(_)) => Delay::SchemaChange,
        Some(Work::Rows(paused)) if paused.rejected_before.is_some() => Delay::RejectedRow,
        _ => Delay::Release,
    }
}
