//! Grants of single keys.

use keylist::{
    Account, Fingerprint, Name, Note, Options, PersonName, PublicKey, Selector, Span, Time,
};

use crate::Cursor;

requests! {
    pub struct AddKey {
        pub account: Account,
        /// One authorized_keys line. Options may lead it.
        #[schema(examples("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILi94bGabyMZaA1XZlYL34RJih46fibEsD1yHwYI2ZYU ann@laptop"))]
        pub public_key: String,
        /// Whose key it is. That grants nothing, and the key then stops with them. A registered key
        /// is its person's whatever this says.
        pub person: Option<PersonName>,
        /// sshd's options, as in authorized_keys.
        pub options: Option<String>,
        pub nodes: Option<Selector>,
        pub ttl: Option<Span>,
        pub expires_at: Option<Time>,
        /// Also holds on a node whose list has expired, or that was removed.
        pub break_glass: Option<bool>,
        pub reason: Option<Note>,
        /// By default, the line's comment.
        pub note: Option<Note>,
    }

    pub struct AddKeys {
        pub keys: Vec<AddKey>,
        /// Checks and answers, but stores nothing.
        #[serde(default)]
        pub dry_run: bool,
    }
}

queries! {
    pub struct KeyFilter {
        pub account: Option<Account>,
        pub person: Option<PersonName>,
        pub fingerprint: Option<Fingerprint>,
        /// Only grants older than this that have had no login for this long.
        pub unused_for: Option<Span>,
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }
}

replies! {
    pub struct KeyGrant {
        pub id: Name,
        /// Of a key's grants of any kind, sshd tries the lowest first.
        pub seq: i64,
        pub account: Account,
        pub fingerprint: Fingerprint,
        pub public_key: PublicKey,
        pub options: Option<Options>,
        pub nodes: Option<Selector>,
        pub expires_at: Option<Time>,
        pub person: Option<PersonName>,
        pub break_glass: bool,
        pub reason: Option<Note>,
        pub note: Option<Note>,
        pub created_at: Time,
        pub created_by: String,
        /// The latest confirmed login.
        pub last_used_at: Option<Time>,
    }

    pub struct AddedKey {
        #[serde(flatten)]
        pub grant: KeyGrant,
        /// False if the same grant was there already.
        pub created: bool,
        pub warnings: Vec<String>,
    }

    pub struct AddedKeys {
        /// In the order given.
        pub items: Vec<AddedKey>,
        /// Always null.
        pub next: Option<Cursor>,
        pub created: usize,
    }
}
