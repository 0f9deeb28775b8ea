//! What the passes of one controller share, and their writes to a CdcJob itself.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ConfigMap, Pod, Service},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        events::{Event, Recorder},
        reflector::Store,
    },
};
use serde_json::json;
use tailrace_crds::{CdcJob, status::CdcJobStatus};

use crate::{
    api_server::{self, plain},
    deletion::FINALIZER,
    guarded::Guarded,
    memory::Memories,
    metrics::Metrics,
    objects::Settings,
    owned::{MANAGER, Object, Owned},
    tls_secret::TlsSecret,
};

/// The client, the caches and the memories of one controller.
pub struct Context {
    client: Client,
    recorder: Recorder,
    pub settings: Settings,
    pub metrics: Arc<Metrics>,
    pub memories: Memories,
    pub pods: Owned<Pod>,
    pub sets: Owned<StatefulSet>,
    pub maps: Owned<ConfigMap>,
    pub services: Owned<Service>,
    pub budgets: Owned<PodDisruptionBudget>,
    pub policies: Option<Owned<NetworkPolicy>>,
}

impl Context {
    /// Starts to watch the objects that jobs own, and returns once the caches are full.
    pub async fn watch(
        client: Client,
        scope: Option<&str>,
        settings: Settings,
        metrics: Arc<Metrics>,
        jobs: Store<Guarded>,
    ) -> anyhow::Result<Self> {
        let trim_pod = |pod: &mut Pod| pod.spec = None;
        let trim_set = |set: &mut StatefulSet| {
            if let Some(spec) = &mut set.spec {
                spec.template = Default::default();
            }
        };
        let trim_service = |service: &mut Service| service.spec = None;
        let trim_policy = |policy: &mut NetworkPolicy| policy.spec = None;
        Ok(Self {
            pods: Owned::watch(&client, scope, &metrics, trim_pod).await?,
            sets: Owned::watch(&client, scope, &metrics, trim_set).await?,
            maps: Owned::watch(&client, scope, &metrics, |_| {}).await?,
            services: Owned::watch(&client, scope, &metrics, trim_service).await?,
            budgets: Owned::watch(&client, scope, &metrics, |_| {}).await?,
            policies: if settings.network_policies {
                Some(Owned::watch(&client, scope, &metrics, trim_policy).await?)
            } else {
                None
            },
            recorder: Recorder::new(client.clone(), MANAGER.into()),
            memories: Memories::new(jobs),
            client,
            settings,
            metrics,
        })
    }

    /// The objects of one kind in the job's namespace.
    pub fn api<K: Object>(&self, job: &impl ResourceExt) -> Api<K> {
        api_server::scoped(&self.client, job.namespace().as_deref())
    }

    pub fn tls_secret<'a>(&'a self, job: &'a CdcJob) -> TlsSecret<'a> {
        TlsSecret::new(job, &self.client, self.settings.certificates, &self.metrics)
    }

    pub async fn set_finalizer(&self, job: &Guarded, wanted: bool) -> Result<(), kube::Error> {
        let mut finalizers = job.finalizers().to_vec();
        finalizers.retain(|finalizer| finalizer != FINALIZER);
        if wanted {
            finalizers.push(FINALIZER.to_owned());
        }
        let patch = json!({
            "metadata": {"finalizers": finalizers, "resourceVersion": job.resource_version()},
        });
        self.metrics.wrote("CdcJob");
        self.api::<Guarded>(job)
            .patch(
                &job.name_any(),
                &PatchParams::default(),
                &Patch::Merge(patch),
            )
            .await?;
        Ok(())
    }

    pub async fn patch_status(
        &self,
        job: &Guarded,
        status: &CdcJobStatus,
    ) -> Result<(), kube::Error> {
        let patch = json!({
            "apiVersion": CdcJob::api_version(&()),
            "kind": CdcJob::kind(&()),
            "metadata": {"name": job.name_any(), "uid": job.uid()},
            "status": status,
        });
        self.metrics.wrote("status");
        let parameters = PatchParams::apply(MANAGER).force();
        self.api::<Guarded>(job)
            .patch_status(&job.name_any(), &parameters, &Patch::Apply(patch))
            .await?;
        Ok(())
    }

    pub async fn publish(&self, job: &CdcJob, event: &Event) {
        self.metrics.wrote("Event");
        if let Err(error) = self.recorder.publish(event, &job.object_ref(&())).await {
            tracing::warn!("cannot record an event: {}", plain(&error));
        }
    }
}
