//! The simulation's shared state, and its dice.

use std::{
    cell::Cell,
    sync::{Arc, Mutex, MutexGuard},
};

use object_store::memory::InMemory;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tailrace_core::table::TableName;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    scenario::{Scenario, SinkKind, Transform},
    sink::SinkState,
    source::SourceState,
    tables::Numbers,
};
use crate::limits::Limits;

pub const NODES: usize = 4;
/// The seeds from here on have a lake, and no others do.
pub const FIRST_LAKE_SEED: u64 = 1_000_000_000;

thread_local! {
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// The wall clock, which follows simulated time.
pub fn clock() -> i64 {
    const YEAR_2030_MS: i64 = 1_893_456_000_000;
    YEAR_2030_MS + BEGAN.get().unwrap().elapsed().as_millis() as i64
}

pub struct Dice(StdRng);

impl Dice {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0.random_range(0..limit)
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())].clone()
    }

    fn scenario(&mut self, has_lake: bool) -> Scenario {
        let sink = match self.below(5) {
            _ if has_lake => SinkKind::Lake {
                follows_alter: !self.one_in(4),
            },
            0 => SinkKind::Keys {
                follows_alter: self.one_in(2),
            },
            1 => SinkKind::Events {
                consistent_snapshots: self.one_in(2),
            },
            _ => SinkKind::Tables,
        };
        let excluded = self.pick(&Scenario::EXCLUSIONS);
        Scenario {
            sink,
            delivery: self.pick(sink.deliveries()),
            transform: self.pick(&Transform::ALL),
            excluded,
            once_excluded: excluded.into_iter().collect(),
            repairs_on_schedule: !sink.takes_events() && self.one_in(4),
            truncates_in_transactions: !sink.takes_events() && self.one_in(2),
            is_upgraded: !self.one_in(3),
            key_groups: 1 + self.below(16),
            interval_ms: 50 + self.below(2000),
            has_missed_ddl: false,
        }
    }

    /// Small enough that every limit is met.
    fn limits(&mut self) -> Limits {
        Limits {
            lanes_per_worker: self.0.random_range(1..4),
            chunks_per_worker: self.0.random_range(1..3),
            window_bytes: 4000,
            batch_bytes: self.0.random_range(100..1000),
            chunk_bytes: self.0.random_range(1..8),
            snapshots_at_once: self.0.random_range(1..8),
            paused_memory_bytes: self.0.random_range(100..2000),
            ..Limits::default()
        }
    }
}

pub struct NodeState {
    pub frozen_until: Instant,
    pub cut_off_until: Instant,
    /// Cancelled when the node crashes.
    pub life: CancellationToken,
}

pub struct State {
    pub dice: Dice,
    pub scenario: Scenario,
    /// One request in so many goes wrong; 0 for none.
    pub fault_odds: u64,
    pub limits: Limits,
    pub nodes: Vec<NodeState>,
    pub source: SourceState,
    pub logged: Arc<Notify>,
    pub sink: SinkState,
    pub objects: Arc<InMemory>,
    violations: Vec<String>,
}

impl State {
    pub fn require(&mut self, holds: bool, rule: &str, table: &TableName) {
        if !holds {
            tracing::error!("{rule}: {table}");
            self.violations.push(format!("{rule}: {table}"));
        }
    }

    pub fn require_no_violation(&self) -> Result<(), String> {
        match self.violations.first() {
            Some(violation) => Err(violation.clone()),
            None => Ok(()),
        }
    }

    /// The first way in which the sink is not what the source's present state calls for.
    pub fn difference(&self) -> Option<String> {
        let source = self.source.now();
        for (name, table) in source
            .iter()
            .filter(|(name, _)| self.scenario.captures(&name.table))
        {
            let expected = self.scenario.expected_rows(&name.table, table);
            let Some(found) = self.sink.tables.get(name) else {
                return Some(format!("the sink lacks {name}"));
            };
            let mut found = found.rows.clone();
            found.sort();
            if self.sink.may_keep_deleted_rows(name) {
                found.retain(|row| expected.contains(row));
            }
            if found != expected {
                let only = |ours: &[Numbers], theirs: &[Numbers]| {
                    Vec::from_iter(ours.iter().filter(|row| !theirs.contains(row)).cloned())
                };
                let (missing, extra) = (only(&expected, &found), only(&found, &expected));
                return Some(format!(
                    "{name} in the sink lacks {missing:?} and has {extra:?} too many"
                ));
            }
        }
        if let Some(aside) = self.sink.asides.keys().next() {
            return Some(format!("the sink still has {aside}"));
        }
        if self.scenario.has_missed_ddl {
            return None;
        }
        // In a lake, a dropped table stays, with no rows.
        let is_lake = self.scenario.sink.is_lake();
        let tables = self.sink.tables.iter();
        let mut kept = tables.filter(|(_, table)| !is_lake || !table.rows.is_empty());
        let (orphan, _) = kept.find(|(name, _)| !source.contains_key(*name))?;
        Some(format!("the sink still has {orphan}"))
    }
}

#[derive(Clone)]
pub struct World(Arc<Mutex<State>>);

impl World {
    pub fn new(seed: u64) -> Self {
        BEGAN.set(Some(Instant::now()));
        let mut dice = Dice(StdRng::seed_from_u64(seed));
        let scenario = dice.scenario(seed >= FIRST_LAKE_SEED);
        tracing::info!("{scenario:?}");
        let node = |_| NodeState {
            frozen_until: Instant::now(),
            cut_off_until: Instant::now(),
            life: CancellationToken::new(),
        };
        Self(Arc::new(Mutex::new(State {
            fault_odds: dice.pick(&[60, 200, 1000]),
            limits: dice.limits(),
            nodes: (0..NODES).map(node).collect(),
            source: SourceState::new(scenario.sink),
            logged: Arc::default(),
            sink: SinkState::default(),
            objects: Arc::default(),
            violations: Vec::new(),
            scenario,
            dice,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn below(&self, limit: u64) -> u64 {
        self.lock().dice.below(limit)
    }

    pub fn one_in(&self, odds: u64) -> bool {
        self.lock().dice.one_in(odds)
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        self.lock().dice.pick(choices)
    }

    pub fn crash(&self, node: usize) {
        let node = &mut self.lock().nodes[node];
        std::mem::take(&mut node.life).cancel();
        node.frozen_until = Instant::now();
    }
}
