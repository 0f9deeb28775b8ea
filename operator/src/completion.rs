//! When a job that is complete gives up its pods, and when it gets them back.
//!
//! A coordinator reports `Completed` only once the last checkpoint is stored, which waits for every
//! operation that can end. That report goes first into the status, and only then is the assignment
//! marked and the StatefulSet scaled to 0. So an operator that stops anywhere between loses
//! nothing. The mark is stored in the ConfigMap, where no passing error overwrites it, and holds
//! for one generation. After any edit, only a worker can tell whether there is more to do.

use tailrace_crds::{
    CdcJob,
    assignment::{Assignment, JobReport},
    status::{CdcJobStatus, Phase},
};

/// Whether the pods may go. `written` is the status that the API server has.
pub fn is_reached(assignment: &Assignment, report: &JobReport, written: &CdcJobStatus) -> bool {
    let generation = assignment.job.metadata.generation;
    let is_reported = report.phase == Phase::Completed
        && report.problem.is_none()
        && Some(report.generation) == generation;
    let is_written = written.phase == Phase::Completed && written.observed_generation >= generation;
    is_reported && is_written && !assignment.erase && !assignment.job.spec.suspend
}

/// Whether the last assignment was complete, and the job still asks for nothing more.
pub fn holds(last: &Assignment, job: &CdcJob) -> bool {
    last.completed
        && last.job.metadata.generation == job.metadata.generation
        && job.metadata.deletion_timestamp.is_none()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;
    use crate::objects::tests::job;

    /// Of generation 2.
    fn assignment(completed: bool) -> Assignment {
        Assignment {
            job: job("shop"),
            term: 1,
            coordinator: None,
            members: Vec::new(),
            erase: false,
            completed,
        }
    }

    #[test]
    fn pods_go_only_once_the_report_and_the_status_have_this_generation_complete() {
        let (done, running) = (Phase::Completed, Phase::Streaming);
        for (reported, written, expected) in [
            ((done, 2), (done, 2), true),
            ((done, 1), (done, 2), false),
            ((done, 2), (done, 1), false),
            ((done, 2), (running, 2), false),
            ((running, 2), (done, 2), false),
        ] {
            let report = JobReport {
                phase: reported.0,
                generation: reported.1,
                ..JobReport::default()
            };
            let status = CdcJobStatus {
                phase: written.0,
                observed_generation: Some(written.1),
                ..CdcJobStatus::default()
            };
            let found = is_reached(&assignment(false), &report, &status);
            assert_eq!(found, expected, "{reported:?} {written:?}");
        }
    }

    #[test]
    fn an_edit_or_a_deletion_brings_the_pods_back() {
        let (mut edited, mut deleted) = (job("shop"), job("shop"));
        edited.metadata.generation = Some(3);
        deleted.metadata.deletion_timestamp = Some(Time(Default::default()));
        assert!(holds(&assignment(true), &job("shop")));
        assert!(!holds(&assignment(false), &job("shop")));
        assert!(!holds(&assignment(true), &edited));
        assert!(!holds(&assignment(true), &deleted));
    }
}
