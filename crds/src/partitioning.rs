//! One entry of an Iceberg table's `partitionBy`, written as in Spark's `PARTITIONED BY`.

use std::str::FromStr;

/// What a partition is made of: a function of one column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionField {
    pub column: String,
    pub transform: PartitionTransform,
}

/// Iceberg's partition transforms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionTransform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(u32),
    Truncate(u32),
}

const FORMS: &str = "write a column, or year(column), month(column), day(column), hour(column), \
                     bucket(16, column) or truncate(10, column)";

impl FromStr for PartitionField {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let call = text.strip_suffix(')').and_then(|call| call.split_once('('));
        let (function, argument) = call.unwrap_or(("identity", text));
        let (transform, column) = match function.trim().to_ascii_lowercase().as_str() {
            "identity" => (PartitionTransform::Identity, argument),
            "year" | "years" => (PartitionTransform::Year, argument),
            "month" | "months" => (PartitionTransform::Month, argument),
            "day" | "days" => (PartitionTransform::Day, argument),
            "hour" | "hours" => (PartitionTransform::Hour, argument),
            "bucket" => sized(argument, PartitionTransform::Bucket)?,
            "truncate" => sized(argument, PartitionTransform::Truncate)?,
            _ => return Err(format!("is not a partition transform; {FORMS}")),
        };
        let column = column.trim();
        if column.is_empty() {
            return Err(format!("names no column; {FORMS}"));
        }
        Ok(Self {
            column: column.into(),
            transform,
        })
    }
}

fn sized(
    arguments: &str,
    transform: fn(u32) -> PartitionTransform,
) -> Result<(PartitionTransform, &str), String> {
    let (size, column) = arguments.split_once(',').unwrap_or_default();
    match size.trim().parse::<i32>() {
        Ok(size @ 1..) => Ok((transform(size.unsigned_abs()), column)),
        _ => Err(format!("needs a number above 0 before its column; {FORMS}")),
    }
}
