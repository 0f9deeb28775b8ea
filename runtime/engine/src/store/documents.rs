//! Files for people, which no checkpoint refers to: rejected rows, and what verifying found.
//!
//! They are plain JSON, so each has its CRC-32 in a file beside it.

use serde::{Serialize, de::DeserializeOwned};
use tailrace_core::fault::{Fault, Reason, Result};

use super::objects::Store;
use crate::stored::{object::crc32, paths};

impl Store {
    /// Returns its URL.
    pub async fn put_document(&self, name: &str, document: &impl Serialize) -> Result<String> {
        let text = serde_json::to_vec_pretty(document).map_err(Fault::internal)?;
        let sum = crc32("", &text);
        self.put(&paths::checksum_of(name), sum.into_bytes())
            .await?;
        self.put(name, text).await?;
        Ok(self.url_of(name))
    }

    /// The same, but writes nothing if the store has this very document.
    pub async fn put_document_if_changed(
        &self,
        name: &str,
        document: &impl Serialize,
    ) -> Result<String> {
        let text = serde_json::to_vec_pretty(document).map_err(Fault::internal)?;
        let sum = crc32("", &text);
        let stored_sum = self.get(&paths::checksum_of(name)).await?;
        if stored_sum.is_some_and(|stored| stored == sum)
            && self.get(name).await?.is_some_and(|stored| stored == text)
        {
            return Ok(self.url_of(name));
        }
        self.put_document(name, document).await
    }

    /// The checksum goes first: a document opens without one, but one alone reads as a loss.
    pub async fn delete_document(&self, name: &str) -> Result<()> {
        self.delete(vec![paths::checksum_of(name)]).await?;
        self.delete(vec![name.to_owned()]).await
    }

    /// `None` if there has been no such document. Earlier versions wrote no checksum.
    pub async fn document<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let corrupt = |what: &str| {
            let message = format!("{} {what}; run the command again", self.url_of(name));
            Fault::intervene(Reason::CorruptCheckpoint, message)
        };
        let sum = self.get(&paths::checksum_of(name)).await?;
        match (self.get(name).await?, sum) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(corrupt("is missing")),
            (Some(text), Some(sum)) if sum != crc32("", &text) => {
                Err(corrupt("does not match its checksum"))
            }
            (Some(text), _) => match serde_json::from_slice(&text) {
                Ok(document) => Ok(Some(document)),
                Err(_) => Err(corrupt("cannot be read")),
            },
        }
    }
}
