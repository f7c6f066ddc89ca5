//! Talks to the service.

mod client;
mod download;
mod heads;
mod resolver;
mod tls;

pub use client::{ErrorResponse, ServiceClient, block_on};
pub use download::Download;
pub use heads::HeadRequest;
