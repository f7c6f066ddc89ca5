//! The service's own keys: those that sign lists, and its TLS authority.

mod encryption;
mod head_signer;
pub mod keyring;
pub mod sql;
pub mod tls;
