//! Decides whether a comparison clears a shard whose values an ALTER may have changed.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::table::{TableDef, TableName};

use crate::verify::{Repair, Verdict};

/// A shard, as it was when its comparison began.
pub struct Altered {
    pub name: TableName,
    pub(super) def: Arc<TableDef>,
    /// Those that may have changed. With none, its rows have been written again.
    pub(super) columns: BTreeSet<String>,
}

impl Altered {
    /// Rows that only the sink has are not the ALTER's doing.
    pub(super) fn is_cleared_by(&self, verdicts: &[Verdict], repairs: &[Repair]) -> bool {
        let name = self.name.to_string();
        let Some(verdict) = verdicts.iter().find(|own| own.tables.contains(&name)) else {
            return false;
        };
        let mut left_out = verdict.columns_not_compared.iter();
        let is_own = |repair: &&Repair| repair.sources.iter().any(|(name, _)| *name == self.name);
        verdict.unverified.is_none()
            && !left_out.any(|column| self.columns.contains(column))
            && repairs.iter().filter(is_own).all(Repair::only_removes)
    }
}
