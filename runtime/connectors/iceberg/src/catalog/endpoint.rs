//! One exchange with a catalog, or with its token endpoint.

use std::time::Duration;

use reqwest::RequestBuilder;
use serde_json::Value;
use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result},
    secrets::Secrets,
};
use tailrace_crds::{
    iceberg::IcebergCatalog,
    message::line,
    spec::{Tls, TlsMode},
};
use tailrace_net::{Remote, http::Http};
use tokio::time::timeout;
use url::Url;

/// The catalog's place in the spec.
pub const FIELD: &str = "spec.sink.iceberg.catalog";

const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const MOST_ANSWER_BYTES: usize = 128 << 20;
const MOST_QUOTED_BYTES: usize = 300;

/// One origin. No redirect is followed, so no secret goes to another.
pub struct Endpoint {
    pub http: Http,
    pub url: Url,
}

impl Endpoint {
    /// `name` is the field, within the catalog's, that gave the URL.
    pub fn new(name: &str, url: &str, spec: &IcebergCatalog, secrets: &Secrets) -> Result<Self> {
        let invalid =
            |why: &str| Fault::edit(Reason::InvalidSpec, format!("{FIELD}.{name}: {why}"));
        let not_http = || invalid("it is not an http:// or https:// URL");
        let url = Url::parse(url).map_err(|_| not_http())?;
        let mut tls: Tls = spec.tls.clone().unwrap_or_default();
        match url.scheme() {
            "http" => tls.mode = TlsMode::Disable,
            "https" if tls.mode == TlsMode::Disable => tls.mode = TlsMode::VerifyFull,
            "https" => {}
            _ => return Err(not_http()),
        }
        let host = url
            .host_str()
            .ok_or_else(not_http)?
            .trim_matches(['[', ']']);
        let port = url.port_or_known_default().ok_or_else(not_http)?;
        let http = Http::new(Remote::new(FIELD, host, port, &tls, secrets), None, None)?;
        Ok(Self { http, url })
    }

    /// Sends the request once. Every status is the caller's to judge.
    pub async fn exchange(&self, request: RequestBuilder) -> Result<(u16, Vec<u8>)> {
        let exchange = async {
            let mut response = request
                .send()
                .await
                .map_err(|error| self.http.broken(error))?;
            let mut body = Vec::new();
            while let Some(chunk) = self.http.chunk(&mut response).await? {
                if body.len() + chunk.len() > MOST_ANSWER_BYTES {
                    return Err(self.http.remote.unsupported(format_args!(
                        "answers with over {} MiB; check {FIELD}.uri, or expire the table's snapshots",
                        MOST_ANSWER_BYTES >> 20
                    )));
                }
                body.extend_from_slice(&chunk);
            }
            Ok::<_, Fault>((response.status().as_u16(), body))
        };
        match timeout(ANSWER_WITHIN, exchange).await {
            Ok(answer) => answer,
            Err(_) => Err(self.http.remote.silent_for(ANSWER_WITHIN)),
        }
    }
}

/// Whether a request with this status may pass if it is sent later.
pub fn is_passing(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}

/// What a catalog answered.
pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
    /// The catalog's type and message for an error. Empty if it gave none.
    kind: String,
    message: String,
}

impl Answer {
    /// `token` is the request's, which an error may repeat.
    pub fn new(status: u16, body: Vec<u8>, token: Option<&str>) -> Self {
        let mut json = Value::Null;
        if status >= 400 {
            json = serde_json::from_slice(&body).unwrap_or_default();
        }
        let said = |field: &str| {
            let mut text = json["error"][field].as_str().unwrap_or_default().to_owned();
            if let Some(token) = token {
                text = text.replace(token, "[token]");
            }
            line(&text.replace(char::is_control, " "), MOST_QUOTED_BYTES)
        };
        Self {
            status,
            body,
            kind: said("type"),
            message: said("message"),
        }
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The catalog itself lacks the table or its namespace. A proxy's 404 shows no such thing.
    pub fn is_absent(&self) -> bool {
        self.status == 404
            && !self.kind.is_empty()
            && !self.kind.to_lowercase().contains("warehouse")
    }

    /// The body, if the catalog did what was asked. `deed` is such as "load shop.orders".
    pub fn success(self, deed: &str) -> Result<Vec<u8>> {
        if self.is_success() {
            return Ok(self.body);
        }
        Err(self.fault(deed))
    }

    pub fn fault(&self, deed: &str) -> Fault {
        let mut said = format!("HTTP {}", self.status);
        if !self.kind.is_empty() {
            said = format!("{said}, {}", self.kind);
        }
        if is_passing(self.status) {
            // Its message is that of any exception, and may hold the catalog's own secrets.
            let message = format!(
                "the catalog failed to {deed} ({said}); if that lasts, see the log of the server in \
                 {FIELD}"
            );
            return Fault::retry(Reason::SinkError, message);
        }
        let is_unauthenticated = matches!(self.status, 401 | 419);
        if !self.message.is_empty() && !is_unauthenticated {
            said = format!("{said}: {}", self.message);
        }
        let (reason, remedy) = match self.status {
            401 | 419 => (
                Reason::AccessDenied,
                "authentication failed, so check the token or oauth in",
            ),
            403 => (Reason::AccessDenied, "grant that to the account in"),
            300..=399 => (
                Reason::SinkMisconfigured,
                "redirects are not followed, so give the final uri in",
            ),
            404 => (
                Reason::SinkMisconfigured,
                "check the uri and the warehouse in",
            ),
            _ => (Reason::SinkError, "mend what it names, or check"),
        };
        let message = format!("the catalog refused to {deed} ({said}); {remedy} {FIELD}");
        Fault::new(Remedy::Intervene, reason, message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn answer(status: u16, kind: &str, message: &str) -> Answer {
        let body = json!({"error": {"type": kind, "message": message}});
        Answer::new(status, body.to_string().into_bytes(), Some("canary"))
    }

    #[test]
    fn a_refusal_is_quoted_briefly_with_no_token_or_control() {
        let message = format!("no\u{1b}\nrole for canary {}", "x".repeat(9000));
        let fault = answer(403, "ForbiddenException", &message).fault("load s.t");
        assert_eq!(
            (fault.remedy, fault.reason),
            (Remedy::Intervene, Reason::AccessDenied)
        );
        assert!(
            fault
                .message
                .contains("ForbiddenException: no  role for [token]"),
            "{fault}"
        );
        assert!(fault.message.len() < 600, "{fault}");
    }

    #[test]
    fn a_failure_may_pass_and_is_not_quoted() {
        for status in [408, 429, 500, 503] {
            let fault = answer(status, "Failed", "password").fault("load s.t");
            assert_eq!(fault.remedy, Remedy::Retry);
            assert!(!fault.message.contains("password"), "{fault}");
        }
    }

    #[test]
    fn only_the_catalog_can_say_that_a_table_is_absent() {
        assert!(answer(404, "NoSuchTableException", "").is_absent());
        assert!(!answer(404, "NoSuchWarehouseException", "").is_absent());
        assert!(!Answer::new(404, b"<html>".to_vec(), None).is_absent());
    }
}
