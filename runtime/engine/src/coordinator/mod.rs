//! Runs one epoch: gives the [`Machine`] the log's events and the workers' reports, and carries out
//! its actions. It decides nothing itself.

mod checkpoint;
mod requests;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use tailrace_core::{
    fault::{Fault, Reason, Result},
    source::{Log, LogEvent},
};
use tailrace_crds::assignment::JobReport;
use tokio::{
    sync::{Mutex, mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use self::{checkpoint::CheckpointWriter, requests::Requests};
use crate::{
    crash::crash_point,
    epoch::Started,
    host::Host,
    job::read_keyring,
    lake::{self, Tender},
    machine::{
        Machine,
        messages::{Action, Ending, Event, LogHealth, Now},
    },
    protocol::{Order, Report},
    retention::Sweeper,
    stored::object::Kind,
};

const TICK: Duration = Duration::from_millis(200);
/// How many of the log's events are read before anything else gets a turn.
const EVENTS_PER_TURN: usize = 4096;

/// What the supervisor and a running epoch share.
pub struct Signals {
    pub hand_over: CancellationToken,
    pub report: watch::Sender<JobReport>,
    /// How many checkpoints have got past all that earlier epochs wrote.
    pub progress: watch::Sender<u64>,
}

/// An error ends the epoch.
type Events = mpsc::UnboundedSender<Result<Event>>;

struct Coordinator {
    host: Host,
    machine: Machine,
    log: Box<dyn Log>,
    workers: Vec<mpsc::UnboundedSender<Order>>,
    requests: Arc<Requests>,
    checkpoints: Arc<Mutex<CheckpointWriter>>,
    is_ordered: bool,
    /// The lanes that have an entry of this epoch in the ledger, or in a prepared branch.
    recorded_lanes: BTreeSet<u32>,
    signals: Signals,
    events: Events,
    tasks: JoinSet<()>,
    ending: Option<Ending>,
}

fn now(host: &Host) -> Now {
    Now {
        instant: Instant::now(),
        unix_ms: (host.clock)(),
    }
}

pub async fn run(host: &Host, epoch: Started, signals: Signals) -> Result<Ending> {
    let Started {
        setup,
        job,
        log,
        committer,
        series,
        links,
    } = epoch;
    let (events, inbox) = mpsc::unbounded_channel();
    let mut tasks = JoinSet::new();
    let mut workers = Vec::new();
    for (worker, link) in links.into_iter().enumerate() {
        tasks.spawn(relay_reports(
            worker,
            link.reports,
            host.limits.silence,
            events.clone(),
        ));
        workers.push(link.orders);
    }
    let header = setup.header.clone();
    let sweeper = Sweeper::new(job.clone(), header.clone(), signals.report.subscribe());
    tasks.spawn(sweeper.clone().run());
    let lake = lake::Publisher::of(&job.sink, &job.store, &host.counters);
    let tender = lake
        .as_ref()
        .map(|own| Tender::new(own.lake.clone(), host.counters.clone()));
    if let Some(tender) = &tender {
        tasks.spawn(tender.clone().run(job.interval));
    }
    let mut coordinator = Coordinator {
        host: host.clone(),
        requests: Arc::new(Requests::new(host, job.clone(), &setup)),
        checkpoints: Arc::new(Mutex::new(CheckpointWriter {
            store: job.store.clone(),
            clock: host.clock,
            series,
            committer,
            lake,
            tender: tender.clone(),
        })),
        is_ordered: setup.planner.scope().sink.takes_ordered_batches,
        recorded_lanes: BTreeSet::new(),
        machine: Machine::new(setup, now(host)),
        log,
        workers,
        signals,
        events,
        tasks,
        ending: None,
    };
    let ending = coordinator.run(inbox).await?;
    if ending == Ending::Completed {
        job.conclude(&header).await?;
        sweeper.finish().await;
        if let Some(tender) = &tender {
            coordinator.tasks.shutdown().await;
            tender.finish().await;
        }
    }
    Ok(ending)
}

async fn relay_reports(
    worker: usize,
    mut reports: BoxStream<'static, Report>,
    silence: Duration,
    events: Events,
) {
    while let Ok(Some(report)) = timeout(silence, reports.next()).await {
        let _ = events.send(Ok(Event::Report(report)));
    }
    let _ = events.send(Ok(Event::WorkerLost { worker }));
}

impl Coordinator {
    async fn run(&mut self, mut inbox: mpsc::UnboundedReceiver<Result<Event>>) -> Result<Ending> {
        let mut next_tick = Instant::now();
        let mut is_handing_over = false;
        let mut arrived = None;
        loop {
            self.machine.set_time(now(&self.host));
            while let Some(event) = arrived.take().or_else(|| inbox.try_recv().ok()) {
                self.take(event?)?;
            }
            self.act().await?;
            if let Some(ending) = self.ending {
                return Ok(ending);
            }
            if !is_handing_over && self.signals.hand_over.is_cancelled() {
                is_handing_over = true;
                self.machine.handle(Event::HandOver)?;
            }
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                let health = LogHealth {
                    troubles: self.log.troubles(),
                    outlook: self.log.outlook(),
                };
                self.machine.handle(Event::Tick(health))?;
            }
            self.machine.advance()?;
            self.act().await?;
            let has_read = self.read_log().await?;
            self.machine.flush()?;
            self.act().await?;
            if has_read || self.machine.is_busy() {
                tokio::task::yield_now().await;
                continue;
            }
            tokio::select! {
                biased;
                event = inbox.recv() => arrived = event,
                Some(ended) = self.tasks.join_next() => ended.map_err(Fault::internal)?,
                waited = self.log.wait(), if self.machine.wants_log_event() => waited?,
                () = self.signals.hand_over.cancelled(), if !is_handing_over => {}
                () = sleep_until(next_tick) => {}
            }
        }
    }

    fn take(&mut self, event: Event) -> Result<()> {
        if let Event::Report(Report::Wrote {
            lane,
            commit_point: Some(_),
            ..
        }) = &event
            && self.requests.job.has_ledger()
        {
            // Ordered batches all write the first lane's entry.
            let lane = if self.is_ordered { 0 } else { *lane };
            self.recorded_lanes.insert(lane);
        }
        let Event::Stored(stored) = &event else {
            return self.machine.handle(event);
        };
        self.signals
            .report
            .send_modify(|report| stored.recorded.header.note_in(report));
        self.machine.handle(event)?;
        self.require_same_keys()
    }

    /// Reads a bounded stretch of the log. Returns whether it had anything.
    async fn read_log(&mut self) -> Result<bool> {
        let most_bytes = 4 * self.host.limits.batch_bytes;
        let (mut events, mut bytes) = (0, 0);
        while events < EVENTS_PER_TURN && bytes < most_bytes && self.machine.wants_log_event() {
            let Some(event) = self.log.next(self.machine.definitions())? else {
                break;
            };
            events += 1;
            if let LogEvent::Rows { changes, .. } = &event {
                bytes += changes
                    .iter()
                    .map(|change| change.size_bytes())
                    .sum::<usize>();
            }
            let is_schema_change = matches!(event, LogEvent::Schema(_));
            let is_commit = matches!(event, LogEvent::Commit(_));
            self.machine.handle(Event::Log(event))?;
            if is_schema_change {
                crash_point("control-read");
            }
            if is_commit && let Some((log, landmark)) = self.log.landmark() {
                self.machine
                    .handle(Event::Landmark(log.clone(), landmark))?;
            }
            if self.machine.has_actions() {
                self.act().await?;
            }
        }
        Ok(events > 0)
    }

    async fn act(&mut self) -> Result<()> {
        for action in self.machine.take_actions() {
            self.perform(action).await?;
        }
        Ok(())
    }

    async fn perform(&mut self, action: Action) -> Result<()> {
        match action {
            // A lost worker is noticed by its reports, not here.
            Action::Send { worker, order } => {
                let _ = self.workers[worker].send(order);
            }
            Action::Spill(blob) => {
                self.requests
                    .job
                    .store
                    .put_blob(Kind::Rows, &blob.name, &blob.body)
                    .await?
            }
            Action::LoadRows(name) => {
                let blob = self.requests.job.store.blob(Kind::Rows, &name).await?;
                self.machine.handle(Event::RowsLoaded(blob))?;
            }
            Action::Describe { names, replaced } => {
                self.spawn(self.requests.clone().describe(names, replaced))
            }
            Action::Plan(request) => self.spawn(self.requests.clone().plan(request)),
            Action::Retry(request) => self.spawn(self.requests.clone().retry(*request)),
            Action::Verify(request) => self.spawn(self.requests.clone().verify(request)),
            Action::FindLogEnd => self.spawn(self.requests.clone().find_log_end()),
            Action::Store(pending) => {
                let checkpoints = self.checkpoints.clone();
                let report = self.signals.report.borrow().clone();
                let lanes = self.recorded_lanes.clone();
                self.spawn(async move {
                    let mut writer = checkpoints.lock().await;
                    let stored = writer.store(*pending, report, lanes).await?;
                    Ok(Event::Stored(Box::new(stored)))
                });
            }
            Action::Acknowledge(position) => self.log.acknowledge(&position),
            Action::Publish(status) => self
                .signals
                .report
                .send_modify(|report| status.merge_into(report)),
            Action::CountSkippedRow => {
                self.host.counters.skipped_rows.inc();
            }
            Action::CountProgress => self.signals.progress.send_modify(|count| *count += 1),
            Action::End(ending) => self.ending = Some(ending),
        }
        Ok(())
    }

    fn spawn(&mut self, task: impl Future<Output = Result<Event>> + Send + 'static) {
        let events = self.events.clone();
        self.tasks.spawn(async move {
            let _ = events.send(task.await);
        });
    }

    /// A key of `hmac()` may be replaced with no edit of the spec. The next epoch has its tables
    /// snapshotted again.
    fn require_same_keys(&self) -> Result<()> {
        let job = &self.requests.job;
        let keyring = read_keyring(&*self.host.connectors, &job.spec)?;
        if job
            .keyring
            .as_ref()
            .is_ok_and(|known| known.fingerprints == keyring.fingerprints)
        {
            return Ok(());
        }
        Err(Fault::retry(
            Reason::KeyChanged,
            "a transform's hmacKey has changed",
        ))
    }
}
