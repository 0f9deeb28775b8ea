//! The job's own two documents in the index `<stateSchema>.marks`: `<job>/<lineage>/epoch` and
//! `.../mark`.
//!
//! Each number is its document's external version, so the highest stays. The document itself holds
//! only the version of this format.

use std::cmp::Ordering;

use reqwest::Method;
use serde_json::{Value, json};
use tailrace_core::{
    counter::{Epoch, Seal},
    fault::{Fault, Reason, Remedy, Result},
    sink::FencingToken,
};
use tailrace_net::http::escape;

use crate::client::{BAD_REQUEST, CONFLICT, CREATED, Client, FORBIDDEN, NOT_FOUND, OK};

const VERSION: u64 = 1;
const EPOCH: &str = "epoch";
pub const MARK: &str = "mark";

pub fn index(state_schema: &str) -> String {
    let legal = state_schema
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    format!("{}.marks", legal.trim_start_matches(['_', '-']))
}

fn id(token: &FencingToken, name: &str) -> String {
    escape(format!("{}/{}/{name}", token.job, token.lineage))
}

/// The number in a document, as a get or an update gives it.
fn number(answer: &Value) -> Result<u64> {
    let source = &answer.get("get").unwrap_or(answer)["_source"];
    match (source["version"].as_u64(), answer["_version"].as_u64()) {
        (Some(VERSION), Some(number)) => Ok(number),
        (Some(version), _) if version > VERSION => Err(Fault::newer_format(
            "the job's mark in Elasticsearch",
            version,
            VERSION,
        )),
        _ => Err(Fault::intervene(
            Reason::CorruptLedger,
            "the job's mark in Elasticsearch cannot be read; delete it",
        )),
    }
}

impl Client {
    /// The server checks the account's rights before it looks for the index. The count is of a
    /// shard that the index does not have, since its only one cannot be read while another job is
    /// making it.
    pub async fn review_marks(&self) -> Result<()> {
        let path = "/_count?preference=_shards:1";
        let (status, answer) = self.ask_marks(Method::GET, path, None).await?;
        if status == FORBIDDEN {
            return Err(self.explain(status, &answer));
        }
        Ok(())
    }

    pub async fn raise_epoch(&self, token: &FencingToken) -> Result<()> {
        self.provide_marks().await?;
        self.raise(token, EPOCH, token.epoch.0).await?;
        if self.epoch(token).await? > Some(token.epoch) {
            return Err(Fault::fenced());
        }
        Ok(())
    }

    /// Fails unless the store has this very epoch. If it has lost it, the next one sees what has
    /// become of the mark.
    pub async fn confirm(&self, token: &FencingToken) -> Result<()> {
        match self.epoch(token).await?.cmp(&Some(token.epoch)) {
            Ordering::Equal => Ok(()),
            Ordering::Greater => Err(Fault::fenced()),
            Ordering::Less => {
                let why = format!("has lost the job's epoch in {}", self.marks);
                Err(self.http.remote.fault(Remedy::Retry, why))
            }
        }
    }

    /// Comes before each change to an index.
    pub async fn confirm_epoch(&self) -> Result<()> {
        self.confirm(self.token.get()?).await
    }

    /// By an update that changes nothing, since the primary answers that, and any replica may
    /// answer a get.
    pub async fn read_mark(&self, token: &FencingToken) -> Result<Option<Seal>> {
        let path = format!("/_update/{}?_source=true", id(token, MARK));
        let body = json!({"doc": {}});
        let (status, answer) = self.ask_marks(Method::POST, &path, Some(body)).await?;
        match status {
            OK => Ok(Some(Seal(number(&answer)?))),
            NOT_FOUND if answer["error"]["type"] == "document_missing_exception" => Ok(None),
            _ => Err(self.explain(status, &answer)),
        }
    }

    pub async fn raise(&self, token: &FencingToken, name: &str, number: u64) -> Result<()> {
        let id = id(token, name);
        let path = format!("/_doc/{id}?version={number}&version_type=external_gte");
        let body = json!({"version": VERSION});
        let (status, answer) = self.ask_marks(Method::PUT, &path, Some(body)).await?;
        match status {
            // A conflict is with a higher number.
            OK | CREATED | CONFLICT => Ok(()),
            _ => Err(self.explain(status, &answer)),
        }
    }

    pub async fn remove_record(&self, token: &FencingToken) -> Result<()> {
        for name in [MARK, EPOCH] {
            let path = format!("/_doc/{}", id(token, name));
            let (status, answer) = self.ask_marks(Method::DELETE, &path, None).await?;
            if status != OK && status != NOT_FOUND {
                return Err(self.explain(status, &answer));
            }
        }
        Ok(())
    }

    async fn epoch(&self, token: &FencingToken) -> Result<Option<Epoch>> {
        let path = format!("/_doc/{}", id(token, EPOCH));
        let (status, answer) = self.ask_marks(Method::GET, &path, None).await?;
        match status {
            OK => Ok(Some(Epoch(number(&answer)?))),
            NOT_FOUND => Ok(None),
            _ => Err(self.explain(status, &answer)),
        }
    }

    async fn provide_marks(&self) -> Result<()> {
        let (status, _) = self.ask_marks(Method::HEAD, "", None).await?;
        if status == OK {
            return Ok(());
        }
        // Spelt out, so that no template changes them.
        let settings =
            json!({"number_of_shards": 1, "default_pipeline": "_none", "final_pipeline": "_none"});
        let mappings = json!({"dynamic": false, "_source": {"enabled": true}});
        let index = json!({"settings": settings, "mappings": mappings});
        let (status, answer) = self.ask_marks(Method::PUT, "", Some(index)).await?;
        match status {
            OK => Ok(()),
            BAD_REQUEST if answer["error"]["type"] == "resource_already_exists_exception" => Ok(()),
            _ => Err(self.explain(status, &answer)),
        }
    }

    /// The status and the answer, for a path within the index of marks.
    async fn ask_marks(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<(u16, Value)> {
        let has_answer = method != Method::HEAD;
        let path = format!("/{}{path}", self.marks);
        let body = body.map_or_else(String::new, |body| body.to_string());
        // These are how an epoch is confirmed, and are safe to send late.
        let always = || async { Ok(()) };
        let (status, answer) = self.exchange_if(method, &path, body, always).await?;
        match serde_json::from_slice(&answer) {
            Ok(answer) => Ok((status, answer)),
            // These would pass for a success, or for a document that is absent.
            Err(_) if has_answer && matches!(status, OK | CREATED | NOT_FOUND | CONFLICT) => {
                Err(self.http.remote.garbled())
            }
            Err(_) => Ok((status, Value::Null)),
        }
    }

    /// Trouble with this index is not the fault of the rows that are being written.
    fn explain(&self, status: u16, answer: &Value) -> Fault {
        let index = &self.marks;
        let kind = answer["error"]["type"].as_str().unwrap_or("nothing more");
        if status == FORBIDDEN && kind == "security_exception" {
            let need = format!("says {kind}; grant manage, read and write on the index {index}");
            return self.http.remote.denied(need);
        }
        let message = format!("says {kind} (HTTP {status}) of the index {index}");
        self.http.remote.fault(Remedy::Retry, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_of_version_1_opens_and_a_newer_one_is_refused() {
        let mut stored: Value =
            serde_json::from_str(include_str!("../fixtures/v1/elasticsearch-mark")).unwrap();
        assert_eq!(number(&stored), Ok(58));
        stored["_source"]["version"] = 2.into();
        assert_eq!(number(&stored).unwrap_err().reason, Reason::NewerFormat);
    }
}
