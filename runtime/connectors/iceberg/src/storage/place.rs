//! What a location in a table's metadata names. It is literal: nothing in it is percent-encoded.

use object_store::path::Path;
use tailrace_core::fault::{Fault, Reason, Result};

/// A file or a folder.
#[derive(Debug, PartialEq)]
pub struct Place {
    /// `None` on the local file system.
    pub bucket: Option<String>,
    pub path: Path,
}

impl Place {
    /// Its faults quote no location, since one that is not understood may hold a key.
    pub fn parse(url: &str) -> Result<Self> {
        Self::split(url).ok_or_else(|| {
            let message = "a table's location is not an s3://bucket/path or file:///path with no \
                           empty, `.` or `..` part; set spec.sink.iceberg.warehouse to one, and \
                           make the table there";
            Fault::intervene(Reason::SinkUnsupported, message)
        })
    }

    fn split(url: &str) -> Option<Self> {
        let (bucket, path) = match url.split_once("://") {
            Some(("s3" | "s3a" | "s3n", rest)) => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                let is_named = bucket.starts_with(|c: char| c.is_ascii_alphanumeric());
                let is_plain = bucket
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
                if !is_named || !is_plain || key.starts_with('/') {
                    return None;
                }
                (Some(bucket.to_owned()), key)
            }
            Some(("file", path)) => (None, path),
            Some(_) => return None,
            None => (None, url.strip_prefix("file:").unwrap_or(url)),
        };
        if bucket.is_none() && !path.starts_with('/') {
            return None;
        }
        let path = Path::parse(path).ok()?;
        Some(Self { bucket, path })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_names_the_same_literal_path() {
        for (url, bucket) in [
            ("s3://lake/a b/é%20", Some("lake")),
            ("s3a://lake/a b/é%20/", Some("lake")),
            ("s3n://lake/a b/é%20", Some("lake")),
            ("file:///a b/é%20", None),
            ("file:/a b/é%20", None),
            ("/a b/é%20", None),
        ] {
            let place = Place::parse(url).unwrap();
            assert_eq!(place.bucket.as_deref(), bucket, "{url}");
            assert_eq!(place.path.to_string(), "a b/é%20", "{url}");
        }
    }

    #[test]
    fn a_location_that_could_lead_elsewhere_is_refused_and_not_quoted() {
        for url in [
            "s3://lake/canary/../b",
            "s3://lake//canary",
            "s3://key:canary@lake/a",
            "s3://../canary",
            "s3:///canary",
            "file://canary/a",
            "file:///canary/./a",
            "gs://lake/canary",
            "canary/a",
        ] {
            let fault = Place::parse(url).unwrap_err();
            assert!(!fault.message.contains("canary"), "{url}");
        }
    }
}
