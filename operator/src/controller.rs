//! The loop over the jobs: for each, settle its finalizer, run a pass, and write its status.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Client, Resource, ResourceExt,
    runtime::{
        Controller,
        controller::{self, Action},
        reflector::ObjectRef,
        watcher,
    },
};
use tailrace_crds::CdcJob;
use tokio::time::timeout;

use crate::{
    api_server::{self, plain},
    context::Context,
    deletion::{self, FINALIZER},
    events,
    guarded::Guarded,
    memory::Memory,
    metrics::Metrics,
    objects::Settings,
    pass,
    status::{self, Observation},
};

const POLL: Duration = Duration::from_millis(500);
const POLL_AFTER_ERROR: Duration = Duration::from_secs(2);
const POLL_OBSTRUCTED: Duration = Duration::from_secs(5);
const POLL_AT_REST: Duration = Duration::from_secs(60);
const FIGURES_EVERY: Duration = Duration::from_secs(5);
const PASS_WITHIN: Duration = Duration::from_secs(30);
const PASSES_AT_ONCE: u16 = 32;

pub async fn run(
    client: Client,
    namespace: Option<String>,
    settings: Settings,
    metrics: Arc<Metrics>,
) -> anyhow::Result<()> {
    let scope = namespace.as_deref();
    let controller = Controller::new(
        api_server::scoped::<Guarded>(&client, scope),
        watcher::Config::default().page_size(50),
    );
    let controller =
        controller.with_config(controller::Config::default().concurrency(PASSES_AT_ONCE));
    metrics.observe(controller.store());
    let context = Context::watch(client, scope, settings, metrics, controller.store()).await?;
    tracing::info!("watching CdcJobs in {}", scope.unwrap_or("every namespace"));
    let mut outcomes = pin!(controller.run(reconcile, retry, Arc::new(context)));
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(_) | Err(controller::Error::ObjectNotFound(_)) => {}
            Err(controller::Error::ReconcilerFailed(error, job)) => {
                tracing::warn!("{job}: {}", plain(&error))
            }
            Err(error) => tracing::warn!("{:#}", anyhow::Error::from(error)),
        }
    }
    Ok(())
}

fn retry(_: Arc<Guarded>, _: &kube::Error, context: Arc<Context>) -> Action {
    context.metrics.errors.inc();
    Action::requeue(POLL_AFTER_ERROR)
}

async fn reconcile(guarded: Arc<Guarded>, context: Arc<Context>) -> Result<Action, kube::Error> {
    context.metrics.passes.inc();
    let deleting = guarded.meta().deletion_timestamp.is_some();
    let has_finalizer = guarded
        .finalizers()
        .iter()
        .any(|finalizer| finalizer == FINALIZER);
    if deleting && !has_finalizer {
        return Ok(Action::await_change());
    }
    let wants_finalizer = match &guarded.0 {
        Ok(job) => deletion::erases(job),
        // A job that cannot be read cannot be cleaned up, so it must not keep its deletion waiting.
        Err(_) => has_finalizer && !deleting,
    };
    if has_finalizer != wants_finalizer {
        context.set_finalizer(&guarded, wants_finalizer).await?;
        return Ok(Action::requeue(POLL));
    }
    let job = match &guarded.0 {
        Ok(job) => job,
        Err(invalid) => {
            let status = status::unreadable(invalid);
            context.patch_status(&guarded, &status).await?;
            return Ok(Action::await_change());
        }
    };

    let mut memory = context.memories.take(&guarded);
    let mut seen = Observation::default();
    let passed = timeout(
        PASS_WITHIN,
        pass::run(&context, job, &mut memory, &mut seen),
    )
    .await;
    if let Err(error) = passed.map_err(anyhow::Error::from).flatten() {
        context.metrics.errors.inc();
        seen.obstacle = Some(status::of_error(job, &error));
    }
    let conclusion = conclude(&context, &guarded, job, &mut memory, &seen);
    let concluded = timeout(PASS_WITHIN, conclusion).await;
    context.memories.put_back(&guarded, memory);
    match concluded {
        Ok(Ok(())) => Ok(Action::requeue(next_pass_in(job, &seen))),
        Ok(Err(error)) => Err(error),
        Err(_timed_out) => Ok(Action::requeue(POLL)),
    }
}

/// Lets a deleted job go once there is no reason to keep it, and otherwise writes the status.
async fn conclude(
    context: &Context,
    guarded: &Guarded,
    job: &CdcJob,
    memory: &mut Memory,
    seen: &Observation,
) -> Result<(), kube::Error> {
    if job.metadata.deletion_timestamp.is_some() {
        let since = *memory.deleting_since.get_or_insert_with(Instant::now);
        if let Some(event) = deletion::ending(seen, since.elapsed()) {
            let note = event.note.as_deref().unwrap_or_default();
            tracing::info!("{}: {note}", ObjectRef::from_obj(job));
            context.publish(job, &event).await;
            return context.set_finalizer(guarded, false).await;
        }
    }
    write_status(context, guarded, job, memory, seen).await
}

/// News is written at once, and figures that move all the time only now and then.
async fn write_status(
    context: &Context,
    guarded: &Guarded,
    job: &CdcJob,
    memory: &mut Memory,
    seen: &Observation,
) -> Result<(), kube::Error> {
    let (last, figures_due) = match &memory.status {
        Some((status, written)) => (status.clone(), written.elapsed() >= FIGURES_EVERY),
        None => (job.status.clone().unwrap_or_default(), true),
    };
    let next = status::compute(job, seen, &last, Time(Timestamp::now()));
    let worth_writing = status::is_news(&next, &last) || (figures_due && next != last);
    if !worth_writing {
        return Ok(());
    }
    context.patch_status(guarded, &next).await?;
    let failing = seen
        .report
        .as_ref()
        .is_some_and(|report| report.problem.is_some());
    for event in events::between(&last, &next, failing) {
        context.publish(job, &event).await;
    }
    memory.status = Some((next, Instant::now()));
    Ok(())
}

fn next_pass_in(job: &CdcJob, seen: &Observation) -> Duration {
    if seen.pods > 0 || job.metadata.deletion_timestamp.is_some() {
        POLL
    } else if seen.obstacle.is_some() {
        POLL_OBSTRUCTED
    } else if job.spec.suspend || seen.completed {
        POLL_AT_REST
    } else {
        POLL
    }
}
