//! Access for minutes: `keyvouch ssh`, host keys, jumps, tasks, tunnels and probes.

mod asking;
mod config;
pub mod connections;
pub mod fleet;
mod host_keys;
mod jumps;
mod login;
mod probes;
mod tasks;
mod tunnels;
