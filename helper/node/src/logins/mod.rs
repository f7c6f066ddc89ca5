//! Real logins, as opposed to lookups: recording them, reporting them, and ending them.

pub mod ability;
pub mod enforce;
pub mod health;
pub mod hook;
pub mod process;
pub mod spool;

mod connection;
