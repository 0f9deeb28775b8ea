//! What the sink must be and allow, each with the statement that mends it.

use std::collections::BTreeMap;

use tailrace_core::{
    fault::{Fault, Reason, Result, Side},
    finding::Finding,
    sink::{Owns, SinkInfo},
    table::{DataType, TableName},
    target::Target,
};
use tailrace_crds::spec::{Delivery, Policy};

use super::{audit, ledger, native, room, site::Site, triggers::TRIGGER, widening};
use crate::{
    connection::{self, Conn},
    dialect::{DIALECT, Dialect},
    grants::Grants,
    sql,
};

const WRITING: [&str; 4] = ["SELECT", "INSERT", "UPDATE", "DELETE"];
const RESHAPING: [&str; 5] = ["CREATE", "ALTER", "DROP", "INDEX", "REFERENCES"];

pub async fn inspect(site: &Site, job: &str, delivery: Delivery) -> Result<SinkInfo> {
    let fault = |error| site.server.fault(error);
    let mut conn = site.server.connect("").await?;
    let dialect = site.dialect(&mut conn).await?;
    let grants = Grants::load(&mut conn).await.map_err(fault)?;
    let mut findings = vec![Finding::new(
        "the sink's version is supported",
        require_version(dialect, delivery),
    )];
    if delivery == Delivery::TwoPhase {
        let what = "the account may list prepared transactions";
        findings.push(grants.finding(what, Side::Sink, &["XA_RECOVER_ADMIN"], None));
    }
    let overrides = site.overrides(&mut conn, delivery).await?.join(", ");
    if !overrides.is_empty() && !grants.has_any(&["SUPER", "SYSTEM_VARIABLES_ADMIN"]) {
        let what = format!("the account may set {overrides}");
        findings.push(grants.finding(what, Side::Sink, &["SESSION_VARIABLES_ADMIN"], None));
    }
    let mut registration = None;
    if delivery != Delivery::AtLeastOnce {
        let needed = [&WRITING[..], &RESHAPING[..3]].concat();
        let what = "the account may keep the ledger";
        let finding = grants.finding(what, Side::Sink, &needed, Some((&site.state_schema, None)));
        if finding.outcome.is_ok() {
            registration = ledger::registration(site, &mut conn, job).await?;
        }
        findings.push(finding);
    }
    let lineage = registration.as_ref().map(|job| job.lineage.as_str());
    let connections = room::for_job(&mut conn, &site.server.user, lineage).await;
    Ok(SinkInfo {
        dialect: DIALECT,
        server: connection::identity(&mut conn).await.map_err(fault)?,
        ignores_case: dialect.lower_case_names,
        registration,
        findings,
        takes_ordered_batches: true,
        connections: Some(connections.map_err(fault)?),
        ..SinkInfo::default()
    })
}

fn require_version(dialect: &Dialect, delivery: Delivery) -> Result<()> {
    let oldest = if delivery == Delivery::TwoPhase {
        80029
    } else {
        80017
    };
    if !dialect.is_mysql_since(oldest) {
        let message = "the sink must be MySQL 8.0.17 or later, and 8.0.29 for TwoPhase";
        return Err(Fault::intervene(Reason::SinkUnsupported, message));
    }
    Ok(())
}

pub async fn review(
    site: &Site,
    targets: &[Target],
    policy: Policy,
    owns: Owns<'_>,
) -> Result<Vec<Finding>> {
    let fault = |error| site.server.fault(error);
    let mut conn = site.server.connect("").await?;
    let grants = Grants::load(&mut conn).await.map_err(fault)?;
    let writable = takes_writes(site, &mut conn, &grants).await?;
    let mut findings = vec![writable.with_remarks(numbers_as_text(targets))];
    let targets: Vec<_> = targets.iter().map(native::target).collect();
    let mut missing = BTreeMap::<&str, Vec<&str>>::new();
    let mut misfits = Vec::new();
    for target in &targets {
        let place = Some((&*target.name.schema, Some(&*target.name.table)));
        let mut lacking = grants.missing(&WRITING, place);
        let existing = if lacking.is_empty() {
            site.definition(&mut conn, &target.name).await
        } else {
            Ok(None)
        };
        lacking.extend(match (policy, &existing) {
            (Policy::Evolve | Policy::Lenient, _) => grants.missing(&RESHAPING, place),
            (_, Ok(None)) => grants.missing(&RESHAPING[..1], place),
            _ => Vec::new(),
        });
        lacking.extend(grants.missing(&[TRIGGER], place));
        missing
            .entry(&target.name.schema)
            .or_default()
            .extend(lacking);
        let fit = match existing {
            Ok(Some(sink)) if !owns(&target.name) => widening::can_take(target, &sink),
            Ok(_) => Ok(()),
            Err(fault) => Err(fault),
        };
        if let Err(misfit) = fit {
            misfits.push(misfit);
        }
    }
    for (schema, lacking) in missing {
        let lacking: Vec<_> = WRITING
            .into_iter()
            .chain(RESHAPING)
            .chain([TRIGGER])
            .filter(|privilege| lacking.contains(privilege))
            .collect();
        let what = format!("the account may write {} in the sink", sql::name(schema));
        findings.push(grants.finding(what, Side::Sink, &lacking, Some((schema, None))));
    }
    findings.extend(Finding::each(
        "the targets that exist can take the source's rows",
        misfits,
    ));
    let names: Vec<_> = targets.iter().map(|target| target.name.clone()).collect();
    let spoilt = audit::spoilt_by_triggers(site, &mut conn, &grants, &names).await?;
    findings.extend(Finding::each(
        "no trigger in the sink changes replicated rows",
        spoilt.into_values().collect(),
    ));
    Ok(findings)
}

/// MySQL has no number of any size and scale.
fn numbers_as_text(targets: &[Target]) -> Vec<(TableName, String)> {
    let mut remarks = Vec::new();
    for target in targets {
        let mut names = Vec::new();
        for column in &target.def.columns {
            if column.data_type == DataType::Numeric {
                names.push(column.name.as_str());
            }
        }
        if !names.is_empty() {
            let remark = format!("too wide for DECIMAL, so text: {}", names.join(", "));
            remarks.push((target.source.clone(), remark));
        }
    }
    remarks
}

async fn takes_writes(site: &Site, conn: &mut Conn, grants: &Grants) -> Result<Finding> {
    let modes: Option<(bool, bool)> = conn
        .query_first("SELECT @@read_only, @@super_read_only")
        .await
        .map_err(|error| site.server.fault(error))?;
    let (read_only, super_read_only) = modes.unwrap_or_default();
    let is_exempt = grants.has_any(&["SUPER", "CONNECTION_ADMIN"]);
    let outcome = if super_read_only || (read_only && !is_exempt) {
        let message = "the sink is read-only; point spec.sink at the primary, or run SET GLOBAL \
                       read_only = OFF";
        Err(Fault::intervene(Reason::SinkReadOnly, message))
    } else {
        Ok(())
    };
    Ok(Finding::new("the sink takes writes", outcome))
}
