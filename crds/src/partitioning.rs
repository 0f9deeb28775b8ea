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
        if call.is_none() && text.contains(['(', ')']) {
            // In a YAML list in brackets, bucket(16, id) is two items.
            return Err(format!(
                "has unmatched parentheses; put it in quotes, and {FORMS}"
            ));
        }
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

#[cfg(test)]
mod tests {
    use super::{PartitionTransform::*, *};

    #[test]
    fn each_form_names_its_column_and_transform() {
        for (text, column, transform) in [
            ("Region", "Region", Identity),
            ("order date", "order date", Identity),
            ("identity(size (cm))", "size (cm)", Identity),
            ("year(at)", "at", Year),
            ("months(at)", "at", Month),
            (" DAY ( at ) ", "at", Day),
            ("hour(at)", "at", Hour),
            ("bucket(16, id)", "id", Bucket(16)),
            ("truncate(10,name)", "name", Truncate(10)),
        ] {
            let column = column.to_owned();
            assert_eq!(text.parse(), Ok(PartitionField { column, transform }));
        }
    }

    #[test]
    fn mistakes_say_what_is_wrong() {
        for (text, expected) in [
            ("", "names no column"),
            ("day()", "names no column"),
            ("bucket(4, )", "names no column"),
            ("week(at)", "is not a partition transform"),
            ("bucket(16", "put it in quotes"),
            ("id)", "put it in quotes"),
            ("bucket(id)", "needs a number"),
            ("bucket(id, 16)", "needs a number"),
            ("bucket(0, id)", "needs a number"),
            ("truncate(2147483648, id)", "needs a number"),
        ] {
            let error = text.parse::<PartitionField>().unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
