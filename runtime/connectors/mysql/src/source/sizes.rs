//! The server's estimates of how large tables are.

use std::collections::BTreeSet;

use tailrace_core::{
    fault::Result,
    source::{Size, Sizes},
    table::TableName,
};

use super::origin::Origin;
use crate::{connection::Conn, sql};

/// It also has the other tables of their schemas.
pub async fn read(origin: &Origin, conn: &mut Conn, tables: &[TableName]) -> Result<Sizes> {
    // Otherwise a table's size may be the one that it had a day ago.
    if !origin.dialect.mariadb {
        origin
            .run(conn, "SET information_schema_stats_expiry = 0")
            .await?;
    }
    let schemas: BTreeSet<&str> = tables.iter().map(|name| &*name.schema).collect();
    let mut sizes = Sizes::new();
    for schema in schemas {
        let query = format!(
            "SELECT table_name, table_rows, data_length FROM information_schema.tables WHERE \
             table_schema = {} AND table_rows IS NOT NULL AND data_length IS NOT NULL",
            sql::string(schema)
        );
        let found: Vec<(String, u64, u64)> = origin.query(conn, &query).await?;
        for (table, rows, bytes) in found {
            let name = TableName::new(schema, &origin.dialect.fold(&table));
            sizes.insert(name, Size { rows, bytes });
        }
    }
    Ok(sizes)
}
