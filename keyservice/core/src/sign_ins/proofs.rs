//! Proof of holding a private key: an SSHSIG signature over a single-use challenge.

use std::time::Duration;

use base64ct::{Base64UrlUnpadded, Encoding};
use ed25519_dalek::{Signature, Signer};
use keylist::{Digest, Offer, PublicKey, Time};
use keyvouch_api::sign_ins::{Challenge, Proof, message};
use ssh_key::SshSig;

use crate::prelude::*;
use crate::secret;

const LIFETIME: Duration = Duration::from_secs(600);
/// A used challenge is remembered this long past its expiry, in case a clock is set back.
const USED_RETENTION: Duration = Duration::from_secs(86_400);

/// A valid proof whose challenge is not yet marked as used.
pub(crate) struct VerifiedProof {
    pub key: PublicKey,
    challenge: Digest,
    expires_at: Time,
}

fn refusal(field: &str, cause: &str) -> Error {
    Error::new(Code::Unauthenticated, cause).field(format!("proof.{field}"))
}

/// The bytes to sign for a challenge. The service signs challenges so that it need not store them.
fn sealed(body: &[u8]) -> Vec<u8> {
    [b"keyvouch challenge\0", body].concat()
}

impl Service {
    pub fn challenge(&self) -> Challenge {
        let expires_at = self.now() + LIFETIME;
        let body = [&expires_at.unix_ms().to_be_bytes(), &secret::random()[..16]].concat();
        let seal = self.keyring().signing_key.sign(&sealed(&body)).to_bytes();
        Challenge {
            challenge: Base64UrlUnpadded::encode_string(&[&body[..], &seal].concat()),
            expires_at,
        }
    }

    /// Returns the challenge's digest and expiry, or `None` if this service did not sign it.
    fn open_challenge(&self, text: &str) -> Option<(Digest, Time)> {
        let bytes = Base64UrlUnpadded::decode_vec(text).ok()?;
        let (body, seal) = bytes.split_last_chunk()?;
        let seal = Signature::from_bytes(seal);
        self.keyring().signing_key.verify_strict(&sealed(body), &seal).ok()?;
        Some((Digest::of(body), Time::from_unix_ms(i64::from_be_bytes(*body.first_chunk()?))))
    }

    pub(crate) fn check_proof(&self, proof: &Proof, namespace: &str) -> Result<VerifiedProof> {
        let opened = self
            .open_challenge(&proof.challenge)
            .filter(|(_, expires_at)| *expires_at > self.now());
        let (challenge, expires_at) = opened.ok_or_else(|| {
            refusal("challenge", "it has expired, or is not this service's").hint("get a new one")
        })?;
        let is_pin =
            self.keyring().trust.latest().tls.iter().any(|pin| pin.to_string() == proof.audience);
        if !is_pin && !self.endpoints.urls.contains(&proof.audience) {
            return Err(refusal("audience", "it is not this service")
                .hint("sign in at a URL that `keyvouch serve --url` names"));
        }
        let key = signer(&proof.signature, namespace, &message(&proof.audience, &proof.challenge));
        let key = key.ok_or_else(|| refusal("signature", &format!("it is not a plain key's signature of this challenge in the namespace {namespace}")))?;
        Ok(VerifiedProof { key, challenge, expires_at })
    }
}

fn signer(armoured: &str, namespace: &str, message: &str) -> Option<PublicKey> {
    const USER_PRESENT: u8 = 1;
    let signature = SshSig::from_pem(armoured.trim()).ok()?;
    let key = ssh_key::PublicKey::from(signature.public_key().clone());
    key.verify(namespace, message.as_bytes(), &signature).ok()?;
    let key = PublicKey::try_from(Offer::from_blob(&key.to_bytes().ok()?).ok()?).ok()?;
    // Like sshd, require a touch of a FIDO key. The signature ends in flags and a 4-byte counter.
    let [flags, ..] = signature.signature_bytes().last_chunk::<5>()?;
    (!key.algorithm().starts_with("sk-") || flags & USER_PRESENT != 0).then_some(key)
}

impl VerifiedProof {
    pub async fn spend(self, write: &mut Write<'_>) -> Result<PublicKey> {
        if !write.db.use_challenge(self.challenge, self.expires_at, USED_RETENTION).await? {
            return Err(refusal("challenge", "it has been used").hint("get a new one"));
        }
        Ok(self.key)
    }
}
