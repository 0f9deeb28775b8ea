//! Paused rows, as they are stored: one change after another, in postcard. That has no names, so
//! the order of the fields here is the format.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tailrace_core::{
    change::Change,
    fault::{Fault, Result},
    position::Txn,
    row::Row,
    stamp,
    table::TableName,
    target::Target,
};
use xxhash_rust::xxh3::xxh3_64;

use super::format::{Format, stored_struct};
use crate::state::step::PausedRows;

/// Under a target that is stamped, an `Option<Stamp>` follows it.
#[derive(Serialize, Deserialize)]
struct StoredChange<'a> {
    target: u64,
    stream: &'a str,
    transaction: u64,
    before: Option<Bytes>,
    after: Option<Bytes>,
    partial: bool,
    cascades: bool,
    may_exist: bool,
}

stored_struct!(Stamp for stamp::Stamp {
    transaction: Box<Transaction>,
    offset: u64,
    row: u32,
    implied_before: bool,
    twin: Option<Bytes>,
});

stored_struct!(Transaction for stamp::Transaction {
    unix_micros: i64,
    global_id: Option<String>,
    file: Arc<str>,
    server: u32,
    number: Option<u32>,
    previous: Option<u64>,
});

/// Adds a change to the open batch. Returns the bytes added.
pub fn pack(
    paused: &mut PausedRows,
    target: &Arc<Target>,
    txn: &Txn,
    change: Change,
) -> Result<usize> {
    paused
        .targets
        .entry(target.id)
        .or_insert_with(|| target.clone());
    let stored = StoredChange {
        target: target.id,
        stream: &txn.stream,
        transaction: txn.number,
        before: change.before.map(Row::into_packed),
        after: change.after.map(Row::into_packed),
        partial: change.partial,
        cascades: change.cascades,
        may_exist: change.may_exist,
    };
    let buffer = &mut paused.open.buffer;
    let length = buffer.len();
    postcard::to_io(&stored, &mut *buffer).map_err(Fault::internal)?;
    if target.stamped {
        let stamp = change.stamp.as_deref().map(Stamp::store);
        postcard::to_io(&stamp, &mut *buffer).map_err(Fault::internal)?;
    }
    let added = buffer.len() - length;
    paused.open.bytes += added as u64;
    Ok(added)
}

/// The changes in one of the blobs of `paused` that are still to be applied.
pub fn unpack(paused: &PausedRows, mut blob: &[u8]) -> Result<Vec<(Arc<Target>, Change)>> {
    let mut changes = Vec::new();
    while !blob.is_empty() {
        let stored: StoredChange<'_> = take(&mut blob)?;
        let target = paused.targets.get(&stored.target);
        let target = target.ok_or_else(|| Fault::internal("a paused row has no table"))?;
        let stamp: Option<Stamp> = if target.stamped {
            take(&mut blob)?
        } else {
            None
        };
        if paused.skip.has(stored.stream, stored.transaction) {
            continue;
        }
        let change = Change {
            before: stored.before.load(),
            after: stored.after.load(),
            partial: stored.partial,
            cascades: stored.cascades,
            may_exist: stored.may_exist || paused.may_exist,
            stamp: stamp.map(|stamp| Box::new(stamp.load())),
        };
        changes.push((target.clone(), change));
    }
    Ok(changes)
}

pub(super) fn take<'a, T: Deserialize<'a>>(blob: &mut &'a [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(blob).map_err(Fault::internal)?;
    *blob = rest;
    Ok(value)
}

/// The id by which a `skip` operation names a rejected row, in this release and the next. The
/// lineage is not in status, so the id gives no way to guess the row.
pub fn id(lineage: &str, origin: &str, table: &TableName, change: &Change) -> Result<String> {
    let [before, after] = [&change.before, &change.after].map(Option::<Bytes>::store);
    let identity = (lineage, origin, &table.schema, &table.table, before, after);
    let bytes = postcard::to_stdvec(&identity).map_err(Fault::internal)?;
    Ok(format!("row-{:016x}", xxh3_64(&bytes)))
}
