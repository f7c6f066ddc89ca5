//! Enrolled nodes.

use keylist::accounts::AccountProblem;
use keylist::head::NodeStatus;
use keylist::{Labels, Name, PublicKey, Selector, Time};

use crate::Cursor;
use crate::health::NodeState;

requests! {
    pub struct Relabel {
        /// The labels to set. A null value removes its label, and labels not named are kept.
        #[schema(value_type = BTreeMap<String, Option<String>>)]
        #[serde(deserialize_with = "crate::labels::read")]
        pub labels: std::collections::BTreeMap<keylist::LabelKey, Option<keylist::LabelValue>>,
        /// Returns what would happen, but stores nothing.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub dry_run: Option<bool>,
    }

    pub struct RenameNode {
        pub name: Name,
        /// Returns what would happen, but stores nothing.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub dry_run: Option<bool>,
    }
}

queries! {
    pub struct NodeFilter {
        pub nodes: Option<Selector>,
        /// Includes removed and replaced nodes.
        pub all: Option<bool>,
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }

    pub struct NodeRemoval {
        /// Your word that the machine and its disk are gone, so that no receipt waits for it. The
        /// node may have been removed already.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub destroyed: Option<bool>,
    }
}

replies! {
    pub struct Node {
        pub id: Name,
        pub name: Name,
        #[schema(value_type = BTreeMap<String, String>)]
        pub labels: Labels,
        pub status: NodeStatus,
        /// Null unless the node is active, and is not an ephemeral node that has expired or left.
        pub state: Option<NodeState>,
        pub ephemeral: bool,
        /// When the machine was declared destroyed, or said that it was being powered off. This is
        /// null again if the node is heard from later.
        pub gone_at: Option<Time>,
        /// The generation (version) of the list that the node has installed.
        pub generation: Option<keylist::head::Generation>,
        /// Whether the node has every change that concerns it. Its `generation` may still be older than the cluster's.
        pub current: bool,
        pub last_seen: Option<Time>,
        /// The time by which every list that the node may hold will have expired.
        pub list_expires_by: Time,
        pub helper_version: Option<String>,
        pub last_error: Option<String>,
        pub krl_read_by_sshd: Option<bool>,
        /// Whether sshd runs the PAM hook. Null if the node has not said.
        pub records_logins: Option<bool>,
        /// Whether the node can end a revoked key's connections. Null if it has not said.
        pub ends_connections: Option<bool>,
        /// Whether the node makes personal accounts and sudo rules.
        #[serde(default)]
        pub manages_accounts: bool,
        /// What keeps its accounts from being as the list says: the first 50.
        #[serde(default)]
        pub account_problems: Vec<AccountProblem>,
        /// How many login records the node has dropped because its spool was full.
        pub logins_dropped: u64,
        pub ssh_address: Option<String>,
        pub host_keys: Vec<PublicKey>,
        /// New host keys that the node has reported, which an operator has yet to accept.
        pub held_host_keys: Vec<PublicKey>,
        /// The jump host for this node, if it overrides the cluster's.
        pub jump: Option<Name>,
        /// Whether the node is reached directly, without the cluster's jump host.
        pub direct: bool,
        pub created_at: Time,
    }
}
