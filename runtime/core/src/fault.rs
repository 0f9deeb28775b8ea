//! Errors, classified by what the caller must do about them.

use std::fmt;

use serde::{Deserialize, Serialize};
pub use tailrace_crds::reason::Reason;
use tailrace_crds::{Invalid, assignment::Problem};

use crate::table::TableName;

/// A result whose error is a [`Fault`], unless another is named.
pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// What must happen for a [`Fault`] to pass.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The spec is wrong.
    Edit,
    /// A person must change a server or the store.
    Intervene,
    /// It may pass by itself.
    Retry,
    /// The server refused this statement; the connection is sound, and it may pass by itself.
    Rejected,
    /// Writers blocked each other.
    Contended,
    /// A newer epoch has taken over.
    Fenced,
}

/// An error. The message goes to logs and status, so it never holds a secret or a row's values.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub remedy: Remedy,
    pub reason: Reason,
    pub message: String,
    /// The source table whose rows were being written.
    pub table: Option<TableName>,
    /// The id of the one row at fault.
    pub row: Option<String>,
    /// It stays in the process that met the fault.
    #[serde(skip)]
    pub server_text: Option<ServerText>,
}

/// A server's own words for an error, which may quote a row's values.
///
/// It has no `Display` or `Serialize`, and its `Debug` shows nothing, so only a call of
/// [`ServerText::reveal`] gets it out.
#[derive(Clone, PartialEq, Eq)]
pub struct ServerText(Box<str>);

impl ServerText {
    const MOST_BYTES: usize = 4096;

    /// `None` if the server said nothing. A long text loses its middle, where the value tends to be.
    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim();
        if text.is_empty() {
            return None;
        }
        if text.len() <= Self::MOST_BYTES {
            return Some(Self(text.into()));
        }
        let head = &text[..text.floor_char_boundary(Self::MOST_BYTES / 2)];
        let tail = &text[text.ceil_char_boundary(text.len() - Self::MOST_BYTES / 2)..];
        Some(Self(format!("{head} ... {tail}").into()))
    }

    /// Only for a place that may hold rows.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for ServerText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[withheld]")
    }
}

impl Fault {
    pub fn new(remedy: Remedy, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            remedy,
            reason,
            message: message.into(),
            table: None,
            row: None,
            server_text: None,
        }
    }

    pub fn edit(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Remedy::Edit, reason, message)
    }

    pub fn intervene(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Remedy::Intervene, reason, message)
    }

    pub fn retry(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Remedy::Retry, reason, message)
    }

    pub fn fenced() -> Self {
        let message = "another process has taken this job over; run one at a time, or give each \
                       its own checkpoint.id";
        Self::new(Remedy::Fenced, Reason::Superseded, message)
    }

    /// A state that the code should have ruled out. A new epoch starts again from the checkpoint.
    pub fn internal(what: impl fmt::Display) -> Self {
        // The epoch may end for another reason first, and the simulation must see it even so.
        tracing::debug!(internal_error = %what);
        Self::retry(
            Reason::InternalError,
            format!("internal error, please report it: {what}"),
        )
    }

    pub fn newer_format(what: &str, version: impl fmt::Display, known: impl fmt::Display) -> Self {
        let message = format!(
            "{what} has format version {version} and this release reads {known}; upgrade Tailrace"
        );
        Self::intervene(Reason::NewerFormat, message)
    }

    /// `evidence` says how the source's log differs from the one that the job read.
    pub fn source_went_back(evidence: impl fmt::Display) -> Self {
        let message = format!(
            "the source has gone back in time, as after a power cut or a restore: {evidence}. The \
             sink may hold the only copy of the lost commits, so save what you need from it, then \
             start over with a `reset` operation"
        );
        Self::intervene(Reason::SourceWentBack, message)
    }

    pub fn occupied(target: impl fmt::Display) -> Self {
        let message = format!(
            "the sink table {target} already has rows; empty it, or set spec.sink.existingRows to \
             Replace (empty it first, unless it is shared) or, if it has a key, Keep (write over \
             them by key)"
        );
        Self::intervene(Reason::TargetNotEmpty, message)
    }

    pub fn misfit(target: &TableName, what: impl fmt::Display) -> Self {
        Self::intervene(
            Reason::TargetMisfit,
            format!("the sink table {target} {what}"),
        )
    }

    pub fn target_missing(target: &TableName, source: &TableName) -> Self {
        Self::intervene(
            Reason::TargetMissing,
            format!("the sink table {target} is gone; add a `recopy` operation for {source}"),
        )
    }

    pub fn row_not_found(target: &TableName) -> Self {
        let message = format!(
            "the sink table {target} has no key and lacks a row that the source has changed, so \
             the two differ; add a `recopy` operation for it"
        );
        Self::intervene(Reason::RowNotFound, message)
    }

    /// An ordered batch did not find the ledger at the one before.
    pub fn lost_commit() -> Self {
        let message = "the sink has lost its last commit, as in a crash or a failover";
        Self::retry(Reason::SinkError, message)
    }

    /// A snapshot's row has met another with its key.
    pub fn of_shared_key(self) -> Self {
        let message = format!(
            "{self}; tables that share a target must not share keys, a primaryKey must be unique, and \
             the sink's collation must tell apart the keys that the source's does"
        );
        Self {
            remedy: Remedy::Intervene,
            message,
            ..self
        }
    }

    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    pub fn of_table(self, source: &TableName) -> Self {
        Self {
            table: Some(source.clone()),
            ..self
        }
    }

    pub fn with_server_text(self, server_text: Option<ServerText>) -> Self {
        Self {
            server_text,
            ..self
        }
    }

    /// The table, if the sink refuses its rows and may well take those of others.
    pub fn rejected_table(&self) -> Option<&TableName> {
        self.table
            .as_ref()
            .filter(|_| matches!(self.remedy, Remedy::Rejected | Remedy::Intervene))
    }

    /// Whether it is about more than the statement that met it, so that the epoch cannot go on.
    pub fn ends_epoch(&self) -> bool {
        matches!(self.remedy, Remedy::Retry | Remedy::Fenced)
    }

    pub fn needs_person(&self) -> bool {
        matches!(self.remedy, Remedy::Edit | Remedy::Intervene)
    }

    pub fn problem(&self) -> Problem {
        Problem {
            reason: self.reason,
            message: self.message.clone(),
            needs_person: self.needs_person(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

impl From<Invalid> for Fault {
    fn from(invalid: Invalid) -> Self {
        Self::edit(Reason::InvalidSpec, invalid.to_string())
    }
}

/// The end of a job that a server is at, which decides the reason of its faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Source,
    Sink,
}

impl Side {
    pub fn error(self) -> Reason {
        match self {
            Self::Source => Reason::SourceError,
            Self::Sink => Reason::SinkError,
        }
    }

    pub fn unreachable(self) -> Reason {
        match self {
            Self::Source => Reason::SourceUnreachable,
            Self::Sink => Reason::SinkUnreachable,
        }
    }
}

/// As the spec names it.
impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Source => "source",
            Self::Sink => "sink",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_text_is_not_printed_or_sent() {
        let plain = Fault::new(Remedy::Rejected, Reason::SinkError, "refused");
        let fault = plain.clone().with_server_text(ServerText::new("canary"));
        let json = serde_json::to_string(&fault).unwrap();
        let shown = format!("{fault} {fault:?} {fault:#?} {:?} {json}", fault.problem());
        assert!(!shown.contains("canary"), "{shown}");
        let sent = postcard::to_stdvec(&fault).unwrap();
        assert_eq!(postcard::from_bytes::<Fault>(&sent).unwrap(), plain);
        assert_eq!(fault.about("t").server_text.unwrap().reveal(), "canary");
    }

    #[test]
    fn a_long_text_keeps_its_ends() {
        let text = ServerText::new(&format!("a{}z", "é".repeat(1 << 20))).unwrap();
        let text = text.reveal();
        assert!(text.len() < 4200 && text.starts_with("aé") && text.ends_with("éz"));
        assert_eq!(ServerText::new(" \n"), None);
    }
}
