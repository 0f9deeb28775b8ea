//! The operations that a running epoch carries out: savepoints and skips. `verifier` has the rest.

use tailrace_crds::{
    operation::{Operation, OperationState, OperationStatus},
    status::LIST_LIMIT,
};

use super::{messages::Action, verifier::Verifier};
use crate::{planner::Planner, stored::paths};

/// The spec's operations. The state has which of them are done.
pub struct Operations {
    asked: Vec<Operation>,
    /// The savepoints that are stored with the checkpoint under way.
    unsaved: Vec<String>,
    job: String,
    store_url: String,
}

impl Operations {
    pub fn new(asked: Vec<Operation>, job: String, store_url: String) -> Self {
        Self {
            asked,
            unsaved: Vec::new(),
            job,
            store_url,
        }
    }

    pub fn pending(&self, planner: &Planner) -> Vec<&Operation> {
        planner.state().operations.pending(&self.asked)
    }

    /// A skip may wait for ever, so it does not count.
    pub fn are_done(&self, planner: &Planner) -> bool {
        self.pending(planner)
            .iter()
            .all(|operation| operation.skip.is_some())
    }

    pub fn wants_savepoint(&self, planner: &Planner) -> bool {
        self.pending(planner)
            .iter()
            .any(|operation| operation.savepoint.is_some())
    }

    /// Records them as done and returns their paths, so they must be stored before the next
    /// manifest is.
    pub fn take_savepoints(&mut self, planner: &mut Planner, position: &str) -> Vec<String> {
        let mut taken = Vec::new();
        for operation in planner.state().operations.pending(&self.asked) {
            if operation.savepoint.is_some() {
                let path = paths::savepoint(&self.job, &operation.name);
                let message = format!("saved as {path}, at {position}");
                planner.conclude_operation(&operation.name, OperationState::Succeeded, message);
                self.unsaved.push(operation.name.clone());
                taken.push(path);
            }
        }
        taken
    }

    pub fn checkpoint_stored(&mut self) {
        self.unsaved.clear();
    }

    /// Whoever hears that a savepoint is saved may go on to delete the job.
    pub fn hide_unsaved(&self, statuses: &mut [OperationStatus]) {
        for status in statuses {
            if self.unsaved.contains(&status.name) {
                status.state = OperationState::Pending;
                status.message = "waiting for the sink to commit, and for the store".into();
            }
        }
    }

    pub fn row_skipped(&self, id: &str, planner: &mut Planner, actions: &mut Vec<Action>) {
        actions.push(Action::CountSkippedRow);
        for operation in self.pending(planner) {
            if operation.skip.as_deref() == Some(id) {
                let url = format!("{}/{}", self.store_url, paths::skipped_row(id));
                let message = format!("the row is left out of the sink, and saved as {url}");
                planner.conclude_operation(&operation.name, OperationState::Succeeded, message);
            }
        }
    }

    /// Takes one that came by way of the checkpoint store.
    pub fn add(&mut self, operation: Operation, planner: &Planner) {
        let is_known = planner.state().operations.done.contains(&operation.name)
            || self.asked.iter().any(|other| other.name == operation.name);
        if !is_known {
            self.asked.push(operation);
        }
    }

    /// The latest that are done, and then those that are pending.
    pub fn statuses(&self, planner: &Planner, verifier: &Verifier) -> Vec<OperationStatus> {
        let mut statuses = Vec::from(planner.state().operations.results.clone());
        for operation in self.pending(planner) {
            let message = if operation.skip.is_some() {
                "waiting for the row to come up, and for any other rejected row beside it to be \
                 skipped"
            } else if operation.verify.is_some() || operation.repair.is_some() {
                verifier.activity(&operation.name)
            } else {
                "waiting for the next checkpoint"
            };
            let name = operation.name.clone();
            statuses.push(OperationStatus {
                name,
                state: OperationState::Pending,
                message: message.into(),
            });
        }
        statuses.split_off(statuses.len().saturating_sub(LIST_LIMIT))
    }
}
