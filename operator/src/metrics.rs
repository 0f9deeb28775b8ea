//! The operator's Prometheus metrics. Those of jobs are read from their status, so they outlast
//! their pods.

use std::sync::{Mutex, PoisonError};

use kube::{ResourceExt, runtime::reflector::Store};
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::guarded::Guarded;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

/// The operator's own counters, and the caches from which each job's gauges are read.
#[derive(Default)]
pub struct Metrics {
    pub leader: Gauge,
    pub passes: Counter,
    pub errors: Counter,
    writes: Family<Labels, Counter>,
    jobs: Mutex<Vec<Store<Guarded>>>,
}

impl Metrics {
    pub fn observe(&self, jobs: Store<Guarded>) {
        self.jobs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(jobs);
    }

    pub fn wrote(&self, kind: &str) {
        self.writes
            .get_or_create(&vec![("kind", kind.into())])
            .inc();
    }

    pub fn render(&self) -> String {
        let ready = Family::<Labels, Gauge>::default();
        let stalled = Family::<Labels, Gauge>::default();
        let phase = Family::<Labels, Gauge>::default();
        let health = Family::<Labels, Gauge>::default();
        let stores = self.jobs.lock().unwrap_or_else(PoisonError::into_inner);
        for job in stores.iter().flat_map(Store::state) {
            let mut labels = vec![
                ("job_namespace", job.namespace().unwrap_or_default()),
                ("job_name", job.name_any()),
            ];
            let status = job
                .0
                .as_ref()
                .ok()
                .and_then(|job| job.status.clone())
                .unwrap_or_default();
            let holds = |kind| {
                status
                    .conditions
                    .iter()
                    .any(|condition| condition.type_ == kind && condition.status == "True")
            };
            ready.get_or_create(&labels).set(holds("Ready").into());
            stalled
                .get_or_create(&labels)
                .set((holds("Stalled") || job.0.is_err()).into());
            if let Some(word) = status.health {
                let mut labels = labels.clone();
                labels.push(("health", format!("{word:?}")));
                health.get_or_create(&labels).set(1);
            }
            labels.push(("phase", format!("{:?}", status.phase)));
            phase.get_or_create(&labels).set(1);
        }
        let mut registry = Registry::with_prefix("tailrace");
        registry.register(
            "job_ready",
            "Whether the job does what its spec asks",
            ready,
        );
        registry.register("job_stalled", "Whether the job needs a person", stalled);
        registry.register("job_phase", "1 for the job's phase", phase);
        registry.register("job_health", "1 for the job's health", health);
        registry.register(
            "operator_leader",
            "Whether this replica is the one that acts",
            self.leader.clone(),
        );
        registry.register(
            "operator_reconciles",
            "Passes over a job",
            self.passes.clone(),
        );
        registry.register(
            "operator_reconcile_errors",
            "Passes that failed",
            self.errors.clone(),
        );
        registry.register(
            "operator_writes",
            "Writes to the API server",
            self.writes.clone(),
        );
        let mut page = String::new();
        let _ = text::encode(&mut page, &registry);
        page
    }
}
