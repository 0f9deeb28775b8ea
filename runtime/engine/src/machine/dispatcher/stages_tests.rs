//! Random transactions are staged, merged and written to a small database with collated keys,
//! unique values and cascades, which must then equal the one that made them.

use std::{collections::BTreeMap, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tailrace_core::{
    change::Change,
    net_effect::{self, Handling, Operation},
    row::{Row, Value},
    sink::Stage,
    table::{Column, Index, IndexKind, IndexPart, TableDef, TableName},
    target::{CascadeGroup, Target},
};

use super::stages::Stager;
use crate::protocol::{StageNumber, gather_stages};

type Changes = Vec<(Arc<Target>, Change)>;
/// A key, a unique value, the key of a parent in the table above, and a number of its own.
type Record = [String; 4];

const KEY: usize = 0;
const UNIQUE: usize = 1;
const PARENT: usize = 2;
/// Each is the child of the one before.
const TABLES: usize = 3;

/// The collation ignores case and accents.
fn equal(a: &str, b: &str) -> bool {
    let fold = |text: &str| text.to_lowercase().replace('é', "e");
    fold(a) == fold(b)
}

fn target(table: usize) -> Arc<Target> {
    let column = |name| Column {
        collation: Some("utf8mb4_0900_ai_ci".into()),
        nullable: false,
        ..Column::text(name, Some(20))
    };
    let index = |name: &str, kind| Index {
        name: name.into(),
        kind,
        parts: vec![IndexPart {
            column: Some(name.into()),
            prefix: None,
        }],
    };
    let def = TableDef {
        columns: ["id", "code", "parent", "n"].map(column).into(),
        indexes: vec![
            index("id", IndexKind::Primary),
            index("code", IndexKind::Unique),
        ],
        ..TableDef::default()
    };
    let name = TableName::new("s", &format!("t{table}"));
    let group = CascadeGroup {
        referenced: if table + 1 < TABLES {
            vec![KEY]
        } else {
            Vec::new()
        },
        keys: Vec::new(),
        may_be_overtaken: true,
        caseless: Vec::new(),
    };
    Arc::new(Target {
        seed: 0,
        cascade_group: Some(group),
        ..Target::new(table as u64, name.clone(), name, Arc::new(def))
    })
}

fn pack(record: &Record) -> Row {
    let values = record.iter().map(|text| Value::Bytes(text.as_bytes()));
    values.collect()
}

fn unpack(row: &Row) -> Record {
    [0, 1, 2, 3].map(|at| match row.get(at) {
        Value::Bytes(text) => String::from_utf8(text.into()).unwrap(),
        other => panic!("a row holds {other:?}"),
    })
}

/// A statement met a row that was not its own.
struct Clash;

#[derive(Clone, Debug, Default, PartialEq)]
struct Database([BTreeMap<String, Record>; TABLES]);

impl Database {
    fn remove(&mut self, table: usize, key: &str) {
        self.0[table].retain(|own, _| !equal(own, key));
    }

    fn insert(&mut self, table: usize, record: Record) -> Result<(), Clash> {
        let meets = |other: &Record| {
            [KEY, UNIQUE]
                .iter()
                .any(|&at| equal(&other[at], &record[at]))
        };
        if self.0[table].values().any(meets) {
            return Err(Clash);
        }
        self.0[table].insert(record[KEY].clone(), record);
        Ok(())
    }

    fn apply(&mut self, target: &Target, change: &Change) -> Result<(), Clash> {
        let table = target.id as usize;
        let [before, after] = [&change.before, &change.after].map(|row| row.as_ref().map(unpack));
        if let Some(before) = &before {
            self.remove(table, &before[KEY]);
        }
        if let Some(after) = &after {
            self.insert(table, after.clone())?;
        }
        if let Some(before) = before.filter(|_| target.cascades(change)) {
            self.cascade(
                table + 1,
                &before[KEY],
                after.map(|after| after[KEY].clone()),
            );
        }
        Ok(())
    }

    fn cascade(&mut self, table: usize, parent: &str, new_parent: Option<String>) {
        let Some(rows) = self.0.get_mut(table) else {
            return;
        };
        let children = rows.extract_if(.., |_, row| equal(&row[PARENT], parent));
        for (key, mut child) in children.collect::<Vec<_>>() {
            match &new_parent {
                Some(new_parent) => {
                    child[PARENT].clone_from(new_parent);
                    self.0[table].insert(key, child);
                }
                None => self.cascade(table + 1, &key, None),
            }
        }
    }

    /// As a SQL sink does.
    fn write(&mut self, stages: Vec<Stage>) -> Result<(), Clash> {
        for stage in stages {
            let operations = match stage {
                Stage::Merged(changes) => net_effect::plan(changes, |_, _| Handling::Strict),
                Stage::InOrder(changes) => net_effect::plan(changes, |_, _| Handling::InOrder),
            };
            for operation in operations {
                self.carry_out(operation)?;
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, operation: Operation) -> Result<(), Clash> {
        let (target, rows, removes, adds) = match operation {
            Operation::Delete(target, rows) => (target, rows, true, false),
            Operation::Update(target, rows) => (target, rows, true, true),
            Operation::Insert(target, rows) => (target, rows, false, true),
            Operation::Upsert(..) => panic!("a staged row may displace another"),
            Operation::InOrder(target, changes) => {
                return changes
                    .iter()
                    .try_for_each(|change| self.apply(&target, change));
            }
        };
        for record in rows.iter().map(unpack) {
            if removes {
                self.remove(target.id as usize, &record[KEY]);
            }
            if adds {
                self.insert(target.id as usize, record)?;
            }
        }
        Ok(())
    }
}

struct Source {
    dice: StdRng,
    database: Database,
    targets: [Arc<Target>; TABLES],
    /// How many different values a column has, case and accents aside.
    values: u32,
}

impl Source {
    fn new(seed: u64) -> Self {
        let mut dice = StdRng::seed_from_u64(seed);
        Self {
            values: dice.random_range(3..40),
            dice,
            database: Database::default(),
            targets: [0, 1, 2].map(target),
        }
    }

    fn text(&mut self) -> String {
        let letter = ["e", "e", "E", "E", "é"][self.dice.random_range(0..5)];
        format!("{letter}{}", self.dice.random_range(0..self.values))
    }

    /// `None` if it would break a constraint.
    fn change(&mut self) -> Option<(Arc<Target>, Change)> {
        let table = self.dice.random_range(0..TABLES);
        let key = self.text();
        let mut rows = self.database.0[table].values();
        let before = rows.find(|row| equal(&row[KEY], &key)).cloned();
        let fresh = [key, self.text(), self.text(), self.text()];
        let mut after = before.clone().unwrap_or(fresh);
        let is_delete = before.is_some() && self.dice.random_ratio(1, 3);
        let changed = [KEY, UNIQUE, UNIQUE, PARENT, PARENT, 3, 3, 3][self.dice.random_range(0..8)];
        after[changed] = self.text();
        let checks_keys = !self.dice.random_ratio(1, 30);
        let keeps_parent = before
            .as_ref()
            .is_some_and(|before| before[PARENT] == after[PARENT]);
        if table > 0 && checks_keys && !is_delete && !keeps_parent {
            let mut parents = self.database.0[table - 1].keys();
            parents.find(|parent| equal(parent, &after[PARENT]))?;
        }
        let after = Some(pack(&after)).filter(|_| !is_delete);
        let change = Change {
            cascades: checks_keys,
            ..Change::new(before.as_ref().map(pack), after)
        };
        let mut next = self.database.clone();
        next.apply(&self.targets[table], &change).ok()?;
        self.database = next;
        Some((self.targets[table].clone(), change))
    }

    fn batch(&mut self) -> Changes {
        let size = self.dice.random_range(1..30);
        (0..size).filter_map(|_| self.change()).collect()
    }
}

#[test]
fn a_staged_batch_either_clashes_or_gives_the_rows_of_the_source() {
    let (mut batches, mut clashes) = (0, 0);
    for seed in 0..1500 {
        let mut source = Source::new(seed);
        let mut sink = Database::default();
        let mut stager = Stager::default();
        for number in 1..20_u64 {
            let changes = source.batch();
            let uncommitted = source.dice.random_range(0..3);
            let committed = (number - 1).saturating_sub(uncommitted);
            let stages = stager.stage(number, committed, &changes);
            batches += 1;
            match sink.write(gather_stages(&changes, &stages, |_| true)) {
                Ok(()) => assert_eq!(sink, source.database, "seed {seed}, batch {number}"),
                Err(Clash) => {
                    clashes += 1;
                    sink = source.database.clone();
                }
            }
        }
    }
    assert!(
        0 < clashes && clashes < batches / 2,
        "{clashes} of {batches}"
    );
}

#[test]
fn collated_keys_unique_values_and_cascades_leave_other_rows_to_go_ahead() {
    let [orders, items, _] = [0, 1, 2].map(target);
    let row = |texts: [&str; 4]| Some(pack(&texts.map(String::from)));
    let mut stager = Stager::default();
    let first = [
        (
            orders.clone(),
            Change::new(row(["o1", "c1", "", "0"]), row(["o1", "c2", "", "0"])),
        ),
        (
            orders.clone(),
            Change::new(row(["o2", "c3", "", "0"]), None),
        ),
    ];
    stager.stage(1, 0, &first);

    let second = [
        (&orders, row(["o3", "c4", "", "0"]), None),
        (&orders, None, row(["o4", "c5", "", "0"])),
        (&items, None, row(["i1", "c1", "o4", "0"])),
        (
            &orders,
            row(["o5", "c6", "", "0"]),
            row(["o5", "c7", "", "0"]),
        ),
        (
            &orders,
            row(["o1", "c2", "", "0"]),
            row(["o1", "c2", "", "1"]),
        ),
        (&orders, None, row(["o6", "C1", "", "0"])),
        (&orders, None, row(["O2", "c8", "", "0"])),
    ]
    .map(|(target, before, after)| (target.clone(), Change::new(before, after)));
    let stages = stager.stage(2, 0, &second);
    let go_ahead: Vec<_> = stages
        .iter()
        .map(|&stage| stage < StageNumber::FIRST_IN_TURN)
        .collect();
    assert_eq!(go_ahead, [false, true, true, true, false, false, false]);
}
