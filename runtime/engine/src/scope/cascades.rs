//! Which cascades the sink can repeat, and what becomes of a table that has others.

use std::sync::Arc;

use tailrace_core::{
    charset::Equality,
    fault::{Fault, Reason, Result},
    table::{ForeignKey, TableDef, TableName},
};
use tailrace_crds::spec::UnloggedCascades;

use super::Scope;
use crate::state::cascade::CascadeGroups;

impl Scope {
    /// There are none unless the sink repeats cascades.
    pub fn cascade_groups<'a>(
        &self,
        keys: impl Iterator<Item = (&'a TableName, &'a ForeignKey)>,
    ) -> CascadeGroups {
        if self.sink.has_constraints {
            CascadeGroups::new(keys.filter(|(_, key)| self.captures(&key.parent)))
        } else {
            CascadeGroups::default()
        }
    }

    /// Whether the job sees to it that cascades arrive.
    pub fn carries_cascades(&self) -> bool {
        let is_ignored = self.settings.unlogged_cascades == UnloggedCascades::Ignore;
        self.sink.has_constraints || !(is_ignored || self.sink.is_append_only)
    }

    /// Whether the sink repeats cascades with no collations of the source's to go by.
    pub fn guesses_collations(&self) -> bool {
        self.sink.has_constraints && !self.sink.takes_source_types
    }

    /// Why the sink can never repeat what one of the child's keys does.
    pub fn cascade_hindrance(
        &self,
        (child, def): (&TableName, &Arc<TableDef>),
        key: &ForeignKey,
        parent: Option<&Arc<TableDef>>,
    ) -> Option<Fault> {
        if !self.sink.has_constraints {
            let why = "this sink cannot repeat it";
            return Some(Fault::edit(Reason::UnloggedCascade, why));
        }
        if !self.captures(&key.parent) {
            let why = format!("its parent {} is not captured", key.parent);
            return Some(Fault::edit(Reason::UncapturedParent, why));
        }
        let mut why = self.transform_hindrance(child, def, &key.columns, false);
        if let Some(parent) = parent {
            why = why.or(self.transform_hindrance(&key.parent, parent, &key.parent_columns, true));
        }
        for name in &key.columns {
            let collation = def
                .find(name)
                .and_then(|at| def.columns[at].collation.as_deref());
            if self.guesses_collations() && Equality::of(collation) == Equality::Unknown {
                why = Some(format!("the sink lacks the collation of its column {name}"));
            }
        }
        why.map(|why| Fault::edit(Reason::TransformMisfit, why))
    }

    fn transform_hindrance(
        &self,
        name: &TableName,
        def: &Arc<TableDef>,
        columns: &[String],
        is_parent: bool,
    ) -> Option<String> {
        if !self.is_transformed(name) {
            return None;
        }
        self.mapping(name, def).ok()??.hindrance(columns, is_parent)
    }

    /// Fails if the child has a cascade that the sink cannot repeat, and that no repair may carry.
    /// `is_whole` says whether the sink is to have all of its rows.
    pub fn require_cascades_carried<'a>(
        &self,
        (child, def): (&TableName, &Arc<TableDef>),
        is_whole: bool,
        definition: impl Fn(&TableName) -> Option<&'a Arc<TableDef>>,
    ) -> Result<()> {
        let Some(bar) = self.bar_to_repairs(child, is_whole) else {
            return Ok(());
        };
        for key in def.foreign_keys.iter().filter(|key| key.cascades()) {
            let hindrance = self.cascade_hindrance((child, def), key, definition(&key.parent));
            if let Some(fault) =
                hindrance.or_else(|| self.unseen_text(def, key).filter(|_| !is_whole))
            {
                let mut message = format!(
                    "its foreign key {} cascades, which the log does not show, and {fault}. The job \
                     would repair it after each such change, but {bar}; change that, or exclude \
                     the table",
                    key.name
                );
                if !self.sink.has_constraints {
                    message += ", or set spec.sink.unloggedCascades to Ignore if the sink may miss \
                                those changes";
                }
                return Err(Fault { message, ..fault });
            }
        }
        Ok(())
    }

    /// Only a snapshot shows whether such a key's values are all plain enough for the sink to compare.
    fn unseen_text(&self, def: &TableDef, key: &ForeignKey) -> Option<Fault> {
        let mut columns = key
            .columns
            .iter()
            .filter_map(|name| Some(&def.columns[def.find(name)?]));
        let column = columns
            .find(|column| Equality::of(column.collation.as_deref()) == Equality::Caseless)?;
        let why = format!("the sink lacks the collation of its column {}", column.name);
        self.guesses_collations()
            .then(|| Fault::edit(Reason::TransformMisfit, why))
    }

    fn bar_to_repairs(&self, child: &TableName, is_whole: bool) -> Option<&'static str> {
        let setting = self.settings.unlogged_cascades;
        if setting == UnloggedCascades::Ignore && !self.sink.has_constraints {
            None
        } else if self.sink.is_append_only {
            Some("the sink takes events")
        } else if setting == UnloggedCascades::Fail {
            Some("spec.sink.unloggedCascades is Fail")
        } else if self.is_shared(child) {
            Some("its target is shared")
        } else if self.settings.keeps_existing_rows() {
            Some("spec.sink.existingRows is Keep")
        } else if !is_whole {
            Some("the job starts with no snapshot")
        } else {
            None
        }
    }
}
