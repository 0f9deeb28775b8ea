//! What a person can see of a row that the sink rejects, or that has been skipped.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tailrace_core::{
    change::Change,
    fault::{Fault, Reason, Result},
    record,
    row::Row,
    target::Target,
};
use tailrace_crds::operation::is_error_id;
use tokio::time::sleep;

use crate::{job::Job, stored::paths};

const READ_AGAIN_AFTER: Duration = Duration::from_millis(500);

/// A rejected change, as the transform made it. It holds values, so it has no `Debug`.
#[derive(Serialize, Deserialize, Clone)]
#[serde(rename_all = "camelCase")]
pub struct RejectedRow {
    /// In the source.
    pub table: String,
    /// In the sink.
    pub target: String,
    /// An object of the key's columns, as the change leaves them. With no key, the whole row.
    #[serde(default)]
    pub key: Value,
    /// As status has it.
    pub error: String,
    /// The sink's own words, unless the row was rejected before it got there.
    pub sink_error: Option<String>,
    /// `None` for an insert.
    pub before: Option<Value>,
    /// `None` for a delete.
    pub after: Option<Value>,
}

impl RejectedRow {
    pub(crate) fn new(target: &Target, change: &Change, fault: &Fault) -> Self {
        let columns = &target.def.columns;
        let show = |row: &Row| record::show(columns, row);
        let before = change.before.as_ref().map(show);
        let after = change.after.as_ref().map(show);
        let mut key = latest_values(before.as_ref(), after.as_ref());
        if !target.key.is_empty() {
            key.retain(|name, _| target.key.iter().any(|&at| columns[at].name == *name));
        }
        let server_text = fault.server_text.as_ref();
        Self {
            table: target.source.to_string(),
            target: target.name.to_string(),
            key: Value::Object(key),
            error: fault.message.clone(),
            sink_error: server_text.map(|text| text.reveal().to_owned()),
            before,
            after,
        }
    }

    /// Earlier versions saved no key, so the whole row stands for it.
    fn with_key(mut self) -> Self {
        if self.key.is_null() {
            self.key = Value::Object(latest_values(self.before.as_ref(), self.after.as_ref()));
        }
        self
    }
}

/// An update's later image may lack the columns that it leaves alone.
fn latest_values(before: Option<&Value>, after: Option<&Value>) -> Map<String, Value> {
    let mut values = Map::new();
    for image in [before, after] {
        if let Some(Value::Object(cells)) = image {
            values.extend(cells.clone());
        }
    }
    values
}

impl Job {
    /// The row with this `errorId`, whether it is still rejected or has been skipped. `None` once
    /// it has been mended, or has expired.
    pub async fn rejected_row(&self, id: &str) -> Result<Option<RejectedRow>> {
        if !is_error_id(id) {
            let message = "a rejected row's id must be an errorId from the job's status or log, \
                           such as row-0123456789abcdef";
            return Err(Fault::edit(Reason::InvalidSpec, message));
        }
        // In the order in which the job writes them, so that a skip meanwhile hides nothing.
        for path in [paths::pending_row(id), paths::skipped_row(id)] {
            let row = match self.store.document::<RejectedRow>(&path).await {
                // The job may be between the document and its checksum.
                Err(fault) if fault.reason == Reason::CorruptCheckpoint => {
                    sleep(READ_AGAIN_AFTER).await;
                    self.store.document::<RejectedRow>(&path).await?
                }
                row => row?,
            };
            if let Some(row) = row {
                return Ok(Some(row.with_key()));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_document_with_no_key_opens() {
        let document = json!({
            "table": "shop.orders",
            "target": "copy.orders",
            "error": "refused",
            "before": {"id": 1, "note": "old"},
            "after": {"note": "new"},
        });
        let row: RejectedRow = serde_json::from_value(document).unwrap();
        let row = row.with_key();
        assert_eq!(row.key, json!({"id": 1, "note": "new"}));
        assert_eq!(row.sink_error, None);
    }
}
