//! Applies a [`Ddl`]. Its action is one transaction, after the schema and types that it needs.

use std::sync::Arc;

use tailrace_core::{
    ddl::{Aside, Ddl, DdlAction, DdlOutcome},
    fault::{Fault, Reason, Result},
    table::{Column, TableDef, TableName},
    target::Target,
};
use tailrace_postgres_types::DIALECT;

use super::{
    aside,
    enums::{self, Order},
    indexes, prepare, reshape, tables,
};
use crate::{catalog, connection::Connection, sql};

pub async fn run(connection: &Connection, ddl: &Ddl) -> Result<DdlOutcome> {
    let mut action = ddl.action.clone();
    let order = match &action {
        DdlAction::Prepare { target, .. } | DdlAction::SetAside(Aside { target, .. })
            if !target.keeps_shape =>
        {
            Order::Follow
        }
        _ => Order::Keep,
    };
    let mut type_notes = Vec::new();
    for target in action.targets_mut() {
        require_short_names(target)?;
        tables::create_schema(connection, &target.name.schema).await?;
        type_notes.extend(provide_types(connection, target, order).await?);
    }
    if let DdlAction::SetAside(aside) = &action {
        tables::create_schema(connection, &aside.name.schema).await?;
        // They come with the replacement.
        type_notes.clear();
    }

    // Lanes queue behind DDL that waits for a lock, so it gives way soon and is tried again.
    connection
        .run("BEGIN; SET LOCAL lock_timeout = '3s'")
        .await?;
    let mut outcome = act(connection, &action, ddl.repeated).await?;
    enums::drop_unused(connection).await?;
    connection.run("COMMIT").await?;

    if let DdlOutcome::Applied(notes) | DdlOutcome::Adopted(notes) = &mut outcome {
        notes.extend(type_notes);
    }
    Ok(outcome)
}

async fn act(connection: &Connection, action: &DdlAction, repeated: bool) -> Result<DdlOutcome> {
    let mut notes = Vec::new();
    match action {
        DdlAction::Prepare {
            target,
            create,
            rows,
            reshape,
        } => return prepare::table(connection, target, create, *rows, reshape, repeated).await,
        DdlAction::Adapt {
            target, reshape, ..
        } => notes = reshape::adapt(connection, target, reshape).await?,
        DdlAction::Mirror { target, change } => reshape::mirror(connection, target, change).await?,
        DdlAction::Index { target, indexes } => {
            indexes::build_late_unique_keys(connection, target).await?;
            let is_chosen = |name: &str| indexes.iter().any(|index| index.name == name);
            indexes::build(connection, target, is_chosen).await?;
        }
        DdlAction::SetAside(aside) => aside::create(connection, aside).await?,
        DdlAction::Replace(asides) => return aside::replace(connection, asides).await,
        DdlAction::Rename(moves) => rename(connection, moves).await?,
        DdlAction::Truncate(name) => truncate(connection, name).await?,
        DdlAction::Drop(name) => {
            let statement = format!("DROP TABLE IF EXISTS {}", sql::table(name));
            connection.run(&statement).await?;
        }
        DdlAction::Alter { .. } => {
            let what = "a statement in another dialect came to the sink";
            return Err(Fault::internal(what));
        }
    }
    Ok(DdlOutcome::Applied(notes))
}

pub fn require_short_names(target: &Target) -> Result<()> {
    let mut names: Vec<&str> = vec![&*target.name.schema, &*target.name.table];
    names.extend(target.def.columns.iter().map(|column| column.name.as_str()));
    for name in names {
        if name.len() > sql::NAME_BYTES {
            let why = format!(
                "cannot have the name {name}, which is over 63 bytes; rename it by a route or a \
                 transform"
            );
            return Err(Fault::misfit(&target.name, why));
        }
    }
    Ok(())
}

/// Makes the enums that the target needs. A column of any other type that the sink lacks becomes
/// text, and gets a note.
async fn provide_types(
    connection: &Connection,
    target: &mut Arc<Target>,
    order: Order,
) -> Result<Vec<String>> {
    let mut def = TableDef::clone(&target.def);
    let mut notes = Vec::new();
    for column in &mut def.columns {
        if column.dialect != DIALECT {
            continue;
        }
        let name = column.type_sql.trim_end_matches("[]");
        let query = "SELECT to_regtype($1) IS NOT NULL";
        let mut exists: bool = connection.value(query, &[name]).await?;
        if let Some(labels) = &column.labels
            && (!target.keeps_shape || !exists)
        {
            enums::provide(connection, name, labels, order).await?;
            exists = true;
        }
        if name == "money" && column.money_scale != connection.server.money_scale().await? {
            return Err(other_currency(target, column));
        }
        if !exists {
            notes.push(format!(
                "the column {} is text in the sink, which has no type {name}",
                column.name
            ));
            column.type_sql = "text".into();
        }
    }
    Arc::make_mut(target).def = Arc::new(def);
    Ok(notes)
}

fn other_currency(target: &Target, column: &Column) -> Fault {
    let why = format!(
        "would show the amounts in the column {} with another number of decimals; give the \
         sink's database the source's lc_monetary",
        column.name
    );
    Fault::misfit(&target.name, why)
}

async fn truncate(connection: &Connection, name: &TableName) -> Result<()> {
    let Some(sink) = catalog::find(connection, name).await? else {
        let message = format!("the sink table {name} is gone; add a `recopy` operation");
        return Err(Fault::intervene(Reason::TargetMissing, message));
    };
    tables::empty(connection, &sink).await
}

/// By way of spare names, since one table may take another's.
async fn rename(connection: &Connection, moves: &[(TableName, TableName)]) -> Result<()> {
    let mut away = Vec::new();
    let mut back = Vec::new();
    for (from, to) in moves {
        if to.schema.len().max(to.table.len()) > sql::NAME_BYTES {
            let message = format!("the name {to} is over 63 bytes; give the table a route");
            return Err(Fault::intervene(Reason::TargetMisfit, message));
        }
        tables::create_schema(connection, &to.schema).await?;
        let spare = format!("tailrace_{:016x}", rand::random::<u64>());
        let old = sql::table(from);
        let spare_here = sql::table(&TableName::new(&from.schema, &spare));
        let spare_there = sql::table(&TableName::new(&to.schema, &spare));
        let new_schema = sql::name(&to.schema);
        let new_name = sql::name(&to.table);
        away.push(format!("ALTER TABLE {old} RENAME TO {spare}"));
        away.push(format!("ALTER TABLE {spare_here} SET SCHEMA {new_schema}"));
        back.push(format!("ALTER TABLE {spare_there} RENAME TO {new_name}"));
    }
    let statements = [away, back].concat();
    connection.run_all(&statements).await
}
