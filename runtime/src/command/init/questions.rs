//! Asks a person for what the URLs leave out.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use dialoguer::{Input, Password};
use tailrace_core::fault::{Fault, Result, Side};
use tailrace_crds::spec::TlsMode;
use tailrace_import::urls::{Endpoint, Product};

use super::report::note;
use crate::command::files::{self, bad_input};

/// For one question.
pub const MOST_TRIES: usize = 3;

/// Whether there is anyone to ask.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Person,
    Script,
}

impl Audience {
    pub fn detect() -> Self {
        if io::stdin().is_terminal() && io::stderr().is_terminal() {
            Self::Person
        } else {
            Self::Script
        }
    }
}

fn unanswered(error: dialoguer::Error) -> Fault {
    bad_input(format!("cannot read the answer: {error}"))
}

/// The answer is cleared from the screen, since a URL may have a password in it.
fn ask(question: &str) -> Result<String> {
    let input = Input::<String>::new()
        .with_prompt(question)
        .allow_empty(true)
        .report(false);
    let answer = input.interact_text().map_err(unanswered)?;
    Ok(answer.trim().trim_matches(['\'', '"']).to_owned())
}

fn ask_until_usable<T>(question: &str, mut take: impl FnMut(String) -> Result<T>) -> Result<T> {
    for _ in 1..MOST_TRIES {
        match take(ask(question)?) {
            Ok(value) => return Ok(value),
            Err(fault) => note(fault),
        }
    }
    take(ask(question)?)
}

/// `lack` is the error for a script, or for an empty answer.
fn require(audience: Audience, question: &str, lack: String) -> Result<String> {
    let lack = bad_input(lack);
    if audience == Audience::Script {
        return Err(lack);
    }
    ask_until_usable(question, |answer| {
        if answer.is_empty() {
            return Err(lack.clone());
        }
        Ok(answer)
    })
}

/// The server of the URL, with all that it takes to connect.
pub fn endpoint(audience: Audience, side: Side, url: Option<String>) -> Result<Endpoint> {
    let mut endpoint = match (url, audience) {
        (Some(url), _) => Endpoint::read(&url, side)?,
        (None, Audience::Person) => {
            let example = match side {
                Side::Source => "mysql://user@host:3306/shop",
                Side::Sink => "postgres://user@host:5432/warehouse",
            };
            let question = format!("URL of the {side} (such as {example})");
            ask_until_usable(&question, |url| Endpoint::read(&url, side))?
        }
        (None, Audience::Script) => {
            return Err(bad_input(format!(
                "the {side}'s URL is missing, and there is no terminal to ask at; run tailrace init \
                 mysql://user:password@host/shop postgres://user:password@host/warehouse"
            )));
        }
    };
    for line in &endpoint.notes {
        note(line);
    }
    for (&field, file) in &endpoint.pem_files {
        endpoint.pems.insert(field, read_pem(file)?);
    }
    if endpoint.product.is_relational() && endpoint.user.is_none() {
        let lack = format!("the {side}'s URL needs a user, as in user:password@host");
        endpoint.user = Some(require(audience, &format!("User on the {side}"), lack)?);
    }
    if endpoint.product == Product::Postgres && endpoint.database.is_none() {
        let lack = format!("the {side}'s URL needs a database, as in host:5432/shop");
        endpoint.database = Some(require(audience, &format!("Database on the {side}"), lack)?);
    }
    if audience == Audience::Person && endpoint.user.is_some() && endpoint.password.is_none() {
        endpoint.password = Some(password(side)?);
    }
    Ok(endpoint)
}

/// With none, the job captures the whole server.
pub fn choose_database(audience: Audience, source: &mut Endpoint) -> Result<()> {
    if audience == Audience::Person && source.database.is_none() {
        let answer = ask("Database to copy (empty for all)")?;
        source.database = Some(answer).filter(|name| !name.is_empty());
    }
    Ok(())
}

pub fn password(side: Side) -> Result<String> {
    Password::new()
        .with_prompt(format!("Password on the {side}"))
        .allow_empty_password(true)
        .report(false)
        .interact()
        .map_err(unanswered)
}

/// Has the person choose how to encrypt. An empty answer gives up, with `failure`.
pub fn choose_tls(endpoint: &mut Endpoint, failure: Fault) -> Result<()> {
    note(
        "answer with the file of the authority's certificate, `require` to encrypt without checking \
         who answers, `disable` not to encrypt, or nothing to stop",
    );
    let question = format!("TLS for the {}", endpoint.side);
    let choice = ask_until_usable(&question, |answer| {
        Ok(match answer.to_ascii_lowercase().as_str() {
            "" => None,
            "require" => Some((TlsMode::Require, None)),
            "disable" => Some((TlsMode::Disable, None)),
            _ => Some((TlsMode::VerifyFull, Some(read_pem(&answer)?))),
        })
    })?;
    let (mode, authority) = choice.ok_or(failure)?;
    endpoint.tls = mode;
    match authority {
        Some(pem) => endpoint.pems.insert("ca", pem),
        None => endpoint.pems.remove("ca"),
    };
    Ok(())
}

/// No shell has expanded a `~` inside a URL or an answer.
fn read_pem(file: &str) -> Result<String> {
    let path = match (file.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(file),
    };
    match String::from_utf8(files::read(&path)?) {
        Ok(text) if text.contains("-----BEGIN ") => Ok(text),
        _ => Err(bad_input(format!(
            "{file} holds no certificate or key as PEM"
        ))),
    }
}
