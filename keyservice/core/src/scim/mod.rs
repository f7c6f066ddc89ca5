//! SCIM 2.0 (RFC 7643 and 7644): the identity provider makes, changes and deactivates people and
//! groups. It sees and touches only those that it owns.

pub mod groups;
mod patch;
mod paths;
pub mod query;
pub mod sql;
pub mod users;
pub mod values;
