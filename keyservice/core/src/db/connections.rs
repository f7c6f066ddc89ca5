//! Database connections, and abandoning them when the server stops responding.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use keylist::Time;
use keyvouch_data_dir::Location;
use sqlx::any::AnyPoolOptions;
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, Connection, Executor, Transaction};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::engine::Engine;
use super::precedence::{Priority, Waiting, WriteLock};
use crate::clock::Clock;
use crate::error::Interrupted;
use crate::lock::lock;

/// The longest that a write yields to higher priorities. Without a limit, a run of revocations
/// could starve the writes that save nodes' confirmations.
const YIELD_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Store {
    location: Location,
    pools: Mutex<Arc<Pools>>,
    waiting: Waiting,
    pub(crate) clock: Clock,
}

/// One pool for each kind of work, so that no kind waits for another's connections.
struct Pools {
    readers: AnyPool,
    /// One connection per priority, so other replicas see waiting writes. On SQLite all share one.
    writers: [AnyPool; 3],
    credentials: AnyPool,
    polling: AnyPool,
    abandoned: watch::Sender<bool>,
}

/// A connection for reading, or a transaction, which is rolled back unless committed.
pub struct Db {
    handle: Handle,
    pub(crate) engine: Engine,
    abandoned: Abandoned,
    readers: AnyPool,
    write_lock: Option<WriteLock>,
    /// How many rows have been changed on this connection, by statements that return no rows.
    pub(crate) rows_changed: u64,
    /// When the connection was taken from its pool. Queries use this as the current time.
    pub(crate) now: Time,
}

enum Handle {
    Plain(PoolConnection<Any>),
    Transaction(Transaction<'static, Any>),
}

#[derive(Clone)]
pub(crate) struct Abandoned(watch::Receiver<bool>);

impl Abandoned {
    /// Runs `work`, but fails as soon as [`Store::reconnect`] abandons the connection.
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
        let engine = Engine::of(location);
        let url = super::engine::url(location)?;
        let pool = |size, more: Option<&'static str>| {
            AnyPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(Duration::from_secs(120))
                .test_before_acquire(engine == Engine::Postgres)
                .after_connect(move |db, _| {
                    Box::pin(async move {
                        for settings in more.into_iter().chain([engine.settings()]) {
                            db.execute(settings).await?;
                        }
                        Ok(())
                    })
                })
                .connect_lazy(&url)
        };
        let writer = pool(1, engine.planning_settings())?;
        let another = || {
            if engine == Engine::Postgres {
                pool(1, engine.planning_settings())
            } else {
                Ok(writer.clone())
            }
        };
        Ok(Self {
            readers: pool(4, engine.planning_settings())?,
            writers: [another()?, another()?, writer],
            credentials: pool(2, None)?,
            polling: pool(1, None)?,
            abandoned: watch::Sender::new(false),
        })
    }
}

impl Store {
    /// Connects without migrating. Fails at once, with the cause, if the database is unreachable.
    pub async fn connect(location: &Location) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let check = async {
            let mut connection = AnyConnection::connect(&super::engine::url(location)?).await?;
            connection.execute(Engine::of(location).settings()).await?;
            anyhow::Ok(connection.close().await?)
        };
        let checked = tokio::time::timeout(Duration::from_secs(30), check)
            .await
            .context("it does not answer");
        checked.flatten().with_context(|| format!("cannot open {location}"))?;
        let pools = Mutex::new(Pools::new(location)?.into());
        Ok(Self {
            location: location.clone(),
            pools,
            waiting: Waiting::default(),
            clock: Clock::default(),
        })
    }

    /// Whether other replicas may be writing to the same database.
    pub fn is_shared(&self) -> bool {
        Engine::of(&self.location) == Engine::Postgres
    }

    fn pools(&self) -> Arc<Pools> {
        lock(&self.pools).clone()
    }

    pub async fn read(&self) -> Result<Db> {
        self.take(|pools| &pools.readers, None).await
    }

    /// Returns a connection reserved for authentication, so long reads cannot delay a revocation.
    pub async fn read_credentials(&self) -> Result<Db> {
        self.take(|pools| &pools.credentials, None).await
    }

    /// Returns the connection reserved for checking the database for other replicas' changes.
    pub async fn poll(&self) -> Result<Db> {
        self.take(|pools| &pools.polling, None).await
    }

    /// Begins a read transaction in which every query sees the same state of the database.
    pub async fn snapshot(&self) -> Result<Db> {
        self.take(|pools| &pools.readers, Some(Engine::of(&self.location).begin_snapshot())).await
    }

    pub async fn write(&self) -> Result<Db> {
        self.write_at(Priority::Ordinary).await
    }

    pub async fn write_at(&self, priority: Priority) -> Result<Db> {
        let _waiter = self.waiting.join(priority);
        let begin = Some(Engine::of(&self.location).begin_write(priority));
        let mut deadline = None;
        loop {
            let mut db = self.take(|pools| &pools.writers[priority as usize], begin).await?;
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + YIELD_TIMEOUT);
            if !self.waiting.has_any_above(priority) || Instant::now() >= deadline {
                db.write_lock = Some(WriteLock::begin(self.waiting.clone(), priority));
                return Ok(db);
            }
            drop(db);
            let _ = timeout_at(deadline, self.waiting.until_none_above(priority)).await;
        }
    }

    async fn take(
        &self,
        pool: impl Fn(&Pools) -> &AnyPool,
        begin: Option<&'static str>,
    ) -> Result<Db> {
        let pools = self.pools();
        let abandoned = Abandoned(pools.abandoned.subscribe());
        let handle = match begin {
            Some(begin) => {
                Handle::Transaction(abandoned.clone().or(pool(&pools).begin_with(begin)).await?)
            }
            None => Handle::Plain(abandoned.clone().or(pool(&pools).acquire()).await?),
        };
        Ok(Db {
            handle,
            engine: Engine::of(&self.location),
            abandoned,
            readers: pools.readers.clone(),
            write_lock: None,
            rows_changed: 0,
            now: self.clock.now(),
        })
    }

    /// Replaces the pools and fails every pending query. After a failover, the old connections
    /// would otherwise hang forever.
    pub fn reconnect(&self) {
        if let Some(new) = Pools::new(&self.location).ok().filter(|_| self.is_shared()) {
            let mut pools = lock(&self.pools);
            std::mem::replace(&mut *pools, new.into()).abandoned.send_replace(true);
        }
    }

    pub async fn close(&self) {
        let pools = self.pools();
        for pool in
            [&pools.readers, &pools.credentials, &pools.polling].into_iter().chain(&pools.writers)
        {
            pool.close().await;
        }
    }
}

impl Db {
    /// Returns once the transaction is durable.
    pub async fn commit(mut self) -> Result<()> {
        // SQLite checkpoints during a commit, which would delay a waiting revocation. After a long
        // write, run the checkpoint on a read connection instead, where it blocks no writer.
        let is_long = self.engine == Engine::Sqlite
            && self.write_lock.as_ref().is_some_and(WriteLock::is_long);
        if is_long {
            self.connection().execute("PRAGMA wal_autocheckpoint = 0").await?;
        }
        if let Handle::Transaction(transaction) = self.handle {
            self.abandoned.or(transaction.commit()).await?;
        }
        if is_long {
            tokio::spawn(async move { self.readers.execute("PRAGMA wal_checkpoint").await });
        }
        Ok(())
    }

    /// From now on, any statement of this write except the commit may fail with [`Interrupted`].
    pub fn allow_interruption(&mut self) {
        self.write_lock.iter_mut().for_each(WriteLock::allow_interruption);
    }

    pub(super) async fn check_interruption(&mut self) -> Result<()> {
        if let Some(lock) = &mut self.write_lock
            && let Some(priority) = lock.check()?
            && let Some(query) = self.engine.waiting_elsewhere(priority)
        {
            let query = sqlx::query(sqlx::AssertSqlSafe(query));
            let found = self.abandoned().or(query.fetch_optional(self.connection())).await?;
            anyhow::ensure!(found.is_none(), Interrupted);
        }
        Ok(())
    }

    pub(crate) fn connection(&mut self) -> &mut AnyConnection {
        match &mut self.handle {
            Handle::Plain(connection) => connection,
            Handle::Transaction(transaction) => transaction,
        }
    }

    pub(crate) fn abandoned(&self) -> Abandoned {
        self.abandoned.clone()
    }
}
