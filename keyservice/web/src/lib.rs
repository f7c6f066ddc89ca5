//! The HTTP server. Each route parses a request, calls one operation and writes the response.

mod app;
pub mod console;
mod extract;
mod listener;
mod metrics;
mod openapi;
mod problem;
mod request_log;
mod router;
mod routes;
mod scim;

pub use listener::runtimes::run_to_completion;
pub use listener::serve;
pub use router::ServerSettings;
