//! Requests to the server, and what it says of its indices.

use bytes::Bytes;
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tailrace_core::fault::{Fault, Reason, Remedy, Result, ServerText};
use tailrace_keyed::SessionToken;
use tailrace_net::http::{Http, escape};

use crate::{
    flaw, names,
    overload::{self, Backoff, TOO_MANY_REQUESTS},
};

// The statuses of requests, and of the items of a bulk request.
pub const OK: u16 = 200;
pub const CREATED: u16 = 201;
pub const BAD_REQUEST: u16 = 400;
pub const FORBIDDEN: u16 = 403;
pub const NOT_FOUND: u16 = 404;
pub const METHOD_NOT_ALLOWED: u16 = 405;
pub const CONFLICT: u16 = 409;
const TOO_LARGE: u16 = 413;

/// One session's way to the server.
pub struct Client {
    pub http: Http,
    /// The index of the jobs' own documents.
    pub marks: String,
    pub token: SessionToken,
}

/// How a request's path begins for an index or an alias.
pub fn path(name: &str) -> String {
    format!("/{}", escape(name))
}

pub fn missing() -> Fault {
    Fault::intervene(
        Reason::TargetMissing,
        "the sink's index is gone; add a `recopy` operation",
    )
}

/// What an answer says of its error. The status makes it one, whether or not the answer says more.
pub fn error_in(answer: &[u8]) -> Value {
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    answer["error"].clone()
}

/// The error's own reason, and that of its cause.
fn reasons(error: &Value) -> Option<ServerText> {
    let reasons = [&error["reason"], &error["caused_by"]["reason"]];
    let reasons: Vec<&str> = reasons.into_iter().filter_map(Value::as_str).collect();
    ServerText::new(&reasons.join("\nCaused by: "))
}

impl Client {
    /// The status and the body of the first answer that is no 429. The job may be replaced while it
    /// waits, so a change is sent again only in the same epoch.
    pub async fn exchange(&self, method: Method, path: &str, body: String) -> Result<(u16, Bytes)> {
        let is_change = !method.is_safe() && self.token.get().is_ok();
        let confirm = || async {
            if is_change {
                self.confirm_epoch().await?;
            }
            Ok(())
        };
        self.exchange_if(method, path, body, confirm).await
    }

    /// `may_resend` comes before each further try.
    pub async fn exchange_if<F: Future<Output = Result<()>>>(
        &self,
        method: Method,
        path: &str,
        body: String,
        may_resend: impl Fn() -> F,
    ) -> Result<(u16, Bytes)> {
        let body = Bytes::from(body);
        let mut backoff = Backoff::begin();
        loop {
            let request = self
                .http
                .request(method.clone(), path)
                .header("content-type", "application/json")
                .body(body.clone());
            let (status, answer) = self.http.send(request).await?;
            if status != TOO_MANY_REQUESTS {
                return Ok((status, answer));
            }
            backoff.wait(&self.http.remote, &error_in(&answer)).await?;
            may_resend().await?;
        }
    }

    /// `None` if there is no such index.
    pub async fn send(&self, method: Method, path: &str, body: String) -> Result<Option<Bytes>> {
        let (status, answer) = self.exchange(method, path, body).await?;
        match status {
            200..300 => Ok(Some(answer)),
            NOT_FOUND => Ok(None),
            _ => Err(self.refusal(status, &error_in(&answer))),
        }
    }

    /// The same, in JSON.
    pub async fn ask(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Option<Value>> {
        let body = body.map_or_else(String::new, |body| body.to_string());
        match self.send(method, path, body).await? {
            Some(answer) => Ok(Some(self.parse(&answer)?)),
            None => Ok(None),
        }
    }

    /// The same, for a request that goes to each shard, until none of them is overloaded.
    pub async fn ask_shards(&self, method: Method, path: &str) -> Result<Option<Value>> {
        let mut backoff = Backoff::begin();
        while let Some(answer) = self.ask(method.clone(), path, None).await? {
            let Some(error) = overload::of_shards(&answer["_shards"]) else {
                return Ok(Some(answer));
            };
            backoff.wait(&self.http.remote, error).await?;
        }
        Ok(None)
    }

    /// The parser's message may hold a row, so it is not taken.
    pub fn parse<T: DeserializeOwned>(&self, answer: &[u8]) -> Result<T> {
        serde_json::from_slice(answer).map_err(|_| self.http.remote.garbled())
    }

    /// An error's reason may hold a row, so the fault's message has only its type.
    pub fn refusal(&self, status: u16, error: &Value) -> Fault {
        let kind = error["type"].as_str().unwrap_or("nothing more");
        let said = format!("says {kind} (HTTP {status})");
        match status {
            FORBIDDEN => self.http.remote.denied(said),
            NOT_FOUND => missing(),
            BAD_REQUEST | TOO_LARGE => {
                let fault = self.http.remote.fault(Remedy::Rejected, said);
                fault.with_server_text(reasons(error))
            }
            _ => self.http.remote.fault(Remedy::Retry, said),
        }
    }

    pub async fn exists(&self, name: &str) -> Result<bool> {
        let found = self.send(Method::HEAD, &path(name), String::new()).await?;
        Ok(found.is_some())
    }

    /// What a `GET` says of each index, by its name. `None` if there is no such index.
    pub async fn indices(&self, path: &str) -> Result<Option<Map<String, Value>>> {
        match self.ask(Method::GET, path, None).await? {
            Some(Value::Object(indices)) => Ok(Some(indices)),
            Some(_) => Err(self.http.remote.garbled()),
            None => Ok(None),
        }
    }

    /// The mapping of each field. `None` if there is no such index.
    pub async fn fields(&self, place: &str) -> Result<Option<Value>> {
        let request = format!("{}/_mapping", path(place));
        let Some(indices) = self.indices(&request).await? else {
            return Ok(None);
        };
        match indices.values().next() {
            Some(index) if index["mappings"].is_object() => {
                Ok(Some(index["mappings"]["properties"].clone()))
            }
            _ => Err(self.http.remote.garbled()),
        }
    }

    /// The name itself, unless the job has made that an alias of an index of its own.
    pub async fn index_behind(&self, place: &str) -> Result<String> {
        let indices = self.indices(&format!("{}/_alias", path(place))).await?;
        let prefix = names::own_index_prefix(place);
        let own = indices
            .unwrap_or_default()
            .into_iter()
            .find(|(name, _)| name.starts_with(&prefix));
        Ok(own.map_or_else(|| place.to_owned(), |(name, _)| name))
    }

    pub async fn flaw(&self, place: &str) -> Result<Option<&'static str>> {
        let request = format!("{}?{}", path(place), flaw::FILTER);
        let indices = self.indices(&request).await?;
        Ok(indices.and_then(|indices| flaw::find(place, &indices)))
    }

    /// Lets searches see all that has been written. Returns false if there is no such index.
    pub async fn refresh(&self, place: &str) -> Result<bool> {
        let request = format!("{}/_refresh", path(place));
        let Some(answer) = self.ask_shards(Method::POST, &request).await? else {
            return Ok(false);
        };
        if answer["_shards"]["failed"] != 0 {
            return Err(self.partial());
        }
        Ok(true)
    }

    /// A shard that no node holds need not count as failed.
    pub fn require_all(&self, shards: &Value) -> Result<()> {
        if shards["failed"] != 0 || shards["successful"] != shards["total"] {
            return Err(self.partial());
        }
        Ok(())
    }

    pub fn partial(&self) -> Fault {
        let message = "could not read every shard of an index";
        self.http.remote.fault(Remedy::Retry, message)
    }
}
