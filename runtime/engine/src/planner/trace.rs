//! Chooses what will show, after a crash, whether an ALTER has run in the sink.
//!
//! An ALTER is atomic, so one of its effects shows all of them. If none can be seen in the table's
//! columns, it is taken as done only if no row would differ for that.

use tailrace_core::{
    ddl::{DdlAction, Trace},
    schema_change::AlterEffects,
    statement::{Piece, Statement},
    table::{ForeignKey, TableDef},
};

use super::mirroring::keeps_values;

pub fn of(before: &TableDef, action: &DdlAction, effects: &AlterEffects) -> Trace {
    match action {
        DdlAction::Alter { target, statement } => in_names(before, &target.def)
            .unwrap_or_else(|| in_definitions(before, &target.def, statement, effects)),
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
fn in_definitions(
    before: &TableDef,
    after: &TableDef,
    statement: &Statement,
    effects: &AlterEffects,
) -> Trace {
    let mut redefined = Vec::new();
    let mut changes_values = !effects.added_columns.is_empty()
        || !effects.renamed_columns.is_empty()
        || !effects.coerced_columns.is_empty();
    for old in &before.columns {
        let Some(at) = after.find(&old.name) else {
            continue;
        };
        let new = &after.columns[at];
        if !old.takes_the_same_values(new) {
            redefined.push(old.clone());
        }
        changes_values |= !keeps_values(old, new);
    }
    // These decide which rows this statement removes, or a later one.
    let changes_partitions = statement
        .pieces
        .iter()
        .any(|piece| matches!(piece, Piece::Partitioning(_)));
    let changes_cascades = cascades(before).ne(cascades(after));

    if !redefined.is_empty() {
        Trace::Redefined(redefined)
    } else if changes_values || changes_partitions || changes_cascades {
        Trace::Nothing
    } else {
        Trace::AllColumns
    }
}

fn cascades(def: &TableDef) -> impl Iterator<Item = &ForeignKey> {
    def.foreign_keys.iter().filter(|key| key.cascades())
}
