//! What a worker's lanes, chunks and DDL share during one epoch.

use std::sync::Arc;

use tailrace_core::{
    connectors::Connectors,
    fault::{Fault, Result},
    sink::{FencingToken, Sink},
    source::Source,
};
use tokio::sync::mpsc;

use crate::{counters::Counters, protocol::Report, rejection::Sieve};

/// A worker's session with one coordinator, once that has opened it.
pub struct Session {
    pub source: Arc<dyn Source>,
    pub sink: Arc<dyn Sink>,
    pub sieve: Sieve,
    pub counters: Arc<Counters>,
    reports: mpsc::UnboundedSender<Report>,
}

impl Session {
    pub fn open(
        connectors: Arc<dyn Connectors>,
        token: FencingToken,
        spec: &str,
        counters: Arc<Counters>,
        reports: mpsc::UnboundedSender<Report>,
    ) -> Result<Self> {
        let spec = Arc::new(serde_json::from_str(spec).map_err(Fault::internal)?);
        Ok(Self {
            source: connectors.source(&spec)?,
            sink: connectors.sink(&spec)?,
            sieve: Sieve {
                connectors,
                spec,
                token,
            },
            counters,
            reports,
        })
    }

    pub fn token(&self) -> &FencingToken {
        &self.sieve.token
    }

    /// If the coordinator has gone, the session is about to end anyway.
    pub fn report(&self, report: Report) {
        let _ = self.reports.send(report);
    }
}
