//! What the engine asks of a sink: fencing, writes that commit with a ledger entry, and DDL.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tailrace_crds::spec::{Delivery, Policy};

use crate::{
    change::Change,
    counter::{Epoch, Era, Seal},
    ddl::{Ddl, DdlOutcome, Mirroring},
    fault::{Fault, Reason, Result},
    finding::Finding,
    lake::{Lake, Staged},
    row::Row,
    snapshot::SnapshotReader,
    table::TableName,
    target::Target,
};

/// A data store that changes are written to. Each call opens the connections that it needs.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Checks the server, and reads the job's record without writing.
    async fn inspect(&self, job: &str, delivery: Delivery) -> Result<SinkInfo>;

    /// Checks the privileges on the targets, and that those which exist can take their rows, unless
    /// the job made them.
    async fn review(
        &self,
        targets: &[Target],
        policy: Policy,
        owns: Owns<'_>,
    ) -> Result<Vec<Finding>>;

    /// The target's columns whose values the sink's table gives back as the source does.
    async fn comparable(&self, _: &Target) -> Result<Vec<usize>> {
        Err(no_tables())
    }

    /// The row as the sink's table would hold it.
    fn as_stored(&self, _: &Target, row: Row) -> Row {
        row
    }

    /// Reads the sink's tables, each named as a target's source, for comparing.
    async fn reader(&self) -> Result<Box<dyn SnapshotReader>> {
        Err(no_tables())
    }

    /// Those of the tables that exist and have rows.
    async fn occupied(&self, _: &[TableName]) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    /// Raises the epoch, ends all older sessions, commits `branches` and rolls back the job's
    /// others. Once it returns, no older epoch can write, and the ledger is final for them.
    async fn fence(
        &self,
        token: &FencingToken,
        branches: &[Branch],
    ) -> Result<(Box<dyn Committer>, Ledger)>;

    async fn writer(&self, token: &FencingToken) -> Result<Box<dyn Writer>>;

    /// Applies DDL, or finds that it was applied, on a connection of its own.
    async fn apply_ddl(&self, token: &FencingToken, ddl: &Ddl) -> Result<DdlOutcome>;

    /// For a sink whose form is [`Form::Lake`]. The engine then asks it for no writer.
    fn lake(self: Arc<Self>) -> Option<Arc<dyn Lake>> {
        None
    }
}

/// The right to write, for as long as its epoch is the sink's current one.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct FencingToken {
    pub job: String,
    /// Random for each job, so that one which reuses a name is told from its predecessor.
    pub lineage: String,
    pub epoch: Epoch,
    /// The era with which the epoch began. Earlier epochs wrote in earlier ones.
    pub era: Era,
    pub delivery: Delivery,
}

impl FencingToken {
    /// Whether the sink records what it has applied, in the transactions that apply it.
    pub fn has_ledger(&self) -> bool {
        self.delivery != Delivery::AtLeastOnce
    }
}

/// Says whether the job made a table of the sink.
pub type Owns<'a> = &'a (dyn Fn(&TableName) -> bool + Sync);

/// What a sink says of itself when an epoch starts.
#[derive(Clone, Debug, Default)]
pub struct SinkInfo {
    pub dialect: &'static str,
    pub server: String,
    pub ignores_case: bool,
    pub registration: Option<Registration>,
    pub findings: Vec<Finding>,
    pub form: Form,
    /// Every job that has written there has a registration, even with no ledger.
    pub registers_all: bool,
    /// Its writers take [stages](Writer::write_stages).
    pub takes_ordered_batches: bool,
    /// How many connections the server would let this job have now, if it has a limit.
    pub connections: Option<u32>,
}

/// What a sink makes of the changes that it is given. The engine derives its capabilities from it.
#[derive(Clone, Copy, Debug, Default)]
pub enum Form {
    /// Tables like the source's, with their constraints.
    #[default]
    Tables,
    /// Whole rows by key, with no constraints. An ALTER that it cannot follow takes a new snapshot.
    Keys {
        follows: fn(&Mirroring, &Target) -> bool,
    },
    /// Tables of files, with no constraints, that change by one commit at a time.
    Lake {
        follows: fn(&Mirroring, &Target) -> bool,
    },
    /// Every change, for ever: nothing can be altered, emptied or taken back.
    Events { consistent_snapshots: bool },
}

/// The sink's record of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub lineage: String,
    pub epoch: Epoch,
    /// The last value given to [`Committer::seal`].
    pub sealed: Seal,
}

/// What the sink has recorded as applied. It keeps the entries as text, and does not read them.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub lanes: Vec<LaneRecord>,
    pub chunks: Vec<ChunkRecord>,
    /// For a store of keys: the last value given to [`Committer::seal`] that it still has.
    pub mark: Option<Seal>,
}

/// How far one lane of one epoch has got. Each commit of the lane replaces it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneRecord {
    pub epoch: Epoch,
    pub lane: u32,
    pub entry: String,
}

/// What an ordered batch commits with. All of an epoch's batches write the same lane's entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchRecord {
    pub lane: LaneRecord,
    pub sequel: Sequel,
}

/// How an ordered batch goes on from the one before.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Sequel {
    /// The entry that the ledger must have, or `None` for the epoch's first batch. A sink that has
    /// lost its last commits has another, and must then commit nothing.
    pub previous: Option<String>,
    /// `None` leaves it as it is.
    pub progress: Option<Progress>,
}

/// Tells the sink's readers which state of the source they see.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// As the source's users write it.
    pub position: String,
    /// When the source committed the last transaction in it. `None` leaves that as it is.
    pub committed_ms: Option<i64>,
    /// How many of the job's tables do not stand at that position.
    pub tables_behind: usize,
    /// The first of them, by their names in the sink, as a JSON array.
    pub names_behind: String,
}

/// Says that one chunk of a snapshot is in the sink.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChunkRecord {
    pub snapshot: u64,
    pub chunk: u64,
    pub entry: String,
}

/// A lane's prepared transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Branch {
    pub epoch: Epoch,
    pub lane: u32,
    /// The first of the lane's commit points that it holds.
    pub number: u64,
}

impl Branch {
    /// How its name in the sink ends. A later release must still find it by this.
    pub fn suffix(self) -> String {
        format!("{}-{}-{}", self.epoch, self.lane, self.number)
    }

    pub fn from_suffix(text: &str) -> Option<Self> {
        let numbers: Vec<u64> = text
            .split('-')
            .filter_map(|part| part.parse().ok())
            .collect();
        let [epoch, lane, number] = numbers[..] else {
            return None;
        };
        Some(Self {
            epoch: Epoch(epoch),
            lane: lane as u32,
            number,
        })
    }
}

/// The coordinator's own session. The defaults are for a sink with no ledger and no branches.
#[async_trait]
pub trait Committer: Send {
    /// Records how far the checkpoints have got. Fails if fenced.
    async fn seal(&mut self, _seal: Seal) -> Result<()> {
        Ok(())
    }

    /// Those of the job's tables in which the sink no longer keeps what it is given.
    async fn audit(&mut self, _tables: &[TableName]) -> Result<Vec<(TableName, Defect)>> {
        Ok(Vec::new())
    }

    /// Changes whenever the definition of one of the tables does.
    async fn fingerprint(&mut self, _: &[TableName]) -> Result<u64> {
        Ok(0)
    }

    async fn commit(&mut self, _: &[Branch]) -> Result<()> {
        Ok(())
    }

    /// Removes records that a stored checkpoint has made needless.
    async fn forget(&mut self, _: &Obsolete) -> Result<()> {
        Ok(())
    }

    /// Removes all of the job's records.
    async fn erase(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The committer of a sink that records nothing.
pub struct NoLedger;

impl Committer for NoLedger {}

/// What an audit can find wrong with a table of the sink.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Defect {
    /// It changes or loses rows, as by a trigger. The text has the cause and what removes it.
    Unfaithful(String),
    Missing,
    /// It is not as the job's last commit left it, though nobody else is known to have written it.
    Displaced,
}

/// The sink's records that a checkpoint covers.
#[derive(Clone, Debug, Default)]
pub struct Obsolete {
    pub earlier_lanes: bool,
    /// By snapshot and chunk.
    pub chunks: Vec<(u64, u64)>,
    /// Whether no DDL is pending that could have left a trace.
    pub ddl_traces: bool,
    /// The asides that nothing uses any more, each with its table. They need not exist.
    pub asides: Vec<(TableName, TableName)>,
}

/// One connection that writes rows. Every write joins the open transaction. A record commits with
/// it, and only if the epoch is current.
#[async_trait]
pub trait Writer: Send {
    async fn write(&mut self, changes: Vec<(Arc<Target>, Change)>, end: End) -> Result<()>;

    /// For a sink that takes ordered batches. It writes the stages in order, and a change touches no row but its
    /// own: where it would displace another, it fails. Such a fault blames no row.
    async fn write_stages(&mut self, _: Vec<Stage>, _: End) -> Result<()> {
        Err(no_ordered_batches())
    }

    /// Likewise. It undoes the open transaction, even after a fault.
    async fn roll_back(&mut self) -> Result<()> {
        Err(no_ordered_batches())
    }

    /// Writes the changes, or else writes none of them and returns why the sink rejects them.
    async fn attempt(&mut self, changes: Vec<(Arc<Target>, Change)>) -> Result<Option<Fault>>;

    /// Adds rows of a snapshot, replacing any that they conflict with.
    async fn load(&mut self, target: &Arc<Target>, rows: Vec<Row>) -> Result<()>;

    async fn commit_chunk(&mut self, record: ChunkRecord) -> Result<()>;

    /// Makes the next transaction this branch, to be prepared rather than committed.
    fn begin_branch(&mut self, branch: Branch);

    /// Comes before each write, for a sink that orders writes by version. Whoever wrote a key
    /// before this writer, in any epoch, did so in an earlier era.
    fn enter(&mut self, _era: Era) {}

    /// For a lake: what the transaction that has just ended is made of.
    fn take_staged(&mut self) -> Vec<Staged> {
        Vec::new()
    }
}

/// What becomes of the transaction after a write.
pub enum End {
    StayOpen,
    /// Commits, or prepares if the transaction is a branch.
    Record(LaneRecord),
    /// Commits an ordered batch.
    Batch(BatchRecord),
}

/// Some changes of an ordered batch, in the order of the log.
#[derive(Debug)]
pub enum Stage {
    /// They have whole images and cascade nowhere, and only those to one row depend on each other.
    /// Rows must go before others take their keys or unique values.
    Merged(Vec<(Arc<Target>, Change)>),
    InOrder(Vec<(Arc<Target>, Change)>),
}

/// What the other sinks would say to an ordered batch.
pub fn no_ordered_batches() -> Fault {
    Fault::internal("an ordered batch came to a sink that takes none")
}

/// What a sink of events says when it is asked for its tables.
pub fn no_tables() -> Fault {
    let message = "this sink takes events and has no tables, so there is nothing to verify";
    Fault::edit(Reason::InvalidSpec, message)
}
