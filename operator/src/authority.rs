//! A job's certificates, and how its Secret holds them.
//!
//! Each certificate has an authority of its own, whose key is thrown away once it has signed. So
//! to trust an authority is to accept one key, and nothing that is kept can make another.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, date_time_ymd,
};
use serde::{Deserialize, Serialize};
use tailrace_crds::assignment::PEER_NAME;

/// The expiry of a certificate from a release that gave it none.
pub const NEVER: u64 = u64::MAX;
/// So that a node whose clock is behind accepts a new certificate.
const BACKDATED_SECONDS: u64 = 3600;
/// The whole [`Keyring`]. The Secret's other files follow from it.
const KEYRING_FILE: &str = "keyring-v1.json";

/// The data of a Secret.
pub type Files = BTreeMap<String, ByteString>;

/// What the job's workers and the operator all show, in PEM.
#[derive(Serialize, Deserialize, Clone, PartialEq, Eq)]
pub struct Identity {
    pub authority: String,
    pub certificate: String,
    pub key: String,
    /// In Unix seconds.
    pub expires: u64,
}

impl Identity {
    /// The times are in Unix seconds.
    pub fn issue(now: u64, expires: u64) -> Result<Self, rcgen::Error> {
        let date = |seconds| date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
        let mut peer = CertificateParams::new([PEER_NAME.to_owned()])?;
        peer.not_before = date(now.saturating_sub(BACKDATED_SECONDS));
        peer.not_after = date(expires);
        peer.distinguished_name.push(DnType::CommonName, PEER_NAME);
        peer.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        let mut authority = CertificateParams::default();
        authority.not_before = peer.not_before;
        authority.not_after = peer.not_after;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority
            .distinguished_name
            .push(DnType::CommonName, format!("tailrace authority {now}"));
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        Ok(Self {
            authority: authority.pem(),
            certificate: peer.signed_by(&key, &authority)?.pem(),
            key: key.serialize_pem(),
            expires,
        })
    }

    /// From the immutable Secret of a release that did not renew certificates.
    pub fn unexpiring(files: &Files) -> Option<Self> {
        let text = |name: &str| String::from_utf8(files.get(name)?.0.clone()).ok();
        Some(Self {
            authority: text("ca.crt")?,
            certificate: text("tls.crt")?,
            key: text("tls.key")?,
            expires: NEVER,
        })
    }
}

/// The identity that is shown, and those before and after it that are accepted too.
#[derive(Serialize, Deserialize, Clone, PartialEq, Eq)]
pub struct Keyring {
    /// Only its authority.
    pub previous: Option<String>,
    pub current: Identity,
    pub next: Option<Identity>,
    /// When this version was made, in Unix seconds.
    pub changed: u64,
}

impl Keyring {
    pub fn new(current: Identity, now: u64) -> Self {
        Self {
            previous: None,
            current,
            next: None,
            changed: now,
        }
    }

    /// The authorities that are trusted, in PEM.
    pub fn authorities(&self) -> String {
        let previous = self.previous.as_deref().unwrap_or_default();
        let next = self.next.as_ref().map_or("", |next| &next.authority);
        [previous, &self.current.authority, next].concat()
    }

    pub fn read(files: &Files) -> Option<Self> {
        serde_json::from_slice(&files.get(KEYRING_FILE)?.0).ok()
    }

    pub fn files(&self) -> Files {
        let keyring = serde_json::to_string(self).unwrap_or_default();
        let files = [
            ("ca.crt", self.authorities()),
            ("tls.crt", self.current.certificate.clone()),
            ("tls.key", self.current.key.clone()),
            (KEYRING_FILE, keyring),
        ];
        files
            .map(|(name, text)| (name.to_owned(), ByteString(text.into_bytes())))
            .into()
    }
}

#[cfg(test)]
pub mod tests {
    use std::sync::Arc;

    use rustls::{
        RootCertStore,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, UnixTime, pem::PemObject},
        server::WebPkiClientVerifier,
    };

    use super::*;

    pub const START: u64 = 1_800_000_000;

    /// Whether a pod with this keyring lets that identity in, when its clock says `now`.
    pub fn accepts(keyring: &Keyring, shown: &Identity, now: u64) -> bool {
        let mut roots = RootCertStore::empty();
        for authority in CertificateDer::pem_slice_iter(&keyring.files()["ca.crt"].0) {
            roots.add(authority.unwrap()).unwrap();
        }
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider)
            .build()
            .unwrap();
        let certificate = CertificateDer::from_pem_slice(shown.certificate.as_bytes()).unwrap();
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now));
        verifier.verify_client_cert(&certificate, &[], now).is_ok()
    }

    #[test]
    fn a_certificate_is_good_from_a_little_before_its_issue_until_its_expiry() {
        let keyring = Keyring::new(Identity::issue(START, START + 100).unwrap(), START);
        assert!(accepts(&keyring, &keyring.current, START - 600));
        assert!(accepts(&keyring, &keyring.current, START + 99));
        assert!(!accepts(&keyring, &keyring.current, START + 101));
        let stranger = Identity::issue(START, START + 100).unwrap();
        assert!(!accepts(&keyring, &stranger, START));
    }

    #[test]
    fn a_stored_keyring_opens_and_gives_the_files_that_pods_read() {
        let stored = r#"{"previous":"P","current":{"authority":"A","certificate":"C","key":"K",
            "expires":9},"next":{"authority":"N","certificate":"D","key":"L","expires":12},
            "changed":3}"#;
        let secret = Files::from([("keyring-v1.json".to_owned(), ByteString(stored.into()))]);
        let keyring = Keyring::read(&secret).unwrap();
        let files = keyring.files();
        assert_eq!(files["ca.crt"].0, b"PAN");
        assert_eq!(files["tls.crt"].0, b"C");
        assert_eq!(files["tls.key"].0, b"K");
        assert!(Keyring::read(&files) == Some(keyring));
    }
}
