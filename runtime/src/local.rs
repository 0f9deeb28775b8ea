//! A job outside a cluster: the manifest that a cluster would take, with all its workers in this
//! process.

use std::{path::PathBuf, sync::Arc};

use tailrace_core::{
    counter::Term,
    fault::{Fault, Reason, Result},
    secrets::Secrets,
};
use tailrace_crds::{
    CdcJob,
    assignment::{JobReport, Member},
    manifest::Manifests,
    spec::Checkpoint,
};
use tailrace_engine::{
    Host, Limits,
    job::Job,
    supervisor::{Plan, Supervisor},
    worker::{Counters, Worker},
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::connectors::Real;

/// A job as it runs outside a cluster.
pub struct Local {
    file: String,
    pub resource: CdcJob,
    pub connectors: Real,
    pub counters: Arc<Counters>,
}

impl Local {
    /// `job` is the one that `manifests` has from `file`.
    pub fn new(manifests: &Arc<Manifests>, file: &str, job: &CdcJob) -> Result<Self> {
        let mut resource = job.clone();
        if resource.spec.checkpoint.is_none() {
            resource.spec.checkpoint = Some(default_checkpoint()?);
        }
        let secrets = Secrets::Documents(manifests.clone(), job.metadata.namespace.clone());
        Ok(Self {
            file: file.to_owned(),
            resource,
            connectors: Real {
                secrets,
                listener: None,
            },
            counters: Arc::default(),
        })
    }

    pub fn require_secrets(&self) -> Result<()> {
        for (field, value) in self.resource.spec.secret_values() {
            self.connectors.secrets.read(&field, value)?;
        }
        Ok(())
    }

    pub fn open(&self) -> Result<Job> {
        Job::open(&self.connectors, &self.resource)
    }

    pub async fn run(
        self,
        stop: CancellationToken,
        report: watch::Sender<JobReport>,
    ) -> Result<()> {
        self.require_secrets()?;
        let Self {
            file,
            resource: job,
            connectors,
            counters,
        } = self;
        if job.spec.suspend {
            tracing::info!("the job is suspended (spec.suspend), so there is nothing to run");
            return Ok(());
        }
        let members = (0..job.spec.workers)
            .map(|number| Member {
                name: format!("worker-{number}"),
                address: String::new(),
            })
            .collect();
        let (_planner, plans) = watch::channel(Plan {
            job,
            owner: owner(&file),
            term: Term(0),
            members,
            erase: false,
        });
        let worker = Worker {
            counters,
            ..Worker::new(Arc::new(connectors), Limits::default())
        };
        let supervisor = Supervisor {
            host: Host::new(&worker, Arc::new(worker.clone())),
            plans,
            stop,
            report,
            patient: false,
        };
        supervisor.run().await
    }
}

fn default_checkpoint() -> Result<Checkpoint> {
    let folder = std::path::absolute(".tailrace").ok();
    match folder.and_then(|folder| Url::from_file_path(folder).ok()) {
        Some(url) => Ok(Checkpoint::at(url.into())),
        None => Err(Fault::edit(
            Reason::InvalidSpec,
            "the working directory is gone",
        )),
    }
}

/// What tells this job from another that uses the same checkpoint: its host and its file.
fn owner(file: &str) -> String {
    let path = match std::fs::canonicalize(file) {
        Ok(path) if path.is_file() => path,
        // A pipe has no lasting name, so jobs that are read from one count as the same file.
        _ => PathBuf::from("-"),
    };
    let host = gethostname::gethostname();
    format!("{}:{}", host.to_string_lossy(), path.display())
}
