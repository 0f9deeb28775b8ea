//! Refuses a source that takes writes from other servers and leaves them out of its own binary log.
//!
//! It does so with `log_replica_updates` off, which is MariaDB's default, if it is a replica or a
//! Galera node. Group Replication does not start with that setting. The setting cannot change while
//! the server runs, but the server can become a replica at any time, so a job watches for as long
//! as it reads the binlog.
//!
//! MariaDB shows its replica connections only to an account with a further privilege. Anyone may
//! see how many are applying, and the last GTIDs that any has applied, so a server that has never
//! replicated needs no grant.

use std::time::Duration;

use mysql_async::Row;
use tailrace_core::fault::{Fault, Reason, Result};

use super::origin::{Origin, misconfigured};
use crate::{connection::Conn, error_code, grants::Grants};

const WATCH_EVERY: Duration = Duration::from_secs(2);

/// What every account can learn.
#[derive(Default)]
struct Replication {
    logs_updates: bool,
    is_galera_node: bool,
    /// MariaDB's alone, like the next.
    is_applying: bool,
    last_applied: String,
}

/// The server's connections to other sources, whether they run or not.
#[derive(Clone, Copy)]
enum Channels {
    Absent,
    Present,
    /// The account may not see them.
    Hidden,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    LogsAll,
    GaleraNode,
    Replica,
    Unknown,
}

fn judge(replication: &Replication, channels: Channels) -> Verdict {
    match channels {
        _ if replication.logs_updates => Verdict::LogsAll,
        _ if replication.is_galera_node => Verdict::GaleraNode,
        _ if replication.is_applying => Verdict::Replica,
        Channels::Present => Verdict::Replica,
        Channels::Hidden if !replication.last_applied.is_empty() => Verdict::Unknown,
        Channels::Hidden | Channels::Absent => Verdict::LogsAll,
    }
}

async fn read(origin: &Origin, conn: &mut Conn) -> Result<Replication> {
    let names = [
        "log_slave_updates",
        "log_replica_updates",
        "wsrep_on",
        "gtid_slave_pos",
    ];
    let variables = origin.variables(conn, &names).await?;
    let is_on = |name: &str| variables.get(name).is_some_and(|value| value == "ON");
    let mut replication = Replication {
        logs_updates: is_on("log_slave_updates") || is_on("log_replica_updates"),
        is_galera_node: is_on("wsrep_on"),
        ..Replication::default()
    };
    if origin.dialect.mariadb && !replication.logs_updates {
        let status: Vec<(String, u64)> = origin
            .query(conn, "SHOW GLOBAL STATUS LIKE 'Slaves_running'")
            .await?;
        let (Some((_, running)), Some(last_applied)) =
            (status.first(), variables.get("gtid_slave_pos"))
        else {
            return Err(Fault::internal(
                "the source does not say whether it replicates",
            ));
        };
        replication.is_applying = *running > 0;
        replication.last_applied.clone_from(last_applied);
    }
    Ok(replication)
}

async fn channels(origin: &Origin, conn: &mut Conn) -> Result<Channels> {
    let query = if origin.dialect.mariadb {
        // Without ALL, named connections are left out.
        "SHOW ALL SLAVES STATUS"
    } else if origin.dialect.version >= 80022 {
        "SHOW REPLICA STATUS"
    } else {
        "SHOW SLAVE STATUS"
    };
    match conn.query::<Row, _>(query).await {
        Ok(rows) if rows.is_empty() => Ok(Channels::Absent),
        Ok(_) => Ok(Channels::Present),
        Err(error)
            if origin.dialect.mariadb
                && error_code::of(&error) == Some(error_code::PRIVILEGE_NEEDED) =>
        {
            Ok(Channels::Hidden)
        }
        Err(error) => Err(origin.server.fault(error)),
    }
}

/// The one for which MariaDB shows its replica connections.
pub fn privilege_to_see(origin: &Origin) -> &'static str {
    if origin.dialect.version >= 100509 {
        "SLAVE MONITOR"
    } else {
        "REPLICATION SLAVE ADMIN"
    }
}

async fn require(origin: &Origin, conn: &mut Conn, verdict: Verdict) -> Result<()> {
    let name = if origin.dialect.is_mysql_since(80026) {
        "log_replica_updates"
    } else {
        "log_slave_updates"
    };
    let role = match verdict {
        Verdict::LogsAll => return Ok(()),
        Verdict::GaleraNode => "a Galera node",
        Verdict::Replica => "a replica",
        Verdict::Unknown => {
            let grants = Grants::load(conn)
                .await
                .map_err(|error| origin.server.fault(error))?;
            let message = format!(
                "the source has {name} = OFF and has been a replica, and the account may not see \
                 whether it still is one; {}",
                grants.statement(privilege_to_see(origin), None)
            );
            return Err(Fault::intervene(Reason::MissingPrivilege, message));
        }
    };
    let remedy = format!(
        "it is {role}, so its binlog lacks what is written through other servers. Restart it \
         with --{}, and if the job has already run, start over with a `reset` operation",
        name.replace('_', "-")
    );
    Err(misconfigured(name, "OFF", &remedy))
}

pub async fn check(origin: &Origin, conn: &mut Conn) -> Result<()> {
    let replication = read(origin, conn).await?;
    if replication.logs_updates {
        return Ok(());
    }
    let channels = channels(origin, conn).await?;
    require(origin, conn, judge(&replication, channels)).await
}

/// Fails once the source begins to replicate, and returns at once if it would log that.
pub async fn watch(origin: &Origin) -> Result<()> {
    let mut conn = origin.connect().await?;
    let first = read(origin, &mut conn).await?;
    if first.logs_updates {
        return Ok(());
    }
    loop {
        tokio::time::sleep(WATCH_EVERY).await;
        let now = read(origin, &mut conn).await?;
        // MariaDB's GTIDs also show a connection that came and went between two looks.
        let channels = if !origin.dialect.mariadb {
            channels(origin, &mut conn).await?
        } else if now.last_applied == first.last_applied {
            Channels::Absent
        } else {
            Channels::Present
        };
        require(origin, &mut conn, judge(&now, channels)).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_that_may_take_unlogged_writes_is_refused() {
        let fresh = Replication::default;
        let former = || Replication {
            last_applied: "0-1-7".into(),
            ..fresh()
        };
        for (replication, channels, expected) in [
            (fresh(), Channels::Hidden, Verdict::LogsAll),
            (fresh(), Channels::Present, Verdict::Replica),
            (former(), Channels::Absent, Verdict::LogsAll),
            (former(), Channels::Hidden, Verdict::Unknown),
            (
                Replication {
                    is_applying: true,
                    ..fresh()
                },
                Channels::Hidden,
                Verdict::Replica,
            ),
            (
                Replication {
                    is_galera_node: true,
                    ..fresh()
                },
                Channels::Absent,
                Verdict::GaleraNode,
            ),
            (
                Replication {
                    is_galera_node: true,
                    logs_updates: true,
                    ..former()
                },
                Channels::Present,
                Verdict::LogsAll,
            ),
        ] {
            assert_eq!(judge(&replication, channels), expected);
        }
    }
}
