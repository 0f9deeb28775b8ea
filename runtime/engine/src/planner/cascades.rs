//! Carries what the source's foreign keys do, which its log does not show.
//!
//! A sink of tables repeats a cascade if it has both ends as they are, and can tell which rows refer
//! to the parent. Those tables are one cascade group. Any other cascade puts its child in doubt: the
//! child stands before that transaction until a repair has read it as of a later one. Which cascades
//! are repeated follows from the checkpoint and the log alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_core::{
    change::Change,
    charset::Equality,
    position::{Span, Txn},
    table::{ForeignKey, Reaction, TableDef, TableName, same_name},
    target::CascadeGroup,
};

use super::{
    Planner,
    links::{Cascades, Cause, Link},
};
use crate::{
    coverage::{Rare, reached},
    scope::Destination,
    state::{
        cascade::CollatedColumns,
        table::{Table, TableState},
    },
};

impl Planner {
    fn cascades(&mut self) -> Arc<Cascades> {
        if let Some(cascades) = &self.cache.cascades {
            return cascades.clone();
        }
        let mut by_parent: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (child, key) in self.cascading_keys() {
            let parent = self.state.known_def(&key.parent);
            let is_hindered = self.state.tables.def(child).is_none_or(|def| {
                let hindrance = self.scope.cascade_hindrance((child, def), key, parent);
                // The rows of a parent that awaits its snapshot do not reach the sink.
                hindrance.is_some() || self.state.tables.def(&key.parent).is_none()
            });
            by_parent.entry(key.parent.clone()).or_default().push(Link {
                child: child.clone(),
                key: key.clone(),
                is_hindered,
            });
        }
        let mut exposed = BTreeSet::new();
        for link in by_parent.values().flatten() {
            if !self.is_repeated(link) && !exposed.contains(&link.child) {
                exposed.extend(self.group_of(&link.child));
            }
        }
        let cascades = Arc::new(Cascades { by_parent, exposed });
        self.cache.cascades = Some(cascades.clone());
        cascades
    }

    fn is_repeated(&self, link: &Link) -> bool {
        let has_odd = |name: &TableName, columns: &[String]| {
            let table = self.state.tables.get(name);
            let mut odd = table.into_iter().flat_map(|table| &table.odd_columns);
            odd.any(|odd| columns.iter().any(|column| same_name(column, odd)))
        };
        !link.is_hindered
            && !has_odd(&link.child, &link.key.columns)
            && !has_odd(&link.key.parent, &link.key.parent_columns)
    }

    /// Whether the sink repeats every cascade that ends in one of the tables.
    pub(super) fn repeats_cascades_into(&mut self, tables: &BTreeSet<TableName>) -> bool {
        let cascades = self.cascades();
        let mut links = cascades.all().filter(|link| tables.contains(&link.child));
        links.all(|link| self.is_repeated(link))
    }

    /// Comes before the changes are routed, since it may have them dropped.
    pub(super) fn follow_cascades(&mut self, name: &TableName, txn: &Txn, changes: &[Change]) {
        self.note_odd_text(name, changes);
        let cascades = self.cascades();
        if cascades.exposed.contains(name) {
            self.exposed.insert(name.clone());
        }
        let Some(def) = self.state.known_def(name) else {
            return;
        };
        // Each with whether the sink repeats all that leads up to it.
        let mut due = Vec::new();
        for link in cascades.from(name) {
            due.extend(causes(def, link, changes).map(|cause| (link, cause, true)));
        }
        let mut seen = BTreeSet::new();
        while let Some((link, cause, is_led_to)) = due.pop() {
            let is_repeated = is_led_to && self.is_repeated(link);
            if link.reaction(cause) == Reaction::Restrict
                || !seen.insert((&link.child, &link.key.name, cause, is_repeated))
            {
                continue;
            }
            self.cascade_into(&link.child, txn, is_repeated);
            for next in cascades.from(&link.child) {
                due.extend(
                    link.passes_on(cause, next)
                        .map(|cause| (next, cause, is_repeated)),
                );
            }
        }
    }

    fn cascade_into(&mut self, child: &TableName, txn: &Txn, is_repeated: bool) {
        if self.state.tables.def(child).is_none() || self.state.tables.is_discarded(child) {
            return;
        }
        let step = self.queue().snapshot_of(child).map(|(step, _)| step);
        if let Some(snapshot) = step.and_then(|step| self.state.tables.snapshot_mut(step)) {
            // To begin again would never end while cascades keep coming.
            let transaction = Span {
                stream: txn.stream.clone(),
                first: txn.number,
                last: txn.number,
            };
            snapshot.cascaded = transaction.into();
        } else if !is_repeated {
            reached(Rare::CascadeRepaired);
            self.withdraw(child, UNREPEATED);
        }
    }

    /// The transaction under way goes or may have gone to the sink in parts, which cannot be taken
    /// back. So a table that a later cascade of it could put in doubt is put there now.
    pub fn doubt_exposed(&mut self) {
        for name in std::mem::take(&mut self.exposed) {
            if matches!(
                self.state.tables.get(&name).map(Table::state),
                Some(TableState::Streaming(_))
            ) {
                self.withdraw(
                    &name,
                    "a large or replayed transaction changed it, and a foreign key may also \
                     cascade into it, which the sink cannot repeat",
                );
            }
        }
    }

    fn withdraw(&mut self, name: &TableName, why: &str) {
        let group = self.group_of(name);
        self.withdrawn.extend(group);
        self.doubt(name, why);
    }

    pub fn take_withdrawn(&mut self) -> BTreeSet<TableName> {
        std::mem::take(&mut self.withdrawn)
    }

    fn note_odd_text(&mut self, name: &TableName, changes: &[Change]) {
        let Some(def) = self.state.tables.def(name) else {
            return;
        };
        if !self.scope.guesses_collations() {
            return;
        }
        let def = def.clone();
        let rows = changes.iter().filter_map(|change| change.after.as_ref());
        for column in CollatedColumns::of(&def).odd_in(rows) {
            self.note_odd_column(name, column);
        }
    }

    pub(super) fn note_odd_column(&mut self, name: &TableName, column: &str) {
        let table = self.state.tables.get(name);
        if table.is_some_and(|table| !table.odd_columns.contains(column)) {
            self.state.tables.update(name, |table| {
                table.odd_columns.insert(column.into());
            });
            self.cache.cascades = None;
        }
    }

    /// After an ALTER, nothing is known of a column whose values nobody has been looking at.
    pub(super) fn suspect_unseen_columns(
        &mut self,
        name: &TableName,
        before: &TableDef,
        renames: &[(String, String)],
    ) {
        let Some(def) = self.state.tables.def(name).cloned() else {
            return;
        };
        if !self.scope.guesses_collations() {
            return;
        }
        let seen = CollatedColumns::of(before);
        let collation =
            |def: &TableDef, column| Some(def.columns[def.find(column)?].collation.clone());
        for column in CollatedColumns::of(&def).names() {
            let was_seen = seen.names().any(|old| old == column)
                && renames.iter().all(|(_, new)| new != column)
                && collation(before, column) == collation(&def, column);
            if !was_seen {
                self.note_odd_column(name, column);
            }
        }
    }

    /// Puts all of the group's rows in one key group, and tells the sink what to cascade.
    pub(super) fn tie_to_group(
        &mut self,
        destination: &mut Destination,
        members: &BTreeSet<TableName>,
    ) {
        let cascades = self.cascades();
        let target = Arc::make_mut(&mut destination.target);
        let mut group = CascadeGroup {
            may_be_overtaken: true,
            ..CascadeGroup::default()
        };
        for Link {
            child,
            key,
            is_hindered,
        } in cascades.all()
        {
            if *is_hindered || !members.contains(child) {
                continue;
            }
            if key.parent == target.source {
                let places = key
                    .parent_columns
                    .iter()
                    .filter_map(|name| target.def.find(name));
                group.referenced.extend(places);
            }
            group.may_be_overtaken &= self.may_be_overtaken(child, key);
            if destination.mapping.is_some() {
                let in_sink = self.scope.target_name(child);
                for column in self.caseless_columns(child, key) {
                    group.caseless.push((in_sink.clone(), column.clone()));
                }
                let parent = self.scope.target_name(&key.parent);
                group.keys.push((
                    in_sink,
                    ForeignKey {
                        parent,
                        ..key.clone()
                    },
                ));
            }
        }
        let hashes = members
            .iter()
            .map(|member| self.scope.target_name(member).stable_hash());
        target.seed = hashes.min().unwrap_or_default();
        target.spread.clear();
        target.cascade_group = Some(group);
    }

    fn caseless_columns<'a>(&self, child: &TableName, key: &'a ForeignKey) -> Vec<&'a String> {
        let Some(def) = self.state.tables.def(child) else {
            return Vec::new();
        };
        let is_caseless = |name: &&String| {
            let collation = def
                .find(name)
                .and_then(|at| def.columns[at].collation.as_deref());
            self.scope.guesses_collations() && Equality::of(collation) == Equality::Caseless
        };
        key.columns.iter().filter(is_caseless).collect()
    }

    /// As [`CascadeGroup::may_be_overtaken`], for one of its keys.
    fn may_be_overtaken(&self, child: &TableName, key: &ForeignKey) -> bool {
        let tables = &self.state.tables;
        let is_own = |name: &String| key.columns.iter().any(|own| same_name(own, name));
        let refers_to_it = |(_, other): (_, &ForeignKey)| {
            other.parent == *child && other.parent_columns.iter().any(is_own)
        };
        let nulls_a_parent =
            key.on_delete == Reaction::SetNull && tables.foreign_keys().any(refers_to_it);
        let parent = tables.def(&key.parent);
        !nulls_a_parent && parent.is_some_and(|parent| parent.is_unique_on(&key.parent_columns))
    }
}

pub(super) const UNREPEATED: &str = "a foreign key cascaded into it, which the sink cannot repeat";

/// What the changes to its parent mean to the link.
fn causes(
    parent: &TableDef,
    link: &Link,
    changes: &[Change],
) -> impl Iterator<Item = Cause> + use<> {
    let (mut deleted, mut rekeyed) = (None, None);
    let mut places = Vec::new();
    for change in changes {
        if !change.cascades || change.before.is_none() {
            continue;
        }
        if change.after.is_none() {
            deleted = Some(Cause::Deleted);
        } else if link.key.on_update != Reaction::Restrict {
            if places.is_empty() {
                places.extend(
                    link.key
                        .parent_columns
                        .iter()
                        .filter_map(|name| parent.find(name)),
                );
            }
            if change.alters(&places) {
                rekeyed = Some(Cause::Rekeyed);
            }
        }
    }
    deleted.into_iter().chain(rekeyed)
}
