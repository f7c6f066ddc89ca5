//! Why an operation was refused.

use std::fmt;
use std::fmt::Display;

use keylist::list::Fault;
use keyvouch_api::ItemProblem;

use crate::db::fault::DatabaseFault;

pub use keyvouch_api::Code;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error that stops a long write, so that a write which removes access can go first.
#[derive(Debug, thiserror::Error)]
#[error("the write gave way to one that takes access away")]
pub struct Interrupted;

/// A refused or failed operation, displayed as `field: cause; hint`.
#[derive(Debug, Clone, thiserror::Error)]
pub struct Error {
    pub code: Code,
    /// The request's field that is at fault.
    pub field: Option<String>,
    pub cause: String,
    /// How to fix the problem.
    pub hint: Option<String>,
    /// For a batch, the index and error of each refused item.
    pub items: Vec<(usize, Error)>,
    /// The id of the request that has been filed for the approval that is missing.
    pub request: Option<Box<str>>,
}

impl Error {
    pub fn new(code: Code, cause: impl Display) -> Self {
        Self {
            code,
            field: None,
            cause: cause.to_string(),
            hint: None,
            items: Vec::new(),
            request: None,
        }
    }

    pub fn field(self, field: impl Display) -> Self {
        Self { field: Some(field.to_string()), ..self }
    }

    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub fn invalid(field: &str, cause: impl Display) -> Self {
        Self::new(Code::Invalid, cause).field(field)
    }

    /// Refuses a request that has none of these fields, or several.
    pub fn exactly_one(fields: &[&str]) -> Self {
        let (others, last) = fields.split_at(fields.len() - 1);
        let cause = format!("give exactly one of `{}` and `{}`", others.join("`, `"), last[0]);
        Self::invalid(fields[0], cause)
    }

    pub fn conflict(cause: impl Display) -> Self {
        Self::new(Code::Conflict, cause)
    }

    pub fn forbidden(cause: impl Display) -> Self {
        Self::new(Code::Forbidden, cause)
    }

    /// Refuses a name that is taken. `shown_by` is the subcommand that shows the existing object.
    pub fn exists(what: impl Display, shown_by: &str) -> Self {
        let error = Self::new(Code::Exists, format!("{what} exists")).field("name");
        error.hint(format!("see `keyvouch {shown_by}`"))
    }

    /// Refuses something harmful that `--force` allows.
    pub fn needs_force(harm: impl Display) -> Self {
        Self::new(Code::NeedsForce, harm).field("force").hint("if you mean it, add --force")
    }

    /// Reports a missing object. `listed_by` is the subcommand that lists the existing ones.
    pub fn not_found(what: &str, name: &str, listed_by: &str) -> Self {
        Self::new(Code::NotFound, format!("there is no {what} `{name:.64}`"))
            .hint(format!("see `keyvouch {listed_by}`"))
    }

    pub fn is_about(&self, field: &str) -> bool {
        self.field.as_deref() == Some(field)
    }

    /// Whether the service is at fault, and not the request.
    pub fn is_failure(&self) -> bool {
        self.code.status() >= 500
    }

    pub fn explanation(&self) -> String {
        self.hint.iter().fold(self.cause.clone(), |cause, hint| format!("{cause}; {hint}"))
    }

    /// Unwraps the error of a one-item batch into the error of that item.
    pub fn of_only_item(mut self) -> Self {
        self.items.pop().map_or(self, |(_, item)| item)
    }

    pub fn as_item(&self, index: usize) -> ItemProblem {
        ItemProblem {
            index,
            code: Some(self.code),
            field: self.field.clone(),
            explanation: Some(self.explanation()),
            detail: self.to_string(),
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.field.iter().try_for_each(|field| write!(f, "{field}: "))?;
        f.write_str(&self.explanation())
    }
}

/// Converts the service's own failure to an error. The cause goes to the log, not to the client.
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<Interrupted>() {
            let cause = "this kept giving way to changes that take access away, and stored nothing";
            return Self::new(Code::Interrupted, cause).hint("try again");
        }
        let fault = error.downcast_ref::<DatabaseFault>();
        // That a replica is on a standby is logged once, when it finds out.
        if fault != Some(&DatabaseFault::Standby) {
            tracing::error!("{}", keylist::printable(&format!("{error:#}")));
        }
        if let Some(fault) = fault {
            Self::from(*fault)
        } else if error.is::<sqlx::Error>() {
            Self::new(Code::Unavailable, "the database failed")
                .hint("see the service's log, and try again")
        } else {
            Self::new(Code::Internal, "the service failed").hint("see its log")
        }
    }
}

impl From<DatabaseFault> for Error {
    fn from(fault: DatabaseFault) -> Self {
        Self::new(fault.code(), fault).hint(format!("{}, and see the service's log", fault.fix()))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::TooLarge(_) => Self::new(Code::Invalid, fault),
            Fault::Missing(_) | Fault::Malformed => anyhow::Error::from(fault).into(),
        }
    }
}
