//! Makes the commits that a stored checkpoint lists, and looks after the tables between them.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tailrace_core::{
    fault::{Fault, Reason, Result},
    lake::{Draft, Lake, Landing, Mark},
    sink::{Defect, Sink},
    table::TableName,
};
use tokio::time::Instant;

use super::verdict::{self, Verdict};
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
pub struct Committer {
    pub lake: Arc<dyn Lake>,
    /// That of the job whose checkpoint lists the commits.
    pub store: Store,
    pub counters: Arc<Counters>,
}

/// Whether these commits are known to be in their tables.
pub async fn are_made(store: &Store, commits: &[Commit]) -> Result<bool> {
    let Some(first) = commits.first() else {
        return Ok(true);
    };
    Ok(store.receipt().await? >= Some(first.label.mark.era))
}

impl Committer {
    /// `None` unless the sink is a lake.
    pub fn of(sink: &Arc<dyn Sink>, store: &Store, counters: &Arc<Counters>) -> Option<Self> {
        Some(Self {
            lake: sink.clone().lake()?,
            store: store.clone(),
            counters: counters.clone(),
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
        for _ in 0..ATTEMPTS {
            let Some(mut draft) = self.lake.draft(table).await? else {
                return Ok(Outcome::Refused(Defect::Missing));
            };
            match verdict::judge(table, &draft.standing().await?, &commit.label) {
                Verdict::Make => {}
                Verdict::IsMade => {
                    reached(Rare::CommitFoundMade);
                    return Ok(Outcome::Made);
                }
                Verdict::Refuse(defect) => return Ok(Outcome::Refused(defect)),
            }
            if commit.label.needs_empty_table && draft.has_rows().await? {
                return Ok(Outcome::Refused(verdict::changed(table, "written rows")));
            }
            match self.fill_and_commit(draft, commit).await {
                Ok(Landing::Committed) => {
                    self.counters.table_commits.inc();
                    self.compact(table).await;
                    return Ok(Outcome::Made);
                }
                Ok(Landing::Needless) => return Ok(Outcome::Needless),
                Ok(Landing::Overtaken) => reached(Rare::CommitOvertaken),
                Err(fault) if fault.reason == Reason::CorruptCheckpoint => {
                    tracing::warn!("changes that were staged for {table} are damaged or gone");
                    return Ok(Outcome::Refused(Defect::Displaced));
                }
                Err(fault)
                    if fault.reason == Reason::TargetMisfit || fault.rejected_table().is_some() =>
                {
                    return Ok(Outcome::Refused(Defect::Unfaithful(fault.message)));
                }
                Err(fault) => return Err(fault.about(format_args!("committing to {table}"))),
            }
        }
        let message = format!(
            "other writers overtook {ATTEMPTS} attempts to commit to {table}; run their maintenance \
             less often"
        );
        Err(Fault::retry(Reason::SinkError, message))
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

    /// The table is right without it, and the next commit brings another try.
    async fn compact(&self, table: &TableName) {
        match self.lake.compact(table).await {
            Ok(files) => drop(self.counters.compacted_files.inc_by(files)),
            Err(fault) => {
                self.counters.upkeep_failures.inc();
                tracing::warn!("cannot compact {table}: {fault}");
            }
        }
    }

    /// Gives up the tables that the job did not commit to under this lineage or any that it knows, as
    /// those of another warehouse. They are then its to replace only if the spec says so.
    pub async fn disown_others(&self, sink: &mut SinkState, lineage: &str) -> Result<()> {
        let mut tables = sink.staging.dropped.clone();
        tables.extend(sink.owned.keys().cloned());
        for table in tables {
            let found = match self.lake.draft(&table).await? {
                Some(mut draft) => draft.standing().await?.mark,
                None => None,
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
    pub async fn audit(
        &self,
        tables: Vec<(TableName, Option<Mark>)>,
    ) -> Result<Vec<(TableName, Defect)>> {
        let audits = stream::iter(tables).map(|(table, mark)| self.audit_one(table, mark));
        let found: Vec<_> = audits.buffered(AUDITS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn audit_one(
        &self,
        table: TableName,
        expected: Option<Mark>,
    ) -> Result<Option<(TableName, Defect)>> {
        let defect = match (self.lake.draft(&table).await?, expected) {
            (None, _) => Some(Defect::Missing),
            (Some(_), None) => None,
            (Some(mut draft), Some(mark)) => {
                verdict::defect(&table, &draft.standing().await?, &mark)
            }
        };
        Ok(defect.map(|defect| (table, defect)))
    }
}
