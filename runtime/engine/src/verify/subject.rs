//! What is compared of a table, and how each side's rows are brought into that form.

use std::sync::Arc;

use tailrace_core::{
    change::Change,
    fault::{Fault, Reason, Result},
    row::{Row, Value},
    sink::Sink,
    snapshot::{KeyRange, SnapshotReader},
    table::{Column, DataType, TableDef, TableName},
    target::Target,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::scope::{Destination, capabilities::Kinship};

const CHUNK_BYTES: u64 = 16 << 20;

/// A table of the sink with those that go into it, cut down to the columns that can be compared.
pub struct Subject {
    /// Its source tables, as people are shown them.
    pub title: String,
    pub sources: Vec<SourceTable>,
    /// What is read of the sink's table.
    pub in_sink: Target,
    /// Both sides put the keys in one order, so a range holds the same rows on each.
    pub is_ordered: bool,
    /// The servers give equal rows equal checksums.
    has_checksums: bool,
    pub not_compared: Vec<String>,
    sink: Arc<dyn Sink>,
    /// The columns that identify a row: all of them, if there is no key.
    key: Vec<usize>,
}

/// One of the source's tables, and how its rows become those that are compared.
pub struct SourceTable {
    /// What is read of it.
    pub read: Target,
    pub destination: Destination,
    /// The place of each compared column among those that are written.
    places: Vec<usize>,
}

impl Subject {
    /// `None` if there are no tables.
    pub async fn new(
        sink: &Arc<dyn Sink>,
        kinship: Kinship,
        tables: Vec<Destination>,
    ) -> Result<Option<Self>> {
        let Some(first) = tables.first().map(|table| table.target.clone()) else {
            return Ok(None);
        };
        let mut names: Vec<_> = first
            .def
            .columns
            .iter()
            .map(|column| column.name.as_str())
            .collect();
        for Destination { target, .. } in &tables {
            let comparable = sink.comparable(target).await?;
            names.retain(|name| {
                target
                    .def
                    .find(name)
                    .is_some_and(|at| comparable.contains(&at))
            });
        }
        let (in_sink, _) = narrow(&first, &first.name, &names);
        if names.is_empty() || in_sink.key.len() < first.def.key().len() {
            let message = "the sink holds its key in another form than the source";
            return Err(Fault::intervene(Reason::TargetMisfit, message));
        }

        let columns = tables.iter().flat_map(|table| &table.target.def.columns);
        let left_out = columns.filter(|column| {
            column.generated_sql.is_none() && in_sink.def.find(&column.name).is_none()
        });
        let mut not_compared: Vec<_> = left_out.map(|column| column.name.clone()).collect();
        not_compared.sort();
        not_compared.dedup();

        let is_ordered = tables.iter().all(|table| keeps_order(table, kinship));
        // With no key, the checksums of equal rows could cancel out.
        let has_checksums = kinship >= Kinship::Types
            && !in_sink.key.is_empty()
            && matches!(&tables[..], [table] if table.mapping.is_none());
        let title = match tables.len() - 1 {
            0 => first.source.to_string(),
            others => format!("{} and {others} more", first.source),
        };
        let mut sources = Vec::new();
        for destination in tables {
            let target = &destination.target;
            let (narrowed, places) = narrow(target, &target.source, &names);
            let read = if destination.mapping.is_some() {
                target.as_read().into_owned()
            } else {
                narrowed
            };
            sources.push(SourceTable {
                read,
                destination,
                places,
            });
        }
        let key = if in_sink.key.is_empty() {
            (0..names.len()).collect()
        } else {
            in_sink.key.clone()
        };
        Ok(Some(Self {
            title,
            sources,
            in_sink,
            is_ordered,
            has_checksums,
            not_compared,
            sink: sink.clone(),
            key,
        }))
    }

    /// The number of rows in the range, if the servers find them the same on both sides.
    pub async fn has_equal_checksums(
        &self,
        source: &mut dyn SnapshotReader,
        sink: &mut dyn SnapshotReader,
        range: &KeyRange,
    ) -> Result<Option<u64>> {
        let Some(table) = self.sources.first().filter(|_| self.has_checksums) else {
            return Ok(None);
        };
        let (theirs, ours) = futures::try_join!(
            source.checksum(&table.read, range),
            sink.checksum(&self.in_sink, range)
        )?;
        let equal = theirs.filter(|theirs| Some(theirs) == ours.as_ref());
        Ok(equal.map(|checksum| checksum.rows))
    }

    /// Ranges that hold the same rows on both sides, and together all of them.
    pub async fn split(&self, sink: &mut dyn SnapshotReader) -> Result<Vec<KeyRange>> {
        let mut ranges = Vec::new();
        let mut after = None;
        while self.is_ordered
            && let Some(bound) = sink
                .split(&self.in_sink, after.as_ref(), CHUNK_BYTES)
                .await?
        {
            ranges.push(KeyRange {
                after,
                through: Some(bound.clone()),
            });
            after = Some(bound);
        }
        ranges.push(KeyRange {
            after,
            through: None,
        });
        Ok(ranges)
    }

    /// The change that deletes the sink's row with this key.
    pub fn deletion(&self, source: &SourceTable, key: &Row) -> Change {
        let mut values = vec![Value::Absent; source.destination.target.def.columns.len()];
        for (&at, value) in self.key.iter().zip(key.values()) {
            values[source.places[at]] = value;
        }
        Change {
            cascades: false,
            may_exist: true,
            ..Change::new(Some(values.into_iter().collect()), None)
        }
    }

    /// Takes one of the target's rows.
    pub fn compared_form(&self, source: &SourceTable, row: Row) -> Row {
        self.sink
            .as_stored(&source.destination.target, row)
            .project(&source.places)
    }

    /// Rows as they were read, in the form that is compared.
    pub fn rows(&self, source: &SourceTable, rows: Vec<Row>) -> Result<Vec<Row>> {
        let Some(mapping) = &source.destination.mapping else {
            return Ok(rows);
        };
        let rows = mapping
            .rows(rows)
            .map_err(|why| Fault::intervene(Reason::TransformMisfit, why))?;
        Ok(rows
            .into_iter()
            .map(|row| self.compared_form(source, row))
            .collect())
    }

    /// The same of a change in the log. The error is for one that cannot be told.
    pub fn change(
        &self,
        source: &SourceTable,
        mut change: Change,
    ) -> Result<Option<Change>, String> {
        if let Some(mapping) = &source.destination.mapping {
            let Some(mapped) = mapping.change(change, false)? else {
                return Ok(None);
            };
            change = mapped;
        }
        change.before = change.before.map(|row| self.compared_form(source, row));
        change.after = change.after.map(|row| self.compared_form(source, row));
        Ok(Some(change))
    }

    /// Whether every column is compared, the generated ones too.
    pub fn is_whole(&self) -> bool {
        let is_all =
            |table: &SourceTable| table.places.len() == table.destination.target.def.columns.len();
        self.sources.iter().all(is_all)
    }

    pub fn is_keyed(&self) -> bool {
        !self.in_sink.key.is_empty()
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|&at| &self.in_sink.def.columns[at])
    }

    /// The key and the checksum of a row of the compared columns.
    pub fn digest(&self, row: &Row) -> (Row, u64) {
        (row.project(&self.key), xxh3_64(row.packed()))
    }
}

impl SourceTable {
    pub fn as_defined(&self) -> (TableName, Arc<TableDef>) {
        let target = &self.destination.target;
        (target.source.clone(), target.as_read().def.clone())
    }
}

/// Whether both sides put the table's keys in one order.
fn keeps_order(Destination { target, mapping }: &Destination, kinship: Kinship) -> bool {
    let mut key = target.key.iter().map(|&at| &target.def.columns[at]);
    let keeps_key = !target.key.is_empty() && mapping.as_ref().is_none_or(|own| own.keeps_key());
    match kinship {
        Kinship::None => false,
        Kinship::Collations if mapping.is_none() && !key.clone().any(Column::has_stand_in) => true,
        Kinship::Collations | Kinship::Types => keeps_key && key.all(Column::has_fixed_order),
        Kinship::Tables => {
            keeps_key && key.all(|column| matches!(column.data_type, DataType::Int { .. }))
        }
    }
}

/// The target with only these columns, to be read under the name `table`, and their places in it.
fn narrow(target: &Target, table: &TableName, columns: &[&str]) -> (Target, Vec<usize>) {
    let places: Vec<_> = columns
        .iter()
        .filter_map(|name| target.def.find(name))
        .collect();
    let def = TableDef {
        columns: places
            .iter()
            .map(|&at| target.def.columns[at].clone())
            .collect(),
        indexes: Vec::from_iter(target.def.key_index().cloned()),
        ..TableDef::default()
    };
    (
        Target::new(
            table.stable_hash(),
            table.clone(),
            target.name.clone(),
            Arc::new(def),
        ),
        places,
    )
}
