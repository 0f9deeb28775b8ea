//! Talking to a job's pods: each request carries the assignment, and each answer is a report.

use std::{
    collections::BTreeMap,
    error::Error,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tailrace_crds::assignment::{
    ASSIGNMENT_ROUTE, Assignment, Member, PEER_NAME, PEER_PORT, WorkerReport,
};

use crate::{
    authority::Keyring,
    membership::{Answer, Worker},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(1);

/// The operator's connections to the pods of one job. Each is kept for as long as it works, whatever
/// becomes of the certificate that it was made with.
#[derive(Default)]
pub struct Workers {
    contacts: BTreeMap<SocketAddr, Contact>,
}

struct Contact {
    client: reqwest::Client,
    silent_since: Option<Instant>,
}

impl Workers {
    /// Passes a new assignment on without waiting for the next round.
    pub async fn announce(&self, answered: &[Worker], assignment: &Assignment) {
        let mut requests = Vec::new();
        for worker in answered {
            if worker.report().is_some()
                && let Ok(address) = worker.member.address.parse::<SocketAddr>()
                && let Some(contact) = self.contacts.get(&address)
            {
                requests.push(request(&contact.client, assignment).send());
            }
        }
        join_all(requests).await;
    }

    /// Returns the pods that have an address, in the order of their ordinals.
    pub async fn tell(
        &mut self,
        keyring: &Keyring,
        pods: &[Arc<Pod>],
        assignment: &Assignment,
    ) -> anyhow::Result<Vec<Worker>> {
        let pods: BTreeMap<_, _> = pods
            .iter()
            .filter_map(|pod| Some((ordinal_and_address(pod)?, pod)))
            .collect();
        self.contacts
            .retain(|address, _| pods.keys().any(|(_, other)| other == address));
        let mut requests = Vec::new();
        for &(_, address) in pods.keys() {
            let client = match self.contacts.get(&address) {
                Some(contact) => contact.client.clone(),
                None => new_client(keyring, address)?,
            };
            requests.push(ask(request(&client, assignment)));
            self.contacts.entry(address).or_insert(Contact {
                client,
                silent_since: None,
            });
        }
        let asked = Instant::now();
        let results = join_all(requests).await;
        let mut workers = Vec::new();
        for (((ordinal, address), pod), result) in pods.into_iter().zip(results) {
            let answer = self.record(keyring, address, result, asked)?;
            let member = Member {
                name: pod.name_any(),
                address: address.to_string(),
            };
            workers.push(Worker {
                member,
                ordinal,
                terminating: pod.metadata.deletion_timestamp.is_some(),
                answer,
            });
        }
        Ok(workers)
    }

    /// Notes whether the pod answered a request that was sent at `asked`.
    fn record(
        &mut self,
        keyring: &Keyring,
        address: SocketAddr,
        result: reqwest::Result<Box<WorkerReport>>,
        asked: Instant,
    ) -> anyhow::Result<Answer> {
        let error = match result {
            Ok(report) => {
                if let Some(contact) = self.contacts.get_mut(&address) {
                    contact.silent_since = None;
                }
                return Ok(Answer::Report(report));
            }
            Err(error) => error,
        };
        let contact = self.contacts.get(&address);
        let since = contact
            .and_then(|contact| contact.silent_since)
            .unwrap_or(asked);
        // A connection that has failed once may hang for good, so the next attempt makes its own.
        let fresh = Contact {
            client: new_client(keyring, address)?,
            silent_since: Some(since),
        };
        self.contacts.insert(address, fresh);
        if is_refusal(&error) {
            Ok(Answer::Refused)
        } else {
            Ok(Answer::Silent(since.elapsed()))
        }
    }
}

fn new_client(keyring: &Keyring, address: SocketAddr) -> reqwest::Result<reqwest::Client> {
    let authorities = reqwest::Certificate::from_pem_bundle(keyring.authorities().as_bytes())?;
    let identity = format!("{}{}", keyring.current.certificate, keyring.current.key);
    reqwest::Client::builder()
        .no_proxy()
        .http2_prior_knowledge()
        .timeout(ANSWER_WITHIN)
        .resolve(PEER_NAME, address)
        .tls_certs_only(authorities)
        .identity(reqwest::Identity::from_pem(identity.as_bytes())?)
        .build()
}

fn ordinal_and_address(pod: &Pod) -> Option<(i32, SocketAddr)> {
    let ip: IpAddr = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    let name = pod.name_any();
    let (_, ordinal) = name.rsplit_once('-')?;
    Some((ordinal.parse().ok()?, SocketAddr::new(ip, PEER_PORT)))
}

async fn ask(request: reqwest::RequestBuilder) -> reqwest::Result<Box<WorkerReport>> {
    request.send().await?.error_for_status()?.json().await
}

fn request(client: &reqwest::Client, assignment: &Assignment) -> reqwest::RequestBuilder {
    client
        .post(format!("https://{PEER_NAME}:{PEER_PORT}{ASSIGNMENT_ROUTE}"))
        .json(assignment)
}

fn is_refusal(error: &(dyn Error + 'static)) -> bool {
    let refused = error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused);
    refused || error.source().is_some_and(is_refusal)
}
