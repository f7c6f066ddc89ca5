//! Keeping this replica's cached clusters in step with a database that other replicas write to.
//!
//! The replica rereads the clusters from the database several times a second, and before it signs
//! anything for a node. A change wakes the nodes that wait for one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::rollback::should_be_known;
use crate::fleet::Answers;
use crate::lock::lock;
use crate::prelude::*;
use crate::setup::HOST;

/// If rereading the clusters takes longer than this, the database counts as unavailable.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

impl Service {
    /// Rereads the clusters from the database into the cache. Concurrent calls share one read.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        let called = Instant::now();
        let mut last = self.fleet.last_read.lock().await;
        let is_up = match *last {
            Some((began, is_up)) if began >= called => is_up,
            // A read failed while this call waited for the lock, so do not wait for another.
            Some((_, false)) if called.elapsed() > READ_TIMEOUT / 10 => false,
            before => {
                let began = Instant::now();
                let read = tokio::time::timeout(READ_TIMEOUT, self.read_clusters()).await;
                let read = read.map_err(Into::into).flatten();
                match (&read, before) {
                    (Err(error), None | Some((_, true))) => {
                        tracing::error!(
                            "the database is unavailable, so nothing is signed: {error:#}"
                        )
                    }
                    (Err(_), Some((_, false))) => self.store.reconnect(),
                    (Ok(()), Some((_, false))) => tracing::info!("the database is back"),
                    _ => {}
                }
                last.insert((began, read.is_ok())).1
            }
        };
        is_up.then_some(()).ok_or_else(|| {
            Error::new(Code::Unavailable, "the database does not answer")
                .hint("see the service's log")
        })
    }

    pub(crate) async fn catch_up_for(&self, signers: Vec<()>) -> Answers<()> {
        Ok(vec![self.catch_up().await; signers.len()])
    }

    async fn read_clusters(&self) -> anyhow::Result<()> {
        let view = |name| self.fleet.clusters.get(name);
        let before = self.fleet.clusters.all();
        let mut db = self.store.poll().await?;
        let rows = db.all_clusters().await?;
        let newest_keys = db.newest_keys().await?;
        *lock(&self.fleet.newest_keys) = newest_keys.unwrap_or_default();
        let mut lost = Vec::new();
        for (name, known) in &before {
            match rows.iter().find(|row| row.name == *name && row.seq == known.seq) {
                None => self.fleet.clusters.forget(known),
                Some(row)
                    if row.position() == known.position() && row.revision >= known.revision => {}
                Some(row)
                    if row.revision > known.revision && !should_be_known(row, known.position()) => {
                }
                Some(row)
                    if row.revision > known.revision
                        && db.is_in_history(name, &known.position()).await? => {}
                Some(_) => lost.push(known.clone()),
            }
        }
        drop(db);
        for known in lost {
            self.handle_rollback(&known).await?;
        }
        for row in &rows {
            // Do not put back in the cache a cluster that was removed since `rows` was read.
            if view(&row.name).is_some()
                || before.get(&row.name).is_none_or(|known| known.seq != row.seq)
            {
                self.fleet.clusters.publish(row.clone());
            }
        }
        Ok(())
    }

    /// Halts a cluster whose cached state the database has lost, as after a failover.
    async fn handle_rollback(&self, known: &Arc<ClusterRow>) -> Result<()> {
        self.fleet.nodes.cached.invalidate_all();
        self.fleet.history.found.invalidate_all();
        let halted =
            self.halt(Actor::named("service", None), &known.name, known.position()).await?;
        self.fleet.clusters.forget(known);
        halted.into_iter().for_each(|row| self.fleet.clusters.publish(row));
        Ok(())
    }

    /// Fails unless this replica has the newest signing keys and, on PostgreSQL, can reread the
    /// clusters now. SQLite has no other writer, so the cached clusters are always current.
    pub(crate) async fn check_may_sign(&self) -> Result<()> {
        if self.store.is_shared() {
            self.fleet.queues.signers.ask(()).await?;
        }
        if self.has_superseded_keys() {
            return Err(Error::new(Code::Unavailable, "newer keys than this replica's have signed")
                .hint("copy keys/ from the replica that has them, or if they are lost run `keyvouch rotate signing-key`"));
        }
        Ok(())
    }

    pub(crate) fn has_superseded_keys(&self) -> bool {
        *lock(&self.fleet.newest_keys) > self.keyring().rank()
    }

    /// If this replica's signing keys are newer than the database knows of, records their version
    /// for other replicas, and makes every node sync. Nodes then refuse the old keys.
    pub async fn announce_keys(&self) -> Result<()> {
        let (root_version, serial) = self.keyring().rank();
        if *lock(&self.fleet.newest_keys) >= (root_version, serial) {
            return Ok(());
        }
        let mut write = self.begin(&Actor::named(HOST, None)).await?;
        if write.db.newest_keys().await? >= Some((root_version, serial)) {
            return Ok(());
        }
        write.db.set_newest_keys((root_version, serial)).await?;
        for cluster in write.db.all_clusters().await? {
            write.touch(&cluster);
        }
        let event = Event::SigningKeysRotated { root_version, serial };
        write.commit(None, event).await
    }
}
