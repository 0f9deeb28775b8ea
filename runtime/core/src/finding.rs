//! The preconditions that `tailrace check` lists, and that a job requires before it starts.

use serde::{Deserialize, Serialize};

use crate::{
    fault::{Fault, Reason, Remedy, Result},
    table::TableName,
};

/// A precondition, and whether it holds.
#[derive(Serialize, Deserialize, Clone, Debug)]
pub struct Finding {
    pub what: String,
    pub outcome: Result<()>,
    /// The job can run, and there is this to know.
    pub advice: Option<String>,
    /// What gives the account the privilege that it lacks.
    pub grant: Option<Grant>,
    /// A few words for each of some source tables, to stand beside it in a list.
    pub remarks: Vec<(TableName, String)>,
}

/// A statement for a server's administrator to run, with no semicolon.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    OnSource(String),
    OnSink(String),
}

impl Finding {
    pub fn new(what: impl Into<String>, outcome: Result<()>) -> Self {
        Self {
            what: what.into(),
            outcome,
            advice: None,
            grant: None,
            remarks: Vec::new(),
        }
    }

    /// Something that is better so, and that the job can do without.
    pub fn advised(what: impl Into<String>, advice: Option<String>) -> Self {
        Self {
            advice,
            ..Self::new(what, Ok(()))
        }
    }

    pub fn unless(what: impl Into<String>, fault: Option<Fault>) -> Self {
        Self::new(what, fault.map_or(Ok(()), Err))
    }

    /// The account lacks the privilege that `grant` gives.
    pub fn lacking(what: impl Into<String>, message: impl Into<String>, grant: Grant) -> Self {
        let fault = Fault::intervene(Reason::MissingPrivilege, message);
        Self::new(what, Err(fault)).mended_by(grant)
    }

    /// Takes the grant only if it has failed for want of a privilege.
    pub fn mended_by(mut self, grant: Grant) -> Self {
        if self.has_failed_with(Reason::MissingPrivilege) {
            self.grant = Some(grant);
        }
        self
    }

    pub fn with_remarks(self, remarks: Vec<(TableName, String)>) -> Self {
        Self { remarks, ..self }
    }

    pub fn has_failed_with(&self, reason: Reason) -> bool {
        matches!(&self.outcome, Err(fault) if fault.reason == reason)
    }

    /// One for each fault, or else one that holds.
    pub fn each(what: &str, faults: Vec<Fault>) -> Vec<Self> {
        let failures = faults.into_iter().map(|fault| Self::new(what, Err(fault)));
        Self::or_holding(what, failures.collect())
    }

    /// The failures, or else one that holds.
    pub fn or_holding(what: &str, failures: Vec<Self>) -> Vec<Self> {
        if failures.is_empty() {
            return vec![Self::new(what, Ok(()))];
        }
        failures
    }

    /// Fails with the first fault among them.
    pub fn require(findings: &[Self]) -> Result<()> {
        for finding in findings {
            finding.outcome.clone()?;
        }
        Ok(())
    }
}

/// What may pass by itself is no finding, and fails the check instead.
pub fn lasting_fault<T>(outcome: Result<T>) -> Result<Option<Fault>> {
    match outcome {
        Ok(_) => Ok(None),
        Err(fault) if fault.remedy == Remedy::Retry => Err(fault),
        Err(fault) => Ok(Some(fault)),
    }
}
