//! A change to one row.

use serde::{Deserialize, Serialize};

use super::{row::Row, stamp::Stamp};

/// An insert, an update or a delete of one row. With neither image, it is a truncation.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// `None` for an insert.
    pub before: Option<Row>,
    /// `None` for a delete.
    pub after: Option<Row>,
    /// An image lacks a column, so the change does not stand without the row's earlier state.
    pub partial: bool,
    /// Whether the source cascaded this change without logging what that did.
    pub cascades: bool,
    /// The sink may already hold this row's later state, or another row's that conflicts with it.
    pub may_exist: bool,
    /// Present if the sink takes events and the change is from the log.
    pub stamp: Option<Box<Stamp>>,
}

impl Change {
    pub fn new(before: Option<Row>, after: Option<Row>) -> Self {
        Self {
            before,
            after,
            partial: false,
            cascades: true,
            may_exist: false,
            stamp: None,
        }
    }

    /// Removes every row of its table, as part of a transaction.
    pub fn truncation() -> Self {
        Self {
            cascades: false,
            ..Self::new(None, None)
        }
    }

    pub fn is_truncation(&self) -> bool {
        self.before.is_none() && self.after.is_none()
    }

    /// What it costs in a queue.
    pub fn size_bytes(&self) -> usize {
        let stamp = self.stamp.as_ref().map_or(0, |_| size_of::<Stamp>());
        size_of::<Self>()
            + stamp
            + [&self.before, &self.after]
                .into_iter()
                .flatten()
                .map(Row::size_bytes)
                .sum::<usize>()
    }

    /// A row that moves between keys, as a delete and an insert.
    pub fn halves(self) -> [Self; 2] {
        let mut delete = Self {
            after: None,
            ..self.clone()
        };
        let mut insert = Self {
            before: None,
            ..self
        };
        if let (Some(of_delete), Some(of_insert)) = (&mut delete.stamp, &mut insert.stamp) {
            of_delete.twin.clone_from(&insert.after);
            of_insert.twin.clone_from(&delete.before);
        }
        [delete, insert]
    }

    /// Whether it is an update that gives one of the columns another value.
    pub fn alters(&self, columns: &[usize]) -> bool {
        let (Some(before), Some(after)) = (&self.before, &self.after) else {
            return false;
        };
        columns.iter().any(|&column| {
            let new = after.get(column);
            new.is_whole() && new != before.get(column)
        })
    }
}
