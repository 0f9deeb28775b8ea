//! What the engine asks of a replica set.

use std::sync::Arc;

use async_trait::async_trait;
use bson::{RawDocument, RawDocumentBuf, raw::cstr, rawdoc};
use tailrace_core::{
    clock,
    fault::{Fault, Reason, Result},
    finding::Finding,
    position::Position,
    secrets::Secrets,
    snapshot::SnapshotReader,
    source::{Description, Follower, History, Log, Size, Sizes, Source, SourceInfo, Start},
    statement::Statement,
    table::TableName,
    target::Target,
};
use tailrace_crds::mongodb::{self as spec, Updates};

use crate::{
    connection::{Connection, last_write, number},
    document,
    log::ChangeStream,
    oplog, position,
    snapshot::CollectionReader,
};

const SYSTEM_DATABASES: &[&str] = &["admin", "config", "local"];

/// The [`Source`] of `spec.source.mongodb`.
pub struct MongoDbSource {
    spec: spec::MongoDbSource,
    secrets: Secrets,
}

#[async_trait]
impl Source for MongoDbSource {
    async fn inspect(&self, _: &str) -> Result<SourceInfo> {
        let mut connection = self.connect().await?;
        let explain = rawdoc! {
            "aggregate": 1,
            "pipeline": [{"$changeStream": {"allChangesForCluster": true}}, {"$limit": 1}],
            "explain": true,
        };
        let explained = connection.run("admin", explain).await;
        let cannot_follow = explained.err().filter(Fault::needs_person);
        let cannot_read = oplog::start(&mut connection).await.err();
        let is_shard = oplog::refuse_shard(&mut connection).await.err();
        Ok(SourceInfo {
            dialect: "mongodb",
            server: format!("mongodb:{}", connection.set),
            system_schemas: SYSTEM_DATABASES,
            findings: vec![
                Finding::unless(
                    "the account may follow every database's changes",
                    cannot_follow,
                ),
                Finding::unless("the account may read the oplog", cannot_read),
                Finding::unless("the replica set is no shard", is_shard),
            ],
            ..SourceInfo::default()
        })
    }

    async fn review(&self, _: &[Target], _: bool) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    async fn head(&self) -> Result<Position> {
        oplog::head(&mut self.connect().await?).await
    }

    async fn tables(&self) -> Result<Vec<TableName>> {
        let mut connection = self.connect().await?;
        let mut tables = Vec::new();
        for database in user_databases(&mut connection).await? {
            for collection in collections(&mut connection, &database, rawdoc! {}).await? {
                if let Ok(name) = collection.get_str("name")
                    && !name.starts_with("system.")
                {
                    tables.push(TableName::new(&database, name));
                }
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
        let mut connection = self.connect().await?;
        let def = Arc::new(document::definition());
        let mut descriptions = Vec::new();
        for TableName { schema, table } in tables {
            let by_name = rawdoc! {"name": &**table};
            let Some(found) = collections(&mut connection, schema, by_name).await?.pop() else {
                descriptions.push(Ok(None));
                continue;
            };
            if self.spec.updates == Updates::PostImage && !keeps_post_images(&found) {
                let remedy = "it keeps no post-images; run collMod on it with \
                              changeStreamPreAndPostImages: {enabled: true}";
                descriptions.push(Err(Fault::intervene(Reason::SourceMisconfigured, remedy)));
                continue;
            }
            let counted = connection.run(schema, rawdoc! {"count": &**table}).await?;
            descriptions.push(Ok(Some(Description {
                def: def.clone(),
                create: Statement::default(),
                estimated_rows: number(&counted, "n").unwrap_or_default() as u64,
            })));
        }
        Ok(descriptions)
    }

    async fn sizes(&self, tables: &[TableName]) -> Result<Sizes> {
        let mut connection = self.connect().await?;
        let mut sizes = Sizes::new();
        for name in tables {
            let request = rawdoc! {"collStats": &*name.table};
            let stats = connection.run(&name.schema, request).await?;
            let size = Size {
                rows: number(&stats, "count").unwrap_or_default() as u64,
                bytes: number(&stats, "size").unwrap_or_default() as u64,
            };
            sizes.insert(name.clone(), size);
        }
        Ok(sizes)
    }

    async fn locate(&self, start: &Start) -> Result<Position> {
        let Start::Time { unix_ms } = start else {
            let message = "a MongoDB source cannot start at Earliest; use mode Timestamp";
            return Err(Fault::edit(Reason::InvalidSpec, message));
        };
        let seconds = (unix_ms / 1000).clamp(1, u32::MAX.into()) as u64;
        let connection = self.connect().await?;
        Ok(position::of(
            &connection.set,
            position::start_of_second(seconds) - 1,
        ))
    }

    async fn history(&self, _: &Position) -> Result<History> {
        Ok(History::default())
    }

    async fn confirm(&self, applied: &Position, _: Follower<'_>) -> Result<()> {
        require_applied(&mut self.connect().await?, applied).await
    }

    async fn log(&self, from: &Position, _: Option<Follower<'_>>) -> Result<Box<dyn Log>> {
        let mut connection = self.connect().await?;
        require_applied(&mut connection, from).await?;
        let after = position::last(from).map_or(0, |(_, last)| last);
        // The server lets a stream start before the set itself did, as if nothing could have come
        // earlier.
        if from.landmark(&connection.set).is_some() && oplog::start(&mut connection).await? > after
        {
            let message = "the source's oplog begins after the job's position: it is too small, \
                           or the replica set was made anew or is another of that name. Enlarge \
                           it or correct spec.source, or start over with a `reset` operation";
            return Err(Fault::intervene(Reason::LogPurged, message));
        }
        let stream = ChangeStream::open(connection, after, self.spec.updates).await?;
        Ok(Box::new(stream))
    }

    async fn snapshot_reader(&self) -> Result<Box<dyn SnapshotReader>> {
        Ok(Box::new(CollectionReader::new(self.connect().await?)))
    }

    fn parse_position(&self, text: &str, like: &Position) -> Result<Position, String> {
        let last = position::parse(text)
            .ok_or("must be a resume token's _data, or a cluster time such as 1767225600.1")?;
        let set = position::last(like).map_or("", |(set, _)| set);
        Ok(position::of(set, last))
    }

    fn show_position(&self, position: &Position) -> String {
        match position::last(position) {
            Some((_, last)) => position::show(last),
            None => String::new(),
        }
    }
}

impl MongoDbSource {
    pub fn new(spec: spec::MongoDbSource, secrets: Secrets) -> Self {
        Self { spec, secrets }
    }

    async fn connect(&self) -> Result<Connection> {
        Connection::open(&self.spec, &self.secrets).await
    }
}

/// Fails unless the replica set has these very writes.
async fn require_applied(connection: &mut Connection, applied: &Position) -> Result<()> {
    let hello = connection.hello_as_primary().await?;
    // What the job has seen may be a moment ahead of the majority that this primary knows of.
    let last = last_write(&hello, "opTime").ok_or_else(|| connection.remote.garbled())?;
    let now = position::start_of_second(clock::now_ms() as u64 / 1000);
    if !position::of(&connection.set, last.max(now)).covers(applied) {
        let message = "the source lacks writes that the job has applied: it is another replica \
                       set than before. Correct spec.source, or start over with a `reset` \
                       operation";
        return Err(Fault::intervene(Reason::ForeignSource, message));
    }
    if let Some(seen) = applied.landmark(&connection.set) {
        oplog::confirm(connection, seen).await?;
    }
    Ok(())
}

async fn user_databases(connection: &mut Connection) -> Result<Vec<String>> {
    let command = rawdoc! {"listDatabases": 1, "nameOnly": true};
    let answer = connection.run("admin", command).await?;
    let Ok(databases) = answer.get_array("databases") else {
        return Err(connection.remote.garbled());
    };
    let names = databases
        .into_iter()
        .filter_map(|item| item.ok()?.as_document()?.get_str("name").ok())
        .filter(|name| !SYSTEM_DATABASES.contains(name));
    Ok(names.map(String::from).collect())
}

/// Views and time series have no changes of their own, so they are left out.
async fn collections(
    connection: &mut Connection,
    database: &str,
    mut filter: RawDocumentBuf,
) -> Result<Vec<RawDocumentBuf>> {
    filter.append(cstr!("type"), "collection");
    let command = rawdoc! {"listCollections": 1, "filter": filter};
    connection.all(database, command).await
}

fn keeps_post_images(collection: &RawDocument) -> bool {
    collection
        .get_document("options")
        .and_then(|options| options.get_document("changeStreamPreAndPostImages"))
        .and_then(|images| images.get_bool("enabled"))
        .unwrap_or_default()
}
