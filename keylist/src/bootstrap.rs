//! The bootstrap list: break-glass keys for a node that has not enrolled yet. It is a signed type
//! of its own, so that it can never pass for a head, nor a head for it.

use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};

use crate::head::Versioned;
use crate::list::KeyRecord;
use crate::signed::Payload;
use crate::trust::{Certificate, Trust};
use crate::{Labels, Name, Signed, Time, Untrusted};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bootstrap {
    pub format: u32,
    pub cluster: Name,
    /// The labels that the node will get from its join token.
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
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SignedBootstrap {
    pub signer: Certificate,
    pub list: Signed,
}

impl SignedBootstrap {
    /// Checks the signatures. The expiry is the caller's to enforce.
    pub fn verify(&self, trust: &Trust) -> Result<Bootstrap, Untrusted> {
        self.list.open::<Bootstrap, Versioned>(&trust.signer(&self.signer)?.key)?.check()?;
        self.list.reopen::<Bootstrap, Bootstrap>()
    }
}
