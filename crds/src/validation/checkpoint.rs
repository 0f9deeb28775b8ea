//! The rules for `spec.checkpoint`.

use std::time::Duration;

use super::field::{check_duration, is_key_character, is_path, require};
use crate::{
    checkpoint::{Checkpoint, RETENTION_MESSAGE, Retention, S3},
    duration::GoDuration,
    invalid::Invalid,
    spec::CdcJob,
};

pub fn check(job: &CdcJob, in_cluster: bool) -> Result<(), Invalid> {
    match &job.spec.checkpoint {
        Some(checkpoint) => check_settings(checkpoint, in_cluster)?,
        None => require(
            !in_cluster,
            "spec.checkpoint",
            "is required in a cluster: give it an s3:// url",
        )?,
    }
    let id = job.checkpoint_id();
    require(
        is_path(&id) && id.len() <= 320,
        "spec.checkpoint.id",
        "must be names of letters, digits, '-', '_' and '.', joined by '/', at most 320 \
         characters in all",
    )
}

fn check_settings(checkpoint: &Checkpoint, in_cluster: bool) -> Result<(), Invalid> {
    check_duration("spec.checkpoint.interval", &checkpoint.interval)?;
    if let Some(retention) = &checkpoint.retention {
        check_retention(retention)?;
    }
    if checkpoint.url.starts_with("file:///") {
        require(
            !in_cluster,
            "spec.checkpoint.url",
            "a folder does not outlive its pod; use s3://bucket/prefix",
        )?;
        return require(
            checkpoint.s3.is_none(),
            "spec.checkpoint.s3",
            "has no meaning with a file:// url; remove it",
        );
    }
    require(
        bucket_of(&checkpoint.url).is_some(),
        "spec.checkpoint.url",
        "must be s3://bucket/prefix or file:///absolute/folder",
    )?;
    check_s3("spec.checkpoint.s3", checkpoint.s3.as_ref())
}

/// The bucket of `s3://bucket/prefix`, if the URL has that form.
pub fn bucket_of(url: &str) -> Option<&str> {
    let bucket = url.strip_prefix("s3://")?.split('/').next();
    bucket.filter(|name| !name.is_empty() && name.chars().all(is_key_character))
}

pub fn check_s3(field: &str, s3: Option<&S3>) -> Result<(), Invalid> {
    require(
        s3.is_some_and(|s3| s3.credentials.is_some() != s3.workload_identity.is_some()),
        field,
        "needs exactly one of credentials and `workloadIdentity: {}`",
    )?;
    let web = |url: &str| {
        (url.starts_with("http://") || url.starts_with("https://")) && !url.contains(['@', ' '])
    };
    require(
        s3.and_then(|s3| s3.endpoint.as_deref()).is_none_or(web),
        format!("{field}.endpoint"),
        "must be an http:// or https:// URL with no credentials in it",
    )
}

pub fn is_retention(period: &GoDuration) -> bool {
    let range = Duration::from_secs(1)..=Duration::from_secs(87_600 * 3600);
    period.get().is_some_and(|period| range.contains(&period))
}

fn check_retention(retention: &Retention) -> Result<(), Invalid> {
    for (name, period) in [
        ("savepoints", &retention.savepoints),
        ("skippedRows", &retention.skipped_rows),
        ("verifyResults", &retention.verify_results),
    ] {
        if let Some(period) = period {
            require(
                is_retention(period),
                format!("spec.checkpoint.retention.{name}"),
                RETENTION_MESSAGE,
            )?;
        }
    }
    Ok(())
}
