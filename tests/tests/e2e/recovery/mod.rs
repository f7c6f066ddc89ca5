//! Backups, and recovery after the database has lost history.

mod audit_log;
mod backup;
mod failover;
mod forks;
mod halts;
mod incident;
mod incidents;
mod random;
mod replay;
mod rollback;
mod runbooks;
