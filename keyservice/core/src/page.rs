//! Reading a list one page at a time.

use keyvouch_api::{Cursor, limits};

use crate::db::Window;
use crate::error::{Error, Result};

/// Rows in one of the console's lists.
pub const ROWS: usize = 25;
/// Counts that can grow with the number of keys stop here.
pub const MOST_COUNTED: u64 = 1000;

/// One page of a list in the console.
pub(crate) fn console_window(after: Option<Cursor>) -> Window {
    Window { limit: ROWS as u32, after }
}

pub(crate) fn window(limit: Option<u32>, after: Option<Cursor>) -> Result<Window> {
    match limit.unwrap_or(limits::DEFAULT_PAGE) {
        limit @ 1..=limits::PAGE => Ok(Window { limit, after }),
        _ => Err(Error::invalid("limit", format!("must be from 1 to {}", limits::PAGE))),
    }
}
