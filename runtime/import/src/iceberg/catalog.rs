//! Iceberg's catalog properties, and Hadoop's settings for S3.

use tailrace_core::fault::Result;
use url::Url;

use super::sink::{Bucket, Catalog, Iceberg};
use crate::{
    known::{
        Rule,
        Rule::{Harmless, Only},
    },
    options::Options,
    report::Notes,
};

const KIND: &str = "type|catalog-type|catalog-impl";
const S3_FIELD: &str = "spec.sink.iceberg.s3";

#[derive(Clone, Copy)]
enum Kind {
    Hadoop,
    Rest,
}

const KINDS: [(&str, Kind); 4] = [
    ("hadoop", Kind::Hadoop),
    ("rest", Kind::Rest),
    ("org.apache.iceberg.hadoop.HadoopCatalog", Kind::Hadoop),
    ("org.apache.iceberg.rest.RESTCatalog", Kind::Rest),
];

const CATALOG: &[Rule] = &[
    Harmless(
        "cache-enabled cache.expiration-interval-ms clients property-version \
         token-refresh-enabled s3.path-style-access http-client.type",
    ),
    Only(
        "io-impl",
        &[
            "org.apache.iceberg.aws.s3.S3FileIO",
            "org.apache.iceberg.hadoop.HadoopFileIO",
            "org.apache.iceberg.io.ResolvingFileIO",
        ],
        "the tables must be on S3 or in a folder",
    ),
    Only(
        "header.X-Iceberg-Access-Delegation",
        &["vended-credentials"],
        "remove it, and give the bucket's keys",
    ),
    Only(
        "rest.auth.type",
        &["oauth2", "none"],
        "log in with a token or a credential",
    ),
    Only(
        "rest.sigv4-enabled",
        &["false"],
        "log in with a token or a credential",
    ),
];

const HADOOP: &[Rule] = &[
    Harmless(
        "fs.s3a.impl fs.s3a.path.style.access fs.s3a.connection.maximum \
         fs.s3a.connection.timeout fs.s3a.fast.upload",
    ),
    Only(
        "fs.s3a.aws.credentials.provider",
        &["org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"],
        "remove it; with no keys the job uses the identity of its pod or machine",
    ),
];

/// Judges every option of both blocks.
pub fn read_catalog(
    mut catalog: Options,
    mut hadoop: Options,
    notes: &mut Notes,
) -> Result<Iceberg> {
    if !catalog.has(KIND) {
        let why = "is missing, which means Hive; only hadoop and rest catalogs can be imported";
        return Err(catalog.fault(KIND, why));
    }
    let kind = catalog.required_choice(KIND, &KINDS)?;
    let bucket = read_bucket(&mut catalog, &mut hadoop)?;
    let file_system = hadoop.text("fs.defaultFS")?;
    let mut sink = Iceberg::default();
    match kind {
        Kind::Hadoop => {
            let warehouse = read_warehouse(&mut catalog, file_system)?;
            if warehouse.starts_with("s3://") {
                sink.s3 = Some(bucket);
            } else {
                let advice = "is a folder of the machine that runs the job; a cluster needs s3://";
                notes.add("spec.sink.iceberg.warehouse", advice);
            }
            sink.warehouse = Some(warehouse);
        }
        Kind::Rest => {
            sink.catalog = Some(read_rest(&mut catalog)?);
            if bucket == Bucket::default() {
                notes.add(S3_FIELD, "add it, unless the catalog vends credentials");
            } else {
                sink.s3 = Some(bucket);
            }
        }
    }
    if sink.s3.as_ref().is_some_and(|s3| s3.keys.is_none()) {
        let advice = "has workloadIdentity, as the file has no keys; give credentials if the pod \
                      or the machine has no identity";
        notes.add(S3_FIELD, advice);
    }
    catalog.finish(CATALOG, notes)?;
    hadoop.finish(HADOOP, notes)?;
    Ok(sink)
}

/// A Hadoop catalog lays its tables out as a job with no catalog does.
fn read_warehouse(catalog: &mut Options, file_system: Option<String>) -> Result<String> {
    let mut place = catalog.required("warehouse")?.trim().to_owned();
    if place.starts_with('/') {
        let root = file_system.as_deref().unwrap_or("file:");
        place = format!("{}{place}", root.trim_end_matches('/'));
    }
    let (scheme, rest) = place.split_once(':').unwrap_or_default();
    let warehouse = match scheme {
        "s3" | "s3a" | "s3n" => Some(format!("s3:{}", rest.trim_end_matches('/'))),
        "file" => {
            let path = rest.strip_prefix("//").unwrap_or(rest);
            Url::from_file_path(path).ok().map(String::from)
        }
        _ => None,
    };
    let why = "has no equivalent with this value; use s3://bucket/prefix or an absolute folder";
    warehouse.ok_or_else(|| catalog.fault("warehouse", why))
}

fn read_rest(options: &mut Options) -> Result<Catalog> {
    let mut catalog = Catalog {
        uri: options.required("uri")?.trim().trim_end_matches('/').into(),
        // The client only passes it on, and the catalog chooses each table's place.
        warehouse: options.text("warehouse")?,
        token: options.text("token")?,
        token_uri: options.text("oauth2-server-uri")?,
        scope: options.text("scope")?,
        client: None,
    };
    let Some(credential) = options.text("credential")? else {
        return Ok(catalog);
    };
    if catalog.token.is_some() {
        return Err(options.fault("token", "stands beside credential; keep one of the two"));
    }
    let Some((id, secret)) = credential.split_once(':') else {
        return Err(options.fault("credential", "names no client; write id:secret"));
    };
    catalog.client = Some((id.into(), secret.into()));
    Ok(catalog)
}

/// Iceberg's own client of S3 and Hadoop's have a name each for every setting.
fn read_bucket(catalog: &mut Options, hadoop: &mut Options) -> Result<Bucket> {
    let scheme = match hadoop.flag("fs.s3a.connection.ssl.enabled")? {
        Some(false) => "http",
        _ => "https",
    };
    let with_scheme = |endpoint: String| {
        if endpoint.contains("://") {
            endpoint
        } else {
            format!("{scheme}://{endpoint}")
        }
    };
    let mut either = |own: &str, of_hadoop: &str, spell: &dyn Fn(String) -> String| {
        let first = catalog.text(own)?.map(spell);
        let second = hadoop.text(of_hadoop)?.map(spell);
        if first.is_some() && second.is_some() && first != second {
            let why = format!("differs from {}; keep one of them", hadoop.name(of_hadoop));
            return Err(catalog.fault(own, why));
        }
        Ok(first.or(second))
    };
    let as_is = |text: String| text;
    let endpoint = either("s3.endpoint", "fs.s3a.endpoint", &with_scheme)?;
    let region = either("client.region|s3.region", "fs.s3a.endpoint.region", &as_is)?;
    let id = either("s3.access-key-id", "fs.s3a.access.key", &as_is)?;
    let secret = either("s3.secret-access-key", "fs.s3a.secret.key", &as_is)?;
    if id.is_some() != secret.is_some() {
        let why = "an access key needs both its id and its secret; add the other";
        return Err(catalog.fault("s3.access-key-id|s3.secret-access-key", why));
    }
    Ok(Bucket {
        endpoint,
        region,
        keys: id.zip(secret),
    })
}
