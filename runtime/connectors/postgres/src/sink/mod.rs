//! The sink: tables written by COPY and by batched statements, with a ledger beside them.
//!
//! A change goes from the shared writer to [`statements`], is spelt by [`row_sql`] and is run by
//! [`pipeline`]. DDL begins in [`ddl`]. Fencing and the ledger are in [`session`].

mod aside;
mod cascade;
mod ddl;
mod dependents;
mod difference;
mod enums;
mod fidelity;
mod indexes;
mod pipeline;
mod preconditions;
mod prepare;
mod query;
mod rebuild;
mod replacement;
mod reshape;
mod row_sql;
mod session;
mod shape;
mod site;
mod statements;
mod tables;

use std::{borrow::Cow, sync::Arc};

use async_trait::async_trait;
use tailrace_core::{
    ddl::{Ddl, DdlOutcome},
    fault::{Result, Side},
    finding::Finding,
    row::Row,
    secrets::Secrets,
    sink::{Branch, Committer, FencingToken, Ledger, Owns, Sink, SinkInfo, Writer},
    snapshot::SnapshotReader,
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::{self, Delivery, Policy};
use tailrace_sql_sink::TableWriter;

use self::{
    replacement::Replacements, session::Session, site::Site, statements::PostgresStatements,
};
use crate::{catalog, connection::Server, snapshot::TableReader};

/// The [`Sink`] of `spec.sink.postgres`.
pub struct PostgresSink {
    site: Arc<Site>,
}

impl PostgresSink {
    pub fn new(spec: &spec::PostgresSink, state_schema: &str, secrets: Secrets) -> Self {
        let server = Server {
            side: Side::Sink,
            host: spec.host.clone(),
            port: spec.port,
            database: spec.database.clone(),
            user: spec.user.clone(),
            password: spec.password.clone(),
            tls: spec.tls.clone(),
            secrets,
            money_scale: Default::default(),
        };
        let site = Site {
            server: Arc::new(server),
            state_schema: state_schema.into(),
            replacements: Replacements {
                dates: spec.invalid_dates,
                nuls: spec.nul_characters,
            },
        };
        Self {
            site: Arc::new(site),
        }
    }

    /// Fails unless the token's epoch is current.
    async fn session(&self, token: &FencingToken) -> Result<Session> {
        let mut session = Session::connect(&self.site, token).await?;
        tailrace_sql_sink::check_epoch(&mut session).await?;
        Ok(session)
    }
}

#[async_trait]
impl Sink for PostgresSink {
    async fn inspect(&self, job: &str, delivery: Delivery) -> Result<SinkInfo> {
        preconditions::inspect(&self.site, job, delivery).await
    }

    async fn review(
        &self,
        targets: &[Target],
        policy: Policy,
        owns: Owns<'_>,
    ) -> Result<Vec<Finding>> {
        preconditions::review(&self.site, targets, policy, owns).await
    }

    async fn comparable(&self, target: &Target) -> Result<Vec<usize>> {
        let connection = self.site.server.connect().await?;
        let sink = tables::relation_for(&connection, target).await?;
        Ok(shape::comparable(&target.def, &sink))
    }

    fn as_stored(&self, target: &Target, row: Row) -> Row {
        match self.site.replacements.apply(target, &row) {
            Ok(Cow::Owned(replaced)) => replaced,
            _ => row,
        }
    }

    async fn reader(&self) -> Result<Box<dyn SnapshotReader>> {
        let connection = self.site.server.connect().await?;
        connection.run("SET search_path = pg_catalog").await?;
        Ok(Box::new(TableReader::new(connection, None)))
    }

    async fn occupied(&self, names: &[TableName]) -> Result<Vec<TableName>> {
        let connection = self.site.server.connect().await?;
        let mut occupied = Vec::new();
        for table in catalog::read(&connection, None, names, &[]).await? {
            if tables::has_rows(&connection, &table).await? {
                occupied.push(table.name);
            }
        }
        Ok(occupied)
    }

    async fn fence(
        &self,
        token: &FencingToken,
        branches: &[Branch],
    ) -> Result<(Box<dyn Committer>, Ledger)> {
        let mut session = Session::connect(&self.site, token).await?;
        let ledger = tailrace_sql_sink::fence(&mut session, branches).await?;
        Ok((Box::new(session), ledger))
    }

    async fn writer(&self, token: &FencingToken) -> Result<Box<dyn Writer>> {
        let statements = PostgresStatements::new(self.session(token).await?).await?;
        Ok(Box::new(TableWriter::new(statements)))
    }

    async fn apply_ddl(&self, token: &FencingToken, ddl: &Ddl) -> Result<DdlOutcome> {
        tailrace_sql_sink::apply_ddl(&mut self.session(token).await?, ddl).await
    }
}
