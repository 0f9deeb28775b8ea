//! What the object store's errors mean for a job, and how long it may take to answer.

use std::time::Duration;

use object_store::Error;
use tailrace_core::{
    fault::{Fault, Reason},
    objects::error_code,
};

/// S3's client gives up sooner on each request. This also bounds a folder whose mount hangs, and a
/// listing of many pages.
const ANSWER_WITHIN: Duration = Duration::from_secs(120);

pub async fn in_time<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    match tokio::time::timeout(ANSWER_WITHIN, request).await {
        Ok(answer) => answer,
        Err(_) => Err(Error::Generic {
            store: "checkpoint",
            source: format!("no answer in {ANSWER_WITHIN:?}").into(),
        }),
    }
}

/// `url` is the store's.
pub fn classify(error: &Error, url: &str) -> Fault {
    let mut causes = vec![error.to_string()];
    let mut source = std::error::Error::source(error);
    while let Some(cause) = source {
        causes.push(cause.to_string());
        source = cause.source();
    }
    // S3 answers with a page of XML that can repeat the access key's id; its code says enough.
    let code = causes.iter().find_map(|text| error_code(text));
    let cause = code
        .or(causes.last().map(String::as_str))
        .unwrap_or_default();
    if code == Some("NoSuchBucket") {
        let message = format!(
            "the bucket of {url} does not exist; create it, or correct spec.checkpoint.url"
        );
        return Fault::intervene(Reason::StoreRefused, message);
    }
    if matches!(
        error,
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. }
    ) || matches!(
        code,
        Some("AccessDenied" | "InvalidAccessKeyId" | "SignatureDoesNotMatch")
    ) {
        let message = format!(
            "the checkpoint store {url} refused access ({cause}); check the keys in \
             spec.checkpoint.s3, and that they may list, get, put and delete there"
        );
        return Fault::intervene(Reason::StoreRefused, message);
    }
    let message = format!(
        "cannot use the checkpoint store {url}: {cause}; check spec.checkpoint and that the store \
         is up"
    );
    Fault::retry(Reason::StoreUnreachable, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_with_no_answer_is_given_up_and_may_be_retried() {
        let error = in_time::<()>(std::future::pending()).await.unwrap_err();
        let fault = classify(&error, "file:///state");
        assert_eq!(fault.reason, Reason::StoreUnreachable);
        assert!(fault.message.contains("no answer in 120s"), "{fault}");
    }
}
