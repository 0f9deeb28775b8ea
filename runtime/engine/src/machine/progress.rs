//! What an ordered batch tells the sink's readers: where its tables stand, and which do not.
//!
//! A table is named as behind no later than in the first batch that lacks its rows. No step changes
//! it in the sink before that batch has committed, since a step waits for a checkpoint, and that
//! for a batch with the progress as of then.

use std::collections::BTreeSet;

use tailrace_core::{position::Position, sink::Progress, table::TableName};

use crate::{ledger::Inherited, planner::Planner};

/// Each batch writes them, so there must not be thousands.
const MOST_NAMES: usize = 100;

/// Writes a position as the source's users do.
pub type ShowPosition = Box<dyn Fn(&Position) -> String + Send + Sync>;

/// Remembers which tables are behind, until one of them moves.
pub struct Herald {
    pub show_position: ShowPosition,
    /// As of a count of the tables' moves.
    behind: Option<(u64, Behind)>,
}

#[derive(Clone)]
struct Behind {
    count: usize,
    names: String,
}

impl Herald {
    pub fn new(show_position: ShowPosition) -> Self {
        Self {
            show_position,
            behind: None,
        }
    }

    /// `None` while the sink is ahead of the reader, and so has a later one.
    pub fn progress(
        &mut self,
        planner: &Planner,
        inherited: &Inherited,
        committed_ms: Option<i64>,
    ) -> Option<Progress> {
        let state = planner.state();
        if !state.position.covers(&inherited.position) {
            return None;
        }
        let behind = if state.position.covers(&state.sink.unrecorded) {
            self.behind(planner)
        } else {
            // Any table may have later rows, which no ledger tells of.
            let mut all = planner.tables().behind();
            all.extend(planner.tables().all().keys().cloned());
            Behind::new(planner, &all)
        };
        Some(Progress {
            position: (self.show_position)(&state.position),
            committed_ms,
            tables_behind: behind.count,
            names_behind: behind.names,
        })
    }

    fn behind(&mut self, planner: &Planner) -> Behind {
        let moves = planner.tables().moves();
        self.behind.take_if(|(known_at, _)| *known_at != moves);
        let (_, behind) = self
            .behind
            .get_or_insert_with(|| (moves, Behind::new(planner, &planner.tables().behind())));
        behind.clone()
    }
}

impl Behind {
    fn new(planner: &Planner, sources: &BTreeSet<TableName>) -> Self {
        let mut targets = BTreeSet::new();
        for name in sources {
            targets.insert(match planner.tables().get(name) {
                Some(table) => table.target.clone(),
                None => planner.scope().target_name(name),
            });
        }
        let names = targets.iter().take(MOST_NAMES).map(TableName::to_string);
        Self {
            count: targets.len(),
            names: serde_json::Value::from_iter(names).to_string(),
        }
    }
}
