//! Query events: a statement, and the state of the session that ran it.

use super::wire::Wire;
use crate::{
    charset::charset_of,
    ddl::{Session, Zone},
    dialect::Dialect,
    sql,
};

/// A query event, read but not yet interpreted. It has no `Debug`, as a statement can hold values
/// and passwords.
#[derive(Clone, Default)]
pub struct Query {
    pub text: Vec<u8>,
    pub session: u32,
    schema: Vec<u8>,
    accessed_schemas: Option<Vec<String>>,
    pub unix_seconds: u32,
    micros: u64,
    flags: u64,
    sql_mode: u64,
    /// The ids of the client's, the connection's and the server's collation.
    collations: [u16; 3],
    /// Those that the session has chosen for their character sets to stand for.
    default_collations: Vec<u16>,
    failed: bool,
    encrypts: bool,
    explicit_timestamp_defaults: Option<bool>,
    /// Present only if the statement made use of it.
    pub zone: Option<String>,
    /// The zone has been replaced by its offset at the time.
    pub zone_is_approximate: bool,
    /// MariaDB can log the start of an ALTER, and its rollback, as well as its commit.
    pub is_provisional: bool,
    /// A variable that we do not know hides the rest, which may matter.
    is_partly_read: bool,
}

/// The codes of a query event's status variables. Those from 128 on are MariaDB's.
mod variable {
    pub const FLAGS: u8 = 0;
    pub const SQL_MODE: u8 = 1;
    pub const AUTO_INCREMENT: u8 = 3;
    pub const COLLATIONS: u8 = 4;
    pub const TIME_ZONE: u8 = 5;
    pub const CATALOG: u8 = 6;
    pub const LC_TIME_NAMES: u8 = 7;
    pub const SCHEMA_COLLATION: u8 = 8;
    pub const TABLE_MAP_FOR_UPDATE: u8 = 9;
    pub const MASTER_DATA_WRITTEN: u8 = 10;
    pub const INVOKER: u8 = 11;
    pub const ACCESSED_SCHEMAS: u8 = 12;
    pub const MICROSECONDS: u8 = 13;
    pub const EXPLICIT_DEFAULTS_FOR_TIMESTAMP: u8 = 16;
    pub const DDL_XID: u8 = 17;
    pub const UTF8MB4_COLLATION: u8 = 18;
    pub const REQUIRE_PRIMARY_KEY: u8 = 19;
    pub const DEFAULT_TABLE_ENCRYPTION: u8 = 20;
    pub const FIRST_UNKNOWN_OF_MYSQL: u8 = 21;
    pub const LAST_OF_MYSQL: u8 = 127;
    pub const MARIADB_MICROSECONDS: u8 = 128;
    pub const MARIADB_XID: u8 = 129;
    pub const ALTER_PHASE: u8 = 130;
    pub const DEFAULT_COLLATIONS: u8 = 131;
    pub const PADDING: u8 = 255;
}

/// Bits of `sql_mode`. From 32 on, MySQL and MariaDB differ.
const REAL_AS_FLOAT: u32 = 0;
const ANSI_QUOTES: u32 = 2;
const ORACLE: u32 = 9;
const NO_BACKSLASH_ESCAPES: u32 = 20;
const STRICT_TRANS_TABLES: u32 = 21;
const STRICT_ALL_TABLES: u32 = 22;
const MYSQL_TIME_TRUNCATE_FRACTIONAL: u32 = 32;
const MARIADB_EMPTY_STRING_IS_NULL: u32 = 32;
const MARIADB_TIME_ROUND_FRACTIONAL: u32 = 34;

/// Among a session's flags.
const MARIADB_EXPLICIT_TIMESTAMP_DEFAULTS: u64 = 1 << 24;

/// What MariaDB says of an ALTER that it logs in two phases.
const ALTER_STARTS: u8 = 2;
const ALTER_COMMITS: u8 = 4;
const ALTER_ROLLS_BACK: u8 = 8;

/// In place of the count of a statement's schemas, if there are over 16 or a foreign key refers to
/// one of its tables.
const SCHEMAS_UNKNOWN: u8 = 254;

/// The modes that change what a statement does to a table, and that the lexer has not already seen
/// to.
const MODES: &[(u32, &str)] = &[
    (1, "PIPES_AS_CONCAT"),
    (3, "IGNORE_SPACE"),
    (6, "NO_UNSIGNED_SUBTRACTION"),
    (19, "NO_AUTO_VALUE_ON_ZERO"),
    (STRICT_TRANS_TABLES, "STRICT_TRANS_TABLES"),
    (STRICT_ALL_TABLES, "STRICT_ALL_TABLES"),
    (23, "NO_ZERO_IN_DATE"),
    (24, "NO_ZERO_DATE"),
    (25, "ALLOW_INVALID_DATES"),
    (26, "ERROR_FOR_DIVISION_BY_ZERO"),
    (29, "HIGH_NOT_PRECEDENCE"),
    (31, "PAD_CHAR_TO_FULL_LENGTH"),
];

impl Query {
    pub fn parse(data: &[u8], compressed: bool, unix_seconds: u32) -> Option<Self> {
        let mut wire = Wire(data);
        let session = wire.little(4)? as u32;
        let _duration = wire.little(4)?;
        let schema_length = wire.byte()?;
        let error_code = wire.little(2)?;
        let mut variables = Wire(wire.counted(2)?);
        let schema = wire.take(schema_length.into())?.to_vec();
        wire.skip(1)?;
        let text = if compressed {
            wire.inflate()?
        } else {
            wire.0.to_vec()
        };
        let mut query = Self {
            text,
            schema,
            session,
            unix_seconds,
            failed: error_code != 0,
            ..Self::default()
        };
        while !variables.is_empty() {
            query.read_variable(&mut variables)?;
        }
        Some(query)
    }

    /// Variables do not give their lengths, so each must be taken whole, or its tail is read as
    /// another.
    fn read_variable(&mut self, wire: &mut Wire<'_>) -> Option<()> {
        match wire.byte()? {
            variable::FLAGS => self.flags = wire.little(4)?,
            variable::SQL_MODE => self.sql_mode = wire.little(8)?,
            variable::COLLATIONS => {
                for id in &mut self.collations {
                    *id = wire.little(2)? as u16;
                }
            }
            variable::TIME_ZONE => {
                self.zone = Some(String::from_utf8_lossy(wire.counted(1)?).into())
            }
            variable::MICROSECONDS | variable::MARIADB_MICROSECONDS => {
                self.micros = wire.little(3)?
            }
            variable::EXPLICIT_DEFAULTS_FOR_TIMESTAMP => {
                self.explicit_timestamp_defaults = Some(wire.byte()? != 0);
            }
            variable::UTF8MB4_COLLATION => self.default_collations.push(wire.little(2)? as u16),
            variable::DEFAULT_TABLE_ENCRYPTION => self.encrypts = wire.byte()? != 0,
            variable::ACCESSED_SCHEMAS => self.read_accessed_schemas(wire)?,
            variable::ALTER_PHASE => {
                let phase = wire.byte()?;
                self.is_provisional = phase & (ALTER_STARTS | ALTER_ROLLS_BACK) != 0;
                // The second phase goes on with the number of the first.
                if phase & (ALTER_COMMITS | ALTER_ROLLS_BACK) != 0 {
                    wire.skip(8)?;
                }
            }
            variable::DEFAULT_COLLATIONS => {
                for _ in 0..wire.byte()? {
                    let _charset = wire.little(2)?;
                    self.default_collations.push(wire.little(2)? as u16);
                }
            }
            variable::CATALOG => {
                wire.counted(1)?;
            }
            variable::INVOKER => {
                let _user = wire.counted(1)?;
                let _host = wire.counted(1)?;
            }
            variable::REQUIRE_PRIMARY_KEY => wire.skip(1)?,
            variable::LC_TIME_NAMES | variable::SCHEMA_COLLATION => wire.skip(2)?,
            variable::AUTO_INCREMENT | variable::MASTER_DATA_WRITTEN => wire.skip(4)?,
            variable::TABLE_MAP_FOR_UPDATE | variable::DDL_XID | variable::MARIADB_XID => {
                wire.skip(8)?;
            }
            // MySQL writes its codes in rising order, so nothing that we need follows.
            variable::FIRST_UNKNOWN_OF_MYSQL..=variable::LAST_OF_MYSQL | variable::PADDING => {
                wire.0 = &[];
            }
            _ => {
                self.is_partly_read = true;
                wire.0 = &[];
            }
        }
        Some(())
    }

    fn read_accessed_schemas(&mut self, wire: &mut Wire<'_>) -> Option<()> {
        let count = wire.byte()?;
        if count == 0 || count == SCHEMAS_UNKNOWN {
            self.accessed_schemas = None;
            return Some(());
        }
        let mut schemas = Vec::new();
        for _ in 0..count {
            let length = wire.0.iter().position(|&byte| byte == 0)?;
            schemas.push(String::from_utf8_lossy(wire.take(length)?).into_owned());
            wire.skip(1)?;
        }
        self.accessed_schemas = Some(schemas);
        Some(())
    }

    /// The session that ran the statement, and the statement as UTF-8.
    pub fn decode(&self, dialect: &Dialect) -> (Session, String) {
        let collation = |id: u16| dialect.charsets.by_id.get(&id).cloned();
        let [client, _, server] = self.collations;
        let (text, is_exact) = self.read_text(dialect, &collation(client).unwrap_or_default());
        let zone = if self.zone.is_none() {
            Zone::Unused
        } else if self.zone_is_approximate {
            Zone::Approximate
        } else {
            Zone::Exact
        };
        let garbled = !is_exact
            || self.is_partly_read
            || (dialect.mariadb && self.is_foreign(dialect, &text));
        let session = Session {
            schema: String::from_utf8_lossy(&self.schema).into(),
            accessed_schemas: self.accessed_schemas.clone(),
            ansi_quotes: self.has_mode(ANSI_QUOTES),
            no_backslash_escapes: self.has_mode(NO_BACKSLASH_ESCAPES),
            real_as_float: self.has_mode(REAL_AS_FLOAT),
            is_strict: self.has_mode(STRICT_TRANS_TABLES) || self.has_mode(STRICT_ALL_TABLES),
            implicit_timestamp_defaults: !self.has_explicit_timestamp_defaults(dialect),
            server_collation: collation(server),
            default_collations: self
                .default_collations
                .iter()
                .copied()
                .filter_map(collation)
                .collect(),
            encrypts: self.encrypts,
            zone,
            garbled,
            failed: self.failed,
            converted: text.as_bytes() != self.text,
            settings: self.settings(dialect),
        };
        (session, text)
    }

    /// The statement, and whether that is certainly what the server ran.
    fn read_text(&self, dialect: &Dialect, client: &str) -> (String, bool) {
        let (text, is_exact) = dialect.charsets.decode(&self.text, charset_of(client));
        // For CREATE ... SELECT the server writes a text of its own, in UTF-8 and with escapes,
        // under the client's settings. A client can send the same bytes, so where the two readings
        // differ neither is trusted.
        if let Ok(own) = std::str::from_utf8(&self.text)
            && own.starts_with("CREATE ")
            && own.contains(" (\n  ")
        {
            let escapes_differ = self.has_mode(NO_BACKSLASH_ESCAPES) && own.contains('\\');
            return (own.into(), is_exact && own == text && !escapes_differ);
        }
        let is_raw_bytes = client == "binary" && !self.text.is_ascii();
        (text, is_exact && !is_raw_bytes)
    }

    /// Whether MariaDB gave the statement a meaning that we cannot give it.
    fn is_foreign(&self, dialect: &Dialect, text: &str) -> bool {
        let is_known = |id: &u16| dialect.charsets.by_id.contains_key(id);
        // These do not log `explicit_defaults_for_timestamp`.
        let is_old = matches!(
            dialect.version,
            ..100517 | 100600..100609 | 100700..100705 | 100800..100804 | 100900..100902
        );
        let has_empty_string = text.contains("''") || text.contains("\"\"");
        // In its Oracle mode the names of types differ.
        self.has_mode(ORACLE)
            || (self.has_mode(MARIADB_EMPTY_STRING_IS_NULL) && has_empty_string)
            || !self.default_collations.iter().all(is_known)
            || (is_old && text.to_lowercase().contains("timestamp"))
    }

    /// The variables that the sink's session needs to repeat the statement, with their values.
    fn settings(&self, dialect: &Dialect) -> Vec<(String, String)> {
        let mut modes = Vec::new();
        for &(bit, name) in MODES {
            if self.has_mode(bit) {
                modes.push(name);
            }
        }
        // MariaDB cuts off fractions of a second unless told to round them; MySQL does the
        // opposite.
        let truncates = if dialect.mariadb {
            !self.has_mode(MARIADB_TIME_ROUND_FRACTIONAL)
        } else {
            self.has_mode(MYSQL_TIME_TRUNCATE_FRACTIONAL)
        };
        if truncates {
            modes.push("TIME_TRUNCATE_FRACTIONAL");
        }
        let timestamp = format!("{}.{:06}", self.unix_seconds, self.micros);
        let zone = self.zone.as_deref().unwrap_or("+00:00");
        let explicit = u8::from(self.has_explicit_timestamp_defaults(dialect));
        vec![
            ("sql_mode".into(), sql::string(&modes.join(","))),
            ("timestamp".into(), timestamp),
            ("time_zone".into(), sql::string(zone)),
            (
                "explicit_defaults_for_timestamp".into(),
                explicit.to_string(),
            ),
        ]
    }

    fn has_mode(&self, bit: u32) -> bool {
        self.sql_mode >> bit & 1 == 1
    }

    fn has_explicit_timestamp_defaults(&self, dialect: &Dialect) -> bool {
        if dialect.mariadb {
            self.flags & MARIADB_EXPLICIT_TIMESTAMP_DEFAULTS != 0
        } else {
            self.explicit_timestamp_defaults.unwrap_or(true)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COLLATIONS: &[u8] = &[4, 45, 0, 46, 0, 8, 0];

    fn parse(variables: &[&[u8]]) -> Option<Query> {
        let variables = variables.concat();
        let length = (variables.len() as u16).to_le_bytes();
        Query::parse(
            &[&[0; 11][..], &length, &variables, b"\0ALTER"].concat(),
            false,
            0,
        )
    }

    #[test]
    fn the_number_of_a_first_phase_is_never_read_as_variables() {
        for phase in [ALTER_COMMITS, ALTER_ROLLS_BACK] {
            for number in 0..=u64::from(u16::MAX) {
                let query = parse(&[
                    &[0, 0, 0, 0, 1],
                    COLLATIONS,
                    &[130, phase],
                    &number.to_le_bytes(),
                ])
                .unwrap();
                assert_eq!(
                    (
                        query.flags,
                        query.collations,
                        query.zone,
                        query.micros,
                        query.is_partly_read
                    ),
                    (1 << 24, [45, 46, 8], None, 0, false),
                    "{number}"
                );
                assert_eq!(query.is_provisional, phase == ALTER_ROLLS_BACK, "{number}");
            }
        }
    }

    #[test]
    fn variables_after_the_default_collations_are_read() {
        let query = parse(&[
            &[131, 1, 45, 0, 0, 9],
            COLLATIONS,
            b"\x05\x06+01:00",
            &[130, ALTER_STARTS],
        ])
        .unwrap();
        assert_eq!(
            (
                query.collations,
                query.zone.as_deref(),
                query.is_provisional
            ),
            ([45, 46, 8], Some("+01:00"), true)
        );
    }

    #[test]
    fn what_mariadb_may_have_read_otherwise_is_not_trusted() {
        let is_garbled = |version, variables: &[u8], text: &str| {
            let mut dialect = Dialect {
                mariadb: true,
                version,
                ..Dialect::default()
            };
            dialect.charsets.by_id = [
                (45, "utf8mb4_general_ci".into()),
                (46, "utf8mb4_bin".into()),
            ]
            .into();
            dialect.charsets.sets = [("utf8mb4".into(), ("utf8mb4_general_ci".into(), 4))].into();
            Query {
                text: text.into(),
                ..parse(&[variables, COLLATIONS]).unwrap()
            }
            .decode(&dialect)
            .0
            .garbled
        };
        assert_eq!(
            [45, 46, 99].map(|id| is_garbled(110400, &[131, 1, 45, 0, id, 0], "")),
            [false, false, true]
        );
        assert_eq!(
            [100608, 100609].map(|version| is_garbled(version, &[], "ADD t TIMESTAMP")),
            [true, false]
        );
        assert!(!is_garbled(100608, &[], "ADD t INT"));
    }

    #[test]
    fn the_schemas_of_a_statement_are_known_only_if_all_are_listed() {
        let listed = parse(&[b"\x0c\x02shop\0other\0", COLLATIONS]).unwrap();
        assert_eq!(listed.accessed_schemas.unwrap(), ["shop", "other"]);
        assert_eq!(listed.collations, [45, 46, 8]);
        assert_eq!(
            parse(&[&[12, SCHEMAS_UNKNOWN], COLLATIONS])
                .unwrap()
                .accessed_schemas,
            None
        );
    }

    #[test]
    fn a_variable_that_is_unknown_or_cut_short_is_not_passed_over() {
        assert!(parse(&[&[132, 1], COLLATIONS]).unwrap().is_partly_read);
        assert!(!parse(&[COLLATIONS, &[21, 1]]).unwrap().is_partly_read);
        assert!(parse(&[&COLLATIONS[..5]]).is_none());
    }
}
