//! Notices a store that has gone back in time.
//!
//! The mark is written after the rows that a checkpoint counts on, and before that checkpoint is
//! stored. So a store that has lost any of those rows, by a restore or a restart from its own
//! dump, has an older mark. It is read before each write, or that would hide the loss. Rows
//! after the last checkpoint are written again by the new epoch that a lost connection brings.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use tailrace_core::{
    counter::Seal,
    fault::{Fault, Reason, Result},
    sink::{Committer, Defect, FencingToken, Obsolete},
    table::TableName,
};

use crate::store::{Session, Store};

/// The [`Committer`] of a store of keys: it keeps the mark, and audits the tables.
pub struct Marker<S> {
    pub store: Arc<S>,
    pub session: Box<dyn Session>,
    pub token: FencingToken,
    /// The highest that the store has been seen to have.
    pub mark: Option<Seal>,
}

impl<S> Marker<S> {
    /// The next epoch compares the mark with the checkpoint, and decides what was lost.
    async fn require_mark(&mut self) -> Result<()> {
        if self.session.mark(&self.token).await? < self.mark {
            return Err(Fault::retry(
                Reason::SinkError,
                "the sink has lost writes that it had confirmed",
            ));
        }
        Ok(())
    }
}

#[async_trait]
impl<S: Store> Committer for Marker<S> {
    async fn seal(&mut self, seal: Seal) -> Result<()> {
        self.require_mark().await?;
        self.session.set_mark(&self.token, seal).await?;
        self.mark = self.mark.max(Some(seal));
        Ok(())
    }

    async fn audit(&mut self, tables: &[TableName]) -> Result<Vec<(TableName, Defect)>> {
        self.require_mark().await?;
        let mut names = BTreeMap::new();
        for name in tables {
            names.insert(self.store.place(name)?, name);
        }
        let places: Vec<String> = names.keys().cloned().collect();
        let mut defects = Vec::new();
        for (place, defect) in self.session.audit(&places).await? {
            if let Some(&name) = names.get(&place) {
                defects.push((name.clone(), defect));
            }
        }
        Ok(defects)
    }

    async fn forget(&mut self, obsolete: &Obsolete) -> Result<()> {
        for (aside, table) in &obsolete.asides {
            // A table that can have no place never had an aside either.
            if let Ok(place) = self.store.place(table) {
                self.session.remove_aside(&place, aside).await?;
            }
        }
        Ok(())
    }

    async fn erase(&mut self) -> Result<()> {
        self.session.erase(&self.token).await
    }
}
