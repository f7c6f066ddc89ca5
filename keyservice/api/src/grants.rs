//! Grants to people and groups, which cover the keys registered on each person.

use keylist::{Account, Name, Note, Options, PersonName, Selector, Span, Time};

use crate::Cursor;

requests! {
    /// Give `person`, `group` or `bot`, and `account` or `own_account`.
    pub struct AddGrant {
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        /// Needs `on_request`, since a bot has no registered key.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub bot: Option<Name>,
        pub account: Option<Account>,
        /// Lets each person into the account that bears their login name.
        pub own_account: Option<bool>,
        pub options: Option<String>,
        pub nodes: Option<Selector>,
        pub ttl: Option<Span>,
        pub expires_at: Option<Time>,
        pub break_glass: Option<bool>,
        pub reason: Option<Note>,
        /// Admits no key by itself, but lets its holders ask for short grants on its terms.
        pub on_request: Option<bool>,
        /// The longest short grant: one hour by default.
        pub max_ttl: Option<Span>,
        pub needs_reason: Option<bool>,
        /// Allows nothing but entering tasks.
        pub tasks_only: Option<bool>,
    }
}

queries! {
    pub struct GrantFilter {
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        pub bot: Option<Name>,
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }
}

replies! {
    pub struct TeamGrant {
        pub id: Name,
        /// Of a key's grants of any kind, sshd tries the lowest first.
        pub seq: i64,
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        pub bot: Option<Name>,
        /// Null where each person gets their own.
        pub account: Option<Account>,
        pub options: Option<Options>,
        pub nodes: Option<Selector>,
        /// How the expiry was asked for, if as a duration.
        pub ttl: Option<Span>,
        pub expires_at: Option<Time>,
        pub break_glass: bool,
        pub reason: Option<Note>,
        /// The longest short grant that it allows. Null unless it is on request.
        pub max_ttl: Option<Span>,
        pub needs_reason: bool,
        pub tasks_only: bool,
        pub last_used_at: Option<Time>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct AddedGrant {
        #[serde(flatten)]
        pub grant: TeamGrant,
        /// False if the same grant was there already.
        pub created: bool,
        /// How many keys it covers now.
        pub keys: usize,
        pub warnings: Vec<String>,
    }
}
