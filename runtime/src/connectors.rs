//! The real source, sink and checkpoint store that a spec names.

use std::{sync::Arc, time::Duration};

use object_store::{ObjectStore, local::LocalFileSystem, path::Path, prefix::PrefixStore};
use tailrace_core::{
    connectors::{Connectors, SinkFactory, SourceFactory},
    fault::{Fault, Reason, Result},
    secrets::Secrets,
    sink::Sink,
    source::Source,
};
use tailrace_crds::spec::{self, CdcJobSpec};
use tailrace_stdout::Listener;

/// For each request to the checkpoint store.
const STORE_WITHIN: Duration = Duration::from_secs(30);

const SOURCES: &[SourceFactory] = &[
    tailrace_mysql::source,
    tailrace_postgres::source,
    #[cfg(feature = "mongodb")]
    tailrace_mongodb::source,
];

const SINKS: &[SinkFactory] = &[
    tailrace_clickhouse::sink,
    tailrace_elasticsearch::sink,
    tailrace_hbase::sink,
    #[cfg(feature = "iceberg")]
    tailrace_iceberg::sink,
    #[cfg(feature = "kafka")]
    tailrace_kafka::sink,
    tailrace_mysql::sink,
    tailrace_postgres::sink,
    #[cfg(feature = "redis")]
    tailrace_redis::sink,
    tailrace_stdout::sink,
];

/// The connectors of this build.
pub struct Real {
    pub secrets: Secrets,
    /// Takes the place of standard output.
    pub listener: Option<Listener>,
}

fn absent(field: &str) -> Fault {
    Fault::edit(Reason::InvalidSpec, format!("{field} is missing"))
}

fn unbuilt(field: &str) -> Fault {
    Fault::edit(
        Reason::InvalidSpec,
        format!("{field}: this build lacks that connector; build it with its default features"),
    )
}

fn unusable(url: &str, why: impl std::fmt::Display) -> Fault {
    Fault::edit(
        Reason::InvalidSpec,
        format!("spec.checkpoint: cannot use {url}: {why}"),
    )
}

impl Connectors for Real {
    fn source(&self, spec: &CdcJobSpec) -> Result<Arc<dyn Source>> {
        let source = SOURCES
            .iter()
            .find_map(|factory| factory(spec, &self.secrets));
        source.ok_or_else(|| unbuilt("spec.source"))
    }

    fn sink(&self, spec: &CdcJobSpec) -> Result<Arc<dyn Sink>> {
        let sink = match &self.listener {
            Some(listener) => tailrace_stdout::sink_to(spec, Some(listener.clone())),
            None => SINKS
                .iter()
                .find_map(|factory| factory(spec, &self.secrets)),
        };
        sink.ok_or_else(|| unbuilt("spec.sink"))
    }

    fn secret(&self, field: &str, value: &spec::SecretValue) -> Result<Vec<u8>> {
        self.secrets.read(field, value)
    }

    fn store(&self, spec: &CdcJobSpec) -> Result<Arc<dyn ObjectStore>> {
        let checkpoint = spec
            .checkpoint
            .as_ref()
            .ok_or_else(|| absent("spec.checkpoint"))?;
        let url = &checkpoint.url;
        let Some(place) = url.strip_prefix("s3://") else {
            return folder_store(url);
        };
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let s3 = checkpoint
            .s3
            .as_ref()
            .ok_or_else(|| absent("spec.checkpoint.s3"))?;
        let store = tailrace_net::s3::for_spec("spec.checkpoint", s3, &self.secrets, STORE_WITHIN)?
            .with_bucket_name(bucket)
            .build()
            .map_err(|error| unusable(url, error))?;
        Ok(Arc::new(PrefixStore::new(store, Path::from(prefix))))
    }
}

fn folder_store(url: &str) -> Result<Arc<dyn ObjectStore>> {
    let folder = url::Url::parse(url)
        .ok()
        .and_then(|url| url.to_file_path().ok())
        .ok_or_else(|| unusable(url, "it is not a folder"))?;
    std::fs::create_dir_all(&folder).map_err(|error| unusable(url, error))?;
    let store = LocalFileSystem::new_with_prefix(folder).map_err(|error| unusable(url, error))?;
    Ok(Arc::new(store.with_fsync(true)))
}
