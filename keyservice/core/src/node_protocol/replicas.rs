//! Keeping this replica's cached clusters in step with a database that other replicas write to.
//!
//! The replica rereads the clusters from the database several times a second, and before it signs
//! anything for a node. A change wakes the nodes that wait for one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::rollback::Seen;
use crate::db::DatabaseFault;
use crate::fleet::Answers;
use crate::lock::lock;
use crate::prelude::*;

/// If rereading the clusters takes longer than this, the database counts as unavailable.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

impl Service {
    /// Rereads the clusters from the database into the cache. Concurrent calls share one read.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        let called = Instant::now();
        let mut last = self.fleet.last_read.lock().await;
        let was_down = match &*last {
            Some((began, outcome)) if *began >= called => return outcome.clone(),
            // A read failed while this call waited for the lock, so do not wait for another.
            Some((_, Err(error))) if called.elapsed() > READ_TIMEOUT / 10 => {
                return Err(error.clone());
            }
            before => matches!(before, Some((_, Err(_)))),
        };
        let began = Instant::now();
        let read = tokio::time::timeout(READ_TIMEOUT, self.read_clusters()).await;
        let read = read.map_err(Into::into).flatten();
        match &read {
            Err(_) if was_down => self.store.reconnect(),
            Err(error) => {
                tracing::error!("the database is unavailable, so nothing is signed: {error:#}")
            }
            Ok(()) if was_down => tracing::info!("the database is back"),
            Ok(()) => {}
        }
        let outcome = read.map_err(|error| match error.downcast_ref::<DatabaseFault>() {
            Some(fault) => Error::from(*fault),
            None => Error::new(Code::Unavailable, "the database does not answer")
                .hint("see the service's log"),
        });
        last.insert((began, outcome)).1.clone()
    }

    pub(crate) async fn catch_up_for(&self, signers: Vec<()>) -> Answers<()> {
        Ok(vec![self.catch_up().await; signers.len()])
    }

    async fn read_clusters(&self) -> anyhow::Result<()> {
        let view = |name| self.fleet.clusters.get(name);
        let before = self.fleet.clusters.all();
        let (mut db, fault) = self.store.poll().await?;
        fault.map_or(Ok(()), Err)?;
        self.clock().follow(db.believed_time().await?);
        let rows = db.all_clusters().await?;
        let newest_keys = db.newest_keys().await?;
        *lock(&self.fleet.newest_keys) = newest_keys.unwrap_or_default();
        let mut lost = Vec::new();
        for (name, known) in &before {
            let row = rows.iter().find(|row| row.name == *name);
            let is_same = row.is_some_and(|row| row.seq == known.seq);
            let seen = Seen::of_row(known, db.now);
            let has_moved =
                row.is_none_or(|row| (row.position(), row.record) != (seen.position, seen.record));
            // A halt that the database has lost shows only in the revision.
            if row.is_some_and(|row| is_same && row.revision < known.revision)
                || has_moved
                    && (is_same || seen.record.is_some())
                    && seen.is_lost(&mut db, row).await?
            {
                lost.push(known.clone());
            } else if !is_same {
                self.fleet.clusters.forget(known);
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
            self.halt(Actor::named("service", None), &Seen::of_row(known, self.now())).await?;
        self.fleet.clusters.forget(known);
        halted.into_iter().for_each(|row| self.fleet.clusters.publish(row));
        Ok(())
    }

    /// Fails unless this replica has the newest signing keys, and has just read the clusters from
    /// a database that takes writes. SQLite has no other writer, so there the cache is current.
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
        let mut write = self.begin(&Actor::host()).await?;
        if write.db.newest_keys().await? >= Some((root_version, serial)) {
            return Ok(());
        }
        write.db.set_newest_keys((root_version, serial)).await?;
        for cluster in write.db.all_clusters().await? {
            write.touch(&cluster).audience.everyone = true;
        }
        let event = Event::SigningKeysRotated { root_version, serial };
        write.commit(None, event).await
    }
}
