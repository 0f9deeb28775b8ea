//! How the coordinator speaks to one lane.

use std::{collections::HashSet, sync::Arc};

use tailrace_core::{change::Change, target::Target};

use crate::{
    machine::messages::Action,
    protocol::{Batch, LaneOrder, Order},
};

/// Where a lane is, and which targets it has been sent.
pub struct Address {
    pub number: u32,
    pub worker: usize,
    /// By id.
    known_targets: HashSet<u64>,
    last_target: u64,
}

impl Address {
    pub fn new(number: u32, worker: usize) -> Self {
        Self {
            number,
            worker,
            known_targets: HashSet::new(),
            last_target: 0,
        }
    }

    /// Adds the change to a batch for this lane, and its target if the lane has not met that.
    pub fn add_to(&mut self, batch: &mut Batch, target: &Arc<Target>, change: Change) {
        if self.last_target != target.id && self.known_targets.insert(target.id) {
            batch.targets.push(target.clone());
        }
        self.last_target = target.id;
        batch.changes.push((target.id, change));
    }

    pub fn batch_of(&mut self, changes: Vec<(Arc<Target>, Change)>, bytes: usize) -> Batch {
        let mut batch = Batch {
            changes: Vec::with_capacity(changes.len()),
            bytes,
            ..Batch::default()
        };
        for (target, change) in changes {
            self.add_to(&mut batch, &target, change);
        }
        batch
    }

    pub fn order(&self, order: LaneOrder) -> Action {
        Action::Send {
            worker: self.worker,
            order: Order::Lane(self.number, order),
        }
    }
}
