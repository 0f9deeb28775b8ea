//! One connection to the simulated sink, of a lane, a chunk or the coordinator.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use tailrace_core::{
    change::Change,
    counter::{Era, Seal},
    fault::{Fault, Reason, Result},
    row::Row,
    sink::{Branch, ChunkRecord, Committer, Defect, End, FencingToken, Obsolete, Stage, Writer},
    table::TableName,
    target::Target,
};

use super::{Changes, keyed::Write, keyed::first_version};
use crate::simulation::{node::Node, scenario::SinkKind, tables::name, world::State};

pub struct Session {
    node: Node,
    token: FencingToken,
    kind: SinkKind,
    /// How often the sink had been restored when it connected.
    restores: u32,
    version: Arc<AtomicU64>,
    /// Those of the open transaction.
    changes: Changes,
    branch: Option<Branch>,
    /// Present while it has written ahead.
    locks: Option<Arc<()>>,
}

impl Session {
    pub fn open(node: Node, token: FencingToken, version: Arc<AtomicU64>) -> Self {
        let kind = node.world.lock().scenario.sink;
        let restores = node.world.lock().sink.store.restores;
        Self {
            node,
            token,
            kind,
            restores,
            version,
            changes: Vec::new(),
            branch: None,
            locks: None,
        }
    }

    /// A restore breaks every connection.
    async fn call_unfenced<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut State, &FencingToken) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (token, restores) = (self.token.clone(), self.restores);
        let request = move |state: &mut State| {
            if state.sink.store.restores != restores {
                return Err(Fault::retry(
                    Reason::SinkUnreachable,
                    "the sink has restarted",
                ));
            }
            request(state, &token)
        };
        self.node.call(request).await
    }

    /// A fence ends every older session.
    async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut State, &FencingToken) -> T + Send + 'static,
    ) -> Result<T> {
        self.call_unfenced(move |state, token| {
            state.sink.require_current(token)?;
            Ok(request(state, token))
        })
        .await
    }

    async fn send(&mut self, changes: Changes) -> Result<()> {
        match self.kind {
            // It can land at any time, since a store has no sessions to end.
            SinkKind::Keys { .. } => {
                let first_version = self
                    .version
                    .fetch_add(changes.len() as u64, Ordering::Relaxed);
                let write = Write {
                    token: self.token.clone(),
                    changes,
                    first_version,
                };
                let request = write.clone();
                let outcome = self
                    .call_unfenced(|state, _| state.take_write(request))
                    .await;
                let store = &mut self.node.world.lock().sink.store;
                if outcome.is_err() && store.restores == self.restores {
                    store.stragglers.push(write);
                }
                outcome
            }
            SinkKind::Events { .. } if !self.token.has_ledger() => {
                self.call(move |state, token| state.land(token, changes))
                    .await
            }
            SinkKind::Tables | SinkKind::Events { .. } => {
                self.changes.extend(changes);
                self.call(|_, _| {}).await
            }
            SinkKind::Lake { .. } => panic!("a lake has no sessions"),
        }
    }

    async fn end(&mut self, end: End) -> Result<()> {
        let record = match end {
            End::StayOpen => return Ok(()),
            End::Record(record) => record,
            End::Batch(record) => {
                let changes = std::mem::take(&mut self.changes);
                let commit =
                    |state: &mut State, token: &_| state.commit_batch(token, changes, record);
                return self.call(commit).await?;
            }
        };
        let changes = std::mem::take(&mut self.changes);
        let branch = self.branch.take();
        self.call(move |state, token| match branch {
            Some(branch) => {
                state
                    .sink
                    .job(token)
                    .prepared
                    .insert(branch, (changes, record));
            }
            None if token.has_ledger() => state.commit_lane(token, changes, Some(record)),
            None => state.commit_lane(token, changes, None),
        })
        .await
    }

    /// As on a lock that one of them holds, which no deadlock detector would see.
    async fn await_writers_ahead(&self) -> Result<()> {
        let is_blocked = |state: &mut State, token: &FencingToken| {
            state.sink.batches.has_writers_ahead(token.epoch)
        };
        while self.call(is_blocked).await? {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}

#[async_trait]
impl Writer for Session {
    async fn write(&mut self, changes: Changes, end: End) -> Result<()> {
        if let Some(fault) = self.attempt(changes).await? {
            return Err(fault);
        }
        self.end(end).await
    }

    async fn write_stages(&mut self, stages: Vec<Stage>, end: End) -> Result<()> {
        let mut changes = Vec::new();
        for Stage::Merged(some) | Stage::InOrder(some) in stages {
            changes.extend(some);
        }
        if matches!(end, End::StayOpen) {
            let locks = self.locks.insert(Arc::default());
            let writer = (self.token.epoch, Arc::downgrade(locks));
            self.node.world.lock().sink.batches.ahead.push(writer);
        } else {
            self.locks = None;
            if self.node.world.one_in(20) {
                self.await_writers_ahead().await?;
            }
        }
        let earlier = self.changes.clone();
        self.changes.extend(changes.clone());
        self.call(move |state, _| state.try_staged(&earlier, &changes))
            .await??;
        self.end(end).await
    }

    async fn roll_back(&mut self) -> Result<()> {
        self.call(|_, _| {}).await?;
        self.changes.clear();
        self.locks = None;
        Ok(())
    }

    async fn attempt(&mut self, changes: Changes) -> Result<Option<Fault>> {
        for (target, change) in &changes {
            if let Some(fault) = self.node.world.lock().sink.rejects(target, change) {
                return Ok(Some(fault));
            }
        }
        self.send(changes).await?;
        Ok(None)
    }

    async fn load(&mut self, target: &Arc<Target>, rows: Vec<Row>) -> Result<()> {
        let insert = |row| {
            (
                target.clone(),
                Change {
                    may_exist: true,
                    ..Change::new(None, Some(row))
                },
            )
        };
        self.write(rows.into_iter().map(insert).collect(), End::StayOpen)
            .await
    }

    async fn commit_chunk(&mut self, record: ChunkRecord) -> Result<()> {
        let changes = std::mem::take(&mut self.changes);
        self.call(move |state, token| {
            state.land(token, changes);
            state.require_state_of_source();
            if token.has_ledger() {
                let chunks = &mut state.sink.job(token).ledger.chunks;
                let is_new = chunks
                    .iter()
                    .all(|old| (old.snapshot, old.chunk) != (record.snapshot, record.chunk));
                chunks.push(record);
                state.require(is_new, "a chunk written twice", &name("*"));
            }
        })
        .await
    }

    fn begin_branch(&mut self, branch: Branch) {
        self.branch = Some(branch);
    }

    fn enter(&mut self, era: Era) {
        self.version
            .fetch_max(first_version(era), Ordering::Relaxed);
    }
}

#[async_trait]
impl Committer for Session {
    async fn seal(&mut self, seal: Seal) -> Result<()> {
        self.call(
            move |state, token| match &mut state.sink.job(token).registration {
                Some(known) => known.sealed = seal,
                None => state.sink.store.mark = state.sink.store.mark.max(Some(seal)),
            },
        )
        .await
    }

    async fn audit(&mut self, tables: &[TableName]) -> Result<Vec<(TableName, Defect)>> {
        if !matches!(self.kind, SinkKind::Keys { .. }) {
            return Ok(Vec::new());
        }
        let tables = tables.to_vec();
        self.call(move |state, _| {
            let missing = tables
                .into_iter()
                .filter(|name| !state.sink.tables.contains_key(name));
            missing.map(|name| (name, Defect::Missing)).collect()
        })
        .await
    }

    async fn fingerprint(&mut self, tables: &[TableName]) -> Result<u64> {
        let tables = tables.to_vec();
        self.node
            .call(move |state| Ok(state.fingerprint(&tables)))
            .await
    }

    async fn commit(&mut self, branches: &[Branch]) -> Result<()> {
        for &branch in branches {
            self.call(move |state, token| {
                let (changes, record) = state
                    .sink
                    .job(token)
                    .prepared
                    .remove(&branch)
                    .expect("a listed branch is prepared");
                state.commit_lane(token, changes, Some(record));
            })
            .await?;
        }
        Ok(())
    }

    async fn forget(&mut self, obsolete: &Obsolete) -> Result<()> {
        let obsolete = obsolete.clone();
        self.call(move |state, token| {
            for (aside, _) in &obsolete.asides {
                state.sink.asides.remove(aside);
            }
            if !token.has_ledger() {
                return;
            }
            let job = state.sink.job(token);
            if obsolete.earlier_lanes {
                job.ledger
                    .lanes
                    .retain(|record| record.epoch >= token.epoch);
            }
            job.ledger
                .chunks
                .retain(|record| !obsolete.chunks.contains(&(record.snapshot, record.chunk)));
            if obsolete.ddl_traces {
                job.renamed.clear();
            }
        })
        .await
    }
}
