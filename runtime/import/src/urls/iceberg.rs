//! An Iceberg sink's URL: `iceberg+`, and then that of a folder, a bucket or a REST catalog.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use url::{Position, Url, form_urlencoded};

use crate::iceberg::{Bucket, Catalog, Iceberg};

const FORMS: &str = "must be iceberg+file:///folder, iceberg+s3://[key:secret@]bucket/prefix or \
                     iceberg+https://[client:secret@]catalog, with a /, ? or # in a secret written \
                     %2F, %3F or %23";
const PARAMETERS: &str = "has a parameter that does not apply. A bucket takes endpoint and region. \
                          A catalog takes warehouse, sslrootcert, and either token or, with a \
                          client, scope and token_uri";

/// Also gives the file of the authority that the catalog is checked against, if the URL names one.
/// No error repeats any part of the URL.
pub fn read(text: &str) -> Result<(Iceberg, Option<String>), &'static str> {
    let inner = text.strip_prefix("iceberg+").ok_or(FORMS)?;
    let url = Url::parse(inner).map_err(|_| FORMS)?;
    // A secret with a bare / in it would pass for the host and the path.
    let has_late_at = url.scheme() != "file" && url[Position::BeforePath..].contains('@');
    if has_late_at || url.fragment().is_some() {
        return Err(FORMS);
    }
    let account = match (url.username(), url.password()) {
        ("", None) => None,
        ("", Some(_)) | (_, None) => return Err(FORMS),
        (id, Some(secret)) => Some((decode(id), decode(secret))),
    };
    let query = url.query().unwrap_or_default().replace('+', "%2B");
    let pairs = form_urlencoded::parse(query.as_bytes()).into_owned();
    let mut parameters: BTreeMap<String, String> = pairs.collect();
    let place = url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/');

    let mut sink = Iceberg::default();
    let mut authority = None;
    match url.scheme() {
        "file" => sink.warehouse = Some(format!("file://{place}")),
        "s3" => {
            sink.warehouse = Some(format!("s3://{}", decode(place)));
            sink.s3 = Some(Bucket {
                endpoint: parameters.remove("endpoint"),
                region: parameters.remove("region"),
                keys: account,
            });
        }
        scheme @ ("http" | "https") => {
            let mut catalog = Catalog {
                uri: format!("{scheme}://{place}"),
                warehouse: parameters.remove("warehouse"),
                client: account,
                ..Catalog::default()
            };
            if catalog.client.is_some() {
                catalog.scope = parameters.remove("scope");
                catalog.token_uri = parameters.remove("token_uri");
            } else {
                catalog.token = parameters.remove("token");
            }
            authority = parameters.remove("sslrootcert");
            sink.catalog = Some(catalog);
        }
        _ => return Err(FORMS),
    }
    if !parameters.is_empty() {
        return Err(PARAMETERS);
    }
    Ok((sink, authority))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
