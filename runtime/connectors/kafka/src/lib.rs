//! Kafka, as a sink of events.
//!
//! A writer's messages go through its `outlet.rs` to a `producer.rs`, in one transaction with their
//! entry in `ledger.rs`. Beneath those, `client.rs` knows the cluster and `connection.rs` one
//! broker.

mod api;
mod client;
mod connection;
mod consumer;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod ledger;
mod outlet;
mod patience;
mod producer;
mod retention;

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use tailrace_core::{
    ddl::{Ddl, DdlAction, DdlOutcome},
    fault::{Remedy, Result},
    finding::{Finding, lasting_fault},
    secrets::Secrets,
    sink::{Branch, Committer, FencingToken, Ledger, NoLedger, Owns, Sink, SinkInfo, Writer},
    target::Target,
};
use tailrace_crds::spec::{CdcJobSpec, Delivery, Policy};
use tailrace_debezium::{EventWriter, Format};

use self::{
    client::Client,
    ledger::LedgerTopic,
    outlet::{KafkaOutlet, SessionNames},
    producer::Producer,
};

/// The sink of `spec.sink.kafka`, if the spec has that.
pub fn sink(spec: &CdcJobSpec, secrets: &Secrets) -> Option<Arc<dyn Sink>> {
    let server = spec.sink.kafka.as_ref()?;
    Some(Arc::new(KafkaSink {
        client: Arc::new(Client::new(server, secrets)),
        format: Arc::new(Format::new(&server.events, spec)),
        state_schema: spec.sink.state_schema.clone(),
        delivery: spec.sink.delivery(),
        names: SessionNames::default(),
    }))
}

struct KafkaSink {
    client: Arc<Client>,
    format: Arc<Format>,
    state_schema: String,
    delivery: Delivery,
    names: SessionNames,
}

#[async_trait]
impl Sink for KafkaSink {
    async fn inspect(&self, job: &str, delivery: Delivery) -> Result<SinkInfo> {
        let mut info = SinkInfo {
            dialect: "kafka",
            server: self.client.cluster_id().await?,
            form: self.format.form(),
            ..SinkInfo::default()
        };
        let mut ledger = self.ledger(job);
        match self.client.leaders(&ledger.topic).await {
            Ok(Some(_)) => {
                if delivery != Delivery::AtLeastOnce {
                    let fault = lasting_fault(ledger.review().await)?;
                    let what = "the ledger's topic keeps its records";
                    info.findings.push(Finding::unless(what, fault));
                }
                info.registration = ledger.registration().await?;
            }
            Err(fault) if fault.remedy == Remedy::Retry => return Err(fault),
            _ if delivery == Delivery::AtLeastOnce => {}
            _ => {
                let fault = lasting_fault(ledger.create(true).await)?;
                let what = "the account may keep the ledger";
                info.findings.push(Finding::unless(what, fault));
            }
        }
        Ok(info)
    }

    async fn review(&self, targets: &[Target], _: Policy, _: Owns<'_>) -> Result<Vec<Finding>> {
        let mut id = None;
        if self.delivery != Delivery::AtLeastOnce {
            id = Some(self.ledger("check").topic);
        }
        let claimed = Producer::claim(self.client.clone(), id.as_deref()).await;
        let fault = lasting_fault(claimed)?;
        let mut findings = vec![Finding::unless("the account may be a producer", fault)];

        let mut topics = BTreeSet::new();
        for target in targets {
            topics.insert(self.format.topic(&target.name));
        }
        let mut faults = Vec::new();
        for topic in topics {
            if let Some(fault) = lasting_fault(self.create_topic(&topic, true).await)? {
                faults.push(fault);
            }
        }
        findings.extend(Finding::each("the topics exist or can be created", faults));
        Ok(findings)
    }

    async fn fence(
        &self,
        token: &FencingToken,
        _: &[Branch],
    ) -> Result<(Box<dyn Committer>, Ledger)> {
        if !token.has_ledger() {
            // An earlier epoch with a ledger may have left transactions open.
            let info = self.inspect(&token.job, token.delivery).await?;
            if info.registration.is_none() {
                return Ok((Box::new(NoLedger), Ledger::default()));
            }
        }
        let mut ledger = self.ledger(&token.job);
        let entries = ledger.fence(token).await?;
        Ok((Box::new(ledger), entries))
    }

    async fn writer(&self, token: &FencingToken) -> Result<Box<dyn Writer>> {
        let client = self.client.clone();
        let ledger = self.ledger(&token.job);
        let outlet = KafkaOutlet::open(client, ledger, token, self.names.clone()).await?;
        Ok(Box::new(EventWriter::new(self.format.clone(), outlet)))
    }

    async fn apply_ddl(&self, _: &FencingToken, ddl: &Ddl) -> Result<DdlOutcome> {
        if let DdlAction::Prepare { target, .. } | DdlAction::Adapt { target, .. } = &ddl.action {
            let topic = self.format.topic(&target.name);
            self.create_topic(&topic, false).await?;
        }
        Ok(DdlOutcome::Applied(Vec::new()))
    }
}

impl KafkaSink {
    fn ledger(&self, job: &str) -> LedgerTopic {
        LedgerTopic::new(self.client.clone(), &self.state_schema, job)
    }

    async fn create_topic(&self, name: &str, rehearse: bool) -> Result<()> {
        let partitions = self.client.spec.partitions;
        self.client.create(name, partitions, &[], rehearse).await
    }
}
