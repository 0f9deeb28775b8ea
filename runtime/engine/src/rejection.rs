//! Finds the one row that the sink rejects, and leaves it out if a person has said so.
//!
//! A row that the source could not read goes the same way. It is rejected before it reaches the
//! sink, which might take it.
//!
//! The row and the sink's own text hold values, so they go to the store, and only an id to status.
//! The row is saved before the fault with its id is returned, so whoever sees the id can read it.

use std::{sync::Arc, time::Duration};

use tailrace_core::{
    change::Change,
    charset,
    connectors::Connectors,
    fault::{Fault, Reason, Remedy, Result},
    row::{Row, UNREADABLE, Value},
    sink::{FencingToken, Sink, Writer},
    target::Target,
};
use tailrace_crds::spec::CdcJobSpec;
use tokio::time::timeout;

use crate::{
    coverage::{Rare, reached},
    lake,
    rejected_row::RejectedRow,
    store::Store,
    stored::{self, paths},
};

/// How long a store that hangs may keep a rejection out of status.
const SAVE_WITHIN: Duration = Duration::from_secs(30);

/// Rejects the first of the rows that has an [`UNREADABLE`] value.
pub fn require_readable<'a>(
    target: &Target,
    rows: impl IntoIterator<Item = &'a Row>,
) -> Result<()> {
    for row in rows {
        for (value, column) in row.values().zip(&target.def.columns) {
            if matches!(value, Value::Bytes([UNREADABLE, ..]))
                && column.collation.as_deref() == Some(charset::EXACT)
            {
                let message = format!(
                    "a row of {} has a value in {} that cannot be read, such as text that is not \
                     UTF-8",
                    target.source, column.name
                );
                let fault = Fault::new(Remedy::Rejected, Reason::UnreadableValue, message);
                return Err(fault.of_table(&target.source));
            }
        }
    }
    Ok(())
}

/// The same for both images of each change.
pub fn require_readable_changes(changes: &[(Arc<Target>, Change)]) -> Result<()> {
    for (target, change) in changes {
        require_readable(target, change.before.iter().chain(&change.after))?;
    }
    Ok(())
}

/// [`Writer::attempt`], which also rejects a row that cannot be read.
pub async fn attempt(
    writer: &mut dyn Writer,
    changes: Vec<(Arc<Target>, Change)>,
) -> Result<Option<Fault>> {
    match require_readable_changes(&changes) {
        Ok(()) => writer.attempt(changes).await,
        Err(fault) => Ok(Some(fault)),
    }
}

/// Writes changes of which the sink may reject some.
pub struct Sieve {
    pub connectors: Arc<dyn Connectors>,
    pub spec: Arc<CdcJobSpec>,
    pub token: FencingToken,
}

impl Sieve {
    /// Writes the changes in order, by halves where the sink rejects them. `origin` tells them from
    /// equal changes at other times, so a skip is never used twice. Returns the ids of those
    /// skipped.
    pub async fn write(
        &self,
        writer: &mut dyn Writer,
        changes: &[(Arc<Target>, Change)],
        origin: &str,
    ) -> Result<Vec<String>> {
        let mut skipped = Vec::new();
        let mut parts = vec![changes];
        while let Some(part) = parts.pop() {
            let Some(fault) = attempt(writer, part.to_vec()).await? else {
                continue;
            };
            match part {
                [] => return Err(fault),
                [(target, change)] => skipped.push(self.skip(target, change, origin, fault).await?),
                _ => {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
            }
        }
        Ok(skipped)
    }

    /// Saves the row before anything after it is written, or else fails with its id.
    async fn skip(
        &self,
        target: &Target,
        change: &Change,
        origin: &str,
        fault: Fault,
    ) -> Result<String> {
        let id = stored::rows::id(&self.token.lineage, origin, &target.source, change)?;
        let row = RejectedRow::new(target, change, &fault);
        let operations = &self.spec.operations;
        if operations
            .iter()
            .any(|operation| operation.skip.as_ref() == Some(&id))
        {
            reached(Rare::RowSkipped);
            let path = paths::skipped_row(&id);
            self.store()?.put_document(&path, &row).await?;
            return Ok(id);
        }
        let whereabouts = match self.save_pending(&id, &row).await {
            Ok(url) => format!("`tailrace rejected` shows the row, from {url}"),
            Err(cause) => format!("the row is not yet saved for `tailrace rejected` ({cause})"),
        };
        let remedy = if fault.reason == Reason::UnreadableValue {
            "mend it in the source and `recopy` the table"
        } else {
            "mend the sink"
        };
        let message = format!(
            "{fault}; {whereabouts}; {remedy}, or leave this row out with the operation `skip: \
             {id}`"
        );
        Err(Fault {
            message,
            row: Some(id),
            server_text: None,
            ..fault
        })
    }

    /// Returns its URL. Each retry comes here, so a row that is missing is soon saved again.
    async fn save_pending(&self, id: &str, row: &RejectedRow) -> Result<String> {
        let store = self.store()?;
        let path = paths::pending_row(id);
        match timeout(SAVE_WITHIN, store.put_document_if_changed(&path, row)).await {
            Ok(saved) => saved,
            Err(_) => Err(Fault::retry(
                Reason::StoreUnreachable,
                format!("no answer from {} in {SAVE_WITHIN:?}", store.url),
            )),
        }
    }

    /// A connection of its own to the sink.
    pub async fn open_writer(&self, sink: &Arc<dyn Sink>) -> Result<Box<dyn Writer>> {
        lake::open_writer(sink, &self.token, || self.store()).await
    }

    fn store(&self) -> Result<Store> {
        Store::open(&*self.connectors, &self.spec, &self.token.job)
    }
}
