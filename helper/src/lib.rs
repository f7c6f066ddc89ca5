//! All of keyvouch that runs on a node. A login runs through [`lookup`].

pub mod accounts;
pub mod agent;
pub mod bootstrap;
pub mod cache;
pub mod clock;
pub mod commands;
pub mod config;
pub mod doctor;
pub mod drift;
pub mod install;
pub mod log;
pub mod logins;
pub mod lookup;
pub mod names;
pub mod node;
pub mod output;
pub mod program;
pub mod random;
pub mod refresh;
pub mod scan;
pub mod service;
pub mod site;
pub mod sshd;
pub mod state;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
