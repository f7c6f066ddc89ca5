//! Enrolled nodes.

use keylist::head::NodeStatus;
use keylist::{Labels, Name, PublicKey, Selector, Time};

use crate::Cursor;

requests! {
    pub struct Relabel {
        /// The labels to set. A null value removes its label, and labels not named are kept.
        #[schema(value_type = BTreeMap<String, Option<String>>)]
        pub labels: std::collections::BTreeMap<keylist::LabelKey, Option<keylist::LabelValue>>,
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
}

replies! {
    pub struct Node {
        pub id: Name,
        pub name: Name,
        #[schema(value_type = BTreeMap<String, String>)]
        pub labels: Labels,
        pub status: NodeStatus,
        pub ephemeral: bool,
        /// The generation (version) of the list that the node has installed.
        pub generation: Option<keylist::head::Generation>,
        /// Whether the node has the cluster's latest list.
        pub current: bool,
        pub last_seen: Option<Time>,
        /// The time by which every list that the node may hold will have expired.
        pub list_expires_by: Time,
        pub helper_version: Option<String>,
        pub last_error: Option<String>,
        pub krl_read_by_sshd: Option<bool>,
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
