//! The service's own TLS authority, and the choice of certificate for each client.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use keylist::Digest;
use keylist::protocol::PINNED_ALPN;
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

/// How the name of such an authority begins.
pub const AUTHORITY_NAME: &str = "keyvouch authority";
/// A server certificate is valid this long either side of its making: the most that Apple's
/// clients take, and enough for a clock that is a year off.
const MARGIN: Duration = Duration::from_secs(400 * 86_400);
const RENEW_AFTER: Duration = Duration::from_secs(86_400);

/// Both in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    pub certificate: String,
    key: String,
}

impl Authority {
    pub fn create() -> Result<Self> {
        let key = KeyPair::generate()?;
        Ok(Self {
            certificate: authority_params(&key).self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    pub fn pin(&self) -> Result<Digest> {
        Ok(Digest::of(CertificateDer::from_pem_slice(self.certificate.as_bytes())?))
    }

    /// A certificate for these host names, with a key that is never written down.
    fn issue(&self, hosts: &[String]) -> Result<Arc<CertifiedKey>> {
        let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()?;
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, "keyvouch");
        (params.not_before, params.not_after) = (now - MARGIN, now + MARGIN);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;

        let (own_key, key) = (KeyPair::from_pem(&self.key)?, KeyPair::generate()?);
        let certificate =
            params.signed_by(&key, &Issuer::new(authority_params(&own_key), own_key))?;
        let chain =
            vec![certificate.into(), CertificateDer::from_pem_slice(self.certificate.as_bytes())?];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        Ok(Arc::new(CertifiedKey::from_der(chain, key, &default_provider())?))
    }
}

fn authority_params(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    let name = format!("{AUTHORITY_NAME} {:.16}", Digest::of(key.der_bytes()));
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// Nodes always get the own authority's certificate, so no fleet depends on a given one's expiry.
pub struct Certificates {
    authority: Authority,
    hosts: Vec<String>,
    own: Mutex<(SystemTime, Arc<CertifiedKey>)>,
    given: Option<Arc<CertifiedKey>>,
}

impl Certificates {
    pub fn new(
        authority: Authority,
        hosts: Vec<String>,
        given: Option<(&Path, &Path)>,
    ) -> Result<Self> {
        let own = Mutex::new((SystemTime::now(), authority.issue(&hosts)?));
        Ok(Self { authority, hosts, own, given: given.map(load).transpose()? })
    }

    pub fn server_config(self) -> Result<rustls::ServerConfig> {
        let mut config = rustls::ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(self));
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        // Lookups are one-shot processes, which never resume.
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

fn load((certificate, key): (&Path, &Path)) -> Result<Arc<CertifiedKey>> {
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
        if let Some(given) = self.given.as_ref().filter(|_| !pinned) {
            return Some(given.clone());
        }
        let mut own = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        if !own.0.elapsed().is_ok_and(|age| age < RENEW_AFTER)
            && let Ok(renewed) = self.authority.issue(&self.hosts)
        {
            *own = (SystemTime::now(), renewed);
        }
        Some(own.1.clone())
    }
}

impl std::fmt::Debug for Certificates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Certificates").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}
