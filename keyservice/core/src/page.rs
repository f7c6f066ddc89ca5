//! Reading a list one page at a time.

use std::fmt;
use std::str::FromStr;

use keylist::Invalid;
use keyvouch_api::{Cursor, limits};

use crate::db::Window;
use crate::error::{Error, Result};

/// Rows in one of the console's lists.
pub const ROWS: usize = 25;
/// Where counting stops, for what may be as many as the keys.
pub const MOST_COUNTED: u64 = 1000;

/// A place in a list that is ordered by a number, and by `tie` among equals.
#[derive(Debug, Clone, Default)]
pub struct Place {
    pub number: i64,
    pub tie: String,
}

/// Part of a list, and where the rest begins.
pub struct Part<T> {
    pub items: Vec<T>,
    pub next: Option<Place>,
}

impl<T> Part<T> {
    /// The first `most` of `items`, which hold more than that if the list goes on.
    pub fn cut(mut items: Vec<T>, most: usize, place: impl Fn(&T) -> Place) -> Self {
        let goes_on = items.len() > most;
        items.truncate(most);
        Self { next: items.last().filter(|_| goes_on).map(place), items }
    }
}

impl<T> Default for Part<T> {
    fn default() -> Self {
        Self { items: Vec::new(), next: None }
    }
}

impl<T> From<keyvouch_api::Listing<T>> for Part<T> {
    fn from(listing: keyvouch_api::Listing<T>) -> Self {
        Self { items: listing.items, next: listing.next.map(|next| next.0.into()) }
    }
}

impl From<i64> for Place {
    fn from(number: i64) -> Self {
        Self { number, tie: String::new() }
    }
}

impl Place {
    pub fn cursor(&self) -> keyvouch_api::Cursor {
        keyvouch_api::Cursor(self.number)
    }

    /// The page after this place, in a list that is ordered by its number alone.
    pub(crate) fn window(after: Option<&Self>) -> crate::db::Window {
        crate::db::Window { limit: ROWS as u32, after: after.map(Self::cursor) }
    }
}

impl FromStr for Place {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (number, tie) = text.split_once('_').unwrap_or((text, ""));
        match number.parse() {
            Ok(number @ 0..) if tie.bytes().all(|b| b.is_ascii_graphic()) => {
                Ok(Self { number, tie: tie.into() })
            }
            _ => Err(Invalid("is no place in this list; start from its first page".into())),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.number, if self.tie.is_empty() { "" } else { "_" }, self.tie)
    }
}

pub(crate) fn window(limit: Option<u32>, after: Option<Cursor>) -> Result<Window> {
    match limit.unwrap_or(limits::DEFAULT_PAGE) {
        limit @ 1..=limits::PAGE => Ok(Window { limit, after }),
        _ => Err(Error::invalid("limit", format!("must be from 1 to {}", limits::PAGE))),
    }
}
