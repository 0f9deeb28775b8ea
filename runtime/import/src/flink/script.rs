//! A Flink SQL script: each `INSERT INTO ... SELECT` becomes a table, a route and a transform of
//! one job.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_core::fault::Result;
use tailrace_crds::{budget::Budget, spec::Policy};

use super::{iceberg, known, table::Table};
use crate::{
    job::{Job, Route, Transform},
    options::Options,
    report::{Notes, refusal},
    selector::{Selector, overlap},
    server::{Kind, Server},
    sql::{self, Cursor, Item, Query, tokens},
    work::Work,
};

/// Each INSERT reads the options of its tables and the settings again. A byte takes this long.
const STEPS_PER_OPTION_BYTE: usize = 25;

/// Statements that move no rows, and change the meaning of no name.
const PASSED_OVER: [&str; 9] = [
    "CREATE DATABASE",
    "ADD JAR",
    "SHOW",
    "DESC",
    "DESCRIBE",
    "EXPLAIN",
    "SELECT",
    "QUIT",
    "EXIT",
];

/// Statements that can put other code behind the name of a built-in function.
const FUNCTIONS: [&str; 5] = [
    "CREATE FUNCTION",
    "CREATE TEMPORARY FUNCTION",
    "CREATE TEMPORARY SYSTEM FUNCTION",
    "LOAD MODULE",
    "USE MODULES",
];

/// Statements that can put other rows behind the name of a table.
const RELATIONS: [&str; 4] = [
    "CREATE VIEW",
    "CREATE TEMPORARY VIEW",
    "CREATE CATALOG",
    "USE CATALOG",
];

#[derive(Default)]
struct Script<'a> {
    settings: Options,
    /// As `USE` has set it.
    database: Option<String>,
    tables: BTreeMap<String, Table<'a>>,
    unused: BTreeSet<String>,
    job: Option<Job>,
    work: Work,
}

pub fn read(text: &str, notes: &mut Notes) -> Result<Job> {
    let tokens = tokens(text)?;
    let mut cursor = Cursor::new(&tokens);
    let mut script = Script::default();
    while !cursor.is_empty() {
        script.statement(cursor.until(";"), notes)?;
    }
    let mut job = script
        .job
        .ok_or_else(|| refusal("has no INSERT INTO ... SELECT, so it moves no rows; add one"))?;
    for name in script.unused {
        notes.add(format!("table {name}"), "is left out, as no INSERT uses it");
    }
    read_settings(&mut job, script.settings, notes)?;
    Ok(job)
}

fn read_settings(job: &mut Job, settings: Options, notes: &mut Notes) -> Result<()> {
    let mut settings = settings.at("SET ".into());
    job.name = settings.text("pipeline.name")?;
    super::read_settings(job, &mut settings, "", notes)?;
    settings.finish(known::SETTINGS, notes)
}

impl<'a> Script<'a> {
    fn statement(&mut self, mut cursor: Cursor<'a>, notes: &mut Notes) -> Result<()> {
        cursor.eat("EXECUTE");
        cursor.eat_any(&["STATEMENT SET BEGIN", "BEGIN STATEMENT SET", "END"]);
        if cursor.is_empty() {
            return Ok(());
        }
        let place = cursor.place();
        if cursor.eat("SET") {
            let key = cursor.until("=").joined();
            // With no key, it only prints the settings.
            if !key.is_empty() {
                self.settings.set(key, cursor.joined())?;
            }
        } else if cursor.eat("CREATE TABLE") || cursor.eat("CREATE TEMPORARY TABLE") {
            cursor.eat("IF NOT EXISTS");
            let name = self.qualify(&cursor.path()?);
            let table = Table::read(&name, cursor)?;
            if self.tables.contains_key(&name) {
                return Err(refusal(format!(
                    "{place}: {name} is declared twice; keep one CREATE TABLE"
                )));
            }
            self.tables.insert(name.clone(), table);
            self.unused.insert(name);
        } else if cursor.eat("DROP TABLE") || cursor.eat("DROP TEMPORARY TABLE") {
            cursor.eat("IF EXISTS");
            let name = self.qualify(&cursor.path()?);
            self.tables.remove(&name);
        } else if cursor.eat("INSERT INTO") {
            self.insert(cursor, notes)?;
        } else if let Some(verb) = cursor.eat_any(&FUNCTIONS) {
            return Err(cursor.fault(format!(
                "{verb} has no equivalent; remove it, and use built-in functions"
            )));
        } else if let Some(verb) = cursor.eat_any(&RELATIONS) {
            return Err(cursor.fault(format!(
                "{verb} has no equivalent; remove it, and declare each table itself"
            )));
        } else if cursor.eat("USE") {
            self.database = cursor.path()?.pop();
        } else if let Some(verb) = cursor.eat_any(&PASSED_OVER) {
            notes.add(place, format!("this {verb} statement has no equivalent"));
        } else {
            return Err(cursor.fault(
                "only SET, CREATE TABLE and INSERT INTO ... SELECT can be imported; remove this",
            ));
        }
        Ok(())
    }

    fn qualify(&self, path: &[String]) -> String {
        let mut parts = path.iter().rev();
        let name = parts.next().cloned().unwrap_or_default();
        match parts
            .next()
            .or(self.database.as_ref())
            .filter(|database| *database != "default_database")
        {
            Some(database) => format!("{database}.{name}"),
            None => name,
        }
    }

    fn insert(&mut self, mut cursor: Cursor<'a>, notes: &mut Notes) -> Result<()> {
        let place = cursor.place();
        let into = self.qualify(&cursor.path()?);
        let listed = if cursor.at("(") {
            Some(cursor.names()?)
        } else {
            None
        };
        let query = Query::read(cursor)?;
        let from = self.qualify(&query.table);
        self.unused.remove(&into);
        self.unused.remove(&from);
        let declared = |name: &str| {
            let why = format!(
                "{place}: {name} has no CREATE TABLE before it; views and catalogs cannot be \
                 imported"
            );
            self.tables.get(name).ok_or_else(|| refusal(why))
        };
        let source = declared(&from)?;
        let sink = declared(&into)?;
        let option_bytes = source.options.bytes() + sink.options.bytes() + self.settings.bytes();
        self.work.step(option_bytes * STEPS_PER_OPTION_BYTE)?;
        let mut part = read_source(source.options.clone(), notes)?;
        read_sink(&mut part, &into, sink, notes)?;
        // An INSERT runs with the settings before it, whatever a later SET makes of them.
        read_settings(&mut part, self.settings.clone(), notes)?;

        let about = format!("INSERT INTO {into}");
        let scope = source.scope(&part.source, query.qualifier);
        let budget = &mut self.work.budget;
        let select =
            sql::items(&scope, query.list).and_then(|items| assign(items, sink, listed, budget));
        let condition = query
            .condition
            .map(|cursor| sql::condition(&scope, cursor, budget))
            .transpose();
        let transform = Transform {
            tables: part.tables.clone(),
            select: select.map_err(|fault| fault.about(&about))?,
            condition: condition.map_err(|fault| fault.about(&about))?,
            primary_key: sink.primary_key.clone(),
        };
        self.work.write(transform.bytes())?;
        part.transforms.push(transform);
        match &mut self.job {
            Some(job) => absorb(job, part, &mut self.work).map_err(|fault| fault.about(&about))?,
            None => self.job = Some(part),
        }
        Ok(())
    }
}

fn read_source(mut options: Options, notes: &mut Notes) -> Result<Job> {
    let connectors = [("mysql-cdc", Kind::MySql), ("postgres-cdc", Kind::Postgres)];
    let kind = options.required_choice("connector", &connectors)?;
    let mut job = super::read_source(kind, &mut options, notes)?;
    let mut schema = options.required("database-name")?;
    if kind == Kind::Postgres {
        job.source.enter(&schema, &options, "database-name")?;
        schema = options.required("schema-name")?;
    }
    let tables = Selector::parse(&schema, &options.required("table-name")?);
    job.tables
        .push(tables.map_err(|fault| fault.about(options.name("table-name")))?);
    // The script's columns are fixed, and the sink's table is not Flink's to alter.
    job.policy = Policy::Ignore;
    options.finish(known::SOURCE, notes)?;
    Ok(job)
}

fn read_sink(job: &mut Job, name: &str, table: &Table<'_>, notes: &mut Notes) -> Result<()> {
    let mut options = table.options.clone();
    let is_iceberg = options.required_choice("connector", &[("jdbc", false), ("iceberg", true)])?;
    if is_iceberg {
        return iceberg::read_table(job, name, table, options, notes);
    }
    if !table.partitioned_by.is_empty() {
        let why = "has no equivalent; create the sink's table yourself, then remove it";
        return Err(options.fault("PARTITIONED BY", why));
    }
    read_jdbc(job, options, notes)
}

fn read_jdbc(job: &mut Job, mut options: Options, notes: &mut Notes) -> Result<()> {
    job.sink = Server::at_url(&mut options, "sink", notes)?;
    let name = options.required("table-name")?;
    // PostgreSQL folds a name that has no quotes, and Flink adds none.
    let folds = job.sink.kind == Kind::Postgres;
    let unquote = |part: &str| match part.trim_matches(['"', '`']) {
        bare if folds && bare == part => bare.to_ascii_lowercase(),
        bare => bare.to_string(),
    };
    let mut parts = name.trim().rsplit('.').map(unquote);
    let table = parts.next().unwrap_or_default();
    let schema = match parts.next() {
        Some(schema) => Some(schema),
        None => job.sink.default_schema(&mut options)?,
    };
    let schema = schema.ok_or_else(|| options.fault("url", "names no database; add it"))?;
    let tables = job.tables.clone();
    job.add_route(Route {
        tables,
        schema,
        table,
    })?;
    if job.sink.kind == Kind::MySql {
        // It is in the route, and sinks in several databases are still one server.
        job.sink.database = None;
    }
    options.finish(known::SINK, notes)
}

/// Names each item after the sink's column in its position.
fn assign(
    mut items: Vec<Item>,
    sink: &Table<'_>,
    listed: Option<Vec<String>>,
    budget: &mut Budget,
) -> Result<Option<String>> {
    let stored = sink.stored();
    let names = listed.unwrap_or_else(|| stored.iter().map(|(name, _)| name.clone()).collect());
    if names.len() != items.len() {
        return Err(refusal(format!(
            "selects {} columns for the sink's {}; make them agree",
            items.len(),
            names.len()
        )));
    }
    if names.len() < stored.len() {
        return Err(refusal(
            "lists only some of the sink's columns, and Flink writes NULL to the others where the \
             job leaves their defaults; list them all, or take the others out of the sink's \
             CREATE TABLE",
        ));
    }
    for (item, name) in items.iter_mut().zip(names) {
        let column = stored.iter().find(|(declared, _)| *declared == name);
        let (_, of) = column
            .ok_or_else(|| refusal(format!("the sink declares no column `{name}`; add it")))?;
        if item.term.of.narrows_to(*of) {
            return Err(refusal(format!(
                "the sink's column `{name}` is declared narrower than its value, which Flink \
                 would round or cut; widen it, or write the conversion in the SELECT"
            )));
        }
        item.name = Some(name);
    }
    sql::select(&items, budget)
}

/// Adds a later `INSERT` to the job.
fn absorb(job: &mut Job, part: Job, work: &mut Work) -> Result<()> {
    let clash = if job.source != part.source || job.startup != part.startup {
        "has another source server, account or startup mode than an earlier INSERT"
    } else if job.sink != part.sink {
        "has another sink server or account than an earlier INSERT"
    } else if job.iceberg != part.iceberg {
        "has another catalog, warehouse or format-version than an earlier INSERT"
    } else if overlap(&job.tables, &part.tables, work)? != Some(false) {
        "can read a table that an earlier INSERT reads, and a job has one target for each"
    } else {
        job.tables.extend(part.tables);
        job.routes.extend(part.routes);
        job.layouts.extend(part.layouts);
        job.transforms.extend(part.transforms);
        job.server_id = job.server_id.or(part.server_id);
        return Ok(());
    };
    Err(refusal(format!("{clash}; move it to a script of its own")))
}
