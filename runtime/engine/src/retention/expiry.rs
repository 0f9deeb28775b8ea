//! Decides which of the things beside a job's checkpoints have expired.

use std::{collections::BTreeSet, time::Duration};

use tailrace_crds::{
    GoDuration,
    operation::{GENERATED_PREFIX, Operation, is_error_id},
    spec::Retention,
};

use crate::stored::paths;

/// How long what nobody named stays by default.
const UNNAMED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// The command that asked for a result has this long to read it, whatever the retention.
const READ_WITHIN: Duration = Duration::from_secs(10 * 60);

/// One thing in the store that can expire, with its operation's name or its row's id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Record {
    PendingRow(String),
    SkippedRow(String),
    VerifyResult(String),
    Savepoint(String),
}

impl Record {
    /// `None` for a file that no job would have put directly in that folder.
    pub fn of_file(folder: &str, file: &str) -> Option<Self> {
        let stem = paths::stem_of(file)?;
        if folder == paths::VERIFY_RESULTS {
            return Some(Self::VerifyResult(stem.into()));
        }
        match stem.strip_suffix(".pending") {
            Some(id) if is_error_id(id) => Some(Self::PendingRow(id.into())),
            None if is_error_id(stem) => Some(Self::SkippedRow(stem.into())),
            _ => None,
        }
    }

    /// What the operation leaves in the store.
    pub fn of_operation(operation: &Operation) -> Option<Self> {
        if let Some(id) = &operation.skip {
            Some(Self::SkippedRow(id.clone()))
        } else if operation.savepoint.is_some() {
            Some(Self::Savepoint(operation.name.clone()))
        } else if operation.verify.is_some() || operation.repair.is_some() {
            Some(Self::VerifyResult(operation.name.clone()))
        } else {
            None
        }
    }
}

/// What is known of the rows that are rejected now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rejections {
    /// No table waits for anything, so there are none.
    Impossible,
    /// Status has each that has been tried in this epoch.
    InStatus,
    /// More tables are in trouble than status lists.
    BeyondStatus,
}

/// All that a sweep goes by.
pub struct Rules {
    pub now_ms: i64,
    pub retention: Retention,
    /// What status or the spec points to, and what unfinished operations write.
    pub needed: BTreeSet<Record>,
    pub rejections: Rejections,
    /// What the sweep before found, and did not need either.
    pub idle_before: BTreeSet<Record>,
}

impl Rules {
    pub fn has_expired(&self, record: &Record, written_ms: i64) -> bool {
        if self.needed.contains(record) {
            return false;
        }
        let age_ms = self.now_ms.saturating_sub(written_ms).max(0);
        let age = Duration::from_millis(age_ms.unsigned_abs());
        self.lifetime(record).is_some_and(|most| age >= most)
    }

    /// `None` if it stays.
    fn lifetime(&self, record: &Record) -> Option<Duration> {
        let retention = &self.retention;
        let period = |setting: &Option<GoDuration>| setting.as_ref().and_then(GoDuration::get);
        match record {
            Record::Savepoint(_) => period(&retention.savepoints),
            Record::SkippedRow(_) => period(&retention.skipped_rows),
            Record::VerifyResult(name) if name == paths::SCHEDULED => None,
            Record::VerifyResult(name) if is_made_up(name) => {
                let lifetime = period(&retention.verify_results).unwrap_or(UNNAMED_FOR);
                Some(lifetime.max(READ_WITHIN))
            }
            Record::VerifyResult(_) => period(&retention.verify_results),
            Record::PendingRow(_) => match self.rejections {
                Rejections::Impossible => Some(Duration::ZERO),
                Rejections::InStatus if self.idle_before.contains(record) => Some(Duration::ZERO),
                // It may be on its way into status.
                Rejections::InStatus => None,
                Rejections::BeyondStatus => Some(UNNAMED_FOR),
            },
        }
    }
}

fn is_made_up(name: &str) -> bool {
    name.starts_with(GENERATED_PREFIX) || name.starts_with(paths::REQUESTED)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "row-0123456789abcdef";
    const MINUTE_MS: i64 = 60_000;
    const DAY_MS: i64 = 24 * 60 * MINUTE_MS;

    fn with_period(period: Option<&str>) -> Rules {
        let period = period.map(GoDuration::from);
        Rules {
            now_ms: 0,
            retention: Retention {
                savepoints: period.clone(),
                skipped_rows: period.clone(),
                verify_results: period,
            },
            needed: BTreeSet::new(),
            rejections: Rejections::InStatus,
            idle_before: BTreeSet::new(),
        }
    }

    fn named() -> [Record; 4] {
        [
            Record::Savepoint("move".into()),
            Record::Savepoint("tailrace.savepoint-1".into()),
            Record::SkippedRow(ID.into()),
            Record::VerifyResult("tailrace-audit".into()),
        ]
    }

    #[test]
    fn what_a_user_named_expires_only_by_a_retention() {
        for record in named() {
            assert!(!with_period(None).has_expired(&record, -9999 * DAY_MS));
            let mut rules = with_period(Some("24h"));
            assert!(!rules.has_expired(&record, 1 - DAY_MS));
            assert!(!rules.has_expired(&record, 2 * DAY_MS));
            assert!(rules.has_expired(&record, -DAY_MS));
            rules.needed.insert(record.clone());
            assert!(!rules.has_expired(&record, -DAY_MS));
        }
    }

    #[test]
    fn a_result_that_nobody_named_expires_once_it_could_be_read() {
        for name in ["_repair-1b6233469f7f52a6", "tailrace.verify-1"] {
            let record = Record::VerifyResult(name.into());
            for (period, lifetime_ms) in [
                (None, 7 * DAY_MS),
                (Some("720h"), 30 * DAY_MS),
                (Some("1s"), 10 * MINUTE_MS),
            ] {
                assert!(!with_period(period).has_expired(&record, 1 - lifetime_ms));
                assert!(with_period(period).has_expired(&record, -lifetime_ms));
            }
        }
        let scheduled = Record::VerifyResult(paths::SCHEDULED.into());
        assert!(!with_period(Some("1s")).has_expired(&scheduled, -9999 * DAY_MS));
    }

    #[test]
    fn a_pending_row_goes_when_it_is_no_longer_rejected() {
        let row = Record::PendingRow(ID.into());
        let mut rules = with_period(Some("1s"));
        assert!(!rules.has_expired(&row, -30 * DAY_MS));
        rules.rejections = Rejections::Impossible;
        assert!(rules.has_expired(&row, 0));

        rules.idle_before.insert(row.clone());
        rules.rejections = Rejections::BeyondStatus;
        assert!(!rules.has_expired(&row, -DAY_MS) && rules.has_expired(&row, -7 * DAY_MS));
        rules.rejections = Rejections::InStatus;
        assert!(rules.has_expired(&row, 0));
        rules.needed.insert(row.clone());
        assert!(!rules.has_expired(&row, -30 * DAY_MS));
    }

    #[test]
    fn the_files_of_a_job_with_a_nested_id_are_no_records() {
        for folder in [paths::SKIPPED_ROWS, paths::VERIFY_RESULTS] {
            for file in [paths::MANIFEST_COPY, paths::REPAIR_REQUEST, "probe-01"] {
                assert_eq!(Record::of_file(folder, file), None);
            }
        }
        assert_eq!(Record::of_file(paths::SKIPPED_ROWS, "notes.json"), None);
        assert_eq!(
            Record::of_file(paths::SKIPPED_ROWS, &format!("{ID}.pending.json.crc32")),
            Some(Record::PendingRow(ID.into()))
        );
    }
}
