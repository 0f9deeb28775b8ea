//! Turns the source's schema changes into DDL for the sink, under the job's policy.
//!
//! The table gets its new definition at once, so that the rows after the change are decoded with
//! it. The sink's part is queued as a step, with a pause behind it for those rows. Where the sink
//! cannot follow, the table is snapshotted again or stopped.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_core::{
    ddl::{DdlAction, DdlId, Reshape},
    fault::Result,
    position::Txn,
    schema_change::SchemaChange,
    statement::Statement,
    table::{TableDef, TableName},
};
use tailrace_crds::spec::{ExistingRows, Policy};

use super::{Asker, Departure, Planner, Streamed};
use crate::state::table::Given;

impl Planner {
    /// Returns what is to go to the lanes, which only a TRUNCATE can.
    pub fn change_schema(&mut self, change: SchemaChange, txn: &Txn) -> Result<Option<Streamed>> {
        let is_captured = |name| self.state.tables.lists(name) || self.scope.captures(name);
        let mut streamed = None;
        if change.table().is_none_or(is_captured) {
            streamed = self.change_captured(change.clone(), txn)?;
        }
        self.unwatch_changed(&change);
        Ok(streamed)
    }

    fn change_captured(&mut self, change: SchemaChange, txn: &Txn) -> Result<Option<Streamed>> {
        let id = DdlId {
            producer: txn.stream.clone(),
            sequence: txn.number,
        };
        match change {
            SchemaChange::Create {
                name,
                def,
                statement,
                like,
            } => {
                self.create(id, name, def, statement, like)?;
            }
            SchemaChange::Alter {
                name,
                def,
                statement,
                effects,
            } => {
                self.alter(id, name.clone(), def, statement, &effects)?;
                self.pause_shards(&name);
            }
            SchemaChange::Rename(renames) => self.rename(id, renames),
            SchemaChange::Truncate(name) => return self.truncate(id, name, txn),
            SchemaChange::Drop(name) => self.drop_table(&name, &id, Departure::DropTable),
            SchemaChange::DropSchema(schema) => self.drop_schema(&schema, &id),
            SchemaChange::Restate {
                name,
                def,
                is_in_log,
            } => {
                self.restate(&name, def, is_in_log);
                if !is_in_log {
                    self.pause_shards(&name);
                }
            }
            SchemaChange::SchemaDefault {
                schema,
                collation: Some(collation),
            } => {
                self.state.schemas.insert(schema, collation);
            }
            SchemaChange::SchemaDefault {
                schema,
                collation: None,
            } => {
                self.state.schemas.remove(&schema);
            }
            SchemaChange::TruncatePart(name) => {
                self.keep_truncated_rows(&name);
                self.repair(
                    &name,
                    "rows were truncated that cannot be told from the others",
                );
            }
            SchemaChange::Unsure(name) => {
                self.repair(
                    &name,
                    "its rows may have changed in a way that the log does not show",
                );
                self.pause_shards(&name);
            }
            SchemaChange::Unrepeatable(name) => {
                let why = "it changed in a way that cannot be repeated in the sink";
                // Ids will show whether it still has the same columns.
                if self
                    .state
                    .tables
                    .get(&name)
                    .is_some_and(|table| !table.parts.is_empty())
                {
                    self.repair(&name, why);
                } else {
                    self.replace(&name, why);
                }
                self.pause_shards(&name);
            }
            SchemaChange::Untraceable => {
                let names: Vec<_> = self.state.tables.all().keys().cloned().collect();
                for name in &names {
                    self.doubt(
                        name,
                        "the source committed a transaction whose rows are not in its log",
                    );
                }
            }
            SchemaChange::NotUnderstood { name, why } => {
                let remedy =
                    "add a `recopy` operation for the table to snapshot it afresh and resume";
                self.stop(&name, format!("{why}; {remedy}"));
            }
        }
        Ok(None)
    }

    fn create(
        &mut self,
        id: DdlId,
        name: TableName,
        def: Arc<TableDef>,
        statement: Statement,
        like: Option<TableName>,
    ) -> Result<()> {
        let may_write = match self.state.tables.get(&name) {
            Some(table) => !table.is_stopped(),
            None => self.enlist(&name),
        };
        if !may_write {
            return Ok(());
        }
        self.learn_mask(&name, &def);
        let is_withheld = self.vet(&name, &def).is_err();
        if is_withheld
            || like
                .as_ref()
                .is_some_and(|model| !self.can_create_like(&name, model, &def))
        {
            // It awaits a snapshot, which says why if it cannot begin.
            self.note_redefined([&name]);
            return Ok(());
        }
        let Some(mut tables) = self.redefine(&name, def) else {
            return Ok(());
        };
        if let Some(model) = &like {
            tables.extend(self.group_of(model));
        }
        let action = self.preparation(&name, statement)?;
        self.state
            .tables
            .update(&name, |table| table.given = Given::All);
        self.push_ddl(id, vec![name], tables, action);
        Ok(())
    }

    /// The sink's LIKE gives the same table only where the sink has the source's twin.
    fn can_create_like(&self, name: &TableName, model: &TableName, def: &Arc<TableDef>) -> bool {
        let is_twin = |table: &TableName| {
            self.scope.has_twin(table) && matches!(self.scope.mapping(table, def), Ok(None))
        };
        self.is_past_snapshot(model)
            && (self.scope.sink.is_append_only || (is_twin(model) && is_twin(name)))
    }

    fn truncate(&mut self, id: DdlId, name: TableName, txn: &Txn) -> Result<Option<Streamed>> {
        if self.policy_stops(&name, "the table was truncated") {
            return Ok(None);
        }
        if !self.is_past_snapshot(&name) {
            self.keep_truncated_rows(&name);
            self.resnapshot(&name, Asker::Job, "it was truncated during its snapshot");
        } else if !self.scope.has_twin(&name) || self.state.tables.is_leaving(&name) {
            self.leave_rows(&name, "TRUNCATE was withheld; the rows stay in the sink");
        } else if self.state.sink.is_ordered && self.scope.source.truncates_in_transactions {
            return self.route_truncation(&name, txn);
        } else {
            let group = self.group_of(&name);
            let action = DdlAction::Truncate(self.scope.target_name(&name));
            self.push_ddl(id, vec![name], group, action);
        }
        Ok(None)
    }

    fn drop_schema(&mut self, schema: &str, id: &DdlId) {
        self.state.schemas.remove(schema);
        let names = self
            .state
            .tables
            .all()
            .keys()
            .filter(|name| *name.schema == *schema);
        for name in names.cloned().collect::<Vec<_>>() {
            self.drop_table(&name, id, Departure::DropSchema);
        }
    }

    pub(super) fn drop_table(&mut self, name: &TableName, id: &DdlId, departure: Departure) {
        self.retire(name, id, departure);
        self.forget_mask(name);
    }

    /// The table is gone from the source, or from the captured set.
    pub(super) fn retire(&mut self, name: &TableName, id: &DdlId, departure: Departure) {
        if !self.state.tables.lists(name)
            || self.policy_stops(name, "the table was dropped or renamed")
        {
            return;
        }
        let group = self.group_of(name);
        let was_past_snapshot = group.iter().all(|member| self.is_past_snapshot(member));
        let Some(table) = self.state.tables.remove(name) else {
            return;
        };
        self.agenda.doubted.remove(name);
        self.state.sink.altered.remove(name);
        self.note_redefined(&group);
        self.abandon_snapshot(&group);
        if !was_past_snapshot {
            self.resnapshot_all(
                &group,
                "a table of its cascade group went during their snapshot",
            );
        }
        let keeps_target = self.state.tables.is_leaving(name)
            || (departure == Departure::Rename && !self.may_empty(name, table.given));
        if self.scope.has_twin(name) && !keeps_target {
            self.push_ddl(
                id.clone(),
                vec![name.clone()],
                group,
                DdlAction::Drop(table.target),
            );
            return;
        }
        if !was_past_snapshot {
            self.drop_staged_of(name);
        }
        if table.given != Given::Nothing {
            let statement = match departure {
                Departure::DropTable => "DROP TABLE",
                Departure::DropSchema => "DROP DATABASE",
                Departure::Rename => "RENAME TABLE",
            };
            self.leave_rows(
                name,
                &format!(
                    "{statement} was withheld; {} stays in the sink",
                    table.target
                ),
            );
        }
        // The rest of its group may fall into other key groups now, which takes a pause.
        for member in &group {
            if self.is_past_snapshot(member) {
                self.push_pause(member);
            }
        }
    }

    /// The table is paused as for any other change if a replay may find one here. Under key groups
    /// it always is, as it was by the release whose ledger a replay may meet.
    fn restate(&mut self, name: &TableName, def: Arc<TableDef>, is_in_log: bool) {
        if self.resnapshot_if_heir(name, &def) || self.state.tables.def(name).is_none() {
            return;
        }
        self.learn_mask(name, &def);
        self.state.tables.update(name, |table| table.define(def));
        if !is_in_log || !self.state.sink.is_ordered {
            self.push_pause(name);
        }
    }

    /// An ALTER may pause all the tables that share a target. A source that asks its catalogs may
    /// explain the same row otherwise on a replay, so every explanation pauses them.
    fn pause_shards(&mut self, name: &TableName) {
        // The ledger that a replay may meet is then the release's, which did not.
        let is_leaving_key_groups =
            self.scope.sink.takes_ordered_batches && !self.state.sink.is_ordered;
        if is_leaving_key_groups || !self.scope.is_shared(name) {
            return;
        }
        for shard in self.shards_past_snapshot(&self.scope.target_name(name)) {
            self.open_pause(&shard);
        }
    }

    /// Has the sink make a table ready that has a definition, with no snapshot.
    pub fn adopt(&mut self, id: DdlId, name: &TableName, create: Statement) -> Result<()> {
        if self
            .state
            .tables
            .def(name)
            .is_some_and(|def| self.vet(name, def).is_err())
        {
            self.await_snapshot(name);
            return Ok(());
        }
        let group = self.group_of(name);
        let widen = Reshape::Widen { backfill: false };
        let action = if !self
            .state
            .sink
            .owned
            .contains_key(&self.scope.target_name(name))
        {
            self.preparation(name, create)?
        } else if self.scope.sink.needs_keyed_rows {
            // After a reset with no snapshot, the rows must stay. A store may have lost the table
            // too.
            DdlAction::Prepare {
                target: self.target(name)?,
                create,
                rows: ExistingRows::Keep,
                reshape: widen,
            }
        } else {
            let reshape = if self.scope.settings.policy == Policy::Ignore {
                Reshape::Never
            } else {
                widen
            };
            DdlAction::Adapt {
                target: self.target(name)?,
                reshape,
                added: Vec::new(),
                settings: create.settings,
            }
        };
        self.state
            .tables
            .update(name, |table| table.given = Given::All);
        self.state.sink.leftovers.insert(name.clone());
        self.state.sink.written_over.remove(name);
        self.push_ddl(id, vec![name.clone()], group, action);
        Ok(())
    }

    /// What to do if the target turns out to be this job's own; `steps` decides when the DDL runs.
    pub(super) fn preparation(&mut self, name: &TableName, create: Statement) -> Result<DdlAction> {
        let given = self
            .state
            .tables
            .get(name)
            .map_or(Given::Nothing, |table| table.given);
        let may_empty = self.may_empty(name, given);
        let reshape = match self.scope.settings.policy {
            Policy::Ignore => Reshape::Never,
            Policy::Evolve | Policy::Fail if may_empty => Reshape::Rebuild {
                columns: Vec::new(),
                indexes: Vec::new(),
                constraints: Vec::new(),
            },
            _ => Reshape::Widen { backfill: false },
        };
        let rows = if may_empty {
            ExistingRows::Replace
        } else {
            ExistingRows::Keep
        };
        let target = self.target(name)?;
        let create = if self.scope.repeats_ddl(&target) {
            self.scope.route_statement(name, create)
        } else {
            Statement {
                pieces: Statement::outline(&target.def).pieces,
                ..create
            }
        };
        Ok(DdlAction::Prepare {
            target,
            create,
            rows,
            reshape,
        })
    }

    /// Gives a table its new definition, and returns the tables whose cascade group that may
    /// change. `None` if they are stopped, or are to be snapshotted again as one is out of step.
    pub(super) fn redefine(
        &mut self,
        name: &TableName,
        def: Arc<TableDef>,
    ) -> Option<BTreeSet<TableName>> {
        let mut affected = self.group_of(name);
        self.set_definition(name, def);
        let group = self.group_of(name);
        let is_past_snapshot = group.iter().all(|member| self.is_past_snapshot(member));
        affected.extend(group);
        self.note_redefined(&affected);
        for member in &affected {
            let Some(def) = self.state.tables.def(member) else {
                continue;
            };
            if let Err(fault) = self.require_suited(member, def) {
                self.stop(member, format!("its definition changed: {fault}"));
                return None;
            }
        }
        if !is_past_snapshot {
            self.resnapshot_all(
                &affected,
                "foreign keys now tie it to a table that is not in step",
            );
            return None;
        }
        Some(affected)
    }

    pub(super) fn require_suited(&self, name: &TableName, def: &Arc<TableDef>) -> Result<()> {
        self.scope.require_suited(name, def)?;
        let definition = |name: &TableName| {
            let found = self.description(name).map(|found| &found.def);
            found.or(self.state.known_def(name))
        };
        self.scope
            .require_cascades_carried((name, def), true, definition)
    }

    /// Whether DDL can be applied to the table in order, as opposed to restarting its snapshot.
    pub(super) fn is_past_snapshot(&self, name: &TableName) -> bool {
        self.state.tables.def(name).is_some() && self.queue().snapshot_of(name).is_none()
    }

    /// Stops the table and returns true if the policy allows no change.
    pub(super) fn policy_stops(&mut self, name: &TableName, what: &str) -> bool {
        let has_begun = self
            .state
            .tables
            .get(name)
            .is_some_and(|table| table.given != Given::Nothing);
        if !has_begun || self.scope.settings.policy != Policy::Fail {
            return false;
        }
        let remedy = "add a `recopy` operation for the table, or choose another policy";
        self.stop(
            name,
            format!("{what}, and spec.schemaChanges.policy is Fail; {remedy}"),
        );
        true
    }

    /// Has the table snapshotted again, if the policy allows.
    pub(super) fn replace(&mut self, name: &TableName, why: &str) {
        if !self.policy_stops(name, "its definition changed") {
            self.resnapshot(name, Asker::Job, why);
        }
    }

    /// Has the table repaired, if the policy allows.
    fn repair(&mut self, name: &TableName, why: &str) {
        if !self.policy_stops(name, "its definition changed") {
            self.doubt(name, why);
        }
    }

    /// Returns true if the definition gives the table another's transform.
    pub(super) fn resnapshot_if_heir(&mut self, name: &TableName, def: &TableDef) -> bool {
        let has_inherited = self.inherit_transform(name, def);
        if has_inherited {
            let why = "it has rows of a transformed table, whose transform it now gets";
            self.resnapshot(name, Asker::Job, why);
        }
        has_inherited
    }

    /// Where the policy keeps such rows, the snapshot that follows must not remove them.
    pub(super) fn keep_truncated_rows(&mut self, name: &TableName) {
        if self.meets_old_rows(name) {
            self.leave_rows(
                name,
                "the rows of a truncated table or partition stay in the sink",
            );
        }
    }
}
