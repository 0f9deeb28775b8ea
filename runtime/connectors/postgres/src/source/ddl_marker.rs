//! What the job writes into the source's WAL when it finds that tables have changed.
//!
//! A replay must pause a table at the same point as the first run did, so a finding counts only
//! once it comes back through the WAL. Anyone can write a message there, so ours carry a proof of
//! the lineage. The stored form is `<proof> <version> <JSON>`.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tailrace_core::{
    fault::{Fault, Reason, Result},
    table::TableName,
};

use crate::catalog::Relation;

const VERSION: u32 = 2;

/// Some tables as the catalogs had them, at the place in the WAL where it stands.
#[derive(Serialize, Deserialize, Debug, PartialEq)]
pub struct DdlMarker {
    /// The WAL's end when the tables were read.
    pub seen: u64,
    #[serde(serialize_with = "crate::stored_name::serialize_all")]
    #[serde(deserialize_with = "crate::stored_name::deserialize_all")]
    pub names: Vec<TableName>,
    /// The tables that have those names, and those that had them.
    pub relations: Vec<Relation>,
}

impl DdlMarker {
    pub fn encode(&self, lineage: &str) -> String {
        let json = serde_json::to_string(self).unwrap_or_default();
        let body = format!("{VERSION} {json}");
        format!("{} {body}", proof(lineage, &body))
    }

    /// `None` if it is not this job's.
    pub fn decode(lineage: &str, content: &[u8]) -> Result<Option<Self>> {
        let Some(body) = proved_body(lineage, content) else {
            return Ok(None);
        };
        if let Some((version, json)) = body.split_once(' ')
            && version
                .parse::<u32>()
                .is_ok_and(|version| version <= VERSION)
            && let Ok(marker) = serde_json::from_str::<Self>(json)
        {
            return Ok(Some(marker));
        }
        let message = "the source's WAL has a DDL marker from a later release; upgrade Tailrace";
        Err(Fault::intervene(Reason::NewerFormat, message))
    }

    pub fn named(&self, name: &TableName) -> Option<&Relation> {
        self.relations
            .iter()
            .find(|relation| relation.name == *name)
    }

    pub fn with_oid(&self, oid: u32) -> Option<&Relation> {
        self.relations.iter().find(|relation| relation.oid == oid)
    }
}

fn proof(lineage: &str, body: &str) -> String {
    hex::encode(Sha256::digest([lineage, body, lineage].concat()))
}

/// What follows the proof, if that is right.
fn proved_body<'a>(lineage: &str, content: &'a [u8]) -> Option<&'a str> {
    let (given, body) = std::str::from_utf8(content).ok()?.split_once(' ')?;
    if given != proof(lineage, body) {
        return None;
    }
    Some(body)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A partitioned table with an enum, to which a column with a default has just been added.
    pub fn stored() -> Relation {
        let marker = DdlMarker::decode(
            "6a12a6e802b015dd",
            include_bytes!("../../fixtures/v1/postgres-notice"),
        );
        marker.unwrap().unwrap().relations.remove(0)
    }

    #[test]
    fn version_1_opens_whole() {
        assert_eq!(
            crate::label::label("6a12a6e802b015dd"),
            "tailrace_73956c198e2ba891"
        );
        let def = stored().definition(7);
        let columns: Vec<_> = def
            .columns
            .iter()
            .map(|column| (&*column.type_sql, column.default_sql.as_deref()))
            .collect();
        assert_eq!(
            columns,
            [
                ("integer", None),
                ("public.mood", None),
                ("numeric(5,2)", Some("'1.50'"))
            ]
        );
        assert_eq!(
            (def.key(), Relation::noted_in(&def)),
            (vec![0], Ok((7, stored())))
        );
    }

    #[test]
    fn version_2_opens_whole() {
        let marker = DdlMarker::decode(
            "fa3e6cd93c7e7e5f",
            include_bytes!("../../fixtures/v2/postgres-notice"),
        );
        let table = marker.unwrap().unwrap().relations.remove(0);
        assert_eq!(table.parts[1].layout, Some(vec![1, 2, 3, 4]));
        assert_eq!(
            (
                table.attributes[2].label_versions.len(),
                table.attributes[2].later_labels.len()
            ),
            (2, 0)
        );
        assert!(table.publication.unwrap().complete);
    }

    #[test]
    fn version_2_is_written_as_it_was_stored() {
        let lineage = "fa3e6cd93c7e7e5f";
        let bytes: &[u8] = include_bytes!("../../fixtures/v2/postgres-notice");
        let marker = DdlMarker::decode(lineage, bytes).unwrap().unwrap();
        assert_eq!(marker.encode(lineage).as_bytes(), bytes);
    }

    #[test]
    fn only_the_jobs_own_markers_count() {
        let marker = DdlMarker {
            seen: 1,
            names: vec![TableName::new("a", "t")],
            relations: Vec::new(),
        };
        let encoded = marker.encode("ours");
        assert_eq!(
            DdlMarker::decode("ours", encoded.as_bytes()),
            Ok(Some(marker))
        );
        assert_eq!(DdlMarker::decode("theirs", encoded.as_bytes()), Ok(None));
        assert_eq!(
            DdlMarker::decode("ours", encoded.replace("\"t\"", "\"u\"").as_bytes()),
            Ok(None)
        );
        let newer = format!("{} 3 {{}}", proof("ours", "3 {}"));
        assert_eq!(
            DdlMarker::decode("ours", newer.as_bytes())
                .unwrap_err()
                .reason,
            Reason::NewerFormat
        );
    }
}
