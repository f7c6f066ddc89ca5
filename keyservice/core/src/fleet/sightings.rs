//! What nodes report of themselves, gathered in memory and saved for many at once.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use keylist::protocol::Report;
use keylist::{Name, Time};
use tokio::sync::{Notify, oneshot};

use super::{Member, clipped, lock};
use crate::clock::now;
use crate::clusters::sql::ClusterRow;
use crate::error::Result;
use crate::nodes::sql::Sighting;
use crate::service::Service;

/// In one transaction, which operators' writes must wait for.
const SAVED_AT_ONCE: usize = 2000;

#[derive(Default)]
pub(super) struct Unsaved {
    by_node: Mutex<HashMap<Name, Sighting>>,
    /// Held while saving, so that whoever gets it next knows that all earlier ones are durable.
    saving: tokio::sync::Mutex<()>,
    /// Who waits for the next save, which is then due at once.
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    is_due: Notify,
}

impl Unsaved {
    pub(super) fn add(&self, node: &Name, mut sighting: Sighting) {
        let mut by_node = lock(&self.by_node);
        if let Some(other) = by_node.get(node) {
            let (lease, confirmed) =
                (sighting.lease.max(other.lease), sighting.confirmed.max(other.confirmed));
            let later = if other.at > sighting.at { other.clone() } else { sighting };
            sighting = Sighting { lease, confirmed, ..later };
        }
        by_node.insert(node.clone(), sighting);
    }
}

/// Puts the sightings back unless they were saved, also if the save is abandoned.
struct Taken<'a>(&'a Unsaved, Vec<(Name, Sighting)>);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.1.drain(..).for_each(|(node, sighting)| self.0.add(&node, sighting));
    }
}

impl Service {
    pub async fn report(&self, member: &Member, report: &Report) -> Result<()> {
        let sighting = self.sighting(&member.cluster, report).await?;
        self.fleet.sightings.add(&member.node().id, sighting);
        Ok(())
    }

    /// A list from a history that the database does not know confirms nothing.
    pub(super) async fn sighting(&self, cluster: &ClusterRow, report: &Report) -> Result<Sighting> {
        let installed = match report.installed {
            Some(position) if self.is_in_history(cluster, position).await? => {
                Some(position.generation)
            }
            _ => None,
        };
        Ok(Sighting {
            at: now(),
            lease: Time::from_unix_ms(0),
            installed,
            confirmed: installed.filter(|_| report.krl_current),
            krl_current: installed.is_some() && report.krl_current,
            helper_version: report.helper_version.as_deref().map(clipped),
            error: report.error.as_deref().map(clipped),
            krl_read_by_sshd: report.krl_read_by_sshd,
        })
    }

    /// Never returns. It saves twice a second, and at once for whoever waits.
    pub(super) async fn keep_saving_sightings(&self) {
        let unsaved = &self.fleet.sightings;
        loop {
            let _ =
                tokio::time::timeout(Duration::from_millis(500), unsaved.is_due.notified()).await;
            let waiting = std::mem::take(&mut *lock(&unsaved.waiting));
            if self.save_sightings().await.is_ok() {
                waiting.into_iter().for_each(|waiter| _ = waiter.send(()));
            }
        }
    }

    /// Whether every sighting added so far became durable within `patience`. Giving up abandons
    /// no transaction.
    pub(crate) async fn sightings_saved(&self, patience: Duration) -> bool {
        let (waiter, saved) = oneshot::channel();
        lock(&self.fleet.sightings.waiting).push(waiter);
        self.fleet.sightings.is_due.notify_one();
        matches!(tokio::time::timeout(patience, saved).await, Ok(Ok(())))
    }

    /// Returns once every sighting added so far is durable.
    pub(crate) async fn save_sightings(&self) -> Result<()> {
        let unsaved = &self.fleet.sightings;
        let _turn = unsaved.saving.lock().await;
        if lock(&unsaved.by_node).is_empty() {
            return Ok(());
        }
        let mut db = self.store.write().await?;
        let mut taken = Taken(unsaved, lock(&unsaved.by_node).drain().collect());
        loop {
            let rest = taken.1.len().saturating_sub(SAVED_AT_ONCE);
            db.record_sightings(&taken.1[rest..]).await?;
            db.commit().await?;
            taken.1.truncate(rest);
            if rest == 0 {
                return Ok(());
            }
            db = self.store.write().await?;
        }
    }
}
