//! A CdcJob as the cluster has it.

use serde::Deserialize;
use tailrace_core::fault::Result;
use tailrace_crds::{CdcJob, status::CdcJobStatus};

use super::kubectl::{Kubectl, failed};

pub const RESOURCE: &str = "cdcjobs.tailrace.dev";

/// Where to find a job in a cluster.
pub struct ClusterJob {
    pub kubectl: Kubectl,
    /// A valid name of an object, so kubectl cannot take it for a flag.
    pub name: String,
}

/// A job at one moment.
pub struct Found {
    pub resource: CdcJob,
    pub status: CdcJobStatus,
}

impl ClusterJob {
    pub async fn get(&self) -> Result<Found> {
        let object = self
            .kubectl
            .json(&["get", RESOURCE, &self.name], "")
            .await?;
        let mut resource = CdcJob::deserialize(object).map_err(|error| {
            failed(format!(
                "cannot read the CdcJob {}: {error}; use the operator's release of Tailrace",
                self.name
            ))
        })?;
        let status = resource.status.take().unwrap_or_default();
        Ok(Found { resource, status })
    }
}

impl Found {
    /// `namespace/name`.
    pub fn title(&self) -> String {
        let metadata = &self.resource.metadata;
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        let name = metadata.name.as_deref().unwrap_or_default();
        format!("{namespace}/{name}")
    }

    /// The reason and the message of its `Ready` condition.
    pub fn explanation(&self) -> String {
        match self.status.conditions.first() {
            Some(ready) => format!("{}: {}", ready.reason, ready.message),
            None => "no operator has seen it; check that one watches its namespace".into(),
        }
    }
}
