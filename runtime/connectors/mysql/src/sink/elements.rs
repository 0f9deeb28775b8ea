//! The text of a `CREATE TABLE`, as the server or the job spells one, cut into its elements.

use tailrace_core::table::same_name;

use crate::{
    ddl::{
        Session,
        lexer::{self, Kind, Token},
    },
    dialect::Dialect,
};

/// What an [`Element`] defines.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Column,
    Index,
    ForeignKey,
    Check,
}

/// One of the clauses in the bracket.
#[derive(Debug)]
pub struct Element {
    pub role: Role,
    /// Empty if the server is to choose one.
    pub name: String,
    pub text: String,
    /// A column's `COMMENT` clause, with a space before it, or nothing.
    pub comment: String,
}

/// A table's elements, and its partitioning.
#[derive(Debug, Default)]
pub struct Elements {
    pub all: Vec<Element>,
    pub partitioning: Option<String>,
}

impl Elements {
    pub fn of(creation: &str, dialect: &Dialect) -> Self {
        let tokens = lexer::tokens(creation, dialect, &Session::default());
        let mut elements = Self::default();
        let (mut depth, mut start) = (0, 0);
        for (at, token) in tokens.iter().enumerate() {
            if depth == 1 && (token.is(",") || token.is(")")) {
                elements.all.extend(Element::of(&tokens[start..at]));
                start = at + 1;
            }
            if token.is("(") {
                depth += 1;
                if depth == 1 {
                    start = at + 1;
                }
            } else if token.is(")") {
                depth -= 1;
                if depth == 0 {
                    break;
                }
            }
        }
        let options = &tokens[start..];
        let partition = options.iter().position(|token| token.is("PARTITION"));
        elements.partitioning = partition.map(|at| text(&options[at..]));
        elements
    }

    pub fn having(&self, role: Role) -> impl Iterator<Item = &Element> {
        self.all.iter().filter(move |element| element.role == role)
    }

    pub fn find(&self, role: Role, name: &str) -> Option<&Element> {
        self.having(role)
            .find(|element| same_name(&element.name, name))
    }

    /// Whether it has that element, spelt alike.
    pub fn has(&self, element: &Element) -> bool {
        let found = self.find(element.role, &element.name);
        found.is_some_and(|own| is_spelt_alike(&own.text, &element.text))
    }
}

impl Element {
    fn of(tokens: &[Token]) -> Option<Self> {
        let first = tokens.first()?;
        let head = tokens.iter().take_while(|token| !token.is("("));
        let has = |word: &str| head.clone().any(|token| token.is(word));
        let role = if first.kind == Kind::Name {
            Role::Column
        } else if has("FOREIGN") {
            Role::ForeignKey
        } else if has("CHECK") {
            Role::Check
        } else {
            Role::Index
        };
        let name = match head.clone().find(|token| token.kind == Kind::Name) {
            _ if first.is("PRIMARY") => "PRIMARY".into(),
            Some(name) => name.value.clone(),
            None => String::new(),
        };
        let is_comment = |pair: &&[Token]| pair[0].is("COMMENT") && pair[1].kind == Kind::String;
        let comment = tokens.windows(2).find(is_comment);
        Some(Self {
            role,
            name,
            text: text(tokens),
            comment: comment
                .map(|pair| format!(" {}", text(pair)))
                .unwrap_or_default(),
        })
    }
}

fn text(tokens: &[Token]) -> String {
    let mut text = String::new();
    for token in tokens {
        if token.spaced && !text.is_empty() {
            text.push(' ');
        }
        text += &token.sql();
    }
    text
}

/// Where it errs, a clause is only given again.
pub fn is_spelt_alike(one: &str, other: &str) -> bool {
    one.replace(", ", ",") == other.replace(", ", ",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_is_cut_at_its_own_commas() {
        let creation = "CREATE TABLE `a(`.`t` (\n `key` decimal(5,2) COMMENT 'a, (b',\n \
                        PRIMARY KEY (`key`),\n UNIQUE KEY `u` ((lower(`key`)),`key`),\n \
                        CONSTRAINT `c` CHECK ((`key` in (1,2))), FOREIGN KEY (`key`) REFERENCES `p` \
                        (`id`)\n) ENGINE=InnoDB COMMENT='PARTITION' PARTITION BY HASH (`key`)";
        let elements = Elements::of(creation, &Dialect::default());
        let heads: Vec<_> = elements
            .all
            .iter()
            .map(|own| (own.role, own.name.as_str()))
            .collect();
        assert_eq!(
            heads,
            [
                (Role::Column, "key"),
                (Role::Index, "PRIMARY"),
                (Role::Index, "u"),
                (Role::Check, "c"),
                (Role::ForeignKey, ""),
            ]
        );
        assert_eq!(elements.all[0].comment, " COMMENT 'a, (b'");
        assert_eq!(elements.partitioning.unwrap(), "PARTITION BY HASH (`key`)");
    }
}
