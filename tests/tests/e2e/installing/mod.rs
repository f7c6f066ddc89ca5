//! Wiring a node: scan, install, uninstall and doctor.

mod distributions;
mod doctor;
mod exclusive;
mod failures;
mod forges;
mod getting_started;
mod install;
pub mod machine;
mod migrating;
mod policies;
mod scan;
mod versions;
