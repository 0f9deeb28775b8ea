//! The controller that runs each CdcJob as a StatefulSet of workers. It is never in the data path.

mod api_server;
mod authority;
mod completion;
mod context;
mod controller;
mod deletion;
mod events;
mod guarded;
mod membership;
mod memory;
mod metrics;
mod objects;
mod owned;
mod pass;
mod renewal;
mod status;
mod template;
mod tls_secret;
mod workers;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context as _;
use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use clap::Parser;
use kube::Client;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tracing_subscriber::EnvFilter;

use self::{metrics::Metrics, objects::Settings};

/// A leader that dies is replaced after this long.
const LEASE_SECONDS: u64 = 10;

/// Runs the CdcJobs of a Kubernetes cluster.
#[derive(Parser)]
#[command(name = "tailrace-operator", version)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// Where to serve /healthz and /metrics.
    #[arg(long, default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
    /// Act only while holding this Lease, in the operator's own namespace.
    #[arg(long, value_name = "NAME")]
    lease: Option<String>,
    /// This replica's name, for the Lease.
    #[arg(long, env = "POD_NAME")]
    name: Option<String>,
    /// Run the jobs of this namespace alone. May be repeated.
    #[arg(long = "watch-namespace", value_name = "NAMESPACE")]
    namespaces: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments {
        settings,
        listen,
        lease,
        name,
        namespaces,
    } = Arguments::parse();
    settings.certificates.validate()?;
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    install_logger(&settings);

    let client = api_server::connect(namespaces.first().map(String::as_str)).await?;
    let metrics = Arc::new(Metrics::default());
    let listener = TcpListener::bind(listen)
        .await
        .context("cannot listen for health checks")?;
    let public = axum::serve(listener, public_routes(metrics.clone()));

    // Two leaders at once would cost a pause and never a row, as `membership` explains.
    let (_always, mut leading) = watch::channel(true);
    let mut election = None;
    if let Some(lease) = lease {
        let manager = lease_manager(&client, &settings.namespace, lease, name).await?;
        let (holds_lease, task) = manager.watch().await;
        leading = holds_lease;
        election = Some(task);
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let outcome = tokio::select! {
        ended = lead(&mut leading, &client, namespaces, &settings, &metrics) => ended,
        ended = public.into_future() => Ok(ended?),
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    // This releases the Lease, so that the other replica need not wait for it to run out.
    drop(leading);
    if let Some(task) = election {
        let _ = tokio::time::timeout(Duration::from_secs(5), task).await;
    }
    outcome
}

/// Waits to be the leader, and runs the jobs for as long as it is.
async fn lead(
    leading: &mut watch::Receiver<bool>,
    client: &Client,
    namespaces: Vec<String>,
    settings: &Settings,
    metrics: &Arc<Metrics>,
) -> anyhow::Result<()> {
    leading.wait_for(|leading| *leading).await?;
    tracing::info!("leading");
    metrics.leader.set(1);
    let scopes = if namespaces.is_empty() {
        vec![None]
    } else {
        namespaces.into_iter().map(Some).collect()
    };
    let controllers = scopes
        .into_iter()
        .map(|scope| controller::run(client.clone(), scope, settings.clone(), metrics.clone()));
    tokio::select! {
        ended = futures::future::try_join_all(controllers) => {
            ended?;
            Ok(())
        }
        _ = leading.wait_for(|leading| !*leading) => {
            anyhow::bail!("another replica has taken the Lease")
        }
    }
}

async fn lease_manager(
    client: &Client,
    namespace: &str,
    lease: String,
    identity: Option<String>,
) -> anyhow::Result<LeaseManager> {
    let mut builder = LeaseManagerBuilder::new(client.clone(), lease)
        .with_namespace(namespace)
        .with_duration(LEASE_SECONDS)
        .with_grace(LEASE_SECONDS / 2);
    if let Some(identity) = identity {
        builder = builder.with_identity(identity);
    }
    builder
        .build()
        .await
        .context("cannot use the Lease; check the operator's RBAC")
}

fn public_routes(metrics: Arc<Metrics>) -> Router {
    let scrape =
        move || std::future::ready(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics.render()));
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/metrics", get(scrape))
}

fn install_logger(settings: &Settings) {
    // Other crates may log the objects that they send, Secrets among them.
    let level = settings.log_level.parse().unwrap_or(tracing::Level::INFO);
    let filter = EnvFilter::new(format!(
        "off,kube_lease_manager=warn,tailrace_operator={level}"
    ));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(false)
        .with_writer(std::io::stderr);
    if settings.log_format == "json" {
        logger.json().flatten_event(true).init()
    } else {
        logger.init()
    }
}
