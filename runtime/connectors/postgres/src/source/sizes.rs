//! The server's estimates of how large tables are.

use tailrace_core::{
    fault::Result,
    source::{Size, Sizes},
    table::TableName,
};

use super::{briefly::briefly, publication::Publication};
use crate::connection::unsigned;

const OF_PARTS: &str = "
    SELECT coalesce(sum(greatest(reltuples, pg_stat_get_live_tuples(oid))), 0)::int8,
      coalesce(sum(pg_table_size(oid)), 0)::int8
    FROM pg_class WHERE oid = ANY ($1::oid[]) AND relkind = 'r'";

/// A table's size includes that of its partitions.
pub async fn read(publication: &Publication, tables: &[TableName]) -> Result<Sizes> {
    let connection = &publication.connection;
    let relations = publication.read(tables, &[]).await?;
    // `pg_table_size` waits for DDL.
    briefly(connection, async {
        let mut sizes = Sizes::new();
        for relation in &relations {
            let oids = relation.oids();
            for row in connection.rows(OF_PARTS, &[&oids]).await? {
                let size = Size {
                    rows: unsigned(&row, 0)?,
                    bytes: unsigned(&row, 1)?,
                };
                sizes.insert(relation.name.clone(), size);
            }
        }
        Ok(sizes)
    })
    .await
}
