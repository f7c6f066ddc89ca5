//! The audit trail.

mod archive;
mod trail;
