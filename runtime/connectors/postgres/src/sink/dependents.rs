//! The views, policies and triggers that keep a column from getting another type.
//!
//! They are dropped and made again in the transaction that alters the table, from the server's own
//! printing of them. So no reader finds one missing, and if one cannot be made again, nothing changes.

use tailrace_core::fault::{Fault, Reason, Result};

use crate::{
    catalog::Relation,
    connection::{Connection, cell},
};

/// Those that have been dropped, each after all that it needs.
#[derive(Default)]
pub struct Dependents(Vec<Dependent>);

struct Dependent {
    /// For a view: its name, and the statement that creates it.
    view: Option<(String, String)>,
    rest: Vec<String>,
}

impl Dependents {
    /// Takes the columns by their numbers.
    pub async fn set_down(
        connection: &Connection,
        sink: &Relation,
        columns: &[i16],
    ) -> Result<Self> {
        if columns.is_empty() {
            return Ok(Self::default());
        }
        let numbers = Vec::from_iter(columns.iter().map(i16::to_string)).join(",");
        let parameters = [&*sink.oid.to_string(), &*format!("{{{numbers}}}")];
        let mut dependents = Vec::new();
        let mut drops = Vec::new();
        for row in connection
            .rows(include_str!("dependents.sql"), &parameters)
            .await?
        {
            let name: Option<String> = cell(&row, 1)?;
            if !cell::<bool>(&row, 2)? {
                return Err(not_ours(
                    sink,
                    &name.unwrap_or_default(),
                    &cell::<String>(&row, 3)?,
                ));
            }
            drops.push(cell::<String>(&row, 4)?);
            dependents.push(Dependent {
                view: name.zip(cell(&row, 5)?),
                rest: cell(&row, 6)?,
            });
        }
        drops.reverse();
        connection.run_all(&drops).await?;
        Ok(Self(dependents))
    }

    pub async fn put_back(self, connection: &Connection) -> Result<()> {
        for Dependent { view, rest } in self.0 {
            if let Some((name, creation)) = view {
                connection.run(&creation).await?;
                revoke_all(connection, &name).await?;
            }
            connection.run_all(&rest).await?;
        }
        Ok(())
    }
}

fn not_ours(sink: &Relation, view: &str, owner: &str) -> Fault {
    let message = format!(
        "a column of the sink table {} must change its type, so the view {view} must be made anew; \
         make the job's account a member of its owner, {owner}, or drop the view for now",
        sink.name
    );
    Fault::intervene(Reason::MissingPrivilege, message)
}

/// Takes back what default privileges have granted on a new table or view. Its name is quoted.
pub async fn revoke_all(connection: &Connection, name: &str) -> Result<()> {
    let query = "SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', oid::regclass, CASE grantee WHEN \
                 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) FROM pg_class, aclexplode(relacl) \
                 WHERE oid = $1::regclass AND grantee <> relowner";
    let statements: Vec<String> = connection.list(query, &[name]).await?;
    connection.run_all(&statements).await
}
