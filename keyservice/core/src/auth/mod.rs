//! Who is asking, and what they hold.

pub mod action;
pub mod actor;
pub mod powers;
