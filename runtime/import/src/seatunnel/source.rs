//! The MySQL-CDC and Postgres-CDC plugins.

use std::collections::BTreeSet;

use tailrace_core::fault::Result;
use tailrace_crds::spec::{Policy, StartupMode, Stop};

use super::known;
use crate::{
    job::Job,
    log,
    options::Options,
    report::Notes,
    selector::{Selector, Side, check_count, split},
    server::{Kind, Server},
    work::Work,
};

const CHANGES: [&str; 4] = [
    "add.column",
    "change.column",
    "drop.column",
    "modify.column",
];
/// Stands for all of them.
const ALL_CHANGES: &str = "update.columns";

#[derive(Clone, Copy)]
enum End {
    Never,
    Latest,
    Position,
    Timestamp,
}

pub fn read(kind: Kind, options: &mut Options, notes: &mut Notes) -> Result<Job> {
    let source = Server::at_url(options, "source", notes)?;
    if source.kind != kind {
        return Err(options.fault(
            "url",
            "is for another kind of database than the plugin; correct one of them",
        ));
    }
    options.forbid("format", &["DEFAULT"], "remove it, as the sink gets rows")?;
    log::forbid_rewrites(options)?;
    let mut job = Job {
        source,
        server_id: if kind == Kind::MySql {
            log::server_id(options, notes)?
        } else {
            None
        },
        startup: log::startup(options, "startup", kind, notes)?,
        policy: read_policy(options, notes)?,
        ..Job::default()
    };
    read_tables(&mut job, options)?;
    read_stop(&mut job, options, notes)?;
    Ok(job)
}

pub(super) const SENDS_CHANGES: &str = "schema-changes.enabled|debezium.include.schema.changes";

fn read_policy(options: &mut Options, notes: &mut Notes) -> Result<Policy> {
    const LISTS: &str = "schema-changes.include|schema-changes.exclude";
    if options.flag(SENDS_CHANGES)? != Some(true) {
        return Ok(Policy::Ignore);
    }
    let behaviors = [("evolve", Policy::Evolve), ("strict", Policy::Fail)];
    let policy = options
        .choice("schema-changes.behavior", &behaviors)?
        .unwrap_or(Policy::Evolve);
    let included = changes(options, "schema-changes.include")?;
    let excluded = changes(options, "schema-changes.exclude")?;
    let mut sent = if included.is_empty() {
        BTreeSet::from(CHANGES)
    } else {
        included
    };
    sent.retain(|change| !excluded.contains(change));
    if sent.is_empty() {
        return Ok(Policy::Ignore);
    }
    if sent.len() < CHANGES.len() {
        let why = "no policy withholds just these changes; remove it, then choose \
                   spec.schemaChanges.policy, of which Lenient keeps dropped columns";
        return Err(options.fault(LISTS, why));
    }
    if policy == Policy::Evolve {
        notes.add(
            "spec.schemaChanges.policy",
            "is Evolve, which also repeats TRUNCATE and DROP TABLE; Lenient does not",
        );
    }
    Ok(policy)
}

/// The kinds of schema change that a list names.
fn changes(options: &mut Options, key: &str) -> Result<BTreeSet<&'static str>> {
    let mut named = BTreeSet::new();
    for name in options.list(key)? {
        let name = name.trim().to_lowercase();
        if name == ALL_CHANGES {
            named.extend(CHANGES);
        } else if let Some(change) = CHANGES.into_iter().find(|change| *change == name) {
            named.insert(change);
        } else {
            return Err(options.fault(
                key,
                format!("`{name}` has no equivalent; use {}", CHANGES.join(", ")),
            ));
        }
    }
    Ok(named)
}

/// The keys that `table-names-config` gives to tables.
pub fn keys(
    job: &mut Job,
    options: &mut Options,
    notes: &mut Notes,
) -> Result<Vec<(Selector, Vec<String>)>> {
    let mut keys = Vec::new();
    for mut entry in options.blocks("table-names-config")? {
        let name = entry.required("table")?;
        let table = named(&mut job.source, &name, &entry, "table")?;
        let key = entry.list("primaryKeys")?;
        if !key.is_empty() {
            keys.push((table, key));
        }
        entry.finish(known::TABLE, notes)?;
    }
    Ok(keys)
}

fn named(source: &mut Server, name: &str, options: &Options, key: &str) -> Result<Selector> {
    selector(
        source,
        name.trim()
            .split('.')
            .map(|part| Side::Name(part.into()))
            .collect(),
        options,
        key,
    )
}

fn selector(
    source: &mut Server,
    mut parts: Vec<Side>,
    options: &Options,
    key: &str,
) -> Result<Selector> {
    let malformed = || {
        options.fault(
            key,
            "must be database.table, or for PostgreSQL database.schema.table",
        )
    };
    let (table, schema) = parts.pop().zip(parts.pop()).ok_or_else(malformed)?;
    match (&parts[..], source.kind) {
        ([], _) => {}
        ([Side::Name(database)], Kind::Postgres) => source.enter(database, options, key)?,
        _ => return Err(malformed()),
    }
    Ok(Selector { schema, table })
}

fn read_tables(job: &mut Job, options: &mut Options) -> Result<()> {
    let is_postgres = job.source.kind == Kind::Postgres;
    // The URL often names only the database to log in to.
    let login = job.source.database.take();
    if is_postgres {
        for database in options.list("database-names")? {
            job.source.enter(&database, options, "database-names")?;
        }
    }
    read_selectors(job, options)?;
    job.source.database = job.source.database.take().or(login);
    let key = if is_postgres {
        "schema-names"
    } else {
        "database-names"
    };
    let names: Vec<_> = options
        .list(key)?
        .iter()
        .map(|name| regex::escape(name))
        .collect();
    let pattern = if is_postgres {
        None
    } else {
        options.text("database-pattern")?
    };
    if !names.is_empty() {
        confine(&mut job.tables, &names.join("|"), options, key)?;
    }
    if let Some(regex) = pattern {
        confine(&mut job.tables, &regex, options, "database-pattern")?;
    }
    Ok(())
}

/// Narrows the tables to the schemas that the option `key` allows by `regex`.
fn confine(tables: &mut [Selector], regex: &str, options: &Options, key: &str) -> Result<()> {
    let allowed = Side::parse(regex).map_err(|fault| fault.about(options.name(key)))?;
    let mut work = Work::default();
    for table in tables {
        let is_within = match table.schema.name() {
            Some(name) => allowed.matches(name, &mut work)?,
            None => table.schema == allowed,
        };
        if table.schema.is_any() {
            table.schema = allowed.clone();
            work.write(table.bytes())?;
        } else if !is_within && !allowed.is_any() {
            let why = "may leave out tables that are named; remove it, or make them agree";
            return Err(options.fault(key, why));
        }
    }
    Ok(())
}

fn read_selectors(job: &mut Job, options: &mut Options) -> Result<()> {
    const KEY: &str = "table-pattern";
    let names = options.list("table-names")?;
    check_count(names.len())?;
    for name in names {
        job.tables
            .push(named(&mut job.source, &name, options, "table-names")?);
    }
    let pattern = options.text(KEY)?;
    let alternatives = match &pattern {
        Some(pattern) => split(pattern, "|"),
        None => Vec::new(),
    };
    check_count(alternatives.len())?;
    for regex in alternatives {
        // People often leave the dot between the names unescaped, or let one .* cover both.
        let parts = [split(regex, "\\."), split(regex, ".")]
            .into_iter()
            .find(|parts| parts.len() > 1);
        let parts = parts.unwrap_or_else(|| {
            if regex.ends_with(".*") {
                vec![regex, ".*"]
            } else {
                vec![regex]
            }
        });
        let sides = parts
            .into_iter()
            .map(Side::parse)
            .collect::<Result<Vec<_>>>();
        let sides = sides.map_err(|fault| fault.about(options.name(KEY)))?;
        job.tables
            .push(selector(&mut job.source, sides, options, KEY)?);
    }
    if job.tables.is_empty() {
        Err(options.fault("table-names|table-pattern", "is missing; add it"))
    } else {
        Ok(())
    }
}

fn read_stop(job: &mut Job, options: &mut Options, notes: &mut Notes) -> Result<()> {
    let ends = [
        ("never", End::Never),
        ("latest", End::Latest),
        ("specific", End::Position),
        ("timestamp", End::Timestamp),
    ];
    match options.choice("stop.mode", &ends)?.unwrap_or(End::Never) {
        End::Never => {}
        End::Latest
            if matches!(
                job.startup.mode,
                StartupMode::Initial | StartupMode::SnapshotOnly
            ) =>
        {
            job.startup.mode = StartupMode::SnapshotOnly;
        }
        End::Latest => {
            return Err(options.fault(
                "stop.mode",
                "latest needs startup.mode initial; give a position or a time",
            ));
        }
        End::Position => {
            job.stop = Some(Stop {
                timestamp: None,
                position: Some(log::position(options, "stop", notes)?),
            })
        }
        End::Timestamp => {
            job.stop = Some(Stop {
                timestamp: Some(log::timestamp(options, "stop")?),
                position: None,
            })
        }
    }
    Ok(())
}
