use keylist::{Fingerprint, Name, PersonName, Time};
use serde::{Deserialize, Serialize};

use super::sql::{Columns, Row};

/// Who created a row and when. `person` and `key` trace it to a sign-in, even through tokens.
#[derive(Debug, Clone)]
pub struct Origin {
    pub at: Time,
    pub by: String,
    pub person: Option<PersonName>,
    pub key: Option<Fingerprint>,
    /// The API token with which the row was created.
    pub token: Option<Name>,
}

impl Origin {
    pub fn author(&self) -> Author {
        Author { person: self.person.clone(), key: self.key }
    }

    /// This origin with a record's author. An older record has none, but its actor may be a person.
    pub fn by(&self, Author { person, key }: Author) -> Self {
        Self { person: person.or(self.person.clone()), key, ..self.clone() }
    }

    /// Adds this origin to a new row, except for `token`, which only credentials store.
    pub(crate) fn added_to(&self, mut row: Columns) -> Columns {
        let Self { at, by, person, key, .. } = self;
        row.extend(columns! { created_at: at, created_by: by, by_person: person, by_key: key });
        row
    }
}

/// What an audit record holds of an [`Origin`], besides its time and its actor.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    pub person: Option<PersonName>,
    pub key: Option<Fingerprint>,
}

impl Author {
    pub fn is_nobody(&self) -> bool {
        *self == Self::default()
    }
}

row! {
    /// Whose permissions a token, join token or invitation depends on: the first of `token`, `bot`
    /// and `person` that is set. With none set, it was created on the service's host, as an admin.
    #[derive(Debug, Clone)]
    pub struct Maker {
        /// The credential's own `seq`, which tells whether a ban of `key` came before it.
        pub seq: i64,
        pub token as "by_token": Option<Name>,
        pub bot: Option<Name>,
        /// Whose sign-in created the credential. If `bot` is set, they only saw its secret.
        pub person as "by_person": Option<PersonName>,
        pub key as "by_key": Option<Fingerprint>,
    }
}

/// A stored token, join token or invitation, and its maker. Fields like `stopped` are not yet set.
pub struct WithMaker<T>(pub T, pub Maker);

impl<T: Row> Row for WithMaker<T> {
    fn read(row: &sqlx::any::AnyRow) -> anyhow::Result<Self> {
        Ok(Self(T::read(row)?, Maker::read(row)?))
    }
}
