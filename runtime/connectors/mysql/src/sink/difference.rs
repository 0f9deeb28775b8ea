//! The statements that give a table the rows of its aside, and touch none that it has already.
//!
//! In every statement the table is `t` and the aside is `a`.

use std::collections::BTreeSet;

use tailrace_core::{
    table::{Column, DataType, Index, TableDef, TableName},
    target::Target,
};
use tailrace_crds::spec::ExistingRows;

use super::{
    capacity::holds,
    shape::{self, twin_of},
};
use crate::sql;

/// A table as the sink has it now, and its aside.
pub struct Difference<'a> {
    target: &'a Target,
    sink: &'a TableDef,
    /// Each of the target's columns that is written, with the sink's.
    pairs: Vec<(&'a Column, &'a Column)>,
    table: String,
    aside: String,
}

fn is_alike(column: &Column, twin: &Column) -> bool {
    (&column.type_sql, &column.collation) == (&twin.type_sql, &twin.collation)
}

/// The server copies labels by their text. That loses a SET's empty label, and the second of two equal
/// ones. But a number cannot give an ENUM's error value.
fn new_value(column: &Column, twin: &Column) -> String {
    let value = format!("a.{}", sql::name(&column.name));
    let goes_by_number = match &column.data_type {
        DataType::Set(_) => true,
        DataType::Enum(labels) => {
            let distinct: BTreeSet<_> = labels.iter().map(|label| label.to_lowercase()).collect();
            distinct.len() < labels.len()
        }
        _ => false,
    };
    if goes_by_number && is_alike(column, twin) {
        format!("CAST({value} AS UNSIGNED)")
    } else {
        value
    }
}

/// That a column has the same value on both sides, to the bit.
fn sameness(column: &Column, twin: &Column) -> String {
    let name = sql::name(&column.name);
    let both = |spell: &dyn Fn(&str) -> String| {
        format!(
            "{} <=> {}",
            spell(&format!("t.{name}")),
            spell(&format!("a.{name}"))
        )
    };
    let as_bytes = both(&|value| format!("CAST({value} AS BINARY)"));
    let as_values = both(&str::to_owned);
    let is_alike = is_alike(column, twin);
    match column.data_type {
        // A FLOAT prints few digits, and JSON hides some types.
        DataType::Float | DataType::Json if is_alike => format!("{as_values} AND {as_bytes}"),
        DataType::Enum(_) | DataType::Set(_) if is_alike => {
            both(&|value| format!("CAST({value} AS UNSIGNED)"))
        }
        _ if is_alike || column.is_binary() || twin.is_binary() => as_bytes,
        _ if column.collation.is_some() || twin.collation.is_some() => {
            both(&|value| format!("CAST(CONVERT({value} USING utf8mb4) AS BINARY)"))
        }
        _ => as_values,
    }
}

impl<'a> Difference<'a> {
    pub fn new(target: &'a Target, sink: &'a TableDef, aside: &TableName) -> Self {
        let mut pairs = Vec::new();
        for column in &target.def.columns {
            if let Some(twin) = twin_of(column, sink).filter(|twin| twin.generated_sql.is_none()) {
                pairs.push((column, twin));
            }
        }
        Self {
            target,
            sink,
            pairs,
            table: sql::table(&target.name),
            aside: sql::table(aside),
        }
    }

    /// `spell` takes each column's name and its value in the aside.
    fn list(&self, spell: impl Fn(String, String) -> String) -> String {
        let mut items = Vec::new();
        for (column, twin) in &self.pairs {
            items.push(spell(sql::name(&column.name), new_value(column, twin)));
        }
        items.join(", ")
    }

    /// `None` unless the index is on whole columns that both sides have.
    fn agree_in(&self, index: &Index) -> Option<String> {
        let mut equalities = Vec::new();
        for part in &index.parts {
            let name = part.column.as_ref().filter(|_| part.prefix.is_none())?;
            self.target.def.find(name)?;
            equalities.push(format!("t.{0} = a.{0}", sql::name(name)));
        }
        Some(equalities.join(" AND "))
    }

    /// `None` if the table has no index on the target's key, and so no row that is sure to be a new one.
    fn same_key(&self) -> Option<String> {
        let key = self.target.def.key_index()?;
        shape::find_unique(self.sink, key)?;
        let names = self
            .target
            .key
            .iter()
            .map(|&at| sql::name(&self.target.def.columns[at].name));
        Some(Vec::from_iter(names.map(|name| format!("t.{name} = a.{name}"))).join(" AND "))
    }

    /// A row goes before another takes its unique value.
    pub fn statements(&self, rows: ExistingRows) -> Vec<String> {
        let Self { table, aside, .. } = self;
        let insert = format!(
            "INSERT INTO {table} ({}) SELECT {} FROM {aside} a",
            self.list(|name, _| name),
            self.list(|_, value| value)
        );
        let Some(same_key) = self.same_key() else {
            return vec![format!("DELETE FROM {table}"), insert];
        };
        let first = sql::name(&self.target.def.columns[self.target.key[0]].name);
        // A DELETE by an alias needs a default schema, which that of the table is.
        let mut statements = vec![format!("USE {}", sql::name(&self.target.name.schema))];
        if rows == ExistingRows::Replace {
            statements.push(format!(
                "DELETE t FROM {table} t LEFT JOIN {aside} a ON {same_key} WHERE a.{first} IS NULL"
            ));
        }
        let mut has_opaque_keys = false;
        for index in self
            .target
            .def
            .indexes
            .iter()
            .filter(|index| index.is_unique())
        {
            let is_enforced = shape::find_unique(self.sink, index).is_some();
            match self.agree_in(index) {
                _ if Some(index) == self.target.def.key_index() || !is_enforced => {}
                Some(same_value) => statements.push(format!(
                    "DELETE t FROM {table} t JOIN {aside} a ON {same_value} WHERE NOT ({same_key})"
                )),
                None => has_opaque_keys = true,
            }
        }
        let same = Vec::from_iter(
            self.pairs
                .iter()
                .map(|(column, twin)| sameness(column, twin)),
        );
        let joined = format!("{table} t JOIN {aside} a ON {same_key}");
        let differs = format!("NOT ({})", same.join(" AND "));
        // A row that is deleted and inserted again would lose the values of its owner's columns.
        let is_owners = |column: &Column| self.target.def.find(&column.name).is_none();
        if has_opaque_keys && !self.sink.columns.iter().any(is_owners) {
            statements.push(format!("DELETE t FROM {joined} WHERE {differs}"));
        } else {
            let updates = self.list(|name, value| format!("t.{name} = {value}"));
            statements.push(format!("UPDATE {joined} SET {updates} WHERE {differs}"));
        }
        statements.push(format!(
            "{insert} LEFT JOIN {table} t ON {same_key} WHERE t.{first} IS NULL"
        ));
        statements
    }

    /// For each column that is narrower in the sink: a query that finds a row if it has changed a value.
    pub fn probes(&self) -> Vec<(&'a Column, String)> {
        let Some(same_key) = self.same_key() else {
            return Vec::new();
        };
        let Self { table, aside, .. } = self;
        let mut probes = Vec::new();
        for &(column, twin) in self
            .pairs
            .iter()
            .filter(|(column, twin)| !holds(twin, column))
        {
            let same = sameness(column, twin);
            let probe = format!(
                "SELECT 1 FROM {table} t JOIN {aside} a ON {same_key} WHERE NOT ({same}) LIMIT 1"
            );
            probes.push((twin, probe));
        }
        probes
    }
}
