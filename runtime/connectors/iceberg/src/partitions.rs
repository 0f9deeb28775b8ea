//! Which partition spec a table's new files get.

use iceberg::spec::{
    PartitionSpec, Schema, Transform, UnboundPartitionField, UnboundPartitionSpec,
};
use tailrace_crds::partitioning::{PartitionField, PartitionTransform};

/// The spec that a `partitionBy` asks for. The error says why the schema cannot have it.
pub fn asked(fields: &[PartitionField], schema: &Schema) -> Result<UnboundPartitionSpec, String> {
    let mut bound = Vec::new();
    for PartitionField { column, transform } in fields {
        let source = schema.field_by_name(column);
        let source = source.ok_or_else(|| format!("it has no column {column}"))?;
        let (transform, suffix) = match *transform {
            PartitionTransform::Identity => (Transform::Identity, ""),
            PartitionTransform::Year => (Transform::Year, "_year"),
            PartitionTransform::Month => (Transform::Month, "_month"),
            PartitionTransform::Day => (Transform::Day, "_day"),
            PartitionTransform::Hour => (Transform::Hour, "_hour"),
            PartitionTransform::Bucket(count) => (Transform::Bucket(count), "_bucket"),
            PartitionTransform::Truncate(width) => (Transform::Truncate(width), "_trunc"),
        };
        let kind = &source.field_type;
        if transform.result_type(kind).is_err() {
            return Err(format!(
                "{transform} does not apply to {column}, which is {kind}"
            ));
        }
        let mut name = format!("{}{suffix}", avro_name(column));
        while name != *column && schema.field_by_name(&name).is_some() {
            name.push('_');
        }
        bound.push(UnboundPartitionField {
            source_id: source.id,
            field_id: None,
            name,
            transform,
        });
    }
    spec_of(bound)
}

/// The spec to change to under this schema, if any. A `partitionBy` whose column has been renamed or
/// dropped leaves the table with what it has, less the fields of dropped columns.
pub fn next(
    fields: &[PartitionField],
    schema: &Schema,
    current: &PartitionSpec,
) -> Result<Option<UnboundPartitionSpec>, String> {
    let wanted = match asked(fields, schema) {
        Ok(spec) if !fields.is_empty() => spec,
        _ => {
            let kept = current.fields().iter().cloned();
            let kept = kept.filter(|field| schema.field_by_id(field.source_id).is_some());
            spec_of(kept.map(Into::into).collect())?
        }
    };
    let wanted_parts = wanted.fields().iter();
    let is_same = wanted_parts
        .map(|field| (field.source_id, field.transform))
        .eq(parts(current));
    Ok(if is_same { None } else { Some(wanted) })
}

/// What decides which partition a row is in.
pub fn parts(spec: &PartitionSpec) -> impl Iterator<Item = (i32, Transform)> {
    let fields = spec.fields().iter();
    fields.map(|field| (field.source_id, field.transform))
}

fn spec_of(fields: Vec<UnboundPartitionField>) -> Result<UnboundPartitionSpec, String> {
    match UnboundPartitionSpec::builder().add_partition_fields(fields) {
        Ok(builder) => Ok(builder.build()),
        Err(error) => Err(error.message().into()),
    }
}

/// A partition's name goes into the Avro schema of manifests.
fn avro_name(column: &str) -> String {
    let name = column.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| c.is_ascii_digit()) {
        return format!("_{name}");
    }
    name
}
