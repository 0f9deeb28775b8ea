//! The ledger's entries, as the sink stores them: JSON with a `version`.

use std::ops::Range;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tailrace_core::fault::{Fault, Reason, Result};

use super::{
    definitions::TableName,
    format::{Format, stored_struct},
    position::{Intervals, Position},
};
use crate::ledger;

const VERSION: u32 = 2;

stored_struct!(LaneEntry for ledger::LaneEntry {
    groups: Range<u32>,
    mark as commit_point: u64,
    position: Position,
    parcels as batches: Intervals,
});

stored_struct!(ChunkEntry for ledger::ChunkEntry {
    position: Position,
    snapshot as exact: Option<Position>,
    rows: u64,
    #[serde(default)]
    unswept: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    odd_columns: Vec<(TableName, String)>,
});

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    entry: T,
}

pub fn encode_lane(entry: &ledger::LaneEntry) -> Result<String> {
    encode(LaneEntry::store(entry))
}

pub fn encode_chunk(entry: &ledger::ChunkEntry) -> Result<String> {
    encode(ChunkEntry::store(entry))
}

pub fn decode_lane(text: &str) -> Result<ledger::LaneEntry> {
    decode(text).map(LaneEntry::load)
}

pub fn decode_chunk(text: &str) -> Result<ledger::ChunkEntry> {
    decode(text).map(ChunkEntry::load)
}

fn encode(entry: impl Serialize) -> Result<String> {
    serde_json::to_string(&Versioned {
        version: VERSION,
        entry,
    })
    .map_err(Fault::internal)
}

fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    let corrupt = |_| {
        let message = "an entry in the sink's ledger cannot be read; restore the sink";
        Fault::intervene(Reason::CorruptLedger, message)
    };
    let unread: Versioned<serde_json::Value> = serde_json::from_str(text).map_err(corrupt)?;
    if unread.version > VERSION {
        return Err(Fault::newer_format("the ledger", unread.version, VERSION));
    }
    serde_json::from_value(unread.entry).map_err(corrupt)
}
