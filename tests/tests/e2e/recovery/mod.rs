//! Backups, and recovery after the database has lost history.

mod backup;
mod failover;
mod incidents;
mod replay;
mod rollback;
mod runbooks;
