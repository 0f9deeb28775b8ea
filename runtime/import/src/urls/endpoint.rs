//! What a URL says of a server: where it is, the account, and how to encrypt.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_core::fault::{Fault, Result, Side};
use tailrace_crds::{events::Mechanism, spec::TlsMode};

use super::{
    iceberg,
    parts::{Host, Parts},
    product::Product,
};
use crate::{
    iceberg::Iceberg,
    report::refusal,
    server::{Encryption, SSL_MODES, SslFlags},
};

const CLICKHOUSE_NATIVE_PORTS: [u16; 2] = [9000, 9440];

/// What a URL says of TLS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TlsWish {
    Stated,
    /// As `sslmode=prefer` does.
    IfOffered,
    Unstated,
}

/// One of a job's servers. It has no `Debug`, as it holds a password.
#[derive(Clone)]
pub struct Endpoint {
    pub side: Side,
    pub product: Product,
    /// At least one, except for Iceberg.
    pub(super) hosts: Vec<Host>,
    pub(super) iceberg: Option<Iceberg>,
    pub database: Option<String>,
    /// One of a PostgreSQL database.
    pub(super) schema: Option<String>,
    pub user: Option<String>,
    /// Empty if the URL says that there is none.
    pub password: Option<String>,
    pub(super) auth_source: Option<String>,
    pub(super) mechanism: Option<Mechanism>,
    pub tls: TlsMode,
    pub tls_wish: TlsWish,
    /// The files that the URL names, by their field in `tls`.
    pub pem_files: BTreeMap<&'static str, String>,
    /// What they hold, once the caller has read them.
    pub pems: BTreeMap<&'static str, String>,
    /// What did not carry over.
    pub notes: Vec<String>,
}

/// The parameters about TLS that are weighed together.
#[derive(Default)]
struct TlsParameters {
    mode: Option<Encryption>,
    flags: SslFlags,
    skips_verifying: bool,
}

fn bad_url(side: Side, why: &str) -> Fault {
    refusal(format!("the {side}'s URL {why}"))
}

impl Endpoint {
    pub fn read(url: &str, side: Side) -> Result<Self> {
        Self::of_url(url.trim(), side).map_err(|why| bad_url(side, &why))
    }

    fn of_url(url: &str, side: Side) -> Result<Self, String> {
        if side == Side::Sink && url.starts_with("iceberg") {
            let (sink, authority) = iceberg::read(url)?;
            let mut endpoint = Self::blank(side, Product::Iceberg);
            endpoint.iceberg = Some(sink);
            if let Some(file) = authority {
                endpoint.pem_files.insert("ca", file);
            }
            return Ok(endpoint);
        }
        let parts = Parts::read(url)?;
        let (product, mode_of_scheme) = Product::of_scheme(&parts.scheme, side)?;
        let mut endpoint = Self {
            hosts: parts.hosts,
            database: parts.path,
            user: parts.user,
            password: parts.password,
            ..Self::blank(side, product)
        };
        let tls = endpoint.take_parameters(parts.parameters)?;
        endpoint.choose_tls(&tls, mode_of_scheme)?;
        endpoint.suit_product()?;
        Ok(endpoint)
    }

    fn blank(side: Side, product: Product) -> Self {
        Self {
            side,
            product,
            hosts: Vec::new(),
            iceberg: None,
            database: None,
            schema: None,
            user: None,
            password: None,
            auth_source: None,
            mechanism: None,
            tls: TlsMode::VerifyFull,
            tls_wish: TlsWish::Unstated,
            pem_files: BTreeMap::new(),
            pems: BTreeMap::new(),
            notes: Vec::new(),
        }
    }

    fn take_parameters(
        &mut self,
        parameters: Vec<(String, String)>,
    ) -> Result<TlsParameters, String> {
        let mut tls = TlsParameters::default();
        let mut seen = BTreeSet::<String>::new();
        for (index, (name, value)) in parameters.into_iter().enumerate() {
            // What follows a bare & in a password looks like a parameter.
            let shown = if seen.contains("password") {
                format!("parameter {}", index + 1)
            } else {
                format!("the parameter {name}")
            };
            let key = name.to_ascii_lowercase().replace(['-', '_', '.'], "");
            if !seen.insert(key.clone()) {
                return Err(format!("repeats {shown}"));
            }
            let is_known = self
                .take_parameter(&key, value, &mut tls)
                .map_err(|why| format!("has {shown}, which {why}"))?;
            if !is_known {
                let side = self.side;
                self.notes.push(format!(
                    "{shown} of the {side}'s URL has no counterpart in a job, and is left out"
                ));
            }
        }
        Ok(tls)
    }

    /// Returns whether it knows the parameter.
    fn take_parameter(
        &mut self,
        key: &str,
        value: String,
        tls: &mut TlsParameters,
    ) -> Result<bool, &'static str> {
        match (key, self.product) {
            ("user" | "username", _) => self.user = Some(value),
            ("password", _) => self.password = Some(value),
            ("dbname" | "database", _) => self.database = Some(value),
            ("schema" | "currentschema" | "searchpath", Product::Postgres) => {
                if value.is_empty() || value.contains(',') {
                    return Err("must name one schema");
                }
                self.schema = Some(value);
            }
            ("authsource", Product::MongoDb) => self.auth_source = Some(value),
            ("saslmechanism", Product::Kafka) => self.mechanism = Some(mechanism(&value)?),
            ("sslmode", _) => tls.mode = Some(ssl_mode(&value)?),
            ("ssl" | "tls" | "secure", _) => tls.flags.ssl = Some(flag(&value)?),
            ("usessl", _) => tls.flags.use_ssl = Some(flag(&value)?),
            ("requiressl", _) => tls.flags.require_ssl = Some(flag(&value)?),
            ("verifyservercertificate", _) => tls.flags.verify = Some(flag(&value)?),
            ("tlsinsecure" | "tlsallowinvalidcertificates", _) => {
                tls.skips_verifying = flag(&value)?
            }
            // libpq's word for the public authorities.
            ("sslrootcert", _) if value == "system" => tls.flags.verify = Some(true),
            ("sslrootcert" | "sslca" | "tlscafile", _) => {
                self.pem_files.insert("ca", value);
            }
            ("sslcert", _) => {
                self.pem_files.insert("cert", value);
            }
            ("sslkey", _) => {
                self.pem_files.insert("key", value);
            }
            ("host" | "hostaddr" | "port" | "socket" | "unixsocket" | "service", _) => {
                return Err("would choose another server; give its host and port after the @");
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn choose_tls(
        &mut self,
        tls: &TlsParameters,
        of_scheme: Option<TlsMode>,
    ) -> Result<(), &'static str> {
        let has_ca = self.pem_files.contains_key("ca");
        let of_flags = if tls.skips_verifying && tls.flags.ssl != Some(false) {
            Some(TlsMode::Require)
        } else {
            tls.flags.mode()
        };
        let asked = tls.mode.or(of_flags.or(of_scheme).map(Encryption::Is));
        (self.tls, self.tls_wish) = match asked {
            // As in libpq and in MySQL's client.
            Some(Encryption::Is(TlsMode::Require) | Encryption::IfOffered) if has_ca => {
                (TlsMode::VerifyCA, TlsWish::Stated)
            }
            Some(Encryption::Is(mode)) => (mode, TlsWish::Stated),
            Some(Encryption::IfOffered) => (TlsMode::VerifyFull, TlsWish::IfOffered),
            None if has_ca => (TlsMode::VerifyFull, TlsWish::Stated),
            None => (TlsMode::VerifyFull, TlsWish::Unstated),
        };
        if self.tls == TlsMode::VerifyCA && !has_ca {
            return Err("asks to verify the authority; add its certificate as sslrootcert=FILE");
        }
        if self.tls == TlsMode::Disable && !self.pem_files.is_empty() {
            return Err("turns TLS off, and has a certificate for it; remove one of them");
        }
        if self.pem_files.contains_key("cert") != self.pem_files.contains_key("key") {
            return Err("needs both sslcert and sslkey, or neither");
        }
        Ok(())
    }

    fn suit_product(&mut self) -> Result<(), &'static str> {
        if self.hosts.len() > 1 && !matches!(self.product, Product::MongoDb | Product::Kafka) {
            return Err("has several hosts; give one, which for a database is the primary");
        }
        let database = self.database.as_deref();
        match self.product {
            Product::Kafka | Product::Elasticsearch if database.is_some() => {
                Err("has a path, but each table gets a topic or an index of its own; remove it")
            }
            Product::Kafka if self.user.is_some() != self.mechanism.is_some() => Err(
                "needs both a user and sasl.mechanism (PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512), \
                     or neither",
            ),
            Product::Kafka if self.user.is_none() && self.password.is_some() => {
                Err("has a password and no user")
            }
            Product::Redis if database.is_some_and(|number| number.parse::<u16>().is_err()) => {
                Err("must end with the number of a database, or with no path")
            }
            Product::ClickHouse if CLICKHOUSE_NATIVE_PORTS.contains(&self.port()) => {
                let note = "the sink's port is usually ClickHouse's native one; the job needs that \
                            of HTTP, such as 8123 or 8443";
                self.notes.push(note.into());
                Ok(())
            }
            Product::MongoDb => {
                // As in its drivers, the path also says where the account is defined.
                if self.auth_source.is_none() {
                    self.auth_source.clone_from(&self.database);
                }
                self.database.take_if(|name| name == "admin");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn port(&self) -> u16 {
        self.hosts[0]
            .port
            .unwrap_or(self.product.usual_port(self.tls))
    }

    /// Each host with its port.
    pub fn addresses(&self) -> Vec<String> {
        let usual = self.product.usual_port(self.tls);
        self.hosts
            .iter()
            .map(|host| host.with_port(usual))
            .collect()
    }

    pub fn is_loopback(&self) -> bool {
        self.hosts.iter().all(Host::is_loopback)
    }

    /// The one that the URL names, in a job's sense of the word.
    pub fn schema(&self) -> Option<&str> {
        match self.product {
            Product::Postgres => self.schema.as_deref(),
            Product::Redis => None,
            _ => self.database.as_deref(),
        }
    }
}

fn ssl_mode(value: &str) -> Result<Encryption, &'static str> {
    let value = value.to_ascii_lowercase();
    match SSL_MODES.iter().find(|(name, _)| *name == value) {
        Some((_, encryption)) => Ok(*encryption),
        None => Err("must be verify-full, verify-ca, require, prefer or disable"),
    }
}

fn flag(value: &str) -> Result<bool, &'static str> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" => Ok(true),
        "false" | "0" | "no" => Ok(false),
        _ => Err("must be true or false"),
    }
}

fn mechanism(value: &str) -> Result<Mechanism, &'static str> {
    match value.to_ascii_lowercase().replace('-', "").as_str() {
        "plain" => Ok(Mechanism::Plain),
        "scramsha256" => Ok(Mechanism::ScramSha256),
        "scramsha512" => Ok(Mechanism::ScramSha512),
        _ => Err("must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"),
    }
}
