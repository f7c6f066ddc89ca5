//! Finding things by part of a name, or by the start of a fingerprint.

use keylist::{Fingerprint, Name, Note, PersonName};

queries! {
    pub struct Search {
        /// Part of a name, or at least four characters from the start of a fingerprint.
        #[param(required = true)]
        pub q: Option<Note>,
    }
}

replies! {
    /// The first few matches of each kind.
    #[derive(Default, PartialEq, Eq)]
    pub struct Found {
        pub clusters: Vec<Name>,
        pub nodes: Vec<FoundNode>,
        pub people: Vec<PersonName>,
        pub groups: Vec<Name>,
        pub keys: Vec<Fingerprint>,
        /// The clusters that have a grant for an account whose name is exactly the search text.
        pub account_in: Vec<Name>,
    }

    #[derive(PartialEq, Eq)]
    pub struct FoundNode {
        pub cluster: Name,
        pub name: Name,
    }
}

impl Found {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
