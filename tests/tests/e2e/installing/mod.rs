//! Wiring a node: scan, install, uninstall and doctor.

mod doctor;
mod exclusive;
mod failures;
mod getting_started;
mod install;
pub mod machine;
mod migrating;
mod scan;
