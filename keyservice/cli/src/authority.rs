//! Choosing the TLS certificate authority (CA) that the CLI trusts for a service.

use anyhow::{Result, anyhow, ensure};
use keylist::Digest;
use keylist::protocol::PINNED_ALPN;
use keyvouch_api::AUTHORITY_NAME;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::key_file::read_trimmed;

/// Downloads the service's CA certificate over unverified TLS, and checks it against the pins.
pub fn fetch_pinned_ca(url: &str, pins: &[Digest]) -> Result<String> {
    // Anyone can serve a copy of the CA certificate, so later requests must use TLS under it.
    ensure!(url.starts_with("https://"), "{url} cannot be checked against a pin; use https://");
    let http = reqwest::blocking::Client::builder()
        .tls_danger_accept_invalid_certs(true)
        .redirect(reqwest::redirect::Policy::none());
    let response = http.build()?.get(format!("{}/v1/authority", url.trim_end_matches('/'))).send();
    let response = response.map_err(|error| {
        anyhow!("cannot reach {url}: {}", anyhow::Error::from(error).root_cause())
    })?;
    let pem = std::io::read_to_string(std::io::Read::take(response, 16 * 1024)).unwrap_or_default();
    let is_pinned = matches!(&certificates(&pem)[..], [only] if pins.contains(&Digest::of(only)));
    ensure!(is_pinned, "{url} is not the service that the pin or invitation names; check the URL");
    Ok(pem)
}

pub fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

pub fn is_keyvouch_ca(certificate: &CertificateDer<'_>) -> bool {
    String::from_utf8_lossy(certificate).contains(AUTHORITY_NAME)
}

pub fn tls_config(pem: &str) -> Result<rustls::ClientConfig> {
    let certificates = certificates(pem);
    let pinned = certificates.iter().any(is_keyvouch_ca).then(|| PINNED_ALPN.to_vec());
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    ensure!(!roots.is_empty(), "the CA file holds no certificate; give the service's ca.pem");
    let mut config = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()?
    .with_root_certificates(roots)
    .with_no_client_auth();
    config.alpn_protocols = pinned.into_iter().chain([b"http/1.1".to_vec()]).collect();
    Ok(config)
}

/// Returns `given` if it is PEM, and otherwise reads the file that it names.
pub fn read_pem(given: &str) -> Result<String> {
    if given.starts_with("-----BEGIN") { Ok(given.to_owned()) } else { read_trimmed(given) }
}
