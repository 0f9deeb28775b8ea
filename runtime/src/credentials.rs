//! The job's mutual TLS, from the files that the kubelet keeps up to date.
//!
//! The files are read for each connection, so a renewal needs no signal and leaves open connections
//! alone. Nothing is carried from one connection to the next, so a key that is no longer accepted
//! cannot come back by resuming a session.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures::{Stream, StreamExt};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tailrace_core::fault::{Fault, Reason};
use tailrace_crds::assignment::PEER_NAME;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, server::TcpIncoming};

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 4096;

/// The folder with the authorities that the job trusts, and the certificate that its pods show.
#[derive(Clone)]
pub struct Credentials {
    folder: PathBuf,
}

/// One version of the folder, in PEM.
#[derive(PartialEq)]
struct Files {
    authorities: Vec<u8>,
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Credentials {
    /// Fails if the files cannot be used now.
    pub fn open(folder: &Path) -> Result<Self, Fault> {
        let credentials = Self {
            folder: folder.to_owned(),
        };
        match credentials.server() {
            Ok(_) => Ok(credentials),
            Err(error) => Err(Fault::edit(Reason::InvalidSpec, format!("{error:#}"))),
        }
    }

    /// For one connection to another pod.
    pub fn client(&self) -> anyhow::Result<ClientTlsConfig> {
        let files = self.read()?;
        Ok(ClientTlsConfig::new()
            .domain_name(PEER_NAME)
            .ca_certificate(Certificate::from_pem(files.authorities))
            .identity(Identity::from_pem(files.certificate, files.key)))
    }

    /// The connections of those who show a certificate of the job.
    pub fn accept(
        self,
        listener: TcpListener,
    ) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> + Send + use<> {
        let admit = move |accepted: io::Result<TcpStream>| {
            let credentials = self.clone();
            async move {
                match accepted {
                    Ok(socket) => credentials.shake_hands(socket).await.map(Ok),
                    Err(error) => Some(Err(error)),
                }
            }
        };
        TcpIncoming::from(listener)
            .with_nodelay(Some(true))
            .map(admit)
            .buffer_unordered(HANDSHAKES_AT_ONCE)
            .filter_map(std::future::ready)
    }

    async fn shake_hands(&self, socket: TcpStream) -> Option<TlsStream<TcpStream>> {
        let acceptor = match self.server() {
            Ok(config) => TlsAcceptor::from(Arc::new(config)),
            Err(error) => {
                tracing::warn!("{error:#}");
                return None;
            }
        };
        let shaken = timeout(HANDSHAKE_WITHIN, acceptor.accept(socket)).await;
        shaken
            .ok()?
            .inspect_err(|error| tracing::debug!("refused a connection: {error}"))
            .ok()
    }

    fn server(&self) -> anyhow::Result<ServerConfig> {
        let folder = self.folder.display();
        server_config(&self.read()?)
            .with_context(|| format!("cannot use ca.crt, tls.crt and tls.key in {folder}"))
    }

    /// The kubelet swaps all the files at once, but that may fall between two reads. It does not
    /// swap twice in so short a time.
    fn read(&self) -> anyhow::Result<Files> {
        let (first, second) = (self.read_once()?, self.read_once()?);
        if first == second {
            Ok(second)
        } else {
            self.read_once()
        }
    }

    fn read_once(&self) -> anyhow::Result<Files> {
        let read = |name: &str| {
            let path = self.folder.join(name);
            // A swap may also remove the file to which its link has just led.
            std::fs::read(&path)
                .or_else(|_| std::fs::read(&path))
                .with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Files {
            authorities: read("ca.crt")?,
            certificate: read("tls.crt")?,
            key: read("tls.key")?,
        })
    }
}

fn server_config(files: &Files) -> anyhow::Result<ServerConfig> {
    let mut roots = RootCertStore::empty();
    for authority in CertificateDer::pem_slice_iter(&files.authorities) {
        roots.add(authority?)?;
    }
    let chain =
        CertificateDer::pem_slice_iter(&files.certificate).collect::<Result<Vec<_>, _>>()?;
    // The parser's error may quote the key.
    let key = PrivateKeyDer::from_pem_slice(&files.key)
        .ok()
        .context("the key is not PEM")?;
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier =
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build()?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}
