//! Apache's REST catalog, with its warehouse on MinIO, behind the front in `e2e/peers`.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    eventually, java,
    minio::{ACCESS_KEY, Minio, SECRET_KEY},
    process::{Process, free_port},
    server::cells,
    stores::http,
};

/// With or without the catalog.
pub const BUCKET_WAREHOUSE: &str = "s3://checkpoints/lake";

/// How Iceberg's libraries are told of the bucket.
pub fn bucket_properties(bucket: &Minio) -> Value {
    json!({
        "s3.endpoint": format!("http://{}:{}", bucket.host, bucket.port),
        "s3.path-style-access": "true",
        "s3.access-key-id": ACCESS_KEY,
        "s3.secret-access-key": SECRET_KEY,
        "s3.region": "us-east-1",
        "client.region": "us-east-1",
    })
}

pub struct Catalog {
    _process: Process,
    port: u16,
    doors: AtomicU32,
    pub bucket: Arc<Minio>,
    _folder: TempDir,
}

impl Catalog {
    pub fn start(bucket: Arc<Minio>) -> Result<Self> {
        let (folder, port) = (TempDir::new()?, free_port()?);
        java::compile("IcebergCatalog", "iceberg-catalog", folder.path())?;
        let mut command = java::light_java("iceberg-catalog", folder.path());
        command
            .arg(format!("-Djava.io.tmpdir={}", folder.path().display()))
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .args(["IcebergCatalog", &port.to_string()])
            .arg(folder.path())
            .arg(format!("warehouse={BUCKET_WAREHOUSE}"))
            .arg("io-impl=org.apache.iceberg.aws.s3.S3FileIO");
        for (name, value) in cells(&bucket_properties(&bucket)) {
            command.arg(format!("{name}={value}"));
        }
        let mut process = Process::spawn(&mut command, &folder.path().join("log"))?;
        eventually("the catalog to start", || {
            process.ensure_running()?;
            http(Method::GET, port, "/open/rules", "")
        })?;
        Ok(Self {
            _process: process,
            port,
            doors: AtomicU32::new(0),
            bucket,
            _folder: folder,
        })
    }

    /// The way in that has no rules.
    pub fn open_uri(&self) -> String {
        format!("http://127.0.0.1:{}/open", self.port)
    }

    pub fn new_door(&self) -> Door {
        Door {
            port: self.port,
            number: self.doors.fetch_add(1, Ordering::Relaxed),
        }
    }
}

/// What becomes of the next commit that changes rows.
#[derive(Clone, Copy, Debug)]
pub enum Fate {
    Pass,
    /// It and all later ones get 403.
    Refuse,
    /// It is applied, and its connection is closed.
    LoseReply,
    /// It is applied, and gets 504.
    GatewayTimeout,
    /// It waits until another fate is chosen, and then goes to the catalog as it was sent.
    Hold,
}

/// One test's way into the catalog, with rules of its own.
pub struct Door {
    port: u16,
    number: u32,
}

impl Door {
    pub fn uri(&self) -> String {
        format!("http://127.0.0.1:{}/door{}", self.port, self.number)
    }

    fn rules(&self, method: Method, body: &str) -> Result<Value> {
        let path = format!("/door{}/rules", self.number);
        let counts = http(method, self.port, &path, body)?;
        Ok(serde_json::from_str(&counts)?)
    }

    fn set(&self, rule: &Value) -> Result<()> {
        self.rules(Method::POST, &rule.to_string()).map(drop)
    }

    pub fn demand_token(&self, token: &str) -> Result<()> {
        self.set(&json!({"token": token}))
    }

    /// Tokens that were issued before are no longer good.
    pub fn demand_client(&self, id: &str, secret: &str) -> Result<()> {
        self.set(&json!({"client": format!("{id}:{secret}")}))
    }

    /// Adds these members to each table that is loaded or created.
    pub fn vend(&self, members: &Value) -> Result<()> {
        self.set(&json!({"vend": members}))
    }

    /// With `None`, it answers again.
    pub fn refuse_all(&self, status: Option<u16>) -> Result<()> {
        self.set(&json!({"refuse": status.unwrap_or(0)}))
    }

    /// Refuses every request about a table of this name.
    pub fn deny(&self, table: &str) -> Result<()> {
        self.set(&json!({"denied": table}))
    }

    pub fn next_commit(&self, fate: Fate) -> Result<()> {
        self.set(&json!({"commits": format!("{fate:?}")}))
    }

    /// Of `tokens`, `vended`, `refused`, `lost`, `held`, `heldAndApplied` or `heldAndRejected`.
    pub fn count(&self, event: &str) -> Result<u64> {
        Ok(self.rules(Method::GET, "")?[event].as_u64().unwrap_or(0))
    }
}
