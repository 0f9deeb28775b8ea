//! Every type, with its odd values, by snapshot and from the log.

use anyhow::{Context, Result, ensure};
use tailrace_e2e::{
    iceberg::{
        Reader,
        Storage::{Catalog, Folder},
    },
    server::{self, Cells, Rows},
};

use self::Read::{Is, Text};
use super::{LakeJob, MYSQL, POSTGRES, lake_test, table, write};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, every_value_is_exact,
        Sample: [(MYSQL, Folder, 2), (POSTGRES, Catalog, 3)],
        Full: [(MYSQL, Catalog, 3), (POSTGRES, Folder, 2)],
    );
}

/// What a reader gets for a value.
#[derive(Clone, Copy)]
enum Read {
    Is(&'static str),
    /// NULL, and this in the column `<name>__text`.
    Text(&'static str),
}

/// The source's type, Iceberg's, and literals with what is read for each.
type Column = (&'static str, &'static str, &'static [(&'static str, Read)]);

#[rustfmt::skip]
const MYSQL_COLUMNS: &[Column] = &[
    ("TINYINT", "int", &[("-128", Is("-128"))]),
    ("SMALLINT UNSIGNED", "int", &[("65535", Is("65535"))]),
    ("INT", "int", &[("-2147483648", Is("-2147483648"))]),
    ("INT UNSIGNED", "long", &[("4294967295", Is("4294967295"))]),
    ("BIGINT", "long", &[("-9223372036854775808", Is("-9223372036854775808"))]),
    ("BIGINT UNSIGNED", "decimal(20,0)", &[("18446744073709551615", Is("18446744073709551615")), ("0", Is("0"))]),
    ("BIT(64)", "decimal(20,0)", &[("0xFFFFFFFFFFFFFFFF", Is("18446744073709551615"))]),
    ("YEAR", "int", &[("2155", Is("2155")), ("0", Is("0"))]),
    ("FLOAT", "float", &[("1.1", Is("1.1")), ("16777216", Is("16777216.0")), ("-3.4e38", Is("-3.4e+38"))]),
    ("DOUBLE", "double", &[("0.1", Is("0.1")), ("1.7976931348623157e308", Is("1.7976931348623157e+308"))]),
    ("DECIMAL(5,2)", "decimal(5,2)", &[("-0.01", Is("-0.01")), ("999.9", Is("999.90"))]),
    ("DECIMAL(38,10)", "decimal(38,10)", &[
        ("-9999999999999999999999999999.9999999999", Is("-9999999999999999999999999999.9999999999")),
    ]),
    ("DECIMAL(65,2)", "string", &[
        ("-123456789012345678901234567890123456789012345.5", Is("-123456789012345678901234567890123456789012345.50")),
    ]),
    ("DATE", "date", &[
        ("'1000-01-01'", Is("1000-01-01")), ("'9999-12-31'", Is("9999-12-31")), ("'0000-00-00'", Text("0000-00-00")),
        ("'2023-02-30'", Text("2023-02-30")), ("'2023-00-10'", Text("2023-00-10")),
    ]),
    ("DATETIME", "timestamp", &[
        ("'1582-10-10 01:02:03'", Is("1582-10-10 01:02:03.000000")), ("'0000-00-00 00:00:00'", Text("0000-00-00 00:00:00")),
    ]),
    ("DATETIME(6)", "timestamp", &[
        ("'9999-12-31 23:59:59.999999'", Is("9999-12-31 23:59:59.999999")), ("'1969-12-31 23:59:59.5'", Is("1969-12-31 23:59:59.500000")),
    ]),
    ("TIMESTAMP NULL", "timestamptz", &[
        ("'2038-01-19 05:14:07'", Is("2038-01-19 03:14:07.000000+00:00")), ("'0000-00-00 00:00:00'", Text("0000-00-00 00:00:00")),
    ]),
    ("TIME(6)", "long", &[("'838:59:59'", Is("3020399000000")), ("'-00:00:00.000001'", Is("-1")), ("'24:00:00'", Is("86400000000"))]),
    ("VARCHAR(9)", "string", &[("'né 😀 '", Is("né 😀 ")), ("''", Is("")), (r"'a\0b\n'", Is("a\0b\n"))]),
    ("TEXT CHARACTER SET latin1", "string", &[("'é€'", Is("é€"))]),
    ("ENUM('a', 'b')", "string", &[("'b'", Is("b")), ("'none'", Is(""))]),
    ("SET('a', 'b')", "string", &[("'b,a'", Is("a,b"))]),
    ("JSON", "string", &[(r#"'{"a":[1,18446744073709551615]}'"#, Is(r#"{"a": [1, 18446744073709551615]}"#)), ("'null'", Is("null"))]),
    ("BINARY(3)", "binary", &[("0xFF", Is("0xff0000"))]),
    ("BLOB", "binary", &[("0x00FF80", Is("0x00ff80")), ("''", Is("0x"))]),
    ("POINT", "binary", &[("POINT(1, 2)", Is("0x000000000101000000000000000000f03f0000000000000040"))]),
];

#[rustfmt::skip]
const POSTGRES_COLUMNS: &[Column] = &[
    ("boolean", "boolean", &[("true", Is("true")), ("false", Is("false"))]),
    ("smallint", "int", &[("-32768", Is("-32768"))]),
    ("bigint", "long", &[("9223372036854775807", Is("9223372036854775807"))]),
    ("real", "float", &[("1.1", Is("1.1")), ("'NaN'", Is("nan")), ("'-Infinity'", Is("-inf")), ("'-0'", Is("-0.0"))]),
    ("double precision", "double", &[("'5e-324'", Is("5e-324")), ("'NaN'", Is("nan")), ("'Infinity'", Is("inf"))]),
    ("numeric(10,2)", "decimal(10,2)", &[("-1.5", Is("-1.50")), ("'NaN'", Text("NaN"))]),
    ("numeric(50,1)", "string", &[("1e40", Is("10000000000000000000000000000000000000000.0"))]),
    ("numeric", "string", &[("1.2300", Is("1.2300")), ("'Infinity'", Is("Infinity"))]),
    ("date", "date", &[
        ("'0001-01-01'", Is("0001-01-01")), ("'infinity'", Text("infinity")), ("'0044-03-15 BC'", Text("0044-03-15 BC")),
        ("'10000-01-01'", Text("10000-01-01")),
    ]),
    ("timestamp", "timestamp", &[("'1899-12-31 23:59:59.000001'", Is("1899-12-31 23:59:59.000001")), ("'-infinity'", Text("-infinity"))]),
    ("timestamptz", "timestamptz", &[("'2300-01-01 02:00+02'", Is("2300-01-01 00:00:00.000000+00:00")), ("'infinity'", Text("infinity"))]),
    ("time", "long", &[("'00:00:01.5'", Is("1500000")), ("'24:00:00'", Is("86400000000"))]),
    ("timetz", "string", &[("'01:02:03+02'", Is("01:02:03+02"))]),
    ("interval", "string", &[("'1 month 2 days'", Is("1 mon 2 days"))]),
    ("text", "string", &[("'né 😀 '", Is("né 😀 ")), ("''", Is(""))]),
    ("bytea", "binary", &[(r"'\x00ff80'", Is("0x00ff80")), ("''", Is("0x"))]),
    ("uuid", "string", &[("'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", Is("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"))]),
    ("json", "string", &[(r#"'{"b":1,  "b":1.10}'"#, Is(r#"{"b":1,  "b":1.10}"#))]),
    ("jsonb", "string", &[(r#"'{"b":1.10}'"#, Is(r#"{"b": 1.10}"#)), ("'null'", Is("null"))]),
    ("inet", "string", &[("'192.0.2.1/24'", Is("192.0.2.1/24"))]),
    ("int4range", "string", &[("'[1,3]'", Is("[1,4)"))]),
    ("int[]", "list<int>", &[
        ("'{1,NULL}'", Is(r#"["1",null]"#)), ("'{}'", Is("[]")), ("'{{1,2},{3,4}}'", Text("{{1,2},{3,4}}")),
        ("'[0:1]={1,2}'", Text("[0:1]={1,2}")),
    ]),
    ("text[]", "list<string>", &[(r#"ARRAY['a,"b\', 'NULL', NULL, '']"#, Is(r#"["a,\"b\\","NULL",null,""]"#))]),
    ("date[]", "list<date>", &[("'{2024-02-29}'", Is(r#"["2024-02-29"]"#)), ("'{2024-02-29,infinity}'", Text("{2024-02-29,infinity}"))]),
];

/// The nth has each column's nth value, or NULL, so the last is all NULL.
const ROWS: usize = 6;

fn values_clause(columns: &[Column]) -> String {
    let mut rows = Vec::new();
    for row in 0..ROWS {
        let mut literals = vec![(1 + row).to_string()];
        for (_, _, values) in columns {
            literals.push(values.get(row).map_or("NULL", |value| value.0).to_owned());
        }
        rows.push(format!("({})", literals.join(", ")));
    }
    format!("VALUES {}", rows.join(", "))
}

fn expected(columns: &[Column], first_id: usize, reader: Reader) -> Vec<Cells> {
    let mut rows = Vec::new();
    for row in 0..ROWS {
        let mut cells = Cells::from([("id".to_owned(), (first_id + row).to_string())]);
        for (number, (_, kind, values)) in columns.iter().enumerate() {
            // ClickHouse has no NULL array.
            if reader == Reader::Chdb && kind.starts_with("list") {
                cells.insert(format!("c{number}"), "[]".into());
            }
            let (name, text) = match values.get(row) {
                Some(&(_, Is(text))) => (format!("c{number}"), text),
                Some(&(_, Text(text))) => (format!("c{number}__text"), text),
                None => continue,
            };
            cells.insert(name, text.into());
        }
        rows.push(cells);
    }
    rows
}

fn until_exact(job: &mut LakeJob<'_>, columns: &[Column], first_id: usize) -> Result<()> {
    for reader in Reader::ALL {
        let rows = expected(columns, first_id, reader);
        let wanted = Rows::from(["copied", "streamed"].map(|name| (name.to_owned(), rows.clone())));
        job.until(&format!("{reader:?}'s values"), |job| {
            let found = job.sink.read(&job.target, reader)?;
            server::ensure_same(&wanted, &found).with_context(|| first_difference(&rows, &found))
        })?;
    }
    Ok(())
}

/// Whole rows are too long to read.
fn first_difference(wanted: &[Cells], found: &Rows) -> String {
    for (table, rows) in found {
        for row in rows {
            let Some(ours) = wanted.iter().find(|ours| ours.get("id") == row.get("id")) else {
                continue;
            };
            let mut names = ours.keys().chain(row.keys());
            if let Some(name) = names.find(|name| ours.get(*name) != row.get(*name)) {
                return format!(
                    "{table}.{name} is {:?}, not {:?}",
                    row.get(name),
                    ours.get(name)
                );
            }
        }
    }
    "the keys differ".into()
}

fn every_value_is_exact(job: &mut LakeJob<'_>) -> Result<()> {
    let (columns, session) = match job.source.kind() {
        "mysql" => (
            MYSQL_COLUMNS,
            "SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+02:00';",
        ),
        _ => (POSTGRES_COLUMNS, ""),
    };
    let mut definition = "id INT PRIMARY KEY".to_owned();
    for (number, (source_type, _, _)) in columns.iter().enumerate() {
        definition += &format!(", c{number} {source_type}");
    }
    let values = values_clause(columns);
    let setup = format!(
        "{session} CREATE TABLE copied ({definition}); CREATE TABLE streamed ({definition});
         INSERT INTO copied {values}"
    );
    write(job, &setup)?;
    job.start()?;
    job.settle()?;
    write(job, &format!("{session} INSERT INTO streamed {values}"))?;
    until_exact(job, columns, 1)?;

    let streamed = table(job, "streamed");
    for (number, (source_type, kind, values)) in columns.iter().enumerate() {
        let found = streamed.field(&format!("c{number}"))?.kind;
        ensure!(found == *kind, "{source_type} is {found}, not {kind}");
        let needs_text = values.iter().any(|value| matches!(value.1, Text(_)));
        let has_text = streamed.field(&format!("c{number}__text")).is_ok();
        ensure!(has_text == needs_text, "{source_type}: {has_text}");
    }

    let update =
        format!("{session} UPDATE copied SET id = id + 100; UPDATE streamed SET id = id + 100");
    write(job, &update)?;
    until_exact(job, columns, 101)?;
    job.says("verify", 0, &["the sink equals the source"])?;
    job.terminate()?;
    job.ensure_no_snapshot_repeated()
}
