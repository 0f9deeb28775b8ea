//! The source: snapshots by `SELECT`, and the binlog through a replica's connection.
//!
//! To follow a row from the binlog, read `log.rs`. To follow one from a snapshot, read
//! `snapshot.rs`.

mod continuity;
mod describe;
mod encoding;
pub mod encryption;
pub mod event;
mod event_type;
mod exact;
mod feed;
mod frame;
pub mod framer;
#[cfg(test)]
mod framer_tests;
mod guard;
mod history;
mod json_text;
mod jsonb;
mod landmark;
pub mod log;
mod origin;
pub mod position;
mod preconditions;
mod query;
mod rds;
mod replication;
mod rows;
mod scalar;
mod select;
pub mod sessions;
mod sizes;
mod snapshot;
mod spool;
mod time_zone;
mod transaction;
mod visibility;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use tailrace_core::{
    fault::{Result, Side},
    finding::Finding,
    position::Position,
    secrets::Secrets,
    snapshot::SnapshotReader,
    source::{Bookmark, Description, Follower, History, Log, Sizes, Source, SourceInfo, Start},
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::{self, CdcJobSpec};
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_64;

use self::{
    continuity::require_position,
    encryption::EncryptedSchemas,
    feed::{Feed, Replica},
    landmark::Marker,
    log::BinaryLog,
    origin::Origin,
    position::Scheme,
    sessions::{Guarding, Sessions},
    snapshot::TableReader,
    visibility::Selection,
};
use crate::{
    catalog::SYSTEM_SCHEMAS,
    connection::{Conn, Server},
};

/// A MySQL or MariaDB server whose changes are captured.
pub struct MySqlSource {
    server: Server,
    server_id: Option<u32>,
    selection: Selection,
    origin: OnceCell<Arc<Origin>>,
    sessions: Arc<Sessions>,
}

impl MySqlSource {
    pub fn new(spec: &spec::MySqlSource, job: &CdcJobSpec, secrets: Secrets) -> Self {
        let spec::MySqlSource {
            host,
            port,
            user,
            password,
            tls,
            server_id,
        } = spec.clone();
        let server = Server {
            side: Side::Source,
            host,
            port,
            user,
            password,
            tls,
            secrets,
            is_mariadb: Arc::default(),
        };
        let selection = Selection {
            patterns: job.source.tables.clone(),
            state_schema: job.sink.state_schema.clone(),
        };
        Self {
            server_id: server_id.and_then(|id| id.try_into().ok()),
            selection,
            ..Self::at(server, Guarding::On)
        }
    }

    /// One that is only asked for the rows of its tables, as a sink is when it is verified.
    pub fn at(server: Server, guarding: Guarding) -> Self {
        Self {
            sessions: Arc::new(Sessions::new(server.clone(), guarding)),
            server,
            server_id: None,
            selection: Selection::default(),
            origin: OnceCell::new(),
        }
    }

    async fn connect(&self) -> Result<(Arc<Origin>, Conn)> {
        let mut conn = self.server.connect("").await?;
        let learn = Origin::learn(&self.server, &mut conn);
        let origin = self
            .origin
            .get_or_try_init(|| learn)
            .await
            .map_err(|error| self.server.fault(error))?;
        Ok((origin.clone(), conn))
    }

    fn replica(&self, follower: Follower<'_>) -> Replica {
        // Clear of the small numbers that people give their servers.
        let derived_id = (xxh3_64(follower.lineage.as_bytes()) as u32 >> 1) | 1 << 30;
        Replica {
            id: self.server_id.unwrap_or(derived_id),
            name: replica_name(follower.job),
        }
    }
}

#[async_trait]
impl Source for MySqlSource {
    async fn inspect(&self, job: &str) -> Result<SourceInfo> {
        let (origin, mut conn) = self.connect().await?;
        let name = replica_name(job);
        preconditions::inspect(&origin, &mut conn, &self.selection, self.server_id, &name).await
    }

    async fn review(&self, targets: &[Target], takes_locks: bool) -> Result<Vec<Finding>> {
        let (origin, mut conn) = self.connect().await?;
        preconditions::review(&origin, &mut conn, targets, takes_locks).await
    }

    async fn head(&self) -> Result<Position> {
        let (origin, mut conn) = self.connect().await?;
        Marker::default().head(&origin, &mut conn).await
    }

    async fn tables(&self) -> Result<Vec<TableName>> {
        let (origin, mut conn) = self.connect().await?;
        let query = "SELECT table_schema, table_name FROM information_schema.tables WHERE \
                     table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')";
        let rows: Vec<(String, String)> = origin.query(&mut conn, query).await?;
        let mut tables = Vec::new();
        for (schema, table) in rows {
            let schema = origin.dialect.fold(&schema);
            if !SYSTEM_SCHEMAS.contains(&schema.as_str()) {
                tables.push(TableName::new(&schema, &origin.dialect.fold(&table)));
            }
        }
        tables.sort();
        Ok(tables)
    }

    async fn describe(
        &self,
        tables: &[TableName],
        _: Option<Follower<'_>>,
    ) -> Result<Vec<Result<Option<Description>>>> {
        let (origin, mut conn) = self.connect().await?;
        describe::tables(&origin, &mut conn, tables).await
    }

    async fn sizes(&self, tables: &[TableName]) -> Result<Sizes> {
        let (origin, mut conn) = self.connect().await?;
        sizes::read(&origin, &mut conn, tables).await
    }

    async fn locate(&self, start: &Start) -> Result<Position> {
        let (origin, mut conn) = self.connect().await?;
        history::locate(origin, &mut conn, start).await
    }

    async fn history(&self, since: &Position) -> Result<History> {
        let (origin, mut conn) = self.connect().await?;
        require_position(&origin, &mut conn, since).await?;
        history::read(&origin, &mut conn, since).await
    }

    async fn confirm(&self, applied: &Position, _: Follower<'_>) -> Result<()> {
        let (origin, mut conn) = self.connect().await?;
        require_position(&origin, &mut conn, applied).await
    }

    async fn log(&self, from: &Position, follower: Option<Follower<'_>>) -> Result<Box<dyn Log>> {
        let (origin, mut conn) = self.connect().await?;
        // Only an epoch that has claimed the job follows its log.
        if let Some(Follower { lineage, .. }) = follower {
            self.sessions.end_marked(&mut conn, lineage).await?;
            self.sessions.belong_to(lineage);
        }
        require_position(&origin, &mut conn, from).await?;
        let replica = follower.map(|follower| self.replica(follower));
        let head = origin.head(&mut conn).await?;
        let name = landmark::binlog_name(&origin, &mut conn).await?;
        let encrypted = EncryptedSchemas::read(&origin, &mut conn).await?;
        let feed = Feed::follow(origin.clone(), conn, from, head, replica).await?;
        Ok(Box::new(BinaryLog::start(feed, origin, name, encrypted)))
    }

    async fn bookmark(self: Arc<Self>, from: &Position, _: Follower<'_>) -> Result<Bookmark> {
        // The end of the binlog is compared with the position before the bookmark is opened.
        let (origin, mut conn) = self.connect().await?;
        origin.adopt(&mut conn, from).await?;
        let from = from.clone();
        Ok(Box::pin(async move { self.log(&from, None).await }))
    }

    async fn snapshot_reader(&self) -> Result<Box<dyn SnapshotReader>> {
        let (origin, conn) = self.connect().await?;
        let reader = TableReader::new(origin, self.sessions.clone(), conn).await?;
        Ok(Box::new(reader))
    }

    fn parse_position(&self, text: &str, like: &Position) -> Result<Position, String> {
        match self.origin.get() {
            Some(origin) => origin.scheme.parse(text),
            None => Scheme::of(like).parse(text),
        }
    }

    fn show_position(&self, position: &Position) -> String {
        position::show(position)
    }
}

/// What the job is called in the server's list of replicas.
fn replica_name(job: &str) -> String {
    format!("tailrace-{:016x}", xxh3_64(job.as_bytes()))
}
