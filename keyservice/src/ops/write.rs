//! A write: one transaction that holds the change, the lists that follow from it and its audit
//! record. Dropped without [`Write::commit`], it leaves nothing behind.

use std::collections::{BTreeMap, BTreeSet};

use keylist::{Fingerprint, Name, PersonName};
use serde::Serialize;

use super::actor::Actor;
use super::{Kind, Result, Service, find_cluster, lists, now};
use crate::api::roles::Role;
use crate::store::audit::Entry;
use crate::store::clusters::ClusterRow;
use crate::store::{Db, Origin};

pub(super) struct Write<'a> {
    service: &'a Service,
    pub actor: Actor,
    pub db: Db,
    pub origin: Origin,
    touched: BTreeMap<Name, Touched>,
    /// People whose keys the commit looks up again.
    changing: Vec<PersonName>,
    must_keep_admin: bool,
}

/// A cluster that gets a new generation.
pub(super) struct Touched {
    pub cluster: ClusterRow,
    /// Keys whose grants or bans have changed.
    pub keys: BTreeSet<Fingerprint>,
}

impl Service {
    pub(super) async fn begin(&self, actor: &Actor) -> Result<Write<'_>> {
        self.begin_with(self.store.write().await?, actor).await
    }

    /// Begins a write that a large batch gives way to: an operator's in a cluster, or else an admin's.
    pub(super) async fn begin_urgently(
        &self,
        actor: &Actor,
        cluster: Option<&str>,
    ) -> Result<(Write<'_>, Option<Name>)> {
        let role = if cluster.is_some() { Role::Operator } else { Role::Admin };
        actor.require(role, cluster)?;
        let mut write = self.begin_with(self.store.write_urgently().await?, actor).await?;
        let Some(name) = cluster else {
            write.actor.require(role, None)?;
            return Ok((write, None));
        };
        let cluster = find_cluster(&mut write.db, &write.actor, role, name).await?;
        Ok((write, Some(cluster.name)))
    }

    async fn begin_with(&self, mut db: Db, actor: &Actor) -> Result<Write<'_>> {
        // The write before this one may have taken the actor's rights away.
        let actor = match &actor.credential {
            Some(credential) => Actor::identify(&mut db, credential.digest, actor.address).await?,
            None => actor.clone(),
        };
        Ok(Write::new(self, db, actor))
    }

    /// Begins a write that takes `role` in a cluster.
    pub(super) async fn begin_in(
        &self,
        actor: &Actor,
        role: Role,
        cluster: &str,
    ) -> Result<(Write<'_>, ClusterRow)> {
        actor.require(role, Some(cluster))?;
        let mut write = self.begin(actor).await?;
        let cluster = find_cluster(&mut write.db, &write.actor, role, cluster).await?;
        Ok((write, cluster))
    }

    /// Begins a write that takes an admin.
    pub(super) async fn begin_as_admin(&self, actor: &Actor) -> Result<Write<'_>> {
        actor.require(Role::Admin, None)?;
        let write = self.begin(actor).await?;
        write.actor.require(Role::Admin, None)?;
        Ok(write)
    }
}

impl<'a> Write<'a> {
    pub fn new(service: &'a Service, db: Db, actor: Actor) -> Self {
        let origin = actor.origin(now());
        Self {
            service,
            actor,
            db,
            origin,
            touched: BTreeMap::new(),
            changing: Vec::new(),
            must_keep_admin: false,
        }
    }

    /// The cluster with what this write has set in it so far.
    pub fn as_touched<'c>(&'c self, cluster: &'c ClusterRow) -> &'c ClusterRow {
        self.touched.get(&cluster.name).map_or(cluster, |touched| &touched.cluster)
    }

    pub async fn remove_cluster(&mut self, cluster: &ClusterRow) -> Result<()> {
        self.touched.remove(&cluster.name);
        Ok(self.db.delete_cluster(&cluster.name).await?)
    }

    /// Lets the commit go through even if no admin is left.
    pub fn forgo_admin(&mut self) {
        self.must_keep_admin = false;
    }

    /// Gives the cluster a new generation at the commit, with what the caller sets in the result.
    pub fn touch(&mut self, cluster: &ClusterRow) -> &mut Touched {
        let untouched = || Touched { cluster: cluster.clone(), keys: BTreeSet::new() };
        self.touched.entry(cluster.name.clone()).or_insert_with(untouched)
    }

    /// Call it before changing these people, their keys or their memberships. Every cluster whose
    /// list holds their keys before or after gets a new generation.
    pub async fn changing(&mut self, people: &[PersonName]) -> Result<()> {
        self.keep_an_admin().await?;
        self.changing.extend_from_slice(people);
        self.touch_reach_of(people).await
    }

    async fn touch_reach_of(&mut self, people: &[PersonName]) -> Result<()> {
        let mut reach = self.db.reach_of(people).await?;
        reach.sort_unstable();
        for keys in reach.chunk_by(|a, b| a.0 == b.0) {
            if let Some(cluster) = self.db.cluster(keys[0].0.as_str()).await? {
                self.touch(&cluster).keys.extend(keys.iter().map(|(_, key)| key));
            }
        }
        Ok(())
    }

    /// Call it before a change that could remove the last admin, and the commit refuses if it has.
    pub async fn keep_an_admin(&mut self) -> Result<()> {
        self.must_keep_admin |= self.db.has_admin(self.origin.at).await?;
        Ok(())
    }

    /// Returns the touched clusters as they now are.
    pub async fn commit(
        mut self,
        action: &str,
        cluster: Option<&Name>,
        detail: &(impl Serialize + Sync),
    ) -> Result<Vec<ClusterRow>> {
        if self.must_keep_admin && !self.db.has_admin(self.origin.at).await? {
            return Err(
                Kind::Conflict.because("this would remove the last admin; make another one first")
            );
        }
        let changing = std::mem::take(&mut self.changing);
        self.touch_reach_of(&changing).await?;
        // The most frequent writes take away nothing that a short grant rests on.
        if !action.starts_with("short_grant.") && !action.starts_with("sign-in.") {
            self.end_orphaned_short_grants().await?;
        }
        let mut entry = Entry {
            seq: 0,
            hash: String::new(),
            at: self.origin.at,
            actor: self.actor.name,
            address: self.actor.address.map(|address| address.to_string()),
            action: action.into(),
            cluster: cluster.map(Name::to_string),
            detail: serde_json::to_string(detail).map_err(anyhow::Error::from)?,
        };
        let record = self.db.append_audit(&mut entry).await?;
        let mut clusters = Vec::new();
        for Touched { mut cluster, keys } in self.touched.into_values() {
            cluster.root =
                lists::rebuild(&mut self.db, &cluster, &Vec::from_iter(keys), entry.at).await?;
            cluster.counter += 1;
            cluster.change = cluster.change.then(record.0);
            self.db.update_cluster(&mut cluster).await?;
            self.db.insert_change(&cluster, entry.at).await?;
            clusters.push(cluster);
        }
        self.db.commit().await?;
        clusters.iter().for_each(|cluster| self.service.fleet.publish(cluster.clone()));
        tracing::info!(actor = %entry.actor, cluster = cluster.map(Name::as_str), "{action}");
        Ok(clusters)
    }
}
