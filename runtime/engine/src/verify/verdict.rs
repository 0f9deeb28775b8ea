//! What verifying found, as people read it.

use serde::{Deserialize, Serialize};

/// The result for one table of the sink.
#[derive(Serialize, Deserialize, Clone, Default)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub tables: Vec<String>,
    pub target: String,
    /// In the source.
    pub rows: u64,
    /// Keys for which the sink has another version that the source had since the last checkpoint.
    pub in_flight: usize,
    /// How many keys differ; with `truncated`, at least this many.
    pub differing: usize,
    pub truncated: bool,
    /// How many more did before they were repaired.
    pub repaired: usize,
    /// The first thousand of them.
    pub differences: Vec<Difference>,
    /// The sink lacks them, or holds them in another form.
    pub columns_not_compared: Vec<String>,
    /// Why the table, or some of its rows, could not be judged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unverified: Option<String>,
}

/// One key whose rows differ.
#[derive(Serialize, Deserialize, Clone)]
pub struct Difference {
    /// `missing` from the sink, `extra` there, `changed`, or `undecided`.
    pub kind: String,
    /// Of a table with no key, the whole row.
    pub key: serde_json::Value,
}

impl Verdict {
    pub fn is_equal(&self) -> bool {
        self.differing == 0 && self.unverified.is_none()
    }
}

pub fn summary(verdicts: &[Verdict]) -> String {
    let count =
        |holds: fn(&Verdict) -> bool| verdicts.iter().filter(|verdict| holds(verdict)).count();
    let rows: u64 = verdicts.iter().map(|verdict| verdict.rows).sum();
    let mut text = format!("compared {rows} row(s) in {} table(s)", verdicts.len());
    let repaired: usize = verdicts.iter().map(|verdict| verdict.repaired).sum();
    if repaired > 0 {
        text += &format!(" and repaired {repaired}");
    }
    if let Some(first) = verdicts.iter().find(|verdict| verdict.differing > 0) {
        let keys: usize = verdicts.iter().map(|verdict| verdict.differing).sum();
        let tables = count(|verdict| verdict.differing > 0);
        text += &format!(
            ": {keys} key(s) differ in {tables} table(s), the first being {}",
            first.target
        );
    } else if verdicts.iter().all(Verdict::is_equal) {
        text += ": the sink equals the source";
        let moving: usize = verdicts.iter().map(|verdict| verdict.in_flight).sum();
        if moving > 0 {
            text +=
                &format!(", allowing for {moving} key(s) whose latest changes were on their way");
        }
    }
    let unverified = count(|verdict| verdict.unverified.is_some());
    if unverified > 0 {
        text += &format!("; {unverified} table(s) could not be verified");
    }
    let incomplete = count(|verdict| !verdict.columns_not_compared.is_empty());
    if incomplete > 0 {
        text += &format!("; {incomplete} table(s) have columns that were not compared");
    }
    text
}
