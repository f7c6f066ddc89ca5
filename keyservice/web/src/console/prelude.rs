//! The imports that nearly every console page and form needs.

pub use askama::Template;
pub use keyvouch_api::access::{Access, AccessFilter};
pub use keyvouch_api::{Listing, PartialListing};
pub use keyvouch_core::auth::Action;
pub use keyvouch_core::db::ROWS;
pub use keyvouch_core::error::{Code, Error, Result};

pub use super::done::Done;
pub use super::facts::Facts;
pub use super::field::{Field, Fields};
pub use super::request::{ConsoleRequest, PageResult, redirect, with_status};
pub(super) use super::{paths, show};
