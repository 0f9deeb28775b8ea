//! What a statement's meaning depends on, beyond its text and its server.

/// The state of the session that ran a statement.
#[derive(Clone, Debug, Default)]
pub struct Session {
    pub schema: String,
    /// The schemas of all tables that the statement opened, also through views, triggers and
    /// routines, if the binlog lists them. MySQL's mostly does, and MariaDB's never.
    pub accessed_schemas: Option<Vec<String>>,
    pub ansi_quotes: bool,
    pub no_backslash_escapes: bool,
    pub real_as_float: bool,
    /// A value that does not fit fails the statement, in a transactional table.
    pub is_strict: bool,
    pub implicit_timestamp_defaults: bool,
    pub server_collation: Option<String>,
    /// What it has chosen for their character sets to stand for.
    pub default_collations: Vec<String>,
    /// Its `default_table_encryption`, which a new schema takes.
    pub encrypts: bool,
    pub zone: Zone,
    /// The text may not be exactly what the server read.
    pub garbled: bool,
    /// The statement ended in an error, after doing some of its work.
    pub failed: bool,
    /// The text was converted to UTF-8, which literals that name their character set do not
    /// survive.
    pub converted: bool,
    pub settings: Vec<(String, String)>,
}

/// How well the sink can be given the session's time zone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Zone {
    #[default]
    Unused,
    Exact,
    /// Only its offset at the time of the statement.
    Approximate,
}
