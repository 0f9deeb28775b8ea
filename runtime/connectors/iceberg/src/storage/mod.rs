//! The files of tables, on S3 or in a folder.

mod failure;
mod file_io;
mod object;
mod place;
mod stores;
mod vended;

use std::sync::Arc;

use bytes::Bytes;
use iceberg::io::FileIO;
use object_store::{ObjectMeta, path::Path};
use tailrace_core::{
    fault::{Fault, Reason, Result},
    secrets::Secrets,
};
use tailrace_crds::iceberg::IcebergSink;
use uuid::Uuid;

pub use self::{
    failure::{damage, fault},
    place::Place,
    vended::{Properties, Vended, Vendor},
};
use self::{object::Object, stores::Stores, vended::Lease};

/// Reaches files by their locations. Clones share their connections and credentials.
#[derive(Clone)]
pub struct Storage {
    stores: Arc<Stores>,
    io: FileIO,
}

/// A file that a folder holds.
pub struct Listed {
    pub url: String,
    pub modified_ms: i64,
}

fn within(folder_url: &str, name: &str) -> String {
    let folder = folder_url.strip_suffix('/').unwrap_or(folder_url);
    format!("{folder}/{name}")
}

/// A name that no table's file has.
pub fn probe_url(folder_url: &str) -> String {
    within(folder_url, &format!("tailrace-probe-{}", Uuid::new_v4()))
}

impl Storage {
    /// With the spec's own credentials.
    pub fn new(spec: &IcebergSink, secrets: &Secrets) -> Self {
        Self::over(Stores::new(spec, secrets))
    }

    /// With the credentials that a catalog vends for one table.
    pub fn vended(&self, first: Vended, vendor: Box<dyn Vendor>) -> Self {
        Self::over(self.stores.leased(Lease::new(first, vendor)))
    }

    fn over(stores: Stores) -> Self {
        let stores = Arc::new(stores);
        let io = file_io::over(Arc::clone(&stores));
        Self { stores, io }
    }

    pub fn io(&self) -> &FileIO {
        &self.io
    }

    pub fn object(&self, url: &str) -> Result<Object> {
        self.stores.object(url)
    }

    /// Those of the files at any depth that are wanted. Each URL begins with `folder_url`.
    pub async fn list(
        &self,
        folder_url: &str,
        is_wanted: impl Fn(&Listed) -> bool,
    ) -> Result<Vec<Listed>> {
        let folder = self.object(folder_url)?;
        let prefix = folder.path.to_string();
        let mut listed = Vec::new();
        let visit = |file: ObjectMeta| {
            if let Some(name) = file.location.as_ref().strip_prefix(&prefix) {
                let file = Listed {
                    url: within(folder_url, name.trim_start_matches('/')),
                    modified_ms: file.last_modified.timestamp_millis(),
                };
                listed.extend(Some(file).filter(&is_wanted));
            }
        };
        folder.visit_all(visit).await?;
        Ok(listed)
    }

    /// A file that is missing is no fault.
    pub async fn delete(&self, urls: Vec<String>) -> Result<()> {
        let mut batches: Vec<(Object, Vec<Path>)> = Vec::new();
        for url in urls {
            let object = self.object(&url)?;
            let path = object.path.clone();
            match batches.last_mut() {
                Some((first, paths)) if Arc::ptr_eq(&first.store, &object.store) => {
                    paths.push(path)
                }
                _ => batches.push((object, vec![path])),
            }
        }
        for (first, paths) in batches {
            first.delete_all(paths).await?;
        }
        Ok(())
    }

    /// Writes, reads and deletes a small file there, and asks for a listing.
    pub async fn probe(&self, folder_url: &str) -> Result<()> {
        let url = probe_url(folder_url);
        let written = Bytes::from_static(b"tailrace");
        let object = self.object(&url)?;
        object.write(written.clone()).await?;
        let read = object.read_if_present().await;
        self.delete(vec![url]).await?;
        if read? != Some(written) {
            let message = "the warehouse does not give back what is written to it; check \
                           spec.sink.iceberg.s3.endpoint";
            return Err(Fault::intervene(Reason::SinkUnsupported, message));
        }
        object.children().await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn files_of_any_size_are_written_listed_read_and_deleted_by_their_literal_names() {
        let folder = tempfile::tempdir().unwrap();
        let root = format!("file:{}/a b%20é", folder.path().display());
        let spec = serde_json::from_value(json!({"warehouse": root})).unwrap();
        let storage = Storage::new(&spec, &Secrets::Documents(Arc::default(), None));
        storage.probe(&root).await.unwrap();
        for size in [10_usize, 17 << 20] {
            let url = format!("{root}/data/file");
            let bytes: Bytes = (0..size).map(|at| (at % 251) as u8).collect();
            let output = storage.io().new_output(&url).unwrap();
            output.write(bytes.clone()).await.unwrap();
            assert!(std::fs::read(folder.path().join("a b%20é/data/file")).unwrap() == bytes);
            let reader = output.to_input_file().reader().await.unwrap();
            assert_eq!(reader.read(3..7).await.unwrap(), bytes.slice(3..7));
            let listed = storage.list(&format!("{root}/"), |_| true).await.unwrap();
            assert_eq!(listed.len(), 1);
            assert_eq!(listed[0].url, url);
            storage
                .delete(vec![format!("{root}/absent"), url])
                .await
                .unwrap();
            assert!(storage.list(&root, |_| true).await.unwrap().is_empty());
        }
    }
}
