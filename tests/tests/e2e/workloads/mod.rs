//! Jobs and machines that prove who they are with their platform's token.

mod github;
mod join_rules;
mod trusts;
