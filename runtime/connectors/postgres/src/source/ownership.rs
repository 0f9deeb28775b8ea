//! What the account lacks to publish a table, which only its owner may do.

use tailrace_core::fault::{Fault, Reason, Result};

use crate::{catalog::Relation, connection::Connection};

/// A member of a superuser can become that superuser, so such an owner gives the table up instead,
/// and loses nothing by that.
const OF_OWNER: &str = "
    SELECT DISTINCT CASE WHEN rolsuper
        THEN format('ALTER TABLE %I.%I OWNER TO %I', nspname, relname, current_user)
        ELSE format('GRANT %I TO %I', rolname, current_user) END
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_roles r ON r.oid = relowner
    WHERE c.oid = ANY ($1::oid[]) AND NOT pg_has_role(relowner, 'USAGE') ORDER BY 1";

const OF_SCHEMA: &str = "
    SELECT DISTINCT format('GRANT USAGE ON SCHEMA %s TO %I', relnamespace::regnamespace, current_user)
    FROM pg_class WHERE oid = ANY ($1::oid[]) AND NOT has_schema_privilege(relnamespace, 'USAGE')
    ORDER BY 1";

/// All that an administrator must run before the job can publish the table.
pub async fn statements(connection: &Connection, relation: &Relation) -> Result<Vec<String>> {
    let oids = relation.oids();
    let mut statements = connection.list::<String>(OF_SCHEMA, &[&oids]).await?;
    statements.extend(connection.list::<String>(OF_OWNER, &[&oids]).await?);
    Ok(statements)
}

pub async fn require(connection: &Connection, relation: &Relation) -> Result<()> {
    let oids = relation.oids();
    let refuse = |message: String| Err(Fault::intervene(Reason::MissingPrivilege, message));
    if let Some(statement) = connection.list::<String>(OF_OWNER, &[&oids]).await?.pop() {
        return refuse(format!(
            "only its owner can publish it; run {statement}, or have an administrator make a \
             publication and name it in spec.source.postgres.publication"
        ));
    }
    if let Some(statement) = connection.list::<String>(OF_SCHEMA, &[&oids]).await?.pop() {
        return refuse(format!("run {statement}"));
    }
    Ok(())
}
