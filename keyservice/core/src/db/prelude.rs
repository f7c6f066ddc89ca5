//! What the SQL of nearly every feature uses.

pub(crate) use anyhow::Result;
pub(crate) use keylist::Name;
pub(crate) use keyvouch_api::{Cursor, Listing};

pub(crate) use super::sql::{Columns, Row, Sql};
pub(crate) use super::{Db, Origin, ROWS, Window, WithMaker};
