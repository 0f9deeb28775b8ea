//! Whether one column can hold every value of another.

use tailrace_core::table::{Column, DataType};

use crate::charset::charset_of;

/// Whether `wide` can keep every value of `narrow` unchanged.
pub fn holds(wide: &Column, narrow: &Column) -> bool {
    use DataType::{
        Bit, Blob, Date, DateTime, Decimal, Double, Enum, Float, Int, Set, String, Time, Timestamp,
    };
    let [wide_set, narrow_set] =
        [wide, narrow].map(|column| column.collation.as_deref().map(charset_of));
    let characters = wide_set == narrow_set
        || (wide_set == Some("utf8mb4") && narrow_set.is_some())
        || (wide_set.is_some() && digits(narrow).is_some());
    let unbounded = !wide.type_sql.contains(['(', ' ']);
    characters
        && match (&wide.data_type, &narrow.data_type) {
            _ if wide.type_sql == narrow.type_sql
                && (wide_set == narrow_set || !matches!(wide.data_type, Blob { .. })) =>
            {
                true
            }
            (
                &Int { bytes, unsigned },
                &Int {
                    bytes: fewer,
                    unsigned: natural,
                },
            ) => {
                if unsigned == natural {
                    bytes >= fewer
                } else {
                    natural && bytes > fewer
                }
            }
            (Decimal { .. }, Int { .. } | Decimal { .. }) => digits(wide)
                .zip(digits(narrow))
                .is_some_and(|(wide, narrow)| {
                    wide.0 >= narrow.0 && wide.1 >= narrow.1 && wide.2 >= narrow.2
                }),
            (Double, Float | Double | Int { bytes: ..=4, .. }) | (Float, Float) => unbounded,
            (Bit(a), Bit(b))
            | (Time(a), Time(b))
            | (DateTime(a), DateTime(b))
            | (Timestamp(a), Timestamp(b)) => a >= b,
            (DateTime(_), Date) => true,
            (Enum(all), Enum(some)) | (Set(all), Set(some)) => {
                some.iter().all(|label| all.contains(label))
            }
            // A fixed length drops trailing spaces, or adds zeros.
            (String { fixed: true, .. }, other) => {
                wide_set.is_some()
                    && matches!(other, String { fixed: true, .. })
                    && length(wide) >= length(narrow)
            }
            (String { .. }, _) => length(narrow).is_some() && length(wide) >= length(narrow),
            (Blob { length_bytes }, other) => {
                let bytes_each = if wide_set.is_none()
                    || (wide_set == narrow_set && matches!(other, Blob { .. }))
                {
                    1
                } else {
                    4
                };
                length(narrow).is_some_and(|most| {
                    *length_bytes == 4 || length(wide) >= Some(most * bytes_each)
                })
            }
            _ => false,
        }
}

/// The range of a number's type: whether it has a sign, and its digits before and after the point.
fn digits(column: &Column) -> Option<(bool, u8, u8)> {
    match column.data_type {
        DataType::Int { bytes, unsigned } => Some((
            !unsigned,
            [3, 5, 8, 10, 20]
                .get(usize::from(bytes) - 1)
                .copied()
                .unwrap_or(20),
            0,
        )),
        DataType::Decimal { precision, scale } => Some((
            !column.type_sql.contains("unsigned"),
            precision.saturating_sub(scale),
            scale,
        )),
        _ => None,
    }
}

/// The most characters that the column's values can have as text, or bytes if it is binary.
pub fn length(column: &Column) -> Option<u64> {
    let longest = |labels: &[String]| {
        labels
            .iter()
            .map(|label| label.chars().count() as u64)
            .collect::<Vec<_>>()
    };
    match &column.data_type {
        DataType::String { length, .. } => Some((*length).into()),
        DataType::Blob { length_bytes } => Some((1 << (8 * u64::from(*length_bytes))) - 1),
        DataType::Enum(labels) => longest(labels).into_iter().max(),
        DataType::Set(labels) => Some(longest(labels).into_iter().map(|length| length + 1).sum()),
        _ => digits(column).map(|(_, whole, fraction)| u64::from(whole) + u64::from(fraction) + 3),
    }
}
