//! The service's own TLS authority, and the choice of certificate for each client.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use keylist::protocol::PINNED_ALPN;
use keylist::{Digest, Time};
use keyvouch_api::AUTHORITY_NAME;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use x509_cert::der::Decode;

use crate::lock::lock;

/// A server certificate is valid this long before and after it is issued. The total is about the
/// most that Apple's clients accept, and tolerates a clock that is a year off.
const MARGIN: Duration = Duration::from_secs(400 * 86_400);
const RENEW_AFTER: Duration = Duration::from_secs(86_400);

/// A TLS authority's certificate and key, in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    pub certificate: String,
    pub(super) key: String,
}

impl Authority {
    pub fn create() -> Result<Self> {
        let key = new_key()?;
        Ok(Self {
            certificate: authority_params(&key).self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    pub fn pin(&self) -> Result<Digest> {
        Ok(Digest::of(CertificateDer::from_pem_slice(self.certificate.as_bytes())?))
    }

    /// Issues a server certificate for these host names, with a new key that is never stored.
    fn issue(&self, hosts: &[String]) -> Result<Arc<CertifiedKey>> {
        let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()?;
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, "keyvouch");
        (params.not_before, params.not_after) = (now - MARGIN, now + MARGIN);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;

        let own_key = KeyPair::from_pem(&self.key)?;
        let key = new_key()?;
        let certificate =
            params.signed_by(&key, &Issuer::new(authority_params(&own_key), own_key))?;
        let chain =
            vec![certificate.into(), CertificateDer::from_pem_slice(self.certificate.as_bytes())?];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        Ok(Arc::new(CertifiedKey::from_der(chain, key, &default_provider())?))
    }
}

/// Uses P-256, which is as strong as the keys that sign lists. rcgen's default, P-384, would be the
/// largest cost of a handshake on both sides.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn authority_params(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    let name = format!("{AUTHORITY_NAME} {:.16}", Digest::of(key.der_bytes()));
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// The server's TLS certificates. Nodes always get the certificate from the service's own
/// authority, so they keep working if a certificate that the operator supplied expires.
pub struct Certificates {
    hosts: Vec<String>,
    /// The paths of the operator's certificate and key.
    files: Option<(PathBuf, PathBuf)>,
    current: Mutex<Current>,
}

struct Current {
    authority: Authority,
    issued: SystemTime,
    own: Arc<CertifiedKey>,
    given: Option<Arc<CertifiedKey>>,
}

impl Certificates {
    pub fn new(
        authority: Authority,
        hosts: Vec<String>,
        files: Option<(PathBuf, PathBuf)>,
    ) -> Result<Self> {
        let own = authority.issue(&hosts)?;
        let given = files.as_ref().map(load).transpose()?;
        Ok(Self {
            hosts,
            files,
            current: Mutex::new(Current { authority, issued: SystemTime::now(), own, given }),
        })
    }

    /// Locks the certificates, first renewing the service's own if due or if the clock went back.
    fn current(&self) -> MutexGuard<'_, Current> {
        let mut current = lock(&self.current);
        if !current.issued.elapsed().is_ok_and(|age| age < RENEW_AFTER)
            && let Ok(renewed) = current.authority.issue(&self.hosts)
        {
            (current.issued, current.own) = (SystemTime::now(), renewed);
        }
        current
    }

    pub fn set_authority(&self, authority: &Authority) -> Result<()> {
        let own = authority.issue(&self.hosts)?;
        let mut current = self.current();
        (current.authority, current.own) = (authority.clone(), own);
        Ok(())
    }

    /// Reloads the operator's certificate. On failure the previous one stays in use.
    pub fn reload(&self) -> Result<()> {
        self.current().given = self.files.as_ref().map(load).transpose()?;
        Ok(())
    }

    /// Returns when the service's `own` certificate expires, and any that the operator has `given`.
    pub fn expiries(&self) -> Vec<(&'static str, Time)> {
        let current = self.current();
        let expiry = |(which, key): (_, Option<&Arc<CertifiedKey>>)| {
            let certificate = x509_cert::Certificate::from_der(key?.cert.first()?).ok()?;
            let not_after = certificate.tbs_certificate().validity().not_after;
            Some((which, Time::from_unix_ms(0) + not_after.to_unix_duration()))
        };
        let both = [("own", Some(&current.own)), ("given", current.given.as_ref())];
        both.into_iter().filter_map(expiry).collect()
    }

    pub fn server_config(self: Arc<Self>) -> Result<rustls::ServerConfig> {
        let mut config = rustls::ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        // Send no session tickets: a node's lookup is a one-shot process, which never resumes TLS.
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

fn load((certificate, key): &(PathBuf, PathBuf)) -> Result<Arc<CertifiedKey>> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain =
        chain.with_context(|| format!("--tls-cert {} must be in PEM", certificate.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .ok()
        .with_context(|| format!("--tls-key {} must be a key in PEM", key.display()))?;
    let pair = CertifiedKey::from_der(chain, key, &default_provider());
    Ok(Arc::new(pair.context("--tls-key must be the key of --tls-cert")?))
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let pinned = hello.alpn().into_iter().flatten().any(|name| name == PINNED_ALPN);
        let current = self.current();
        Some(current.given.as_ref().filter(|_| !pinned).unwrap_or(&current.own).clone())
    }
}

impl std::fmt::Debug for Certificates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Certificates").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}
