//! PyIceberg and chdb, which read a table, and write to it as another engine would.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::peer::Peer;
use crate::{eventually, repository, server::Cells, tool};

pub struct Readers(Peer);

impl Readers {
    pub fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        let mut command = Command::new(tool("iceberg-readers").join("bin/python"));
        command
            .arg(repository().join("e2e/peers/iceberg.py"))
            .env("TMPDIR", folder.path())
            // chdb reads no file outside its working folder.
            .current_dir(std::env::temp_dir());
        Peer::start(command, folder).map(Self)
    }

    pub(super) fn tables(&self, place: &Value) -> Result<Vec<String>> {
        let names = self.0.ask(&json!({"do": "tables", "place": place}))?;
        Ok(serde_json::from_value(names)?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reader {
    PyIceberg,
    Chdb,
}

impl Reader {
    pub const ALL: [Self; 2] = [Self::PyIceberg, Self::Chdb];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub id: i64,
    pub operation: String,
    /// Another engine's has none.
    pub position: Option<String>,
}

impl Snapshot {
    pub fn is_compaction(&self) -> bool {
        self.operation == "replace"
    }
}

/// A file that a snapshot needs.
#[derive(Debug)]
pub struct File {
    /// `list`, `manifest`, or its content and format, as in `position_deletes puffin`.
    pub kind: String,
    pub path: String,
}

/// A column of the current schema.
#[derive(Debug, PartialEq)]
pub struct Field {
    pub id: i64,
    /// With no spaces, as in `decimal(6,2)` or `list<int>`.
    pub kind: String,
}

/// Each call looks at the table anew.
pub struct Table<'a> {
    pub(super) readers: &'a Readers,
    pub(super) place: Value,
    pub name: String,
}

fn items(array: &Value) -> &[Value] {
    array.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Table<'_> {
    fn ask(&self, action: &str, mut request: Value) -> Result<Value> {
        request["do"] = action.into();
        request["place"] = self.place.clone();
        request["table"] = self.name.as_str().into();
        let answer = self.readers.0.ask(&request);
        answer.with_context(|| format!("{action} of {}", self.name))
    }

    /// Tries again if the job has committed meanwhile.
    fn commit(&self, action: &str, request: &Value) -> Result<()> {
        eventually("another engine's commit", || {
            self.ask(action, request.clone()).map(drop)
        })
    }

    pub fn rows(&self, reader: Reader) -> Result<Vec<Cells>> {
        self.rows_where(reader, "true")
    }

    /// The reader skips files by their partitions and bounds.
    pub fn rows_where(&self, reader: Reader, condition: &str) -> Result<Vec<Cells>> {
        let action = match reader {
            Reader::PyIceberg => "pyiceberg_rows",
            Reader::Chdb => "chdb_rows",
        };
        let rows = self.ask(action, json!({"where": condition}))?;
        Ok(serde_json::from_value(rows)?)
    }

    pub fn rows_at(&self, snapshot: &Snapshot) -> Result<Vec<Cells>> {
        let rows = self.ask("pyiceberg_rows", json!({"snapshot": snapshot.id}))?;
        Ok(serde_json::from_value(rows)?)
    }

    /// As it is stored.
    pub fn metadata(&self) -> Result<Value> {
        self.ask("metadata", json!({}))
    }

    /// From the oldest.
    pub fn snapshots(&self) -> Result<Vec<Snapshot>> {
        let mut stored = items(&self.metadata()?["snapshots"]).to_vec();
        stored.sort_by_key(|snapshot| snapshot["sequence-number"].as_i64());
        let mut snapshots = Vec::new();
        for snapshot in &stored {
            let summary = &snapshot["summary"];
            snapshots.push(Snapshot {
                id: snapshot["snapshot-id"].as_i64().context("no id")?,
                operation: text(&summary["operation"]),
                position: summary["tailrace.position"].as_str().map(String::from),
            });
        }
        Ok(snapshots)
    }

    pub fn last_snapshot(&self) -> Result<Snapshot> {
        self.snapshots()?.pop().context("there is no snapshot")
    }

    /// How many snapshots changed rows.
    pub fn commits(&self) -> Result<usize> {
        let snapshots = self.snapshots()?;
        Ok(snapshots.iter().filter(|one| !one.is_compaction()).count())
    }

    pub fn field(&self, name: &str) -> Result<Field> {
        let metadata = self.metadata()?;
        let schema = items(&metadata["schemas"])
            .iter()
            .find(|schema| schema["schema-id"] == metadata["current-schema-id"])
            .context("no current schema")?;
        let field = items(&schema["fields"])
            .iter()
            .find(|field| field["name"] == name)
            .with_context(|| format!("no field is named {name}: {schema}"))?;
        let kind = match field["type"].as_str() {
            Some(primitive) => primitive.to_owned(),
            None => format!("list<{}>", text(&field["type"]["element"])),
        };
        Ok(Field {
            id: field["id"].as_i64().context("no id")?,
            kind: kind.replace(' ', ""),
        })
    }

    /// The transforms of the current partition spec, as in `bucket[4]`.
    pub fn partition_transforms(&self) -> Result<Vec<String>> {
        let metadata = self.metadata()?;
        let spec = items(&metadata["partition-specs"])
            .iter()
            .find(|spec| spec["spec-id"] == metadata["default-spec-id"])
            .context("no default spec")?;
        let fields = items(&spec["fields"]).iter();
        Ok(fields.map(|field| text(&field["transform"])).collect())
    }

    pub fn files(&self, snapshot: &Snapshot) -> Result<Vec<File>> {
        let files = self.ask("files", json!({"snapshot": snapshot.id}))?;
        let file = |file: &Value| File {
            kind: text(&file["kind"]),
            path: text(&file["path"]),
        };
        Ok(items(&files).iter().map(file).collect())
    }

    /// The names of the files in its folder that no snapshot needs.
    pub fn unreachable_files(&self) -> Result<Vec<String>> {
        Ok(serde_json::from_value(self.ask("unreachable", json!({}))?)?)
    }

    /// From the catalog, with its files.
    pub fn remove(&self) -> Result<()> {
        self.ask("remove", json!({})).map(drop)
    }

    /// In the catalog, with the integers `id` and `v`.
    pub fn create(&self) -> Result<()> {
        self.ask("create", json!({})).map(drop)
    }

    /// The text `note`, the struct `home` with a `city` and a `street`, and the map `marks`.
    pub fn add_columns(&self) -> Result<()> {
        self.ask("add_columns", json!({})).map(drop)
    }

    /// Drops the `city`, gives the `street` its name, and adds another `street`.
    pub fn reshape_home(&self) -> Result<()> {
        self.ask("reshape_home", json!({})).map(drop)
    }

    /// PyIceberg can write only format 2, and no partitions, here and in all that follows.
    pub fn append(&self, rows: &Value) -> Result<()> {
        self.commit("append", &json!({"rows": rows}))
    }

    pub fn delete(&self, condition: &str) -> Result<()> {
        self.commit("delete", &json!({"where": condition}))
    }

    pub fn roll_back(&self, snapshot: &Snapshot) -> Result<()> {
        self.commit("roll_back", &json!({"snapshot": snapshot.id}))
    }

    /// Renames it, and adds another with its name and type.
    pub fn replace_column(&self, name: &str) -> Result<()> {
        self.ask("replace_column", json!({"name": name})).map(drop)
    }

    /// Gives every row another file and another position.
    pub fn compact(&self) -> Result<()> {
        self.commit("compact", &json!({}))
    }

    /// As a faulty engine might, which the job cannot tell from the table's history.
    pub fn compact_and_lose(&self, key: &str) -> Result<()> {
        self.commit("compact", &json!({"losing": key}))
    }

    pub fn tag(&self, snapshot: &Snapshot) -> Result<()> {
        let request = json!({"snapshot": snapshot.id, "kind": "tag"});
        self.commit("name_snapshot", &request)
    }

    pub fn branch(&self, snapshot: &Snapshot) -> Result<()> {
        let request = json!({"snapshot": snapshot.id, "kind": "branch"});
        self.commit("name_snapshot", &request)
    }

    /// Every snapshot but the current one and those of tags and branches.
    pub fn expire(&self) -> Result<()> {
        self.commit("expire", &json!({}))
    }
}
