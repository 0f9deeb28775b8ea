//! Keeps a table quick to read, and its storage bounded.

mod compaction;
mod expiry;
mod sweep;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use iceberg::TableUpdate;
use tailrace_core::{clock::now_ms, counter::Era, fault::Result, table::TableName};
use tokio::time::Instant;

use self::{compaction::Scope, sweep::Sweep};
use crate::{
    catalog::Table,
    ledger::{self, Descent},
    version::requirements,
    warehouse::Warehouse,
};

/// A snapshot outlasts its retention by up to this part of it.
const SWEEPS_PER_RETENTION: u32 = 4;
const LONGEST_BETWEEN_SWEEPS: Duration = Duration::from_secs(6 * 3600);
/// A table with no commit for so long, and for two intervals, is compacted beside the checkpoints.
const IDLE_AFTER: Duration = Duration::from_secs(60);

/// Each metadata file lists every snapshot, and a reader needs one only while it opens the table.
const OLD_VERSIONS_STAY_MS: i64 = 10 * 60_000;
/// For so long, an epoch may be catching up.
const EARLY_FOR: Duration = Duration::from_secs(60);

/// The upkeep of one job's tables.
pub struct Upkeep {
    warehouse: Arc<Warehouse>,
    began: Instant,
    notes: Mutex<HashMap<TableName, Notes>>,
}

/// They only spare work.
#[derive(Clone, Copy, Default)]
struct Notes {
    swept: Option<Instant>,
    /// A snapshot that has nothing to compact.
    compact: Option<i64>,
}

impl Upkeep {
    pub fn new(warehouse: Arc<Warehouse>) -> Self {
        Self {
            warehouse,
            began: Instant::now(),
            notes: Mutex::default(),
        }
    }

    fn notes(&self) -> MutexGuard<'_, HashMap<TableName, Notes>> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn compact_after_commit(&self, name: &TableName) -> Result<u64> {
        if self.began.elapsed() < EARLY_FOR {
            return self.compact(name, Scope::AfterEarlyCommit).await;
        }
        self.compact(name, Scope::AfterCommit).await
    }

    pub async fn settle(&self, name: &TableName) -> Result<u64> {
        self.compact(name, Scope::Last).await
    }

    async fn compact(&self, name: &TableName, scope: Scope) -> Result<u64> {
        match self.warehouse.load(name).await? {
            Some(table) => compaction::run(&self.warehouse, table, scope).await,
            None => Ok(0),
        }
    }

    pub async fn tend(&self, name: &TableName, idle_since: Option<Era>) -> Result<()> {
        let Some(mut table) = self.warehouse.load(name).await? else {
            return Ok(());
        };
        let retention = self.warehouse.retention;
        let cutoff_ms =
            now_ms().saturating_sub(retention.as_millis().try_into().unwrap_or(i64::MAX));
        let versions_cutoff_ms = cutoff_ms.max(now_ms() - OLD_VERSIONS_STAY_MS);
        self.warehouse
            .catalog
            .tidy(&table, versions_cutoff_ms)
            .await?;
        match ledger::descent(&table.metadata) {
            Descent::Same => {}
            Descent::Compacted => return self.vouch(&table).await,
            // Its history is what shows who did what.
            _ => return Ok(()),
        }
        let notes = self.notes().get(name).copied().unwrap_or_default();
        let period = (retention / SWEEPS_PER_RETENTION).min(LONGEST_BETWEEN_SWEEPS);
        let may_collect = table.metadata.properties().get("gc.enabled");
        if notes.swept.is_none_or(|swept| swept.elapsed() >= period)
            && may_collect.is_none_or(|flag| !flag.eq_ignore_ascii_case("false"))
        {
            // Set first, so that a sweep which fails is not tried at every commit.
            self.notes().entry(name.clone()).or_default().swept = Some(Instant::now());
            table = expiry::run(&self.warehouse, table, cutoff_ms).await?;
            let sweep = Sweep {
                idle_since,
                written_before_ms: cutoff_ms,
            };
            sweep.run(&self.warehouse, &table).await?;
        }
        let idle_after = IDLE_AFTER.max(2 * self.warehouse.commit_interval);
        let snapshot = table.metadata.current_snapshot().cloned();
        if let Some(snapshot) = snapshot
            && notes.compact != Some(snapshot.snapshot_id())
            && now_ms() - snapshot.timestamp_ms() > idle_after.as_millis() as i64
            && idle_since.is_some()
        {
            compaction::run(&self.warehouse, table, Scope::Idle).await?;
            self.notes().entry(name.clone()).or_default().compact = Some(snapshot.snapshot_id());
        }
        Ok(())
    }

    /// Records that another engine has only compacted the table, while its history still shows that.
    async fn vouch(&self, table: &Table) -> Result<()> {
        if let Some(snapshot) = table.metadata.current_snapshot() {
            let updates = vec![TableUpdate::SetProperties {
                updates: ledger::vouch_for(snapshot),
            }];
            let required = requirements(&table.metadata);
            self.warehouse
                .catalog
                .commit(table, required, updates)
                .await?;
        }
        Ok(())
    }

    pub async fn abandon(&self, name: &TableName, era: Era) -> Result<()> {
        let Some(table) = self.warehouse.load(name).await? else {
            return Ok(());
        };
        let sweep = Sweep {
            idle_since: Some(era),
            written_before_ms: i64::MAX,
        };
        sweep.run(&self.warehouse, &table).await
    }
}
