//! Who made a row.

use keylist::{Fingerprint, Name, PersonName, Time};

use super::sql::{Columns, Row};

/// Who created a row and when, and the person and key whose sign-in they derive from.
#[derive(Debug, Clone)]
pub struct Origin {
    pub at: Time,
    pub by: String,
    pub person: Option<PersonName>,
    pub key: Option<Fingerprint>,
    /// The API token that it was made with.
    pub token: Option<Name>,
}

impl Origin {
    /// Adds this origin to a new row, except for `token`, which only credentials store.
    pub fn added_to(&self, mut row: Columns) -> Columns {
        let Self { at, by, person, key, .. } = self;
        row.extend(columns! { created_at: at, created_by: by, by_person: person, by_key: key });
        row
    }
}

row! {
    /// The owner of a token, join token or invitation: the first of `token`, `bot` and `person` that is
    /// set, or else the service's host.
    #[derive(Debug, Clone)]
    pub struct Maker {
        /// The `seq` of the credential itself.
        pub seq: i64,
        pub token as "by_token": Option<Name>,
        pub bot: Option<Name>,
        /// The person whose sign-in created it. If a bot owns it, this person has only seen the secret.
        pub person as "by_person": Option<PersonName>,
        pub key as "by_key": Option<Fingerprint>,
    }
}

/// A token, join token or invitation as it is stored, without what follows from its maker.
pub struct WithMaker<T>(pub T, pub Maker);

impl<T: Row> Row for WithMaker<T> {
    fn read(row: &sqlx::any::AnyRow) -> anyhow::Result<Self> {
        Ok(Self(T::read(row)?, Maker::read(row)?))
    }
}
