//! API tokens and bots.

mod bots;
mod makers;
