//! Read-only pages.

pub mod audit;
pub mod bots;
pub mod cluster;
pub mod explain;
pub mod grant;
pub mod key;
pub mod node;
pub mod overview;
pub mod people;
pub mod requests;
pub mod review;
pub mod revocations;
pub mod search;
pub mod sso;
pub mod team;
pub mod webhooks;

/// How many logins the page of a node, a person or a key shows.
const RECENT_LOGINS: usize = 8;
