//! The source: logical replication through a slot and a publication, the job's own or an
//! administrator's.
//!
//! A row comes from the server by [`replication`](crate::replication), is parsed by [`pgoutput`], and
//! becomes a change in [`interpreter`] and [`rows`], which [`log`] drives. The WAL has no DDL, so
//! [`watcher`] polls the catalogs and writes what it finds as a [`ddl_marker`], and [`drift`] works out
//! what happened.

mod briefly;
pub mod characters;
pub mod ddl_marker;
mod drift;
mod guard;
mod handover;
mod history;
mod identity;
mod interpreter;
mod log;
mod names;
mod outlook;
mod ownership;
pub mod pgoutput;
mod preconditions;
mod publication;
mod reading;
mod register;
mod rows;
mod site;
mod sizes;
mod slot;
mod timelines;
mod watcher;
mod whole_rows;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result},
    finding::Finding,
    position::Position,
    secrets::Secrets,
    snapshot::SnapshotReader,
    source::{
        Bookmark, Description, Follower, History, Log, Outlook, Sizes, Source, SourceInfo, Start,
    },
    statement::Statement,
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::{self, CdcJobSpec, ReplicaIdentity, StartupMode};
use tailrace_postgres_types::DIALECT;

use self::{
    briefly::briefly,
    names::{Names, Owner},
    publication::Publication,
    site::Site,
};
use crate::{
    catalog::{self, Relation},
    connection::Server,
    escort::Escorts,
    position,
    sessions::Servers,
    snapshot::{Origin, TableReader},
};

/// The [`Source`] of `spec.source.postgres`.
pub struct PostgresSource {
    servers: Servers,
    spec: spec::PostgresSource,
    job: CdcJobSpec,
    escorts: Escorts,
}

#[async_trait]
impl Source for PostgresSource {
    async fn inspect(&self, _: &str) -> Result<SourceInfo> {
        let site = self.visit(None).await?;
        Ok(SourceInfo {
            server: site.sessions.primary.identity().await?,
            dialect: DIALECT,
            system_schemas: &["pg_catalog", "information_schema", "pg_toast"],
            truncates_in_transactions: true,
            findings: preconditions::findings(&site.publication, &site.slot()).await?,
            ..SourceInfo::default()
        })
    }

    async fn review(&self, targets: &[Target], _: bool) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for target in targets {
            let (_, relation) = Relation::noted_in(&target.as_read().def)?;
            let lacking = relation.lacking(self.needs_whole_rows(&relation));
            let Some(leaf) = lacking.first() else {
                continue;
            };
            let table = &target.source;
            findings.push(if self.spec.publication.is_some() {
                let advice = format!(
                    "have an administrator run {}",
                    identity::fullness(&leaf.name)
                );
                Finding::advised(
                    format!("the WAL has whole rows of {table}, as this job is best given"),
                    Some(advice),
                )
            } else {
                Finding::new(
                    format!("{table} can be given REPLICA IDENTITY FULL, and will be"),
                    Ok(()),
                )
                .with_remarks(vec![(table.clone(), "gets REPLICA IDENTITY FULL".into())])
            });
        }
        Ok(findings)
    }

    async fn head(&self) -> Result<Position> {
        position::head(&self.servers.connect(ONLOOKER).await?.primary).await
    }

    /// The WAL can be read only from where the slot begins, and the job's own is made after the first
    /// checkpoint.
    fn beginning(&self, _: Position) -> Position {
        Position::default()
    }

    async fn tables(&self) -> Result<Vec<TableName>> {
        Ok(self.visit(None).await?.publication.list().await?.tables)
    }

    async fn describe(
        &self,
        tables: &[TableName],
        follower: Option<Follower<'_>>,
    ) -> Result<Vec<Result<Option<Description>>>> {
        let publication = self.visit(follower).await?.publication;
        if follower.is_some() {
            publication.provide().await?;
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

    async fn sizes(&self, tables: &[TableName]) -> Result<Sizes> {
        sizes::read(&self.visit(None).await?.publication, tables).await
    }

    async fn handover(&self, tables: &[TableName]) -> Result<Vec<String>> {
        let site = self.visit(None).await?;
        let publication = &site.publication;
        let mut statements = match publication.owner {
            Owner::Job => Vec::new(),
            Owner::Administrator => handover::of_server(publication, &site.slot()).await?,
        };
        for relation in publication.read(tables, &[]).await? {
            if publication.owner == Owner::Job {
                statements.extend(ownership::statements(&publication.connection, &relation).await?);
                continue;
            }
            // What would make the application's updates fail is refused by name, and not handed over.
            let is_possible = publication.require_supported(&relation).is_ok()
                && (publication
                    .require_identity(&relation, ReplicaIdentity::Manage)
                    .await)
                    .is_ok();
            if is_possible {
                statements.extend(handover::of_table(publication, &relation).await?);
            }
        }
        let mut seen = BTreeSet::new();
        statements.retain(|statement| seen.insert(statement.clone()));
        Ok(statements)
    }

    async fn locate(&self, _: &Start) -> Result<Position> {
        Err(no_past())
    }

    async fn history(&self, _: &Position) -> Result<History> {
        Ok(History::default())
    }

    async fn confirm(&self, applied: &Position, follower: Follower<'_>) -> Result<()> {
        self.visit(Some(follower)).await?.confirm(applied).await
    }

    async fn may_have_lost_more(&self, than: &Position) -> Result<bool> {
        history::has_restarted(&self.servers.connect(ONLOOKER).await?.reader, than).await
    }

    async fn has_failed_over(&self, since: &Position) -> Result<bool> {
        history::has_new_timeline(&self.servers.connect(ONLOOKER).await?.reader, since).await
    }

    async fn log(&self, from: &Position, follower: Option<Follower<'_>>) -> Result<Box<dyn Log>> {
        let follower = follower.ok_or_else(no_past)?;
        let site = self.visit(Some(follower)).await?;
        if from.is_empty() && self.job.source.startup.mode != StartupMode::Latest {
            // The snapshots will have it, and it may be older than the publication.
            site.slot().pass_over_backlog().await?;
        }
        site.follow(from, follower.lineage).await
    }

    async fn bookmark(
        self: Arc<Self>,
        from: &Position,
        follower: Follower<'_>,
    ) -> Result<Bookmark> {
        let names = Names::new(&self.spec, Some(follower));
        let site = Site::new(&self.servers, ONLOOKER, names, &self.job.source.tables).await?;
        site.bookmark(from, follower.lineage).await
    }

    async fn renew(
        &self,
        lost: Fault,
        applied: &Position,
        follower: Follower<'_>,
    ) -> Result<Position> {
        self.visit(Some(follower))
            .await?
            .renew(&lost, applied)
            .await
    }

    async fn outlook(&self, follower: Follower<'_>) -> Result<Outlook> {
        outlook::read(&self.visit(Some(follower)).await?.slot()).await
    }

    async fn release(&self, follower: Follower<'_>) -> Result<Option<String>> {
        self.visit(Some(follower)).await?.release().await
    }

    async fn start_over(&self, follower: Follower<'_>) -> Result<()> {
        let site = self.visit(Some(follower)).await?;
        site.release().await?;
        site.slot().pass_over_backlog().await
    }

    async fn snapshot_reader(&self) -> Result<Box<dyn SnapshotReader>> {
        let escort = self.escorts.get(&self.servers.read).await?;
        let origin = Origin {
            sessions: self.servers.connect(&escort.name_for_reader("")).await?,
            patterns: publication::patterns(&self.job.source.tables)?,
            escort,
        };
        Ok(Box::new(TableReader::of_source(origin).await?))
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

/// The name of a session that no successor ends.
const ONLOOKER: &str = "tailrace";

impl PostgresSource {
    pub fn new(spec: &spec::PostgresSource, job: &CdcJobSpec, secrets: Secrets) -> Self {
        let read = Server::of_source(spec, secrets);
        let primary = spec.primary.as_ref().map(|primary| Server {
            host: primary.host.clone(),
            port: primary.port,
            ..read.clone()
        });
        let servers = Servers {
            read: Arc::new(read),
            primary: primary.map(Arc::new),
        };
        Self {
            servers,
            spec: spec.clone(),
            job: job.clone(),
            escorts: Escorts::default(),
        }
    }

    /// Connects. With no follower, nothing is published.
    async fn visit(&self, follower: Option<Follower<'_>>) -> Result<Site> {
        let names = Names::new(&self.spec, follower);
        let application = match follower {
            Some(_) => names.label.clone(),
            None => ONLOOKER.into(),
        };
        Site::new(&self.servers, &application, names, &self.job.source.tables).await
    }

    fn needs_whole_rows(&self, relation: &Relation) -> bool {
        self.spec.replica_identity == ReplicaIdentity::Manage
            && whole_rows::are_needed(&self.job, relation)
    }

    /// Publishes the table, unless this only looks, and describes it as it then is.
    async fn description(
        &self,
        publication: &Publication,
        mut relation: Relation,
    ) -> Result<Option<Description>> {
        let identity = self.spec.replica_identity;
        match publication.owner {
            Owner::Job => publication.review(&relation, identity).await?,
            Owner::Administrator => handover::review(publication, &relation).await?,
        }
        if publication.owner == Owner::Job && !publication.name.is_empty() {
            let whole_rows = self.needs_whole_rows(&relation);
            match publication.add(whole_rows, relation, identity).await? {
                Some(published) => relation = published,
                None => return Ok(None),
            }
        }
        let connection = &publication.connection;
        let query = "SELECT coalesce(sum(greatest(reltuples, pg_stat_get_live_tuples(oid))), \
                     0)::int8 FROM pg_class WHERE oid = ANY ($1::oid[]) AND relkind = 'r'";
        let rows: i64 = connection.value(query, &[&relation.oids()]).await?;
        let seen = position::end(connection).await?;
        let create = Statement {
            generated: briefly(connection, catalog::expressions(connection, &relation)).await?,
            ..Statement::default()
        };
        Ok(Some(Description {
            def: Arc::new(relation.definition(seen)),
            create,
            estimated_rows: rows.unsigned_abs(),
        }))
    }
}

fn no_past() -> Fault {
    let message =
        "a PostgreSQL source cannot start in the past; use startup mode Initial or Latest";
    Fault::edit(Reason::InvalidSpec, message)
}
