//! Inspects this machine's sshd and its configuration.

pub mod accepted;
pub mod config;
pub mod listener;
pub mod location;
pub mod paths;
pub mod process;
pub mod settings;

mod server;

pub use server::{EffectiveConfig, Sshd};
