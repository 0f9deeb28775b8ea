//! Applies one DDL to a store's table, by steps that can each be repeated.

use tailrace_core::{
    ddl::{Ddl, DdlAction, Reshape},
    fault::{Fault, Result},
    row::Value,
    sink::FencingToken,
    target::Target,
};
use tailrace_crds::spec::ExistingRows;

use crate::{
    store::{Session, Store},
    version::first_version,
};

/// Returns a note for each part that the table did not get.
pub async fn apply<S: Store>(
    store: &S,
    session: &mut dyn Session,
    token: &FencingToken,
    ddl: &Ddl,
) -> Result<Vec<String>> {
    let tables = ddl.action.tables();
    let Some(name) = tables.first() else {
        return Err(Fault::internal("a DDL has no table"));
    };
    let place = store.place(name)?;
    // The rows before the DDL have versions below the ceiling, and the rows of earlier epochs have
    // versions below the floor.
    let ceiling = first_version(ddl.era.next());
    let floor = first_version(token.era);

    session.fence_table(&place).await?;
    match &ddl.action {
        DdlAction::Prepare {
            target,
            rows: ExistingRows::Replace,
            reshape,
            ..
        } => {
            start_over(session, &place, target, reshape, ceiling).await?;
            session.adapt(&place, target, false).await?;
            session.set_floor(&place, floor).await?;
        }
        DdlAction::Prepare { target, rows, .. } => {
            let must_be_empty = *rows == ExistingRows::Fail && !target.shared;
            if must_be_empty && session.is_occupied(&place).await? {
                return Err(Fault::occupied(&target.name));
            }
            session.provide(&place, target).await?;
            session.adapt(&place, target, false).await?;
        }
        DdlAction::SetAside(aside) => {
            if aside.rows == ExistingRows::Fail && session.is_occupied(&place).await? {
                return Err(Fault::occupied(&aside.target.name));
            }
            session.set_aside(&place, aside, ceiling).await?;
        }
        // A store has no cascade groups, so there is one.
        DdlAction::Replace(asides) => {
            for aside in asides {
                let floor = first_version(aside.era.next());
                session.replace(&place, aside, floor).await?;
                session.set_floor(&place, floor).await?;
            }
        }
        DdlAction::Adapt {
            target,
            reshape,
            added,
            ..
        } => {
            let backfill = *reshape == Reshape::Widen { backfill: true };
            let is_backfilled = session.adapt(&place, target, backfill).await?;
            if backfill && !is_backfilled {
                return Ok(notes_on_missed_defaults(target, added));
            }
        }
        DdlAction::Mirror { target, change } => session.mirror(&place, target, change).await?,
        DdlAction::Truncate(_) => {
            session.empty(&place, ceiling).await?;
            session.set_floor(&place, floor).await?;
        }
        DdlAction::Drop(_) => {
            session.remove(&place, ceiling).await?;
            session.set_floor(&place, floor).await?;
        }
        DdlAction::Alter { .. } | DdlAction::Rename(_) | DdlAction::Index { .. } => {
            return Err(Fault::internal(
                "a store of keys was given DDL for SQL tables",
            ));
        }
    }
    Ok(Vec::new())
}

/// Leaves an empty table: a new one if the old is outgrown and may be rebuilt.
async fn start_over(
    session: &mut dyn Session,
    place: &str,
    target: &Target,
    reshape: &Reshape,
    ceiling: u64,
) -> Result<()> {
    if let Reshape::Rebuild { columns, .. } = reshape
        && session.is_outgrown(place, target, columns).await?
    {
        session.remove(place, ceiling).await?;
        return session.provide(place, target).await;
    }
    session.provide(place, target).await?;
    session.empty(place, ceiling).await
}

/// An absent cell reads as NULL, so a column with that default needs no note.
fn notes_on_missed_defaults(target: &Target, added: &[String]) -> Vec<String> {
    let mut notes = Vec::new();
    for name in added {
        let column = target.def.find(name).map(|at| &target.def.columns[at]);
        let default = column.and_then(|column| column.default_value());
        if default.is_none_or(|row| row.get(0) != Value::Null) {
            notes.push(format!(
                "rows that were written before lack the new column {name}; add a `recopy` operation"
            ));
        }
    }
    notes
}
