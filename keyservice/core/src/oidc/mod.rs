//! What single sign-on and workloads' issuers share: finding an issuer's keys, and checking a signature.

pub mod discovery;
pub mod jwt;
