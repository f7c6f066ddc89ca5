//! The notice: a cluster's newest bans, signed once for all its nodes and sent in their held waits.
//!
//! It needs no nonce, since it can only refuse keys. A node adds them to the list that it has, until
//! it installs another.

use std::ops::Deref;

use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};

use crate::head::{Generation, Position, Record, VerifiedHead, Versioned};
use crate::key::Fingerprint;
use crate::names::Name;
use crate::signed::{Payload, Signed, Untrusted};
use crate::time::Time;
use crate::trust::{Certificate, Signer, Trust};

/// The payload that the service signs. Parsing ignores unknown fields.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub format: u32,
    pub cluster: Name,
    /// A node whose list is at least this new has all of the bans of `list` once it adds `keys`.
    pub after: Generation,
    /// The list that bans the keys.
    pub list: Position,
    /// As in that list's head.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<Record>,
    /// Set in a halt. Nodes may then hold lost lists of this epoch or before, which only seem newer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halted_epoch: Option<u64>,
    pub issued_at: Time,
    pub keys: Vec<Fingerprint>,
}

impl Payload for Notice {
    const NAME: &'static str = "notice";
}

impl Notice {
    pub fn sign(&self, key: &SigningKey, signer: &Certificate) -> SignedNotice {
        SignedNotice { signer: signer.clone(), notice: Signed::new(self, key) }
    }

    /// Whether it is newer than this list. In a halt, it is newer than every lost one.
    pub fn adds_to(&self, list: Generation) -> bool {
        self.list.generation > list || self.halted_epoch >= Some(list.epoch)
    }

    pub fn is_newer_than(&self, other: &Self) -> bool {
        (self.halted_epoch, self.list.generation) > (other.halted_epoch, other.list.generation)
    }

    /// What a node reports once it enforces this.
    pub fn noticed(&self) -> Noticed {
        Noticed { after: self.after, list: self.list }
    }
}

/// The two fields of a notice that say which bans it brought.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Noticed {
    pub after: Generation,
    pub list: Position,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SignedNotice {
    pub signer: Certificate,
    pub notice: Signed,
}

impl SignedNotice {
    /// Verifies that the service signed this, and that it adds to the list of `head`.
    pub fn verify(&self, trust: &Trust, head: &VerifiedHead) -> Result<VerifiedNotice, Untrusted> {
        let is_heads_signer = self.signer == head.signed().signer;
        let signer =
            if is_heads_signer { head.signer().clone() } else { trust.signer(&self.signer)? };
        let notice = self.open(&signer)?;
        if notice.cluster != head.cluster {
            return Err(Untrusted::OtherCluster);
        }
        let is_superseded =
            signer.root_version < trust.latest().version || signer.rank() < head.signer().rank();
        if notice.adds_to(head.generation) && !is_superseded {
            Ok(VerifiedNotice(notice))
        } else {
            Err(Untrusted::OldNotice)
        }
    }

    /// Checks only that `signer` signed this.
    pub fn open(&self, signer: &Signer) -> Result<Notice, Untrusted> {
        self.notice.open::<Notice, Versioned>(&signer.key)?.check()?;
        self.notice.parse_unverified::<Notice, Notice>()
    }

    /// Parses the notice without checking its signature, as [`crate::head::SignedHead::claims`] does.
    pub fn claims(&self) -> Option<Notice> {
        self.notice.parse_unverified::<Notice, Notice>().ok()
    }
}

/// A notice that passed verification. There is no other way to construct one.
#[derive(Debug, Clone)]
pub struct VerifiedNotice(Notice);

impl Deref for VerifiedNotice {
    type Target = Notice;

    fn deref(&self) -> &Notice {
        &self.0
    }
}
