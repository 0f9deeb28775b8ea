//! The steps that paused tables wait for, while the others stream on.
//!
//! A step names its source tables and waits for every earlier step that names one of them, so each
//! table sees its steps in log order. A step acts only once a stored checkpoint shows it first in
//! line. That checkpoint is stored after all earlier rows are durable, and records every earlier
//! step as done, so after a crash nothing before the step is ever done again.

use std::collections::{BTreeMap, VecDeque};

use tailrace_core::table::TableName;

use super::step::{PausedRows, PendingDdl, Snapshot, Step, StepId, Work};

type Lines = BTreeMap<TableName, VecDeque<StepId>>;

/// Every pending step, with each table's line of them.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    steps: BTreeMap<StepId, Step>,
    lines: Lines,
    /// The snapshots in each line, so that finding one takes no search of it.
    snapshots: Lines,
}

impl Queue {
    pub(super) fn push(&mut self, id: StepId, step: Step) {
        for name in &step.tables {
            self.lines.entry(name.clone()).or_default().push_back(id);
            if matches!(step.work, Work::Snapshot(_)) {
                self.snapshots
                    .entry(name.clone())
                    .or_default()
                    .push_back(id);
            }
        }
        self.steps.insert(id, step);
    }

    pub(super) fn remove(&mut self, id: StepId) -> Option<Step> {
        let step = self.steps.remove(&id)?;
        for name in &step.tables {
            leave_line(&mut self.lines, name, id);
            leave_line(&mut self.snapshots, name, id);
        }
        Some(step)
    }

    pub(super) fn work_mut(&mut self, id: StepId) -> Option<&mut Work> {
        self.steps.get_mut(&id).map(|step| &mut step.work)
    }

    pub(super) fn all_paused_mut(&mut self) -> impl Iterator<Item = &mut PausedRows> {
        self.steps
            .values_mut()
            .filter_map(|step| match &mut step.work {
                Work::Rows(paused) => Some(paused),
                _ => None,
            })
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn get(&self, id: StepId) -> Option<&Step> {
        self.steps.get(&id)
    }

    pub fn ddl(&self, id: StepId) -> Option<&PendingDdl> {
        match &self.get(id)?.work {
            Work::Ddl(pending) => Some(pending),
            _ => None,
        }
    }

    pub fn snapshot(&self, id: StepId) -> Option<&Snapshot> {
        match &self.get(id)?.work {
            Work::Snapshot(snapshot) => Some(snapshot),
            _ => None,
        }
    }

    pub fn paused(&self, id: StepId) -> Option<&PausedRows> {
        match &self.get(id)?.work {
            Work::Rows(paused) => Some(paused),
            _ => None,
        }
    }

    pub fn steps(&self) -> impl Iterator<Item = (StepId, &Step)> {
        self.steps.iter().map(|(&id, step)| (id, step))
    }

    /// This step, if it is queued, and all later ones.
    pub fn steps_from(&self, first: StepId) -> impl Iterator<Item = (StepId, &Step)> {
        self.steps.range(first..).map(|(&id, step)| (id, step))
    }

    pub fn all_paused(&self) -> impl Iterator<Item = (StepId, &PausedRows)> {
        self.steps().filter_map(|(id, step)| match &step.work {
            Work::Rows(paused) => Some((id, paused)),
            _ => None,
        })
    }

    pub fn snapshots(&self) -> impl Iterator<Item = (StepId, &Snapshot)> {
        self.steps().filter_map(|(id, step)| match &step.work {
            Work::Snapshot(snapshot) => Some((id, snapshot)),
            _ => None,
        })
    }

    /// The steps that name this table, oldest first.
    pub fn of_table(&self, name: &TableName) -> impl DoubleEndedIterator<Item = (StepId, &Step)> {
        let line = self.lines.get(name).into_iter().flatten();
        line.filter_map(|&id| Some((id, self.get(id)?)))
    }

    pub fn snapshot_of(&self, name: &TableName) -> Option<(StepId, &Snapshot)> {
        let id = *self.snapshots.get(name)?.front()?;
        Some((id, self.snapshot(id)?))
    }

    /// The steps that wait for no other.
    pub fn heads(&self) -> impl Iterator<Item = (StepId, &Step)> {
        self.steps().filter(|(id, _)| self.is_first(*id))
    }

    pub fn is_first(&self, id: StepId) -> bool {
        let Some(step) = self.get(id) else {
            return false;
        };
        step.tables
            .iter()
            .all(|name| self.lines[name].front() == Some(&id))
    }

    /// Whether no other step waits for it.
    pub fn is_last(&self, id: StepId) -> bool {
        let Some(step) = self.get(id) else {
            return false;
        };
        step.tables
            .iter()
            .all(|name| self.lines[name].back() == Some(&id))
    }

    pub fn paused_bytes(&self) -> u64 {
        self.all_paused().map(|(_, paused)| paused.bytes()).sum()
    }
}

fn leave_line(lines: &mut Lines, name: &TableName, id: StepId) {
    if let Some(line) = lines.get_mut(name) {
        line.retain(|&other| other != id);
        if line.is_empty() {
            lines.remove(name);
        }
    }
}
