//! Who is asking, and what they hold.

pub mod actor;
pub mod powers;
