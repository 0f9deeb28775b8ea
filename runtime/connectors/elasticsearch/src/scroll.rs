//! Reading a whole index, a page at a time.

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tailrace_core::fault::Result;

use crate::client::{self, Client, path};

/// A search of all of an index's documents, and how far it has got.
pub struct Scroll<'a> {
    client: &'a Client,
    index: &'a str,
    search: Value,
    /// The server's name for it, once it has begun.
    id: Option<String>,
}

/// A document, with those parts that the search asked for.
#[derive(Deserialize)]
pub struct Hit {
    #[serde(rename = "_id")]
    pub id: String,
    #[serde(rename = "_routing")]
    pub routing: Option<String>,
    #[serde(rename = "_version")]
    pub version: Option<u64>,
    #[serde(rename = "_seq_no")]
    pub sequence: Option<u64>,
    #[serde(rename = "_primary_term")]
    pub term: Option<u64>,
    #[serde(rename = "_source")]
    pub source: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Page {
    #[serde(rename = "_scroll_id")]
    scroll: String,
    #[serde(rename = "_shards")]
    shards: Value,
    hits: Hits,
}

#[derive(Deserialize)]
struct Hits {
    hits: Vec<Hit>,
}

impl<'a> Scroll<'a> {
    pub fn new(client: &'a Client, index: &'a str, search: Value) -> Self {
        Self {
            client,
            index,
            search,
            id: None,
        }
    }

    /// `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Hit>>> {
        let client = self.client;
        let answer = match &self.id {
            None => {
                let request = format!(
                    "{}/_search?scroll=10m&size=1000&sort=_doc",
                    path(self.index)
                );
                let answer = client
                    .send(Method::POST, &request, self.search.to_string())
                    .await?;
                answer.ok_or_else(client::missing)?
            }
            Some(id) => {
                let body = json!({"scroll": "10m", "scroll_id": id}).to_string();
                let answer = client.send(Method::POST, "/_search/scroll", body).await?;
                // A node that restarts forgets its scrolls.
                answer.ok_or_else(|| client.partial())?
            }
        };
        let page: Page = client.parse(&answer)?;
        client.require_all(&page.shards)?;
        if page.hits.hits.is_empty() {
            let body = json!({"scroll_id": page.scroll});
            client
                .ask(Method::DELETE, "/_search/scroll", Some(body))
                .await?;
            return Ok(None);
        }
        self.id = Some(page.scroll);
        Ok(Some(page.hits.hits))
    }
}
