//! Throw-away servers of the sinks that keep rows by key.

mod clickhouse;
mod detour;
mod hbase;
mod redis;
mod search;
mod throttle;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

pub use self::{
    clickhouse::ClickHouse, detour::Detour, hbase::HBase, redis::Redis, search::Search,
    throttle::Throttle,
};
use crate::mysql::{PASSWORD, RUNTIME};

/// Puts a store back as it was when this was made.
pub type Backup<'a> = Box<dyn FnOnce() -> Result<()> + 'a>;

pub(crate) fn http(method: Method, port: u16, path: &str, body: &str) -> Result<String> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()?;
    let request = client
        .request(method, format!("http://127.0.0.1:{port}{path}"))
        .basic_auth("cdc", Some(PASSWORD));
    let request = request
        .header("accept", "application/json")
        .header("content-type", "application/json")
        .body(body.to_owned());
    RUNTIME.block_on(async {
        let response = request
            .timeout(std::time::Duration::from_secs(60))
            .send()
            .await?;
        let (status, text) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "{path}: {status} {text:.400}");
        Ok(text)
    })
}

fn get(port: u16, path: &str) -> Result<Value> {
    Ok(serde_json::from_str(&http(Method::GET, port, path, "")?)?)
}

fn endpoint(port: u16) -> Value {
    let password = json!({"secretKeyRef": {"name": "db", "key": "password"}});
    json!({
        "host": "127.0.0.1",
        "port": port,
        "user": "cdc",
        "password": password,
        "tls": {"mode": "Disable"},
    })
}
