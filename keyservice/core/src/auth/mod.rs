//! Authentication and authorization.

pub mod action;
pub mod actor;
pub mod powers;
