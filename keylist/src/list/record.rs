//! What the list says of one key, as JSON within a leaf.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Account, Name, Options, PublicKey, Selector, Time};

/// A key and its grants, oldest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyRecord {
    /// Kept as text, since a later service may list a type that this reader does not know.
    pub key: String,
    pub grants: Vec<StoredGrant>,
}

impl KeyRecord {
    pub fn new(key: &PublicKey, grants: &[Grant]) -> Self {
        let store = |grant| serde_json::value::to_raw_value(grant).map(StoredGrant);
        let grants = grants.iter().map(store).collect::<Result<_, _>>();
        Self { key: key.to_string(), grants: grants.expect("a grant has string keys only") }
    }
}

/// A grant as it was signed, which this reader may not understand.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredGrant(Box<RawValue>);

impl StoredGrant {
    /// The account, which every grant of every version names.
    pub fn account(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Any {
            account: String,
        }
        serde_json::from_str::<Any>(self.0.get()).ok().map(|grant| grant.account)
    }

    pub fn understand(&self) -> Option<Grant> {
        serde_json::from_str(self.0.get()).ok()
    }
}

/// An unknown field may be a restriction, so it makes the whole grant unknown.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub id: Name,
    pub account: Account,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub options: Option<Options>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Selector>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub break_glass: bool,
    /// Room for what a later service has to say that restricts nothing. No decision reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub info: Option<serde_json::Value>,
}

impl Grant {
    /// Whether it admits the certificates that its key signs, instead of the key.
    pub fn is_authority(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.has("cert-authority"))
    }
}

/// A key is revoked by having a record at all, whatever the record says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    /// Higher is newer.
    pub order: u64,
}
