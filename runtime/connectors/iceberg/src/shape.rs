//! A table's schema and partition spec, with the updates that have led to them.

use std::{collections::BTreeSet, sync::Arc};

use iceberg::{
    TableUpdate,
    spec::{FormatVersion, NestedFieldRef, PartitionSpecRef, Schema, SchemaRef, TableMetadata},
};
use tailrace_core::{
    ddl::Mirroring,
    fault::{Fault, Result},
    target::Target,
};

use crate::{
    catalog::Table,
    columns::{
        cell::Defaults,
        evolution::{Fields, Leeway},
        layout::Layout,
        misfit, text_column,
    },
    ledger, partitions,
    rules::TableRule,
};

/// It changes in memory alone. Every schema that it passes through is among the updates, so that no
/// field's id is ever used again.
pub struct Shape {
    pub metadata: Arc<TableMetadata>,
    pub updates: Vec<TableUpdate>,
    /// The ids of the fields that the job writes.
    pub own: BTreeSet<i32>,
    pub defaults: Defaults,
    pub rule: TableRule,
}

impl Shape {
    pub fn new(table: &Table, rule: TableRule) -> Result<Self> {
        if table.metadata.format_version() == FormatVersion::V1 {
            let why = "is of format 1, which has no deletes; set its format-version to 2 or 3";
            return Err(Fault::misfit(&table.name, why));
        }
        Ok(Self {
            metadata: table.metadata.clone(),
            updates: Vec::new(),
            own: ledger::own_fields(&table.metadata).into_keys().collect(),
            defaults: ledger::defaults(&table.metadata),
            rule,
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.current_schema()
    }

    pub fn spec(&self) -> &PartitionSpecRef {
        self.metadata.default_partition_spec()
    }

    pub fn layout(&self, target: &Arc<Target>) -> Result<Layout> {
        Layout::new(target, self.schema(), &self.defaults)
    }

    /// Returns the target's columns that got new fields.
    pub fn fit(&mut self, target: &Target, leeway: Leeway) -> Result<Vec<usize>> {
        let mut fields = self.fields();
        let added = fields.fit(target, leeway)?;
        self.adopt(fields, target)?;
        Ok(added)
    }

    /// Likewise.
    pub fn mirror(&mut self, target: &Target, change: &Mirroring) -> Result<Vec<usize>> {
        let mut fields = self.fields();
        fields.mirror(change);
        let added = fields.fit(target, Leeway::Mirror)?;
        self.adopt(fields, target)?;
        Ok(added)
    }

    /// The fields that the table's owner has added, and that the job never writes.
    pub fn owners_fields(&self) -> Vec<NestedFieldRef> {
        let fields = self.schema().as_struct().fields().iter();
        fields
            .filter(|field| !self.own.contains(&field.id))
            .cloned()
            .collect()
    }

    pub fn add_text_column(&mut self, layout: &Layout, column: usize) -> Result<()> {
        let mut fields = self.fields();
        let field = layout.field(column);
        let field = field.ok_or_else(|| Fault::internal("a text column has no column"))?;
        let name = text_column(&field.name);
        if self.schema().field_by_name(&name).is_some() {
            let why = format!(
                "needs the column {name} for a value that the type of {} cannot hold, and has another \
                 of that name; rename that with a transform",
                field.name
            );
            return Err(misfit(&layout.target, why));
        }
        fields.add_text_column(field.id);
        self.adopt(fields, &layout.target)
    }

    fn fields(&self) -> Fields {
        Fields {
            list: self.schema().as_struct().fields().to_vec(),
            identifiers: self.schema().identifier_field_ids().collect(),
            last_id: self.metadata.last_column_id(),
            own: self.own.clone(),
        }
    }

    fn adopt(&mut self, fields: Fields, target: &Target) -> Result<()> {
        let own = fields.own.clone();
        let schema = Arc::new(fields.into_schema(target)?);
        self.own = own
            .into_iter()
            .filter(|&id| schema.field_by_id(id).is_some())
            .collect();
        self.defaults
            .retain(|&id, _| schema.field_by_id(id).is_some());
        let identifiers = |schema: &Schema| BTreeSet::from_iter(schema.identifier_field_ids());
        let is_same = schema.as_struct() == self.schema().as_struct()
            && identifiers(&schema) == identifiers(self.schema());
        let spec = partitions::next(&self.rule.partition_by, &schema, self.spec());
        let spec = spec.map_err(|why| misfit(target, format!("cannot be partitioned: {why}")))?;
        if is_same && spec.is_none() {
            return Ok(());
        }
        let change = || {
            let mut builder = TableMetadata::clone(&self.metadata).into_builder(None);
            if !is_same {
                builder = builder.add_current_schema((*schema).clone())?;
            }
            if let Some(spec) = spec {
                builder = builder.add_default_partition_spec(spec)?;
            }
            builder.build()
        };
        let changed = change().map_err(|error| {
            let why = error.message().trim_end_matches('.');
            misfit(
                target,
                format!("cannot take its columns ({why}); rename the column with a transform"),
            )
        })?;
        self.metadata = Arc::new(changed.metadata);
        self.updates.extend(changed.changes);
        Ok(())
    }
}
