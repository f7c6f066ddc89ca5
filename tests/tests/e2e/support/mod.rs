//! What the tests of several features set up.

pub mod credentials;
pub mod keyring;
pub mod member;
pub mod operations;
pub mod scene;
pub mod team;
