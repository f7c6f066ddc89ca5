//! Why an operation was refused, sorted by who is at fault.

use std::fmt::Display;

use keylist::list::Fault;
use keyvouch_api::ItemProblem;

use crate::db::Interrupted;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    pub kind: Kind,
    /// The field, the cause and the cure.
    pub detail: String,
    /// For a batch: each item that was refused.
    pub items: Vec<ItemProblem>,
    /// The write gave way to another, and can be tried again as it is.
    pub was_interrupted: bool,
}

/// Each is the HTTP status that it is answered with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Malformed = 400,
    Unauthenticated = 401,
    Forbidden = 403,
    NotFound = 404,
    WrongMethod = 405,
    NoCommonFormat = 406,
    TooSlow = 408,
    Conflict = 409,
    Gone = 410,
    TooLarge = 413,
    Invalid = 422,
    TooMany = 429,
    Internal = 500,
    Unavailable = 503,
}

impl Kind {
    pub fn because(self, detail: impl Into<String>) -> Error {
        Error { kind: self, detail: detail.into(), items: Vec::new(), was_interrupted: false }
    }
}

impl Error {
    pub fn invalid(field: &str, cause: impl Display) -> Self {
        Kind::Invalid.because(format!("{field}: {cause}"))
    }

    /// The refusal of a batch of one, as that of its item.
    pub fn of_only_item(mut self) -> Self {
        self.items.pop().map_or(self.clone(), |item| self.kind.because(item.detail))
    }

    /// `listed_by` is the command that shows what there is.
    pub fn not_found(what: &str, name: &str, listed_by: &str) -> Self {
        Kind::NotFound
            .because(format!("there is no {what} `{name:.64}`; see `keyvouch {listed_by}`"))
    }
}

/// The service's own failure. Its cause goes to the log, not to the client.
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<Interrupted>() {
            let detail = "this kept giving way to changes that take access away, and stored nothing; try again";
            return Self { was_interrupted: true, ..Kind::Unavailable.because(detail) };
        }
        tracing::error!("{}", keylist::printable(&format!("{error:#}")));
        if error.is::<sqlx::Error>() {
            Kind::Unavailable.because("the database failed; see the service's log, and try again")
        } else {
            Kind::Internal.because("the service failed; see its log")
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::TooLarge(_) => Kind::Invalid.because(fault.to_string()),
            Fault::Missing(_) | Fault::Malformed => anyhow::Error::from(fault).into(),
        }
    }
}
