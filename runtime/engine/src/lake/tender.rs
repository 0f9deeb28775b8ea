//! Has the lake let go of old versions and needless files, beside the checkpoints.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tailrace_core::{counter::Era, fault::Result, lake::Lake, table::TableName};
use tokio::{sync::watch, time::sleep};

use crate::{counters::Counters, state::State};

/// Each table, with the era since which none of its snapshots is under way, if so.
pub type Round = Vec<(TableName, Option<Era>)>;

/// Goes round the job's tables, at most once an interval.
#[derive(Clone)]
pub struct Tender {
    lake: Arc<dyn Lake>,
    counters: Arc<Counters>,
    round: watch::Sender<Round>,
}

impl Tender {
    pub fn new(lake: Arc<dyn Lake>, counters: Arc<Counters>) -> Self {
        Self {
            lake,
            counters,
            round: watch::Sender::default(),
        }
    }

    /// What may be done once this checkpoint is stored, and its commits are made.
    pub fn plan(state: &State, era: Era) -> Round {
        let sink = &state.sink;
        let mut busy: BTreeSet<_> = sink.asides.values().collect();
        for (_, snapshot) in state.tables.queue().snapshots() {
            busy.extend(snapshot.targets.iter().map(|target| &target.name));
        }
        let tables = state.tables.all().values().map(|table| &table.target);
        let due: BTreeSet<_> = sink
            .staging
            .due
            .iter()
            .map(|commit| &commit.table)
            .collect();
        let mut round = Round::new();
        for table in BTreeSet::from_iter(tables.chain(&sink.staging.dropped)) {
            if sink.staging.marks.contains_key(table) || due.contains(table) {
                let is_idle = !busy.contains(table) && !sink.staging.waiting.contains_key(table);
                round.push((table.clone(), Some(era).filter(|_| is_idle)));
            }
        }
        round
    }

    pub fn follow(&self, round: Round) {
        self.round.send_replace(round);
    }

    pub async fn run(self, interval: Duration) {
        let mut changes = self.round.subscribe();
        while changes.changed().await.is_ok() {
            self.go_round().await;
            sleep(interval).await;
        }
    }

    /// For a job that has completed.
    pub async fn finish(&self) {
        let round = self.round.borrow().clone();
        for (table, _) in round {
            count_compaction(&self.counters, &table, self.lake.settle(&table).await);
        }
        self.go_round().await;
    }

    async fn go_round(&self) {
        let round = self.round.borrow().clone();
        for (table, idle_since) in round {
            if let Err(fault) = self.lake.tend(&table, idle_since).await {
                self.counters.upkeep_failures.inc();
                tracing::warn!("cannot remove the old snapshots and files of {table}: {fault}");
            }
        }
    }
}

/// The table is right without it, so a failure holds nothing up.
pub fn count_compaction(counters: &Counters, table: &TableName, replaced: Result<u64>) {
    match replaced {
        Ok(files) => drop(counters.compacted_files.inc_by(files)),
        Err(fault) => {
            counters.upkeep_failures.inc();
            tracing::warn!("cannot compact {table}: {fault}");
        }
    }
}
