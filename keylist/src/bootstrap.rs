//! The bootstrap list: break-glass keys for a node that has not enrolled yet. It is a signed type
//! of its own, so that it can never pass for a head, nor a head for it.

use std::collections::HashMap;

use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};

use crate::decision::Situation;
use crate::head::Versioned;
use crate::list::{Edit, Fault, Grant, KeyRecord, List, empty_page};
use crate::signed::Payload;
use crate::trust::{Certificate, Statement, Trust};
use crate::{Digest, Labels, Name, PublicKey, Signed, Time, Untrusted};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bootstrap {
    pub format: u32,
    pub cluster: Name,
    /// The labels that the node will get from its join token. They decide nothing: the service has
    /// applied the grants' selectors already.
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

    /// Each grant that this reader understands, with its key.
    pub fn grants(&self) -> impl Iterator<Item = (PublicKey, Grant)> {
        self.keys.iter().flat_map(|record| {
            let pair = |grant| Some((record.key.parse().ok()?, grant));
            record.grants.iter().filter_map(move |stored| pair(stored.understand()?))
        })
    }

    /// Puts a question to it as to an expired list, in which break-glass grants alone hold. Its
    /// own expiry is the caller's to enforce.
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
        let at = Situation { node: None, min_rsa_bits: 0, now, list_expired: true };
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
    /// Checks the signatures, which must come from the latest root: one that it superseded may
    /// have been stolen. The expiry is the caller's to enforce.
    pub fn verify(&self, trust: &Trust) -> Result<Bootstrap, Untrusted> {
        let list = self.verify_under_any_root(trust)?;
        let is_latest = self.signer.root_version == trust.latest().version;
        if is_latest { Ok(list) } else { Err(Untrusted::Older) }
    }

    /// For the service, which takes a list of its own back only to strike grants from it.
    pub fn verify_under_any_root(&self, trust: &Trust) -> Result<Bootstrap, Untrusted> {
        self.list.open::<Bootstrap, Versioned>(&trust.signer(&self.signer)?.key)?.check()?;
        self.list.reopen::<Bootstrap, Bootstrap>()
    }
}

/// A bootstrap list less what has been revoked or removed since, under the service's present keys.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Rechecked {
    #[serde(flatten)]
    pub list: SignedBootstrap,
    pub chain: Vec<Statement>,
}
