//! A second table, for a snapshot whose key or types the first cannot be given.
//!
//! It is made from the first one's own definition, and the two then trade names at once. A second
//! exchange would trade them back. So each epoch first gives the aside a name of its own, which makes
//! any exchange of an earlier one fail, and only then looks whether one is still needed.

use tailrace_core::{
    ddl::{Aside, Reshape},
    fault::{Fault, Result},
    table::TableName,
};

use crate::{
    client::Client,
    layout::{Layout, split},
    refusal,
    shape::{self, Columns, DELETED, VERSION},
};

/// Whether the job gave the table this column, and the target has it no longer.
pub fn is_outdated(column: &str, aside: &Aside) -> bool {
    let Reshape::Rebuild { columns, .. } = &aside.reshape else {
        return false;
    };
    columns.iter().any(|given| given == column) && aside.target.def.find(column).is_none()
}

fn is_outgrown(layout: &Layout, columns: &Columns, aside: &Aside) -> bool {
    matches!(aside.reshape, Reshape::Rebuild { .. })
        && layout.replaces_by_version()
        && !layout.engines.drops_one_replica()
        && layout.require_fit(columns, &aside.target).is_err()
}

/// The table's own definition under another name, with the target's columns and key.
fn creation(place: &str, layout: &Layout, columns: &Columns, aside: &Aside) -> String {
    let target = &aside.target;
    let body = &layout.definition[split(&layout.definition, " (")[0].len() + 2..];
    let present = split(body, ", ");
    let tail = &body[present.join(", ").len() + 1..];

    let mut elements = Vec::new();
    for (at, column) in target.def.columns.iter().enumerate() {
        let name = shape::name(&column.name);
        let ours = shape::type_of(column);
        let theirs = columns
            .iter()
            .find(|(name, _)| *name == column.name)
            .map(|(_, kind)| kind);
        let head = theirs.map(|theirs| format!("{name} {theirs}"));
        let rest = head.and_then(|head| present.iter().find_map(|own| own.strip_prefix(&head)));
        // A default or a codec suits the old type, and a comment any.
        let comment = rest.and_then(|rest| Some(split(split(rest, " COMMENT ").get(1)?, " ")[0]));
        elements.push(
            match theirs.and_then(|theirs| shape::common(theirs, &ours)) {
                Some(kind) if !target.key.contains(&at) || Some(&kind) == theirs => {
                    format!("{name} {kind}{}", rest.unwrap_or_default())
                }
                _ => format!("{name} {ours} COMMENT {}", comment.unwrap_or("''")),
            },
        );
    }
    for element in present {
        let is_it = |name: &str| element.starts_with(&format!("{} ", shape::name(name)));
        let is_replaced = columns.iter().any(|(name, _)| {
            is_it(name) && (target.def.find(name).is_some() || is_outdated(name, aside))
        });
        if !is_replaced && !element.starts_with("CONSTRAINT tailrace_") {
            elements.push(element.to_owned());
        }
    }

    let clauses = if layout.has_key_of(target) {
        from_first(tail, &[" PARTITION BY ", " PRIMARY KEY ", " ORDER BY "]).to_owned()
    } else {
        let rest = from_first(tail, &[" TTL ", " SETTINGS ", " COMMENT "]);
        format!(" ORDER BY ({}){rest}", shape::key_list(target))
    };
    format!(
        "CREATE TABLE IF NOT EXISTS {place} ({}) ENGINE = {}({VERSION}, {DELETED}){clauses}",
        elements.join(", "),
        layout.engines.for_new_table()
    )
}

/// The SQL from the first of the keywords on.
fn from_first<'a>(sql: &'a str, keywords: &[&str]) -> &'a str {
    let starts = keywords.iter().map(|keyword| split(sql, keyword)[0].len());
    &sql[starts.min().unwrap_or(sql.len())..]
}

impl Client {
    /// Returns false if the table can be written over instead.
    pub async fn create_aside(&self, place: &str, aside: &Aside) -> Result<bool> {
        if self.find_aside(place, &aside.name).await?.is_some() {
            return Ok(true);
        }
        let Some((layout, columns)) = self.describe(place).await? else {
            return Ok(false);
        };
        if !is_outgrown(&layout, &columns, aside) {
            return Ok(false);
        }
        let (database, _) = shape::names_in(place);
        let beside = shape::place(&database, &aside.name.table);
        self.run_ddl(creation(&beside, &layout, &columns, aside))
            .await?;
        Ok(true)
    }

    /// Under whichever name it has now.
    pub async fn find_aside(&self, place: &str, aside: &TableName) -> Result<Option<String>> {
        let (database, _) = shape::names_in(place);
        let query = format!(
            "SELECT name FROM system.tables WHERE database = {} AND (name = {} OR startsWith(name, {}))",
            shape::string(&database),
            shape::string(&aside.table),
            shape::string(&format!("{}_", aside.table))
        );
        let name = self.rows(query).await?.unwrap_or_default().concat().pop();
        Ok(name.map(|name| shape::place(&database, &name)))
    }

    /// Does nothing if the snapshot was written over the table, or if the two have traded names.
    pub async fn exchange_aside(&self, place: &str, aside: &Aside, floor: u64) -> Result<()> {
        let (layout, columns) = self.describe(place).await?.ok_or_else(refusal::missing)?;
        let is_needed = is_outgrown(&layout, &columns, aside);
        let Some(found) = self.find_aside(place, &aside.name).await? else {
            if is_needed {
                return Err(Fault::target_missing(&aside.name, &aside.target.source));
            }
            return Ok(());
        };
        let (database, _) = shape::names_in(place);
        let own_name = format!("{}_{}", aside.name.table, self.token.get()?.epoch);
        let own = shape::place(&database, &own_name);
        if found != own {
            self.run_ddl(format!("RENAME TABLE {found} TO {own}"))
                .await?;
        }
        // Its owner may have made the table fit meanwhile, but it has none of the new rows.
        let has_new_rows = format!("SELECT 1 FROM {own} WHERE {VERSION} >= {floor} LIMIT 1");
        if is_needed || self.finds_rows(has_new_rows).await? {
            self.run_ddl(format!("EXCHANGE TABLES {place} AND {own}"))
                .await?;
        }
        Ok(())
    }
}
