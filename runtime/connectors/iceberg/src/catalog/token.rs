//! The bearer token for a catalog: the spec's own, or one from OAuth's client credentials grant.

use std::time::Duration;

use reqwest::{Method, header::CONTENT_TYPE};
use serde_json::Value;
use tailrace_core::{
    fault::{Fault, Reason, Result},
    secrets::Secrets,
};
use tailrace_crds::iceberg::{IcebergCatalog, OAuth};
use tailrace_net::http::{header_secret, is_plain};
use tokio::{sync::Mutex, time::Instant};
use url::{Position, form_urlencoded};

use super::endpoint::{Endpoint, FIELD, is_passing};

/// Also the life of a token that comes with none.
const MOST_LIFE_SECONDS: u64 = 3600;

/// The errors of RFC 6749. Nothing else in the endpoint's answer is quoted.
const ERRORS: [&str; 6] = [
    "invalid_client",
    "invalid_grant",
    "invalid_request",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
];

struct Issued {
    token: String,
    renew_at: Instant,
}

/// Keeps the token that was last issued.
#[derive(Default)]
pub struct Tokens {
    issued: Mutex<Option<Issued>>,
}

impl Tokens {
    /// `None` if the spec has no account.
    pub async fn get(&self, spec: &IcebergCatalog, secrets: &Secrets) -> Result<Option<String>> {
        if let Some(token) = &spec.token {
            return header_secret(&format!("{FIELD}.token"), token, secrets).map(Some);
        }
        let Some(oauth) = &spec.oauth else {
            return Ok(None);
        };
        let mut issued = self.issued.lock().await;
        if let Some(issued) = issued.as_ref()
            && Instant::now() < issued.renew_at
        {
            return Ok(Some(issued.token.clone()));
        }
        let asked_at = Instant::now();
        let (token, usable_for) = request(spec, oauth, secrets).await?;
        *issued = Some(Issued {
            token: token.clone(),
            renew_at: asked_at + usable_for,
        });
        Ok(Some(token))
    }

    /// The catalog has refused this token. Another request may have replaced it already.
    pub async fn forget(&self, refused: &str) {
        let mut issued = self.issued.lock().await;
        if issued
            .as_ref()
            .is_some_and(|issued| issued.token == refused)
        {
            *issued = None;
        }
    }
}

fn form(oauth: &OAuth, secrets: &Secrets) -> Result<String> {
    let secret = secrets.read(&format!("{FIELD}.oauth.clientSecret"), &oauth.client_secret)?;
    Ok(form_urlencoded::Serializer::new(String::new())
        .append_pair("grant_type", "client_credentials")
        .append_pair("client_id", &oauth.client_id)
        .append_pair("client_secret", String::from_utf8_lossy(&secret).trim())
        .append_pair("scope", oauth.scope.as_deref().unwrap_or("catalog"))
        .finish())
}

async fn request(
    spec: &IcebergCatalog,
    oauth: &OAuth,
    secrets: &Secrets,
) -> Result<(String, Duration)> {
    let own = format!("{}/v1/oauth/tokens", spec.uri.trim_end_matches('/'));
    let url = oauth.token_uri.as_deref().unwrap_or(&own);
    let endpoint = Endpoint::new("oauth.tokenUri", url, spec, secrets)?;
    let request = endpoint
        .http
        .request(
            Method::POST,
            &endpoint.url[Position::BeforePath..Position::AfterQuery],
        )
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .body(form(oauth, secrets)?);
    let (status, body) = endpoint.exchange(request).await?;
    read(status, &body)
}

/// The token, and for how long to use it: three quarters of its life.
fn read(status: u16, body: &[u8]) -> Result<(String, Duration)> {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    if status == 200
        && let Some(token) = json["access_token"].as_str()
        && is_plain(token)
    {
        let seconds = json["expires_in"].as_u64().unwrap_or(MOST_LIFE_SECONDS);
        let life = Duration::from_secs(seconds.min(MOST_LIFE_SECONDS));
        return Ok((token.to_owned(), life * 3 / 4));
    }
    let said = match json["error"].as_str() {
        Some(error) if ERRORS.contains(&error) => format!("HTTP {status}, {error}"),
        _ => format!("HTTP {status}"),
    };
    if is_passing(status) {
        let message = format!("the token endpoint of {FIELD}.oauth failed ({said})");
        return Err(Fault::retry(Reason::SinkError, message));
    }
    let message = format!(
        "the catalog's token endpoint refused to give a token ({said}); check the clientId, \
         clientSecret, scope and tokenUri in {FIELD}.oauth"
    );
    Err(Fault::intervene(Reason::AccessDenied, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_before_it_expires() {
        let issued = read(200, br#"{"access_token": "t", "expires_in": 40}"#).unwrap();
        assert_eq!(issued, ("t".to_owned(), Duration::from_secs(30)));
        let (_, usable_for) = read(200, br#"{"access_token": "t"}"#).unwrap();
        assert_eq!(usable_for, Duration::from_secs(2700));
    }

    #[test]
    fn a_refusal_quotes_only_a_standard_error() {
        let body = br#"{"error": "invalid_client", "error_description": "canary"}"#;
        let fault = read(401, body).unwrap_err();
        assert!(fault.needs_person() && fault.message.contains("(HTTP 401, invalid_client)"));
        let fault = read(503, br#"{"error": "canary"}"#).unwrap_err();
        assert!(!fault.needs_person() && !fault.message.contains("canary"));
        assert!(read(200, br#"{"access_token": "a\nb"}"#).is_err());
    }
}
