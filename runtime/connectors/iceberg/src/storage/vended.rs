//! The credentials that a catalog vends for one table, and their renewal.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use object_store::{CredentialProvider, aws::AwsCredential};
use tailrace_core::{
    clock::now_ms,
    fault::{Fault, Reason, Result},
};
use tailrace_net::http::is_plain;
use tokio::{sync::Mutex, time::Instant};
use url::Url;

/// A third of the least that AWS grants, since a catalog need not say when credentials expire.
const MOST_USE_MS: i64 = 300_000;
const LEAST_USE_MS: i64 = 500;

/// A catalog's settings, by name.
pub type Properties = HashMap<String, String>;

/// What a catalog says of a table's storage. It holds secrets.
#[derive(Clone, Default)]
pub struct Vended {
    pub config: Properties,
    /// What overrides `config` for the locations that begin with each prefix.
    pub by_prefix: Vec<(String, Properties)>,
}

/// Asks the catalog again.
#[async_trait]
pub trait Vendor: Send + Sync {
    async fn vend(&self) -> Result<Vended>;
}

/// How to reach one location.
pub struct Grant {
    pub prefix: String,
    properties: Properties,
}

impl Vended {
    /// `url` begins with `s3://`.
    pub fn grant(&self, url: &str) -> Grant {
        let mut grant = Grant {
            prefix: String::new(),
            properties: self.config.clone(),
        };
        let longest = self
            .by_prefix
            .iter()
            .filter(|(prefix, _)| {
                url.starts_with(&prefix.replacen("s3a:", "s3:", 1).replacen("s3n:", "s3:", 1))
            })
            .max_by_key(|(prefix, _)| prefix.len());
        if let Some((prefix, properties)) = longest {
            grant.prefix.clone_from(prefix);
            if properties.contains_key("s3.access-key-id") {
                // A token belongs to its own keys.
                grant.properties.remove("s3.session-token");
            }
            grant.properties.extend(properties.clone());
        }
        grant
    }

    /// Half of what is left of the shortest life, within bounds.
    fn usable_for(&self, now_ms: i64) -> Duration {
        let mut usable_ms = MOST_USE_MS;
        let overrides = self.by_prefix.iter().map(|(_, properties)| properties);
        for properties in overrides.chain([&self.config]) {
            if let Some(text) = properties.get("s3.session-token-expires-at-ms")
                && let Ok(expires_ms) = text.parse::<i64>()
            {
                usable_ms = usable_ms.min(expires_ms.saturating_sub(now_ms) / 2);
            }
        }
        Duration::from_millis(usable_ms.max(LEAST_USE_MS).unsigned_abs())
    }
}

fn unusable(property: &str) -> Fault {
    let message = format!(
        "spec.sink.iceberg.catalog gives no usable {property} for a table on S3; have it vend \
         credentials, or set spec.sink.iceberg.s3"
    );
    Fault::intervene(Reason::SinkMisconfigured, message)
}

impl Grant {
    fn get(&self, name: &str) -> Result<Option<String>> {
        match self.properties.get(name) {
            Some(value) if is_plain(value) => Ok(Some(value.clone())),
            Some(value) if !value.is_empty() => Err(unusable(name)),
            _ => Ok(None),
        }
    }

    pub fn credential(&self) -> Result<AwsCredential> {
        let require =
            |name: &str| -> Result<String> { self.get(name)?.ok_or_else(|| unusable(name)) };
        Ok(AwsCredential {
            key_id: require("s3.access-key-id")?,
            secret_key: require("s3.secret-access-key")?,
            token: self.get("s3.session-token")?,
        })
    }

    pub fn region(&self) -> Result<Option<String>> {
        let region = self.get("s3.region")?.or(self.get("client.region")?);
        // It becomes part of a host's name.
        if let Some(region) = &region
            && !region
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            return Err(unusable("client.region"));
        }
        Ok(region)
    }

    /// `None` for Amazon's own.
    pub fn endpoint(&self, bucket: &str) -> Result<Option<Endpoint>> {
        let Some(text) = self.get("s3.endpoint")? else {
            return Ok(None);
        };
        let mut url = Url::parse(&text).map_err(|_| unusable("s3.endpoint"))?;
        let has_more =
            url.password().is_some() || url.query().is_some() || url.fragment().is_some();
        if !["http", "https"].contains(&url.scheme()) || has_more {
            return Err(unusable("s3.endpoint"));
        }
        let mut names_bucket = false;
        if self.get("s3.path-style-access")?.as_deref() == Some("false")
            && let Some(domain) = url.domain().map(str::to_owned)
            && domain.contains('.')
        {
            names_bucket = url.set_host(Some(&format!("{bucket}.{domain}"))).is_ok();
        }
        Ok(Some(Endpoint {
            url: url.into(),
            names_bucket,
        }))
    }
}

/// An S3-compatible store.
pub struct Endpoint {
    pub url: String,
    /// The bucket is in the host's name, and not in the path.
    pub names_bucket: bool,
}

/// What was last vended for a table. It is renewed when it is used, well before it expires.
pub struct Lease {
    /// It says where the stores are. Only their credentials are renewed.
    pub first: Vended,
    vendor: Box<dyn Vendor>,
    current: Mutex<(Vended, Instant)>,
}

fn with_due_time(vended: Vended) -> (Vended, Instant) {
    let due = Instant::now() + vended.usable_for(now_ms());
    (vended, due)
}

impl Lease {
    pub fn new(first: Vended, vendor: Box<dyn Vendor>) -> Self {
        Self {
            current: Mutex::new(with_due_time(first.clone())),
            first,
            vendor,
        }
    }

    async fn credential(&self, url: &str) -> Result<AwsCredential> {
        let mut current = self.current.lock().await;
        let (_, due) = *current;
        if Instant::now() >= due {
            *current = with_due_time(self.vendor.vend().await?);
        }
        let (vended, _) = &*current;
        vended.grant(url).credential()
    }
}

/// A lease's credentials for one location, and for those that share its prefix.
pub struct LeasedKeys {
    pub lease: Arc<Lease>,
    pub url: String,
}

impl fmt::Debug for LeasedKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LeasedKeys")
    }
}

#[async_trait]
impl CredentialProvider for LeasedKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        provided(self.lease.credential(&self.url).await)
    }
}

/// The fault comes out again as the cause of the request's error.
pub fn provided(keys: Result<AwsCredential>) -> object_store::Result<Arc<AwsCredential>> {
    keys.map(Arc::new)
        .map_err(|fault| object_store::Error::Generic {
            store: "S3",
            source: Box::new(fault),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn properties(pairs: &[(&str, &str)]) -> Properties {
        pairs
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect()
    }

    fn keys(id: &str) -> Properties {
        properties(&[("s3.access-key-id", id), ("s3.secret-access-key", "secret")])
    }

    fn vended(config: Properties) -> Vended {
        Vended {
            config,
            by_prefix: Vec::new(),
        }
    }

    #[test]
    fn the_longest_prefix_gives_the_keys() {
        let mut vended = vended(keys("config"));
        vended
            .config
            .insert("s3.session-token".into(), "token".into());
        vended
            .by_prefix
            .push(("s3a://lake/t/".into(), keys("table")));
        vended.by_prefix.push(("s3://lake/".into(), keys("bucket")));
        for (url, id, token) in [
            ("s3://lake/t/a", "table", None),
            ("s3://lake/u/a", "bucket", None),
            ("s3://pond/t/a", "config", Some("token")),
        ] {
            let keys = vended.grant(url).credential().unwrap();
            assert_eq!((keys.key_id.as_str(), keys.token.as_deref()), (id, token));
        }
        assert!(Vended::default().grant("s3://lake/a").credential().is_err());
    }

    #[test]
    fn credentials_are_used_for_half_their_life() {
        for (expires, usable_ms) in [
            ("21000", 10_000),
            ("0", 500),
            ("9999999", 300_000),
            ("", 300_000),
        ] {
            let vended = vended(properties(&[("s3.session-token-expires-at-ms", expires)]));
            assert_eq!(vended.usable_for(1000), Duration::from_millis(usable_ms));
        }
    }

    #[test]
    fn the_bucket_joins_the_host_only_if_the_catalog_asks_and_it_can() {
        for (endpoint, path_style, url) in [
            ("https://s3.example", "false", "https://lake.s3.example/"),
            ("https://s3.example", "", "https://s3.example/"),
            ("http://127.0.0.1:9000", "false", "http://127.0.0.1:9000/"),
        ] {
            let config = [
                ("s3.endpoint", endpoint),
                ("s3.path-style-access", path_style),
            ];
            let grant = vended(properties(&config)).grant("s3://lake/a");
            assert_eq!(grant.endpoint("lake").unwrap().unwrap().url, url);
        }
    }

    struct Renewed;

    #[async_trait]
    impl Vendor for Renewed {
        async fn vend(&self) -> Result<Vended> {
            Ok(vended(keys("renewed")))
        }
    }

    #[tokio::test]
    async fn a_lease_is_renewed_once_it_is_due() {
        let lease = Lease::new(vended(keys("first")), Box::new(Renewed));
        assert_eq!(
            lease.credential("s3://lake/a").await.unwrap().key_id,
            "first"
        );
        lease.current.lock().await.1 = Instant::now();
        assert_eq!(
            lease.credential("s3://lake/a").await.unwrap().key_id,
            "renewed"
        );
    }
}
