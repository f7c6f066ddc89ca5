//! Messages between node and service. Both ignore unknown fields, so either can be upgraded first.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::accounts::AccountProblem;
use crate::digest::Digest;
use crate::head::{Position, SignedHead};
use crate::key::{Fingerprint, PublicKey};
use crate::names::Name;
use crate::notice::{Noticed, SignedNotice};
use crate::text::Invalid;
use crate::time::Time;
use crate::trust::Statement;

/// A client that offers this ALPN name always gets a certificate from the service's own TLS
/// authority, even if other clients get a different one. The protocol is still HTTP/1.1.
pub const PINNED_ALPN: &[u8] = b"keyvouch-pinned";

macro_rules! messages {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        $item
    )*};
}

messages! {
    /// A machine's request to enrol. The bearer token is the join token's secret, or an issuer's token.
    pub struct EnrollRequest {
        pub name: Name,
        /// The digest of the credential that the node has made and saved.
        pub credential: Digest,
        #[serde(default)]
        pub ssh_address: Option<String>,
        #[serde(default)]
        pub host_keys: Vec<String>,
    }

    pub struct EnrollReply {
        pub id: String,
        pub name: Name,
        pub cluster: Name,
    }

    pub struct CredentialRequest {
        /// The digest of the node's next credential.
        pub credential: Digest,
    }

    pub struct SyncRequest {
        /// The list format versions that the node can read.
        pub formats: Vec<u32>,
        pub nonce: Digest,
        /// The latest root version that the node knows.
        pub root_version: u64,
        /// The newest head that the node has seen.
        #[serde(default)]
        pub last_head: Option<SignedHead>,
        /// The newest notice that the node has taken since it installed its list.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub last_notice: Option<SignedNotice>,
        /// The digest of the top page of the list that the node has cached in full.
        #[serde(default)]
        pub have: Option<Digest>,
        #[serde(default)]
        pub report: Report,
    }

    pub struct SyncReply {
        #[serde(flatten)]
        pub head: SignedHead,
        /// The root statements (changes to the service's pin) after the node's `root_version`.
        #[serde(default)]
        pub chain: Vec<Statement>,
        /// Some of the pages that the node lacks, to save it round trips.
        #[serde(default)]
        pub pages: Vec<PageBytes>,
    }

    pub struct PagesRequest {
        pub digests: Vec<Digest>,
    }

    /// The requested pages, except any that the service lacks or that do not fit in one reply.
    pub struct PagesReply {
        pub pages: Vec<PageBytes>,
    }

    pub struct ChainReply {
        pub chain: Vec<Statement>,
    }

    /// A long poll. The service records the report, and replies once a change concerns the node or
    /// the timeout passes.
    pub struct WaitRequest {
        pub report: Report,
        /// The list to compare with instead of `report.installed`, if the node could not install it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub seen: Option<Position>,
        pub timeout_ms: u64,
        /// Whether the node takes notices. If not, it must sync to learn of a ban.
        #[serde(default)]
        pub notices: bool,
        /// Whether the node's last sync was refused for a halt, so that only a notice should end the wait.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub cannot_sync: bool,
    }

    pub struct WaitReply {
        /// Whether the node should sync now. This is unsigned, so it is only a hint.
        pub changed: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub notice: Option<SignedNotice>,
    }

    /// A node's report of its own state, from which the service confirms revocations.
    #[derive(Default)]
    #[serde(default)]
    pub struct Report {
        pub helper_version: Option<String>,
        /// The version of the list that the node has flushed to disk.
        pub installed: Option<Position>,
        /// The newest notice whose keys the node has added to that list, and flushed to disk.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub noticed: Option<Noticed>,
        /// Whether the KRL on disk matches those. A known clone always sends false.
        pub krl_current: bool,
        /// Whether sshd names the node's KRL as `RevokedKeys`. Null if the node cannot tell.
        pub krl_read_by_sshd: Option<bool>,
        /// Whether sshd runs the PAM hook. Null if the node cannot tell.
        pub records_logins: Option<bool>,
        /// Whether the enforcer can end a revoked key's connections. Null if the node cannot tell.
        pub ends_connections: Option<bool>,
        /// Absent unless the node manages personal accounts.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub accounts: Option<AccountsReport>,
        /// What is wrong on the node, such as why the last refresh failed.
        pub error: Option<String>,
    }

    pub struct HostKeysRequest {
        pub host_keys: Vec<PublicKey>,
        /// An SSHSIG of the node's id and the new keys, one per line, by a host key that the
        /// service already trusts for this node.
        #[serde(default)]
        pub signature: Option<String>,
    }

    pub struct HostKeysReply {
        /// False if the keys are waiting for an operator's approval.
        pub accepted: bool,
    }

    pub struct LoginsRequest {
        pub events: Vec<LoginEvent>,
        /// How many events the node has ever lost, for example because its upload queue was full.
        #[serde(default)]
        pub dropped: u64,
        /// How long the node has been up. The service treats logins from before the boot as ended.
        #[serde(default)]
        pub uptime_ms: Option<u64>,
    }

    /// The start or the end of a login. An end event repeats the fields of the start event, so the
    /// login is recorded even if one of the two is lost.
    pub struct LoginEvent {
        /// Unique on its node, so that an event sent twice counts once.
        pub id: Name,
        pub account: String,
        pub fingerprint: Fingerprint,
        /// The CA, if the key came in a certificate.
        pub authority: Option<Fingerprint>,
        /// The grant that admitted the key. Null if none is known, as for a key from a key file.
        pub grant: Option<Name>,
        pub source: Option<String>,
        pub started_at: Time,
        pub ended_at: Option<Time>,
        /// Why keyvouch ended the connection, if it did.
        pub cut: Option<Cut>,
    }

    #[derive(Copy)]
    #[serde(rename_all = "snake_case")]
    pub enum Cut {
        Revoked,
        /// The approved time is over, or the approval was withdrawn.
        ApprovalEnded,
        #[serde(other)]
        Ungranted,
    }
}

impl PagesReply {
    /// Takes pages until the reply is full.
    pub fn fitting(pages: impl Iterator<Item = Vec<u8>>) -> Self {
        let mut size = 0;
        let pages = pages.take_while(|page| {
            let fits = size < crate::limits::PAGE_BYTES_PER_REPLY;
            size += page.len();
            fits
        });
        Self { pages: pages.map(PageBytes).collect() }
    }
}

impl HostKeysRequest {
    pub const NAMESPACE: &str = "keyvouch-host-keys";

    /// The text to sign: the node's id and each key, one per line.
    pub fn message(&self, node_id: &str) -> String {
        self.host_keys.iter().fold(format!("{node_id}\n"), |text, key| format!("{text}{key}\n"))
    }
}

/// A page, written in base64.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PageBytes(pub Vec<u8>);

impl FromStr for PageBytes {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        STANDARD.decode(text).map(Self).map_err(|_| invalid!("must be base64"))
    }
}

impl fmt::Display for PageBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&STANDARD.encode(&self.0))
    }
}

json_string!(PageBytes, "AQ==");

/// The part of a node's report that only a node which manages accounts sends.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct AccountsReport {
    /// The newest list that the sudo rules follow, and by which all stopped accounts are stopped.
    pub applied: Option<Position>,
    pub problems: Vec<AccountProblem>,
}
