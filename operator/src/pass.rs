//! One pass over one job: check the spec, ask the pods, decide the members, apply the objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{ResourceExt, runtime::reflector::ObjectRef};
use tailrace_crds::{
    CdcJob, Invalid,
    assignment::{Assignment, Problem},
    pods::UID_ANNOTATION,
    reason::Reason,
    spec::SecretKeyRef,
    status::Phase,
};
use tokio::sync::Mutex;

use crate::{
    authority::Keyring,
    completion,
    context::Context,
    deletion, membership,
    memory::Memory,
    objects,
    owned::Applied,
    renewal::Holders,
    status::{self, Observation},
    workers::Workers,
};

/// How long the pods of a suspended job get to finish with the sink.
const SUSPEND_WITHIN: Duration = Duration::from_secs(60);

/// What it finds goes into `seen` at once, so that the status has it even if the pass then fails.
pub async fn run(
    context: &Context,
    job: &CdcJob,
    memory: &mut Memory,
    seen: &mut Observation,
) -> anyhow::Result<()> {
    let last = match memory.assignment.as_deref() {
        Some(assignment) => Some(assignment.clone()),
        None => stored_assignment(context, job),
    };
    seen.completed = last
        .as_ref()
        .is_some_and(|last| completion::holds(last, job));
    // A job that is complete no longer needs its passwords.
    if memory.checked != job.metadata.generation && !seen.completed {
        seen.obstacle = find_obstacle(context, job, memory).await?;
        memory.checked = match seen.obstacle {
            Some(_) => None,
            None => job.metadata.generation,
        };
    }
    let Some(mut assignment) = bring_up_to_date(last, job, seen.obstacle.is_some()) else {
        return Ok(());
    };
    seen.completed = assignment.completed;

    let pods = pods_of(context, job);
    seen.pods = pods.len();
    seen.pod_trouble = pods.iter().find_map(|pod| status::pod_trouble(pod));
    let set = context.sets.of(&assignment.job);
    let running = set
        .and_then(|set| set.spec.as_ref()?.replicas)
        .unwrap_or_default();
    let suspended = assignment.job.spec.suspend && !assignment.erase;
    let holders = holders(&pods, running, suspended || assignment.completed);
    // A job is looked after also while its certificate cannot be renewed.
    let mut renewed = Ok(());
    if memory.tls.keyring.is_none() || !deletion::is_foreground(job) {
        renewed = context.tls_secret(job).keep(&mut memory.tls, holders).await;
    }
    let Some(keyring) = &memory.tls.keyring else {
        return renewed;
    };

    if assignment.completed || pods.is_empty() {
        memory.workers = Workers::default();
    } else {
        assignment = confer(job, &mut memory.workers, keyring, &pods, &assignment, seen).await?;
    }
    let written = memory.status.as_ref().map(|(status, _)| status);
    // An outdated pod may report a generation as complete that it has only just been given.
    if holders != Holders::Outdated
        && let Some(report) = &seen.report
        && let Some(written) = written.or(job.status.as_ref())
    {
        assignment.completed = completion::is_reached(&assignment, report, written);
    }
    memory.assignment = Some(Box::new(assignment.clone()));
    if deletion::is_foreground(job) {
        return Ok(());
    }

    if !suspended {
        memory.suspending_since = None;
    } else if memory.suspending_since.is_none() {
        memory.suspending_since = Some(Instant::now());
    }
    let replicas = wanted_replicas(&assignment, running, memory.suspending_since, seen);
    apply_objects(context, &assignment, replicas, &mut memory.applied).await?;
    renewed
}

/// Why the operator cannot act on this spec, if it cannot.
async fn find_obstacle(
    context: &Context,
    job: &CdcJob,
    memory: &mut Memory,
) -> anyhow::Result<Option<Problem>> {
    let obstacle = |reason: Reason, message: String| Problem {
        reason,
        message,
        needs_person: true,
    };
    if let Err(invalid) = validate(job, memory).await? {
        return Ok(Some(obstacle(Reason::InvalidSpec, invalid.to_string())));
    }
    if job.spec.suspend {
        return Ok(None);
    }
    // Thousands of transforms may name one Secret.
    let mut keys_by_secret = BTreeMap::<&String, Option<BTreeSet<String>>>::new();
    for (field, value) in job.spec.secret_values() {
        let Some(SecretKeyRef { name, key }) = &value.secret_key_ref else {
            continue;
        };
        let keys = match keys_by_secret.get(name) {
            Some(keys) => keys,
            None => {
                let secret = context.api::<Secret>(job).get_opt(name).await?;
                &*keys_by_secret.entry(name).or_insert(secret.map(keys_of))
            }
        };
        let lack = match keys {
            Some(keys) if keys.contains(key) => continue,
            Some(_) => format!("has no key {key:?}; add it, or name another"),
            None => "does not exist in the job's namespace; create it".to_owned(),
        };
        let message = format!("{field}: the Secret {name:?} {lack}");
        return Ok(Some(obstacle(Reason::SecretMissing, message)));
    }
    Ok(None)
}

fn keys_of(secret: Secret) -> BTreeSet<String> {
    secret.data.unwrap_or_default().into_keys().collect()
}

/// Once for each generation, and off the one thread that serves every job.
async fn validate(job: &CdcJob, memory: &mut Memory) -> anyhow::Result<Result<(), Invalid>> {
    let generation = job.metadata.generation;
    if let Some((validated, outcome)) = &memory.validated
        && *validated == generation
    {
        return Ok(outcome.clone());
    }
    // One at a time, so that their memory does not add up.
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    let job = job.clone();
    let outcome = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        job.validate(true)
    })
    .await?;
    memory.validated = Some((generation, outcome.clone()));
    Ok(outcome)
}

/// The assignment in the job's ConfigMap, unless an earlier job of the same name left it there.
fn stored_assignment(context: &Context, job: &CdcJob) -> Option<Assignment> {
    let map = context.maps.of(job)?;
    let text = map.data.as_ref()?.get(objects::ASSIGNMENT_KEY)?;
    let stored = serde_json::from_str::<Assignment>(text).ok();
    stored.filter(|stored| stored.job.uid() == job.uid())
}

/// The last assignment with the job as it is now. `None` if no spec of it could be acted on yet.
fn bring_up_to_date(
    last: Option<Assignment>,
    job: &CdcJob,
    obstructed: bool,
) -> Option<Assignment> {
    let erase = job.metadata.deletion_timestamp.is_some();
    if obstructed {
        // The workers stay on the last spec that could be acted on, and are still looked after.
        return last.map(|last| Assignment {
            erase,
            completed: last.completed && !erase,
            ..last
        });
    }
    let completed = last
        .as_ref()
        .is_some_and(|last| completion::holds(last, job));
    let job = objects::essence(job);
    Some(match last {
        Some(last) => Assignment {
            job,
            erase,
            completed,
            ..last
        },
        None => Assignment {
            job,
            erase,
            completed,
            term: 0,
            coordinator: None,
            members: Vec::new(),
        },
    })
}

fn pods_of(context: &Context, job: &CdcJob) -> Vec<Arc<Pod>> {
    let mut pods = context.pods.cache.state();
    pods.retain(|pod| {
        pod.annotations().get(UID_ANNOTATION) == job.metadata.uid.as_ref()
            && pod.namespace() == job.namespace()
    });
    pods
}

/// `running` is how many pods the StatefulSet asks for.
fn holders(pods: &[Arc<Pod>], running: i32, is_at_rest: bool) -> Holders {
    let is_outdated = |pod: &Arc<Pod>| !pod.annotations().contains_key(objects::TLS_ANNOTATION);
    if pods.iter().any(is_outdated) {
        Holders::Outdated
    } else if !pods.is_empty() || running > 0 {
        Holders::Running
    } else if is_at_rest {
        Holders::Resting
    } else {
        Holders::Starting
    }
}

/// Tells the pods the last assignment, and makes the next from their answers.
async fn confer(
    job: &CdcJob,
    workers: &mut Workers,
    keyring: &Keyring,
    pods: &[Arc<Pod>],
    last: &Assignment,
    seen: &mut Observation,
) -> anyhow::Result<Assignment> {
    let answers = workers.tell(keyring, pods, last).await?;
    let next = membership::decide(last, &answers);
    if next.term != last.term || next.members != last.members {
        let count = next.members.len();
        let coordinator = next.coordinator.as_ref().map_or("", |member| &member.name);
        tracing::info!(
            "{}: {count} worker(s), coordinated by {coordinator} in term {}",
            ObjectRef::from_obj(job),
            next.term
        );
        workers.announce(&answers, &next).await;
    }
    let coordinator = answers
        .iter()
        .find(|worker| Some(&worker.member) == next.coordinator.as_ref());
    seen.coordinator = coordinator.map(|worker| worker.member.name.clone());
    seen.report = coordinator.and_then(|worker| worker.report()?.job.clone());
    Ok(next)
}

fn wanted_replicas(
    assignment: &Assignment,
    running: i32,
    suspending_since: Option<Instant>,
    seen: &Observation,
) -> i32 {
    let job = &assignment.job;
    if assignment.erase {
        // Only a worker can reach the servers to clean up.
        return running.max(1);
    }
    if assignment.completed {
        return 0;
    }
    let Some(since) = suspending_since else {
        return job.spec.workers;
    };
    let has_stopped = seen.report.as_ref().is_some_and(|report| {
        matches!(report.phase, Phase::Suspended | Phase::Failed)
            && Some(report.generation) == job.metadata.generation
    });
    if seen.pods == 0 || has_stopped || since.elapsed() > SUSPEND_WITHIN {
        0
    } else {
        running
    }
}

async fn apply_objects(
    context: &Context,
    assignment: &Assignment,
    replicas: i32,
    applied: &mut Applied,
) -> anyhow::Result<()> {
    let job = &assignment.job;
    let map = objects::config_map(assignment);
    context.maps.apply(job, applied, map).await?;
    let service = objects::service(job);
    context.services.apply(job, applied, service).await?;
    let budget = objects::disruption_budget(job);
    context.budgets.apply(job, applied, budget).await?;
    if let Some(policies) = &context.policies {
        let policy = objects::network_policy(job, &context.settings);
        policies.apply(job, applied, policy).await?;
    }
    let set = objects::stateful_set(job, &context.settings, replicas);
    context.sets.apply(job, applied, set).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_spec_is_validated_once_for_each_generation() {
        let mut job = objects::tests::job("shop");
        let sound = std::mem::replace(&mut job.spec.source.tables, vec!["a./(/".into()]);
        let mut memory = Memory::default();
        let refusal = validate(&job, &mut memory).await.unwrap();
        assert!(refusal.is_err());
        job.spec.source.tables = sound;
        assert_eq!(validate(&job, &mut memory).await.unwrap(), refusal);
        job.metadata.generation = Some(3);
        assert_eq!(validate(&job, &mut memory).await.unwrap(), Ok(()));
    }
}
