//! A node's chain of trust: its pinned root, later roots, and the signing keys that they certify.

use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::signed::{Payload, Signed, Untrusted, VerifyingKey};

/// One version of the service's identity. A node pins the version that is current when it enrols.
/// Each later version is a statement signed by the previous version's root key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root {
    pub version: u64,
    pub key: VerifyingKey,
    /// The digests of the certificates of the service's own TLS authorities.
    #[serde(default)]
    pub tls: Vec<Digest>,
    /// The service's new URLs, if it has moved. Nodes try these as well as their configured URLs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
}

impl Payload for Root {
    const NAME: &'static str = "root statement";
}

impl Root {
    pub fn sign(&self, previous_root: &SigningKey) -> Statement {
        Statement { version: self.version, statement: Signed::new(self, previous_root) }
    }
}

/// A new version of the service's pin, signed by the previous root key. `version` is an unsigned
/// copy, which lets a node skip the statements that it already has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Statement {
    pub version: u64,
    pub statement: Signed,
}

/// A root key's declaration that `key` may sign heads and bootstrap lists. A declaration with a
/// higher `serial` supersedes this one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    pub root_version: u64,
    pub serial: u64,
    pub key: VerifyingKey,
}

impl Payload for Signer {
    const NAME: &'static str = "signing key";
}

impl Signer {
    /// Orders signing keys from older to newer.
    pub fn rank(&self) -> (u64, u64) {
        (self.root_version, self.serial)
    }

    pub fn sign(&self, root: &SigningKey) -> Certificate {
        Certificate { root_version: self.root_version, certificate: Signed::new(self, root) }
    }
}

/// A signing key, certified by a root key. `root_version` is unsigned, and only says which root key
/// to verify the certificate with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "openapi", schema(as = SignerCertificate))]
pub struct Certificate {
    pub root_version: u64,
    pub certificate: Signed,
}

/// The versions of the service's root that a node trusts: its pin, and each verified successor.
#[derive(Debug, Clone)]
pub struct Trust {
    pin: Root,
    later: Vec<(Root, Statement)>,
}

impl Trust {
    pub fn new(pin: Root) -> Self {
        Self { pin, later: Vec::new() }
    }

    /// Verifies and appends the statements that are newer than the latest root. Skips the others.
    pub fn extend(&mut self, chain: &[Statement]) -> Result<(), Untrusted> {
        for link in chain {
            let latest = self.latest();
            if link.version <= latest.version {
                continue;
            }
            let root = link.statement.open::<Root, Root>(&latest.key)?;
            if root.version != link.version || root.version - 1 != latest.version {
                return Err(Untrusted::BrokenChain);
            }
            self.later.push((root, link.clone()));
        }
        Ok(())
    }

    pub fn latest(&self) -> &Root {
        self.later.last().map_or(&self.pin, |(root, _)| root)
    }

    pub fn chain(&self) -> Vec<Statement> {
        self.later.iter().map(|(_, statement)| statement.clone()).collect()
    }

    /// Verifies a signing key's certificate. A certificate from a superseded root passes too, so
    /// that a cached head stays valid until it is replaced.
    pub fn signer(&self, certificate: &Certificate) -> Result<Signer, Untrusted> {
        let version = certificate.root_version;
        let mut roots = std::iter::once(&self.pin).chain(self.later.iter().map(|(root, _)| root));
        let root = roots.find(|root| root.version == version);
        let root = root.ok_or(Untrusted::UnknownRoot(version))?;
        let signer = certificate.certificate.open::<Signer, Signer>(&root.key)?;
        if signer.root_version == version { Ok(signer) } else { Err(Untrusted::BrokenChain) }
    }
}
