//! Reading a listing one page at a time.

use keyvouch_api::{Cursor, Paging, limits};

use crate::error::{Error, Result};

/// Rows in one page of a table in the console.
pub const ROWS: usize = 25;
/// The cap on counts that grow with the number of keys, so that counting stays fast.
pub const MOST_COUNTED: u64 = 1000;

/// The size and start of a requested page, checked against the limits.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub limit: u32,
    pub after: Option<Cursor>,
}

impl Window {
    pub(crate) fn new(limit: Option<u32>, after: Option<Cursor>) -> Result<Self> {
        match limit.unwrap_or(limits::DEFAULT_PAGE) {
            limit @ 1..=limits::PAGE => Ok(Self { limit, after }),
            _ => Err(Error::invalid("limit", format!("must be from 1 to {}", limits::PAGE))),
        }
    }

    pub(crate) fn of(paging: Paging) -> Result<Self> {
        Self::new(paging.limit, paging.after)
    }

    pub(crate) fn console(after: Option<Cursor>) -> Self {
        Self { limit: ROWS as u32, after }
    }
}
