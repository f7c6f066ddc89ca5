//! Roles, and who holds them.

use keylist::{Name, PersonName, Span, Time};

use crate::revocations::Made;

requests! {
    /// Give `person`, `group` or `bot`.
    pub struct AddRole {
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub bot: Option<Name>,
        pub role: Role,
        /// By default, all clusters.
        pub cluster: Option<Name>,
    }

    /// Give `role` or `bot`.
    pub struct CreateToken {
        pub name: Name,
        /// The most that it holds. It never holds more than its maker does now, and ends with them.
        pub role: Option<Role>,
        /// It has this bot's roles and grants, and outlives its maker. That takes an admin.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub bot: Option<Name>,
        /// By default, all clusters.
        pub cluster: Option<Name>,
        /// By default it does not expire. It never outlasts a token that made it.
        pub ttl: Option<Span>,
    }

    pub struct RotateToken {
        /// Keeps the tokens, join tokens, invitations and short grants that the old secret made.
        pub keep_made: Option<bool>,
    }
}

replies! {
    /// Each includes the ones before it.
    #[derive(Copy, PartialEq, Eq, PartialOrd, Ord)]
    #[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
    #[serde(rename_all = "snake_case")]
    pub enum Role {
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
        /// Null for all clusters.
        pub cluster: Option<Name>,
    }

    pub struct RoleBinding {
        pub id: Name,
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        pub bot: Option<Name>,
        pub role: Role,
        /// Null for all clusters.
        pub cluster: Option<Name>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct Token {
        pub id: Name,
        pub name: Name,
        /// The most that it holds. Null for a bot's own token.
        pub role: Option<Role>,
        /// Null for all clusters.
        pub cluster: Option<Name>,
        /// The bot that it belongs to.
        pub bot: Option<Name>,
        /// The person that it belongs to.
        pub person: Option<PersonName>,
        /// What it holds now.
        #[serde(default)]
        pub holds: Vec<HeldRole>,
        /// Why it does not work, if that is because of its maker.
        pub stopped: Option<String>,
        pub expires_at: Option<Time>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct NewToken {
        #[serde(flatten)]
        pub details: Token,
        /// Shown this once.
        pub token: String,
    }

    pub struct TokenAndMade {
        #[serde(flatten)]
        pub details: Token,
        /// The tokens, join tokens and invitations that end with it.
        pub made: Vec<Made>,
    }

    pub struct RotatedToken {
        #[serde(flatten)]
        pub new: NewToken,
        /// What the old secret made, and has ended with it.
        pub ended: Vec<Made>,
    }
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        })
    }
}
