//! Writing and deleting documents in bulk requests, through the epoch's alias.
//!
//! The items that an overloaded server refuses go first in the next request, and a call returns
//! only when none is left. So no later write of a key overtakes them.

use std::collections::{HashSet, VecDeque};

use reqwest::Method;
use serde_json::{Value, json};
use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result},
    json::quote,
    row::Row,
    target::Target,
};
use tailrace_keyed::{cell, could_be_ours};

use crate::{
    alias,
    client::{CONFLICT, Client, NOT_FOUND, error_in, path},
    mapping::ID,
    overload::{Backoff, Portion, TOO_MANY_REQUESTS},
    scroll::Hit,
};

const MOST_ID_BYTES: usize = 512;
const OPTIONS: &str = "require_alias=true&filter_path=items.*.status,items.*.error.type,\
                       items.*.error.reason,items.*.error.caused_by.reason";

/// One action on a document.
struct Item {
    id: String,
    /// Its part of the request's body.
    lines: String,
}

/// An item that failed. The request is a success even if some have.
struct Failure {
    /// Its place in the request.
    at: usize,
    status: u16,
    error: Value,
}

impl Client {
    pub async fn put_rows(
        &self,
        place: &str,
        target: &Target,
        rows: &[Row],
        version: u64,
    ) -> Result<()> {
        let mut items = VecDeque::with_capacity(rows.len());
        for row in rows {
            let mut item = versioned("index", target, row, version)?;
            let fields = cell::all(target, row).filter(|(column, _)| column.name != ID);
            item.lines.push_str(&cell::document(fields));
            item.lines.push('\n');
            items.push_back(item);
        }
        self.send_versioned(place, items).await
    }

    pub async fn delete_rows(
        &self,
        place: &str,
        target: &Target,
        rows: &[Row],
        version: u64,
    ) -> Result<()> {
        let mut items = VecDeque::with_capacity(rows.len());
        for row in rows {
            items.push_back(versioned("delete", target, row, version)?);
        }
        self.send_versioned(place, items).await
    }

    /// Leaves a document that has been written since the search found it.
    pub async fn delete_hits(&self, place: &str, hits: &[Hit]) -> Result<()> {
        let mut items = VecDeque::with_capacity(hits.len());
        for hit in hits {
            let action = json!({"delete": {
                "_id": hit.id,
                "routing": hit.routing,
                "if_seq_no": hit.sequence,
                "if_primary_term": hit.term,
            }});
            items.push_back(Item {
                id: hit.id.clone(),
                lines: format!("{action}\n"),
            });
        }
        for failure in self.send_items(place, items).await? {
            if failure.status != CONFLICT {
                return Err(self.refusal(failure.status, &failure.error));
            }
        }
        Ok(())
    }

    /// An item may lose to a later write of the job, and to nothing else.
    async fn send_versioned(&self, place: &str, items: VecDeque<Item>) -> Result<()> {
        for failure in self.send_items(place, items).await? {
            let Some(rival) = rival_version(&failure.error) else {
                return Err(self.refusal(failure.status, &failure.error));
            };
            if !could_be_ours(rival) {
                let why =
                    "has a document with a higher version than any job gives; delete the index";
                return Err(self.http.remote.fault(Remedy::Rejected, why));
            }
        }
        Ok(())
    }

    /// Returns the failures that are not for overload.
    async fn send_items(&self, place: &str, mut waiting: VecDeque<Item>) -> Result<Vec<Failure>> {
        let alias = self.alias_for(place).await?;
        let mut failures = Vec::new();
        let mut portion = Portion::whole();
        let mut backoff = Backoff::begin();
        while !waiting.is_empty() {
            let before = waiting.len();
            let sent = take_portion(&mut waiting, portion.most_bytes);
            let bytes = sent.iter().map(|item| item.lines.len()).sum();
            let mut refused = HashSet::new();
            let mut overload = None;
            for failure in self.send_bulk(&alias, &sent).await? {
                if failure.status == TOO_MANY_REQUESTS {
                    refused.insert(failure.at);
                    overload = Some(failure.error);
                } else {
                    failures.push(failure);
                }
            }
            put_back(&mut waiting, sent, &refused);
            if waiting.len() < before {
                portion.note_taken(bytes);
                backoff.note_progress();
            } else {
                portion.note_refused(bytes);
            }
            match overload {
                Some(error) => {
                    backoff.wait(&self.http.remote, &error).await?;
                    self.confirm_epoch().await?;
                }
                None => backoff = Backoff::begin(),
            }
        }
        if failures.iter().any(|failure| failure.status == NOT_FOUND) {
            // The alias is gone, which is the doing of a successor if there is one.
            self.confirm_epoch().await?;
        }
        Ok(failures)
    }

    /// A request that is refused for overload counts as that failure of each item.
    async fn send_bulk(&self, alias: &str, items: &[Item]) -> Result<Vec<Failure>> {
        let mut body = alias::NO_CHANGE.to_owned();
        for item in items {
            body.push_str(&item.lines);
        }
        let request = self
            .http
            .request(Method::POST, &format!("{}/_bulk?{OPTIONS}", path(alias)))
            .header("content-type", "application/x-ndjson")
            .body(body);
        let (status, answer) = self.http.send(request).await?;
        match status {
            200..300 => {
                let answer: Value = self.parse(&answer)?;
                failures_in(&answer, items.len()).ok_or_else(|| self.http.remote.garbled())
            }
            TOO_MANY_REQUESTS => {
                let error = json!({"type": error_in(&answer)["type"]});
                let failure = |at| Failure {
                    at,
                    status,
                    error: error.clone(),
                };
                Ok((0..items.len()).map(failure).collect())
            }
            NOT_FOUND => Err(self.http.remote.garbled()),
            _ => Err(self.refusal(status, &error_in(&answer))),
        }
    }
}

fn versioned(action: &str, target: &Target, row: &Row, version: u64) -> Result<Item> {
    let id = cell::key(target, row);
    if id.is_empty() || id.len() > MOST_ID_BYTES {
        let message = "a row's key must have 1 to 512 bytes; choose another by a transform";
        return Err(Fault::new(Remedy::Rejected, Reason::SinkError, message));
    }
    let mut lines = format!(
        r#"{{"{action}":{{"_id":{},"version":{version},"version_type":"external_gte"}}}}"#,
        quote(&id)
    );
    lines.push('\n');
    Ok(Item { id, lines })
}

/// The first items that fit, and at least one.
fn take_portion(waiting: &mut VecDeque<Item>, most_bytes: usize) -> Vec<Item> {
    let mut count = 0;
    let mut bytes = 0;
    for item in waiting.iter() {
        bytes += item.lines.len();
        if count > 0 && bytes > most_bytes {
            break;
        }
        count += 1;
    }
    waiting.drain(..count).collect()
}

/// Puts the items at the refused places first in line. A later one for the same document goes with
/// them, since it has the same version and would be written over.
fn put_back(waiting: &mut VecDeque<Item>, sent: Vec<Item>, refused: &HashSet<usize>) {
    let mut ids = HashSet::new();
    let mut again = Vec::new();
    for (at, item) in sent.into_iter().enumerate() {
        if refused.contains(&at) || ids.contains(&item.id) {
            ids.insert(item.id.clone());
            again.push(item);
        }
    }
    for item in again.into_iter().rev() {
        waiting.push_front(item);
    }
}

/// `None` unless the answer says what became of each of `count` items.
fn failures_in(answer: &Value, count: usize) -> Option<Vec<Failure>> {
    let (_no_change, items) = answer["items"].as_array()?.split_first()?;
    if items.len() != count {
        return None;
    }
    let mut failures = Vec::new();
    for (at, item) in items.iter().enumerate() {
        // Its one member is named for its action.
        let outcome = item.as_object()?.values().next()?;
        let status = u16::try_from(outcome["status"].as_u64()?).ok()?;
        if let Some(error) = outcome.get("error") {
            let error = error.clone();
            failures.push(Failure { at, status, error });
        }
    }
    Some(failures)
}

/// For a write that lost to a higher version: that version.
fn rival_version(error: &Value) -> Option<u64> {
    if error["type"] != "version_conflict_engine_exception" {
        return None;
    }
    let (_, rest) = error["reason"].as_str()?.rsplit_once("current version [")?;
    let (digits, _) = rest.split_once(']')?;
    digits.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_refused_goes_first_and_each_key_keeps_its_order() {
        let item = |name: &str| Item {
            id: name[..1].into(),
            lines: name.into(),
        };
        let mut waiting = VecDeque::from(["a1", "b1", "a2", "c1", "b2", "b3"].map(item));
        let sent = take_portion(&mut waiting, 10);
        put_back(&mut waiting, sent, &HashSet::from([1, 2]));
        let left: Vec<_> = waiting.iter().map(|item| item.lines.as_str()).collect();
        assert_eq!(left, ["b1", "a2", "b2", "b3"]);
        assert_eq!(take_portion(&mut waiting, 0).len(), 1);
    }

    #[test]
    fn an_item_that_cannot_be_read_has_not_succeeded() {
        let failures = |item: Value| {
            let answer = json!({"items": [{"update": {"status": 404, "error": {}}}, item]});
            failures_in(&answer, 1).map(|failures| failures.len())
        };
        assert_eq!(failures(json!({"index": {"status": 201}})), Some(0));
        assert_eq!(
            failures(json!({"index": {"status": 400, "error": {}}})),
            Some(1)
        );
        for item in [json!(null), json!({}), json!({"index": {}})] {
            assert_eq!(failures(item), None);
        }
    }
}
