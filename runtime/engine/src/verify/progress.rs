//! How far a comparison has got, for whoever watches it. No verdict depends on it.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tailrace_core::source::Source;
use tailrace_crds::status::CopyProgress;
use tokio::{sync::watch, time::sleep};

use super::subject::Subject;

/// Tables that are compared sooner than this cost the source no question about their size.
const ESTIMATE_AFTER: Duration = Duration::from_millis(500);

/// How far the reading of one table has got.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct TableProgress {
    /// The source table, as schema.table.
    pub table: String,
    /// The source's rows that this reading has compared.
    pub rows: u64,
    /// Of all that this reading covers; 0 while it is not known.
    pub estimated_rows: u64,
    /// The table, or a part of it, is being read again because some rows did not agree.
    pub is_rereading: bool,
    /// How many tables come after this one, in the list or not.
    pub tables_after: usize,
}

impl From<&CopyProgress> for TableProgress {
    fn from(snapshot: &CopyProgress) -> Self {
        Self {
            table: snapshot.table.clone(),
            rows: snapshot.rows.unsigned_abs(),
            estimated_rows: snapshot.estimated_rows.unsigned_abs(),
            ..Self::default()
        }
    }
}

/// Keeps the list of the tables that a round has yet to read to their end.
#[derive(Clone)]
pub struct Meter(watch::Sender<Vec<TableProgress>>);

impl Meter {
    pub fn start(list: &watch::Sender<Vec<TableProgress>>, tables: Vec<TableProgress>) -> Self {
        list.send_replace(tables);
        Self(list.clone())
    }

    pub fn add(&self, subject: &Subject, rows: u64) {
        self.change(subject, |table| table.rows += rows);
    }

    /// Takes back the rows of a chunk that is to be read again.
    pub fn reread(&self, subject: &Subject, rows: u64) {
        self.change(subject, |table| {
            table.estimated_rows = table.estimated_rows.max(table.rows);
            table.rows = table.rows.saturating_sub(rows);
            table.is_rereading = true;
        });
    }

    pub fn finish(&self, subject: &Subject) {
        self.0
            .send_modify(|tables| tables.retain(|table| table.table != subject.title));
    }

    /// Asks the source for the sizes that are missing. If it does not tell, they stay unknown.
    pub async fn estimate(&self, source: &dyn Source, subjects: &[Arc<Subject>]) {
        if self.0.is_closed() {
            return;
        }
        sleep(ESTIMATE_AFTER).await;
        let (mut names, mut owners) = (Vec::new(), Vec::new());
        for subject in subjects {
            if !self.needs_estimate(subject) {
                continue;
            }
            for table in &subject.sources {
                names.push(table.destination.target.source.clone());
                owners.push(subject);
            }
        }
        if names.is_empty() {
            return;
        }
        let descriptions = source.describe(&names, None).await.unwrap_or_default();
        for (subject, description) in owners.into_iter().zip(descriptions) {
            if let Ok(Some(description)) = description
                && self.needs_estimate(subject)
            {
                self.change(subject, |table| {
                    table.estimated_rows += description.estimated_rows;
                });
            }
        }
    }

    fn needs_estimate(&self, subject: &Subject) -> bool {
        let tables = self.0.borrow();
        tables
            .iter()
            .any(|table| table.table == subject.title && !table.is_rereading)
    }

    fn change(&self, subject: &Subject, change: impl FnOnce(&mut TableProgress)) {
        self.0.send_modify(|tables| {
            if let Some(table) = tables.iter_mut().find(|table| table.table == subject.title) {
                change(table);
            }
        });
    }
}
