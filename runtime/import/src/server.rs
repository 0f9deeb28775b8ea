//! How to reach a database, from a JDBC URL or from separate options.

use tailrace_core::fault::Result;
use tailrace_crds::spec::TlsMode;
use url::Url;

use crate::{
    options::Options,
    report::Notes,
    work::{MAX_NAME_BYTES, name_too_long},
};

const MYSQL_PORT: u16 = 3306;
const POSTGRES_PORT: u16 = 5432;

/// The databases that an imported job can read and write. MariaDB counts as MySQL.
#[derive(Clone, Copy, PartialEq, Default)]
pub enum Kind {
    #[default]
    MySql,
    Postgres,
}

/// An address and an account. It has no `Debug`, as it holds a password.
#[derive(Clone, PartialEq, Default)]
pub struct Server {
    pub kind: Kind,
    pub host: String,
    pub port: Option<u16>,
    pub database: Option<String>,
    pub user: String,
    pub password: Option<String>,
    pub tls: TlsMode,
    /// That of a PostgreSQL source, if an administrator has made it.
    pub publication: Option<String>,
}

/// What a driver is told to do, in MySQL's, MariaDB's and PostgreSQL's words.
#[derive(Clone, Copy)]
pub enum Encryption {
    Is(TlsMode),
    IfOffered,
}

pub const SSL_MODES: [(&str, Encryption); 13] = [
    ("disable", Encryption::Is(TlsMode::Disable)),
    ("disabled", Encryption::Is(TlsMode::Disable)),
    ("allow", Encryption::IfOffered),
    ("prefer", Encryption::IfOffered),
    ("preferred", Encryption::IfOffered),
    ("require", Encryption::Is(TlsMode::Require)),
    ("required", Encryption::Is(TlsMode::Require)),
    ("trust", Encryption::Is(TlsMode::Require)),
    ("verify-ca", Encryption::Is(TlsMode::VerifyCA)),
    ("verify_ca", Encryption::Is(TlsMode::VerifyCA)),
    ("verify-full", Encryption::Is(TlsMode::VerifyFull)),
    ("verify_identity", Encryption::Is(TlsMode::VerifyFull)),
    ("verify_full", Encryption::Is(TlsMode::VerifyFull)),
];

/// The drivers' older way to say it.
#[derive(Default)]
pub struct SslFlags {
    pub ssl: Option<bool>,
    pub use_ssl: Option<bool>,
    pub require_ssl: Option<bool>,
    pub verify: Option<bool>,
}

impl SslFlags {
    pub fn mode(&self) -> Option<TlsMode> {
        if self.ssl == Some(false) || self.use_ssl == Some(false) {
            Some(TlsMode::Disable)
        } else if self.ssl == Some(true) || self.verify == Some(true) {
            Some(TlsMode::VerifyFull)
        } else if self.use_ssl == Some(true) || self.require_ssl == Some(true) {
            Some(TlsMode::Require)
        } else {
            None
        }
    }
}

/// The keys under which a driver's property is set, wherever that is.
fn property(options: &Options, name: &str) -> String {
    let keys = [
        "url?",
        "jdbc.properties.",
        "properties.",
        "debezium.database.",
    ]
    .map(|place| format!("{place}{name}"));
    let given: Vec<_> = keys
        .iter()
        .map(String::as_str)
        .filter(|key| options.has(key))
        .collect();
    if given.is_empty() {
        keys[0].clone()
    } else {
        given.join("|")
    }
}

fn unescape(text: &str) -> Option<String> {
    let pair = format!("={}", text.replace('+', "%2B").replace('&', "%26"));
    let value = url::form_urlencoded::parse(pair.as_bytes())
        .next()
        .map(|(_, value)| value.into_owned());
    value.filter(|value| !value.is_empty())
}

impl Server {
    /// The URL's parameters become options, named `url?parameter`. `role` is `source` or `sink`.
    pub fn at_url(options: &mut Options, role: &str, notes: &mut Notes) -> Result<Self> {
        const KEY: &str = "url|base-url|jdbc-url";
        let text = options.required(KEY)?.trim().replace('#', "%23");
        let malformed = options.fault(
            KEY,
            "must be jdbc:mysql://host:port/database or jdbc:postgresql://..., with one host",
        );
        let url = text
            .split_once(':')
            .and_then(|(_, rest)| Url::parse(rest).ok())
            .ok_or_else(|| malformed.clone())?;
        let (kind, host) = match (url.scheme(), url.host_str()) {
            ("mysql" | "mariadb", Some(host)) => (Kind::MySql, host),
            ("postgresql", Some(host)) => (Kind::Postgres, host),
            _ => return Err(malformed),
        };
        let query = url.query().unwrap_or_default();
        // What follows a bare & in a password would be named as an option.
        if let Some((_, rest)) = query.to_ascii_lowercase().split_once("password=")
            && rest
                .split('&')
                .skip(1)
                .any(|pair| !pair.is_empty() && !pair.contains('='))
        {
            let why = "has a parameter with no value; write an & in a password as %26";
            return Err(options.fault(KEY, why));
        }
        for (name, value) in url.query_pairs() {
            options.set(format!("url?{name}"), value.into_owned())?;
        }
        // The driver's class says no more than the URL does.
        options.text("driver")?;
        let server = Self {
            kind,
            host: host.trim_matches(['[', ']']).into(),
            port: url.port(),
            database: unescape(url.path().trim_matches('/')),
            user: unescape(url.username()).unwrap_or_default(),
            password: url.password().and_then(unescape),
            ..Self::default()
        };
        server.with_account(options, role, notes)
    }

    pub fn at_host(
        kind: Kind,
        options: &mut Options,
        role: &str,
        notes: &mut Notes,
    ) -> Result<Self> {
        let server = Self {
            kind,
            host: options.required("hostname|host")?.trim().to_string(),
            port: options.number("port")?,
            ..Self::default()
        };
        server.with_account(options, role, notes)
    }

    fn with_account(
        mut self,
        options: &mut Options,
        role: &str,
        notes: &mut Notes,
    ) -> Result<Self> {
        self.user = options
            .text("username|user|url?user")?
            .map_or(self.user, |user| user.trim().into());
        if self.user.is_empty() {
            return Err(options.fault("username", "is missing; add it"));
        }
        self.password = options
            .text("password|url?password")?
            .or(self.password)
            .filter(|text| !text.is_empty());
        if self.port.is_none() {
            self.port = Some(match self.kind {
                Kind::MySql => MYSQL_PORT,
                Kind::Postgres => POSTGRES_PORT,
            });
        }
        let field = format!("spec.{role}.{}.tls", self.field());
        self.tls = match (encryption(options)?, self.kind) {
            (Encryption::Is(TlsMode::VerifyCA | TlsMode::VerifyFull), _) => {
                let advice = "mode is VerifyFull; give a private authority as `ca`, with mode \
                              VerifyCA if the certificate does not name the host";
                notes.add(field, advice);
                TlsMode::VerifyFull
            }
            (Encryption::Is(mode), _) => mode,
            (Encryption::IfOffered, kind) => {
                let mode = if kind == Kind::MySql {
                    TlsMode::Require
                } else {
                    TlsMode::Disable
                };
                let advice =
                    "use VerifyFull if the server has a certificate, and Disable if it has no TLS";
                notes.add(
                    field,
                    format!("mode is {mode:?}, as the file leaves encryption optional; {advice}"),
                );
                mode
            }
        };
        Ok(self)
    }

    /// The spec's name for this kind of server.
    pub fn field(&self) -> &'static str {
        if self.kind == Kind::MySql {
            "mysql"
        } else {
            "postgres"
        }
    }

    /// Holds a PostgreSQL job to one database.
    pub fn enter(&mut self, database: &str, options: &Options, key: &str) -> Result<()> {
        if database.len() > MAX_NAME_BYTES {
            return Err(options.fault(key, name_too_long()));
        }
        let entered = self.database.get_or_insert_with(|| database.into());
        if entered.as_str() != database {
            return Err(options.fault(key, "names a second database; import a job for each"));
        }
        Ok(())
    }

    /// Where the driver puts a table whose name has no schema.
    pub fn default_schema(&self, options: &mut Options) -> Result<Option<String>> {
        if self.kind == Kind::MySql {
            return Ok(self.database.clone());
        }
        let key = property(options, "currentSchema");
        let mut schemas = options.list(&key)?;
        if schemas.len() > 1 {
            return Err(options.fault(
                &key,
                "has several schemas, and the table may be in any; write schema.table",
            ));
        }
        Ok(Some(schemas.pop().unwrap_or_else(|| "public".into())))
    }
}

fn encryption(options: &mut Options) -> Result<Encryption> {
    let mut flag = |name: &str| {
        let key = property(options, name);
        options.flag(&key)
    };
    let flags = SslFlags {
        ssl: flag("ssl")?,
        use_ssl: flag("useSSL")?,
        require_ssl: flag("requireSSL")?,
        verify: flag("verifyServerCertificate")?,
    };
    // A mode overrides the flags, in the drivers too.
    for name in ["sslMode", "ssl.mode"] {
        let key = property(options, name);
        if let Some(mode) = options.choice(&key, &SSL_MODES)? {
            return Ok(mode);
        }
    }
    Ok(flags.mode().map_or(Encryption::IfOffered, Encryption::Is))
}
