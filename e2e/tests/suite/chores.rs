//! What the operator does unasked, on a real cluster: it renews certificates, and takes the pods
//! from a job that is complete.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tailrace_e2e::{
    cluster::{
        self, ORDERS, Shop, WRITER, apply, get, kubectl, patch, sibling, until_status,
        until_streaming,
    },
    eventually,
    workload::Writes,
};

use crate::day_two::{operator_metric, until_event};

pub fn scenario() -> Result<()> {
    let shop =
        Shop::with_values("replicas=1,certificates.lifetime=50s,certificates.mountDelay=5s")?;
    shop.source.run(
        "CREATE DATABASE small; CREATE TABLE small.t (id INT PRIMARY KEY); INSERT INTO small.t \
         VALUES (1), (2)",
    )?;
    let writes = Writes::start(&shop.source, "shop", ORDERS, None)?;
    shop.apply_example()?;
    patch(
        "shop",
        &json!({"workers": 2, "checkpoint": {"interval": "1s"}}),
    )?;
    until_streaming("shop", 2)?;
    let before = lives_and_epoch(&shop)?;
    let first = an_accepted_certificate()?;

    let once = json!({
        "source": {"tables": ["small.*"], "startup": {"mode": "SnapshotOnly"}},
        "routes": null,
        "workers": 1,
        "deletionPolicy": "Delete",
    });
    apply(&sibling("once", &get("cdcjob shop")?, once))?;
    let completed = until_at_rest()?;
    ensure!(completed["position"].is_string(), "{completed}");
    ensure!(shop.sink.value("SELECT COUNT(*) FROM small.t")? == "2");

    let second = until_renewed(&first)?;
    until_refused(&first)?;
    // From the very start of a certificate's use, so that it outlasts the operator's absence.
    until_renewed(&certificate()?)?;
    a_restart_leaves_a_completed_job_alone()?;
    until_refused(&second)?;
    // This takes a report, and so a handshake between the new operator and the old pods.
    patch("shop", &json!({"deletionPolicy": "Delete"}))?;
    until_streaming("shop", 2)?;
    let after = lives_and_epoch(&shop)?;
    ensure!(after == before, "{before:?} became {after:?}");

    kubectl(&format!("delete secret {}", secret_name("shop", "certs")?))?;
    kubectl("scale cdcjob shop --replicas=3")?;
    an_operation_brings_the_pods_back()?;
    until_streaming("shop", 3)?;
    deletion_cleans_up(&shop)?;
    writes.stop()?;
    shop.converge()
}

fn lives_and_epoch(shop: &Shop) -> Result<(String, u64)> {
    let lives = kubectl(
        "get pods -l app.kubernetes.io/instance=shop-tailrace -o \
         jsonpath={.items[*].status.containerStatuses[*].containerID}",
    )?;
    let epoch = shop.fresh_checkpoint("shop")?["header"]["epoch"].as_u64();
    Ok((lives, epoch.context("no epoch")?))
}

fn secret_name(job: &str, kind: &str) -> Result<String> {
    let uid = kubectl(&format!("get cdcjob {job} -o jsonpath={{.metadata.uid}}"))?;
    Ok(format!("{job}-tailrace-{kind}-{uid:.8}"))
}

/// The certificate that the job `shop` shows, followed by its key.
fn certificate() -> Result<Vec<u8>> {
    let secret = get(&format!("secret {}", secret_name("shop", "certs")?))?;
    let mut pem = Vec::new();
    for file in ["tls.crt", "tls.key"] {
        pem.extend(BASE64_STANDARD.decode(secret["data"][file].as_str().context(file)?)?);
    }
    Ok(pem)
}

fn an_accepted_certificate() -> Result<Vec<u8>> {
    eventually("the job's certificate to be accepted", || {
        let pem = certificate()?;
        ensure!(is_accepted(&pem)?, "it is refused");
        Ok(pem)
    })
}

fn until_renewed(old: &[u8]) -> Result<Vec<u8>> {
    eventually("a renewal", || {
        ensure!(certificate()? != old, "not yet");
        Ok(())
    })
    .with_context(cluster::logs)?;
    an_accepted_certificate()
}

fn until_refused(pem: &[u8]) -> Result<()> {
    eventually("an old certificate to be refused", || {
        ensure!(!is_accepted(pem)?, "it is accepted");
        Ok(())
    })
}

/// Under TLS 1.2 a client hears of a refusal within the handshake.
fn is_accepted(pem: &[u8]) -> Result<bool> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(file.path(), pem)?;
    let address = kubectl(&format!("get pod {WRITER} -o jsonpath={{.status.podIP}}"))?;
    let handshake = Command::new("openssl")
        .args(["s_client", "-tls1_2", "-alpn", "h2", "-connect"])
        .arg(format!("{address}:7400"))
        .arg("-cert")
        .arg(file.path())
        .stdin(Stdio::null())
        .output()?;
    let said = String::from_utf8_lossy(&handshake.stderr);
    let is_refused = said.contains("alert");
    ensure!(is_refused || handshake.status.success(), "{said}");
    Ok(!is_refused)
}

/// Returns the status of the job `once`, when it is complete and has no pods.
fn until_at_rest() -> Result<Value> {
    let status = until_status("once", "completion", |status| {
        status["conditions"][0]["reason"] == "Completed" && status["coordinator"].is_null()
    })?;
    ensure!(
        status["phase"] == "Completed" && status["replicas"] == 0,
        "{status}"
    );
    eventually("its pods to go", || {
        let pods = kubectl("get pods -l app.kubernetes.io/instance=once-tailrace -o name")?;
        ensure!(pods.is_empty(), "{pods}");
        Ok(())
    })?;
    Ok(status)
}

/// All that it does is delete the Secret that an earlier release would have left.
fn a_restart_leaves_a_completed_job_alone() -> Result<()> {
    let versions = || {
        let job = kubectl("get cdcjob once -o jsonpath={.metadata.resourceVersion}")?;
        let set = kubectl("get statefulset once-tailrace -o jsonpath={.metadata.generation}")?;
        anyhow::Ok((job, set))
    };
    let before = versions()?;
    let immutable = secret_name("once", "tls")?;
    apply(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": immutable},
        "immutable": true,
        "stringData": {"ca.crt": "a", "tls.crt": "b", "tls.key": "c"},
    }))?;
    kubectl("delete -n tailrace-system pods --all")?;
    eventually("the new operator to have been over the jobs", || {
        let left = kubectl(&format!(
            "get secret {immutable} --ignore-not-found -o name"
        ))?;
        ensure!(left.is_empty(), "{left}");
        ensure!(operator_metric("tailrace_operator_reconciles_total")? > 6.0);
        Ok(())
    })
    .with_context(cluster::logs)?;
    ensure!(versions()? == before, "{}", cluster::status("once")?);
    Ok(())
}

fn an_operation_brings_the_pods_back() -> Result<()> {
    let audit = json!({"name": "audit", "verify": ["small.*"]});
    patch("once", &json!({"operations": [audit]}))?;
    let status = until_status("once", "completion", |status| {
        status["phase"] == "Completed"
    })?;
    ensure!(status["operations"][0]["state"] == "Succeeded", "{status}");
    let at_rest = until_at_rest()?;
    ensure!(at_rest["operations"] == status["operations"], "{at_rest}");
    Ok(())
}

/// In the foreground, where the garbage collector first takes the objects that a pod needs.
fn deletion_cleans_up(shop: &Shop) -> Result<()> {
    let manifests = shop.bucket.bucket().join("cdc/shop/once/manifests");
    let count = |folder: &Path| folder.read_dir().map_or(0, Iterator::count);
    ensure!(count(&manifests) > 0);
    kubectl("delete cdcjob once --cascade=foreground --timeout=2m")?;
    ensure!(count(&manifests) == 0, "{}", cluster::logs());
    until_event("CleanedUp", "removed")
}
