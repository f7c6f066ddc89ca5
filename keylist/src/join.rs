//! The join token, which lets a machine enrol and tells it which service to trust.

use std::fmt;
use std::str::FromStr;

use base64ct::{Base64UrlUnpadded, Encoding};
use ssh_encoding::{Decode, Decoder};

use crate::digest::Digest;
use crate::signed::VerifyingKey;
use crate::text::Invalid;
use crate::trust::Root;

/// A secret and the service's pin. The text form has a checksum, so that a bad paste is reported as
/// such and not as a TLS error.
#[derive(Clone, PartialEq, Eq)]
pub struct JoinToken {
    pub secret: [u8; 32],
    pub pin: Root,
}

/// The service's pin alone, for a machine that proves who it is with its platform's token.
#[derive(Clone, PartialEq, Eq)]
pub struct Pin(pub Root);

fn decode<const N: usize>(prefix: &str, text: &str) -> Option<([u8; N], Root)> {
    let bytes = Base64UrlUnpadded::decode_vec(text.trim().strip_prefix(prefix)?).ok()?;
    let (body, sum) = bytes.split_last_chunk::<4>()?;
    let (secret, pin) = body.split_first_chunk()?;
    let from = &mut Decoder::from_bytes(pin).ok()?;
    let version = u64::decode(from).ok()?;
    let key = VerifyingKey(Decode::decode(from).ok()?);
    let mut tls = Vec::new();
    while !from.is_finished() {
        tls.push(Digest(Decode::decode(from).ok()?));
    }
    let intact = Digest::of(body).0.starts_with(sum);
    intact.then_some((*secret, Root { version, key, tls, urls: Vec::new() }))
}

fn encode(secret: &[u8], pin: &Root) -> String {
    let mut bytes = [secret, &pin.version.to_be_bytes(), &pin.key.0].concat();
    bytes.extend(pin.tls.iter().flat_map(|digest| digest.0));
    bytes.extend_from_slice(&Digest::of(&bytes).0[..4]);
    Base64UrlUnpadded::encode_string(&bytes)
}

impl FromStr for JoinToken {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        decode("kvj1_", text).map(|(secret, pin)| Self { secret, pin }).ok_or_else(|| {
            invalid!("not a whole join token; copy all that `keyvouch join-token create` prints")
        })
    }
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kvj1_{}", encode(&self.secret, &self.pin))
    }
}

impl FromStr for Pin {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let pin = decode("kvp1_", text).map(|([], pin)| Self(pin));
        pin.ok_or_else(|| {
            invalid!("not a whole pin; copy all that `keyvouch join-rule add` prints")
        })
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kvp1_{}", encode(&[], &self.0))
    }
}
