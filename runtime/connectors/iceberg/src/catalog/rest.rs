//! An Iceberg REST catalog.
//!
//! The catalog checks a commit's requirements and applies its updates in one step. A commit whose
//! reply is lost may have been applied, or may be yet, so it is never sent again from here: the caller
//! gets a fault, and learns what happened from the table.

use std::sync::Arc;

use async_trait::async_trait;
use iceberg::{TableRequirement, TableUpdate, spec::TableMetadata};
use serde::Deserialize;
use serde_json::{Value, json};
use tailrace_core::{
    fault::{Fault, Reason, Result},
    finding::Finding,
    secrets::Secrets,
    table::TableName,
};
use tailrace_crds::iceberg::{IcebergCatalog, IcebergSink};
use tailrace_net::http::escape;

use super::{
    client::{Client, properties},
    contract::{Catalog, NewTable, Table},
    endpoint::FIELD,
    names, requests,
};
use crate::storage::{Place, Storage, Vended, Vendor};

/// The spec's REST catalog.
pub struct Rest {
    client: Arc<Client>,
    warehouse: Option<String>,
    storage: Storage,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Version {
    metadata_location: String,
    metadata: TableMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Credentials {
    #[serde(default)]
    config: Value,
    storage_credentials: Option<Vec<Value>>,
}

fn namespace_path(name: &TableName) -> Result<String> {
    names::vet(name)?;
    Ok(format!("namespaces/{}", escape(&*name.schema)))
}

fn table_path(name: &TableName) -> Result<String> {
    Ok(format!(
        "{}/tables/{}",
        namespace_path(name)?,
        escape(&*name.table)
    ))
}

/// The parser's error is left out, since it may quote a key.
fn unreadable(name: &TableName) -> Fault {
    let message = format!(
        "the catalog's answer for {name} is not a table that this release can read; check {FIELD}.uri \
         and the table's types"
    );
    Fault::retry(Reason::SinkError, message)
}

fn read_table(name: &TableName, body: &[u8], storage: Storage) -> Result<Table> {
    let version: Version = serde_json::from_slice(body).map_err(|_| {
        let answer: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        if answer.get("metadata-location").is_some() {
            return Fault::misfit(
                name,
                "has metadata that this release cannot read; check its types",
            );
        }
        unreadable(name)
    })?;
    Ok(Table {
        name: name.clone(),
        metadata: Arc::new(version.metadata),
        metadata_url: version.metadata_location,
        storage,
    })
}

/// Gets one table's credentials.
struct TableVendor {
    client: Arc<Client>,
    name: TableName,
}

impl TableVendor {
    async fn read(&self, body: &[u8]) -> Result<Vended> {
        let mut config = self.client.config().await?;
        let given: Credentials =
            serde_json::from_slice(body).map_err(|_| unreadable(&self.name))?;
        config.extend(properties(&given.config));
        let mut by_prefix = Vec::new();
        for credential in given.storage_credentials.unwrap_or_default() {
            if let Some(prefix) = credential["prefix"].as_str() {
                by_prefix.push((prefix.to_owned(), properties(&credential["config"])));
            }
        }
        Ok(Vended { config, by_prefix })
    }
}

#[async_trait]
impl Vendor for TableVendor {
    async fn vend(&self) -> Result<Vended> {
        let answer = self.client.get(&table_path(&self.name)?).await?;
        let body = answer.success(&format!("vend credentials for {}", self.name))?;
        self.read(&body).await
    }
}

impl Rest {
    pub fn new(spec: &IcebergSink, catalog: &IcebergCatalog, secrets: &Secrets) -> Self {
        Self {
            client: Arc::new(Client::new(catalog, secrets, spec.s3.is_none())),
            warehouse: spec.warehouse.clone(),
            storage: Storage::new(spec, secrets),
        }
    }

    /// The table in an answer that may have credentials too.
    async fn loaded(&self, name: &TableName, body: &[u8]) -> Result<Table> {
        if !self.client.wants_credentials {
            return read_table(name, body, self.storage.clone());
        }
        let vendor = TableVendor {
            client: Arc::clone(&self.client),
            name: name.clone(),
        };
        let first = vendor.read(body).await?;
        read_table(name, body, self.storage.vended(first, Box::new(vendor)))
    }

    /// Some catalogs give their configuration to anyone. An account need not be allowed to list.
    async fn sign_in(&self) -> Result<()> {
        let answer = self.client.get("namespaces?pageToken=&pageSize=1").await?;
        if matches!(answer.status, 401 | 419) {
            return Err(answer.fault("list namespaces"));
        }
        Ok(())
    }

    /// An account may be allowed to make tables in a namespace, and not to look at it or make it.
    async fn ensure_namespace(&self, name: &TableName) -> Result<()> {
        if self.client.get(&namespace_path(name)?).await?.status != 404 {
            return Ok(());
        }
        let body = json!({"namespace": [&*name.schema], "properties": {}});
        let answer = self.client.post("namespaces", &body).await?;
        if answer.is_success() || answer.status == 409 {
            return Ok(());
        }
        Err(answer.fault(&format!("create the namespace {}", name.schema)))
    }
}

#[async_trait]
impl Catalog for Rest {
    async fn inspect(&self) -> Result<Vec<Finding>> {
        let what = "the catalog answers, and accepts the job's account";
        let mut findings = vec![Finding::new(what, self.sign_in().await)];
        // Credentials are vended for a table, so with those there is nothing to try yet.
        if let Some(warehouse) = &self.warehouse
            && (!self.client.wants_credentials || Place::parse(warehouse)?.bucket.is_none())
        {
            let writable = self.storage.probe(warehouse).await;
            findings.push(Finding::new("the warehouse can be written", writable));
        }
        Ok(findings)
    }

    fn vet(&self, name: &TableName) -> Result<()> {
        names::vet(name)
    }

    async fn load(&self, name: &TableName) -> Result<Option<Table>> {
        let answer = self.client.get(&table_path(name)?).await?;
        if answer.is_absent() {
            return Ok(None);
        }
        let body = answer.success(&format!("load {name}"))?;
        Ok(Some(self.loaded(name, &body).await?))
    }

    async fn create(&self, name: &TableName, table: NewTable) -> Result<Table> {
        self.ensure_namespace(name).await?;
        let location = match &self.warehouse {
            Some(warehouse) => Some(names::location(warehouse, name)?),
            None => None,
        };
        let path = format!("{}/tables", namespace_path(name)?);
        let request = requests::create(name, location, table)?;
        let answer = self.client.post(&path, &request).await?;
        if answer.status == 409
            && let Some(theirs) = self.load(name).await?
        {
            return Ok(theirs);
        }
        let body = answer.success(&format!("create {name}"))?;
        self.loaded(name, &body).await
    }

    async fn commit(
        &self,
        base: &Table,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Option<Table>> {
        let name = &base.name;
        let request = requests::commit(name, &base.metadata, requirements, updates)?;
        let answer = self.client.post(&table_path(name)?, &request).await?;
        if answer.status == 409 || answer.is_absent() {
            return Ok(None);
        }
        // A commit to another branch meets every requirement, yet takes the next sequence number.
        // Some catalogs then call this one invalid.
        if answer.status == 400 {
            let current = self.load(name).await?;
            if current.is_none_or(|current| current.metadata_url != base.metadata_url) {
                return Ok(None);
            }
        }
        let body = answer.success(&format!("commit to {name}"))?;
        read_table(name, &body, base.storage.clone()).map(Some)
    }
}
