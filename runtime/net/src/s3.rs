//! The spec's `s3` block, as a client's settings.

use std::time::Duration;

use object_store::{
    BackoffConfig, ClientOptions, RetryConfig,
    aws::{AmazonS3Builder, AwsCredential},
};
use reqwest::Url;
use tailrace_core::{
    fault::{Fault, Reason, Result},
    secrets::Secrets,
};
use tailrace_crds::spec::{S3, S3Credentials, SecretValue};

use crate::http::header_secret;

/// `field` is the block's parent, such as `spec.checkpoint`, and `within` bounds each request.
///
/// With no keys the library asks the cloud's metadata service, so that takes `workloadIdentity`.
pub fn for_spec(
    field: &str,
    s3: &S3,
    secrets: &Secrets,
    within: Duration,
) -> Result<AmazonS3Builder> {
    let builder = match (&s3.credentials, &s3.workload_identity) {
        (Some(credentials), _) => {
            let keys = keys(field, credentials, secrets)?;
            AmazonS3Builder::new()
                .with_access_key_id(keys.key_id)
                .with_secret_access_key(keys.secret_key)
        }
        (None, Some(_)) => AmazonS3Builder::from_env(),
        (None, None) => {
            let message = format!("{field}.s3.credentials is missing");
            return Err(Fault::edit(Reason::InvalidSpec, message));
        }
    };
    let endpoint = s3.endpoint.as_deref();
    if let Some(endpoint) = endpoint
        && let Err(error) = Url::parse(endpoint)
    {
        let message = format!("{field}: cannot use {endpoint}: {error}");
        return Err(Fault::edit(Reason::InvalidSpec, message));
    }
    Ok(reaching(builder, endpoint, s3.region.as_deref(), within))
}

/// Says where the store is, and how long to try it. The builder must have its credentials.
pub fn reaching(
    mut builder: AmazonS3Builder,
    endpoint: Option<&str>,
    region: Option<&str>,
    within: Duration,
) -> AmazonS3Builder {
    if let Some(region) = region {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
    }
    // Short enough to fit in a pod's grace period; the supervisor does the patient retrying.
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(100),
        max_backoff: Duration::from_secs(1),
        base: 2.0,
    };
    let retry = RetryConfig {
        backoff,
        max_retries: 4,
        retry_timeout: Duration::from_secs(8),
    };
    let options = ClientOptions::new()
        .with_allow_http(endpoint.is_some_and(|url| url.starts_with("http://")))
        .with_connect_timeout(Duration::from_secs(3))
        .with_timeout(within);
    builder.with_client_options(options).with_retry(retry)
}

/// Reads the keys as they are now.
pub fn keys(field: &str, credentials: &S3Credentials, secrets: &Secrets) -> Result<AwsCredential> {
    let read = |name: &str, value: &SecretValue| -> Result<String> {
        let field = format!("{field}.s3.credentials.{name}");
        header_secret(&field, value, secrets)
    };
    Ok(AwsCredential {
        key_id: read("accessKeyId", &credentials.access_key_id)?,
        secret_key: read("secretAccessKey", &credentials.secret_access_key)?,
        token: None,
    })
}
