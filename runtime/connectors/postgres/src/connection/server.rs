//! Reaching a server, and turning its errors into faults that hold no row values.

use std::{error::Error as _, sync::Arc, time::Duration};

use rustls::ClientConfig;
use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result, Side},
    secrets::Secrets,
};
use tailrace_crds::spec::{self, SecretValue, Tls, TlsMode};
use tailrace_net::tls;
use tailrace_postgres_types::money;
use tokio::{sync::OnceCell, time::timeout};
use tokio_postgres::{Client, Config, Error, Row, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    refusal::{Refusal, Subject, server_text},
    sqlstate::{self, class},
};

pub const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// For a request that takes the server no time. It is less than a vigil gives its question, so that
/// a full pool is told from a silent server.
const ANSWER_WITHIN: Duration = Duration::from_secs(8);

/// Read-only after a failover, a broken connection, out of resources, shutting down or killed.
const MAY_PASS: [&str; 5] = [
    sqlstate::READ_ONLY_SQL_TRANSACTION,
    class::CONNECTION_EXCEPTION,
    class::INSUFFICIENT_RESOURCES,
    class::OPERATOR_INTERVENTION,
    class::SYSTEM_ERROR,
];

/// A database that the spec names, with what it takes to connect to it.
#[derive(Clone)]
pub struct Server {
    pub side: Side,
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: Option<SecretValue>,
    pub tls: Tls,
    pub secrets: Secrets,
    pub money_scale: OnceCell<u8>,
    /// Set once a connection has met a pooler.
    pub pooler: OnceCell<()>,
}

/// A connection as the library has it, with no settings and no deadlines.
pub struct Link {
    pub client: Arc<Client>,
    /// Ending it closes the socket at once, whatever is under way.
    pub driver: AbortOnDropHandle<()>,
}

/// The two specs have these fields in common, and no type.
macro_rules! server_of {
    ($side:expr, $spec:expr, $secrets:expr) => {
        Server {
            side: $side,
            host: $spec.host.clone(),
            port: $spec.port,
            database: $spec.database.clone(),
            user: $spec.user.clone(),
            password: $spec.password.clone(),
            tls: $spec.tls.clone(),
            secrets: $secrets,
            money_scale: OnceCell::new(),
            pooler: OnceCell::new(),
        }
    };
}

impl Server {
    pub fn of_source(spec: &spec::PostgresSource, secrets: Secrets) -> Self {
        server_of!(Side::Source, spec, secrets)
    }

    pub fn of_sink(spec: &spec::PostgresSink, secrets: Secrets) -> Self {
        server_of!(Side::Sink, spec, secrets)
    }

    pub fn field(&self) -> String {
        format!("spec.{}.postgres", self.side)
    }

    /// Empty if the spec gives none.
    pub fn password(&self) -> Result<Vec<u8>> {
        let Some(password) = &self.password else {
            return Ok(Vec::new());
        };
        let field = format!("{}.password", self.field());
        self.secrets.read(&field, password)
    }

    pub fn tls(&self) -> Result<ClientConfig> {
        tls::for_spec(&self.field(), &self.tls, &self.secrets)
    }

    /// The decimals that the database gives `money`, unless they are those that the job's sessions
    /// print.
    pub async fn money_scale(&self) -> Result<Option<u8>> {
        let ask = || async {
            let rows = self.ask("SELECT scale(0::money::numeric)").await?;
            let row = rows.first().ok_or_else(no_row)?;
            let scale: i32 = row.try_get(0).map_err(Fault::internal)?;
            u8::try_from(scale).map_err(Fault::internal)
        };
        let scale = *self.money_scale.get_or_try_init(ask).await?;
        if scale == money::PRINTED_SCALE {
            return Ok(None);
        }
        Ok(Some(scale))
    }

    /// Runs a quick query on a connection of its own, under the server's default settings.
    pub(super) async fn ask(&self, query: &str) -> Result<Vec<Row>> {
        let link = self.dial().await?;
        self.promptly(link.client.query_typed(query, &[])).await
    }

    /// Waits for a request that takes the server no time. A pooler holds it until a server
    /// connection is free, which may be never if the job's other sessions have them all.
    pub(super) async fn promptly<T>(
        &self,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T> {
        let seconds = ANSWER_WITHIN.as_secs();
        match timeout(ANSWER_WITHIN, request).await {
            Ok(answer) => answer.map_err(|error| self.fault(&error)),
            Err(_) if self.pooler.initialized() => Err(self.out_of_room(format!(
                "the pooler at {} gave no server connection in {seconds}s, so its pool is full or \
                 its server is down",
                self.name()
            ))),
            Err(_) => Err(self.unreachable(format_args!("no answer in {seconds}s"))),
        }
    }

    pub(super) async fn dial(&self) -> Result<Link> {
        let dialed = self.dial_by(self.config()?).await?;
        dialed.map_err(|error| self.fault(&error))
    }

    /// `None` if a pooler refuses startup options.
    pub(super) async fn dial_with(&self, options: &str) -> Result<Option<Link>> {
        let mut config = self.config()?;
        config.options(options);
        match self.dial_by(config).await? {
            Ok(link) => Ok(Some(link)),
            Err(error) if refuses_options(&error) => Ok(None),
            Err(error) => Err(self.fault(&error)),
        }
    }

    /// With no application name, which a pooler would leave on each server connection that it lent.
    fn config(&self) -> Result<Config> {
        let mut config = Config::new();
        config
            .host(&self.host)
            .port(self.port)
            .dbname(&self.database)
            .user(&self.user)
            .password(self.password()?)
            .keepalives_idle(Duration::from_secs(15))
            .keepalives_interval(Duration::from_secs(15))
            .ssl_mode(if self.tls.mode == TlsMode::Disable {
                SslMode::Disable
            } else {
                SslMode::Require
            });
        Ok(config)
    }

    async fn dial_by(&self, config: Config) -> Result<Result<Link, Error>> {
        let connecting = config.connect(MakeRustlsConnect::new(self.tls()?));
        let Ok(connected) = timeout(CONNECT_WITHIN, connecting).await else {
            return Err(self.unreachable("no answer in 10s"));
        };
        Ok(connected.map(|(client, driver)| Link {
            client: Arc::new(client),
            driver: AbortOnDropHandle::new(tokio::spawn(async move {
                // The client's next request fails if the connection has.
                let _ = driver.await;
            })),
        }))
    }

    fn name(&self) -> String {
        format!("the {} {}:{}", self.side, self.host, self.port)
    }

    pub fn unreachable(&self, cause: impl std::fmt::Display) -> Fault {
        let name = self.name();
        let field = self.field();
        let cause = cause.to_string();
        if cause.contains("does not support TLS") {
            let message = format!(
                "{name} does not offer TLS; enable it there, or set {field}.tls.mode to Disable"
            );
            return Fault::intervene(Reason::TlsFailed, message);
        }
        if cause.contains("certificate") {
            let message = format!(
                "TLS with {name} failed: {cause}; give the server's authority in {field}.tls.ca \
                 (with mode VerifyCA if its certificate does not name the host), or set \
                 {field}.tls.mode to Require to encrypt unchecked"
            );
            return Fault::intervene(Reason::TlsFailed, message);
        }
        let message =
            format!("cannot reach {name}: {cause}; check {field} and that the server is up");
        Fault::retry(self.side.unreachable(), message)
    }

    fn out_of_room(&self, what: String) -> Fault {
        let message = format!("{what}; allow the account more connections");
        match self.side {
            Side::Source => Fault::retry(Reason::SourceError, message),
            Side::Sink => Fault::retry(
                Reason::TooManyConnections,
                message + ", or set spec.limits.sinkConnections",
            ),
        }
    }

    pub fn fault(&self, error: &Error) -> Fault {
        self.fault_in(error, Subject::Definitions)
    }

    /// For a statement that reads or writes a table's rows.
    pub fn fault_in_rows(&self, error: &Error) -> Fault {
        self.fault_in(error, Subject::Rows)
    }

    fn fault_in(&self, error: &Error, subject: Subject) -> Fault {
        match (error.as_db_error(), error.source()) {
            (Some(said), _) => self
                .refusal(&said.into(), subject)
                .with_server_text(server_text(said)),
            (None, Some(cause)) => self.unreachable(cause),
            (None, None) => self.unreachable(error),
        }
    }

    pub fn refusal(&self, refusal: &Refusal, subject: Subject) -> Fault {
        let field = self.field();
        let code = refusal.code.as_str();
        let said = format!(
            "{} said: {} (error {code})",
            self.name(),
            refusal.words(subject)
        );
        match code {
            sqlstate::INVALID_AUTHORIZATION_SPECIFICATION | sqlstate::INVALID_PASSWORD => {
                Fault::intervene(
                    Reason::AccessDenied,
                    format!("{said}; check {field}.user, its password, and pg_hba.conf"),
                )
            }
            sqlstate::INVALID_CATALOG_NAME => Fault::edit(
                Reason::InvalidSpec,
                format!("{said}; check {field}.database"),
            ),
            sqlstate::INSUFFICIENT_PRIVILEGE => Fault::intervene(
                Reason::MissingPrivilege,
                format!("{said}; `tailrace check` gives the GRANT"),
            ),
            sqlstate::SERIALIZATION_FAILURE
            | sqlstate::DEADLOCK_DETECTED
            | sqlstate::LOCK_NOT_AVAILABLE => {
                Fault::new(Remedy::Contended, Reason::LockConflict, said)
            }
            sqlstate::TOO_MANY_CONNECTIONS => self.out_of_room(said),
            _ if refusal.is_among(&MAY_PASS) => Fault::retry(self.side.error(), said),
            _ => Fault::new(Remedy::Rejected, self.side.error(), said),
        }
    }
}

pub fn no_row() -> Fault {
    Fault::internal("a query gave no row")
}

fn refuses_options(error: &Error) -> bool {
    let said = error.as_db_error();
    said.is_some_and(|said| said.message().contains("startup parameter"))
}
