//! The imports that nearly every module of this crate needs.

pub(crate) use keylist::Name;
pub(crate) use keyvouch_api::{Cursor, Listing, Paging, limits};

pub(crate) use crate::audit::event::Event;
pub(crate) use crate::auth::{Action, Actor};
pub(crate) use crate::change::{Change, Urgency};
pub(crate) use crate::clusters::sql::ClusterRow;
pub(crate) use crate::db::{Db, Window};
pub(crate) use crate::error::{Code, Error, Result};
pub(crate) use crate::service::Service;
pub(crate) use crate::write::Write;
