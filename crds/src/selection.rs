//! Which tables a job captures and what each is called in the sink.

use crate::{
    budget::{self, Budget},
    message,
    name_regex::NameRegex,
    spec::Route,
};

/// Of a route's `schema` or `table`.
pub const MAX_TEMPLATE_BYTES: usize = 256;
/// As much of a pattern as an error quotes.
const QUOTED_BYTES: usize = 120;

/// A list of `schema.table` patterns, in which the last match wins.
#[derive(Clone, Debug)]
pub struct Patterns(Vec<Pattern>);

#[derive(Clone, Debug)]
struct Pattern {
    text: String,
    excludes: bool,
    schema: Side,
    table: Side,
}

/// One side of a pattern, as it is written.
enum Part {
    Name(String),
    Regex(String),
}

/// One side of a pattern, ready to match. Most need no regular expression.
#[derive(Clone, Debug)]
enum Side {
    Any,
    Name(String),
    /// It is ASCII.
    NameInAnyCase(String),
    Regex(NameRegex),
}

/// The pattern that matches only this table.
pub fn exact_pattern(schema: &str, table: &str) -> String {
    let [schema, table] = [schema, table].map(|name| name.replace('`', "``"));
    format!("`{schema}`.`{table}`")
}

impl Patterns {
    /// Finds the mistakes that [`Self::new`] would, and holds the patterns to their limits. It
    /// compiles nothing.
    pub fn check(texts: &[String], budget: &mut Budget) -> Result<(), (usize, String)> {
        for (index, text) in texts.iter().enumerate() {
            Pattern::check(text, budget).map_err(|why| (index, about(text, &why)))?;
        }
        Ok(())
    }

    /// The error gives the index of the pattern at fault.
    pub fn new(texts: &[String], ignore_case: bool) -> Result<Self, (usize, String)> {
        let mut patterns = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            match Pattern::new(text, ignore_case) {
                Ok(pattern) => patterns.push(pattern),
                Err(why) => return Err((index, about(text, &why))),
            }
        }
        Ok(Self(patterns))
    }

    pub fn matches(&self, schema: &str, table: &str) -> bool {
        let last = self
            .0
            .iter()
            .rfind(|pattern| pattern.matches(schema, table));
        last.is_some_and(|pattern| !pattern.excludes)
    }

    /// The schemas that including patterns name with no wildcard, if letter case counts.
    pub fn named_schemas(&self) -> Vec<&str> {
        let mut schemas = Vec::new();
        for pattern in self.0.iter().filter(|pattern| !pattern.excludes) {
            if let Side::Name(schema) = &pattern.schema {
                schemas.push(schema.as_str());
            }
        }
        schemas
    }

    /// The first including pattern that none of `tables` matches.
    pub fn unmatched<'a>(
        &self,
        tables: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    ) -> Option<(usize, &str)> {
        for (index, pattern) in self.0.iter().enumerate() {
            if pattern.excludes {
                continue;
            }
            let mut tables = tables.clone();
            if !tables.any(|(schema, table)| pattern.matches(schema, table)) {
                return Some((index, pattern.text.as_str()));
            }
        }
        None
    }
}

fn about(text: &str, why: &str) -> String {
    let quoted = message::line(&format!("{text:?}"), QUOTED_BYTES);
    format!("the pattern {quoted} {why}")
}

impl Pattern {
    fn check(text: &str, budget: &mut Budget) -> Result<(), String> {
        budget.count_pattern()?;
        budget::check_length(text)?;
        for part in parts(text)? {
            if let Part::Regex(source) = part {
                NameRegex::check(&source, budget)?;
            }
        }
        Ok(())
    }

    fn new(text: &str, ignore_case: bool) -> Result<Self, String> {
        let [schema, table] = parts(text)?;
        Ok(Self {
            text: text.into(),
            excludes: text.trim().starts_with('!'),
            schema: Side::new(schema, ignore_case)?,
            table: Side::new(table, ignore_case)?,
        })
    }

    fn matches(&self, schema: &str, table: &str) -> bool {
        self.table.matches(table) && self.schema.matches(schema)
    }
}

impl Side {
    fn new(part: Part, ignore_case: bool) -> Result<Self, String> {
        Ok(match part {
            Part::Name(name) if !ignore_case => Self::Name(name),
            Part::Name(name) if name.is_ascii() => Self::NameInAnyCase(name),
            Part::Name(name) => Self::Regex(NameRegex::new(&regex_syntax::escape(&name), true)?),
            Part::Regex(source) if source == ".*" => Self::Any,
            Part::Regex(source) => Self::Regex(NameRegex::new(&source, ignore_case)?),
        })
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Name(own) => own == name,
            Self::NameInAnyCase(own) => own.eq_ignore_ascii_case(name),
            Self::Regex(regex) => regex.matches(name),
        }
    }
}

/// The schema and the table of a pattern.
fn parts(text: &str) -> Result<[Part; 2], String> {
    let trimmed = text.trim();
    let (schema, rest) = part(trimmed.strip_prefix('!').unwrap_or(trimmed))?;
    let rest = rest
        .strip_prefix('.')
        .ok_or("needs the form schema.table, such as shop.*")?;
    let (table, rest) = part(rest)?;
    if !rest.is_empty() {
        return Err("has more than schema.table; put a name that holds a dot in backticks".into());
    }
    Ok([schema, table])
}

/// Reads one side of a pattern, and returns what follows it.
fn part(text: &str) -> Result<(Part, &str), String> {
    match text.strip_prefix('/') {
        Some(body) => regex_part(body),
        None => glob_part(text),
    }
}

/// `text` begins after the opening slash.
fn regex_part(text: &str) -> Result<(Part, &str), String> {
    let mut source = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        if c == '/' {
            return Ok((Part::Regex(source), chars.as_str()));
        }
        source.push(c);
        if c == '\\'
            && let Some(escaped) = chars.next()
        {
            source.push(escaped);
        }
    }
    Err("has a /regex/ with no closing slash".into())
}

fn glob_part(text: &str) -> Result<(Part, &str), String> {
    let mut glob = Glob::default();
    let mut chars = text.chars();
    let mut quoted = false;
    while quoted || !chars.as_str().starts_with('.') {
        let Some(c) = chars.next() else { break };
        match c {
            // Between backticks, two of them stand for one.
            '`' if quoted && chars.as_str().starts_with('`') => {
                chars.next();
                glob.push('`');
            }
            '`' => quoted = !quoted,
            _ if quoted => glob.push(c),
            '*' => glob.push_wildcard(".*"),
            '?' => glob.push_wildcard("."),
            '\\' => glob.push(chars.next().ok_or("ends in a backslash")?),
            ',' => return Err("holds a comma; give each pattern as an item of the list".into()),
            '[' => {
                let (class, rest) = chars.as_str().split_once(']').ok_or("has a [ with no ]")?;
                glob.push_wildcard(&character_class(class));
                chars = rest.chars();
            }
            _ => glob.push(c),
        }
    }
    if quoted {
        return Err("has a backtick that is not closed".into());
    }
    if glob.source.is_empty() {
        return Err("needs the form schema.table, such as shop.*".into());
    }
    let part = if glob.has_wildcard {
        Part::Regex(glob.source)
    } else {
        Part::Name(glob.name)
    };
    Ok((part, chars.as_str()))
}

/// A glob so far, as a regular expression and as the name that it is if it has no wildcard.
#[derive(Default)]
struct Glob {
    source: String,
    name: String,
    has_wildcard: bool,
}

impl Glob {
    fn push(&mut self, c: char) {
        push_literal(&mut self.source, c);
        self.name.push(c);
    }

    fn push_wildcard(&mut self, source: &str) {
        self.source += source;
        self.has_wildcard = true;
    }
}

/// The regular expression for what a glob has between `[` and `]`.
fn character_class(class: &str) -> String {
    let (opening, members) = match class.strip_prefix(['!', '^']) {
        Some(members) => ("[^", members),
        None => ("[", class),
    };
    let mut source = opening.to_owned();
    for c in members.chars() {
        if c == '-' {
            source.push(c);
        } else {
            push_literal(&mut source, c);
        }
    }
    source + "]"
}

fn push_literal(source: &mut String, c: char) {
    regex_syntax::escape_into(c.encode_utf8(&mut [0; 4]), source);
}

/// Fills in `{schema}` and `{table}`, in one pass so that braces in the names stay data.
fn expand(template: &str, schema: &str, table: &str) -> Result<String, String> {
    let mut name = String::new();
    let mut rest = template;
    while let Some(at) = rest.find(['{', '}']) {
        name += &rest[..at];
        if let Some(after) = rest[at..].strip_prefix("{schema}") {
            name += schema;
            rest = after;
        } else if let Some(after) = rest[at..].strip_prefix("{table}") {
            name += table;
            rest = after;
        } else {
            return Err(format!(
                "{template:?} may hold only the placeholders {{schema}} and {{table}}"
            ));
        }
    }
    Ok(name + rest)
}

fn check_template(template: &str) -> Result<(), String> {
    if template.len() > MAX_TEMPLATE_BYTES {
        return Err(format!(
            "is longer than {MAX_TEMPLATE_BYTES} bytes; shorten it"
        ));
    }
    expand(template, "", "")?;
    Ok(())
}

/// Where a source table goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub schema: String,
    pub table: String,
    pub shared: bool,
    pub disjoint_keys: bool,
    /// The route may put tables of several schemas, or a table and its copy, into one schema.
    pub mixes_schemas: bool,
}

/// Routes, of which the first match wins.
#[derive(Clone, Debug)]
pub struct Routes(Vec<(Patterns, Route)>);

impl Routes {
    /// As [`Patterns::check`]. The error gives the field at fault, below `spec.routes`.
    pub fn check(routes: &[Route], budget: &mut Budget) -> Result<(), (String, String)> {
        for (index, route) in routes.iter().enumerate() {
            for (field, template) in [("schema", &route.schema), ("table", &route.table)] {
                check_template(template.as_deref().unwrap_or_default())
                    .map_err(|why| (format!("[{index}].{field}"), why))?;
            }
            Patterns::check(&route.patterns, budget)
                .map_err(|(item, why)| (format!("[{index}].match[{item}]"), why))?;
        }
        Ok(())
    }

    /// The error gives the field at fault, below `spec.routes`.
    pub fn new(routes: &[Route], ignore_case: bool) -> Result<Self, (String, String)> {
        let mut compiled = Vec::new();
        for (index, route) in routes.iter().enumerate() {
            for (field, template) in [("schema", &route.schema), ("table", &route.table)] {
                expand(template.as_deref().unwrap_or_default(), "", "")
                    .map_err(|why| (format!("[{index}].{field}"), why))?;
            }
            let patterns = Patterns::new(&route.patterns, ignore_case)
                .map_err(|(item, why)| (format!("[{index}].match[{item}]"), why))?;
            compiled.push((patterns, route.clone()));
        }
        Ok(Self(compiled))
    }

    pub fn destination(&self, schema: &str, table: &str) -> Destination {
        let route = self
            .0
            .iter()
            .find(|(patterns, _)| patterns.matches(schema, table))
            .map(|(_, route)| route);
        let schema_template = route
            .and_then(|route| route.schema.as_deref())
            .filter(|template| !template.is_empty());
        let table_template = route
            .and_then(|route| route.table.as_deref())
            .filter(|template| !template.is_empty());
        let fill = |template: Option<&str>, own: &str| {
            template
                .and_then(|template| expand(template, schema, table).ok())
                .unwrap_or_else(|| own.into())
        };
        Destination {
            schema: fill(schema_template, schema),
            table: fill(table_template, table),
            shared: route.is_some_and(|route| route.shared),
            disjoint_keys: route.is_some_and(|route| route.disjoint_keys),
            mixes_schemas: table_template.is_some_and(|template| template != "{table}")
                || schema_template.is_some_and(|template| !template.contains("{schema}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(texts: &[&str]) -> Result<Patterns, (usize, String)> {
        Patterns::new(
            &texts
                .iter()
                .map(|text| text.to_string())
                .collect::<Vec<_>>(),
            false,
        )
    }

    #[test]
    fn each_form_matches_whole_names() {
        for (pattern, schema, table, expected) in [
            ("shop.*", "shop", "a.b", true),
            ("shop.*", "shop2", "a", false),
            ("shop.*", "Shop", "a", false),
            ("s?op.t_[0-9]", "shöp", "t_1", false),
            ("sh?p.t_[0-9]", "shöp", "t_1", true),
            ("a.[!a-c]", "a", "b", false),
            ("/db_\\d+/./a|b/", "db_12", "b", true),
            ("/db_\\d+/./a|b/", "db_12", "ab", false),
            ("`a.b`.`c*``d`", "a.b", "c*`d", true),
            ("`a.b`.`c*`", "a.b", "cd", false),
            ("a$.b+", "a$", "b+", true),
            ("a./\\w{1,32}/", "a", "größe_1", true),
            ("a./\\w{1,32}/", "a", "b-c", false),
        ] {
            assert_eq!(
                list(&[pattern]).unwrap().matches(schema, table),
                expected,
                "{pattern} on {schema}.{table}"
            );
        }
        assert!(
            Patterns::new(&["shop.ä".into()], true)
                .unwrap()
                .matches("SHOP", "Ä")
        );
    }

    #[test]
    fn the_last_pattern_wins() {
        let patterns = list(&["shop.*", "!shop.tmp_*", "shop.tmp_keep"]).unwrap();
        assert!(patterns.matches("shop", "a") && patterns.matches("shop", "tmp_keep"));
        assert!(!patterns.matches("shop", "tmp_x"));
        assert_eq!(
            patterns.unmatched([("shop", "a")].into_iter()),
            Some((2, "shop.tmp_keep"))
        );
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for pattern in [
            "", "shop", "shop.", ".a", "a.b.c", "a.[b", "a./b", "a./(/", "`a.b", "a.b,a.c",
            "a.[z-a]",
        ] {
            assert_eq!(list(&["ok.*", pattern]).unwrap_err().0, 1, "{pattern}");
            let checked = Patterns::check(&[pattern.to_owned()], &mut Budget::default());
            assert!(checked.is_err(), "{pattern}");
        }
    }

    #[test]
    fn the_first_route_wins_and_names_stay_data() {
        let route = |pattern: &str, schema: &str| Route {
            patterns: vec![pattern.into()],
            schema: Some(schema.into()),
            table: None,
            shared: false,
            disjoint_keys: false,
        };
        let routes = Routes::new(
            &[route("*.x", "{schema}_{table}"), route("a.*", "b")],
            false,
        )
        .unwrap();
        assert_eq!(routes.destination("{table}", "x").schema, "{table}_x");
        assert_eq!(routes.destination("a", "x").schema, "a_x");
        assert_eq!(routes.destination("a", "y").schema, "b");
        assert_eq!(routes.destination("c", "y").schema, "c");
        assert_eq!(
            Routes::new(&[route("a.*", "{db}")], false).unwrap_err().0,
            "[0].schema"
        );
    }
}
