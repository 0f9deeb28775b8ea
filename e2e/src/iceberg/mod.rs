//! Iceberg warehouses, and the engines that read them.

mod catalog;
mod peer;
mod readers;
mod spark;

use std::{path::Path, sync::Arc};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::{
    catalog::{BUCKET_WAREHOUSE, Catalog, Door, Fate, bucket_properties},
    readers::{Field, File, Reader, Readers, Snapshot, Table},
    spark::Spark,
};
use crate::{
    job::Job,
    minio::{ACCESS_KEY, Minio, SECRET_KEY},
    server::{Rows, Server},
};

/// Where a warehouse is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Folder,
    /// MinIO, with no catalog.
    Bucket,
    /// MinIO, through the REST catalog.
    Catalog,
}

enum Home {
    Folder(TempDir),
    Bucket(Arc<Minio>),
    Catalog(Arc<Catalog>, Door),
}

/// A warehouse, as a job's sink.
pub struct Lake {
    readers: Arc<Readers>,
    /// Of new tables.
    pub format: u8,
    home: Home,
}

impl Lake {
    pub fn in_folder(readers: Arc<Readers>, format: u8) -> Result<Self> {
        Ok(Self {
            readers,
            format,
            home: Home::Folder(TempDir::new()?),
        })
    }

    pub fn in_bucket(readers: Arc<Readers>, format: u8, bucket: Arc<Minio>) -> Self {
        Self {
            readers,
            format,
            home: Home::Bucket(bucket),
        }
    }

    pub fn in_catalog(readers: Arc<Readers>, format: u8, catalog: Arc<Catalog>) -> Self {
        let door = catalog.new_door();
        Self {
            readers,
            format,
            home: Home::Catalog(catalog, door),
        }
    }

    pub fn folder(&self) -> Result<&Path> {
        match &self.home {
            Home::Folder(folder) => Ok(folder.path()),
            _ => bail!("the warehouse is in a bucket"),
        }
    }

    pub fn bucket(&self) -> Result<&Minio> {
        match &self.home {
            Home::Folder(_) => bail!("the warehouse is in a folder"),
            Home::Bucket(bucket) => Ok(bucket),
            Home::Catalog(catalog, _) => Ok(&catalog.bucket),
        }
    }

    /// The job's way into the catalog. Readers take another.
    pub fn door(&self) -> Result<&Door> {
        match &self.home {
            Home::Catalog(_, door) => Ok(door),
            _ => bail!("the warehouse has no catalog"),
        }
    }

    /// A job that has the bucket's keys.
    pub fn job<'a, S: Server + ?Sized>(
        &'a self,
        source: &'a S,
        schema: &str,
    ) -> Result<Job<'a, S, Self>> {
        let mut job = Job::new(source, self, schema)?;
        job.secrets["id"] = ACCESS_KEY.into();
        job.secrets["secret"] = SECRET_KEY.into();
        Ok(job)
    }

    fn warehouse(&self) -> String {
        match &self.home {
            Home::Folder(folder) => format!("file://{}", folder.path().display()),
            _ => BUCKET_WAREHOUSE.into(),
        }
    }

    fn place(&self, schema: &str) -> Value {
        let catalog = match &self.home {
            Home::Catalog(catalog, _) => Some(catalog.open_uri()),
            _ => None,
        };
        let s3 = self.bucket().map_or(json!({}), bucket_properties);
        json!({"warehouse": self.warehouse(), "catalog": catalog, "s3": s3, "schema": schema})
    }

    pub fn table(&self, schema: &str, name: &str) -> Table<'_> {
        Table {
            readers: &self.readers,
            place: self.place(schema),
            name: name.into(),
        }
    }

    pub fn read(&self, schema: &str, reader: Reader) -> Result<Rows> {
        let mut tables = Rows::new();
        for name in self.readers.tables(&self.place(schema))? {
            let rows = self.table(schema, &name).rows(reader)?;
            tables.insert(name, rows);
        }
        Ok(tables)
    }
}

impl Server for Lake {
    fn spec(&self) -> (&'static str, Value) {
        let mut spec = json!({
            "warehouse": self.warehouse(),
            "formatVersion": self.format,
            "commitInterval": "200ms",
        });
        if let Ok(bucket) = self.bucket() {
            spec["s3"] = bucket.checkpoint()["s3"].clone();
        }
        if let Ok(door) = self.door() {
            spec["catalog"] = json!({"uri": door.uri()});
        }
        ("iceberg", spec)
    }

    fn contents(&self, schema: &str) -> Result<Rows> {
        self.read(schema, Reader::PyIceberg)
    }

    fn spoil(&self, schema: &str, table: &str, key: &str) -> Result<()> {
        self.table(schema, table).compact_and_lose(key)
    }
}
