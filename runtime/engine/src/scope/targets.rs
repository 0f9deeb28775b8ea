//! A source table's definition and statements, in the sink's names.

use std::sync::Arc;

use tailrace_core::{
    fault::Result,
    statement::{Piece, Statement},
    table::{DataType, ForeignKey, TableDef, TableName},
    target::Target,
};
use tailrace_crds::spec::Policy;
use tailrace_transform::Mapping;
use xxhash_rust::xxh3::xxh3_64;

use super::{Destination, Scope};

impl Scope {
    /// The table as the sink is to see it, apart from its cascade group.
    pub fn destination(
        &self,
        id: u64,
        name: &TableName,
        def: &Arc<TableDef>,
    ) -> Result<Destination> {
        let shared = self.is_shared(name);
        let mapping = self.mapping(name, def)?;
        let keys_may_clash = shared
            || mapping.as_ref().is_some_and(|mapping| mapping.rekeys())
            || self.may_merge_keys(def);
        let written = match &mapping {
            Some(mapping) => self.route_definition(name, &with_repeatable_keys(mapping)),
            None => self.route_definition(name, def),
        };
        let mut target = Target {
            stamped: self.sink.is_append_only,
            keeps_shape: self.settings.policy == Policy::Ignore,
            shared,
            guards_keys: keys_may_clash && !self.settings.keeps_existing_rows(),
            derivation: mapping.as_ref().map(|mapping| mapping.derivation.clone()),
            ..Target::new(id, name.clone(), self.target_name(name), written)
        };
        if !self.sink.has_constraints {
            target.second_unique_key = false;
            target.spread = target.key.clone();
            // An event's key has 5 for 5.0 too.
            target
                .spread
                .retain(|&at| target.def.columns[at].data_type != DataType::Numeric);
        }
        if self.sink.is_staged {
            // One commit takes all of a table's changes, in the log's order.
            target.spread.clear();
        }
        Ok(Destination {
            target: Arc::new(target),
            mapping,
        })
    }

    /// Whether the sink may take two of the table's keys for one, by the collation that it has in
    /// place of the source's.
    pub fn may_merge_keys(&self, def: &TableDef) -> bool {
        let unique = def.indexes.iter().filter(|index| index.is_unique());
        let mut columns = unique
            .flat_map(|index| &index.parts)
            .filter_map(|part| def.find(part.column.as_ref()?));
        self.sink.takes_source_types && columns.any(|at| def.columns[at].has_stand_in())
    }

    /// Only a table of the source's own kind has such a column's rule.
    pub fn has_rising_column(&self, target: &Target) -> bool {
        self.sink.takes_source_types && target.def.has_rising_column()
    }

    /// A statement about `owner`.
    pub fn route_statement(&self, owner: &TableName, mut statement: Statement) -> Statement {
        if !self.has_twin(owner) {
            statement
                .pieces
                .retain(|piece| !matches!(piece, Piece::Partitioning(_)));
        }
        for piece in &mut statement.pieces {
            match piece {
                Piece::Table(name) => *name = self.target_name(name),
                Piece::Constraint(name) => *name = self.constraint_name(owner, name),
                Piece::Text(_) | Piece::Partitioning(_) | Piece::Index(_) => {}
            }
        }
        statement
    }

    fn route_definition(&self, owner: &TableName, def: &Arc<TableDef>) -> Arc<TableDef> {
        if def.foreign_keys.is_empty() {
            return def.clone();
        }
        let mut routed = TableDef::clone(def);
        for key in &mut routed.foreign_keys {
            key.parent = self.target_name(&key.parent);
            key.name = self.constraint_name(owner, &key.name);
        }
        Arc::new(routed)
    }

    /// Constraint names are unique in a schema, so they must differ where a route brings two
    /// together.
    fn constraint_name(&self, owner: &TableName, name: &str) -> String {
        let to = self.routes.destination(&owner.schema, &owner.table);
        if let Some(suffix) = name.strip_prefix(&*owner.table)
            && (suffix.starts_with("_ibfk_") || suffix.starts_with("_chk_"))
        {
            return format!("{}{suffix}", to.table);
        }
        if to.mixes_schemas {
            let hash = xxh3_64(format!("{}\0{name}", owner.schema).as_bytes()) as u32;
            return format!("{name:.55}_{hash:08x}");
        }
        name.into()
    }
}

/// The sink's table has no foreign key on columns that it does not get as they are.
fn with_repeatable_keys(mapping: &Mapping) -> Arc<TableDef> {
    let is_repeatable = |key: &ForeignKey| mapping.hindrance(&key.columns, false).is_none();
    if mapping.def.foreign_keys.iter().all(is_repeatable) {
        return mapping.def.clone();
    }
    let mut def = TableDef::clone(&mapping.def);
    def.foreign_keys.retain(is_repeatable);
    Arc::new(def)
}
