//! Plays the operator, the user, and bad luck.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tailrace_core::{counter::Term, fault::Result};
use tailrace_crds::{
    CdcJob,
    assignment::{JobReport, Member},
    operation::{Operation, OperationState},
    spec::{CdcJobSpec, Delivery, StartupMode},
};
use tokio::{sync::watch, time::Instant};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    node::Node,
    scenario::{Scenario, SinkKind, Transform},
    sink::Rejection,
    world::{NODES, World, clock},
};
use crate::{
    host::Host,
    store::Store,
    stored::paths,
    supervisor::{Plan, Supervisor},
};

/// A supervisor, for as long as its node lives. One that has been replaced is not told.
struct Coordinator {
    node: usize,
    plans: watch::Sender<Plan>,
    reports: watch::Receiver<JobReport>,
    stop: CancellationToken,
    task: AbortOnDropHandle<Result<()>>,
}

#[derive(Clone, Copy, Debug)]
enum Disturbance {
    Crash,
    CrashAndUpgrade,
    Freeze,
    CutOff,
    Rescale,
    FreezeAndReplaceCoordinator,
    ReplaceCoordinator,
    RejectRows,
    Recopy,
    SpoilRow,
    Edit,
    Reset,
    Savepoint,
    BackUpOrRestoreSink,
    Attend,
}

/// Each with its weight.
const DISTURBANCES: [(Disturbance, usize); 15] = [
    (Disturbance::CrashAndUpgrade, 4),
    (Disturbance::Crash, 6),
    (Disturbance::Freeze, 2),
    (Disturbance::CutOff, 2),
    (Disturbance::Rescale, 4),
    (Disturbance::FreezeAndReplaceCoordinator, 2),
    (Disturbance::ReplaceCoordinator, 4),
    (Disturbance::RejectRows, 4),
    (Disturbance::Recopy, 2),
    (Disturbance::SpoilRow, 3),
    (Disturbance::Edit, 3),
    (Disturbance::Reset, 1),
    (Disturbance::Savepoint, 3),
    (Disturbance::BackUpOrRestoreSink, 3),
    (Disturbance::Attend, 2),
];

pub struct Cluster {
    world: World,
    /// Rises when a new job begins from a savepoint.
    generation: u32,
    from_savepoint: Option<String>,
    operations: Vec<Operation>,
    term: Term,
    workers: u64,
    /// The last is the one that the operator has named.
    coordinators: Vec<Coordinator>,
}

impl Cluster {
    pub fn start(world: World) -> Self {
        let mut cluster = Self {
            workers: 1 + world.below(NODES as u64),
            world,
            generation: 0,
            from_savepoint: None,
            operations: Vec::new(),
            term: Term(0),
            coordinators: Vec::new(),
        };
        cluster.name_coordinator(0);
        cluster
    }

    fn plan(&self) -> Plan {
        let mut spec: CdcJobSpec =
            serde_json::from_value(self.world.lock().scenario.spec()).unwrap();
        spec.operations.clone_from(&self.operations);
        if let Some(path) = &self.from_savepoint {
            spec.source.startup.mode = StartupMode::Savepoint;
            spec.source.startup.savepoint = Some(path.clone());
        }
        let member = |number: u64| Member {
            name: number.to_string(),
            address: String::new(),
        };
        Plan {
            job: CdcJob::new(&format!("job{}", self.generation), spec),
            owner: format!("owner{}", self.generation),
            term: self.term,
            members: (0..self.workers).map(member).collect(),
            erase: false,
        }
    }

    fn current(&self) -> &Coordinator {
        self.coordinators.last().unwrap()
    }

    fn announce(&self) {
        self.current().plans.send_replace(self.plan());
    }

    fn name_coordinator(&mut self, node: usize) {
        self.term = self.term.next();
        self.start_coordinator(node);
    }

    /// A second process with the first one's plan, as when one file is run twice.
    pub fn start_rival(&mut self) {
        self.start_coordinator((self.current().node + 1) % NODES);
    }

    pub fn count_superseded(&self) -> usize {
        let coordinators = self.coordinators.iter();
        coordinators
            .filter(|coordinator| coordinator.reports.borrow().superseded)
            .count()
    }

    fn start_coordinator(&mut self, node: usize) {
        self.coordinators
            .retain(|coordinator| coordinator.node != node);
        let (plans, plan) = watch::channel(self.plan());
        let (report, reports) = watch::channel(JobReport::default());
        let place = Arc::new(Node {
            world: self.world.clone(),
            number: node,
        });
        let world = self.world.clone();
        let host = Host {
            connectors: place.clone(),
            network: place,
            limits: self.world.lock().limits,
            counters: Arc::default(),
            random: Arc::new(move || world.below(u64::MAX)),
            clock,
        };
        let stop = CancellationToken::new();
        let supervisor = Supervisor {
            host,
            plans: plan,
            stop: stop.clone(),
            report,
            patient: true,
        };
        let task = AbortOnDropHandle::new(tokio::spawn(supervisor.run()));
        self.coordinators.push(Coordinator {
            node,
            plans,
            reports,
            stop,
            task,
        });
    }

    pub async fn disturb(&mut self) {
        let world = self.world.clone();
        let weighted = DISTURBANCES
            .iter()
            .flat_map(|&(disturbance, weight)| vec![disturbance; weight]);
        let disturbance = world.pick(&weighted.collect::<Vec<_>>());
        let node = world.below(NODES as u64) as usize;
        let current = self.current().node;
        let until = Instant::now() + Duration::from_millis(world.below(9000));
        tracing::info!("{disturbance:?}, with node {node}");
        match disturbance {
            Disturbance::Crash => self.crash(if world.one_in(2) { current } else { node }),
            Disturbance::CrashAndUpgrade => {
                world.lock().upgrade();
                self.crash(current);
            }
            Disturbance::Freeze => world.lock().nodes[node].frozen_until = until,
            Disturbance::CutOff => world.lock().nodes[node].cut_off_until = until,
            Disturbance::Rescale => {
                self.workers = 1 + world.below(NODES as u64);
                self.announce();
            }
            Disturbance::FreezeAndReplaceCoordinator => {
                world.lock().nodes[current].frozen_until = until;
                self.name_coordinator((current + 1) % NODES);
            }
            Disturbance::ReplaceCoordinator => self.name_coordinator(node),
            Disturbance::RejectRows => {
                let mut state = world.lock();
                let (table, every) = (state.any_table(), 1 + i128::from(state.dice.below(8)));
                state.sink.rejection = Some(Rejection {
                    table,
                    every,
                    until,
                });
            }
            Disturbance::Recopy => {
                let table = world.lock().any_table();
                self.operate("recopy", json!([table.to_string()]));
            }
            Disturbance::SpoilRow => {
                if world.lock().spoil_row() {
                    self.operate("repair", json!(["s.*"]));
                }
            }
            Disturbance::Edit => self.edit(),
            Disturbance::Reset => {
                world.lock().scenario.has_missed_ddl = true;
                self.operate("reset", json!({"mode": "Initial"}));
            }
            Disturbance::Savepoint => self.take_or_restore_savepoint(node).await,
            Disturbance::BackUpOrRestoreSink => {
                let is_lake = world.lock().scenario.sink.is_lake();
                let went_back = if is_lake {
                    world.one_in(2) && world.lock().roll_back_table()
                } else {
                    world.lock().back_up_or_restore_sink()
                };
                if went_back {
                    self.announce();
                }
            }
            Disturbance::Attend => {
                self.attend();
            }
        }
    }

    fn crash(&mut self, node: usize) {
        self.world.crash(node);
        if node == self.current().node {
            self.start_coordinator(node);
        } else {
            self.coordinators
                .retain(|coordinator| coordinator.node != node);
        }
    }

    fn operate(&mut self, kind: &str, argument: Value) {
        let operation =
            json!({"name": format!("{kind}-{}", self.operations.len()), kind: argument});
        self.operations
            .push(serde_json::from_value(operation).unwrap());
        self.announce();
    }

    fn edit(&mut self) {
        {
            let state = &mut *self.world.lock();
            let (dice, scenario) = (&mut state.dice, &mut state.scenario);
            match dice.below(3) {
                0 => scenario.transform = dice.pick(&Transform::ALL),
                1 => {
                    scenario.excluded = dice.pick(&Scenario::EXCLUSIONS);
                    scenario.once_excluded.extend(scenario.excluded);
                }
                // A new job needs the ledger of the one before, until it has started.
                _ if self.from_savepoint.is_some() => scenario.interval_ms = 50 + dice.below(2000),
                _ => scenario.delivery = dice.pick(scenario.sink.deliveries()),
            }
            tracing::info!("{scenario:?}");
        }
        self.announce();
    }

    async fn take_or_restore_savepoint(&mut self, node: usize) {
        let Some(path) = self.usable_savepoint().await else {
            return self.operate("savepoint", json!({}));
        };
        tracing::info!("a new job begins from {path}");
        self.coordinators.clear();
        self.world.lock().scenario.has_missed_ddl = true;
        self.generation += 1;
        self.from_savepoint = Some(path);
        self.operations.clear();
        self.name_coordinator(node);
    }

    /// The job's latest, if it is stored and the sink's ledger shows that it has its rows. A lake
    /// needs no ledger.
    async fn usable_savepoint(&self) -> Option<String> {
        let scenario = self.world.lock().scenario.clone();
        let has_ledger =
            scenario.sink == SinkKind::Tables && scenario.delivery != Delivery::AtLeastOnce;
        if !has_ledger && !scenario.sink.is_lake() {
            return None;
        }
        let job = self.plan().job.checkpoint_id();
        let operation = self
            .operations
            .iter()
            .rfind(|operation| operation.savepoint.is_some())?;
        let path = paths::savepoint(&job, &operation.name);
        let objects = self.world.lock().objects.clone();
        let saved = Store::new(objects, "memory", &path)
            .latest()
            .await
            .unwrap()?;
        if scenario.sink.is_lake() {
            return Some(path);
        }
        let sealed = self.world.lock().sink.registration(&job)?.sealed;
        if sealed > saved.header.sealed {
            Some(path)
        } else {
            None
        }
    }

    /// A user who hears that a savepoint is saved may delete the job at once.
    pub async fn require_reported_savepoints(&self) -> Result<(), String> {
        let report = self.current().reports.borrow().clone();
        for status in report.operations {
            if !status.name.starts_with("savepoint") || status.state != OperationState::Succeeded {
                continue;
            }
            let path = paths::savepoint(&self.plan().job.checkpoint_id(), &status.name);
            let objects = self.world.lock().objects.clone();
            let manifests = Store::new(objects, "memory", &path).list("manifests").await;
            if manifests.unwrap().is_empty() {
                return Err(format!("{path} is reported, and not stored"));
            }
        }
        Ok(())
    }

    /// Does what the job's report asks of the operator and of the user, and returns that.
    pub fn attend(&mut self) -> JobReport {
        let report = self.current().reports.borrow().clone();
        if report.superseded {
            self.term = self.term.next();
            self.announce();
        }
        for note in &report.troubled_tables {
            if let Some(id) = &note.error_id
                && note.message.contains(Rejection::POISONED)
                && self
                    .operations
                    .iter()
                    .all(|operation| operation.skip.as_ref() != Some(id))
            {
                self.operate("skip", json!(id));
            }
        }
        report
    }

    /// As a user would, for whom a repair has failed under the faults, or has come too early.
    pub fn repair_again(&mut self, report: &JobReport) {
        let last = self
            .operations
            .iter()
            .rfind(|operation| operation.repair.is_some());
        let has_ended = |operation: &Operation| {
            let mut statuses = report.operations.iter();
            statuses.any(|status| {
                status.name == operation.name && status.state != OperationState::Pending
            })
        };
        if last.is_none_or(has_ended) {
            self.operate("repair", json!(["s.*"]));
        }
    }

    pub async fn stop(mut self) -> Result<(), String> {
        let current = self.coordinators.pop().unwrap();
        current.stop.cancel();
        current.task.await.unwrap().map_err(|fault| fault.message)
    }
}
