//! The Iceberg plugin as a sink.

use tailrace_core::fault::Result;

use super::{
    rows::Rows,
    sink::{read_key, read_save_modes, template},
};
use crate::{
    iceberg::{every_table, read_catalog, read_format_version, read_partitioning, read_properties},
    job::{Job, Route},
    options::Options,
    report::Notes,
    selector::split,
};

pub(super) fn read(
    job: &mut Job,
    rows: &mut Rows,
    options: &mut Options,
    notes: &mut Notes,
) -> Result<()> {
    let catalog = options.section("iceberg.catalog.config");
    let mut sink = read_catalog(catalog, options.section("hadoop.config"), notes)?;
    let mut layout = every_table();
    let mut at_creation = options.section("iceberg.table.auto-create-props");
    sink.format_version = read_format_version(&mut at_creation)?;
    // The writer's properties override the table's.
    for mut properties in [at_creation, options.section("iceberg.table.write-props")] {
        layout
            .properties
            .extend(read_properties(&mut properties, "")?);
        properties.finish(&[], notes)?;
    }
    layout.partition_by = read_partition_keys(options)?;
    job.add_layout(layout);
    job.iceberg = Some(sink);

    read_save_modes(job, options, notes)?;
    rows.primary_key = read_key(options, "iceberg.table.primary-keys")?;
    let route = Route {
        tables: job.tables.clone(),
        schema: template(job, options, "namespace")?.unwrap_or_else(|| "default".into()),
        table: template(job, options, "table")?.unwrap_or_else(|| "{table}".into()),
    };
    job.add_route(route)
}

fn read_partition_keys(options: &mut Options) -> Result<Vec<String>> {
    const KEY: &str = "iceberg.table.partition-keys";
    let text = options.template(KEY)?.unwrap_or_default();
    if text.contains("${") {
        let why = "holds a ${...} placeholder; name the columns, or remove it and give each table \
                   an entry in spec.sink.iceberg.tables";
        return Err(options.fault(KEY, why));
    }
    let mut entries = split(&text, ",");
    entries.retain(|entry| !entry.is_empty());
    read_partitioning(options, KEY, entries)
}
