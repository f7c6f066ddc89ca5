//! The head: the small signed part of a list, made for one node and one request.

use std::fmt;
use std::ops::Deref;

use ed25519_dalek::Signature;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::names::Name;
use crate::selector::Labels;
use crate::signed::{Payload, Signed, Untrusted};
use crate::time::{Span, Time};
use crate::trust::{Certificate, Signer, Trust};

/// The current (and only) format version of heads and pages.
pub const FORMAT: u32 = 1;

/// The payload that the service signs for one node. Parsing ignores unknown fields.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub format: u32,
    pub cluster: Name,
    pub node: Node,
    pub settings: Settings,
    pub generation: Generation,
    /// The digest of the cluster's latest change. Two heads with the same generation but different
    /// digests reveal a rollback.
    pub change: Digest,
    /// The newest audit record that changed the list or took a right away. The node makes no use
    /// of it, but shows the head again, which proves a rollback if the service has lost the record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<Record>,
    pub issued_at: Time,
    pub expires_at: Time,
    pub nonce: Digest,
    /// The digest of the list's top page.
    pub root: Digest,
}

/// Names one record of the service's audit trail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Record {
    pub seq: i64,
    pub hash: Digest,
}

/// Identifies one version of a cluster's list: its generation and its latest change's digest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Position {
    pub generation: Generation,
    pub change: Digest,
}

impl From<&Head> for Position {
    fn from(head: &Head) -> Self {
        Self { generation: head.generation, change: head.change }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: String,
    pub name: Name,
    pub labels: Labels,
    pub status: NodeStatus,
    /// Whether the node drops its list when it is powered off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ephemeral: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum NodeStatus {
    Active,
    Replaced,
    /// The node was removed. A status that this version does not know is also read as `removed`.
    #[serde(other)]
    Removed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Settings {
    /// How long a node may go on using a list that it cannot refresh.
    pub max_offline: Span,
    /// Once the cached list is this old, a lookup refreshes the list before it answers.
    pub refresh_after: Span,
    pub min_rsa_bits: u32,
    pub end_connections: EndConnections,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_offline: Span::from_secs(7 * 86_400),
            refresh_after: Span::from_secs(30),
            min_rsa_bits: 2048,
            end_connections: EndConnections::Revoked,
        }
    }
}

/// Which open connections a node ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum EndConnections {
    Never,
    /// End the connections of revoked keys, and connections whose grant was removed or has expired.
    Ungranted,
    /// End the connections of revoked keys. A value that this version does not know means the same.
    #[serde(other)]
    Revoked,
}

/// The version of a cluster's list. Each change raises `counter`, and a restore raises `epoch`.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Generation {
    pub epoch: u64,
    pub counter: u64,
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.epoch, self.counter)
    }
}

/// Orders heads from older to newer. Time plays no part: after one clock jump on the service, nodes
/// would otherwise refuse every later head.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub root_version: u64,
    pub serial: u64,
    pub generation: Generation,
}

impl Payload for Head {
    const NAME: &'static str = "head";
}

impl Head {
    pub fn sign(
        &self,
        key: &impl ed25519_dalek::Signer<Signature>,
        signer: &Certificate,
    ) -> SignedHead {
        SignedHead { signer: signer.clone(), head: Signed::new(self, key) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SignedHead {
    pub signer: Certificate,
    pub head: Signed,
}

/// Only the format version, which is checked before the rest of a payload is parsed.
#[derive(Deserialize)]
pub(crate) struct Versioned {
    format: u32,
}

impl Versioned {
    pub(crate) fn check(self) -> Result<(), Untrusted> {
        if self.format == FORMAT { Ok(()) } else { Err(Untrusted::Format(self.format)) }
    }
}

impl SignedHead {
    /// Verifies a head that the node with this id installed earlier.
    pub fn verify(&self, trust: &Trust, node_id: &str) -> Result<VerifiedHead, Untrusted> {
        let signer = trust.signer(&self.signer)?;
        self.head.open::<Head, Versioned>(&signer.key)?.check()?;
        let head = self.head.parse_unverified::<Head, Head>()?;
        if head.node.id != node_id {
            return Err(Untrusted::OtherNode);
        }
        Ok(VerifiedHead { head, signer, signed: self.clone() })
    }

    /// Verifies a head that has just arrived. Beyond the checks of [`Self::verify`], the head must
    /// echo `nonce`, be signed under the latest root, and rank no lower than `floor`.
    pub fn verify_fresh(
        &self,
        trust: &Trust,
        node_id: &str,
        nonce: Digest,
        floor: Option<Rank>,
    ) -> Result<VerifiedHead, Untrusted> {
        let head = self.verify(trust, node_id)?;
        if head.nonce != nonce {
            return Err(Untrusted::Replayed);
        }
        if head.signer.root_version < trust.latest().version || Some(head.rank()) < floor {
            return Err(Untrusted::Older);
        }
        Ok(head)
    }

    /// Parses the head without checking its signature, so that the service can skip that check for
    /// a head that is already in its history.
    pub fn claims(&self) -> Option<Head> {
        self.head.parse_unverified::<Head, Head>().ok()
    }
}

/// A head that passed verification. There is no other way to construct one.
#[derive(Debug, Clone)]
pub struct VerifiedHead {
    head: Head,
    signer: Signer,
    signed: SignedHead,
}

impl VerifiedHead {
    pub fn rank(&self) -> Rank {
        let Signer { root_version, serial, .. } = self.signer;
        Rank { root_version, serial, generation: self.head.generation }
    }

    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    pub fn signed(&self) -> &SignedHead {
        &self.signed
    }
}

impl Deref for VerifiedHead {
    type Target = Head;

    fn deref(&self) -> &Head {
        &self.head
    }
}
