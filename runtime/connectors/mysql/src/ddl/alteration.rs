//! Works out the table that the clauses of one `ALTER TABLE` leave, and the sink's statement.

use std::ops::Range;

use tailrace_core::{
    charset::charset_of,
    schema_change::AlterEffects,
    statement::Piece,
    table::{Column, DataType, IndexKind, TableDef, TableName, same_name},
};

use super::{
    column::ColumnSpec,
    constraint::{self, Constraint},
    cursor::{Cursor, append, text},
    expression,
    options::{self, Collating, TableOptions},
    session::Zone,
    stop::{Parsed, Stop},
    type_name,
};

/// With none of these words, InnoDB alters an ordinary table in place.
const MAY_COPY_ROWS: &[&str] = &[
    "AS",
    "CHANGE",
    "CHECK",
    "CONSTRAINT",
    "CONVERT",
    "COPY",
    "ENCRYPTION",
    "ENGINE",
    "FOREIGN",
    "FULLTEXT",
    "MODIFY",
    "ORDER",
    "PARTITION",
    "PRIMARY",
    "REFERENCES",
    "SPATIAL",
];

/// Where a column goes that is added or redefined.
pub enum Place {
    Unchanged,
    First,
    After(String),
}

/// A clause of the sink's statement.
pub enum Clause {
    /// The source's tokens, and the verb that goes before them.
    Tokens(Range<usize>, &'static str),
    /// The tokens of a `CREATE INDEX` from before and from after its table's name.
    Index {
        head: Range<usize>,
        body: Range<usize>,
    },
    Text(String),
}

/// What the clauses that have been read so far ask for.
pub struct Alteration<'a> {
    pub table: &'a TableName,
    pub old: &'a TableDef,
    /// The old definition with what is dropped and renamed, columns aside.
    pub def: TableDef,
    /// For each old column, what it is now.
    pub columns: Vec<Option<Column>>,
    /// With the old column that each redefines.
    pub specs: Vec<(Option<usize>, ColumnSpec, Place)>,
    pub constraints: Vec<Constraint>,
    pub index_renames: Vec<(String, String)>,
    pub options: TableOptions,
    pub conversion: Option<Collating>,
    pub clauses: Vec<Clause>,
    pub partitioning: Option<String>,
    pub effects: AlterEffects,
}

impl<'a> Alteration<'a> {
    pub fn new(table: &'a TableName, old: &'a TableDef) -> Self {
        Self {
            table,
            old,
            def: old.clone(),
            columns: old.columns.iter().cloned().map(Some).collect(),
            specs: Vec::new(),
            constraints: Vec::new(),
            index_renames: Vec::new(),
            options: TableOptions::default(),
            conversion: None,
            clauses: Vec::new(),
            partitioning: None,
            effects: AlterEffects::default(),
        }
    }

    /// Returns `None` if the statement leaves the sink nothing to do.
    pub fn finish(
        mut self,
        cursor: &mut Cursor<'_>,
    ) -> Parsed<Option<(TableDef, Vec<Piece>, AlterEffects)>> {
        let conversion = self.settle_collation(cursor)?;
        self.def.non_transactional = self
            .options
            .is_non_transactional()?
            .unwrap_or(self.old.non_transactional);
        self.def.encrypted = self.options.encrypted.unwrap_or(self.old.encrypted);
        // How a conversion meets columns that the same statement defines varies from server to
        // server.
        if conversion
            .as_deref()
            .is_some_and(|collation| collation == "binary" || !self.specs.is_empty())
        {
            return Err(Stop::Unrepeatable);
        }
        let origins = self.arrange_columns(cursor)?;
        if let Some(collation) = conversion {
            for column in &mut self.def.columns {
                convert(cursor, column, &collation)?;
            }
        }
        self.follow_columns(&origins);
        let added = self
            .def
            .columns
            .iter()
            .zip(&origins)
            .filter(|(_, origin)| origin.is_none());
        self.effects.added_columns = added.map(|(column, _)| column.name.clone()).collect();
        if self.stores_by_session(cursor) || self.may_become_inexact_csv() {
            return Err(Stop::Unrepeatable);
        }
        constraint::add(cursor, &mut self.def, self.table, self.constraints)?;
        let is_strict =
            cursor.session.is_strict && !self.old.non_transactional && !self.def.non_transactional;
        for (column, origin) in self.def.columns.iter().zip(&origins) {
            if origin.is_some_and(|at| may_coerce(&self.old.columns[at], column, is_strict)) {
                self.effects.coerced_columns.push(column.name.clone());
            }
        }

        // Names that trade places and leave the table looking the same give no way to tell a
        // replay.
        let names = |def: &TableDef| {
            def.columns
                .iter()
                .map(|column| column.name.clone())
                .collect::<Vec<_>>()
        };
        if !self.effects.renamed_columns.is_empty() && names(&self.def) == names(self.old) {
            return Err(Stop::Unrepeatable);
        }
        if self.clauses.is_empty() && self.partitioning.is_none() && self.def == *self.old {
            return Ok(None);
        }
        let mut pieces = spell(cursor, self.table, self.clauses);
        pieces.extend(self.partitioning.map(Piece::Partitioning));
        Ok(Some((self.def, pieces, self.effects)))
    }

    /// Sets the table's default collation. Returns the one that its columns are converted to.
    fn settle_collation(&mut self, cursor: &Cursor<'_>) -> Parsed<Option<String>> {
        let conversion = match &self.conversion {
            Some(collating) => Some(collating.resolve(cursor, None)?),
            None => None,
        };
        if let Some(collation) = &conversion {
            self.clauses.push(Clause::Text(format!(
                "CONVERT TO {}",
                options::collation_sql(collation)
            )));
            self.def.collation = Some(collation.clone());
        }
        if self.options.collating.is_given() {
            let collation = self
                .options
                .collating
                .resolve(cursor, self.def.collation.as_deref())?;
            self.clauses.push(Clause::Text(format!(
                "DEFAULT {}",
                options::collation_sql(&collation)
            )));
            self.def.collation = Some(collation);
        }
        Ok(conversion)
    }

    /// Whether the statement may have stored values that depend on its session. The binlog does not
    /// show them.
    fn stores_by_session(&self, cursor: &Cursor<'_>) -> bool {
        let columns = &self.def.columns;
        let mut added = columns
            .iter()
            .filter(|column| self.effects.added_columns.contains(&column.name));
        let may_copy_rows = cursor.mentions(MAY_COPY_ROWS)
            || self.old.non_transactional
            || self.old.partitioned
            || self
                .old
                .indexes
                .iter()
                .any(|index| index.kind == IndexKind::Special)
            || added.clone().any(expression::has_expression_default);
        // A server that copies the rows works out every generated column anew.
        (may_copy_rows && columns.iter().any(|column| column.flattened_sql.is_some()))
            || !expression::stored_by_session(columns).is_empty()
            || added.any(|column| expression::is_filled_by_session(column, columns))
    }

    /// A definition does not name its engine, so a new snapshot has to find out.
    fn may_become_inexact_csv(&self) -> bool {
        let [had, has] =
            [self.old, &self.def].map(|def| def.columns.iter().any(options::is_changed_by_csv));
        has && (self.options.names_csv() || (self.def.non_transactional && !had))
    }

    /// Sets the new columns, and returns the old place of each.
    fn arrange_columns(&mut self, cursor: &mut Cursor<'_>) -> Parsed<Vec<Option<usize>>> {
        let mut placed = Vec::new();
        for (old, spec, place) in std::mem::take(&mut self.specs) {
            let volatile = spec.volatile_default && old.is_none();
            let column = spec.resolve(cursor, self.def.collation.as_deref())?;
            let before = old.map(|at| &self.old.columns[at]);
            let is_moment = |column: &Column| matches!(column.data_type, DataType::Timestamp(_));
            let numbered =
                column.auto_increment && !before.is_some_and(|before| before.auto_increment);
            let rezoned = before.is_some_and(|before| is_moment(before) != is_moment(&column))
                && cursor.session.zone != Zone::Exact;
            // From 11.5, MariaDB's go on after 2038, where the sink's ALTER might make zeros.
            let may_overflow = cursor.dialect.mariadb
                && cursor.dialect.version >= 110500
                && is_moment(&column)
                && before.is_some_and(|before| !is_moment(before));
            let repacked = before.is_some_and(|before| {
                before.data_type != column.data_type
                    && [before, &column]
                        .iter()
                        .any(|c| matches!(c.data_type, DataType::Packed(_)))
            });
            if volatile || numbered || rezoned || may_overflow || repacked {
                return Err(Stop::Unrepeatable);
            }
            if let Some(at) = old {
                self.columns[at] = Some(column.clone());
            }
            placed.push((old, column, place));
        }
        let kept = std::mem::take(&mut self.columns).into_iter().enumerate();
        let mut columns: Vec<_> = kept
            .filter_map(|(at, column)| Some((Some(at), column?)))
            .collect();
        for (old, column, place) in placed {
            if old.is_some() && matches!(place, Place::Unchanged) {
                continue;
            }
            columns.retain(|(origin, _)| old.is_none() || *origin != old);
            let at = match place {
                Place::Unchanged => columns.len(),
                Place::First => 0,
                Place::After(name) => {
                    1 + columns
                        .iter()
                        .position(|(_, other)| same_name(&other.name, &name))
                        .ok_or(Stop::Unrepeatable)?
                }
            };
            columns.insert(at, (old, column));
        }
        let origins;
        (origins, self.def.columns) = columns.into_iter().unzip();
        Ok(origins)
    }

    /// Indexes and foreign keys follow their columns' names, and lose the columns that are gone.
    fn follow_columns(&mut self, origins: &[Option<usize>]) {
        let TableDef {
            columns,
            indexes,
            foreign_keys,
            ..
        } = &mut self.def;
        let now = |name: &str| {
            let old = self.old.find(name)?;
            Some(
                columns[origins.iter().position(|&origin| origin == Some(old))?]
                    .name
                    .clone(),
            )
        };
        for old in &self.old.columns {
            if let Some(new) = now(&old.name)
                && !same_name(&new, &old.name)
            {
                self.effects.renamed_columns.push((old.name.clone(), new));
            }
        }
        // Returns false if the column is gone.
        let follow = |name: &mut String| {
            let Some(new) = now(name.as_str()) else {
                return false;
            };
            *name = new;
            true
        };
        for index in indexes.iter_mut() {
            index
                .parts
                .retain_mut(|part| part.column.as_mut().is_none_or(follow));
            if let Some((_, to)) = self
                .index_renames
                .iter()
                .find(|(from, _)| same_name(from, &index.name))
            {
                index.name.clone_from(to);
                if !index.is_unique() && index.kind != IndexKind::Special {
                    index.kind = IndexKind::Plain;
                }
            }
        }
        indexes.retain(|index| !index.parts.is_empty());
        for key in foreign_keys {
            for name in &mut key.columns {
                follow(name);
            }
            if key.parent == *self.table {
                for name in &mut key.parent_columns {
                    follow(name);
                }
            }
        }
    }
}

fn spell(cursor: &Cursor<'_>, table: &TableName, clauses: Vec<Clause>) -> Vec<Piece> {
    let mut pieces = vec![text("ALTER TABLE "), Piece::Table(table.clone())];
    for (at, clause) in clauses.into_iter().enumerate() {
        append(&mut pieces, [text(if at > 0 { ", " } else { " " })]);
        match clause {
            Clause::Tokens(range, verb) => {
                append(&mut pieces, [text(verb)]);
                append(&mut pieces, cursor.pieces(range));
            }
            Clause::Index { head, body } => {
                append(&mut pieces, [text("ADD ")]);
                append(&mut pieces, cursor.pieces(head));
                append(&mut pieces, cursor.pieces(body));
            }
            Clause::Text(clause) => append(&mut pieces, [Piece::Text(clause)]),
        }
    }
    pieces
}

/// A text type grows so that it holds as many characters as before.
fn convert(cursor: &Cursor<'_>, column: &mut Column, collation: &str) -> Parsed<()> {
    let Some(old) = column.collation.as_deref().filter(|old| *old != "binary") else {
        return Ok(());
    };
    let [old_bytes, new_bytes] = [old, collation]
        .map(|name| u64::from(cursor.dialect.charsets.max_bytes(Some(name)).max(1)));
    match &mut column.data_type {
        DataType::Blob { length_bytes } => {
            *length_bytes = type_name::blob_size(
                ((1 << (8 * u64::from(*length_bytes))) - 1) / old_bytes * new_bytes,
            );
        }
        DataType::String { length, .. } if u64::from(*length) * new_bytes > 65535 => {
            return Err(Stop::Unrepeatable);
        }
        _ => {}
    }
    column.collation = Some(collation.into());
    type_name::respell(column);
    Ok(())
}

/// Whether the server may change a value to fit, where a strict one would keep or refuse it.
fn may_coerce(old: &Column, new: &Column, is_strict: bool) -> bool {
    let loses_null = old.nullable && !new.nullable;
    if is_strict {
        // Even so, a NULL there becomes the current time.
        return loses_null && matches!(new.data_type, DataType::Timestamp(_));
    }
    let [was_unsigned, is_unsigned] =
        [old, new].map(|column| column.type_sql.to_ascii_lowercase().contains("unsigned"));
    // The same characters may take more bytes than a TEXT holds.
    let [from, to] = [old, new].map(|column| column.collation.as_deref().map(charset_of));
    let may_outgrow = matches!(new.data_type, DataType::Blob { .. })
        && old.data_type == new.data_type
        && from != to
        && !matches!(from, Some("ascii" | "utf8" | "utf8mb3"));
    loses_null || (is_unsigned && !was_unsigned) || may_outgrow || new.only_restricts(old)
}
