//! The node requests that sign or write. [`crate::fleet`] answers the other node requests.

mod credentials;
mod heads;
mod replicas;
pub(crate) mod rollback;
mod sql;
mod waits;
