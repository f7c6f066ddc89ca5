//! Connections, transactions and migrations. Each feature's SQL is in its own folder.

#[macro_use]
pub(crate) mod sql;

pub(crate) mod column;
mod connections;
pub mod dump;
mod engine;
mod migrate;
mod precedence;

use anyhow::Result;
use keylist::{Fingerprint, Name, PersonName, Time};

pub use connections::{Db, Store};
pub use precedence::{Interrupted, Priority};
pub use sql::{Both, Window};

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

/// The owner of a token, join token or invitation: the first of `token`, `bot` and `person` that is
/// set, or else the service's host.
#[derive(Debug, Clone)]
pub struct Maker {
    /// The `seq` of the credential itself.
    pub seq: i64,
    pub token: Option<Name>,
    pub bot: Option<Name>,
    /// The person whose sign-in created it. If a bot owns it, this person has only seen the secret.
    pub person: Option<PersonName>,
    pub key: Option<Fingerprint>,
}

row!(Origin {
    at: "created_at",
    by: "created_by",
    person: "by_person",
    key: "by_key",
    token: "by_token"
});
row!(Maker { seq, token: "by_token", bot, person: "by_person", key: "by_key" });

impl Db {
    /// Returns the first root key of the service that owns this database, or `None` if it is new.
    pub async fn owner(&mut self) -> Result<Option<String>> {
        self.first(sql!("SELECT root_key FROM service")).await
    }

    pub async fn set_owner(&mut self, root_key: &str) -> Result<()> {
        self.run(sql!("INSERT INTO service (root_key, seq) VALUES (?, 0)", root_key))
            .await
            .map(drop)
    }

    /// Reserves the next `count` sequence numbers, and returns the first.
    pub async fn next_seq(&mut self, count: usize) -> Result<i64> {
        let count = i64::try_from(count)?;
        let last: i64 =
            self.one(sql!("UPDATE service SET seq = seq + ? RETURNING seq", count)).await?;
        Ok(last - count + 1)
    }
}
