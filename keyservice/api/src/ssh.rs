//! Short grants, and how to reach nodes with them.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use keylist::accounts::Privileges;
use keylist::{
    Account, Fingerprint, Invalid, Name, Note, Options, PersonName, PublicKey, Selector, Span, Time,
};
use serde::{Deserialize, Serialize};

use crate::Cursor;
use crate::workloads::Workload;

/// The SSHSIG namespace in which a [`FreshKey`] signs its own public key, as `TYPE BASE64`.
pub const FRESH_KEY: &str = "keyvouch-fresh-key";
/// The most nodes that one request for short grants may name.
pub const NODES_PER_ASK: usize = 32;
/// The most `own_keys` that it may have.
pub const OWN_KEYS_PER_ASK: usize = 100;

requests! {
    /// A request for short grants. Give `fresh_key` or `public_key`, or neither to use the key that
    /// signed in. Repeating the request with the same key renews the grants.
    #[derive(Default)]
    pub struct Ask {
        /// The nodes' cluster. Needed if several clusters have a node with the first name given.
        pub cluster: Option<Name>,
        /// Each is a node's name, or `NODE.CLUSTER`.
        pub nodes: Vec<Name>,
        pub account: Option<Account>,
        /// The last resort for the account: used if `account`, the cluster's settings, the caller's
        /// login name and the on-request grant all give none.
        pub default_account: Option<Account>,
        #[serde(default)]
        pub purpose: Purpose,
        /// The id of the container to attach to, for the purpose `task`.
        pub task: Option<Name>,
        /// The address to forward to, for the purpose `tunnel`.
        pub to: Option<Address>,
        /// Also asks for the sudo that an on-request grant allows, for as long as the grants last.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sudo: Option<bool>,
        /// How long the short grants last. Default 5m.
        pub ttl: Option<Span>,
        pub reason: Option<Note>,
        pub fresh_key: Option<FreshKey>,
        /// A long-lived key. It must be registered on the caller, unless they are an operator.
        pub public_key: Option<PublicKey>,
        /// A second newly generated key, for jump hosts. Needed if a node is behind one.
        pub jump_key: Option<FreshKey>,
        /// If approval is needed, files a request with `reason` and `ttl`. The refusal then names it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub request_approval: Option<bool>,
        /// For a login to one node: keys of the caller's that the client can use. If standing grants
        /// admit one of them, the route names those, and no short grant is made.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub own_keys: Vec<Fingerprint>,
    }

    /// A throwaway key that the client generated for this request.
    pub struct FreshKey {
        pub public_key: PublicKey,
        /// The key's own SSHSIG of `public_key`, in the namespace `keyvouch-fresh-key`.
        pub signature: String,
    }

    /// Changes a cluster's SSH settings. Settings that are not named keep their values.
    pub struct ChangeSshSettings {
        pub account: Option<Account>,
        pub jump: Option<Name>,
        pub jump_account: Option<Account>,
        pub attach: Option<Note>,
        #[serde(default)]
        pub unset: Vec<SshSetting>,
    }

    #[derive(Copy, PartialEq, Eq)]
    #[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
    #[serde(rename_all = "snake_case")]
    pub enum SshSetting {
        Account,
        Jump,
        JumpAccount,
        Attach,
    }

    pub struct ChangeRoute {
        pub ssh_address: Option<Address>,
        /// A jump host for this node, which overrides the cluster's.
        pub jump: Option<Name>,
        /// True to reach the node with no jump host, or false to use the cluster's.
        pub direct: Option<bool>,
    }

    pub struct AcceptHostKeys {
        /// Every new host key that the node has reported, so that none is accepted unseen.
        pub fingerprints: Vec<Fingerprint>,
    }

    /// Ends the caller's short grants for these throwaway keys. Open connections stay open.
    pub struct Release {
        pub fingerprints: Vec<Fingerprint>,
    }
}

queries! {
    pub struct HostFilter {
        pub cluster: Option<Name>,
        pub nodes: Option<Selector>,
        /// Only the nodes that ssh may know as this: an id, `NAME` or `NAME.CLUSTER`, in any case.
        /// With a node come those whose names differ from its only in case.
        pub host: Option<String>,
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }
}

replies! {
    #[derive(Copy, Default, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Purpose {
        #[default]
        Login,
        Task,
        Tunnel,
        Probe,
        /// Passing through a jump host. The service adds such grants; they cannot be requested.
        Jump,
    }

    pub struct ShortGrant {
        pub id: Name,
        pub cluster: Name,
        pub node: Name,
        pub account: Account,
        pub fingerprint: Fingerprint,
        /// Whether the key is a throwaway one, generated for this request.
        pub fresh: bool,
        pub purpose: Purpose,
        #[serde(flatten)]
        pub privileges: Privileges,
        pub options: Option<Options>,
        pub expires_at: Time,
        pub reason: Option<Note>,
        /// The on-request grant that allowed this grant. Null if the operator role allowed it.
        pub basis: Option<Name>,
        pub person: Option<PersonName>,
        pub bot: Option<Name>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub workload: Option<Workload>,
        /// The approved request that allowed this grant.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub request: Option<Name>,
        /// With `request`: when the node ends the grant's connections.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub approved_until: Option<Time>,
        pub created_at: Time,
        pub created_by: String,
    }

    /// What an SSH client needs to know to connect to a node.
    pub struct Host {
        pub id: Name,
        pub cluster: Name,
        pub name: Name,
        pub address: Address,
        pub host_keys: Vec<PublicKey>,
        /// Whether the node has reported new host keys, which an operator has yet to accept.
        pub has_held_keys: bool,
        pub jump: Option<Name>,
    }

    pub struct Hop {
        pub host: Host,
        pub account: Account,
        pub grant: Name,
        pub expires_at: Time,
        /// The approved request that allows it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub request: Option<Name>,
        /// Whether the node has reported a list with the grant. If not, it syncs at the login.
        pub confirmed: bool,
    }

    pub struct Route {
        /// The jump hosts, in order from the client to the target.
        pub jumps: Vec<Hop>,
        pub target: Hop,
    }

    pub struct Granted {
        /// One route for each node that was granted. Never empty.
        pub routes: Vec<Route>,
        pub refused: Vec<RefusedNode>,
        /// The one of `own_keys` with which to log in to every hop, if the route's grants are standing ones.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub standing_key: Option<Fingerprint>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<String>,
    }

    pub struct RefusedNode {
        pub node: Name,
        pub detail: String,
    }

    #[derive(Default, PartialEq, Eq)]
    pub struct SshSettings {
        /// The account for requests that name none.
        pub account: Option<Account>,
        /// The jump host: the node through which the cluster's other nodes are reached.
        pub jump: Option<Name>,
        /// The account on jump hosts. By default, the same account as on the target.
        pub jump_account: Option<Account>,
        /// The command that attaches to a container. `{task}` stands for the container's id.
        pub attach: Option<Note>,
    }
}

impl Ask {
    /// The account to log in to, given the cluster's usual one and the caller's login name.
    pub fn preferred_account<'a>(
        &'a self,
        usual: Option<&'a Account>,
        login: Option<&'a Account>,
    ) -> Option<&'a Account> {
        self.account.as_ref().or(usual).or(login).or(self.default_account.as_ref())
    }
}

impl Route {
    pub fn hops(&self) -> impl Iterator<Item = &Hop> {
        self.jumps.iter().chain([&self.target])
    }
}

/// `HOST:PORT`, with nothing in it that ssh or sshd would read as an option or a pattern.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    pub fn of_name(name: &Name) -> Self {
        Self { host: name.to_string(), port: 22 }
    }

    /// The host, without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

impl utoipa::PartialSchema for Address {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        String::schema()
    }
}

impl utoipa::ToSchema for Address {}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let numeric = text.parse::<SocketAddr>().ok().filter(|_| !text.contains('%'));
        let named = || {
            let (host, port) = text.split_once(':')?;
            Some(Self { host: host.parse::<Name>().ok()?.to_string(), port: port.parse().ok()? })
        };
        numeric
            .map(|address| Self { host: address.ip().to_string(), port: address.port() })
            .or_else(named)
            .filter(|address| address.port > 0)
            .ok_or_else(|| Invalid("must be HOST:PORT, such as `web-1.example.com:22`".into()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl TryFrom<String> for Address {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}
