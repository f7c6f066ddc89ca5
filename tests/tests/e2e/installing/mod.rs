//! Wiring a node: scan, install, uninstall and doctor.

mod doctor;
mod exclusive;
mod failures;
mod install;
mod machine;
mod migrating;
mod scan;
