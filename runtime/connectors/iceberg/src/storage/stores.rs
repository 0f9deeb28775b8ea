//! Which store has a location, and with whose credentials it is reached.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use object_store::{
    ClientConfigKey, ClientOptions, CredentialProvider, ObjectStore,
    aws::{AmazonS3Builder, AwsCredential},
    client::{HttpClient, HttpConnector, ReqwestConnector},
    local::LocalFileSystem,
};
use tailrace_core::{
    fault::{Fault, Reason, Result},
    secrets::Secrets,
};
use tailrace_crds::{
    iceberg::IcebergSink,
    spec::{S3, S3Credentials},
};
use tailrace_net::s3;
use url::{Host, Url};

use super::{
    failure::{Access, classify},
    object::Object,
    place::Place,
    vended::{Lease, LeasedKeys, provided},
};

const FIELD: &str = "spec.sink.iceberg";
/// One request may read a column of a whole row group.
const REQUEST_WITHIN: Duration = Duration::from_secs(120);

/// A bucket, and the prefix for which its credentials were vended.
type Scope = (String, String);

/// Makes each store when it is first needed, and keeps it.
pub struct Stores {
    s3: Option<S3>,
    secrets: Secrets,
    /// `None` if no table may be in a folder.
    files: Option<Arc<dyn ObjectStore>>,
    lease: Option<Arc<Lease>>,
    connections: Connections,
    buckets: Mutex<HashMap<Scope, Arc<dyn ObjectStore>>>,
}

/// A catalog says where files are, so it could have the job read or write any of its machine's. Only
/// a spec that names a folder allows those, or one that names just a catalog on that same machine.
fn allows_files(spec: &IcebergSink) -> bool {
    if let Some(warehouse) = &spec.warehouse {
        return Place::parse(warehouse).is_ok_and(|place| place.bucket.is_none());
    }
    let catalog = spec
        .catalog
        .as_ref()
        .and_then(|catalog| Url::parse(&catalog.uri).ok());
    let is_local = match catalog.as_ref().and_then(Url::host) {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    is_local && spec.s3.is_none()
}

impl Stores {
    pub fn new(spec: &IcebergSink, secrets: &Secrets) -> Self {
        let mut files: Option<Arc<dyn ObjectStore>> = None;
        if allows_files(spec) && !matches!(secrets, Secrets::Mounted(_)) {
            files = Some(Arc::new(LocalFileSystem::new().with_fsync(true)));
        }
        Self {
            s3: spec.s3.clone(),
            secrets: secrets.clone(),
            files,
            lease: None,
            connections: Connections::default(),
            buckets: Mutex::default(),
        }
    }

    /// The stores of one table, which buckets let in by this lease.
    pub fn leased(&self, lease: Lease) -> Self {
        Self {
            s3: None,
            secrets: self.secrets.clone(),
            files: self.files.clone(),
            lease: Some(Arc::new(lease)),
            connections: self.connections.clone(),
            buckets: Mutex::default(),
        }
    }

    pub fn object(&self, url: &str) -> Result<Object> {
        let Place { bucket, path } = Place::parse(url)?;
        let (store, access) = match (bucket, &self.lease) {
            (None, _) => (self.files.clone().ok_or_else(no_files)?, Access::FileSystem),
            (Some(bucket), None) => {
                let scope = (bucket.clone(), String::new());
                let store = self.bucket(scope, || self.by_spec())?;
                (store, Access::Spec)
            }
            (Some(bucket), Some(lease)) => {
                // The slash lets a folder match a prefix that ends in one.
                let url = format!("s3://{bucket}/{path}/");
                let scope = (bucket.clone(), lease.first.grant(&url).prefix);
                let store = self.bucket(scope, || self.by_lease(lease, &bucket, &url))?;
                (store, Access::Vended)
            }
        };
        Ok(Object {
            url: url.to_owned(),
            store,
            path,
            access,
        })
    }

    fn bucket(
        &self,
        scope: Scope,
        builder: impl FnOnce() -> Result<AmazonS3Builder>,
    ) -> Result<Arc<dyn ObjectStore>> {
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(store) = buckets.get(&scope) {
            return Ok(Arc::clone(store));
        }
        let (bucket, _) = &scope;
        let built = builder()?.with_bucket_name(bucket).build();
        let built =
            built.map_err(|error| classify(&error, &format!("s3://{bucket}"), Access::Spec))?;
        let store: Arc<dyn ObjectStore> = Arc::new(built);
        buckets.insert(scope, Arc::clone(&store));
        Ok(store)
    }

    fn by_spec(&self) -> Result<AmazonS3Builder> {
        let Some(block) = &self.s3 else {
            let message = format!("{FIELD}.s3 is missing, and a table has files on S3");
            return Err(Fault::edit(Reason::InvalidSpec, message));
        };
        let builder = s3::for_spec(FIELD, block, &self.secrets, REQUEST_WITHIN)?;
        let Some(credentials) = block.credentials.clone() else {
            return Ok(builder);
        };
        Ok(builder.with_credentials(Arc::new(SpecKeys {
            credentials,
            secrets: self.secrets.clone(),
        })))
    }

    fn by_lease(&self, lease: &Arc<Lease>, bucket: &str, url: &str) -> Result<AmazonS3Builder> {
        let grant = lease.first.grant(url);
        let endpoint = grant.endpoint(bucket)?;
        let keys = LeasedKeys {
            lease: Arc::clone(lease),
            url: url.to_owned(),
        };
        let names_bucket = endpoint
            .as_ref()
            .is_some_and(|endpoint| endpoint.names_bucket);
        let builder = AmazonS3Builder::new()
            .with_credentials(Arc::new(keys))
            .with_http_connector(self.connections.clone())
            .with_virtual_hosted_style_request(names_bucket);
        let endpoint = endpoint.map(|endpoint| endpoint.url);
        let region = grant.region()?;
        Ok(s3::reaching(
            builder,
            endpoint.as_deref(),
            region.as_deref(),
            REQUEST_WITHIN,
        ))
    }
}

fn no_files() -> Fault {
    let message = format!(
        "a table has files in a local folder, which takes a file:// URL in {FIELD}.warehouse and a \
         job outside a cluster; set that, or make the table on S3"
    );
    Fault::intervene(Reason::SinkMisconfigured, message)
}

/// Reads the spec's keys for each request, so that rotated ones need no restart.
struct SpecKeys {
    credentials: S3Credentials,
    secrets: Secrets,
}

impl fmt::Debug for SpecKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SpecKeys")
    }
}

#[async_trait]
impl CredentialProvider for SpecKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        provided(s3::keys(FIELD, &self.credentials, &self.secrets))
    }
}

/// Each table has credentials of its own, and so a store. They share HTTP clients, whose options
/// differ only in whether they allow plain HTTP.
#[derive(Clone, Debug, Default)]
struct Connections(Arc<Mutex<HashMap<Option<String>, HttpClient>>>);

impl HttpConnector for Connections {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let allows_http = options.get_config_value(&ClientConfigKey::AllowHttp);
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&allows_http) {
            return Ok(client.clone());
        }
        let client = ReqwestConnector::default().connect(options)?;
        clients.insert(allows_http, client.clone());
        Ok(client)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_catalog_cannot_lead_the_job_to_local_files_unasked() {
        let near = json!({"uri": "http://127.0.0.1:8181"});
        let far = json!({"uri": "https://catalog.example"});
        for (spec, allowed) in [
            (json!({"warehouse": "file:///lake"}), true),
            (json!({"warehouse": "file:///lake", "catalog": far}), true),
            (json!({"catalog": near}), true),
            (json!({"catalog": far}), false),
            (json!({"catalog": near, "s3": {}}), false),
            (json!({"catalog": near, "warehouse": "s3://lake"}), false),
        ] {
            let spec: IcebergSink = serde_json::from_value(spec).unwrap();
            assert_eq!(allows_files(&spec), allowed, "{spec:?}");
            let in_pod = Stores::new(&spec, &Secrets::Mounted("/secrets".into()));
            assert!(in_pod.object("file:///lake/a").is_err());
        }
    }
}
