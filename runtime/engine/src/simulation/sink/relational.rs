//! Tables with keys, unique values and cascades, as a SQL sink has them.

use tailrace_core::{
    change::Change,
    ddl::{Ddl, DdlAction, DdlOutcome},
    fault::{Fault, Reason, Result},
    sink::FencingToken,
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::ExistingRows;
use xxhash_rust::xxh3::xxh3_64;

use super::lock_wait;
use crate::simulation::{
    tables::{CHILD, KEY, Numbers, Shape, Table, VALUE, name, unpack},
    world::State,
};

/// As in MySQL, where a fingerprint cannot show that look-alike tables were swapped.
fn has_witness(token: &FencingToken, ddl: &Ddl) -> bool {
    token.has_ledger() && !ddl.unrecorded
}

impl State {
    /// Each write is unique, so a change that is lost, repeated or out of order meets the wrong
    /// row.
    pub(super) fn apply_change(&mut self, target: &Target, change: &Change) {
        let [before, after] = [&change.before, &change.after].map(|row| row.as_ref().map(unpack));
        let fits = |table: &&mut Table| {
            before
                .iter()
                .chain(&after)
                .all(|row| row.len() == table.shape.width)
        };
        let is_spoilt = |row| self.sink.readers.is_spoilt(&target.name, row);
        let is_spoilt = before.iter().chain(&after).any(is_spoilt);
        let table = match &target.aside {
            Some(aside) => self.sink.asides.get_mut(aside),
            None => self.sink.tables.get_mut(&target.name),
        };
        let Some(table) = table.filter(fits) else {
            return self.require(false, "a row before or after its schema", &target.name);
        };
        if change.is_truncation() {
            return table.rows.clear();
        }
        let shape = table.shape;
        let is_same = |a: &Numbers, b: &Numbers| {
            if shape.has_key {
                a[KEY] == b[KEY]
            } else {
                a == b
            }
        };
        let replaced = before
            .as_ref()
            .and_then(|row| table.take(|other| is_same(row, other)));
        let mut has_displaced = false;
        if let Some(row) = &after {
            let conflicts = |other: &Numbers| {
                is_same(row, other) || (shape.has_unique_value && other[VALUE] == row[VALUE])
            };
            while table.take(conflicts).is_some() {
                has_displaced = true;
            }
            table.rows.push(row.clone());
        }
        let is_in_order = replaced == before && !has_displaced;
        let may_repeat = change.may_exist && shape.has_key;
        self.require(
            is_in_order || may_repeat || is_spoilt,
            "a change lost, repeated or out of order",
            &target.name,
        );

        let has_children = target
            .cascade_group
            .as_ref()
            .is_some_and(|group| !group.referenced.is_empty());
        if has_children
            && change.cascades
            && let Some(parent) = replaced
            && let Some(child) = self.sink.tables.get_mut(&name(CHILD))
        {
            child.cascade(parent[KEY], after.map(|row| row[KEY]));
        }
    }

    pub(super) fn fingerprint(&self, tables: &[TableName]) -> u64 {
        let shapes: Vec<_> = tables
            .iter()
            .map(|name| self.sink.tables.get(name).map(|table| table.shape))
            .collect();
        xxh3_64(format!("{shapes:?}").as_bytes())
    }

    pub(super) fn alter_tables(&mut self, token: &FencingToken, ddl: Ddl) -> Result<DdlOutcome> {
        let tables = ddl.action.tables();
        let mut prepared = self
            .sink
            .job(token)
            .prepared
            .values()
            .flat_map(|(changes, _)| changes);
        let is_blocked = prepared.any(|(target, _)| tables.contains(&target.name));
        self.require(
            !is_blocked,
            "DDL while earlier rows were only prepared",
            &tables[0],
        );

        let applied = Ok(DdlOutcome::Applied(Vec::new()));
        let has_run = if has_witness(token, &ddl) && matches!(ddl.action, DdlAction::Rename(_)) {
            self.sink.job(token).renamed.contains(&ddl.id)
        } else {
            ddl.repeated
                && ddl
                    .fingerprint
                    .is_some_and(|before| before != self.fingerprint(&tables))
        };
        if has_run {
            return applied;
        }
        if matches!(ddl.action, DdlAction::Alter { .. })
            && self.fault_odds > 0
            && self.dice.one_in(10)
        {
            return Ok(DdlOutcome::Refused(lock_wait()));
        }
        let missing = || Fault::intervene(Reason::TargetMissing, "no such table");
        let sink = &mut self.sink.tables;
        match &ddl.action {
            DdlAction::Prepare { target, rows, .. } => {
                let has_rows = sink
                    .get(&target.name)
                    .is_some_and(|table| !table.rows.is_empty());
                if has_rows && *rows != ExistingRows::Replace {
                    return Err(Fault::occupied(&target.name));
                }
                if !sink.contains_key(&target.name) && self.fault_odds > 0 && self.dice.one_in(8) {
                    let refusal = "no new table, for now";
                    let refusal = Fault::intervene(Reason::MissingPrivilege, refusal);
                    return Ok(DdlOutcome::Refused(refusal));
                }
                sink.insert(target.name.clone(), Table::empty(Shape::of(&target.def)));
            }
            // A second run would add a second column.
            DdlAction::Alter { target, .. } => {
                let table = sink.get_mut(&target.name).ok_or_else(missing)?;
                table.widen(table.shape.width + 1);
            }
            DdlAction::Mirror { target, .. } => {
                sink.get_mut(&target.name)
                    .ok_or_else(missing)?
                    .widen(target.def.columns.len());
            }
            DdlAction::SetAside(aside) => {
                let table = sink.get(&aside.target.name);
                if aside.rows == ExistingRows::Fail
                    && table.is_some_and(|table| !table.rows.is_empty())
                {
                    return Err(Fault::occupied(&aside.target.name));
                }
                let empty = Table::empty(Shape::of(&aside.target.def));
                self.sink.asides.insert(aside.name.clone(), empty);
            }
            DdlAction::Replace(asides) => {
                for aside in asides {
                    let loaded = self
                        .sink
                        .asides
                        .get(&aside.name)
                        .expect("an aside outlasts its use");
                    sink.insert(aside.target.name.clone(), loaded.clone());
                }
            }
            DdlAction::Rename(moves) => return self.rename_tables(token, &ddl, moves),
            DdlAction::Truncate(name) => sink.get_mut(name).ok_or_else(missing)?.rows.clear(),
            DdlAction::Drop(name) => {
                sink.remove(name);
            }
            DdlAction::Adapt { .. } | DdlAction::Index { .. } => {
                panic!("no scenario calls for {ddl:?}")
            }
        }
        applied
    }

    fn rename_tables(
        &mut self,
        token: &FencingToken,
        ddl: &Ddl,
        moves: &[(TableName, TableName)],
    ) -> Result<DdlOutcome> {
        let is_vacated = |name: &TableName| moves.iter().any(|(from, _)| from == name);
        let only_trades = moves.iter().all(|(_, to)| is_vacated(to));
        if !has_witness(token, ddl) && only_trades && ddl.repeated {
            return Ok(DdlOutcome::InDoubt);
        }
        let sink = &mut self.sink.tables;
        // A person would drop a table that is in the way only because the job missed its DROP.
        let is_taken = !self.scenario.has_missed_ddl
            && moves
                .iter()
                .any(|(_, to)| sink.contains_key(to) && !is_vacated(to));
        if is_taken || moves.iter().any(|(from, _)| !sink.contains_key(from)) {
            return Err(Fault::intervene(
                Reason::SinkError,
                format!("cannot rename {moves:?}"),
            ));
        }
        let moved: Vec<_> = moves
            .iter()
            .filter_map(|(from, to)| Some((to.clone(), sink.remove(from)?)))
            .collect();
        sink.extend(moved);
        self.sink.readers.note_renames(moves);
        if has_witness(token, ddl) {
            self.sink.job(token).renamed.push(ddl.id.clone());
        }
        Ok(DdlOutcome::Applied(Vec::new()))
    }
}
