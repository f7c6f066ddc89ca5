//! The database. All SQL is in this folder, as methods of [`Db`].

#[macro_use]
mod sql;

pub mod audit;
pub mod clusters;
pub mod drift;
pub mod grants;
pub mod groups;
pub mod join_tokens;
pub mod keys;
pub mod lists;
pub mod logins;
pub mod nodes;
pub mod people;
pub mod revocations;
pub mod roles;
pub mod sign_ins;
pub mod ssh;
pub mod tokens;
pub mod traces;

mod column;
mod migrate;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use keylist::{Fingerprint, PersonName, Time};
use sqlx::any::AnyPoolOptions;
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, Executor, Transaction};

pub use sql::Window;

const SQLITE_SETTINGS: &str = "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA cache_size = -32768";

/// Writes take turns on one connection, so readers never wait for a writer's place in line.
pub struct Store {
    readers: AnyPool,
    writer: AnyPool,
}

/// A connection for reading, or a write transaction, which is rolled back unless committed.
pub struct Db(Handle);

enum Handle {
    Reader(PoolConnection<Any>),
    Writer(Transaction<'static, Any>),
}

/// Who made a row and when, and the sign-in that this goes back to.
#[derive(Debug, Clone)]
pub struct Origin {
    pub at: Time,
    pub by: String,
    pub person: Option<PersonName>,
    pub key: Option<Fingerprint>,
}

impl Store {
    /// Opens the database, creating and migrating it as needed.
    pub async fn open(file: &Path) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let file_url = url::Url::from_file_path(std::path::absolute(file)?).ok();
        let url = format!("sqlite://{}?mode=rwc", file_url.context("not a file's path")?.path());
        let pool = |size| {
            AnyPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(Duration::from_secs(60))
                .test_before_acquire(false)
                .after_connect(|db, _| {
                    Box::pin(async { db.execute(SQLITE_SETTINGS).await.map(drop) })
                })
                .connect(&url)
        };
        let store = Self { writer: pool(1).await?, readers: pool(4).await? };
        migrate::run(&store).await?;
        Ok(store)
    }

    pub async fn read(&self) -> Result<Db> {
        Ok(Db(Handle::Reader(self.readers.acquire().await?)))
    }

    pub async fn write(&self) -> Result<Db> {
        Ok(Db(Handle::Writer(self.writer.begin_with("BEGIN IMMEDIATE").await?)))
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

impl Db {
    /// Returns once the transaction is durable.
    pub async fn commit(self) -> Result<()> {
        match self.0 {
            Handle::Writer(transaction) => Ok(transaction.commit().await?),
            Handle::Reader(_) => Ok(()),
        }
    }

    fn connection(&mut self) -> &mut AnyConnection {
        match &mut self.0 {
            Handle::Reader(connection) => connection,
            Handle::Writer(transaction) => transaction,
        }
    }

    /// The first root key of the service that this database belongs to; none if it is new.
    pub async fn owner(&mut self) -> Result<Option<String>> {
        self.first(sql!("SELECT root_key FROM service")).await
    }

    pub async fn set_owner(&mut self, root_key: &str) -> Result<()> {
        self.run(sql!("INSERT INTO service VALUES (?, 0)", root_key)).await.map(drop)
    }

    /// Takes `count` numbers that are higher than all before, and returns the first.
    async fn next_seq(&mut self, count: usize) -> Result<i64> {
        let count = i64::try_from(count)?;
        let last: i64 =
            self.one(sql!("UPDATE service SET seq = seq + ? RETURNING seq", count)).await?;
        Ok(last - count + 1)
    }
}
