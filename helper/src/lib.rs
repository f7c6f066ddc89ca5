//! All of keyvouch that runs on a node. A login runs through [`lookup`].

pub mod agent;
pub mod cache;
pub mod clock;
pub mod commands;
pub mod config;
pub mod drift;
pub mod log;
pub mod logins;
pub mod lookup;
pub mod node;
pub mod refresh;
pub mod service;
pub mod sshd;
pub mod state;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
