//! What the sink must be and allow, each with the statement that mends it.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_core::{
    fault::{Fault, Reason, Result},
    finding::{Finding, Grant},
    sink::{Owns, SinkInfo},
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::{Delivery, InvalidDates, Policy};
use tailrace_postgres_types::DIALECT;

use super::{
    clone, ddl, fidelity, room,
    shape::{self, Shape},
    site::Site,
};
use crate::{
    catalog::{self, Relation},
    connection::{Connection, OLDEST_VERSION},
};

/// Each of a job's lanes may have a transaction prepared.
const PREPARED: &str = "SELECT 'max_prepared_transactions is 0; run ALTER SYSTEM SET \
                        max_prepared_transactions = 100 (a job needs four for each worker), and \
                        restart the server' WHERE current_setting('max_prepared_transactions') = \
                        '0'";

const MAY_WRITE: &str = "the account may write the targets";
/// From this version on, the right to change a setting can be granted.
const SETTINGS_GRANTED_FROM: i32 = 150_000;

fn lacking(what: &str, grant: String) -> Finding {
    let message = format!("the sink's account lacks a privilege; run {grant}");
    Finding::lacking(what, message, Grant::OnSink(grant))
}

/// The query gives the statement that grants what is missing, if anything is.
async fn lack(connection: &Connection, query: &str, parameters: &[&str]) -> Result<Option<String>> {
    Ok(connection.list::<String>(query, parameters).await?.pop())
}

/// For an account that may not write as a replica.
async fn lack_of_replica_role(
    connection: &Connection,
    name: &TableName,
) -> Result<Option<Finding>> {
    let Err(fault) = fidelity::require_inert(connection, name).await else {
        return Ok(None);
    };
    let failure = Finding::new(MAY_WRITE, Err(fault));
    if connection.version().await? < SETTINGS_GRANTED_FROM {
        return Ok(Some(failure));
    }
    let query =
        "SELECT format('GRANT SET ON PARAMETER session_replication_role TO %I', current_user)";
    let grant: String = connection.value(query, &[]).await?;
    Ok(Some(failure.mended_by(Grant::OnSink(grant))))
}

async fn lack_in_schema(
    connection: &Connection,
    schema: &str,
    creates: bool,
) -> Result<Option<String>> {
    let query = "SELECT CASE WHEN n.oid IS NULL THEN format('GRANT CREATE ON DATABASE %I TO %I', \
                 current_database(), current_user) ELSE format('GRANT USAGE, CREATE ON SCHEMA %I \
                 TO %I', $1, current_user) END FROM (SELECT) one LEFT JOIN pg_namespace n ON \
                 nspname = $1 WHERE NOT coalesce( has_schema_privilege(n.oid, 'USAGE') AND \
                 has_schema_privilege(n.oid, $2), has_database_privilege(current_database(), \
                 'CREATE'))";
    lack(
        connection,
        query,
        &[schema, if creates { "CREATE" } else { "USAGE" }],
    )
    .await
}

async fn lack_on_table(
    connection: &Connection,
    sink: &Relation,
    policy: Policy,
) -> Result<Option<String>> {
    let query = match policy {
        Policy::Evolve | Policy::Lenient => {
            "SELECT format('ALTER TABLE %s OWNER TO %I', oid::regclass, current_user) FROM \
             pg_class WHERE oid = $1::oid AND NOT pg_has_role(relowner, 'USAGE')"
        }
        Policy::Ignore | Policy::Fail => {
            "SELECT format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %I', $1::oid::regclass, \
             current_user) FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) wanted WHERE \
             NOT has_table_privilege($1::oid, wanted)"
        }
    };
    lack(connection, query, &[&sink.oid.to_string()]).await
}

pub async fn inspect(site: &Site, job: &str, delivery: Delivery) -> Result<SinkInfo> {
    let connection = site.server.connect().await?;
    let mut supported = Ok(());
    if connection.version().await? < OLDEST_VERSION {
        let message = "the sink must be PostgreSQL 14 or later";
        supported = Err(Fault::intervene(Reason::SinkUnsupported, message));
    }
    let mut findings = vec![Finding::new("the sink's version is supported", supported)];
    if delivery == Delivery::TwoPhase {
        let remedy = connection.list::<String>(PREPARED, &[]).await?.pop();
        let fault = remedy
            .map(|remedy| Fault::intervene(Reason::SinkMisconfigured, remedy).about("the sink"));
        findings.push(Finding::unless(
            "the sink allows prepared transactions",
            fault,
        ));
    }
    let mut registration = None;
    if delivery != Delivery::AtLeastOnce {
        let what = "the account may keep the ledger";
        match lack_in_schema(&connection, &site.state_schema, true).await? {
            Some(grant) => findings.push(lacking(what, grant)),
            None => {
                registration = site.registration(&connection, job).await?;
                findings.push(Finding::new(what, Ok(())));
            }
        }
    }
    let connections = room::for_job(&connection, registration.as_ref(), delivery).await?;
    Ok(SinkInfo {
        server: clone::server_name(&connection, site.source.as_ref()).await?,
        connections: Some(connections),
        dialect: DIALECT,
        registration,
        findings,
        takes_ordered_batches: true,
        ..SinkInfo::default()
    })
}

pub async fn review(
    site: &Site,
    targets: &[Target],
    policy: Policy,
    owns: Owns<'_>,
) -> Result<Vec<Finding>> {
    let connection = site.server.connect().await?;
    let writable = takes_writes(&connection).await?;
    let mut findings = vec![writable.with_remarks(unfit_dates(site, targets))];
    let names: Vec<_> = targets.iter().map(|target| target.name.clone()).collect();
    let existing = catalog::read(&connection, None, &names, &[]).await?;
    let existing: BTreeMap<_, _> = existing.iter().map(|sink| (&sink.name, sink)).collect();
    let mut lacks = Vec::new();
    let mut misfits = Vec::new();
    for schema in names
        .iter()
        .map(|name| &name.schema)
        .collect::<BTreeSet<_>>()
    {
        let creates = policy == Policy::Evolve
            || names
                .iter()
                .any(|name| name.schema == *schema && !existing.contains_key(name));
        if let Some(grant) = lack_in_schema(&connection, schema, creates).await? {
            lacks.push(lacking(MAY_WRITE, grant));
        }
    }
    let may_be_replica = fidelity::become_replica(&connection).await?;
    for target in targets {
        misfits.extend(ddl::require_short_names(target).err());
        let Some(&sink) = existing.get(&target.name) else {
            continue;
        };
        if let Some(grant) = lack_on_table(&connection, sink, policy).await? {
            lacks.push(lacking(MAY_WRITE, grant));
        }
        if !may_be_replica {
            lacks.extend(lack_of_replica_role(&connection, &target.name).await?);
        }
        misfits.extend(
            fidelity::require_logged(&connection, &target.name)
                .await
                .err(),
        );
        if !owns(&target.name) {
            misfits.extend(require_fit(target, sink).err());
        }
    }
    findings.extend(Finding::or_holding(MAY_WRITE, lacks));
    findings.extend(Finding::each(
        "the targets that exist can take the source's rows",
        misfits,
    ));
    Ok(findings)
}

/// Another kind of source may have zero dates, which PostgreSQL cannot hold.
fn unfit_dates(site: &Site, targets: &[Target]) -> Vec<(TableName, String)> {
    if site.source.is_some() || site.replacements.dates != InvalidDates::Stall {
        return Vec::new();
    }
    let mut remarks = Vec::new();
    for target in targets {
        let mut columns = target.def.columns.iter();
        if columns.any(|column| column.data_type.has_date()) {
            let remark = "a zero date would pause it: see invalidDates";
            remarks.push((target.source.clone(), remark.to_owned()));
        }
    }
    remarks
}

async fn takes_writes(connection: &Connection) -> Result<Finding> {
    let query = "SELECT current_setting('transaction_read_only')::bool";
    let mut outcome = Ok(());
    if connection.value::<bool>(query, &[]).await? {
        let remedy = "the sink is read-only; point spec.sink at the primary, or set \
                      default_transaction_read_only off";
        outcome = Err(Fault::intervene(Reason::SinkReadOnly, remedy));
    }
    Ok(Finding::new("the sink takes writes", outcome))
}

/// Fails unless the table can take the target's rows, once it is widened if it may be.
fn require_fit(target: &Target, sink: &Relation) -> Result<()> {
    if target.keeps_shape {
        Shape::new(target, sink.clone())?;
        return Ok(());
    }
    shape::widening(target, sink, false)?;
    shape::require_key(target, sink)
}
