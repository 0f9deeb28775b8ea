//! What DDL does to a version.

use std::{collections::BTreeMap, sync::Arc};

use iceberg::spec::Schema;
use tailrace_core::{
    ddl::{Aside, DdlAction, Mirroring, Reshape},
    fault::{Fault, Result},
    row::Value,
    target::Target,
};
use tailrace_crds::spec::ExistingRows;

use crate::{
    columns::{
        cell::{Cell, Defaults},
        evolution::Leeway,
    },
    partitions,
    shape::Shape,
    version::Version,
};

pub async fn apply(version: &mut Version, action: &DdlAction) -> Result<()> {
    let before = version.shape.schema().clone();
    let fills = match action {
        DdlAction::Truncate(_) | DdlAction::Drop(_) => {
            version.files.clear();
            Defaults::new()
        }
        DdlAction::Prepare {
            target,
            rows,
            reshape,
            ..
        } => begin(version, target, *rows, reshape)?,
        DdlAction::Replace(asides) => {
            let [
                Aside {
                    target,
                    rows,
                    reshape,
                    ..
                },
            ] = &asides[..]
            else {
                return Err(Fault::internal("a commit has the asides of other tables"));
            };
            begin(version, target, *rows, reshape)?
        }
        DdlAction::Mirror { target, change } => mirror(&mut version.shape, target, change)?,
        DdlAction::Adapt {
            target, reshape, ..
        } => {
            let mut added = version.shape.fit(target, Leeway::of(reshape, false))?;
            if *reshape != (Reshape::Widen { backfill: true }) {
                added.clear();
            }
            let fills = defaults_of(&mut version.shape, target, added)?;
            if target.shared {
                version.shape.defaults.extend(fills.clone());
            }
            fills
        }
        DdlAction::Alter { .. }
        | DdlAction::Rename(_)
        | DdlAction::Index { .. }
        | DdlAction::SetAside(_) => {
            return Err(Fault::internal("a lake was given DDL for SQL tables"));
        }
    };

    // Format 2 has no defaults, and not every engine heeds those of format 3. And a file's deletes go
    // in its own partition, which the schema may no longer be able to express.
    let is_legible = fills.is_empty() && !reuses_name(&version.shape, &before);
    let mut stays = BTreeMap::new();
    for spec in version.shape.metadata.partition_specs_iter() {
        let is_unchanged = partitions::outlasts(spec, &before, version.shape.schema());
        stays.insert(spec.spec_id(), is_legible && is_unchanged);
    }
    let mut stale = Vec::new();
    for (url, file) in &version.files.data {
        if stays.get(&file.spec_id) != Some(&true) {
            stale.push(url.clone());
        }
    }
    version.rewrite(&stale, &fills).await
}

/// Whether a field has just taken a name that old files may have for another. ClickHouse goes by the
/// name when it filters them, and so loses rows.
fn reuses_name(shape: &Shape, before: &Schema) -> bool {
    let fields = shape.schema().as_struct().fields();
    let mut named = fields
        .iter()
        .filter(|field| before.field_id_by_name(&field.name) != Some(field.id));
    named.any(|field| {
        let mut schemas = shape.metadata.schemas_iter();
        schemas.any(|schema| {
            schema
                .field_id_by_name(&field.name)
                .is_some_and(|id| id != field.id)
        })
    })
}

/// Returns what the rows get in the columns that are new.
fn mirror(shape: &mut Shape, target: &Arc<Target>, change: &Mirroring) -> Result<Defaults> {
    let with_new_fields = shape.mirror(target, change)?;
    let columns = &target.def.columns;
    let mut added = Vec::from_iter(0..columns.len());
    added.retain(|&at| change.origin(&columns[at].name).is_none());
    let mut fills = defaults_of(shape, target, added.clone())?;
    // The table's owner had added a column of that name, and its values are not the source's.
    added.retain(|at| !with_new_fields.contains(at));
    let layout = shape.layout(target)?;
    for field in added.into_iter().filter_map(|at| layout.field(at)) {
        fills.entry(field.id).or_insert(Cell::Null);
    }
    Ok(fills)
}

/// Returns what the rows that stay get in new fields.
fn begin(
    version: &mut Version,
    target: &Arc<Target>,
    rows: ExistingRows,
    reshape: &Reshape,
) -> Result<Defaults> {
    let removes_rows = rows == ExistingRows::Replace;
    if removes_rows {
        version.files.clear();
    }
    let shape = &mut version.shape;
    let added = shape.fit(target, Leeway::of(reshape, removes_rows))?;
    if !target.shared {
        return Ok(Defaults::new());
    }
    // Other shards may have yet to get these columns, and their rows will then have the defaults.
    let columns = &target.def.columns;
    let has_default = |at: &usize| columns[*at].default_sql.is_some();
    for (id, cell) in defaults_of(shape, target, (0..columns.len()).filter(has_default))? {
        shape.defaults.entry(id).or_insert(cell);
    }
    defaults_of(shape, target, added.into_iter().filter(has_default))
}

/// The defaults of these columns that are not NULL. It adds the text columns that they need.
fn defaults_of(
    shape: &mut Shape,
    target: &Arc<Target>,
    columns: impl IntoIterator<Item = usize>,
) -> Result<Defaults> {
    let mut defaults = Defaults::new();
    let mut layout = shape.layout(target)?;
    for at in columns {
        let default = target.def.columns[at].default_value();
        let Some(default) = default.filter(|row| row.get(0) != Value::Null) else {
            continue;
        };
        if layout.place(at, default.get(0)).is_none() {
            shape.add_text_column(&layout, at)?;
            layout = shape.layout(target)?;
        }
        let placed = layout.place(at, default.get(0));
        defaults.extend(placed.map(|(id, cell)| (id, cell.into_owned())));
    }
    Ok(defaults)
}
