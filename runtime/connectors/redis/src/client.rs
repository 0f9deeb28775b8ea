//! One connection to Redis, and the transactions that run only under the job's epoch.

use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError,
    aio::MultiplexedConnection, cmd,
};
use tailrace_core::{
    counter::Seal,
    fault::{Fault, Remedy, Result},
    secrets::Secrets,
    sink::FencingToken,
};
use tailrace_crds::stores::RedisSink;
use tailrace_net::{ANSWER_WITHIN, CONNECT_WITHIN, Remote};
use tokio_util::task::AbortOnDropHandle;

use crate::record::Record;

/// How often a transaction is sent while the job's key changes under it.
const ATTEMPTS: usize = 10;

/// A connection that is signed in, and on the spec's database.
pub struct Client {
    pub remote: Remote,
    connection: MultiplexedConnection,
    _driver: AbortOnDropHandle<()>,
    state_schema: String,
}

impl Client {
    pub async fn connect(spec: &RedisSink, secrets: &Secrets, state_schema: &str) -> Result<Self> {
        let remote = Remote::new("spec.sink.redis", &spec.host, spec.port, &spec.tls, secrets);
        let socket = remote.dial().await?;
        let info = RedisConnectionInfo::default();
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(ANSWER_WITHIN));
        let connecting = MultiplexedConnection::new_with_config(&info, socket, config);
        let connected = tokio::time::timeout(CONNECT_WITHIN, connecting)
            .await
            .map_err(|_| remote.unreachable("no answer in 10s"))?;
        let (connection, driver) = connected.map_err(|error| fault(&remote, &error))?;
        let mut client = Self {
            remote,
            connection,
            _driver: AbortOnDropHandle::new(tokio::spawn(driver)),
            state_schema: state_schema.to_owned(),
        };
        if let Some(password) = client.remote.password("password", spec.password.as_ref())? {
            client
                .ask::<()>(cmd("AUTH").arg(&spec.user).arg(password))
                .await?;
        }
        if spec.database != 0 {
            client.ask::<()>(cmd("SELECT").arg(spec.database)).await?;
        }
        Ok(client)
    }

    pub async fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        command
            .query_async(&mut self.connection)
            .await
            .map_err(|error| fault(&self.remote, &error))
    }

    pub async fn ask_all<T: FromRedisValue>(&mut self, commands: &Pipeline) -> Result<T> {
        commands
            .query_async(&mut self.connection)
            .await
            .map_err(|error| fault(&self.remote, &error))
    }

    /// Runs the commands as one transaction, unless a later epoch has begun.
    pub async fn run(&mut self, token: &FencingToken, commands: &mut Pipeline) -> Result<()> {
        for _ in 0..ATTEMPTS {
            self.watch_own(token).await?;
            if self.run_watched(commands).await? {
                return Ok(());
            }
        }
        Err(self.overtaken())
    }

    pub async fn raise_epoch(&mut self, token: &FencingToken) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let mark = match self.watch(&token.job).await? {
                Some(known) if known.epoch > token.epoch => return Err(Fault::fenced()),
                Some(known) if known.lineage == token.lineage => known.mark,
                _ => None,
            };
            let record = Record {
                lineage: token.lineage.clone(),
                epoch: token.epoch,
                mark,
            };
            if self.store_watched(&token.job, &record).await? {
                return Ok(());
            }
        }
        Err(self.overtaken())
    }

    pub async fn raise_mark(&mut self, token: &FencingToken, mark: Seal) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let mut record = self.watch_own(token).await?;
            if record.mark >= Some(mark) {
                return Ok(());
            }
            record.mark = Some(mark);
            if self.store_watched(&token.job, &record).await? {
                return Ok(());
            }
        }
        Err(self.overtaken())
    }

    pub async fn record(&mut self, job: &str) -> Result<Option<Record>> {
        let key = self.own_key(job);
        let value: Option<String> = self.ask(cmd("GET").arg(key)).await?;
        value.as_deref().map(Record::parse).transpose()
    }

    pub async fn remove_record(&mut self, token: &FencingToken) -> Result<()> {
        let key = self.own_key(&token.job);
        self.run(token, redis::pipe().del(key)).await
    }

    /// Fails unless the key is of this very epoch. If Redis has lost that, the next one sees what
    /// has become of the mark.
    pub async fn watch_own(&mut self, token: &FencingToken) -> Result<Record> {
        match self.watch(&token.job).await? {
            Some(record) if record.lineage != token.lineage || record.epoch > token.epoch => {
                Err(Fault::fenced())
            }
            Some(record) if record.epoch == token.epoch => Ok(record),
            _ => {
                let message = "has lost the job's own key, or its last value";
                Err(self.remote.fault(Remedy::Retry, message))
            }
        }
    }

    /// It has no colon, and so is no row's key.
    pub fn own_key(&self, name: &str) -> String {
        format!("{}/{name}", self.state_schema.replace(':', "_"))
    }

    /// Reads the job's key, and has the next transaction run only if that stays as it is.
    async fn watch(&mut self, job: &str) -> Result<Option<Record>> {
        let key = self.own_key(job);
        let (value,): (Option<String>,) = self
            .ask_all(redis::pipe().cmd("WATCH").arg(&key).ignore().get(&key))
            .await?;
        value.as_deref().map(Record::parse).transpose()
    }

    /// Returns false, with none of them run, if the watched key has changed.
    async fn run_watched(&mut self, commands: &mut Pipeline) -> Result<bool> {
        let outcome: Option<()> = self.ask_all(commands.atomic()).await?;
        Ok(outcome.is_some())
    }

    async fn store_watched(&mut self, job: &str, record: &Record) -> Result<bool> {
        let key = self.own_key(job);
        self.run_watched(redis::pipe().set(key, record.to_string()))
            .await
    }

    fn overtaken(&self) -> Fault {
        let why = "takes longer over a batch than the job does between checkpoints; raise \
                   spec.checkpoint.interval";
        self.remote.fault(Remedy::Retry, why)
    }
}

/// The server's message may hold a key, so only its code is taken.
fn fault(remote: &Remote, error: &RedisError) -> Fault {
    let first = error
        .clone()
        .into_server_errors()
        .and_then(|errors| Some(errors.first()?.1.code().to_owned()));
    match first.as_deref().or(error.code()) {
        Some(code @ ("NOAUTH" | "WRONGPASS" | "NOPERM")) => {
            remote.denied(format_args!("says {code}"))
        }
        Some(code) => remote.fault(Remedy::Retry, format_args!("says {code}")),
        None if error.is_io_error() => remote.unreachable(error),
        None => remote.garbled(),
    }
}
