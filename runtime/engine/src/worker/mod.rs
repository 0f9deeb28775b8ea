//! Does what a coordinator orders. A worker keeps no state that matters: when the link ends, its
//! connections close and their transactions roll back.

mod chunk;
mod differences;
mod feed;
mod lane;
mod mend;
mod outlet;
mod session;
mod stretch;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures::{Stream, StreamExt, stream};
use tailrace_core::{
    connectors::Connectors,
    ddl::Ddl,
    fault::{Fault, Result},
};
use tailrace_crds::assignment::Member;
use tokio::{sync::mpsc, task::JoinSet, time::MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use self::{chunk::ChunkRunner, session::Session};
pub use crate::counters::Counters;
use crate::{
    crash::crash_point,
    limits::Limits,
    protocol::{LaneOrder, Link, Network, Order, Report},
    state::step::StepId,
};

/// Serves any number of coordinators, each in a session of its own.
#[derive(Clone)]
pub struct Worker {
    pub connectors: Arc<dyn Connectors>,
    pub limits: Limits,
    pub counters: Arc<Counters>,
}

/// The tasks of one session.
struct Crew {
    session: Arc<Session>,
    chunks: Arc<ChunkRunner>,
    lanes: BTreeMap<u32, mpsc::UnboundedSender<LaneOrder>>,
    /// How much a lane gathers before it writes.
    merge_bytes: usize,
}

impl Worker {
    pub fn new(connectors: Arc<dyn Connectors>, limits: Limits) -> Self {
        Self {
            connectors,
            limits,
            counters: Arc::default(),
        }
    }

    /// Serves orders until they end or the returned stream is dropped.
    pub fn serve<S: Stream<Item = Order> + Send + Unpin + 'static>(
        &self,
        orders: S,
    ) -> impl Stream<Item = Report> + use<S> {
        let (reports, outbox) = mpsc::unbounded_channel();
        let worker = self.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(fault) = worker.run_session(orders, &reports).await {
                let _ = reports.send(Report::Failed(fault));
            }
        }));
        stream::unfold((outbox, task), |(mut outbox, task)| async move {
            let report = outbox.recv().await?;
            Some((report, (outbox, task)))
        })
    }

    async fn run_session(
        &self,
        mut orders: impl Stream<Item = Order> + Unpin,
        reports: &mpsc::UnboundedSender<Report>,
    ) -> Result<()> {
        let mut pulse = tokio::time::interval(self.limits.pulse());
        pulse.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut tasks = JoinSet::new();
        let mut crew: Option<Crew> = None;
        loop {
            tokio::select! {
                biased;
                _ = pulse.tick() => {
                    let _ = reports.send(Report::Alive);
                    if let Some(crew) = &crew {
                        crew.chunks.close_idle_connections();
                    }
                }
                Some(ended) = tasks.join_next() => ended.map_err(Fault::internal)??,
                order = orders.next() => match (order, &mut crew) {
                    (None, _) => return Ok(()),
                    (Some(order), Some(crew)) => crew.take(order, &mut tasks)?,
                    (Some(order), None) => crew = Some(self.open(order, reports)?),
                },
            }
        }
    }

    fn open(&self, first: Order, reports: &mpsc::UnboundedSender<Report>) -> Result<Crew> {
        let Order::Open { token, spec } = first else {
            return Err(Fault::internal("an order came before its session"));
        };
        let session = Session::open(
            self.connectors.clone(),
            token,
            &spec,
            self.counters.clone(),
            reports.clone(),
        )?;
        let session = Arc::new(session);
        Ok(Crew {
            chunks: Arc::new(ChunkRunner::new(session.clone())),
            session,
            lanes: BTreeMap::new(),
            merge_bytes: self.limits.merge_bytes(),
        })
    }
}

impl Crew {
    fn take(&mut self, order: Order, tasks: &mut JoinSet<Result<()>>) -> Result<()> {
        match order {
            Order::Open { .. } => return Err(Fault::internal("a session was opened twice")),
            Order::Lane(number, order) => {
                let lane = self.lanes.entry(number).or_insert_with(|| {
                    let (lane, orders) = mpsc::unbounded_channel();
                    tasks.spawn(lane::run(
                        self.session.clone(),
                        number,
                        self.merge_bytes,
                        orders,
                    ));
                    lane
                });
                // If the lane has failed, its task says why.
                let _ = lane.send(order);
            }
            Order::Chunk(chunk) => {
                tasks.spawn(self.chunks.clone().run(chunk));
            }
            Order::Ddl { step, ddl } => {
                tasks.spawn(apply_ddl(self.session.clone(), step, ddl));
            }
        }
        Ok(())
    }
}

async fn apply_ddl(session: Arc<Session>, step: StepId, ddl: Ddl) -> Result<()> {
    let is_from_log = !ddl.id.is_for_snapshot();
    if is_from_log {
        crash_point("control-recorded");
    }
    let result = session.sink.apply_ddl(session.token(), &ddl).await;
    if is_from_log {
        crash_point("control-applied");
    }
    session.report(Report::Ddl { step, result });
    Ok(())
}

/// Workers inside this process.
#[async_trait]
impl Network for Worker {
    async fn connect(&self, _: &Member) -> Result<Link> {
        let (orders, mut inbox) = mpsc::unbounded_channel();
        let reports = self.serve(stream::poll_fn(move |cx| inbox.poll_recv(cx)));
        Ok(Link {
            orders,
            reports: reports.boxed(),
        })
    }
}
