//! Talks to the service.

mod client;
mod download;
mod heads;
mod resolver;
mod tls;

pub use client::{Refused, Service, block_on};
pub use download::Download;
pub use heads::Holding;
