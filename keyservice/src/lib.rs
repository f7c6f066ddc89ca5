//! The keyvouch service and its command line. Inside the service, dependencies point one way:
//! [`http`] → [`ops`] → [`store`]. The [`cli`] is a plain client of the types in [`api`].

pub mod api;
pub mod cli;
pub mod data_dir;
pub mod host;
pub mod http;
pub mod import;
pub mod limits;
pub mod ops;
pub mod store;

mod secret;
mod shell;
