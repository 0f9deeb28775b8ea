//! What has been staged for a lake's tables, and the commits that it goes into.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_core::{
    ddl::DdlAction,
    lake::{Label, Mark, Staged},
    position::Position,
    sink::Defect,
    table::TableName,
};

/// It is empty for any other sink. Tables go by their names in the sink.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Staging {
    /// The job's sink is a lake.
    pub is_used: bool,
    /// For each table or aside, in the order in which they apply. No list is empty.
    pub waiting: BTreeMap<TableName, Vec<Entry>>,
    /// To be made because this checkpoint exists. A table has at most one.
    pub due: Vec<Commit>,
    /// The last commit that each table must have before those.
    pub marks: BTreeMap<TableName, Mark>,
    /// The tables that were taken on because they had no rows, and have had no commit since.
    pub vacant: BTreeSet<TableName>,
    /// The tables that were emptied because the source dropped them, and that are still the job's.
    pub dropped: BTreeSet<TableName>,
    /// The tables where a person may have deleted a stopped shard's rows, and that have had no commit since.
    pub mended: BTreeSet<TableName>,
}

/// One thing that a table of the source has staged.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub source: TableName,
    pub piece: Piece,
}

/// What an [`Entry`] is.
#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    /// Changes, or a list of files, under this name in the store.
    Blob(String),
    Ddl(Arc<DdlAction>),
    /// The entries so far bring the table to exactly this position.
    Whole(Position),
}

/// The entries that take a table from one position of the source to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub table: TableName,
    pub label: Label,
    pub entries: Vec<Entry>,
}

/// What came of a [`Commit`].
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Made,
    Needless,
    Refused(Defect),
}

/// What has happened since the last checkpoint was taken that its state does not show.
#[derive(Clone, Default)]
pub struct Interim {
    /// The source's tables that ceased to stream while they stood at these positions.
    pub halted_at: BTreeMap<TableName, Position>,
    /// The sink's tables whose rows in the lanes are of no more use.
    pub voided: BTreeSet<TableName>,
    /// The source's tables of which the same holds.
    pub left: BTreeSet<TableName>,
}

impl Entry {
    pub fn is_marker(&self) -> bool {
        matches!(self.piece, Piece::Whole(_))
    }

    /// Whether one is a copy of the other. Two truncations are equal, and yet not the same.
    fn is(&self, other: &Self) -> bool {
        match (&self.piece, &other.piece) {
            (Piece::Ddl(own), Piece::Ddl(theirs)) => Arc::ptr_eq(own, theirs),
            _ => self == other,
        }
    }
}

impl Outcome {
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_))
    }
}

impl Staging {
    pub fn push(&mut self, table: &TableName, source: &TableName, piece: Piece) {
        let source = source.clone();
        let entries = self.waiting.entry(table.clone()).or_default();
        entries.push(Entry { source, piece });
    }

    pub fn push_staged(&mut self, staged: &[Staged]) {
        for part in staged {
            self.push(&part.table, &part.source, Piece::Blob(part.blob.clone()));
        }
    }

    /// Removes those of the table's entries that are listed. Some of the list may have gone already.
    pub fn remove(&mut self, table: &TableName, listed: &[Entry]) {
        let Some(entries) = self.waiting.get_mut(table) else {
            return;
        };
        let mut rest = listed;
        entries.retain(|entry| match rest.iter().position(|one| one.is(entry)) {
            Some(at) => {
                rest = &rest[at + 1..];
                false
            }
            None => true,
        });
        if entries.is_empty() {
            self.waiting.remove(table);
        }
    }

    /// Takes what came of each due commit, and returns the tables that refused theirs. Such a table
    /// is expected to have the commit all the same, so it gets no later one over the gap.
    pub fn commits_ended(&mut self, outcomes: Vec<Outcome>) -> Vec<(TableName, Defect)> {
        let mut defects = Vec::new();
        for (commit, outcome) in std::mem::take(&mut self.due).into_iter().zip(outcomes) {
            match outcome {
                Outcome::Needless => continue,
                Outcome::Made => drop(self.mended.remove(&commit.table)),
                Outcome::Refused(defect) => defects.push((commit.table.clone(), defect)),
            }
            self.marks.insert(commit.table, commit.label.mark);
        }
        defects
    }

    /// The job no longer counts on anything that the table holds.
    pub fn forget(&mut self, table: &TableName) {
        self.waiting.remove(table);
        self.marks.remove(table);
        self.vacant.remove(table);
        self.dropped.remove(table);
        self.mended.remove(table);
    }

    /// The same for every table.
    pub fn give_up(&mut self) {
        self.waiting.clear();
        self.vacant.clear();
        self.due.clear();
        self.marks.clear();
        self.mended.clear();
    }

    pub fn blobs(&self) -> impl Iterator<Item = &String> {
        let due = self.due.iter().map(|commit| &commit.entries);
        let entries = self.waiting.values().chain(due).flatten();
        entries.filter_map(|entry| match &entry.piece {
            Piece::Blob(name) => Some(name),
            Piece::Ddl(_) | Piece::Whole(_) => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn committed_entries_go_though_an_earlier_one_has_gone_and_an_equal_one_stays() {
        let [table, a, b] = ["t", "a", "b"].map(|name| TableName::new("s", name));
        let emptying = || Piece::Ddl(Arc::new(DdlAction::Drop(table.clone())));
        let mut staging = Staging::default();
        staging.push(&table, &a, Piece::Blob("1".into()));
        staging.push(&table, &a, emptying());
        staging.push(&table, &b, Piece::Blob("2".into()));
        let committed = staging.waiting[&table].clone();

        staging
            .waiting
            .insert(table.clone(), committed[2..].to_vec());
        staging.push(&table, &a, emptying());
        let later = staging.waiting[&table][1..].to_vec();
        staging.remove(&table, &committed);
        assert_eq!(staging.waiting[&table], later);
    }
}
