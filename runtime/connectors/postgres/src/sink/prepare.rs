//! Makes a table ready for its first rows: creates it, or empties and reshapes the one that is there.

use tailrace_core::{
    ddl::{DdlOutcome, Reshape},
    fault::{Fault, Result},
    statement::Statement,
    target::Target,
};
use tailrace_crds::spec::ExistingRows;
use tailrace_postgres_types::types::{self};

use super::{
    fidelity, indexes,
    rebuild::{self, Rebuild},
    reshape, shape, tables,
};
use crate::{
    catalog::{self, Relation},
    connection::Connection,
    sql,
};

pub async fn table(
    connection: &Connection,
    target: &Target,
    create: &Statement,
    rows: ExistingRows,
    reshape: &Reshape,
    repeated: bool,
) -> Result<DdlOutcome> {
    let Some(sink) = catalog::find(connection, &target.name).await? else {
        create_table(connection, target, create).await?;
        return Ok(DdlOutcome::Applied(Vec::new()));
    };
    fidelity::require_logged(connection, &target.name).await?;
    let may_rebuild = matches!(reshape, Reshape::Rebuild { .. });
    // A new table has its columns in their order.
    if rebuild::is_own(&sink, target, reshape)
        && !is_right(&sink, target)
        && !fidelity::is_adorned(connection, &sink).await?
        && tables::attempt(
            connection,
            &format!("DROP TABLE {}", sql::table(&sink.name)),
        )
        .await?
    {
        create_table(connection, target, create).await?;
        return Ok(DdlOutcome::Applied(Vec::new()));
    }
    match rows {
        ExistingRows::Fail if tables::has_rows(connection, &sink).await? => {
            return Err(Fault::occupied(&target.name));
        }
        ExistingRows::Replace => tables::empty(connection, &sink).await?,
        _ => {}
    }
    stop_generating(connection, target, create, &sink, reshape).await?;
    let mut notes = Vec::new();
    if may_rebuild {
        let rebuild = Rebuild::open(connection, target, reshape).await?;
        notes = rebuild.close(connection, create).await?;
    } else {
        let differences = reshape::adapt(connection, target, reshape).await?;
        if target.keeps_shape {
            notes = differences;
        }
    }
    // The job can have made it only if it may rebuild it, or in an earlier attempt.
    let may_be_ours = may_rebuild || repeated;
    if may_be_ours && sink.indexes.iter().all(indexes::is_ours) {
        Ok(DdlOutcome::Applied(notes))
    } else {
        Ok(DdlOutcome::Adopted(notes))
    }
}

/// Whether the table is just as the job would create it.
fn is_right(sink: &Relation, target: &Target) -> bool {
    let def = &*target.def;
    let wanted = shape::indexes(def);
    let present = sink
        .attributes
        .iter()
        .map(|column| (&column.name, column.sql.clone(), column.not_null));
    let declared = def
        .columns
        .iter()
        .map(|c| (&c.name, types::spell(c), !shape::is_nullable(target, c)));
    present.eq(declared)
        && sink.indexes.len() == wanted.len()
        && wanted.iter().all(|wanted| wanted.is_in(def, sink))
}

pub async fn create_table(
    connection: &Connection,
    target: &Target,
    create: &Statement,
) -> Result<()> {
    let mut declarations = Vec::new();
    for column in &target.def.columns {
        let mut declaration = format!("{} {}", sql::name(&column.name), types::spell(column));
        if !shape::is_nullable(target, column) {
            declaration += " NOT NULL";
        }
        declarations.push(declaration);
    }
    let table = sql::table(&target.name);
    let statement = format!("CREATE TABLE {table} ({})", declarations.join(", "));
    connection.run(&statement).await?;
    if create.defers_unique_keys {
        return indexes::build_key(connection, target).await;
    }
    indexes::build(connection, target, |name| create.has_index(name)).await
}

/// The sink may go on generating a column of the source only by the source's own expression.
pub async fn stop_generating(
    connection: &Connection,
    target: &Target,
    create: &Statement,
    sink: &Relation,
    reshape: &Reshape,
) -> Result<()> {
    if sink.generated.is_empty() {
        return Ok(());
    }
    // As the source's were printed.
    connection
        .run("SAVEPOINT printing; SET LOCAL search_path = pg_catalog")
        .await?;
    let expressions = catalog::expressions(connection, sink).await?;
    connection.run("ROLLBACK TO printing").await?;
    for generated in &expressions {
        if create.generated.contains(generated) {
            continue;
        }
        let (name, _) = generated;
        let is_carried = target.def.find(name).is_some();
        let is_stored = sink
            .named(name)
            .is_some_and(|column| column.generated == "s");
        if is_carried && is_stored && *reshape != Reshape::Never {
            tracing::info!(
                "{} now gets the values of {name} from the source, which computes them otherwise",
                sink.name
            );
            let clause = format!("ALTER COLUMN {} DROP EXPRESSION", sql::name(name));
            tables::alter(connection, &sink.name, &[clause]).await?;
        } else if is_carried || create.generated.iter().any(|(theirs, _)| theirs == name) {
            let why = format!(
                "generates the column {name} otherwise than the source; drop it, or give it the \
                 source's expression"
            );
            return Err(Fault::misfit(&sink.name, why));
        }
    }
    Ok(())
}
