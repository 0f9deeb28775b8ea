//! Names and values as SQL text, in which they stay data.
//!
//! Values are written for a session whose client character set is `binary`, so that the server
//! reads escapes bytewise, and each literal names its own character set.

use std::io::Write;

use tailrace_core::{
    charset::is_utf8,
    json,
    json::{Edit, Json, Leg},
    row::Value,
    table::{Column, DataType, RAW_BYTES, TableName, is_raw_label},
};

use crate::{charset::charset_of, column_type};

pub const BINARY_CLIENT: &str = "character_set_client = binary";

pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn table(table: &TableName) -> String {
    format!("{}.{}", name(&table.schema), name(&table.table))
}

pub fn names<'a>(list: impl IntoIterator<Item = &'a String>) -> String {
    list.into_iter()
        .map(|item| name(item))
        .collect::<Vec<_>>()
        .join(",")
}

pub fn string(text: &str) -> String {
    format!(
        "'{}'",
        text.replace('\\', "\\\\")
            .replace('\'', "''")
            .replace('\0', "\\0")
    )
}

pub fn raw_label(bytes: &[u8]) -> String {
    bytes
        .iter()
        .filter_map(|&byte| char::from_u32(RAW_BYTES + u32::from(byte)))
        .collect()
}

fn label_bytes(label: &str) -> Vec<u8> {
    if is_raw_label(label) {
        label
            .chars()
            .map(|c| (u32::from(c) - RAW_BYTES) as u8)
            .collect()
    } else {
        label.into()
    }
}

/// An enum's or a set's label, for DDL.
pub fn label(label: &str) -> String {
    if is_raw_label(label) {
        format!("x'{}'", hex::encode(label_bytes(label)))
    } else {
        string(label)
    }
}

/// A value, by the labels that it has.
fn labelled(out: &mut Vec<u8>, labels: &[&str]) {
    if labels.iter().any(|label| is_raw_label(label)) {
        let labels: Vec<_> = labels.iter().map(|label| label_bytes(label)).collect();
        quoted(out, "binary", &labels.join(&b','));
    } else if let [label] = labels {
        quoted(out, "utf8mb4", label.as_bytes());
    } else {
        quoted(out, "utf8mb4", labels.join(",").as_bytes());
    }
}

pub fn put(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(text.as_bytes());
}

pub fn integer(out: &mut Vec<u8>, number: i128) {
    match i64::try_from(number) {
        Ok(small) => put(out, itoa::Buffer::new().format(small)),
        Err(_) => put(out, itoa::Buffer::new().format(number as u64)),
    }
}

pub fn quoted(out: &mut Vec<u8>, charset: &str, bytes: &[u8]) {
    out.push(b'_');
    put(out, charset);
    escaped(out, bytes);
}

fn escaped(out: &mut Vec<u8>, mut bytes: &[u8]) {
    out.push(b'\'');
    while let Some(at) = memchr::memchr2(b'\\', b'\'', bytes) {
        out.extend_from_slice(&bytes[..at]);
        out.extend_from_slice(&[b'\\', bytes[at]]);
        bytes = &bytes[at + 1..];
    }
    out.extend_from_slice(bytes);
    out.push(b'\'');
}

/// A value that cannot be written: it is not what its column's type calls for.
pub struct Unfit;

/// With `by_label`, enums and sets are written by their labels and not by their places.
pub fn literal(
    out: &mut Vec<u8>,
    column: &Column,
    value: Value<'_>,
    by_label: bool,
) -> Result<(), Unfit> {
    match (value, &column.data_type) {
        (Value::Null, _) => put(out, "NULL"),
        (Value::Int(index @ 1..), DataType::Enum(labels)) if by_label => {
            labelled(
                out,
                &[labels.get(index as usize - 1).ok_or(Unfit)?.as_str()],
            );
        }
        (Value::Int(0), DataType::Enum(_)) if by_label => put(out, "''"),
        (Value::Int(mask), DataType::Set(labels)) if by_label => {
            let members = labels
                .iter()
                .enumerate()
                .filter(|(bit, _)| mask >> bit & 1 == 1)
                .map(|(_, label)| label.as_str());
            labelled(out, &members.collect::<Vec<_>>());
        }
        // The server compares a set with a number as a signed one.
        (Value::Int(mask), DataType::Set(_)) => put(out, itoa::Buffer::new().format(mask as i64)),
        (Value::Int(number), _) => integer(out, number),
        (Value::Float(number), _) if number.is_finite() => {
            write!(out, "{number:e}").map_err(|_| Unfit)?
        }
        (Value::Bytes(digits), DataType::Decimal { .. }) => bare(out, digits)?,
        (
            Value::Bytes(text),
            DataType::Date | DataType::Time(_) | DataType::DateTime(_) | DataType::Timestamp(_),
        ) => {
            quoted(out, "latin1", text);
        }
        (Value::Bytes(text), DataType::Json) => json_text(out, text),
        (Value::Bytes(bytes), _) => quoted(
            out,
            column.collation.as_deref().map_or("binary", charset_of),
            bytes,
        ),
        // This makes JSON of a bare scalar too.
        (Value::JsonTree(packed), _) => {
            put(out, "JSON_EXTRACT(JSON_ARRAY(");
            json(out, &postcard::from_bytes(packed).map_err(|_| Unfit)?)?;
            put(out, "),'$[0]')");
        }
        (Value::JsonEdits(packed), _) => json_edits(
            out,
            column,
            &postcard::from_bytes::<Vec<Edit>>(packed).map_err(|_| Unfit)?,
        )?,
        (Value::Absent | Value::Float(_), _) => return Err(Unfit),
    }
    Ok(())
}

/// As [`literal`], for a value that is only stored. ASCII needs no introducer, since the connection
/// is in UTF-8, and the server would look each one up by its name.
pub fn stored_literal(
    out: &mut Vec<u8>,
    column: &Column,
    value: Value<'_>,
    by_label: bool,
) -> Result<(), Unfit> {
    if let Value::Bytes(text) = value
        && let DataType::String { .. } | DataType::Blob { .. } = column.data_type
        && column.collation.as_deref().is_some_and(is_utf8)
        && text.is_ascii()
    {
        escaped(out, text);
        return Ok(());
    }
    literal(out, column, value, by_label)
}

fn bare(out: &mut Vec<u8>, digits: &[u8]) -> Result<(), Unfit> {
    let plain = !digits.is_empty()
        && digits
            .iter()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.'));
    if !plain {
        return Err(Unfit);
    }
    out.extend_from_slice(digits);
    Ok(())
}

fn json_text(out: &mut Vec<u8>, text: &[u8]) {
    put(out, "CAST(");
    quoted(out, "utf8mb4", text);
    put(out, " AS JSON)");
}

/// An argument for a JSON function that gives the document, with each scalar's own type.
fn json(out: &mut Vec<u8>, document: &Json) -> Result<(), Unfit> {
    let mut cast = |text: &[u8], charset: &str, kind: &str| {
        put(out, "CAST(");
        quoted(out, charset, text);
        put(out, " AS ");
        put(out, kind);
        out.push(b')');
    };
    match document {
        Json::Date(text) => cast(text.as_bytes(), "latin1", "DATE"),
        Json::Time(text) => json_time(out, text).ok_or(Unfit)?,
        Json::DateTime(text) | Json::Timestamp(text) => {
            cast(text.as_bytes(), "latin1", "DATETIME(6)")
        }
        Json::Decimal(digits) => {
            let scale = digits
                .split_once('.')
                .map_or(0, |(_, fraction)| fraction.len());
            cast(
                digits.as_bytes(),
                "latin1",
                &format!("DECIMAL(65,{})", scale.min(30)),
            );
        }
        Json::Opaque(code, bytes) => out.extend(json_opaque(*code, bytes).ok_or(Unfit)?),
        _ if document.survives_as_text() => json_text(out, document.text().as_bytes()),
        Json::Double(number) if number.is_finite() => {
            write!(out, "CAST({number:e} AS JSON)").map_err(|_| Unfit)?
        }
        Json::Array(items) => {
            put(out, "JSON_ARRAY(");
            for (index, item) in items.iter().enumerate() {
                put(out, if index > 0 { "," } else { "" });
                json(out, item)?;
            }
            out.push(b')');
        }
        Json::Object(members) => {
            put(out, "JSON_OBJECT(");
            for (index, (key, value)) in members.iter().enumerate() {
                put(out, if index > 0 { "," } else { "" });
                quoted(out, "utf8mb4", key.as_bytes());
                out.push(b',');
                json(out, value)?;
            }
            out.push(b')');
        }
        _ => return Err(Unfit),
    }
    Ok(())
}

/// An expression whose type has this code. `None` for a code that none is known to give.
fn json_opaque(code: u8, bytes: &[u8]) -> Option<Vec<u8>> {
    let mut literal = Vec::new();
    quoted(&mut literal, "binary", bytes);
    let around =
        |before: &str, after: &str| [before.as_bytes(), &literal[..], after.as_bytes()].concat();
    let varbinary = around("CAST(", " AS BINARY)");
    // The result has the type of the longer branch.
    let as_long_as = |length: u32| around(&format!("IF(FALSE,CAST('' AS BINARY({length})),"), ")");
    // No CAST gives these types, so the value passes through a column.
    let through_column = |type_sql: &str, value: &[u8]| {
        let columns = format!("),'$[0]' COLUMNS(c {type_sql} PATH '$' ERROR ON ERROR)) t)");
        [
            "(SELECT CAST(c AS JSON) FROM JSON_TABLE(JSON_ARRAY(".as_bytes(),
            value,
            columns.as_bytes(),
        ]
        .concat()
    };
    Some(match code {
        column_type::VARCHAR => varbinary,
        column_type::BIT if (1..=8).contains(&bytes.len()) => {
            let number = bytes
                .iter()
                .fold(0_u64, |number, &byte| (number << 8) | u64::from(byte));
            through_column(
                &format!("BIT({})", 8 * bytes.len()),
                number.to_string().as_bytes(),
            )
        }
        column_type::TINY_BLOB if bytes.len() < 1 << 8 => through_column("TINYBLOB", &varbinary),
        column_type::MEDIUM_BLOB => as_long_as(1 << 16),
        column_type::LONG_BLOB => as_long_as(1 << 24),
        column_type::BLOB if bytes.len() < 1 << 16 => through_column("BLOB", &varbinary),
        column_type::STRING if bytes.len() < 1 << 8 => {
            through_column(&format!("BINARY({})", bytes.len()), &varbinary)
        }
        _ => return None,
    })
}

/// Before version 9, a server that puts a TIME into JSON counts each 32 of its hours as 24. The
/// expression asks whether this one does, and if so gives it the time that it will turn into ours.
fn json_time(out: &mut Vec<u8>, text: &str) -> Option<()> {
    let (hours, rest) = text.trim_start_matches('-').split_once(':')?;
    let sign = if text.starts_with('-') { "-" } else { "" };
    let hours: u32 = hours.parse().ok()?;
    let allowed_for = format!("{sign}{}:{rest}", hours + hours.saturating_sub(8) / 24 * 8);
    put(
        out,
        "CAST(IF(CAST(JSON_ARRAY(CAST(_latin1'32:00:00' AS TIME)) AS CHAR) LIKE _latin1'%32%',",
    );
    quoted(out, "latin1", text.as_bytes());
    out.push(b',');
    quoted(out, "latin1", allowed_for.as_bytes());
    put(out, ") AS TIME(6))");
    Some(())
}

fn json_edits(out: &mut Vec<u8>, column: &Column, edits: &[Edit]) -> Result<(), Unfit> {
    for edit in edits.iter().rev() {
        put(
            out,
            match edit {
                Edit::Replace(..) => "JSON_REPLACE(",
                Edit::Insert(path, _)
                    if matches!(path.last(), Some(Leg::Index(_) | Leg::FromEnd(_))) =>
                {
                    "JSON_ARRAY_INSERT("
                }
                Edit::Insert(..) => "JSON_INSERT(",
                Edit::Remove(_) => "JSON_REMOVE(",
            },
        );
    }
    put(out, &name(&column.name));
    for edit in edits {
        let (Edit::Replace(path, _) | Edit::Insert(path, _) | Edit::Remove(path)) = edit;
        let leg = |leg: &Leg| match leg {
            Leg::Key(key) => format!(".{}", json::quote(key)),
            Leg::Index(index) => format!("[{index}]"),
            Leg::FromEnd(back) => format!("[last-{back}]"),
        };
        out.push(b',');
        quoted(
            out,
            "utf8mb4",
            format!("${}", path.iter().map(leg).collect::<String>()).as_bytes(),
        );
        if let Edit::Replace(_, value) | Edit::Insert(_, value) = edit {
            out.push(b',');
            json(out, value)?;
        }
        out.push(b')');
    }
    Ok(())
}
