//! What `spec.sink.iceberg.tables` says of each table.

use std::collections::HashMap;

use tailrace_core::{
    fault::{Fault, Reason, Result},
    table::TableName,
};
use tailrace_crds::{iceberg::IcebergTables, partitioning::PartitionField, selection::Patterns};

/// The spec's rules, ready to match.
pub struct Rules(Vec<(Patterns, TableRule)>);

/// What the rules come to for one table.
#[derive(Clone, Default)]
pub struct TableRule {
    /// With none, the table keeps the spec that it has.
    pub partition_by: Vec<PartitionField>,
    pub properties: HashMap<String, String>,
}

impl Rules {
    pub fn new(tables: &[IcebergTables]) -> Result<Self> {
        let mut rules = Vec::new();
        for (at, table) in tables.iter().enumerate() {
            let invalid = |why: String| {
                let message = format!("spec.sink.iceberg.tables[{at}]: {why}");
                Fault::edit(Reason::InvalidSpec, message)
            };
            let patterns = Patterns::new(&table.matches, false).map_err(|(_, why)| invalid(why))?;
            let partition_by = table.partition_by.iter().map(|text| text.parse());
            let rule = TableRule {
                partition_by: partition_by.collect::<Result<_, _>>().map_err(invalid)?,
                properties: table.properties.clone().into_iter().collect(),
            };
            rules.push((patterns, rule));
        }
        Ok(Self(rules))
    }

    pub fn of(&self, name: &TableName) -> TableRule {
        let mut all = TableRule::default();
        for (patterns, rule) in &self.0 {
            if patterns.matches(&name.schema, &name.table) {
                all.properties.extend(rule.properties.clone());
                if !rule.partition_by.is_empty() {
                    all.partition_by.clone_from(&rule.partition_by);
                }
            }
        }
        all
    }
}
