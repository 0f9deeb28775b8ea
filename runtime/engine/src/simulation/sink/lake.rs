//! A lake as the engine reaches it. A draft works on its own copy of a table, and only its commit is
//! a request.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tailrace_core::{
    change::Change,
    counter::Era,
    ddl::{Aside, Ddl, DdlAction, DdlOutcome},
    fault::{Fault, Reason, Result},
    finding::Finding,
    lake::{Draft, Label, Lake, Landing, Loader, Standing},
    row::Row,
    sink::{Branch, Committer, FencingToken, Form, Ledger, NoLedger, Owns, Sink, SinkInfo, Writer},
    snapshot::SnapshotReader,
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::{Delivery, ExistingRows, Policy};
use tokio::time::{Instant, sleep};

use super::{catalog::Proposal, scanner::Scanner};
use crate::simulation::{
    node::Node,
    tables::{KEY, Numbers, Shape, Table, WRITE, unpack},
    world::State,
};

/// A loader leaves one row in so many to the draft.
const LEFT_EVERY: i128 = 7;

#[derive(Clone)]
pub struct SimulatedLake {
    pub node: Node,
    pub follows_alter: bool,
}

/// What befalls a commit, besides what any request risks.
#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    /// Long enough for its coordinator to be replaced.
    Stalls,
    LosesReply,
    LandsOnceGivenUp,
}

impl SimulatedLake {
    /// While a rejection lasts, the catalog refuses every request about its table.
    async fn call<T: Send + 'static>(
        &self,
        table: &TableName,
        request: impl FnOnce(&mut State, &TableName) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let table = table.clone();
        let request = move |state: &mut State| {
            if let Some(rejection) = &state.sink.rejection
                && rejection.table == table
                && rejection.until > Instant::now()
            {
                return Err(Fault::retry(Reason::SinkError, "an injected refusal"));
            }
            request(state, &table)
        };
        self.node.call(request).await
    }

    fn mishap(&self) -> Option<Mishap> {
        let mut state = self.node.world.lock();
        if state.fault_odds == 0 || !state.dice.one_in(25) {
            return None;
        }
        let mishaps = [Mishap::Stalls, Mishap::LosesReply, Mishap::LandsOnceGivenUp];
        Some(state.dice.pick(&mishaps))
    }

    fn delay(&self) -> Duration {
        let longest_ms = self.node.world.pick(&[30, 500, 5000]);
        Duration::from_millis(self.node.world.below(longest_ms))
    }
}

#[async_trait]
impl Sink for SimulatedLake {
    async fn inspect(&self, _: &str, _: Delivery) -> Result<SinkInfo> {
        self.node.call(|_| Ok(())).await?;
        let form = if self.follows_alter {
            Form::Lake {
                follows: |_, _| true,
            }
        } else {
            Form::Lake {
                follows: |_, _| false,
            }
        };
        Ok(SinkInfo {
            form,
            ..SinkInfo::default()
        })
    }

    async fn review(&self, _: &[Target], _: Policy, _: Owns<'_>) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    async fn comparable(&self, target: &Target) -> Result<Vec<usize>> {
        Ok((0..target.def.columns.len()).collect())
    }

    async fn reader(&self) -> Result<Box<dyn SnapshotReader>> {
        Ok(Box::new(Scanner(self.node.clone())))
    }

    async fn occupied(&self, tables: &[TableName]) -> Result<Vec<TableName>> {
        let tables = tables.to_vec();
        self.node
            .call(move |state| Ok(state.sink.occupied(tables)))
            .await
    }

    async fn fence(&self, _: &FencingToken, _: &[Branch]) -> Result<(Box<dyn Committer>, Ledger)> {
        Ok((Box::new(NoLedger), Ledger::default()))
    }

    async fn writer(&self, _: &FencingToken) -> Result<Box<dyn Writer>> {
        panic!("a lake is asked for no writer")
    }

    async fn apply_ddl(&self, _: &FencingToken, ddl: &Ddl) -> Result<DdlOutcome> {
        if let DdlAction::Prepare { target, rows, .. }
        | DdlAction::SetAside(Aside { target, rows, .. }) = &ddl.action
        {
            let (empty, rows) = (Table::empty(Shape::of(&target.def)), *rows);
            let provide = move |state: &mut State, name: &TableName| {
                let table = state.sink.tables.entry(name.clone()).or_insert(empty);
                if rows == ExistingRows::Fail && !table.rows.is_empty() {
                    return Err(Fault::occupied(name));
                }
                Ok(())
            };
            self.call(&target.name, provide).await?;
        }
        Ok(DdlOutcome::Applied(Vec::new()))
    }

    fn lake(self: Arc<Self>) -> Option<Arc<dyn Lake>> {
        Some(self)
    }
}

#[async_trait]
impl Lake for SimulatedLake {
    async fn loader(&self, target: &Arc<Target>, era: Era) -> Result<Box<dyn Loader>> {
        self.call(&target.name, |_, _| Ok(())).await?;
        let rows = Vec::new();
        Ok(Box::new(File { era, rows }))
    }

    async fn draft(&self, table: &TableName) -> Result<Option<Box<dyn Draft>>> {
        let found = self.call(table, |state, name| Ok(state.propose(name)));
        let Some(proposal) = found.await? else {
            return Ok(None);
        };
        let lake = self.clone();
        Ok(Some(Box::new(TableDraft { lake, proposal })))
    }

    async fn compact(&self, table: &TableName) -> Result<u64> {
        if !self.node.world.one_in(4) {
            return Ok(0);
        }
        let compact = |state: &mut State, name: &TableName| {
            state.sink.catalog.rewrite_files(name);
            Ok(1)
        };
        self.call(table, compact).await
    }

    async fn tend(&self, table: &TableName, idle_since: Option<Era>) -> Result<()> {
        let sweep = move |state: &mut State, name: &TableName| {
            state.sink.catalog.sweep(name, idle_since);
            Ok(())
        };
        self.call(table, sweep).await
    }

    async fn abandon(&self, _: &TableName, _: Era) -> Result<()> {
        panic!("no scenario cleans a job up")
    }
}

/// Its account of itself holds its rows.
struct File {
    era: Era,
    rows: Vec<Numbers>,
}

#[async_trait]
impl Loader for File {
    async fn load(&mut self, rows: Vec<Row>) -> Result<Vec<Row>> {
        let mut left = Vec::new();
        for row in rows {
            let numbers = unpack(&row);
            if numbers[WRITE] % LEFT_EVERY == 0 {
                left.push(row);
            } else {
                self.rows.push(numbers);
            }
        }
        Ok(left)
    }

    async fn finish(self: Box<Self>) -> Result<Vec<u8>> {
        Ok(postcard::to_stdvec(&(self.era, &self.rows)).unwrap())
    }
}

struct TableDraft {
    lake: SimulatedLake,
    proposal: Proposal,
}

impl TableDraft {
    fn prepare(&mut self, target: &Target, rows: ExistingRows) {
        let table = &mut self.proposal.table;
        if rows == ExistingRows::Replace {
            table.rows.clear();
        }
        table.shape = Shape::of(&target.def);
        table.widen(target.def.columns.len());
    }

    fn insert(&mut self, target: &Target, row: Numbers) {
        let table = &mut self.proposal.table;
        if row.len() != table.shape.width {
            self.proposal.flaw = Some("a row before or after its schema");
        }
        if !target.key.is_empty() {
            table.take(|other| other[KEY] == row[KEY]);
        }
        table.rows.push(row);
    }

    fn delete(&mut self, target: &Target, row: &Numbers) {
        let table = &mut self.proposal.table;
        if !target.key.is_empty() {
            table.take(|other| other[KEY] == row[KEY]);
        } else if table.take(|other| other == row).is_none() {
            self.proposal.flaw = Some("a change lost, repeated or out of order");
        }
    }
}

#[async_trait]
impl Draft for TableDraft {
    async fn standing(&mut self) -> Result<Standing> {
        Ok(self.proposal.standing.clone())
    }

    async fn has_rows(&mut self) -> Result<bool> {
        Ok(!self.proposal.table.rows.is_empty())
    }

    async fn alter(&mut self, action: &DdlAction) -> Result<()> {
        match action {
            DdlAction::Prepare { target, rows, .. } => self.prepare(target, *rows),
            DdlAction::Replace(asides) if asides.len() == 1 => {
                self.prepare(&asides[0].target, asides[0].rows);
            }
            DdlAction::Mirror { target, .. } => self.proposal.table.widen(target.def.columns.len()),
            DdlAction::Truncate(_) | DdlAction::Drop(_) => self.proposal.table.rows.clear(),
            _ => panic!("a lake was given {action:?}"),
        }
        Ok(())
    }

    async fn add(&mut self, target: &Arc<Target>, files: &[u8]) -> Result<()> {
        let (era, rows): (Era, Vec<Numbers>) = postcard::from_bytes(files).unwrap();
        self.proposal.loaded_in.push(era);
        for row in rows {
            self.insert(target, row);
        }
        Ok(())
    }

    async fn write(&mut self, target: &Arc<Target>, changes: Vec<Change>) -> Result<()> {
        for change in changes {
            assert!(!change.partial, "the workload logs whole rows");
            if change.is_truncation() {
                self.proposal.table.rows.clear();
            }
            if let Some(before) = &change.before {
                self.delete(target, &unpack(before));
            }
            if let Some(after) = &change.after {
                self.insert(target, unpack(after));
            }
        }
        Ok(())
    }

    async fn commit(self: Box<Self>, label: &Label) -> Result<Landing> {
        let TableDraft { lake, proposal } = *self;
        let (name, label) = (proposal.name.clone(), label.clone());
        let no_reply = Fault::retry(Reason::SinkUnreachable, "an injected timeout");
        let mishap = lake.mishap();
        if mishap == Some(Mishap::LandsOnceGivenUp) {
            let (world, delay) = (lake.node.world.clone(), lake.delay());
            tokio::spawn(async move {
                sleep(delay).await;
                world.lock().land_proposal(proposal, &label);
            });
            return Err(no_reply);
        }
        if mishap == Some(Mishap::Stalls) {
            sleep(lake.delay()).await;
        }
        let land = move |state: &mut State, _: &TableName| -> Result<Landing> {
            Ok(state.land_proposal(proposal, &label))
        };
        let landing = lake.call(&name, land).await?;
        if mishap == Some(Mishap::LosesReply) {
            return Err(no_reply);
        }
        Ok(landing)
    }
}
