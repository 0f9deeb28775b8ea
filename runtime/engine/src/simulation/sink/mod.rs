//! A sink of each kind, which keeps the `Sink` contract and checks every write that lands in it.
//!
//! With no ledger, a real sink of tables or events cannot refuse a replaced worker that connects
//! anew, which is a documented limit. This one does refuse it.

mod catalog;
mod events;
mod keyed;
mod lake;
mod ordered;
mod readers;
mod relational;
mod scanner;
mod session;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::AtomicU64},
};

use async_trait::async_trait;
use tailrace_core::{
    change::Change,
    counter::{Epoch, Seal},
    ddl::{Ddl, DdlId, DdlOutcome},
    fault::{Fault, Reason, Remedy, Result},
    finding::Finding,
    sink::{
        Branch, Committer, FencingToken, Form, LaneRecord, Ledger, Owns, Registration, Sink,
        SinkInfo, Writer,
    },
    snapshot::SnapshotReader,
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::{Delivery, Policy};
use tokio::time::Instant;

pub use self::lake::SimulatedLake;
use self::session::Session;
use super::{
    node::Node,
    scenario::SinkKind,
    tables::{KEY, POISONED_KEYS, Tables, WRITE, unpack},
    world::State,
};

type Changes = Vec<(Arc<Target>, Change)>;

#[derive(Default)]
pub struct SinkState {
    /// For a sink of events: what a consumer makes of them.
    pub tables: Tables,
    /// For a store of keys, they have no rows.
    pub asides: Tables,
    pub rejection: Option<Rejection>,
    /// Of all that has landed.
    pub digest: u64,
    jobs: BTreeMap<String, JobRecords>,
    catalog: catalog::Catalog,
    store: keyed::Store,
    batches: ordered::Batches,
    readers: readers::Readers,
    /// For a sink of events: the DDL that has announced a snapshot of each table, or the table.
    announcements: BTreeMap<TableName, BTreeSet<(String, u64)>>,
}

#[derive(Default)]
struct JobRecords {
    registration: Option<Registration>,
    /// Sessions of earlier epochs have been ended.
    epoch: Epoch,
    /// The last epoch to have read the ledger.
    fenced: Epoch,
    ledger: Ledger,
    prepared: BTreeMap<Branch, (Changes, LaneRecord)>,
    /// The renames that left a witness.
    renamed: Vec<DdlId>,
}

/// For a while, the sink rejects one in so many of a table's rows. A lake refuses the whole table.
#[derive(Clone)]
pub struct Rejection {
    pub table: TableName,
    pub every: i128,
    pub until: Instant,
}

impl Rejection {
    /// What the sink says of a row that it will never take.
    pub const POISONED: &str = "a poisoned row";
}

impl SinkState {
    pub fn registration(&self, job: &str) -> Option<Registration> {
        self.jobs.get(job)?.registration.clone()
    }

    pub fn has_prepared_branches(&self) -> bool {
        self.jobs.values().any(|job| !job.prepared.is_empty())
    }

    /// Events cannot take back the rows of an earlier snapshot.
    pub fn may_keep_deleted_rows(&self, table: &TableName) -> bool {
        self.announcements
            .get(table)
            .is_some_and(|announcements| announcements.len() > 1)
    }

    fn occupied(&self, mut tables: Vec<TableName>) -> Vec<TableName> {
        tables.retain(|name| {
            self.tables
                .get(name)
                .is_some_and(|table| !table.rows.is_empty())
        });
        tables
    }

    fn job(&mut self, token: &FencingToken) -> &mut JobRecords {
        self.jobs.entry(token.job.clone()).or_default()
    }

    fn require_current(&mut self, token: &FencingToken) -> Result<()> {
        if self.job(token).epoch == token.epoch {
            Ok(())
        } else {
            Err(Fault::fenced())
        }
    }

    fn rejects(&self, target: &Target, change: &Change) -> Option<Fault> {
        let row = unpack(change.after.as_ref()?);
        let is_rejected_for_now = self.rejection.as_ref().is_some_and(|rejection| {
            rejection.until > Instant::now()
                && rejection.table == target.name
                && row[WRITE] % rejection.every == 0
        });
        let message = if row[KEY] >= POISONED_KEYS {
            Rejection::POISONED
        } else if is_rejected_for_now {
            "an injected rejection"
        } else {
            return None;
        };
        Some(Fault::new(Remedy::Rejected, Reason::SinkError, message).of_table(&target.source))
    }
}

impl State {
    /// For a sink of tables or events. `token` is that of whoever commits.
    fn land(&mut self, token: &FencingToken, changes: Changes) {
        for (target, change) in changes {
            let is_fenced = token.epoch < self.sink.job(token).fenced;
            self.require(!is_fenced, "a write after fencing", &target.name);
            self.add_to_digest(token, &change);
            self.sink.readers.note_write(&target, &change);
            if self.scenario.sink.takes_events() {
                self.consume_event(token, &target, &change);
            } else {
                self.apply_change(&target, &change);
            }
        }
    }

    fn add_to_digest(&mut self, token: &FencingToken, change: &Change) {
        let seed = self.sink.digest ^ token.epoch.0;
        let images = change.before.iter().chain(&change.after);
        self.sink.digest = images.fold(seed, |digest, row| {
            xxhash_rust::xxh3::xxh3_64_with_seed(row.packed(), digest)
        });
    }

    fn commit_lane(&mut self, token: &FencingToken, changes: Changes, record: Option<LaneRecord>) {
        self.land(token, changes);
        if let Some(record) = record {
            let lanes = &mut self.sink.job(token).ledger.lanes;
            lanes.retain(|old| (old.epoch, old.lane) != (record.epoch, record.lane));
            lanes.push(record);
        }
        self.require_state_of_source();
    }

    fn raise_epoch(&mut self, token: &FencingToken) -> Result<()> {
        let job = self.sink.job(token);
        job.epoch = job.epoch.max(token.epoch);
        if token.has_ledger() {
            let first = Registration {
                lineage: token.lineage.clone(),
                epoch: token.epoch,
                sealed: Seal(0),
            };
            let known = job.registration.get_or_insert(first);
            known.epoch = known.epoch.max(token.epoch);
        }
        self.sink.require_current(token)?;
        if token.delivery != Delivery::ExactlyOnce {
            self.sink.batches.withdraw_progress();
            self.sink.readers.promise_no_order();
        }
        Ok(())
    }

    fn resolve_branches(&mut self, token: &FencingToken, listed: &[Branch]) {
        let prepared = &mut self.sink.job(token).prepared;
        let earlier: Vec<_> = prepared
            .extract_if(.., |branch, _| branch.epoch < token.epoch)
            .collect();
        for (branch, (changes, record)) in earlier {
            if listed.contains(&branch) {
                self.commit_lane(token, changes, Some(record));
            }
        }
    }

    fn read_ledger(&mut self, token: &FencingToken) -> Ledger {
        let mark = self.sink.store.mark;
        let job = self.sink.job(token);
        job.fenced = job.fenced.max(token.epoch);
        if token.has_ledger() {
            job.ledger.clone()
        } else {
            Ledger {
                mark,
                ..Ledger::default()
            }
        }
    }

    fn apply_ddl(&mut self, token: &FencingToken, ddl: Ddl) -> Result<DdlOutcome> {
        self.sink.require_current(token)?;
        let tables = ddl.action.tables();
        let action = format!("{:?}", ddl.action);
        let names: Vec<_> = tables.iter().map(TableName::to_string).collect();
        tracing::info!("sink: {action:.8} {names:?} of {}", ddl.id.sequence);
        if self.fault_odds > 0 && self.dice.one_in(20) {
            return Err(lock_wait());
        }
        self.require_readers_spared(&ddl);
        match self.scenario.sink {
            SinkKind::Tables => {
                let outcome = self.alter_tables(token, ddl);
                self.require_state_of_source();
                outcome
            }
            SinkKind::Keys { .. } => self.alter_store(ddl),
            SinkKind::Events { .. } => Ok(self.announce(ddl)),
            SinkKind::Lake { .. } => panic!("a lake is a sink of its own"),
        }
    }
}

fn lock_wait() -> Fault {
    Fault::new(
        Remedy::Contended,
        Reason::LockConflict,
        "an injected lock wait",
    )
}

pub struct SimulatedSink {
    node: Node,
    /// For a store of keys: the next version, which its writers share.
    version: Arc<AtomicU64>,
}

impl SimulatedSink {
    pub fn new(node: Node) -> Self {
        Self {
            node,
            version: Arc::default(),
        }
    }

    fn session(&self, token: &FencingToken) -> Session {
        Session::open(self.node.clone(), token.clone(), self.version.clone())
    }

    async fn call<T: Send + 'static>(
        &self,
        token: &FencingToken,
        request: impl FnOnce(&mut State, &FencingToken) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let token = token.clone();
        self.node.call(move |state| request(state, &token)).await
    }
}

#[async_trait]
impl Sink for SimulatedSink {
    async fn inspect(&self, job: &str, _: Delivery) -> Result<SinkInfo> {
        let job = job.to_owned();
        let inspect = move |state: &mut State| {
            let form = match state.scenario.sink {
                SinkKind::Tables => Form::Tables,
                SinkKind::Keys {
                    follows_alter: true,
                } => Form::Keys {
                    follows: |_, _| true,
                },
                SinkKind::Keys {
                    follows_alter: false,
                } => Form::Keys {
                    follows: |_, _| false,
                },
                SinkKind::Events {
                    consistent_snapshots,
                } => Form::Events {
                    consistent_snapshots,
                },
                SinkKind::Lake { .. } => panic!("a lake is a sink of its own"),
            };
            Ok(SinkInfo {
                registration: state.sink.registration(&job),
                form,
                takes_ordered_batches: state.scenario.sink == SinkKind::Tables
                    && state.scenario.is_upgraded,
                ..SinkInfo::default()
            })
        };
        self.node.call(inspect).await
    }

    async fn review(&self, _: &[Target], _: Policy, _: Owns<'_>) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    async fn comparable(&self, target: &Target) -> Result<Vec<usize>> {
        Ok((0..target.def.columns.len()).collect())
    }

    async fn reader(&self) -> Result<Box<dyn SnapshotReader>> {
        Ok(Box::new(scanner::Scanner(self.node.clone())))
    }

    async fn occupied(&self, tables: &[TableName]) -> Result<Vec<TableName>> {
        let tables = tables.to_vec();
        self.node
            .call(move |state| Ok(state.sink.occupied(tables)))
            .await
    }

    /// Its three steps are requests of their own, as with a real server.
    async fn fence(
        &self,
        token: &FencingToken,
        branches: &[Branch],
    ) -> Result<(Box<dyn Committer>, Ledger)> {
        let session = self.session(token);
        let listed = branches.to_vec();
        self.call(token, State::raise_epoch).await?;
        let resolve = move |state: &mut State, token: &FencingToken| {
            state.resolve_branches(token, &listed);
            Ok(())
        };
        self.call(token, resolve).await?;
        let ledger = self
            .call(token, |state, token| Ok(state.read_ledger(token)))
            .await?;
        Ok((Box::new(session), ledger))
    }

    async fn writer(&self, token: &FencingToken) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.session(token)))
    }

    async fn apply_ddl(&self, token: &FencingToken, ddl: &Ddl) -> Result<DdlOutcome> {
        let ddl = ddl.clone();
        self.call(token, move |state, token| state.apply_ddl(token, ddl))
            .await
    }
}
