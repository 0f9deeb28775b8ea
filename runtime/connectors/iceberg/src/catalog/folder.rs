//! A warehouse with no catalog: a table is the highest `metadata/v<N>.metadata.json` in its folder.
//!
//! Version N+1 is built on version N and created only if absent, so of two writers that build on one
//! version, one fails. Old versions are deleted, so a writer that was frozen can create a number that
//! was taken before. The highest is never deleted, so that writer sees a higher one when it lists the
//! folder afterwards, and does not claim to have committed. No reader takes its file for the table.
//!
//! `version-hint.text` is only for readers that do not list. A crash or a late writer can leave it
//! behind, so it is never read to find the table, and `tidy` puts it right.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use iceberg::{
    TableRequirement, TableUpdate,
    spec::{SortOrder, TableMetadata, TableMetadataBuilder},
};
use object_store::ObjectMeta;
use tailrace_core::{
    fault::{Fault, Reason, Result},
    finding::Finding,
    secrets::Secrets,
    table::TableName,
};
use tailrace_crds::iceberg::IcebergSink;

use super::{
    contract::{Catalog, NewTable, Table},
    names,
    versions::{self, Cache, name_of},
};
use crate::storage::{Place, Storage, fault, probe_url};

const HINT: &str = "version-hint.text";
/// Hadoop keeps this beside a hint that it wrote in a folder, and refuses a hint that does not match.
const HINT_CHECKSUM: &str = ".version-hint.text.crc";

/// The warehouse as its own catalog.
pub struct Folder {
    warehouse: Option<String>,
    storage: Storage,
    cache: Mutex<Cache>,
}

impl Folder {
    pub fn new(spec: &IcebergSink, secrets: &Secrets) -> Self {
        Self {
            warehouse: spec.warehouse.clone(),
            storage: Storage::new(spec, secrets),
            cache: Mutex::default(),
        }
    }

    fn warehouse(&self) -> Result<&str> {
        let message = "spec.sink.iceberg needs a warehouse or a catalog";
        let warehouse = self.warehouse.as_deref();
        warehouse.ok_or_else(|| Fault::edit(Reason::InvalidSpec, message))
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn location(&self, name: &TableName) -> Result<String> {
        names::location(self.warehouse()?, name)
    }

    fn url(&self, name: &TableName, file: &str) -> Result<String> {
        Ok(format!("{}/metadata/{file}", self.location(name)?))
    }

    async fn files(&self, name: &TableName) -> Result<Vec<ObjectMeta>> {
        self.storage.object(&self.url(name, "")?)?.children().await
    }

    fn table(&self, name: &TableName, url: String, metadata: Arc<TableMetadata>) -> Table {
        Table {
            name: name.clone(),
            metadata,
            metadata_url: url,
            storage: self.storage.clone(),
        }
    }

    /// The highest version among the files.
    async fn read(&self, name: &TableName, files: &[ObjectMeta]) -> Result<Option<Table>> {
        let Some((number, file)) = versions::newest(files) else {
            return Ok(None);
        };
        if name_of(file) != versions::file_name(number) {
            // Two writers could then each create the next version, under different names.
            let what = "has compressed metadata, which takes a catalog; set its property \
                        write.metadata.compression-codec to none";
            return Err(Fault::misfit(name, what));
        }
        let url = self.url(name, name_of(file))?;
        let cached = self.cache().get(name, file);
        if let Some(metadata) = cached {
            return Ok(Some(self.table(name, url, metadata)));
        }
        let Some(bytes) = self.storage.object(&url)?.read_if_present().await? else {
            return Err(Fault::retry(
                Reason::SinkBusy,
                format!("someone else has just replaced or removed the sink table {name}"),
            ));
        };
        let Ok(metadata) = serde_json::from_slice::<TableMetadata>(&bytes) else {
            let what = format!("has metadata that cannot be read; restore {url}");
            return Err(Fault::misfit(name, what));
        };
        // The files of a table that was copied here are still the original's.
        if Place::parse(metadata.location())? != Place::parse(&self.location(name)?)? {
            let what = "was made in another folder, where its files still are; name that in \
                        spec.sink.iceberg.warehouse, or remove this copy";
            return Err(Fault::misfit(name, what));
        }
        let metadata = Arc::new(metadata);
        self.cache().insert(name, file, &metadata);
        Ok(Some(self.table(name, url, metadata)))
    }

    /// `None` if that version was taken, or is no longer the highest.
    async fn publish(
        &self,
        name: &TableName,
        number: u64,
        metadata: TableMetadata,
    ) -> Result<Option<Table>> {
        let file_name = versions::file_name(number);
        let url = self.url(name, &file_name)?;
        let bytes = Bytes::from(versions::encode(&metadata)?);
        if !self.storage.object(&url)?.create(bytes).await? {
            return Ok(None);
        }
        let files = self.files(name).await?;
        let newest = versions::newest(&files).filter(|(_, file)| name_of(file) == file_name);
        let Some((_, file)) = newest else {
            return Ok(None);
        };
        let metadata = Arc::new(metadata);
        self.cache().insert(name, file, &metadata);
        self.write_hint(name, number, &files).await?;
        Ok(Some(self.table(name, url, metadata)))
    }

    async fn write_hint(&self, name: &TableName, number: u64, files: &[ObjectMeta]) -> Result<()> {
        if files.iter().any(|file| name_of(file) == HINT_CHECKSUM) {
            self.storage
                .delete(vec![self.url(name, HINT_CHECKSUM)?])
                .await?;
        }
        let hint = self.storage.object(&self.url(name, HINT)?)?;
        hint.write(Bytes::from(number.to_string())).await
    }

    async fn probe_creation(&self) -> Result<()> {
        let url = probe_url(self.warehouse()?);
        let object = self.storage.object(&url)?;
        object.create(Bytes::from_static(b"first")).await?;
        let overwrote = object.create(Bytes::from_static(b"second")).await;
        self.storage.delete(vec![url]).await?;
        if overwrote? {
            let message = "the warehouse ignores If-None-Match, so two writers could overwrite \
                           each other's commits; use a store with conditional writes, or set \
                           spec.sink.iceberg.catalog";
            return Err(Fault::intervene(Reason::SinkUnsupported, message));
        }
        Ok(())
    }
}

fn first_version(location: String, table: NewTable) -> iceberg::Result<TableMetadata> {
    let builder = TableMetadataBuilder::new(
        table.schema,
        table.spec,
        SortOrder::unsorted_order(),
        location,
        table.format,
        table.properties,
    )?;
    Ok(builder.build()?.metadata)
}

fn next_version(base: &Table, updates: Vec<TableUpdate>) -> iceberg::Result<TableMetadata> {
    let mut builder =
        TableMetadata::clone(&base.metadata).into_builder(Some(base.metadata_url.clone()));
    for update in updates {
        builder = update.apply(builder)?;
    }
    Ok(builder.build()?.metadata)
}

#[async_trait]
impl Catalog for Folder {
    async fn inspect(&self) -> Result<Vec<Finding>> {
        let writable = self.storage.probe(self.warehouse()?).await;
        let mut findings = vec![Finding::new(
            "the warehouse can be written",
            writable.clone(),
        )];
        if writable.is_ok() {
            let what = "the warehouse creates a file only if it is absent";
            findings.push(Finding::new(what, self.probe_creation().await));
        }
        Ok(findings)
    }

    fn vet(&self, name: &TableName) -> Result<()> {
        names::vet(name)
    }

    async fn load(&self, name: &TableName) -> Result<Option<Table>> {
        let files = self.files(name).await?;
        self.read(name, &files).await
    }

    async fn create(&self, name: &TableName, table: NewTable) -> Result<Table> {
        let files = self.files(name).await?;
        if let Some(theirs) = self.read(name, &files).await? {
            return Ok(theirs);
        }
        if files
            .iter()
            .any(|file| name_of(file).ends_with(".metadata.json"))
        {
            let what = "would share its folder with a table that a catalog keeps; set \
                        spec.sink.iceberg.catalog, or use another warehouse";
            return Err(Fault::misfit(name, what));
        }
        let metadata = first_version(self.location(name)?, table).map_err(fault)?;
        if let Some(made) = self.publish(name, 1, metadata).await? {
            return Ok(made);
        }
        self.load(name).await?.ok_or_else(|| {
            let message = format!("someone else is making or removing the sink table {name}");
            Fault::retry(Reason::SinkBusy, message)
        })
    }

    async fn commit(
        &self,
        base: &Table,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Option<Table>> {
        // The next number is also free if the table was removed, or made again.
        let is_current = self.load(&base.name).await?.is_some_and(|current| {
            current.metadata_url == base.metadata_url
                && current.metadata.uuid() == base.metadata.uuid()
        });
        let is_met = requirements
            .iter()
            .all(|requirement| requirement.check(Some(&*base.metadata)).is_ok());
        if !is_current || !is_met {
            return Ok(None);
        }
        let number = versions::number(&base.metadata_url)
            .ok_or_else(|| Fault::internal("a table's version has no number"))?;
        let metadata = next_version(base, updates).map_err(fault)?;
        self.publish(&base.name, number + 1, metadata).await
    }

    async fn tidy(&self, table: &Table, before_ms: i64) -> Result<()> {
        let name = &table.name;
        // The hint is read first, so that the listing has any version that it names.
        let hint = self.storage.object(&self.url(name, HINT)?)?;
        let hinted = hint.read_if_present().await?.unwrap_or_default();
        let files = self.files(name).await?;
        if let Some((number, _)) = versions::newest(&files)
            && hinted != number.to_string()
        {
            self.write_hint(name, number, &files).await?;
        }
        let Some(current) = self.read(name, &files).await? else {
            return Ok(());
        };
        let mut urls = Vec::new();
        for file in versions::expired(&files, &current.metadata, before_ms) {
            urls.push(self.url(name, &file)?);
        }
        self.storage.delete(urls).await
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashMap, fs, path::PathBuf};

    use iceberg::spec::{FormatVersion, UnboundPartitionSpec};
    use serde_json::json;
    use tempfile::TempDir;

    use super::*;

    fn catalog(warehouse: &TempDir) -> Folder {
        let spec = json!({"warehouse": format!("file://{}", warehouse.path().display())});
        let spec = serde_json::from_value(spec).unwrap();
        Folder::new(&spec, &Secrets::Documents(Arc::default(), None))
    }

    async fn create(catalog: &Folder) -> Result<Table> {
        let field = json!({"id": 1, "name": "id", "type": "int", "required": true});
        let schema = json!({"type": "struct", "schema-id": 0, "fields": [field]});
        let properties = json!({
            "write.metadata.delete-after-commit.enabled": "true",
            "write.metadata.previous-versions-max": "1",
        });
        let table = NewTable {
            schema: serde_json::from_value(schema).unwrap(),
            spec: UnboundPartitionSpec::default(),
            properties: serde_json::from_value(properties).unwrap(),
            format: FormatVersion::V2,
        };
        catalog.create(&TableName::new("s", "t"), table).await
    }

    async fn commit(catalog: &Folder, base: &Table) -> Option<Table> {
        let updates = HashMap::from([("a".to_owned(), "b".to_owned())]);
        let updates = vec![TableUpdate::SetProperties { updates }];
        catalog.commit(base, Vec::new(), updates).await.unwrap()
    }

    fn file(warehouse: &TempDir, name: &str) -> PathBuf {
        warehouse.path().join("s/t/metadata").join(name)
    }

    #[tokio::test]
    async fn a_late_writer_never_commits_even_once_its_number_is_free_again() {
        let warehouse = TempDir::new().unwrap();
        let catalog = catalog(&warehouse);
        Finding::require(&catalog.inspect().await.unwrap()).unwrap();
        let first = create(&catalog).await.unwrap();
        let mut table = first.clone();
        for _ in 0..3 {
            table = commit(&catalog, &table).await.unwrap();
        }
        assert!(commit(&catalog, &first).await.is_none());
        let late = || catalog.publish(&first.name, 2, TableMetadata::clone(&first.metadata));
        assert!(late().await.unwrap().is_none());

        catalog.tidy(&table, 0).await.unwrap();
        assert!(file(&warehouse, "v1.metadata.json").exists());
        fs::write(file(&warehouse, HINT), "1").unwrap();
        catalog.tidy(&first, i64::MAX).await.unwrap();
        let kept =
            [1, 2, 3, 4].map(|number| file(&warehouse, &versions::file_name(number)).exists());
        assert_eq!(kept, [false, false, true, true]);

        assert!(late().await.unwrap().is_none());
        assert_eq!(fs::read_to_string(file(&warehouse, HINT)).unwrap(), "4");
        let loaded = catalog.load(&first.name).await.unwrap().unwrap();
        assert_eq!(loaded.metadata_url, table.metadata_url);
    }

    #[tokio::test]
    async fn a_table_that_was_made_again_is_another_table() {
        let warehouse = TempDir::new().unwrap();
        let (ours, theirs) = (catalog(&warehouse), catalog(&warehouse));
        let old = create(&ours).await.unwrap();
        assert_eq!(
            create(&theirs).await.unwrap().metadata.uuid(),
            old.metadata.uuid()
        );
        // Moved and not removed, so that the new file has another inode.
        fs::rename(warehouse.path().join("s/t"), warehouse.path().join("s/u")).unwrap();
        let new = create(&theirs).await.unwrap();
        assert!(commit(&ours, &old).await.is_none());
        assert!(commit(&ours, &new).await.is_some());
        assert!(ours.load(&TableName::new("s", "u")).await.is_err());
    }
}
