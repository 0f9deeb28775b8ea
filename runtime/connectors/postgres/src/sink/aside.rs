//! A new snapshot of a table that has readers: loaded beside it, and then applied as a difference.
//!
//! The table is never renamed or made anew, so it keeps all that its owner gave it. Its new
//! definition and its new rows commit together.

use std::sync::Arc;

use tailrace_core::{
    ddl::{Aside, DdlOutcome, Reshape},
    fault::{Fault, Result},
    statement::Statement,
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::ExistingRows;
use tailrace_postgres_types::DIALECT;

use super::{
    dependents, difference, fidelity, prepare,
    rebuild::{self, Rebuild},
    reshape, shape, tables,
};
use crate::{
    catalog::{self, Relation},
    connection::Connection,
    sql,
};

/// It has none of the table's policies, so nobody else may read it.
pub async fn create(connection: &Connection, aside: &Aside) -> Result<()> {
    let mut own = aside.own_target();
    if let Some(sink) = catalog::find(connection, &aside.target.name).await? {
        fidelity::require_logged(connection, &sink.name).await?;
        if aside.rows == ExistingRows::Fail && tables::has_rows(connection, &sink).await? {
            return Err(Fault::occupied(&sink.name));
        }
        if !rebuild::takes_any_type(connection, &sink, &aside.target, &aside.reshape).await? {
            take_owners_types(&mut own, &sink);
        }
    }
    remove(connection, &aside.name).await?;
    prepare::create_table(connection, &own, &Statement::default()).await?;
    take_owners_checks(connection, aside).await?;
    dependents::revoke_all(connection, &sql::table(&aside.name)).await
}

/// A row that they forbid is then rejected on its own, and can be skipped. One about a column that the
/// aside lacks, or has as another type, is left to the table.
async fn take_owners_checks(connection: &Connection, aside: &Aside) -> Result<()> {
    let query = "SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', $2::text, conname, \
pg_get_constraintdef(oid)) FROM pg_constraint \
WHERE conrelid = to_regclass($1) AND contype = 'c' AND NOT EXISTS ( \
SELECT attname, atttypid FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey) \
EXCEPT SELECT attname, atttypid FROM pg_attribute WHERE attrelid = to_regclass($2))";
    let (table, own) = (sql::table(&aside.target.name), sql::table(&aside.name));
    let statements: Vec<String> = connection.list(query, &[&table, &own]).await?;
    connection.run_all(&statements).await
}

/// Values then take the same way into those types as the stream's do.
fn take_owners_types(own: &mut Target, sink: &Relation) {
    let wanted = own.def.clone();
    for column in &mut Arc::make_mut(&mut own.def).columns {
        if let Some(twin) = shape::twin(&wanted, sink, &column.name)
            && rebuild::suits(twin, column)
        {
            column.type_sql.clone_from(&twin.sql);
            column.dialect = DIALECT.into();
        }
    }
}

pub async fn remove(connection: &Connection, name: &TableName) -> Result<()> {
    if catalog::find(connection, name).await?.is_none() {
        return Ok(());
    }
    connection
        .run(&format!("DROP TABLE {}", sql::table(name)))
        .await
}

pub async fn replace(connection: &Connection, asides: &[Aside]) -> Result<DdlOutcome> {
    let mut loaded = Vec::new();
    for aside in asides {
        match catalog::find(connection, &aside.name).await? {
            Some(relation) => loaded.push(relation),
            None => return Ok(DdlOutcome::InDoubt),
        }
    }
    let mut notes = Vec::new();
    for (aside, loaded) in asides.iter().zip(&loaded) {
        connection
            .run(&format!("ANALYZE {}", sql::table(&aside.name)))
            .await?;
        notes.extend(replace_one(connection, aside, loaded).await?);
    }
    Ok(DdlOutcome::Applied(notes))
}

async fn replace_one(
    connection: &Connection,
    aside: &Aside,
    loaded: &Relation,
) -> Result<Vec<String>> {
    let Aside {
        target,
        create,
        reshape,
        ..
    } = aside;
    if catalog::find(connection, &target.name).await?.is_none() {
        prepare::create_table(connection, target, create).await?;
    }
    let sink = tables::relation_for(connection, target).await?;
    prepare::stop_generating(connection, target, create, &sink, reshape).await?;
    if !matches!(reshape, Reshape::Rebuild { .. }) {
        let notes = reshape::adapt(connection, target, reshape).await?;
        difference::apply(connection, target, loaded, aside.rows).await?;
        return Ok(if target.keeps_shape {
            notes
        } else {
            Vec::new()
        });
    }
    let rebuild = Rebuild::open(connection, target, reshape).await?;
    difference::apply(connection, target, loaded, aside.rows).await?;
    rebuild.close(connection, create).await
}
