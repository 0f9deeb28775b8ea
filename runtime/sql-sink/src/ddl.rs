//! Applies DDL so that a second attempt does no harm.
//!
//! No row follows DDL until a checkpoint records it as done, so most can simply be run again. An
//! ALTER and a RENAME cannot. But they are atomic, and the checkpoint that let them start holds a
//! fingerprint of their tables. If that has not changed, they either did not run or changed no
//! definition, and such an ALTER is safe to repeat. Where a fingerprint cannot show a swap of
//! look-alike tables, the connector has the RENAME also rename a witness table.
//!
//! If it has changed, they ran, or else a person changed a table while the job was down. So an
//! ALTER must also have left its [`Trace`], and a RENAME its tables under their new names.
//! Where that cannot be told, the tables are snapshotted again.

use std::collections::HashMap;

use tailrace_core::{
    ddl::{Ddl, DdlAction, DdlOutcome, Trace},
    fault::Result,
    table::{Column, TableDef, TableName},
    target::Target,
};

use crate::session::Session;

/// What the sink's tables show of the earlier attempts.
enum Evidence {
    Ran,
    DidNotRun,
    Unclear,
}

/// Does what [`Sink::apply_ddl`](tailrace_core::sink::Sink::apply_ddl) promises.
pub async fn apply_ddl(session: &mut impl Session, ddl: &Ddl) -> Result<DdlOutcome> {
    if session.leaves_witness(ddl) {
        // An error may come before the witness is read, so it is no refusal.
        return session.run_ddl(ddl).await;
    }
    let mut outcome = match evidence(session, ddl).await? {
        Evidence::Ran => DdlOutcome::Applied(Vec::new()),
        Evidence::Unclear => return Ok(DdlOutcome::InDoubt),
        Evidence::DidNotRun => match session.run_ddl(ddl).await {
            Ok(outcome) => outcome,
            Err(fault) if fault.ends_epoch() => return Err(fault),
            Err(fault) => return Ok(DdlOutcome::Refused(fault)),
        },
    };
    session.finish_ddl(ddl, &mut outcome).await?;
    Ok(outcome)
}

async fn evidence(session: &mut impl Session, ddl: &Ddl) -> Result<Evidence> {
    let Some(before) = ddl.fingerprint else {
        return Ok(Evidence::DidNotRun);
    };
    let tables = ddl.action.tables();
    if !ddl.repeated || session.fingerprint(&tables).await? == before {
        return Ok(Evidence::DidNotRun);
    }
    match &ddl.action {
        DdlAction::Alter { target, .. } | DdlAction::Mirror { target, .. } => {
            evidence_of_alter(session, target, &ddl.trace).await
        }
        DdlAction::Rename(moves) if only_trades_names(moves) => {
            evidence_of_swap(session, moves, &tables, before).await
        }
        DdlAction::Rename(moves) => evidence_of_names(session, moves).await,
        _ => Ok(Evidence::Ran),
    }
}

async fn evidence_of_alter(
    session: &mut impl Session,
    target: &Target,
    trace: &Trace,
) -> Result<Evidence> {
    let columns = target.def.columns.iter();
    let names: Vec<_> = columns.map(|column| column.name.as_str()).collect();
    if !session.has_columns(target, &names).await? {
        return Ok(Evidence::DidNotRun);
    }
    match trace {
        Trace::Dropped(name) if session.has_columns(target, &[name]).await? => {
            Ok(Evidence::DidNotRun)
        }
        Trace::AllColumns | Trace::Dropped(_) => Ok(Evidence::Ran),
        Trace::Redefined(before) => match session.sink_definition(target).await? {
            Some(sink) => Ok(evidence_of_columns(&sink, before, &target.def)),
            None => Ok(Evidence::Unclear),
        },
        Trace::Nothing => Ok(Evidence::Unclear),
    }
}

/// One column that is as it was shows that the ALTER did not run. One that is as it should be may
/// have been so before.
fn evidence_of_columns(sink: &TableDef, before: &[Column], after: &TableDef) -> Evidence {
    let mut evidence = Evidence::Ran;
    for old in before {
        let (Some(in_sink), Some(in_after)) = (sink.find(&old.name), after.find(&old.name)) else {
            return Evidence::Unclear;
        };
        let found = &sink.columns[in_sink];
        if found.takes_the_same_values(old) {
            return Evidence::DidNotRun;
        }
        if !found.takes_the_same_values(&after.columns[in_after]) {
            evidence = Evidence::Unclear;
        }
    }
    evidence
}

/// Whether a RENAME is a swap, which frees no name and takes no new one.
pub fn only_trades_names(moves: &[(TableName, TableName)]) -> bool {
    moves
        .iter()
        .all(|(_, to)| moves.iter().any(|(from, _)| from == to))
}

/// A swap ran if the tables, looked up under their new names, have the fingerprint that they had.
async fn evidence_of_swap(
    session: &mut impl Session,
    moves: &[(TableName, TableName)],
    tables: &[TableName],
    before: u64,
) -> Result<Evidence> {
    let new_name: HashMap<_, _> = moves.iter().cloned().collect();
    let moved: Vec<_> = tables.iter().map(|name| new_name[name].clone()).collect();
    if session.fingerprint(&moved).await? == before {
        Ok(Evidence::Ran)
    } else {
        Ok(Evidence::Unclear)
    }
}

/// Any other RENAME frees some names and takes others, and all of them must tell the same story.
async fn evidence_of_names(
    session: &mut impl Session,
    moves: &[(TableName, TableName)],
) -> Result<Evidence> {
    let mut is_as_before = true;
    let mut is_as_after = true;
    for name in moves.iter().flat_map(|(from, to)| [from, to]) {
        let existed_before = moves.iter().any(|(from, _)| from == name);
        let exists_after = moves.iter().any(|(_, to)| to == name);
        let exists = session.has_table(name).await?;
        is_as_before &= exists == existed_before;
        is_as_after &= exists == exists_after;
    }
    if is_as_after {
        Ok(Evidence::Ran)
    } else if is_as_before {
        Ok(Evidence::DidNotRun)
    } else {
        Ok(Evidence::Unclear)
    }
}
