//! What the source must be set to and allow, each with the statement that mends it. A check that
//! cannot be made has failed.

use std::collections::BTreeSet;

use mysql_async::Row;
use tailrace_core::{
    fault::{Fault, Reason, Result, Side},
    finding::{Finding, Grant},
    source::SourceInfo,
    target::Target,
};

use super::{
    origin::{Origin, cell, misconfigured},
    position::Scheme,
    rds, replication,
    visibility::{self, Selection},
};
use crate::{
    catalog::SYSTEM_SCHEMAS,
    connection::{self, Conn},
    dialect::{DIALECT, Dialect},
    error_code,
    grants::Grants,
};

/// In MariaDB.
const TO_SEE_REPLICAS: &str = "REPLICATION MASTER ADMIN";

/// `name` is this job's, among the server's replicas.
pub async fn inspect(
    origin: &Origin,
    conn: &mut Conn,
    selection: &Selection,
    server_id: Option<u32>,
    name: &str,
) -> Result<SourceInfo> {
    let fault = |error| origin.server.fault(error);
    let names = ["log_bin", "binlog_format", "binlog_row_image", "server_id"];
    let variables = origin.variables(conn, &names).await?;
    let grants = Grants::load(conn).await.map_err(fault)?;
    let get = |name: &str| variables.get(name).map_or("", String::as_str);
    // A derived id is random, so only a given one can clash.
    let id_is_free = match server_id {
        Some(id) => {
            let id = id.to_string();
            require_free_id(origin, conn, &grants, &id, get("server_id"), name).await
        }
        None => Ok(()),
    };
    let mut id_is_free = Finding::new("no other reader has the job's server id", id_is_free);
    let logs_replicated = replication::check(origin, conn).await;
    let mut logs_replicated = Finding::new("the source logs what it replicates", logs_replicated);
    // In MySQL, the privileges for the binlog also show these.
    if origin.dialect.mariadb {
        let grant = |privilege: &str| Grant::OnSource(grants.statement(privilege, None));
        id_is_free = id_is_free.mended_by(grant(TO_SEE_REPLICAS));
        logs_replicated = logs_replicated.mended_by(grant(replication::privilege_to_see(origin)));
    }
    let logs_every_schema = require_no_filter(origin, conn).await;
    let hidden = visibility::check(origin, conn, &grants, selection)
        .await
        .unwrap_or_else(|fault| vec![Finding::new(visibility::SEES_ALL, Err(fault))]);
    let mut findings = vec![
        Finding::new(
            "the source's version is supported",
            require_version(&origin.dialect),
        ),
        Finding::new(
            "the source keeps a binary log",
            require_setting(
                "log_bin",
                get("log_bin"),
                "ON",
                "restart it with the binary log on (--log-bin)",
            ),
        ),
        Finding::new(
            "the source logs rows",
            require_setting(
                "binlog_format",
                get("binlog_format"),
                "ROW",
                "run SET GLOBAL binlog_format = ROW, put that in its configuration, and have its \
                 clients reconnect",
            ),
        ),
        may_read_binlog(&origin.dialect, &grants),
        logs_replicated,
        Finding::new("the source logs every schema", logs_every_schema),
        id_is_free,
    ];
    findings.extend(Finding::or_holding(visibility::SEES_ALL, hidden));
    Ok(SourceInfo {
        dialect: DIALECT,
        spells_ddl: true,
        server: connection::identity(conn).await.map_err(fault)?,
        ignores_case: origin.dialect.lower_case_names,
        system_schemas: SYSTEM_SCHEMAS,
        partial_images: get("binlog_row_image") != "FULL",
        truncates_in_transactions: false,
        findings,
    })
}

fn require_version(dialect: &Dialect) -> Result<()> {
    let oldest = if dialect.mariadb { 100500 } else { 80017 };
    if dialect.version < oldest {
        let remedy = "Tailrace needs MySQL 8.0.17 or MariaDB 10.5, or later";
        return Err(misconfigured(
            "version",
            &dialect.version.to_string(),
            remedy,
        ));
    }
    Ok(())
}

fn require_setting(name: &str, found: &str, needed: &str, remedy: &str) -> Result<()> {
    if found != needed {
        return Err(misconfigured(name, found, remedy));
    }
    Ok(())
}

fn may_read_binlog(dialect: &Dialect, grants: &Grants) -> Finding {
    let mut needed = vec!["REPLICATION SLAVE"];
    // SUPER stands in for the second.
    if !grants.has_any(&["SUPER"]) {
        needed.push(if dialect.mariadb {
            "BINLOG MONITOR"
        } else {
            "REPLICATION CLIENT"
        });
    }
    let what = "the account may read the source's binlog";
    grants.finding(what, Side::Source, &needed, None)
}

/// The server filters a statement by its session's default schema, whichever table the statement is
/// about. So any filter drops a `TRUNCATE` or an `ALTER` of a captured table that is run from a
/// schema which is left out.
async fn require_no_filter(origin: &Origin, conn: &mut Conn) -> Result<()> {
    let status = origin.status(conn).await?;
    for (option, schemas) in [
        ("binlog-do-db", status.logged_schemas),
        ("binlog-ignore-db", status.ignored_schemas),
    ] {
        if !schemas.is_empty() {
            let remedy = "its binlog therefore lacks any DDL, such as TRUNCATE, that is run on a \
                          captured table while a schema that is left out is the default one. \
                          Restart it without that option, and filter on its replicas instead";
            return Err(misconfigured(option, &schemas, remedy));
        }
    }
    Ok(())
}

/// Two readers with one id end each other's connections in turn. `own` is the source's id.
async fn require_free_id(
    origin: &Origin,
    conn: &mut Conn,
    grants: &Grants,
    id: &str,
    own: &str,
    name: &str,
) -> Result<()> {
    if id == own {
        return Err(Fault::edit(
            Reason::InvalidSpec,
            "spec.source.mysql.serverId: it is the source's own server_id; choose another",
        ));
    }
    let query = if origin.dialect.is_mysql_since(80022) {
        "SHOW REPLICAS"
    } else {
        "SHOW SLAVE HOSTS"
    };
    let replicas: Vec<Row> = match conn.query(query).await {
        Ok(replicas) => replicas,
        Err(error)
            if origin.dialect.mariadb
                && error_code::of(&error) == Some(error_code::PRIVILEGE_NEEDED) =>
        {
            let message = format!(
                "spec.source.mysql.serverId: the account may not see whether another replica \
                 reads the source as {id}; leave it out, or {}",
                grants.statement(TO_SEE_REPLICAS, None)
            );
            return Err(Fault::intervene(Reason::MissingPrivilege, message));
        }
        Err(error) => return Err(origin.server.fault(error)),
    };
    for replica in &replicas {
        if cell::<String>(replica, 0)? == id && cell::<String>(replica, 1)? != name {
            let message = format!(
                "spec.source.mysql.serverId: another replica or job reads the source as {id}; \
                 choose another, or leave it out"
            );
            return Err(Fault::intervene(Reason::ServerIdTaken, message));
        }
    }
    Ok(())
}

/// Snapshots take a brief lock where the position of a read cannot be had otherwise.
///
/// RDS's retention is checked here and not at each start: to refuse a job that has a position would
/// be the surest way to lose its binlog.
pub async fn review(
    origin: &Origin,
    conn: &mut Conn,
    targets: &[Target],
    takes_locks: bool,
) -> Result<Vec<Finding>> {
    let variables = origin.variables(conn, &["binlog_row_image"]).await?;
    let partial_images = variables
        .get("binlog_row_image")
        .is_none_or(|image| image != "FULL");
    let always = takes_locks || origin.scheme != Scheme::Gtid || partial_images;
    let locked: BTreeSet<_> = targets
        .iter()
        .filter(|target| always || target.key.is_empty())
        .map(|target| &*target.source.schema)
        .collect();
    let grants = Grants::load(conn)
        .await
        .map_err(|error| origin.server.fault(error))?;
    let finding = |schema: &str| {
        let what = format!("the account may lock tables in {schema} for their snapshot");
        grants.finding(what, Side::Source, &["LOCK TABLES"], Some((schema, None)))
    };
    let mut findings: Vec<_> = locked.into_iter().map(finding).collect();
    findings.extend(rds::review(origin, conn, &grants).await?);
    Ok(findings)
}
