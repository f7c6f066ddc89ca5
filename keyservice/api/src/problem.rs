//! The API's error responses.

impl Code {
    pub fn status(self) -> u16 {
        match self {
            Self::Malformed => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden | Self::NeedsApproval => 403,
            Self::NotFound => 404,
            Self::WrongMethod => 405,
            Self::NoCommonFormat => 406,
            Self::TooSlow => 408,
            Self::Conflict | Self::Exists | Self::NeedsForce | Self::LastAdmin => 409,
            Self::Gone => 410,
            Self::TooLarge => 413,
            Self::Invalid => 422,
            Self::TooMany => 429,
            Self::Internal => 500,
            Self::Unavailable
            | Self::Halted
            | Self::Interrupted
            | Self::DiskFull
            | Self::ReadOnly => 503,
        }
    }
}

replies! {
    /// What went wrong, for a program to match on. A later release may add codes.
    #[derive(Copy, Default, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Code {
        Malformed,
        Unauthenticated,
        Forbidden,
        NotFound,
        WrongMethod,
        NoCommonFormat,
        TooSlow,
        Conflict,
        Exists,
        NeedsForce,
        NeedsApproval,
        LastAdmin,
        Gone,
        TooLarge,
        Invalid,
        TooMany,
        Unavailable,
        Halted,
        Interrupted,
        DiskFull,
        ReadOnly,
        // A client also parses any code that it does not know as `Internal`.
        #[default]
        #[serde(other)]
        Internal,
    }

    /// An RFC 9457 problem document.
    pub struct Problem {
        #[serde(rename = "type")]
        pub kind: String,
        pub title: String,
        pub status: u16,
        #[serde(default)]
        pub code: Code,
        /// The request's field that is at fault, such as `keys[2].ttl`.
        pub field: Option<String>,
        /// How to fix the problem.
        pub hint: Option<String>,
        /// The field, the cause and the hint, for a person to read.
        pub detail: String,
        /// For `needs_approval`: the id of the request that has been filed, if one has.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub request: Option<String>,
        /// For a batch: each item that was refused.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub errors: Vec<ItemProblem>,
    }

    /// The refusal of one item in a batch, or a warning about that item.
    pub struct ItemProblem {
        pub index: usize,
        /// Why the item was refused. Null for a warning.
        pub code: Option<Code>,
        pub field: Option<String>,
        /// The cause and the hint: the same as `detail`, but without the field's name.
        pub explanation: Option<String>,
        pub detail: String,
    }
}

impl ItemProblem {
    pub fn warning(index: usize, detail: String) -> Self {
        Self { index, code: None, field: None, explanation: None, detail }
    }
}
