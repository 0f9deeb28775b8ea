//! What a statement in the binlog did to the captured tables.

use std::sync::Arc;

use tailrace_core::{
    schema_change::SchemaChange,
    source::Definitions,
    statement::{Piece, Statement},
    table::TableName,
};

use super::{
    alter, create,
    cursor::Cursor,
    head::{self, Form, Head},
    options,
    session::Session,
    stop::Stop,
};
use crate::dialect::Dialect;

/// All that one statement did.
pub struct Outcome {
    pub changes: Vec<SchemaChange>,
    /// The schema whose default encryption it set, and whether that is now on.
    pub schema_encryption: Option<(Arc<str>, bool)>,
}

/// `definitions` are those from just before the statement.
pub fn interpret(
    dialect: &Dialect,
    session: &Session,
    text: &str,
    definitions: &dyn Definitions,
) -> Outcome {
    let mut cursor = Cursor::new(text, dialect, session);
    let head = head::read(&mut cursor).unwrap_or(Head::Unreadable);
    // A schema's options are read twice: for its encryption, and then for its collation.
    let body = cursor.at;
    let schema_encryption = schema_encryption(&mut cursor, &head);
    cursor.at = body;
    let mut reader = Reader {
        cursor,
        definitions,
        changes: Vec::new(),
    };
    reader.read(head);
    Outcome {
        changes: reader.changes,
        schema_encryption,
    }
}

fn schema_encryption(cursor: &mut Cursor<'_>, head: &Head) -> Option<(Arc<str>, bool)> {
    match head {
        Head::CreateSchema {
            schema, if_absent, ..
        } => {
            let given = options::schema_encryption(cursor).ok()?;
            let encrypted = given.unwrap_or(cursor.session.encrypts);
            // With IF NOT EXISTS, the schema may have been there, and encrypted.
            if *if_absent && !encrypted {
                return None;
            }
            Some((schema.clone(), encrypted))
        }
        Head::AlterSchema(schema) => {
            let given = options::schema_encryption(cursor).ok()?;
            Some((schema.clone(), given?))
        }
        _ => None,
    }
}

/// Reads what follows a statement's head, and gathers its changes.
struct Reader<'a> {
    cursor: Cursor<'a>,
    definitions: &'a dyn Definitions,
    changes: Vec<SchemaChange>,
}

impl Reader<'_> {
    fn read(&mut self, head: Head) {
        let failed_partway = self.cursor.session.failed;
        match head {
            Head::Other => {}
            Head::AlterTable { name, .. } | Head::Truncate(name) if failed_partway => {
                self.note_if_captured(name, SchemaChange::Unrepeatable);
            }
            Head::CreateTable {
                name,
                if_absent,
                replaces,
            } => {
                self.create_table(name, if_absent, replaces);
            }
            Head::AlterTable {
                name,
                renamed,
                exchanged,
                form,
            } => {
                if let Some(other) = exchanged {
                    self.note_if_captured(name.clone(), SchemaChange::Unsure);
                    self.note_if_captured(other, SchemaChange::Unsure);
                } else {
                    self.alter_table(&name, form);
                }
                if let Some(new_name) = renamed {
                    self.changes
                        .push(SchemaChange::Rename(vec![(name, new_name)]));
                }
            }
            Head::Rename(renames) => self.changes.push(SchemaChange::Rename(renames)),
            Head::Truncate(name) => self.note_if_captured(name, SchemaChange::Truncate),
            Head::DropTables(names) => {
                for name in names {
                    self.note_if_captured(name, SchemaChange::Drop);
                }
            }
            Head::Repair(names) => {
                for name in names {
                    self.note_if_captured(name, SchemaChange::Unsure);
                }
            }
            Head::CreateSchema {
                schema,
                if_absent,
                replaces,
            } => {
                self.create_schema(schema, if_absent, replaces);
            }
            Head::AlterSchema(schema) => self.alter_schema(schema),
            Head::DropSchema(schema) => self.changes.push(SchemaChange::DropSchema(schema)),
            Head::Statement(tables) => {
                let why = "a session changed it with binlog_format STATEMENT or MIXED, which logs \
                           no rows; set binlog_format = ROW";
                self.stop_listed(&tables, why);
                self.note_hidden_writes(&tables);
            }
            Head::Call => self.changes.push(SchemaChange::Untraceable),
            Head::Unreadable => {
                let tables = self.cursor.possible_tables();
                let why = "the binlog has a statement about it that could not be read";
                self.stop_listed(&tables, why);
            }
        }
    }

    fn create_table(&mut self, name: TableName, if_absent: bool, replaces: bool) {
        if head::may_write_while_creating(&self.cursor) {
            self.note_hidden_writes(&[]);
        }
        if !self.definitions.captures(&name) || (if_absent && self.definitions.lists(&name)) {
            return;
        }
        if replaces {
            self.changes.push(SchemaChange::Drop(name.clone()));
        }
        let change = match create::read(&mut self.cursor, &name, self.definitions) {
            Ok((def, pieces, like)) => SchemaChange::Create {
                name,
                def: Arc::new(def),
                statement: self.statement(pieces),
                like,
            },
            Err(stop) => failure(name, stop),
        };
        self.changes.push(change);
    }

    fn alter_table(&mut self, name: &TableName, form: Form) {
        let altered = match self.definitions.definition(name) {
            Some(def) => alter::read(&mut self.cursor, name, def, form),
            None => Err(Stop::Unrepeatable),
        };
        match altered {
            Ok(None) => {}
            Ok(Some((def, pieces, effects))) => {
                let statement = self.statement(pieces);
                self.changes.push(SchemaChange::Alter {
                    name: name.clone(),
                    def: Arc::new(def),
                    statement,
                    effects,
                });
            }
            Err(stop) => {
                if self.definitions.captures(name) {
                    self.changes.push(failure(name.clone(), stop));
                }
            }
        }
    }

    fn create_schema(&mut self, schema: Arc<str>, if_absent: bool, replaces: bool) {
        if replaces {
            self.changes.push(SchemaChange::DropSchema(schema.clone()));
        }
        // With IF NOT EXISTS it is logged even if the schema was there, and then says nothing of
        // it.
        if if_absent {
            return;
        }
        let collation = match options::schema_default(&mut self.cursor) {
            Ok(Some(given)) => Some(given),
            Ok(None) => self.cursor.session.server_collation.clone(),
            Err(_) => None,
        };
        self.changes
            .push(SchemaChange::SchemaDefault { schema, collation });
    }

    fn alter_schema(&mut self, schema: Arc<str>) {
        let collation = match options::schema_default(&mut self.cursor) {
            Ok(Some(given)) => Some(given),
            Ok(None) => return,
            Err(_) => None,
        };
        self.changes
            .push(SchemaChange::SchemaDefault { schema, collation });
    }

    /// What a write that was logged as a statement may have done beyond the tables that it names.
    ///
    /// A view, a trigger, a stored function or a cascade can take it to any other table. The
    /// source's catalog cannot rule that out: it hides triggers from the account, and a replay must
    /// decide the same from the binlog alone. So every table in the statement's reach is
    /// repaired.
    fn note_hidden_writes(&mut self, named: &[TableName]) {
        let mut reached = Vec::new();
        let mut spares_some = false;
        // A table with no definition is stopped, or has yet to be snapshotted.
        for (name, _) in self.definitions.all() {
            if !self.is_in_reach(name) {
                spares_some = true;
            } else if !named.contains(name) {
                reached.push(SchemaChange::Unsure(name.clone()));
            }
        }
        if reached.is_empty() {
            return;
        }
        tracing::warn!(
            "a session wrote with binlog_format STATEMENT or MIXED, which logs no rows, and may \
             have changed {} table(s) through a view, a trigger, a function or a cascade; set \
             binlog_format = ROW to spare them a repair",
            reached.len()
        );
        if spares_some {
            self.changes.extend(reached);
        } else {
            self.changes.push(SchemaChange::Untraceable);
        }
    }

    fn is_in_reach(&self, name: &TableName) -> bool {
        match &self.cursor.session.accessed_schemas {
            Some(schemas) => schemas
                .iter()
                .any(|schema| self.cursor.dialect.fold(schema) == *name.schema),
            None => true,
        }
    }

    fn note_if_captured(&mut self, name: TableName, change: fn(TableName) -> SchemaChange) {
        if self.definitions.captures(&name) {
            self.changes.push(change(name));
        }
    }

    fn stop_listed(&mut self, tables: &[TableName], why: &str) {
        for name in tables {
            if self.definitions.lists(name) {
                self.changes.push(SchemaChange::NotUnderstood {
                    name: name.clone(),
                    why: why.into(),
                });
            }
        }
    }

    fn statement(&self, pieces: Vec<Piece>) -> Statement {
        Statement {
            pieces,
            settings: self.cursor.session.settings.clone(),
            ..Statement::default()
        }
    }
}

fn failure(name: TableName, stop: Stop) -> SchemaChange {
    match stop {
        Stop::Unrepeatable => SchemaChange::Unrepeatable(name),
        Stop::NotUnderstood(why) => SchemaChange::NotUnderstood { name, why },
    }
}
