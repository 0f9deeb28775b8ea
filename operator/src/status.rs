//! The one place that computes a job's status.
//!
//! `Ready` is always there. `Reconciling` and `Stalled` appear only while true, never together, and
//! only when `Ready` is false. `StaleRows` appears while it is true, whatever the others say.

use k8s_openapi::{
    api::core::v1::Pod,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::{ResourceExt, core::error_boundary::InvalidObject};
use tailrace_crds::{
    CdcJob,
    assignment::{JobReport, Problem},
    health,
    message::line,
    reason::Reason,
    status::{CdcJobStatus, Health, Phase, Progress, TableNote},
};

use crate::objects;

const BAD_REQUEST: u16 = 400;
const UNPROCESSABLE: u16 = 422;
/// The API server quotes what it refuses.
const MAX_ERROR_BYTES: usize = 1000;
const MESSAGE_CHARACTERS: usize = 2000;

/// What one pass has found out about a job.
#[derive(Default)]
pub struct Observation {
    /// Why the operator cannot act on this spec.
    pub obstacle: Option<Problem>,
    /// The job has given up its pods, so its last report is the one in its status.
    pub completed: bool,
    pub pods: usize,
    /// What keeps a pod from running.
    pub pod_trouble: Option<String>,
    pub coordinator: Option<String>,
    pub report: Option<JobReport>,
}

pub fn pod_trouble(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let waiting = status
        .container_statuses
        .iter()
        .flatten()
        .find_map(|container| container.state.as_ref()?.waiting.as_ref());
    let trouble = match waiting {
        Some(state) => {
            let parts = [state.reason.as_deref(), state.message.as_deref()];
            parts.into_iter().flatten().collect::<Vec<_>>().join(": ")
        }
        None => {
            let mut conditions = status.conditions.iter().flatten();
            let unscheduled = conditions.find(|condition| {
                condition.type_ == "PodScheduled" && condition.status == "False"
            })?;
            unscheduled.message.clone()?
        }
    };
    Some(format!("{}: {trouble}", pod.name_any()))
}

/// A refusal of the StatefulSet as malformed can only come from the one part of it that users
/// write.
pub fn of_error(job: &CdcJob, error: &anyhow::Error) -> Problem {
    let cause = line(&error.to_string(), MAX_ERROR_BYTES);
    if is_malformed(error) && job.spec.pod_template.is_some() {
        return Problem {
            reason: Reason::InvalidSpec,
            message: format!("spec.podTemplate: {cause}"),
            needs_person: true,
        };
    }
    Problem {
        reason: Reason::ReconcileFailed,
        message: cause,
        needs_person: false,
    }
}

fn is_malformed(error: &anyhow::Error) -> bool {
    let Some(kube::Error::Api(status)) = error.downcast_ref::<kube::Error>() else {
        return false;
    };
    matches!(status.code, BAD_REQUEST | UNPROCESSABLE) || status.message.contains("typed patch")
}

/// For a job that this release cannot read. It is the same each time, so writing it again changes
/// nothing.
pub fn unreadable(job: &InvalidObject) -> CdcJobStatus {
    let condition = |kind: &str, status: &str| Condition {
        type_: kind.into(),
        status: status.into(),
        reason: Reason::InvalidSpec.to_string(),
        message: format!(
            "the operator cannot read this job: {}; correct it, or upgrade the operator",
            job.error
        ),
        observed_generation: job.metadata.generation,
        last_transition_time: job
            .metadata
            .creation_timestamp
            .clone()
            .unwrap_or(Time(Default::default())),
    };
    let conditions = vec![condition("Ready", "False"), condition("Stalled", "True")];
    CdcJobStatus {
        conditions,
        observed_generation: job.metadata.generation,
        phase: Phase::Failed,
        health: Some(Health::Stalled),
        ..CdcJobStatus::default()
    }
}

/// Which of kstatus's conditions is true.
enum Verdict {
    Ready,
    Reconciling,
    Stalled,
}

/// A job's phase, and what its conditions say.
struct Judgement {
    phase: Phase,
    verdict: Verdict,
    reason: &'static str,
    message: String,
}

impl Judgement {
    fn ready(phase: Phase, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            phase,
            verdict: Verdict::Ready,
            reason,
            message: message.into(),
        }
    }

    fn reconciling(phase: Phase, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            phase,
            verdict: Verdict::Reconciling,
            reason,
            message: message.into(),
        }
    }

    fn stalled(phase: Phase, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            phase,
            verdict: Verdict::Stalled,
            reason: reason.as_str(),
            message: message.into(),
        }
    }

    fn of_trouble(phase: Phase, note: &TableNote) -> Self {
        let message = format!("{}: {}", note.table, note.message);
        Self::stalled(phase, Reason::TableInTrouble, message)
    }

    fn completed() -> Self {
        Self::ready(Phase::Completed, "Completed", "the job has reached its end")
    }

    fn of_problem(phase: Phase, problem: &Problem) -> Self {
        if problem.needs_person {
            Self::stalled(phase, problem.reason, &problem.message)
        } else {
            Self::reconciling(phase, problem.reason.as_str(), &problem.message)
        }
    }
}

fn judge(job: &CdcJob, seen: &Observation, last: &CdcJobStatus) -> Judgement {
    let was_at_work = !matches!(
        last.phase,
        Phase::Pending | Phase::Suspended | Phase::Completed
    );
    let starting = if last.last_checkpoint_time.is_some() && was_at_work {
        Phase::Recovering
    } else {
        Phase::Pending
    };
    if let Some(obstacle) = &seen.obstacle {
        let phase = match &seen.report {
            // Workers that are running go on with the last spec that could be acted on.
            Some(report) => report.phase,
            None if seen.completed => Phase::Completed,
            None if obstacle.needs_person => Phase::Failed,
            None => starting,
        };
        return Judgement::of_problem(phase, obstacle);
    }
    if job.metadata.deletion_timestamp.is_some() {
        let message = "the workers are removing the job's checkpoints and ledger";
        return Judgement::reconciling(last.phase, "CleaningUp", message);
    }
    if seen.completed {
        return match last.troubled_tables.first() {
            Some(note) => Judgement::of_trouble(Phase::Completed, note),
            None => Judgement::completed(),
        };
    }
    if job.spec.suspend && seen.pods == 0 {
        return Judgement::ready(Phase::Suspended, "Suspended", "the job is suspended");
    }
    if job.spec.suspend {
        return Judgement::reconciling(last.phase, "Suspending", "the workers are stopping");
    }
    let Some(report) = &seen.report else {
        let trouble = seen.pod_trouble.as_deref();
        let message = trouble.unwrap_or("no coordinator has reported yet");
        return Judgement::reconciling(starting, "WaitingForWorkers", message);
    };
    let phase = match report.phase {
        Phase::Pending => starting,
        Phase::Completed if Some(report.generation) != job.metadata.generation => starting,
        phase => phase,
    };
    judge_report(job, report, phase)
}

fn judge_report(job: &CdcJob, report: &JobReport, phase: Phase) -> Judgement {
    if Some(report.generation) != job.metadata.generation {
        return Judgement::reconciling(phase, "Updating", "the workers are taking up the new spec");
    }
    if let Some(problem) = &report.problem {
        return Judgement::of_problem(phase, problem);
    }
    if let Some(note) = report.troubled_tables.first() {
        return Judgement::of_trouble(phase, note);
    }
    match phase {
        Phase::Snapshotting => {
            let message = format!(
                "snapshotting; {} of {} tables to go",
                report.progress.tables_to_copy, report.progress.tables
            );
            Judgement::ready(phase, "Snapshotting", message)
        }
        Phase::Streaming => Judgement::ready(phase, "Streaming", "streaming the source's changes"),
        Phase::Completed => Judgement::completed(),
        _ => Judgement::reconciling(phase, "Starting", "the coordinator is starting an epoch"),
    }
}

pub fn compute(job: &CdcJob, seen: &Observation, last: &CdcJobStatus, now: Time) -> CdcJobStatus {
    let Judgement {
        phase,
        verdict,
        reason,
        message,
    } = judge(job, seen, last);
    let condition = |kind: &str, holds: bool| {
        let status = if holds { "True" } else { "False" };
        let unchanged = last
            .conditions
            .iter()
            .find(|condition| condition.type_ == kind && condition.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.chars().take(MESSAGE_CHARACTERS).collect(),
            observed_generation: job.metadata.generation,
            last_transition_time: unchanged.map_or(now.clone(), |condition| {
                condition.last_transition_time.clone()
            }),
        }
    };
    let conditions = match verdict {
        Verdict::Ready => vec![condition("Ready", true)],
        Verdict::Reconciling => vec![condition("Ready", false), condition("Reconciling", true)],
        Verdict::Stalled => vec![condition("Ready", false), condition("Stalled", true)],
    };
    let mut status = CdcJobStatus {
        conditions,
        observed_generation: job.metadata.generation,
        phase,
        replicas: 0,
        selector: Some(objects::selector(job)),
        coordinator: None,
        lag_seconds: None,
        log_lag_seconds: None,
        behind_tables: Vec::new(),
        progress: None,
        warnings: Vec::new(),
        ..last.clone()
    };
    if let Some(report) = &seen.report {
        status.coordinator.clone_from(&seen.coordinator);
        status.absorb(report);
    }
    if seen.completed {
        status.warnings.clone_from(&last.warnings);
        status.progress = last.progress.clone().map(|progress| Progress {
            changes_per_second: 0,
            workers: Vec::new(),
            ..progress
        });
    }
    if let Some(verification) = &status.verification {
        let is_equal = verification.unequal_tables == 0;
        status.conditions.push(Condition {
            reason: if is_equal { "Equal" } else { "NotEqual" }.into(),
            message: verification.message.clone(),
            ..condition("Verified", is_equal)
        });
    }
    if let Some(table) = status.stale_tables.first() {
        let message = format!("{}: {}", table.table, table.message);
        status.conditions.push(Condition {
            reason: "RowsNotRemoved".into(),
            message,
            ..condition("StaleRows", true)
        });
    }
    status.health = Some(health::judge(&status, job.spec.sink.commit_interval()));
    status
}

/// Whether the two differ in more than the figures that move all the time.
pub fn is_news(next: &CdcJobStatus, last: &CdcJobStatus) -> bool {
    let without_figures = |status: &CdcJobStatus| CdcJobStatus {
        lag_seconds: None,
        log_lag_seconds: None,
        behind_tables: Vec::new(),
        position: None,
        last_checkpoint_time: None,
        progress: None,
        ..status.clone()
    };
    next.lag_seconds.is_some() != last.lag_seconds.is_some()
        || next.position.is_some() != last.position.is_some()
        || next.delays() != last.delays()
        || without_figures(next) != without_figures(last)
}

#[cfg(test)]
mod tests {
    use tailrace_crds::status::{BehindTable, Delay, TableNote};

    use super::*;

    #[test]
    fn which_tables_are_behind_is_news_and_how_far_is_not() {
        let status = |table: &str, reason, lag_seconds| CdcJobStatus {
            lag_seconds: Some(lag_seconds),
            log_lag_seconds: Some(lag_seconds),
            behind_tables: vec![BehindTable {
                table: table.into(),
                lag_seconds,
                reason,
            }],
            ..CdcJobStatus::default()
        };
        let last = status("a.b", Delay::Copy, 1);
        assert!(!is_news(&status("a.b", Delay::Copy, 2), &last));
        assert!(is_news(&status("a.c", Delay::Copy, 1), &last));
        assert!(is_news(&status("a.b", Delay::Stopped, 1), &last));
    }

    #[test]
    fn a_completed_job_keeps_its_status_with_no_pods_and_is_pending_after_an_edit() {
        let mut job = objects::tests::job("shop");
        let next = |job: &CdcJob, seen: &Observation, last: &CdcJobStatus| {
            compute(job, seen, last, Time(Default::default()))
        };
        let reported = Observation {
            pods: 1,
            coordinator: Some("shop-tailrace-0".into()),
            report: Some(JobReport {
                generation: 2,
                phase: Phase::Completed,
                epoch: 1,
                position: Some("end".into()),
                last_checkpoint_ms: Some(1000),
                ..JobReport::default()
            }),
            ..Observation::default()
        };
        let at_rest = Observation {
            completed: true,
            ..Observation::default()
        };
        let with_pod = next(&job, &reported, &CdcJobStatus::default());
        let mut status = next(&job, &at_rest, &with_pod);
        let expected = CdcJobStatus {
            coordinator: None,
            ..with_pod
        };
        assert_eq!(status, expected);
        assert_eq!(next(&job, &at_rest, &status), status);

        job.metadata.generation = Some(3);
        for seen in [Observation::default(), Observation::default(), reported] {
            status = next(&job, &seen, &status);
            assert_eq!(status.phase, Phase::Pending);
            assert_eq!(status.conditions[0].status, "False");
        }
    }

    #[test]
    fn ready_means_that_the_job_does_what_this_generation_asks() {
        let streaming = JobReport {
            generation: 2,
            phase: Phase::Streaming,
            epoch: 1,
            ..JobReport::default()
        };
        let problem = |needs_person| {
            Some(Problem {
                reason: Reason::SinkError,
                message: String::new(),
                needs_person,
            })
        };
        let troubled_tables = vec![TableNote {
            table: "a.b".into(),
            message: String::new(),
            error_id: None,
        }];
        for (report, expected) in [
            (None, "Ready=False Reconciling=True WaitingForWorkers"),
            (Some(streaming.clone()), "Ready=True Streaming"),
            (
                Some(JobReport {
                    generation: 1,
                    ..streaming.clone()
                }),
                "Ready=False Reconciling=True Updating",
            ),
            (
                Some(JobReport {
                    problem: problem(false),
                    ..streaming.clone()
                }),
                "Ready=False Reconciling=True SinkError",
            ),
            (
                Some(JobReport {
                    problem: problem(true),
                    ..streaming.clone()
                }),
                "Ready=False Stalled=True SinkError",
            ),
            (
                Some(JobReport {
                    stale_tables: troubled_tables.clone(),
                    ..streaming.clone()
                }),
                "Ready=True StaleRows=True Streaming",
            ),
            (
                Some(JobReport {
                    troubled_tables,
                    ..streaming
                }),
                "Ready=False Stalled=True TableInTrouble",
            ),
        ] {
            let seen = Observation {
                pods: 1,
                report,
                ..Observation::default()
            };
            let status = compute(
                &objects::tests::job("shop"),
                &seen,
                &CdcJobStatus::default(),
                Time(Default::default()),
            );
            let conditions: String = status
                .conditions
                .iter()
                .map(|condition| format!("{}={} ", condition.type_, condition.status))
                .collect();
            assert_eq!(conditions + &status.conditions[0].reason, expected);
        }
    }
}
