//! Which partition spec a table's new files get, and which partition a row is in.

use std::sync::Arc;

use arrow_array::{
    Array, RecordBatch,
    cast::AsArray,
    types::{Int32Type, Int64Type, TimestampMicrosecondType},
};
use iceberg::{
    arrow::arrow_primitive_to_literal,
    spec::{
        PartitionSpec, PrimitiveType, Schema, SchemaRef, Struct, Transform, Type,
        UnboundPartitionField, UnboundPartitionSpec,
    },
    transform::create_transform_function,
};
use tailrace_core::fault::{Fault, Reason, Result};
use tailrace_crds::partitioning::{PartitionField, PartitionTransform};

use crate::storage::fault;

const DAY_MICROS: i64 = 86_400_000_000;

/// The spec that a `partitionBy` asks for. The error says why the schema cannot have it.
pub fn asked(fields: &[PartitionField], schema: &Schema) -> Result<UnboundPartitionSpec, String> {
    let mut parts = Vec::new();
    for PartitionField { column, transform } in fields {
        let source = schema.field_id_by_name(column);
        let transform = match *transform {
            PartitionTransform::Identity => Transform::Identity,
            PartitionTransform::Year => Transform::Year,
            PartitionTransform::Month => Transform::Month,
            PartitionTransform::Day => Transform::Day,
            PartitionTransform::Hour => Transform::Hour,
            PartitionTransform::Bucket(count) => Transform::Bucket(count),
            PartitionTransform::Truncate(width) => Transform::Truncate(width),
        };
        parts.push((
            source.ok_or_else(|| format!("it has no column {column}"))?,
            transform,
        ));
    }
    spec_of(parts, schema)
}

/// The spec to change to under this schema, if any. A `partitionBy` whose column has been renamed or
/// dropped leaves the table with what it has, less the fields of dropped columns.
pub fn next(
    fields: &[PartitionField],
    schema: &SchemaRef,
    current: &PartitionSpec,
) -> Result<Option<UnboundPartitionSpec>, String> {
    let wanted = match asked(fields, schema) {
        Ok(spec) if !fields.is_empty() => spec,
        _ => {
            let kept = parts(current).filter(|(id, _)| schema.field_by_id(*id).is_some());
            spec_of(kept.collect(), schema)?
        }
    };
    let wanted_parts = wanted.fields().iter();
    let is_same = wanted_parts
        .map(|field| (field.source_id, field.transform))
        .eq(parts(current));
    Ok(Some(wanted).filter(|_| !is_same || !binds(current, schema)))
}

/// What decides which partition a row is in: the id of each column, with its transform.
pub fn parts(spec: &PartitionSpec) -> impl Iterator<Item = (i32, Transform)> {
    let fields = spec.fields().iter();
    fields.map(|field| (field.source_id, field.transform))
}

/// Whether the spec's partitions can be written under the later schema as under the earlier.
pub fn outlasts(spec: &PartitionSpec, earlier: &Schema, later: &SchemaRef) -> bool {
    binds(spec, later) && spec.partition_type(earlier).ok() == spec.partition_type(later).ok()
}

/// It does not once a column of it has gone, or another column has the name of one of its fields.
fn binds(spec: &PartitionSpec, schema: &SchemaRef) -> bool {
    spec.clone().into_unbound().bind(schema.clone()).is_ok()
}

fn spec_of(parts: Vec<(i32, Transform)>, schema: &Schema) -> Result<UnboundPartitionSpec, String> {
    let mut fields = Vec::new();
    for (source_id, transform) in parts {
        let column = schema.as_struct().field_by_id(source_id);
        let column = column.ok_or("it is partitioned by a part of a column")?;
        let kind = &*column.field_type;
        if !applies(transform, kind) {
            let name = &column.name;
            return Err(format!(
                "{transform} does not apply to {name}, which is {kind}"
            ));
        }
        let mut name = field_name(&column.name, transform);
        while schema.field_by_name(&name).is_some() {
            name.push('_');
        }
        fields.push(UnboundPartitionField {
            source_id,
            field_id: None,
            name,
            transform,
        });
    }
    match UnboundPartitionSpec::builder().add_partition_fields(fields) {
        Ok(builder) => Ok(builder.build()),
        Err(error) => Err(error.message().into()),
    }
}

/// The library cannot truncate bytes, nor keep a float exactly as a partition.
fn applies(transform: Transform, kind: &Type) -> bool {
    match (transform, kind) {
        (Transform::Unknown, _) => false,
        (Transform::Truncate(_), Type::Primitive(PrimitiveType::Binary)) => false,
        (Transform::Identity, _) if kind.is_floating_type() => false,
        _ => transform.result_type(kind).is_ok(),
    }
}

/// It goes into the Avro schema of manifests. Iceberg never lets a later column have it, so it is neither
/// the column's own name, nor one as likely as `placed_day`.
fn field_name(column: &str, transform: Transform) -> String {
    let name = column.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let prefix = if name.starts_with(|c: char| c.is_ascii_digit()) {
        "_"
    } else {
        ""
    };
    match transform {
        Transform::Bucket(count) => format!("{prefix}{name}__bucket_{count}"),
        Transform::Truncate(width) => format!("{prefix}{name}__trunc_{width}"),
        _ => format!("{prefix}{name}__{transform}"),
    }
}

/// Engines differ on what such a value's partition is, so some would miss its row.
fn is_too_low_to_truncate(values: &dyn Array, width: u32) -> bool {
    let overflows = |value: i128, least: i128| value - value.rem_euclid(width.into()) < least;
    if let Some(ints) = values.as_primitive_opt::<Int32Type>() {
        return ints
            .iter()
            .flatten()
            .any(|value| overflows(value.into(), i32::MIN.into()));
    }
    values.as_primitive_opt::<Int64Type>().is_some_and(|longs| {
        longs
            .iter()
            .flatten()
            .any(|value| overflows(value.into(), i64::MIN.into()))
    })
}

/// The partition of each row. The batch has the schema's fields.
pub fn of_rows(spec: &PartitionSpec, schema: &Schema, batch: &RecordBatch) -> Result<Vec<Struct>> {
    let fields = schema.as_struct().fields();
    let mut columns = Vec::new();
    for (source_id, transform) in parts(spec) {
        let place = fields.iter().position(|field| field.id == source_id);
        let place = place.ok_or_else(|| Fault::internal("a partition has no column"))?;
        let mut values = batch.column(place).clone();
        // Before 1970, the library puts the last second of a day in the next.
        if let Some(times) = values.as_primitive_opt::<TimestampMicrosecondType>()
            && transform == Transform::Day
        {
            let midnight = |micros: i64| micros - micros.rem_euclid(DAY_MICROS);
            values = Arc::new(times.unary::<_, TimestampMicrosecondType>(midnight));
        }
        if let Transform::Truncate(width) = transform
            && is_too_low_to_truncate(&values, width)
        {
            let message = format!(
                "the table is partitioned by {transform} of {}, and a row's value is so low that its \
                 partition would not fit the type; partition it otherwise",
                fields[place].name
            );
            return Err(Fault::intervene(Reason::TargetMisfit, message));
        }
        let function = create_transform_function(&transform).map_err(fault)?;
        let values = function.transform(values).map_err(fault)?;
        let kind = transform
            .result_type(&fields[place].field_type)
            .map_err(fault)?;
        columns.push(
            arrow_primitive_to_literal(&values, &kind)
                .map_err(fault)?
                .into_iter(),
        );
    }
    let mut partitions = Vec::new();
    for _ in 0..batch.num_rows() {
        partitions.push(
            columns
                .iter_mut()
                .map(|column| column.next().flatten())
                .collect(),
        );
    }
    Ok(partitions)
}
