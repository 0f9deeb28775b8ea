//! The bodies of requests to a REST catalog, where servers need more than the library writes.

use iceberg::{
    TableRequirement, TableUpdate,
    spec::{PartitionField, TableMetadata, UnboundPartitionSpec},
};
use serde::Serialize;
use serde_json::{Value, json};
use tailrace_core::{
    fault::{Fault, Result},
    table::TableName,
};

use super::contract::NewTable;

/// The ids of partition fields begin after this.
const NO_PARTITION_ID: i32 = 999;

fn to_json(value: impl Serialize) -> Result<Value> {
    serde_json::to_value(value).map_err(Fault::internal)
}

/// Numbers partition specs and their fields. Apache's server refuses a spec with no id, and would give
/// its fields the ids that other fields have in earlier specs.
struct Numbering {
    known: Vec<PartitionField>,
    next_spec_id: i32,
    last_field_id: i32,
}

impl Numbering {
    fn after(table: Option<&TableMetadata>) -> Self {
        let mut numbering = Self {
            known: Vec::new(),
            next_spec_id: 0,
            last_field_id: table.map_or(NO_PARTITION_ID, TableMetadata::last_partition_id),
        };
        for spec in table
            .into_iter()
            .flat_map(|table| table.partition_specs_iter())
        {
            numbering.known.extend_from_slice(spec.fields());
            numbering.next_spec_id = numbering.next_spec_id.max(spec.spec_id() + 1);
        }
        numbering
    }

    fn number(&mut self, spec: &UnboundPartitionSpec) -> Value {
        let mut fields = Vec::new();
        for field in spec.fields() {
            let same = self.known.iter().find(|known| {
                known.source_id == field.source_id && known.transform == field.transform
            });
            let id = field.field_id.or(same.map(|known| known.field_id));
            let id = id.unwrap_or(self.last_field_id.max(NO_PARTITION_ID) + 1);
            self.last_field_id = self.last_field_id.max(id);
            fields.push(json!({
                "field-id": id,
                "source-id": field.source_id,
                "name": field.name,
                "transform": field.transform.to_string(),
            }));
        }
        let id = spec.spec_id().unwrap_or(self.next_spec_id);
        self.next_spec_id = self.next_spec_id.max(id + 1);
        json!({"spec-id": id, "fields": fields})
    }
}

pub fn create(name: &TableName, location: Option<String>, table: NewTable) -> Result<Value> {
    let mut properties = table.properties;
    properties.insert("format-version".into(), (table.format as u8).to_string());
    let mut body = json!({"name": &*name.table, "stage-create": false, "properties": properties});
    body["schema"] = to_json(&table.schema)?;
    body["partition-spec"] = Numbering::after(None).number(&table.spec);
    if let Some(location) = location {
        body["location"] = location.into();
    }
    Ok(body)
}

pub fn commit(
    name: &TableName,
    base: &TableMetadata,
    mut requirements: Vec<TableRequirement>,
    updates: Vec<TableUpdate>,
) -> Result<Value> {
    let mut require = |requirement: TableRequirement| {
        if !requirements.contains(&requirement) {
            requirements.push(requirement);
        }
    };
    require(TableRequirement::UuidMatch { uuid: base.uuid() });
    let mut numbering = Numbering::after(Some(base));
    let mut last_column_id = base.last_column_id();
    let mut written = Vec::new();
    for update in &updates {
        match update {
            TableUpdate::AddSpec { spec } => {
                require(TableRequirement::LastAssignedPartitionIdMatch {
                    last_assigned_partition_id: base.last_partition_id(),
                });
                let spec = numbering.number(spec);
                written.push(json!({"action": "add-spec", "spec": spec}));
            }
            // Older servers need the last id, and take one snapshot at a time.
            TableUpdate::AddSchema { schema } => {
                last_column_id = last_column_id.max(schema.highest_field_id());
                let mut json = to_json(update)?;
                json["last-column-id"] = last_column_id.into();
                written.push(json);
            }
            TableUpdate::RemoveSnapshots { snapshot_ids } => {
                for id in snapshot_ids {
                    written.push(json!({"action": "remove-snapshots", "snapshot-ids": [id]}));
                }
            }
            _ => written.push(to_json(update)?),
        }
    }
    let mut body = json!({"identifier": {"namespace": [&*name.schema], "name": &*name.table}});
    body["requirements"] = to_json(requirements)?;
    body["updates"] = written.into();
    Ok(body)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use iceberg::spec::{FormatVersion, Schema, SortOrder, TableMetadataBuilder};

    use super::*;

    fn schema() -> Schema {
        let field = json!({"id": 1, "name": "at", "type": "date", "required": true});
        serde_json::from_value(json!({"type": "struct", "schema-id": 0, "fields": [field]}))
            .unwrap()
    }

    fn spec(transforms: &[&str]) -> UnboundPartitionSpec {
        let field =
            |transform: &&str| json!({"source-id": 1, "name": transform, "transform": transform});
        let fields: Vec<Value> = transforms.iter().map(field).collect();
        serde_json::from_value(json!({"fields": fields})).unwrap()
    }

    #[test]
    fn a_new_table_states_its_format_and_numbers_its_spec() {
        let table = NewTable {
            schema: schema(),
            spec: spec(&["day"]),
            properties: HashMap::new(),
            format: FormatVersion::V3,
        };
        let body = create(&TableName::new("s", "t"), None, table).unwrap();
        assert_eq!(body["properties"], json!({"format-version": "3"}));
        assert_eq!(body["partition-spec"]["spec-id"], 0);
        assert_eq!(body["partition-spec"]["fields"][0]["field-id"], 1000);
        assert_eq!(body.get("location"), None);
    }

    #[test]
    fn a_later_spec_keeps_the_ids_of_known_fields_and_reuses_no_other() {
        let (order, location) = (SortOrder::unsorted_order(), "/t".to_owned());
        let builder = TableMetadataBuilder::new(
            schema(),
            spec(&["day"]),
            order,
            location,
            FormatVersion::V2,
            HashMap::new(),
        );
        let base = builder.unwrap().build().unwrap().metadata;
        let updates = vec![
            TableUpdate::AddSpec {
                spec: spec(&["bucket[4]", "day"]),
            },
            TableUpdate::AddSchema { schema: schema() },
            TableUpdate::RemoveSnapshots {
                snapshot_ids: vec![7, 8],
            },
        ];
        let body = commit(&TableName::new("s", "t"), &base, Vec::new(), updates).unwrap();
        let spec = &body["updates"][0]["spec"];
        assert_eq!(spec["spec-id"], 1);
        assert_eq!(spec["fields"][0]["field-id"], 1001);
        assert_eq!(spec["fields"][1]["field-id"], 1000);
        assert_eq!(body["updates"][1]["last-column-id"], 1);
        assert_eq!(body["updates"][3]["snapshot-ids"], json!([8]));
        assert_eq!(body["requirements"][0]["type"], "assert-table-uuid");
        assert_eq!(body["requirements"][1]["last-assigned-partition-id"], 1000);
    }
}
