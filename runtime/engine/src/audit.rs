//! Asks the sink whether the job's tables still keep what they are given.

use std::collections::BTreeSet;

use tailrace_core::{
    fault::Result,
    sink::{Committer, Defect},
    table::TableName,
};

use crate::{
    lake::{self, Expectation},
    state::State,
};

/// No DDL may be running but that which is first in the queue.
pub async fn audit(
    committer: &mut dyn Committer,
    lake: Option<&lake::Publisher>,
    state: &State,
) -> Result<Vec<(TableName, Defect)>> {
    let targets = written_targets(state);
    let mut defects = match lake {
        Some(lake) => lake.audit(expectations(targets, state)).await?,
        None => committer.audit(&targets).await?,
    };
    let mut changing = BTreeSet::new();
    for (_, step) in state.tables.queue().heads() {
        if let Some(action) = step.work.action() {
            changing.extend(action.tables());
        }
    }
    // DDL may have dropped the table, or have yet to make it.
    defects.retain(|(name, defect)| *defect != Defect::Missing || !changing.contains(name));
    Ok(defects)
}

/// The sink's tables that the job has made ready, and still writes.
fn written_targets(state: &State) -> Vec<TableName> {
    let mut targets = BTreeSet::new();
    for table in state.tables.all().values() {
        if table.def().is_some() && state.sink.owned.contains_key(&table.target) {
            targets.insert(table.target.clone());
        }
    }
    targets.into_iter().collect()
}

/// A table whose commit is due is looked at as that is made.
fn expectations(targets: Vec<TableName>, state: &State) -> Vec<Expectation> {
    let (staging, mendable) = (&state.sink.staging, state.mendable_targets());
    let mut tables = staging.dropped.clone();
    tables.extend(targets);
    for commit in &staging.due {
        tables.remove(&commit.table);
    }
    let mut expected = Vec::new();
    for table in tables {
        expected.push(Expectation {
            mark: staging.marks.get(&table).cloned(),
            allows_edits: mendable.contains(&table),
            is_dropped: staging.dropped.contains(&table),
            table,
        });
    }
    expected
}
