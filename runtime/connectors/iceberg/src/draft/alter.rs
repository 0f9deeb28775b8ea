//! What DDL does to a version.

use std::sync::Arc;

use iceberg::spec::StructType;
use tailrace_core::{
    ddl::{Aside, DdlAction, Reshape},
    fault::{Fault, Result},
    row::{Row, Value},
    target::Target,
};
use tailrace_crds::spec::ExistingRows;

use crate::{columns::evolution::Leeway, version::Version};

pub async fn apply(version: &mut Version, action: &DdlAction) -> Result<()> {
    let before = partition_types(version);
    let mut filled = Vec::new();
    match action {
        DdlAction::Truncate(_) | DdlAction::Drop(_) => version.files.clear(),
        DdlAction::Prepare {
            target,
            rows,
            reshape,
            ..
        } => begin(version, target, *rows, reshape)?,
        DdlAction::Replace(asides) => {
            for Aside {
                target,
                rows,
                reshape,
                ..
            } in asides
            {
                begin(version, target, *rows, reshape)?;
            }
        }
        DdlAction::Mirror { target, change } => {
            version.shape.mirror(target, change)?;
            let columns = &target.def.columns;
            filled.extend(
                (0..columns.len()).filter(|&at| change.origin(&columns[at].name).is_none()),
            );
        }
        DdlAction::Adapt {
            target, reshape, ..
        } => {
            let added = version.shape.fit(target, Leeway::of(reshape, false))?;
            if *reshape == (Reshape::Widen { backfill: true }) {
                filled = added;
            }
        }
        DdlAction::Alter { .. }
        | DdlAction::Rename(_)
        | DdlAction::Index { .. }
        | DdlAction::SetAside(_) => {
            return Err(Fault::internal("a lake was given DDL for SQL tables"));
        }
    }
    let urls = Vec::from_iter(version.files.data.keys().cloned());
    if let Some(target) = action.targets().first()
        && backfill(version, target, &filled, &urls).await?
    {
        return Ok(());
    }
    // A file's partition has the type that its column had, and its deletes would need the same.
    let after = partition_types(version);
    let is_stale = |url: &&String| {
        let spec_id = version.files.data[*url].spec_id;
        let of_spec = |types: &PartitionTypes| types.iter().find(|(id, _)| *id == spec_id).cloned();
        of_spec(&before) != of_spec(&after)
    };
    let stale = Vec::from_iter(urls.iter().filter(is_stale).cloned());
    version.rewrite(&stale, &[]).await
}

fn begin(
    version: &mut Version,
    target: &Target,
    rows: ExistingRows,
    reshape: &Reshape,
) -> Result<()> {
    let removes_rows = rows == ExistingRows::Replace;
    if removes_rows {
        version.files.clear();
    }
    version
        .shape
        .fit(target, Leeway::of(reshape, removes_rows))?;
    Ok(())
}

/// By the id of each spec. `None` once a column of it has been dropped.
type PartitionTypes = Vec<(i32, Option<StructType>)>;

fn partition_types(version: &Version) -> PartitionTypes {
    let specs = version.shape.metadata.partition_specs_iter();
    let schema = version.shape.schema();
    specs
        .map(|spec| (spec.spec_id(), spec.partition_type(schema).ok()))
        .collect()
}

/// Writes the files again with the defaults of these columns, unless all are NULL. Format 2 has no
/// defaults, and not every engine heeds those of format 3. Returns whether it did.
async fn backfill(
    version: &mut Version,
    target: &Arc<Target>,
    columns: &[usize],
    urls: &[String],
) -> Result<bool> {
    let mut defaults: Vec<(usize, Row)> = Vec::new();
    for &at in columns {
        let default = target.def.columns[at].default_value();
        defaults.extend(
            default
                .filter(|row| row.get(0) != Value::Null)
                .map(|row| (at, row)),
        );
    }
    if defaults.is_empty() || urls.is_empty() {
        return Ok(false);
    }
    let mut fills = Vec::new();
    for (at, default) in &defaults {
        let mut layout = version.shape.layout(target)?;
        if layout.place(*at, default.get(0)).is_none() {
            version.shape.add_text_column(&layout, *at)?;
            layout = version.shape.layout(target)?;
        }
        fills.extend(layout.place(*at, default.get(0)));
    }
    version.rewrite(urls, &fills).await?;
    Ok(true)
}
