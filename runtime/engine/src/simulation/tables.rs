//! The simulated tables, whose rows are a few numbers each.

use std::{collections::BTreeMap, sync::Arc};

use tailrace_core::{
    row::{Row, Value},
    table::{
        Column, DataType, ForeignKey, Index, IndexKind, IndexPart, Reaction, TableDef, TableName,
    },
};

/// The places in a row. Each column that DDL adds comes after these, and is 0.
pub const KEY: usize = 0;
/// A number that no other write has.
pub const WRITE: usize = 1;
/// From a small range, and unique if the table has a second unique key.
pub const VALUE: usize = 2;
/// In the child: the key of its parent.
pub const PARENT_KEY: usize = 3;
pub const FIRST_WIDTH: usize = 4;

/// The sink never takes a row with a key from here on, and the source never changes one.
pub const POISONED_KEYS: i128 = 100;

/// These three are never dropped or renamed. The others are `t0` to `t4`.
pub const PARENT: &str = "parent";
pub const CHILD: &str = "child";
/// The one that transforms match.
pub const PEOPLE: &str = "people";

pub type Numbers = Vec<i128>;
pub type Tables = BTreeMap<TableName, Table>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub shape: Shape,
    pub rows: Vec<Numbers>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shape {
    pub width: usize,
    pub has_key: bool,
    pub has_unique_value: bool,
    /// It follows the deletes and the changes of key of its parent, unlogged.
    pub cascades: bool,
}

pub fn name(table: &str) -> TableName {
    TableName::new("s", table)
}

pub fn pack(row: &[i128]) -> Row {
    row.iter().map(|&number| Value::Int(number)).collect()
}

pub fn unpack(row: &Row) -> Numbers {
    let number = |value| match value {
        Value::Int(number) => number,
        // A repair deletes by the key alone.
        Value::Absent => 0,
        other => panic!("a simulated row holds {other:?}"),
    };
    row.values().map(number).collect()
}

/// The transformed table's columns have names of their own, or new tables would pass for copies of
/// it.
pub fn column_name(table: &TableName, place: usize) -> String {
    let letter = if *table.table == *PEOPLE { 'p' } else { 'c' };
    format!("{letter}{place}")
}

impl Shape {
    pub fn of(def: &TableDef) -> Self {
        Self {
            width: def.columns.len(),
            has_key: !def.key().is_empty(),
            has_unique_value: def.has_second_unique_key(),
            cascades: !def.foreign_keys.is_empty(),
        }
    }

    pub fn def(&self, table: &TableName) -> Arc<TableDef> {
        let column = |place| Column {
            nullable: false,
            ..Column::plain(
                &column_name(table, place),
                DataType::Int {
                    bytes: 4,
                    unsigned: false,
                },
            )
        };
        let index = |kind, place| Index {
            name: format!("{kind:?}"),
            kind,
            parts: vec![IndexPart {
                column: Some(column_name(table, place)),
                prefix: None,
            }],
        };
        let mut def = TableDef {
            columns: (0..self.width).map(column).collect(),
            ..TableDef::default()
        };
        if self.has_key {
            def.indexes.push(index(IndexKind::Primary, KEY));
        }
        if self.has_unique_value {
            def.indexes.push(index(IndexKind::Unique, VALUE));
        }
        if self.cascades {
            def.foreign_keys.push(ForeignKey {
                name: "to_parent".into(),
                columns: vec![column_name(table, PARENT_KEY)],
                parent: name(PARENT),
                parent_columns: vec![column_name(&name(PARENT), KEY)],
                on_delete: Reaction::Cascade,
                on_update: Reaction::Cascade,
            });
        }
        Arc::new(def)
    }
}

impl Table {
    pub fn empty(shape: Shape) -> Self {
        Self {
            shape,
            rows: Vec::new(),
        }
    }

    pub fn widen(&mut self, width: usize) {
        self.shape.width = width;
        for row in &mut self.rows {
            row.resize(width, 0);
        }
    }

    /// Removes the first row that matches.
    pub fn take(&mut self, matches: impl Fn(&Numbers) -> bool) -> Option<Numbers> {
        let at = self.rows.iter().position(matches)?;
        Some(self.rows.remove(at))
    }

    /// The parent with this key has been deleted, or has a new key.
    pub fn cascade(&mut self, parent_key: i128, new_key: Option<i128>) {
        match new_key {
            None => self.rows.retain(|row| row[PARENT_KEY] != parent_key),
            Some(new_key) => {
                for row in self
                    .rows
                    .iter_mut()
                    .filter(|row| row[PARENT_KEY] == parent_key)
                {
                    row[PARENT_KEY] = new_key;
                }
            }
        }
    }
}
