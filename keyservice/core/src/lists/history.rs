//! What a cluster's earlier lists admitted. A node that lags still goes by one of them.

use std::collections::{HashMap, HashSet};

use keylist::decision::{Form, check_strength};
use keylist::head::Generation;
use keylist::list::{Edited, Grant, KeyRecord};
use keylist::{Fingerprint, PersonName, PublicKey};

use super::sql::{EffectiveGrant, ListedSince, grants_that_fit};
use crate::clusters::sql::ClusterRow;
use crate::db::prelude::*;

row! {
    struct ListedKey {
        fingerprint: Fingerprint,
        person: Option<PersonName>,
        since: ListedSince,
    }
}

/// One step of a rebuild: some keys' new grants and bans, and what the list had for them.
pub(super) struct Step<'a> {
    pub cluster: &'a ClusterRow,
    pub old_min_rsa_bits: u32,
    pub edited: &'a Edited,
    /// Each slice holds one key's grants.
    pub grants: &'a [&'a [EffectiveGrant]],
    pub banned: &'a HashSet<Fingerprint>,
}

impl Step<'_> {
    /// The key, and the grants by which the old list admitted it.
    fn old(&self, key: &Fingerprint) -> Option<(PublicKey, Vec<Grant>)> {
        let record =
            self.edited.old_records.get(key).filter(|_| !self.edited.old_revocations.contains(key));
        let record: KeyRecord = serde_json::from_slice(record?).ok()?;
        let key = record.key.parse().ok()?;
        check_strength(&key, Form::Any, self.old_min_rsa_bits).ok()?;
        Some((key, record.grants.iter().filter_map(|grant| grant.parse()).collect()))
    }

    /// The grants by which the new list admits one key, by their ids.
    fn new_grants(&self, grants: &[EffectiveGrant]) -> HashMap<Name, Grant> {
        let EffectiveGrant { fingerprint, public_key, .. } = &grants[0];
        let is_strong =
            check_strength(public_key, Form::Any, self.cluster.settings.min_rsa_bits).is_ok();
        let admitted =
            (is_strong && !self.banned.contains(fingerprint)).then(|| grants_that_fit(grants));
        admitted.into_iter().flatten().map(|grant| (grant.id.clone(), grant)).collect()
    }
}

/// An upgrade that only names the person in an own-account grant changes nothing for a node.
fn is_unchanged(old: &Grant, new: &Grant) -> bool {
    old == new
        || (old.info.is_none()
            && new.person().is_some()
            && *old == Grant { info: None, ..new.clone() })
}

impl Db {
    /// Stores the grants that the step ends. Returns since when each of the others has been listed.
    pub(super) async fn record_history(
        &mut self,
        step: Step<'_>,
    ) -> Result<HashMap<Fingerprint, ListedSince>> {
        let cluster = step.cluster;
        let next = Generation { epoch: cluster.epoch, counter: cluster.counter + 1 };
        let new = step.grants.iter().map(|grants| (grants[0].fingerprint, step.new_grants(grants)));
        let new = HashMap::<_, _>::from_iter(new);
        let as_new =
            |grants: &HashMap<Name, _>| grants.keys().map(|id| (id.clone(), next)).collect();
        let mut since = HashMap::<_, ListedSince>::from_iter(
            new.iter().map(|(key, grants)| (*key, as_new(grants))),
        );

        let mut ended = Vec::new();
        let old_keys = Vec::from_iter(step.edited.old_records.keys().copied());
        for listed in self.listed_keys(&cluster.name, &old_keys).await? {
            let ListedKey { fingerprint, person, .. } = &listed;
            let Some((public_key, old)) = step.old(fingerprint) else { continue };
            for grant in old {
                let began = listed.since.get(&grant.id).copied().unwrap_or_default();
                if new
                    .get(fingerprint)
                    .and_then(|new| new.get(&grant.id))
                    .is_some_and(|new| is_unchanged(&grant, new))
                {
                    since.entry(*fingerprint).or_default().insert(grant.id, began);
                } else if grant.expires_at.is_none_or(|at| at > self.now) {
                    ended.push(columns! {
                        fingerprint, public_key, person, cluster: cluster.name, ended_at: self.now,
                        person_id: grant.person(), privileges: grant.privileges(),
                        since_epoch: began.epoch, since_counter: began.counter,
                        until_epoch: next.epoch, until_counter: next.counter;
                        grant { id, account, options, nodes, expires_at, break_glass }
                    });
                }
            }
        }
        let any_node = sql!("SELECT 1 FROM nodes WHERE cluster = $cluster.name");
        if !ended.is_empty() && self.exists(any_node).await? {
            let first = self.next_seq(ended.len()).await?;
            (first..).zip(&mut ended).for_each(|(seq, row)| row.extend(columns! { seq }));
            self.insert_all("ended_grants", ended, "").await?;
        }
        Ok(since)
    }

    async fn listed_keys(
        &mut self,
        cluster: &Name,
        keys: &[Fingerprint],
    ) -> Result<Vec<ListedKey>> {
        let sql =
            sql!("SELECT fingerprint, person, since FROM listed_keys WHERE cluster = $cluster");
        self.all_in(sql, "fingerprint", keys).await
    }

    pub(crate) async fn listed_since(
        &mut self,
        cluster: &Name,
        keys: &[Fingerprint],
    ) -> Result<HashMap<Fingerprint, ListedSince>> {
        let listed = self.listed_keys(cluster, keys).await?;
        Ok(listed.into_iter().map(|key| (key.fingerprint, key.since)).collect())
    }

    /// Deletes the ended grants that no node can still honour, and nodes' outdated versions.
    pub(crate) async fn prune_ended_grants(
        &mut self,
        cluster: &ClusterRow,
        now: keylist::Time,
    ) -> Result<()> {
        if self.exists(sql!("SELECT 1 FROM ended_grants WHERE cluster = $cluster.name")).await? {
            for break_glass in [false, true] {
                // A node that is said to be gone may turn up again, so it counts too.
                let slowest = sql!(
                    "SELECT confirmed_epoch, confirmed_counter FROM nodes WHERE cluster = $cluster.name
                     AND signed_epoch > 0 AND ($break_glass = 1 OR lease > $now) ORDER BY 1, 2 LIMIT 1"
                );
                let (epoch, counter) =
                    self.first(slowest).await?.unwrap_or((cluster.epoch, cluster.counter));
                let over = sql!(
                    "cluster = $cluster.name AND break_glass = $break_glass
                     AND (expires_at < $now OR (until_epoch, until_counter) <= ($epoch, $counter))"
                );
                self.delete_in_batches("ended_grants", "seq", over).await?;
            }
        }
        self.run(sql!(
            "DELETE FROM node_versions WHERE EXISTS (SELECT 1 FROM nodes n WHERE n.id = node
                AND (confirmed_epoch, confirmed_counter) >= (until_epoch, until_counter))"
        ))
        .await
    }
}
