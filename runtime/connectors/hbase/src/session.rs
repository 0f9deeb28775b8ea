//! What each step of a keyed sink is in HBase. Every change to a table follows a check of the
//! epoch.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use tailrace_core::{
    counter::Seal,
    ddl::Aside,
    fault::{Fault, Result},
    row::Row,
    sink::{Defect, FencingToken, Registration},
    snapshot::RowBatcher,
    target::Target,
};
use tailrace_keyed::{LOWEST_VERSION, Session, SessionToken};
use tailrace_net::http::escape;

use crate::{
    gateway::{self, Gateway, StoredRow},
    marks::Marks,
    patience::Patience,
    row::{self, NULLS},
    schema,
};

const OLDEST_VERSION: (u32, u32) = (2, 6);
const ROWS_PER_PUT: usize = 500;
const PAGE_CELLS: usize = 5000;
/// Each schema takes a request, so the tables take turns.
const TABLES_PER_AUDIT: usize = 16;
const LATE_ROWS_PER_AUDIT: usize = 5000;

/// Keeps the job's rows in one column family of each table.
pub struct HBaseSession {
    gateway: Arc<Gateway>,
    marks: Marks,
    family: String,
    token: SessionToken,
    /// Where among the tables the next audit begins.
    audit_from: usize,
}

#[async_trait]
impl Session for HBaseSession {
    async fn inspect(&mut self, _: &str) -> Result<Option<Registration>> {
        if self.gateway.version().await? < OLDEST_VERSION {
            let why = "is older than HBase 2.6, whose gateway takes any row key";
            return Err(self.gateway.remote().unsupported(why));
        }
        Ok(None)
    }

    async fn fence(&mut self, token: &FencingToken) -> Result<()> {
        self.marks.raise_epoch(token).await
    }

    async fn mark(&mut self, token: &FencingToken) -> Result<Option<Seal>> {
        Ok(self.marks.own_record(token).await?.mark)
    }

    async fn set_mark(&mut self, token: &FencingToken, mark: Seal) -> Result<()> {
        self.marks.raise_mark(token, mark).await
    }

    async fn erase(&mut self, token: &FencingToken) -> Result<()> {
        self.marks.erase(token).await
    }

    async fn audit(&mut self, places: &[String]) -> Result<Vec<(String, Defect)>> {
        if self.audit_from >= places.len() {
            self.audit_from = 0;
        }
        let end = places.len().min(self.audit_from + TABLES_PER_AUDIT);
        let due = &places[self.audit_from..end];
        self.audit_from = end;

        let floors = self.marks.floors(self.token.get()?).await?;
        let mut defects = Vec::new();
        for place in due {
            let Some(found) = self.gateway.schema(place).await? else {
                defects.push((place.clone(), Defect::Missing));
                continue;
            };
            if let Some(why) = schema::flaw(&found, &self.family) {
                let defect = Defect::Unfaithful(format!("the sink's table {why}"));
                defects.push((place.clone(), defect));
            } else if let Some(&floor) = floors.get(place)
                && let Err(fault) = self.remove_late_rows(place, floor).await
            {
                // It may be disabled, on its way to being made anew. The floor stays for the next
                // audit.
                tracing::warn!("cannot yet look for late rows in {place}: {fault}");
            }
        }
        Ok(defects)
    }

    fn serve(&mut self, token: &FencingToken) {
        self.token.set(token);
    }

    async fn is_occupied(&mut self, place: &str) -> Result<bool> {
        if !self.has_family(place).await? {
            return Ok(false);
        }
        let first_rows = self.page(place, "", 1).await?;
        Ok(!first_rows.is_empty())
    }

    async fn review(&mut self, place: &str, target: &Target) -> Result<()> {
        if target.def.columns.iter().any(|column| column.name == NULLS) {
            let why = "needs the name _null for itself; rename that column by a transform";
            return Err(Fault::misfit(&target.name, why));
        }
        if let Some(found) = self.gateway.schema(place).await?
            && let Some(why) = schema::flaw(&found, &self.family)
        {
            return Err(Fault::misfit(&target.name, why));
        }
        Ok(())
    }

    async fn provide(&mut self, place: &str, target: &Target) -> Result<()> {
        self.review(place, target).await?;
        if self.gateway.schema(place).await?.is_none() {
            self.create(place, None).await?;
        }
        if let Some(mut found) = self.gateway.schema(place).await?
            && schema::keep_deletes(&mut found, &self.family)
        {
            self.confirm_epoch().await?;
            self.gateway.define(place, &found).await?;
        }
        Ok(())
    }

    /// Any misfit but a missing family is a setting, which is its owner's to change.
    async fn is_outgrown(&mut self, place: &str, target: &Target, _: &[String]) -> Result<bool> {
        if let Some(found) = self.gateway.schema(place).await?
            && schema::family(&found, &self.family).is_none()
        {
            return Ok(true);
        }
        self.review(place, target).await?;
        Ok(false)
    }

    /// The gateway cannot truncate, so the table is made anew with the families and settings that
    /// it had.
    async fn empty(&mut self, place: &str, ceiling: u64) -> Result<()> {
        let earlier = self.gateway.schema(place).await?;
        self.remove(place, ceiling).await?;
        self.create(place, earlier).await
    }

    async fn remove(&mut self, place: &str, _: u64) -> Result<()> {
        if self.gateway.schema(place).await?.is_some() {
            self.confirm_epoch().await?;
            self.gateway.drop_table(place).await?;
        }
        Ok(())
    }

    /// The cells beneath the new ones go too, or a reader who asks for versions would find them.
    async fn replace(&mut self, place: &str, _: &Aside, floor: u64) -> Result<()> {
        if !self.has_family(place).await? {
            return Err(gateway::missing());
        }
        let family = escape(&self.family);
        let mut first = Vec::new();
        loop {
            let query = format!(
                "column={family}&limit={ROWS_PER_PUT}&starttime=0&endtime={floor}&startrow={}",
                escape(&first)
            );
            let old = self.gateway.scan(place, &query).await?;
            let keys: Vec<_> = old.into_iter().map(|stored| stored.key).collect();
            let Some(last) = keys.last() else {
                return Ok(());
            };
            first = [last, &b"\0"[..]].concat();
            self.delete_keys(place, keys, floor - 1).await?;
        }
    }

    async fn set_floor(&mut self, place: &str, floor: u64) -> Result<()> {
        self.marks
            .raise_floor(self.token.get()?, place, floor)
            .await
    }

    async fn put(
        &mut self,
        place: &str,
        target: &Target,
        rows: &[Row],
        version: u64,
    ) -> Result<()> {
        for part in rows.chunks(ROWS_PER_PUT) {
            let mut encoded = Vec::with_capacity(part.len());
            for row in part {
                encoded.push(row::encode(&self.family, target, row, version)?);
            }
            let body = gateway::put_body(encoded);
            self.confirm_epoch().await?;
            self.gateway.put(place, &body).await?;
        }
        Ok(())
    }

    async fn delete(
        &mut self,
        place: &str,
        target: &Target,
        rows: &[Row],
        version: u64,
    ) -> Result<()> {
        let mut keys = Vec::with_capacity(rows.len());
        for row in rows {
            keys.push(row::key(target, row)?.into_bytes());
        }
        self.delete_keys(place, keys, version).await
    }

    async fn scan(&mut self, place: &str, target: &Target, rows: &mut RowBatcher) -> Result<()> {
        if !self.has_family(place).await? {
            return Err(gateway::missing());
        }
        let limit = PAGE_CELLS.div_ceil(target.def.columns.len() + 1);
        let mut first = String::new();
        loop {
            let page = self.page(place, &first, limit).await?;
            // An error may have cut a page short, so only an empty one is the end.
            let Some(last) = page.last() else {
                return Ok(());
            };
            let Ok(last_key) = std::str::from_utf8(&last.key) else {
                let why = "has a row whose key is no text, and so not the job's; delete it";
                return Err(Fault::misfit(&target.name, why));
            };
            first = format!("{last_key}\0");
            for stored in page {
                rows.push(row::decode(&self.family, target, stored.cells)?)
                    .await?;
            }
        }
    }
}

impl HBaseSession {
    pub fn new(gateway: Gateway, family: &str, state_schema: &str) -> Self {
        let gateway = Arc::new(gateway);
        Self {
            marks: Marks::new(gateway.clone(), state_schema),
            gateway,
            family: family.to_owned(),
            token: SessionToken::default(),
            audit_from: 0,
        }
    }

    async fn confirm_epoch(&self) -> Result<()> {
        self.marks.own_record(self.token.get()?).await?;
        Ok(())
    }

    /// Returns once the table can be used, whether this job or another has made it.
    async fn create(&self, place: &str, earlier: Option<Value>) -> Result<()> {
        let mut wanted = match earlier {
            Some(earlier) => earlier,
            None => json!({"name": place, "ColumnSchema": [{"name": self.family}]}),
        };
        schema::keep_deletes(&mut wanted, &self.family);
        let patience = Patience::begin();
        loop {
            self.confirm_epoch().await?;
            match self.try_create(place, &wanted).await {
                Ok(()) => return Ok(()),
                Err(fault) => patience.wait_out(fault).await?,
            }
        }
    }

    async fn try_create(&self, place: &str, wanted: &Value) -> Result<()> {
        self.gateway.provide_table(place, wanted).await?;
        // This fails for as long as the table is still being made.
        self.gateway.scan(place, "limit=1").await?;
        Ok(())
    }

    /// Also false if there is no such table.
    async fn has_family(&self, place: &str) -> Result<bool> {
        let found = self.gateway.schema(place).await?;
        Ok(found.is_some_and(|found| schema::family(&found, &self.family).is_some()))
    }

    /// Up to `limit` rows, from the key `first` on.
    async fn page(&self, place: &str, first: &str, limit: usize) -> Result<Vec<StoredRow>> {
        let family = escape(&self.family);
        let query = format!("column={family}&limit={limit}&startrow={}", escape(first));
        self.gateway.scan(place, &query).await
    }

    /// Removes the rows' cells up to that version.
    async fn delete_keys(&self, place: &str, keys: Vec<Vec<u8>>, version: u64) -> Result<()> {
        self.confirm_epoch().await?;
        self.gateway
            .delete(place, keys, &self.family, version)
            .await
    }

    /// The server knows each file's range of timestamps, so this reads nothing unless there are
    /// such rows.
    async fn remove_late_rows(&self, place: &str, floor: u64) -> Result<()> {
        let column = escape(format!("{}:{NULLS}", self.family));
        let query = format!(
            "column={column}&limit={LATE_ROWS_PER_AUDIT}&starttime={LOWEST_VERSION}&\
             endtime={floor}"
        );
        let late = self.gateway.scan(place, &query).await?;
        if late.is_empty() {
            return Ok(());
        }
        tracing::warn!("removing rows that a replaced worker wrote to {place} after they had gone");
        let keys = late.into_iter().map(|stored| stored.key).collect();
        self.delete_keys(place, keys, floor - 1).await
    }
}
