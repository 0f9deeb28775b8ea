//! Who takes part in a job, and who coordinates it.
//!
//! A wrong choice here costs a pause and never a row: the checkpoint store and the sink let one
//! coordinator write, and a coordinator that has lost to another claims again only in a later term.
//! So a pod is judged by whether it answers, not by what the API server says of it, which for a pod
//! on an unreachable node stays the same for minutes.

use std::time::Duration;

use tailrace_crds::assignment::{Assignment, Member, WorkerReport};

/// How long a pod may say nothing before it counts as lost.
const SILENCE: Duration = Duration::from_secs(4);

/// A pod that has an address, with its answer in this round.
pub struct Worker {
    pub member: Member,
    pub ordinal: i32,
    pub terminating: bool,
    pub answer: Answer,
}

/// What came of telling a pod its assignment.
pub enum Answer {
    Report(Box<WorkerReport>),
    /// Nothing listens there, so the process is surely gone.
    Refused,
    Silent(Duration),
}

impl Worker {
    pub fn report(&self) -> Option<&WorkerReport> {
        match &self.answer {
            Answer::Report(report) => Some(report),
            Answer::Refused | Answer::Silent(_) => None,
        }
    }

    fn can_take_part(&self, last: &Assignment) -> bool {
        let alive = match &self.answer {
            Answer::Report(report) => !report.leaving,
            Answer::Refused => false,
            Answer::Silent(silence) => *silence < SILENCE && last.members.contains(&self.member),
        };
        alive && !self.terminating && self.ordinal < last.job.spec.workers
    }

    /// Whether it has lost the job to another coordinator, and waits for a term above this one.
    fn is_superseded(&self, term: u64) -> bool {
        let job = self.report().and_then(|report| report.job.as_ref());
        job.is_some_and(|job| job.superseded && job.term >= term)
    }
}

/// The highest term that the operator or any pod knows of.
fn highest_term(last: &Assignment, workers: &[Worker]) -> u64 {
    let mut highest = last.term;
    for report in workers.iter().filter_map(Worker::report) {
        highest = highest.max(report.term);
        if let Some(job) = &report.job {
            highest = highest.max(job.term);
        }
    }
    highest
}

/// `workers` are in the order of their ordinals.
pub fn decide(last: &Assignment, workers: &[Worker]) -> Assignment {
    let usable: Vec<&Worker> = workers
        .iter()
        .filter(|worker| worker.can_take_part(last))
        .collect();
    let incumbent = usable
        .iter()
        .find(|worker| Some(&worker.member) == last.coordinator.as_ref());
    let first_to_answer = usable.iter().find(|worker| worker.report().is_some());
    let Some(coordinator) = incumbent.or(first_to_answer) else {
        // With no one to name, the last word stands: it may be the operator that is cut off.
        return last.clone();
    };
    let highest = highest_term(last, workers);
    let term_goes_on =
        incumbent.is_some() && highest == last.term && !coordinator.is_superseded(last.term);
    let term = if term_goes_on { last.term } else { highest + 1 };
    let members = usable.iter().map(|worker| worker.member.clone()).collect();
    Assignment {
        job: last.job.clone(),
        erase: last.erase,
        completed: last.completed,
        term,
        coordinator: Some(coordinator.member.clone()),
        members,
    }
}

#[cfg(test)]
mod tests {
    use tailrace_crds::assignment::JobReport;

    use super::*;

    fn member(ordinal: i32) -> Member {
        Member {
            name: format!("w-{ordinal}"),
            address: format!("pod-{ordinal}:7400"),
        }
    }

    fn fine() -> Answer {
        Answer::Report(Box::default())
    }

    /// From term 5, in which pod 1 coordinates pods 0 to 2.
    fn after(wanted: i32, answers: Vec<Answer>) -> (u64, String, Vec<String>) {
        let mut job = crate::objects::tests::job("shop");
        job.spec.workers = wanted;
        let last = Assignment {
            job,
            erase: false,
            completed: false,
            term: 5,
            coordinator: Some(member(1)),
            members: (0..3).map(member).collect(),
        };
        let worker = |(ordinal, answer)| Worker {
            member: member(ordinal),
            ordinal,
            terminating: false,
            answer,
        };
        let next = decide(&last, &(0..).zip(answers).map(worker).collect::<Vec<_>>());
        (
            next.term,
            next.coordinator.unwrap().name,
            next.members.into_iter().map(|member| member.name).collect(),
        )
    }

    fn outcome(term: u64, coordinator: i32, members: &[i32]) -> (u64, String, Vec<String>) {
        (
            term,
            member(coordinator).name,
            members
                .iter()
                .map(|&ordinal| member(ordinal).name)
                .collect(),
        )
    }

    #[test]
    fn the_coordinator_stays_while_it_answers_or_has_only_just_stopped() {
        assert_eq!(
            after(3, vec![Answer::Refused, fine(), fine()]),
            outcome(5, 1, &[1, 2])
        );
        assert_eq!(
            after(
                3,
                vec![fine(), Answer::Silent(Duration::from_secs(1)), fine()]
            ),
            outcome(5, 1, &[0, 1, 2])
        );
    }

    #[test]
    fn a_lost_or_leaving_coordinator_is_replaced_in_a_new_term() {
        let leaving = Answer::Report(Box::new(WorkerReport {
            leaving: true,
            ..WorkerReport::default()
        }));
        for answer in [Answer::Refused, Answer::Silent(SILENCE), leaving] {
            assert_eq!(
                after(3, vec![fine(), answer, fine()]),
                outcome(6, 0, &[0, 2])
            );
        }
        assert_eq!(after(1, vec![fine(), fine(), fine()]), outcome(6, 0, &[0]));
    }

    #[test]
    fn a_new_pod_joins_only_once_it_has_answered() {
        assert_eq!(
            after(
                5,
                vec![
                    fine(),
                    fine(),
                    fine(),
                    Answer::Silent(Duration::ZERO),
                    fine()
                ]
            ),
            outcome(5, 1, &[0, 1, 2, 4])
        );
    }

    #[test]
    fn a_superseded_coordinator_gets_a_term_above_any_that_was_seen() {
        let job = Some(JobReport {
            superseded: true,
            term: 9,
            ..JobReport::default()
        });
        let superseded = Answer::Report(Box::new(WorkerReport {
            job,
            ..WorkerReport::default()
        }));
        assert_eq!(after(2, vec![fine(), superseded]), outcome(10, 1, &[0, 1]));
    }

    #[test]
    fn an_operator_that_reaches_no_one_changes_nothing() {
        assert_eq!(
            after(3, (0..3).map(|_| Answer::Silent(SILENCE)).collect()),
            outcome(5, 1, &[0, 1, 2])
        );
    }
}
