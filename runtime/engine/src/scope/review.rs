//! The reasons for which a table cannot be written as the spec says.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::{
    fault::{Fault, Reason, Result},
    table::{TableDef, TableName},
};

use super::Scope;

impl Scope {
    /// Checks the scope against the tables that the source has.
    pub fn review(&self, tables: &[TableName]) -> Result<()> {
        let names = tables.iter().map(|name| (&*name.schema, &*name.table));
        if let Some((index, text)) = self.patterns.unmatched(names) {
            let message = format!(
                "spec.source.tables[{index}]: {text:?} matches no table that the account can see; \
                 check its spelling and letter case, and that the account has SELECT on the table"
            );
            return Err(Fault::edit(Reason::NoSuchTable, message));
        }
        let captured: Vec<_> = tables.iter().filter(|name| self.captures(name)).collect();
        if captured.is_empty() {
            let message = "spec.source.tables: every table that matches is excluded or in a \
                           reserved schema; widen the list";
            return Err(Fault::edit(Reason::NoSuchTable, message));
        }
        self.require_every_transform_used(&captured)?;
        let mut by_target: Vec<_> = captured
            .into_iter()
            .map(|name| (self.target_name(name), name))
            .collect();
        by_target.sort();
        for rivals in by_target.chunk_by(|a, b| a.0 == b.0) {
            for (_, name) in rivals {
                if let Some(why) =
                    self.objection(name, rivals.iter().take(2).map(|(_, other)| *other))
                {
                    return Err(Fault::edit(Reason::RouteConflict, why).about(name));
                }
            }
        }
        Ok(())
    }

    /// A misspelt pattern would send the columns that it is meant to mask.
    fn require_every_transform_used(&self, captured: &[&TableName]) -> Result<()> {
        let recipes = captured.iter().flat_map(|name| self.recipes(name));
        let used: BTreeSet<_> = recipes.map(|(index, _)| index).collect();
        let Some(index) = (0..self.recipes.len()).find(|index| !used.contains(index)) else {
            return Ok(());
        };
        let message = format!(
            "spec.transforms[{index}].match: it matches no captured table; check its spelling and \
             letter case"
        );
        Err(Fault::edit(Reason::NoSuchTable, message))
    }

    /// Why `name` may not be written to its target, given the other tables that go there.
    pub fn objection<'a>(
        &self,
        name: &TableName,
        mut others: impl Iterator<Item = &'a TableName>,
    ) -> Option<String> {
        if let Some(why) = self.rival_transforms(name) {
            return Some(why);
        }
        let target = self.target_name(name);
        if self.sink.is_source_server && self.captures(&target) {
            return Some(format!(
                "source and sink are one server and the target {target} is captured too, so the \
                 job would read its own output; route the table elsewhere, or exclude the target \
                 in spec.source.tables"
            ));
        }
        if *target.schema == self.settings.state_schema
            || self.source.system_schemas.contains(&&*target.schema)
        {
            return Some(format!(
                "the target {target} is in a reserved schema; route the table elsewhere"
            ));
        }
        let rival = others
            .find(|other| *other != name && !(self.is_shared(name) && self.is_shared(other)))?;
        Some(format!(
            "{rival} goes to {target} too; give them different targets, or set `shared: true` on \
             their routes"
        ))
    }

    /// Whether the table shares a target, and the user has not vouched for its keys.
    pub fn needs_proof_of_keys(&self, name: &TableName) -> bool {
        let to = self.routes.destination(&name.schema, &name.table);
        to.shared && !to.disjoint_keys && !self.sink.is_append_only
    }

    /// The part of its key in the sink that names the table, if there is one.
    pub fn key_constants(&self, name: &TableName, def: &Arc<TableDef>) -> Option<Vec<u8>> {
        let mapping = self.mapping(name, def).ok()??;
        mapping
            .key_constants()
            .ok()
            .filter(|constants| !constants.is_empty())
    }

    /// Whether one of its rows could have the key of another table's row in the same target.
    pub fn may_overlap(&self, name: &TableName, def: &Arc<TableDef>) -> bool {
        if !self.needs_proof_of_keys(name) {
            return false;
        }
        let has_key =
            !def.key().is_empty() || self.rules(name).iter().any(|rule| !rule.key.is_empty());
        has_key && self.key_constants(name, def).is_none()
    }

    /// Fails if the table's rows cannot be made into the sink's.
    pub fn require_suited(&self, name: &TableName, def: &Arc<TableDef>) -> Result<()> {
        let mapping = self.mapping(name, def)?;
        let refuses_second_row = self.sink.has_ledger && !self.settings.keeps_existing_rows();
        if !refuses_second_row && self.may_overlap(name, def) {
            let message = "its target is shared, and with no ledger or under `existingRows: Keep`, \
                           a row would replace another table's row with the same key unseen; put \
                           source_schema() and source_table() in its primaryKey, or set \
                           `disjointKeys: true` on its route if keys never overlap";
            return Err(Fault::edit(Reason::RouteConflict, message));
        }
        let written = mapping.as_ref().map_or(def, |mapping| &mapping.def);
        if self.sink.needs_keyed_rows && written.key().is_empty() {
            let message = "it has no key, and this sink keeps rows by key; give it a primaryKey in \
                           spec.transforms, or exclude it";
            return Err(Fault::edit(Reason::TargetMisfit, message));
        }
        Ok(())
    }
}
