//! The list: a hash tree of content-addressed pages, in which grants and revocations are found by
//! fingerprint. A lookup reads one path, so its cost hardly grows with the list.
//!
//! Pages come from the caller through [`Pages`]. An operation that lacks pages fails with
//! [`Fault::Missing`]; the caller may load those pages and try again.

mod accounts;
mod edit;
mod page;
mod read;
mod record;

pub use accounts::AccountPages;
pub use edit::{Edit, Edited};
pub use page::{Fault, Pages, children, empty_page};
pub use read::{Counts, List};
pub use record::{AccountRecord, Grant, KeyRecord, PersonalAccount, Revocation, StoredGrant};
