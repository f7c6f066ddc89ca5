//! Who can get in where, and why.

use keylist::head::Generation;
use keylist::{Account, Fingerprint, Name, Options, PersonName, Selector, Time};

use crate::Cursor;

queries! {
    pub struct AccessFilter {
        pub cluster: Option<Name>,
        /// Needs `cluster` unless the name is unique.
        pub node: Option<Name>,
        /// Their registered keys, and those attributed to them.
        pub person: Option<PersonName>,
        pub fingerprint: Option<Fingerprint>,
        pub account: Option<Account>,
        /// A page holds whole grants, so one of a group may be longer, and any may be shorter.
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }

    /// Give `fingerprint` or `public_key`.
    pub struct Question {
        pub cluster: Option<Name>,
        pub account: Option<Account>,
        pub fingerprint: Option<Fingerprint>,
        /// A key or a certificate, as `TYPE BASE64`.
        pub public_key: Option<String>,
    }
}

replies! {
    /// One way in.
    pub struct Access {
        pub cluster: Name,
        pub account: Account,
        pub person: Option<PersonName>,
        pub fingerprint: Fingerprint,
        pub grant: Name,
        pub via: Via,
        pub group: Option<Name>,
        /// The bot that asked for a short grant.
        pub bot: Option<Name>,
        pub nodes: Option<Selector>,
        pub options: Option<Options>,
        pub expires_at: Option<Time>,
        pub break_glass: bool,
    }

    /// Whom a grant names.
    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Via {
        Key,
        Person,
        Group,
        /// A short grant, as `keyvouch ssh` makes them.
        Short,
        /// One whose maker was revoked. It admits nobody.
        RevokedShort,
    }

    /// The node's decision with the cluster's latest list.
    pub struct Explanation {
        pub cluster: Name,
        pub node: Name,
        pub account: Account,
        pub fingerprint: Fingerprint,
        pub admitted: bool,
        pub reason: String,
        /// What the helper prints for sshd.
        pub lines: Vec<String>,
        /// The node has not reported that list, and may decide otherwise until it refreshes.
        pub behind: bool,
        /// Any list that it holds has expired: unless it can refresh, it admits break-glass keys only.
        pub expired: bool,
        pub generation: Generation,
        pub node_generation: Option<Generation>,
        pub last_seen: Option<Time>,
    }
}
