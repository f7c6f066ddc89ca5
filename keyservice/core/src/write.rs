//! A write: one transaction that holds the change, the lists that follow from it and its audit
//! record. Dropped without [`Write::commit`], it leaves nothing behind.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use keylist::{Digest, Fingerprint, Name, PersonName};
use keyvouch_api::limits;
use keyvouch_api::roles::Role;
use serde::Serialize;

use crate::audit::sql::Entry;
use crate::auth::actor::Actor;
use crate::auth::powers::has_admin;
use crate::clock::now;
use crate::clusters::lookup::find_cluster;
use crate::clusters::sql::ClusterRow;
use crate::db::{Db, Origin, Priority};
use crate::error::{Code, Error, Result};
use crate::lists;
use crate::service::Service;

pub(crate) struct Write<'a> {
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
pub(crate) struct Touched {
    pub cluster: ClusterRow,
    /// Keys whose grants or bans have changed.
    pub keys: BTreeSet<Fingerprint>,
}

impl Service {
    pub(crate) async fn begin(&self, actor: &Actor) -> Result<Write<'_>> {
        self.begin_at(Priority::Ordinary, actor).await
    }

    /// Begins a write that takes `role` in a cluster.
    pub(crate) async fn begin_in(
        &self,
        actor: &Actor,
        role: Role,
        cluster: &str,
    ) -> Result<(Write<'_>, ClusterRow)> {
        self.begin_in_at(Priority::Ordinary, actor, role, cluster).await
    }

    /// Begins a write that takes an admin.
    pub(crate) async fn begin_as_admin(&self, actor: &Actor) -> Result<Write<'_>> {
        self.begin_as_admin_at(Priority::Ordinary, actor).await
    }

    pub(crate) async fn begin_at(&self, priority: Priority, actor: &Actor) -> Result<Write<'_>> {
        let mut db = self.store.write_at(priority).await?;
        // The write before this one may have taken the actor's rights away.
        let actor = match &actor.credential {
            Some(credential) => Actor::identify(&mut db, credential.digest, actor.address).await?,
            None => actor.clone(),
        };
        Ok(Write::new(self, db, actor))
    }

    pub(crate) async fn begin_in_at(
        &self,
        priority: Priority,
        actor: &Actor,
        role: Role,
        cluster: &str,
    ) -> Result<(Write<'_>, ClusterRow)> {
        actor.require(role, Some(cluster))?;
        let mut write = self.begin_at(priority, actor).await?;
        let cluster = find_cluster(&mut write.db, &write.actor, role, cluster).await?;
        Ok((write, cluster))
    }

    pub(crate) async fn begin_as_admin_at(
        &self,
        priority: Priority,
        actor: &Actor,
    ) -> Result<Write<'_>> {
        actor.require(Role::Admin, None)?;
        let write = self.begin_at(priority, actor).await?;
        write.actor.require(Role::Admin, None)?;
        Ok(write)
    }
}

/// Runs a write that [allows interruption](Db::allow_interruption), and again after each one.
pub(crate) async fn giving_way<T, Attempt: Future<Output = Result<T>>>(
    action: &str,
    attempt: impl Fn() -> Attempt,
) -> Result<T> {
    giving_way_for(limits::AFTER_INTERRUPTION, action, attempt).await
}

/// The same for a write that takes access away from many. It gives way for `patience` only, so that
/// nobody can put it off with a stream of small removals.
pub(crate) async fn removing_in_bulk<T, Attempt: Future<Output = Result<T>>>(
    patience: Duration,
    action: &str,
    attempt: impl Fn(Priority) -> Attempt,
) -> Result<T> {
    let start = Instant::now();
    let priority =
        || if start.elapsed() < patience { Priority::BulkRemoval } else { Priority::Urgent };
    giving_way(action, || attempt(priority())).await
}

pub(crate) async fn giving_way_for<T, Attempt: Future<Output = Result<T>>>(
    pause: Duration,
    action: &str,
    attempt: impl Fn() -> Attempt,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(error)
                if error.code == Code::Interrupted && start.elapsed() < limits::GIVING_WAY =>
            {
                tracing::info!("{action} gives way to a revocation or a removal");
                tokio::time::sleep(pause).await;
            }
            outcome => return outcome,
        }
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

    /// The same by its name, if it exists.
    pub async fn touch_keys(
        &mut self,
        cluster: &Name,
        keys: impl IntoIterator<Item = Fingerprint> + Send,
    ) -> Result<()> {
        if let Some(cluster) = self.db.cluster(cluster.as_str()).await? {
            self.touch(&cluster).keys.extend(keys);
        }
        Ok(())
    }

    /// The clusters that get a new generation, with what this write has set in them so far.
    pub fn touched(&self) -> Vec<ClusterRow> {
        self.touched.values().map(|touched| touched.cluster.clone()).collect()
    }

    /// Call it before changing these people or their keys. Every cluster whose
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
            self.touch_keys(&keys[0].0, Vec::from_iter(keys.iter().map(|(_, key)| *key))).await?;
        }
        Ok(())
    }

    /// Call it before a change that could remove the last admin, and the commit refuses if it has.
    pub async fn keep_an_admin(&mut self) -> Result<()> {
        self.must_keep_admin =
            self.must_keep_admin || has_admin(&mut self.db, self.origin.at).await?;
        Ok(())
    }

    /// The commit does this too; a dry run must do it by itself.
    pub async fn check_admin_is_kept(&mut self) -> Result<()> {
        if self.must_keep_admin && !has_admin(&mut self.db, self.origin.at).await? {
            return Err(Error::new(Code::LastAdmin, "this would remove the last admin")
                .hint("make another one first"));
        }
        Ok(())
    }

    /// Adds an audit record before that of the commit, and returns its hash.
    pub async fn record(
        &mut self,
        action: &str,
        cluster: Option<&Name>,
        detail: &(impl Serialize + Sync),
    ) -> Result<Digest> {
        let mut entry = Entry {
            seq: 0,
            hash: String::new(),
            at: self.origin.at,
            actor: self.actor.name.clone(),
            address: self.actor.address.map(|address| address.to_string()),
            action: action.into(),
            cluster: cluster.map(Name::to_string),
            detail: serde_json::to_string(detail).map_err(anyhow::Error::from)?,
        };
        Ok(self.db.append_audit(&mut entry).await?)
    }

    /// Returns the touched clusters as they now are.
    pub async fn commit(
        mut self,
        action: &str,
        cluster: Option<&Name>,
        detail: &(impl Serialize + Sync),
    ) -> Result<Vec<ClusterRow>> {
        self.check_admin_is_kept().await?;
        let changing = std::mem::take(&mut self.changing);
        self.touch_reach_of(&changing).await?;
        // The most frequent writes take away nothing that a short grant rests on.
        if !action.starts_with("short_grant.") && !action.starts_with("sign-in.") {
            self.end_orphaned_short_grants().await?;
        }
        let record = self.record(action, cluster, detail).await?;
        let mut clusters = Vec::new();
        for Touched { mut cluster, keys } in self.touched.into_values() {
            cluster.root =
                lists::rebuild(&mut self.db, &cluster, &Vec::from_iter(keys), self.origin.at)
                    .await?;
            cluster.counter += 1;
            cluster.change = cluster.change.then(record.0);
            self.db.update_cluster(&mut cluster).await?;
            self.db.insert_change(&cluster, self.origin.at).await?;
            clusters.push(cluster);
        }
        self.db.commit().await?;
        clusters.iter().for_each(|cluster| self.service.fleet.publish(cluster.clone()));
        tracing::info!(actor = %self.actor.name, cluster = cluster.map(Name::as_str), "{action}");
        Ok(clusters)
    }
}
