//! Revocations and their receipts.

use keylist::head::NodeStatus;
use keylist::{Account, Fingerprint, Name, Note, PersonName, Time};

use crate::Cursor;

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
        /// Also takes back what the person, or the key's sign-ins, made.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub with_made: Option<bool>,
        /// With `with_made`: only what was made at this time or later.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub since: Option<Time>,
        /// With `with_made`: only these items of `made`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub only: Option<Vec<Made>>,
    }

    pub struct Lift {
        pub reason: Note,
        /// Lets the person have new keys, and keeps the old ones banned.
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
        /// Null for all clusters, future ones too, unless `clusters` names some.
        pub cluster: Option<Name>,
        /// For one in several of an operator's clusters: those that the caller may view.
        pub clusters: Option<Vec<Name>>,
        pub fingerprint: Option<Fingerprint>,
        pub person: Option<PersonName>,
        /// Whether it also holds against the person's future keys.
        #[serde(default)]
        pub binds_person: bool,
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
        /// It removes no grant or token, and ends when the person is resumed.
        Suspension,
        /// It bans the keys that a removed person had, and leaves the name free.
        Removal,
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
        pub still_works: Vec<crate::access::Access>,
        /// What the person, or the key's sign-ins, made that still works. Newest first.
        pub made: Vec<Made>,
        /// The person's tokens, join tokens and invitations, which stop with them.
        #[serde(default)]
        pub ended: Vec<Made>,
        /// Tokens and join tokens that are not the person's, but whose secret they have seen.
        #[serde(default)]
        pub bot_tokens: Vec<Made>,
        /// What `with_made` took back.
        #[serde(default)]
        pub taken_back: Vec<Made>,
        /// What `with_made` would have taken back if the caller had the role for it.
        #[serde(default)]
        pub not_taken_back: Vec<Made>,
        /// As in the receipt.
        #[serde(default)]
        pub other_keys: Vec<OtherKey>,
        #[serde(default)]
        pub warnings: Vec<String>,
    }

    /// A key that is not banned, and opens the revoked person's own account.
    pub struct OtherKey {
        pub cluster: Name,
        pub fingerprint: Fingerprint,
        /// Whom it is registered on or attributed to.
        pub person: Option<PersonName>,
        /// Null for a key in a key file.
        pub grant: Option<Name>,
        /// The node whose scan found it, and where.
        pub node: Option<Name>,
        pub source: Option<String>,
    }

    #[derive(PartialEq, Eq, Hash)]
    pub struct Made {
        pub kind: MadeKind,
        /// For a key, its fingerprint; for a membership, the group.
        pub id: String,
        pub cluster: Option<Name>,
        /// The person, group, bot, key or token name that it is for.
        pub holder: Option<String>,
        pub expires_at: Option<Time>,
        pub created_at: Time,
    }

    #[derive(Copy, PartialEq, Eq, Hash)]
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
        /// Keys that still open the person's own account, and so may be theirs: the first 100.
        #[serde(default)]
        pub other_keys: Vec<OtherKey>,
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

impl Revocation {
    /// The clusters in which the revocation applies; `None` for all.
    pub fn scope(&self) -> Option<&[Name]> {
        self.clusters.as_deref().or(self.cluster.as_ref().map(std::slice::from_ref))
    }

    pub fn holds_in(&self, cluster: &Name) -> bool {
        self.scope().is_none_or(|scope| scope.contains(cluster))
    }

    /// `all clusters`, `cluster prod` or `clusters prod, test`.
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

impl Made {
    pub fn is_live(&self, now: Time) -> bool {
        self.expires_at.is_none_or(|at| at > now)
    }
}

impl MadeKind {
    /// Whether this is a credential, which stops working when its creator is revoked.
    pub fn is_credential(self) -> bool {
        matches!(self, Self::Token | Self::JoinToken | Self::Invitation)
    }
}
