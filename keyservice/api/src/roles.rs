//! Roles, and who holds them.

use keylist::{Name, PersonName, Span, Time};

use crate::made::Made;
use crate::workloads::Workload;

requests! {
    /// Gives a role to one holder. Name that holder in `person`, `group` or `bot`.
    pub struct AddRole {
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub bot: Option<Name>,
        pub role: Role,
        /// The cluster in which the role applies. By default, all clusters.
        pub cluster: Option<Name>,
        /// How long they hold the role, whether or not they do already. With none of `ttl`,
        /// `expires_at` and `never_expires`, a present role's expiry stays.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub ttl: Option<Span>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub expires_at: Option<Time>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub never_expires: Option<bool>,
        /// Returns what would happen, but stores nothing.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub dry_run: Option<bool>,
    }

    /// A new API token. Give `role` for a token of your own, or `bot` for a bot's token.
    pub struct CreateToken {
        pub name: Name,
        /// The token's highest role. It never exceeds its creator's role, and stops with them.
        pub role: Option<Role>,
        /// Gives the token this bot's roles and grants, so it outlives its creator. Admins only.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub bot: Option<Name>,
        /// The cluster to which the token is limited. By default, all clusters.
        pub cluster: Option<Name>,
        /// How long the token lasts; by default, forever. A token created with another token of the
        /// same owner expires no later than that token.
        pub ttl: Option<Span>,
    }

    pub struct RotateToken {
        /// Keeps the tokens, join tokens, invitations and short grants made with the old secret.
        pub keep_made: Option<bool>,
    }
}

replies! {
    /// A permission in the service. Admin includes operator, and operator includes viewer.
    #[derive(Copy, PartialEq, Eq, PartialOrd, Ord)]
    #[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
    #[serde(rename_all = "snake_case")]
    pub enum Role {
        /// Manages its own people and groups through SCIM, and can do nothing else
        Provisioner,
        /// Reads a cluster
        Viewer,
        /// Also changes who gets into it
        Operator,
        /// Does anything
        Admin,
    }

    #[derive(PartialEq, Eq)]
    pub struct HeldRole {
        pub role: Role,
        /// The cluster in which the role applies. Null for all clusters.
        pub cluster: Option<Name>,
        /// When the role ends, or the membership that gives it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub expires_at: Option<Time>,
    }

    pub struct RoleBinding {
        pub id: Name,
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        pub bot: Option<Name>,
        pub role: Role,
        /// The cluster in which the role applies. Null for all clusters.
        pub cluster: Option<Name>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub expires_at: Option<Time>,
        /// The source whose files manage it, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub owner: Option<Name>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct Token {
        pub id: Name,
        pub name: Name,
        /// The highest role that the token can have. Null if it has all of a bot's roles.
        pub role: Option<Role>,
        /// The cluster to which the token is limited. Null for all clusters.
        pub cluster: Option<Name>,
        pub bot: Option<Name>,
        pub person: Option<PersonName>,
        /// The job that got this token by signing in with its platform's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub workload: Option<Workload>,
        /// The roles that the token has now: its owner's roles, limited by `role` and `cluster`.
        #[serde(default)]
        pub holds: Vec<HeldRole>,
        /// Why the token does not work, if its creator was removed, revoked or suspended.
        pub stopped: Option<String>,
        pub expires_at: Option<Time>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct NewToken {
        #[serde(flatten)]
        pub details: Token,
        /// The token's secret. It is returned only once.
        pub token: String,
    }

    pub struct TokenAndMade {
        #[serde(flatten)]
        pub details: Token,
        /// The tokens, join tokens and invitations that this token created, which end with it.
        pub made: Vec<Made>,
    }

    pub struct RotatedToken {
        #[serde(flatten)]
        pub new: NewToken,
        /// The credentials that were created with the old secret, and that the rotation ended.
        pub ended: Vec<Made>,
    }
}

impl Role {
    /// Whether a holder of this role may do, or give to a token, all that `other` allows.
    pub fn includes(self, other: Self) -> bool {
        match other {
            Self::Provisioner => matches!(self, Self::Provisioner | Self::Admin),
            _ => self >= other,
        }
    }
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Provisioner => "provisioner",
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        })
    }
}
