//! What an account may do, as `SHOW GRANTS` tells it, with its active roles.

use tailrace_core::{
    fault::{Fault, Reason, Side},
    finding::{Finding, Grant},
};

use super::{connection::Conn, sql};

/// A schema, or one of its tables. `None` is the whole server.
pub type Place<'a> = Option<(&'a str, Option<&'a str>)>;

/// The privileges of the account that a connection has logged in with.
pub struct Grants {
    /// As `GRANT` takes it.
    pub account: String,
    rules: Vec<Rule>,
}

struct Rule {
    grants: bool,
    privileges: Vec<String>,
    /// `None` for `*`.
    schema: Option<String>,
    table: Option<String>,
}

/// Reads `*` or a quoted name, and returns what follows.
fn name(text: &str) -> Option<(Option<String>, &str)> {
    if let Some(rest) = text.strip_prefix('*') {
        return Some((None, rest));
    }
    let (mut name, mut rest) = (String::new(), text.strip_prefix('`')?);
    loop {
        let (part, after) = rest.split_once('`')?;
        name += part;
        let Some(more) = after.strip_prefix('`') else {
            return Some((Some(name), after));
        };
        name.push('`');
        rest = more;
    }
}

fn rule(line: &str) -> Option<Rule> {
    let (verb, rest) = line.split_once(' ')?;
    let (privileges, rest) = rest.split_once(" ON ")?;
    let (schema, rest) = name(rest)?;
    let privileges = privileges
        .split(',')
        .map(|privilege| privilege.trim().into())
        .collect();
    Some(Rule {
        grants: verb == "GRANT",
        privileges,
        schema,
        table: name(rest.strip_prefix('.')?)?.0,
    })
}

/// A grant on a schema may have the wildcards of LIKE. Letter case is forgiven: this only foretells
/// what the server decides.
fn like(pattern: &str, text: &str) -> bool {
    let (mut source, mut characters) = (String::from("(?is)^"), pattern.chars());
    while let Some(character) = characters.next() {
        source += &match character {
            '%' => ".*".into(),
            '_' => ".".into(),
            '\\' => format!(
                r"\\?{}",
                regex::escape(&String::from_iter(characters.next()))
            ),
            other => regex::escape(&other.to_string()),
        };
    }
    regex::Regex::new(&(source + "$")).is_ok_and(|regex| regex.is_match(text))
}

impl Grants {
    pub async fn load(conn: &mut Conn) -> mysql_async::Result<Self> {
        let account: String = conn
            .query_first("SELECT CURRENT_USER()")
            .await?
            .unwrap_or_default();
        let lines: Vec<Vec<u8>> = conn.query("SHOW GRANTS").await?;
        Ok(Self::new(
            &account,
            lines.iter().map(|line| String::from_utf8_lossy(line)),
        ))
    }

    fn new(account: &str, lines: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let (user, host) = account.rsplit_once('@').unwrap_or((account, "%"));
        Self {
            account: format!("{}@{}", sql::string(user), sql::string(host)),
            rules: lines.filter_map(|line| rule(line.as_ref())).collect(),
        }
    }

    pub fn missing<'a>(&self, privileges: &[&'a str], place: Place<'_>) -> Vec<&'a str> {
        let applies = |rule: &&Rule| match (&rule.schema, &rule.table, place) {
            (None, ..) => true,
            (Some(own), None, Some((schema, _))) => {
                own == schema || (rule.grants && like(own, schema))
            }
            (Some(own), Some(own_table), Some((schema, Some(table)))) => {
                own.eq_ignore_ascii_case(schema) && own_table.eq_ignore_ascii_case(table)
            }
            _ => false,
        };
        let rules: Vec<_> = self.rules.iter().filter(applies).collect();
        let lacks = |privilege: &&str| {
            let mut naming = rules.iter().filter(|rule| {
                rule.privileges
                    .iter()
                    .any(|own| own == privilege || own == "ALL PRIVILEGES")
            });
            let revoked = naming.clone().any(|rule| !rule.grants);
            !naming.any(|rule| rule.grants && !(revoked && rule.schema.is_none()))
        };
        privileges.iter().copied().filter(lacks).collect()
    }

    pub fn has_any(&self, privileges: &[&str]) -> bool {
        self.missing(privileges, None).len() < privileges.len()
    }

    /// The schemas that are excepted from a privilege on the whole server.
    pub fn revoked_schemas(&self) -> Vec<String> {
        self.rules
            .iter()
            .filter(|rule| !rule.grants)
            .filter_map(|rule| rule.schema.clone())
            .collect()
    }

    /// The `GRANT` that gives the account these privileges.
    pub fn statement(&self, privileges: &str, place: Place<'_>) -> String {
        let on = place.map_or("*.*".into(), |(schema, table)| {
            format!(
                "{}.{}",
                sql::name(schema),
                table.map_or("*".into(), sql::name)
            )
        });
        format!("GRANT {privileges} ON {on} TO {}", self.account)
    }

    /// The fault, with its `GRANT`, if any of the privileges is missing.
    pub fn lack(&self, server: &str, privileges: &[&str], place: Place<'_>) -> Option<Fault> {
        let missing = self.missing(privileges, place);
        if missing.is_empty() {
            return None;
        }
        let message = format!(
            "the account lacks a privilege on {server}; {}",
            self.statement(&missing.join(", "), place)
        );
        Some(Fault::intervene(Reason::MissingPrivilege, message))
    }

    /// It holds if none of the privileges is missing.
    pub fn finding(
        &self,
        what: impl Into<String>,
        side: Side,
        privileges: &[&str],
        place: Place<'_>,
    ) -> Finding {
        let statement = self.statement(&self.missing(privileges, place).join(", "), place);
        let grant = match side {
            Side::Source => Grant::OnSource(statement),
            Side::Sink => Grant::OnSink(statement),
        };
        let lack = self.lack(&format!("the {side}"), privileges, place);
        Finding::unless(what, lack).mended_by(grant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn privileges_come_from_the_server_the_schema_or_the_table() {
        let lines = [
            "GRANT SELECT, DROP ON *.* TO `cdc`@`%`",
            "REVOKE DROP ON `kept`.* FROM `cdc`@`%`",
            r"GRANT ALL PRIVILEGES ON `shop\_%`.* TO `cdc`@`%`",
            "GRANT INSERT ON `a``b`.`t` TO `cdc`@`%`",
            "GRANT `role`@`%` TO `cdc`@`%`",
        ];
        let grants = Grants::new("cdc@%", lines.iter());
        for (place, missing) in [
            (None, &["INSERT"][..]),
            (Some(("kept", None)), &["INSERT", "DROP"]),
            (Some(("shop_1", Some("t"))), &[]),
            (Some(("shops", Some("t"))), &["INSERT"]),
            (Some(("a`b", Some("t"))), &[]),
            (Some(("a`b", None)), &["INSERT"]),
        ] {
            assert_eq!(
                grants.missing(&["SELECT", "INSERT", "DROP"], place),
                missing,
                "{place:?}"
            );
        }
        assert_eq!(grants.revoked_schemas(), ["kept"]);
        let message = grants
            .lack("the sink", &["INSERT"], Some(("a`b", None)))
            .unwrap()
            .message;
        assert!(
            message.ends_with("GRANT INSERT ON `a``b`.* TO 'cdc'@'%'"),
            "{message}"
        );
    }
}
