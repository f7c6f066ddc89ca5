//! Pagination: one page of results, and the cursor of the next page.

use std::fmt;
use std::str::FromStr;

use keylist::Invalid;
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

    pub fn leaving_out(self, left_out: Option<String>) -> PartialListing<T> {
        PartialListing { items: self.items, next: self.next, left_out }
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

/// A page of an answer that may not be the whole truth.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct PartialListing<T> {
    pub items: Vec<T>,
    /// Pass this cursor as `after` to get the next page. Null on the last page.
    pub next: Option<Cursor>,
    /// What the answer leaves out, such as clusters that the caller may not view. Absent if nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_out: Option<String>,
}

impl<T> Default for PartialListing<T> {
    fn default() -> Self {
        Listing::default().leaving_out(None)
    }
}

/// A place in a listing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cursor {
    /// The sort key of the previous page's last item, such as its `seq` or a time.
    pub number: i64,
    /// The tie-breaker between items that have the same number.
    pub tie: Option<i64>,
    /// For a listing that is made of several, the one that the item is in.
    pub part: Option<[i64; 3]>,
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
        Self { number, ..Self::default() }
    }
}

impl FromStr for Cursor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let numbers: Option<Vec<i64>> = text.split('_').map(|number| number.parse().ok()).collect();
        match numbers.unwrap_or_default()[..] {
            [number] => Ok(number.into()),
            [number, tie] => Ok(Self { number, tie: Some(tie), part: None }),
            [number, tie, a, b, c] => Ok(Self { number, tie: Some(tie), part: Some([a, b, c]) }),
            _ => Err(Invalid("must be the `next` of the page before".into())),
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.number)?;
        self.tie.iter().chain(self.part.iter().flatten()).try_for_each(|more| write!(f, "_{more}"))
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
