//! Makes sure that the account sees every table which a wildcard in `source.tables` covers.
//!
//! The server leaves out of its lists, without a word, whatever the account has no privilege on. So
//! a wildcard over tables needs SELECT on their whole schema, and one over schemas needs sight of
//! all that it could match. Roles, grants with wildcards and partial revokes all bear on that, so
//! the server is asked: reading a table that does not exist fails as "no such table" only if the
//! account could have read any table in that place.

use std::collections::BTreeSet;

use mysql_async::Row;
use tailrace_core::{
    fault::{Fault, Reason, Result},
    finding::{Finding, Grant},
};
use tailrace_crds::selection::Patterns;

use super::origin::Origin;
use crate::{catalog::SYSTEM_SCHEMAS, connection::Conn, error_code, grants::Grants, sql};

pub const SEES_ALL: &str = "the account sees all that the patterns can match in the source";

/// No table or schema is expected to have this name, nor any grant to name it.
const ABSENT: &str = "tailrace-probe";
const LONGEST_NAME: usize = 64;

/// What the job is to capture.
#[derive(Default)]
pub struct Selection {
    pub patterns: Vec<String>,
    /// It is never captured.
    pub state_schema: String,
}

/// One side of a pattern.
#[derive(Debug, PartialEq)]
enum Part {
    Name(String),
    /// All that it matches begins with `prefix`.
    Wildcard {
        prefix: String,
    },
}

impl Part {
    fn read(text: &str) -> Self {
        if text.starts_with('/') {
            return Self::Wildcard {
                prefix: String::new(),
            };
        }
        let (mut name, mut quoted) = (String::new(), false);
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            match character {
                '`' if quoted && characters.as_str().starts_with('`') => {
                    name.extend(characters.next())
                }
                '`' => quoted = !quoted,
                _ if quoted => name.push(character),
                '*' | '?' | '[' => return Self::Wildcard { prefix: name },
                '\\' => name.extend(characters.next()),
                _ => name.push(character),
            }
        }
        Self::Name(name)
    }
}

struct Pattern {
    excludes: bool,
    schema: Part,
    table: Part,
    /// Matches any table in the schemas that this pattern is about.
    schemas: Patterns,
    /// The same for the pattern's own tables, whether it includes or excludes them.
    tables: Patterns,
    is_for_every_table: bool,
}

impl Pattern {
    fn read(text: &str, ignore_case: bool) -> Option<Self> {
        let excluded = text.trim().strip_prefix('!');
        let body = excluded.unwrap_or(text.trim());
        // A dot can be part of a name. The one that divides the pattern is the first to follow a
        // whole side.
        for (at, _) in body.match_indices('.') {
            let (schema, table) = (&body[..at], &body[at + 1..]);
            if let Ok(schemas) = Patterns::new(&[format!("{schema}.*")], ignore_case) {
                return Some(Self {
                    excludes: excluded.is_some(),
                    schema: Part::read(schema),
                    table: Part::read(table),
                    schemas,
                    tables: Patterns::new(&[body.to_owned()], ignore_case).ok()?,
                    is_for_every_table: ["*", "/.*/", "/.+/"].contains(&table),
                });
            }
        }
        None
    }

    fn is_about(&self, schema: &str) -> bool {
        self.schemas.matches(schema, ABSENT)
    }

    /// Whether it excludes all that `earlier` includes in the schema.
    fn cancels(&self, earlier: &Self, schema: &str) -> bool {
        let covers = match &earlier.table {
            Part::Name(table) => self.tables.matches(schema, table),
            Part::Wildcard { .. } => self.is_for_every_table && self.is_about(schema),
        };
        self.excludes && covers
    }
}

/// Whether the account may read every table that the schema has or could have.
async fn may_read_all(origin: &Origin, conn: &mut Conn, schema: &str) -> Result<bool> {
    let probe = format!(
        "SELECT 1 FROM {}.{} LIMIT 0",
        sql::name(schema),
        sql::name(ABSENT)
    );
    let Err(error) = conn.query_drop(probe).await else {
        let message = format!(
            "the source has a table {schema}.{ABSENT}, a name that the job needs unused; rename it"
        );
        return Err(Fault::intervene(Reason::SourceMisconfigured, message));
    };
    match error_code::of(&error) {
        Some(error_code::NO_SUCH_SCHEMA | error_code::NO_SUCH_TABLE) => Ok(true),
        Some(error_code::SCHEMA_ACCESS_DENIED | error_code::TABLE_ACCESS_DENIED) => Ok(false),
        _ => Err(origin.server.fault(error)),
    }
}

async fn sees_table(origin: &Origin, conn: &mut Conn, schema: &str, table: &str) -> Result<bool> {
    let query = format!(
        "SELECT 1 FROM information_schema.tables WHERE table_schema = {} AND table_name = {}",
        sql::string(schema),
        sql::string(table)
    );
    Ok(!origin.query::<Row>(conn, &query).await?.is_empty())
}

async fn sees_schemas(
    origin: &Origin,
    conn: &mut Conn,
    grants: &Grants,
    prefix: &str,
) -> Result<bool> {
    if grants.has_any(&["SHOW DATABASES"]) {
        return Ok(true);
    }
    let start: String = prefix.chars().take(LONGEST_NAME - ABSENT.len()).collect();
    may_read_all(origin, conn, &format!("{start}{ABSENT}")).await
}

/// A partial revoke hides its schema even from an account that sees all others.
async fn known_schemas(origin: &Origin, conn: &mut Conn, grants: &Grants) -> Result<Vec<String>> {
    let mut schemas: Vec<String> = origin
        .query(conn, "SELECT schema_name FROM information_schema.schemata")
        .await?;
    schemas.extend(grants.revoked_schemas());
    Ok(schemas)
}

/// A failure for each place in which tables could be missed.
pub async fn check(
    origin: &Origin,
    conn: &mut Conn,
    grants: &Grants,
    selection: &Selection,
) -> Result<Vec<Finding>> {
    let mut patterns = Vec::new();
    for (index, text) in selection.patterns.iter().enumerate() {
        let invalid = || {
            Fault::edit(
                Reason::InvalidSpec,
                format!("spec.source.tables[{index}]: it is not a valid pattern"),
            )
        };
        patterns.push(Pattern::read(text, origin.dialect.lower_case_names).ok_or_else(invalid)?);
    }
    let is_reserved = |schema: &str| {
        SYSTEM_SCHEMAS.contains(&schema) || schema == "tailrace" || schema == selection.state_schema
    };
    let (mut failures, mut partly_seen) = (Vec::new(), BTreeSet::new());
    for (index, pattern) in patterns.iter().enumerate() {
        let schemas = match (&pattern.schema, &pattern.table) {
            _ if pattern.excludes => continue,
            // The engine refuses a name that matches nothing.
            (Part::Name(_), Part::Name(_)) => continue,
            (Part::Name(schema), Part::Wildcard { .. }) => vec![schema.clone()],
            (Part::Wildcard { prefix }, _) => {
                if !sees_schemas(origin, conn, grants, prefix).await? {
                    let grant = grants.statement("SHOW DATABASES", None);
                    let message = format!(
                        "spec.source.tables[{index}] can match schemas that the source hides from \
                         the account; name each schema there, or {grant}"
                    );
                    failures.push(Finding::lacking(SEES_ALL, message, Grant::OnSource(grant)));
                }
                known_schemas(origin, conn, grants).await?
            }
        };
        for schema in schemas {
            let is_excluded = patterns[index + 1..]
                .iter()
                .any(|later| later.cancels(pattern, &schema));
            if is_excluded || is_reserved(&schema) || !pattern.is_about(&schema) {
                continue;
            }
            if let Part::Name(table) = &pattern.table
                && sees_table(origin, conn, &schema, table).await?
            {
                continue;
            }
            if !may_read_all(origin, conn, &schema).await? {
                partly_seen.insert(schema);
            }
        }
    }
    for schema in partly_seen {
        let grant = grants.statement("SELECT", Some((schema.as_str(), None)));
        let message = format!(
            "a wildcard in spec.source.tables can match tables in {schema} that the source hides \
             from the account; name each table there, exclude the schema, or {grant}"
        );
        failures.push(Finding::lacking(SEES_ALL, message, Grant::OnSource(grant)));
    }
    Ok(failures)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        Pattern::read(text, false).unwrap()
    }

    #[test]
    fn a_pattern_is_divided_where_the_engine_divides_it() {
        let name = |text: &str| Part::Name(text.into());
        let wildcard = |prefix: &str| Part::Wildcard {
            prefix: prefix.into(),
        };
        for (text, schema, table) in [
            ("shop.*", name("shop"), wildcard("")),
            (" !shop_[0-9]*.orders ", wildcard("shop_"), name("orders")),
            ("`a.*``b`.t?", name("a.*`b"), wildcard("t")),
            (r"a\.b.\*", name("a.b"), name("*")),
            ("/a.b/./c.d/", wildcard(""), wildcard("")),
        ] {
            let found = pattern(text);
            assert_eq!((found.schema, found.table), (schema, table), "{text}");
        }
    }

    #[test]
    fn only_an_exclusion_of_all_that_a_pattern_includes_cancels_it() {
        for (earlier, later, expected) in [
            ("*.*", "!secret.*", true),
            ("*.*", "!other.*", false),
            ("*.*", "!secret.t*", false),
            ("*.*", "secret.*", false),
            ("*.orders", "!secret.o*", true),
        ] {
            assert_eq!(
                pattern(later).cancels(&pattern(earlier), "secret"),
                expected,
                "{earlier}, {later}"
            );
        }
    }
}
