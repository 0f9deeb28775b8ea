//! The readers of the stored formats behind one call each, for the fuzz targets. None may panic,
//! whatever it is given. Each returns how much it understood.

#[cfg(test)]
mod damage;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use tailrace_core::{
    counter::Epoch,
    json::Json,
    row::Value,
    sink::{ChunkRecord, LaneRecord},
    table::TableName,
    target::Target,
};

use crate::{
    state::{sink::OwnedTable, step::PausedRows, table::Table},
    stored::{
        Format,
        checkpoint::{self, Manifest, Page, StoredManifest, StoredPage},
        entry,
        object::{Kind, check},
        rows,
    },
};

/// Reads an object of the store as each kind, and its body even if the checksum is wrong.
pub fn object(input: &[u8]) -> usize {
    let mut understood = 0;
    for kind in [Kind::Manifest, Kind::Page, Kind::Rows, Kind::Request] {
        understood += usize::from(check(kind, input, "object").is_ok());
    }
    let header_end = input.iter().position(|&byte| byte == b'\n');
    let body = match header_end {
        Some(end) if input.starts_with(b"tailrace ") => &input[end + 1..],
        _ => input,
    };
    understood
        + load::<Manifest, StoredManifest>(body)
        + load::<Page<Table>, StoredPage<checkpoint::Table>>(body)
        + load::<Page<OwnedTable>, StoredPage<checkpoint::OwnedTable>>(body)
        + paused_rows(body, false)
        + paused_rows(body, true)
}

fn load<M, S: Format<M> + DeserializeOwned>(body: &[u8]) -> usize {
    usize::from(serde_json::from_slice::<S>(body).map(S::load).is_ok())
}

fn paused_rows(body: &[u8], stamped: bool) -> usize {
    // A change begins with the id of its target.
    let Ok((id, _)) = postcard::take_from_bytes::<u64>(body) else {
        return 0;
    };
    let name = TableName::new("shop", "orders");
    let mut target = Target::new(id, name.clone(), name, Arc::default());
    target.stamped = stamped;
    let paused = PausedRows {
        targets: [(id, Arc::new(target))].into(),
        ..PausedRows::default()
    };
    let mut understood = 0;
    for (_, change) in rows::unpack(&paused, body).unwrap_or_default() {
        for row in change.before.iter().chain(&change.after) {
            for value in row.values() {
                understood += match value {
                    Value::JsonTree(packed) => {
                        usize::from(postcard::from_bytes::<Json>(packed).is_ok())
                    }
                    _ => 1,
                };
            }
        }
    }
    understood
}

/// Reads each line as an entry of the ledger.
pub fn entries(input: &[u8]) -> usize {
    let mut understood = 0;
    for line in String::from_utf8_lossy(input).lines() {
        let lane = LaneRecord {
            epoch: Epoch(1),
            lane: 0,
            entry: line.into(),
        };
        let chunk = ChunkRecord {
            snapshot: 1,
            chunk: 1,
            entry: line.into(),
        };
        understood += usize::from(entry::decode_lane(&lane).is_ok());
        understood += usize::from(entry::decode_chunk(&chunk).is_ok());
    }
    understood
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    use super::{damage::assert_withstands, *};

    fn fixture(name: &str) -> PathBuf {
        let crate_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
        crate_folder.join("fixtures").join(name)
    }

    #[test]
    fn damaged_objects_cause_no_panic() {
        for folder in ["v1/checkpoint", "v2/checkpoint", "v2/aside"] {
            for part in ["manifests", "blobs"] {
                for file in fixture(folder).join(part).read_dir().unwrap() {
                    let sound = std::fs::read(file.unwrap().path()).unwrap();
                    assert!(object(&sound) > 1, "only the header was read");
                    assert_withstands(object, &sound, 500);
                }
            }
        }
        let stamped = std::fs::read(fixture("v1/stamped-rows")).unwrap();
        assert_withstands(object, &stamped, 2000);
    }

    #[test]
    fn damaged_entries_cause_no_panic() {
        for name in ["v2/lane-entries", "v2/chunk-entry"] {
            assert_withstands(entries, &std::fs::read(fixture(name)).unwrap(), 2000);
        }
    }
}
