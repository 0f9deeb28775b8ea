//! Amazon RDS and Aurora purge binlogs by a setting of their own, by default as soon as they can.

use mysql_async::{Error, Row};
use tailrace_core::{
    fault::{Fault, Reason, Result},
    finding::{Finding, Grant},
};

use super::origin::{Origin, cell, misconfigured};
use crate::{connection::Conn, grants::Grants};

const SETTING: &str = "binlog retention hours";
/// The first two show only to an account that has a privilege on them.
const IS_RDS: &str = "SELECT EXISTS (SELECT 1 FROM information_schema.tables WHERE table_schema = \
                      'mysql' AND table_name = 'rds_configuration') OR EXISTS (SELECT 1 FROM \
                      information_schema.routines WHERE routine_schema = 'mysql' AND routine_name \
                      = 'rds_show_configuration') OR @@basedir LIKE '/rdsdbbin/%'";
/// The account may be allowed either.
const READINGS: [&str; 2] = [
    "SELECT name, value FROM mysql.rds_configuration",
    "CALL mysql.rds_show_configuration()",
];

/// `None` for any other server.
pub async fn review(origin: &Origin, conn: &mut Conn, grants: &Grants) -> Result<Option<Finding>> {
    let is_rds: Vec<bool> = origin.query(conn, IS_RDS).await?;
    if is_rds != [true] {
        return Ok(None);
    }
    let outcome = require_retention(origin, conn, grants).await;
    let finding = Finding::new("RDS retains the binary log", outcome);
    Ok(Some(finding.mended_by(Grant::OnSource(grant(grants)))))
}

fn grant(grants: &Grants) -> String {
    format!(
        "GRANT EXECUTE ON PROCEDURE mysql.rds_show_configuration TO {}",
        grants.account
    )
}

async fn require_retention(origin: &Origin, conn: &mut Conn, grants: &Grants) -> Result<()> {
    for reading in READINGS {
        match conn.query::<Row, _>(reading).await {
            Ok(settings) => return require_hours(&settings),
            Err(Error::Server(_)) => {}
            Err(error) => return Err(origin.server.fault(error)),
        }
    }
    let message = format!(
        "the source is on RDS, and the account may not see its {SETTING}; {}",
        grant(grants)
    );
    Err(Fault::intervene(Reason::MissingPrivilege, message))
}

fn require_hours(settings: &[Row]) -> Result<()> {
    let mut hours: Option<String> = None;
    for setting in settings {
        if cell::<String>(setting, 0)? == SETTING {
            hours = cell(setting, 1)?;
        }
    }
    let hours = hours.as_deref().unwrap_or("NULL");
    if hours.parse::<u32>().is_ok_and(|hours| hours > 0) {
        return Ok(());
    }
    let remedy = format!(
        "RDS then purges a binlog within minutes, and a short pause would lose changes. CALL \
         mysql.rds_set_configuration('{SETTING}', 168)"
    );
    Err(misconfigured(SETTING, hours, &remedy))
}
