//! Connections to the database, and giving them up when it has gone silent.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::any::AnyPoolOptions;
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, Connection, Executor, Transaction};
use tokio::sync::watch;

use super::engine::{Engine, Location};
use super::precedence::{Interruption, Line, Watch};

pub struct Store {
    location: Location,
    pools: Mutex<Arc<Pools>>,
    urgent: Line,
}

/// Writes take turns on one connection, and the pulse has its own, so none waits in another's line.
struct Pools {
    readers: AnyPool,
    writer: AnyPool,
    /// On PostgreSQL a second writer, so that other replicas see an urgent write wait.
    urgent: AnyPool,
    pulse: AnyPool,
    abandoned: watch::Sender<bool>,
}

/// A connection for reading, or a transaction, which is rolled back unless committed.
pub struct Db {
    handle: Handle,
    pub(super) engine: Engine,
    abandoned: Abandoned,
    pub(super) watch: Option<Watch>,
}

enum Handle {
    Plain(PoolConnection<Any>),
    Transaction(Transaction<'static, Any>),
}

#[derive(Clone)]
pub(super) struct Abandoned(watch::Receiver<bool>);

impl Abandoned {
    /// Does `work`, unless its connection is given up first.
    pub async fn or<T>(mut self, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = work => Ok(result?),
            Ok(_) = self.0.wait_for(|abandoned| *abandoned) => Err(sqlx::Error::PoolClosed.into()),
        }
    }
}

impl Pools {
    fn new(location: &Location) -> Result<Self> {
        let (engine, url) = (location.engine(), location.url()?);
        let pool = |size| {
            AnyPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(Duration::from_secs(120))
                .test_before_acquire(engine == Engine::Postgres)
                .after_connect(move |db, _| {
                    Box::pin(async move { db.execute(engine.settings()).await.map(drop) })
                })
                .connect_lazy(&url)
        };
        let writer = pool(1)?;
        Ok(Self {
            readers: pool(4)?,
            urgent: if engine == Engine::Postgres { pool(1)? } else { writer.clone() },
            writer,
            pulse: pool(1)?,
            abandoned: watch::Sender::new(false),
        })
    }
}

impl Store {
    /// Fails at once, with the cause, if the database cannot be reached. It migrates nothing.
    pub async fn connect(location: &Location) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let check = async {
            let mut connection = AnyConnection::connect(&location.url()?).await?;
            connection.execute(location.engine().settings()).await?;
            anyhow::Ok(connection.close().await?)
        };
        let checked = tokio::time::timeout(Duration::from_secs(30), check)
            .await
            .context("it does not answer");
        checked.flatten().with_context(|| format!("cannot open {location}"))?;
        let pools = Mutex::new(Pools::new(location)?.into());
        Ok(Self { location: location.clone(), pools, urgent: Line::default() })
    }

    /// Whether other replicas may be writing to it.
    pub fn is_shared(&self) -> bool {
        self.location.engine() == Engine::Postgres
    }

    fn pools(&self) -> Arc<Pools> {
        self.pools.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub async fn read(&self) -> Result<Db> {
        self.take(|pools| &pools.readers, None).await
    }

    /// For the one reader that tells whether the database is there.
    pub async fn pulse(&self) -> Result<Db> {
        self.take(|pools| &pools.pulse, None).await
    }

    /// Reads the database as it is at one moment.
    pub async fn snapshot(&self) -> Result<Db> {
        self.take(|pools| &pools.readers, Some(self.location.engine().begin_snapshot())).await
    }

    pub async fn write(&self) -> Result<Db> {
        self.take(|pools| &pools.writer, Some(self.location.engine().begin_write())).await
    }

    /// A write that does not wait for one which [may be interrupted](Self::let_be_interrupted).
    pub async fn write_urgently(&self) -> Result<Db> {
        let _place = self.urgent.join();
        self.take(|pools| &pools.urgent, Some(self.location.engine().begin_urgent_write())).await
    }

    /// From now on, any statement of this write may fail with [`super::Interrupted`]. Its commit cannot.
    pub fn let_be_interrupted(&self, db: &mut Db) -> Interruption {
        db.watch.insert(self.urgent.watch()).interruption.clone()
    }

    async fn take(&self, pool: fn(&Pools) -> &AnyPool, begin: Option<&'static str>) -> Result<Db> {
        let pools = self.pools();
        let abandoned = Abandoned(pools.abandoned.subscribe());
        let handle = match begin {
            Some(begin) => {
                Handle::Transaction(abandoned.clone().or(pool(&pools).begin_with(begin)).await?)
            }
            None => Handle::Plain(abandoned.clone().or(pool(&pools).acquire()).await?),
        };
        Ok(Db { handle, engine: self.location.engine(), abandoned, watch: None })
    }

    /// Fails all that waits for a server that has gone silent, and starts afresh: after a
    /// failover, the old connections would never end by themselves.
    pub fn reconnect(&self) {
        if let Some(new) = Pools::new(&self.location).ok().filter(|_| self.is_shared()) {
            let mut pools = self.pools.lock().unwrap_or_else(PoisonError::into_inner);
            std::mem::replace(&mut *pools, new.into()).abandoned.send_replace(true);
        }
    }

    pub async fn close(&self) {
        let pools = self.pools();
        for pool in [&pools.readers, &pools.pulse, &pools.urgent, &pools.writer] {
            pool.close().await;
        }
    }
}

impl Db {
    /// Returns once the transaction is durable.
    pub async fn commit(self) -> Result<()> {
        match self.handle {
            Handle::Transaction(transaction) => self.abandoned.or(transaction.commit()).await,
            Handle::Plain(_) => Ok(()),
        }
    }

    pub(super) fn connection(&mut self) -> &mut AnyConnection {
        match &mut self.handle {
            Handle::Plain(connection) => connection,
            Handle::Transaction(transaction) => transaction,
        }
    }

    pub(super) fn abandoned(&self) -> Abandoned {
        self.abandoned.clone()
    }
}
