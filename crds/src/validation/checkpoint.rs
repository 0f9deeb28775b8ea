//! The rules for `spec.checkpoint`.

use std::time::Duration;

use super::field::{check_duration, is_key_character, is_path, require};
use crate::{
    checkpoint::{Checkpoint, RETENTION_MESSAGE, Retention},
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
    let bucket = checkpoint
        .url
        .strip_prefix("s3://")
        .and_then(|rest| rest.split('/').next())
        .unwrap_or_default();
    let named = !bucket.is_empty() && bucket.chars().all(is_key_character);
    require(
        named,
        "spec.checkpoint.url",
        "must be s3://bucket/prefix or file:///absolute/folder",
    )?;
    let s3 = checkpoint.s3.as_ref();
    require(
        s3.is_some_and(|s3| s3.credentials.is_some() != s3.workload_identity.is_some()),
        "spec.checkpoint.s3",
        "needs exactly one of credentials and `workloadIdentity: {}`",
    )?;
    let web = |url: &str| {
        (url.starts_with("http://") || url.starts_with("https://")) && !url.contains(['@', ' '])
    };
    require(
        s3.and_then(|s3| s3.endpoint.as_deref()).is_none_or(web),
        "spec.checkpoint.s3.endpoint",
        "must be an http:// or https:// URL with no credentials in it",
    )
}

fn check_retention(retention: &Retention) -> Result<(), Invalid> {
    let range = Duration::from_secs(1)..=Duration::from_secs(87_600 * 3600);
    for (name, period) in [
        ("savepoints", &retention.savepoints),
        ("skippedRows", &retention.skipped_rows),
        ("verifyResults", &retention.verify_results),
    ] {
        if let Some(period) = period {
            require(
                period.get().is_some_and(|period| range.contains(&period)),
                format!("spec.checkpoint.retention.{name}"),
                RETENTION_MESSAGE,
            )?;
        }
    }
    Ok(())
}
