//! Makes the commits that a stored checkpoint lists, and looks after the tables between them.

use std::{collections::BTreeSet, sync::Arc};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tailrace_core::{
    fault::{Fault, Reason, Result},
    lake::{Draft, Lake, Landing, Mark},
    sink::{Defect, Sink},
    table::TableName,
};
use tokio::time::Instant;

use super::{
    tender::count_compaction,
    verdict::{self, Verdict},
};
use crate::{
    counters::Counters,
    coverage::{Rare, reached},
    crash::crash_point,
    state::{
        sink::SinkState,
        staging::{Commit, Outcome, Piece},
    },
    store::Store,
    stored::{
        object::Kind,
        staged::{self, Content},
    },
};

/// Each commit holds a bounded number of rows in memory.
const COMMITS_AT_ONCE: usize = 2;
const AUDITS_AT_ONCE: usize = 8;
/// For a commit that others keep overtaking.
const ATTEMPTS: usize = 5;

/// Anyone who has read the checkpoint may do what this does, at any time.
pub struct Publisher {
    pub lake: Arc<dyn Lake>,
    /// That of the job whose checkpoint lists the commits.
    pub store: Store,
    pub counters: Arc<Counters>,
    /// The tables that an edit takes out of the job. One that is out of reach holds nothing up.
    pub leaving: BTreeSet<TableName>,
}

/// How an audit should find a table.
pub struct Expectation {
    pub table: TableName,
    /// The job's last commit, if any.
    pub mark: Option<Mark>,
    /// As in a [`Label`](tailrace_core::lake::Label).
    pub allows_edits: bool,
    /// The source has dropped it, so the job no longer needs to reach it.
    pub is_dropped: bool,
}

/// Whether these commits are known to be in their tables.
pub async fn are_made(store: &Store, commits: &[Commit]) -> Result<bool> {
    let Some(first) = commits.first() else {
        return Ok(true);
    };
    Ok(store.receipt().await? >= Some(first.label.mark.era))
}

impl Publisher {
    /// `None` unless the sink is a lake.
    pub fn of(sink: &Arc<dyn Sink>, store: &Store, counters: &Arc<Counters>) -> Option<Self> {
        Some(Self {
            lake: sink.clone().lake()?,
            store: store.clone(),
            counters: counters.clone(),
            leaving: BTreeSet::new(),
        })
    }

    /// Returns what came of each.
    pub async fn make_all(&self, commits: &[Commit]) -> Result<Vec<Outcome>> {
        let Some(first) = commits.first() else {
            return Ok(Vec::new());
        };
        crash_point("commits-listed");
        let began = Instant::now();
        let mut attempts = Vec::new();
        for commit in commits {
            attempts.push(self.make(commit).boxed());
        }
        let attempts = stream::iter(attempts).buffered(COMMITS_AT_ONCE);
        let outcomes: Vec<_> = attempts.try_collect().await?;
        crash_point("commits-made");
        if !outcomes.iter().any(Outcome::is_refusal) {
            self.store.put_receipt(first.label.mark.era).await?;
        }
        let seconds = began.elapsed().as_secs_f64();
        self.counters.table_commit_seconds.inc_by(seconds);
        Ok(outcomes)
    }

    async fn make(&self, commit: &Commit) -> Result<Outcome> {
        let table = &commit.table;
        let mut has_failed = false;
        for _ in 0..ATTEMPTS {
            let fault = match self.attempt(commit).await {
                Ok(Some(outcome)) => return Ok(outcome),
                Ok(None) => continue,
                Err(fault) => fault,
            };
            if fault.reason == Reason::CorruptCheckpoint {
                tracing::warn!("changes that were staged for {table} are damaged or gone");
                return Ok(Outcome::Refused(Defect::Displaced));
            }
            if fault.reason == Reason::TargetMisfit || fault.rejected_table().is_some() {
                // Another engine may have replaced and removed the draft's files meanwhile.
                if std::mem::replace(&mut has_failed, true) {
                    return Ok(Outcome::Refused(Defect::Unfaithful(fault.message)));
                }
            } else if fault.needs_person() && self.leaving.contains(table) {
                tracing::warn!("{table} leaves the job without its last commit: {fault}");
                return Ok(Outcome::Refused(Defect::Displaced));
            } else {
                return Err(fault.about(format_args!("committing to {table}")));
            }
        }
        let message = format!(
            "other writers overtook {ATTEMPTS} attempts to commit to {table}; run their maintenance \
             less often"
        );
        Err(Fault::retry(Reason::SinkError, message))
    }

    /// `None` if it was overtaken.
    async fn attempt(&self, commit: &Commit) -> Result<Option<Outcome>> {
        let table = &commit.table;
        let Some(mut draft) = self.lake.draft(table).await? else {
            return Ok(Some(Outcome::Refused(Defect::Missing)));
        };
        match verdict::judge(table, &draft.standing().await?, &commit.label) {
            Verdict::Make => {}
            Verdict::IsMade => {
                reached(Rare::CommitFoundMade);
                return Ok(Some(Outcome::Made));
            }
            Verdict::Refuse(defect) => return Ok(Some(Outcome::Refused(defect))),
        }
        if commit.label.needs_empty_table && draft.has_rows().await? {
            let defect = verdict::changed(table, "written rows");
            return Ok(Some(Outcome::Refused(defect)));
        }
        match self.fill_and_commit(draft, commit).await? {
            Landing::Committed => {
                self.counters.table_commits.inc();
                count_compaction(&self.counters, table, self.lake.compact(table).await);
                Ok(Some(Outcome::Made))
            }
            Landing::Needless => Ok(Some(Outcome::Needless)),
            Landing::Overtaken => {
                reached(Rare::CommitOvertaken);
                Ok(None)
            }
        }
    }

    async fn fill_and_commit(&self, mut draft: Box<dyn Draft>, commit: &Commit) -> Result<Landing> {
        for entry in &commit.entries {
            match &entry.piece {
                Piece::Ddl(action) => draft.alter(action).await?,
                Piece::Blob(name) => {
                    let blob = self.store.blob(Kind::Rows, name).await?;
                    match staged::unpack(&blob)? {
                        (target, Content::Files(files)) => draft.add(&target, &files).await?,
                        (target, Content::Changes(changes)) => {
                            draft.write(&target, changes).await?
                        }
                    }
                }
                Piece::Whole(_) => {}
            }
        }
        draft.commit(&commit.label).await
    }

    /// That of the last commit that any job made to the table, if there is such a table.
    async fn mark(&self, table: &TableName) -> Result<Option<Mark>> {
        match self.lake.draft(table).await? {
            Some(mut draft) => Ok(draft.standing().await?.mark),
            None => Ok(None),
        }
    }

    /// Gives up the tables that the job did not commit to under this lineage or any that it knows, as
    /// those of another warehouse, and those that it cannot reach. They are then its to replace only if
    /// the spec says so.
    pub async fn disown_others(&self, sink: &mut SinkState, lineage: &str) -> Result<()> {
        let mut tables = sink.staging.dropped.clone();
        tables.extend(sink.owned.keys().cloned());
        for table in tables {
            let found = match self.mark(&table).await {
                Ok(mark) => mark,
                Err(fault) if fault.needs_person() => None,
                Err(fault) => return Err(fault),
            };
            let known = sink.staging.marks.get(&table).map(|mark| &mark.lineage);
            if !found.is_some_and(|mark| mark.lineage == lineage || Some(&mark.lineage) == known) {
                sink.owned.remove(&table);
                sink.staging.dropped.remove(&table);
            }
        }
        Ok(())
    }

    /// Those of the tables that are not as the job's last commit, if any, left them.
    pub async fn audit(&self, tables: Vec<Expectation>) -> Result<Vec<(TableName, Defect)>> {
        let audits = stream::iter(tables).map(|expected| self.audit_one(expected));
        let found: Vec<_> = audits.buffered(AUDITS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn audit_one(&self, expected: Expectation) -> Result<Option<(TableName, Defect)>> {
        let is_needed = !expected.is_dropped && !self.leaving.contains(&expected.table);
        let defect = match self.defect(&expected).await {
            Ok(defect) => defect,
            Err(fault) if fault.reason == Reason::TargetMisfit => {
                Some(Defect::Unfaithful(fault.message))
            }
            Err(fault) if fault.needs_person() && !is_needed => None,
            Err(fault) => return Err(fault),
        };
        Ok(defect.map(|defect| (expected.table, defect)))
    }

    async fn defect(&self, expected: &Expectation) -> Result<Option<Defect>> {
        let table = &expected.table;
        let Some(mut draft) = self.lake.draft(table).await? else {
            return Ok(Some(Defect::Missing));
        };
        let Some(mark) = &expected.mark else {
            return Ok(None);
        };
        let found = draft.standing().await?;
        Ok(verdict::defect(table, &found, mark, expected.allows_edits))
    }
}
