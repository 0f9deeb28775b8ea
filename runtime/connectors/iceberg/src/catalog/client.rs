//! A REST catalog's configuration, and requests to it under the spec's account.

use std::sync::Arc;

use reqwest::{
    Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde_json::Value;
use tailrace_core::{fault::Result, secrets::Secrets};
use tailrace_crds::iceberg::IcebergCatalog;
use tailrace_net::http::escape;
use tokio::sync::Mutex;

use super::{
    endpoint::{Answer, Endpoint},
    token::Tokens,
};
use crate::storage::Properties;

/// The catalog, as it described itself.
struct Session {
    endpoint: Endpoint,
    /// The path that ends in the catalog's prefix.
    root: String,
    config: Properties,
}

/// Sends requests to the spec's catalog.
pub struct Client {
    spec: IcebergCatalog,
    secrets: Secrets,
    /// The catalog is to vend credentials, since the spec has none.
    pub wants_credentials: bool,
    tokens: Tokens,
    session: Mutex<Option<Arc<Session>>>,
}

/// The settings in a JSON object. They should be strings, but not every catalog's are.
pub fn properties(object: &Value) -> Properties {
    let mut properties = Properties::new();
    for (name, value) in object.as_object().into_iter().flatten() {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            _ => continue,
        };
        properties.insert(name.clone(), text);
    }
    properties
}

/// A catalog gives its prefix as it goes in a path, and it may have several parts.
fn root(base: &str, config: &Properties) -> String {
    let prefix = config
        .get("prefix")
        .map_or("", |prefix| prefix.trim_matches('/'));
    if prefix.is_empty() {
        return format!("{base}/v1");
    }
    format!(
        "{base}/v1/{}",
        prefix.replace('?', "%3F").replace('#', "%23")
    )
}

impl Client {
    pub fn new(spec: &IcebergCatalog, secrets: &Secrets, wants_credentials: bool) -> Self {
        Self {
            spec: spec.clone(),
            secrets: secrets.clone(),
            wants_credentials,
            tokens: Tokens::default(),
            session: Mutex::default(),
        }
    }

    /// The settings that the catalog gives for all its tables.
    pub async fn config(&self) -> Result<Properties> {
        Ok(self.session().await?.config.clone())
    }

    pub async fn get(&self, path: &str) -> Result<Answer> {
        self.call(path, None).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Answer> {
        self.call(path, Some(body)).await
    }

    async fn call(&self, path: &str, body: Option<&Value>) -> Result<Answer> {
        let session = self.session().await?;
        let path = format!("{}/{path}", session.root);
        let answer = self.send(&session.endpoint, &path, body).await;
        if answer.is_err() {
            // The next request reads the certificates again, which may have been rotated.
            *self.session.lock().await = None;
        }
        answer
    }

    async fn session(&self) -> Result<Arc<Session>> {
        let known = self.session.lock().await.clone();
        if let Some(session) = known {
            return Ok(session);
        }
        let session = Arc::new(self.configure().await?);
        *self.session.lock().await = Some(Arc::clone(&session));
        Ok(session)
    }

    /// A `uri` among the catalog's overrides is ignored: the token goes only where the spec says.
    async fn configure(&self) -> Result<Session> {
        let endpoint = Endpoint::new("uri", &self.spec.uri, &self.spec, &self.secrets)?;
        let base = endpoint.url.path().trim_end_matches('/').to_owned();
        let mut path = format!("{base}/v1/config");
        if let Some(warehouse) = &self.spec.warehouse {
            path = format!("{path}?warehouse={}", escape(warehouse));
        }
        let answer = self.send(&endpoint, &path, None).await?;
        let body = answer.success("give its configuration")?;
        let Ok(json @ Value::Object(_)) = serde_json::from_slice::<Value>(&body) else {
            return Err(endpoint.http.remote.garbled());
        };
        let mut config = properties(&json["defaults"]);
        config.extend(properties(&json["overrides"]));
        Ok(Session {
            endpoint,
            root: root(&base, &config),
            config,
        })
    }

    /// A request is sent again only if its token was refused, and so it had no effect.
    async fn send(&self, endpoint: &Endpoint, path: &str, body: Option<&Value>) -> Result<Answer> {
        let mut may_renew = self.spec.oauth.is_some();
        loop {
            let mut request = match body {
                Some(body) => endpoint
                    .http
                    .request(Method::POST, path)
                    .header(CONTENT_TYPE, "application/json")
                    .body(body.to_string()),
                None => endpoint.http.request(Method::GET, path),
            };
            request = request.header(ACCEPT, "application/json");
            if self.wants_credentials {
                request = request.header("X-Iceberg-Access-Delegation", "vended-credentials");
            }
            let token = self.tokens.get(&self.spec, &self.secrets).await?;
            if let Some(token) = &token {
                request = request.bearer_auth(token);
            }
            let (status, body) = endpoint.exchange(request).await?;
            if may_renew
                && matches!(status, 401 | 419)
                && let Some(token) = &token
            {
                self.tokens.forget(token).await;
                may_renew = false;
                continue;
            }
            return Ok(Answer::new(status, body, token.as_deref()));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_prefix_goes_into_the_path_as_it_is_given() {
        for (prefix, expected) in [
            (json!(null), "/api/v1"),
            (json!(""), "/api/v1"),
            (json!(7), "/api/v1/7"),
            (json!("catalogs/a%7Cb/"), "/api/v1/catalogs/a%7Cb"),
            (json!("a?b#c"), "/api/v1/a%3Fb%23c"),
        ] {
            assert_eq!(
                root("/api", &properties(&json!({"prefix": prefix}))),
                expected
            );
        }
    }
}
