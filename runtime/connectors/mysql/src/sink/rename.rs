//! Renames tables, in a way that tells a second attempt whether the first one ran.
//!
//! A swap of look-alike tables leaves their fingerprint as it was, so a RENAME also renames a
//! witness table in the state schema, from `due` to `done`. With no ledger there is no witness, and
//! a swap that may have run is reported as in doubt.

use tailrace_core::{
    ddl::{Ddl, DdlOutcome},
    fault::Result,
    sink::FencingToken,
    table::TableName,
};
use tailrace_sql_sink::only_trades_names;
use xxhash_rust::xxh3::xxh3_64;

use super::session::Session;
use crate::sql;

const DUE: &str = "_due";
const DONE: &str = "_done";

pub fn has_witness(session: &Session, ddl: &Ddl) -> bool {
    session.token.has_ledger() && !ddl.unrecorded
}

pub async fn run(
    session: &mut Session,
    ddl: &Ddl,
    moves: &[(TableName, TableName)],
) -> Result<DdlOutcome> {
    let id = format!("{}\0{}", ddl.id.producer, ddl.id.sequence);
    let tag = format!("{:016x}", xxh3_64(id.as_bytes()));
    let mut steps = steps_by_way_of_asides(moves, &tag);
    if has_witness(session, ddl) {
        let witness = witness_prefix(&session.token) + &tag;
        let done = format!("{witness}{DONE}");
        if session.state_tables().await?.contains(&done) {
            return Ok(DdlOutcome::Applied(Vec::new()));
        }
        let due = session.site.state_table(&format!("{witness}{DUE}"));
        let done = session.site.state_table(&done);
        let create = format!("CREATE TABLE IF NOT EXISTS {due} (id INT PRIMARY KEY) ENGINE=InnoDB");
        session.run(&create).await?;
        steps.push(format!("{due} TO {done}"));
    } else if ddl.repeated && only_trades_names(moves) {
        return Ok(DdlOutcome::InDoubt);
    }
    for (_, to) in moves {
        session.create_schema(&to.schema).await?;
    }
    let statement = format!("RENAME TABLE {}", steps.join(", "));
    session.run(&statement).await?;
    Ok(DdlOutcome::Applied(Vec::new()))
}

/// The names may form cycles, so every table first moves aside, and only then to its new name.
fn steps_by_way_of_asides(moves: &[(TableName, TableName)], tag: &str) -> Vec<String> {
    let mut steps = Vec::new();
    let mut second_steps = Vec::new();
    for (at, (from, to)) in moves.iter().enumerate() {
        let aside = TableName::new(&from.schema, &format!("tailrace_{tag}_{at}"));
        let aside = sql::table(&aside);
        steps.push(format!("{} TO {aside}", sql::table(from)));
        second_steps.push(format!("{aside} TO {}", sql::table(to)));
    }
    steps.extend(second_steps);
    steps
}

fn witness_prefix(token: &FencingToken) -> String {
    format!("swap_{}_", token.lineage)
}

pub async fn drop_done_witnesses(session: &mut Session) -> Result<()> {
    drop_witnesses(session, DONE).await
}

pub async fn drop_all_witnesses(session: &mut Session) -> Result<()> {
    drop_witnesses(session, "").await
}

async fn drop_witnesses(session: &mut Session, suffix: &str) -> Result<()> {
    let prefix = witness_prefix(&session.token);
    let tables = session.state_tables().await?;
    for table in tables {
        if table.starts_with(&prefix) && table.ends_with(suffix) {
            let statement = format!("DROP TABLE IF EXISTS {}", session.site.state_table(&table));
            session.run(&statement).await?;
        }
    }
    Ok(())
}
