//! The conditions by which an update or a delete finds its row in the sink.

use tailrace_core::{
    json::Json,
    row::{Row, Value},
    table::{DataType, Index},
};

use super::table::{Cell, SinkTable};
use crate::{
    charset::charset_of,
    sql::{self, Unfit, put},
};

/// The text that goes before and after one side of a comparison.
type Wrapping<'a> = (&'a str, &'a str);

const AS_IT_IS: Wrapping<'static> = ("", "");
const AS_BYTES: Wrapping<'static> = ("CAST(", " AS BINARY)");
const AS_DIGITS: Wrapping<'static> = ("CAST(CAST(", " AS DOUBLE) AS BINARY)");

pub fn by_key(out: &mut Vec<u8>, table: SinkTable<'_>, row: &Row) -> Result<(), Unfit> {
    for (part, &at) in table.target.key.iter().enumerate() {
        if part > 0 {
            put(out, " AND ");
        }
        let column = &table.target.def.columns[at];
        put(out, &sql::name(&column.name));
        out.push(b'=');
        sql::literal(out, column, row.get(at), table.by_label(at))?;
    }
    Ok(())
}

/// With no key, any one row will do that is the same in every bit, not merely equal by its
/// collation.
pub fn by_all_columns(out: &mut Vec<u8>, table: SinkTable<'_>, row: &Row) -> Result<(), Unfit> {
    if !identifies_a_row(table, row) {
        return Err(Unfit);
    }
    put(out, "TRUE");
    for cell in compared_cells(table, row) {
        put_exact_match(out, cell)?;
    }
    put(out, " LIMIT 1");
    Ok(())
}

/// What [`put_digest`] reads.
#[derive(Clone, Copy)]
pub enum Digested {
    Columns,
    Values,
}

/// An expression for a hash of the row's values, or of the columns that they go to. The two agree
/// only for a row that is the same in every bit. They may fail to where the sink's types are not
/// the source's.
pub fn put_digest(
    out: &mut Vec<u8>,
    table: SinkTable<'_>,
    row: &Row,
    digested: Digested,
) -> Result<(), Unfit> {
    put(out, "SHA2(CONCAT_WS(',',''");
    for cell in compared_cells(table, row) {
        let conversion;
        let (before, after) = match (&cell.column.data_type, &cell.column.collation) {
            (DataType::Float | DataType::Double, _) => ("CAST(", " AS DOUBLE)"),
            (DataType::Enum(_) | DataType::Set(_), _) if cell.by_label => {
                ("CONVERT(", " USING utf8mb4)")
            }
            (DataType::Enum(_) | DataType::Set(_), _) => ("CAST(", " AS SIGNED)"),
            (DataType::Int { .. } | DataType::Decimal { .. }, _) => ("", "+0"),
            (DataType::Bit(_) | DataType::Year, _) => ("", "+0"),
            (DataType::String { .. } | DataType::Blob { .. }, Some(collation)) => {
                conversion = format!(" USING {})", charset_of(collation));
                ("CONVERT(", conversion.as_str())
            }
            _ => AS_IT_IS,
        };
        // In hexadecimal, a long value could outgrow max_allowed_packet, and then be NULL.
        let (encode, encoded) = match cell.column.data_type {
            DataType::Blob { .. } | DataType::Json | DataType::Geometry => ("SHA2(", ",256)"),
            _ => ("HEX(", ")"),
        };
        put(out, &format!(",IFNULL({encode}CAST("));
        put(out, before);
        match digested {
            Digested::Columns => put(out, cell.name),
            Digested::Values => cell.put_literal(out)?,
        }
        put(out, after);
        put(out, &format!(" AS BINARY){encoded},'null')"));
    }
    put(out, "),256)");
    Ok(())
}

/// Conditions that each of the rows meets, and that an index can serve or else are quick to test.
/// Each is followed by `AND`.
pub fn put_sieves(out: &mut Vec<u8>, table: SinkTable<'_>, rows: &[Row]) -> Result<(), Unfit> {
    let mut has_sieve = false;
    for (at, column) in table.target.def.columns.iter().enumerate() {
        let Some(written) = &table.shape.columns[at] else {
            continue;
        };
        let is_comparable = !matches!(
            column.data_type,
            DataType::Float
                | DataType::Double
                | DataType::Json
                | DataType::Geometry
                | DataType::Vector
        );
        let is_worthwhile = !has_sieve || table.shape.indexed.contains(&at);
        if !is_comparable || !is_worthwhile || rows.iter().any(|row| !has_value(row, at)) {
            continue;
        }
        has_sieve = true;
        put(out, &format!("{} IN (", written.name));
        for row in rows {
            sql::literal(out, column, row.get(at), written.by_label)?;
            out.push(b',');
        }
        out.pop();
        put(out, ") AND ");
    }
    Ok(())
}

fn has_value(row: &Row, at: usize) -> bool {
    !matches!(row.get(at), Value::Null | Value::Absent)
}

fn compared_cells<'a>(table: SinkTable<'a>, row: &'a Row) -> impl Iterator<Item = Cell<'a>> {
    table
        .cells(row)
        .filter(|cell| cell.column.generated_sql.is_none())
}

/// A partial image does only if it has all the columns of one of the table's unique keys.
fn identifies_a_row(table: SinkTable<'_>, row: &Row) -> bool {
    let def = &table.target.def;
    let is_whole = row
        .values()
        .zip(&def.columns)
        .all(|(value, column)| value.is_whole() || column.generated_sql.is_some());
    let has_column = |name: &String| {
        def.find(name)
            .is_some_and(|at| row.get(at).is_whole() && table.shape.columns[at].is_some())
    };
    let has_unique_key = |index: &Index| {
        index.is_unique()
            && index
                .parts
                .iter()
                .all(|part| part.column.as_ref().is_some_and(has_column))
    };
    is_whole || def.indexes.iter().any(has_unique_key)
}

fn put_exact_match(out: &mut Vec<u8>, cell: Cell<'_>) -> Result<(), Unfit> {
    if cell.value == Value::Null {
        put(out, &format!(" AND {} IS NULL", cell.name));
        return Ok(());
    }
    // It is compared as text, and a server prints a long TIME in JSON rightly only once it has
    // stored it.
    let printable = match cell.value {
        Value::JsonTree(packed) => postcard::from_bytes(packed)
            .and_then(|tree: Json| postcard::to_stdvec(&tree.with_times_as_strings()))
            .ok(),
        _ => None,
    };
    let cell = Cell {
        value: printable.as_deref().map_or(cell.value, Value::JsonTree),
        ..cell
    };
    match (&cell.column.data_type, &cell.column.collation) {
        (DataType::Float | DataType::Double, _) => put_comparison(out, cell, AS_DIGITS, AS_DIGITS),
        (DataType::Json | DataType::Geometry | DataType::Vector, _) => {
            put_comparison(out, cell, AS_BYTES, AS_BYTES)
        }
        (DataType::String { .. } | DataType::Blob { .. }, Some(collation)) => {
            // The first can use an index, and the second makes it exact.
            put_comparison(out, cell, AS_IT_IS, AS_IT_IS)?;
            let closing = format!(" USING {}) AS BINARY)", charset_of(collation));
            put_comparison(out, cell, ("CAST(CONVERT(", closing.as_str()), AS_BYTES)
        }
        _ => put_comparison(out, cell, AS_IT_IS, AS_IT_IS),
    }
}

fn put_comparison(
    out: &mut Vec<u8>,
    cell: Cell<'_>,
    (before_name, after_name): Wrapping<'_>,
    (before_value, after_value): Wrapping<'_>,
) -> Result<(), Unfit> {
    let name = cell.name;
    put(
        out,
        &format!(" AND {before_name}{name}{after_name}<=>{before_value}"),
    );
    cell.put_literal(out)?;
    put(out, after_value);
    Ok(())
}
