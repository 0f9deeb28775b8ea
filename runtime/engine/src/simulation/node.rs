//! The world as one node reaches it, with the hazards that every request and message runs.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{Stream, StreamExt, stream};
use object_store::ObjectStore;
use tailrace_core::{
    connectors::Connectors,
    fault::{Fault, Reason, Result},
    sink::Sink,
    source::Source,
};
use tailrace_crds::{
    assignment::Member,
    spec::{CdcJobSpec, SecretValue},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{
    scenario::SinkKind,
    sink::{SimulatedLake, SimulatedSink},
    store::Flaky,
    world::{State, World},
};
use crate::{
    protocol::{Link, Network},
    worker::Worker,
};

#[derive(Clone)]
pub struct Node {
    pub world: World,
    pub number: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Arrives,
    /// Perhaps long after its sender has died.
    LandsLate,
    IsLost,
    LosesReply,
}

async fn wait_until(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}

impl Node {
    async fn thawed(&self) {
        let until = self.world.lock().nodes[self.number].frozen_until;
        wait_until(until).await;
    }

    fn fate(&self) -> Fate {
        let odds = self.world.lock().fault_odds;
        if odds > 0 && self.world.one_in(odds) {
            return self
                .world
                .pick(&[Fate::LandsLate, Fate::IsLost, Fate::LosesReply]);
        }
        Fate::Arrives
    }

    /// Runs a request, which goes on even if its sender is dropped.
    pub async fn send<T: Send + 'static>(
        &self,
        request: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        self.thawed().await;
        let fate = self.fate();
        let failure = Fault::retry(Reason::SinkUnreachable, "an injected fault");
        if fate == Fate::IsLost {
            return Err(failure);
        }
        let longest_ms = if fate == Fate::LandsLate { 7000 } else { 4 };
        let delay = Duration::from_millis(self.world.below(longest_ms));
        let reply = tokio::spawn(async move {
            sleep(delay).await;
            request.await
        });
        let reply = reply.await.unwrap();
        self.thawed().await;
        if fate == Fate::LosesReply {
            Err(failure)
        } else {
            Ok(reply)
        }
    }

    pub async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let world = self.world.clone();
        self.send(async move { request(&mut world.lock()) }).await?
    }

    /// Messages wait, in order, while either end is frozen or they are cut off from each other.
    fn across<T: Send, S: Stream<Item = T> + Send>(
        &self,
        other: usize,
        messages: S,
    ) -> impl Stream<Item = T> + Send + use<T, S> {
        let (world, own) = (self.world.clone(), self.number);
        messages.then(move |message| {
            let blocked = |end: usize| {
                let node = &world.lock().nodes[end];
                if own == other {
                    node.frozen_until
                } else {
                    node.frozen_until.max(node.cut_off_until)
                }
            };
            let until = blocked(own).max(blocked(other));
            async move {
                wait_until(until).await;
                message
            }
        })
    }
}

impl Connectors for Node {
    fn secret(&self, field: &str, _: &SecretValue) -> Result<Vec<u8>> {
        panic!("the simulated job has no {field}")
    }

    fn source(&self, _: &CdcJobSpec) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(self.clone()))
    }

    fn sink(&self, _: &CdcJobSpec) -> Result<Arc<dyn Sink>> {
        let (node, kind) = (self.clone(), self.world.lock().scenario.sink);
        if let SinkKind::Lake { follows_alter } = kind {
            return Ok(Arc::new(SimulatedLake {
                node,
                follows_alter,
            }));
        }
        Ok(Arc::new(SimulatedSink::new(node)))
    }

    fn store(&self, _: &CdcJobSpec) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(Flaky(self.clone())))
    }
}

#[async_trait]
impl Network for Node {
    async fn connect(&self, member: &Member) -> Result<Link> {
        let number: usize = member.name.parse().unwrap();
        let limits = self.world.lock().limits;
        let life = self.world.lock().nodes[number].life.clone();
        let worker = Worker::new(
            Arc::new(Self {
                world: self.world.clone(),
                number,
            }),
            limits,
        );
        let (orders, mut inbox) = mpsc::unbounded_channel();
        let session = worker.serve(
            self.across(number, stream::poll_fn(move |cx| inbox.poll_recv(cx)))
                .boxed(),
        );
        // The worker does not learn at once that its coordinator has gone, and works on what it was
        // sent.
        let (sender, mut reports) = mpsc::unbounded_channel();
        let mut arriving = self
            .across(number, session)
            .take_until(life.cancelled_owned())
            .boxed();
        tokio::spawn(async move {
            while let Some(report) = arriving.next().await {
                let _ = sender.send(report);
            }
        });
        Ok(Link {
            orders,
            reports: stream::poll_fn(move |cx| reports.poll_recv(cx)).boxed(),
        })
    }
}
