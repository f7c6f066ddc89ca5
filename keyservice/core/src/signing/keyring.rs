//! The service's private keys. The keyring holds those that the running service needs, in one file
//! so that they change atomically. The root key is separate, and only certifies the others.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey};
use hmac::{Hmac, KeyInit, Mac};
use keylist::trust::{Certificate, Root, Signer, Statement, Trust};
use keylist::{Digest, VerifyingKey};
use keyvouch_data_dir::{DataDir, write_file};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::head_signer::HeadSigner;
use super::tls::Authority;
use crate::secret;

#[derive(Clone, Serialize, Deserialize)]
struct Saved {
    first_root: Root,
    chain: Vec<Statement>,
    signer: Certificate,
    /// PKCS #8, in PEM.
    signing_key: String,
    tls_authority: Authority,
    /// Derived from the first TLS authority's key, and stored here once that is replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    secrets_key: Option<Digest>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Saved", into = "Saved")]
pub struct Keyring {
    saved: Saved,
    /// The first root key, which identifies the service even after the root key is rotated.
    pub first_root: VerifyingKey,
    pub trust: Trust,
    pub certificate: Certificate,
    pub signer: Signer,
    pub signing_key: SigningKey,
    pub(crate) head_signer: Arc<HeadSigner>,
    pub tls_authority: Authority,
}

impl TryFrom<Saved> for Keyring {
    type Error = anyhow::Error;

    fn try_from(saved: Saved) -> Result<Self> {
        let mut trust = Trust::new(saved.first_root.clone());
        trust.extend(&saved.chain)?;
        let signer = trust.signer(&saved.signer)?;
        let signing_key = SigningKey::from_pkcs8_pem(&saved.signing_key)?;
        ensure!(signer.key == (&signing_key).into(), "the signing key is not the certified one");
        let certificate = saved.signer.clone();
        let tls_authority = saved.tls_authority.clone();
        Ok(Self {
            first_root: saved.first_root.key,
            head_signer: HeadSigner::new(&signing_key, &certificate)?.into(),
            saved,
            trust,
            certificate,
            signer,
            signing_key,
            tls_authority,
        })
    }
}

impl From<Keyring> for Saved {
    fn from(keyring: Keyring) -> Self {
        keyring.saved
    }
}

impl Keyring {
    pub fn create(dir: &DataDir) -> Result<()> {
        let root = RootKey::generate();
        let tls_authority = Authority::create()?;
        let first_root = Root {
            version: 1,
            key: root.public(),
            tls: vec![tls_authority.pin()?],
            urls: Vec::new(),
        };
        let (signer, signing_key) = root.certify(1, 1)?;
        root.save(&dir.root_key())?;
        let saved = Saved {
            first_root,
            chain: Vec::new(),
            signer,
            signing_key,
            tls_authority,
            secrets_key: None,
        };
        Self::try_from(saved)?.save(dir)
    }

    pub fn load(dir: &DataDir) -> Result<Self> {
        // Drop serde's message, which could quote a key.
        let load =
            || serde_json::from_slice(&std::fs::read(dir.keyring())?).ok().context("it is damaged");
        load().with_context(|| {
            format!(
                "cannot load {}; put it back from a replica or a backup",
                dir.keyring().display()
            )
        })
    }

    pub fn save(&self, dir: &DataDir) -> Result<()> {
        write_file(&dir.keyring(), &serde_json::to_string_pretty(self)?, 0o600)
    }

    /// The signing key's root version and serial. Of two keyrings, the higher rank is the newer.
    pub fn rank(&self) -> (u64, u64) {
        (self.signer.root_version, self.signer.serial)
    }

    /// Vouches for an audit record's hash, so that whoever holds an export cannot add records to it.
    /// The key is the TLS authority's, which is always online and changes only with a new backup.
    pub fn seal(&self, hash: &str) -> Digest {
        self.derive(&format!("keyvouch audit seal{hash}"))
    }

    /// The key that encrypts the secrets which the service must read back. No rotation changes it.
    pub(super) fn secrets_key(&self) -> Digest {
        self.saved.secrets_key.unwrap_or_else(|| self.derive("keyvouch secrets"))
    }

    fn derive(&self, text: &str) -> Digest {
        let mac = Hmac::<Sha256>::new_from_slice(self.tls_authority.key.as_bytes());
        let mac = mac.expect("HMAC takes a key of any length").chain_update(text);
        Digest(mac.finalize().into_bytes().into())
    }

    /// Returns a keyring with a new signing key, whose serial is at least `least`.
    pub fn with_new_signer(&self, root: &RootKey, least: u64) -> Result<Self> {
        let serial = least.max(self.signer.serial + 1);
        let (signer, signing_key) = root.certify(self.trust.latest().version, serial)?;
        Saved { signer, signing_key, ..self.saved.clone() }.try_into()
    }

    /// Returns a keyring with the changes in `next`, which `root` signs in a statement for nodes,
    /// and with a new signing key whose serial is at least `least`.
    pub fn with_statement(&self, root: &RootKey, next: RootChange<'_>, least: u64) -> Result<Self> {
        let latest = self.trust.latest();
        let mut saved = self.saved.clone();
        let next_root = next.root.unwrap_or(root);
        if next.tls_authority.is_some() {
            saved.secrets_key = Some(self.secrets_key());
        }
        saved.tls_authority = next.tls_authority.unwrap_or(saved.tls_authority);
        let statement = Root {
            version: latest.version + 1,
            key: next_root.public(),
            tls: vec![saved.tls_authority.pin()?],
            urls: next.urls.unwrap_or_else(|| latest.urls.clone()),
        };
        saved.chain.push(statement.sign(&root.0));
        (saved.signer, saved.signing_key) =
            next_root.certify(statement.version, least.max(self.signer.serial + 1))?;
        saved.try_into()
    }
}

/// What a rotation changes in the identity that nodes pin. `None` keeps the current value.
#[derive(Default)]
pub struct RootChange<'a> {
    pub root: Option<&'a RootKey>,
    pub tls_authority: Option<Authority>,
    pub urls: Option<Vec<String>>,
}

pub struct RootKey(SigningKey);

impl RootKey {
    pub fn generate() -> Self {
        Self(SigningKey::from_bytes(&secret::random()))
    }

    /// Parses `pem`, and returns the key only if it is the keyring's current root key.
    pub fn of(keyring: &Keyring, pem: &str) -> Option<Self> {
        let root = Self(SigningKey::from_pkcs8_pem(pem).ok()?);
        (root.public() == keyring.trust.latest().key).then_some(root)
    }

    /// Reads the current root key from `path`, or from `path.next` after an interrupted rotation.
    pub fn load(keyring: &Keyring, path: &Path) -> Result<Self> {
        let read = |path: &Path| Self::of(keyring, &std::fs::read_to_string(path).ok()?);
        read(path).or_else(|| read(&path.with_added_extension("next"))).with_context(|| {
            format!(
                "{} is not there, or is not the current root key; give --root-key FILE",
                path.display()
            )
        })
    }

    pub fn pem(&self) -> Result<String> {
        pem(&self.0)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        write_file(path, &self.pem()?, 0o600)
    }

    fn public(&self) -> VerifyingKey {
        (&self.0).into()
    }

    /// Generates a signing key. Returns its certificate, and the private key in PEM.
    fn certify(&self, root_version: u64, serial: u64) -> Result<(Certificate, String)> {
        let key = SigningKey::from_bytes(&secret::random());
        Ok((Signer { root_version, serial, key: (&key).into() }.sign(&self.0), pem(&key)?))
    }
}

fn pem(key: &SigningKey) -> Result<String> {
    Ok(key.to_pkcs8_pem(LineEnding::LF)?.to_string())
}
