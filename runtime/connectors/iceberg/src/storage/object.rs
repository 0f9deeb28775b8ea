//! The requests that are made of one file or folder. Each has a deadline.

use std::{error::Error, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, path::Path};
use tailrace_core::{fault::Result, objects::twice};
use tokio::time::timeout;

use super::failure::{Access, classify, is_missing, lost};

/// S3's client gives up sooner on each request. This also bounds a folder whose mount hangs.
const ANSWER_WITHIN: Duration = Duration::from_secs(300);

/// A file or a folder, in the store that has it.
#[derive(Clone)]
pub struct Object {
    pub(super) url: String,
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) path: Path,
    pub(super) access: Access,
}

fn if_present<T>(answer: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match answer {
        Err(error) if is_missing(&error) => Ok(None),
        answer => answer.map(Some),
    }
}

impl Object {
    pub(super) async fn ask<T, E: Error + 'static>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        match timeout(ANSWER_WITHIN, request).await {
            Ok(answer) => answer.map_err(|error| classify(&error, &self.url, self.access)),
            Err(elapsed) => Err(classify(&elapsed, &self.url, self.access)),
        }
    }

    async fn fetch(&self) -> object_store::Result<Bytes> {
        self.store.get(&self.path).await?.bytes().await
    }

    pub async fn read(&self) -> Result<Bytes> {
        self.read_if_present().await?.ok_or_else(|| lost(&self.url))
    }

    pub async fn read_if_present(&self) -> Result<Option<Bytes>> {
        self.ask(async { if_present(self.fetch().await) }).await
    }

    pub async fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let get = async { if_present(self.store.get_range(&self.path, range.clone()).await) };
        match self.ask(get).await {
            Ok(Some(bytes)) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            // Each store has its own error for a range beyond the file's end.
            Err(fault) if self.size().await? >= range.end => Err(fault),
            _ => Err(lost(&self.url)),
        }
    }

    pub async fn size(&self) -> Result<u64> {
        Ok(self.ask(self.store.head(&self.path)).await?.size)
    }

    pub async fn exists(&self) -> Result<bool> {
        let head = async { if_present(self.store.head(&self.path).await) };
        Ok(self.ask(head).await?.is_some())
    }

    pub async fn write(&self, bytes: Bytes) -> Result<()> {
        self.ask(self.store.put(&self.path, bytes.into())).await?;
        Ok(())
    }

    /// Writes it only if it is absent. `false` may also mean that this very request wrote it, lost
    /// its reply and was repeated.
    pub async fn create(&self, bytes: Bytes) -> Result<bool> {
        let put = || async {
            let (payload, options) = (bytes.clone().into(), PutMode::Create.into());
            match self.store.put_opts(&self.path, payload, options).await {
                Ok(_) => Ok(true),
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                Err(error) => Err(error),
            }
        };
        twice(|| self.ask(put())).await
    }

    /// The files that are directly in this folder.
    pub async fn children(&self) -> Result<Vec<ObjectMeta>> {
        let listing = self.store.list_with_delimiter(Some(&self.path));
        Ok(self.ask(listing).await?.objects)
    }

    /// Goes through the files at any depth in this folder.
    pub(super) async fn visit_all(&self, mut visit: impl FnMut(ObjectMeta)) -> Result<()> {
        let mut listing = self.store.list(Some(&self.path));
        while let Some(file) = self.ask(listing.try_next()).await? {
            visit(file);
        }
        Ok(())
    }

    /// Deletes these files of its store, if they are there.
    pub(super) async fn delete_all(&self, paths: Vec<Path>) -> Result<()> {
        twice(|| self.try_to_delete(paths.clone())).await
    }

    async fn try_to_delete(&self, paths: Vec<Path>) -> Result<()> {
        let paths: Vec<object_store::Result<Path>> = paths.into_iter().map(Ok).collect();
        let mut answers = self.store.delete_stream(stream::iter(paths).boxed());
        loop {
            let next = async { answers.next().await.map(if_present).transpose() };
            if self.ask(next).await?.is_none() {
                return Ok(());
            }
        }
    }
}
