//! Serves the metrics of `tailrace run`, if it is asked to.

use std::net::SocketAddr;

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use tailrace_core::{
    clock::now_ms,
    fault::{Fault, Reason, Result},
};
use tailrace_crds::assignment::JobReport;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use super::metrics;
use crate::local::Local;

/// Where `tailrace run` serves its metrics.
#[derive(clap::Args)]
pub struct Scrape {
    /// Serve Prometheus metrics at /metrics on this address, such as 127.0.0.1:9090.
    #[arg(long, env = "TAILRACE_METRICS_ADDRESS", value_name = "IP:PORT")]
    metrics_address: Option<SocketAddr>,
}

impl Scrape {
    /// They are served until the handle is dropped.
    pub async fn serve(
        &self,
        local: &Local,
        reports: watch::Receiver<JobReport>,
    ) -> Result<Option<AbortOnDropHandle<()>>> {
        let Some(address) = self.metrics_address else {
            return Ok(None);
        };
        let listener = TcpListener::bind(address).await.map_err(|error| {
            let message =
                format!("--metrics-address: cannot listen on {address}: {error}; choose another");
            Fault::intervene(Reason::PortTaken, message)
        })?;
        let (job, counters) = (local.resource.clone(), local.counters.clone());
        let page = move || {
            let report = reports.borrow().at(now_ms());
            let page = metrics::render(&job, &counters, Some(&report));
            std::future::ready(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], page))
        };
        let routes: Router = Router::new().route("/metrics", get(page));
        let server = tokio::spawn(async move {
            if let Err(error) = axum::serve(listener, routes).await {
                tracing::warn!("the metrics are no longer served: {error}");
            }
        });
        Ok(Some(AbortOnDropHandle::new(server)))
    }
}
