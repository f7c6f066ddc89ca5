//! The HTTP server. Each route parses a request, calls one operation and writes the response.

mod app;
mod console;
mod extract;
mod listener;
mod metrics;
mod observe;
mod openapi;
mod problem;
mod router;
mod routes;

pub use listener::serve;
pub use router::Front;
