//! Connections, transactions and migrations. Each feature's SQL is in its own folder.

#[macro_use]
pub(crate) mod sql;

pub(crate) mod column;
mod connections;
mod driver;
pub mod dump;
mod engine;
pub(crate) mod fault;
mod migrate;
mod origin;
mod pools;
mod postgres;
mod precedence;
pub(crate) mod prelude;
mod reserve;
mod scratch;
mod window;

use anyhow::Result;

pub use connections::{Db, Store};
pub use fault::DatabaseFault;
pub(crate) use origin::{Author, Maker, Origin, WithMaker};
pub use precedence::Priority;
pub use window::{MOST_COUNTED, ROWS, Window};

impl Db {
    /// Returns the first root key of the service that owns this database, or `None` if it is new.
    pub async fn owner(&mut self) -> Result<Option<String>> {
        self.first(sql!("SELECT root_key FROM service")).await
    }

    pub async fn set_owner(&mut self, root_key: &str) -> Result<()> {
        self.insert("service", columns! { root_key, seq: 0_i64 }).await
    }

    /// Reserves `count` values of `seq` that begin with `first` if those are unused, and else with
    /// the next unused one. Returns how far that is from `first`.
    pub(crate) async fn claim_seq(&mut self, first: i64, count: usize) -> Result<i64> {
        self.run(sql!("UPDATE service SET seq = ${first - 1} WHERE seq < $first")).await?;
        Ok(self.next_seq(count).await? - first)
    }

    /// Reserves `count` values of `seq`, which orders rows by age. Returns the first value.
    pub async fn next_seq(&mut self, count: usize) -> Result<i64> {
        let count = i64::try_from(count)?;
        let last: i64 =
            self.one(sql!("UPDATE service SET seq = seq + $count RETURNING seq")).await?;
        Ok(last - count + 1)
    }
}
