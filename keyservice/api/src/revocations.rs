//! Revocations and their receipts.

use keylist::head::NodeStatus;
use keylist::{Account, Fingerprint, Name, Note, PersonName, Time};

use crate::Cursor;
use crate::made::Made;

requests! {
    /// What to revoke. Give exactly one of `fingerprint`, `public_key` and `person`.
    #[derive(Default)]
    pub struct Revoke {
        pub fingerprint: Option<Fingerprint>,
        pub public_key: Option<String>,
        pub person: Option<PersonName>,
        pub reason: Option<Note>,
        /// Needed to revoke a CA, a cluster's last break-glass key or the last admin's last key.
        pub force: Option<bool>,
        /// Returns what would happen, but stores nothing.
        pub dry_run: Option<bool>,
        /// Also removes the grants, tokens and other things that the person created, or that were
        /// created while signed in with the key.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub with_made: Option<bool>,
        /// With `with_made`: removes only what was created at this time or later.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub since: Option<Time>,
        /// With `with_made`: removes only these items, taken from an earlier reply's `made`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub only: Option<Vec<Made>>,
    }

    pub struct Lift {
        pub reason: Note,
        /// Keeps the person's old keys banned, but lets the person have new keys.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub keep_keys: Option<bool>,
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
        #[serde(default)]
        pub kind: RevocationKind,
        /// The one cluster in which the revocation applies. If this and `clusters` are both null,
        /// it applies in all clusters, including future ones.
        pub cluster: Option<Name>,
        /// If the revocation applies in several clusters but not all: those the caller may view.
        pub clusters: Option<Vec<Name>>,
        pub fingerprint: Option<Fingerprint>,
        pub person: Option<PersonName>,
        /// Whether the revocation also applies to keys that the person gets later.
        #[serde(default)]
        pub binds_person: bool,
        /// Whether it was asked for without a cluster, by someone who may revoke in only some.
        #[serde(default)]
        pub meant_for_all: bool,
        /// The person's own account on nodes.
        pub own_account: Option<Account>,
        pub reason: Option<Note>,
        pub grants_matched: u64,
        pub created_at: Time,
        pub created_by: String,
        pub lifted_at: Option<Time>,
        pub lifted_by: Option<String>,
        pub lift_reason: Option<Note>,
    }

    #[derive(Copy, Default, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum RevocationKind {
        #[default]
        Revocation,
        /// A person's suspension. It removes no grant or token, and ends when they are resumed.
        Suspension,
        /// A person's removal. It bans the keys that they had, but their name can be used again.
        Removal,
    }

    /// One key that a revocation bans.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    pub struct Ban {
        pub fingerprint: Fingerprint,
        /// The cluster in which the key is banned. Null for all clusters.
        pub cluster: Option<Name>,
    }

    pub struct Revoked {
        #[serde(flatten)]
        pub revocation: Revocation,
        /// False for a dry run, or if the same revocation already existed.
        pub created: bool,
        /// Whether the service already knew the key or person. False may mean a mistyped key.
        pub seen: bool,
        pub keys: Vec<Ban>,
        /// The access that the banned keys still have, in clusters where they are not banned.
        pub still_works: Vec<crate::access::Access>,
        /// What still works of all that the person or the key's sign-ins created, newest first.
        pub made: Vec<Made>,
        /// The person's tokens, join tokens and invitations that the revocation stops.
        #[serde(default)]
        pub ended: Vec<Made>,
        /// Tokens and join tokens that the person does not own, but whose secret they have seen.
        #[serde(default)]
        pub bot_tokens: Vec<Made>,
        /// The items that `with_made` removed.
        #[serde(default)]
        pub taken_back: Vec<Made>,
        /// The items that `with_made` left, because the caller lacks the role to remove them.
        #[serde(default)]
        pub not_taken_back: Vec<Made>,
        /// Unbanned keys that still open the person's own account and may be theirs: the first 100.
        #[serde(default)]
        pub other_keys: Vec<OtherKey>,
        #[serde(default)]
        pub warnings: Vec<String>,
    }

    /// A key that is not banned, and opens the revoked person's own account.
    pub struct OtherKey {
        pub cluster: Name,
        pub fingerprint: Fingerprint,
        /// The person whom the key is registered on or attributed to.
        pub person: Option<PersonName>,
        /// The grant that admits the key. Null for a stray key, which a scan found.
        pub grant: Option<Name>,
        /// For a stray key, the node whose scan found it. `source` says where on that node.
        pub node: Option<Name>,
        pub source: Option<String>,
    }

    pub struct Receipt {
        #[serde(flatten)]
        pub revocation: Revocation,
        pub keys: Vec<Ban>,
        pub standing: Standing,
        /// What is known to let the key in, or to keep it in, besides `pending`: the first 100.
        pub obstacles: Vec<Obstacle>,
        /// Whether the receipt leaves out clusters that the caller may not view.
        pub partial: bool,
        pub nodes_total: u64,
        /// How many nodes have written the revocation to disk, in their list and their KRL, and have
        /// made their personal accounts and sudo rules follow it.
        pub nodes_confirmed: u64,
        /// The nodes that have not confirmed the revocation: the first 1000.
        pub pending: Vec<PendingNode>,
        pub connections_ended: u64,
        /// How many logins with the banned keys have not been reported as ended.
        pub connections_open: u64,
        /// Clusters whose KRL has no room for the key, so a key file there still admits it.
        pub krl_not_covered: Vec<Name>,
        /// How many nodes' sshd does not read the KRL, so a key file there still admits the key.
        pub krl_unread: u64,
        /// How many nodes cannot tell whether their sshd reads the KRL.
        pub krl_unknown: u64,
        /// Unbanned keys that still open the person's own account and may be theirs: the first 100.
        #[serde(default)]
        pub other_keys: Vec<OtherKey>,
    }

    /// How far a revocation has got. Only `complete` means that the key is dead.
    #[derive(Copy, PartialEq, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "snake_case")]
    pub enum Standing {
        /// Every node has confirmed, and nothing known lets the key in.
        Complete,
        /// Nothing known lets the key in, but some nodes refuse it only because their lists have
        /// expired. They have not confirmed, so a key file that no scan has seen would admit it.
        Unproven,
        /// A pending node may admit the key, or there is an obstacle.
        Open,
        Lifted,
    }

    /// Something that keeps a receipt open.
    pub struct Obstacle {
        pub cause: Cause,
        /// Null if the caller may not view the cluster.
        pub cluster: Option<Name>,
        pub node: Option<Name>,
        pub fingerprint: Option<Fingerprint>,
        pub detail: String,
        pub fix: String,
    }

    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Cause {
        /// A scan saw the key where sshd reads it, and no KRL stops it.
        KeyFile,
        /// A login with the key is still open.
        Connection,
        /// The node has said that it cannot end connections.
        CannotEndConnections,
        /// The node has the revocation, but has yet to take away sudo rules and stop accounts by it.
        Accounts,
        /// The revocation was meant for all clusters, and the key gets into one that it misses.
        OtherCluster,
        /// Another key opens the revoked person's own account.
        OtherKey,
        /// The cluster is halted after a rollback, so its nodes get no new list.
        Halted,
    }

    pub struct PendingNode {
        pub node: Name,
        /// The node's id. A removed node's name may be another's by now.
        pub id: Name,
        pub cluster: Name,
        pub status: NodeStatus,
        pub last_seen: Option<Time>,
        /// When the node's list expires at the latest, so that its helper refuses the key even
        /// without a sync. Null if no deadline can be promised.
        pub stops_by: Option<Time>,
        /// Why `stops_by` is null.
        pub no_deadline: Option<String>,
    }
}

impl Revocation {
    /// Whether its receipt must take account of the cluster.
    pub fn is_meant_for(&self, cluster: &Name) -> bool {
        self.meant_for_all || self.holds_in(cluster)
    }

    /// The clusters in which the revocation applies; `None` for all.
    pub fn scope(&self) -> Option<&[Name]> {
        self.clusters.as_deref().or(self.cluster.as_ref().map(std::slice::from_ref))
    }

    pub fn holds_in(&self, cluster: &Name) -> bool {
        self.scope().is_none_or(|scope| scope.contains(cluster))
    }

    /// Returns `all clusters`, `cluster prod` or `clusters prod, test`.
    pub fn scope_in_words(&self) -> String {
        match self.scope() {
            None => "all clusters".into(),
            Some([only]) => format!("cluster {only}"),
            Some(several) => {
                format!("clusters {}", Vec::from_iter(several.iter().map(Name::as_str)).join(", "))
            }
        }
    }
}

impl Ban {
    pub fn holds_in(&self, cluster: &Name) -> bool {
        self.cluster.as_ref().is_none_or(|own| own == cluster)
    }
}
