//! What the simulated user asks for, and what the sink must then hold.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tailrace_crds::spec::Delivery;

use super::tables::{
    CHILD, FIRST_WIDTH, KEY, Numbers, PARENT, PEOPLE, POISONED_KEYS, Table, VALUE,
};

/// The kinds of sink.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SinkKind {
    Tables,
    /// One that cannot follow an ALTER has the table snapshotted again.
    Keys {
        follows_alter: bool,
    },
    Events {
        consistent_snapshots: bool,
    },
    Lake {
        follows_alter: bool,
    },
}

impl SinkKind {
    pub fn deliveries(self) -> &'static [Delivery] {
        match self {
            Self::Tables => &[
                // Twice as often, for its ordered batches.
                Delivery::ExactlyOnce,
                Delivery::ExactlyOnce,
                Delivery::TwoPhase,
                Delivery::AtLeastOnce,
            ],
            Self::Keys { .. } => &[Delivery::AtLeastOnce],
            Self::Events { .. } => &[Delivery::ExactlyOnce, Delivery::AtLeastOnce],
            Self::Lake { .. } => &[Delivery::ExactlyOnce, Delivery::TwoPhase],
        }
    }

    pub fn takes_events(self) -> bool {
        matches!(self, Self::Events { .. })
    }

    pub fn is_lake(self) -> bool {
        matches!(self, Self::Lake { .. })
    }

    pub fn takes_keyless_tables(self) -> bool {
        matches!(self, Self::Tables | Self::Lake { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    None,
    /// Rows cross it as their values change.
    Filter,
    /// It hides a column, and passes no later one.
    Select,
}

impl Transform {
    pub const ALL: [Self; 3] = [Self::None, Self::Filter, Self::Select];

    fn spec(self) -> Value {
        let pattern = [format!("s.{PEOPLE}")];
        match self {
            Self::None => json!([]),
            Self::Filter => json!([{"match": pattern, "where": "p2 < 15"}]),
            Self::Select => json!([{"match": pattern, "select": "p0, p1, p2 + 1000 AS p2, p3"}]),
        }
    }

    pub fn apply(self, rows: &mut Vec<Numbers>) {
        match self {
            Self::None => {}
            Self::Filter => rows.retain(|row| row[VALUE] < 15),
            Self::Select => {
                for row in rows {
                    row.truncate(FIRST_WIDTH);
                    row[VALUE] += 1000;
                }
            }
        }
    }
}

/// The spec, as far as the simulation varies it.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub sink: SinkKind,
    pub delivery: Delivery,
    pub transform: Transform,
    /// The child or its parent, if one is not captured.
    pub excluded: Option<&'static str>,
    /// Those that are not, or once were not.
    pub once_excluded: BTreeSet<&'static str>,
    pub repairs_on_schedule: bool,
    pub truncates_in_transactions: bool,
    /// Until it is, tables are written by key group under `ExactlyOnce` too, as an earlier release
    /// did.
    pub is_upgraded: bool,
    pub key_groups: u64,
    pub interval_ms: u64,
    /// The job has been reset, or replaced from a savepoint, or its sink has been restored or rolled
    /// back. It has then missed some DDL, so the sink may keep tables that the source has dropped.
    pub has_missed_ddl: bool,
}

impl Scenario {
    pub const EXCLUSIONS: [Option<&'static str>; 4] = [None, None, Some(CHILD), Some(PARENT)];
    pub fn spec(&self) -> Value {
        let mut tables = vec!["s.*".to_owned()];
        tables.extend(self.excluded.map(|table| format!("!s.{table}")));
        let verify = self
            .repairs_on_schedule
            .then(|| json!({"every": "2s", "repair": true}));
        let interval = format!("{}ms", self.interval_ms);
        let iceberg = self
            .sink
            .is_lake()
            .then(|| json!({"commitInterval": interval}));
        json!({
            "source": {"tables": tables},
            "sink": {
                "iceberg": iceberg,
                "delivery": self.delivery,
                "existingRows": if self.has_missed_ddl { "Replace" } else { "Fail" },
            },
            "transforms": self.transform.spec(),
            "verify": verify,
            "keyGroups": self.key_groups,
            "checkpoint": {"url": "memory", "interval": interval},
        })
    }

    pub fn captures(&self, table: &str) -> bool {
        self.excluded != Some(table)
    }

    /// The rows that the sink must have of a source table, sorted.
    pub fn expected_rows(&self, name: &str, table: &Table) -> Vec<Numbers> {
        let mut rows = table.rows.clone();
        rows.retain(|row| row[KEY] < POISONED_KEYS);
        if name == PEOPLE {
            self.transform.apply(&mut rows);
        }
        if self.sink.takes_events() {
            // An event that was sent gets no later column.
            for row in &mut rows {
                row.truncate(FIRST_WIDTH);
            }
        }
        rows.sort();
        rows
    }
}
