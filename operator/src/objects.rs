//! The objects that a job consists of, as a pure function of the job.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tailrace_crds::{
    CdcJob,
    assignment::{ASSIGNMENT_FILE, Assignment, HEALTH_PORT, PEER_PORT, SECRETS_FOLDER, TLS_FOLDER},
    pods::{CONFIG_VOLUME, CONTAINER, INSTANCE_LABEL, PROGRAM, TLS_VOLUME, UID_ANNOTATION},
    spec::SecretKeyRef,
};

use crate::{renewal::Policy, template};

pub const MANAGED: &str = "app.kubernetes.io/managed-by=tailrace-operator";
/// On pods, to tell them from those that mount the immutable Secret of an earlier release.
pub const TLS_ANNOTATION: &str = "tailrace.dev/tls-secret";
pub const ASSIGNMENT_KEY: &str = "assignment.json";

/// The operator's flags that shape the objects of its jobs.
#[derive(clap::Args, Clone)]
pub struct Settings {
    /// The image of the worker pods.
    #[arg(long = "worker-image", value_name = "IMAGE")]
    pub image: String,
    #[arg(
        long = "worker-image-pull-policy",
        value_name = "POLICY",
        default_value = "IfNotPresent"
    )]
    pub pull_policy: String,
    /// For the operator and its workers: error, warn, info, debug or trace.
    #[arg(long, env = "RUST_LOG", default_value = "info")]
    pub log_level: String,
    /// For the operator and its workers.
    #[arg(
        long,
        env = "TAILRACE_LOG_FORMAT",
        default_value = "text",
        value_parser = ["text", "json"]
    )]
    pub log_format: String,
    /// Give each job a NetworkPolicy that keeps other pods from its workers.
    #[arg(long)]
    pub network_policies: bool,
    /// The operator's own namespace.
    #[arg(long, env = "POD_NAMESPACE", default_value = "default")]
    pub namespace: String,
    #[command(flatten)]
    pub certificates: Policy,
}

/// The name of the job's objects. A Service's name is a short label that begins with a letter, and
/// a job's need not be.
pub fn name(job: &CdcJob) -> String {
    let name = job.name_any();
    if name.len() <= 40 && name.starts_with(|c: char| c.is_ascii_lowercase()) && !name.contains('.')
    {
        return format!("{name}-tailrace");
    }
    // FNV-1a, as the name must be the same in every release.
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    format!("tailrace-{:.30}-{hash:08x}", name.replace('.', "-"))
}

pub fn tls_secret_name(job: &CdcJob) -> String {
    format!("{}-certs-{:.8}", name(job), job.uid().unwrap_or_default())
}

/// Where an earlier release kept a certificate with no expiry.
pub fn immutable_secret_name(job: &CdcJob) -> String {
    format!("{}-tls-{:.8}", name(job), job.uid().unwrap_or_default())
}

fn selector_labels(job: &CdcJob) -> BTreeMap<&'static str, String> {
    [
        ("app.kubernetes.io/name", "tailrace-worker".into()),
        (INSTANCE_LABEL, name(job)),
    ]
    .into()
}

pub fn selector(job: &CdcJob) -> String {
    selector_labels(job)
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect::<Vec<_>>()
        .join(",")
}

fn labels(job: &CdcJob) -> BTreeMap<&'static str, String> {
    let mut labels = selector_labels(job);
    if let Some((key, value)) = MANAGED.split_once('=') {
        labels.insert(key, value.into());
    }
    labels
}

pub fn metadata(job: &CdcJob, name: String) -> Value {
    let owner = json!({
        "apiVersion": CdcJob::api_version(&()),
        "kind": CdcJob::kind(&()),
        "name": job.name_any(),
        "uid": job.uid(),
        "controller": true,
    });
    json!({
        "name": name,
        "namespace": job.namespace(),
        "labels": labels(job),
        "ownerReferences": [owner],
    })
}

pub fn service(job: &CdcJob) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(job, name(job)),
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "selector": selector_labels(job),
            "ports": [{"name": "peers", "port": PEER_PORT}, {"name": "http", "port": HEALTH_PORT}],
        },
    })
}

pub fn disruption_budget(job: &CdcJob) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": metadata(job, name(job)),
        "spec": {
            "maxUnavailable": 1,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
            "selector": {"matchLabels": selector_labels(job)},
        },
    })
}

/// Health and metrics stay open to all, and the workers may reach anything.
pub fn network_policy(job: &CdcJob, settings: &Settings) -> Value {
    let own = json!({"matchLabels": selector_labels(job)});
    let operator = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": settings.namespace}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "tailrace-operator"}},
    });
    let ingress = json!([
        {"ports": [{"port": PEER_PORT}], "from": [{"podSelector": own}, operator]},
        {"ports": [{"port": HEALTH_PORT}]},
    ]);
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata(job, name(job)),
        "spec": {"podSelector": own, "policyTypes": ["Ingress"], "ingress": ingress},
    })
}

/// The job as its workers are to know it.
pub fn essence(job: &CdcJob) -> CdcJob {
    let mut essence = CdcJob::new(&job.name_any(), job.spec.clone());
    essence.metadata.namespace = job.namespace();
    essence.metadata.uid = job.uid();
    essence.metadata.generation = job.metadata.generation;
    essence
}

pub fn config_map(assignment: &Assignment) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(&assignment.job, name(&assignment.job)),
        "data": {ASSIGNMENT_KEY: serde_json::to_string_pretty(assignment).unwrap_or_default()},
    })
}

/// The pod's template leaves out the spec, so an edit restarts nothing unless it names another
/// Secret.
pub fn stateful_set(job: &CdcJob, settings: &Settings, replicas: i32) -> Value {
    let mut pod = json!({"spec": pod_spec(job, settings)});
    if let Some(patch) = &job.spec.pod_template {
        template::merge(&mut pod, patch);
    }
    let annotations = json!({UID_ANNOTATION: job.uid(), TLS_ANNOTATION: tls_secret_name(job)});
    // Last, as the operator finds the pods by these.
    template::merge(
        &mut pod,
        &json!({"metadata": {"labels": labels(job), "annotations": annotations}}),
    );
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": metadata(job, name(job)),
        "spec": {
            "replicas": replicas,
            "serviceName": name(job),
            "podManagementPolicy": "Parallel",
            "minReadySeconds": 2,
            "selector": {"matchLabels": selector_labels(job)},
            "template": pod,
        },
    })
}

fn pod_spec(job: &CdcJob, settings: &Settings) -> Value {
    json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 40,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [{
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": selector_labels(job)},
        }],
        "containers": [container(settings)],
        "volumes": [
            {"name": CONFIG_VOLUME, "configMap": {"name": name(job)}},
            {"name": TLS_VOLUME, "secret": {"secretName": tls_secret_name(job)}},
            {"name": "secrets", "projected": {"sources": secret_sources(job)}},
            {"name": "spool", "emptyDir": {}},
        ],
    })
}

/// Projects each key that the spec refers to, and no other, as `<secret name>/<key>`.
fn secret_sources(job: &CdcJob) -> Vec<Value> {
    let values = job.spec.secret_values();
    let references: BTreeSet<_> = values
        .iter()
        .filter_map(|(_, value)| value.secret_key_ref.as_ref())
        .collect();
    let mut sources = Vec::new();
    for SecretKeyRef { name, key } in references {
        let item = json!({"key": key, "path": format!("{name}/{key}")});
        sources.push(json!({"secret": {"name": name, "items": [item]}}));
    }
    sources
}

fn container(settings: &Settings) -> Value {
    let config_folder = ASSIGNMENT_FILE
        .trim_end_matches(ASSIGNMENT_KEY)
        .trim_end_matches('/');
    json!({
        "name": CONTAINER,
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "command": [PROGRAM, "worker"],
        "env": [
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "RUST_LOG", "value": settings.log_level},
            {"name": "TAILRACE_LOG_FORMAT", "value": settings.log_format},
        ],
        "ports": [
            {"name": "peers", "containerPort": PEER_PORT},
            {"name": "http", "containerPort": HEALTH_PORT},
        ],
        "readinessProbe": probe(2, 3),
        "livenessProbe": probe(10, 6),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [
            {"name": CONFIG_VOLUME, "mountPath": config_folder, "readOnly": true},
            {"name": TLS_VOLUME, "mountPath": TLS_FOLDER, "readOnly": true},
            {"name": "secrets", "mountPath": SECRETS_FOLDER, "readOnly": true},
            {"name": "spool", "mountPath": "/tmp", "readOnly": false},
        ],
    })
}

fn probe(period_seconds: u32, failures: u32) -> Value {
    json!({
        "httpGet": {"path": "/healthz", "port": "http"},
        "periodSeconds": period_seconds,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn job(name: &str) -> CdcJob {
        let mut manifests = tailrace_crds::manifest::Manifests::default();
        manifests
            .add_file("example", include_bytes!("../fixtures/mysql-to-mysql.yaml"))
            .unwrap();
        let mut job = manifests.jobs.remove(0).1;
        job.metadata.name = Some(name.into());
        job.metadata.uid = Some("0123456789".into());
        job.metadata.generation = Some(2);
        job
    }

    #[test]
    fn any_job_name_gives_a_valid_and_distinct_service_name() {
        let long = "a".repeat(252);
        let names: BTreeSet<_> = ["shop", "1st", "a.b", "a-b", &long, &format!("{long}b")]
            .map(|text| name(&job(text)))
            .into();
        assert_eq!(names.len(), 6);
        for name in names {
            assert!(
                name.len() <= 52
                    && name.starts_with(|c: char| c.is_ascii_lowercase())
                    && !name.contains('.'),
                "{name}"
            );
        }
    }

    #[test]
    fn edits_and_scaling_leave_the_pods_alone() {
        let image =
            <crate::Arguments as clap::Parser>::parse_from(["operator", "--worker-image=image"])
                .settings;
        let (before, mut after) = (job("shop"), job("shop"));
        after.spec.source.tables.push("other.*".into());
        after.spec.workers = 5;
        after.metadata.generation = Some(3);
        assert_eq!(
            stateful_set(&before, &image, 1)["spec"]["template"],
            stateful_set(&after, &image, 5)["spec"]["template"]
        );
    }
}
