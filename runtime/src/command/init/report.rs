//! What `init` shows of a check: the tables, what needs attention, and the SQL to run.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fmt::Display,
    io::{self, Write},
};

use indicatif::{HumanBytes, HumanCount};
use tailrace_core::{fault::Side, finding::Finding};
use tailrace_crds::message::{line, printable};
use tailrace_engine::check::{Checked, Listed};
use tailrace_import::urls::{Draft, Endpoint, Product};

use crate::command::{output::print, table::align};

const MOST_TABLES: usize = 40;
const MOST_FINDINGS: usize = 20;
/// Of one precondition, which may fail for every table.
const MOST_ALIKE: usize = 3;
const MOST_LINE_BYTES: usize = 200;

/// On standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "note: {}", printable(&text.to_string()));
}

/// Such as "the source db:5432, database shop". It is one line.
pub fn place(endpoint: &Endpoint) -> String {
    let mut place = format!("the {} {}", endpoint.side, endpoint.addresses().join(","));
    if let (Product::Postgres, Some(database)) = (endpoint.product, &endpoint.database) {
        place += &format!(", database {database}");
    }
    line(&place, MOST_LINE_BYTES)
}

pub fn show(checked: &Checked, draft: &Draft) {
    if !checked.tables.is_empty() {
        print(format_args!("\n{}", tables(&checked.tables)));
    }
    print(format_args!("\n{}", findings(&checked.findings)));
    for (side, endpoint) in [(Side::Source, &draft.source), (Side::Sink, &draft.sink)] {
        let statements = checked.statements(side);
        if !statements.is_empty() {
            print(format_args!(
                "\n-- As an administrator of {}:",
                place(endpoint)
            ));
        }
        // A part of them would be of no use, so there is no limit.
        for statement in statements {
            print(printable(&format!("{statement};")));
        }
    }
}

/// Of many, it shows first those with something special, and then the largest.
fn tables(all: &[Listed]) -> String {
    let mut shown: Vec<&Listed> = all.iter().collect();
    shown.sort_by_key(|table| (table.traits.is_empty(), Reverse(table.bytes)));
    let hidden = shown.split_off(shown.len().min(MOST_TABLES));
    shown.sort_by(|a, b| a.source.cmp(&b.source));

    let mut rows = vec![["TABLE", "ROWS", "SIZE", "TARGET", "NOTES"].map(String::from)];
    for table in shown {
        rows.push([
            table.source.to_string(),
            table
                .rows
                .map_or_else(|| "?".into(), |rows| HumanCount(rows).to_string()),
            table
                .bytes
                .map_or_else(|| "?".into(), |bytes| HumanBytes(bytes).to_string()),
            table.target.to_string(),
            line(&table.traits.join("; "), MOST_LINE_BYTES),
        ]);
    }
    let mut text = align(&rows);
    if !hidden.is_empty() {
        let noted = hidden
            .iter()
            .filter(|table| !table.traits.is_empty())
            .count();
        text += &format!(
            "\nand {} more, {noted} of them with notes; `tailrace check` lists all",
            hidden.len()
        );
    }
    text += &format!("\n{} table(s)", all.len());
    if all.iter().any(|table| table.bytes.is_some()) {
        let rows = HumanCount(all.iter().filter_map(|table| table.rows).sum());
        let bytes = HumanBytes(all.iter().filter_map(|table| table.bytes).sum());
        text += &format!(", with {rows} row(s) in {bytes} by the source's estimate");
    }
    text
}

/// The failures, then the warnings, then a count.
fn findings(all: &[Finding]) -> String {
    let mut notable = Vec::new();
    for finding in all {
        if let Err(fault) = &finding.outcome {
            notable.push(("FAIL", finding.what.as_str(), fault.message.as_str()));
        }
    }
    let passed = all.len() - notable.len();
    for finding in all {
        if let Some(advice) = &finding.advice {
            notable.push(("warn", finding.what.as_str(), advice.as_str()));
        }
    }
    let mut lines = Vec::new();
    let mut counts = BTreeMap::<&str, usize>::new();
    for &(verdict, what, detail) in &notable {
        let count = counts.entry(what).or_default();
        *count += 1;
        if *count <= MOST_ALIKE && lines.len() < MOST_FINDINGS {
            lines.push(printable(&format!("{verdict}  {what}\n      {detail}")));
        }
    }
    let hidden = notable.len() - lines.len();
    if hidden > 0 {
        lines.push(format!("and {hidden} more; `tailrace check` lists all"));
    }
    lines.push(format!("{passed} of {} checks pass", all.len()));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use tailrace_core::{fault::Fault, table::TableName};

    use super::*;

    #[test]
    fn of_thousands_of_tables_the_special_and_the_largest_are_shown() {
        let table = |number: u64| Listed {
            source: TableName::new("shop", &format!("t{number:04}")),
            target: TableName::new("copy", "t"),
            rows: Some(2),
            bytes: Some(number),
            traits: Vec::new(),
            is_described: true,
        };
        let mut all: Vec<_> = (0..5000).map(table).collect();
        all[7].traits.push("no key".into());
        let text = tables(&all);
        assert_eq!(text.lines().count(), MOST_TABLES + 3);
        for words in [
            "shop.t0007",
            "shop.t4999",
            "and 4960 more, 0 of",
            "10,000 row(s)",
        ] {
            assert!(text.contains(words), "{text}");
        }
    }

    #[test]
    fn a_failure_of_every_table_hides_no_other() {
        let faults = (0..5000).map(Fault::occupied).collect();
        let mut all = Finding::each("new targets are empty", faults);
        all.push(Finding::new(
            "the sink takes writes",
            Err(Fault::lost_commit()),
        ));
        let text = findings(&all);
        assert!(text.contains("FAIL  the sink takes writes"), "{text}");
        assert!(text.contains("and 4997 more"), "{text}");
    }
}
