//! What the log says of the keys that did not agree.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use tailrace_core::{
    change::Change,
    fault::Result,
    row::Row,
    source::{Bookmark, Definitions, LogEvent},
    table::{ForeignKey, TableDef, TableName},
};

use super::{
    subject::{SourceTable, Subject},
    tally::{Residue, Tally},
};
use crate::{
    job::Job,
    state::{State, cascade::CascadeGroups},
};

/// Whether a key that did not agree is wrong in the sink.
pub enum Judgement {
    /// The sink's row is one that the source had.
    Explained,
    Doubtful,
    Proved,
}

/// What the log has of one table's keys, from the checkpoint to the present.
#[derive(Default)]
pub struct Evidence {
    is_keyed: bool,
    touched: HashMap<Row, Touches>,
    /// Any row may have changed unseen.
    is_clouded: bool,
    pub redefined: bool,
}

#[derive(Default)]
struct Touches {
    /// How many images have the key.
    images: u64,
    /// The sink's state is among those that the key went through.
    explain_sink: bool,
}

impl Evidence {
    fn take(
        &mut self,
        subject: &Subject,
        source: &SourceTable,
        residue: &Residue,
        change: &Change,
    ) {
        let change = match subject.change(source, change.clone()) {
            Ok(Some(change)) => change,
            Ok(None) => return,
            Err(_) => {
                self.is_clouded = true;
                return;
            }
        };
        if change.partial && !self.is_keyed {
            self.is_clouded = true;
        }
        let images =
            [&change.before, &change.after].map(|row| row.as_ref().map(|row| subject.digest(row)));
        let keeps_key = matches!(&images, [Some((before, _)), Some((after, _))] if before == after);
        for (key, checksum) in images.into_iter().flatten() {
            let Some(Tally { sink, .. }) = residue.get(&key) else {
                continue;
            };
            let touches = self.touched.entry(key).or_default();
            touches.images += 1;
            // A key that comes or goes was absent at some time, as it is in the sink.
            touches.explain_sink |= if sink.count == 0 {
                !keeps_key
            } else {
                sink.checksum == checksum
            };
        }
    }

    pub fn judge(&self, key: &Row, tally: &Tally) -> Judgement {
        let difference = tally.source.count.abs_diff(tally.sink.count);
        match self.touched.get(key) {
            Some(touches) if self.is_keyed && touches.explain_sink => Judgement::Explained,
            Some(_) if self.is_keyed => Judgement::Doubtful,
            Some(touches) if touches.images >= difference => Judgement::Explained,
            _ if self.is_clouded => Judgement::Doubtful,
            _ => Judgement::Proved,
        }
    }
}

/// Reads the log from the checkpoint to the present, unless every row agreed. A subject has no
/// residue if it could not be read.
pub async fn gather(
    job: &Job,
    state: &State,
    bookmark: Option<Bookmark>,
    residues: &[(&Subject, Option<&Residue>)],
) -> Result<Vec<Evidence>> {
    let new = |(subject, _): &(&Subject, _)| Evidence {
        is_keyed: subject.is_keyed(),
        ..Evidence::default()
    };
    let mut all: Vec<_> = residues.iter().map(new).collect();
    let mut watched = Watched::new(state, residues);
    let Some(bookmark) = bookmark else {
        return Ok(all);
    };
    if watched.subjects.is_empty() {
        return Ok(all);
    }
    let end = job.source.head().await?;
    let mut position = state.position.clone();
    let mut log = bookmark.await?;
    while !position.covers(&end) {
        match log.next(&watched)? {
            None => log.wait().await?,
            Some(LogEvent::Commit(span)) => position.add(&span),
            Some(LogEvent::Schema(change)) => {
                let touched = watched
                    .subjects
                    .iter()
                    .filter(|(name, _)| change.touches(name));
                for &at in touched.flat_map(|(_, subjects)| subjects) {
                    all[at].redefined = true;
                }
                // Their definitions no longer hold.
                watched.subjects.retain(|name, _| !change.touches(name));
            }
            Some(LogEvent::Rows { table, changes }) => {
                let may_cascade = watched.may_cascade(&table, &changes);
                for &at in watched.subjects.get(&table).into_iter().flatten() {
                    let (subject, Some(residue)) = residues[at] else {
                        continue;
                    };
                    if may_cascade && watched.has_child(subject) {
                        all[at].is_clouded = true;
                    }
                    for source in subject
                        .sources
                        .iter()
                        .filter(|source| source.read.source == table)
                    {
                        for change in &changes {
                            all[at].take(subject, source, residue, change);
                        }
                    }
                }
            }
            Some(LogEvent::Begin { .. } | LogEvent::Undefined(_) | LogEvent::Idle) => {}
        }
    }
    Ok(all)
}

/// The definitions at the checkpoint, of the tables whose rows are worth decoding.
struct Watched<'a> {
    state: &'a State,
    /// The places of the subjects that each table is a source of, or may cascade into.
    subjects: BTreeMap<TableName, Vec<usize>>,
}

impl<'a> Watched<'a> {
    fn new(state: &'a State, residues: &[(&Subject, Option<&Residue>)]) -> Self {
        let groups = CascadeGroups::new(state.foreign_keys());
        let mut subjects: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (at, (subject, residue)) in residues.iter().enumerate() {
            if residue.is_none_or(Residue::is_empty) {
                continue;
            }
            for name in subject
                .sources
                .iter()
                .flat_map(|source| groups.members(&source.read.source))
            {
                subjects.entry(name).or_default().push(at);
            }
        }
        Self { state, subjects }
    }

    fn may_cascade(&self, parent: &TableName, changes: &[Change]) -> bool {
        let mut keys = self
            .state
            .foreign_keys()
            .filter(|(_, key)| key.parent == *parent && key.cascades());
        keys.any(|(_, key)| {
            let columns = key
                .parent_columns
                .iter()
                .filter_map(|name| self.state.known_def(parent)?.find(name));
            let columns: Vec<_> = columns.collect();
            changes
                .iter()
                .any(|change| change.after.is_none() || change.alters(&columns))
        })
    }

    fn has_child(&self, subject: &Subject) -> bool {
        let defs = subject
            .sources
            .iter()
            .filter_map(|source| self.state.tables.def(&source.read.source));
        defs.flat_map(|def| &def.foreign_keys)
            .any(ForeignKey::cascades)
    }
}

impl Definitions for Watched<'_> {
    fn captures(&self, name: &TableName) -> bool {
        self.lists(name)
    }

    fn lists(&self, name: &TableName) -> bool {
        self.subjects.contains_key(name)
    }

    fn definition(&self, name: &TableName) -> Option<&Arc<TableDef>> {
        if self.lists(name) {
            self.state.known_def(name)
        } else {
            None
        }
    }

    fn schema_collation(&self, _: &str) -> Option<&str> {
        None
    }

    fn all(&self) -> Vec<(&TableName, &Arc<TableDef>)> {
        let names = self.subjects.keys();
        names
            .filter_map(|name| Some((name, self.state.known_def(name)?)))
            .collect()
    }

    fn revision(&self) -> u64 {
        0
    }
}
