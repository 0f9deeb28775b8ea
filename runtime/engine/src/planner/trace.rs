//! Chooses what will show, after a crash, whether an ALTER has run in the sink.
//!
//! An ALTER is atomic, so one of its effects shows all of them. If none can be seen in the table's
//! columns, it is taken as done only if no row would differ for that.

use std::sync::Arc;

use tailrace_core::{
    ddl::{DdlAction, Trace},
    schema_change::AlterEffects,
    table::TableDef,
};

use super::mirroring::keeps_values;

pub fn of(before: &TableDef, action: &DdlAction, effects: &AlterEffects) -> Trace {
    match action {
        DdlAction::Alter { target, .. } => in_names(before, &target.def)
            .unwrap_or_else(|| in_definitions(before, &target.def, effects)),
        DdlAction::Mirror { target, change } => match in_names(before, &target.def) {
            Some(trace) => trace,
            // A mirrored change keeps the values of every column that stays.
            None if change.renamed.is_empty() && change.dropped.is_empty() => Trace::AllColumns,
            None => Trace::Nothing,
        },
        _ => Trace::default(),
    }
}

fn in_names(before: &TableDef, after: &TableDef) -> Option<Trace> {
    for column in &after.columns {
        if before.find(&column.name).is_none() {
            return Some(Trace::AllColumns);
        }
    }
    for column in &before.columns {
        if after.find(&column.name).is_none() {
            return Some(Trace::Dropped(column.name.clone()));
        }
    }
    None
}

/// For a table whose columns have the names that they had.
fn in_definitions(before: &TableDef, after: &TableDef, effects: &AlterEffects) -> Trace {
    let mut may_change_rows = effects.removes_rows
        || !effects.added_columns.is_empty()
        || !effects.renamed_columns.is_empty();
    for old in &before.columns {
        let Some(at) = after.find(&old.name) else {
            continue;
        };
        let new = &after.columns[at];
        if !old.takes_the_same_values(new) {
            return Trace::Redefined(Arc::new(old.clone()));
        }
        may_change_rows |= !keeps_values(old, new);
    }
    if may_change_rows {
        Trace::Nothing
    } else {
        Trace::AllColumns
    }
}
