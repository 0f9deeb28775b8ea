//! Boils changes down to their net effect per key, for sinks that keep tables.
//!
//! Applying every delete and then every upsert gives the same rows as applying the changes in
//! order, even where the sink takes keys with different bytes for equal: the rows that survive were
//! all in the source at once, so none displaces another, and a delete can only remove a row that
//! an upsert then restores. That takes a key and whole images, and no cascades.

use std::{collections::HashMap, sync::Arc};

use super::{change::Change, row::Row, table::TableName, target::Target};

/// What a sink is to do to one table, next.
#[derive(Debug, PartialEq)]
pub enum Operation {
    /// Each row has at least its key.
    Delete(Arc<Target>, Vec<Row>),
    Upsert(Arc<Target>, Vec<Row>),
    /// Under [`Handling::Strict`]: rows whose keys were there before.
    Update(Arc<Target>, Vec<Row>),
    /// Under [`Handling::Strict`]: rows whose keys were not.
    Insert(Arc<Target>, Vec<Row>),
    InOrder(Arc<Target>, Vec<Change>),
}

/// What is to become of a change. Those to one table must not be merged in both ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    /// It is merged, and a row that remains takes the place of any in its way.
    Upsert,
    /// It is merged, and new rows are told from old ones, so that none need displace another.
    Strict,
    /// It comes after all earlier changes to its table, and before all later ones.
    InOrder,
}

/// In the order in which they are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verb {
    Delete,
    Upsert,
    Update,
    Insert,
    /// The row came and went.
    Nothing,
}

struct Effect {
    /// The key's first bytes, which settle most comparisons.
    prefix: u128,
    key: std::ops::Range<usize>,
    target: Arc<Target>,
    row: Row,
    verb: Verb,
    may_exist: bool,
}

#[derive(Default)]
struct Table {
    keys: Vec<u8>,
    effects: Vec<Effect>,
}

/// Changes to different tables keep their order only if both are [`Handling::InOrder`].
pub fn plan(
    changes: Vec<(Arc<Target>, Change)>,
    handling: impl Fn(&Target, &Change) -> Handling,
) -> Vec<Operation> {
    let mut operations = Vec::new();
    let mut tables: Vec<Table> = Vec::new();
    let mut places: HashMap<TableName, usize> = HashMap::new();
    let mut known: Vec<Option<(u64, usize)>> = vec![None; 64];
    for (target, change) in changes {
        let slot = &mut known[target.id as usize % 64];
        let place = match *slot {
            Some((id, place)) if id == target.id => place,
            _ => *places.entry(target.name.clone()).or_insert(tables.len()),
        };
        *slot = Some((target.id, place));
        if place == tables.len() {
            tables.push(Table::default());
        }
        let table = &mut tables[place];
        let arrives = change.before.is_none() || change.alters(&target.key);
        let verb = match handling(&target, &change) {
            Handling::Upsert => Verb::Upsert,
            Handling::Strict if arrives => Verb::Insert,
            Handling::Strict => Verb::Update,
            Handling::InOrder => {
                table.drain(&mut operations);
                match operations.last_mut() {
                    Some(Operation::InOrder(last, run)) if last.id == target.id => run.push(change),
                    _ => operations.push(Operation::InOrder(target, vec![change])),
                }
                continue;
            }
        };
        let vacates = change.after.is_none() || arrives;
        if let Some(before) = change.before.filter(|_| vacates) {
            table.push(target.clone(), before, Verb::Delete, change.may_exist);
        }
        if let Some(after) = change.after {
            table.push(target, after, verb, change.may_exist);
        }
    }
    for table in &mut tables {
        table.drain(&mut operations);
    }
    operations
}

impl Effect {
    /// Takes in the effect before it on the same key.
    fn follow(&mut self, earlier: &Self) {
        self.may_exist |= earlier.may_exist;
        let was_absent = matches!(earlier.verb, Verb::Insert | Verb::Nothing);
        self.verb = match self.verb {
            Verb::Delete if was_absent && !self.may_exist => Verb::Nothing,
            Verb::Update | Verb::Insert if was_absent => Verb::Insert,
            Verb::Update | Verb::Insert => Verb::Update,
            unchanged => unchanged,
        };
    }
}

impl Table {
    fn push(&mut self, target: Arc<Target>, row: Row, verb: Verb, may_exist: bool) {
        let start = self.keys.len();
        row.pack_columns(&target.key, &mut self.keys);
        self.effects.push(Effect {
            prefix: prefix(&self.keys[start..]),
            key: start..self.keys.len(),
            target,
            row,
            verb,
            may_exist,
        });
    }

    /// Rows leave in key order, which is the order that an index likes best.
    fn drain(&mut self, operations: &mut Vec<Operation>) {
        let key = |effect: &Effect| &self.keys[effect.key.clone()];
        let compare =
            |a: &Effect, b: &Effect| a.prefix.cmp(&b.prefix).then_with(|| key(a).cmp(key(b)));
        self.effects.sort_by(compare);
        self.effects.dedup_by(|later, kept| {
            let is_same_key = compare(later, kept).is_eq();
            if is_same_key {
                later.follow(kept);
                std::mem::swap(later, kept);
            }
            is_same_key
        });
        let kind = |effect: &Effect| (effect.verb, effect.target.id);
        self.effects.sort_by_key(kind);
        for run in self.effects.chunk_by_mut(|a, b| kind(a) == kind(b)) {
            let target = run[0].target.clone();
            let rows = run
                .iter_mut()
                .map(|effect| std::mem::take(&mut effect.row))
                .collect();
            operations.push(match run[0].verb {
                Verb::Delete => Operation::Delete(target, rows),
                Verb::Upsert => Operation::Upsert(target, rows),
                Verb::Update => Operation::Update(target, rows),
                Verb::Insert => Operation::Insert(target, rows),
                Verb::Nothing => continue,
            });
        }
        self.effects.clear();
        self.keys.clear();
    }
}

/// Where two keys' prefixes differ, they sort as the keys do.
fn prefix(key: &[u8]) -> u128 {
    let mut bytes = [0; size_of::<u128>()];
    let length = key.len().min(bytes.len());
    bytes[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::row::Value;

    fn row(key: i128, value: i128) -> Row {
        Row::from_iter([Value::Int(key), Value::Int(value)])
    }

    fn keyed() -> Arc<Target> {
        let name = TableName::new("a", "t");
        Arc::new(Target {
            key: vec![0],
            ..Target::new(1, name.clone(), name, Arc::default())
        })
    }

    #[test]
    fn only_the_last_state_of_each_key_remains() {
        let target = keyed();
        let changes = [
            Change::new(None, Some(row(3, 0))),
            Change::new(Some(row(3, 0)), Some(row(3, 1))),
            Change::new(Some(row(2, 0)), Some(row(1, 0))),
            Change::new(None, Some(row(4, 0))),
            Change::new(Some(row(4, 0)), None),
        ];
        let operations = plan(
            changes.map(|change| (target.clone(), change)).into(),
            |_, _| Handling::Upsert,
        );
        let deletes = Operation::Delete(target.clone(), vec![row(2, 0), row(4, 0)]);
        assert_eq!(
            operations,
            [
                deletes,
                Operation::Upsert(target, vec![row(1, 0), row(3, 1)])
            ]
        );
    }

    #[test]
    fn strictly_new_rows_are_told_from_old_ones() {
        let target = keyed();
        let changes = [
            Change::new(None, Some(row(1, 0))),
            Change::new(Some(row(1, 0)), Some(row(1, 1))),
            Change::new(Some(row(2, 0)), None),
            Change::new(None, Some(row(2, 1))),
            Change::new(None, Some(row(3, 0))),
            Change::new(Some(row(3, 0)), None),
            Change::new(Some(row(4, 0)), Some(row(5, 0))),
        ];
        let operations = plan(
            changes.map(|change| (target.clone(), change)).into(),
            |_, _| Handling::Strict,
        );
        let expected = [
            Operation::Delete(target.clone(), vec![row(4, 0)]),
            Operation::Update(target.clone(), vec![row(2, 1)]),
            Operation::Insert(target, vec![row(1, 1), row(5, 0)]),
        ];
        assert_eq!(operations, expected);
    }

    #[test]
    fn keys_that_differ_only_at_their_ends_stay_apart() {
        let target = keyed();
        let [first, second] = ["a long key that ends in 1", "a long key that ends in 2"]
            .map(|key| Row::from_iter([Value::Bytes(key.as_bytes())]));
        let changes = [&second, &first, &second]
            .map(|row| (target.clone(), Change::new(None, Some(row.clone()))));
        assert_eq!(
            plan(changes.into(), |_, _| Handling::Upsert),
            [Operation::Upsert(target, vec![first, second])]
        );
    }

    #[test]
    fn a_partial_image_keeps_its_place() {
        let target = keyed();
        let partial = Change {
            partial: true,
            ..Change::new(Some(row(1, 0)), Some(row(1, 1)))
        };
        let changes = [
            Change::new(None, Some(row(1, 0))),
            partial.clone(),
            Change::new(Some(row(1, 1)), None),
        ];
        let operations = plan(
            changes.map(|change| (target.clone(), change)).into(),
            |_, change| {
                if change.partial {
                    Handling::InOrder
                } else {
                    Handling::Upsert
                }
            },
        );
        let expected = [
            Operation::Upsert(target.clone(), vec![row(1, 0)]),
            Operation::InOrder(target.clone(), vec![partial]),
            Operation::Delete(target, vec![row(1, 1)]),
        ];
        assert_eq!(operations, expected);
    }
}
