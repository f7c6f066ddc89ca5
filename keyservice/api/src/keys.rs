//! Grants of single keys.

use keylist::{
    Account, Fingerprint, Name, Note, Options, PersonName, PublicKey, Selector, Span, Time,
};

use crate::Cursor;

requests! {
    pub struct AddKey {
        pub account: Account,
        /// One `authorized_keys` line, which may start with options.
        #[schema(examples("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILi94bGabyMZaA1XZlYL34RJih46fibEsD1yHwYI2ZYU ann@laptop"))]
        pub public_key: String,
        /// Attributes the key to this person, so that revoking the person bans the key. This grants
        /// nothing more. A registered key always belongs to the person it is registered on.
        pub person: Option<PersonName>,
        /// sshd's options, as in authorized_keys.
        pub options: Option<String>,
        pub nodes: Option<Selector>,
        pub ttl: Option<Span>,
        pub expires_at: Option<Time>,
        /// Makes the grant work even on a node that was removed or whose list has expired.
        pub break_glass: Option<bool>,
        pub reason: Option<Note>,
        /// A note on the key. By default, the comment in `public_key`.
        pub note: Option<Note>,
        /// Needed if a `!=` term of `nodes` keeps no node out, or an older grant outlasts this one.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub force: Option<bool>,
    }

    pub struct AddKeys {
        pub keys: Vec<AddKey>,
        /// Returns what would happen, but stores nothing.
        #[serde(default)]
        pub dry_run: bool,
    }
}

queries! {
    pub struct KeyFilter {
        pub account: Option<Account>,
        pub person: Option<PersonName>,
        pub fingerprint: Option<Fingerprint>,
        /// Only grants that have existed for at least this long with no login in that time, and match
        /// no node that may have had a login without recording it.
        pub unused_for: Option<Span>,
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }
}

replies! {
    pub struct KeyGrant {
        pub id: Name,
        /// The order of creation. sshd tries a key's grants, of any kind, lowest `seq` first.
        pub seq: i64,
        pub account: Account,
        pub fingerprint: Fingerprint,
        pub public_key: PublicKey,
        pub options: Option<Options>,
        pub nodes: Option<Selector>,
        /// How many of the cluster's nodes the grant matches now.
        pub nodes_matched: Option<u64>,
        /// Why no node admits the key through this grant, such as that it is too weak or has expired.
        pub refused: Option<String>,
        pub expires_at: Option<Time>,
        /// When the access of its person ends, which ends the grant too.
        pub person_expires_at: Option<Time>,
        pub person: Option<PersonName>,
        pub break_glass: bool,
        pub reason: Option<Note>,
        pub note: Option<Note>,
        pub created_at: Time,
        pub created_by: String,
        /// The start of the latest login through this grant that a node has reported.
        pub last_used_at: Option<Time>,
        /// The source whose files manage it, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub owner: Option<Name>,
    }

    pub struct AddedKey {
        #[serde(flatten)]
        pub grant: KeyGrant,
        /// False if the same grant already existed.
        pub created: bool,
        /// If this renewed the grant, its earlier expiry.
        pub renewed_from: Option<Time>,
        pub warnings: Vec<String>,
    }

    pub struct AddedKeys {
        /// One result for each key, in request order.
        pub items: Vec<AddedKey>,
        /// Always null, because this reply is never split into pages.
        pub next: Option<Cursor>,
        pub created: usize,
    }
}

impl KeyGrant {
    /// Its own expiry or its person's, whichever is sooner.
    pub fn ends_at(&self) -> Option<Time> {
        self.expires_at.into_iter().chain(self.person_expires_at).min()
    }
}

/// The request that makes such a grant.
impl From<KeyGrant> for AddKey {
    fn from(grant: KeyGrant) -> Self {
        Self {
            account: grant.account,
            public_key: grant.public_key.to_string(),
            person: grant.person,
            options: grant.options.map(|options| options.to_string()),
            nodes: grant.nodes,
            ttl: None,
            expires_at: grant.expires_at,
            break_glass: Some(grant.break_glass),
            reason: grant.reason,
            note: grant.note,
            force: None,
        }
    }
}
