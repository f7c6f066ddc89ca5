//! Single sign-on through an OpenID Connect provider, and noticing that it has dropped someone.

mod admission;
mod checks;
mod checks_sql;
mod claims;
mod groups;
pub mod holding;
mod id_token;
pub mod links;
pub(crate) mod provider;
pub mod requests;
mod requests_sql;
pub mod settings;
pub mod sql;
pub mod visits;
