//! Fixtures that the tests of several features share.

pub mod credentials;
pub mod dice;
pub mod issuer;
pub mod keyring;
pub mod member;
pub mod operations;
pub mod scene;
pub mod team;
pub mod tools;
