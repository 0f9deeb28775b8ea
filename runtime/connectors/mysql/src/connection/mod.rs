//! Connecting, and turning the server's errors into faults that hold no row values.

mod conn;
mod login;
mod watch;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use mysql_async::{
    ClientIdentity, DriverError, Error, Opts, OptsBuilder, ServerError, SslOpts, prelude::Queryable,
};
use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result, ServerText, Side},
    secrets::Secrets,
};
use tailrace_crds::spec::{SecretValue, Tls, TlsMode};

pub use self::conn::Conn;
use self::watch::Watch;
use crate::{
    error_code,
    refusal::{self, Known},
};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

/// How long the server keeps a session, with its locks and its transaction, once the job is silent.
#[derive(Clone, Copy)]
pub enum Patience {
    Ordinary,
    /// For a session that the source's application may be waiting for.
    Short,
}

impl Patience {
    fn seconds(self) -> u64 {
        match self {
            Self::Ordinary => 30,
            Self::Short => 5,
        }
    }
}

/// Where a source or a sink is, and how to log in to it.
#[derive(Clone)]
pub struct Server {
    pub side: Side,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<SecretValue>,
    pub tls: Tls,
    pub secrets: Secrets,
    /// False until a login has shown it.
    pub is_mariadb: Arc<AtomicBool>,
}

impl Server {
    fn field(&self) -> &'static str {
        if self.side == Side::Source {
            "spec.source.mysql"
        } else {
            "spec.sink.mysql"
        }
    }

    fn secret(&self, name: &str, value: Option<&SecretValue>) -> Result<Option<Vec<u8>>> {
        value
            .map(|value| {
                self.secrets
                    .read(&format!("{}.{name}", self.field()), value)
            })
            .transpose()
    }

    fn ssl(&self) -> Result<Option<SslOpts>> {
        let mut ssl =
            SslOpts::default().with_danger_accept_invalid_certs(self.tls.mode == TlsMode::Require);
        if let Some(ca) = self.secret("tls.ca", self.tls.ca.as_ref())? {
            ssl = ssl
                .with_root_certs(vec![ca.into()])
                .with_disable_built_in_roots(true);
        }
        let cert = self.secret("tls.cert", self.tls.cert.as_ref())?;
        let key = self.secret("tls.key", self.tls.key.as_ref())?;
        ssl = ssl.with_client_identity(
            cert.zip(key)
                .map(|(cert, key)| ClientIdentity::new(cert.into(), key.into())),
        );
        if self.tls.mode == TlsMode::VerifyCA {
            // The client library forgives a certificate only if the error's text holds this word.
            // rustls checks the chain first, and repeats the expected name in the error for a wrong
            // name alone.
            ssl = ssl
                .with_danger_skip_domain_validation(true)
                .with_danger_tls_hostname_override(Some("NotValidForName"));
        }
        if self.tls.mode == TlsMode::Disable {
            return Ok(None);
        }
        Ok(Some(ssl))
    }

    fn options(&self) -> Result<Opts> {
        let password = self.secret("password", self.password.as_ref())?;
        // An event can be larger than any statement that the server accepts.
        let largest_packet = match self.side {
            Side::Source => Some(1 << 30),
            Side::Sink => None,
        };
        let is_verified = matches!(self.tls.mode, TlsMode::VerifyFull | TlsMode::VerifyCA);
        let options = OptsBuilder::default()
            .ip_or_hostname(self.host.clone())
            .tcp_port(self.port)
            .user(Some(&self.user))
            .pass(password.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
            .ssl_opts(self.ssl()?)
            .enable_cleartext_plugin(is_verified)
            .prefer_socket(false)
            .client_found_rows(true)
            .tcp_keepalive(Some(Duration::from_secs(15)))
            .max_allowed_packet(largest_packet);
        Ok(options.into())
    }

    /// `settings` are assignments for the session, beyond those that every session has.
    pub async fn connect(&self, settings: &str) -> Result<Conn> {
        self.connect_with(Patience::Ordinary, settings).await
    }

    pub async fn connect_with(&self, patience: Patience, settings: &str) -> Result<Conn> {
        let seconds = patience.seconds();
        let comma = if settings.is_empty() { "" } else { ", " };
        // Behind a proxy, the id in the greeting is not the server's.
        let setup = format!(
            "SELECT CONNECTION_ID(), @@version LIKE '%MariaDB%' LIMIT 1; SET NAMES utf8mb4, \
             time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', autocommit = 1, wait_timeout \
             = {seconds}, net_write_timeout = {seconds}, net_read_timeout = {seconds}, \
             sql_select_limit = 18446744073709551615, sql_safe_updates = 0, sql_auto_is_null = 0, \
             sql_quote_show_create = 1 \
                          /*!80030 , show_gipk_in_create_table_and_information_schema = ON */{comma}{settings}"
        );
        let options = self.options()?;
        let connect = async {
            let mut conn = login::log_in(options, self.is_mariadb.load(Ordering::Relaxed)).await?;
            let found: Option<(u64, bool)> = conn.query_first(setup).await?;
            Ok::<_, Error>((conn, found.unwrap_or_default()))
        };
        let Ok(connected) = tokio::time::timeout(CONNECT_WITHIN, connect).await else {
            return Err(self.unreachable("no answer in 10s"));
        };
        let (conn, (id, is_mariadb)) = connected.map_err(|error| self.fault(error))?;
        self.is_mariadb.store(is_mariadb, Ordering::Relaxed);
        let server = self.clone();
        let watch = Watch {
            id,
            options: Box::new(move || server.options().ok()),
        };
        Ok(Conn::new(conn, watch, Duration::from_secs(seconds)))
    }

    fn name(&self) -> String {
        format!("the {} {}:{}", self.side, self.host, self.port)
    }

    pub fn unreachable(&self, cause: impl std::fmt::Display) -> Fault {
        let (name, field) = (self.name(), self.field());
        Fault::retry(
            self.side.unreachable(),
            format!("cannot reach {name}: {cause}; check {field} and that the server is up"),
        )
    }

    /// For a statement that fires no trigger.
    pub fn fault(&self, error: Error) -> Fault {
        self.fault_in_words(error, |error| {
            refusal::of_statement(error, &Known::default())
        })
    }

    /// `words` gives what may be told of an error that the server sent.
    pub fn fault_in_words(
        &self,
        error: Error,
        words: impl FnOnce(&ServerError) -> String,
    ) -> Fault {
        let (name, field) = (self.name(), self.field());
        let text = error.to_string();
        match error {
            Error::Server(error) => self
                .refusal(&error, &words(&error))
                .with_server_text(ServerText::new(&error.message)),
            Error::Driver(DriverError::NoClientSslFlagFromServer) => Fault::intervene(
                Reason::TlsFailed,
                format!(
                    "{name} does not offer TLS; enable it there, or set {field}.tls.mode to \
                     Disable"
                ),
            ),
            Error::Driver(DriverError::CleartextPluginDisabled) => Fault::intervene(
                Reason::AccessDenied,
                format!(
                    "{name} asks for the password in clear text, as for IAM, LDAP or PAM, and that \
                     is sent only to a verified server; set {field}.tls.mode to VerifyFull or \
                     VerifyCA"
                ),
            ),
            Error::Driver(DriverError::InvalidParsecSalt) => Fault::intervene(
                Reason::AccessDenied,
                format!("the parsec login to {name} cannot be completed; check {field}.password"),
            ),
            Error::Driver(
                DriverError::UnknownAuthPlugin { .. } | DriverError::MysqlOldPasswordDisabled,
            ) => Fault::intervene(
                Reason::AccessDenied,
                format!(
                    "{name} asks for a kind of login that is not supported; have {field}.user \
                     identified with caching_sha2_password, mysql_native_password, ed25519, \
                     parsec or a cleartext plugin (for MariaDB's PAM, set \
                     pam_use_cleartext_plugin)"
                ),
            ),
            _ if text.contains("certificate") || text.contains("TLS error") => Fault::intervene(
                Reason::TlsFailed,
                format!(
                    "TLS with {name} failed: {}; give the server's authority in {field}.tls.ca \
                     (with mode VerifyCA if its certificate does not name the host), or set \
                     {field}.tls.mode to Require to encrypt unchecked",
                    innermost(&text)
                ),
            ),
            _ if text.to_lowercase().contains("packet too large") => Fault::new(
                Remedy::Rejected,
                self.side.error(),
                format!("a row is too large for {name}; raise its max_allowed_packet"),
            ),
            Error::Io(_) | Error::Driver(DriverError::ConnectionClosed) => {
                self.unreachable(innermost(&text))
            }
            // These print the rows or packets that they are about.
            Error::Driver(
                DriverError::FromValue { .. }
                | DriverError::FromRow { .. }
                | DriverError::UnexpectedPacket { .. },
            ) => Fault::retry(
                self.side.error(),
                format!("{name} sent an answer that could not be read"),
            ),
            _ => Fault::retry(self.side.error(), format!("{name}: {text}")),
        }
    }

    fn refusal(&self, error: &ServerError, words: &str) -> Fault {
        let (name, field, user) = (self.name(), self.field(), &self.user);
        let said = format!(
            "{name} said: {words} (error {}, SQLSTATE {})",
            error.code, error.state
        );
        let reason = self.side.error();
        match error.code {
            _ if self.side == Side::Sink && is_out_of_connections(error) => Fault::retry(
                Reason::TooManyConnections,
                format!("{said}; raise that limit, or lower spec.limits.sinkConnections"),
            ),
            error_code::ACCESS_DENIED
            | error_code::ACCESS_DENIED_NO_PASSWORD
            | error_code::HOST_NOT_ALLOWED
            | error_code::MUST_CHANGE_PASSWORD
            | error_code::PASSWORD_EXPIRED
            | error_code::ACCOUNT_LOCKED
            | error_code::TLS_REQUIRED => Fault::intervene(
                Reason::AccessDenied,
                format!("{said}; check {field}.user, its password and its TLS settings"),
            ),
            error_code::SCHEMA_ACCESS_DENIED
            | error_code::TABLE_ACCESS_DENIED
            | error_code::COLUMN_ACCESS_DENIED
            | error_code::PRIVILEGE_NEEDED => {
                let grant = match self.side {
                    Side::Source => {
                        "SELECT, LOCK TABLES, REPLICATION SLAVE, REPLICATION CLIENT ON *.*"
                    }
                    Side::Sink => {
                        "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, INDEX, REFERENCES, \
                         TRIGGER ON the target schemas and the state schema (for TwoPhase, also \
                         XA_RECOVER_ADMIN ON *.*)"
                    }
                };
                Fault::intervene(
                    Reason::MissingPrivilege,
                    format!("{said}; GRANT {grant} TO {user}"),
                )
            }
            error_code::LOCK_WAIT_TIMEOUT | error_code::DEADLOCK | error_code::XA_DEADLOCK => {
                Fault::new(Remedy::Contended, Reason::LockConflict, said)
            }
            // Shutting down, killed, out of connections, or read-only after a failover.
            error_code::TOO_MANY_CONNECTIONS
            | error_code::SERVER_SHUTDOWN
            | error_code::CONNECTION_ABORTED
            | error_code::FIRST_NETWORK_ERROR..=error_code::LAST_NETWORK_ERROR
            | error_code::ERROR_DURING_COMMIT
            | error_code::TOO_MANY_USER_CONNECTIONS
            | error_code::USER_LIMIT_REACHED
            | error_code::OPTION_PREVENTS_STATEMENT
            | error_code::QUERY_INTERRUPTED
            | error_code::READ_ONLY_MODE
            | error_code::MARIADB_CONNECTION_KILLED
            | error_code::SESSION_KILLED
            | error_code::IDLE_TIMEOUT => Fault::retry(reason, said),
            error_code::PACKET_TOO_LARGE => Fault::new(
                Remedy::Rejected,
                reason,
                format!("{said}; raise its max_allowed_packet"),
            ),
            _ => Fault::new(Remedy::Rejected, reason, said),
        }
    }
}

/// An account's limits by the hour share a code with its limit on connections.
fn is_out_of_connections(error: &ServerError) -> bool {
    match error.code {
        error_code::TOO_MANY_CONNECTIONS | error_code::TOO_MANY_USER_CONNECTIONS => true,
        error_code::USER_LIMIT_REACHED => error.message.contains("max_user_connections"),
        _ => false,
    }
}

async fn is_mariadb(conn: &mut Conn) -> mysql_async::Result<bool> {
    Ok(conn
        .query_first::<String, _>("SELECT @@version")
        .await?
        .is_some_and(|version| version.contains("MariaDB")))
}

/// The same for two connections to one server.
pub async fn identity(conn: &mut Conn) -> mysql_async::Result<String> {
    let query = if is_mariadb(conn).await? {
        "SELECT CONCAT_WS(':', @@hostname, @@port, @@datadir, @@server_id)"
    } else {
        "SELECT @@server_uuid"
    };
    Ok(conn.query_first(query).await?.unwrap_or_default())
}

fn innermost(text: &str) -> &str {
    text.rsplit("error: ")
        .next()
        .unwrap_or(text)
        .trim_matches(['`', '\''])
}
