//! The job's own row in the table `<stateSchema>:marks`, under the key `<job>/<lineage>`.
//!
//! It has a cell for the epoch and one for the mark. Each number is its cell's timestamp, so the
//! highest stays, and the cell's value is the version of this format. The row
//! `<job>/<lineage>/floors` has such a cell for each table that has a floor.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use serde_json::json;
use tailrace_core::{
    counter::{Epoch, Seal},
    fault::{Fault, Reason, Remedy, Result},
    sink::FencingToken,
};
use tailrace_net::http::escape;

use crate::{
    gateway::{self, Gateway, StoredCell},
    patience::Patience,
};

const VERSION: &str = "1";
const FAMILY: &str = "m";
const EPOCH: &str = "m:epoch";
const MARK: &str = "m:mark";

/// The numbers in the job's row.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Record {
    epoch: Option<Epoch>,
    pub mark: Option<Seal>,
}

impl Record {
    fn parse(cells: &[StoredCell]) -> Result<Self> {
        let mut record = Self::default();
        for cell in cells {
            if cell.value != VERSION.as_bytes() {
                let version = String::from_utf8_lossy(&cell.value);
                return Err(Fault::newer_format(
                    "the job's mark in HBase",
                    version,
                    VERSION,
                ));
            }
            if cell.column == EPOCH.as_bytes() {
                record.epoch = Some(Epoch(cell.timestamp));
            } else if cell.column == MARK.as_bytes() {
                record.mark = Some(Seal(cell.timestamp));
            }
        }
        Ok(record)
    }
}

/// The table of marks, which all jobs with one state schema share.
pub struct Marks {
    gateway: Arc<Gateway>,
    table: String,
    /// Lasts from the fence to the first mark, while jobs that start together may be making the
    /// table. A later wait could sit through a restore, and the next mark would hide the loss.
    patience: Patience,
}

impl Marks {
    pub fn new(gateway: Arc<Gateway>, state_schema: &str) -> Self {
        let namespace = state_schema.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        Self {
            gateway,
            table: format!("{namespace}:marks"),
            patience: Patience::default(),
        }
    }

    pub async fn raise_epoch(&mut self, token: &FencingToken) -> Result<()> {
        self.patience = Patience::begin();
        while let Err(fault) = self.try_raise_epoch(token).await {
            self.wait_out(fault).await?;
        }
        if self.record(token).await?.epoch > Some(token.epoch) {
            return Err(Fault::fenced());
        }
        Ok(())
    }

    pub async fn raise_mark(&mut self, token: &FencingToken, mark: Seal) -> Result<()> {
        self.patience = Patience::default();
        self.own_record(token).await?;
        let raised = self.raise(&key(token), MARK, mark.0).await;
        raised.map_err(|fault| self.explain(fault))
    }

    pub async fn raise_floor(&self, token: &FencingToken, place: &str, floor: u64) -> Result<()> {
        let column = format!("{FAMILY}:{place}");
        let raised = self.raise(&floors_key(token), &column, floor).await;
        raised.map_err(|fault| self.explain(fault))
    }

    /// Fails unless the record is of this very epoch.
    pub async fn own_record(&self, token: &FencingToken) -> Result<Record> {
        let record = self.record(token).await?;
        match record.epoch.cmp(&Some(token.epoch)) {
            Ordering::Equal => Ok(record),
            Ordering::Greater => Err(Fault::fenced()),
            Ordering::Less => Err(self.lost()),
        }
    }

    /// By table.
    pub async fn floors(&self, token: &FencingToken) -> Result<BTreeMap<String, u64>> {
        let mut floors = BTreeMap::new();
        for cell in self.read(&floors_key(token)).await? {
            let column = std::str::from_utf8(&cell.column).ok();
            let Some((_, place)) = column.and_then(|column| column.split_once(':')) else {
                return Err(self.gateway.remote().garbled());
            };
            floors.insert(place.to_owned(), cell.timestamp);
        }
        Ok(floors)
    }

    /// Each cell goes up to its own timestamp. A delete as of now would hide every later number
    /// too.
    pub async fn erase(&self, token: &FencingToken) -> Result<()> {
        let floors = self.floors(token).await?;
        if let Some(highest) = floors.into_values().max() {
            self.delete(floors_key(token), FAMILY, highest).await?;
        }
        let record = self.record(token).await?;
        if let Some(mark) = record.mark {
            self.delete(key(token), MARK, mark.0).await?;
        }
        if let Some(epoch) = record.epoch {
            self.delete(key(token), EPOCH, epoch.0).await?;
        }
        Ok(())
    }

    async fn try_raise_epoch(&self, token: &FencingToken) -> Result<()> {
        let schema = json!({"name": self.table, "ColumnSchema": [{"name": FAMILY}]});
        self.gateway.provide_table(&self.table, &schema).await?;
        self.raise(&key(token), EPOCH, token.epoch.0).await
    }

    async fn record(&self, token: &FencingToken) -> Result<Record> {
        let cells = self.read(&key(token)).await?;
        Record::parse(&cells)
    }

    /// By a scan, since the gateway answers a get from a disabled table as it does one of an absent
    /// row.
    async fn read(&self, key: &str) -> Result<Vec<StoredCell>> {
        let key = escape(key);
        let query = format!("startrow={key}&endrow={key}%00");
        loop {
            match self.gateway.scan(&self.table, &query).await {
                Ok(mut rows) => return Ok(rows.pop().map_or_else(Vec::new, |row| row.cells)),
                Err(fault) => self.wait_out(fault).await?,
            }
        }
    }

    async fn raise(&self, key: &str, column: &str, number: u64) -> Result<()> {
        let cell = gateway::cell_to_put(column, number, VERSION.as_bytes());
        let body = gateway::put_body(vec![gateway::row_to_put(key, vec![cell])]);
        self.gateway.put(&self.table, &body).await
    }

    async fn delete(&self, key: String, column: &str, up_to: u64) -> Result<()> {
        let keys = vec![key.into_bytes()];
        match self.gateway.delete(&self.table, keys, column, up_to).await {
            Err(fault) if fault.reason != Reason::TargetMissing => Err(self.explain(fault)),
            _ => Ok(()),
        }
    }

    async fn wait_out(&self, fault: Fault) -> Result<()> {
        let waited = self.patience.wait_out(fault).await;
        waited.map_err(|fault| self.explain(fault))
    }

    /// Trouble with this table is not the fault of the rows that are being written.
    fn explain(&self, mut fault: Fault) -> Fault {
        let table = &self.table;
        if fault.remedy == Remedy::Rejected {
            fault.remedy = Remedy::Retry;
        }
        match fault.reason {
            Reason::AccessDenied => fault.about(format!(
                "the job needs to create, read and write the table {table}"
            )),
            Reason::TargetMissing => self.lost(),
            _ => fault.about(table),
        }
    }

    /// The next epoch makes the row anew, and then sees what has become of the mark.
    fn lost(&self) -> Fault {
        let message = format!("has lost the job's epoch in {}", self.table);
        self.gateway.remote().fault(Remedy::Retry, message)
    }
}

fn key(token: &FencingToken) -> String {
    format!("{}/{}", token.job, token.lineage)
}

fn floors_key(token: &FencingToken) -> String {
    format!("{}/floors", key(token))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::StoredRow;

    #[test]
    fn a_row_of_version_1_opens_and_a_newer_one_is_refused() {
        let mut row: StoredRow =
            serde_json::from_str(include_str!("../fixtures/v1/hbase-mark")).unwrap();
        let expected = Record {
            epoch: Some(Epoch(7)),
            mark: Some(Seal(58)),
        };
        assert_eq!(Record::parse(&row.cells), Ok(expected));
        row.cells[0].value = b"2".to_vec();
        assert_eq!(
            Record::parse(&row.cells).unwrap_err().reason,
            Reason::NewerFormat
        );
    }
}
