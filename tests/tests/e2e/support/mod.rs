//! Fixtures that the tests of several features share.

pub mod credentials;
pub mod dice;
pub mod keyring;
pub mod member;
pub mod operations;
pub mod scene;
pub mod team;
