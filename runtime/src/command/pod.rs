//! `tailrace worker`: serves the coordinator, and is the coordinator while the operator says so.
//!
//! The last assignment stands for as long as no other comes, so a job outlives its operator. A pod
//! that starts meanwhile finds the last one in its mounted configuration.

use std::{
    cmp::Ordering,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::{
    Json, Router,
    extract::State,
    http::header::CONTENT_TYPE,
    routing::{get, post},
};
use tailrace_core::{
    clock::now_ms,
    counter::Term,
    fault::{Fault, Reason, Result},
    secrets::Secrets,
};
use tailrace_crds::assignment::{self, ASSIGNMENT_ROUTE, Assignment, JobReport, WorkerReport};
use tailrace_engine::{
    Host, Limits,
    supervisor::{Plan, Supervisor},
    worker::{Counters, Worker},
};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::metrics;
use crate::{
    connectors::Real,
    credentials::Credentials,
    exchange::{self, Pods},
};

/// How long a leaving worker waits to be relieved. After that its loss is handled as a failure is.
const RELIEVED_WITHIN: Duration = Duration::from_secs(4);

/// The arguments of `tailrace worker`.
#[derive(clap::Args)]
pub struct Options {
    /// The pod's name.
    #[arg(long, env = "POD_NAME")]
    name: String,
    /// The address to listen on. By default, all.
    #[arg(long)]
    listen: Option<IpAddr>,
    #[arg(long, default_value_t = assignment::PEER_PORT)]
    peer_port: u16,
    #[arg(long, default_value_t = assignment::HEALTH_PORT)]
    health_port: u16,
    /// The assignment to start with.
    #[arg(long, default_value = assignment::ASSIGNMENT_FILE)]
    assignment: PathBuf,
    /// The folder with the job's ca.crt, tls.crt and tls.key.
    #[arg(long, default_value = assignment::TLS_FOLDER)]
    tls: PathBuf,
    /// The folder with <secret>/<key>.
    #[arg(long, default_value = assignment::SECRETS_FOLDER)]
    secrets: PathBuf,
}

/// What the routes share with the coordinator's loop.
#[derive(Clone)]
struct Pod {
    name: String,
    assignment: watch::Sender<Assignment>,
    /// Present while this pod is the coordinator.
    job: watch::Sender<Option<watch::Receiver<JobReport>>>,
    leaving: CancellationToken,
}

pub async fn run(options: Options, leaving: CancellationToken) -> Result<()> {
    let first = read_assignment(&options.assignment)?;
    let credentials = Credentials::open(&options.tls)?;
    let connectors = Real {
        secrets: Secrets::Mounted(options.secrets),
        listener: None,
    };
    let worker = Worker::new(Arc::new(connectors), Limits::default());
    let pod = Pod {
        name: options.name,
        assignment: watch::Sender::new(first),
        job: watch::Sender::new(None),
        leaving,
    };

    let sessions = TaskTracker::new();
    let session_routes = exchange::routes(worker.clone(), pod.leaving.clone(), sessions.clone());
    let operator_routes: Router = Router::new()
        .route(ASSIGNMENT_ROUTE, post(assign))
        .with_state(pod.clone());
    let private_routes = session_routes.merge(operator_routes);
    let peer_listener = listen(options.listen, options.peer_port).await?;
    let incoming = credentials.clone().accept(peer_listener);
    let private = exchange::server()
        .add_routes(private_routes.into())
        .serve_with_incoming(incoming);

    let health_listener = listen(options.listen, options.health_port).await?;
    let public = axum::serve(
        health_listener,
        public_routes(pod.clone(), worker.counters.clone()),
    );

    let pods = Pods {
        name: pod.name.clone(),
        local: worker.clone(),
        credentials,
        sessions: sessions.clone(),
    };
    let host = Host::new(&worker, Arc::new(pods));
    let work = async {
        pod.coordinate_when_named(host).await?;
        sessions.close();
        let _ = tokio::time::timeout(RELIEVED_WITHIN, sessions.wait()).await;
        Ok(())
    };
    tokio::select! {
        outcome = work => outcome,
        ended = private => ended.map_err(Fault::internal),
        ended = public.into_future() => ended.map_err(Fault::internal),
    }
}

fn read_assignment(file: &Path) -> Result<Assignment> {
    let unreadable = |why: String| {
        Fault::edit(
            Reason::InvalidSpec,
            format!("cannot read {}: {why}", file.display()),
        )
    };
    let bytes = std::fs::read(file).map_err(|error| unreadable(error.to_string()))?;
    serde_json::from_slice(&bytes).map_err(|error| unreadable(error.to_string()))
}

/// With no address it listens on all, by IPv6 if the pod has that and otherwise by IPv4.
async fn listen(address: Option<IpAddr>, port: u16) -> Result<TcpListener> {
    let first_choice = address.unwrap_or(Ipv6Addr::UNSPECIFIED.into());
    let mut bound = TcpListener::bind((first_choice, port)).await;
    if bound.is_err() && address.is_none() {
        bound = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await;
    }
    bound.map_err(|error| {
        Fault::intervene(
            Reason::PortTaken,
            format!("cannot listen on port {port}: {error}"),
        )
    })
}

fn public_routes(pod: Pod, counters: Arc<Counters>) -> Router {
    let scrape = move || {
        let report = pod.report();
        let page = metrics::render(&pod.assignment.borrow().job, &counters, report.as_ref());
        std::future::ready(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], page))
    };
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/metrics", get(scrape))
}

async fn assign(State(pod): State<Pod>, Json(next): Json<Assignment>) -> Json<WorkerReport> {
    pod.assignment.send_if_modified(|current| {
        if !replaces(&next, current) {
            return false;
        }
        *current = next;
        true
    });
    Json(WorkerReport {
        leaving: pod.leaving.is_cancelled(),
        term: pod.assignment.borrow().term,
        job: pod.report(),
    })
}

/// An older assignment, as from an operator that has been replaced, is ignored.
fn replaces(next: &Assignment, current: &Assignment) -> bool {
    let rank = |assignment: &Assignment| (assignment.term, assignment.job.metadata.generation);
    match rank(next).cmp(&rank(current)) {
        Ordering::Less => false,
        Ordering::Greater => true,
        Ordering::Equal => {
            next.coordinator != current.coordinator
                || next.members != current.members
                || next.erase != current.erase
        }
    }
}

impl Pod {
    fn report(&self) -> Option<JobReport> {
        self.job
            .borrow()
            .as_ref()
            .map(|reports| reports.borrow().at(now_ms()))
    }

    /// `None` unless the assignment names this pod as the coordinator.
    fn plan(&self, assignment: &Assignment) -> Option<Plan> {
        if assignment.coordinator.as_ref()?.name != self.name {
            return None;
        }
        let metadata = &assignment.job.metadata;
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        let name = metadata.name.as_deref().unwrap_or_default();
        let uid = metadata.uid.as_deref().unwrap_or_default();
        Some(Plan {
            job: assignment.job.clone(),
            owner: format!("the CdcJob {namespace}/{name} with uid {uid}"),
            term: Term(assignment.term),
            members: assignment.members.clone(),
            erase: assignment.erase,
        })
    }

    /// Returns once the pod is leaving and is not the coordinator.
    async fn coordinate_when_named(&self, host: Host) -> Result<()> {
        let mut assignments = self.assignment.subscribe();
        while !self.leaving.is_cancelled() {
            let plan = self.plan(&assignments.borrow_and_update());
            if let Some(plan) = plan {
                self.coordinate(&host, plan, &mut assignments).await?;
            } else {
                self.leaving
                    .run_until_cancelled(assignments.changed())
                    .await;
            }
        }
        Ok(())
    }

    /// Runs the job until it stops, or until an assignment names another coordinator.
    async fn coordinate(
        &self,
        host: &Host,
        plan: Plan,
        assignments: &mut watch::Receiver<Assignment>,
    ) -> Result<()> {
        tracing::info!("coordinating in term {}", plan.term);
        let (planner, plans) = watch::channel(plan);
        let (report, reports) = watch::channel(JobReport::default());
        self.job.send_replace(Some(reports));
        let supervisor = Supervisor {
            host: host.clone(),
            plans,
            stop: self.leaving.clone(),
            report,
            patient: true,
        };
        let relay_until_relieved = async {
            while assignments.changed().await.is_ok() {
                let Some(plan) = self.plan(&assignments.borrow_and_update()) else {
                    break;
                };
                planner.send_replace(plan);
            }
        };
        tokio::select! {
            outcome = supervisor.run() => outcome?,
            // Its successor is already taking over, so a relieved coordinator just lets go.
            () = relay_until_relieved => {}
        }
        self.job.send_replace(None);
        Ok(())
    }
}
