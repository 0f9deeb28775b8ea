//! The requests of HBase's REST gateway. An answer that cannot be read is a fault, and never an
//! empty answer.

use std::time::Duration;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE},
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, RequestBuilder};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error as _},
};
use serde_json::{Value, json};
use tailrace_core::fault::{Fault, Reason, Remedy, Result, ServerText};
use tailrace_net::{ANSWER_WITHIN, Remote, http::Http};

const JSON: &str = "application/json";
const DELETES_AT_ONCE: usize = 4;
/// The deadline of each attempt at one scan: from two minutes to over eight hours.
const SCAN_WITHIN: [Duration; 5] = [
    ANSWER_WITHIN,
    ANSWER_WITHIN.saturating_mul(4),
    ANSWER_WITHIN.saturating_mul(16),
    ANSWER_WITHIN.saturating_mul(64),
    ANSWER_WITHIN.saturating_mul(256),
];

/// The answer to the loser of a race to create a table.
const NOT_MODIFIED: u16 = 304;
const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
const TOO_MANY_REQUESTS: u16 = 429;

/// A client of one gateway. Tables are named `<namespace>:<table>`.
pub struct Gateway {
    http: Http,
}

/// A row as a scan gives it.
#[derive(Deserialize)]
pub struct StoredRow {
    #[serde(deserialize_with = "from_base64")]
    pub key: Vec<u8>,
    #[serde(rename = "Cell")]
    pub cells: Vec<StoredCell>,
}

/// The newest value of one column in a [`StoredRow`].
#[derive(Deserialize)]
pub struct StoredCell {
    /// `<family>:<qualifier>`.
    #[serde(deserialize_with = "from_base64")]
    pub column: Vec<u8>,
    pub timestamp: u64,
    #[serde(rename = "$", deserialize_with = "from_base64")]
    pub value: Vec<u8>,
}

#[derive(Deserialize)]
struct Page {
    #[serde(rename = "Row")]
    rows: Vec<StoredRow>,
}

#[derive(Deserialize)]
struct Namespaces {
    #[serde(rename = "Namespace")]
    names: Vec<String>,
}

#[derive(Deserialize)]
struct Cluster {
    #[serde(rename = "Version")]
    version: String,
}

impl Gateway {
    pub fn new(http: Http) -> Self {
        Self { http }
    }

    pub fn remote(&self) -> &Remote {
        &self.http.remote
    }

    /// The major and the minor version of HBase.
    pub async fn version(&self) -> Result<(u32, u32)> {
        let cluster: Cluster = self.get("/version/cluster").await?;
        major_and_minor(&cluster.version).ok_or_else(|| self.remote().garbled())
    }

    /// `None` if there is no such table.
    pub async fn schema(&self, table: &str) -> Result<Option<Value>> {
        let path = format!("/{table}/schema");
        let Some(answer) = self.send(Method::GET, &path, None).await? else {
            return Ok(None);
        };
        let schema: Value = self.parse(&answer)?;
        if !schema["ColumnSchema"].is_array() {
            return Err(self.remote().garbled());
        }
        Ok(Some(schema))
    }

    /// Creates the table unless it exists. One that another job is making may not be usable yet.
    pub async fn provide_table(&self, table: &str, schema: &Value) -> Result<()> {
        if self.has_table(table).await? {
            return Ok(());
        }
        let namespace = table.split_once(':').map_or(table, |(before, _)| before);
        self.provide_namespace(namespace).await?;
        // That takes a while, and defining a table that has appeared since would disable it.
        if self.has_table(table).await? {
            return Ok(());
        }
        if let Err(fault) = self.define(table, schema).await
            && !self.has_table(table).await?
        {
            return Err(fault);
        }
        Ok(())
    }

    /// Creates the table, or else disables it, alters its families and enables it again.
    pub async fn define(&self, table: &str, schema: &Value) -> Result<()> {
        let path = format!("/{table}/schema");
        self.change(Method::POST, &path, Some(schema)).await
    }

    pub async fn drop_table(&self, table: &str) -> Result<()> {
        let path = format!("/{table}/schema");
        self.send(Method::DELETE, &path, None).await?;
        Ok(())
    }

    /// The newest cells of the rows that `query` picks. This is the gateway's scan with no state,
    /// which fails on an I/O error. Its scanners take one for the table's end.
    ///
    /// It may pass over a whole table to find one row, and the gateway cannot say whether it is at
    /// work. So a scan that meets its deadline is sent again with a longer one, if the gateway
    /// still answers.
    pub async fn scan(&self, table: &str, query: &str) -> Result<Vec<StoredRow>> {
        let path = format!("/{table}/*?maxversions=1&{query}");
        let mut waited = Duration::ZERO;
        for limit in SCAN_WITHIN {
            let request = self.request(Method::GET, &path, None);
            if let Some((status, answer)) = self.http.send_within(request, limit).await? {
                let Some(answer) = self.judge(status, answer)? else {
                    return Err(self.remote().garbled());
                };
                let page: Page = self.parse(&answer)?;
                return Ok(page.rows);
            }
            waited = limit;
            tracing::warn!("a scan of {table} got no answer in {}s", limit.as_secs());
            self.version().await?;
        }
        Err(self.remote().silent_for(waited))
    }

    /// `body` is what [`put_body`] gave.
    pub async fn put(&self, table: &str, body: &Value) -> Result<()> {
        let path = format!("/{table}/rows");
        self.change(Method::PUT, &path, Some(body)).await
    }

    /// Removes the rows' cells in a family or a column, up to that timestamp.
    pub async fn delete(
        &self,
        table: &str,
        keys: Vec<Vec<u8>>,
        column: &str,
        timestamp: u64,
    ) -> Result<()> {
        let column = &URL_SAFE.encode(column);
        let delete = |key: Vec<u8>| async move {
            let key = URL_SAFE.encode(key);
            let path = format!("/{table}/{key}/{column}/{timestamp}?e=b64");
            self.change(Method::DELETE, &path, None).await
        };
        stream::iter(keys)
            .map(delete)
            .buffer_unordered(DELETES_AT_ONCE)
            .try_collect()
            .await
    }

    async fn has_table(&self, table: &str) -> Result<bool> {
        Ok(self.schema(table).await?.is_some())
    }

    async fn has_namespace(&self, namespace: &str) -> Result<bool> {
        let all: Namespaces = self.get("/namespaces").await?;
        Ok(all.names.iter().any(|name| name == namespace))
    }

    async fn provide_namespace(&self, namespace: &str) -> Result<()> {
        if self.has_namespace(namespace).await? {
            return Ok(());
        }
        let path = format!("/namespaces/{namespace}");
        let settings = json!({});
        // Another job, or the DDL of another table, may be making it too.
        if let Err(fault) = self.send(Method::POST, &path, Some(&settings)).await
            && !self.has_namespace(namespace).await?
        {
            return Err(fault);
        }
        Ok(())
    }

    /// For a path that every gateway has.
    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        match self.send(Method::GET, path, None).await? {
            Some(answer) => self.parse(&answer),
            None => Err(self.remote().garbled()),
        }
    }

    /// The parser's message may hold a row, so it is not taken.
    fn parse<T: DeserializeOwned>(&self, answer: &[u8]) -> Result<T> {
        serde_json::from_slice(answer).map_err(|_| self.remote().garbled())
    }

    /// For a request that needs its table to exist.
    async fn change(&self, method: Method, path: &str, body: Option<&Value>) -> Result<()> {
        match self.send(method, path, body).await? {
            Some(_) => Ok(()),
            None => Err(missing()),
        }
    }

    /// `None` if there is no such thing.
    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Option<Bytes>> {
        let (status, answer) = self.http.send(self.request(method, path, body)).await?;
        self.judge(status, answer)
    }

    fn request(&self, method: Method, path: &str, body: Option<&Value>) -> RequestBuilder {
        let request = self.http.request(method, path).header("accept", JSON);
        match body {
            Some(body) => request.header("content-type", JSON).body(body.to_string()),
            None => request,
        }
    }

    /// The gateway's text may hold a row, so the fault's message has none of it.
    fn judge(&self, status: u16, answer: Bytes) -> Result<Option<Bytes>> {
        let remedy = match status {
            200..300 => return Ok(Some(answer)),
            NOT_FOUND => return Ok(None),
            FORBIDDEN => return Err(self.remote().denied("forbids it, or is read-only")),
            NOT_MODIFIED | TOO_MANY_REQUESTS | 500.. => Remedy::Retry,
            _ => Remedy::Rejected,
        };
        let message = format!("answers HTTP {status}; its log has more");
        let text = ServerText::new(&String::from_utf8_lossy(&answer));
        Err(self.remote().fault(remedy, message).with_server_text(text))
    }
}

pub fn missing() -> Fault {
    Fault::intervene(
        Reason::TargetMissing,
        "the sink's table or its column family is gone; add a `recopy` operation",
    )
}

pub fn put_body(rows: Vec<Value>) -> Value {
    json!({"Row": rows})
}

pub fn row_to_put(key: &str, cells: Vec<Value>) -> Value {
    json!({"key": STANDARD.encode(key), "Cell": cells})
}

pub fn cell_to_put(column: &str, timestamp: u64, value: &[u8]) -> Value {
    json!({"column": STANDARD.encode(column), "timestamp": timestamp, "$": STANDARD.encode(value)})
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text = String::deserialize(deserializer)?;
    STANDARD.decode(text).map_err(D::Error::custom)
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut parts = version.split(['.', '-']);
    let major = parts.next()?.parse().ok()?;
    let minor = parts.next()?.parse().ok()?;
    Some((major, minor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_cannot_be_read_is_not_an_empty_one() {
        let page = |cell: &str| format!(r#"{{"Row":[{{"key":"MQ==","Cell":[{cell}]}}]}}"#);
        let empty_cell = page(r#"{"column":"ZDph","timestamp":7,"$":""}"#);
        let read: Page = serde_json::from_str(&empty_cell).unwrap();
        assert_eq!(read.rows[0].key, b"1");
        assert!(read.rows[0].cells[0].value.is_empty());

        for answer in [
            String::new(),
            "{}".to_owned(),
            r#"{"Row":[{"key":"MQ=="}]}"#.to_owned(),
            page(r#"{"column":"ZDph","timestamp":7,"$":"?"}"#),
            page(r#"{"column":"ZDph","timestamp":7}"#),
            page(r#"{"column":"ZDph","$":""}"#),
        ] {
            assert!(serde_json::from_str::<Page>(&answer).is_err(), "{answer}");
        }
    }

    #[test]
    fn a_version_is_read_or_refused() {
        assert_eq!(major_and_minor("2.6.1"), Some((2, 6)));
        assert_eq!(major_and_minor("3.0.0-beta-1"), Some((3, 0)));
        assert_eq!(major_and_minor(""), None);
    }
}
