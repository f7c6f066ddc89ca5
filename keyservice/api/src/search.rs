//! Finding things by part of a name or a comment, by a grant's id, or by the start of a fingerprint.

use keylist::{Fingerprint, Invalid, Name, Note, PersonName};

queries! {
    pub struct Search {
        /// Part of a name or of a key's comment, a grant's id, or at least four characters from the start of a fingerprint.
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
        /// The keys whose comment holds the search text, shortest comment first.
        #[serde(default)]
        pub comments: Vec<FoundComment>,
        /// The grant whose id is the search text.
        pub grant: Option<FoundGrant>,
    }

    #[derive(PartialEq, Eq)]
    pub struct FoundComment {
        pub fingerprint: Fingerprint,
        pub note: Note,
    }

    #[derive(PartialEq, Eq)]
    pub struct FoundGrant {
        pub cluster: Name,
        /// Null for a grant to a person, a group or a bot.
        pub fingerprint: Option<Fingerprint>,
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

    /// The key that the search text names, as a grant's id or a whole comment. Anybody can give a
    /// key any comment, so a comment only suggests a key that is `to_take_away`.
    pub fn key(&self, text: &str, to_take_away: bool) -> Result<Option<Fingerprint>, Invalid> {
        let commented =
            self.comments.iter().filter(|key| key.note.as_str().eq_ignore_ascii_case(text));
        let mut keys = Vec::from_iter(commented.map(|key| key.fingerprint));
        keys.sort_unstable();
        keys.dedup();
        let cause = match (&self.grant, &keys[..]) {
            (Some(FoundGrant { fingerprint: Some(key), .. }), _) => return Ok(Some(*key)),
            (Some(_), _) => {
                format!("{text} is a grant to a person, a group or a bot; name one key")
            }
            (None, []) => return Ok(None),
            (None, [key]) if !to_take_away => return Ok(Some(*key)),
            (None, keys) => format!(
                "`{text}` is the comment of {}, and anybody can write a comment; give the fingerprint that you mean",
                Vec::from_iter(keys.iter().map(Fingerprint::to_string)).join(" and ")
            ),
        };
        Err(Invalid(cause))
    }
}
