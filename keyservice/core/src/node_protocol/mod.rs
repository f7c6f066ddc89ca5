//! The parts of the node protocol that sign or write. The rest is answered by [`crate::fleet`].

mod credentials;
mod heads;
mod replicas;
mod rollback;
mod sql;
