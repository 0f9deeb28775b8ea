//! The job's ledger: a compacted topic with its epochs and sessions in one partition, and its
//! entries in another.
//!
//! An entry is a record in the same transaction as the events that it speaks of, so both are seen
//! or neither. The first partition orders sessions and epochs. A session claims its transactional
//! id, appends that id, and then reads on. A new epoch appends itself, reads on, and claims the id
//! of every earlier session. So a session of an older epoch either comes first and is barred by the
//! broker, or comes later and sees that it is superseded. Only then are the entries read, and no
//! transaction can still add to them.
//!
//! Each epoch has a key of its own and the highest counts, so a stale coordinator overwrites
//! nothing. The keys and the values are part of the stored format.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tailrace_core::{
    counter::{Epoch, Seal},
    fault::{Fault, Reason, Result},
    sink::{ChunkRecord, Committer, FencingToken, LaneRecord, Ledger, Obsolete, Registration},
};
use tailrace_debezium::Receipt;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    client::Client,
    consumer::Compacted,
    producer::{Partition, Producer, Record},
    retention,
};

const VERSION: u32 = 1;
/// The partition of the keys `epoch/<epoch>` and `session/<transactional id>`.
const EPOCHS: i32 = 0;
/// The partition of the keys `lane/<epoch>/<lane>` and `chunk/<snapshot>/<chunk>`.
const ENTRIES: i32 = 1;
const CLAIMS_AT_ONCE: usize = 16;

/// The value under an epoch's key.
#[derive(Serialize, Deserialize)]
struct Claim {
    version: u32,
    #[serde(default)]
    lineage: String,
    #[serde(default)]
    sealed: u64,
}

/// One job's ledger, as a session joins it or as the coordinator fences and keeps it.
pub struct LedgerTopic {
    client: Arc<Client>,
    pub topic: Arc<str>,
    epochs: Compacted,
    /// The keys of the lanes' entries that earlier epochs left.
    inherited: Vec<String>,
    /// The coordinator's, from the fence on.
    token: Option<FencingToken>,
    /// It numbers the seals, so that one which arrives late does not replace a higher one.
    sealer: Option<Producer>,
}

impl LedgerTopic {
    pub fn new(client: Arc<Client>, state_schema: &str, job: &str) -> Self {
        let readable = format!("{state_schema}.{job}")
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', ".");
        let topic = format!("{readable:.200}.{:08x}", xxh3_64(job.as_bytes()) as u32);
        Self {
            client,
            epochs: Compacted::new(&topic, EPOCHS),
            topic: topic.into(),
            inherited: Vec::new(),
            token: None,
            sealer: None,
        }
    }

    /// With the best settings that the broker allows. If it allows none, the fault is the last's.
    pub async fn create(&self, rehearse: bool) -> Result<()> {
        let mut outcome = Ok(());
        for settings in retention::CHOICES {
            outcome = self
                .client
                .create(&self.topic, Some(2), settings, rehearse)
                .await;
            if !matches!(&outcome, Err(fault) if fault.reason == Reason::SinkMisconfigured) {
                break;
            }
        }
        outcome
    }

    /// Fails unless the topic keeps what it is given. A person or a broker may have set it up.
    pub async fn review(&self) -> Result<()> {
        let topic = &self.topic;
        let settings = self.client.settings(topic, &retention::NAMES).await?;
        match retention::flaw(&settings) {
            Some(why) => {
                let message = format!("keeps the job's ledger in the topic {topic}, which {why}");
                Err(self.client.remote.misconfigured(message))
            }
            None => Ok(()),
        }
    }

    /// Begins the token's epoch, and returns the entries of earlier ones, which are then final.
    pub async fn fence(&mut self, token: &FencingToken) -> Result<Ledger> {
        if self.client.leaders(&self.topic).await?.is_none() {
            self.create(false).await?;
            // The broker's defaults may have filled in what it did not let the job choose.
            self.review().await?;
        }
        let mut sealed = Seal(0);
        if let Some(known) = self.registration().await? {
            if known.epoch > token.epoch || known.lineage != token.lineage {
                return Err(Fault::fenced());
            }
            sealed = known.sealed;
        }
        self.token = Some(token.clone());
        // This appends the epoch, and reads on.
        self.seal(sealed).await?;
        self.bar_sessions_before(token.epoch).await?;
        self.read_entries().await
    }

    /// The producer for a session of the token's epoch. `name` must be no other live session's.
    pub async fn join(&mut self, token: &FencingToken, name: &str) -> Result<Producer> {
        let id = format!("{}-{}-{name}", self.topic, token.epoch);
        let producer = Producer::claim(self.client.clone(), Some(id.as_str())).await?;
        let session = record(format!("session/{id}"), token.epoch.to_string());
        self.epochs.written = self.append(EPOCHS, vec![session]).await?;
        self.require_current(token).await?;
        Ok(producer)
    }

    /// The record that a session adds to its transaction, and where it goes.
    pub fn entry(&self, receipt: Receipt) -> (Partition, Record) {
        let entry = match receipt {
            Receipt::Lane(LaneRecord { epoch, lane, entry }) => {
                record(format!("lane/{epoch}/{lane}"), entry)
            }
            Receipt::Chunk(chunk) => record(chunk_key(chunk.snapshot, chunk.chunk), chunk.entry),
        };
        ((self.topic.clone(), ENTRIES), entry)
    }

    pub async fn registration(&mut self) -> Result<Option<Registration>> {
        self.epochs.catch_up(&self.client).await?;
        registration(&self.epochs.values)
    }

    pub async fn require_current(&mut self, token: &FencingToken) -> Result<()> {
        match self.registration().await? {
            Some(known) if known.lineage == token.lineage && known.epoch == token.epoch => Ok(()),
            _ => Err(Fault::fenced()),
        }
    }

    /// Claims their transactional ids, and then removes their keys and those of their epochs.
    async fn bar_sessions_before(&self, epoch: Epoch) -> Result<()> {
        let mut earlier = Vec::new();
        let mut claims = Vec::new();
        for (key, value) in &self.epochs.values {
            if epoch_of(key, value).is_some_and(|theirs| theirs < epoch) {
                earlier.push(key.clone());
                if let Some(id) = key.strip_prefix("session/") {
                    claims.push(Producer::claim(self.client.clone(), Some(id)));
                }
            }
        }
        stream::iter(claims)
            .buffer_unordered(CLAIMS_AT_ONCE)
            .try_collect::<Vec<_>>()
            .await?;
        self.remove(EPOCHS, earlier).await
    }

    async fn read_entries(&mut self) -> Result<Ledger> {
        let mut found = Compacted::new(&self.topic, ENTRIES);
        // A broker that has been deposed could be read from, but not written to.
        let probe = tombstone("leader".to_owned());
        found.written = self.append(ENTRIES, vec![probe]).await?;
        found.catch_up(&self.client).await?;
        let lanes = found.values.keys().filter(|key| key.starts_with("lane/"));
        self.inherited = lanes.cloned().collect();
        entries(&found.values)
    }

    /// Outside any transaction. Returns the offset of one of them.
    async fn append(&self, partition: i32, records: Vec<Record>) -> Result<i64> {
        let mut producer = Producer::anonymous(self.client.clone());
        producer
            .send_to((self.topic.clone(), partition), records)
            .await?;
        Ok(producer.offset)
    }

    async fn remove(&self, partition: i32, keys: Vec<String>) -> Result<()> {
        if !keys.is_empty() {
            let tombstones: Vec<Record> = keys.into_iter().map(tombstone).collect();
            self.append(partition, tombstones).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Committer for LedgerTopic {
    async fn seal(&mut self, seal: Seal) -> Result<()> {
        let token = self.token.clone().ok_or_else(Fault::fenced)?;
        let claim = Claim {
            version: VERSION,
            lineage: token.lineage.clone(),
            sealed: seal.0,
        };
        let value = serde_json::to_string(&claim).map_err(Fault::internal)?;
        let records = vec![record(format!("epoch/{}", token.epoch), value)];
        // It is put back only if it succeeds, since one that has failed is of no more use.
        let mut sealer = match self.sealer.take() {
            Some(sealer) => sealer,
            None => Producer::claim(self.client.clone(), None).await?,
        };
        sealer
            .send_to((self.topic.clone(), EPOCHS), records)
            .await?;
        self.epochs.written = sealer.offset;
        self.sealer = Some(sealer);
        self.require_current(&token).await
    }

    async fn forget(&mut self, obsolete: &Obsolete) -> Result<()> {
        let mut keys = Vec::new();
        if obsolete.earlier_lanes {
            keys.append(&mut self.inherited);
        }
        for &(snapshot, chunk) in &obsolete.chunks {
            keys.push(chunk_key(snapshot, chunk));
        }
        self.remove(ENTRIES, keys).await
    }

    async fn erase(&mut self) -> Result<()> {
        self.client.delete(&self.topic).await
    }
}

fn record(key: String, value: String) -> Record {
    Record {
        key: Some(key.into()),
        value: Some(value.into()),
        header: None,
    }
}

fn tombstone(key: String) -> Record {
    Record {
        key: Some(key.into()),
        value: None,
        header: None,
    }
}

fn chunk_key(snapshot: u64, chunk: u64) -> String {
    format!("chunk/{snapshot}/{chunk}")
}

/// An epoch has its number in its key, and a session has its epoch's as its value.
fn epoch_of(key: &str, value: &[u8]) -> Option<Epoch> {
    let digits = match key.strip_prefix("epoch/") {
        Some(digits) => digits,
        None => std::str::from_utf8(value).ok()?,
    };
    digits.parse().ok().map(Epoch)
}

/// That of the highest epoch.
fn registration(values: &BTreeMap<String, Bytes>) -> Result<Option<Registration>> {
    let claims = values
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix("epoch/")?.parse::<u64>().ok()?, value)));
    let Some((epoch, value)) = claims.max_by_key(|(epoch, _)| *epoch) else {
        return Ok(None);
    };
    let claim: Claim = serde_json::from_slice(value).map_err(|_| corrupt())?;
    if claim.version != VERSION {
        return Err(Fault::newer_format("the ledger", claim.version, VERSION));
    }
    Ok(Some(Registration {
        lineage: claim.lineage,
        epoch: Epoch(epoch),
        sealed: Seal(claim.sealed),
    }))
}

fn entries(values: &BTreeMap<String, Bytes>) -> Result<Ledger> {
    let number = |digits: &str| digits.parse::<u64>().map_err(|_| corrupt());
    let mut ledger = Ledger::default();
    for (key, value) in values {
        let entry = String::from_utf8(value.to_vec()).map_err(|_| corrupt())?;
        let parts: Vec<&str> = key.split('/').collect();
        match parts[..] {
            ["lane", epoch, lane] => ledger.lanes.push(LaneRecord {
                epoch: Epoch(number(epoch)?),
                lane: number(lane)? as u32,
                entry,
            }),
            ["chunk", snapshot, chunk] => ledger.chunks.push(ChunkRecord {
                snapshot: number(snapshot)?,
                chunk: number(chunk)?,
                entry,
            }),
            _ => return Err(corrupt()),
        }
    }
    Ok(ledger)
}

fn corrupt() -> Fault {
    Fault::intervene(
        Reason::CorruptLedger,
        "a record of the job's ledger topic cannot be read; restore the topic",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ledger_of_version_1_opens_and_a_newer_one_is_refused() {
        let lines = include_str!("../fixtures/v1/kafka-ledger")
            .lines()
            .filter_map(|line| line.split_once(' '));
        let (found, mut epochs): (BTreeMap<_, _>, BTreeMap<_, _>) = lines
            .map(|(key, value)| (key.to_owned(), Bytes::from(value)))
            .partition(|(key, _)| key.starts_with("lane/") || key.starts_with("chunk/"));
        let expected = Registration {
            lineage: "eebbf411c5d47e06".into(),
            epoch: Epoch(10),
            sealed: Seal(39),
        };
        assert_eq!(registration(&epochs), Ok(Some(expected)));
        let ledger = entries(&found).unwrap();
        assert_eq!(
            (
                ledger.lanes[0].epoch,
                ledger.lanes[0].lane,
                ledger.chunks[0].snapshot,
                ledger.chunks[0].chunk
            ),
            (Epoch(10), 2, 4, 6)
        );
        epochs.insert("epoch/11".into(), Bytes::from(r#"{"version":2}"#));
        assert_eq!(
            registration(&epochs).unwrap_err().reason,
            Reason::NewerFormat
        );
    }
}
