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

/// Who made a row and when, and the sign-in that this goes back to.
#[derive(Debug, Clone)]
pub struct Origin {
    pub at: Time,
    pub by: String,
    pub person: Option<PersonName>,
    pub key: Option<Fingerprint>,
    /// The API token that it was made with.
    pub token: Option<Name>,
}

/// What stands behind a token, a join token or an invitation: the first of `token`, `bot` and
/// `person` that it has, or else the service's host.
#[derive(Debug, Clone)]
pub struct Maker {
    /// Of the thing that was made.
    pub seq: i64,
    pub token: Option<Name>,
    pub bot: Option<Name>,
    /// Whose sign-in it goes back to. If it is a bot's, they have only seen its secret.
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
    /// The first root key of the service that this database belongs to; none if it is new.
    pub async fn owner(&mut self) -> Result<Option<String>> {
        self.first(sql!("SELECT root_key FROM service")).await
    }

    pub async fn set_owner(&mut self, root_key: &str) -> Result<()> {
        self.run(sql!("INSERT INTO service (root_key, seq) VALUES (?, 0)", root_key))
            .await
            .map(drop)
    }

    /// Takes `count` numbers that are higher than all before, and returns the first.
    pub async fn next_seq(&mut self, count: usize) -> Result<i64> {
        let count = i64::try_from(count)?;
        let last: i64 =
            self.one(sql!("UPDATE service SET seq = seq + ? RETURNING seq", count)).await?;
        Ok(last - count + 1)
    }
}
