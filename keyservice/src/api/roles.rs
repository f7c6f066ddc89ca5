//! Roles, and who holds them.

use keylist::Name;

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
