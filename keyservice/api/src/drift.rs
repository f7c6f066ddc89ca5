//! Drift: anything on a node that bypasses the service, such as a stray key.

use keylist::{Fingerprint, Name, Span, Time};

use crate::Cursor;

queries! {
    pub struct DriftFilter {
        /// Only this node, by name or id.
        pub node: Option<Name>,
        /// Of the strays, only this key.
        pub fingerprint: Option<Fingerprint>,
        /// How long a node may go unseen: 15m by default.
        pub silent_after: Option<Span>,
        /// A page holds 100 nodes at most.
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }
}

replies! {
    pub struct NodeDrift {
        pub node: Name,
        pub last_seen: Option<Time>,
        pub silent: bool,
        /// Null if it has never sent one.
        pub scan: Option<LastScan>,
        pub strays: Vec<StrayKey>,
    }

    /// The node's own word, as are its strays.
    pub struct LastScan {
        pub scanned_at: Time,
        /// Whether that is over two days ago.
        pub stale: bool,
        /// Whether sshd asks the helper.
        pub wired: bool,
        pub reads_krl: bool,
        /// What the scan could not read, or left out.
        pub gaps: Vec<String>,
    }

    /// A key that lies on a node, outside the service.
    pub struct StrayKey {
        pub account: String,
        /// Null if the line holds no key that can be read.
        pub fingerprint: Option<Fingerprint>,
        /// As in authorized_keys. Null if it cannot be read or is too long.
        pub line: Option<String>,
        /// The file and line, or the command.
        pub source: String,
        /// Whether sshd reads that source.
        pub live: bool,
        pub state: StrayState,
        /// Whether a grant lets the key into this account on this node anyway.
        pub granted: bool,
    }

    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum StrayState {
        Live,
        Inert,
        Revoked,
    }
}
