//! People and groups, and the access that they have.

mod access;
mod grants;
mod names;
mod walk;
