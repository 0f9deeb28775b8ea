//! The Jdbc plugin as a sink.

use tailrace_core::fault::Result;
use tailrace_crds::spec::{Delivery, ExistingRows};

use super::{query, rows::Rows};
use crate::{
    job::{Job, Route},
    options::Options,
    report::Notes,
    server::{Kind, Server},
    work::{MAX_NAME_BYTES, name_too_long},
};

pub(super) fn read(
    job: &mut Job,
    rows: &mut Rows,
    options: &mut Options,
    notes: &mut Notes,
) -> Result<()> {
    job.sink = Server::at_url(options, "sink", notes)?;
    if options.flag("is_exactly_once")? == Some(true) {
        job.delivery = Some(Delivery::TwoPhase);
        options.text("xa_data_source_class_name")?;
    }
    options.forbid(
        "field_ide",
        &["ORIGINAL", ""],
        "remove it and rename the columns in a Sql transform",
    )?;
    read_save_modes(job, options, notes)?;
    rows.primary_key = read_key(options, "primary_keys")?;
    let generated = options.flag("generate_sink_sql")? == Some(true);
    let (schema, table) = if options.has("query") && !generated {
        let text = options.required("query")?;
        let mut path =
            query::read(&text, rows, notes).map_err(|fault| fault.about(options.name("query")))?;
        let table = path.pop().unwrap_or_default();
        (path.pop(), table)
    } else {
        read_target(job, options)?
    };
    let default = if schema.is_some() {
        schema
    } else {
        job.sink.default_schema(options)?
    };
    let schema = default.ok_or_else(|| options.fault("database", "is missing; add it"))?;
    let tables = job.tables.clone();
    job.add_route(Route {
        tables,
        schema,
        table,
    })
}

/// Empty if each table keeps its own key.
pub(super) fn read_key(options: &mut Options, key: &str) -> Result<Vec<String>> {
    let columns = options.templates(key)?;
    if columns == ["${primary_key}"] {
        return Ok(Vec::new());
    }
    if columns.iter().any(|name| name.contains("${")) {
        return Err(options.fault(key, "may be ${primary_key} alone, or the columns' names"));
    }
    Ok(columns)
}

pub(super) fn read_save_modes(
    job: &mut Job,
    options: &mut Options,
    notes: &mut Notes,
) -> Result<()> {
    const KEY: &str = "schema_save_mode";
    let modes = [
        ("APPEND_DATA", ExistingRows::Keep),
        ("DROP_DATA", ExistingRows::Replace),
        ("ERROR_WHEN_DATA_EXISTS", ExistingRows::Fail),
    ];
    job.existing_rows = options
        .choice("data_save_mode", &modes)?
        .unwrap_or(ExistingRows::Keep);
    // Whether it drops a table that exists, and whether it creates one that does not.
    let modes = [
        ("CREATE_SCHEMA_WHEN_NOT_EXIST", (false, true)),
        ("RECREATE_SCHEMA", (true, true)),
        ("ERROR_WHEN_SCHEMA_NOT_EXIST", (false, false)),
        ("IGNORE", (false, false)),
    ];
    match options.choice(KEY, &modes)? {
        Some((true, _)) => {
            job.existing_rows = ExistingRows::Replace;
            options.note(
                KEY,
                "a table that exists is emptied; to have it created anew, drop it first",
                notes,
            );
        }
        Some((_, false)) => {
            let why = "has no equivalent with this value, as a missing table is created; remove \
                       it, and capture only the tables that the sink is to have";
            return Err(options.fault(KEY, why));
        }
        _ => {}
    }
    Ok(())
}

/// The templates of the sink's schema and table.
fn read_target(job: &mut Job, options: &mut Options) -> Result<(Option<String>, String)> {
    let database = template(job, options, "database")?;
    let name = template(job, options, "table")?.unwrap_or_else(|| "{table}".into());
    let (qualifier, table) = name
        .rsplit_once('.')
        .map_or((None, name.as_str()), |(head, tail)| (Some(head), tail));
    let prefix = options.text("tablePrefix")?.unwrap_or_default();
    let suffix = options.text("tableSuffix")?.unwrap_or_default();
    let table = format!("{prefix}{table}{suffix}");
    if job.sink.kind == Kind::MySql {
        if qualifier.is_some() && database.is_some() && qualifier != database.as_deref() {
            return Err(options.fault(
                "table",
                "names another database than `database` does; remove one",
            ));
        }
        return Ok((database.or(qualifier.map(String::from)), table));
    }
    if let Some(database) = database {
        let route = Route {
            tables: Vec::new(),
            schema: database,
            table: String::new(),
        };
        job.sink.database = None;
        for source in &job.tables {
            let (database, _) = route.target(source);
            if database.contains('{') {
                return Err(options.fault(
                    "database",
                    "must be one PostgreSQL database; write its name",
                ));
            }
            job.sink.enter(&database, options, "database")?;
        }
    }
    Ok((
        template(job, options, "schema")?.or(qualifier.map(String::from)),
        table,
    ))
}

/// Turns SeaTunnel's placeholders into a route's. A MySQL source has a database and no schema.
pub(super) fn template(job: &Job, options: &mut Options, key: &str) -> Result<Option<String>> {
    let Some(text) = options.template(key)?.filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let mut filled = String::new();
    let mut rest = text.as_str();
    while let Some((before, after)) = rest.split_once("${") {
        let (inside, after) = after
            .split_once('}')
            .ok_or_else(|| options.fault(key, "has a ${ with no }"))?;
        let (name, fallback) = inside
            .split_once(':')
            .map_or((inside, None), |(name, other)| (name, Some(other)));
        let value = match (name.trim(), job.source.kind) {
            ("table_name", _) => Some("{table}"),
            ("database_name", Kind::MySql) | ("schema_name", Kind::Postgres) => Some("{schema}"),
            ("database_name", Kind::Postgres) => job.source.database.as_deref(),
            ("schema_name", Kind::MySql) => fallback.map(str::trim),
            _ => None,
        };
        let why = format!(
            "${{{name}}} has no value here; write the name, ${{database_name}} or ${{table_name}}"
        );
        filled += before;
        filled += value.ok_or_else(|| options.fault(key, why))?;
        rest = after;
        if filled.len() > MAX_NAME_BYTES {
            break;
        }
    }
    filled += rest;
    if filled.len() > MAX_NAME_BYTES {
        return Err(options.fault(key, name_too_long()));
    }
    Ok(Some(filled))
}
