//! `keyvouch-node`: all that a node does besides answering sshd, which is [`keyvouch_lookup`]'s job.

pub mod agent;
pub mod commands;
pub mod program;
pub mod refresh;
pub mod service;
pub mod state;

mod accounts;
mod bootstrap;
mod doctor;
mod drift;
mod install;
mod jitter;
mod local_node;
mod logins;
mod nss;
mod output;
mod scan;
mod sshd;
mod users;
