//! Drift: anything on a node that bypasses the service, such as a stray key.

use keylist::{Fingerprint, Name, Span, Time};

use crate::Cursor;

queries! {
    pub struct DriftFilter {
        /// Only this node, by name or id.
        pub node: Option<Name>,
        /// Only stray keys with this fingerprint. Nodes without the key are still returned.
        pub fingerprint: Option<Fingerprint>,
        /// How long a node may be out of contact before it counts as `silent`. Default 15m.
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
        /// The node's latest scan. Null if the node has never sent a scan.
        pub scan: Option<LastScan>,
        pub strays: Vec<StrayKey>,
    }

    /// A node's latest scan, as the node reported it. The service cannot verify a scan.
    pub struct LastScan {
        pub scanned_at: Time,
        /// Whether the scan is more than two days old.
        pub stale: bool,
        /// Whether sshd asks the helper.
        pub wired: bool,
        pub reads_krl: bool,
        /// What the scan could not read, or left out.
        pub gaps: Vec<String>,
    }

    /// A key that a scan found on a node outside keyvouch, such as in a key file.
    pub struct StrayKey {
        pub account: String,
        /// Null if the line holds no key that can be read.
        pub fingerprint: Option<Fingerprint>,
        /// The key's `authorized_keys` line. Null if the line is unparsable or too long.
        pub line: Option<String>,
        /// Where the scan found the key: a file and line number, or a command.
        pub source: String,
        /// Whether sshd reads keys from `source`.
        pub live: bool,
        pub state: StrayState,
        /// Whether the key gets in through `source`: sshd reads it, and no KRL stops the key.
        #[serde(default)]
        pub gets_in: bool,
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
