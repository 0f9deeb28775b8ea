//! Removes old snapshots from a table's metadata. It deletes no file.

use std::collections::{HashMap, HashSet};

use iceberg::{
    TableRequirement, TableUpdate,
    spec::{MAIN_BRANCH, SnapshotRetention, TableMetadata},
};
use tailrace_core::{clock::now_ms, fault::Result};

use crate::{
    catalog::Table,
    refs::{self, Refs},
    warehouse::Warehouse,
};

/// Returns the table as it then is, or as it was if another commit came first.
pub async fn run(warehouse: &Warehouse, table: Table, cutoff_ms: i64) -> Result<Table> {
    let metadata = &table.metadata;
    let refs = refs::of(metadata)?;
    let snapshot_ids = expired(metadata, &refs, cutoff_ms, now_ms());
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

/// The snapshots that were once current and had been replaced by the cutoff, unless a tag, another
/// branch or the table's own settings keep them.
fn expired(metadata: &TableMetadata, refs: &Refs, mut cutoff_ms: i64, now_ms: i64) -> Vec<i64> {
    let (mut fewest, mut age_ms) = (None, None);
    if let Some(SnapshotRetention::Branch {
        min_snapshots_to_keep,
        max_snapshot_age_ms,
        ..
    }) = refs.get(MAIN_BRANCH).map(|main| &main.retention)
    {
        (fewest, age_ms) = (min_snapshots_to_keep.map(i64::from), *max_snapshot_age_ms);
    }
    let property = |key: &str| metadata.properties().get(key)?.parse::<i64>().ok();
    let fewest = fewest
        .or(property("history.expire.min-snapshots-to-keep"))
        .unwrap_or(1);
    if let Some(age_ms) = age_ms.or(property("history.expire.max-snapshot-age-ms")) {
        cutoff_ms = cutoff_ms.min(now_ms.saturating_sub(age_ms));
    }

    let mut kept = HashSet::new();
    for (name, reference) in refs {
        let depth = match reference.retention {
            SnapshotRetention::Tag { .. } => 1,
            SnapshotRetention::Branch { .. } if name == MAIN_BRANCH => fewest.max(1) as usize,
            SnapshotRetention::Branch { .. } => metadata.snapshots().len(),
        };
        let parent = |id: &i64| metadata.snapshot_by_id(*id)?.parent_snapshot_id();
        kept.extend(std::iter::successors(Some(reference.snapshot_id), parent).take(depth));
    }

    // One that is in no log and has no child was staged for someone to publish, and stays.
    let mut replaced_ms: HashMap<i64, i64> = HashMap::new();
    for snapshot in metadata.snapshots() {
        let has_parent = snapshot.parent_snapshot_id();
        replaced_ms.extend(has_parent.map(|parent| (parent, snapshot.timestamp_ms())));
    }
    for pair in metadata.history().windows(2) {
        replaced_ms.insert(pair[0].snapshot_id, pair[1].timestamp_ms);
    }
    let mut expired = Vec::new();
    for snapshot in metadata.snapshots() {
        let id = snapshot.snapshot_id();
        // A snapshot that only a tag had kept has outlived its child, and its place in the log.
        let is_ours = snapshot
            .summary()
            .additional_properties
            .contains_key("tailrace.position");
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
