//! Running kubectl.

use std::process::Stdio;

use serde_json::Value;
use tailrace_core::fault::{Fault, Reason, Result};
use tailrace_crds::message::line;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

const HEADING: &str = "For a job in a cluster";
const MOST_MESSAGE_BYTES: usize = 1000;

/// The flags that are passed on to kubectl.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct Kubectl {
    /// The job's namespace.
    #[arg(short, long, help_heading = HEADING)]
    namespace: Option<String>,
    /// The kubeconfig context to use.
    #[arg(long, help_heading = HEADING)]
    context: Option<String>,
    /// The kubeconfig file to use.
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    kubeconfig: Option<String>,
}

pub fn failed(why: impl Into<String>) -> Fault {
    Fault::intervene(Reason::KubectlFailed, why)
}

/// What kubectl said on its standard error, less the log lines that come before it.
pub fn complaint(errors: &[u8]) -> String {
    let errors = String::from_utf8_lossy(errors);
    let last = errors.lines().last().unwrap_or("kubectl failed");
    line(last.trim_start_matches("error: "), MOST_MESSAGE_BYTES)
}

impl Kubectl {
    /// With pipes for its three streams. It is killed when it is dropped.
    pub(super) fn spawn(&self, arguments: &[&str]) -> Result<Child> {
        let mut kubectl = Command::new("kubectl");
        for (flag, value) in [
            ("namespace", &self.namespace),
            ("context", &self.context),
            ("kubeconfig", &self.kubeconfig),
        ] {
            if let Some(value) = value {
                kubectl.arg(format!("--{flag}={value}"));
            }
        }
        kubectl
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        kubectl.spawn().map_err(|error| {
            failed(format!(
                "cannot run kubectl: {error}; put it on PATH, or give the job's files"
            ))
        })
    }

    /// One request to the API server. Returns what kubectl printed.
    pub(super) async fn run(&self, arguments: &[&str], input: &str) -> Result<Vec<u8>> {
        let mut kubectl = self.spawn(&[&["--request-timeout=20s"], arguments].concat())?;
        if let Some(mut stdin) = kubectl.stdin.take() {
            // If it does not read its input it has failed, and says why.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        let output = kubectl.wait_with_output().await.map_err(Fault::internal)?;
        if !output.status.success() {
            return Err(failed(complaint(&output.stderr)));
        }
        Ok(output.stdout)
    }

    /// The same, for a command that prints an object.
    pub(super) async fn json(&self, arguments: &[&str], input: &str) -> Result<Value> {
        let printed = self
            .run(&[arguments, &["--output=json"]].concat(), input)
            .await?;
        serde_json::from_slice(&printed)
            .map_err(|error| failed(format!("cannot read what kubectl printed: {error}")))
    }
}
