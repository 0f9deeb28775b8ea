//! Looks at the captured tables as they are now, and at what stands in their way. It writes
//! nothing.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_core::{
    fault::{Fault, Reason, Result},
    finding::Finding,
    source::Description,
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::{ExistingRows, Startup, StartupMode};

use crate::{
    job::Job,
    scope::Scope,
    state::{cascade, sink::OwnedTable, table::ByName},
};

type Described = [(TableName, Description)];

const TARGETS_EMPTY: &str = "new targets are empty";

/// The captured tables, and the preconditions that concern them.
pub struct Survey {
    pub tables: Vec<(TableName, Description)>,
    /// Those that could not be described. A failed finding says why.
    pub undescribed: Vec<TableName>,
    pub findings: Vec<Finding>,
}

pub fn takes_snapshots(startup: &Startup) -> bool {
    matches!(
        startup.mode,
        StartupMode::Initial | StartupMode::SnapshotOnly
    )
}

pub async fn survey(
    job: &Job,
    scope: &mut Scope,
    startup: &Startup,
    owned: &ByName<OwnedTable>,
) -> Result<Survey> {
    let mut names = job.source.tables().await?;
    let mut findings = vec![Finding::new(
        "the patterns match tables, and the routes do not clash",
        scope.review(&names),
    )];
    names.retain(|name| scope.captures(name));
    let (mut tables, mut undescribed, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
    for (name, answer) in names.iter().zip(job.source.describe(&names, None).await?) {
        match answer {
            Ok(Some(description)) => tables.push((name.clone(), description)),
            Ok(None) => {}
            Err(fault) => {
                undescribed.push(name.clone());
                unreadable.push(fault.about(name));
            }
        }
    }
    for (name, found) in &tables {
        scope.inherit(name, &found.def);
    }
    let keys = tables
        .iter()
        .flat_map(|(name, found)| found.def.foreign_keys.iter().map(move |key| (name, key)));
    let groups = scope.cascade_groups(keys);
    if scope.carries_cascades() {
        unreadable.extend(unreadable_parents(job, &tables).await?);
    }
    findings.extend(Finding::each("the source's tables can be read", unreadable));
    findings.extend(Finding::each(
        "each table's rows can be made into the sink's",
        misfits(scope, &tables, takes_snapshots(startup)),
    ));
    if tables.iter().any(|(name, _)| scope.is_shared(name)) {
        findings.extend(Finding::each(
            "keys that name their shards tell them apart",
            twin_shards(scope, &tables),
        ));
    }

    let mut targets = Vec::new();
    for (name, found) in &tables {
        // One that has none is among the misfits.
        if let Ok(destination) = scope.destination(0, name, &found.def) {
            targets.push(Target::clone(&destination.target));
        }
    }
    findings.extend(review_sink(job, scope, startup, &targets, owned).await?);
    if takes_snapshots(startup) {
        let needs_lock = |(name, found): &(_, Description)| {
            groups.tied_to(name).is_some() || scope.may_overlap(name, &found.def)
        };
        findings.extend(
            job.source
                .review(&targets, tables.iter().any(needs_lock))
                .await?,
        );
    } else {
        findings.extend(job.source.review(&[], false).await?);
    }
    Ok(Survey {
        tables,
        undescribed,
        findings,
    })
}

async fn review_sink(
    job: &Job,
    scope: &Scope,
    startup: &Startup,
    targets: &[Target],
    owned: &ByName<OwnedTable>,
) -> Result<Vec<Finding>> {
    let reviewed = job
        .sink
        .review(targets, scope.settings.policy, &|name| {
            owned.contains_key(name)
        })
        .await?;
    let existing_rows = scope.settings.existing_rows;
    // Without the privileges, there is no looking into the targets.
    if existing_rows == ExistingRows::Replace || Finding::require(&reviewed).is_err() {
        return Ok(reviewed);
    }
    let mut must_be_empty = Vec::new();
    for target in targets
        .iter()
        .filter(|target| !owned.contains_key(&target.name))
    {
        // With no key, a snapshot would stand beside the rows that are kept.
        if existing_rows == ExistingRows::Fail
            || (takes_snapshots(startup) && target.key.is_empty())
        {
            must_be_empty.push(target.name.clone());
        }
    }
    let occupied = job.sink.occupied(&must_be_empty).await?;
    let mut failures = Vec::new();
    for name in &occupied {
        let mut remarks = Vec::new();
        for target in targets.iter().filter(|target| target.name == *name) {
            remarks.push((target.source.clone(), "its target has rows".to_owned()));
        }
        let failure = Finding::new(TARGETS_EMPTY, Err(Fault::occupied(name)));
        failures.push(failure.with_remarks(remarks));
    }
    let mut findings = Finding::or_holding(TARGETS_EMPTY, failures);
    findings.extend(reviewed);
    Ok(findings)
}

/// Refuses an edit whose transforms do not suit their tables, before it pauses any table.
pub async fn require_transforms(job: &Job, scope: &Scope, tables: &[TableName]) -> Result<()> {
    let transformed = tables
        .iter()
        .filter(|name| scope.captures(name) && scope.is_transformed(name));
    let names: Vec<_> = transformed.cloned().collect();
    if names.is_empty() {
        return Ok(());
    }
    let answers = job.source.describe(&names, None).await?;
    let mut found = Vec::new();
    for (name, answer) in names.into_iter().zip(answers) {
        // One that cannot be described says so when its snapshot is to begin.
        if let Ok(Some(description)) = answer {
            found.push((name, description));
        }
    }
    match misfits(scope, &found, true).into_iter().next() {
        Some(fault) => Err(fault),
        None => Ok(()),
    }
}

/// The job must read the changes of every table that cascades into a captured one.
async fn unreadable_parents(job: &Job, tables: &Described) -> Result<Vec<Fault>> {
    let mut seen: BTreeSet<_> = tables.iter().map(|(name, _)| name.clone()).collect();
    let mut defs: Vec<_> = tables.iter().map(|(_, found)| found.def.clone()).collect();
    let mut faults = Vec::new();
    while let Some(def) = defs.pop() {
        for key in def.foreign_keys.iter().filter(|key| key.cascades()) {
            if !seen.insert(key.parent.clone()) {
                continue;
            }
            let parent = std::slice::from_ref(&key.parent);
            match job.source.describe(parent, None).await?.pop() {
                Some(Ok(Some(found))) => defs.push(found.def),
                Some(Err(fault)) => faults.push(cascade::unreadable_parent(&key.parent, &fault)),
                Some(Ok(None)) | None => {}
            }
        }
    }
    Ok(faults)
}

/// `is_whole` says whether the tables are snapshotted.
fn misfits(scope: &Scope, tables: &Described, is_whole: bool) -> Vec<Fault> {
    let defs: BTreeMap<_, _> = tables
        .iter()
        .map(|(name, found)| (name, &found.def))
        .collect();
    let definition = |name: &TableName| defs.get(name).copied();
    let mut faults = Vec::new();
    for (&name, &def) in &defs {
        let outcome = scope
            .require_suited(name, def)
            .and_then(|()| scope.require_cascades_carried((name, def), is_whole, definition));
        if let Err(fault) = outcome {
            faults.push(fault.about(name));
        }
    }
    faults
}

/// The tables of a shared target whose keys have a constant part, and the same one as another's.
fn twin_shards(scope: &Scope, tables: &Described) -> Vec<Fault> {
    let mut shards = BTreeMap::new();
    let mut faults = Vec::new();
    for (name, found) in tables
        .iter()
        .filter(|(name, _)| scope.needs_proof_of_keys(name))
    {
        let Some(constants) = scope.key_constants(name, &found.def) else {
            continue;
        };
        if let Some(twin) = shards.insert((scope.target_name(name), constants), name) {
            let message = format!(
                "its primaryKey does not tell it from {twin}, which has the same target; put both \
                 source_schema() and source_table() in it"
            );
            faults.push(Fault::edit(Reason::TransformMisfit, message).about(name));
        }
    }
    faults
}
