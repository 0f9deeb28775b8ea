//! The versions of a lake's tables, what other engines do to them, and what each commit must hold to.
//!
//! A commit is checked only if it is for the table's present version. Whoever has been replaced may
//! draft what it likes, since that never lands.

use std::collections::BTreeMap;

use tailrace_core::{
    counter::Era,
    lake::{Drift, Label, Landing, Standing},
    table::TableName,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::simulation::{tables::Table, world::State};

/// The present rows are with those of any other sink.
#[derive(Default)]
pub struct Catalog(BTreeMap<TableName, History>);

#[derive(Default)]
struct History {
    version: u64,
    standing: Standing,
    /// That of the last commit.
    position: usize,
    /// The table as each commit found it.
    earlier: Vec<Table>,
    /// What loaders wrote before this is gone, unless it was committed.
    idle_since: Option<Era>,
    is_spoilt: bool,
}

/// The next version of a table, as a draft has it so far.
pub struct Proposal {
    pub name: TableName,
    pub standing: Standing,
    pub table: Table,
    /// The era of each file that it adds.
    pub loaded_in: Vec<Era>,
    /// A rule that its changes break.
    pub flaw: Option<&'static str>,
    base: u64,
}

impl Catalog {
    fn history(&mut self, name: &TableName) -> &mut History {
        self.0.entry(name.clone()).or_default()
    }

    /// Makes a version with the same mark.
    pub fn rewrite_files(&mut self, name: &TableName) {
        self.history(name).version += 1;
    }

    /// As by a compaction that gets a row wrong.
    pub fn note_spoilt(&mut self, name: &TableName) {
        self.rewrite_files(name);
        self.history(name).is_spoilt = true;
    }

    pub fn sweep(&mut self, name: &TableName, idle_since: Option<Era>) {
        let history = self.history(name);
        history.idle_since = history.idle_since.max(idle_since);
    }
}

impl State {
    pub(super) fn propose(&mut self, name: &TableName) -> Option<Proposal> {
        let table = self.sink.tables.get(name)?.clone();
        let history = self.sink.catalog.history(name);
        Some(Proposal {
            name: name.clone(),
            standing: history.standing.clone(),
            table,
            loaded_in: Vec::new(),
            flaw: None,
            base: history.version,
        })
    }

    pub(super) fn land_proposal(&mut self, mut proposal: Proposal, label: &Label) -> Landing {
        let name = proposal.name.clone();
        if self.fault_odds > 0 && self.dice.one_in(15) {
            tracing::info!("another engine compacts {name}");
            self.sink.catalog.rewrite_files(&name);
        }
        if self.sink.catalog.history(&name).version != proposal.base {
            return Landing::Overtaken;
        }
        let (era, position) = (label.mark.era, label.position.parse::<usize>().unwrap());
        tracing::info!("lake: {name} at {position}, in {era}");
        // First, since changes that are made a second time often change nothing.
        self.require_in_turn(&name, label, position);
        self.require_sound(&proposal, position);

        proposal.table.rows.sort();
        let mut earlier = self.sink.tables[&name].clone();
        earlier.rows.sort();
        if proposal.table == earlier && label.previous.is_some() {
            return Landing::Needless;
        }
        let landed = format!("{name} {era} {position} {:?}", proposal.table);
        self.sink.digest = xxh3_64_with_seed(landed.as_bytes(), self.sink.digest);
        let history = self.sink.catalog.history(&name);
        history.version += 1;
        history.position = position;
        history.earlier.push(earlier);
        history.standing = Standing {
            mark: Some(label.mark.clone()),
            drift: Drift::None,
        };
        self.sink.tables.insert(name, proposal.table);
        Landing::Committed
    }

    fn require_in_turn(&mut self, name: &TableName, label: &Label, position: usize) {
        let history = self.sink.catalog.history(name);
        let (Standing { mark, drift }, last_position) =
            (history.standing.clone(), history.position);
        // A commit that was needless may cease to be once a row is spoilt, and land late.
        let may_start_over = history.is_spoilt || self.scenario.has_missed_ddl;
        if let Some(last) = &mark {
            let is_same_job = last.lineage == label.mark.lineage;
            self.require(*last != label.mark, "a commit repeated", name);
            let is_later = last.era < label.mark.era;
            self.require(is_later, "a commit after a later one", name);
            let goes_back = is_same_job && position < last_position;
            self.require(!goes_back, "an earlier state after a later one", name);
            // A new snapshot heals the table, and would hide the fault that displaced it.
            self.require(
                label.previous.is_some() || may_start_over,
                "the job lost track of its commits to a table that nobody else touched",
                name,
            );
        }
        let follows = label.previous.is_none() || (label.previous == mark && drift == Drift::None);
        self.require(follows, "a commit over a gap", name);
    }

    fn require_sound(&mut self, proposal: &Proposal, position: usize) {
        let name = &proposal.name;
        if let Some(flaw) = proposal.flaw {
            self.require(false, flaw, name);
        }
        let idle_since = self.sink.catalog.history(name).idle_since;
        let has_files = proposal
            .loaded_in
            .iter()
            .all(|&era| Some(era) >= idle_since);
        self.require(has_files, "a commit of files that were let go", name);

        let rows = &proposal.table.rows;
        let is_at_position = match self.source.after(position).get(name) {
            Some(table) => self.stands_for(name, rows, table),
            None => rows.is_empty(),
        };
        if !is_at_position {
            let in_source = self.source.after(position).get(name);
            tracing::info!("{name} has {rows:?}, and the source {in_source:?}");
        }
        self.require(is_at_position, "a commit is not at its position", name);
    }

    /// Takes a table back to an earlier version, and leaves its mark. Returns whether it did.
    pub fn roll_back_table(&mut self) -> bool {
        let name = self.any_table();
        let Some(table) = self.sink.tables.get_mut(&name) else {
            return false;
        };
        let history = self.sink.catalog.history(&name);
        let mut choices = history.earlier.clone();
        choices.retain(|earlier| earlier.shape == table.shape);
        if choices.is_empty() {
            return false;
        }
        tracing::info!("{name} is rolled back");
        *table = self.dice.pick(&choices);
        history.version += 1;
        history.standing.drift = Drift::Unknown;
        self.scenario.has_missed_ddl = true;
        true
    }
}
