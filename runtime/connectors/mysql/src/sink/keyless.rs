//! Deletes many rows from a table with no key, in two passes over it. It does no I/O.
//!
//! The server gives no handle on such a row, so rows are told apart by a hash of their values,
//! which it computes for the rows to be deleted just as for its own. The first pass counts the rows
//! that have each hash. The second deletes them all, and those that were to stay are put back. A
//! row whose hash finds too few is left to the caller, to be looked for alone.

use std::collections::{BTreeMap, HashMap};

use tailrace_core::row::Row;

use super::{
    matching::{self, Digested},
    script::{Insertion, STATEMENT_BYTES, Script},
    table::SinkTable,
};
use crate::sql::{self, Unfit, put};

/// A SELECT may have 4,096 columns.
const DIGESTS_PER_QUERY: usize = 1000;
/// Where more stay than this for each that goes, a scan soon finds enough, and stops.
const MOST_PUT_BACK: usize = 20;

/// About the most that a row adds to a statement.
pub fn cost_bytes(row: &Row) -> usize {
    4 * row.size_bytes() + 128
}

/// Each gives one row, with a hash for each of the next rows.
pub fn digest_queries(table: SinkTable<'_>, rows: &[Row]) -> Result<Vec<Vec<u8>>, Unfit> {
    let mut queries = Vec::new();
    let mut rows = rows.iter().peekable();
    while rows.peek().is_some() {
        let mut query = b"SELECT ".to_vec();
        for row in rows.by_ref().take(DIGESTS_PER_QUERY) {
            matching::put_digest(&mut query, table, row, Digested::Values)?;
            put(&mut query, " d,");
            if query.len() >= STATEMENT_BYTES {
                break;
            }
        }
        query.pop();
        queries.push(query);
    }
    Ok(queries)
}

/// The rows to be deleted, by their hashes.
pub struct Doomed<'a> {
    table: SinkTable<'a>,
    rows: &'a [Row],
    by_digest: BTreeMap<&'a str, Vec<&'a Row>>,
}

impl<'a> Doomed<'a> {
    /// There must be at least one row, and a hash for each. An empty one finds no row.
    pub fn new(table: SinkTable<'a>, rows: &'a [Row], digests: &'a [String]) -> Self {
        let mut by_digest: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (row, digest) in rows.iter().zip(digests) {
            by_digest.entry(digest.as_str()).or_default().push(row);
        }
        Self {
            table,
            rows,
            by_digest,
        }
    }

    /// Gives each hash that the table has, with its count.
    pub fn census(&self) -> Result<Vec<u8>, Unfit> {
        let mut query = b"SELECT ".to_vec();
        matching::put_digest(&mut query, self.table, &self.rows[0], Digested::Columns)?;
        put(&mut query, ", COUNT(*)");
        self.put_from_where(&mut query, self.rows, self.by_digest.keys().copied())?;
        put(&mut query, " GROUP BY 1");
        Ok(query)
    }

    /// Returns the rows that it has not dealt with.
    pub fn delete(
        &self,
        counts: &HashMap<String, usize>,
        script: &mut Script,
    ) -> Result<Vec<Row>, Unfit> {
        let target = self.table.target;
        let (mut swept, mut put_back, mut left) = (Vec::new(), Vec::new(), Vec::new());
        let mut swept_rows = 0;
        for (&digest, rows) in &self.by_digest {
            let count = counts.get(digest).copied().unwrap_or_default();
            let Some(staying) = count.checked_sub(rows.len()) else {
                left.extend(rows.iter().copied().cloned());
                continue;
            };
            let can_put_back =
                !self.table.shape.has_own_columns && staying <= MOST_PUT_BACK * rows.len();
            if staying == 0 || can_put_back {
                swept.push(digest);
                swept_rows += count;
                put_back.extend(std::iter::repeat_n(rows[0].clone(), staying));
                continue;
            }
            let mut delete = b"DELETE".to_vec();
            self.put_from_where(&mut delete, std::slice::from_ref(rows[0]), [digest])?;
            put(&mut delete, &format!(" LIMIT {}", rows.len()));
            script.statement_on(target, &delete);
        }
        if !swept.is_empty() {
            let mut delete = b"DELETE".to_vec();
            self.put_from_where(&mut delete, self.rows, swept)?;
            script.statement_on(target, &delete);
            // Another writer of a shared table may have committed a like row since the count.
            script.require_rows(target, swept_rows);
        }
        script.insert(self.table, &put_back, Insertion::Fail)?;
        Ok(left)
    }

    fn put_from_where<'d>(
        &self,
        out: &mut Vec<u8>,
        rows: &[Row],
        digests: impl IntoIterator<Item = &'d str>,
    ) -> Result<(), Unfit> {
        let name = sql::table(&self.table.target.name);
        put(out, &format!(" FROM {name} WHERE "));
        matching::put_sieves(out, self.table, rows)?;
        matching::put_digest(out, self.table, &rows[0], Digested::Columns)?;
        let digests: Vec<_> = digests.into_iter().map(sql::string).collect();
        put(out, &format!(" IN ({})", digests.join(",")));
        Ok(())
    }
}
