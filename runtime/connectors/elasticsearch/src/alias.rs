//! The hidden alias through which an epoch writes to an index.
//!
//! A writer makes sure of its alias, then checks the epoch, and then writes; a fence raises the
//! epoch, and then takes the aliases of earlier epochs away. So a request of a replaced worker
//! fails, however late it reaches the server. The alias also goes with its index, so no write makes
//! a dropped index anew with only the later rows.

use reqwest::Method;
use serde_json::{Value, json};
use tailrace_core::{
    counter::Epoch,
    fault::{Remedy, Result},
    sink::FencingToken,
};

use crate::{
    client::{self, Client, path},
    names::stem,
};

/// The first item of each bulk request. It changes nothing, but unlike a delete it requires an
/// alias, and so keeps the server from making an index of that name.
pub const NO_CHANGE: &str = "{\"update\":{\"_id\":\"tailrace\",\"if_seq_no\":0,\"if_primary_term\"\
                             :9223372036854775807}}\n{\"doc\":{}}\n";

fn name(index: &str, token: &FencingToken) -> String {
    format!("{}-{}-{}", stem(index), token.lineage, token.epoch)
}

fn addition(index: &str, alias: &str) -> Value {
    json!({"add": {"index": index, "alias": alias, "is_hidden": true}})
}

struct Alias {
    index: String,
    name: String,
    epoch: Epoch,
}

impl Alias {
    fn removal(&self) -> Value {
        json!({"remove": {"index": self.index, "alias": self.name}})
    }
}

impl Client {
    /// The alias through which this session may now write to the index.
    pub async fn alias_for(&self, index: &str) -> Result<String> {
        let token = self.token.get()?;
        let alias = name(index, token);
        let probe = format!("{}/_alias{}", path(index), path(&alias));
        let found = self.send(Method::HEAD, &probe, String::new()).await?;
        if found.is_none() {
            // So that a worker which has been replaced does not put back an alias for its other
            // requests.
            let behind = self.index_behind(index).await?;
            self.confirm(token).await?;
            if !self.change_aliases(vec![addition(&behind, &alias)]).await? {
                return Err(client::missing());
            }
        }
        self.confirm(token).await?;
        Ok(alias)
    }

    pub async fn take_over_aliases(&self, token: &FencingToken) -> Result<()> {
        let mut actions = Vec::new();
        for alias in self.aliases(token).await? {
            if alias.epoch < token.epoch {
                let stem = alias.name.trim_end_matches(|c: char| c.is_ascii_digit());
                let successor = format!("{stem}{}", token.epoch);
                actions.extend([alias.removal(), addition(&alias.index, &successor)]);
            }
        }
        if !self.change_aliases(actions).await? {
            let message = "lost an index while the job was starting";
            return Err(self.http.remote.fault(Remedy::Retry, message));
        }
        Ok(())
    }

    pub async fn remove_aliases(&self, token: &FencingToken) -> Result<()> {
        let aliases = self.aliases(token).await?;
        let actions: Vec<Value> = aliases.iter().map(Alias::removal).collect();
        self.change_aliases(actions).await?;
        Ok(())
    }

    /// Those of the job, on any index but one that has been made read-only, whose aliases cannot
    /// change.
    async fn aliases(&self, token: &FencingToken) -> Result<Vec<Alias>> {
        let own = format!("@tailrace-{}-", token.lineage);
        let query = "expand_wildcards=all&filter_path=*.aliases,*.settings.index.blocks.read_only";
        let request = format!("{}?{query}", path(&format!("*{own}*")));
        let Some(indices) = self.indices(&request).await? else {
            return Ok(Vec::new());
        };
        let mut aliases = Vec::new();
        for (index, about) in &indices {
            if about["settings"]["index"]["blocks"]["read_only"] == "true" {
                continue;
            }
            let Some(names) = about["aliases"].as_object() else {
                return Err(self.http.remote.garbled());
            };
            for name in names.keys() {
                if let Some((_, digits)) = name.rsplit_once(&own)
                    && let Ok(epoch) = digits.parse()
                {
                    aliases.push(Alias {
                        index: index.clone(),
                        name: name.clone(),
                        epoch: Epoch(epoch),
                    });
                }
            }
        }
        Ok(aliases)
    }

    /// All at once. Returns false if an index or an alias is gone.
    pub async fn change_aliases(&self, actions: Vec<Value>) -> Result<bool> {
        if actions.is_empty() {
            return Ok(true);
        }
        let body = json!({"actions": actions});
        let answer = self.ask(Method::POST, "/_aliases", Some(body)).await;
        let Some(answer) = answer.map_err(|fault| fault.about("changing the job's aliases"))?
        else {
            return Ok(false);
        };
        if answer["acknowledged"] != true {
            let message = "has not told every node of the job's aliases";
            return Err(self.http.remote.fault(Remedy::Retry, message));
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_names_have_aliases_that_fit_and_differ() {
        let (one, other) = (
            format!("s.{}a", "é".repeat(126)),
            format!("s.{}b", "é".repeat(126)),
        );
        assert_ne!(stem(&one), stem(&other));
        assert!(format!("{}-0123456789abcdef-{}", stem(&one), u64::MAX).len() <= 255);
    }
}
