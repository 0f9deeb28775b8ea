//! Every precondition of a job at once. A new job asks the same when it starts, and stops at the
//! first fault.

mod foresight;
mod listing;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tailrace_core::{
    fault::{Fault, Reason, Result, Side},
    finding::{Finding, Grant},
    sink::SinkInfo,
    source::SourceInfo,
};

pub use self::listing::Listed;
use crate::{
    epoch::{claim, lost_log, savepoint, survey::survey},
    job::Job,
    shares::LEAST_CONNECTIONS,
    state::{State, header::Header},
    store::{Store, load_state},
    stored::checkpoint::Manifest,
};

/// What `tailrace check` prints.
#[derive(Serialize, Deserialize, Default)]
pub struct Checked {
    pub findings: Vec<Finding>,
    /// The captured tables, in the order of their names.
    pub tables: Vec<Listed>,
    /// What the source's administrator has yet to run for those tables.
    pub handover: Vec<String>,
}

/// Writes nothing but a probe to the store, which it removes. Whatever it leaves unchecked, a
/// failed finding says why.
pub async fn run(job: &Job) -> Checked {
    let mut checked = Checked::default();
    let (source, sink, probed) = futures::join!(
        job.source.inspect(&job.id),
        job.inspect_sink(),
        job.store.probe(rand::random())
    );
    let source = checked.note("authentication with the source succeeds", source);
    if let Some(source) = &source {
        checked.findings.extend(source.findings.clone());
    }
    let sink = checked.note("authentication with the sink succeeds", sink);
    if let Some(sink) = &sink {
        checked.findings.extend(sink.findings.clone());
    }
    let mut last = None;
    if checked
        .note(
            "the store can be written, and honours conditional writes",
            probed,
        )
        .is_some()
    {
        last = checked.note(
            "the last checkpoint, if any, can be read",
            job.store.latest().await,
        );
    }
    let (Some(source), Some(sink)) = (source, sink) else {
        return checked;
    };
    let manifest = last.as_ref().and_then(Option::as_ref);
    // A job that runs has some of the connections itself.
    let is_running = manifest.is_some_and(|manifest| job.is_running(&manifest.header));
    if let Some(offered) = sink.connections
        && !is_running
    {
        checked.note("the sink allows enough connections", require_room(offered));
    }
    let state = match last {
        Some(last) => checked.check_history(job, &sink, last).await,
        None => None,
    };
    let outcome = checked.check_tables(job, &source, &sink, state).await;
    if outcome.is_err() {
        checked.note(TABLES_LISTED, outcome);
    }
    if !checked.statements(Side::Source).is_empty() {
        let foreseen = foresight::grants(job, &source, &sink, &checked.tables).await;
        checked.add_new_grants(foreseen);
    }
    checked
}

const TABLES_LISTED: &str = "the tables can be listed";

impl Checked {
    /// All that the server's administrator has yet to run, in order, with no semicolons.
    pub fn statements(&self, side: Side) -> Vec<&str> {
        let mut statements = Vec::new();
        for finding in &self.findings {
            match (&finding.grant, side) {
                (Some(Grant::OnSource(statement)), Side::Source)
                | (Some(Grant::OnSink(statement)), Side::Sink) => {
                    statements.push(statement.as_str())
                }
                _ => {}
            }
        }
        if side == Side::Source {
            statements.extend(self.handover.iter().map(String::as_str));
        }
        let mut seen = BTreeSet::new();
        statements.retain(|statement| seen.insert(*statement));
        statements
    }

    fn add_new_grants(&mut self, findings: Vec<Finding>) {
        for finding in findings {
            if self
                .findings
                .iter()
                .all(|known| known.grant != finding.grant)
            {
                self.findings.push(finding);
            }
        }
    }

    /// Returns the value, or else has recorded the fault.
    fn note<T>(&mut self, what: &str, outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => {
                self.findings.push(Finding::new(what, Ok(())));
                Some(value)
            }
            Err(fault) => {
                self.findings.push(Finding::new(what, Err(fault)));
                None
            }
        }
    }

    /// Returns the state that the job would go on from, if there is one and it can be read.
    async fn check_history(
        &mut self,
        job: &Job,
        sink: &SinkInfo,
        last: Option<Manifest>,
    ) -> Option<State> {
        let header = last.as_ref().map(|last| &last.header);
        self.note(
            "the sink's ledger goes with the checkpoint",
            require_ledger(job, header, sink).await,
        );
        if let Some(last) = last {
            return self.check_checkpoint(job, &job.store, last).await;
        }
        let path = job.spec.source.startup.savepoint.as_ref()?;
        let (saved, _) = self.note("the savepoint exists", savepoint::find(job, path).await)?;
        self.check_checkpoint(job, &job.store.beside(path), saved)
            .await
    }

    async fn check_checkpoint(
        &mut self,
        job: &Job,
        store: &Store,
        manifest: Manifest,
    ) -> Option<State> {
        let position = &manifest.state.position;
        if !position.is_empty() && manifest.header.completed.is_none() {
            let open_log = async {
                job.source
                    .clone()
                    .bookmark(position, job.follower(&manifest.header))
                    .await?
                    .await
            };
            let opened = match open_log.await {
                Err(fault) if lost_log::is_lost(&fault) => Err(lost_log::foreseen(&fault)),
                opened => opened,
            };
            self.note("the source still logs the job's position", opened);
        }
        self.note("the checkpoint is whole", load_state(store, manifest).await)
    }

    async fn check_tables(
        &mut self,
        job: &Job,
        source: &SourceInfo,
        sink: &SinkInfo,
        state: Option<State>,
    ) -> Result<()> {
        let mut scope = job.scope(source, sink)?;
        let mut owned = Default::default();
        if let Some(state) = state {
            scope.masks = state.masks;
            owned = state.sink.owned;
        }
        let mut captured = job.source.tables().await?;
        captured.retain(|name| scope.captures(name));
        self.handover = job.source.handover(&captured).await?;
        // A size is only shown, so one that cannot be had fails no check.
        let sizes = job.source.sizes(&captured).await.unwrap_or_default();
        let found = match survey(job, &mut scope, &job.spec.source.startup, &owned).await {
            Ok(found) => found,
            Err(fault) => {
                self.tables = listing::undescribed(&scope, &captured, &sizes);
                return Err(fault);
            }
        };
        self.tables = listing::surveyed(&scope, &found, &sizes);
        self.note(TABLES_LISTED, Ok(()));
        self.findings.extend(found.findings);
        Ok(())
    }
}

async fn require_ledger(job: &Job, last: Option<&Header>, sink: &SinkInfo) -> Result<()> {
    claim::require_same_job(job, last, sink)?;
    let Some(last) = last else { return Ok(()) };
    // Asked again, as a running job may have stored that checkpoint since.
    claim::require_sink_whole(job, last, &job.inspect_sink().await?)
}

fn require_room(offered: u32) -> Result<()> {
    if offered as usize >= LEAST_CONNECTIONS {
        return Ok(());
    }
    let message = format!(
        "the sink has room for {offered} connection(s), and the job needs at least \
         {LEAST_CONNECTIONS}; raise the connection limit of its account, or of the server"
    );
    Err(Fault::intervene(Reason::TooManyConnections, message))
}
