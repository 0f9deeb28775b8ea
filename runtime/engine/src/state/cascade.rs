//! The tables that must be written in the source's order, in one key group.
//!
//! A cascade happens in the sink as it did in the source, so it ties child to parent. It runs with
//! foreign keys checked, so a plain child of either end must be in step too.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_core::{
    charset::Equality,
    fault::{Fault, Reason},
    row::{Row, Value},
    table::{ForeignKey, TableDef, TableName},
};

/// The cascade group of each table that is in one.
#[derive(Default)]
pub struct CascadeGroups(BTreeMap<TableName, Arc<BTreeSet<TableName>>>);

impl CascadeGroups {
    /// Takes each foreign key with its child.
    pub fn new<'a>(keys: impl Iterator<Item = (&'a TableName, &'a ForeignKey)>) -> Self {
        let keys: Vec<_> = keys.collect();
        let mut ends = BTreeSet::new();
        for (child, key) in &keys {
            if key.cascades() {
                ends.extend([*child, &key.parent]);
            }
        }
        let mut neighbours: BTreeMap<&TableName, Vec<&TableName>> = BTreeMap::new();
        for (child, key) in &keys {
            if ends.contains(&key.parent) {
                neighbours.entry(child).or_default().push(&key.parent);
                neighbours.entry(&key.parent).or_default().push(child);
            }
        }
        let mut groups = BTreeMap::new();
        while let Some((first, mut unvisited)) = neighbours.pop_first() {
            let mut members = BTreeSet::from([first.clone()]);
            while let Some(name) = unvisited.pop() {
                members.insert(name.clone());
                unvisited.extend(neighbours.remove(name).unwrap_or_default());
            }
            let group = Arc::new(members);
            for name in group.iter() {
                groups.insert(name.clone(), group.clone());
            }
        }
        Self(groups)
    }

    /// The table's group, if cascades tie it to any table, itself included.
    pub fn tied_to(&self, name: &TableName) -> Option<&BTreeSet<TableName>> {
        self.0.get(name).map(|group| &**group)
    }

    /// The table's group, or else the table alone.
    pub fn members(&self, name: &TableName) -> BTreeSet<TableName> {
        self.tied_to(name)
            .cloned()
            .unwrap_or_else(|| BTreeSet::from([name.clone()]))
    }
}

/// The indexed columns whose equality only the source knows in full. Either end of a foreign key is
/// among them, unless it is compared by its bytes.
pub struct CollatedColumns<'a> {
    def: &'a TableDef,
    columns: Vec<(usize, Equality)>,
}

impl<'a> CollatedColumns<'a> {
    pub fn of(def: &'a TableDef) -> Self {
        let mut columns = Vec::new();
        for (at, column) in def.columns.iter().enumerate() {
            let equality = Equality::of(column.collation.as_deref());
            let mut parts = def.indexes.iter().flat_map(|index| &index.parts);
            if matches!(equality, Equality::Padded | Equality::Caseless)
                && parts.any(|part| part.column.as_ref() == Some(&column.name))
            {
                columns.push((at, equality));
            }
        }
        Self { def, columns }
    }

    pub fn names(&self) -> impl Iterator<Item = &'a String> {
        self.columns
            .iter()
            .map(|&(at, _)| &self.def.columns[at].name)
    }

    /// Those in which one of the rows has text that only the source can compare.
    pub fn odd_in<'r>(&self, rows: impl Iterator<Item = &'r Row> + Clone) -> Vec<&'a String> {
        let mut odd = Vec::new();
        for &(at, equality) in &self.columns {
            let is_odd =
                |row: &Row| matches!(row.get(at), Value::Bytes(text) if !equality.covers(text));
            if rows.clone().any(is_odd) {
                odd.push(&self.def.columns[at].name);
            }
        }
        odd
    }
}

pub fn unreadable_parent(parent: &TableName, cause: &Fault) -> Fault {
    let message = format!(
        "changes to {parent} cascade into a captured table, so the job must be able to read it: \
         {cause}"
    );
    Fault::intervene(Reason::UncapturedParent, message)
}

#[cfg(test)]
mod tests {
    use tailrace_core::table::Reaction;

    use super::*;

    #[test]
    fn a_group_takes_in_the_plain_children_of_its_cascades_and_no_more() {
        let name = |table| TableName::new("s", table);
        let edges = [
            ("player", "team", Reaction::Cascade),
            ("fine", "player", Reaction::Restrict),
            ("appeal", "fine", Reaction::Restrict),
            ("team", "city", Reaction::Restrict),
            ("node", "node", Reaction::SetNull),
        ]
        .map(|(child, parent, on_delete)| {
            let (columns, parent_columns, on_update) = (vec![], vec![], Reaction::Restrict);
            (
                name(child),
                ForeignKey {
                    name: String::new(),
                    columns,
                    parent: name(parent),
                    parent_columns,
                    on_delete,
                    on_update,
                },
            )
        });
        let groups = CascadeGroups::new(edges.iter().map(|(child, key)| (child, key)));
        assert_eq!(
            groups.tied_to(&name("team")),
            Some(&["fine", "player", "team"].map(name).into())
        );
        assert_eq!(groups.tied_to(&name("node")), Some(&[name("node")].into()));
        assert_eq!(
            (
                groups.tied_to(&name("city")),
                groups.tied_to(&name("appeal"))
            ),
            (None, None)
        );
    }
}
