//! Keeps a job running as a string of epochs.

mod allowance;
mod recovery;

use std::time::Duration;

use futures::future::join_all;
use tailrace_core::{
    counter::Term,
    fault::{Fault, Reason, Remedy, Result},
};
use tailrace_crds::{
    assignment::{JobReport, Member, Problem},
    operation::Operation,
    spec::Delivery,
    status::Phase,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::{
    allowance::Allowance,
    recovery::{Faults, Response},
};
pub use crate::epoch::Plan;
use crate::{
    cleanup::{self, Extent},
    coordinator::{self, Signals},
    epoch::{self, Briefing, Incumbent, Start, Started},
    host::Host,
    job::Job,
    machine::messages::Ending,
    store::Store,
};

/// How long a last checkpoint may take. Without one the next epoch replays more, and nothing is
/// lost.
const HAND_OVER_WITHIN: Duration = Duration::from_secs(2);
const STOP_WITHIN: Duration = Duration::from_secs(20);
const RELEASE_WITHIN: Duration = Duration::from_secs(10);
/// If the store takes longer to show a rival, the next claim finds it.
const FIND_RIVAL_WITHIN: Duration = Duration::from_secs(5);
/// Long enough for the operator to hear of a cleanup.
const LINGER_FOR: Duration = Duration::from_secs(2);

/// Runs the job of the latest plan, on the coordinator.
pub struct Supervisor {
    pub host: Host,
    pub plans: watch::Receiver<Plan>,
    pub stop: CancellationToken,
    pub report: watch::Sender<JobReport>,
    /// In a pod: wait for a person or a new plan, where a command would exit.
    pub patient: bool,
}

/// How an attempt at an epoch ended, short of a fault.
enum Turn {
    Again,
    Completed,
    Outranked(Term),
}

/// What the supervisor remembers from one epoch to the next.
#[derive(Default)]
struct Memory {
    faults: Faults,
    incumbent: Incumbent,
    allowance: Allowance,
    has_run: bool,
    /// The last epoch ended with a checkpoint, so it left nothing prepared in the sink.
    is_tidy: bool,
    /// Those of the last epoch's spec.
    operations: Vec<Operation>,
    /// The table of this fault is to be paused by the next epoch.
    rejection: Option<Fault>,
}

impl Memory {
    /// A savepoint that comes with the suspension takes an epoch of its own.
    fn may_suspend(&self, plan: &Plan) -> bool {
        let is_owed = |operation: &Operation| {
            operation.savepoint.is_some() && !self.operations.contains(operation)
        };
        plan.job.spec.suspend && self.is_tidy && !plan.job.spec.operations.iter().any(is_owed)
    }
}

impl Supervisor {
    /// Returns when told to stop and, unless patient, when the job completes or fails.
    pub async fn run(mut self) -> Result<()> {
        let mut memory = Memory {
            incumbent: Incumbent::new(self.host.random_id()),
            ..Memory::default()
        };
        while !self.stop.is_cancelled() {
            let plan = self.plans.borrow_and_update().clone();
            self.observe(&plan);
            if plan.erase {
                self.erase(&plan).await;
                continue;
            }
            if memory.may_suspend(&plan) {
                self.set_phase(Phase::Suspended, None);
                self.rest(|next| !next.job.spec.suspend).await;
                self.report
                    .send_modify(|report| report.phase = Phase::Pending);
                continue;
            }
            let mut turn = self.take_turn(&plan, &mut memory).await;
            if let Err(fault) = &turn
                && fault.remedy != Remedy::Fenced
                && self.is_superseded(&plan, &memory.incumbent).await
            {
                turn = Err(Fault::fenced());
            }
            match turn {
                Ok(Turn::Again) => {}
                Ok(Turn::Completed) => {
                    tracing::info!("the job is complete");
                    self.set_phase(Phase::Completed, None);
                    if !self.patient {
                        break;
                    }
                    self.rest(|next| next.job.spec != plan.job.spec).await;
                    // Before the next generation is observed, or it would seem complete as well.
                    if !self.stop.is_cancelled() {
                        self.set_phase(Phase::Pending, None);
                    }
                }
                Ok(Turn::Outranked(term)) => {
                    self.stand_down(term, Fault::fenced(), &mut memory).await?
                }
                Err(fault) if fault.remedy == Remedy::Fenced => {
                    self.stand_down(plan.term, fault, &mut memory).await?
                }
                Err(fault) if self.stop.is_cancelled() => {
                    tracing::warn!("stopped with no last checkpoint: {fault}")
                }
                Err(fault) => {
                    if let Err(fault) = self.recover(&plan, fault, &mut memory).await {
                        self.release_branches(&plan, &mut memory).await;
                        return Err(fault);
                    }
                }
            }
        }
        let plan = self.plans.borrow().clone();
        self.release_branches(&plan, &mut memory).await;
        if plan.erase {
            self.erase(&plan).await;
        }
        Ok(())
    }

    /// A successor ends this process's sessions and takes its place at the source. That can look
    /// like any fault, so the store is asked.
    async fn is_superseded(&self, plan: &Plan, incumbent: &Incumbent) -> bool {
        if !incumbent.has_claimed() || self.stop.is_cancelled() {
            return false;
        }
        let id = plan.job.checkpoint_id();
        let Ok(store) = Store::open(&*self.host.connectors, &plan.job.spec, &id) else {
            return false;
        };
        match timeout(FIND_RIVAL_WITHIN, store.latest()).await {
            Ok(Ok(Some(last))) => incumbent.is_superseded_by(&last.header, plan.term),
            _ => false,
        }
    }

    async fn take_turn(&mut self, plan: &Plan, memory: &mut Memory) -> Result<Turn> {
        let (host, stop, report) = (self.host.clone(), self.stop.clone(), self.report.clone());
        let briefing = Briefing {
            probe: !memory.has_run,
            rejection: memory.rejection.as_ref(),
            ceiling: memory.allowance.ceiling,
            incumbent: &mut memory.incumbent,
            report: &report,
        };
        let is_edited = |next: &Plan| next.job.spec != plan.job.spec && !next.runs_as(plan);
        let start = tokio::select! {
            biased;
            start = epoch::start(&host, plan, briefing) => start?,
            () = stop.cancelled() => return Ok(Turn::Again),
            () = self.until_plan(is_edited) => return Ok(Turn::Again),
        };
        if !matches!(start, Start::Reset) {
            memory.operations.clone_from(&plan.job.spec.operations);
        }
        match start {
            Start::Running(epoch) => self.run_epoch(plan, *epoch, memory).await,
            Start::Reset => Ok(Turn::Again),
            Start::Outranked(term) => Ok(Turn::Outranked(term)),
            Start::Completed(position) => {
                self.report
                    .send_modify(|report| report.position = Some(position));
                memory.is_tidy = true;
                Ok(Turn::Completed)
            }
        }
    }

    async fn run_epoch(
        &mut self,
        plan: &Plan,
        mut epoch: Started,
        memory: &mut Memory,
    ) -> Result<Turn> {
        memory.has_run = true;
        memory.is_tidy = false;
        memory.rejection = None;
        memory.allowance.epoch_begins(&epoch.setup.shares);
        // One lane cannot block itself, so it gets past whatever made several block each other.
        let is_narrowed = memory.faults.contentions > 1;
        if is_narrowed {
            epoch.setup.shares.lanes = 1;
        }
        self.report.send_modify(|report| {
            report.superseded = false;
            report
                .problem
                .take_if(|problem| problem.needs_person || memory.faults.failures < 2);
        });

        let (host, stop) = (self.host.clone(), self.stop.clone());
        let mut absent = plan.members.clone();
        absent.retain(|member| !epoch.setup.workers.contains(&member.name));
        let (progress, mut progressed) = watch::channel(0);
        let hand_over = CancellationToken::new();
        let signals = Signals {
            hand_over: hand_over.clone(),
            report: self.report.clone(),
            progress,
        };
        let running = coordinator::run(&host, epoch, signals);
        let arrival = await_any(&host, &absent);
        tokio::pin!(running, arrival);
        let report = self.report.clone();
        let patience = loop {
            tokio::select! {
                biased;
                Ok(()) = progressed.changed() => {
                    memory.faults = Faults::default();
                    report.send_modify(|report| {
                        report.problem.take_if(|problem| !problem.needs_person);
                    });
                    if is_narrowed && *progressed.borrow() > 1 {
                        break STOP_WITHIN;
                    }
                }
                () = std::future::ready(()), if plan.job.spec.suspend => break STOP_WITHIN,
                ending = &mut running => return Ok(ended(ending?, memory)),
                () = stop.cancelled() => break STOP_WITHIN,
                () = self.until_plan(|next| !next.runs_as(plan)) => break HAND_OVER_WITHIN,
                () = &mut arrival => break HAND_OVER_WITHIN,
            }
        };
        hand_over.cancel();
        match timeout(patience, running).await {
            Ok(ending) => Ok(ended(ending?, memory)),
            Err(_) if stop.is_cancelled() => Err(Fault::retry(
                Reason::SlowSink,
                "the sink did not finish its writes in time",
            )),
            Err(_) => Ok(Turn::Again),
        }
    }

    /// Returns the fault if the job is not to be tried again.
    async fn recover(&mut self, plan: &Plan, fault: Fault, memory: &mut Memory) -> Result<()> {
        let restart = &plan.job.spec.restart;
        match memory.faults.respond(&fault, restart) {
            Response::Restart => {
                tracing::warn!("{fault}; starting a new epoch");
                self.report
                    .send_modify(|report| report.phase = Phase::Recovering);
            }
            Response::PauseTable { wait } => {
                if let Some(name) = &fault.table {
                    tracing::warn!("{fault}; pausing {name} while the other tables go on");
                }
                if let Some(wait) = wait {
                    self.report
                        .send_modify(|report| report.problem = Some(fault.problem()));
                    self.stop.run_until_cancelled(sleep(wait)).await;
                }
                memory.rejection = Some(fault);
            }
            Response::UseFewerConnections { wait } => {
                memory.allowance.refused(&fault);
                self.set_phase(Phase::Recovering, Some(fault.problem()));
                self.stop.run_until_cancelled(sleep(wait)).await;
            }
            Response::Fail { fault, wait } => {
                // A command that could never start is more likely mistyped than unlucky, unless
                // another process that runs it is in its way.
                let has_rival =
                    memory.incumbent.has_displaced_another || fault.reason == Reason::StoreBusy;
                let may_pass = !fault.needs_person()
                    && (memory.has_run || has_rival || restart.attempts.is_some());
                if !self.patient && !may_pass {
                    return Err(fault);
                }
                self.report_failure(&fault, wait);
                let edited = self.rest(|next| next.job.spec != plan.job.spec);
                if timeout(wait.unwrap_or(Duration::MAX), edited).await.is_ok() {
                    memory.faults.failures = 0;
                    self.set_phase(Phase::Pending, None);
                }
            }
        }
        Ok(())
    }

    fn report_failure(&self, fault: &Fault, wait: Option<Duration>) {
        let is_known =
            fault.needs_person() && self.report.borrow().problem == Some(fault.problem());
        match wait {
            _ if is_known => {}
            Some(wait) => tracing::error!("{fault} (retrying in {wait:?})"),
            None => tracing::error!("{fault}"),
        }
        let phase = if fault.needs_person() {
            Phase::Failed
        } else {
            Phase::Recovering
        };
        self.set_phase(phase, Some(fault.problem()));
    }

    /// A superseded coordinator claims again only under a newer term, or two would take turns for
    /// ever.
    async fn stand_down(&mut self, term: Term, fault: Fault, memory: &mut Memory) -> Result<()> {
        // What is left in the sink is now its successor's to resolve.
        memory.is_tidy = true;
        if !self.patient {
            return Err(fault);
        }
        tracing::warn!("{fault}");
        self.report.send_modify(|report| {
            report.phase = Phase::Recovering;
            report.problem = Some(fault.problem());
            report.superseded = true;
            report.term = term.0;
        });
        self.rest(|next| next.term > term).await;
        self.report.send_modify(|report| report.superseded = false);
        Ok(())
    }

    /// A prepared branch keeps its locks until the job runs again, which may be never. Starting an
    /// epoch resolves them.
    async fn release_branches(&self, plan: &Plan, memory: &mut Memory) {
        let sink = &plan.job.spec.sink;
        let is_two_phase = sink.is_relational() && sink.delivery() == Delivery::TwoPhase;
        if !is_two_phase || !memory.has_run || memory.is_tidy || plan.erase {
            return;
        }
        let briefing = Briefing {
            probe: false,
            rejection: None,
            ceiling: memory.allowance.ceiling,
            incumbent: &mut memory.incumbent,
            report: &self.report,
        };
        let started = timeout(RELEASE_WITHIN, epoch::start(&self.host, plan, briefing)).await;
        if !matches!(started, Ok(Ok(_))) {
            tracing::warn!(
                "prepared transactions may remain in the sink until the job next starts"
            );
        }
    }

    /// One attempt, which being told to stop does not cut short: the pod may be going with its job.
    async fn erase(&mut self, plan: &Plan) {
        if !self.report.borrow().erased {
            let erase = async {
                let job = Job::open(&*self.host.connectors, &plan.job)?;
                cleanup::erase(&job, Some(&plan.owner), Extent::default()).await
            };
            let outcome = match timeout(STOP_WITHIN, erase).await {
                Ok(outcome) => outcome,
                Err(_) => Err(Fault::retry(
                    Reason::SlowSink,
                    "removing the job's records took too long",
                )),
            };
            for line in outcome.iter().flatten() {
                tracing::info!("{line}");
            }
            self.report.send_modify(|report| {
                report.erased = outcome.is_ok();
                report.problem = outcome.err().map(|fault| fault.problem());
            });
        }
        sleep(LINGER_FOR).await;
    }

    /// Waits for a plan that is `awaited`. The others need no new epoch, so they count as observed.
    async fn until_plan(&mut self, awaited: impl Fn(&Plan) -> bool) {
        loop {
            let plan = self.plans.borrow_and_update().clone();
            if awaited(&plan) || plan.erase {
                return;
            }
            self.observe(&plan);
            if self.plans.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// The same, until told to stop.
    async fn rest(&mut self, awaited: impl Fn(&Plan) -> bool) {
        self.stop
            .clone()
            .run_until_cancelled(self.until_plan(awaited))
            .await;
    }

    fn observe(&self, plan: &Plan) {
        let generation = plan.job.metadata.generation.unwrap_or_default();
        self.report
            .send_modify(|report| report.generation = generation);
    }

    fn set_phase(&self, phase: Phase, problem: Option<Problem>) {
        self.report.send_modify(|report| {
            report.phase = phase;
            report.problem = problem;
        });
    }
}

fn ended(ending: Ending, memory: &mut Memory) -> Turn {
    memory.is_tidy = true;
    match ending {
        Ending::Completed => Turn::Completed,
        Ending::HandedOver => Turn::Again,
    }
}

/// Returns once one of these workers answers, so never if there are none.
async fn await_any(host: &Host, members: &[Member]) {
    if members.is_empty() {
        return std::future::pending().await;
    }
    loop {
        let greetings = join_all(members.iter().map(|member| host.greet(member))).await;
        if greetings.iter().any(Option::is_some) {
            return;
        }
        sleep(host.limits.pulse()).await;
    }
}
