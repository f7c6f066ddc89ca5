//! Signs and verifies JSON payloads. A signature covers the exact bytes and the name of their type.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::{Signature, Signer, SigningKey};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::text::Invalid;

/// Why data that claims to come from the service failed verification.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Untrusted {
    #[error("the {0} is not signed by the key that this node trusts")]
    Signature(&'static str),
    #[error("the {0} is signed but cannot be read; upgrade keyvouch-helper")]
    Unreadable(&'static str),
    #[error("the list has format {0}, which this helper does not read; upgrade keyvouch-helper")]
    Format(u32),
    #[error("the signing key is certified by root version {0}, which this node does not know")]
    UnknownRoot(u64),
    #[error("the root statements skip a version")]
    BrokenChain,
    #[error("the head was signed for another node")]
    OtherNode,
    #[error("the head does not answer this request: it is a replay")]
    Replayed,
    #[error("the head is older than one that this node has seen: the service was rolled back")]
    Older,
    #[error("the notice was signed for another cluster")]
    OtherCluster,
    #[error("the notice is older than what this node has")]
    OldNotice,
}

/// A type that can be signed. `NAME` is signed too, so a signature is valid for one type only.
pub(crate) trait Payload: Serialize + DeserializeOwned {
    const NAME: &'static str;
}

fn message<T: Payload>(payload: &[u8]) -> Vec<u8> {
    [b"keyvouch ", T::NAME.as_bytes(), b"\0", payload].concat()
}

/// A payload and its signature, each written in unpadded base64url, joined by a dot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signed {
    payload: Vec<u8>,
    signature: [u8; 64],
}

impl Signed {
    pub(crate) fn new<T: Payload>(value: &T, key: &impl Signer<Signature>) -> Self {
        let payload = to_json(value);
        Self { signature: key.sign(&message::<T>(&payload)).to_bytes(), payload }
    }

    /// Checks that `key` signed the payload as a `T`, and only then parses the payload into `As`.
    pub(crate) fn open<T: Payload, As: DeserializeOwned>(
        &self,
        key: &VerifyingKey,
    ) -> Result<As, Untrusted> {
        let signature = Signature::from_bytes(&self.signature);
        ed25519_dalek::VerifyingKey::from_bytes(&key.0)
            .and_then(|key| key.verify_strict(&message::<T>(&self.payload), &signature))
            .map_err(|_| Untrusted::Signature(T::NAME))?;
        self.parse_unverified::<T, As>()
    }

    /// Parses the payload without checking the signature. Call [`Self::open`] before trusting it.
    pub(crate) fn parse_unverified<T: Payload, As: DeserializeOwned>(
        &self,
    ) -> Result<As, Untrusted> {
        serde_json::from_slice(&self.payload).map_err(|_| Untrusted::Unreadable(T::NAME))
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the list's types have string keys only")
}

impl FromStr for Signed {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts = text.split_once('.').and_then(|(payload, signature)| {
            let payload = URL_SAFE_NO_PAD.decode(payload).ok()?;
            Some(Self { payload, signature: decode_array(signature)? })
        });
        parts.ok_or_else(|| invalid!("must be a payload, a dot and a signature, in base64url"))
    }
}

impl fmt::Display for Signed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encode = |bytes: &[u8]| URL_SAFE_NO_PAD.encode(bytes);
        write!(f, "{}.{}", encode(&self.payload), encode(&self.signature))
    }
}

json_string!(Signed, "PAYLOAD.SIGNATURE");

/// The public half of a root or signing key (Ed25519), written in unpadded base64url.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VerifyingKey(pub [u8; 32]);

impl From<&SigningKey> for VerifyingKey {
    fn from(key: &SigningKey) -> Self {
        Self(key.verifying_key().to_bytes())
    }
}

impl FromStr for VerifyingKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        decode_array(text).map(Self).ok_or_else(|| invalid!("must be 32 bytes in base64url"))
    }
}

impl fmt::Display for VerifyingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

json_string!(VerifyingKey, "iojj3XQJ8ZX9UtstPLpdcspnCb8dlBIb83SIAbQPb1w");

fn decode_array<const N: usize>(text: &str) -> Option<[u8; N]> {
    URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok()
}
