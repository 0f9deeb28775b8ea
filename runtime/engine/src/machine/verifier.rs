//! Has tables compared with the source, for an operation, after an ALTER or on the spec's schedule, one
//! run at a time. A run that repairs compares again afterwards, so it ends well only on equal tables.

use std::{collections::BTreeSet, time::Duration};

use tailrace_core::fault::{Remedy, Result};
use tailrace_crds::{
    operation::{Operation, OperationState},
    selection::exact_pattern,
    spec::Verify,
    status::{Verification, rfc3339},
};

use super::{
    failures::Failures,
    messages::{Action, Comparison, VerifyRequest},
    recorded::Recorded,
};
use crate::{
    planner::{Altered, Planner},
    state::step::Work,
    stored::paths,
    verify::{self, Verdict},
};

const MOST_REPAIRS: u32 = 3;
const MOST_RETRIES: u32 = 3;
/// Stands for the tables of a scheduled run that could not list them.
const ALL_TABLES: &str = "*.*";

/// Knows which run is under way. A new epoch begins it again.
pub struct Verifier {
    schedule: Option<Verify>,
    run: Option<Run>,
}

struct Run {
    request: VerifyRequest,
    repairs_left: u32,
    is_comparing: bool,
    /// The shards that it is for, if ALTERs called for it.
    altered: Vec<Altered>,
    retries_left: u32,
}

impl Verifier {
    pub fn new(schedule: Option<Verify>) -> Self {
        Self {
            schedule,
            run: None,
        }
    }

    pub fn advance(
        &mut self,
        pending: &[&Operation],
        planner: &Planner,
        (failures, last): (&Failures, &Recorded),
        now_ms: i64,
        actions: &mut Vec<Action>,
    ) {
        if self.run.is_none() {
            let asked = pending.iter().find_map(|operation| Run::of(operation));
            self.run = asked
                .or_else(|| Run::after_alters(planner))
                .or_else(|| self.scheduled_run(planner, now_ms));
        }
        if let Some(run) = &mut self.run
            && !run.is_comparing
            && run.may_compare(planner, failures, last)
        {
            run.is_comparing = true;
            actions.push(Action::Verify(run.request.clone()));
        }
    }

    fn scheduled_run(&self, planner: &Planner, now_ms: i64) -> Option<Run> {
        let schedule = self.schedule.as_ref()?;
        let since = |last_ms: i64| Duration::from_millis((now_ms - last_ms).max(0).unsigned_abs());
        let rested = planner.state().verifications.last_ms.map(since);
        if rested.is_some() && rested < schedule.every.get() {
            return None;
        }
        Some(Run::new(
            paths::SCHEDULED,
            vec![ALL_TABLES.into()],
            schedule.repair,
        ))
    }

    pub fn compared(
        &mut self,
        result: Result<Comparison>,
        planner: &mut Planner,
        now_ms: i64,
    ) -> Result<()> {
        let Some(mut run) = self.run.take() else {
            return Ok(());
        };
        if !run.altered.is_empty() {
            self.compared_after_alters(run, result, planner);
            return Ok(());
        }
        let is_scheduled = run.request.name == paths::SCHEDULED;
        let (unequal, message) = match result {
            // A scheduled run comes again by itself, and must not keep the job from streaming.
            Err(fault) if fault.remedy == Remedy::Retry && !is_scheduled => return Err(fault),
            Err(fault) => (BTreeSet::from([ALL_TABLES.into()]), fault.message),
            Ok(found) if run.repairs_left > 0 && !found.repairs.is_empty() => {
                planner.note_repairs(found.repairs);
                run.request.earlier = found.verdicts;
                run.repairs_left -= 1;
                run.is_comparing = false;
                self.run = Some(run);
                return Ok(());
            }
            Ok(Comparison { verdicts, url, .. }) => {
                let repaired = verdicts.iter().map(|verdict| verdict.repaired as u64);
                planner.note_verdicts(&verdicts, repaired.sum());
                (
                    unequal_targets(&verdicts),
                    format!("{}; see {url}", verify::summary(&verdicts)),
                )
            }
        };
        if is_scheduled {
            if unequal.is_empty() {
                tracing::info!("the scheduled verify: {message}");
            } else {
                tracing::warn!("the scheduled verify: {message}");
            }
            planner.note_verification(unequal, message, now_ms);
        } else if unequal.is_empty() {
            planner.conclude_operation(&run.request.name, OperationState::Succeeded, message);
        } else {
            planner.conclude_operation(&run.request.name, OperationState::Failed, message);
        }
        Ok(())
    }

    /// More ALTERs, or an outage, can keep a comparison from its verdict.
    fn compared_after_alters(
        &mut self,
        mut run: Run,
        result: Result<Comparison>,
        planner: &mut Planner,
    ) {
        let (verdicts, repairs) = match result {
            Ok(found) => (found.verdicts, found.repairs),
            Err(fault) => {
                tracing::warn!("the comparison after an ALTER failed: {fault}");
                (Vec::new(), Vec::new())
            }
        };
        let is_undecided =
            verdicts.is_empty() || verdicts.iter().any(|own| own.unverified.is_some());
        if is_undecided && run.retries_left > 0 {
            run.retries_left -= 1;
            run.is_comparing = false;
            self.run = Some(run);
        } else {
            planner.altered_shards_compared(run.altered, &verdicts, &repairs);
        }
    }

    /// What a pending operation is doing.
    pub fn activity(&self, operation: &str) -> &'static str {
        match &self.run {
            Some(run) if run.request.name != operation => "waiting for another comparison to end",
            Some(run) if run.is_comparing => "comparing",
            Some(run) if !run.request.earlier.is_empty() => "repairing",
            _ => "waiting for the snapshots to finish",
        }
    }

    pub fn status(&self, planner: &Planner) -> Option<Verification> {
        self.schedule.as_ref()?;
        let verifications = &planner.state().verifications;
        Some(Verification {
            time: rfc3339(verifications.last_ms?),
            unequal_tables: verifications.unequal.len() as i64,
            message: verifications.message.clone(),
        })
    }
}

fn unequal_targets(verdicts: &[Verdict]) -> BTreeSet<String> {
    let unequal = verdicts.iter().filter(|verdict| !verdict.is_equal());
    unequal.map(|verdict| verdict.target.clone()).collect()
}

impl Run {
    fn new(name: &str, patterns: Vec<String>, repairs: bool) -> Self {
        Self {
            request: VerifyRequest {
                name: name.into(),
                patterns,
                is_throttled: [paths::SCHEDULED, paths::ALTERED].contains(&name),
                earlier: Vec::new(),
            },
            repairs_left: if repairs { MOST_REPAIRS } else { 0 },
            is_comparing: false,
            altered: Vec::new(),
            retries_left: 0,
        }
    }

    fn after_alters(planner: &Planner) -> Option<Self> {
        let altered = planner.altered_shards();
        if altered.is_empty() || planner.has_repairs() {
            return None;
        }
        let pattern = |Altered { name, .. }: &Altered| exact_pattern(&name.schema, &name.table);
        let patterns = altered.iter().map(pattern).collect();
        Some(Self {
            altered,
            retries_left: MOST_RETRIES,
            ..Self::new(paths::ALTERED, patterns, false)
        })
    }

    fn of(operation: &Operation) -> Option<Self> {
        let patterns = operation.verify.as_ref().or(operation.repair.as_ref())?;
        Some(Self::new(
            &operation.name,
            patterns.clone(),
            operation.repair.is_some(),
        ))
    }

    /// Once no snapshot is under way that can finish. A comparison goes by the stored checkpoint, so
    /// that must show the run's own repairs.
    fn may_compare(&self, planner: &Planner, failures: &Failures, last: &Recorded) -> bool {
        let tables = planner.tables();
        let has_repaired = !self.request.earlier.is_empty();
        let is_awaited = |work: &Work| {
            work.is_snapshotting() || (has_repaired && matches!(work, Work::Snapshot(_)))
        };
        let mut steps = planner.queue().steps();
        let is_under_way =
            steps.any(|(id, step)| is_awaited(&step.work) && failures.get(id).is_none());
        let will_snapshot = tables.has_unanswered()
            || !tables.answered().is_empty()
            || !tables.discards().is_empty();
        let is_recorded = !has_repaired || planner.queue().heads().all(|(id, _)| last.has(id));
        is_recorded
            && !(is_under_way || will_snapshot || planner.has_edit() || planner.has_repairs())
    }
}
