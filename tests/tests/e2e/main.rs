//! The end-to-end tests, in one binary so that they link once.

mod basics;
mod installing;
mod moving;
mod revocation;
mod ssh;
mod teams;
