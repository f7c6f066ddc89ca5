//! The service's logic. Each folder is a feature, with its operations and its SQL. A request that
//! changes data is a [`change::Change`], stored together with its audit record and rebuilt lists.

#[macro_use]
extern crate keyvouch_sql;

#[macro_use]
pub mod db;

pub mod access;
pub(crate) mod accounts;
pub mod approvals;
pub mod audit;
pub mod auth;
pub mod bootstrap;
pub mod bots;
pub mod change;
mod clipping;
pub mod clock;
pub mod clusters;
pub mod config;
pub mod drift;
pub mod error;
pub mod events;
pub mod fleet;
pub mod grants;
pub mod groups;
mod halts;
pub mod health;
mod housekeeping;
pub mod join_tokens;
pub mod keys;
pub mod lists;
pub mod lock;
pub mod logins;
mod near_miss;
mod node_protocol;
pub mod nodes;
mod oidc;
mod outbound;
pub mod people;
mod prelude;
pub mod recovery;
pub mod revocations;
pub mod roles;
pub mod scim;
pub mod search;
pub mod secret;
pub mod sent_forms;
pub mod service;
pub mod setup;
pub mod sign_ins;
pub mod signing;
pub mod ssh;
pub mod sso;
mod timekeeping;
pub mod tokens;
mod upgrade;
pub mod warnings;
pub mod workloads;
pub mod write;
