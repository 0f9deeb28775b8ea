//! What the server said when it refused a statement, in words that hold no row's values.
//!
//! The server quotes the value at fault in many of its messages, and a trigger or a function may
//! say anything under any code. So its text is repeated only where the code rules that out, and is
//! never cut down to be safe.

use tailrace_core::fault::ServerText;
use tokio_postgres::error::{DbError, SqlState};

use crate::sqlstate::{self, class};

/// An error from the server, less its detail and context, which hold rows.
#[derive(Default)]
pub struct Refusal {
    pub code: String,
    pub message: String,
    /// A trigger or a function of the user's was running.
    pub in_function: bool,
    pub column: Option<String>,
    pub constraint: Option<String>,
}

/// What the refused statement had to do with rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Definitions,
    /// A value of a type such as `regclass` is itself a name.
    Rows,
}

/// Codes, or their classes, whose messages are about sessions, transactions, locks, rights and
/// resources.
const ABOUT_SESSIONS: [&str; 10] = [
    class::CONNECTION_EXCEPTION,
    class::INVALID_TRANSACTION_STATE,
    class::INVALID_AUTHORIZATION_SPECIFICATION,
    class::INVALID_CATALOG_NAME,
    class::TRANSACTION_ROLLBACK,
    sqlstate::INSUFFICIENT_PRIVILEGE,
    class::INSUFFICIENT_RESOURCES,
    class::OBJECT_NOT_IN_PREREQUISITE_STATE,
    class::OPERATOR_INTERVENTION,
    class::SYSTEM_ERROR,
];
/// Those whose messages name objects. A syntax error quotes the statement.
const ABOUT_OBJECTS: [&str; 4] = [
    class::FEATURE_NOT_SUPPORTED,
    class::DEPENDENT_OBJECTS_STILL_EXIST,
    class::INVALID_SCHEMA_NAME,
    class::SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION,
];

/// By code, and then by class.
const MEANINGS: [(&str, &str); 24] = [
    ("22001", "a value is too long for its column"),
    ("22003", "a number is out of range for its column"),
    ("22007", "a value is not a valid date or time"),
    ("22008", "a date or time is out of range"),
    ("22012", "division by zero"),
    (
        "22021",
        "a value has bytes that are not valid in the database's encoding",
    ),
    ("22P02", "a value is not valid for its column's type"),
    (
        "22P05",
        "a value has a character that the other encoding lacks",
    ),
    ("22", "a value cannot be stored or converted"),
    ("23502", "a null value violates a not-null constraint"),
    ("23503", "a row violates a foreign key constraint"),
    (
        "23505",
        "a duplicate key value violates a unique constraint",
    ),
    (
        "23514",
        "a row violates a check constraint, or no partition takes it",
    ),
    ("23P01", "a row violates an exclusion constraint"),
    ("23", "a row violates a constraint"),
    ("21000", "two rows have keys that the table takes for equal"),
    ("42P01", "a table does not exist"),
    ("42703", "a column does not exist"),
    ("42704", "a type or another object does not exist"),
    ("42804", "a column has another type than expected"),
    ("428C9", "a column is generated, and cannot be written"),
    ("42P10", "the table has no unique key on the key's columns"),
    ("54000", "a row or an index entry is too large"),
    ("P0", "a trigger raised an exception"),
];

/// PgBouncer gives all of its errors one code. These words of its stand for the server's codes.
const POOLER_WORDS: [(&str, &str); 6] = [
    ("authentication failed", sqlstate::INVALID_PASSWORD),
    ("no such user", sqlstate::INVALID_PASSWORD),
    (
        "login rejected",
        sqlstate::INVALID_AUTHORIZATION_SPECIFICATION,
    ),
    ("no such database", sqlstate::INVALID_CATALOG_NAME),
    ("no more connections", sqlstate::TOO_MANY_CONNECTIONS),
    ("query_wait_timeout", sqlstate::TOO_MANY_CONNECTIONS),
];

fn code_of(said: &DbError) -> &str {
    let code = said.code().code();
    if code == sqlstate::PROTOCOL_VIOLATION {
        for (words, meant) in POOLER_WORDS {
            if said.message().contains(words) {
                return meant;
            }
        }
    }
    code
}

fn is_raised(said: &DbError) -> bool {
    said.routine()
        .is_some_and(|routine| routine == "exec_stmt_raise" || routine.starts_with("PL"))
}

/// The message, detail and hint, as `psql` shows them.
pub fn server_text(said: &DbError) -> Option<ServerText> {
    // The detail of these is the sink's whole row, which may have columns that a transform hides.
    let lists_row = [SqlState::NOT_NULL_VIOLATION, SqlState::CHECK_VIOLATION].contains(said.code());
    let mut text = said.message().to_owned();
    if let Some(detail) = said.detail()
        && (is_raised(said) || !lists_row)
    {
        text += &format!("\nDETAIL: {detail}");
    }
    if let Some(hint) = said.hint() {
        text += &format!("\nHINT: {hint}");
    }
    ServerText::new(&text)
}

impl From<&DbError> for Refusal {
    fn from(said: &DbError) -> Self {
        // Whatever code and names a function gives its error, they are its author's.
        if is_raised(said) {
            return Self {
                code: sqlstate::RAISE_EXCEPTION.into(),
                in_function: true,
                ..Self::default()
            };
        }
        Self {
            code: code_of(said).into(),
            message: said.message().into(),
            in_function: said
                .where_()
                .is_some_and(|context| context.contains("function")),
            column: said.column().map(Into::into),
            constraint: said.constraint().map(Into::into),
        }
    }
}

impl Refusal {
    /// Whether its code is one of these, or in one of these classes.
    pub fn is_among(&self, codes: &[&str]) -> bool {
        codes.iter().any(|code| self.code.starts_with(code))
    }

    pub fn words(&self, subject: Subject) -> String {
        let names_objects = subject == Subject::Definitions
            && self.is_among(&ABOUT_OBJECTS)
            && self.code != sqlstate::SYNTAX_ERROR;
        if !self.in_function && (self.is_among(&ABOUT_SESSIONS) || names_objects) {
            return self.message.clone();
        }
        let meaning = MEANINGS
            .iter()
            .find(|(code, _)| self.code.starts_with(code));
        let mut words = meaning
            .map_or("the statement was refused", |(_, meaning)| meaning)
            .to_owned();
        if let Some(column) = &self.column {
            words += &format!(", in the column {column}");
        }
        if let Some(constraint) = &self.constraint {
            words += &format!(", named {constraint}");
        }
        words + "; the server's log has its own message"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_text_is_repeated_only_where_it_cannot_hold_a_value() {
        let repeats = |code: &str, subject, in_function| {
            let refusal = Refusal {
                code: code.into(),
                message: "canary".into(),
                in_function,
                ..Refusal::default()
            };
            refusal.words(subject).contains("canary")
        };
        for code in [
            "22P02", "22003", "23505", "42601", "54000", "P0001", "XX000",
        ] {
            assert!(
                !repeats(code, Subject::Definitions, false) && !repeats(code, Subject::Rows, false),
                "{code}"
            );
        }
        assert!(
            repeats("42P01", Subject::Definitions, false)
                && !repeats("42P01", Subject::Rows, false)
        );
        assert!(repeats("42501", Subject::Rows, false) && !repeats("42501", Subject::Rows, true));
    }
}
