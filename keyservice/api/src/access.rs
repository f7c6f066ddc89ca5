//! Who can get in where, and why.

use keylist::head::Generation;
use keylist::{Account, Fingerprint, Name, Options, PersonName, Selector, Time};

use crate::Cursor;

queries! {
    pub struct AccessFilter {
        pub cluster: Option<Name>,
        /// Only access to this node. Give `cluster` too, unless the node's name is unique.
        pub node: Option<Name>,
        /// Only the keys that are registered on this person or attributed to them.
        pub person: Option<PersonName>,
        pub fingerprint: Option<Fingerprint>,
        pub account: Option<Account>,
        /// The page size. A group's grant is never split, so a page may be longer or shorter.
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }

    /// The key and account to explain. Give `fingerprint` or `public_key`.
    pub struct Question {
        pub cluster: Option<Name>,
        pub account: Option<Account>,
        pub fingerprint: Option<Fingerprint>,
        /// A key or a certificate, as `TYPE BASE64`.
        pub public_key: Option<String>,
    }
}

replies! {
    /// One key's access to one account, through one grant.
    pub struct Access {
        pub cluster: Name,
        pub account: Account,
        pub person: Option<PersonName>,
        pub fingerprint: Fingerprint,
        pub grant: Name,
        pub via: Via,
        pub group: Option<Name>,
        /// The bot that requested the grant, if it is a short grant.
        pub bot: Option<Name>,
        pub nodes: Option<Selector>,
        pub options: Option<Options>,
        pub expires_at: Option<Time>,
        pub break_glass: bool,
    }

    /// How a grant covers a key: directly, through a person or a group, or as a short grant.
    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Via {
        Key,
        Person,
        Group,
        /// A short grant, which `keyvouch ssh` requests for one node.
        Short,
        /// A short grant whose requester was revoked. It admits nobody.
        RevokedShort,
    }

    /// Whether the node would admit this key to this account, as the service works it out from the
    /// cluster's latest list.
    pub struct Explanation {
        pub cluster: Name,
        pub node: Name,
        pub account: Account,
        pub fingerprint: Fingerprint,
        pub admitted: bool,
        pub reason: String,
        /// The `authorized_keys` lines that the helper would print for sshd.
        pub lines: Vec<String>,
        /// Whether the node has yet to report the latest list, and so may decide differently.
        pub behind: bool,
        /// Whether the node's list has expired. Until it syncs, only break-glass keys work.
        pub expired: bool,
        pub generation: Generation,
        pub node_generation: Option<Generation>,
        pub last_seen: Option<Time>,
    }
}
