//! Messages between node and service. Both ignore unknown fields, so either can be upgraded first.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::head::{Generation, Head, SignedHead};
use crate::key::{Fingerprint, PublicKey};
use crate::names::Name;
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
    /// Sent with the join token's secret as the bearer.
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
        /// The formats that the node reads.
        pub formats: Vec<u32>,
        pub nonce: Digest,
        /// The latest root version that the node knows.
        pub root_version: u64,
        /// The newest head that the node has seen.
        #[serde(default)]
        pub last_head: Option<SignedHead>,
        /// The top page of the list that the node holds whole.
        #[serde(default)]
        pub have: Option<Digest>,
        #[serde(default)]
        pub report: Report,
    }

    pub struct SyncReply {
        #[serde(flatten)]
        pub head: SignedHead,
        /// The root's statements after the node's `root_version`.
        #[serde(default)]
        pub chain: Vec<Statement>,
        /// Some of the pages that the node lacks, to save it round trips.
        #[serde(default)]
        pub pages: Vec<PageBytes>,
    }

    pub struct PagesRequest {
        pub digests: Vec<Digest>,
    }

    /// As many of the pages as exist and fit.
    pub struct PagesReply {
        pub pages: Vec<PageBytes>,
    }

    pub struct ChainReply {
        pub chain: Vec<Statement>,
    }

    /// Reports, then waits until the cluster is elsewhere than at `report.installed`.
    pub struct WaitRequest {
        pub report: Report,
        pub timeout_ms: u64,
    }

    /// Unsigned: only a hint to sync.
    pub struct WaitReply {
        pub changed: bool,
    }

    /// A place in a cluster's history.
    #[derive(Copy, Hash)]
    pub struct Position {
        pub generation: Generation,
        pub change: Digest,
    }

    /// What a node says of itself.
    #[derive(Default)]
    #[serde(default)]
    pub struct Report {
        pub helper_version: Option<String>,
        /// The list that is durable on the node.
        pub installed: Option<Position>,
        /// Whether that list's KRL is durable too.
        pub krl_current: bool,
        /// Whether sshd names the KRL as `RevokedKeys`, where the node can tell.
        pub krl_read_by_sshd: Option<bool>,
        /// Why the last refresh failed, if it did.
        pub error: Option<String>,
    }

    pub struct HostKeysRequest {
        pub host_keys: Vec<PublicKey>,
        /// An SSHSIG of [`Self::message`] by a host key that the service trusts so far.
        #[serde(default)]
        pub signature: Option<String>,
    }

    pub struct HostKeysReply {
        /// False if the keys are waiting for an operator's approval.
        pub accepted: bool,
    }

    pub struct LoginsRequest {
        pub events: Vec<LoginEvent>,
        /// How many events the node has ever dropped from a full spool.
        #[serde(default)]
        pub dropped: u64,
        /// How long the node has been up. Logins from before that have ended.
        #[serde(default)]
        pub uptime_ms: Option<u64>,
    }

    /// The start or the end of a login. An end repeats its start, so either may be lost.
    pub struct LoginEvent {
        /// Unique on its node, so that an event sent twice counts once.
        pub id: Name,
        pub account: String,
        pub fingerprint: Fingerprint,
        /// The CA, if the key came in a certificate.
        pub authority: Option<Fingerprint>,
        /// The grant that admitted it; none for a key that sshd found elsewhere.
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
        #[serde(other)]
        Ungranted,
    }
}

impl HostKeysRequest {
    pub const NAMESPACE: &str = "keyvouch-host-keys";

    /// The text to sign: the node's id and each key, one per line.
    pub fn message(&self, node_id: &str) -> String {
        self.host_keys.iter().fold(format!("{node_id}\n"), |text, key| format!("{text}{key}\n"))
    }
}

impl From<&Head> for Position {
    fn from(head: &Head) -> Self {
        Self { generation: head.generation, change: head.change }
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
