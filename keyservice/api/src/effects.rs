//! The ways in that a change begins and ends.

use keylist::{Selector, Time};

use crate::access::Access;

replies! {
    #[derive(Default)]
    pub struct Effects {
        /// Those that lead to root come first.
        pub gains: Vec<AccessChange>,
        pub losses: Vec<AccessChange>,
        pub left_out: Option<String>,
    }

    /// A way in that begins or ends. Its `nodes_matched` counts only the nodes on which it does.
    pub struct AccessChange {
        #[serde(flatten)]
        pub way: Access,
        pub extent: Extent,
        /// It does not concern these nodes, where another way in gives as much.
        pub except_nodes: Vec<Selector>,
        /// For the extent `time`: from when it makes a difference.
        pub from: Option<Time>,
    }

    /// How much of a difference a way in makes, given the others that its holder has.
    #[derive(Copy, PartialEq, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "snake_case")]
    pub enum Extent {
        /// Without it, the account is closed to them.
        Whole,
        /// Without it they get in on narrower terms, such as with options or with no sudo.
        Terms,
        /// Without it they get in on the same terms, but not for as long.
        Time,
    }
}

/// What has been changed.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct Changed<T> {
    #[serde(flatten)]
    pub item: T,
    /// Only for a dry run, a rename, and a change of an expiry or of a grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effects: Option<Effects>,
}

impl AccessChange {
    pub fn leads_to_root(&self) -> bool {
        self.way.to_root || self.way.account.as_deref().is_none_or(|account| account == "root")
    }

    /// Its nodes in words, such as `all except role=db`.
    pub fn place(&self) -> String {
        let nodes = self.way.selector().map_or("all".into(), |nodes| nodes.to_string());
        let except = Vec::from_iter(self.except_nodes.iter().map(Selector::as_str)).join(" and ");
        if except.is_empty() { nodes } else { format!("{nodes} except {except}") }
    }

    /// Says how the difference is less than the whole way in, if it is.
    pub fn qualification(&self) -> Option<String> {
        match self.extent {
            Extent::Whole => None,
            Extent::Terms => Some("the account is open either way, but on other terms".into()),
            Extent::Time => self.from.map(|at| format!("only from {at} on")),
        }
    }
}
