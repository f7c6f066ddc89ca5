//! Short grants: `keyvouch ssh`, host keys, jump hosts, tasks, tunnels and probes.

mod asking;
mod config;
pub mod connections;
pub mod fleet;
mod host_keys;
mod jumps;
mod login;
mod probes;
mod standing;
mod tasks;
mod tunnels;
