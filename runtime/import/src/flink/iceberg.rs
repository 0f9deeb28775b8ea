//! The Iceberg sink of a pipeline, and the Iceberg table of a script.

use tailrace_core::fault::Result;
use tailrace_crds::{iceberg::IcebergTables, spec::Policy};

use super::table::Table;
use crate::{
    iceberg::{every_table, read_catalog, read_format_version, read_partitioning, read_properties},
    job::{Job, Route},
    options::Options,
    report::Notes,
    selector::{Selector, Side, check_count, overlap, split},
    work::Work,
};

/// How the names of Iceberg's table properties begin.
const PROPERTY_PREFIXES: [&str; 5] = ["commit.", "gc.", "history.", "read.", "write."];

pub fn read_sink(job: &mut Job, options: &mut Options, notes: &mut Notes) -> Result<()> {
    let catalog = options.section("catalog.properties");
    let mut sink = read_catalog(catalog, options.section("hadoop.conf"), notes)?;
    let mut properties = options.section("table.properties");
    sink.format_version = read_format_version(&mut properties)?;
    job.add_layout(IcebergTables {
        properties: read_properties(&mut properties, "")?,
        ..every_table()
    });
    job.iceberg = Some(sink);
    properties.finish(&[], notes)
}

/// The sink's `partition.key`, which names the sink's tables. It overrides a transform's keys, so it
/// is read after them.
pub fn read_partition_key(job: &mut Job, options: &mut Options) -> Result<()> {
    const KEY: &str = "partition.key";
    let text = options.text(KEY)?.unwrap_or_default();
    check_count(text.split(';').count())?;
    for entry in text.split(';').filter(|entry| !entry.trim().is_empty()) {
        let (name, keys) = entry.split_once(':').unwrap_or_default();
        let parts: Vec<&str> = name.trim().split('.').collect();
        let [schema, table] = parts[..] else {
            let why = "must be database.table:column,column, with a ; between tables";
            return Err(options.fault(KEY, why));
        };
        job.add_layout(IcebergTables {
            matches: vec![named(schema, table).pattern()],
            partition_by: read_partitioning(options, KEY, split(keys, ","))?,
            ..IcebergTables::default()
        });
    }
    Ok(())
}

/// A transform's `partition-keys`, for its source `tables`. It is read after the routes, and before
/// the transform is added.
pub fn read_partition_keys(
    job: &mut Job,
    rule: &mut Options,
    tables: &[Selector],
    work: &mut Work,
) -> Result<()> {
    const KEY: &str = "partition-keys";
    let keys = rule.list(KEY)?;
    if keys.is_empty() {
        return Ok(());
    }
    let partition_by = read_partitioning(rule, KEY, keys.iter().map(String::as_str))?;
    for table in tables {
        let Some(matches) = targets(job, table, work)? else {
            let why = "is for tables whose targets cannot be told from the routes; name each target \
                       in the sink's partition.key";
            return Err(rule.fault(KEY, why));
        };
        let texts = matches.iter().chain(&partition_by);
        work.write(texts.map(String::len).sum())?;
        job.add_layout(IcebergTables {
            matches,
            partition_by: partition_by.clone(),
            ..IcebergTables::default()
        });
    }
    Ok(())
}

/// The targets of those of `source` that no transform has taken, if patterns can name them.
fn targets(job: &Job, source: &Selector, work: &mut Work) -> Result<Option<Vec<String>>> {
    let one = std::slice::from_ref(source);
    let mut exclusions = Vec::new();
    for taken in job.transforms.iter().flat_map(|earlier| &earlier.tables) {
        if overlap(std::slice::from_ref(taken), one, work)? != Some(false) {
            exclusions.push(format!("!{}", taken.pattern()));
        }
    }
    for route in &job.routes {
        if overlap(&route.tables, one, work)? == Some(false) {
            continue;
        }
        let is_one_table = source.schema.name().is_some() && source.table.name().is_some();
        let takes_all = is_one_table || route.tables.contains(source);
        let (schema, table) = route.target(source);
        let is_one_target = !schema.contains('{') && !table.contains('{');
        if !takes_all || !is_one_target || !exclusions.is_empty() {
            return Ok(None);
        }
        return Ok(Some(vec![named(&schema, &table).pattern()]));
    }
    exclusions.insert(0, source.pattern());
    Ok(Some(exclusions))
}

/// A script's table with `'connector' = 'iceberg'`. Its options are those of the catalog and of the
/// table at once. `name` is the script's name for it.
pub fn read_table(
    job: &mut Job,
    name: &str,
    declared: &Table<'_>,
    mut options: Options,
    notes: &mut Notes,
) -> Result<()> {
    let (database, table) = name.split_once('.').unwrap_or(("default_database", name));
    let schema = options.text("catalog-database")?.unwrap_or(database.into());
    let table = options.text("catalog-table")?.unwrap_or(table.into());
    // Only Flink knows the catalog by this name.
    options.text("catalog-name")?;
    let columns = declared.partitioned_by.iter().map(String::as_str);
    let mut layout = IcebergTables {
        matches: vec![named(&schema, &table).pattern()],
        partition_by: read_partitioning(&options, "PARTITIONED BY", columns)?,
        ..IcebergTables::default()
    };
    let format_version = read_format_version(&mut options)?;
    for prefix in PROPERTY_PREFIXES {
        layout
            .properties
            .extend(read_properties(&mut options, prefix)?);
    }
    let mut sink = read_catalog(options, Options::default(), notes)?;
    sink.format_version = format_version;
    job.iceberg = Some(sink);
    job.add_layout(layout);
    // The INSERT names its columns, so no new one can arrive.
    job.policy = Policy::Lenient;
    let tables = job.tables.clone();
    job.add_route(Route {
        tables,
        schema,
        table,
    })
}

fn named(schema: &str, table: &str) -> Selector {
    Selector {
        schema: Side::Name(schema.into()),
        table: Side::Name(table.into()),
    }
}
