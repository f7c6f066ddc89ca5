//! Grants to people and groups, which cover the keys registered on each person.

use keylist::{Account, Name, Note, Options, PersonName, Selector, Span, Time};

use super::Cursor;

requests! {
    /// Give `person` or `group`, and `account` or `own_account`.
    pub struct AddGrant {
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        pub account: Option<Account>,
        /// Lets each person into the account that bears their login name.
        pub own_account: Option<bool>,
        pub options: Option<String>,
        pub nodes: Option<Selector>,
        pub ttl: Option<Span>,
        pub expires_at: Option<Time>,
        pub break_glass: Option<bool>,
        pub reason: Option<Note>,
    }
}

queries! {
    pub struct GrantFilter {
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }
}

replies! {
    pub struct TeamGrant {
        pub id: Name,
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        /// Null where each person gets their own.
        pub account: Option<Account>,
        pub options: Option<Options>,
        pub nodes: Option<Selector>,
        /// How the expiry was asked for, if as a duration.
        pub ttl: Option<Span>,
        pub expires_at: Option<Time>,
        pub break_glass: bool,
        pub reason: Option<Note>,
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
