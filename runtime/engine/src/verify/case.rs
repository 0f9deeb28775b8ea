//! What is known of one table of the sink, across the rounds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tailrace_core::{
    fault::{Fault, Remedy, Result},
    record,
    row::Row,
    snapshot::KeyRange,
    table::{TableDef, TableName},
};
use tokio::time::Instant;

use super::{
    evidence::{Evidence, Judgement},
    progress::TableProgress,
    scan::Scanned,
    subject::{SourceTable, Subject},
    verdict::{Difference, Verdict},
};
use crate::state::step::PlannedChunk;

const MOST_ROUNDS: u32 = 8;
const KEYS_LISTED: usize = 1000;
const PROOFS_NEEDED: u32 = 2;
/// The keys of a repair are in every checkpoint until it is done.
const MOST_REPAIR_BYTES: usize = 256 << 10;

/// What would mend one table of the sink.
pub struct Repair {
    /// The tables that go there, as they were when they were compared.
    pub sources: Vec<(TableName, Arc<TableDef>)>,
    pub chunks: Vec<PlannedChunk>,
    /// The chunks have every key that differs.
    pub is_complete: bool,
}

impl Repair {
    /// Whether the sink has all of the source's rows as they are, and only differs by having more.
    pub fn only_removes(&self) -> bool {
        let only_removes = |chunk: &PlannedChunk| chunk.wrong_keys == chunk.extra_keys;
        self.is_complete && self.chunks.iter().all(only_removes)
    }
}

/// One table of the sink, which is looked at until its case is closed.
#[derive(Default)]
pub struct Case {
    pub sources: Vec<TableName>,
    pub verdict: Verdict,
    /// After the first round: the chunks that the suspects are in.
    pub ranges: Option<Vec<KeyRange>>,
    pub is_closed: bool,
    /// Present if the last round proved a difference.
    pub repair: Option<Repair>,
    /// How many keys differed before any repair.
    first_differing: usize,
    rounds: u32,
    /// The source's rows in `ranges`, when they were last read.
    rows_in_ranges: u64,
    /// The keys not yet cleared, each with how often it was proved to differ.
    suspects: BTreeMap<Row, u32>,
    hindered_since: Option<Instant>,
}

impl Case {
    /// Goes on from the verdict before a repair.
    pub fn follow(&mut self, earlier: Verdict) {
        self.first_differing = earlier.differing + earlier.repaired;
        if earlier.differing == 0 {
            self.verdict = earlier;
            self.is_closed = true;
        }
    }

    pub fn into_verdict(self, target: &TableName) -> Verdict {
        let mut repaired = self.verdict.repaired;
        if self.verdict.unverified.is_none() {
            repaired = self.first_differing.saturating_sub(self.verdict.differing);
        }
        Verdict {
            tables: self.sources.iter().map(ToString::to_string).collect(),
            target: target.to_string(),
            repaired,
            ..self.verdict
        }
    }

    /// At the start of a round.
    pub fn progress(&self, subject: &Subject, tables_after: usize) -> TableProgress {
        TableProgress {
            table: subject.title.clone(),
            rows: 0,
            estimated_rows: self.rows_in_ranges,
            is_rereading: self.ranges.is_some(),
            tables_after,
        }
    }

    /// What may pass by itself is waited for, and the table then starts afresh.
    pub fn hinder(&mut self, fault: Fault, patience: Duration) -> Result<()> {
        if fault.remedy == Remedy::Retry {
            return Err(fault);
        }
        self.rounds = 0;
        self.repair = None;
        self.ranges = None;
        self.rows_in_ranges = 0;
        let waited = self
            .hindered_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        self.is_closed = fault.needs_person() || waited >= patience;
        self.verdict.unverified = if self.is_closed {
            Some(fault.message)
        } else {
            None
        };
        Ok(())
    }

    pub fn end_round(&mut self, subject: &Subject, scanned: &Scanned, evidence: &Evidence) {
        let is_first_round = self.ranges.is_none();
        if is_first_round {
            self.verdict.rows = scanned.rows.iter().sum();
            self.verdict.in_flight = 0;
            self.verdict.truncated = false;
            self.verdict
                .columns_not_compared
                .clone_from(&subject.not_compared);
        }
        self.verdict.truncated |= scanned.residue.is_truncated();
        self.verdict.differences.clear();
        let earlier = std::mem::take(&mut self.suspects);
        let mut chunks = BTreeSet::new();
        for (key, tally) in scanned.residue.sorted() {
            let mut proofs = match earlier.get(key) {
                _ if is_first_round => 0,
                Some(&proofs) => proofs,
                // It agreed in an earlier round.
                None => continue,
            };
            match evidence.judge(key, tally) {
                Judgement::Explained => {
                    self.verdict.in_flight += 1;
                    continue;
                }
                Judgement::Doubtful => {}
                Judgement::Proved => proofs += 1,
            }
            self.suspects.insert(key.clone(), proofs);
            chunks.extend(tally.chunks());
            if self.verdict.differences.len() < KEYS_LISTED {
                let kind = if proofs >= PROOFS_NEEDED {
                    tally.kind()
                } else {
                    "undecided"
                };
                self.verdict.differences.push(Difference {
                    kind: kind.into(),
                    key: record::show(subject.key_columns(), key),
                });
            }
        }
        self.rows_in_ranges = chunks.iter().map(|&chunk| scanned.rows[chunk]).sum();
        self.ranges = Some(
            chunks
                .into_iter()
                .map(|chunk| scanned.ranges[chunk].clone())
                .collect(),
        );
        self.rounds += 1;
        self.judge();
        self.repair = (self.verdict.differing > 0).then(|| self.plan_repair(subject, scanned));
    }

    fn plan_repair(&self, subject: &Subject, scanned: &Scanned) -> Repair {
        let mut chunks: BTreeMap<usize, PlannedChunk> = BTreeMap::new();
        let mut is_complete = !self.verdict.truncated;
        let mut bytes = 0;
        for (key, &proofs) in &self.suspects {
            let Some(tally) = scanned.residue.get(key).filter(|_| proofs >= PROOFS_NEEDED) else {
                continue;
            };
            bytes += key.size_bytes();
            if bytes > MOST_REPAIR_BYTES {
                is_complete = false;
                break;
            }
            // Where the source has the row, if it does.
            let place = tally.chunks().next().unwrap_or_default();
            let chunk = chunks.entry(place).or_insert_with(|| PlannedChunk {
                after: scanned.ranges[place].after.clone(),
                through: scanned.ranges[place].through.clone(),
                ..PlannedChunk::default()
            });
            chunk.wrong_keys.push(key.clone());
            if tally.source.count == 0 {
                chunk.extra_keys.push(key.clone());
            }
        }
        Repair {
            sources: subject
                .sources
                .iter()
                .map(SourceTable::as_defined)
                .collect(),
            chunks: chunks.into_values().collect(),
            is_complete,
        }
    }

    fn judge(&mut self) {
        self.verdict.differing = self
            .suspects
            .values()
            .filter(|proofs| **proofs >= PROOFS_NEEDED)
            .count();
        let undecided = self.suspects.len() - self.verdict.differing;
        self.is_closed = undecided == 0 || self.rounds >= MOST_ROUNDS;
        self.verdict.unverified = if undecided > 0 {
            Some(format!(
                "{undecided} row(s) never agreed, but kept changing in ways that the log does not \
                 show in full"
            ))
        } else if self.verdict.truncated && self.verdict.differing == 0 {
            Some("the sink is too far behind; try again when the job has caught up".into())
        } else {
            None
        };
    }
}
