//! A source whose transactions reach the log some time before a reader can see them.

mod workload;

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use async_trait::async_trait;
use tailrace_core::{
    change::Change,
    fault::{Fault, Reason, Remedy, Result},
    finding::Finding,
    position::{Position, Span, Txn},
    row::Row,
    schema_change::SchemaChange,
    snapshot::{KeyRange, SnapshotReader},
    source::{
        Definitions, Description, FirstChange, Follower, History, Log, LogEvent, Source,
        SourceInfo, Start,
    },
    statement::Statement,
    table::TableName,
    target::Target,
};
use tokio::sync::{Notify, mpsc};

use super::{
    node::Node,
    scenario::SinkKind,
    tables::{KEY, Numbers, Table, Tables, pack, unpack},
    world::State,
};

const STREAM: &str = "log";

#[derive(Clone)]
pub enum Logged {
    Row(TableName, Change),
    Ddl(SchemaChange),
}

pub struct SourceState {
    /// By transaction.
    pub log: Vec<Vec<Logged>>,
    /// The tables before the first transaction, and after each.
    states: Vec<Arc<Tables>>,
    /// How many transactions a reader sees.
    visible: usize,
    writes: i128,
    /// The transactions that the last job to lose its place could not read.
    lost: Range<usize>,
    /// Where jobs have been given a new place.
    renewals: BTreeSet<usize>,
    /// How many transactions there were when a job that was starting had surveyed the tables.
    pub surveyed: usize,
}

fn position(transactions: usize) -> Position {
    Span {
        stream: STREAM.into(),
        first: 0,
        last: transactions as u64,
    }
    .into()
}

fn length(position: &Position) -> usize {
    position
        .streams()
        .find_map(|(_, numbers)| numbers.last())
        .unwrap_or_default() as usize
}

impl SourceState {
    pub fn new(sink: SinkKind) -> Self {
        Self {
            log: Vec::new(),
            states: vec![Arc::new(workload::first_tables(sink))],
            visible: 0,
            writes: 0,
            lost: 0..0,
            renewals: BTreeSet::new(),
            surveyed: 0,
        }
    }

    pub fn now(&self) -> &Tables {
        self.states.last().unwrap()
    }

    pub fn all_states(&self) -> impl DoubleEndedIterator<Item = &Tables> {
        self.states.iter().map(|tables| &**tables)
    }

    pub fn after(&self, transactions: usize) -> &Tables {
        &self.states[transactions]
    }

    /// As after a lock: every transaction has ended.
    fn catch_up(&mut self) -> Arc<Tables> {
        self.visible = self.log.len();
        self.states[self.visible].clone()
    }

    /// Where the transactions end that follow `from` and have only rows. No others can be lost, since
    /// this source has no way but its log to tell of DDL.
    fn end_of_rows(&self, from: usize) -> usize {
        let is_row = |event: &Logged| matches!(event, Logged::Row(..));
        let rest = self.log[from..].iter();
        from + rest.take_while(|events| events.iter().all(is_row)).count()
    }

    fn history(&self, since: usize) -> History {
        let mut history = History::default();
        for event in self.log[since..].iter().flatten() {
            let Logged::Ddl(change) = event else { continue };
            let (names, first_change) = match change {
                SchemaChange::Truncate(name) => {
                    history.truncated.insert(name.clone());
                    continue;
                }
                SchemaChange::Create { name, .. } => (vec![name], FirstChange::Appeared),
                SchemaChange::Rename(moves) => (
                    moves.iter().flat_map(|(from, to)| [from, to]).collect(),
                    FirstChange::Redefined,
                ),
                SchemaChange::Alter { name, .. }
                | SchemaChange::Drop(name)
                | SchemaChange::Unsure(name)
                | SchemaChange::Unrepeatable(name) => (vec![name], FirstChange::Redefined),
                other => panic!("the workload has no {other:?}"),
            };
            for name in names.into_iter().filter(|name| *name.table != *"aside") {
                history.changed.entry(name.clone()).or_insert(first_change);
            }
        }
        history
    }
}

#[async_trait]
impl Source for Node {
    async fn review(&self, _: &[Target], _: bool) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    async fn inspect(&self, _: &str) -> Result<SourceInfo> {
        self.call(|state| {
            Ok(SourceInfo {
                truncates_in_transactions: state.scenario.truncates_in_transactions,
                server: "source".into(),
                spells_ddl: true,
                ..SourceInfo::default()
            })
        })
        .await
    }

    async fn head(&self) -> Result<Position> {
        self.call(|state| Ok(position(state.source.log.len())))
            .await
    }

    async fn tables(&self) -> Result<Vec<TableName>> {
        self.call(|state| Ok(state.source.now().keys().cloned().collect()))
            .await
    }

    async fn describe(
        &self,
        tables: &[TableName],
        _: Option<Follower<'_>>,
    ) -> Result<Vec<Result<Option<Description>>>> {
        let mut answers = Vec::new();
        for name in tables {
            let name = name.clone();
            let look = move |state: &mut State| {
                let describe = |table: &Table| Description {
                    def: table.shape.def(&name),
                    create: Statement::default(),
                    estimated_rows: 0,
                };
                Ok(state.source.now().get(&name).map(describe))
            };
            answers.push(Ok(self.call(look).await?));
        }
        Ok(answers)
    }

    async fn locate(&self, _: &Start) -> Result<Position> {
        Ok(position(0))
    }

    async fn history(&self, since: &Position) -> Result<History> {
        let since = length(since);
        let look = move |state: &mut State| {
            state.source.surveyed = state.source.log.len();
            Ok(state.source.history(since))
        };
        self.call(look).await
    }

    async fn confirm(&self, _: &Position, _: Follower<'_>) -> Result<()> {
        self.call(|_| Ok(())).await
    }

    async fn log(&self, from: &Position, follower: Option<Follower<'_>>) -> Result<Box<dyn Log>> {
        let (done, is_job) = (length(from), follower.is_some());
        let open = move |state: &mut State| {
            let may_lose = is_job
                && !state.scenario.sink.takes_events()
                && !state.source.renewals.contains(&done);
            if may_lose && state.dice.below(12) == 0 {
                state.source.lost = done..state.source.end_of_rows(done);
                return Err(Fault::intervene(Reason::SlotLost, "the log is lost"));
            }
            Ok(state.logged.clone())
        };
        let logged = self.call(open).await?;
        Ok(Box::new(LogReader {
            node: self.clone(),
            logged,
            done,
            next_event: None,
            allowance: 0,
        }))
    }

    async fn renew(&self, _: Fault, applied: &Position, _: Follower<'_>) -> Result<Position> {
        let applied = length(applied);
        self.call(move |state| {
            let source = &mut state.source;
            if !(source.lost.start..=source.lost.end).contains(&applied) {
                return Err(Fault::retry(Reason::SourceError, "the log is back"));
            }
            source.renewals.insert(source.lost.end);
            Ok(position(source.lost.end))
        })
        .await
    }

    async fn snapshot_reader(&self) -> Result<Box<dyn SnapshotReader>> {
        Ok(Box::new(Scanner {
            node: self.clone(),
            consistent: None,
        }))
    }

    fn parse_position(&self, text: &str, _: &Position) -> Result<Position, String> {
        text.parse().map(position).map_err(|_| text.into())
    }

    fn show_position(&self, position: &Position) -> String {
        length(position).to_string()
    }
}

struct LogReader {
    node: Node,
    logged: Arc<Notify>,
    /// The transactions that have been read.
    done: usize,
    /// Its place in the next transaction, once that has begun.
    next_event: Option<usize>,
    /// Events arrive in bursts, which may end in the middle of a transaction.
    allowance: u64,
}

#[async_trait]
impl Log for LogReader {
    async fn wait(&mut self) -> Result<()> {
        while self.done == self.node.world.lock().source.log.len() {
            self.logged.notified().await;
        }
        self.allowance = self.node.call(|state| Ok(1 + state.dice.below(60))).await?;
        Ok(())
    }

    fn next(&mut self, definitions: &dyn Definitions) -> Result<Option<LogEvent>> {
        let mut state = self.node.world.lock();
        while self.allowance > 0 && self.done < state.source.log.len() {
            self.allowance -= 1;
            let number = self.done as u64 + 1;
            let Some(at) = self.next_event else {
                self.next_event = Some(0);
                return Ok(Some(LogEvent::Begin {
                    txn: Txn {
                        stream: STREAM.into(),
                        number,
                    },
                    unix_ms: 0,
                }));
            };
            let Some(logged) = state.source.log[self.done].get(at).cloned() else {
                self.done += 1;
                self.next_event = None;
                return Ok(Some(LogEvent::Commit(Span {
                    stream: STREAM.into(),
                    first: number,
                    last: number,
                })));
            };
            self.next_event = Some(at + 1);
            if let Some(event) = decode(logged, self.done, definitions, &mut state) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }
}

/// `done` transactions came before it.
fn decode(
    logged: Logged,
    done: usize,
    definitions: &dyn Definitions,
    state: &mut State,
) -> Option<LogEvent> {
    match logged {
        Logged::Row(table, change) => match definitions.definition(&table) {
            Some(known) => {
                let is_current = *known == state.source.states[done][&table].shape.def(&table);

                state.require(
                    is_current,
                    "a row met a definition from another time",
                    &table,
                );
                Some(LogEvent::Rows {
                    table,
                    changes: vec![change],
                })
            }
            None if definitions.captures(&table) && !definitions.lists(&table) => {
                Some(LogEvent::Undefined(table))
            }
            None => None,
        },
        Logged::Ddl(
            SchemaChange::Alter { name, .. }
            | SchemaChange::Truncate(name)
            | SchemaChange::Unsure(name)
            | SchemaChange::Unrepeatable(name),
        ) if !definitions.captures(&name) => None,
        Logged::Ddl(SchemaChange::Alter { name, .. })
            if definitions.definition(&name).is_none() =>
        {
            Some(LogEvent::Schema(SchemaChange::Unrepeatable(name)))
        }
        Logged::Ddl(change) => Some(LogEvent::Schema(change)),
    }
}

struct Scanner {
    node: Node,
    consistent: Option<Arc<Tables>>,
}

impl Scanner {
    async fn rows(&self, target: &Target, range: KeyRange) -> Result<Vec<Numbers>> {
        let visible = self
            .node
            .call(|state| Ok(state.source.states[state.source.visible].clone()))
            .await?;
        let tables = self.consistent.as_ref().unwrap_or(&visible);
        let mut rows = match tables.get(&target.source) {
            Some(table) if table.shape.width == target.def.columns.len() => table.rows.clone(),
            _ => {
                return Err(Fault::new(
                    Remedy::Rejected,
                    Reason::SourceError,
                    "the table has changed",
                ));
            }
        };
        let [after, through] =
            [range.after, range.through].map(|bound| bound.map(|key| unpack(&key)[0]));
        rows.retain(|row| {
            after.is_none_or(|after| row[KEY] > after)
                && through.is_none_or(|through| row[KEY] <= through)
        });
        rows.sort();
        Ok(rows)
    }
}

#[async_trait]
impl SnapshotReader for Scanner {
    async fn await_visible(&mut self, _: &TableName, _: &Position) -> Result<()> {
        self.node.call(|state| Ok(state.source.catch_up())).await?;
        Ok(())
    }

    /// It counts a row as one byte.
    async fn split(
        &mut self,
        target: &Target,
        after: Option<&Row>,
        bytes: u64,
    ) -> Result<Option<Row>> {
        let rows = self
            .rows(
                target,
                KeyRange {
                    after: after.cloned(),
                    through: None,
                },
            )
            .await?;
        Ok(rows.get(bytes as usize - 1).map(|row| pack(&[row[KEY]])))
    }

    async fn begin_consistent(&mut self, _: &[Arc<Target>]) -> Result<Position> {
        let (length, tables) = self
            .node
            .call(|state| {
                // With no lock, the last transactions of the log may not show yet.
                let visible = state.source.visible;
                state.source.catch_up();
                Ok((visible, state.source.states[visible].clone()))
            })
            .await?;
        self.consistent = Some(tables);
        Ok(position(length))
    }

    async fn read(
        &mut self,
        target: &Target,
        range: &KeyRange,
        batches: mpsc::Sender<Vec<Row>>,
    ) -> Result<()> {
        for rows in self.rows(target, range.clone()).await?.chunks(5) {
            let _ = batches
                .send(rows.iter().map(|row| pack(row)).collect())
                .await;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<Position> {
        self.consistent = None;
        self.node.head().await
    }
}
