//! `tailrace check`.

use std::collections::BTreeMap;

use tailrace_core::fault::{Fault, Reason, Remedy, Result, Side};
use tailrace_crds::message::printable;
use tailrace_engine::check::{self, Checked};
use tailrace_transform::Recipe;

use super::{
    cluster::ClusterJob,
    files::{Files, bad_input},
    output::print,
    question::{Progress, Question},
    subject::{Place, Subject},
};
use crate::local::Local;

/// The arguments of `tailrace check`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    subject: Subject,
}

/// What to check.
#[derive(clap::Args)]
struct Scope {
    /// Only validate the manifests. Needs no server and no Secret.
    #[arg(long)]
    offline: bool,
    /// Refuse a job that would only work with `tailrace run`.
    #[arg(long)]
    cluster: bool,
}

pub async fn run(options: Options) -> Result<()> {
    let faults = match options.subject.locate()? {
        Place::Here(files) => check_files(&files, &options.scope).await?,
        Place::Cluster(job) => check_in_cluster(job, &options.scope).await?,
    };
    if faults.is_empty() {
        return Ok(());
    }
    let remedy = if faults.iter().all(|fault| fault.remedy == Remedy::Edit) {
        Remedy::Edit
    } else {
        Remedy::Intervene
    };
    let message = format!("{} check(s) failed", faults.len());
    Err(Fault::new(remedy, Reason::ChecksFailed, message))
}

/// Returns the faults of the checks that failed.
async fn check_in_cluster(job: ClusterJob, scope: &Scope) -> Result<Vec<Fault>> {
    let found = job.get().await?;
    found.resource.validate(true)?;
    Recipe::check(&found.resource.spec.transforms, &mut Default::default())?;
    print(format_args!("the CdcJob {} is valid", found.title()));
    if scope.offline {
        return Ok(Vec::new());
    }
    let place = Place::Cluster(job);
    let checked = place.ask(Question::Check, Progress::default()).await?;
    show(&checked);
    Ok(failures(checked))
}

/// The same, for each job in the files.
async fn check_files(files: &Files, scope: &Scope) -> Result<Vec<Fault>> {
    let manifests = files.load()?;
    let mut faults = Vec::new();
    let mut names_by_place = BTreeMap::new();
    for (file, job) in &manifests.jobs {
        let name = job.metadata.name.as_deref().unwrap_or_default();
        let local = Local::new(&manifests, file, job)?;
        let checkpoint = local.resource.spec.checkpoint.as_ref();
        let url = checkpoint.map(|checkpoint| checkpoint.url.clone());
        // Jobs of one name may be meant for different namespaces, which are chosen when they are
        // applied.
        if let Some(other) = names_by_place.insert((url, job.checkpoint_id()), name)
            && other != name
        {
            return Err(bad_input(format!(
                "{file}: spec.checkpoint.id: the jobs {other} and {name} have the same one"
            )));
        }
        match job.check_rules(true) {
            Ok(()) => print(format_args!("{file}: the CdcJob {name} is valid")),
            Err(invalid) if scope.cluster => return Err(Fault::from(invalid).about(file)),
            Err(invalid) => print(format_args!(
                "{file}: the CdcJob {name} is valid, for `tailrace run` only ({invalid})"
            )),
        }
        if !scope.offline {
            local.require_secrets()?;
            let checked = check::run(&local.open()?).await;
            show(&checked);
            faults.extend(failures(checked));
        }
    }
    Ok(faults)
}

fn failures(checked: Checked) -> Vec<Fault> {
    let findings = checked.findings.into_iter();
    findings
        .filter_map(|finding| finding.outcome.err())
        .collect()
}

pub fn show(checked: &Checked) {
    for finding in &checked.findings {
        let what = &finding.what;
        match (&finding.outcome, &finding.advice) {
            (Ok(()), None) => print(format_args!("  ok    {what}")),
            (Ok(()), Some(advice)) => {
                print(printable(&format!("  warn  {what}\n        {advice}")))
            }
            (Err(fault), _) => print(printable(&format!("  FAIL  {what}\n        {fault}"))),
        }
    }
    for side in [Side::Source, Side::Sink] {
        let statements = checked.statements(side);
        if !statements.is_empty() {
            print(format_args!(
                "for the {side}'s administrator to run, in this order:"
            ));
        }
        for statement in statements {
            print(printable(&format!("  {statement};")));
        }
    }
    if !checked.tables.is_empty() {
        print(format_args!("{} table(s):", checked.tables.len()));
    }
    for table in &checked.tables {
        let traits = if table.traits.is_empty() {
            String::new()
        } else {
            format!("  ({})", table.traits.join("; "))
        };
        print(printable(&format!(
            "  {} -> {}{traits}",
            table.source, table.target
        )));
    }
}
