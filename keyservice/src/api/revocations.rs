//! Revocations and their receipts.

use keylist::head::NodeStatus;
use keylist::{Fingerprint, Name, Note, PersonName, Time};

use super::Cursor;

requests! {
    /// Give exactly one of `fingerprint`, `public_key` and `person`.
    #[derive(Default)]
    pub struct Revoke {
        pub fingerprint: Option<Fingerprint>,
        pub public_key: Option<String>,
        pub person: Option<PersonName>,
        pub reason: Option<Note>,
        /// Needed for a CA, a cluster's last break-glass key, and the last admin's last key.
        pub force: Option<bool>,
        /// Answers what would happen, but stores nothing.
        pub dry_run: Option<bool>,
    }

    pub struct Lift {
        pub reason: Note,
    }
}

queries! {
    pub struct RevocationFilter {
        pub fingerprint: Option<Fingerprint>,
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }
}

replies! {
    pub struct Revocation {
        pub id: Name,
        /// Null for all clusters, future ones too.
        pub cluster: Option<Name>,
        pub fingerprint: Option<Fingerprint>,
        pub person: Option<PersonName>,
        pub reason: Option<Note>,
        pub grants_matched: u64,
        pub created_at: Time,
        pub created_by: String,
        pub lifted_at: Option<Time>,
        pub lifted_by: Option<String>,
        pub lift_reason: Option<Note>,
    }

    /// One key that a revocation bans.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    pub struct Ban {
        pub fingerprint: Fingerprint,
        /// Null for all clusters.
        pub cluster: Option<Name>,
    }

    pub struct Revoked {
        #[serde(flatten)]
        pub revocation: Revocation,
        /// False for a dry run, and if the key was revoked there already.
        pub created: bool,
        /// Whether the service had ever seen what was named.
        pub seen: bool,
        pub keys: Vec<Ban>,
        /// Where those keys still get in.
        pub still_works: Vec<super::access::Access>,
        /// What the person, or the key's sign-ins, made that still works. Newest first.
        pub made: Vec<Made>,
    }

    pub struct Made {
        pub kind: MadeKind,
        /// For a key, its fingerprint; for a membership, the group.
        pub id: String,
        pub cluster: Option<Name>,
        /// The person, group, key or token name that it is for.
        pub holder: Option<String>,
        pub created_at: Time,
    }

    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum MadeKind {
        /// A key registered on a person.
        Key,
        Token,
        JoinToken,
        KeyGrant,
        /// A grant to a person or a group.
        Grant,
        Role,
        Membership,
        Invitation,
    }

    pub struct Receipt {
        #[serde(flatten)]
        pub revocation: Revocation,
        pub keys: Vec<Ban>,
        /// It leaves out clusters that the caller may not view.
        pub partial: bool,
        pub nodes_total: u64,
        /// Nodes on which the list and its KRL are durable.
        pub nodes_confirmed: u64,
        /// The other nodes: the first 1000.
        pub pending: Vec<PendingNode>,
        pub connections_ended: u64,
        /// Logins with these keys whose end has not been reported.
        pub connections_open: u64,
        /// Clusters whose KRL is too full for it. A key file there still admits the key.
        pub krl_not_covered: Vec<Name>,
        /// Nodes whose sshd does not read the KRL. A key file there still admits the key.
        pub krl_unread: u64,
        /// Nodes that cannot tell whether their sshd reads the KRL.
        pub krl_unknown: u64,
    }

    pub struct PendingNode {
        pub node: Name,
        pub cluster: Name,
        pub status: NodeStatus,
        pub last_seen: Option<Time>,
        /// The latest expiry of any list that it may hold. Null if no deadline can be promised.
        pub stops_by: Option<Time>,
        /// Why `stops_by` is null.
        pub no_deadline: Option<String>,
    }
}
