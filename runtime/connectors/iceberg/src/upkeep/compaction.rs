//! Merges small files, and writes again those that have lost many rows.
//!
//! Files of a partition are merged once several are of about one size, so each row is written again
//! a few times in all, and a partition has a few small files however many commits it has had.

use std::{collections::HashMap, sync::Arc};

use iceberg::spec::Struct;
use tailrace_core::{fault::Result, lake::Landing};

use crate::{
    catalog::Table,
    columns::cell::Defaults,
    files::{
        names::{self, Occasion},
        scan::bounds_of_file,
        writer::target_file_bytes,
    },
    ledger::{self, Descent},
    version::{Purpose, Version},
    warehouse::Warehouse,
};

const FEWEST_MERGED: usize = 4;
/// Below this, a file costs more to open than to read, so all such count as of one size.
const TINY_BYTES: u64 = 256 << 10;
/// A file is written again once it has lost one row in so many.
const DELETED_ONE_IN: u64 = 5;
/// The same once nothing more is written. Some engines read a file with any deletes at half speed.
const AT_REST_ONE_IN: u64 = 100;
/// Whoever is in a hurry merges no larger file.
const MERGED_IN_HASTE_BYTES: u64 = 4 << 20;
/// The next checkpoint waits for it, so it takes on this much, or a few times what the commit wrote.
const BYTES_AFTER_COMMIT: u64 = 128 << 20;
const TIMES_THE_COMMIT: u64 = 4;
const BYTES_WHEN_IDLE: u64 = 4 << 30;

/// When a compaction runs, which decides how much it takes on.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// After one of an epoch's first commits, when the job may be catching up.
    AfterEarlyCommit,
    AfterCommit,
    Idle,
    /// The job has completed, and someone is waiting for it to exit.
    Last,
}

/// A data file, as far as planning goes.
#[derive(Clone, Debug)]
struct Candidate {
    url: String,
    /// Of its live rows.
    bytes: u64,
    is_worn: bool,
}

/// Returns how many data files it replaced.
pub async fn run(warehouse: &Arc<Warehouse>, table: Table, scope: Scope) -> Result<u64> {
    let metadata = table.metadata.clone();
    let fields = metadata.current_schema().as_struct().fields();
    let is_ours = matches!(
        ledger::descent(&metadata),
        Descent::Same | Descent::Compacted
    );
    let Some(snapshot) = metadata.current_snapshot() else {
        return Ok(0);
    };
    if !is_ours {
        return Ok(0);
    }
    let mut version = Version::open_settled(warehouse, table).await?;
    let mut partitions: HashMap<(i32, &Struct), Vec<Candidate>> = HashMap::new();
    let (mut written, mut worn) = (0, 0);
    for (url, live) in &version.files.data {
        let (file, size) = (live.file(), live.file().file_size_in_bytes());
        let is_new = live.added_by() == Some(snapshot.snapshot_id());
        let is_loaded = matches!(names::occasion(&metadata, url), Some(Occasion::Load(_)));
        let is_at_rest = matches!(scope, Scope::Idle | Scope::Last) && size > TINY_BYTES;
        let one_in = if is_at_rest {
            AT_REST_ONE_IN
        } else {
            DELETED_ONE_IN
        };
        let rows = file.record_count().max(1);
        let is_worn = live.deleted_rows() * one_in >= rows;
        let is_spared = match scope {
            Scope::Idle => false,
            // A snapshot is not held up to write its chunks a second time.
            _ if is_new && is_loaded => size > TINY_BYTES,
            Scope::AfterCommit => false,
            Scope::AfterEarlyCommit | Scope::Last => size > MERGED_IN_HASTE_BYTES,
        };
        if is_spared && !is_worn {
            continue;
        }
        written += if is_new { size } else { 0 };
        worn += if is_worn { size } else { 0 };
        partitions
            .entry((live.spec_id, file.partition()))
            .or_default()
            .push(Candidate {
                url: url.clone(),
                bytes: (u128::from(size) * u128::from(live.live_rows()) / u128::from(rows)) as u64,
                is_worn,
            });
    }
    let budget = match scope {
        Scope::Last if worn > BYTES_AFTER_COMMIT => return Ok(0),
        Scope::Last => 2 * BYTES_AFTER_COMMIT,
        Scope::AfterEarlyCommit | Scope::AfterCommit => {
            BYTES_AFTER_COMMIT.max(TIMES_THE_COMMIT * written)
        }
        Scope::Idle => BYTES_WHEN_IDLE,
    };
    let groups = plan(
        partitions.into_values(),
        target_file_bytes(&metadata),
        budget,
    );
    if groups.is_empty() {
        return Ok(0);
    }

    let key = metadata.current_schema().identifier_field_ids().min();
    let leading = key
        .or(fields.first().map(|field| field.id))
        .unwrap_or_default();
    let mut replaced = 0;
    for mut urls in groups {
        // In the order of their keys, as far as that goes.
        urls.sort_by_cached_key(|url| bounds_of_file(version.files.data[url].file(), leading));
        version.rewrite(&urls, &Defaults::new()).await?;
        replaced += urls.len() as u64;
    }
    let summary = ledger::summary_of_last(&metadata);
    Ok(match version.commit(Purpose::Compaction, summary).await? {
        Landing::Committed => replaced,
        Landing::Needless | Landing::Overtaken => 0,
    })
}

/// The groups of files to write again, each of one partition. The cheapest come first, and the last
/// may pass the budget.
fn plan(
    partitions: impl Iterator<Item = Vec<Candidate>>,
    file_bytes: u64,
    budget: u64,
) -> Vec<Vec<String>> {
    let bytes = |group: &Vec<Candidate>| group.iter().map(|file| file.bytes).sum::<u64>();
    let mut groups = Vec::new();
    for files in partitions {
        groups.extend(plan_partition(files, file_bytes));
    }
    groups.sort_by_key(|group| bytes(group) / group.len() as u64);
    let (mut planned, mut spent) = (Vec::new(), 0);
    for group in groups {
        if spent >= budget {
            break;
        }
        spent += bytes(&group);
        planned.push(group.into_iter().map(|file| file.url).collect());
    }
    planned
}

fn plan_partition(mut files: Vec<Candidate>, file_bytes: u64) -> Vec<Vec<Candidate>> {
    files.sort_by_key(|file| file.bytes);
    let small = files.partition_point(|file| file.bytes < file_bytes / 2);
    let mut merged = 0..0;
    let (mut start, mut sum) = (0, 0);
    for (at, file) in files[..small].iter().enumerate() {
        // It would be written again for the sake of far less.
        if file.bytes > TINY_BYTES.max(sum) && at > start + 1
            || file.bytes > TINY_BYTES.max(2 * sum)
        {
            (start, sum) = (at, 0);
        }
        sum += file.bytes;
        if at + 1 - start >= FEWEST_MERGED || (at > start && sum >= file_bytes) {
            merged.end = at + 1;
        }
    }

    let (mut groups, mut group, mut sum) = (Vec::new(), Vec::new(), 0);
    for (at, file) in files.into_iter().enumerate() {
        if !merged.contains(&at) && !file.is_worn {
            continue;
        }
        if sum + file.bytes > file_bytes && !group.is_empty() {
            groups.push(std::mem::take(&mut group));
            sum = 0;
        }
        sum += file.bytes;
        group.push(file);
    }
    groups.push(group);
    groups.retain(|group| group.len() > 1 || group.iter().any(|file| file.is_worn));
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE_BYTES: u64 = 128 << 20;

    fn file(number: usize, bytes: u64) -> Candidate {
        let (url, is_worn) = (number.to_string(), false);
        Candidate {
            url,
            bytes,
            is_worn,
        }
    }

    #[test]
    fn ten_thousand_commits_leave_few_small_files_and_write_each_row_a_few_times() {
        for commit_bytes in [1 << 10, 300 << 10, 5 << 20] {
            let (mut files, mut rewritten) = (Vec::new(), 0);
            for commit in 0..10_000 {
                files.push(file(commit, commit_bytes));
                for group in plan_partition(files.clone(), FILE_BYTES) {
                    let bytes = group.iter().map(|file| file.bytes).sum();
                    files.retain(|file| group.iter().all(|gone| gone.url != file.url));
                    files.push(Candidate {
                        bytes,
                        ..group[0].clone()
                    });
                    rewritten += bytes;
                }
                files.retain(|file| file.bytes < FILE_BYTES / 2);
                assert!(files.len() <= 16, "{} files of {commit_bytes}", files.len());
            }
            let most = 10_000 * (8 * commit_bytes + TINY_BYTES);
            assert!(rewritten <= most, "{rewritten} bytes for {commit_bytes}");
        }
    }

    #[test]
    fn a_large_file_is_written_again_only_once_it_is_worn() {
        let whole = file(0, FILE_BYTES);
        let worn = Candidate {
            is_worn: true,
            ..file(1, FILE_BYTES)
        };
        let planned = plan([vec![whole, worn, file(2, 10)]].into_iter(), FILE_BYTES, 1);
        assert_eq!(planned, [["1"]]);
    }
}
