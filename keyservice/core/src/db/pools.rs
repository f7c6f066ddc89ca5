//! A replica's pools of connections to one server, and abandoning them all at once.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use keyvouch_data_dir::Location;
use sqlx::pool::PoolOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Database, Executor, Postgres, Sqlite};
use tokio::sync::watch;

use super::driver::Pool;
use super::engine::{Engine, PLAN_EACH_QUERY};
use super::fault::{DatabaseFault, LastFault};
use super::postgres::{self, Server};

pub(super) enum Target {
    Sqlite(Box<SqliteConnectOptions>),
    Postgres(Vec<PgConnectOptions>),
}

impl Target {
    /// Connects once, so as to fail with the cause. Also returns the index of the host to use.
    pub async fn reach(location: &Location) -> Result<(Self, usize)> {
        match location {
            Location::Sqlite(file) => Ok((Self::Sqlite(open_sqlite(file).await?.into()), 0)),
            Location::Postgres(url) => {
                let hosts = postgres::hosts(url)?;
                let host = postgres::choose(&hosts).await?;
                Ok((Self::Postgres(hosts), host))
            }
        }
    }
}

async fn open_sqlite(file: &Path) -> Result<SqliteConnectOptions> {
    let file = std::path::absolute(file).context("not a file's path")?;
    let options = SqliteConnectOptions::new().filename(file).create_if_missing(true);
    let mut connection = options.connect().await?;
    connection.execute(Engine::Sqlite.settings()).await?;
    connection.close().await?;
    Ok(options)
}

/// One pool for each kind of work, so that no kind waits for another's connections.
pub(super) struct Pools {
    pub readers: Pool,
    /// One connection per priority, so other replicas see waiting writes. On SQLite all share one.
    pub writers: [Pool; 3],
    pub credentials: Pool,
    /// For what nodes read.
    pub nodes: Pool,
    /// For saving nodes' reports on PostgreSQL.
    pub reports: Pool,
    /// The only pool that accepts a standby, since each poll checks the server.
    pub polling: Pool,
    /// Counts through the hosts of the database's URL.
    pub host: usize,
    pub first_server: Arc<OnceLock<String>>,
    pub made: Instant,
    faults: LastFault,
    abandoned: watch::Sender<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Any,
    Credentials,
    Polling,
}

fn sized<DB: Database>(size: u32) -> PoolOptions<DB> {
    PoolOptions::new().max_connections(size).acquire_timeout(Duration::from_secs(120))
}

impl Pools {
    pub fn new(target: &Target, host: usize, faults: &LastFault) -> Self {
        let first_server = Arc::default();
        let pool = |size, work| match target {
            Target::Sqlite(options) => sqlite(size, options),
            Target::Postgres(hosts) => {
                let options = &hosts[host % hosts.len()];
                postgres(size, options, work, Arc::clone(&first_server), faults.clone())
            }
        };
        let writer = pool(1, Work::Any);
        let another = || match target {
            Target::Sqlite(_) => writer.clone(),
            Target::Postgres(_) => pool(1, Work::Any),
        };
        Self {
            readers: pool(4, Work::Any),
            writers: [another(), another(), writer],
            credentials: pool(2, Work::Credentials),
            nodes: pool(2, Work::Any),
            reports: pool(1, Work::Any),
            polling: pool(1, Work::Polling),
            host,
            first_server,
            made: Instant::now(),
            faults: faults.clone(),
            abandoned: watch::Sender::new(false),
        }
    }

    pub fn watch(&self) -> Watch {
        Watch {
            abandoned: self.abandoned.subscribe(),
            faults: self.faults.clone(),
            made: self.made,
        }
    }

    /// Fails every pending query.
    pub fn abandon(&self) {
        self.abandoned.send_replace(true);
    }

    pub async fn close(&self) {
        for pool in [&self.readers, &self.credentials, &self.nodes, &self.reports, &self.polling]
            .into_iter()
            .chain(&self.writers)
        {
            pool.close().await;
        }
    }
}

pub(super) fn sqlite(size: u32, options: &SqliteConnectOptions) -> Pool {
    let pool = sized::<Sqlite>(size).test_before_acquire(false).after_connect(|db, _| {
        Box::pin(async { db.execute(Engine::Sqlite.settings()).await.map(drop) })
    });
    Pool::Sqlite(pool.connect_lazy_with(options.clone()))
}

fn postgres(
    size: u32,
    options: &PgConnectOptions,
    work: Work,
    first_server: Arc<OnceLock<String>>,
    faults: LastFault,
) -> Pool {
    let pool = sized::<Postgres>(size).after_connect(move |db, _| {
        let (first_server, faults) = (first_server.clone(), faults.clone());
        Box::pin(async move {
            db.execute(Engine::Postgres.settings()).await?;
            if work == Work::Any {
                db.execute(PLAN_EACH_QUERY).await?;
            }
            // A standby would accept a token that has been removed. A read-only primary would not.
            match Server::of(db).await?.check(&first_server) {
                Err(fault) if fault != DatabaseFault::ReadOnly && work != Work::Polling => {
                    Err(sqlx::Error::Protocol(faults.note(fault).to_string()))
                }
                _ => Ok(()),
            }
        })
    });
    Pool::Postgres(pool.connect_lazy_with(options.clone()))
}

/// Watches over the queries on one set of pools.
#[derive(Clone)]
pub(super) struct Watch {
    abandoned: watch::Receiver<bool>,
    faults: LastFault,
    made: Instant,
}

impl Watch {
    /// For a database that is never abandoned, and whose faults are not the service's.
    pub fn apart() -> Self {
        Self {
            abandoned: watch::channel(false).1,
            faults: LastFault::default(),
            made: Instant::now(),
        }
    }

    /// Runs `work`, but fails as soon as the pools are abandoned. Names the [`DatabaseFault`], if any.
    pub async fn over<T>(mut self, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        let (error, fault) = tokio::select! {
            biased;
            result = work => match result {
                Ok(value) => return Ok(value),
                Err(error) => {
                    let fault = DatabaseFault::of(&error).map(|fault| self.faults.note(fault));
                    (error, fault)
                }
            },
            Ok(_) = self.abandoned.wait_for(|abandoned| *abandoned) => {
                (sqlx::Error::PoolClosed, self.faults.since(self.made))
            }
        };
        Err(fault.into_iter().fold(error.into(), anyhow::Error::context))
    }
}
