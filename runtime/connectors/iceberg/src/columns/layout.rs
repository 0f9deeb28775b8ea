//! Where a target's columns lie in a table's schema.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef as ArrowSchema;
use iceberg::{
    arrow::schema_to_arrow_schema,
    spec::{NestedFieldRef, SchemaRef},
};
use tailrace_core::{
    fault::Result,
    row::{Row, Value},
    target::Target,
};

use super::{
    arrays::{Builder, Cells, constant},
    cell::{Cell, Defaults},
    evolution::{find_field, holds},
    form::Form,
    misfit, text_column,
};
use crate::storage::fault;

/// Turns a target's rows into batches of one schema, and back.
#[derive(Clone)]
pub struct Layout {
    pub target: Arc<Target>,
    pub schema: SchemaRef,
    /// For the fields that the target does not write.
    pub defaults: Defaults,
    arrow: ArrowSchema,
    /// One for each of the target's columns.
    slots: Vec<Slot>,
    /// The columns by which a row is found: its key, or else all that the table has.
    identity: Vec<usize>,
}

/// Fields go by their places in the schema.
#[derive(Clone)]
struct Slot {
    form: Form,
    /// `None` for a column that the table does without.
    field: Option<usize>,
    text_field: Option<usize>,
}

/// What came of making a batch.
pub enum Batched {
    Rows(RecordBatch),
    /// A value of this column needs a text column, which the schema lacks.
    LacksText(usize),
}

/// Some of the target's columns, to be read from files.
pub struct Projection {
    pub fields: Vec<NestedFieldRef>,
    /// By places in `fields`.
    slots: Vec<Slot>,
}

/// One batch of a [`Projection`].
pub struct Projected<'a> {
    slots: &'a [Slot],
    columns: Vec<Cells>,
}

impl Layout {
    pub fn new(target: &Arc<Target>, schema: &SchemaRef, defaults: &Defaults) -> Result<Self> {
        let fields = schema.as_struct().fields();
        let mut slots = Vec::new();
        for (at, column) in target.def.columns.iter().enumerate() {
            let (form, name) = (Form::of(column), &column.name);
            let field = find_field(fields, &target.def, name);
            match field.map(|place| &fields[place].field_type) {
                Some(kind) if holds(kind, &form) => {}
                Some(kind) => {
                    let why =
                        format!("has the type {kind} for {name}, which cannot hold its values");
                    return Err(misfit(target, why));
                }
                None if target.keeps_shape && !target.key.contains(&at) => {}
                None => return Err(misfit(target, format!("lacks the column {name}"))),
            }
            let text_name = field.map(|place| text_column(&fields[place].name));
            let text_field = text_name
                .filter(|name| target.def.find(name).is_none())
                .and_then(|name| fields.iter().position(|field| field.name == name))
                .filter(|&place| holds(&fields[place].field_type, &Form::Text));
            slots.push(Slot {
                form,
                field,
                text_field,
            });
        }
        let mut identity = target.key.clone();
        if identity.is_empty() {
            identity.extend((0..slots.len()).filter(|&at| slots[at].field.is_some()));
        }
        let mut defaults = defaults.clone();
        for place in slots.iter().flat_map(Slot::places) {
            defaults.remove(&fields[place].id);
        }
        Ok(Self {
            defaults,
            target: target.clone(),
            schema: schema.clone(),
            arrow: Arc::new(schema_to_arrow_schema(schema).map_err(fault)?),
            slots,
            identity,
        })
    }

    /// Whether the other target's rows can be taken for this one's, as those of shards can.
    pub fn suits(&self, other: &Target) -> bool {
        let (own, theirs) = (&self.target.def.columns, &other.def.columns);
        self.target.key == other.key && own == theirs
    }

    /// The field that a column is in.
    pub fn field(&self, column: usize) -> Option<&NestedFieldRef> {
        Some(&self.schema.as_struct().fields()[self.slots[column].field?])
    }

    /// The ids of the fields that the target writes.
    pub fn written(&self) -> impl Iterator<Item = i32> {
        let fields = self.schema.as_struct().fields();
        self.slots
            .iter()
            .flat_map(Slot::places)
            .map(|place| fields[place].id)
    }

    /// The field and the cell that hold a value of the column.
    pub fn place<'a>(&self, column: usize, value: Value<'a>) -> Option<(i32, Cell<'a>)> {
        let slot = &self.slots[column];
        let (place, cell) = match slot.form.cell(value) {
            Cell::Unfit(text) => (slot.text_field, Cell::Text(text)),
            cell => (slot.field, cell),
        };
        Some((self.schema.as_struct().fields()[place?].id, cell))
    }

    /// The first of the row's columns that needs a text column which the schema lacks.
    pub fn lacking_text(&self, row: &Row) -> Option<usize> {
        self.slots
            .iter()
            .zip(row.values())
            .position(|(slot, value)| {
                let is_bare = slot.field.is_some() && slot.text_field.is_none();
                is_bare && matches!(slot.form.cell(value), Cell::Unfit(_))
            })
    }

    /// What the row is found by. `None` if the image has left some of that out.
    pub fn identity(&self, row: &Row) -> Option<Box<[u8]>> {
        let mut packed = Vec::new();
        let mut values = row.values();
        let mut next = 0;
        for &at in &self.identity {
            if at < next {
                (values, next) = (row.values(), 0);
            }
            let value = values.nth(at - next).filter(|value| value.is_whole())?;
            next = at + 1;
            self.slots[at].form.cell(value).pack(&mut packed);
        }
        Some(packed.into())
    }

    /// The field that an identity begins with.
    pub fn leading_field(&self) -> Option<&NestedFieldRef> {
        self.field(*self.identity.first()?)
    }

    pub fn batch(&self, rows: &[Row]) -> Result<Batched> {
        let fields = self.arrow.fields();
        let bytes = rows.iter().map(Row::size_bytes).sum::<usize>() / fields.len().max(1);
        let mut builders = Vec::new();
        for field in fields {
            builders.push(Builder::new(field.data_type(), rows.len(), bytes));
        }
        let mut unwritten = vec![true; fields.len()];
        for place in self.slots.iter().flat_map(Slot::places) {
            unwritten[place] = false;
        }
        for row in rows {
            for (at, (slot, value)) in self.slots.iter().zip(row.values()).enumerate() {
                let Some(place) = slot.field else { continue };
                let cell = slot.form.cell(value);
                builders[place].push(&cell);
                match (slot.text_field, cell) {
                    (Some(place), Cell::Unfit(text)) => builders[place].push(&Cell::Text(text)),
                    (Some(place), _) => builders[place].push(&Cell::Null),
                    (None, Cell::Unfit(_)) => return Ok(Batched::LacksText(at)),
                    (None, _) => {}
                }
            }
        }
        let mut arrays = Vec::new();
        for (place, (builder, field)) in builders.into_iter().zip(fields).enumerate() {
            let array = if unwritten[place] {
                let described = &self.schema.as_struct().fields()[place];
                let stated = Cell::of_default(described.write_default.as_ref());
                let default = self.defaults.get(&described.id).unwrap_or(&stated);
                constant(default, field.data_type(), rows.len()).map_err(fault)?
            } else {
                builder.finish(field.data_type()).map_err(fault)?
            };
            if !field.is_nullable() && array.null_count() > 0 {
                let name = field.name();
                let why =
                    format!("requires a value for {name}, which a row lacks; make it optional");
                return Err(misfit(&self.target, why));
            }
            arrays.push(array);
        }
        let batch = RecordBatch::try_new(self.arrow.clone(), arrays);
        Ok(Batched::Rows(batch.map_err(fault)?))
    }

    pub fn whole_rows(&self) -> Projection {
        self.project(0..self.slots.len())
    }

    pub fn identities(&self) -> Projection {
        self.project(self.identity.iter().copied())
    }

    fn project(&self, columns: impl Iterator<Item = usize>) -> Projection {
        let (mut fields, mut slots) = (Vec::new(), Vec::new());
        let mut take = |place: usize| {
            fields.push(self.schema.as_struct().fields()[place].clone());
            fields.len() - 1
        };
        for slot in columns.map(|at| &self.slots[at]) {
            slots.push(Slot {
                form: slot.form.clone(),
                field: slot.field.map(&mut take),
                text_field: slot.text_field.map(&mut take),
            });
        }
        Projection { fields, slots }
    }
}

impl Slot {
    fn places(&self) -> impl Iterator<Item = usize> {
        self.field.into_iter().chain(self.text_field)
    }
}

impl Projection {
    /// The batch has just its fields.
    pub fn read(&self, batch: &RecordBatch) -> Result<Projected<'_>> {
        let columns = batch.columns().iter().map(|array| Cells::new(array));
        Ok(Projected {
            slots: &self.slots,
            columns: columns.collect::<Result<_, _>>().map_err(fault)?,
        })
    }
}

impl Projected<'_> {
    #[inline]
    fn cell(&self, slot: &Slot, row: usize) -> Cell<'_> {
        if let Some(place) = slot.text_field
            && let Cell::Text(text) = self.columns[place].get(row)
        {
            return Cell::Unfit(text);
        }
        slot.field
            .map_or(Cell::Null, |place| self.columns[place].get(row))
    }

    /// As [`Layout::identity`] packs it.
    #[inline]
    pub fn identity(&self, row: usize, packed: &mut Vec<u8>) {
        packed.clear();
        for slot in self.slots {
            self.cell(slot, row).pack(packed);
        }
    }

    pub fn row(&self, row: usize) -> Row {
        let mut packed = Vec::new();
        for slot in self.slots {
            slot.form.pack_value(&self.cell(slot, row), &mut packed);
        }
        Row::from_packed(packed)
    }
}

/// The row as it would be read back from a table.
pub fn as_stored(target: &Target, row: &Row) -> Row {
    let mut packed = Vec::with_capacity(row.size_bytes());
    for (column, value) in target.def.columns.iter().zip(row.values()) {
        let form = Form::of(column);
        match value {
            Value::Absent => value.pack(&mut packed),
            _ => form.pack_value(&form.cell(value), &mut packed),
        }
    }
    Row::from_packed(packed)
}
