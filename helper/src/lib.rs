//! All of keyvouch that runs on a node. The code that answers sshd for a login is in `lookup`.

pub mod agent;
pub mod cache;
pub mod clock;
pub mod commands;
pub mod config;
pub mod node;
pub mod program;
pub mod refresh;
pub mod service;
pub mod state;

mod accounts;
mod bootstrap;
mod doctor;
mod drift;
mod install;
mod local_node;
mod log;
mod logins;
mod lookup;
mod nss;
mod output;
mod random;
mod scan;
mod sshd;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
