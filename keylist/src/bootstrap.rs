//! The bootstrap list: break-glass grants for a node that has not enrolled yet. It is signed as a
//! separate type, so it cannot be mistaken for a head.

use std::collections::HashMap;

use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};

use crate::decision::{Holder, Situation};
use crate::digest::Digest;
use crate::head::Versioned;
use crate::key::PublicKey;
use crate::list::{Edit, Fault, Grant, KeyRecord, List, empty_page};
use crate::names::Name;
use crate::selector::Labels;
use crate::signed::{Payload, Signed, Untrusted};
use crate::time::Time;
use crate::trust::{Certificate, Statement, Trust};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bootstrap {
    pub format: u32,
    pub cluster: Name,
    /// The labels from the node's join token. The service has already matched the grants' selectors
    /// against these labels, so decisions ignore them.
    pub labels: Labels,
    pub issued_at: Time,
    pub expires_at: Time,
    pub keys: Vec<KeyRecord>,
}

impl Payload for Bootstrap {
    const NAME: &'static str = "bootstrap list";
}

impl Bootstrap {
    pub fn sign(&self, key: &SigningKey, signer: &Certificate) -> SignedBootstrap {
        SignedBootstrap { signer: signer.clone(), list: Signed::new(self, key) }
    }

    /// Each grant that this version can parse, with its key.
    pub fn grants(&self) -> impl Iterator<Item = (PublicKey, Grant)> {
        self.keys.iter().flat_map(|record| {
            let pair = |grant| Some((record.key.parse().ok()?, grant));
            record.grants.iter().filter_map(move |stored| pair(stored.parse()?))
        })
    }

    /// Runs `question` on these keys as if they were an expired list, so that only break-glass
    /// grants apply. The caller must check `expires_at`.
    pub fn ask<T>(
        &self,
        now: Time,
        question: impl FnOnce(&mut List<'_>, &Situation<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut edit = Edit::default();
        for record in &self.keys {
            if let Ok(key) = record.key.parse::<PublicKey>() {
                edit.set_grants(key.fingerprint(), Some(record));
            }
        }
        let empty = Digest::of(empty_page());
        let mut pages = HashMap::from([(empty, empty_page())]);
        let edited = edit.apply(empty, &mut pages)?;
        pages.extend(edited.added);
        // The service has left out the keys that are too weak for the cluster.
        let at = Situation {
            node: None,
            min_rsa_bits: 0,
            now,
            list_expired: true,
            holder: Holder::Unchecked,
        };
        question(&mut List::open(edited.root, &mut pages)?, &at)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SignedBootstrap {
    pub signer: Certificate,
    pub list: Signed,
}

impl SignedBootstrap {
    /// Verifies the signatures. Only the latest root is accepted, because an older one may have
    /// been stolen. The caller must check the expiry.
    pub fn verify(&self, trust: &Trust) -> Result<Bootstrap, Untrusted> {
        let list = self.verify_under_any_root(trust)?;
        let is_latest = self.signer.root_version == trust.latest().version;
        if is_latest { Ok(list) } else { Err(Untrusted::Older) }
    }

    /// Verifies the signatures, even under a superseded root key. Only the service uses this, to
    /// remove ended grants from a bootstrap list that it signed earlier.
    pub fn verify_under_any_root(&self, trust: &Trust) -> Result<Bootstrap, Untrusted> {
        self.list.open::<Bootstrap, Versioned>(&trust.signer(&self.signer)?.key)?.check()?;
        self.list.parse_unverified::<Bootstrap, Bootstrap>()
    }
}

/// A bootstrap list, signed again with the service's current key, without the grants that have
/// since been revoked, removed or have expired.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Rechecked {
    #[serde(flatten)]
    pub list: SignedBootstrap,
    pub chain: Vec<Statement>,
}
