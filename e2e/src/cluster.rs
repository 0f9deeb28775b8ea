//! A real one-node Kubernetes cluster with the chart installed, and a shop for it to replicate.

use std::{
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::{sys::signal, unistd::Pid};
use serde_json::{Value, json};

use crate::{
    checkpoint::Watch,
    contents, eventually,
    minio::Minio,
    mysql::{Flavor, GTIDS, MySql, SINK_GRANTS, SOURCE_GRANTS},
    process::{Signal, output},
    repository,
    workload::create_shop,
};

const INSIDE: &str = "TAILRACE_INSIDE_CLUSTER";
pub const ORDERS: u32 = 30_000;
/// The pod that writes all ordered batches once the job has caught up.
pub const WRITER: &str = "shop-tailrace-0";

fn image() -> PathBuf {
    std::env::var_os("TAILRACE_IMAGE").map_or_else(
        || repository().join("target/image/tailrace.tar"),
        PathBuf::from,
    )
}

/// Why this machine cannot run a cluster.
pub fn obstacle() -> Option<String> {
    let probe = Command::new(repository().join("e2e/with-cluster"))
        .arg("--probe")
        .output();
    match probe {
        Ok(probe) if probe.status.success() => {
            (!image().exists()).then(|| "there is no image; run make image".into())
        }
        Ok(probe) => Some(String::from_utf8_lossy(&probe.stdout).trim().into()),
        Err(error) => Some(error.to_string()),
    }
}

/// This very program, to be run inside a new cluster's namespaces.
pub fn reenter() -> Result<Command> {
    let mut command = Command::new(repository().join("e2e/with-cluster"));
    command
        .arg(std::env::current_exe()?)
        .env(INSIDE, "1")
        .env_remove("KUBECONFIG");
    Ok(command)
}

/// Only then is KUBECONFIG the test cluster's own.
pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some() && std::env::var_os("CLUSTER_DIR").is_some()
}

/// Arguments are split at spaces.
pub fn kubectl(arguments: &str) -> Result<String> {
    ensure!(is_inside(), "not in the test cluster");
    output(
        Command::new("kubectl")
            .args(["--namespace", "shop", "--request-timeout=60s"])
            .args(arguments.split(' '))
            .current_dir(repository()),
    )
}

pub fn helm(arguments: &str) -> Result<String> {
    ensure!(is_inside(), "not in the test cluster");
    output(
        Command::new("helm")
            .args(arguments.split(' '))
            .args(["--namespace", "tailrace-system"])
            .current_dir(repository()),
    )
}

pub fn apply(object: &Value) -> Result<()> {
    ensure!(is_inside(), "not in the test cluster");
    let mut command = Command::new("kubectl");
    let mut child = command
        .args(["--namespace", "shop", "apply", "-f", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    child
        .stdin
        .take()
        .context("no input")?
        .write_all(object.to_string().as_bytes())?;
    let outcome = child.wait_with_output()?;
    ensure!(
        outcome.status.success(),
        "{}",
        String::from_utf8_lossy(&outcome.stderr)
    );
    Ok(())
}

pub fn get(what: &str) -> Result<Value> {
    Ok(serde_json::from_str(&kubectl(&format!(
        "get {what} -o json"
    ))?)?)
}

pub fn patch(job: &str, spec: &Value) -> Result<()> {
    kubectl(&format!(
        "patch cdcjob {job} --type merge -p {}",
        json!({"spec": spec})
    ))
    .map(drop)
}

/// Fails for good if the job's status breaks the kstatus contract.
pub fn status(job: &str) -> Result<Value> {
    let job = get(&format!("cdcjob {job}"))?;
    let (status, generation) = (&job["status"], &job["metadata"]["generation"]);
    ensure!(
        status["observedGeneration"] == *generation,
        "the spec is not yet observed"
    );
    let conditions = status["conditions"].as_array().context("no conditions")?;
    let shape: Vec<_> = conditions
        .iter()
        // It says nothing of readiness.
        .filter(|condition| condition["type"] != "Verified")
        .map(|condition| format!("{}={}", condition["type"], condition["status"]).replace('"', ""))
        .collect();
    let allowed = [
        "Ready=True",
        "Ready=False Reconciling=True",
        "Ready=False Stalled=True",
    ]
    .contains(&shape.join(" ").as_str());
    let current = conditions
        .iter()
        .all(|condition| condition["observedGeneration"] == *generation);
    (allowed && current)
        .then(|| status.clone())
        .ok_or_else(|| crate::Fatal(format!("not kstatus: {status}")).into())
}

pub fn until_status(job: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
    let outcome = eventually(what, || {
        status(job).and_then(|status| {
            holds(&status)
                .then(|| status.clone())
                .context(status.to_string())
        })
    });
    outcome.with_context(logs)
}

pub fn until_streaming(job: &str, workers: u32) -> Result<Value> {
    until_status(job, &format!("{workers} workers to stream"), |status| {
        status["conditions"][0]["reason"] == "Streaming"
            && status["replicas"] == workers
            && status["lagSeconds"].as_u64().is_some_and(|lag| lag < 3)
    })
}

pub fn logs() -> String {
    let log = |namespace: &str| {
        kubectl(&format!(
            "logs -n {namespace} -l app.kubernetes.io/name --prefix --tail 12 --ignore-errors"
        ))
        .unwrap_or_default()
    };
    format!(
        "\n{}{}{}",
        log("shop"),
        log("tailrace-system"),
        kubectl("get pods").unwrap_or_default()
    )
}

/// The operator's pod that holds the Lease.
pub fn leader() -> Result<String> {
    let holder = kubectl(
        "get -n tailrace-system lease tailrace-operator -o jsonpath={.spec.holderIdentity}",
    )?;
    (!holder.is_empty())
        .then_some(holder)
        .context("no one leads")
}

/// A job like the one named `shop`.
pub fn sibling(name: &str, shop: &Value, patch: Value) -> Value {
    let mut job = json!({
        "apiVersion": "tailrace.dev/v1alpha1",
        "kind": "CdcJob",
        "metadata": {"name": name},
        "spec": shop["spec"],
    });
    crate::job::merge(&mut job["spec"], patch);
    job
}

/// The answer, headers and all. `pod` may begin with `-n NAMESPACE`.
pub fn ask(pod: &str, port: u16, request: &str) -> Result<String> {
    let address = get(&format!("pod {pod}"))?["status"]["podIP"]
        .as_str()
        .context("no address")?
        .to_owned();
    crate::process::ask((address, port), request)
}

/// The process of a pod. The cluster has a process namespace of its own, so no other can be found.
pub struct Worker(Pid);

impl Worker {
    pub fn find(pod: &str) -> Result<Self> {
        ensure!(is_inside(), "not in the test cluster");
        let named = |pid: &i32| {
            let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment
                .split(|&byte| byte == 0)
                .any(|entry| entry == format!("POD_NAME={pod}").as_bytes())
        };
        let mut pids = std::fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.find(named)
            .map(|pid| Self(Pid::from_raw(pid)))
            .with_context(|| format!("{pod} has no process"))
    }

    pub fn id(&self) -> u32 {
        self.0.as_raw().unsigned_abs()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(signal::kill(self.0, signal)?)
    }

    /// Drops every packet to and from the pod, or stops doing so.
    pub fn cut_off(&self, cut: bool) -> Result<()> {
        let chains = ["input", "output"].map(|hook| {
            format!(
                "add chain inet cut {hook} {{ type filter hook {hook} priority 0; policy drop; }}"
            )
        });
        let rules = if cut {
            format!("add table inet cut; {}", chains.join("; "))
        } else {
            "delete table inet cut".into()
        };
        output(Command::new("nsenter").args([
            "--net",
            "--target",
            &self.0.to_string(),
            "nft",
            &rules,
        ]))
        .map(drop)
    }
}

/// The servers that `manifests/examples/mysql-to-mysql.yaml` names, and the operator.
pub struct Shop {
    pub source: MySql,
    pub sink: MySql,
    pub bucket: Minio,
}

impl Shop {
    pub fn open() -> Result<Self> {
        Self::with_values("logLevel=info")
    }

    /// `values` are as `helm --set` takes them.
    pub fn with_values(values: &str) -> Result<Self> {
        ensure!(is_inside(), "not in the test cluster");
        let node = std::env::var("NODE_IP")?;
        output(
            Command::new("ctr")
                .args(["-n", "k8s.io", "images", "import"])
                .arg(image()),
        )?;
        for name in ["shop", "tailrace-system"] {
            let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
            kubectl(&format!("create namespace {name}"))?;
            kubectl(&format!(
                "patch namespace {name} -p {}",
                json!({"metadata": {"labels": labels}})
            ))?;
        }
        helm(&format!(
            "install tailrace charts/tailrace --wait --timeout 90s --set {values}"
        ))
        .with_context(logs)?;
        let (source, sink) = (
            MySql::start(Flavor::MySql84, &node, SOURCE_GRANTS, &GTIDS)?,
            MySql::start(Flavor::MySql84, &node, SINK_GRANTS, &[])?,
        );
        source.run("ALTER USER cdc IDENTIFIED BY 'sourcepassword'")?;
        sink.run("ALTER USER cdc IDENTIFIED BY 'sinkpassword'")?;
        create_shop(&source, "shop", ORDERS)?;
        let bucket = Minio::start(&node)?;
        for (name, port, own_port) in [
            ("mysql", 3306, source.port),
            ("warehouse", 3306, sink.port),
            ("minio", 9000, bucket.port),
        ] {
            apply(&json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": name},
                "spec": {"ports": [{"port": port}]},
            }))?;
            apply(&json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
                "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
                "endpoints": [{"addresses": [node]}], "ports": [{"name": "", "port": own_port}],
            }))?;
        }
        Ok(Self {
            source,
            sink,
            bucket,
        })
    }

    pub fn apply_example(&self) -> Result<()> {
        kubectl("apply -f manifests/examples/mysql-to-mysql.yaml").map(drop)
    }

    pub fn last_checkpoint(&self, job: &str) -> Result<Value> {
        self.bucket.last_checkpoint(&format!("cdc/shop/{job}"))
    }

    /// Waits for a checkpoint that has all that the running job has done so far.
    pub fn fresh_checkpoint(&self, job: &str) -> Result<Value> {
        let mut watch = Watch::default();
        eventually("a fresh checkpoint", || {
            watch.accept(self.last_checkpoint(job)?)
        })
        .with_context(logs)
    }

    pub fn converge(&self) -> Result<()> {
        let wanted = contents::read(&self.source, "shop")?;
        eventually("the sink to equal the source", || {
            contents::ensure_equal(&self.source, &wanted, &self.sink, "shop")
        })
        .with_context(logs)
    }
}

/// Has a pod other than [`WRITER`] coordinate, so that each can be lost alone. Returns that pod.
pub fn separate_coordinator(workers: u32) -> Result<String> {
    let mut status = until_streaming("shop", workers)?;
    if status["coordinator"] == WRITER {
        kubectl(&format!("delete pod {WRITER}"))?;
        until_status("shop", "another coordinator", |status| {
            status["coordinator"].is_string() && status["coordinator"] != WRITER
        })?;
        status = until_streaming("shop", workers)?;
    }
    let coordinator = status["coordinator"].as_str().context("no coordinator")?;
    Ok(coordinator.into())
}
