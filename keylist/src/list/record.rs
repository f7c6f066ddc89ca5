//! The record for one key, stored as JSON in a leaf page.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::accounts::{PersonId, Privileges, Shell};
use crate::key::PublicKey;
use crate::names::{Account, Name};
use crate::options::Options;
use crate::selector::Selector;
use crate::time::Time;

/// A key and its grants, oldest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyRecord {
    /// Kept as text, since a newer service may list a key type that this version does not know.
    pub key: String,
    pub grants: Vec<StoredGrant>,
}

impl KeyRecord {
    pub fn new(key: &PublicKey, grants: &[Grant]) -> Self {
        Self { key: key.to_string(), grants: grants.iter().map(StoredGrant::new).collect() }
    }
}

/// A grant's raw JSON, as signed. This version may be unable to parse it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredGrant(Box<RawValue>);

impl StoredGrant {
    pub fn new(grant: &Grant) -> Self {
        Self(serde_json::value::to_raw_value(grant).expect("a grant has string keys only"))
    }

    /// The grant's account. Every version of the format has this field, so it can be read even when
    /// [`Self::parse`] fails.
    pub fn account(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Any {
            account: String,
        }
        serde_json::from_str::<Any>(self.0.get()).ok().map(|grant| grant.account)
    }

    /// Returns `None` if the grant has a field or a value that this version does not know.
    pub fn parse(&self) -> Option<Grant> {
        serde_json::from_str(self.0.get()).ok()
    }
}

/// A grant as the list stores it. An unknown field fails to parse, since it might be a restriction.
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
    /// Extra data, such as the mark of a short grant. A node may ignore any of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub info: Option<serde_json::Value>,
}

impl Grant {
    /// Whether `info` has this mark: `short`, or for a short grant `revoked`.
    pub fn is_marked(&self, mark: &str) -> bool {
        self.info.as_ref().is_some_and(|info| info[mark] == true)
    }

    /// When the connections of an approved short grant must end.
    pub fn approved_until(&self) -> Option<Time> {
        self.info.as_ref()?["until"].as_str()?.parse().ok()
    }

    /// The id of the person, if the grant is for their own account.
    pub fn person(&self) -> Option<&str> {
        self.info.as_ref()?["person"].as_str()
    }

    pub fn privileges(&self) -> Privileges {
        let read = |info: &serde_json::Value| Privileges::deserialize(&info["privileges"]).ok();
        self.info.as_ref().and_then(read).unwrap_or_default()
    }

    /// Marks the grant as one for this person's own account.
    pub fn personal(mut self, person: &PersonId, privileges: &Privileges) -> Self {
        let info = self.info.get_or_insert_default();
        info["person"] = person.as_str().into();
        if !privileges.is_empty() {
            info["privileges"] = serde_json::json!(privileges);
        }
        self
    }

    /// Whether the grant admits certificates signed by its key, instead of the key itself.
    pub fn is_authority(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.has("cert-authority"))
    }
}

/// A key is revoked if this record exists, whatever its content.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    /// Orders revocations, so that a full KRL keeps the newest. Higher is newer.
    pub order: u64,
}

/// A person's record in the list's section of accounts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AccountRecord {
    pub person: PersonId,
    /// `None` while the person is suspended, banned or removed. Their processes must then end.
    pub account: Option<PersonalAccount>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PersonalAccount {
    pub login: Account,
    pub uid: u32,
    pub gid: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell: Option<Shell>,
    /// The account is open on a node while one of these holds there.
    pub grants: Vec<StoredGrant>,
}
