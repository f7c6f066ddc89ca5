//! The stream of events, and its delivery to webhooks.
//!
//! The stream is the audit trail, merged with observations: what the service learns that is no change,
//! such as a login. Each is stored by the write that it tells of, and a reader is only a position. So
//! a reader that is slow or dead costs no write anything, and takes no memory.

mod delivery;
pub(crate) mod observations;
mod receipts;
mod slack;
mod stream;
pub mod webhooks;
pub mod webhooks_sql;
