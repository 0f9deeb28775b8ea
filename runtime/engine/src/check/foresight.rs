//! The grants that tables will need which the source does not show yet, so that administrators are
//! asked once.
//!
//! The source and the sink review stand-ins with no columns. Only what they say of privileges is
//! kept, and as advice, since the real tables may need less.

use std::sync::Arc;

use tailrace_core::{
    finding::Finding, sink::SinkInfo, source::SourceInfo, table::TableName, target::Target,
};
use tailrace_crds::selection::Patterns;

use super::listing::Listed;
use crate::{epoch::survey::takes_snapshots, job::Job, scope::Scope};

/// Stands for the tables of a schema in which the account sees none.
const UNSEEN: &str = "tailrace_unseen";

pub async fn grants(
    job: &Job,
    source: &SourceInfo,
    sink: &SinkInfo,
    tables: &[Listed],
) -> Vec<Finding> {
    // A failed check has this fault.
    let Ok(scope) = job.scope(source, sink) else {
        return Vec::new();
    };
    let targets = stand_ins(&scope, &job.spec.source.tables, tables);
    if targets.is_empty() {
        return Vec::new();
    }
    // A server that can say nothing of a stand-in is asked again once the table is shown.
    let mut findings = Vec::new();
    if takes_snapshots(&job.spec.source.startup) {
        findings.extend(job.source.review(&targets, false).await.unwrap_or_default());
    }
    if scope.sink.has_constraints {
        let reviewed = job
            .sink
            .review(&targets, scope.settings.policy, &|_| true)
            .await;
        findings.extend(reviewed.unwrap_or_default());
    }
    findings.into_iter().filter_map(as_advice).collect()
}

fn stand_ins(scope: &Scope, patterns: &[String], tables: &[Listed]) -> Vec<Target> {
    let mut names = Vec::new();
    for table in tables.iter().filter(|table| !table.is_described) {
        names.push(table.source.clone());
    }
    if let Ok(patterns) = Patterns::new(patterns, false) {
        for schema in patterns.named_schemas() {
            if tables.iter().all(|table| *table.source.schema != *schema) {
                names.push(TableName::new(schema, UNSEEN));
            }
        }
    }
    let mut targets = Vec::new();
    for name in names {
        let target = scope.target_name(&name);
        // A route may name the schema after the table.
        if !target.schema.contains(UNSEEN) {
            targets.push(Target::new(0, name, target, Arc::default()));
        }
    }
    targets
}

fn as_advice(finding: Finding) -> Option<Finding> {
    let grant = finding.grant?;
    let fault = finding.outcome.err()?;
    let advice = format!("for the tables that could not be examined: {fault}");
    Some(Finding {
        grant: Some(grant),
        ..Finding::advised(finding.what, Some(advice))
    })
}
