//! The engine's view of the warehouse.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, stream};
use tailrace_core::{
    counter::Era,
    ddl::{Aside, Ddl, DdlAction, DdlOutcome, Reshape},
    fault::{Fault, Reason, Result},
    finding::{Finding, lasting_fault},
    lake::{Draft, Lake, Loader},
    row::Row,
    secrets::Secrets,
    sink::{Branch, Committer, FencingToken, Form, Ledger, NoLedger, Owns, Sink, SinkInfo, Writer},
    snapshot::SnapshotReader,
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::{Delivery, ExistingRows, Policy};

use crate::{
    catalog::{NewTable, Table},
    columns::{
        TEXT_SUFFIX,
        evolution::{self, Fields, Leeway, find_field},
        layout,
    },
    draft::TableDraft,
    files::{manifests::REQUESTS_AT_ONCE, names},
    ledger,
    loader::ChunkLoader,
    partitions,
    reader::Reader,
    upkeep::Upkeep,
    version::{Version, has_rows},
    warehouse::Warehouse,
};

const METADATA_COLUMNS: [&str; 7] = [
    "_deleted",
    "_file",
    "_last_updated_sequence_number",
    "_partition",
    "_pos",
    "_row_id",
    "_spec_id",
];

/// The [`Sink`] and the [`Lake`] of one job.
pub struct IcebergSink {
    warehouse: Arc<Warehouse>,
    upkeep: Upkeep,
}

impl IcebergSink {
    pub fn new(settings: &tailrace_crds::iceberg::IcebergSink, secrets: &Secrets) -> Self {
        let warehouse = Arc::new(Warehouse::new(settings, secrets));
        let upkeep = Upkeep::new(warehouse.clone());
        Self { warehouse, upkeep }
    }

    /// It fails if the table cannot have the partitions that the spec asks for.
    fn new_table(&self, target: &Target) -> Result<NewTable> {
        let rule = self.warehouse.rules()?.of(&target.name);
        let mut fields = Fields {
            list: Vec::new(),
            identifiers: Vec::new(),
            last_id: 0,
            own: BTreeSet::new(),
        };
        fields.fit(target, Leeway::Rebuild)?;
        let schema = fields.into_schema(target)?;
        let spec = partitions::asked(&rule.partition_by, &schema).map_err(|why| {
            let name = &target.name;
            let message = format!("spec.sink.iceberg.tables: cannot partition {name}: {why}");
            Fault::edit(Reason::InvalidSpec, message)
        })?;
        let mut properties = ledger::of_new_table();
        // Or else each commit would leave one more metadata file for ever.
        properties.insert(
            "write.metadata.delete-after-commit.enabled".into(),
            "true".into(),
        );
        properties.extend(rule.properties);
        Ok(NewTable {
            schema,
            spec,
            properties,
            format: self.warehouse.format,
        })
    }

    fn require_fit(&self, table: &Table, target: &Arc<Target>, leeway: Leeway) -> Result<()> {
        let mut shape = self.warehouse.shape(table)?;
        shape.fit(target, leeway)?;
        shape.layout(target).map(drop)
    }

    async fn review_one(&self, target: &Target, policy: Policy, is_own: bool) -> Result<()> {
        self.warehouse.catalog.vet(&target.name)?;
        let Some(table) = self.warehouse.load(&target.name).await? else {
            return self.new_table(target).map(drop);
        };
        let [data, _] = names::folders(&table.metadata);
        table.storage.probe(&data).await?;
        // A job has written it, and a snapshot that replaces its rows may change any type.
        if is_own || ledger::mark(&table.metadata).is_some() {
            return Ok(());
        }
        let leeway = if policy == Policy::Ignore {
            Leeway::None
        } else {
            Leeway::Retype
        };
        self.require_fit(&table, &Arc::new(target.clone()), leeway)
    }

    /// What the job can run with, and the table's readers may not expect.
    fn advice(&self, target: &Target) -> Vec<String> {
        let (name, mut advice) = (&target.name, Vec::new());
        // No fault in a table that exists, since its partitions follow a column that is renamed.
        if let Err(fault) = self.new_table(target) {
            advice.push(format!(
                "{}, so it keeps the partitions that it has",
                fault.message
            ));
        }
        for column in &target.def.columns {
            if METADATA_COLUMNS.contains(&column.name.as_str()) {
                advice.push(format!(
                    "some engines, such as Spark, keep the name {} for themselves, and cannot read \
                     that column of {name}; rename it with a transform",
                    column.name
                ));
            }
        }
        advice
    }

    /// A note for each of the job's columns that the target no longer has.
    async fn columns_left_behind(&self, target: &Target) -> Result<Vec<String>> {
        let Some(table) = self.warehouse.load(&target.name).await? else {
            return Ok(Vec::new());
        };
        let mut notes = Vec::new();
        for name in ledger::own_fields(&table.metadata).into_values() {
            if target.def.find(&name).is_none() && !name.ends_with(TEXT_SUFFIX) {
                notes.push(format!(
                    "the column {name} stays in the sink, and is not in the source"
                ));
            }
        }
        Ok(notes)
    }

    /// Makes the table if it is missing, and otherwise fails unless the snapshot could take effect.
    async fn provide(
        &self,
        target: &Arc<Target>,
        rows: ExistingRows,
        reshape: &Reshape,
    ) -> Result<()> {
        let catalog = &self.warehouse.catalog;
        catalog.vet(&target.name)?;
        let table = match self.warehouse.load(&target.name).await? {
            Some(table) => table,
            None => {
                catalog
                    .create(&target.name, self.new_table(target)?)
                    .await?
            }
        };
        self.warehouse.shape(&table)?;
        if rows == ExistingRows::Fail && has_rows(&self.warehouse, table.clone()).await? {
            return Err(Fault::occupied(&target.name));
        }
        if rows == ExistingRows::Keep {
            // It fails on deletes that no commit could read.
            Version::open_settled(&self.warehouse, table.clone()).await?;
        }
        self.require_fit(
            &table,
            target,
            Leeway::of(reshape, rows == ExistingRows::Replace),
        )
    }
}

#[async_trait]
impl Sink for IcebergSink {
    async fn inspect(&self, _: &str, _: Delivery) -> Result<SinkInfo> {
        self.warehouse.rules()?;
        Ok(SinkInfo {
            dialect: "iceberg",
            findings: self.warehouse.catalog.inspect().await?,
            form: Form::Lake {
                follows: evolution::follows,
            },
            ..SinkInfo::default()
        })
    }

    async fn review(
        &self,
        targets: &[Target],
        policy: Policy,
        owns: Owns<'_>,
    ) -> Result<Vec<Finding>> {
        let mut reviews = Vec::new();
        for target in targets {
            reviews.push(self.review_one(target, policy, owns(&target.name)).boxed());
        }
        let mut outcomes = stream::iter(reviews).buffered(REQUESTS_AT_ONCE);
        let mut faults = Vec::new();
        while let Some(outcome) = outcomes.next().await {
            faults.extend(lasting_fault(outcome)?);
        }
        let is_sound = faults.is_empty();
        let mut findings = Finding::each("the targets can take their tables' rows", faults);
        for target in targets.iter().filter(|_| is_sound) {
            for advice in self.advice(target) {
                findings.push(Finding::advised(
                    "the tables are as their readers expect",
                    Some(advice),
                ));
            }
        }
        Ok(findings)
    }

    async fn comparable(&self, target: &Target) -> Result<Vec<usize>> {
        let table = self.warehouse.require(target).await?;
        let fields = table.metadata.current_schema().as_struct().fields();
        let columns = &target.def.columns;
        let is_there = |at: &usize| find_field(fields, &target.def, &columns[*at].name).is_some();
        Ok((0..columns.len()).filter(is_there).collect())
    }

    fn as_stored(&self, target: &Target, row: Row) -> Row {
        layout::as_stored(target, &row)
    }

    async fn reader(&self) -> Result<Box<dyn SnapshotReader>> {
        Ok(Box::new(Reader(self.warehouse.clone())))
    }

    async fn occupied(&self, tables: &[TableName]) -> Result<Vec<TableName>> {
        let mut occupied = Vec::new();
        for name in tables {
            if self.warehouse.catalog.vet(name).is_ok()
                && let Some(table) = self.warehouse.load(name).await?
                && has_rows(&self.warehouse, table).await?
            {
                occupied.push(name.clone());
            }
        }
        Ok(occupied)
    }

    /// Each commit carries its own condition.
    async fn fence(&self, _: &FencingToken, _: &[Branch]) -> Result<(Box<dyn Committer>, Ledger)> {
        Ok((Box::new(NoLedger), Ledger::default()))
    }

    async fn writer(&self, _: &FencingToken) -> Result<Box<dyn Writer>> {
        Err(Fault::internal("a lake was asked for a writer"))
    }

    async fn apply_ddl(&self, _: &FencingToken, ddl: &Ddl) -> Result<DdlOutcome> {
        if let DdlAction::Adapt { target, .. } = &ddl.action {
            return Ok(DdlOutcome::Applied(self.columns_left_behind(target).await?));
        }
        if let DdlAction::Prepare {
            target,
            rows,
            reshape,
            ..
        }
        | DdlAction::SetAside(Aside {
            target,
            rows,
            reshape,
            ..
        }) = &ddl.action
        {
            self.provide(target, *rows, reshape).await?;
        }
        Ok(DdlOutcome::Applied(Vec::new()))
    }

    fn lake(self: Arc<Self>) -> Option<Arc<dyn Lake>> {
        Some(self)
    }
}

#[async_trait]
impl Lake for IcebergSink {
    async fn loader(&self, target: &Arc<Target>, era: Era) -> Result<Box<dyn Loader>> {
        Ok(Box::new(
            ChunkLoader::open(&self.warehouse, target, era).await?,
        ))
    }

    async fn draft(&self, name: &TableName) -> Result<Option<Box<dyn Draft>>> {
        let Some(table) = self.warehouse.load(name).await? else {
            return Ok(None);
        };
        Ok(Some(Box::new(TableDraft::new(
            self.warehouse.clone(),
            table,
        ))))
    }

    async fn compact(&self, name: &TableName) -> Result<u64> {
        self.upkeep.compact_after_commit(name).await
    }

    async fn settle(&self, name: &TableName) -> Result<u64> {
        self.upkeep.settle(name).await
    }

    async fn tend(&self, name: &TableName, idle_since: Option<Era>) -> Result<()> {
        self.upkeep.tend(name, idle_since).await
    }

    async fn abandon(&self, name: &TableName, era: Era) -> Result<()> {
        self.upkeep.abandon(name, era).await
    }
}
