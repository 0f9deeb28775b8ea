//! Flink SQL's `CREATE TABLE`.

use serde_json::Map;
use tailrace_core::fault::Result;

use crate::{
    options::Options,
    report::refusal,
    server::{Kind, Server},
    sql::{Cursor, Dialect, MAX_COLUMNS, Scope, Term, Type, literal, translate},
};

/// A script's declaration of a source or a sink: its columns, and its connector's options.
pub struct Table<'a> {
    columns: Vec<(String, Column<'a>)>,
    pub primary_key: Vec<String>,
    pub partitioned_by: Vec<String>,
    pub options: Options,
}

enum Column<'a> {
    Stored(Type),
    /// With the metadata's key.
    Metadata(String),
    Computed(Cursor<'a>),
}

impl<'a> Table<'a> {
    /// From just after its name.
    pub fn read(name: &str, mut cursor: Cursor<'a>) -> Result<Self> {
        let options = Options::new(format!("table {name}: "), Map::new())?;
        let mut table = Self {
            columns: Vec::new(),
            primary_key: Vec::new(),
            partitioned_by: Vec::new(),
            options,
        };
        if cursor.has("LIKE") || cursor.has("AS") {
            return Err(
                cursor.fault("CREATE TABLE with LIKE or AS cannot be imported; list its columns")
            );
        }
        let mut body = cursor.group()?;
        while !body.is_empty() {
            table.read_element(&mut body)?;
            if table.columns.len() > MAX_COLUMNS {
                return Err(body.fault(format!(
                    "a table has more than {MAX_COLUMNS} columns; remove some"
                )));
            }
        }
        if cursor.eat("COMMENT") {
            cursor.text()?;
        }
        if cursor.eat("PARTITIONED BY") {
            table.partitioned_by = cursor.names()?;
        }
        cursor.expect("WITH")?;
        let mut list = cursor.group()?;
        while !list.is_empty() {
            let mut pair = list.until(",");
            let key = pair.text()?;
            pair.expect("=")?;
            table.options.set(key, pair.text()?)?;
            pair.end()?;
        }
        cursor.end()?;
        Ok(table)
    }

    fn read_element(&mut self, body: &mut Cursor<'a>) -> Result<()> {
        if body.eat("CONSTRAINT") {
            body.name()?;
        }
        if body.eat("PRIMARY KEY") {
            self.primary_key = body.names()?;
            body.eat("NOT ENFORCED");
            return body.until(",").end();
        }
        // A watermark matters only to windows and joins, which are refused.
        if body.eat("WATERMARK FOR") {
            body.until(",");
            return Ok(());
        }
        let name = body.name()?;
        if body.eat("AS") {
            self.columns
                .push((name, Column::Computed(body.until(",").until("COMMENT"))));
            return Ok(());
        }
        let mut column = Column::Stored(Type::read(body)?);
        let mut rest = body.until(",");
        let words = [
            "METADATA",
            "PRIMARY KEY",
            "CONSTRAINT",
            "COMMENT",
            "NOT NULL",
            "NULL",
            "NOT ENFORCED",
            "VIRTUAL",
        ];
        while let Some(word) = rest.eat_any(&words) {
            match word {
                "METADATA" if rest.eat("FROM") => column = Column::Metadata(rest.text()?),
                "METADATA" => column = Column::Metadata(name.clone()),
                "PRIMARY KEY" => self.primary_key = vec![name.clone()],
                "CONSTRAINT" => {
                    rest.name()?;
                }
                "COMMENT" => {
                    rest.text()?;
                }
                _ => {}
            }
        }
        self.columns.push((name, column));
        rest.end()
    }

    /// The columns that an `INSERT` fills.
    pub fn stored(&self) -> Vec<(String, Type)> {
        let stored = |(name, column): &(String, Column<'a>)| match column {
            Column::Stored(of) => Some((name.clone(), *of)),
            _ => None,
        };
        self.columns.iter().filter_map(stored).collect()
    }

    /// Every declared column, as a query on this source sees it.
    pub fn scope(&self, source: &Server, qualifier: Option<String>) -> Scope {
        let mut given = Scope::new(Dialect::FlinkSql);
        for (name, column) in &self.columns {
            let term = match column {
                Column::Stored(of) => Ok(Term::column(name, *of)),
                Column::Metadata(key) => metadata(key, source),
                Column::Computed(_) => Err(refusal(
                    "a computed column cannot use another; write it out",
                )),
            };
            given.names.push((name.clone(), term));
        }
        let mut scope = Scope {
            table: qualifier,
            ..given.clone()
        };
        for ((name, term), (_, column)) in scope.names.iter_mut().zip(&self.columns) {
            if let Column::Computed(cursor) = column {
                *term = computed(&given, *cursor);
            }
            if let Err(fault) = term {
                *fault = fault.clone().about(format!("column {name}"));
            }
        }
        scope
    }
}

fn computed(scope: &Scope, mut cursor: Cursor<'_>) -> Result<Term> {
    let term = translate(scope, &mut cursor)?;
    cursor.end()?;
    Ok(term.enclosed())
}

fn metadata(key: &str, source: &Server) -> Result<Term> {
    let text = match (key, source.kind) {
        ("table_name", _) => "source_table()".into(),
        ("database_name", Kind::MySql) | ("schema_name", Kind::Postgres) => {
            "source_schema()".into()
        }
        ("database_name", Kind::Postgres) => {
            literal(source.database.as_deref().unwrap_or_default())
        }
        _ => {
            return Err(refusal(format!(
                "the metadata {key} has no equivalent; leave the column out of the SELECT"
            )));
        }
    };
    Ok(Term::new(text, Type::Text))
}
