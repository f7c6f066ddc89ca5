//! The REST API's requests and replies, shared by the service and the CLI.

/// Declares request bodies. They refuse unknown fields, so a misspelt `ttl` cannot grant forever.
macro_rules! requests {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[serde(deny_unknown_fields)]
        $item
    )*};
}

/// Declares query-string types.
macro_rules! queries {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize, utoipa::IntoParams)]
        #[serde(deny_unknown_fields)]
        #[into_params(parameter_in = Query)]
        $item
    )*};
}

/// Declares response bodies. Absent values are serialized as null.
macro_rules! replies {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        $item
    )*};
}

pub mod access;
pub mod approvals;
pub mod audit;
pub mod bootstrap;
pub mod bots;
pub mod clusters;
pub mod config;
pub mod console;
pub mod csv;
pub mod drift;
pub mod effects;
pub mod events;
pub mod grants;
pub mod health;
pub mod import;
pub mod join_tokens;
pub mod keys;
pub mod labels;
pub mod limits;
mod listing;
pub mod logins;
pub mod made;
pub mod near_miss;
pub mod nodes;
pub mod past;
pub mod people;
mod problem;
pub mod review;
pub mod revocations;
pub mod roles;
pub mod search;
pub mod shell;
pub mod sign_ins;
pub mod ssh;
pub mod sso;
pub mod workloads;

pub use listing::{Cursor, Listing, PartialListing};
pub use problem::{Code, ItemProblem, Problem};

/// The prefix of the name of the service's own TLS certificate authority.
pub const AUTHORITY_NAME: &str = "keyvouch authority";

/// A response header, which may be repeated: something that the caller should know of a change.
pub const WARNING_HEADER: &str = "keyvouch-warning";

queries! {
    pub struct Paging {
        /// Items in the page: 500 by default, 1000 at most.
        pub limit: Option<u32>,
        /// The `next` cursor of the previous page.
        pub after: Option<Cursor>,
    }

    pub struct Force {
        pub force: Option<bool>,
    }
}

replies! {
    pub struct Health {
        pub status: String,
        pub version: String,
        /// What is wrong though the replica is ready, such as a full disk.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<String>,
    }
}
