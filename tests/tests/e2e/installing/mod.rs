//! Wiring a node: scan, install, uninstall and doctor.

mod distributions;
mod doctor;
mod exclusive;
mod failures;
pub mod fleet;
mod forges;
mod getting_started;
mod install;
mod migrating;
mod policies;
mod scan;
mod versions;
