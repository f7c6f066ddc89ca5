//! Pagination: one page of results, and the cursor of the next page.

use std::fmt;
use std::str::FromStr;

use keylist::{Fingerprint, Invalid};
use serde::{Deserialize, Serialize};
use utoipa::openapi::{Object, RefOr, Schema, Type};

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Listing<T> {
    pub items: Vec<T>,
    /// Pass this cursor as `after` to get the next page. Null on the last page.
    pub next: Option<Cursor>,
}

impl<T> Listing<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Listing<U> {
        Listing { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }

    /// Keeps the first `most` items, and sets `next` if there were more. So fetch one extra item.
    pub fn cut(mut items: Vec<T>, most: usize, cursor: impl Fn(&T) -> Cursor) -> Self {
        let goes_on = items.len() > most;
        items.truncate(most);
        Self { next: items.last().filter(|_| goes_on).map(cursor), items }
    }
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { items: Vec::new(), next: None }
    }
}

/// A place in a listing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cursor {
    /// The sort key of the previous page's last item, such as its `seq` or a time.
    pub number: i64,
    pub tie: Option<Tie>,
}

/// The tie-breaker between items whose cursors have the same number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tie {
    Seq(i64),
    Key(Fingerprint),
}

impl utoipa::ToSchema for Cursor {}

impl utoipa::PartialSchema for Cursor {
    fn schema() -> RefOr<Schema> {
        Object::builder()
            .schema_type(Type::String)
            .description(Some("A place in a listing."))
            .into()
    }
}

impl From<i64> for Cursor {
    fn from(number: i64) -> Self {
        Self { number, tie: None }
    }
}

impl FromStr for Cursor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let tie = |tie: &str| tie.parse().map(Tie::Seq).or_else(|_| tie.parse().map(Tie::Key)).ok();
        let cursor = match text.split_once('_') {
            Some((number, rest)) => number.parse().ok().zip(tie(rest).map(Some)),
            None => text.parse().ok().zip(Some(None)),
        };
        let (number, tie) =
            cursor.ok_or_else(|| Invalid("must be the `next` of the page before".into()))?;
        Ok(Self { number, tie })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tie {
            None => write!(f, "{}", self.number),
            Some(Tie::Seq(seq)) => write!(f, "{}_{seq}", self.number),
            Some(Tie::Key(key)) => write!(f, "{}_{key}", self.number),
        }
    }
}

impl TryFrom<String> for Cursor {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}
