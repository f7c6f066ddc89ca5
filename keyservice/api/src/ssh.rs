//! Short grants, and how to reach nodes with them.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use keylist::{
    Account, Fingerprint, Invalid, Name, Note, Options, PersonName, PublicKey, Selector, Span, Time,
};
use serde::{Deserialize, Serialize};

use crate::Cursor;

/// The SSHSIG namespace in which a fresh key signs its own `TYPE BASE64`.
pub const FRESH_KEY: &str = "keyvouch-fresh-key";
/// Nodes in one request for short grants.
pub const NODES_PER_ASK: usize = 32;

requests! {
    /// Give `fresh_key` or `public_key`; with neither, the grant is for the key that signed in.
    /// Asking again with the same key renews.
    #[derive(Default)]
    pub struct Ask {
        /// Needed unless the first node's name is unique.
        pub cluster: Option<Name>,
        pub nodes: Vec<Name>,
        pub account: Option<Account>,
        /// Used if neither `account`, the cluster nor a grant names one.
        pub default_account: Option<Account>,
        #[serde(default)]
        pub purpose: Purpose,
        /// For the purpose `task`.
        pub task: Option<Name>,
        /// For the purpose `tunnel`.
        pub to: Option<Address>,
        /// Five minutes by default.
        pub ttl: Option<Span>,
        pub reason: Option<Note>,
        pub fresh_key: Option<FreshKey>,
        /// A key that you keep. Only an operator may give one that is not registered on them.
        pub public_key: Option<PublicKey>,
        /// Needed for a node behind a jump.
        pub jump_key: Option<FreshKey>,
    }

    /// A key that was made for this request.
    pub struct FreshKey {
        pub public_key: PublicKey,
        /// Its SSHSIG of `public_key` in the namespace `keyvouch-fresh-key`.
        pub signature: String,
    }

    /// Settings that are not named stay.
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
        /// The node's own jump, instead of the cluster's.
        pub jump: Option<Name>,
        /// True for no jump at all, and false for the cluster's.
        pub direct: Option<bool>,
    }

    pub struct AcceptHostKeys {
        /// Of every held key that is new, so that a report made meanwhile is not accepted unseen.
        pub fingerprints: Vec<Fingerprint>,
    }

    /// Ends your short grants of these fresh keys. Open connections stay.
    pub struct Release {
        pub fingerprints: Vec<Fingerprint>,
    }
}

queries! {
    pub struct HostFilter {
        pub cluster: Option<Name>,
        pub nodes: Option<Selector>,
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
        /// Never asked for: it comes with the grant for a node behind a jump.
        Jump,
    }

    pub struct ShortGrant {
        pub id: Name,
        pub cluster: Name,
        pub node: Name,
        pub account: Account,
        pub fingerprint: Fingerprint,
        /// Whether the key was made for it.
        pub fresh: bool,
        pub purpose: Purpose,
        pub options: Option<Options>,
        pub expires_at: Time,
        pub reason: Option<Note>,
        /// The on-request grant behind it. Null for an operator's.
        pub basis: Option<Name>,
        pub person: Option<PersonName>,
        pub bot: Option<Name>,
        pub created_at: Time,
        pub created_by: String,
    }

    /// A node as ssh needs to know it.
    pub struct Host {
        pub id: Name,
        pub cluster: Name,
        pub name: Name,
        pub address: Address,
        pub host_keys: Vec<PublicKey>,
        /// Whether it has reported other host keys, which wait for an operator.
        pub has_held_keys: bool,
        pub jump: Option<Name>,
    }

    pub struct Hop {
        pub host: Host,
        pub account: Account,
        pub grant: Name,
        pub expires_at: Time,
        /// Whether the node has reported a list with the grant. If not, it fetches one at the login.
        pub confirmed: bool,
    }

    pub struct Route {
        /// In the order in which they are passed.
        pub jumps: Vec<Hop>,
        pub target: Hop,
    }

    pub struct Granted {
        /// At least one.
        pub routes: Vec<Route>,
        pub refused: Vec<RefusedNode>,
    }

    pub struct RefusedNode {
        pub node: Name,
        pub detail: String,
    }

    #[derive(Default, PartialEq, Eq)]
    pub struct SshSettings {
        /// The account for requests that name none.
        pub account: Option<Account>,
        /// The node through which the others are reached.
        pub jump: Option<Name>,
        /// By default, the same as on the target.
        pub jump_account: Option<Account>,
        /// The command that enters a task, with `{task}` for its id.
        pub attach: Option<Note>,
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
