//! Where Iceberg tables are kept, and how that is written in a spec.

use serde_json::{Value, json};

use crate::secret::Secret;

/// A warehouse, a catalog or both. It has no `Debug`, as it holds secrets.
#[derive(Clone, Default, PartialEq)]
pub struct Iceberg {
    pub warehouse: Option<String>,
    pub s3: Option<Bucket>,
    pub catalog: Option<Catalog>,
    pub format_version: Option<u8>,
}

/// How to reach a bucket.
#[derive(Clone, Default, PartialEq)]
pub struct Bucket {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// An access key's id and its secret. With none, the machine's identity is used.
    pub keys: Option<(String, String)>,
}

/// A REST catalog.
#[derive(Clone, Default, PartialEq)]
pub struct Catalog {
    pub uri: String,
    pub warehouse: Option<String>,
    pub token: Option<String>,
    /// An OAuth client's id and its secret.
    pub client: Option<(String, String)>,
    pub token_uri: Option<String>,
    pub scope: Option<String>,
}

impl Iceberg {
    /// Those of `spec.sink.iceberg`. Some may be null.
    pub(crate) fn fields(&self, secret: &mut Secret) -> Value {
        let mut fields = json!({"warehouse": self.warehouse, "formatVersion": self.format_version});
        if let Some(bucket) = &self.s3 {
            fields["s3"] = bucket.fields(secret);
        }
        if let Some(catalog) = &self.catalog {
            fields["catalog"] = catalog.fields(secret);
        }
        fields
    }
}

impl Bucket {
    fn fields(&self, secret: &mut Secret) -> Value {
        let mut fields = json!({"endpoint": self.endpoint, "region": self.region});
        match &self.keys {
            Some((id, key)) => {
                fields["credentials"] = json!({
                    "accessKeyId": secret.keep("sink-access-key-id", id),
                    "secretAccessKey": secret.keep("sink-secret-access-key", key),
                });
            }
            None => fields["workloadIdentity"] = json!({}),
        }
        fields
    }
}

impl Catalog {
    fn fields(&self, secret: &mut Secret) -> Value {
        let mut fields = json!({"uri": self.uri, "warehouse": self.warehouse});
        if let Some(token) = &self.token {
            fields["token"] = secret.keep("sink-token", token);
        }
        if let Some((id, key)) = &self.client {
            fields["oauth"] = json!({
                "clientId": id,
                "clientSecret": secret.keep("sink-client-secret", key),
                "tokenUri": self.token_uri,
                "scope": self.scope,
            });
        }
        fields
    }
}
