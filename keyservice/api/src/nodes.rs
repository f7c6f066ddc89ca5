//! Enrolled nodes.

use keylist::head::NodeStatus;
use keylist::{Labels, Name, PublicKey, Selector, Time};

use crate::Cursor;

requests! {
    pub struct Relabel {
        /// The labels to set; a null value removes one. Others stay.
        #[schema(value_type = BTreeMap<String, Option<String>>)]
        pub labels: std::collections::BTreeMap<keylist::LabelKey, Option<keylist::LabelValue>>,
    }
}

queries! {
    pub struct NodeFilter {
        pub nodes: Option<Selector>,
        /// Also removed and replaced nodes.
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
        /// The list that it has installed.
        pub generation: Option<keylist::head::Generation>,
        /// Whether that is the cluster's latest.
        pub current: bool,
        pub last_seen: Option<Time>,
        /// The latest expiry of any list that it may hold.
        pub list_expires_by: Time,
        pub helper_version: Option<String>,
        pub last_error: Option<String>,
        pub krl_read_by_sshd: Option<bool>,
        /// Login records that it dropped from a full spool.
        pub logins_dropped: u64,
        pub ssh_address: Option<String>,
        pub host_keys: Vec<PublicKey>,
        /// Host keys that it has reported since, which wait for an operator.
        pub held_host_keys: Vec<PublicKey>,
        /// Its own jump, instead of the cluster's.
        pub jump: Option<Name>,
        /// Whether it is reached without the cluster's jump.
        pub direct: bool,
        pub created_at: Time,
    }
}
