//! Reads and writes a job's objects. Every request has a deadline.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{Error, ListResult, ObjectStore, ObjectStoreExt, PutMode, path::Path};
use serde::de::DeserializeOwned;
use tailrace_core::{
    connectors::Connectors,
    counter::{Era, Sequence},
    fault::{Fault, Reason, Result},
    objects::twice,
};
use tailrace_crds::spec::CdcJobSpec;

use super::failure::{classify, in_time};
use crate::stored::{
    object::{self, Kind},
    paths,
};

pub const CONCURRENT_REQUESTS: usize = 8;

/// Where one job's objects are.
#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    id: String,
    /// The place as the user wrote it.
    pub url: String,
}

pub fn manifest_path(sequence: Sequence) -> String {
    format!("manifests/{sequence:020}")
}

pub fn blob_path(name: &str) -> String {
    format!("blobs/{name}")
}

impl Store {
    pub fn new(objects: Arc<dyn ObjectStore>, url: &str, id: &str) -> Self {
        Self {
            objects,
            id: id.into(),
            url: format!("{}/{id}", url.trim_end_matches('/')),
        }
    }

    pub fn open(connectors: &dyn Connectors, spec: &CdcJobSpec, id: &str) -> Result<Self> {
        let objects = connectors.store(spec)?;
        let Some(checkpoint) = &spec.checkpoint else {
            return Err(Fault::edit(
                Reason::InvalidSpec,
                "spec.checkpoint is required",
            ));
        };
        Ok(Self::new(objects, &checkpoint.url, id))
    }

    /// Another id under the same url.
    pub fn beside(&self, id: &str) -> Self {
        Self::new(
            self.objects.clone(),
            self.url.strip_suffix(&self.id).unwrap_or_default(),
            id,
        )
    }

    /// Some stores accept a conditional put and ignore the condition.
    pub async fn probe(&self, random: u64) -> Result<()> {
        let name = format!("probe-{random:016x}");
        self.create(&name, b"first".to_vec()).await?;
        let overwritten = twice(|| self.create(&name, b"second".to_vec())).await?;
        twice(|| self.delete(vec![name.clone()])).await?;
        if overwritten {
            let message = format!(
                "the checkpoint store {} ignores conditional writes (If-None-Match), so it cannot \
                 keep two coordinators apart; use a store that honours them, such as Amazon S3 or \
                 a current MinIO",
                self.url
            );
            return Err(Fault::intervene(Reason::StoreUnsuitable, message));
        }
        Ok(())
    }

    /// Those of the manifests that are stored, oldest first.
    pub async fn sequences(&self) -> Result<Vec<Sequence>> {
        let names = self.list("manifests").await?;
        Ok(names
            .iter()
            .filter_map(|name| name.parse().ok())
            .map(Sequence)
            .collect())
    }

    pub async fn put_blob(&self, kind: Kind, name: &str, body: &[u8]) -> Result<()> {
        self.put(&blob_path(name), object::wrap(kind, body)).await
    }

    pub async fn blob(&self, kind: Kind, name: &str) -> Result<Bytes> {
        let name = blob_path(name);
        let body = self.read(kind, &name).await?;
        body.ok_or_else(|| object::corrupt(kind, &self.url_of(&name), "is missing"))
    }

    pub async fn put_request(&self, body: &[u8]) -> Result<()> {
        self.put(paths::REPAIR_REQUEST, object::wrap(Kind::Request, body))
            .await
    }

    pub async fn request(&self) -> Result<Option<Bytes>> {
        self.read(Kind::Request, paths::REPAIR_REQUEST).await
    }

    pub async fn put_receipt(&self, era: Era) -> Result<()> {
        let body = era.0.to_string();
        self.put(paths::RECEIPT, object::wrap(Kind::Receipt, body.as_bytes()))
            .await
    }

    /// One that is damaged is as none, since the commits can be looked for again.
    pub async fn receipt(&self) -> Result<Option<Era>> {
        match self.read(Kind::Receipt, paths::RECEIPT).await {
            Ok(Some(body)) => Ok(Some(Era(self.parse(
                Kind::Receipt,
                paths::RECEIPT,
                &body,
            )?))),
            Err(fault) if fault.reason != Reason::CorruptCheckpoint => Err(fault),
            _ => Ok(None),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, kind: Kind, name: &str, body: &[u8]) -> Result<T> {
        // The parser's own words could quote a chunk's bound, which is a row's value.
        serde_json::from_slice(body)
            .map_err(|_| object::corrupt(kind, &self.url_of(name), "cannot be read"))
    }

    /// The names directly in a folder, sorted.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.listing(folder).await?;
        let names = listing
            .objects
            .iter()
            .filter_map(|meta| meta.location.filename());
        let mut names: Vec<_> = names.map(String::from).collect();
        names.sort();
        Ok(names)
    }

    /// When each object directly in a folder was written, by its name.
    pub async fn times_written(&self, folder: &str) -> Result<BTreeMap<String, i64>> {
        let mut times = BTreeMap::new();
        for meta in self.listing(folder).await?.objects {
            if let Some(name) = meta.location.filename() {
                times.insert(name.to_owned(), meta.last_modified.timestamp_millis());
            }
        }
        Ok(times)
    }

    pub async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.listing(folder).await?;
        Ok(listing
            .common_prefixes
            .iter()
            .filter_map(Path::filename)
            .map(String::from)
            .collect())
    }

    pub async fn delete(&self, names: Vec<String>) -> Result<()> {
        let delete = |name: String| async move {
            match in_time(self.objects.delete(&self.path(&name))).await {
                Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(self.fault(&error)),
            }
        };
        stream::iter(names)
            .map(delete)
            .buffered(CONCURRENT_REQUESTS)
            .try_collect()
            .await
    }

    /// Deletes what is directly in a folder.
    pub async fn empty(&self, folder: &str) -> Result<()> {
        let names = self.list(folder).await?;
        self.delete(
            names
                .iter()
                .map(|name| format!("{folder}/{name}"))
                .collect(),
        )
        .await
    }

    /// The newest manifest goes last, so that a second attempt still finds the job.
    pub async fn erase(&self) -> Result<()> {
        self.empty("blobs").await?;
        self.delete(vec![
            paths::RECEIPT.into(),
            paths::REPAIR_REQUEST.into(),
            paths::MANIFEST_COPY.into(),
        ])
        .await?;
        for sequence in self.sequences().await? {
            self.delete(vec![manifest_path(sequence)]).await?;
        }
        Ok(())
    }

    /// The pages go last, so that a savepoint is whole for as long as it can be found.
    pub async fn erase_savepoint(&self) -> Result<()> {
        self.delete(vec![paths::MANIFEST_COPY.into()]).await?;
        for sequence in self.sequences().await? {
            self.delete(vec![manifest_path(sequence)]).await?;
        }
        self.empty("blobs").await
    }

    fn path(&self, name: &str) -> Path {
        Path::from(format!("{}/{name}", self.id))
    }

    pub fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }

    async fn listing(&self, folder: &str) -> Result<ListResult> {
        let path = self.path(folder);
        let listing = in_time(self.objects.list_with_delimiter(Some(&path))).await;
        listing.map_err(|error| self.fault(&error))
    }

    pub(super) async fn put(&self, name: &str, object: Vec<u8>) -> Result<()> {
        match in_time(self.objects.put(&self.path(name), object.into())).await {
            Ok(_) => Ok(()),
            Err(error) => Err(self.fault(&error)),
        }
    }

    /// Returns false if the name is taken.
    pub(super) async fn create(&self, name: &str, object: Vec<u8>) -> Result<bool> {
        let path = self.path(name);
        let put = self
            .objects
            .put_opts(&path, object.into(), PutMode::Create.into());
        match in_time(put).await {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
            Err(error) => Err(self.fault(&error)),
        }
    }

    pub(super) async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let get = async { self.objects.get(&self.path(name)).await?.bytes().await };
        match in_time(get).await {
            Ok(object) => Ok(Some(object)),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.fault(&error)),
        }
    }

    /// Returns the object's body.
    pub(super) async fn read(&self, kind: Kind, name: &str) -> Result<Option<Bytes>> {
        let Some(object) = self.get(name).await? else {
            return Ok(None);
        };
        let start = object::check(kind, &object, &self.url_of(name))?;
        Ok(Some(object.slice(start..)))
    }

    fn fault(&self, error: &Error) -> Fault {
        classify(error, &self.url)
    }
}
