//! What each step of a keyed sink is in Redis, where a table is the keys with one prefix.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use redis::cmd;
use tailrace_core::{
    counter::Seal,
    ddl::Aside,
    fault::{Fault, Result},
    row::Row,
    sink::{Defect, FencingToken, Registration},
    snapshot::RowBatcher,
    table::TableName,
    target::Target,
};
use tailrace_crds::stores::RedisFormat;
use tailrace_keyed::{Session, SessionToken, cell};
use xxhash_rust::xxh3::xxh3_128;

use crate::{client::Client, eviction::Evictions};

const KEYS_PER_SCAN: u32 = 1000;

/// Keeps each row under a key of its own, in the spec's format.
pub struct RedisSession {
    client: Client,
    format: RedisFormat,
    token: SessionToken,
    evictions: Evictions,
}

#[async_trait]
impl Session for RedisSession {
    async fn inspect(&mut self, job: &str) -> Result<Option<Registration>> {
        let info: String = self.client.ask(&cmd("INFO")).await?;
        if info.contains("cluster_enabled:1") {
            let why = "is part of a Redis Cluster, which is not supported";
            return Err(self.client.remote.unsupported(why));
        }
        if info.contains("role:slave") {
            let why = "is a replica; name its primary";
            return Err(self.client.remote.unsupported(why));
        }
        let record = self.client.record(job).await?;
        Ok(record.map(|record| Registration {
            lineage: record.lineage,
            epoch: record.epoch,
            sealed: Seal(0),
        }))
    }

    async fn fence(&mut self, token: &FencingToken) -> Result<()> {
        self.client.raise_epoch(token).await
    }

    async fn mark(&mut self, token: &FencingToken) -> Result<Option<Seal>> {
        Ok(self.client.watch_own(token).await?.mark)
    }

    async fn set_mark(&mut self, token: &FencingToken, mark: Seal) -> Result<()> {
        self.client.raise_mark(token, mark).await
    }

    async fn erase(&mut self, token: &FencingToken) -> Result<()> {
        self.client.remove_record(token).await
    }

    async fn audit(&mut self, places: &[String]) -> Result<Vec<(String, Defect)>> {
        let mut defects = Vec::new();
        if let Some(why) = self.danger().await? {
            for place in places {
                let defect = Defect::Unfaithful(format!("the sink's table {why}"));
                defects.push((place.clone(), defect));
            }
        }
        Ok(defects)
    }

    fn serve(&mut self, token: &FencingToken) {
        self.token.set(token);
    }

    async fn is_occupied(&mut self, place: &str) -> Result<bool> {
        let first = KeyScan::new(place).next_page(&mut self.client).await?;
        Ok(first.is_some())
    }

    async fn review(&mut self, _: &str, target: &Target) -> Result<()> {
        match self.danger().await? {
            Some(why) => Err(Fault::misfit(&target.name, why)),
            None => Ok(()),
        }
    }

    /// Removing the rows mends no misfit here.
    async fn is_outgrown(&mut self, place: &str, target: &Target, _: &[String]) -> Result<bool> {
        self.review(place, target).await?;
        Ok(false)
    }

    async fn empty(&mut self, place: &str, _: u64) -> Result<()> {
        let mut scan = KeyScan::new(place);
        while let Some(keys) = scan.next_page(&mut self.client).await? {
            let token = self.token.get()?;
            self.client.run(token, redis::pipe().unlink(keys)).await?;
        }
        Ok(())
    }

    async fn remove(&mut self, place: &str, ceiling: u64) -> Result<()> {
        self.empty(place, ceiling).await
    }

    /// Redis has no versions, so a set lists the keys that the snapshot has written. It is never empty.
    async fn set_aside(&mut self, place: &str, aside: &Aside, _: u64) -> Result<()> {
        self.review(place, &aside.target).await?;
        let written = self.client.own_key(&aside.name.table);
        let mut commands = redis::pipe();
        commands.unlink(&written).sadd(&written, "");
        self.client.run(self.token.get()?, &mut commands).await
    }

    async fn replace(&mut self, place: &str, aside: &Aside, _: u64) -> Result<()> {
        let written = self.client.own_key(&aside.name.table);
        let mut scan = KeyScan::new(place);
        while let Some(keys) = scan.next_page(&mut self.client).await? {
            let mut questions = redis::pipe();
            for key in &keys {
                questions.sismember(&written, key);
            }
            let mut answers: Vec<bool> = self
                .client
                .ask_all(questions.sismember(&written, ""))
                .await?;
            if answers.pop() != Some(true) {
                return Err(Fault::target_missing(&aside.name, &aside.target.source));
            }
            let stale = keys
                .iter()
                .zip(answers)
                .filter(|(_, is_written)| !is_written);
            let stale: Vec<_> = stale.map(|(key, _)| key).collect();
            if !stale.is_empty() {
                self.client
                    .run(self.token.get()?, redis::pipe().unlink(stale))
                    .await?;
            }
        }
        Ok(())
    }

    async fn remove_aside(&mut self, _: &str, aside: &TableName) -> Result<()> {
        let written = self.client.own_key(&aside.table);
        self.client
            .run(self.token.get()?, redis::pipe().unlink(written))
            .await
    }

    async fn put(&mut self, place: &str, target: &Target, rows: &[Row], _: u64) -> Result<()> {
        let mut commands = redis::pipe();
        for row in rows {
            let key = row_key(place, target, row);
            if let Some(aside) = &target.aside {
                commands.sadd(self.client.own_key(&aside.table), &key);
            }
            let cells = cell::all(target, row);
            if self.format == RedisFormat::Json {
                commands.set(key, cell::document(cells));
                continue;
            }
            // A NULL is a field that is absent, so the earlier hash must go.
            commands.del(&key).cmd("HSET").arg(&key);
            for (column, cell) in cells {
                if let Some(cell) = cell {
                    commands.arg(&column.name).arg(&*cell);
                }
            }
        }
        self.client.run(self.token.get()?, &mut commands).await
    }

    async fn delete(&mut self, place: &str, target: &Target, rows: &[Row], _: u64) -> Result<()> {
        let keys: Vec<_> = rows.iter().map(|row| row_key(place, target, row)).collect();
        let token = self.token.get()?;
        self.client.run(token, redis::pipe().del(keys)).await
    }

    async fn scan(&mut self, place: &str, target: &Target, rows: &mut RowBatcher) -> Result<()> {
        let mut scan = KeyScan::new(place);
        // A scan may give a key twice.
        let mut seen = HashSet::new();
        while let Some(mut keys) = scan.next_page(&mut self.client).await? {
            keys.retain(|key| seen.insert(xxh3_128(key)));
            if keys.is_empty() {
                continue;
            }
            let found = if self.format == RedisFormat::Json {
                self.read_documents(target, keys).await?
            } else {
                self.read_hashes(target, keys).await?
            };
            for row in found {
                rows.push(row).await?;
            }
        }
        Ok(())
    }
}

impl RedisSession {
    pub fn new(client: Client, format: RedisFormat) -> Self {
        Self {
            client,
            format,
            token: SessionToken::default(),
            evictions: Evictions::default(),
        }
    }

    async fn danger(&mut self) -> Result<Option<&'static str>> {
        let info: String = self.client.ask(&cmd("INFO")).await?;
        Ok(self.evictions.danger(&info))
    }

    /// Leaves out a key that has gone since the scan found it.
    async fn read_documents(&mut self, target: &Target, keys: Vec<Vec<u8>>) -> Result<Vec<Row>> {
        let documents: Vec<Option<Vec<u8>>> = self.client.ask(cmd("MGET").arg(keys)).await?;
        let mut rows = Vec::new();
        for document in documents.into_iter().flatten() {
            rows.push(cell::row(cell::from_document(target, &document)));
        }
        Ok(rows)
    }

    /// Leaves out a key that has gone since the scan found it.
    async fn read_hashes(&mut self, target: &Target, keys: Vec<Vec<u8>>) -> Result<Vec<Row>> {
        let mut commands = redis::pipe();
        for key in keys {
            commands.hgetall(key);
        }
        let hashes: Vec<HashMap<String, Vec<u8>>> = self.client.ask_all(&commands).await?;
        let mut rows = Vec::new();
        for mut hash in hashes {
            if !hash.is_empty() {
                let columns = target.def.columns.iter();
                rows.push(cell::row(columns.map(|column| hash.remove(&column.name))));
            }
        }
        Ok(rows)
    }
}

fn row_key(place: &str, target: &Target, row: &Row) -> String {
    format!("{place}{}", cell::key(target, row))
}

/// A walk through the keys that begin with a prefix.
struct KeyScan {
    pattern: String,
    /// `None` at the end.
    cursor: Option<u64>,
}

impl KeyScan {
    fn new(prefix: &str) -> Self {
        let mut pattern = String::new();
        for c in prefix.chars() {
            if "\\*?[]".contains(c) {
                pattern.push('\\');
            }
            pattern.push(c);
        }
        pattern.push('*');
        Self {
            pattern,
            cursor: Some(0),
        }
    }

    /// One key or more, or `None` at the end.
    async fn next_page(&mut self, client: &mut Client) -> Result<Option<Vec<Vec<u8>>>> {
        while let Some(cursor) = self.cursor {
            let mut command = cmd("SCAN");
            command.arg(cursor).arg("MATCH").arg(&self.pattern);
            command.arg("COUNT").arg(KEYS_PER_SCAN);
            let (next, keys): (u64, Vec<Vec<u8>>) = client.ask(&command).await?;
            self.cursor = if next == 0 { None } else { Some(next) };
            if !keys.is_empty() {
                return Ok(Some(keys));
            }
        }
        Ok(None)
    }
}
