//! A Flink CDC pipeline.

use serde_json::Value;
use tailrace_core::fault::Result;
use tailrace_crds::{budget::Budget, spec::Policy, yaml};

use super::{iceberg, known};
use crate::{
    iceberg::settle_policy,
    job::{Job, Route, Transform},
    options::Options,
    report::{Notes, refusal},
    selector::{Selector, Side, check_count, overlap, split},
    server::{Kind, Server},
    sql::{self, Cursor, Dialect, Scope, Term, Type, tokens},
    work::{MAX_NAME_BYTES, Work},
};

/// Flink knows fewer than ten.
const MAX_METADATA: usize = 32;

const CHANGES: [&str; 7] = [
    "add.column",
    "alter.column.type",
    "create.table",
    "drop.column",
    "drop.table",
    "rename.column",
    "truncate.table",
];

pub fn read(text: &str, notes: &mut Notes) -> Result<Job> {
    let mut root = parse(text)?;
    let mut source = root.section("source");
    let mut sink = root.section("sink");
    let mut pipeline = root.section("pipeline");
    let mut job = read_source(&mut source, notes)?;
    let sink_type = sink.required("type")?.to_lowercase();
    if sink_type == "iceberg" {
        iceberg::read_sink(&mut job, &mut sink, notes)?;
    } else {
        job.sink = read_sink(&sink_type, &mut sink, notes)?;
    }

    // Either takes the place of a built-in function with its name.
    for key in ["user-defined-function", "model"] {
        pipeline.forbid(
            key,
            &[],
            "remove it, and write what its functions do with built-in ones",
        )?;
    }
    job.name = pipeline.text("name")?;
    super::read_settings(&mut job, &mut root, "flink-conf.", notes)?;
    super::read_settings(&mut job, &mut pipeline, "flink-conf.", notes)?;
    super::read_settings(&mut job, &mut pipeline, "", notes)?;
    job.read_workers(&mut pipeline, "parallelism", notes)?;
    let enabled = source.flag("schema-change.enabled")?;
    let behavior = read_behavior(&mut pipeline, notes)?;
    let sends_changes = enabled.unwrap_or(job.source.kind == Kind::MySql);
    let sent = if sends_changes {
        behavior
    } else {
        Policy::Ignore
    };
    job.policy = read_policy(sent, &mut sink)?;
    if job.iceberg.is_some() {
        let is_stated = sends_changes || enabled.is_some() || behavior == Policy::Ignore;
        job.policy = settle_policy(job.policy, is_stated, notes)?;
    }

    let modes = [("ALL_MATCH", false), ("FIRST_MATCH", true)];
    let first_wins = pipeline.choice("route-mode", &modes)? == Some(true);
    let mut work = Work::default();
    for mut rule in root.blocks("route")? {
        read_route(&mut job, &mut rule, first_wins, &mut work)?;
        rule.finish(&[], notes)?;
    }
    let metadata = source.list("metadata.list")?;
    if metadata.len() > MAX_METADATA || metadata.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        let why = format!("has more than {MAX_METADATA} names, or one that is too long; remove it");
        return Err(source.fault("metadata.list", why));
    }
    if !metadata.is_empty() {
        source.note("metadata.list", "has no equivalent", notes);
    }
    for mut rule in root.blocks("transform")? {
        add_transform(&mut job, &mut rule, &metadata, &mut work)?;
        rule.finish(known::TRANSFORM, notes)?;
    }
    source.finish(known::SOURCE, notes)?;
    if job.iceberg.is_some() {
        iceberg::read_partition_key(&mut job, &mut sink)?;
        sink.finish(known::ICEBERG_SINK, notes)?;
    } else {
        sink.finish(known::SINK, notes)?;
    }
    pipeline.finish(known::PIPELINE, notes)?;
    root.finish(known::ROOT, notes)?;
    Ok(job)
}

fn parse(text: &str) -> Result<Options> {
    let mut documents = yaml::documents(text.as_bytes()).map_err(refusal)?;
    documents.retain(|document| !document.is_null());
    let Ok([Value::Object(fields)]) = <[Value; 1]>::try_from(documents) else {
        return Err(refusal(
            "must be one YAML document, with source, sink and pipeline",
        ));
    };
    Options::new("", fields)
}

/// A job with its source's server, starting point and tables.
fn read_source(source: &mut Options, notes: &mut Notes) -> Result<Job> {
    let kinds = [("mysql", Kind::MySql), ("postgres", Kind::Postgres)];
    let kind = source.required_choice("type", &kinds)?;
    let mut job = super::read_source(kind, source, notes)?;
    if kind == Kind::Postgres {
        job.source.database = source.text("database-name|database")?;
    }
    job.tables = selectors(&mut job.source, source, "tables")?;
    if source.has("tables.exclude") {
        job.excluded = selectors(&mut job.source, source, "tables.exclude")?;
    }
    if kind == Kind::Postgres && job.source.database.is_none() {
        return Err(source.fault("tables", "names no database; write database.schema.table"));
    }
    Ok(job)
}

/// There a bare dot parts the names, and `\.` is any character.
fn selectors(source: &mut Server, options: &mut Options, key: &str) -> Result<Vec<Selector>> {
    let text = options.required(key)?;
    let patterns = split(&text, ",");
    check_count(patterns.len())?;
    let mut selectors = Vec::new();
    for pattern in patterns.into_iter().filter(|pattern| !pattern.is_empty()) {
        let sides = split(pattern, ".")
            .into_iter()
            .map(|part| Side::parse(&part.replace("\\.", ".")));
        let sides = sides
            .collect::<Result<Vec<_>>>()
            .map_err(|fault| fault.about(options.name(key)))?;
        let (schema, table) = match (&sides[..], source.kind) {
            ([schema, table], _) => (schema, table),
            ([Side::Name(database), schema, table], Kind::Postgres) => {
                source.enter(database, options, key)?;
                (schema, table)
            }
            _ => {
                let form = "must be database.table, or for PostgreSQL database.schema.table, with \
                            \\.* for any name";
                return Err(options.fault(key, format!("`{pattern}` {form}")));
            }
        };
        selectors.push(Selector {
            schema: schema.clone(),
            table: table.clone(),
        });
    }
    Ok(selectors)
}

fn read_sink(name: &str, options: &mut Options, notes: &mut Notes) -> Result<Server> {
    let kind = match name {
        "mysql" => Some(Kind::MySql),
        "postgres" | "postgresql" => Some(Kind::Postgres),
        "jdbc" => None,
        _ => {
            return Err(options.fault(
                "type",
                format!("a {name} sink cannot be imported; use mysql, postgres, jdbc or iceberg"),
            ));
        }
    };
    let mut server = match kind {
        Some(kind) if !options.has("url|jdbc-url") => {
            Server::at_host(kind, options, "sink", notes)?
        }
        _ => Server::at_url(options, "sink", notes)?,
    };
    if server.kind == Kind::Postgres && server.database.is_none() {
        server.database = Some(options.required("database|database-name")?);
    }
    Ok(server)
}

fn read_behavior(pipeline: &mut Options, notes: &mut Notes) -> Result<Policy> {
    const KEY: &str = "schema.change.behavior";
    // With whether it carries on when the sink refuses a change.
    let behaviors = [
        ("exception", (Policy::Fail, false)),
        ("evolve", (Policy::Evolve, false)),
        ("try_evolve", (Policy::Evolve, true)),
        ("lenient", (Policy::Lenient, false)),
        ("ignore", (Policy::Ignore, false)),
    ];
    let (policy, carries_on) = pipeline
        .choice(KEY, &behaviors)?
        .unwrap_or((Policy::Lenient, false));
    if carries_on {
        pipeline.note(
            KEY,
            "a change that the sink refuses pauses its table, and no row is coerced",
            notes,
        );
    }
    Ok(policy)
}

/// The policy that does what the behavior and the sink's lists do together.
fn read_policy(policy: Policy, sink: &mut Options) -> Result<Policy> {
    const LISTS: &str = "include.schema.changes|exclude.schema.changes";
    if !sink.has(LISTS) {
        return Ok(policy);
    }
    let destructive = ["drop.table", "truncate.table"];
    let by_default = policy == Policy::Lenient && !sink.has("exclude.schema.changes");
    let included = sink.list("include.schema.changes")?;
    let excluded = sink.list("exclude.schema.changes")?;
    for tag in included.iter().chain(&excluded) {
        if !CHANGES
            .iter()
            .any(|change| change.contains(tag.to_lowercase().as_str()))
        {
            return Err(sink.fault(
                LISTS,
                format!("`{tag}` has no equivalent; use {}", CHANGES.join(", ")),
            ));
        }
    }
    let lists = |tags: &[String], change: &str| {
        tags.iter()
            .any(|tag| change.contains(tag.to_lowercase().as_str()))
    };
    let is_withheld = |change: &str| {
        let passed_over =
            !included.is_empty() && change != "create.table" && !lists(&included, change);
        passed_over || lists(&excluded, change) || (by_default && destructive.contains(&change))
    };
    let withheld: Vec<_> = CHANGES
        .into_iter()
        .filter(|change| is_withheld(change))
        .collect();
    let creates = !is_withheld("create.table");
    match policy {
        Policy::Evolve | Policy::Fail if withheld.is_empty() => Ok(policy),
        Policy::Lenient if withheld == destructive => Ok(policy),
        Policy::Ignore if creates => Ok(policy),
        Policy::Evolve | Policy::Lenient if creates && withheld.len() == CHANGES.len() - 1 => {
            Ok(Policy::Ignore)
        }
        _ => Err(sink.fault(
            LISTS,
            "no policy withholds just these changes; remove it and choose a behavior",
        )),
    }
}

fn read_route(job: &mut Job, rule: &mut Options, first_wins: bool, work: &mut Work) -> Result<()> {
    let tables = selectors(&mut job.source, rule, "source-table")?;
    work.write(tables.iter().map(Selector::bytes).sum())?;
    let mut target = rule.required("sink-table")?;
    rule.template("description")?;
    if let Some(symbol) = rule
        .text("replace-symbol")?
        .filter(|symbol| !symbol.is_empty())
    {
        target = target.replace(&symbol, "{table}");
    } else if target
        .split('$')
        .skip(1)
        .any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    {
        return Err(rule.fault(
            "sink-table",
            "a capture group has no equivalent; use replace-symbol, or a rule each",
        ));
    }
    let parts: Vec<_> = target.trim().split('.').collect();
    let (schema, table) = match (&parts[..], job.sink.kind) {
        ([schema, table], _) => (schema.to_string(), table.to_string()),
        ([database, schema, table], Kind::Postgres) => {
            job.sink.enter(database, rule, "sink-table")?;
            (schema.to_string(), table.to_string())
        }
        _ => {
            return Err(rule.fault(
                "sink-table",
                "must be database.table, or for PostgreSQL schema.table",
            ));
        }
    };
    for earlier in job
        .routes
        .iter()
        .filter(|earlier| !first_wins && (earlier.schema != schema || earlier.table != table))
    {
        if overlap(&earlier.tables, &tables, work)? != Some(false) {
            let why = "can send a table to a second target, and a job has one for each; import a \
                       job for each target, or set pipeline.route-mode to FIRST_MATCH";
            return Err(rule.fault("source-table", why));
        }
    }
    job.add_route(Route {
        tables,
        schema,
        table,
    })
}

fn add_transform(
    job: &mut Job,
    rule: &mut Options,
    metadata: &[String],
    work: &mut Work,
) -> Result<()> {
    let transform = read_transform(&mut job.source, rule, metadata, &mut work.budget)?;
    if job.iceberg.is_some() {
        iceberg::read_partition_keys(job, rule, &transform.tables, work)?;
    }
    if !job.add_transform(transform, work)? {
        let why = "has only tables that an earlier rule takes, and a table has one transform; \
                   merge the two rules";
        return Err(rule.fault("source-table", why));
    }
    Ok(())
}

fn read_transform(
    source: &mut Server,
    rule: &mut Options,
    metadata: &[String],
    budget: &mut Budget,
) -> Result<Transform> {
    let tables = selectors(source, rule, "source-table")?;
    rule.template("description")?;
    rule.forbid(
        "converter-after-transform",
        &[],
        "remove it, as a delete is applied as a delete",
    )?;
    let mut scope = Scope::new(Dialect::FlinkCdc);
    for (name, call) in [
        ("__schema_name__", "source_schema()"),
        ("__table_name__", "source_table()"),
    ] {
        scope
            .names
            .push((name.into(), Ok(Term::new(call, Type::Text))));
    }
    for name in ["__namespace_name__", "__data_event_type__"]
        .into_iter()
        .chain(metadata.iter().map(String::as_str))
    {
        let why = format!("{name} has no equivalent; only __schema_name__ and __table_name__ do");
        scope.names.push((name.into(), Err(refusal(why))));
    }
    let mut transform = Transform {
        tables,
        primary_key: rule.list("primary-keys")?,
        ..Transform::default()
    };
    if let Some(text) = rule
        .text("projection")?
        .filter(|text| !text.trim().is_empty())
    {
        transform.select = project(&text, &mut scope, budget)
            .map_err(|fault| fault.about(rule.name("projection")))?;
    }
    if let Some(text) = rule.text("filter")?.filter(|text| !text.trim().is_empty()) {
        let condition =
            tokens(&text).and_then(|tokens| sql::condition(&scope, Cursor::new(&tokens), budget));
        transform.condition = Some(condition.map_err(|fault| fault.about(rule.name("filter")))?);
    }
    Ok(transform)
}

/// Adds the computed columns to the scope: a filter there sees them, and a transform's `where` does
/// not.
fn project(text: &str, scope: &mut Scope, budget: &mut Budget) -> Result<Option<String>> {
    let tokens = tokens(text.trim().trim_start_matches('\\'))?;
    let items = sql::items(scope, Cursor::new(&tokens))?;
    for item in &items {
        if let Some(name) = &item.name
            && !item.is_plain()
        {
            scope.names.push((name.clone(), Ok(item.term.enclosed())));
        }
    }
    sql::select(&items, budget)
}
