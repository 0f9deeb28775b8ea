//! What is staged for a lake, as it is stored.
//!
//! A blob is postcard: its target as JSON, and then either a loader's account of its files, or one
//! change after another. The order of the fields is the format.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tailrace_core::{
    change::Change,
    counter::Epoch,
    fault::{Fault, Result},
    lake,
    row::Row,
    target,
};

use super::{
    definitions::TableName,
    format::{Format, stored_enum, stored_struct},
    position::Position,
    rows::take,
    targets::{DdlAction, Target},
};
use crate::state::staging as model;

stored_struct!(Staging for model::Staging {
    is_used: bool,
    waiting: Vec<(TableName, Vec<Entry>)>,
    due: Vec<Commit>,
    marks: Vec<(TableName, Mark)>,
    vacant: Vec<TableName>,
    dropped: Vec<TableName>,
    mended: Vec<TableName>,
});

stored_struct!(Entry for model::Entry {
    source: TableName,
    piece: Piece,
});

stored_enum!(Piece for model::Piece {
    Blob(name: String),
    Ddl(action: Box<DdlAction>),
    Whole(position: Position),
});

stored_struct!(Commit for model::Commit {
    table: TableName,
    label: Label,
    entries: Vec<Entry>,
});

stored_struct!(Label for lake::Label {
    mark: Mark,
    previous: Option<Mark>,
    allows_edits: bool,
    needs_empty_table: bool,
    position: String,
    behind: Vec<TableName>,
});

stored_struct!(Mark for lake::Mark {
    lineage: String,
    era: u64,
});

#[derive(Serialize, Deserialize)]
struct Head<'a> {
    target: &'a str,
    files: Option<&'a [u8]>,
}

#[derive(Serialize, Deserialize)]
struct StoredChange {
    before: Option<Bytes>,
    after: Option<Bytes>,
    partial: bool,
    may_exist: bool,
}

/// The same bytes, read with no copy.
type BorrowedChange<'a> = (Option<&'a [u8]>, Option<&'a [u8]>, bool, bool);

/// What a blob holds besides its target.
pub enum Content {
    Files(Bytes),
    Changes(Vec<Change>),
}

/// How the names of an epoch's blobs begin.
pub fn prefix(epoch: Epoch) -> String {
    format!("{epoch}-staged-")
}

fn pack_head(target: &target::Target, files: Option<&[u8]>) -> Result<Vec<u8>> {
    let target = &serde_json::to_string(&Target::store(target)).map_err(Fault::internal)?;
    postcard::to_stdvec(&Head { target, files }).map_err(Fault::internal)
}

pub fn pack_files(target: &target::Target, files: &[u8]) -> Result<Vec<u8>> {
    pack_head(target, Some(files))
}

pub fn begin_changes(target: &target::Target) -> Result<Vec<u8>> {
    pack_head(target, None)
}

/// Returns the bytes added.
pub fn pack_change(change: &Change, blob: &mut Vec<u8>) -> Result<usize> {
    let stored = StoredChange {
        before: Format::store(&change.before),
        after: Format::store(&change.after),
        partial: change.partial,
        may_exist: change.may_exist,
    };
    let length = blob.len();
    postcard::to_io(&stored, &mut *blob).map_err(Fault::internal)?;
    Ok(blob.len() - length)
}

/// The rows share the blob's memory.
pub fn unpack(blob: &Bytes) -> Result<(Arc<target::Target>, Content)> {
    let mut rest = &blob[..];
    let head: Head<'_> = take(&mut rest)?;
    let target: Target = serde_json::from_str(head.target).map_err(Fault::internal)?;
    let target = Arc::new(target.load());
    if let Some(files) = head.files {
        return Ok((target, Content::Files(blob.slice_ref(files))));
    }
    let row = |packed| Row::from_packed(blob.slice_ref(packed));
    let mut changes = Vec::new();
    while !rest.is_empty() {
        let (before, after, partial, may_exist): BorrowedChange<'_> = take(&mut rest)?;
        changes.push(Change {
            partial,
            may_exist,
            ..Change::new(before.map(row), after.map(row))
        });
    }
    Ok((target, Content::Changes(changes)))
}
