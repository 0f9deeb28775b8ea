//! Stores a checkpoint whose rows the lanes have committed or prepared.
//!
//! The sink is sealed before the manifest is created and again after its branches are committed, so
//! its seal always lies within one checkpoint of the store's. Records are removed only once a
//! stored manifest covers them.

use std::collections::BTreeSet;

use tailrace_core::{
    fault::{Fault, Reason, Result},
    sink::Committer,
};
use tailrace_crds::assignment::JobReport;

use crate::{
    audit::audit,
    coverage::{Rare, reached},
    crash::crash_point,
    epoch::savepoint,
    lake::{self, Tender},
    machine::{
        Recorded,
        messages::{PendingCheckpoint, StoredCheckpoint},
    },
    state::{
        State,
        header::Header,
        staging::{Commit, Outcome},
        step::StepId,
    },
    store::{Series, Store},
    verify,
};

/// The coordinator's hold on the checkpoint store and on the sink.
pub struct CheckpointWriter {
    pub store: Store,
    pub clock: fn() -> i64,
    pub series: Series,
    pub committer: Box<dyn Committer>,
    pub lake: Option<lake::Publisher>,
    pub tender: Option<Tender>,
}

impl CheckpointWriter {
    /// `report` is the job's present one. `lanes` are those whose entries this epoch has written.
    pub async fn store(
        &mut self,
        pending: PendingCheckpoint,
        mut report: JobReport,
        lanes: BTreeSet<u32>,
    ) -> Result<StoredCheckpoint> {
        let PendingCheckpoint {
            mut header,
            mut state,
            rows,
            obsolete,
            savepoints,
            status,
            seals,
            audits,
        } = pending;
        let defects = if audits {
            audit(&mut *self.committer, self.lake.as_ref(), &state).await?
        } else {
            Vec::new()
        };
        let fingerprints = self.take_fingerprints(&mut state).await?;
        if seals {
            self.committer.seal(header.sealed).await?;
        }
        header.written_ms = (self.clock)();
        for path in &savepoints {
            savepoint::save(self.store.beside(path), &header, &state).await?;
        }

        let has_branches = !header.branches.is_empty();
        if has_branches {
            crash_point("branches-prepared");
        }
        if state.tables.queue().heads().next().is_some() {
            crash_point("steps-queued");
        }
        let recorded = Recorded::new(header.clone(), &state);
        status.merge_into(&mut report);
        self.series.report = report;
        let entries = &mut self.series.lane_entries;
        if obsolete.earlier_lanes {
            entries.retain(|&(epoch, _)| epoch == header.epoch);
        }
        // A sink may lose its last commits, but none from before a seal that it still has.
        if seals {
            entries.extend(lanes.into_iter().map(|lane| (header.epoch, lane)));
        }
        if header.is_exact() {
            entries.clear();
        }
        let commits = state.sink.staging.due.clone();
        let round = self
            .tender
            .as_ref()
            .map(|_| Tender::plan(&state, header.era()));
        if !self.series.append(header, state, rows).await? {
            return Err(Fault::fenced());
        }
        if has_branches {
            reached(Rare::BranchesListed);
            crash_point("branches-listed");
        }
        if !recorded.lifted.is_empty() {
            crash_point("hold-lifted");
        }

        self.committer.commit(&recorded.header.branches).await?;
        let outcomes = self.make_commits(&commits, &recorded.header).await?;
        if let Some((tender, round)) = self.tender.as_ref().zip(round) {
            tender.follow(round);
        }
        if seals {
            self.committer.seal(recorded.header.sealed.next()).await?;
        }
        self.committer.forget(&obsolete).await?;
        self.series.retire().await?;
        if self.lake.is_some() && audits && !recorded.header.ledger_is_ahead {
            self.series.sweep_staged(recorded.header.epoch).await?;
        }
        Ok(StoredCheckpoint {
            recorded,
            fingerprints,
            defects,
            outcomes,
            removed_asides: obsolete.asides,
            request: verify::request::read(&self.store).await?,
        })
    }

    async fn make_commits(&mut self, commits: &[Commit], header: &Header) -> Result<Vec<Outcome>> {
        let Some(lake) = &self.lake else {
            return Ok(Vec::new());
        };
        let outcomes = lake.make_all(commits).await?;
        if header.completed.is_some() && outcomes.iter().any(Outcome::is_refusal) {
            // The next epoch finds the same, and deals with it.
            let message = "a table in the sink did not take the job's last commit";
            return Err(Fault::retry(Reason::SinkError, message));
        }
        Ok(outcomes)
    }

    /// For the DDL that this checkpoint lets start.
    async fn take_fingerprints(&mut self, state: &mut State) -> Result<Vec<(StepId, u64)>> {
        let heads: Vec<_> = state.tables.queue().heads().map(|(id, _)| id).collect();
        let mut fingerprints = Vec::new();
        for step in heads {
            if let Some(pending) = state.tables.ddl_mut(step)
                && pending.lacks_fingerprint()
            {
                let fingerprint = self.committer.fingerprint(&pending.action.tables()).await?;
                pending.fingerprint = Some(fingerprint);
                fingerprints.push((step, fingerprint));
            }
        }
        Ok(fingerprints)
    }
}
