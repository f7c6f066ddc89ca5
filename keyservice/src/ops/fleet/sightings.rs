//! What nodes report of themselves, gathered in memory and saved for many at once.

use std::collections::HashMap;
use std::sync::Mutex;

use keylist::protocol::Report;
use keylist::{Name, Time};

use super::{Member, clipped, lock};
use crate::ops::{Result, Service, now};
use crate::store::clusters::ClusterRow;
use crate::store::nodes::Sighting;

#[derive(Default)]
pub(super) struct Unsaved {
    by_node: Mutex<HashMap<Name, Sighting>>,
    /// Held while saving, so that whoever gets it next knows that all earlier ones are durable.
    saving: tokio::sync::Mutex<()>,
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
            helper_version: report.helper_version.as_deref().map(clipped),
            error: report.error.as_deref().map(clipped),
            krl_read_by_sshd: report.krl_read_by_sshd,
        })
    }

    /// Returns once every sighting added so far is durable.
    pub(in crate::ops) async fn save_sightings(&self) -> Result<()> {
        let unsaved = &self.fleet.sightings;
        let _turn = unsaved.saving.lock().await;
        if lock(&unsaved.by_node).is_empty() {
            return Ok(());
        }
        let mut db = self.store.write().await?;
        let mut taken = Taken(unsaved, lock(&unsaved.by_node).drain().collect());
        db.record_sightings(&taken.1).await?;
        db.commit().await?;
        taken.1.clear();
        Ok(())
    }
}
