//! A server's HTTP interface.

use std::{error::Error as _, time::Duration};

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, redirect};
use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result},
    secrets::Secrets,
};
use tailrace_crds::spec::{SecretValue, TlsMode};
use tokio::time::timeout;

use crate::remote::{ANSWER_WITHIN, CONNECT_WITHIN, Remote};

/// Shorter than a server keeps an idle connection.
const IDLE_LIFE: Duration = Duration::from_secs(2);

/// Sends requests to one server, with the spec's TLS and account.
pub struct Http {
    pub remote: Remote,
    client: Client,
    base: String,
    account: Option<Account>,
}

struct Account {
    user: String,
    password: Option<String>,
}

/// Bytes as one segment of a path, or one value of a query.
pub fn escape(bytes: impl AsRef<[u8]>) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    percent_encode(bytes.as_ref(), RESERVED).to_string()
}

/// Whether a key or a token can go into a header as it is.
pub fn is_plain(key: &str) -> bool {
    !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Reads a key or a token, less the white space around it.
pub fn header_secret(field: &str, value: &SecretValue, secrets: &Secrets) -> Result<String> {
    let bytes = secrets.read(field, value)?;
    let key = String::from_utf8_lossy(&bytes).trim().to_owned();
    if !is_plain(&key) {
        let message = format!("{field}: the key is empty or not plain ASCII");
        return Err(Fault::edit(Reason::InvalidSpec, message));
    }
    Ok(key)
}

impl Http {
    pub fn new(
        remote: Remote,
        user: Option<&String>,
        password: Option<&SecretValue>,
    ) -> Result<Self> {
        let client = Client::builder()
            .tls_backend_preconfigured(remote.tls()?)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .pool_idle_timeout(IDLE_LIFE)
            .connect_timeout(CONNECT_WITHIN)
            .build()
            .map_err(Fault::internal)?;
        let scheme = if remote.tls.mode == TlsMode::Disable {
            "http"
        } else {
            "https"
        };
        let host = if remote.host.contains(':') {
            format!("[{}]", remote.host)
        } else {
            remote.host.clone()
        };
        let password = remote.password("password", password)?;
        let mut account = None;
        if user.is_some() || password.is_some() {
            let user = user.map_or("default", String::as_str).to_owned();
            account = Some(Account { user, password });
        }
        Ok(Self {
            base: format!("{scheme}://{host}:{}", remote.port),
            remote,
            client,
            account,
        })
    }

    /// Names in `path` must have been escaped.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.base));
        match &self.account {
            Some(account) => request.basic_auth(&account.user, account.password.as_ref()),
            None => request,
        }
    }

    /// Its URL may hold a row's key, so that is left out.
    pub fn broken(&self, error: reqwest::Error) -> Fault {
        let error = error.without_url();
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
        self.remote
            .unreachable(cause.map_or(error.to_string(), ToString::to_string))
    }

    /// Fails for what means the same from every server; any other status is the caller's to judge.
    /// It has no deadline, so the caller must bound its wait.
    pub async fn open(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| self.broken(error))?;
        let status = response.status();
        match status {
            StatusCode::UNAUTHORIZED => Err(self.remote.denied("says that authentication failed")),
            StatusCode::BAD_GATEWAY
            | StatusCode::SERVICE_UNAVAILABLE
            | StatusCode::GATEWAY_TIMEOUT => {
                let message = format!("is busy or starting (HTTP {})", status.as_u16());
                Err(self.remote.fault(Remedy::Retry, message))
            }
            _ => Ok(response),
        }
    }

    /// The next part of a body that the server has ready, or `None` at its end.
    pub async fn chunk(&self, response: &mut Response) -> Result<Option<Bytes>> {
        match timeout(ANSWER_WITHIN, response.chunk()).await {
            Ok(chunk) => chunk.map_err(|error| self.broken(error)),
            Err(_) => Err(self.remote.silent_for(ANSWER_WITHIN)),
        }
    }

    /// The status and the body, within a time that suits any one batch of rows.
    pub async fn send(&self, request: RequestBuilder) -> Result<(u16, Bytes)> {
        let answer = self.send_within(request, ANSWER_WITHIN).await?;
        answer.ok_or_else(|| self.remote.silent_for(ANSWER_WITHIN))
    }

    /// The status and the body, or `None` once the time is up.
    pub async fn send_within(
        &self,
        request: RequestBuilder,
        limit: Duration,
    ) -> Result<Option<(u16, Bytes)>> {
        let exchange = async {
            let response = self.open(request).await?;
            let status = response.status().as_u16();
            let body = response.bytes().await.map_err(|error| self.broken(error))?;
            Ok::<_, Fault>((status, body))
        };
        timeout(limit, exchange).await.ok().transpose()
    }
}
