//! Plans the two `ALTER`s that give a table its target's definition around a change of all its rows.
//!
//! The *opening* lets the table hold the old rows and the new, and the *closing* adds what only the new
//! are sure to satisfy. In between, it shows the columns that both definitions have. What the job did
//! not give the table stays. Each plan follows from the table as it is, so a second attempt goes on
//! where the first ended.

use tailrace_core::{
    charset,
    ddl::Reshape,
    statement::Statement,
    table::{Column, DataType, ForeignKey, Index, IndexKind, TableDef, same_name},
    target::Target,
};

use super::{
    capacity::{self, holds},
    declaration,
    elements::{Element, Elements, Role, is_spelt_alike},
    shape::{self, twin_of},
};
use crate::sql;

/// Any number or time fits in so many characters.
const SCALAR_CHARACTERS: u32 = 80;
const INDEXED_CHARACTERS: u32 = 768;

/// A table in the sink, and what it is to become.
pub struct Rebuild<'a> {
    pub target: &'a Target,
    /// It is made by the source's own statement, and so is to be its twin.
    pub is_twin: bool,
    pub wanted: Elements,
    pub reshape: &'a Reshape,
    pub sink: TableDef,
    pub present: Elements,
}

/// The clauses of one `ALTER`.
#[derive(Default)]
pub struct Alteration {
    pub clauses: Vec<String>,
    /// It follows the others with no comma.
    pub partitioning: String,
}

/// The names of what the job gave a table.
struct Given<'a> {
    columns: &'a [String],
    indexes: &'a [String],
    constraints: &'a [String],
}

impl<'a> Given<'a> {
    fn of(reshape: &'a Reshape) -> Self {
        match reshape {
            Reshape::Rebuild {
                columns,
                indexes,
                constraints,
            } => Self {
                columns,
                indexes,
                constraints,
            },
            Reshape::Never | Reshape::Widen { .. } => Self {
                columns: &[],
                indexes: &[],
                constraints: &[],
            },
        }
    }
}

/// Whether the job gave the table this constraint, and not its owner. The server numbers the checks
/// that have no name, after their table, which may have another name in the source.
pub fn is_our_constraint(reshape: &Reshape, wanted: &Elements, name: &str) -> bool {
    let number = |name: &str| Some(name.rsplit_once("_chk_")?.1.to_owned());
    let given = Given::of(reshape).constraints;
    let checks = wanted.having(Role::Check).map(|check| &check.name);
    let mut ours = given.iter().chain(checks);
    ours.any(|own| same_name(own, name) || (number(own).is_some() && number(own) == number(name)))
}

fn is_among(names: &[String], name: &str) -> bool {
    names.iter().any(|other| same_name(other, name))
}

fn is_our_index(index: &Index, target: &Target, given: &Given<'_>) -> bool {
    let def = &target.def;
    matches!(index.kind, IndexKind::Primary | IndexKind::Implicit)
        || is_among(given.indexes, &index.name)
        || is_among(given.constraints, &index.name)
        || def
            .indexes
            .iter()
            .any(|own| same_name(&own.name, &index.name))
        || def
            .foreign_keys
            .iter()
            .any(|key| same_name(&key.name, &index.name))
}

/// Whether the table has only columns and indexes that the job gave it. If not, the types that its
/// owner may have chosen stay.
pub fn is_own(sink: &TableDef, target: &Target, reshape: &Reshape) -> bool {
    let given = Given::of(reshape);
    let is_ours = |name: &str| target.def.find(name).is_some() || is_among(given.columns, name);
    !given.columns.is_empty()
        && sink.columns.iter().all(|column| is_ours(&column.name))
        && sink
            .indexes
            .iter()
            .all(|index| is_our_index(index, target, &given))
}

fn has_same_type(one: &Column, other: &Column) -> bool {
    (&one.data_type, &one.collation) == (&other.data_type, &other.collation)
        && (one.type_sql == other.type_sql || matches!(one.data_type, DataType::Int { .. }))
}

/// A type that holds the text, or the bytes, of either column's values.
fn bridge(old: &Column, new: &Column) -> Column {
    let length = |column: &Column| match column.data_type {
        DataType::String { length, .. } => Some(length),
        DataType::Blob { .. } | DataType::Json | DataType::Geometry | DataType::Vector => None,
        // No index can be on the whole of a longer one.
        DataType::Enum(_) | DataType::Set(_) => {
            let length = capacity::length(column).and_then(|length| length.try_into().ok());
            length.filter(|length| *length <= INDEXED_CHARACTERS)
        }
        _ => Some(SCALAR_CHARACTERS),
    };
    let is_bytes =
        |column: &Column| column.is_binary() || matches!(column.data_type, DataType::Bit(_));
    let is_text = !is_bytes(old) && !is_bytes(new);
    let length = length(old).zip(length(new)).map(|(old, new)| old.max(new));
    let type_sql = match (length, is_text) {
        (Some(length), true) => format!("varchar({length})"),
        (Some(length), false) => format!("varbinary({})", 4 * length),
        (None, true) => "longtext".into(),
        (None, false) => "longblob".into(),
    };
    Column {
        type_sql,
        collation: is_text.then(|| charset::EXACT.into()),
        default_sql: None,
        ..Column::text(&old.name, length)
    }
}

/// Whether the opening may have given the column its type, and not its owner.
fn may_be_bridge(old: &Column, new: &Column) -> bool {
    let is_exact = |column: &Column| column.collation.as_deref() == Some(charset::EXACT);
    let is_text = matches!(
        new.data_type,
        DataType::String { .. } | DataType::Blob { .. }
    );
    (is_exact(old) && !(is_text && is_exact(new))) || (old.is_binary() && !new.is_binary())
}

impl Rebuild<'_> {
    fn given(&self) -> Given<'_> {
        Given::of(self.reshape)
    }

    /// The sink's column that is to go on as this one. A generated one cannot be altered at will.
    fn survivor(&self, column: &Column) -> Option<&Column> {
        let old = twin_of(column, &self.sink)?;
        let is_plain = old.generated_sql.is_none() && column.generated_sql.is_none();
        let is_same = old.generated_sql == column.generated_sql && has_same_type(old, column);
        (is_plain || is_same).then_some(old)
    }

    /// Whether the column's old values compare with its new ones as those do with each other.
    fn compares_alike(&self, name: &str) -> bool {
        let Some(new) = self
            .target
            .def
            .find(name)
            .map(|at| &self.target.def.columns[at])
        else {
            return !is_among(self.given().columns, name);
        };
        self.survivor(new).is_some_and(|old| {
            old.collation == new.collation && (holds(old, new) || holds(new, old))
        })
    }

    /// Whether the new rows will for a while be in a type that may not give them back exactly.
    pub fn converts_values(&self) -> bool {
        let mut columns = self.target.def.columns.iter();
        columns.any(|new| {
            self.survivor(new)
                .is_some_and(|old| !has_same_type(old, new) && !holds(new, old))
        })
    }

    pub fn retypes(&self) -> bool {
        let mut columns = self.target.def.columns.iter();
        let is_own = is_own(&self.sink, self.target, self.reshape);
        columns.any(|new| match self.survivor(new) {
            Some(old) => !has_same_type(old, new) && (is_own || !holds(old, new)),
            None => twin_of(new, &self.sink).is_some(),
        })
    }

    fn is_our_constraint(&self, name: &str) -> bool {
        is_our_constraint(self.reshape, &self.wanted, name)
    }

    fn is_wanted_key(&self, key: &ForeignKey, wanted: &ForeignKey) -> bool {
        let renamed = ForeignKey {
            name: wanted.name.clone(),
            ..key.clone()
        };
        renamed == *wanted && (!self.is_twin || key.name == wanted.name)
    }

    /// With `all`, also those that are wanted, since no column of a foreign key can change its type.
    pub fn foreign_key_drops(&self, all: bool) -> Vec<String> {
        let mut clauses = Vec::new();
        for key in &self.sink.foreign_keys {
            let mut wanted = self.target.def.foreign_keys.iter();
            let is_wanted = wanted.any(|wanted| self.is_wanted_key(key, wanted));
            let would_cascade = key.cascades() && self.target.cascade_group.is_some();
            let is_outdated = self.is_our_constraint(&key.name) || would_cascade;
            let is_dropped = if is_wanted { all } else { is_outdated };
            if is_dropped {
                clauses.push(format!("DROP FOREIGN KEY {}", sql::name(&key.name)));
            }
        }
        clauses
    }

    pub fn foreign_key_additions(&self) -> Vec<String> {
        let mut clauses = Vec::new();
        for wanted in &self.target.def.foreign_keys {
            if !self
                .sink
                .foreign_keys
                .iter()
                .any(|key| self.is_wanted_key(key, wanted))
            {
                clauses.push(match self.wanted.find(Role::ForeignKey, &wanted.name) {
                    Some(element) => format!("ADD {}", element.text),
                    None => format!("ADD {}", declaration::foreign_key(wanted)),
                });
            }
        }
        clauses
    }

    /// The sink's indexes that the new rows may not suit, or that the target lacks.
    fn outdated_indexes(&self) -> Vec<&Index> {
        let strays = shape::stray_uniques(&self.target.def, &self.sink);
        let is_outdated = |index: &&Index| {
            let mut columns = index.parts.iter().filter_map(|part| part.column.as_ref());
            let is_converted = !columns.all(|name| self.compares_alike(name));
            if !is_our_index(index, self.target, &self.given()) {
                return strays.contains(index);
            }
            let present = self.present.find(Role::Index, &index.name);
            let is_wanted = present.is_some_and(|element| self.is_wanted_index(element));
            index.kind != IndexKind::Implicit && (is_converted || !is_wanted)
        };
        self.sink.indexes.iter().filter(is_outdated).collect()
    }

    /// An index's comment may be its owner's.
    fn is_wanted_index(&self, present: &Element) -> bool {
        let wanted = self.wanted.find(Role::Index, &present.name);
        wanted.is_some_and(|wanted| {
            let uncommented = present.text.replace(&present.comment, &wanted.comment);
            is_spelt_alike(&present.text, &wanted.text)
                || is_spelt_alike(&uncommented, &wanted.text)
        })
    }

    fn has_other_partitioning(&self) -> bool {
        match (&self.present.partitioning, &self.wanted.partitioning) {
            (Some(present), Some(wanted)) => !is_spelt_alike(present, wanted),
            (Some(_), None) => is_among(self.given().constraints, Statement::PARTITIONING),
            (None, wanted) => wanted.is_some(),
        }
    }

    pub fn opening(&self) -> Alteration {
        let def = &self.target.def;
        let mut clauses = Vec::new();
        let outdated = self.outdated_indexes();
        for index in &outdated {
            clauses.push(format!("DROP INDEX {}", sql::name(&index.name)));
        }
        for check in self.present.having(Role::Check) {
            if self.is_our_constraint(&check.name) && !self.wanted.has(check) {
                clauses.push(format!("DROP CHECK {}", sql::name(&check.name)));
            }
        }
        for old in &self.sink.columns {
            let new = def.find(&old.name).map(|at| &def.columns[at]);
            let stays = match new {
                Some(new) => self.survivor(new).is_some(),
                None => !is_among(self.given().columns, &old.name),
            };
            if !stays {
                clauses.push(format!("DROP COLUMN {}", sql::name(&old.name)));
                continue;
            }
            let leads = |index: &&Index| index.parts[0].column.as_ref() == Some(&old.name);
            let mut opened = opened(old, new);
            opened.auto_increment &= !outdated.iter().any(leads);
            if opened != *old {
                clauses.push(format!("MODIFY COLUMN {}", declaration::column(&opened)));
            }
        }
        clauses.extend(self.column_additions());
        let mut opening = Alteration {
            clauses,
            ..Alteration::default()
        };
        if self.has_other_partitioning() && self.present.partitioning.is_some() {
            opening.partitioning = "REMOVE PARTITIONING".into();
        }
        opening
    }

    /// They are hidden until they have their values.
    fn column_additions(&self) -> Vec<String> {
        let columns = &self.target.def.columns;
        let is_shown = |old: &Column| !old.extra_sql.contains("INVISIBLE");
        let can_hide = columns
            .iter()
            .any(|new| self.survivor(new).is_some_and(is_shown));
        let mut clauses = Vec::new();
        for new in columns {
            if self.survivor(new).is_none() && new.generated_sql.is_none() {
                let bare = Column {
                    nullable: true,
                    auto_increment: false,
                    default_sql: None,
                    extra_sql: if can_hide {
                        " /*!80023 INVISIBLE */"
                    } else {
                        ""
                    }
                    .into(),
                    ..new.clone()
                };
                clauses.push(format!("ADD COLUMN {}", declaration::column(&bare)));
            }
        }
        clauses
    }

    /// `is_own` is as it was before the opening.
    pub fn closing(&self, is_own: bool) -> Alteration {
        let def = &self.target.def;
        let mut clauses = self.column_closings(is_own);
        for index in self.outdated_indexes() {
            let is_unwanted = self.wanted.find(Role::Index, &index.name).is_none();
            if is_unwanted {
                clauses.push(format!("DROP INDEX {}", sql::name(&index.name)));
            }
        }
        for role in [Role::Index, Role::Check] {
            for element in self.wanted.having(role) {
                if self.present.find(role, &element.name).is_none() && !self.has_equivalent(element)
                {
                    clauses.push(format!("ADD {}", element.text));
                }
            }
        }
        if let Some(collation) = &def.collation
            && self.is_twin
            && self.sink.collation != def.collation
        {
            clauses.push(format!("DEFAULT COLLATE {collation}"));
        }
        let mut closing = Alteration {
            clauses,
            ..Alteration::default()
        };
        if self.has_other_partitioning() {
            closing.partitioning = self.wanted.partitioning.clone().unwrap_or_default();
        }
        closing
    }

    /// Whether the owner has the same index under another name, where no statement will name it.
    fn has_equivalent(&self, element: &Element) -> bool {
        let wanted = self
            .target
            .def
            .indexes
            .iter()
            .find(|index| index.name == element.name);
        let is_equivalent = |wanted: &Index| {
            let mut present = self.sink.indexes.iter();
            present.any(|index| (index.kind, &index.parts) == (wanted.kind, &wanted.parts))
        };
        !self.is_twin && wanted.is_some_and(is_equivalent)
    }

    fn column_closings(&self, is_own: bool) -> Vec<String> {
        let def = &self.target.def;
        let present = self
            .sink
            .columns
            .iter()
            .filter_map(|old| def.find(&old.name));
        let mut order: Vec<usize> = present.collect();
        let mut clauses = Vec::new();
        for (at, new) in def.columns.iter().enumerate() {
            let mut text = match self.wanted.find(Role::Column, &new.name) {
                Some(element) => element.text.clone(),
                None => declaration::column(new),
            };
            let place = match at.checked_sub(1) {
                Some(before) => format!(" AFTER {}", sql::name(&def.columns[before].name)),
                None => " FIRST".into(),
            };
            let is_in_place = order.get(at) == Some(&at);
            order.retain(|&other| other != at);
            order.insert(at, at);
            let Some(old) = twin_of(new, &self.sink) else {
                clauses.push(format!("ADD COLUMN {text}{place}"));
                continue;
            };
            let comment = self
                .present
                .find(Role::Column, &old.name)
                .map_or("", |own| &own.comment);
            let owners_comment = if new.extra_sql.contains("COMMENT") {
                ""
            } else {
                comment
            };
            let is_unique = |index: &Index| {
                index.is_unique()
                    && index
                        .parts
                        .iter()
                        .any(|part| part.column.as_ref() == Some(&new.name))
            };
            let keeps_type = !is_own
                && !may_be_bridge(old, new)
                && holds(old, new)
                && (old.collation == new.collation || !def.indexes.iter().any(is_unique));
            if keeps_type && !has_same_type(old, new) {
                text = declaration::column(&Column {
                    nullable: new.nullable,
                    ..old.clone()
                });
            } else {
                text += owners_comment;
            }
            let is_right = (keeps_type || has_same_type(old, new))
                && self.has_attributes(old, new, owners_comment);
            if !is_in_place && is_own {
                clauses.push(format!("MODIFY COLUMN {text}{place}"));
            } else if !is_right {
                clauses.push(format!("MODIFY COLUMN {text}"));
            }
        }
        clauses
    }

    /// Only a twin has no default of its owner's.
    fn has_attributes(&self, old: &Column, new: &Column, owners_comment: &str) -> bool {
        let is_hidden = |column: &Column| column.extra_sql.contains("INVISIBLE");
        let has_the_rest = (
            &old.name,
            &old.type_sql,
            &old.default_sql,
            old.auto_increment,
        ) == (
            &new.name,
            &new.type_sql,
            &new.default_sql,
            new.auto_increment,
        ) && old.extra_sql.replace(owners_comment, "") == new.extra_sql;
        old.nullable == new.nullable
            && is_hidden(old) == is_hidden(new)
            && (has_the_rest || !self.is_twin)
    }
}

/// The sink's column, made to hold the values of the target's as well as its own. With none, it is the
/// owner's, and new rows give it no value.
fn opened(old: &Column, new: Option<&Column>) -> Column {
    let Some(new) = new else {
        let gets_value =
            old.default_sql.is_some() || old.generated_sql.is_some() || old.auto_increment;
        return Column {
            nullable: old.nullable || !gets_value,
            ..old.clone()
        };
    };
    let mut opened = if has_same_type(old, new) || holds(old, new) {
        old.clone()
    } else if holds(new, old) {
        Column {
            name: old.name.clone(),
            auto_increment: old.auto_increment,
            extra_sql: old.extra_sql.clone(),
            ..new.clone()
        }
    } else {
        let comment = old
            .extra_sql
            .find(" COMMENT ")
            .map_or("", |at| &old.extra_sql[at..]);
        Column {
            extra_sql: comment.into(),
            ..bridge(old, new)
        }
    };
    opened.nullable = old.nullable || new.nullable;
    opened
}
