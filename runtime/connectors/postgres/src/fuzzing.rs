//! The parsers behind one call each, for the fuzz targets. None may panic, whatever it is given.
//! Each returns how much it understood.

#[cfg(test)]
mod damage;

use tailrace_core::row::RowBuilder;
use tailrace_postgres_types::{Attribute, items, literal, text, types};

use crate::{
    position,
    source::{characters::Characters, ddl_marker::DdlMarker, pgoutput},
};

const TYPES: [&str; 11] = [
    "bool",
    "int8",
    "float4",
    "float8",
    "numeric",
    "bytea",
    "bpchar",
    "time",
    "timestamptz",
    "money",
    "text",
];
const MAX_LINES: usize = 20;

/// Reads a frame of the replication stream.
pub fn frame(input: &[u8]) -> usize {
    pgoutput::kind(input);
    usize::from(pgoutput::parse(input, &Characters::default()).is_some())
}

/// Reads a DDL marker, whatever its proof.
pub fn marker(input: &[u8]) -> usize {
    let json = input.splitn(3, |&byte| byte == b' ').last();
    let Ok(marker) = serde_json::from_slice::<DdlMarker>(json.unwrap_or_default()) else {
        return 0;
    };
    let definitions = marker.relations.iter().map(|table| table.definition(0));
    definitions.map(|def| def.columns.len()).sum()
}

/// Reads each line as an LSN, and as a value, an array and a default of each type.
pub fn values(input: &[u8]) -> usize {
    let columns = TYPES.map(|base| {
        types::column(&Attribute {
            base: base.into(),
            modifier: if base == "bpchar" { 12 } else { -1 },
            money_scale: (base == "money").then_some(3),
            ..Attribute::default()
        })
    });
    let mut understood = 0;
    let mut scratch = Vec::new();
    for line in input.split(|&byte| byte == b'\n').take(MAX_LINES) {
        let mut escaped = line.to_vec();
        text::escape(&mut escaped, 0);
        assert_eq!(text::unescape(&escaped, &mut scratch), line);
        text::unescape(line, &mut scratch);
        let lossy = String::from_utf8_lossy(line);
        if let Some(lsn) = position::parse(&lossy) {
            assert_eq!(position::parse(&position::show(lsn)), Some(lsn));
        }
        for column in &columns {
            let mut row = RowBuilder::default();
            understood += usize::from(text::decode(column, line, &mut row, &mut scratch).is_some());
            understood += usize::from(items(column, line).is_some());
            understood += usize::from(literal(column, &lossy).is_some());
        }
    }
    understood
}

#[cfg(test)]
mod tests {
    use super::{damage::assert_withstands, *};

    fn fixture(name: &str) -> Vec<u8> {
        let folder = env!("CARGO_MANIFEST_DIR");
        std::fs::read(format!("{folder}/fixtures/{name}")).unwrap()
    }

    #[test]
    fn damaged_inputs_cause_no_panic() {
        for kind in ["begin", "relation", "update", "truncate", "message"] {
            assert_withstands(frame, &fixture(&format!("wire/pgoutput-{kind}")), 2000);
        }
        assert_withstands(marker, &fixture("v2/postgres-notice"), 2000);
        assert_withstands(values, &fixture("wire/postgres-values"), 2000);
        assert_withstands(values, &fixture("wire/positions"), 500);
    }
}
