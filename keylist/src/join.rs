//! The join token, which lets a machine enrol and tells it which service to trust.

use std::fmt;
use std::str::FromStr;

use base64ct::{Base64UrlUnpadded, Encoding};
use ssh_encoding::{Decode, Decoder};

use crate::digest::Digest;
use crate::signed::VerifyingKey;
use crate::text::Invalid;
use crate::trust::Root;

const PREFIX: &str = "kvj1_";

/// A secret and the service's pin. The text form has a checksum, so that a bad paste is reported as
/// such and not as a TLS error.
#[derive(Clone, PartialEq, Eq)]
pub struct JoinToken {
    pub secret: [u8; 32],
    pub pin: Root,
}

impl FromStr for JoinToken {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let bytes = Base64UrlUnpadded::decode_vec(text.trim().strip_prefix(PREFIX)?).ok()?;
            let (body, sum) = bytes.split_last_chunk::<4>()?;
            let from = &mut Decoder::from_bytes(body).ok()?;
            let secret = Decode::decode(from).ok()?;
            let version = u64::decode(from).ok()?;
            let key = VerifyingKey(Decode::decode(from).ok()?);
            let mut tls = Vec::new();
            while !from.is_finished() {
                tls.push(Digest(Decode::decode(from).ok()?));
            }
            let intact = Digest::of(body).0.starts_with(sum);
            intact.then_some(Self { secret, pin: Root { version, key, tls, urls: Vec::new() } })
        };
        read().ok_or_else(|| {
            invalid!("not a whole join token; copy all that `keyvouch join-token create` prints")
        })
    }
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes =
            [&self.secret[..], &self.pin.version.to_be_bytes(), &self.pin.key.0].concat();
        bytes.extend(self.pin.tls.iter().flat_map(|digest| digest.0));
        bytes.extend_from_slice(&Digest::of(&bytes).0[..4]);
        write!(f, "{PREFIX}{}", Base64UrlUnpadded::encode_string(&bytes))
    }
}
