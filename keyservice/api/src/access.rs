//! Who can get in where, and why.

use keylist::accounts::Privileges;
use keylist::explain::GrantVerdict;
use keylist::head::Generation;
use keylist::{Account, Fingerprint, Name, Note, Options, PersonName, Selector, Span, Time};

use crate::Cursor;
use crate::roles::Role;

queries! {
    pub struct AccessFilter {
        pub cluster: Option<Name>,
        /// Only access to this node, by name or id. Give `cluster` too, unless the name is unique.
        pub node: Option<Name>,
        /// Only this person, and the keys that are or were registered on or attributed to them.
        pub person: Option<PersonName>,
        pub fingerprint: Option<Fingerprint>,
        /// For `root`, also the ways into accounts from which sudo or a group leads to root.
        pub account: Option<Account>,
        /// Only access through the grant with this id.
        pub grant: Option<Name>,
        pub via: Option<Via>,
        /// The page size. One person's keys stay together, so a page may be a little longer.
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
    /// One way into one account.
    pub struct Access {
        pub cluster: Name,
        /// Null for a role, which opens every account, unless the request named an account.
        pub account: Option<String>,
        pub person: Option<PersonName>,
        /// Null for a right to request access, unless the request named a key.
        pub fingerprint: Option<Fingerprint>,
        /// The CA, if the key gets in with a certificate.
        pub authority: Option<Fingerprint>,
        /// The id of the grant. Null for a role and a key file.
        pub grant: Option<Name>,
        pub via: Via,
        pub group: Option<Name>,
        pub bot: Option<Name>,
        pub role: Option<Role>,
        /// The id of the role's binding, unless the role is a token's.
        pub binding: Option<Name>,
        /// The id of the API token that has the role.
        pub token: Option<Name>,
        /// The one node of a key file, an old list or a connection.
        pub node: Option<Name>,
        pub node_id: Option<Name>,
        /// A key file's path and line, or a connection's address.
        pub source: Option<String>,
        pub nodes: Option<Selector>,
        /// How many nodes this way leads into now.
        #[serde(default)]
        pub nodes_matched: u64,
        pub options: Option<Options>,
        /// For an on-request grant, how long each short grant may last.
        pub max_ttl: Option<Span>,
        /// For an on-request grant, whether it allows only attaching to containers.
        #[serde(default)]
        pub tasks_only: bool,
        /// If each request needs approval: the group that gives it, or null for the other operators.
        pub approvers: Option<Name>,
        /// How many must approve. Null if nobody must.
        pub approvals: Option<u32>,
        /// When this way ends at the latest.
        pub expires_at: Option<Time>,
        pub break_glass: bool,
        /// A key grant's note, or a token's name.
        pub note: Option<Note>,
        /// Whether sudo or a group leads on from the account to root. `privileges` says how, and where.
        #[serde(default)]
        pub to_root: bool,
        /// What the account may do on nodes that manage accounts, whichever key opens it.
        #[serde(default)]
        pub privileges: Vec<HeldPrivileges>,
        /// What nodes have reported of this personal account, such as that it is missing or clashes.
        #[serde(default)]
        pub account_problems: Vec<String>,
        /// Why this way does not work at the moment, although it may at any time. Null if it works.
        pub dormant: Option<String>,
    }

    /// What one grant lets an account do.
    pub struct HeldPrivileges {
        pub grant: Name,
        #[serde(flatten)]
        pub privileges: Privileges,
        /// Whether the person must ask for it first, with `keyvouch ssh`.
        pub on_request: bool,
        pub nodes: Option<Selector>,
        pub expires_at: Option<Time>,
    }

    /// The kind of a way in.
    #[derive(Copy, PartialEq, Eq)]
    #[cfg_attr(feature = "clap", derive(clap::ValueEnum), value(rename_all = "snake_case"))]
    #[serde(rename_all = "snake_case")]
    pub enum Via {
        /// A grant to one key
        Key,
        /// A grant to a person
        Person,
        /// A grant to a group
        Group,
        /// A short grant, which `keyvouch ssh` requested
        Short,
        /// A short grant whose requester was revoked. It admits nobody, and is never listed
        #[cfg_attr(feature = "clap", value(skip))]
        RevokedShort,
        /// An on-request grant
        OnRequest,
        /// The operator or admin role, with which `keyvouch ssh` opens any account
        Role,
        /// A key that a scan saw where sshd reads it, and that no KRL stops
        KeyFile,
        /// A grant that has ended, on a node that has not heard so
        OldList,
        /// A login that is still open
        Connection,
    }

    /// Whether the key gets into this account on this node, by all that the service knows.
    pub struct Explanation {
        pub cluster: Name,
        pub node: Name,
        pub account: Account,
        pub fingerprint: Fingerprint,
        pub admitted: bool,
        pub reason: String,
        /// What each of the key's grants in the cluster's latest list says.
        #[serde(default)]
        pub grants: Vec<GrantVerdict>,
        /// Every way in that the key has there, including its open connections.
        #[serde(default)]
        pub ways_in: Vec<Access>,
        /// What sshd will still check, and only a real login can show.
        #[serde(default)]
        pub sshd_checks: Vec<String>,
        /// What the service cannot know, and what could make the node answer otherwise.
        #[serde(default)]
        pub caveats: Vec<String>,
        /// The `authorized_keys` lines that the helper would print from the latest list.
        pub lines: Vec<String>,
        /// Whether the node has yet to report a change that concerns it, and so may decide differently.
        pub behind: bool,
        /// Whether the node's list has expired. Until it syncs, only break-glass keys work.
        pub expired: bool,
        pub generation: Generation,
        pub node_generation: Option<Generation>,
        pub last_seen: Option<Time>,
    }
}

impl Access {
    /// A way in of which nothing else is known yet.
    pub fn new(cluster: &Name, via: Via) -> Self {
        Self {
            cluster: cluster.clone(),
            via,
            account: None,
            person: None,
            fingerprint: None,
            authority: None,
            grant: None,
            group: None,
            bot: None,
            role: None,
            binding: None,
            token: None,
            node: None,
            node_id: None,
            source: None,
            nodes: None,
            nodes_matched: 0,
            options: None,
            max_ttl: None,
            tasks_only: false,
            approvers: None,
            approvals: None,
            expires_at: None,
            break_glass: false,
            note: None,
            to_root: false,
            privileges: Vec::new(),
            account_problems: Vec::new(),
            dormant: None,
        }
    }

    /// Its nodes as a selector, or `None` for all.
    pub fn selector(&self) -> Option<Selector> {
        self.node.as_ref().map(Selector::node).or_else(|| self.nodes.clone())
    }

    /// Names its kind, such as `group sre` or `role operator`.
    pub fn kind(&self) -> String {
        let of_group =
            self.group.as_ref().map(|group| format!(" of group {group}")).unwrap_or_default();
        let kind = match (self.via, &self.group, self.role) {
            (Via::Group, Some(group), _) => format!("group {group}"),
            (Via::Key, ..) => "key grant".into(),
            (Via::Person | Via::Group, ..) => "personal grant".into(),
            (Via::Short | Via::RevokedShort, ..) => "short grant".into(),
            (Via::OnRequest, ..) => format!("on-request grant{of_group}"),
            (Via::Role, _, role) => format!("role {}{of_group}", role.unwrap_or(Role::Operator)),
            (Via::KeyFile, ..) => "key file".into(),
            (Via::OldList, ..) => "old list".into(),
            (Via::Connection, ..) => "open connection".into(),
        };
        if self.authority.is_some() { format!("{kind}, with a certificate") } else { kind }
    }
}

impl std::fmt::Display for HeldPrivileges {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let when = if self.on_request { " on request" } else { "" };
        let nodes = self.nodes.as_ref().map(|nodes| format!(" on {nodes}")).unwrap_or_default();
        write!(f, "{}{when}{nodes}", self.privileges)
    }
}

impl Via {
    /// Whether it is a right to request short grants, as opposed to a key that is admitted.
    pub fn is_request(self) -> bool {
        matches!(self, Self::OnRequest | Self::Role)
    }
}
