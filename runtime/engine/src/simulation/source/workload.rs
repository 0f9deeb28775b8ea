//! The source's application: random writes and DDL.

use std::sync::Arc;

use tailrace_core::{
    change::Change,
    schema_change::{AlterEffects, SchemaChange},
    statement::Statement,
    table::TableName,
};

use super::Logged;
use crate::simulation::{
    scenario::SinkKind,
    tables::{
        CHILD, FIRST_WIDTH, KEY, Numbers, PARENT, PARENT_KEY, PEOPLE, POISONED_KEYS, Shape, Table,
        Tables, VALUE, WRITE, column_name, name, pack,
    },
    world::State,
};

const KEYS: u64 = 20;
const VALUES: u64 = 30;
const MOST_POISONED_ROWS: usize = 2;
/// Of a row from before the log. No write has it, even once DDL has negated it. It is prime, so
/// that such rows are rejected only when all are.
const UNWRITTEN: i128 = -10_007;

pub fn first_tables(sink: SinkKind) -> Tables {
    let keyed = Shape {
        width: FIRST_WIDTH,
        has_key: true,
        ..Shape::default()
    };
    let shapes = [
        ("t0", keyed),
        (
            "t1",
            Shape {
                has_unique_value: true,
                ..keyed
            },
        ),
        (
            "t2",
            Shape {
                has_key: !sink.takes_keyless_tables(),
                ..keyed
            },
        ),
        ("t3", keyed),
        (PARENT, keyed),
        (
            CHILD,
            Shape {
                cascades: !sink.takes_events(),
                ..keyed
            },
        ),
        (PEOPLE, keyed),
    ];
    let rows: Vec<_> = (0..12)
        .map(|key| vec![key, UNWRITTEN, 2 * key, key / 2])
        .collect();
    shapes
        .into_iter()
        .map(|(table, shape)| {
            (
                name(table),
                Table {
                    shape,
                    rows: rows.clone(),
                },
            )
        })
        .collect()
}

fn is_permanent(table: &TableName) -> bool {
    [PARENT, CHILD, PEOPLE].contains(&&*table.table)
}

impl State {
    pub fn take_transaction(&mut self) {
        let mut tables = self.source.now().clone();
        let mut events = Vec::new();
        let is_ddl = self.dice.one_in(14);
        if is_ddl {
            if let Some(change) = self.ddl(&mut tables) {
                let text = format!("{change:?}").replace("TableName { schema: \"s\", table: ", "");
                tracing::info!("source {}: {text:.130}", self.source.log.len() + 1);
                events.push(Logged::Ddl(change));
            }
        } else if !self.scenario.sink.is_lake() && self.dice.one_in(400) {
            events.extend(self.poison(&mut tables));
        } else {
            let size = if self.dice.one_in(20) {
                40
            } else {
                1 + self.dice.below(5)
            };
            for _ in 0..size {
                if self.scenario.truncates_in_transactions && self.dice.one_in(100) {
                    events.extend(self.truncate(&mut tables));
                }
                events.extend(self.write(&mut tables));
            }
        }
        let has_ddl = events.iter().any(|event| matches!(event, Logged::Ddl(_)));
        let source = &mut self.source;
        source.log.push(events);
        source.states.push(Arc::new(tables));
        let lag = if has_ddl {
            0
        } else {
            self.dice.below(3) as usize
        };
        source.visible = source.visible.max(source.log.len().saturating_sub(lag));
        self.logged.notify_waiters();
    }

    /// It need not exist.
    pub fn any_table(&mut self) -> TableName {
        name(
            self.dice
                .pick(&["t0", "t1", "t2", "t3", "t4", PARENT, CHILD, PEOPLE]),
        )
    }

    fn new_row(&mut self, key: i128, width: usize) -> Numbers {
        self.source.writes += 1;
        let mut row = vec![0; width];
        row[KEY] = key;
        row[WRITE] = self.source.writes;
        row[VALUE] = self.dice.below(VALUES).into();
        row
    }

    /// Inserts a row that the sink will never take. A lake takes any.
    fn poison(&mut self, tables: &mut Tables) -> Option<Logged> {
        let table = tables.get_mut(&name(PEOPLE))?;
        let poisoned = table
            .rows
            .iter()
            .filter(|row| row[KEY] >= POISONED_KEYS)
            .count();
        if poisoned == MOST_POISONED_ROWS {
            return None;
        }
        let row = self.new_row(POISONED_KEYS + poisoned as i128, table.shape.width);
        let change = Change::new(None, Some(pack(&row)));
        table.rows.push(row);
        Some(Logged::Row(name(PEOPLE), change))
    }

    /// Among a transaction's writes.
    fn truncate(&mut self, tables: &mut Tables) -> Option<Logged> {
        let name = self.any_table();
        let table = tables.get_mut(&name).filter(|_| *name.table != *PARENT)?;
        table.rows.clear();
        Some(Logged::Ddl(SchemaChange::Truncate(name)))
    }

    /// An insert, an update, which may change the key, or a delete. `None` if it would break a
    /// constraint.
    fn write(&mut self, tables: &mut Tables) -> Option<Logged> {
        let table_name = self.any_table();
        let table = tables.get(&table_name)?;
        let shape = table.shape;
        let key = i128::from(self.dice.below(KEYS));
        let mut before = table.rows.iter().find(|row| row[KEY] == key).cloned();
        if !shape.has_key && self.dice.one_in(2) {
            before = None;
        }
        let mut after = None;
        if before.is_none() || !self.dice.one_in(3) {
            let key = if self.dice.one_in(4) {
                self.dice.below(KEYS).into()
            } else {
                key
            };
            let mut row = self.new_row(key, shape.width);
            if shape.cascades {
                let parents = &tables[&name(PARENT)].rows;
                row[PARENT_KEY] =
                    parents.get(self.dice.below(KEYS) as usize % parents.len().max(1))?[KEY];
            }
            let conflicts = |other: &Numbers| {
                (shape.has_key && other[KEY] == row[KEY])
                    || (shape.has_unique_value && other[VALUE] == row[VALUE])
            };
            if table
                .rows
                .iter()
                .any(|other| Some(other) != before.as_ref() && conflicts(other))
            {
                return None;
            }
            after = Some(row);
        }

        let table = tables.get_mut(&table_name)?;
        table.take(|row| Some(row) == before.as_ref());
        table.rows.extend(after.clone());
        let child = tables.get_mut(&name(CHILD))?;
        if table_name == name(PARENT)
            && child.shape.cascades
            && let Some(before) = &before
        {
            child.cascade(before[KEY], after.as_ref().map(|row| row[KEY]));
        }
        Some(Logged::Row(
            table_name,
            Change::new(before.as_deref().map(pack), after.as_deref().map(pack)),
        ))
    }

    fn ddl(&mut self, tables: &mut Tables) -> Option<SchemaChange> {
        let name = self.any_table();
        let statement = Statement::default();
        let Some(table) = tables.get_mut(&name) else {
            let has_key = !self.scenario.sink.takes_keyless_tables() || !self.dice.one_in(3);
            let has_unique_value = has_key && self.dice.one_in(3);
            let shape = Shape {
                width: FIRST_WIDTH,
                has_key,
                has_unique_value,
                cascades: false,
            };
            tables.insert(name.clone(), Table::empty(shape));
            return Some(SchemaChange::Create {
                def: shape.def(&name),
                name,
                statement,
                like: None,
            });
        };
        // A sink of events keeps the rows that the other kinds would remove.
        let kinds = if self.scenario.sink.takes_events() {
            4
        } else {
            9
        };
        match self.dice.below(kinds) {
            0..=2 => {
                let added_columns = vec![column_name(&name, table.shape.width)];
                table.widen(table.shape.width + 1);
                let effects = AlterEffects {
                    added_columns,
                    ..AlterEffects::default()
                };
                Some(SchemaChange::Alter {
                    def: table.shape.def(&name),
                    name,
                    statement,
                    effects,
                })
            }
            3 => {
                for row in &mut table.rows {
                    row[WRITE] = -row[WRITE];
                }
                if self.scenario.sink.takes_events() || self.dice.one_in(2) {
                    return Some(SchemaChange::Unrepeatable(name));
                }
                if *name.table != *PARENT {
                    table.rows.pop();
                }
                Some(SchemaChange::Unsure(name))
            }
            4 if *name.table != *PARENT => {
                table.rows.clear();
                Some(SchemaChange::Truncate(name))
            }
            _ if is_permanent(&name) => None,
            5 => {
                tables.remove(&name);
                Some(SchemaChange::Drop(name))
            }
            _ => self.rename(name, tables),
        }
    }

    /// To a free name, or else a swap.
    fn rename(&mut self, from: TableName, tables: &mut Tables) -> Option<SchemaChange> {
        let to = name(&format!("t{}", self.dice.below(5)));
        if from == to {
            return None;
        }
        let moved = tables.remove(&from)?;
        let Some(displaced) = tables.insert(to.clone(), moved) else {
            return Some(SchemaChange::Rename(vec![(from, to)]));
        };
        tables.insert(from.clone(), displaced);
        let aside = name("aside");
        Some(SchemaChange::Rename(vec![
            (from.clone(), aside.clone()),
            (to.clone(), from),
            (aside, to),
        ]))
    }
}
