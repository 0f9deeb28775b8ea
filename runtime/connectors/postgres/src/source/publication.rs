//! The job's publication, which lists each table that the WAL is to carry. One that an administrator has
//! made is only read: see [`handover`](super::handover).
//!
//! The server refuses an update of a published table that has no replica identity, so a table gets
//! one in the transaction that publishes it, and a partitioned table with no primary key is
//! published leaf by leaf, since a new leaf would have none. The table is locked against writers
//! meanwhile: no transaction then has rows from before, which the WAL would leave out, and a commit
//! after.
//!
//! A partition whose root alone is published could be made unlogged for a while. So it is pinned:
//! named in a second publication, which carries nothing. In the first it would stay after a DETACH,
//! and its later rows would be taken for the root's.

use std::sync::Arc;

use tailrace_core::{
    fault::{Fault, Reason, Result},
    table::TableName,
};
use tailrace_crds::{selection::Patterns, spec::ReplicaIdentity};

use super::{
    briefly::briefly,
    identity,
    names::{Names, Owner},
    ownership,
};
use crate::{
    catalog::{self, Capture, Part, Relation},
    connection::{Connection, table_name},
    sql,
};

/// From this version on, the WAL can carry stored generated columns.
const GENERATED_FROM: i32 = 180_000;

/// A connection to the source's primary, for reading tables and for publishing them.
pub struct Publication {
    pub connection: Arc<Connection>,
    /// Empty for one who only looks, unless it is an administrator's.
    pub name: String,
    pub owner: Owner,
    version: i32,
    /// Of the captured tables.
    patterns: Patterns,
    /// As the spec has them.
    texts: Vec<String>,
}

/// The source's tables, but for partitions and those of extensions.
#[derive(Default)]
pub struct Listing {
    pub tables: Vec<TableName>,
    /// Those that a wildcard matches and the WAL does not carry. They are not among the others.
    pub unlogged: Vec<TableName>,
}

pub fn patterns(texts: &[String]) -> Result<Patterns> {
    Patterns::new(texts, false).map_err(|(_, why)| Fault::edit(Reason::InvalidSpec, why))
}

impl Publication {
    pub async fn new(connection: Arc<Connection>, names: &Names, texts: &[String]) -> Result<Self> {
        Ok(Self {
            version: connection.version().await?,
            connection,
            name: names.publication.clone(),
            owner: names.publication_owner,
            patterns: patterns(texts)?,
            texts: texts.to_vec(),
        })
    }

    pub fn captures(&self, name: &TableName) -> bool {
        self.patterns.matches(&name.schema, &name.table)
    }

    /// An unlogged table that the spec names is listed, to be refused.
    pub async fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        for (name, is_logged) in catalog::list_tables(&self.connection).await? {
            if is_logged || !self.captures(&name) || self.texts.contains(&name.to_string()) {
                listing.tables.push(name);
            } else {
                listing.unlogged.push(name);
            }
        }
        Ok(listing)
    }

    pub async fn exists(&self) -> Result<bool> {
        let query = "SELECT FROM pg_publication WHERE pubname = $1";
        self.connection.finds_row(query, &[&self.name]).await
    }

    /// The statement that makes it, with no tables.
    pub fn creation(&self) -> String {
        let name = sql::name(&self.name);
        if self.version >= GENERATED_FROM {
            format!("CREATE PUBLICATION {name} WITH (publish_generated_columns = stored)")
        } else {
            format!("CREATE PUBLICATION {name}")
        }
    }

    /// The statement that has it carry every kind of change.
    pub fn widening(&self) -> String {
        let generated = if self.version >= GENERATED_FROM {
            ", publish_generated_columns = stored"
        } else {
            ""
        };
        format!(
            "ALTER PUBLICATION {} SET (publish = 'insert, update, delete, truncate', \
             publish_via_partition_root = false{generated})",
            sql::name(&self.name)
        )
    }

    /// Makes the job's own, unless it is there.
    pub async fn provide(&self) -> Result<()> {
        if self.owner == Owner::Job && !self.exists().await? {
            self.connection.run(&self.creation()).await?;
        }
        Ok(())
    }

    /// The tables with the columns that the WAL carries. A partition is no table of its own.
    pub async fn read(&self, names: &[TableName], oids: &[u32]) -> Result<Vec<Relation>> {
        let capture = Capture {
            publication: &self.name,
            patterns: &self.patterns,
        };
        let mut relations = catalog::read(&self.connection, Some(capture), names, oids).await?;
        relations.retain(|relation| {
            relation
                .part(relation.oid)
                .is_some_and(|root| root.link.is_none())
        });
        for relation in &mut relations {
            let logged = if self.version >= GENERATED_FROM {
                "s"
            } else {
                ""
            };
            relation.attributes.retain(|attribute| {
                attribute.generated.is_empty() || attribute.generated == logged
            });
            for attribute in relation
                .attributes
                .iter_mut()
                .filter(|attribute| attribute.base == "money")
            {
                attribute.money_scale = self.connection.server.money_scale().await?;
            }
        }
        Ok(relations)
    }

    /// Fails with the reason why the table cannot be published, if there is one.
    pub async fn review(&self, relation: &Relation, identity: ReplicaIdentity) -> Result<()> {
        self.require_supported(relation)?;
        ownership::require(&self.connection, relation).await?;
        self.require_identity(relation, identity).await
    }

    pub fn require_supported(&self, relation: &Relation) -> Result<()> {
        let refuse = |message: String| Err(Fault::intervene(Reason::UnsupportedTable, message));
        if let Some(part) = relation.parts.iter().find(|part| !part.logged) {
            let table = sql::table(&part.name);
            return refuse(format!(
                "the WAL has no rows of {table}; exclude it, or run ALTER TABLE {table} SET LOGGED"
            ));
        }
        if relation.attributes.is_empty() {
            return refuse("it has no columns; exclude it".into());
        }
        let is_rival = |name: &&TableName| {
            **name != relation.name && self.captures(name) && !relation.ancestors().contains(name)
        };
        for heir in &relation.parts {
            if heir.oid != relation.oid
                && let Some(rival) = heir.ancestors.iter().find(is_rival)
            {
                return refuse(format!(
                    "{} inherits from it and from {rival}, so its rows belong to both; add it to \
                     spec.source.tables",
                    heir.name
                ));
            }
        }
        Ok(())
    }

    pub async fn require_identity(
        &self,
        relation: &Relation,
        identity: ReplicaIdentity,
    ) -> Result<()> {
        let refuse = |message: String| Err(Fault::intervene(Reason::NoReplicaIdentity, message));
        let lacking = relation.unidentified();
        if let (Some(leaf), ReplicaIdentity::Keep) = (lacking.first(), identity) {
            let message = format!(
                "it has no replica identity that covers a key, so publishing it would make its \
                 updates fail; add a primary key, or run ALTER TABLE {} REPLICA IDENTITY FULL",
                sql::table(&leaf.name)
            );
            return refuse(message);
        }
        if !lacking.is_empty() && self.is_narrowed(relation).await? {
            let message = "it needs a replica identity of all columns, which would make its \
                           updates fail, as another publication leaves some out; give it a \
                           primary key and REPLICA IDENTITY DEFAULT";
            return refuse(message.into());
        }
        if (!lacking.is_empty() || relation.leaves().any(|leaf| leaf.full))
            && self.has_virtual_columns(relation).await?
        {
            let message = "with a virtual column and a replica identity of all columns, \
                           publishing it would make its updates fail; give it a primary key and \
                           REPLICA IDENTITY DEFAULT";
            return refuse(message.into());
        }
        Ok(())
    }

    async fn forbids_full(&self, relation: &Relation) -> Result<bool> {
        Ok(self.has_virtual_columns(relation).await? || self.is_narrowed(relation).await?)
    }

    /// Whether another publication carries its updates or deletes with a list of columns, or
    /// without the generated ones. Older servers lack those settings, so they are read by way of
    /// JSON.
    async fn is_narrowed(&self, relation: &Relation) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT FROM pg_publication p WHERE pubname <> $2 AND \
                     (pubupdate OR pubdelete) AND ( EXISTS (SELECT FROM pg_publication_rel r \
                     WHERE prpubid = p.oid AND prrelid = ANY ($1::oid[]) AND to_jsonb(r) ->> \
                     'prattrs' IS NOT NULL) OR (to_jsonb(p) ->> 'pubgencols' = 'n' AND EXISTS \
                     (SELECT FROM pg_attribute WHERE attrelid = ANY ($1::oid[]) AND attgenerated \
                     = 's' AND NOT attisdropped) AND EXISTS (SELECT FROM \
                     pg_get_publication_tables(pubname::text) listed WHERE listed.relid = ANY \
                     ($1::oid[])))))";
        self.connection
            .value(query, &[&relation.oids(), &self.name])
            .await
    }

    async fn has_virtual_columns(&self, relation: &Relation) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT FROM pg_attribute WHERE attrelid = ANY ($1::oid[]) AND \
                     attgenerated = 'v' AND NOT attisdropped)";
        self.connection.value(query, &[&relation.oids()]).await
    }

    /// Returns the table as it then is, if it still exists.
    pub async fn add(
        &self,
        whole_rows: bool,
        relation: Relation,
        identity: ReplicaIdentity,
    ) -> Result<Option<Relation>> {
        let whole_rows = whole_rows && !self.forbids_full(&relation).await?;
        let has_identity = relation.lacking(whole_rows).is_empty()
            && self
                .needlessly_full(&relation, whole_rows)
                .await?
                .is_empty();
        if has_identity && relation.is_published() {
            return Ok(Some(relation));
        }
        let mode = if has_identity {
            "SHARE"
        } else {
            "ACCESS EXCLUSIVE"
        };
        let lock = format!("LOCK TABLE {} IN {mode} MODE", relation.rows_sql());
        let name = [relation.name.clone()];
        briefly(&self.connection, async {
            self.connection.run(&lock).await?;
            let Some(relation) = self.read(&name, &[]).await?.pop() else {
                return Ok(None);
            };
            self.review(&relation, identity).await?;
            self.publish(&relation, whole_rows).await?;
            Ok(self.read(&name, &[]).await?.pop())
        })
        .await
    }

    /// The table is locked against writers.
    async fn publish(&self, relation: &Relation, whole_rows: bool) -> Result<()> {
        if let Some(publication) = &relation.publication
            && !publication.complete
        {
            tracing::warn!(
                "the publication {} was altered so that it left changes out; restoring it",
                self.name
            );
            self.connection.run(&self.widening()).await?;
        }
        let narrowed = names_of(relation, |part| part.narrowed);
        self.alter(&self.name, "DROP", &narrowed).await?;
        for table in self.needlessly_full(relation, whole_rows).await? {
            table.restore(&self.connection).await?;
        }
        for leaf in relation.lacking(whole_rows) {
            identity::make_full(&self.connection, &self.name, leaf).await?;
        }
        self.alter(&self.name, "ADD", &relation.unpublished())
            .await?;
        if relation.is_published_by_root() {
            self.pin(&relation.unpinned()).await?;
        }
        Ok(())
    }

    /// The parts that the job gave a replica identity of all columns, and that would now do without.
    async fn needlessly_full(
        &self,
        relation: &Relation,
        whole_rows: bool,
    ) -> Result<Vec<identity::Altered>> {
        let key = relation.key();
        if whole_rows || key.is_empty() || !relation.leaves().any(|leaf| leaf.full) {
            return Ok(Vec::new());
        }
        let mut altered =
            identity::altered(&self.connection, &self.name, Some(&relation.oids())).await?;
        altered.retain(|table| table.would_identify(&key));
        Ok(altered)
    }

    fn pins(&self) -> String {
        catalog::pins_of(&self.name)
    }

    async fn pin(&self, leaves: &[&TableName]) -> Result<()> {
        if leaves.is_empty() {
            return Ok(());
        }
        identity::provide_list(&self.connection, &self.pins()).await?;
        self.alter(&self.pins(), "ADD", leaves).await
    }

    /// For work on one of many parts, where waits would add up.
    async fn at_once(
        &self,
        part: &TableName,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let lock = format!(
            "LOCK TABLE ONLY {} IN SHARE UPDATE EXCLUSIVE MODE NOWAIT",
            sql::table(part)
        );
        briefly(&self.connection, async {
            self.connection.run(&lock).await?;
            work.await
        })
        .await
    }

    /// Pins the partitions of the roots that are published, and no other table. Returns what kept
    /// it from any.
    pub async fn mend_pins(&self, relations: &[Relation]) -> Result<Vec<(TableName, Fault)>> {
        let mut faults = Vec::new();
        for relation in relations {
            if !relation.is_published_whole() {
                continue;
            }
            for leaf in relation.unpinned() {
                if let Err(fault) = self.at_once(leaf, self.pin(&[leaf])).await {
                    faults.push((leaf.clone(), fault));
                }
            }
        }
        let query = "SELECT nspname::text, relname::text FROM pg_publication p JOIN \
                     pg_publication_rel r ON r.prpubid = p.oid JOIN pg_class c ON c.oid = \
                     r.prrelid JOIN pg_namespace n ON n.oid = c.relnamespace WHERE pubname = $2 \
                     AND NOT EXISTS ( SELECT FROM pg_publication q JOIN pg_publication_rel root \
                     ON root.prpubid = q.oid WHERE q.pubname = $1 AND root.prrelid = \
                     pg_partition_root(c.oid))";
        let pins = self.pins();
        for row in self.connection.rows(query, &[&self.name, &pins]).await? {
            let loose = table_name(&row)?;
            if let Err(fault) = self.drop_at_once(&pins, &loose).await {
                faults.push((loose, fault));
            }
        }
        Ok(faults)
    }

    pub async fn remove(&self, relation: &Relation) -> Result<()> {
        let listed = names_of(relation, |part| part.published.is_some());
        let all_together = briefly(&self.connection, self.alter(&self.name, "DROP", &listed)).await;
        if all_together.is_ok() || listed.len() <= 1 {
            return all_together;
        }
        // One busy leaf must not keep the others published, as their updates may be failing.
        let mut outcome = Ok(());
        for part in listed {
            let dropped = self.drop_at_once(&self.name, part).await;
            outcome = outcome.and(dropped);
        }
        outcome
    }

    async fn drop_at_once(&self, publication: &str, part: &TableName) -> Result<()> {
        let tables = [part];
        self.at_once(part, self.alter(publication, "DROP", &tables))
            .await
    }

    async fn alter(&self, publication: &str, verb: &str, tables: &[&TableName]) -> Result<()> {
        match alteration(publication, verb, tables) {
            Some(statement) => self.connection.run(&statement).await,
            None => Ok(()),
        }
    }

    /// Whether the table has changed so that being published makes the application's own updates
    /// fail.
    pub async fn harms(&self, relation: &Relation) -> Result<bool> {
        let is_listed = relation.parts.iter().any(|part| part.published.is_some());
        let is_bare = relation
            .leaves()
            .any(|leaf| !leaf.full && leaf.identity.is_empty());
        let is_full = self.version >= GENERATED_FROM && relation.leaves().any(|leaf| leaf.full);
        Ok(is_listed && (is_bare || (is_full && self.has_virtual_columns(relation).await?)))
    }
}

/// `None` for no tables.
pub fn alteration(publication: &str, verb: &str, tables: &[&TableName]) -> Option<String> {
    if tables.is_empty() {
        return None;
    }
    let only = |name: &&TableName| format!("ONLY {}", sql::table(name));
    let tables = Vec::from_iter(tables.iter().map(only)).join(", ");
    Some(format!(
        "ALTER PUBLICATION {} {verb} TABLE {tables}",
        sql::name(publication)
    ))
}

pub fn names_of(relation: &Relation, is_chosen: impl Fn(&Part) -> bool) -> Vec<&TableName> {
    let chosen = relation.parts.iter().filter(|part| is_chosen(part));
    chosen.map(|part| &part.name).collect()
}
