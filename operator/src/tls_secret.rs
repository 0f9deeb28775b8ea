//! Keeps a job's TLS Secret as `renewal` wants it.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    api::{DeleteParams, PostParams},
    runtime::reflector::ObjectRef,
};
use tailrace_crds::CdcJob;
use tokio::time::timeout;

use crate::{
    api_server,
    authority::{Identity, Keyring, NEVER},
    metrics::Metrics,
    objects,
    renewal::{Holders, Policy, Step},
};

/// The operator may not watch Secrets, so this is how it finds that one was deleted.
const READ_EVERY: Duration = Duration::from_secs(30);
/// The rest of the pass replaces a lost coordinator, which must not wait for a silent API server.
const RENEW_WITHIN: Duration = Duration::from_secs(3);

/// What the operator knows of one job's Secret.
#[derive(Default)]
pub struct Known {
    pub keyring: Option<Keyring>,
    read: Option<Instant>,
    is_immutable_secret_gone: bool,
}

/// The way to one job's Secret.
pub struct TlsSecret<'a> {
    job: &'a CdcJob,
    secrets: Api<Secret>,
    policy: Policy,
    metrics: &'a Metrics,
}

impl<'a> TlsSecret<'a> {
    pub fn new(job: &'a CdcJob, client: &Client, policy: Policy, metrics: &'a Metrics) -> Self {
        Self {
            job,
            secrets: api_server::scoped(client, job.metadata.namespace.as_deref()),
            policy,
            metrics,
        }
    }

    /// Makes the Secret, or takes the step of its renewal that is due.
    pub async fn keep(&self, known: &mut Known, holders: Holders) -> anyhow::Result<()> {
        if known.keyring.is_none() {
            return self.bring_up_to_date(known, holders).await;
        }
        let renewal = timeout(RENEW_WITHIN, self.bring_up_to_date(known, holders));
        renewal
            .await
            .context("the API server did not answer in time")?
    }

    async fn bring_up_to_date(&self, known: &mut Known, holders: Holders) -> anyhow::Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        let is_due = |keyring: &Keyring| self.policy.next_step(keyring, holders, now).is_some();
        let is_recent = known.read.is_some_and(|read| read.elapsed() < READ_EVERY);
        // A new pod cannot start without it, and a deletion may have taken it along.
        let is_needed =
            holders == Holders::Starting || self.job.metadata.deletion_timestamp.is_some();
        if is_recent && !is_needed && !known.keyring.as_ref().is_some_and(is_due) {
            return Ok(());
        }

        let stored = self.get(&objects::tls_secret_name(self.job)).await?;
        let files = stored.as_ref().and_then(|secret| secret.data.clone());
        let mut keyring = match files.as_ref().and_then(Keyring::read) {
            Some(keyring) => {
                // The pods can be reached with this, even if the next version cannot be written.
                known.keyring = Some(keyring.clone());
                keyring
            }
            None => self.stand_in(known.keyring.clone(), now).await?,
        };
        let step = self.policy.next_step(&keyring, holders, now);
        if let Some(step) = step {
            self.policy.take(step, &mut keyring, now)?;
        }
        if files != Some(keyring.files()) {
            self.write(stored, &keyring).await?;
        }
        if matches!(step, Some(Step::Switch | Step::Replace)) {
            tracing::info!("{}: renewed the certificate", ObjectRef::from_obj(self.job));
        }

        let has_moved_on = keyring.current.expires != NEVER && holders != Holders::Outdated;
        known.keyring = Some(keyring);
        if has_moved_on && !known.is_immutable_secret_gone {
            self.delete_immutable_secret().await?;
            known.is_immutable_secret_gone = true;
        }
        known.read = Some(Instant::now());
        Ok(())
    }

    /// For a Secret that is missing or spoilt. It goes on from what the pods have, if that is
    /// known.
    async fn stand_in(&self, remembered: Option<Keyring>, now: u64) -> anyhow::Result<Keyring> {
        if let Some(mut keyring) = remembered {
            // Whoever deleted it may have meant to be rid of its keys.
            self.policy.take(Step::Announce, &mut keyring, now)?;
            return Ok(keyring);
        }
        let immutable = self.get(&objects::immutable_secret_name(self.job)).await?;
        let identity = match immutable.and_then(|secret| Identity::unexpiring(&secret.data?)) {
            Some(identity) => identity,
            None => self.policy.issue(now)?,
        };
        Ok(Keyring::new(identity, now))
    }

    async fn get(&self, name: &str) -> anyhow::Result<Option<Secret>> {
        let found = self.secrets.get_opt(name).await;
        found.map_err(|error| cannot("read", name, &error))
    }

    /// Fails if the Secret is no longer as `stored`.
    async fn write(&self, stored: Option<Secret>, keyring: &Keyring) -> anyhow::Result<()> {
        let name = objects::tls_secret_name(self.job);
        let data = Some(keyring.files());
        let parameters = PostParams::default();
        self.metrics.wrote("Secret");
        let written = match stored {
            Some(stored) => {
                let secret = Secret { data, ..stored };
                self.secrets.replace(&name, &parameters, &secret).await
            }
            None => {
                let secret = Secret {
                    metadata: serde_json::from_value(objects::metadata(self.job, name.clone()))?,
                    data,
                    ..Secret::default()
                };
                self.secrets.create(&parameters, &secret).await
            }
        };
        written.map_err(|error| cannot("write", &name, &error))?;
        Ok(())
    }

    async fn delete_immutable_secret(&self) -> anyhow::Result<()> {
        let name = objects::immutable_secret_name(self.job);
        if self.get(&name).await?.is_some() {
            self.metrics.wrote("Secret");
            let deleted = self.secrets.delete(&name, &DeleteParams::default()).await;
            deleted.map_err(|error| cannot("delete", &name, &error))?;
        }
        Ok(())
    }
}

fn cannot(verb: &str, name: &str, error: &kube::Error) -> anyhow::Error {
    let cause = api_server::plain(error);
    anyhow::anyhow!("cannot {verb} the Secret {name}: {cause}")
}
