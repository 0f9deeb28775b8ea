//! Gives a table its target's definition around a change of all its rows, in one transaction.
//!
//! [`Rebuild::open`] lets it take the new rows, and [`Rebuild::close`] adds what only those are sure
//! to satisfy. What the job did not give the table stays.

use tailrace_core::{
    ddl::Reshape, fault::Result, statement::Statement, table::Column, target::Target,
};
use tailrace_postgres_types::{
    Attribute,
    types::{self, Fit},
};

use super::{
    dependents::Dependents,
    enums, indexes,
    shape::{self, Shape},
    tables,
};
use crate::{catalog::Relation, connection::Connection, sql};

/// A table between its two definitions.
pub struct Rebuild<'a> {
    target: &'a Target,
    is_own: bool,
    /// The columns that may have lost their `NOT NULL` with their type.
    loosened: Vec<String>,
    dependents: Dependents,
    notes: Vec<String>,
}

fn given_columns(reshape: &Reshape) -> &[String] {
    match reshape {
        Reshape::Rebuild { columns, .. } => columns,
        Reshape::Never | Reshape::Widen { .. } => &[],
    }
}

/// Whether the table has only columns and indexes that the job gave it. If not, the types that its
/// owner may have chosen stay.
pub fn is_own(sink: &Relation, target: &Target, reshape: &Reshape) -> bool {
    let given = given_columns(reshape);
    let is_given = |column: &Attribute| {
        target.def.find(&column.name).is_some() || given.contains(&column.name)
    };
    !given.is_empty()
        && !sink.partitioned
        && sink.indexes.iter().all(indexes::is_ours)
        && sink.attributes.iter().all(is_given)
}

/// Whether a column that holds the source's values gets the source's type all the same. That may clear
/// it for a moment, which a check or a foreign key of the owner's could refuse.
pub async fn takes_any_type(
    connection: &Connection,
    sink: &Relation,
    target: &Target,
    reshape: &Reshape,
) -> Result<bool> {
    let query = "SELECT FROM pg_constraint \
                 WHERE confrelid = to_regclass($1) OR (conrelid = to_regclass($1) AND contype = 'c')";
    Ok(is_own(sink, target, reshape)
        && !connection
            .finds_row(query, &[&sql::table(&sink.name)])
            .await?)
}

/// Whether the sink's column takes the source's values as it is.
pub fn suits(twin: &Attribute, column: &Column) -> bool {
    matches!(types::fit(twin, column), Fit::Holds | Fit::Converts) && !enums::is_set_aside(twin)
}

impl<'a> Rebuild<'a> {
    pub async fn open(
        connection: &Connection,
        target: &'a Target,
        reshape: &Reshape,
    ) -> Result<Self> {
        let sink = tables::relation_for(connection, target).await?;
        let is_own = is_own(&sink, target, reshape);
        let retyped = retyped_columns(
            target,
            &sink,
            takes_any_type(connection, &sink, target, reshape).await?,
        );
        let numbers: Vec<_> = retyped.iter().map(|(twin, _)| twin.number).collect();
        let mut rebuild = Self {
            target,
            is_own,
            loosened: retyped
                .iter()
                .filter(|(twin, _)| twin.not_null)
                .map(|(twin, _)| twin.name.clone())
                .collect(),
            dependents: Dependents::set_down(connection, &sink, &numbers).await?,
            notes: Vec::new(),
        };
        let loses_key = retyped.iter().any(|&(twin, column)| {
            let is_primary = sink
                .indexes
                .iter()
                .any(|index| index.primary && index.columns.contains(&twin.number));
            let is_key = target
                .key
                .iter()
                .any(|&at| target.def.columns[at].name == column.name);
            (is_key || is_primary) && !keeps_values(twin, column)
        });
        if loses_key || shape::require_key(target, &sink).is_err() {
            // No old row can be told to be a new one.
            tables::delete_all(connection, &sink).await?;
        }
        drop_indexes(connection, target, &sink).await?;
        rebuild
            .drop_columns(connection, &sink, given_columns(reshape))
            .await?;
        let mut clauses = Vec::new();
        for (twin, column) in retyped {
            clauses.extend(retyping(&sink, twin, column));
        }
        tables::alter(connection, &sink.name, &clauses).await?;

        let sink = tables::relation_for(connection, target).await?;
        let (clauses, _) = shape::widening(target, &sink, false)?;
        tables::alter(connection, &sink.name, &clauses).await?;
        indexes::build_key(connection, target).await?;
        Ok(rebuild)
    }

    /// A column that something of the owner's needs stays, with no values.
    async fn drop_columns(
        &mut self,
        connection: &Connection,
        sink: &Relation,
        given: &[String],
    ) -> Result<()> {
        let table = sql::table(&sink.name);
        for extra in shape::extras(&self.target.def, sink) {
            let name = sql::name(&extra.name);
            let statement = format!("ALTER TABLE {table} DROP COLUMN {name}");
            if !given.contains(&extra.name) || tables::attempt(connection, &statement).await? {
                continue;
            }
            let loosen = format!(
                "ALTER TABLE {table} ALTER {name} DROP NOT NULL, ALTER {name} DROP DEFAULT"
            );
            connection.run(&loosen).await?;
            let clear = format!(
                "UPDATE {} SET {name} = NULL WHERE {name} IS NOT NULL",
                sink.rows_sql()
            );
            tables::run_as_replica(connection, sink, &[clear]).await?;
            self.notes.push(format!(
                "the column {} stays in the sink with no values, since something there depends on it",
                extra.name
            ));
        }
        Ok(())
    }

    /// Returns a note for each difference that it leaves.
    pub async fn close(self, connection: &Connection, create: &Statement) -> Result<Vec<String>> {
        let target = self.target;
        let sink = tables::relation_for(connection, target).await?;
        let mut clauses = Vec::new();
        for column in &target.def.columns {
            if let Some(twin) = shape::twin(&target.def, &sink, &column.name)
                && (self.is_own || self.loosened.contains(&twin.name))
                && !twin.not_null
                && !shape::is_nullable(target, column)
            {
                clauses.push(format!(
                    "ALTER COLUMN {} SET NOT NULL",
                    sql::name(&twin.name)
                ));
            }
        }
        tables::alter(connection, &sink.name, &clauses).await?;
        indexes::build(connection, target, |name| {
            self.is_own && create.has_index(name)
        })
        .await?;
        self.dependents.put_back(connection).await?;
        Shape::new(target, tables::relation_for(connection, target).await?)?;
        Ok(self.notes)
    }
}

fn retyped_columns<'a>(
    target: &'a Target,
    sink: &'a Relation,
    takes_any_type: bool,
) -> Vec<(&'a Attribute, &'a Column)> {
    let mut retyped = Vec::new();
    for column in &target.def.columns {
        if let Some(twin) = shape::twin(&target.def, sink, &column.name)
            && twin.generated.is_empty()
            && twin.sql != types::spell(column)
            && (takes_any_type || !suits(twin, column))
        {
            retyped.push((twin, column));
        }
    }
    retyped
}

fn keeps_values(twin: &Attribute, column: &Column) -> bool {
    types::fit(twin, column) == Fit::Widens && !enums::is_set_aside(twin)
}

/// Values that may not convert are given up, since every row is about to be written.
fn retyping(sink: &Relation, twin: &Attribute, column: &Column) -> Vec<String> {
    if keeps_values(twin, column) {
        return vec![shape::retyping(twin, column)];
    }
    let name = sql::name(&twin.name);
    let to = types::spell(column);
    let mut clauses = vec![
        format!("ALTER COLUMN {name} DROP DEFAULT"),
        format!("ALTER COLUMN {name} TYPE {to} USING NULL"),
    ];
    // The rows of a table that loses its key have gone already.
    let mut keys = sink
        .indexes
        .iter()
        .filter(|index| index.primary || index.identity);
    if !keys.any(|index| index.columns.contains(&twin.number)) {
        clauses.push(format!("ALTER COLUMN {name} DROP NOT NULL"));
    }
    clauses
}

/// The job's own that the target lacks, and any that would reject its rows.
async fn drop_indexes(connection: &Connection, target: &Target, sink: &Relation) -> Result<()> {
    let wanted = shape::indexes(&target.def);
    let strays = shape::stray_uniques(&target.def, sink);
    for index in &sink.indexes {
        let is_wanted = wanted
            .iter()
            .any(|wanted| wanted.is(index, &target.def, sink));
        let is_outdated = indexes::is_ours(index) && !index.columns.is_empty() && !is_wanted;
        if is_outdated || (strays.contains(&index) && !index.primary) {
            tables::attempt(connection, &indexes::drop_statement(sink, index)).await?;
        }
    }
    Ok(())
}
