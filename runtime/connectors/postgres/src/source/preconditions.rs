//! What the source must be and allow, each with the statement that mends it.

use tailrace_core::{
    fault::{Fault, Reason, Result},
    finding::{Finding, Grant},
};

use super::{
    guard, handover,
    names::Owner,
    outlook::{self, Failover},
    publication::Publication,
    slot::Slot,
};
use crate::{
    connection::{Connection, OLDEST_VERSION},
    sessions::{self, Sessions},
};

/// The first whose standbys can decode their WAL.
const OLDEST_STANDBY: i32 = 160_000;

/// What is asked, the reason for a failure, and a query that gives the remedy unless it holds.
type Rule = (&'static str, Reason, &'static str);

/// For the server that the job reads.
const OF_READER: [Rule; 5] = [
    (
        "the server keeps the catalog rows that its slots need",
        Reason::SourceMisconfigured,
        "SELECT 'it is a standby whose slot any vacuum on the primary would invalidate; run ALTER SYSTEM \
         SET hot_standby_feedback = on there, and give it a primary_slot_name' WHERE pg_is_in_recovery() \
         AND NOT current_setting('hot_standby_feedback')::bool",
    ),
    (
        "the WAL is logical",
        Reason::SourceMisconfigured,
        "SELECT 'wal_level is ' || current_setting('wal_level') || '; run ALTER SYSTEM SET \
         wal_level = logical, and restart the server' WHERE current_setting('wal_level') <> \
         'logical'",
    ),
    (
        "the source allows replication slots",
        Reason::SourceMisconfigured,
        "SELECT format('%s is 0; run ALTER SYSTEM SET %1$s = 10, and restart the server', name) \
         FROM pg_settings WHERE name IN ('max_replication_slots', 'max_wal_senders') AND setting \
         = '0'",
    ),
    (
        "the job cannot be taken for a synchronous standby",
        Reason::SourceMisconfigured,
        "SELECT 'synchronous_standby_names has *, so commits could wait for this job''s \
         checkpoints; list the standbys by name' WHERE \
         current_setting('synchronous_standby_names') ~ '[*]'",
    ),
    (
        "the database's text has a known encoding",
        Reason::SourceUnsupported,
        "SELECT 'its encoding is SQL_ASCII, which says nothing of what its text means; convert \
         the database to UTF8' WHERE current_setting('server_encoding') = 'SQL_ASCII'",
    ),
];

/// Something that the account must be allowed.
struct Privilege {
    what: &'static str,
    /// What is wrong without it.
    lack: &'static str,
    /// Gives the statement that grants it, unless the account has it.
    query: &'static str,
    /// Ends the message.
    otherwise: &'static str,
}

const TO_RUN_BLOCKS: Privilege = Privilege {
    what: "the server can end the job's reads by itself",
    lack: "the account cannot run a DO block",
    query: "SELECT format('GRANT USAGE ON LANGUAGE plpgsql TO %I', current_user) \
            WHERE NOT has_language_privilege('plpgsql', 'USAGE')",
    otherwise: "",
};

/// Amazon RDS lets nobody give the attribute, and has a role in its place.
const TO_REPLICATE: Privilege = Privilege {
    what: "the account may read the WAL",
    lack: "the account lacks REPLICATION",
    query: "SELECT format(CASE WHEN to_regrole('rds_replication') IS NULL \
            THEN 'ALTER ROLE %I REPLICATION' ELSE 'GRANT rds_replication TO %I' END, current_user) \
            WHERE NOT EXISTS (SELECT FROM pg_roles \
            WHERE (rolname = current_user AND (rolreplication OR rolsuper)) \
            OR (rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')))",
    otherwise: "",
};

const TO_PUBLISH: Privilege = Privilege {
    what: "the account may make a publication",
    lack: "the account cannot make a publication",
    query: "SELECT format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user) \
            WHERE NOT has_database_privilege(current_database(), 'CREATE')",
    otherwise: ", or have an administrator make one and name it in spec.source.postgres.publication",
};

impl Privilege {
    async fn finding(&self, connection: &Connection) -> Result<Finding> {
        let Some(grant) = connection.list::<String>(self.query, &[]).await?.pop() else {
            return Ok(Finding::new(self.what, Ok(())));
        };
        let message = format!("the source: {}; run {grant}{}", self.lack, self.otherwise);
        Ok(Finding::lacking(self.what, message, Grant::OnSource(grant)))
    }
}

const BOUNDED_WAL: &str = "SELECT 'max_slot_wal_keep_size is not set, so a job that is down for long \
                           fills the source''s disk; set it below what that can hold' WHERE \
                           current_setting('max_slot_wal_keep_size') = '-1'";

pub async fn findings(publication: &Publication, slot: &Slot<'_>) -> Result<Vec<Finding>> {
    let Sessions { primary, reader } = slot.sessions;
    let mut findings = vec![
        Finding::unless("the source's version is supported", too_old(reader).await?),
        Finding::unless(
            "the source's primary can be reached",
            no_primary(slot.sessions).await?,
        ),
    ];
    for rule in OF_READER {
        findings.push(apply(rule, reader).await?);
    }
    findings.push(TO_RUN_BLOCKS.finding(reader).await?);
    findings.push(TO_REPLICATE.finding(reader).await?);
    match publication.owner {
        Owner::Job => findings.push(TO_PUBLISH.finding(primary).await?),
        Owner::Administrator => findings.extend(handover::findings(publication, slot).await?),
    }
    findings.extend([
        Finding::advised(
            "the slot survives a failover",
            Failover::read(slot).await?.advice(),
        ),
        Finding::advised(
            "the WAL that a slot keeps is bounded",
            reader.list(BOUNDED_WAL, &[]).await?.pop(),
        ),
        Finding::advised(
            "the WAL carries every table that the patterns match",
            outlook::unlogged_warning(&publication.list().await?.unlogged),
        ),
        guard::finding(primary, publication.owner).await?,
    ]);
    Ok(findings)
}

async fn apply((what, reason, query): Rule, connection: &Connection) -> Result<Finding> {
    let remedy = connection.list::<String>(query, &[]).await?.pop();
    let fault = remedy.map(|remedy| Fault::intervene(reason, remedy).about("the source"));
    Ok(Finding::unless(what, fault))
}

async fn too_old(reader: &Connection) -> Result<Option<Fault>> {
    let version = reader.version().await?;
    let message = if version < OLDEST_VERSION {
        "the source must be PostgreSQL 14 or later"
    } else if version < OLDEST_STANDBY && sessions::is_standby(reader).await? {
        "the source is a standby, which can be read from PostgreSQL 16 on; point spec.source at the primary"
    } else {
        return Ok(None);
    };
    Ok(Some(Fault::intervene(Reason::SourceUnsupported, message)))
}

async fn no_primary(sessions: &Sessions) -> Result<Option<Fault>> {
    if sessions::is_standby(&sessions.primary).await? {
        let message = match sessions.standby() {
            Some(_) => "spec.source.postgres.primary is a standby too",
            None => {
                "the source is a standby; point spec.source at the primary, or to read this server, \
                     give the primary in spec.source.postgres.primary"
            }
        };
        // During a failover, an address can lead to a server that is yet to be promoted.
        return Ok(Some(Fault::retry(Reason::SourceMisconfigured, message)));
    }
    if let Some(standby) = sessions.standby()
        && standby.identity().await? != sessions.primary.identity().await?
    {
        let message =
            "spec.source.postgres.primary is not the primary of the standby that the job reads";
        return Ok(Some(Fault::edit(Reason::InvalidSpec, message)));
    }
    Ok(None)
}
