//! Programs and machines that prove who they are with their platform's token. An admin adds the
//! issuer. A trust then lets its tokens sign in as a bot, and a join rule lets them enrol a node.

pub(crate) mod attest;
mod claims;
pub mod issuers;
pub mod join_rules;
pub(crate) mod keys;
mod sql;
pub mod trusts;
