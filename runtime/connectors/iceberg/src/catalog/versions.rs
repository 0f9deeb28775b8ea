//! The files `v<N>.metadata.json` of a table that has no catalog.

use std::{collections::HashMap, sync::Arc};

use iceberg::spec::TableMetadata;
use object_store::ObjectMeta;
use serde_json::Value;
use tailrace_core::{
    fault::{Fault, Result},
    table::TableName,
};

const MOST_CACHED_BYTES: u64 = 16 << 20;

pub fn file_name(number: u64) -> String {
    format!("v{number}.metadata.json")
}

/// The version that a file or its URL names. Other engines may compress theirs.
pub fn number(url: &str) -> Option<u64> {
    let name = url.rsplit('/').next()?.strip_prefix('v')?;
    let (digits, ending) = name.split_once('.')?;
    if !["metadata.json", "gz.metadata.json", "metadata.json.gz"].contains(&ending) {
        return None;
    }
    digits.parse::<u32>().ok().map(u64::from)
}

pub fn name_of(file: &ObjectMeta) -> &str {
    file.location.filename().unwrap_or_default()
}

/// The highest version among the files.
pub fn newest(files: &[ObjectMeta]) -> Option<(u64, &ObjectMeta)> {
    let versions = files
        .iter()
        .filter_map(|file| Some((number(name_of(file))?, file)));
    versions.max_by_key(|&(number, _)| number)
}

/// The names of the versions that the newest no longer lists, and that are older than this time.
///
/// Nothing tells who wrote a version, so the table's own property says whether they may go.
pub fn expired(files: &[ObjectMeta], metadata: &TableMetadata, before_ms: i64) -> Vec<String> {
    let enabled = metadata
        .properties()
        .get("write.metadata.delete-after-commit.enabled");
    if !enabled.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Vec::new();
    }
    let log = metadata.metadata_log().iter();
    let Some(oldest) = log.filter_map(|entry| number(&entry.metadata_file)).min() else {
        return Vec::new();
    };
    let mut expired = Vec::new();
    for file in files {
        if number(name_of(file)).is_some_and(|number| number < oldest)
            && file.last_modified.timestamp_millis() < before_ms
        {
            expired.push(name_of(file).to_owned());
        }
    }
    expired
}

/// The library writes its lists in any order, and readers show them as they come.
pub fn encode(metadata: &TableMetadata) -> Result<Vec<u8>> {
    let mut json = serde_json::to_value(metadata).map_err(Fault::internal)?;
    for (list, key) in [
        ("snapshots", "sequence-number"),
        ("schemas", "schema-id"),
        ("partition-specs", "spec-id"),
    ] {
        if let Some(Value::Array(items)) = json.get_mut(list) {
            items.sort_by_cached_key(|item| item[key].as_i64());
        }
    }
    serde_json::to_vec(&json).map_err(Fault::internal)
}

/// The last version read of some tables. A file is known by its size, time and tag too, since a table
/// may be removed and made again.
#[derive(Default)]
pub struct Cache {
    tables: HashMap<TableName, (ObjectMeta, Arc<TableMetadata>)>,
    bytes: u64,
}

impl Cache {
    pub fn get(&self, name: &TableName, file: &ObjectMeta) -> Option<Arc<TableMetadata>> {
        let (known, metadata) = self.tables.get(name)?;
        if known != file {
            return None;
        }
        Some(Arc::clone(metadata))
    }

    pub fn insert(&mut self, name: &TableName, file: &ObjectMeta, metadata: &Arc<TableMetadata>) {
        self.remove(name);
        while self.bytes + file.size > MOST_CACHED_BYTES
            && let Some(other) = self.tables.keys().next().cloned()
        {
            self.remove(&other);
        }
        self.bytes += file.size;
        self.tables
            .insert(name.clone(), (file.clone(), Arc::clone(metadata)));
    }

    fn remove(&mut self, name: &TableName) {
        if let Some((file, _)) = self.tables.remove(name) {
            self.bytes -= file.size;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_versions_file_has_a_number() {
        for (name, expected) in [
            ("v12.metadata.json", Some(12)),
            ("s3://lake/v1/metadata/v3.gz.metadata.json", Some(3)),
            ("version-hint.text", None),
            (".v1.metadata.json.crc", None),
            ("v1.metadata.json#1", None),
            ("00001-abc.metadata.json", None),
        ] {
            assert_eq!(number(name), expected, "{name}");
        }
    }
}
