//! A pod for one command: a comparison, or any on a job that has no pod, as when it is suspended.
//!
//! It is made from the workers' template, so it has their image, Secrets, identity and network. It is
//! no worker: it has no certificate, and no selector of the job matches it.

use std::time::Duration;

use serde_json::{Value, json};
use tailrace_core::fault::Result;
use tailrace_crds::{
    CdcJob,
    pods::{CONFIG_VOLUME, CONTAINER, INSTANCE_LABEL, PROGRAM, TLS_VOLUME, UID_ANNOTATION},
};
use tokio::time::{Instant, sleep};

use super::{
    job::Found,
    kubectl::{Kubectl, failed},
};

const RUNNING_WITHIN: Duration = Duration::from_secs(180);
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Returns its name.
pub async fn create(kubectl: &Kubectl, found: &Found) -> Result<String> {
    let not_begun = || {
        let (title, why) = (found.title(), found.explanation());
        failed(format!("{title} has no pods to ask yet: {why}"))
    };
    let selector = found.status.selector.as_ref().ok_or_else(not_begun)?;
    let selector = format!("--selector={selector}");
    let sets = kubectl
        .json(&["get", "statefulsets", &selector], "")
        .await?;
    let set = sets["items"].get(0).ok_or_else(not_begun)?;
    let pod = manifest(&found.resource, set).to_string();
    let created = kubectl.json(&["create", "--filename=-"], &pod).await?;
    let name = created["metadata"]["name"].as_str().unwrap_or_default();
    tracing::info!("starting the pod {name} for this command");
    Ok(name.to_owned())
}

fn manifest(job: &CdcJob, set: &Value) -> Value {
    let template = &set["spec"]["template"];
    let mut spec = template["spec"].clone();
    spec["restartPolicy"] = json!("Never");
    remove_workers_volumes(&mut spec["volumes"]);
    for container in spec["containers"].as_array_mut().into_iter().flatten() {
        remove_workers_volumes(&mut container["volumeMounts"]);
        if container["name"] == CONTAINER {
            container["command"] = json!([PROGRAM, "idle"]);
            for field in [
                "args",
                "ports",
                "readinessProbe",
                "livenessProbe",
                "startupProbe",
            ] {
                remove(container, field);
            }
        }
    }
    let mut metadata = template["metadata"].clone();
    remove(&mut metadata["labels"], INSTANCE_LABEL);
    remove(&mut metadata["annotations"], UID_ANNOTATION);
    let set_name = set["metadata"]["name"].as_str().unwrap_or_default();
    metadata["generateName"] = json!(format!("{set_name}-command-"));
    metadata["ownerReferences"] = json!([{
        "apiVersion": "tailrace.dev/v1alpha1",
        "kind": "CdcJob",
        "name": job.metadata.name,
        "uid": job.metadata.uid,
    }]);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

fn remove(object: &mut Value, field: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(field);
    }
}

fn remove_workers_volumes(list: &mut Value) {
    if let Some(entries) = list.as_array_mut() {
        entries.retain(|entry| entry["name"] != TLS_VOLUME && entry["name"] != CONFIG_VOLUME);
    }
}

pub async fn await_running(kubectl: &Kubectl, name: &str) -> Result<()> {
    let deadline = Instant::now() + RUNNING_WITHIN;
    loop {
        let pod = kubectl.json(&["get", "pod", name], "").await?;
        let mut containers = pod["status"]["containerStatuses"]
            .as_array()
            .into_iter()
            .flatten();
        let own = containers.find(|container| container["name"] == CONTAINER);
        let state = own.map_or(&Value::Null, |container| &container["state"]);
        if state["running"].is_object() {
            return Ok(());
        }
        let has_ended = state["terminated"].is_object() || pod["status"]["phase"] == "Failed";
        if has_ended || Instant::now() > deadline {
            return Err(failed(format!(
                "the pod {name} did not start; `kubectl events --for pod/{name}` says why"
            )));
        }
        sleep(LOOK_EVERY).await;
    }
}

pub async fn delete(kubectl: &Kubectl, name: &str) {
    let arguments = ["delete", "pod", name, "--wait=false", "--ignore-not-found"];
    if let Err(fault) = kubectl.run(&arguments, "").await {
        tracing::warn!("the pod {name} is left, and ends by itself: {fault}");
    }
}
