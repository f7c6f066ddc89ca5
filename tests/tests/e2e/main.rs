//! The end-to-end tests, in one binary so that they link once.

mod basics;
mod faults;
mod installing;
mod moving;
mod operations;
mod recovery;
mod revocation;
mod ssh;
mod teams;
