//! Roles, and who holds them.

use keylist::{Name, PersonName, Span, Time};

requests! {
    /// Give `person` or `group`.
    pub struct AddRole {
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        pub role: Role,
        /// By default, all clusters.
        pub cluster: Option<Name>,
    }

    pub struct CreateToken {
        pub name: Name,
        pub role: Role,
        /// By default, all clusters.
        pub cluster: Option<Name>,
        /// By default it does not expire. It never outlasts a token that made it.
        pub ttl: Option<Span>,
    }
}

replies! {
    /// Each includes the ones before it.
    #[derive(Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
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
        pub role: Role,
        /// Null for all clusters.
        pub cluster: Option<Name>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct Token {
        pub id: Name,
        pub name: Name,
        pub role: Role,
        /// Null for all clusters.
        pub cluster: Option<Name>,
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
