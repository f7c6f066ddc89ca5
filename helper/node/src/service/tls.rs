//! TLS verification. By default the node trusts only the service's own authority.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use keylist::Digest;
use keylist::protocol::PINNED_ALPN;
use keylist::trust::Trust;
use keyvouch_lookup::config::Config;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, OtherError,
    RootCertStore, SignatureScheme, WantsVerifier, crypto,
};

/// The node's trusted roots, shared with the TLS verifier so that new TLS pins apply at once.
#[derive(Debug, Clone)]
pub(super) struct SharedTrust(pub Arc<Mutex<Trust>>);

impl SharedTrust {
    pub fn lock(&self) -> MutexGuard<'_, Trust> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not from the pinned authority")]
struct UnknownAuthority;

pub(super) fn verified(config: &Config, trust: SharedTrust) -> Result<ClientConfig> {
    let Some(path) = &config.ca_file else { return own_authority(Some(trust)) };
    let certificates = CertificateDer::pem_file_iter(path)
        .with_context(|| format!("cannot read the `ca_file` {}", path.display()))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.flatten());
    Ok(builder()?.with_root_certificates(roots).with_no_client_auth())
}

/// Trusts any server. Use it only for requests that contain no secret and whose reply is signed.
pub(super) fn unverified() -> Result<ClientConfig> {
    own_authority(None)
}

pub(super) fn is_unknown_authority(error: &anyhow::Error) -> bool {
    error.chain().any(|mut cause| {
        // `chain()` skips the error that an `io::Error` wraps, which is where rustls's error is.
        while let Some(inner) = cause.downcast_ref().and_then(io::Error::get_ref) {
            cause = inner;
        }
        let Some(Error::Other(OtherError(reason))) = cause.downcast_ref() else { return false };
        reason.is::<UnknownAuthority>()
    })
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    Ok(ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?)
}

fn own_authority(trust: Option<SharedTrust>) -> Result<ClientConfig> {
    let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
    let verifier = Arc::new(PinnedVerifier { trust, algorithms });
    let builder = builder()?.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![PINNED_ALPN.to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

/// Accepts any certificate from a pinned TLS authority. The host name is not checked, since the
/// authority signs only for the service. Nor are the dates, since a wrong clock must not cut a node
/// off. To revoke a certificate, replace its authority.
#[derive(Debug)]
struct PinnedVerifier {
    trust: Option<SharedTrust>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinnedVerifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        presented: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let pins = trust.lock().latest().tls.clone();
        let authority = presented.iter().find(|der| pins.contains(&Digest::of(der)));
        let mut roots = RootCertStore::empty();
        let unknown = || Error::Other(OtherError(Arc::new(UnknownAuthority)));
        roots.add(authority.ok_or_else(unknown)?.clone())?;

        let server = ParsedCertificate::try_from(server)?;
        let algorithms = self.algorithms.all;
        let verify =
            |at| verify_server_cert_signed_by_trust_anchor(&server, &roots, &[], at, algorithms);
        match verify(now) {
            Err(Error::InvalidCertificate(
                CertificateError::ExpiredContext { not_after: at, .. }
                | CertificateError::NotValidYetContext { not_before: at, .. },
            )) => verify(at),
            other => other,
        }
        .map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, server, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, server, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
