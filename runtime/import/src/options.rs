//! The options of one block. Reading one removes it, so those that are left can be judged.

use std::{fmt::Display, str::FromStr};

use serde_json::{Map, Value};
use tailrace_core::fault::{Fault, Result};
use tailrace_crds::message;

use crate::{
    known::{Rule, Verdict, judge},
    report::{Notes, refusal},
};

/// In one block.
const MAX_OPTIONS: usize = 1000;
/// With the keys of the mappings around it.
const MAX_KEY_BYTES: usize = 256;
/// How the keys of secrets end.
const SECRETS: [&str; 7] = [
    "password",
    "secret",
    "token",
    "jaas.config",
    "credential",
    "secret-access-key",
    "secret.key",
];

/// The options that are still unread. Keys are dotted paths, matched in any case. A key to read may
/// list its older names: `url|base-url`.
#[derive(Clone, Default)]
pub struct Options {
    /// What comes before a key in a message.
    place: String,
    values: Map<String, Value>,
}

/// Inserts a value, or each leaf of a mapping under its dotted path.
pub fn flatten(into: &mut Map<String, Value>, key: String, value: Value) -> Result<()> {
    match value {
        // `password: {hunter2}` is a mapping, and an error would name its key.
        Value::Object(fields) if !is_secret(&key) => {
            for (name, value) in fields {
                if key.is_empty() {
                    flatten(into, name, value)?;
                } else {
                    check_key(&key)?;
                    flatten(into, format!("{key}.{name}"), value)?;
                }
            }
        }
        Value::Null => {
            into.remove(&key);
        }
        leaf => insert(into, key, leaf)?,
    }
    Ok(())
}

fn insert(into: &mut Map<String, Value>, key: String, value: Value) -> Result<()> {
    check_key(&key)?;
    into.insert(key, value);
    if into.len() > MAX_OPTIONS {
        return Err(refusal(format!(
            "has more than {MAX_OPTIONS} options in one block; remove some"
        )));
    }
    Ok(())
}

/// It is not shown, since so long a key may be a line of a private key.
fn check_key(key: &str) -> Result<()> {
    if key.len() > MAX_KEY_BYTES {
        return Err(refusal(format!(
            "has a key of more than {MAX_KEY_BYTES} bytes; remove it"
        )));
    }
    Ok(())
}

fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    SECRETS.iter().any(|ending| key.ends_with(ending))
}

impl Options {
    pub fn new(place: impl Into<String>, fields: Map<String, Value>) -> Result<Self> {
        let mut values = Map::new();
        flatten(&mut values, String::new(), Value::Object(fields))?;
        Ok(Self {
            place: place.into(),
            values,
        })
    }

    /// About what it costs to read them.
    pub fn bytes(&self) -> usize {
        let bytes =
            |(key, value): (&String, &Value)| key.len() + value.as_str().map_or(0, str::len);
        self.values.iter().map(bytes).sum()
    }

    pub fn at(self, place: String) -> Self {
        Self { place, ..self }
    }

    pub fn set(&mut self, key: String, value: String) -> Result<()> {
        insert(&mut self.values, key, value.into())
    }

    pub fn name(&self, key: &str) -> String {
        format!("{}{}", self.place, key.replace('|', " or "))
    }

    pub fn fault(&self, key: &str, why: impl Into<String>) -> Fault {
        refusal(why).about(self.name(key))
    }

    fn find(&self, key: &str) -> Option<String> {
        key.split('|')
            .find_map(|key| {
                self.values
                    .keys()
                    .find(|name| name.eq_ignore_ascii_case(key))
            })
            .cloned()
    }

    pub fn has(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    /// Takes it under all its names, which must agree: either may be the one that the other program
    /// reads.
    fn take(&mut self, key: &str) -> Result<Option<Value>> {
        let Some(first) = self.find(key) else {
            return Ok(None);
        };
        let value = self.values.remove(&first);
        while let Some(other) = self.find(key) {
            if self.values.remove(&other) != value {
                return Err(self.fault(
                    &first,
                    format!("differs from {other}, which sets the same; keep one of them"),
                ));
            }
        }
        Ok(value)
    }

    fn scalar(&self, key: &str, value: Value) -> Result<String> {
        match value {
            Value::String(text) => Ok(text),
            Value::Bool(flag) => Ok(flag.to_string()),
            // A fraction has lost its spelling, which matters in a password.
            Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
            _ => Err(self.fault(key, "must be one value; put it in quotes")),
        }
    }

    fn settled(&self, key: &str, text: String) -> Result<String> {
        if let Some((_, rest)) = text.split_once("${")
            && rest.contains('}')
        {
            let why = "holds a ${...} variable, and the environment is not read; write its value";
            return Err(self.fault(key, why));
        }
        Ok(text)
    }

    /// Text that may hold `${placeholders}`.
    pub fn template(&mut self, key: &str) -> Result<Option<String>> {
        self.take(key)?
            .map(|value| self.scalar(key, value))
            .transpose()
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        self.template(key)?
            .map(|text| self.settled(key, text))
            .transpose()
    }

    pub fn required(&mut self, key: &str) -> Result<String> {
        self.text(key)?
            .ok_or_else(|| self.fault(key, "is missing; add it"))
    }

    pub fn number<T: FromStr>(&mut self, key: &str) -> Result<Option<T>> {
        let Some(text) = self.text(key)? else {
            return Ok(None);
        };
        match text.trim().parse::<T>() {
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(self.fault(key, "must be a whole number in range")),
        }
    }

    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.text(key)? else {
            return Ok(None);
        };
        match choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()))
        {
            Some((_, choice)) => Ok(Some(*choice)),
            None => {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                Err(self.fault(
                    key,
                    format!(
                        "has no equivalent with this value; use one of: {}",
                        names.join(", ")
                    ),
                ))
            }
        }
    }

    pub fn required_choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        self.choice(key, choices)?
            .ok_or_else(|| self.fault(key, "is missing; add it"))
    }

    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    /// A list, or text with commas, whose items may hold `${placeholders}`.
    pub fn templates(&mut self, key: &str) -> Result<Vec<String>> {
        match self.take(key)? {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => items
                .into_iter()
                .map(|item| self.scalar(key, item))
                .collect(),
            Some(one) => {
                let text = self.scalar(key, one)?;
                Ok(text
                    .split(',')
                    .map(str::trim)
                    .filter(|item| !item.is_empty())
                    .map(String::from)
                    .collect())
            }
        }
    }

    pub fn list(&mut self, key: &str) -> Result<Vec<String>> {
        self.templates(key)?
            .into_iter()
            .map(|text| self.settled(key, text))
            .collect()
    }

    /// Moves out everything below a key.
    pub fn section(&mut self, key: &str) -> Self {
        let prefix = format!("{key}.");
        let mut values = Map::new();
        for (name, value) in std::mem::take(&mut self.values) {
            match name
                .split_at_checked(prefix.len())
                .filter(|(head, _)| head.eq_ignore_ascii_case(&prefix))
            {
                Some((_, rest)) => values.insert(rest.to_string(), value),
                None => self.values.insert(name.clone(), value),
            };
        }
        Self {
            place: format!("{}{prefix}", self.place),
            values,
        }
    }

    /// A list of blocks.
    pub fn blocks(&mut self, key: &str) -> Result<Vec<Self>> {
        let malformed = self.fault(key, "must be a list of blocks");
        let below = format!("{key}.");
        let items = match self.take(key)? {
            Some(Value::Array(items)) => items,
            None if !self.values.keys().any(|name| name.starts_with(&below)) => Vec::new(),
            _ => return Err(malformed),
        };
        let block = |(index, item): (usize, Value)| match item {
            Value::Object(fields) => Self::new(format!("{}{key}[{index}].", self.place), fields),
            _ => Err(malformed.clone()),
        };
        items.into_iter().enumerate().map(block).collect()
    }

    /// Refuses an option that would change the data, unless it has a harmless value or, with none
    /// listed, is empty.
    pub fn forbid(&mut self, key: &str, harmless: &[&str], remedy: &str) -> Result<()> {
        let passes = match self.take(key)? {
            None => true,
            Some(Value::Array(items)) => items.is_empty(),
            Some(value) => {
                let text = self.scalar(key, value)?;
                (text.is_empty() && harmless.is_empty())
                    || harmless
                        .iter()
                        .any(|word| word.eq_ignore_ascii_case(text.trim()))
            }
        };
        if passes {
            Ok(())
        } else {
            Err(self.fault(
                key,
                format!("changes the data and has no equivalent; {remedy}"),
            ))
        }
    }

    /// The keys below a prefix.
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        self.values
            .keys()
            .filter(|name| name.starts_with(prefix))
            .cloned()
            .collect()
    }

    pub fn note(&self, key: &str, what: impl Display, notes: &mut Notes) {
        notes.add(self.name(key), what);
    }

    /// Refuses every option that nothing has read, unless the rules know it to be harmless.
    pub fn finish(self, rules: &[Rule], notes: &mut Notes) -> Result<()> {
        let mut refusals = Vec::new();
        for (key, value) in &self.values {
            let text = match value {
                Value::Array(items) if items.is_empty() => Some(String::new()),
                other => self.scalar(key, other.clone()).ok(),
            };
            match judge(rules, key, text.as_deref()) {
                Verdict::Met => {}
                Verdict::Note(what) => self.note(key, what, notes),
                Verdict::Refusal(why) => {
                    refusals.push(format!("{}: {why}", self.name(&message::key(key))));
                }
            }
        }
        if refusals.is_empty() {
            Ok(())
        } else {
            Err(refusal(refusals.join("\n")))
        }
    }
}
