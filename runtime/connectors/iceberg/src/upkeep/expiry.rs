//! Removes old snapshots from a table's metadata. It deletes no file.

use std::{
    collections::{HashMap, HashSet},
    iter::successors,
};

use iceberg::{
    TableRequirement, TableUpdate,
    spec::{SnapshotRetention, TableMetadata},
};
use tailrace_core::{clock::now_ms, fault::Result};

use crate::{
    catalog::Table,
    ledger,
    refs::{self, Refs},
    warehouse::Warehouse,
};

/// Returns the table as it then is, or as it was if another commit came first.
pub async fn run(warehouse: &Warehouse, table: Table, cutoff_ms: i64) -> Result<Table> {
    let metadata = &table.metadata;
    let refs = refs::of(metadata)?;
    let snapshot_ids = expired(
        metadata,
        &kept_by_refs(metadata, &refs, now_ms()),
        cutoff_ms,
    );
    if snapshot_ids.is_empty() {
        return Ok(table);
    }
    let mut requirements = vec![TableRequirement::UuidMatch {
        uuid: metadata.uuid(),
    }];
    for (name, reference) in refs {
        requirements.push(TableRequirement::RefSnapshotIdMatch {
            r#ref: name,
            snapshot_id: Some(reference.snapshot_id),
        });
    }
    let mut updates = Vec::new();
    for &snapshot_id in &snapshot_ids {
        if metadata.statistics_for_snapshot(snapshot_id).is_some() {
            updates.push(TableUpdate::RemoveStatistics { snapshot_id });
        }
    }
    updates.push(TableUpdate::RemoveSnapshots { snapshot_ids });
    let committed = warehouse
        .catalog
        .commit(&table, requirements, updates)
        .await?;
    Ok(committed.unwrap_or(table))
}

/// The tagged snapshots, and those that each branch's settings keep, or else the table's.
fn kept_by_refs(metadata: &TableMetadata, refs: &Refs, now_ms: i64) -> HashSet<i64> {
    let property = |key: &str| metadata.properties().get(key)?.parse::<i64>().ok();
    let mut kept = HashSet::new();
    for reference in refs.values() {
        kept.insert(reference.snapshot_id);
        let SnapshotRetention::Branch {
            min_snapshots_to_keep,
            max_snapshot_age_ms,
            ..
        } = reference.retention
        else {
            continue;
        };
        let fewest = min_snapshots_to_keep.map(i64::from);
        let fewest = fewest.or(property("history.expire.min-snapshots-to-keep"));
        let age_ms = max_snapshot_age_ms.or(property("history.expire.max-snapshot-age-ms"));
        let head = metadata.snapshot_by_id(reference.snapshot_id);
        let ancestors = successors(head, |child| {
            metadata.snapshot_by_id(child.parent_snapshot_id()?)
        });
        for (depth, snapshot) in (0..).zip(ancestors.take(metadata.snapshots().len())) {
            if Some(depth) < fewest || Some(now_ms - snapshot.timestamp_ms()) < age_ms {
                kept.insert(snapshot.snapshot_id());
            }
        }
    }
    kept
}

/// The snapshots that were once current and had been replaced by the cutoff, unless they are kept.
fn expired(metadata: &TableMetadata, kept: &HashSet<i64>, cutoff_ms: i64) -> Vec<i64> {
    // One that is in no log and has no child was staged for someone to publish, and stays.
    let mut replaced_ms: HashMap<i64, i64> = HashMap::new();
    for snapshot in metadata.snapshots() {
        let parent = snapshot.parent_snapshot_id();
        replaced_ms.extend(parent.map(|parent| (parent, snapshot.timestamp_ms())));
    }
    for pair in metadata.history().windows(2) {
        replaced_ms.insert(pair[0].snapshot_id, pair[1].timestamp_ms);
    }
    let mut expired = Vec::new();
    for snapshot in metadata.snapshots() {
        let id = snapshot.snapshot_id();
        // A snapshot that only a tag had kept has outlived its child, and its place in the log.
        let is_ours = ledger::is_own(snapshot);
        let replaced = replaced_ms
            .get(&id)
            .copied()
            .or(is_ours.then(|| snapshot.timestamp_ms()));
        if !kept.contains(&id) && replaced.is_some_and(|replaced_ms| replaced_ms < cutoff_ms) {
            expired.push(id);
        }
    }
    expired
}
