//! The parsers behind one call each, for the fuzz targets. Neither may panic, whatever it is given.

#[cfg(test)]
mod damage;

use std::{collections::BTreeMap, sync::Arc};

use tailrace_core::{
    row::Row,
    schema_change::SchemaChange,
    source::{Definitions, LogEvent},
    table::{TableDef, TableName},
};

use super::{
    charset::Charsets,
    ddl::{self, Session},
    dialect::Dialect,
    source::{
        encryption::EncryptedSchemas,
        event::RawEvent,
        framer::{Framer, Output},
        log::Interpreter,
        position::Scheme,
    },
    sql,
};

/// Captures every table, and follows the changes to them.
#[derive(Default)]
struct Tables(BTreeMap<TableName, Arc<TableDef>>);

impl Definitions for Tables {
    fn captures(&self, _: &TableName) -> bool {
        true
    }

    fn lists(&self, name: &TableName) -> bool {
        self.0.contains_key(name)
    }

    fn definition(&self, name: &TableName) -> Option<&Arc<TableDef>> {
        self.0.get(name)
    }

    fn schema_collation(&self, _: &str) -> Option<&str> {
        Some("utf8mb4_0900_ai_ci")
    }

    fn all(&self) -> Vec<(&TableName, &Arc<TableDef>)> {
        self.0.iter().collect()
    }

    fn revision(&self) -> u64 {
        0
    }
}

impl Tables {
    /// Returns whether the change defined a table.
    fn follow(&mut self, change: SchemaChange) -> bool {
        let (SchemaChange::Create { name, def, .. } | SchemaChange::Alter { name, def, .. }) =
            change
        else {
            return false;
        };
        self.0.insert(name, def);
        true
    }
}

fn dialect(mariadb: bool) -> Dialect {
    let sets = [
        ("utf8mb4", "utf8mb4_0900_ai_ci", 4),
        ("utf8mb3", "utf8mb3_general_ci", 3),
        ("latin1", "latin1_swedish_ci", 1),
        ("binary", "binary", 1),
    ];
    let sets = sets
        .map(|(name, collation, bytes)| (name.into(), (collation.into(), bytes)))
        .into();
    Dialect {
        mariadb,
        version: 80402,
        lower_case_names: false,
        charsets: Charsets {
            sets,
            by_id: [(255, "utf8mb4_0900_ai_ci".into())].into(),
            ..Charsets::default()
        },
    }
}

/// Reads a statement from each line, in both dialects. Returns how many definitions came of it.
pub fn ddl(input: &[u8]) -> usize {
    let read = |mariadb| {
        let (dialect, mut tables) = (dialect(mariadb), Tables::default());
        let session = Session {
            schema: "s".into(),
            ansi_quotes: mariadb,
            ..Session::default()
        };
        let mut defined = 0;
        for line in String::from_utf8_lossy(input).lines() {
            for change in ddl::interpret(&dialect, &session, line, &tables).changes {
                defined += usize::from(tables.follow(change));
            }
        }
        defined
    };
    read(false) + read(true)
}

/// Reads a binlog file that has no checksums. Returns each change's new row as the sink would write
/// it.
pub fn binlog(input: &[u8]) -> Vec<String> {
    let mut framer = Framer::new(
        Scheme::File {
            server: String::new(),
        },
        &Default::default(),
    );
    let mut interpreter = Interpreter::new(Arc::new(dialect(false)), EncryptedSchemas::default());
    let mut tables = Tables::default();
    let mut rows = Vec::new();
    framer.enter("log.000001", 4);
    let mut rest = input.get(4..).unwrap_or_default();
    while let Some((header, after)) = rest.split_first_chunk::<19>() {
        let word = |at: usize| {
            u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]])
        };
        let (data, after) = after.split_at((word(9) as usize).saturating_sub(19).min(after.len()));
        rest = after;
        let _ = framer.push(&RawEvent {
            kind: header[4],
            flags: u16::from_le_bytes([header[17], header[18]]),
            unix_seconds: word(0),
            end: word(13),
            size: word(9),
            data,
            gtid: None,
            server_id: word(5),
        });
        let frames = framer.output.drain(..).flat_map(|output| match output {
            Output::Frame(frame) => vec![frame],
            Output::Spooled(mut spool) => std::iter::from_fn(|| spool.pop().ok()?).collect(),
            Output::Branch(_) => Vec::new(),
        });
        for frame in frames {
            if let Ok(Some(LogEvent::Rows { table, changes })) =
                interpreter.interpret(frame, &tables)
            {
                for change in changes {
                    rows.push(literals(
                        &tables.0[&table],
                        &change.after.unwrap_or_default(),
                    ));
                }
            }
            while let Some(change) = interpreter.schema_changes.pop_front() {
                tables.follow(change);
            }
        }
    }
    rows
}

/// Reads each line as a position of each scheme. Returns how many it understood.
pub fn positions(input: &[u8]) -> usize {
    let file = Scheme::File {
        server: "server".into(),
    };
    let mut understood = 0;
    for scheme in [Scheme::Gtid, Scheme::Domain, file] {
        for line in String::from_utf8_lossy(input).lines() {
            if let Ok(position) = scheme.parse(line) {
                understood += usize::from(!super::source::position::show(&position).is_empty());
            }
        }
    }
    understood
}

fn literals(def: &TableDef, row: &Row) -> String {
    let mut text = Vec::new();
    for (column, value) in def.columns.iter().zip(row.values()) {
        if sql::literal(&mut text, column, value, true).is_ok() {
            text.push(b' ');
        }
    }
    String::from_utf8_lossy(&text).trim().into()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const LOG: &[u8] = include_bytes!("../fixtures/binlog/every-type");
    const STATEMENTS: &[u8] = include_bytes!("../fixtures/ddl/statements.sql");

    fn damage(input: &[u8], seed: u64) -> Vec<u8> {
        let (mut dice, mut bytes) = (StdRng::seed_from_u64(seed), input.to_vec());
        for _ in 0..dice.random_range(1..30) {
            let [at, from] = [(); 2].map(|()| dice.random_range(0..bytes.len() - 12));
            let length = dice.random_range(1..12);
            match dice.random_range(0..8) {
                0 => {
                    bytes.drain(at..at + length);
                }
                1 | 2 => bytes.copy_within(from..from + length, at),
                _ => bytes[at] = [0, 0xff, 0x80, dice.random()][dice.random_range(0..4)],
            }
        }
        bytes
    }

    #[test]
    fn the_sound_inputs_reach_the_decoders() {
        let rows = binlog(LOG);
        assert_eq!(rows.len(), 6, "{rows:?}");
        assert!(
            rows[0].starts_with(
                "1 -1.500 1.0000000149011612e-1 5 2020 _latin1'2020-02-29' _latin1'-01:02:03.40'"
            ),
            "{}",
            rows[0]
        );
        assert!(
            rows[2].contains("JSON_ARRAY(CAST(_utf8mb4'7' AS JSON)"),
            "{}",
            rows[2]
        );
        assert_eq!(rows[3], "1 JSON_REMOVE(`j`,_utf8mb4'$.\"a\"[1]')");
        assert!(ddl(STATEMENTS) > 60, "{}", ddl(STATEMENTS));
    }

    #[test]
    fn a_statement_that_failed_partway_is_not_repeated() {
        let session = Session {
            schema: "s".into(),
            failed: true,
            ..Session::default()
        };
        let changes =
            ddl::interpret(&dialect(true), &session, "TRUNCATE t", &Tables::default()).changes;
        assert!(matches!(&changes[..], [SchemaChange::Unrepeatable(name)] if &*name.table == "t"));
    }

    #[test]
    fn a_write_logged_as_a_statement_has_every_table_in_its_reach_repaired() {
        let (dialect, mut tables) = (dialect(true), Tables::default());
        for create in ["CREATE TABLE a.t (n INT)", "CREATE TABLE b.t (n INT)"] {
            for change in ddl::interpret(&dialect, &Session::default(), create, &tables).changes {
                tables.follow(change);
            }
        }
        let effect = |text: &str, schemas: &[&str]| {
            let accessed_schemas = if schemas.is_empty() {
                None
            } else {
                Some(schemas.iter().map(|name| name.to_string()).collect())
            };
            let session = Session {
                schema: "other".into(),
                accessed_schemas,
                ..Session::default()
            };
            ddl::interpret(&dialect, &session, text, &tables).changes
        };
        assert_eq!(effect("DELETE FROM u", &["other"]), []);
        assert_eq!(
            effect("DELETE FROM u", &["other", "b"]),
            [SchemaChange::Unsure(TableName::new("b", "t"))]
        );
        for text in [
            "DELETE FROM u",
            "UPDATE (u SET n = 1",
            "ANALYZE FORMAT=JSON UPDATE u SET n = 1",
            "CREATE TEMPORARY TABLE u SELECT f()",
            "CREATE TABLE u AS VALUES (f())",
            "INSERT INTO mysql.rds_heartbeat2 VALUES (f())",
            "DELETE FROM mysql.rds_sysinfo, u USING mysql.rds_sysinfo JOIN u",
        ] {
            assert!(
                effect(text, &[]).contains(&SchemaChange::Untraceable),
                "{text}"
            );
        }
        for text in [
            "ANALYZE TABLE u",
            "CREATE TEMPORARY TABLE u (n INT)",
            "INSERT INTO mysql.rds_heartbeat2(id, value) values (1,5) ON DUPLICATE KEY UPDATE \
             value = 5",
            "DELETE FROM mysql.rds_sysinfo where name = 'innodb_txn_key'",
        ] {
            assert_eq!(effect(text, &[]), [], "{text}");
        }
    }

    #[test]
    fn damaged_positions_cause_no_panic() {
        const POSITIONS: &[u8] = include_bytes!("../fixtures/wire/positions");
        super::damage::assert_withstands(positions, POSITIONS, 5000);
    }

    #[test]
    fn damaged_inputs_cause_no_panic() {
        let changed = (0..5000)
            .filter(|&seed| binlog(&damage(LOG, seed)).len() != 6)
            .count();
        let harmed = (0..500)
            .filter(|&seed| ddl(&damage(STATEMENTS, seed)) != ddl(STATEMENTS))
            .count();
        assert!(
            changed > 1000 && harmed > 100,
            "the damage must be real: {changed}, {harmed}"
        );
    }
}
