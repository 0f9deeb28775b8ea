//! The job that a command is about: one in a cluster, by its name, or one in files.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use tailrace_core::fault::{Fault, Reason, Result};
use tailrace_crds::{is_object_name, message::printable};
use tailrace_engine::job::Job;

use super::{
    cluster::{self, ClusterJob, Kubectl},
    files::{Files, bad_input},
    question::{self, Progress, Question},
};

/// What kubectl takes before the slash, and prints there with `-o name`.
const KINDS: [&str; 5] = [
    "cdc",
    "cdcjob",
    "cdcjobs",
    "cdcjob.tailrace.dev",
    "cdcjobs.tailrace.dev",
];

/// The arguments that say which job.
#[derive(clap::Args)]
pub struct Subject {
    /// The name of a CdcJob in a cluster; or manifests with the job and its Secrets, where - is
    /// standard input.
    #[arg(required = true, value_name = "NAME|FILE")]
    job: Vec<PathBuf>,
    #[command(flatten)]
    kubectl: Kubectl,
}

/// Where a job is. `T` is its files, and then the job that they hold.
pub enum Place<T> {
    Here(T),
    Cluster(ClusterJob),
}

impl Subject {
    pub fn locate(self) -> Result<Place<Files>> {
        let has_cluster_flag = self.kubectl != Kubectl::default();
        if let [only] = &self.job[..]
            && (has_cluster_flag || !looks_like_file(only))
            && let Some(name) = only.to_str().and_then(name_in)
        {
            return Ok(Place::Cluster(ClusterJob {
                kubectl: self.kubectl,
                name: name.into(),
            }));
        }
        if has_cluster_flag {
            return Err(bad_input(
                "--namespace, --context and --kubeconfig go with the name of one CdcJob; a job in \
                 a file has the namespace that the file gives it",
            ));
        }
        Ok(Place::Here(Files { files: self.job }))
    }

    pub fn open(self) -> Result<Place<Job>> {
        Ok(match self.locate()? {
            Place::Here(files) => Place::Here(files.job()?),
            Place::Cluster(job) => Place::Cluster(job),
        })
    }
}

/// For a command that takes only a name.
pub fn in_cluster(argument: &str, kubectl: Kubectl) -> Result<ClusterJob> {
    let Some(name) = name_in(argument) else {
        return Err(bad_input(format!(
            "{} is not the name of a CdcJob in a cluster; for a job in a file, add the operation \
             to its spec.operations and run it again",
            printable(argument)
        )));
    };
    Ok(ClusterJob {
        kubectl,
        name: name.into(),
    })
}

/// A folder does not count, as it may well be named after the job.
fn looks_like_file(path: &Path) -> bool {
    path.exists() && !path.is_dir()
}

fn name_in(argument: &str) -> Option<&str> {
    let name = match argument.split_once('/') {
        Some((kind, name)) if KINDS.contains(&kind.to_lowercase().as_str()) => name,
        _ => argument,
    };
    let has_ending = [".yaml", ".yml", ".json"]
        .iter()
        .any(|ending| name.ends_with(ending));
    (is_object_name(name) && !has_ending).then_some(name)
}

impl Place<Job> {
    /// `T` is the type of answer that the question has.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        question: Question,
        progress: Progress,
    ) -> Result<T> {
        let answer = match self {
            Self::Here(job) => question::answer(job, question, progress).await?,
            Self::Cluster(job) => cluster::ask(job, question, progress).await?,
        };
        // The error would quote the answer, which may hold rows.
        serde_json::from_value(answer).map_err(|_| {
            Fault::intervene(
                Reason::KubectlFailed,
                "cannot read the pod's answer; use the operator's release of Tailrace",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_what_kubectl_takes_or_prints_and_no_file() {
        for argument in [
            "shop",
            "cdc/shop",
            "CdcJob/shop",
            "cdcjob.tailrace.dev/shop",
        ] {
            assert_eq!(name_in(argument), Some("shop"), "{argument}");
        }
        for argument in [
            "-",
            "",
            "shop.yaml",
            "jobs/shop",
            "/dev/fd/63",
            "--all",
            "Shop",
        ] {
            assert_eq!(name_in(argument), None, "{argument}");
        }
    }
}
