//! The stores, as the Iceberg library reads and writes them.

use std::{fmt, ops::Range, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use iceberg::{
    Error, ErrorKind, Result,
    io::{
        FileIO, FileIOBuilder, FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage,
        StorageConfig, StorageFactory,
    },
};
use object_store::buffered::BufWriter;
use serde::{Deserialize, Serialize};
use tailrace_core::fault::Fault;
use tokio::{io::AsyncWriteExt, runtime::Handle};

use super::{object::Object, stores::Stores};

/// A smaller file is written in one request.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 2;

pub fn over(stores: Arc<Stores>) -> FileIO {
    let files = Files {
        stores: Some(stores),
    };
    FileIOBuilder::new(Arc::new(files)).build()
}

fn carrying(fault: Fault) -> Error {
    Error::new(ErrorKind::Unexpected, "the warehouse failed").with_source(fault)
}

/// The library's traits demand serde, which the job never uses on them.
#[derive(Clone, Serialize, Deserialize)]
struct Files {
    #[serde(skip)]
    stores: Option<Arc<Stores>>,
}

impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Files")
    }
}

impl Files {
    fn object(&self, url: &str) -> Result<Object> {
        let Some(stores) = &self.stores else {
            return Err(carrying(Fault::internal("a warehouse was deserialised")));
        };
        stores.object(url).map_err(carrying)
    }
}

#[typetag::serde]
impl StorageFactory for Files {
    fn build(&self, _config: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde]
impl Storage for Files {
    async fn exists(&self, url: &str) -> Result<bool> {
        self.object(url)?.exists().await.map_err(carrying)
    }

    async fn metadata(&self, url: &str) -> Result<FileMetadata> {
        let size = self.object(url)?.size().await.map_err(carrying)?;
        Ok(FileMetadata { size })
    }

    async fn read(&self, url: &str) -> Result<Bytes> {
        self.object(url)?.read().await.map_err(carrying)
    }

    async fn reader(&self, url: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(Reader(self.object(url)?)))
    }

    async fn write(&self, url: &str, bytes: Bytes) -> Result<()> {
        let mut writer = Writer::new(self.object(url)?);
        writer.write(bytes).await?;
        writer.close().await?;
        Ok(())
    }

    async fn writer(&self, url: &str) -> Result<Box<dyn FileWrite>> {
        Ok(Box::new(Writer::new(self.object(url)?)))
    }

    async fn delete(&self, url: &str) -> Result<()> {
        let object = self.object(url)?;
        let paths = vec![object.path.clone()];
        object.delete_all(paths).await.map_err(carrying)
    }

    /// A folder may hold other engines' files.
    async fn delete_prefix(&self, _url: &str) -> Result<()> {
        Err(carrying(Fault::internal(
            "the job deletes only files that it names",
        )))
    }

    async fn delete_stream(&self, mut urls: BoxStream<'static, String>) -> Result<()> {
        while let Some(url) = urls.next().await {
            self.delete(&url).await?;
        }
        Ok(())
    }

    fn new_input(&self, url: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), url.to_owned()))
    }

    fn new_output(&self, url: &str) -> Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), url.to_owned()))
    }
}

struct Reader(Object);

#[async_trait]
impl FileRead for Reader {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.0.read_range(range).await.map_err(carrying)
    }
}

/// The file appears whole when it is closed, or not at all.
struct Writer {
    object: Object,
    /// `None` once it is closed, or a write has failed.
    upload: Option<BufWriter>,
    size: u64,
}

fn ended() -> Error {
    carrying(Fault::internal("a file was written after its end"))
}

impl Writer {
    fn new(object: Object) -> Self {
        let upload =
            BufWriter::with_capacity(Arc::clone(&object.store), object.path.clone(), PART_BYTES);
        Self {
            object,
            upload: Some(upload.with_max_concurrency(PARTS_IN_FLIGHT)),
            size: 0,
        }
    }

    /// S3 keeps the parts of an unfinished upload, and no listing shows them.
    fn abandon(&mut self) {
        if let Some(mut upload) = self.upload.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.abandon();
    }
}

#[async_trait]
impl FileWrite for Writer {
    async fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        self.size += bytes.len() as u64;
        // The upload waits for room only between calls.
        while !bytes.is_empty() {
            let part = bytes.split_to(bytes.len().min(PART_BYTES));
            let upload = self.upload.as_mut().ok_or_else(ended)?;
            let sent = self.object.ask(upload.put(part)).await;
            if let Err(fault) = sent {
                self.abandon();
                return Err(carrying(fault));
            }
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<FileMetadata> {
        let mut upload = self.upload.take().ok_or_else(ended)?;
        self.object.ask(upload.shutdown()).await.map_err(carrying)?;
        Ok(FileMetadata { size: self.size })
    }
}
