//! What a test asks of a server of any kind. A new connector implements it, and so joins the
//! conformance suite.

use std::{any::Any, collections::BTreeMap};

use anyhow::{Result, ensure};
use serde_json::Value;

/// Each table's column names, and its rows in the order of their text.
pub type Tables = BTreeMap<String, (Vec<String>, Vec<Vec<String>>)>;

pub trait Database: Send + Sync {
    /// The spec's field for it.
    fn kind(&self) -> &'static str;

    fn endpoint(&self) -> Value;

    /// Runs statements as an application does, with `schema` as the default.
    fn within(&self, schema: &str, sql: &str) -> Result<()>;

    fn create_schema(&self, schema: &str) -> Result<()>;

    /// NULL is `\N`.
    fn rows(&self, sql: &str) -> Result<Vec<Vec<String>>>;

    /// Runs a statement in a transaction, which keeps its locks until the value is dropped.
    fn hold(&self, sql: &str) -> Result<Box<dyn Any>>;

    /// The statement that gives a column another type.
    fn retype(&self, table: &str, column: &str, to: &str) -> String;

    /// From now on, notes in a table `written` the `id` of each row of `table` that anyone writes.
    fn audit(&self, schema: &str, table: &str) -> Result<()>;

    /// How many transactions are prepared.
    fn prepared(&self) -> Result<usize>;

    /// Two kinds of server print the same only for some types.
    fn tables(&self, schema: &str) -> Result<Tables> {
        let mut tables = Tables::new();
        let query = format!(
            "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = \
             '{schema}' ORDER BY 1, 2"
        );
        for row in self.rows(&query)? {
            tables
                .entry(row[0].clone())
                .or_default()
                .0
                .push(row[1].clone());
        }
        for (table, (columns, rows)) in &mut tables {
            columns.sort();
            *rows = self.rows(&format!(
                "SELECT {} FROM {schema}.{table}",
                columns.join(", ")
            ))?;
            rows.sort();
        }
        Ok(tables)
    }
}

pub fn ensure_same_rows(what: &str, wanted: &[Vec<String>], found: &[Vec<String>]) -> Result<()> {
    let cells = || {
        wanted
            .iter()
            .zip(found)
            .flat_map(|(ours, theirs)| ours.iter().zip(theirs).enumerate())
    };
    let first = cells().find(|(_, (ours, theirs))| ours != theirs);
    let first = first
        .map(|(at, (ours, theirs))| format!("; column {at} is {theirs:.200}, not {ours:.200}"));
    ensure!(
        wanted == found,
        "{what}: {} rows are wanted and {} found{}",
        wanted.len(),
        found.len(),
        first.unwrap_or_default()
    );
    Ok(())
}

pub fn ensure_same(wanted: &Tables, found: &Tables) -> Result<()> {
    ensure!(
        wanted.keys().eq(found.keys()),
        "the source has the tables {:?}, the sink {:?}",
        wanted.keys(),
        found.keys()
    );
    for ((name, ours), theirs) in wanted.iter().zip(found.values()) {
        ensure!(
            ours.0 == theirs.0,
            "{name} has the columns {:?} in the source, {:?} in the sink",
            ours.0,
            theirs.0
        );
        ensure_same_rows(name, &ours.1, &theirs.1)?;
    }
    Ok(())
}
