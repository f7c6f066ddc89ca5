//! What each role may do.

mod escalations;
mod routes;
