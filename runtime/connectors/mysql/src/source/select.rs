//! The `SELECT` that reads a chunk, and its answer as the values that the binlog would give.

use tailrace_core::{
    fault::{Fault, Result},
    row::{Row, RowBuilder, Value},
    snapshot::KeyRange,
    table::{Column, DataType},
    target::Target,
};

use super::json_text;
use crate::{labels, sql};

/// Selects the columns of the rows in the range.
pub fn query(
    columns: &[&Column],
    target: &Target,
    range: &KeyRange,
    mariadb: bool,
) -> Result<Vec<u8>> {
    let expressions: Vec<String> = columns
        .iter()
        .map(|column| expression(column, mariadb))
        .collect();
    selecting(&expressions.join(", "), target, range)
}

/// Selects the count and the checksum of the rows in the range.
///
/// A CRC is linear, so two rows that had traded values would leave the XOR of theirs as it was. A
/// product is not. Each string is followed by its length, so that none can pass for a NULL or for two.
pub fn checksum(target: &Target, range: &KeyRange, mariadb: bool) -> Result<Vec<u8>> {
    let mut parts = Vec::new();
    for column in &target.def.columns {
        let name = sql::name(&column.name);
        let value = expression(column, mariadb);
        parts.push(match column.data_type {
            DataType::String { .. } => {
                format!("CAST({name} AS BINARY), IFNULL(LENGTH({name}), 'N')")
            }
            // A row's text may be no longer than a packet.
            DataType::Blob { .. } | DataType::Geometry | DataType::Vector => {
                format!("IFNULL(CRC32({name}), 'N')")
            }
            DataType::Json => format!("IFNULL(CRC32(CONCAT_WS(',', {value})), ''), ISNULL({name})"),
            _ => format!("IFNULL({value}, 'N')"),
        });
    }
    let row = format!("CONCAT_WS(_binary',', {})", parts.join(", "));
    selecting(
        &format!("COUNT(*), BIT_XOR(CRC32({row}) * 4294967291)"),
        target,
        range,
    )
}

fn selecting(list: &str, target: &Target, range: &KeyRange) -> Result<Vec<u8>> {
    let table = sql::table(&target.source);
    let mut query = format!("SELECT {list} FROM {table} WHERE TRUE").into_bytes();
    let key = cutting_columns(target);
    if let Some(after) = &range.after {
        put_bound(&mut query, &key, after, ">", ">")?;
    }
    if let Some(through) = &range.through {
        put_bound(&mut query, &key, through, "<", "<=")?;
    }
    Ok(query)
}

/// The leading columns of the key that chunks are cut by.
pub fn cutting_columns(target: &Target) -> Vec<&Column> {
    let mut columns = Vec::new();
    let Some(index) = target.def.key_index() else {
        return columns;
    };
    for (part, &at) in index.parts.iter().zip(&target.key) {
        let column = &target.def.columns[at];
        if part.prefix.is_some() || !is_ordered(column) {
            break;
        }
        columns.push(column);
    }
    columns
}

/// Whether an index on the column can be walked by comparing with literals.
fn is_ordered(column: &Column) -> bool {
    use DataType::{Date, DateTime, Decimal, Int, String, Time, Timestamp};
    matches!(
        column.data_type,
        Int { .. } | Decimal { .. } | String { .. } | Date | Time(_) | DateTime(_) | Timestamp(_)
    )
}

/// What to select, so that the column's text loses nothing.
fn expression(column: &Column, mariadb: bool) -> String {
    let name = sql::name(&column.name);
    match column.data_type {
        // MariaDB prints a negative zero with no sign.
        DataType::Float | DataType::Double if mariadb => format!(
            "IF({name} = 0 AND ATAN2({name}, -1) < 0, '-0', CONCAT(CAST({name} AS DOUBLE)))"
        ),
        DataType::Float | DataType::Double => format!("CAST({name} AS DOUBLE)"),
        DataType::Bit(_) | DataType::Enum(_) | DataType::Set(_) => {
            format!("CAST({name} AS UNSIGNED)")
        }
        DataType::Packed(bytes) => format!("CAST({name} AS BINARY({bytes}))"),
        // The second is NULL unless the text hides a type; then it lists the true strings.
        DataType::Json if !mariadb => format!(
            "{name}, IF({name} <> CAST(CAST({name} AS CHAR) AS JSON), IFNULL(JSON_SEARCH({name}, \
             'all', _utf8mb4'%'), JSON_ARRAY()), NULL)"
        ),
        _ => name,
    }
}

/// The optimiser makes no range of `(a, b) <= (1, 2)`, so that is spelt out as `a < 1 OR a = 1 AND
/// b <= 2`. The key's last column is compared by `last_operator`.
fn put_bound(
    query: &mut Vec<u8>,
    key: &[&Column],
    bound: &Row,
    operator: &str,
    last_operator: &str,
) -> Result<()> {
    sql::put(query, " AND (FALSE");
    for deciding in 0..key.len() {
        sql::put(query, " OR TRUE");
        for (at, (column, value)) in key[..=deciding].iter().zip(bound.values()).enumerate() {
            let comparison = if at < deciding {
                "="
            } else if at + 1 == key.len() {
                last_operator
            } else {
                operator
            };
            let name = sql::name(&column.name);
            sql::put(query, &format!(" AND {name} {comparison} "));
            sql::literal(query, column, value, false)
                .map_err(|_| Fault::internal("a chunk's bound does not fit its key"))?;
        }
    }
    query.push(b')');
    Ok(())
}

/// Takes a row of the answer to [`query`]. `None` if it does not fit the columns.
pub fn read_row(
    columns: &[&Column],
    row: &mysql_async::Row,
    builder: &mut RowBuilder,
) -> Option<Row> {
    let mut at = 0;
    for column in columns {
        let is_json = matches!(column.data_type, DataType::Json);
        match cell(row, at) {
            None => builder.push(Value::Null),
            Some(bytes) if is_json => {
                let true_strings = cell(row, at + 1).and_then(text);
                json_text::document(text(bytes)?, true_strings)?.push_to(builder);
            }
            Some(bytes) => builder.push(read_value(column, bytes)?),
        }
        at += if is_json { 2 } else { 1 };
    }
    Some(builder.finish())
}

fn read_value<'a>(column: &Column, bytes: &'a [u8]) -> Option<Value<'a>> {
    let value = match column.data_type {
        DataType::Int { .. } | DataType::Year | DataType::Bit(_) => {
            Value::Int(integer(text(bytes)?)?)
        }
        DataType::Enum(_) | DataType::Set(_) => {
            let number: u64 = text(bytes)?.parse().ok()?;
            if labels::uses_unknown(column, number) {
                return None;
            }
            Value::Int(number.into())
        }
        DataType::Float | DataType::Double => Value::Float(text(bytes)?.parse().ok()?),
        DataType::Decimal { .. } => {
            // ZEROFILL pads it.
            let padding = bytes
                .windows(2)
                .take_while(|pair| pair[0] == b'0' && pair[1] != b'.')
                .count();
            Value::Bytes(&bytes[padding..])
        }
        _ => Value::Bytes(bytes),
    };
    Some(value)
}

/// No column has more than 64 bits, and parsing 128 is several times as slow.
fn integer(text: &str) -> Option<i128> {
    if text.starts_with('-') {
        text.parse::<i64>().ok().map(i128::from)
    } else {
        text.parse::<u64>().ok().map(i128::from)
    }
}

fn cell(row: &mysql_async::Row, at: usize) -> Option<&[u8]> {
    match row.as_ref(at) {
        Some(mysql_async::Value::Bytes(bytes)) => Some(bytes.as_slice()),
        _ => None,
    }
}

fn text(bytes: &[u8]) -> Option<&str> {
    std::str::from_utf8(bytes).ok()
}
