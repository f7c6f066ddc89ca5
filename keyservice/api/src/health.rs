//! The health of a cluster and its nodes.

use std::str::FromStr;

use keylist::{Invalid, Name};

replies! {
    pub struct ClusterHealth {
        pub cluster: Name,
        pub nodes: NodeCounts,
        /// This and `team_grants` leave out those that have expired.
        pub key_grants: u64,
        /// How many grants the cluster has to people, groups and bots.
        pub team_grants: u64,
        /// What needs an operator's attention, most serious first.
        pub concerns: Vec<Concern>,
    }

    #[derive(Default)]
    pub struct NodeCounts {
        pub current: u64,
        pub lagging: u64,
        pub silent: u64,
        pub expired: u64,
    }

    /// A problem in a cluster that needs an operator's attention.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Concern {
        RolledBack,
        /// Revocations whose receipts are open.
        Unconfirmed { oldest: Name, count: u64 },
        /// Nodes whose sshd does not ask the helper.
        NotWired { nodes: u64 },
        /// Nodes whose sshd does not read the KRL.
        KrlUnread { nodes: u64 },
        /// Nodes that would leave a revoked key's connections open.
        CannotEndConnections { nodes: u64 },
        /// Nodes on which a key gets in through a key file.
        StrayKeys { nodes: u64 },
        /// Nodes on which a personal account is missing, clashes or is otherwise not as granted.
        AccountProblems { nodes: u64 },
        ExpiredNodes { count: u64 },
        /// Nodes on which no break-glass key works. A cluster with no nodes and no such key has 0.
        NoBreakGlass { nodes: u64 },
        KeysEnding { count: u64 },
        GrantsEnding { count: u64 },
        KeysUnused { count: u64 },
    }
}

impl ClusterHealth {
    pub fn by_state(&self) -> impl Iterator<Item = (NodeState, u64)> {
        NodeState::ALL.into_iter().zip(self.counts())
    }

    /// The counts of nodes, in the order of [`NodeState::ALL`].
    pub fn counts(&self) -> [u64; 4] {
        let NodeCounts { current, lagging, silent, expired } = self.nodes;
        [current, lagging, silent, expired]
    }

    pub fn node_count(&self) -> u64 {
        self.counts().iter().sum()
    }
}

/// A node's state, as defined in `docs/concepts.md`. If several apply, the last variant wins.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Current,
    Lagging,
    Silent,
    Expired,
}

impl NodeState {
    pub const ALL: [Self; 4] = [Self::Current, Self::Lagging, Self::Silent, Self::Expired];

    pub fn word(self) -> &'static str {
        ["current", "lagging", "silent", "expired"][self as usize]
    }
}

impl FromStr for NodeState {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = Self::ALL.into_iter().find(|state| state.word() == text);
        found.ok_or_else(|| Invalid("must be current, lagging, silent or expired".into()))
    }
}
