//! Merges the changes to a table with no key, which would each cost a scan of it.
//!
//! Such a table is a bag of rows, so an update is a row added and a row removed, and all the rows
//! may be added before any is removed. The exception is a row that may have been missing when it
//! was removed: its removal must not take one that was added later.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use tailrace_core::{change::Change, row::Row, table::TableName, target::Target};

/// Fewer updates and deletes are quicker one by one, as each scan stops at its row.
const FEWEST_FOR_A_PASS: usize = 4;

/// What is to be done to the table, next.
#[derive(Debug, PartialEq)]
pub enum Step {
    InOrder(Vec<Change>),
    /// The rows are added first.
    Exchange {
        added: Vec<Row>,
        removed: Vec<Row>,
        may_be_missing: bool,
    },
}

/// Gives each table's changes in their order, in runs that have one target.
pub fn by_table(changes: Vec<(Arc<Target>, Change)>) -> Vec<(Arc<Target>, Vec<Change>)> {
    let mut runs: Vec<(Arc<Target>, Vec<Change>)> = Vec::new();
    let mut last_run: HashMap<TableName, usize> = HashMap::new();
    for (target, change) in changes {
        match last_run.get(&target.source) {
            Some(&at) if runs[at].0.id == target.id => runs[at].1.push(change),
            _ => {
                last_run.insert(target.source.clone(), runs.len());
                runs.push((target, vec![change]));
            }
        }
    }
    runs
}

/// `can_merge` is asked of each change that has whole images.
pub fn plan(changes: Vec<Change>, can_merge: impl Fn(&Change) -> bool) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut run = Vec::new();
    let mut maybe_missed: HashSet<Row> = HashSet::new();
    for change in changes {
        if change.partial || change.is_truncation() || !can_merge(&change) {
            close(&mut run, &mut steps);
            steps.push(Step::InOrder(vec![change]));
            continue;
        }
        let after = change.after.as_ref();
        if after.is_some_and(|row| maybe_missed.contains(row)) {
            close(&mut run, &mut steps);
            maybe_missed.clear();
        }
        if change.may_exist {
            maybe_missed.extend(change.before.clone());
        }
        run.push(change);
    }
    close(&mut run, &mut steps);
    steps
}

fn close(run: &mut Vec<Change>, steps: &mut Vec<Step>) {
    let changes = std::mem::take(run);
    let removals = changes.iter().filter(|change| change.before.is_some());
    if removals.count() >= FEWEST_FOR_A_PASS {
        steps.push(exchange(changes));
    } else if !changes.is_empty() {
        steps.push(Step::InOrder(changes));
    }
}

/// A row that comes and goes is neither added nor removed.
fn exchange(changes: Vec<Change>) -> Step {
    let may_be_missing = changes.iter().any(|change| change.may_exist);
    let mut added: Vec<Option<Row>> = Vec::new();
    let mut places: HashMap<Row, Vec<usize>> = HashMap::new();
    let mut removed = Vec::new();
    for change in changes {
        if let Some(before) = change.before {
            match places.get_mut(&before).and_then(Vec::pop) {
                Some(at) => added[at] = None,
                None => removed.push(before),
            }
        }
        if let Some(after) = change.after {
            places.entry(after.clone()).or_default().push(added.len());
            added.push(Some(after));
        }
    }
    Step::Exchange {
        added: added.into_iter().flatten().collect(),
        removed,
        may_be_missing,
    }
}

#[cfg(test)]
mod tests {
    use tailrace_core::row::Value;

    use super::*;

    fn row(number: i128) -> Row {
        Row::from_iter([Value::Int(number)])
    }

    fn update(before: i128, after: i128) -> Change {
        Change::new(Some(row(before)), Some(row(after)))
    }

    #[test]
    fn a_row_that_keeps_changing_is_removed_once_and_added_once() {
        let mut changes: Vec<_> = (0..100).map(|number| update(number, number + 1)).collect();
        changes.push(Change::new(Some(row(0)), None));
        let exchange = Step::Exchange {
            added: vec![row(100)],
            removed: vec![row(0), row(0)],
            may_be_missing: false,
        };
        assert_eq!(plan(changes, |_| true), [exchange]);
    }

    #[test]
    fn a_row_that_may_be_missing_is_removed_before_its_like_is_added() {
        let repeated = |change| Change {
            may_exist: true,
            ..change
        };
        let deletes = (0..4).map(|number| repeated(Change::new(Some(row(number)), None)));
        let insert = repeated(Change::new(None, Some(row(2))));
        let exchange = Step::Exchange {
            added: Vec::new(),
            removed: (0..4).map(row).collect(),
            may_be_missing: true,
        };
        assert_eq!(
            plan(deletes.chain([insert.clone()]).collect(), |_| true),
            [exchange, Step::InOrder(vec![insert])]
        );
    }
}
