//! Taking connections and transactions, and connecting anew when the server fails.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use keylist::Time;
use keyvouch_data_dir::Location;
use tokio::time::{Instant, timeout_at};

use super::driver::{Connection, Pool};
use super::engine::Engine;
use super::fault::{DatabaseFault, LastFault};
use super::pools::{Pools, Target, Watch};
use super::postgres::Server;
use super::precedence::{Priority, Waiting, WriteLock};
use super::reserve::Reserve;
use crate::clock::Clock;
use crate::error::Interrupted;
use crate::lock::lock;

/// The longest that a write yields to higher priorities. Without a limit, a run of revocations
/// could starve the writes that save nodes' confirmations.
const YIELD_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_EVERY: Duration = Duration::from_millis(500);
/// How long a fault is reported after it was last met, unless a change is stored meanwhile.
const FAULT_LASTS: Duration = Duration::from_secs(8);

pub struct Store {
    engine: Engine,
    target: Target,
    pools: Mutex<Arc<Pools>>,
    faults: LastFault,
    reserve: Option<Reserve>,
    waiting: Waiting,
    pub(crate) clock: Clock,
}

/// A connection for reading, or a transaction, which is rolled back unless committed.
pub struct Db {
    pub(super) connection: Connection,
    pub(crate) engine: Engine,
    pub(super) watch: Watch,
    readers: Pool,
    write_lock: Option<WriteLock>,
    /// How many rows have been changed on this connection, by statements that return no rows.
    pub(crate) rows_changed: u64,
    /// When the connection was taken from its pool. Queries use this as the current time.
    pub(crate) now: Time,
}

impl Store {
    /// Connects without migrating. Fails at once, with the cause, if the database is unreachable.
    pub async fn connect(location: &Location) -> Result<Self> {
        let (target, host) =
            Target::reach(location).await.with_context(|| format!("cannot open {location}"))?;
        let faults = LastFault::default();
        Ok(Self {
            engine: Engine::of(location),
            pools: Mutex::new(Pools::new(&target, host, &faults).into()),
            target,
            faults,
            reserve: match location {
                Location::Sqlite(file) => Some(Reserve::beside(file)),
                Location::Postgres(_) => None,
            },
            waiting: Waiting::default(),
            clock: Clock::default(),
        })
    }

    /// Whether other replicas may be writing to the same database.
    pub fn is_shared(&self) -> bool {
        self.engine == Engine::Postgres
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

    /// Returns a connection reserved for serving nodes, so long reads cannot delay a fleet.
    pub async fn read_for_nodes(&self) -> Result<Db> {
        self.take(|pools| &pools.nodes, None).await
    }

    pub async fn snapshot_for_nodes(&self) -> Result<Db> {
        self.take(|pools| &pools.nodes, Some(self.engine.begin_snapshot())).await
    }

    /// Begins a write that does without the write lock, if the engine has room for a second writer.
    /// It fails if it has to wait for a row, so that no deadlock can end another write.
    pub async fn write_beside(&self) -> Result<Option<Db>> {
        let Some(begin) = self.engine.begin_write_beside() else { return Ok(None) };
        self.take(|pools| &pools.reports, Some(begin)).await.map(Some)
    }

    /// Returns the connection reserved for checking the database for other replicas' changes. Also
    /// returns why that server cannot be taken for the current one, if so.
    pub async fn poll(&self) -> Result<(Db, Option<DatabaseFault>)> {
        let pools = self.pools();
        let mut db = self.take(|pools| &pools.polling, None).await?;
        let Connection::Postgres(held) = &mut db.connection else { return Ok((db, None)) };
        let server = db.watch.clone().over(Server::of(held.get())).await?;
        let fault = server.check(&pools.first_server).err().map(|fault| self.faults.note(fault));
        let elsewhere = self.faults.since(pools.made).filter(|fault| fault.needs_other_server());
        Ok((db, fault.or(elsewhere)))
    }

    /// Begins a read transaction in which every query sees the same state of the database.
    pub async fn snapshot(&self) -> Result<Db> {
        self.take(|pools| &pools.readers, Some(self.engine.begin_snapshot())).await
    }

    pub async fn write(&self) -> Result<Db> {
        self.write_at(Priority::Ordinary).await
    }

    pub async fn write_at(&self, priority: Priority) -> Result<Db> {
        let _waiter = self.waiting.join(priority);
        let begin = Some(self.engine.begin_write(priority));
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
        pool: impl Fn(&Pools) -> &Pool,
        begin: Option<&'static str>,
    ) -> Result<Db> {
        let pools = self.pools();
        // Boxed, or every operation's future would hold that of opening a connection.
        let taking = Box::pin(pool(&pools).take(begin));
        Ok(Db {
            connection: pools.watch().over(taking).await?,
            engine: self.engine,
            watch: pools.watch(),
            readers: pools.readers.clone(),
            write_lock: None,
            rows_changed: 0,
            now: self.clock.now(),
        })
    }

    /// Replaces the pools with ones for the URL's next host, and fails every pending query. After
    /// a failover, the old connections would otherwise hang forever.
    pub fn reconnect(&self) {
        if self.is_shared() {
            let mut pools = lock(&self.pools);
            if pools.made.elapsed() < RECONNECT_EVERY {
                return;
            }
            let new = Pools::new(&self.target, pools.host + 1, &self.faults);
            std::mem::replace(&mut *pools, new.into()).abandon();
        }
    }

    /// Why writes fail at present, or soon will.
    pub fn fault(&self) -> Option<DatabaseFault> {
        let start = std::time::Instant::now().checked_sub(FAULT_LASTS);
        let recent = self.faults.since(start.unwrap_or(self.pools().made));
        (!self.has_room()).then_some(DatabaseFault::DiskFull).or(recent)
    }

    pub(crate) fn clear_fault(&self) {
        self.faults.clear();
    }

    /// Whether the disk has room besides the reserve. PostgreSQL does not say.
    pub(crate) fn has_room(&self) -> bool {
        self.reserve.as_ref().is_none_or(Reserve::refill)
    }

    /// Frees a little of the disk. Returns false if the reserve has no more.
    pub(crate) fn use_reserve(&self) -> bool {
        self.reserve.as_ref().is_some_and(Reserve::give_up_some)
    }

    pub(crate) fn time_writing(&self) -> Duration {
        self.waiting.time_held()
    }

    pub fn free_bytes(&self) -> Option<u64> {
        self.reserve.as_ref()?.free_bytes()
    }

    pub async fn close(&self) {
        self.pools().close().await;
    }
}

impl Db {
    /// Begins a transaction on an SQLite database that is not the service's.
    pub(super) async fn apart(pool: Pool, now: Time) -> Result<Self> {
        Ok(Self {
            connection: Box::pin(pool.take(Some("BEGIN"))).await?,
            engine: Engine::Sqlite,
            watch: Watch::apart(),
            readers: pool,
            write_lock: None,
            rows_changed: 0,
            now,
        })
    }

    /// Returns once the transaction is durable.
    pub async fn commit(mut self) -> Result<()> {
        // SQLite checkpoints during a commit, which would delay a waiting revocation. After a long
        // write, run the checkpoint on a read connection instead, where it blocks no writer.
        let is_long = self.engine == Engine::Sqlite
            && self.write_lock.as_ref().is_some_and(WriteLock::is_long);
        if is_long {
            self.script("PRAGMA wal_autocheckpoint = 0".into()).await?;
        }
        self.watch.over(self.connection.commit()).await?;
        if is_long {
            tokio::spawn(async move {
                self.readers.take(None).await?.script("PRAGMA wal_checkpoint".into()).await
            });
        }
        Ok(())
    }

    pub(super) async fn script(&mut self, text: String) -> Result<()> {
        self.watch.clone().over(self.connection.script(text)).await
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
            let found = self.watch.clone().over(self.connection.execute(query, Vec::new())).await?;
            anyhow::ensure!(found == 0, Interrupted);
        }
        Ok(())
    }
}
