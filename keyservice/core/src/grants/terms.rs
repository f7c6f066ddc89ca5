//! What can change about a grant of either kind, while it stays the same grant.

use keylist::{Note, Options, Selector, Time};
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::keys::KeyGrant;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantTerms {
    pub nodes: Option<Selector>,
    pub options: Option<Options>,
    pub expires_at: Option<Time>,
    pub reason: Option<Note>,
}

impl GrantTerms {
    pub fn of_key(grant: &KeyGrant) -> Self {
        let KeyGrant { nodes, options, expires_at, reason, .. } = grant.clone();
        Self { nodes, options, expires_at, reason }
    }

    pub fn of_team(grant: &TeamGrant) -> Self {
        let TeamGrant { nodes, options, expires_at, reason, .. } = grant.clone();
        Self { nodes, options, expires_at, reason }
    }

    pub fn on_key(self, grant: KeyGrant) -> KeyGrant {
        let Self { nodes, options, expires_at, reason } = self;
        KeyGrant { nodes, options, expires_at, reason, ..grant }
    }

    pub fn on_team(self, grant: TeamGrant) -> TeamGrant {
        let Self { nodes, options, expires_at, reason } = self;
        TeamGrant { nodes, options, expires_at, reason, ..grant }
    }

    pub fn is_authority(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.has("cert-authority"))
    }

    /// Whether the two allow the same while both last.
    pub fn allow_the_same(&self, other: &Self) -> bool {
        (&self.nodes, &self.options) == (&other.nodes, &other.options)
    }
}
