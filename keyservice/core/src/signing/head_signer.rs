//! Signing heads, which is the largest cost of a node's renewal.

use anyhow::Result;
use aws_lc_rs::signature::Ed25519KeyPair;
use ed25519_dalek::{Signature, SignatureError, Signer, SigningKey};
use keylist::head::Head;
use keylist::trust::Certificate;

/// The signing key in AWS-LC, which makes the same signatures in a third of the time.
pub struct HeadSigner {
    key: Ed25519KeyPair,
    certificate: Certificate,
    certificate_json: String,
}

impl HeadSigner {
    pub fn new(key: &SigningKey, certificate: &Certificate) -> Result<Self> {
        let public = key.verifying_key();
        Ok(Self {
            key: Ed25519KeyPair::from_seed_and_public_key(key.as_bytes(), public.as_bytes())?,
            certificate: certificate.clone(),
            certificate_json: serde_json::to_string(certificate)?,
        })
    }

    /// The fields of a [`keylist::head::SignedHead`] in JSON, without its braces.
    pub fn sign_as_fields(&self, head: &Head) -> String {
        let signed = head.sign(self, &self.certificate).head;
        format!(r#""signer":{},"head":"{signed}""#, self.certificate_json)
    }
}

impl Signer<Signature> for HeadSigner {
    fn try_sign(&self, message: &[u8]) -> Result<Signature, SignatureError> {
        Signature::from_slice(self.key.sign(message).as_ref())
    }
}
