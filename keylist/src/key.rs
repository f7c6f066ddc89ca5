//! SSH public keys in canonical form, their fingerprints, and the keys that clients offer.

use std::fmt;
use std::str::FromStr;

use base64ct::{Base64, Base64Unpadded, Encoding};

use crate::digest::Digest;
use crate::limits;
use crate::text::{Invalid, quoted};
use crate::wire::{put_string, take_string};

/// A key's identity: the SHA-256 of its canonical encoding, written as `ssh-keygen -l` does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(pub [u8; 32]);

impl FromStr for Fingerprint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let digits = text.strip_prefix("SHA256:").map(|rest| rest.trim_end_matches('='));
        let bytes = digits.and_then(|digits| Base64Unpadded::decode_vec(digits).ok());
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or_else(|| {
            invalid!("must be `SHA256:` and 43 characters, as `ssh-keygen -l -f KEY.pub` prints")
        })
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SHA256:{}", Base64Unpadded::encode_string(&self.0))
    }
}

json_string!(Fingerprint, "SHA256:W01lpry4WEGh5wiATPIo0i2eS2l9IOjPpJlsz4NzwtI");

/// A type of key, and how many strings follow its name on the wire.
#[derive(Debug, PartialEq, Eq)]
struct KeyType {
    name: &'static str,
    fields: usize,
}

/// Stands for each type that this version does not know. Its keys have any number of strings.
const UNKNOWN: KeyType = KeyType { name: "", fields: 0 };

const RSA: &str = "ssh-rsa";
const DSA: &str = "ssh-dss";
const ML_DSA: &str = "ssh-mldsa44-ed25519@openssh.com";
const KEY_TYPES: [KeyType; 9] = [
    KeyType { name: "ssh-ed25519", fields: 1 },
    KeyType { name: "ecdsa-sha2-nistp256", fields: 2 },
    KeyType { name: "ecdsa-sha2-nistp384", fields: 2 },
    KeyType { name: "ecdsa-sha2-nistp521", fields: 2 },
    KeyType { name: RSA, fields: 2 },
    KeyType { name: "sk-ssh-ed25519@openssh.com", fields: 2 },
    KeyType { name: "sk-ecdsa-sha2-nistp256@openssh.com", fields: 3 },
    // These cannot be granted. They can be revoked, since some sshd accept them from a key file.
    KeyType { name: DSA, fields: 4 },
    KeyType { name: ML_DSA, fields: 1 },
];

/// The names of the key types that this version knows.
pub fn key_types() -> impl Iterator<Item = &'static str> {
    KEY_TYPES.iter().map(|key_type| key_type.name)
}

impl KeyType {
    /// Looks up a key type by name, and also returns whether the name is a certificate's.
    fn named(name: &str) -> Result<(&'static Self, bool), Invalid> {
        let certified = name.strip_suffix("-cert-v01@openssh.com");
        let is_named = |key_type: &&Self| match certified.unwrap_or(name) {
            "rsa-sha2-256" | "rsa-sha2-512" => key_type.name == RSA,
            base if certified.is_some() => key_type.name.trim_end_matches("@openssh.com") == base,
            base => key_type.name == base,
        };
        match KEY_TYPES.iter().find(is_named) {
            Some(key_type) => Ok((key_type, certified.is_some())),
            None if may_be_a_new_type(name) => Ok((&UNKNOWN, false)),
            None => Err(unsupported(name)),
        }
    }

    /// Whether the field at `position` (counted from 1) is text: a curve's name or a security key's
    /// application. sshd drops one trailing NUL from such a field, and refuses any other NUL.
    fn is_text(&self, position: usize) -> bool {
        (position == 1 && self.name.contains("ecdsa"))
            || (position == self.fields && self.name.starts_with("sk-"))
    }
}

/// Whether a newer sshd may have a type of plain key with this name. The excluded names are sshd's
/// other spellings of known types, whose keys have another fingerprint than their bytes give.
fn may_be_a_new_type(name: &str) -> bool {
    let is_plain = name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_graphic());
    let name = name.to_ascii_lowercase();
    let is_spelling = !name.contains('-') || name.ends_with("-sk") || name.starts_with("webauthn-");
    is_plain && !is_spelling && !name.contains("-cert")
}

fn unsupported(name: &str) -> Invalid {
    invalid!("the key type {} is not supported; use Ed25519, ECDSA or RSA", quoted(name))
}

fn damaged() -> Invalid {
    invalid!("the key is truncated or damaged; copy the whole line of the .pub file again")
}

/// A key of a type that can be granted. Written as `TYPE BASE64`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicKey {
    key_type: &'static KeyType,
    blob: Vec<u8>,
    rsa_bits: Option<u32>,
}

impl PublicKey {
    /// Reads a key and drops the padding that sshd tolerates, so that a key has one fingerprint.
    fn read(key_type: &'static KeyType, name: &str, from: &mut &[u8]) -> Option<Self> {
        let mut key = Self { key_type, blob: Vec::new(), rsa_bits: None };
        if *key_type == UNKNOWN {
            put_string(&mut key.blob, name.as_bytes());
            put_string(&mut key.blob, take_string(from)?);
            while !from.is_empty() {
                put_string(&mut key.blob, take_string(from)?);
            }
            return Some(key);
        }
        put_string(&mut key.blob, key_type.name.as_bytes());
        for position in 1..=key_type.fields {
            let mut field = take_string(from)?;
            if matches!(key_type.name, RSA | DSA) {
                while let [0, next, ..] = field
                    && *next < 0x80
                {
                    field = &field[1..];
                }
                let first = field.first().filter(|&&first| first < 0x80)?;
                let bits = u32::try_from(field.len()).ok()? * 8 - first.leading_zeros();
                // The modulus is an RSA key's last field, so its size is the one that is kept.
                key.rsa_bits = (key_type.name == RSA).then_some(bits);
            } else if key_type.is_text(position) {
                field = field.strip_suffix(&[0]).unwrap_or(field);
                if field.contains(&0) {
                    return None;
                }
            }
            put_string(&mut key.blob, field);
        }
        Some(key)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(Digest::of(&self.blob).0)
    }

    pub fn algorithm(&self) -> &'static str {
        self.key_type.name
    }

    pub fn blob(&self) -> &[u8] {
        &self.blob
    }

    pub fn rsa_bits(&self) -> Option<u32> {
        self.rsa_bits
    }
}

impl TryFrom<Offer> for PublicKey {
    type Error = Invalid;

    fn try_from(offer: Offer) -> Result<Self, Invalid> {
        if matches!(offer.key.key_type.name, DSA | ML_DSA) || *offer.key.key_type == UNKNOWN {
            return Err(unsupported(offer.algorithm()));
        }
        let Offer { key, authority, .. } = offer;
        if authority.is_some() {
            return Err(invalid!(
                "this is a certificate; grant its CA's public key with the option `cert-authority`"
            ));
        }
        if let Some(bits) = key.rsa_bits.filter(|bits| !(1024..=16_384).contains(bits)) {
            return Err(invalid!("sshd takes no RSA key of {bits} bits; make an Ed25519 key"));
        }
        let parsed = ssh_key::PublicKey::from_bytes(&key.blob).map_err(|_| damaged())?;
        let data = parsed.key_data();
        let point = data.ecdsa().map(|key| key.as_sec1_bytes());
        let point = point.or(data.sk_ecdsa_p256().map(|key| key.ec_point().as_bytes()));
        // OpenSSH reads uncompressed points only.
        if point.is_some_and(|point| point.first() != Some(&4)) {
            return Err(damaged());
        }
        Ok(key)
    }
}

impl FromStr for PublicKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (label, base64) = text.split_once(' ').ok_or_else(damaged)?;
        Offer::parse(label, base64)?.try_into()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.key_type.name, Base64::encode_string(&self.blob))
    }
}

json_string!(
    PublicKey,
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILi94bGabyMZaA1XZlYL34RJih46fibEsD1yHwYI2ZYU"
);

/// A key or a certificate as a client offers it. Any well-formed key is one, so that it can be
/// revoked and its logins recorded. Checking a certificate is left to sshd.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    key: PublicKey,
    authority: Option<PublicKey>,
    /// A certificate's fields from its serial number to its critical options. Only `explain` reads them.
    pub(crate) conditions: Vec<u8>,
}

impl Offer {
    /// Parses sshd's `%t` and `%k`: the key type and the base64, as in an authorized_keys line.
    pub fn parse(label: &str, base64: &str) -> Result<Self, Invalid> {
        let labelled = KeyType::named(label)?;
        if base64.len() > limits::KEY_BASE64 {
            return Err(damaged());
        }
        let offer = Self::from_blob(&Base64::decode_vec(base64).map_err(|_| damaged())?)?;
        let is_other_name = *labelled.0 == UNKNOWN && label != offer.algorithm();
        if labelled != (offer.key.key_type, offer.authority.is_some()) || is_other_name {
            let actual =
                if offer.authority.is_some() { "a certificate" } else { offer.algorithm() };
            return Err(invalid!("the key is labelled {label} but is {actual}; fix the label"));
        }
        Ok(offer)
    }

    pub fn from_blob(blob: &[u8]) -> Result<Self, Invalid> {
        let mut from = blob;
        let name = read_name(&mut from)?;
        let (key_type, certified) = KeyType::named(name)?;
        let offer = if certified {
            let (key, conditions, authority) =
                read_certificate(key_type, &mut from).ok_or_else(damaged)?;
            let mut inner = authority;
            let name = read_name(&mut inner)?;
            let (key_type, false) = KeyType::named(name)? else { return Err(damaged()) };
            Self {
                key,
                conditions: conditions.into(),
                authority: Some(PublicKey::read(key_type, name, &mut inner).ok_or_else(damaged)?),
            }
        } else {
            PublicKey::read(key_type, name, &mut from).ok_or_else(damaged)?.into()
        };
        if from.is_empty() { Ok(offer) } else { Err(damaged()) }
    }

    /// The key's fingerprint. For a certificate, it is that of the certified key.
    pub fn fingerprint(&self) -> Fingerprint {
        self.key.fingerprint()
    }

    /// The fingerprint of a certificate's CA.
    pub fn authority(&self) -> Option<Fingerprint> {
        self.authority.as_ref().map(PublicKey::fingerprint)
    }

    /// The name of the key's type. For a certificate, it is that of the certified key.
    pub fn algorithm(&self) -> &str {
        read_name(&mut self.key.blob()).unwrap_or_default()
    }

    pub fn rsa_bits(&self) -> Option<u32> {
        self.key.rsa_bits
    }
}

impl From<PublicKey> for Offer {
    fn from(key: PublicKey) -> Self {
        Self { key, authority: None, conditions: Vec::new() }
    }
}

fn read_name<'a>(from: &mut &'a [u8]) -> Result<&'a str, Invalid> {
    take_string(from).and_then(|name| str::from_utf8(name).ok()).ok_or_else(damaged)
}

/// Returns the certified key, the conditions and the CA's blob. The ssh-key crate's parser
/// rejects certificates that sshd accepts (padded integers, a key id that is not UTF-8).
fn read_certificate<'a>(
    key_type: &'static KeyType,
    from: &mut &'a [u8],
) -> Option<(PublicKey, &'a [u8], &'a [u8])> {
    let _nonce = take_string(from)?;
    let key = PublicKey::read(key_type, key_type.name, from)?;
    let start = *from;
    let _serial_and_type = from.split_off(..8 + 4)?;
    let _id = take_string(from)?;
    let _principals = take_string(from)?;
    let _validity = from.split_off(..8 + 8)?;
    let _critical_options = take_string(from)?;
    let conditions = &start[..start.len() - from.len()];
    let _extensions = take_string(from)?;
    let _reserved = take_string(from)?;
    let authority = take_string(from)?;
    let _signature = take_string(from)?;
    Some((key, conditions, authority))
}
