//! The servers and the secrets that a spec names, whatever their kinds.

use crate::{
    iceberg::IcebergSink,
    spec::{CdcJobSpec, S3, SecretValue, Tls},
};

/// What every kind of server has.
pub(crate) struct Endpoint<'a> {
    pub path: &'static str,
    pub host: &'a str,
    pub port: u16,
    pub password: &'a Option<SecretValue>,
    pub tls: &'a Tls,
}

/// Adds the secret values under `<path>.tls`.
fn add_tls_values<'a>(values: &mut Vec<(String, &'a SecretValue)>, path: &str, tls: &'a Tls) {
    for (name, value) in [("ca", &tls.ca), ("cert", &tls.cert), ("key", &tls.key)] {
        if let Some(value) = value {
            values.push((format!("{path}.tls.{name}"), value));
        }
    }
}

/// Adds the secret values under `<path>.s3`.
fn add_s3_values<'a>(values: &mut Vec<(String, &'a SecretValue)>, path: &str, s3: &'a S3) {
    if let Some(keys) = &s3.credentials {
        let path = format!("{path}.s3.credentials");
        values.push((format!("{path}.accessKeyId"), &keys.access_key_id));
        values.push((format!("{path}.secretAccessKey"), &keys.secret_access_key));
    }
}

fn add_iceberg_values<'a>(values: &mut Vec<(String, &'a SecretValue)>, sink: &'a IcebergSink) {
    if let Some(s3) = &sink.s3 {
        add_s3_values(values, "spec.sink.iceberg", s3);
    }
    let Some(catalog) = &sink.catalog else {
        return;
    };
    let path = "spec.sink.iceberg.catalog";
    if let Some(token) = &catalog.token {
        values.push((format!("{path}.token"), token));
    }
    if let Some(oauth) = &catalog.oauth {
        values.push((format!("{path}.oauth.clientSecret"), &oauth.client_secret));
    }
    if let Some(tls) = &catalog.tls {
        add_tls_values(values, path, tls);
    }
}

impl CdcJobSpec {
    pub(crate) fn endpoints(&self) -> Vec<Endpoint<'_>> {
        macro_rules! endpoints {
            ($($side:ident: $($kind:ident),+;)+) => {
                [$($(self.$side.$kind.as_ref().map(|server| Endpoint {
                    path: concat!("spec.", stringify!($side), ".", stringify!($kind)),
                    host: &server.host,
                    port: server.port,
                    password: &server.password,
                    tls: &server.tls,
                })),+),+]
            };
        }
        let all = endpoints! {
            source: mysql, postgres, mongodb;
            sink: mysql, postgres, clickhouse, elasticsearch, redis, hbase;
        };
        all.into_iter().flatten().collect()
    }

    /// Every secret value in the spec, with the path of its field.
    pub fn secret_values(&self) -> Vec<(String, &SecretValue)> {
        let mut values = Vec::new();
        for endpoint in self.endpoints() {
            if let Some(password) = endpoint.password {
                values.push((format!("{}.password", endpoint.path), password));
            }
            add_tls_values(&mut values, endpoint.path, endpoint.tls);
        }
        if let Some(kafka) = &self.sink.kafka {
            if let Some(sasl) = &kafka.sasl {
                values.push(("spec.sink.kafka.sasl.password".into(), &sasl.password));
            }
            add_tls_values(&mut values, "spec.sink.kafka", &kafka.tls);
        }
        if let Some(iceberg) = &self.sink.iceberg {
            add_iceberg_values(&mut values, iceberg);
        }
        for (index, transform) in self.transforms.iter().enumerate() {
            if let Some(key) = &transform.hmac_key {
                values.push((format!("spec.transforms[{index}].hmacKey"), key));
            }
        }
        if let Some(checkpoint) = &self.checkpoint
            && let Some(s3) = &checkpoint.s3
        {
            add_s3_values(&mut values, "spec.checkpoint", s3);
        }
        values
    }
}

/// The host and the port of `host:port` or `[address]:port`.
pub fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = host.trim_start_matches('[').trim_end_matches(']');
    Some((host, port.parse().ok()?))
}
