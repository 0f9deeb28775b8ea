//! How the server keeps a table, and whether each key's last version then stays on top.
//!
//! A delete is a row with the key alone, whose other columns get their defaults. So whatever sorts
//! rows by another column, as a partition or a TTL does, parts a delete from its row, and the row
//! is back.

use std::collections::BTreeSet;

use serde::Deserialize;
use tailrace_core::{
    fault::{Fault, Result},
    target::Target,
};

use crate::shape::{self, Columns, DELETED, VERSION};

const REPLICATED: &str = "Replicated";

/// The engines of a table and of its database. Each is empty if there is no such thing.
#[derive(Deserialize, Default)]
pub struct Engines {
    #[serde(rename = "database_engine")]
    pub database: String,
    /// With its arguments and its clauses.
    #[serde(rename = "table_engine")]
    pub table: String,
}

impl Engines {
    pub fn query(database: &str, table: &str) -> String {
        let database = shape::string(database);
        let table = shape::string(table);
        format!(
            "SELECT (SELECT max(engine) FROM system.databases WHERE name = {database}) AS \
             database_engine, (SELECT max(engine_full) FROM system.tables WHERE database = \
             {database} AND name = {table}) AS table_engine"
        )
    }

    /// A Replicated database repeats DDL on each replica, but copies rows only for a replicated
    /// engine.
    pub fn for_new_table(&self) -> &'static str {
        if self.database == REPLICATED {
            "ReplicatedReplacingMergeTree"
        } else {
            "ReplacingMergeTree"
        }
    }

    /// Or will be, once the job has made the table.
    pub fn is_replicated(&self) -> bool {
        if self.table.is_empty() {
            self.database == REPLICATED
        } else {
            self.table.starts_with(REPLICATED)
        }
    }

    /// Each replica has a table of its own, with the rows that it happened to be sent.
    pub fn is_scattered(&self) -> bool {
        self.database == REPLICATED && !self.is_replicated()
    }

    /// `DROP TABLE` would leave the rows on every other replica.
    pub fn drops_one_replica(&self) -> bool {
        self.database != REPLICATED && self.is_replicated()
    }
}

/// What the system tables say of one table.
#[derive(Deserialize, Default)]
pub struct Layout {
    database: String,
    name: String,
    #[serde(flatten)]
    pub engines: Engines,
    pub sorting_key: String,
    pub definition: String,
    /// The columns outside the sorting key.
    others: Vec<String>,
    /// Those of them that the partition depends on.
    partitioning: Vec<String>,
}

impl Layout {
    /// It may find more tables than these.
    pub fn query(places: &[String]) -> String {
        let mut databases = BTreeSet::new();
        let mut tables = BTreeSet::new();
        for place in places {
            let (database, table) = shape::names_in(place);
            databases.insert(shape::string(&database));
            tables.insert(shape::string(&table));
        }
        let databases = Vec::from_iter(databases).join(", ");
        let tables = Vec::from_iter(tables).join(", ");
        format!(
            "SELECT t.database AS database, t.name AS name, d.engine AS database_engine, \
             t.engine_full AS table_engine, t.sorting_key AS sorting_key, t.create_table_query AS \
             definition, c.others AS others, c.partitioning AS partitioning FROM (SELECT \
             database, name, engine_full, sorting_key, create_table_query FROM system.tables \
             WHERE database IN ({databases}) AND name IN ({tables})) AS t JOIN (SELECT name, \
             engine FROM system.databases) AS d ON d.name = t.database JOIN (SELECT database, \
             table, groupArrayIf(name, NOT is_in_sorting_key) AS others, groupArrayIf(name, \
             is_in_partition_key AND NOT is_in_sorting_key) AS partitioning FROM system.columns \
             WHERE database IN ({databases}) AND table IN ({tables}) GROUP BY database, table) AS \
             c ON c.database = t.database AND c.table = t.name"
        )
    }

    pub fn place(&self) -> String {
        shape::place(&self.database, &self.name)
    }

    pub fn replaces_by_version(&self) -> bool {
        let engine = &self.engines.table;
        engine.contains("ReplacingMergeTree(") && engine.contains(&format!("{VERSION}, {DELETED})"))
    }

    /// Fails unless the table is of the job's kind, and its columns can be made to hold the target's
    /// rows.
    pub fn require_fit(&self, columns: &Columns, target: &Target) -> Result<()> {
        if !self.replaces_by_version() || !self.has_key_of(target) {
            let key = shape::key_list(target);
            let why = format!(
                "must be a ReplacingMergeTree({VERSION}, {DELETED}) ordered by ({key}); drop it"
            );
            return Err(Fault::misfit(&target.name, why));
        }
        shape::adaptation(columns, target, false)?;
        Ok(())
    }

    pub fn has_key_of(&self, target: &Target) -> bool {
        let bare = |list: &str| list.replace(['`', '(', ')'], "");
        bare(&self.sorting_key) == bare(&shape::key_list(target))
    }

    /// Why the table would not keep its rows right, and what to do.
    pub fn flaw(&self) -> Option<String> {
        if !self.replaces_by_version() {
            return Some(format!(
                "is no ReplacingMergeTree({VERSION}, {DELETED}); drop it"
            ));
        }
        if self.engines.is_scattered() {
            return Some(
                "is in a Replicated database with an engine that copies no rows to the replicas; \
                 drop it"
                    .into(),
            );
        }
        if let Some(column) = self.partitioning.first() {
            return Some(format!(
                "is partitioned by {column}, which is not in its key, so deleted rows can come \
                 back; drop it, or make it anew with a partition that follows from the key"
            ));
        }
        if let Some(column) = [VERSION, DELETED]
            .into_iter()
            .find(|column| self.has_column_ttl(column))
        {
            return Some(format!(
                "has a TTL on the column {column}, which brings deleted rows back; remove that TTL"
            ));
        }
        if self.ttl_rules().into_iter().any(|rule| self.revives(rule)) {
            return Some(format!(
                "has a TTL that can remove a delete before its row, which brings the row back; \
                 make it a DELETE with `WHERE {DELETED} = 0`, or let it depend on the key alone"
            ));
        }
        None
    }

    fn has_column_ttl(&self, column: &str) -> bool {
        let Some((_, rest)) = self.definition.split_once(&format!("`{column}` ")) else {
            return false;
        };
        split(split(rest, ", ")[0], " TTL ").len() > 1
    }

    fn ttl_rules(&self) -> Vec<&str> {
        let clauses = split(&self.engines.table, " SETTINGS ")[0];
        split(clauses, " TTL ")
            .get(1)
            .map(|rules| split(rules, ", "))
            .unwrap_or_default()
    }

    fn revives(&self, rule: &str) -> bool {
        let has = |keyword: &str| split(rule, keyword).len() > 1;
        if has(" GROUP BY ") {
            return true;
        }
        let keeps_rows = has(" TO DISK ") || has(" TO VOLUME ") || has(" RECOMPRESS ");
        let spares_deletes = split(rule, " WHERE ")
            .get(1)
            .is_some_and(|condition| excludes_deletes(condition));
        !keeps_rows && !spares_deletes && self.others.iter().any(|column| mentions(rule, column))
    }
}

fn excludes_deletes(condition: &str) -> bool {
    let is_test = |term: &str| {
        let bare = term
            .strip_prefix('(')
            .and_then(|term| term.strip_suffix(')'))
            .unwrap_or(term);
        bare == format!("{DELETED} = 0") || bare == format!("NOT {DELETED}")
    };
    split(condition, " OR ").len() == 1 && split(condition, " AND ").into_iter().any(is_test)
}

/// A function or a string that is spelt as the column counts too.
fn mentions(expression: &str, column: &str) -> bool {
    let mut words = expression.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.any(|word| word == column) || expression.contains(&shape::name(column))
}

/// Splits SQL outside its quotes and brackets, up to a bracket that it did not open. There is
/// always a first part.
pub fn split<'a>(sql: &'a str, separator: &str) -> Vec<&'a str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut end = sql.len();
    let mut depth = 0_usize;
    let mut quote = None;
    let mut is_escaped = false;
    for (at, c) in sql.char_indices() {
        if at < start {
            continue;
        }
        match (quote, c) {
            _ if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) if open == c => quote = None,
            (Some(_), _) => {}
            (None, '\'' | '`') => quote = Some(c),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') if depth == 0 => {
                end = at;
                break;
            }
            (None, ')' | ']') => depth -= 1,
            _ if depth == 0 && sql[at..].starts_with(separator) => {
                parts.push(&sql[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&sql[start..end]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "ReplacingMergeTree(_version, _deleted)";
    const COPIED: &str =
        "ReplicatedReplacingMergeTree('/tables/{uuid}', '{replica}', _version, _deleted)";

    fn layout(database: &str, table: &str) -> Layout {
        let others = ["at", "a b", VERSION, DELETED].map(String::from).to_vec();
        Layout {
            engines: Engines {
                database: database.into(),
                table: table.into(),
            },
            others,
            ..Layout::default()
        }
    }

    #[test]
    fn a_ttl_is_a_flaw_only_if_it_can_part_a_delete_from_its_row() {
        for (rules, is_flaw) in [
            ("at + toIntervalDay(1)", true),
            ("`a b` + toIntervalDay(1)", true),
            ("day + toIntervalDay(1)", false),
            ("day + toIntervalDay(1) WHERE _deleted = 1", true),
            (
                "day + toIntervalDay(1) GROUP BY id SET day = max(day)",
                true,
            ),
            ("at + toIntervalDay(1) WHERE _deleted = 0", false),
            (
                "at + toIntervalDay(1) WHERE (id > 3) AND (NOT _deleted)",
                false,
            ),
            (
                "at + toIntervalDay(1) WHERE (id > 3) OR (_deleted = 0)",
                true,
            ),
            ("at + toIntervalDay(1) WHERE note != ' TO DISK '", true),
            (
                "at + toIntervalDay(1) RECOMPRESS CODEC(ZSTD(3)), at + toIntervalDay(2) TO VOLUME \
                 'cold'",
                false,
            ),
            ("addDays(at, 1) TO DISK 'cold', addDays(at, 2)", true),
        ] {
            let table = layout(
                "Atomic",
                &format!("{PLAIN} ORDER BY (id, day) TTL {rules} SETTINGS a = 1, at = 2"),
            );
            assert_eq!(table.flaw().is_some(), is_flaw, "{rules}");
        }
    }

    #[test]
    fn of_the_columns_only_the_jobs_own_may_have_no_ttl() {
        for (columns, is_flaw) in [
            (
                "`_version` UInt64, `at` Date TTL day, `_deleted` UInt8",
                false,
            ),
            ("`_version` UInt64, `_deleted` UInt8 TTL day", true),
        ] {
            let definition =
                format!("CREATE TABLE s.t ({columns}) ENGINE = {PLAIN} ORDER BY day TTL day");
            assert_eq!(
                Layout {
                    definition,
                    ..layout("Atomic", PLAIN)
                }
                .flaw()
                .is_some(),
                is_flaw,
                "{columns}"
            );
        }
    }

    #[test]
    fn rows_and_drops_reach_every_replica() {
        assert!(layout("Replicated", PLAIN).flaw().is_some());
        assert!(
            layout("Replicated", COPIED).flaw().is_none()
                && layout("Atomic", COPIED).flaw().is_none()
        );
        assert_eq!(
            layout("Replicated", "").engines.for_new_table(),
            "ReplicatedReplacingMergeTree"
        );
        assert!(
            layout("Replicated", "").engines.is_replicated()
                && !layout("", "").engines.is_replicated()
        );
        assert!(layout("Atomic", COPIED).engines.drops_one_replica());
        assert!(!layout("Replicated", COPIED).engines.drops_one_replica());
        assert!(!layout("Atomic", PLAIN).engines.drops_one_replica());
    }
}
