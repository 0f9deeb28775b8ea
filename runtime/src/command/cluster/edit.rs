//! Adds an operation to a job's spec, and takes out those that earlier commands left there.

use serde_json::json;
use tailrace_core::fault::{Fault, Reason, Result};
use tailrace_crds::{
    operation::{GENERATED_PREFIX, Operation, OperationState},
    status::{CdcJobStatus, LIST_LIMIT, Phase},
};

use super::job::{ClusterJob, Found, RESOURCE};
use crate::command::files::bad_input;

const ATTEMPTS: u32 = 5;

/// What a verb asks of a job.
pub struct Request {
    pub operation: Operation,
    /// Also suspend the job, in the same edit.
    pub suspends: bool,
}

/// What to do to `spec.operations`.
#[derive(Debug, PartialEq)]
enum Edit {
    /// An earlier command has asked for the same under this name, and the job is at it.
    Join(String),
    Write(Vec<Operation>),
}

/// Returns the name of the operation to wait for.
pub async fn submit(job: &ClusterJob, mut found: Found, request: &Request) -> Result<String> {
    let mut attempt = 1;
    loop {
        let listed = &found.resource.spec.operations;
        let is_observed = found.status.observed_generation == found.resource.metadata.generation;
        let operations = match plan(listed, &found.status, is_observed, request)? {
            Edit::Join(name) => return Ok(name),
            Edit::Write(operations) => operations,
        };
        let mut edited = found.resource;
        edited.spec.operations = operations;
        edited.validate(true)?;
        // The resource's version would not do, as it changes with each status.
        let generation = edited.metadata.generation;
        let mut patch = vec![
            json!({"op": "test", "path": "/metadata/uid", "value": edited.metadata.uid}),
            json!({"op": "test", "path": "/metadata/generation", "value": generation}),
            json!({"op": "add", "path": "/spec/operations", "value": edited.spec.operations}),
        ];
        if request.suspends {
            patch.push(json!({"op": "add", "path": "/spec/suspend", "value": true}));
        }
        let patch = format!("--patch={}", json!(patch));
        // Flux undoes the edits of any manager whose name begins with "kubectl".
        let manager = "--field-manager=tailrace";
        let arguments = ["patch", RESOURCE, &job.name, "--type=json", manager, &patch];
        let Err(fault) = job.kubectl.run(&arguments, "").await else {
            return Ok(request.operation.name.clone());
        };
        found = job.get().await?;
        if found.resource.spec.operations.contains(&request.operation) {
            // Only the reply was lost.
            return Ok(request.operation.name.clone());
        }
        if found.resource.metadata.generation == generation || attempt == ATTEMPTS {
            return Err(fault);
        }
        attempt += 1;
    }
}

/// `is_observed` is whether the status describes the spec that lists these.
fn plan(
    listed: &[Operation],
    status: &CdcJobStatus,
    is_observed: bool,
    request: &Request,
) -> Result<Edit> {
    let wanted = &request.operation;
    let state_of = |name: &str| {
        let mut known = status.operations.iter();
        known.rfind(|known| known.name == name).map(|own| own.state)
    };
    let is_generated = |operation: &Operation| operation.name.starts_with(GENERATED_PREFIX);
    let repeats = |other: &Operation| {
        let is_renamed = is_generated(wanted) && is_generated(other);
        let name = if is_renamed {
            &other.name
        } else {
            &wanted.name
        };
        let named = Operation {
            name: name.clone(),
            ..wanted.clone()
        };
        named == *other
    };
    // One that status does not list has yet to be taken up, unless later ones have pushed it out.
    let may_have_forgotten =
        status.operations.len() >= LIST_LIMIT && status.phase == Phase::Streaming;
    let is_finished = |other: &Operation| match state_of(&other.name) {
        Some(state) => state != OperationState::Pending,
        None => may_have_forgotten && is_observed,
    };
    if !request.suspends
        && let Some(earlier) = listed
            .iter()
            .find(|other| repeats(other) && !is_finished(other))
    {
        return Ok(Edit::Join(earlier.name.clone()));
    }
    if state_of(&wanted.name).is_some() || listed.iter().any(|other| other.name == wanted.name) {
        return Err(bad_input(format!(
            "--name: the job has had an operation named {}; choose another",
            wanted.name
        )));
    }
    if let Some(error_id) = &wanted.skip {
        require_rejected(error_id, status)?;
    }
    let mut operations = Vec::new();
    for other in listed {
        let is_spent = is_generated(other) && (is_finished(other) || repeats(other));
        if !is_spent {
            operations.push(other.clone());
        }
    }
    operations.push(wanted.clone());
    Ok(Edit::Write(operations))
}

/// A skip of any other id would wait for ever.
fn require_rejected(error_id: &str, status: &CdcJobStatus) -> Result<()> {
    let rejected = status.error_ids();
    let may_be_unlisted = status.troubled_tables.len() >= LIST_LIMIT;
    if may_be_unlisted || rejected.iter().any(|id| id == error_id) {
        return Ok(());
    }
    let instead = if rejected.is_empty() {
        "the sink rejects none at present".to_owned()
    } else {
        format!("name one of {}", rejected.join(", "))
    };
    let message = format!("the job has no rejected row {error_id}; {instead}");
    Err(Fault::edit(Reason::InvalidSpec, message))
}

#[cfg(test)]
mod tests {
    use tailrace_crds::operation::OperationStatus;

    use super::*;

    fn recopy(name: &str, table: &str) -> Operation {
        Operation {
            name: name.into(),
            recopy: Some(vec![table.into()]),
            ..Operation::default()
        }
    }

    fn planned(
        listed: &[Operation],
        states: &[(&str, OperationState)],
        operation: &Operation,
    ) -> Result<Edit> {
        let mut status = CdcJobStatus {
            phase: Phase::Streaming,
            ..CdcJobStatus::default()
        };
        for &(name, state) in states {
            status.operations.push(OperationStatus {
                name: name.into(),
                state,
                message: String::new(),
            });
        }
        let request = Request {
            operation: operation.clone(),
            suspends: false,
        };
        plan(listed, &status, true, &request)
    }

    #[test]
    fn only_what_a_command_added_and_the_job_finished_is_taken_out() {
        let listed = [
            recopy("mine", "s.a"),
            recopy("tailrace.done", "s.a"),
            recopy("tailrace.pending", "s.a"),
            recopy("tailrace.unseen", "s.a"),
        ];
        let states = [
            ("mine", OperationState::Succeeded),
            ("tailrace.done", OperationState::Failed),
            ("tailrace.pending", OperationState::Pending),
        ];
        let new = recopy("tailrace.new", "s.b");
        let kept = [&listed[0], &listed[2], &listed[3], &new];
        assert_eq!(
            planned(&listed, &states, &new),
            Ok(Edit::Write(kept.map(Operation::clone).into()))
        );
    }

    #[test]
    fn a_command_that_is_run_again_has_its_operation_run_once() {
        let (listed, again) = ([recopy("tailrace.1", "s.a")], recopy("tailrace.2", "s.a"));
        let pending = [("tailrace.1", OperationState::Pending)];
        for states in [&pending[..], &[]] {
            assert_eq!(
                planned(&listed, states, &again),
                Ok(Edit::Join("tailrace.1".into()))
            );
        }
        let done = [("tailrace.1", OperationState::Succeeded)];
        let pushed_out = [("later", OperationState::Succeeded); LIST_LIMIT];
        for states in [&done[..], &pushed_out] {
            assert_eq!(
                planned(&listed, states, &again),
                Ok(Edit::Write(vec![again.clone()]))
            );
        }
    }

    #[test]
    fn a_name_that_has_run_is_refused() {
        let done = [("mine", OperationState::Succeeded)];
        let refusal = planned(&[], &done, &recopy("mine", "s.a")).unwrap_err();
        assert!(refusal.message.contains("choose another"), "{refusal}");
    }
}
