//! Which Iceberg type a column gets, and how its values become cells and come back.

use std::borrow::Cow;

use arrow_array::types::{Decimal128Type, DecimalType};
use iceberg::spec::PrimitiveType;
use tailrace_core::{
    row::{Row, Value},
    table::{Column, DataType},
};
use tailrace_postgres_types::{item_of, items, text};

use super::{cell::Cell, times};

const MOST_DIGITS: u8 = 38;
const DIGITS_OF_U64: u8 = 20;
/// PostgreSQL's types whose arrays have another delimiter than the comma.
const ODDLY_DELIMITED: [&str; 3] = ["box[", "geometry", "geography"];

/// What a column's values are kept as.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Boolean,
    Int,
    Long,
    /// Of 64 bits, as a decimal.
    Unsigned,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// Microseconds in a long. Iceberg's `time` holds less than a day, and not every engine reads it.
    Clock,
    DateTime,
    Instant,
    Text,
    Bytes,
    /// A PostgreSQL array, with the column that each item would be.
    List(Box<(Column, Form)>),
}

impl Form {
    pub fn of(column: &Column) -> Self {
        let is_odd = |name: &&str| column.type_sql.contains(name);
        match item_of(column) {
            Some(item) if !ODDLY_DELIMITED.iter().any(is_odd) => {
                let form = Self::of_scalar(&item);
                Self::List(Box::new((item, form)))
            }
            _ => Self::of_scalar(column),
        }
    }

    fn of_scalar(column: &Column) -> Self {
        match column.data_type {
            _ if column.is_boolean() => Self::Boolean,
            DataType::Int { bytes, unsigned } => Self::of_bits(8 * bytes - u8::from(!unsigned)),
            DataType::Bit(bits) => Self::of_bits(bits),
            DataType::Year => Self::Int,
            DataType::Float => Self::Float,
            DataType::Double => Self::Double,
            DataType::Decimal { precision, scale } if precision <= MOST_DIGITS => {
                Self::Decimal { precision, scale }
            }
            DataType::Date => Self::Date,
            DataType::Time(_) => Self::Clock,
            DataType::DateTime(_) => Self::DateTime,
            DataType::Timestamp(_) => Self::Instant,
            _ if column.is_binary() => Self::Bytes,
            _ => Self::Text,
        }
    }

    /// They do not count a sign.
    fn of_bits(bits: u8) -> Self {
        match bits {
            ..32 => Self::Int,
            32..64 => Self::Long,
            _ => Self::Unsigned,
        }
    }

    /// Its type, or that of its items.
    pub fn primitive(&self) -> PrimitiveType {
        let decimal = |precision: u8, scale: u8| PrimitiveType::Decimal {
            precision: precision.into(),
            scale: scale.into(),
        };
        match self {
            Self::Boolean => PrimitiveType::Boolean,
            Self::Int => PrimitiveType::Int,
            Self::Long | Self::Clock => PrimitiveType::Long,
            Self::Unsigned => decimal(DIGITS_OF_U64, 0),
            Self::Float => PrimitiveType::Float,
            Self::Double => PrimitiveType::Double,
            Self::Decimal { precision, scale } => decimal(*precision, *scale),
            Self::Date => PrimitiveType::Date,
            Self::DateTime => PrimitiveType::Timestamp,
            Self::Instant => PrimitiveType::Timestamptz,
            Self::Text => PrimitiveType::String,
            Self::Bytes => PrimitiveType::Binary,
            Self::List(item) => item.1.primitive(),
        }
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Self::List(_))
    }

    #[inline]
    pub fn cell<'a>(&self, value: Value<'a>) -> Cell<'a> {
        self.fit(value).unwrap_or_else(|| self.unfit(value))
    }

    #[inline]
    fn fit<'a>(&self, value: Value<'a>) -> Option<Cell<'a>> {
        Some(match (self, value) {
            (_, Value::Null | Value::Absent) => Cell::Null,
            (Self::Text, Value::Bytes(text)) => Cell::Text(str::from_utf8(text).ok()?.into()),
            (Self::Bytes, Value::Bytes(bytes)) => Cell::Bytes(bytes.into()),
            (Self::Boolean, Value::Int(number @ (0 | 1))) => Cell::Int(number as i64),
            (Self::Int, Value::Int(number)) => Cell::Int(i32::try_from(number).ok()?.into()),
            (Self::Long, Value::Int(number)) => Cell::Int(number.try_into().ok()?),
            (Self::Unsigned, Value::Int(number)) => Cell::Decimal(number),
            (Self::Float | Self::Double, Value::Float(number)) => Cell::Float(number),
            (&Self::Decimal { precision, scale }, Value::Bytes(text)) => {
                Cell::Decimal(unscaled(text, precision, scale)?)
            }
            (Self::Date, Value::Bytes(text)) => Cell::Int(times::days(text)?),
            (Self::Clock, Value::Bytes(text)) => Cell::Int(times::clock_micros(text)?),
            (Self::DateTime | Self::Instant, Value::Bytes(text)) => {
                Cell::Int(times::moment_micros(text)?)
            }
            // Any other beginning gives bounds of its own.
            (Self::List(item), Value::Bytes(array @ [b'{', ..])) => {
                let (column, form) = &**item;
                let values = items(column, array)?;
                let cells = values.values().map(|one| Some(form.fit(one)?.into_owned()));
                Cell::List(cells.collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    #[cold]
    fn unfit<'a>(&self, value: Value<'a>) -> Cell<'a> {
        Cell::Unfit(match value {
            Value::Int(number) => number.to_string().into(),
            Value::Float(number) => number.to_string().into(),
            Value::Bytes(bytes) | Value::JsonTree(bytes) | Value::JsonEdits(bytes) => {
                match (self, str::from_utf8(bytes)) {
                    (Self::DateTime | Self::Instant, Ok(text)) => {
                        times::without_trailing_zeros(text).into()
                    }
                    (Self::Text, _) | (_, Err(_)) => format!("\\x{}", hex::encode(bytes)).into(),
                    (_, Ok(text)) => text.into(),
                }
            }
            Value::Null | Value::Absent => Cow::default(),
        })
    }

    /// Packs a value that gives this cell again.
    pub fn pack_value(&self, cell: &Cell<'_>, out: &mut Vec<u8>) {
        let text = match (self, cell) {
            (Self::Date, &Cell::Int(days)) => times::date_text(days),
            (Self::Clock, &Cell::Int(micros)) => Some(times::clock_text(micros)),
            (Self::DateTime | Self::Instant, &Cell::Int(micros)) => times::moment_text(micros),
            (&Self::Decimal { scale, .. }, &Cell::Decimal(number)) => Some(
                Decimal128Type::format_decimal(number, MOST_DIGITS, scale as i8),
            ),
            (Self::List(item), Cell::List(cells)) => Some(array_text(&item.0, &item.1, cells)),
            (_, &Cell::Int(number)) => return Value::Int(number.into()).pack(out),
            (_, &Cell::Decimal(number)) => return Value::Int(number).pack(out),
            (_, &Cell::Float(number)) => return Value::Float(number).pack(out),
            (_, Cell::Bytes(bytes)) => return Value::Bytes(bytes).pack(out),
            (_, Cell::Text(text)) => return Value::Bytes(text.as_bytes()).pack(out),
            (_, Cell::Unfit(text)) => {
                let digits = text.strip_prefix("\\x");
                let bytes = digits.and_then(|digits| hex::decode(digits).ok());
                return Value::Bytes(bytes.as_deref().unwrap_or(text.as_bytes())).pack(out);
            }
            (_, Cell::Null | Cell::List(_)) => None,
        };
        let bytes = text.as_ref().map(|text| Value::Bytes(text.as_bytes()));
        bytes.unwrap_or(Value::Null).pack(out);
    }
}

/// `None` unless the type holds every digit.
fn unscaled(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let padding = u32::from(scale).checked_sub(fraction.len() as u32)?;
    let mut number: i128 = 0;
    for digit in whole
        .trim_start_matches('-')
        .chars()
        .chain(fraction.chars())
    {
        number = number
            .checked_mul(10)?
            .checked_add(digit.to_digit(10)?.into())?;
    }
    number = number.checked_mul(10_i128.checked_pow(padding)?)?;
    let sign = if whole.starts_with('-') { -1 } else { 1 };
    Decimal128Type::is_valid_decimal_precision(number, precision).then_some(sign * number)
}

fn array_text(item: &Column, form: &Form, cells: &[Cell<'_>]) -> String {
    let mut texts = Vec::new();
    for cell in cells {
        let (mut packed, mut plain) = (Vec::new(), Vec::new());
        form.pack_value(cell, &mut packed);
        texts.push(
            match text::encode(item, Row::from_packed(packed).get(0), &mut plain) {
                Some(()) => {
                    let plain = String::from_utf8_lossy(&plain);
                    format!("\"{}\"", plain.replace('\\', "\\\\").replace('"', "\\\""))
                }
                None => "NULL".into(),
            },
        );
    }
    format!("{{{}}}", texts.join(","))
}

#[cfg(test)]
mod tests {
    use tailrace_postgres_types::DIALECT;

    use super::*;

    fn array(type_sql: &str) -> Form {
        Form::of(&Column {
            dialect: DIALECT.into(),
            type_sql: type_sql.into(),
            ..Column::text("a", None)
        })
    }

    #[test]
    fn every_value_has_a_cell_that_gives_it_back() {
        let money = Form::Decimal {
            precision: 4,
            scale: 2,
        };
        let unfit = |text: &'static str| Cell::Unfit(text.into());
        let text = |text: &'static str| Cell::Text(text.into());
        let cases: [(Form, &[u8], Cell<'_>); 19] = [
            (Form::Date, b"1969-12-31", Cell::Int(-1)),
            (Form::Date, b"0001-01-01", Cell::Int(-719_162)),
            (Form::Date, b"0000-00-00", unfit("0000-00-00")),
            (Form::Date, b"2023-02-29", unfit("2023-02-29")),
            (Form::Date, b"10000-01-01", unfit("10000-01-01")),
            (Form::Clock, b"-838:59:59.5", Cell::Int(-3_020_399_500_000)),
            (
                Form::Instant,
                b"1969-12-31 23:59:59.25",
                Cell::Int(-750_000),
            ),
            (
                Form::Instant,
                b"0044-03-15 12:00:00.00 BC",
                unfit("0044-03-15 12:00:00 BC"),
            ),
            (Form::DateTime, b"-infinity", unfit("-infinity")),
            (money.clone(), b"-0.05", Cell::Decimal(-5)),
            (money.clone(), b"100.00", unfit("100.00")),
            (money, b"NaN", unfit("NaN")),
            (Form::Text, b"\xed\xa0\x80", unfit("\\xeda080")),
            (Form::Text, b"\\x00", text("\\x00")),
            (
                array("text[]"),
                br#"{"a\"\\",NULL,"NULL",""}"#,
                Cell::List(vec![text("a\"\\"), Cell::Null, text("NULL"), text("")]),
            ),
            (
                array("bytea[]"),
                br#"{"\\x00"}"#,
                Cell::List(vec![Cell::Bytes(vec![0].into())]),
            ),
            (array("integer[]"), b"{{1},{2}}", unfit("{{1},{2}}")),
            (array("integer[]"), b"[0:0]={1}", unfit("[0:0]={1}")),
            (array("date[]"), b"{infinity}", unfit("{infinity}")),
        ];
        for (at, (form, bytes, expected)) in cases.into_iter().enumerate() {
            assert!(form.cell(Value::Bytes(bytes)) == expected, "case {at}");
            let mut packed = Vec::new();
            form.pack_value(&expected, &mut packed);
            let again = Row::from_packed(packed);
            assert!(form.cell(again.get(0)) == expected, "case {at}, again");
        }
    }
}
