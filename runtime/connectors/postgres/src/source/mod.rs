//! The source: logical replication through a slot and a publication of the job's own.
//!
//! A row comes from the server by [`replication`], is parsed by [`pgoutput`], and becomes a change
//! in [`interpreter`] and [`rows`], which [`log`] drives. The WAL has no DDL, so [`watcher`] polls
//! the catalogs and writes what it finds as a [`ddl_marker`], and [`drift`] works out what
//! happened.

mod ddl_marker;
mod drift;
mod history;
mod interpreter;
mod log;
mod pgoutput;
mod preconditions;
mod publication;
mod reading;
mod register;

mod rows;
mod slot;
mod watcher;
mod whole_rows;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result, Side},
    finding::Finding,
    position::Position,
    secrets::Secrets,
    snapshot::SnapshotReader,
    source::{Bookmark, Description, Follower, History, Log, Source, SourceInfo, Start},
    statement::Statement,
    table::TableName,
    target::Target,
};
use tailrace_crds::{
    selection::Patterns,
    spec::{self, CdcJobSpec, ReplicaIdentity},
};
use tailrace_postgres_types::DIALECT;

use self::{
    history::Trail,
    log::WalStream,
    publication::Publication,
    watcher::{Role, Watcher},
};
use crate::{
    catalog::{self, Relation},
    connection::{Connection, Server},
    label::label,
    position,
    snapshot::TableReader,
};

/// The [`Source`] of `spec.source.postgres`.
pub struct PostgresSource {
    server: Arc<Server>,
    job: CdcJobSpec,
    identity: ReplicaIdentity,
}

#[async_trait]
impl Source for PostgresSource {
    async fn inspect(&self, _: &str) -> Result<SourceInfo> {
        let connection = self.server.connect().await?;
        Ok(SourceInfo {
            server: connection.identity().await?,
            dialect: DIALECT,
            system_schemas: &["pg_catalog", "information_schema", "pg_toast"],
            truncates_in_transactions: true,
            findings: preconditions::findings(&connection).await?,
            ..SourceInfo::default()
        })
    }

    async fn review(&self, targets: &[Target], _: bool) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for target in targets {
            let (_, relation) = Relation::noted_in(&target.as_read().def)?;
            let whole_rows = self.needs_whole_rows(&relation);
            if !relation.lacking(whole_rows).is_empty() {
                let table = &target.source;
                let what = format!("{table} can be given REPLICA IDENTITY FULL, and will be");
                findings.push(Finding::new(what, Ok(())));
            }
        }
        Ok(findings)
    }

    async fn head(&self) -> Result<Position> {
        position::head(&self.server.connect().await?).await
    }

    /// The WAL can be read only from where the slot is made, which comes after the first
    /// checkpoint.
    fn beginning(&self, _: Position) -> Position {
        Position::default()
    }

    async fn tables(&self) -> Result<Vec<TableName>> {
        catalog::list_tables(&self.server.connect().await?).await
    }

    async fn describe(
        &self,
        tables: &[TableName],
        follower: Option<Follower<'_>>,
    ) -> Result<Vec<Result<Option<Description>>>> {
        let publication = self.publication(follower).await?;
        if follower.is_some() {
            publication.create().await?;
        }
        let mut relations = BTreeMap::new();
        for relation in publication.read(tables, &[]).await? {
            relations.insert(relation.name.clone(), relation);
        }
        let mut descriptions = Vec::new();
        for name in tables {
            let Some(relation) = relations.remove(name) else {
                descriptions.push(Ok(None));
                continue;
            };
            match self.description(&publication, relation).await {
                Err(fault) if fault.remedy == Remedy::Retry => return Err(fault),
                description => descriptions.push(description),
            }
        }
        Ok(descriptions)
    }

    async fn locate(&self, _: &Start) -> Result<Position> {
        Err(no_past())
    }

    async fn history(&self, _: &Position) -> Result<History> {
        Ok(History::default())
    }

    async fn confirm(&self, applied: &Position) -> Result<()> {
        let connection = self.server.connect().await?;
        stream_with(&connection, applied).await?;
        history::confirm(&connection, applied).await
    }

    async fn may_have_lost_more(&self, than: &Position) -> Result<bool> {
        history::has_restarted(&self.server.connect().await?, than).await
    }

    async fn log(&self, from: &Position, follower: Option<Follower<'_>>) -> Result<Box<dyn Log>> {
        let follower = follower.ok_or_else(no_past)?;
        let publication = self.publication(Some(follower)).await?;
        let stream = stream_with(&publication.connection, from).await?;
        let trail = Trail::resume(&publication, from).await?;
        let lsn = position::point(from).map(|(_, lsn)| lsn);
        let (replication, start) = slot::follow(&self.server, &publication, lsn).await?;
        let watcher = Watcher {
            publication,
            lineage: follower.lineage.into(),
            role: Role::Follower,
        };
        let wal = WalStream::new(replication, watcher, &stream, start, trail);
        Ok(Box::new(wal))
    }

    /// Copies the slot now, and reads the copy later.
    async fn bookmark(
        self: Arc<Self>,
        from: &Position,
        follower: Follower<'_>,
    ) -> Result<Bookmark> {
        let publication = self.publication(Some(follower)).await?;
        let stream = stream_with(&publication.connection, from).await?;
        let Some((_, start)) = position::point(from) else {
            let fault = Fault::retry(Reason::SourceError, "the job has yet to make its slot");
            return Ok(Box::pin(async move { Err(fault) }));
        };
        history::confirm(&publication.connection, from).await?;
        let trail = Trail::resume(&publication, from).await?;
        let (mut replication, command) = slot::borrow(&self.server, &publication, start).await?;
        let watcher = Watcher {
            publication,
            lineage: follower.lineage.into(),
            role: Role::Onlooker,
        };
        Ok(Box::pin(async move {
            replication.start(&command).await?;
            let wal = WalStream::new(replication, watcher, &stream, start, trail);
            Ok(Box::new(wal) as Box<dyn Log>)
        }))
    }

    async fn release(&self, follower: Follower<'_>) -> Result<Option<String>> {
        let name = label(follower.lineage);
        let connection = self.server.connect().await?;
        if !slot::remove(&connection, &name).await? {
            return Ok(None);
        }
        Ok(Some(format!(
            "removed the replication slot and the publication {name} from the source"
        )))
    }

    async fn snapshot_reader(&self) -> Result<Box<dyn SnapshotReader>> {
        let publication = self.publication(None).await?;
        let reader = TableReader::new(publication.connection, Some(publication.patterns));
        Ok(Box::new(reader))
    }

    fn parse_position(&self, text: &str, like: &Position) -> Result<Position, String> {
        let lsn = position::parse(text).ok_or("must be an LSN, such as 16/B374D848")?;
        let stream = position::point(like).map_or("", |(stream, _)| stream);
        Ok(position::of(stream, lsn))
    }

    fn show_position(&self, position: &Position) -> String {
        match position::point(position) {
            Some((_, lsn)) => position::show(lsn),
            None => String::new(),
        }
    }
}

impl PostgresSource {
    pub fn new(spec: &spec::PostgresSource, job: &CdcJobSpec, secrets: Secrets) -> Self {
        let server = Server {
            side: Side::Source,
            host: spec.host.clone(),
            port: spec.port,
            database: spec.database.clone(),
            user: spec.user.clone(),
            password: spec.password.clone(),
            tls: spec.tls.clone(),
            secrets,
            money_scale: Default::default(),
        };
        Self {
            server: Arc::new(server),
            job: job.clone(),
            identity: spec.replica_identity,
        }
    }

    /// Connects. With no follower, the publication has no name and nothing is published.
    async fn publication(&self, follower: Option<Follower<'_>>) -> Result<Publication> {
        let patterns = Patterns::new(&self.job.source.tables, false)
            .map_err(|(_, why)| Fault::edit(Reason::InvalidSpec, why))?;
        let name = follower.map(|job| label(job.lineage)).unwrap_or_default();
        Publication::new(self.server.connect().await?, name, patterns).await
    }

    fn needs_whole_rows(&self, relation: &Relation) -> bool {
        self.identity == ReplicaIdentity::Manage && whole_rows::are_needed(&self.job, relation)
    }

    /// Publishes the table, unless this only looks, and describes it as it then is.
    async fn description(
        &self,
        publication: &Publication,
        mut relation: Relation,
    ) -> Result<Option<Description>> {
        publication.review(&relation, self.identity).await?;
        if !publication.name.is_empty() {
            let whole_rows = self.needs_whole_rows(&relation);
            match publication.add(whole_rows, relation, self.identity).await? {
                Some(published) => relation = published,
                None => return Ok(None),
            }
        }
        let connection = &publication.connection;
        let query = "SELECT coalesce(sum(greatest(reltuples, pg_stat_get_live_tuples(oid))), \
                     0)::int8 FROM pg_class WHERE oid = ANY ($1::oid[]) AND relkind = 'r'";
        let rows: i64 = connection.value(query, &[&relation.oids()]).await?;
        let seen = position::end(connection).await?;
        let expressions = catalog::expressions(connection, &relation);
        let create = Statement {
            generated: publication.briefly(expressions).await?,
            ..Statement::default()
        };
        Ok(Some(Description {
            def: Arc::new(relation.definition(seen)),
            create,
            estimated_rows: rows.unsigned_abs(),
        }))
    }
}

/// The name of the database's stream. Fails unless that has got as far as the position.
async fn stream_with(connection: &Connection, position: &Position) -> Result<String> {
    let stream = connection.identity().await?;
    let end = position::end(connection).await?;
    if position::of(&stream, end).covers(position) {
        return Ok(stream);
    }
    let message = "the source lacks transactions that the job has applied: it is another database \
                   than before, or was restored from a backup. Correct spec.source, or start over \
                   with a `reset` operation";
    Err(Fault::intervene(Reason::ForeignSource, message))
}

fn no_past() -> Fault {
    let message =
        "a PostgreSQL source cannot start in the past; use startup mode Initial or Latest";
    Fault::edit(Reason::InvalidSpec, message)
}
