//! A job's source, sink and checkpoints, for whoever runs it or looks at it.

use std::{sync::Arc, time::Duration};

use tailrace_core::{
    clock::now_ms,
    connectors::Connectors,
    fault::{Fault, Reason, Result},
    sink::{FencingToken, Sink, SinkInfo},
    source::{Follower, Source, SourceInfo},
};
use tailrace_crds::{
    CdcJob, GoDuration,
    assignment::JobReport,
    spec::{CdcJobSpec, Delivery, StartupMode},
    status::Phase,
};
use tailrace_transform::Keyring;

use crate::{
    scope::Scope,
    state::header::Header,
    store::{Store, Undated, load_state},
    stored::checkpoint::Manifest,
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);

/// A `CdcJob` with its connectors. Opening one connects to nothing.
#[derive(Clone)]
pub struct Job {
    pub id: String,
    pub spec: Arc<CdcJobSpec>,
    pub delivery: Delivery,
    /// Between checkpoints.
    pub interval: Duration,
    pub store: Store,
    pub source: Arc<dyn Source>,
    pub sink: Arc<dyn Sink>,
    /// An error matters only to those who map rows.
    pub keyring: Result<Keyring>,
    /// Milliseconds since 1970.
    pub clock: fn() -> i64,
}

pub fn read_keyring(connectors: &dyn Connectors, spec: &CdcJobSpec) -> Result<Keyring> {
    Keyring::read(&spec.transforms, |field, value| {
        connectors.secret(field, value)
    })
}

impl Job {
    pub fn open(connectors: &dyn Connectors, resource: &CdcJob) -> Result<Self> {
        let id = resource.checkpoint_id();
        let spec = &resource.spec;
        let interval = spec.checkpoint_interval().and_then(GoDuration::get);
        Ok(Self {
            delivery: spec.sink.delivery(),
            interval: interval.unwrap_or(DEFAULT_INTERVAL),
            store: Store::open(connectors, spec, &id)?,
            source: connectors.source(spec)?,
            sink: connectors.sink(spec)?,
            keyring: read_keyring(connectors, spec),
            clock: now_ms,
            spec: Arc::new(spec.clone()),
            id,
        })
    }

    /// Of the present spec.
    pub(crate) fn scope(&self, source: &SourceInfo, sink: &SinkInfo) -> Result<Scope> {
        Scope::new(&self.spec, self.keyring.clone()?, source, sink)
    }

    pub(crate) async fn inspect_sink(&self) -> Result<SinkInfo> {
        self.sink.inspect(&self.id, self.delivery).await
    }

    pub(crate) fn has_ledger(&self) -> bool {
        self.delivery != Delivery::AtLeastOnce
    }

    pub(crate) fn key_groups(&self) -> u32 {
        self.spec.key_groups.unsigned_abs()
    }

    pub(crate) fn fencing_token(&self, header: &Header) -> FencingToken {
        FencingToken {
            job: self.id.clone(),
            lineage: header.lineage.clone(),
            epoch: header.epoch,
            era: header.era(),
            delivery: self.delivery,
        }
    }

    pub(crate) fn follower<'a>(&'a self, header: &'a Header) -> Follower<'a> {
        Follower {
            job: &self.id,
            lineage: &header.lineage,
        }
    }

    /// Once complete, a job that only snapshots has no more use for the log, which the source would
    /// keep for ever.
    pub(crate) async fn conclude(&self, header: &Header) -> Result<()> {
        if self.spec.source.startup.mode == StartupMode::SnapshotOnly
            && let Some(line) = self.source.release(self.follower(header)).await?
        {
            tracing::info!("{line}");
        }
        Ok(())
    }

    pub(crate) fn never_ran(&self) -> Fault {
        let url = &self.store.url;
        let message = format!(
            "there is no checkpoint at {url}; run the job first, or correct spec.checkpoint"
        );
        Fault::intervene(Reason::CheckpointMissing, message)
    }

    /// Whether whoever wrote this checkpoint seems to be at work still.
    pub(crate) fn is_running(&self, last: &Header) -> bool {
        !last.released && !last.wait_for_owner((self.clock)()).is_zero()
    }

    /// The checkpoint's report, with the tables that are behind even if it did not list them.
    pub(crate) async fn report_of(&self, manifest: &Manifest) -> JobReport {
        let mut report = manifest.report.clone();
        if Undated::of(manifest).is_some()
            && let Ok(state) = load_state(&self.store, manifest.clone()).await
            && let Some(lags) = &state.lags
        {
            lags.note_in(&mut report, &state.tables, |_| false);
        }
        report
    }

    /// What the job said of itself at its last checkpoint, and whether it is still at work. It may
    /// have crashed right after that, so its lag counts up to now.
    pub async fn last_report(&self) -> Result<(JobReport, bool)> {
        let manifest = self.store.latest().await?.ok_or_else(|| self.never_ran())?;
        let stored = self.report_of(&manifest).await;
        let header = manifest.header;
        let is_running = self.is_running(&header);
        let phase = match header.completed {
            Some(_) => Phase::Completed,
            None if header.released => Phase::Suspended,
            None if is_running => stored.phase,
            None => Phase::Recovering,
        };
        let mut report = JobReport {
            phase,
            position: Some(self.source.show_position(&manifest.state.position)),
            last_checkpoint_ms: Some(header.written_ms),
            ..stored
        };
        header.note_in(&mut report);
        Ok((report.at((self.clock)()), is_running))
    }
}
