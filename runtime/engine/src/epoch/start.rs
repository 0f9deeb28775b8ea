//! The steps that start an epoch.
//!
//! The order matters. The claim, being the next manifest, stops any earlier coordinator from
//! storing another checkpoint. The fence then stops every earlier writer, and only after that is
//! the ledger read, so it is final. Each check that can refuse the job comes before the first write
//! to the sink.

use std::sync::Arc;

use futures::future::join_all;
use tailrace_core::{
    counter::{Seal, Term},
    fault::{Fault, Reason, Result},
    finding::Finding,
    position::Position,
    sink::{Committer, Ledger, SinkInfo},
    source::Log,
};
use tailrace_crds::assignment::JobReport;
use tokio::sync::watch;

use super::{
    claim::{self, Claim, Claimant},
    incumbent::Incumbent,
    inheritance::inherit,
    lost_log, origin,
    plan::Plan,
    savepoint, survey,
};
use crate::{
    audit::audit,
    coverage::{Rare, reached},
    host::Host,
    job::Job,
    lake,
    machine::{Beginning, Sealing, Setup, messages::log_new_warnings},
    planner::{Edit, Planner},
    protocol::{Link, Order},
    scope::{Scope, capabilities::Capabilities},
    shares::{Room, Shares},
    state::{State, header::Header},
    store::Series,
    stored::{self, checkpoint::Manifest},
};

/// What came of an attempt to start an epoch.
pub enum Start {
    Running(Box<Started>),
    /// The job reached its stop earlier; this is its position.
    Completed(String),
    /// A coordinator of this later term has claimed the job.
    Outranked(Term),
    /// The checkpoint has been replaced by a new beginning, from which an epoch is yet to start.
    Reset,
}

/// An epoch that is ready to run.
pub struct Started {
    pub setup: Setup,
    pub job: Job,
    pub log: Box<dyn Log>,
    pub committer: Box<dyn Committer>,
    pub series: Series,
    /// In the order of the setup's workers.
    pub links: Vec<Link>,
}

/// What the supervisor knows that the checkpoint does not.
pub struct Briefing<'a> {
    /// This process has yet to test the store.
    pub probe: bool,
    /// The last epoch ended with this, as the sink rejected a table's rows.
    pub rejection: Option<&'a Fault>,
    /// The most connections to ask of the sink, once it has refused some.
    pub ceiling: Option<usize>,
    pub incumbent: &'a mut Incumbent,
    pub report: &'a watch::Sender<JobReport>,
}

struct Starter<'a> {
    host: &'a Host,
    plan: &'a Plan,
    job: Job,
}

pub async fn start(host: &Host, plan: &Plan, briefing: Briefing<'_>) -> Result<Start> {
    let job = Job {
        clock: host.clock,
        ..Job::open(&*host.connectors, &plan.job)?
    };
    if briefing.probe {
        job.store.probe((host.random)()).await?;
    }
    let last = job.store.latest().await?;
    if let Some(last) = &last {
        // So that a job which cannot start still shows how far behind it is.
        let stored = job.report_of(last).await;
        briefing
            .report
            .send_modify(|report| report.recall_lag(stored));
        if is_complete(&job, last).await? {
            job.conclude(&last.header).await?;
            // The coordinator that completed it may have gone before anyone heard.
            briefing.report.send_modify(|report| {
                if report.epoch < last.report.epoch {
                    *report = JobReport {
                        generation: report.generation,
                        phase: report.phase,
                        last_checkpoint_ms: Some(last.header.written_ms),
                        ..last.report.clone()
                    };
                }
            });
            return Ok(Start::Completed(
                job.source.show_position(&last.state.position),
            ));
        }
    }
    let report = briefing.report;
    let starter = Starter {
        host,
        plan,
        job: job.clone(),
    };
    let outcome = starter.start(briefing).await;
    if let (Err(fault), Some(last)) = (&outcome, &last)
        && fault.reason != Reason::SourceUnreachable
    {
        report_outlook(&job, &last.header, report).await;
    }
    outcome
}

/// The source keeps its log also for a job that cannot start, which is when that matters most.
async fn report_outlook(job: &Job, header: &Header, report: &watch::Sender<JobReport>) {
    let Ok(outlook) = job.source.outlook(job.follower(header)).await else {
        return;
    };
    report.send_modify(|report| {
        log_new_warnings(&outlook.warnings, report);
        report.retained_log_bytes = outlook.retained_bytes;
        report.spare_log_bytes = outlook.spare_bytes;
        report.warnings = outlook.warnings;
    });
}

async fn is_complete(job: &Job, last: &Manifest) -> Result<bool> {
    let Some(reached) = &last.header.completed else {
        return Ok(false);
    };
    let pending = last.state.operations.pending(&job.spec.operations);
    if !last.header.branches.is_empty() || pending.iter().any(|operation| operation.skip.is_none())
    {
        return Ok(false);
    }
    if !lake::are_made(&job.store, &last.state.sink.staging.due).await? {
        return Ok(false);
    }
    let stop = origin::stop_of(job, &last.state.position).await?;
    Ok(*reached == stored::stop_text(stop.as_ref()))
}

impl Starter<'_> {
    async fn start(self, briefing: Briefing<'_>) -> Result<Start> {
        let job = &self.job;
        let (greeted, source, sink) = futures::join!(
            self.greet_workers(),
            job.source.inspect(&job.id),
            job.inspect_sink()
        );
        let (source, sink) = (source?, sink?);
        Finding::require(&source.findings)?;
        Finding::require(&sink.findings)?;
        let (workers, links) = greeted?;
        let scope = job.scope(&source, &sink)?;
        let capabilities = scope.sink;

        let claim = self.claim(&scope, &sink, briefing.incumbent).await?;
        let (manifest, has_unrecorded_writes, reliance) = match claim {
            Claim::Won {
                manifest,
                has_unrecorded_writes,
                reliance,
            } => (*manifest, has_unrecorded_writes, reliance),
            Claim::Outranked(term) => return Ok(Start::Outranked(term)),
        };
        if origin::is_reset_due(job, &manifest.state) {
            origin::reset(job, manifest, scope, &sink).await?;
            return Ok(Start::Reset);
        }
        let mut header = manifest.header.clone();
        // Asked again, as the last coordinator could store checkpoints until the claim.
        let sink = job.inspect_sink().await?;
        claim::require_sink_whole(job, &header, &sink)?;
        let (mut series, mut state) = Series::resume(job.store.clone(), manifest).await?;
        if header.registered && sink.registers_all && sink.registration.is_none() {
            return Err(claim::sink_behind());
        }
        // A lake has no seal by which another kind of sink could be told from it.
        if state.sink.staging.is_used != capabilities.is_staged {
            return Err(claim::sink_behind());
        }
        savepoint::refuse_taken_names(job, &header.lineage, &mut state).await?;
        let (stored_scope, edit) = self.compare_settings(scope, &state).await?;
        let stop = origin::stop_of(job, &state.position).await?;
        let log = match self.open_log(&header, &state).await {
            Err(fault) if !lost_log::is_lost(&fault) => return Err(fault),
            log => log,
        };

        let token = job.fencing_token(&header);
        let (mut committer, ledger) = job.sink.fence(&token, &header.branches).await?;
        let inherited = inherit(&header, &series.lane_entries, &ledger.lanes, reliance)?;
        let room = Room {
            offered: sink.connections,
            ceiling: briefing.ceiling,
            is_source_server: capabilities.is_source_server,
        };
        let shares = self.share_out(workers.len(), room, &capabilities).await?;
        let mut planner = Planner::new(state, stored_scope);
        take_chunks(&mut planner, &ledger)?;
        let mut lake = lake::Publisher::of(&job.sink, &job.store, &self.host.counters);
        if let Some(lake) = &mut lake {
            if let Some(edit) = &edit {
                lake.leaving = planner.targets_left_by(edit);
            }
            let outcomes = lake.make_all(&planner.state().sink.staging.due).await?;
            planner.commits_ended(outcomes);
        }
        let mut applied = planner.state().position.clone();
        applied.merge(&inherited.position);
        let followed = match log {
            Ok(log) => {
                let confirmed = self.confirm_source(&header, &planner, &applied).await;
                confirmed.map(|trust| (log, trust))
            }
            Err(lost) => Err(lost),
        };
        let (log, trust) = match followed {
            Err(lost) if lost_log::is_lost(&lost) && capabilities.is_append_only => {
                let last = briefing.report.borrow();
                return Err(lost_log::missed_events(job, &lost, &applied, &last));
            }
            Err(lost) if lost_log::is_lost(&lost) => {
                let log =
                    lost_log::skip(job, lost, &applied, &mut planner, &mut header, &mut series);
                (log.await?, Trust::All)
            }
            followed => followed?,
        };
        let sealing = sealing(&header, &capabilities, ledger.mark)?;
        planner.note_defects(audit(&mut *committer, lake.as_ref(), planner.state()).await?);
        let mut has_transition = planner.begin_recopies(&job.spec.operations);
        if let Some(edit) = edit {
            has_transition |= planner.begin_edit(edit);
        }
        if let Some(fault) = briefing.rejection {
            planner.discard_if_out_of_order(fault);
        }
        if let Some(name) = briefing.rejection.and_then(Fault::rejected_table) {
            planner.pause_rejected(
                name,
                job.source.head().await?,
                inherited.applied(header.key_groups),
            );
            has_transition = true;
        }
        if trust == Trust::LogAlone {
            planner.distrust_snapshots_beyond(&applied);
            has_transition = true;
        }
        if sealing == Sealing::AfterNextCheckpoint {
            reached(Rare::SinkWentBack);
            tracing::warn!(
                "the sink has gone back to an earlier state, so every table is snapshotted again"
            );
            planner.distrust_sink();
            has_transition = true;
        }
        if has_unrecorded_writes {
            planner.distrust_unrecorded_writes(&job.source.head().await?);
            if !capabilities.is_append_only && job.source.has_failed_over(&applied).await? {
                planner.doubt_all(
                    "with no ledger, the sink may have commits that a failover has lost",
                );
            }
            has_transition = true;
        }

        let spec = serde_json::to_string(&job.spec).map_err(Fault::internal)?;
        for link in &links {
            // A lost worker is noticed by its reports.
            let _ = link.orders.send(Order::Open {
                token: token.clone(),
                spec: spec.clone(),
            });
        }
        let position = job.source.show_position(&planner.state().position);
        tracing::info!(
            "epoch {} starts at {position:?} with {} worker(s)",
            header.epoch,
            links.len()
        );
        header.registered = true;
        if sealing == Sealing::Never {
            header.sealed = Seal(0);
        }
        let chunks = ledger
            .chunks
            .iter()
            .map(|record| (record.snapshot, record.chunk))
            .collect();
        let source = job.source.clone();
        let setup = Setup {
            job: job.id.clone(),
            spec: job.spec.clone(),
            store_url: job.store.url.clone(),
            interval: job.interval,
            header,
            planner,
            inherited: Arc::new(inherited),
            beginning: Beginning {
                has_transition,
                sealing,
                chunks,
            },
            stop,
            shares,
            workers,
            limits: self.host.limits,
            show_position: Box::new(move |position| source.show_position(position)),
        };
        Ok(Start::Running(Box::new(Started {
            setup,
            job: self.job,
            log,
            committer,
            series,
            links,
        })))
    }

    /// The names of those that answer, and their links.
    async fn greet_workers(&self) -> Result<(Vec<String>, Vec<Link>)> {
        let members = &self.plan.members;
        let greetings = join_all(members.iter().map(|member| self.host.greet(member))).await;
        let answered = members
            .iter()
            .zip(greetings)
            .filter_map(|(member, link)| Some((member.name.clone(), link?)));
        let (names, links): (Vec<_>, Vec<_>) = answered.unzip();
        if links.is_empty() {
            let message = "no worker answers; check the job's pods and the network between them";
            return Err(Fault::retry(Reason::NoWorkers, message));
        }
        Ok((names, links))
    }

    /// Call it after the fence, which may have made room by ending older sessions.
    async fn share_out(
        &self,
        workers: usize,
        mut room: Room,
        sink: &Capabilities,
    ) -> Result<Shares> {
        let (limits, throttles) = (&self.host.limits.for_sink(sink), self.job.spec.limits);
        if Shares::new(workers, limits, throttles, room).lacks_room {
            room.offered = room.offered.max(self.job.inspect_sink().await?.connections);
        }
        Ok(Shares::new(workers, limits, throttles, room))
    }

    /// Writes the next manifest, after the job's first if there is none.
    async fn claim(
        &self,
        scope: &Scope,
        sink: &SinkInfo,
        incumbent: &mut Incumbent,
    ) -> Result<Claim> {
        let claimant = Claimant {
            job: &self.job,
            owner: &self.plan.owner,
            term: self.plan.term,
        };
        for _ in 0..claim::ATTEMPTS {
            let Some(last) = self.job.store.latest().await? else {
                claim::require_same_job(&self.job, None, sink)?;
                let founded = origin::found(self.host, &claimant, scope).await;
                // Another process may have begun the job meanwhile, and filled the sink's tables.
                if founded.is_err() && !matches!(self.job.store.latest().await, Ok(Some(_))) {
                    founded?;
                }
                continue;
            };
            if incumbent.is_superseded_by(&last.header, self.plan.term) {
                return Err(Fault::fenced());
            }
            let was_running = self.job.is_running(&last.header);
            let writer = incumbent.writer_id(&self.host.random_id());
            if let Some(claim) = claimant.try_claim(last, sink, writer).await? {
                if let Claim::Won { manifest, .. } = &claim {
                    incumbent.note_claim(&manifest.header, was_running);
                }
                return Ok(claim);
            }
        }
        Err(claim::contested())
    }

    /// Returns the scope that the checkpoint was taken under, and the spec's if that differs.
    async fn compare_settings(
        &self,
        mut scope: Scope,
        state: &State,
    ) -> Result<(Scope, Option<Edit>)> {
        scope.masks = state.masks.clone();
        let stored_scope = scope.with(state.settings.clone())?;
        if scope.settings == state.settings {
            return Ok((stored_scope, None));
        }
        let tables = self.job.source.tables().await?;
        scope.review(&tables)?;
        survey::require_transforms(&self.job, &scope, &tables).await?;
        Ok((stored_scope, Some(Edit { scope, tables })))
    }

    async fn open_log(&self, header: &Header, state: &State) -> Result<Box<dyn Log>> {
        let source = &self.job.source;
        let follower = Some(self.job.follower(header));
        let defined: Vec<_> = state.tables.defs().map(|(name, _)| name.clone()).collect();
        if state.position.is_empty() && !defined.is_empty() {
            // No snapshot will have the log carry these.
            for (name, description) in defined
                .iter()
                .zip(source.describe(&defined, follower).await?)
            {
                description.map_err(|fault| fault.about(name))?;
            }
        }
        source.log(&state.position, follower).await
    }

    /// Fails unless the source still has all that the sink has.
    async fn confirm_source(
        &self,
        header: &Header,
        planner: &Planner,
        applied: &Position,
    ) -> Result<Trust> {
        let source = &self.job.source;
        let follower = self.job.follower(header);
        source.confirm(applied, follower).await?;
        // Apart, since a chunk may have been read in a later history than the log, whose landmark
        // it would hide.
        let mut snapshotted = Position::default();
        for (_, snapshot) in planner.queue().snapshots() {
            snapshotted.merge(&snapshot.until);
        }
        if !applied.covers(&snapshotted) && source.may_have_lost_more(applied).await? {
            return Ok(Trust::LogAlone);
        }
        if !snapshotted.is_empty() {
            source.confirm(&snapshotted, follower).await?;
        }
        Ok(Trust::All)
    }
}

/// What the source vouches for.
#[derive(PartialEq)]
enum Trust {
    All,
    /// Not what chunks saw beyond the log that has been applied.
    LogAlone,
}

fn take_chunks(planner: &mut Planner, ledger: &Ledger) -> Result<()> {
    for record in &ledger.chunks {
        // Its snapshot has ended or been given up, so it does not matter if it is damaged.
        if planner.queue().get(record.snapshot).is_none() {
            continue;
        }
        let entry = stored::entry::decode_chunk(record)?;
        if planner.chunk_done(record.snapshot, record.chunk, &entry) {
            reached(Rare::ChunkFoundInLedger);
        }
    }
    Ok(())
}

/// A sink's mark shows whether it still has what the checkpoint counts on.
fn sealing(header: &Header, sink: &Capabilities, mark: Option<Seal>) -> Result<Sealing> {
    if !sink.keeps_mark {
        return Ok(if sink.has_ledger && !sink.is_staged {
            Sealing::Always
        } else {
            Sealing::Never
        });
    }
    match mark {
        None if header.sealed > Seal(0) => Err(claim::sink_behind()),
        Some(mark) if mark < header.sealed => Ok(Sealing::AfterNextCheckpoint),
        _ => Ok(Sealing::Always),
    }
}
