//! A write: one transaction that holds changes, their audit records and the rebuilt lists. Dropping
//! a write before [`Write::finish`] rolls it back.

use std::collections::{BTreeMap, BTreeSet};

use keylist::accounts::PersonId;
use keylist::head::Record;
use keylist::list::AccountRecord;
use keylist::{Fingerprint, Name, PersonName};
use keyvouch_api::approvals::ChangeStep;

use crate::audit::effect::{Effect, Reach};
use crate::audit::event::Event;
use crate::audit::sql::Entry;
use crate::auth::Actor;
use crate::auth::permissions::has_admin;
use crate::clusters::lookup::find_cluster;
use crate::clusters::sql::ClusterRow;
use crate::db::{Db, Origin, Priority};
use crate::error::{Code, Error, Result};
use crate::lists;
use crate::lists::audience::Audience;
use crate::service::Service;

pub struct Write<'a> {
    pub(crate) service: &'a Service,
    pub(crate) actor: Actor,
    pub(crate) db: Db,
    pub(crate) origin: Origin,
    pub(crate) is_dry_run: bool,
    /// Whether a lost record is being replayed. Its side effects have records of their own.
    pub(crate) is_replaying: bool,
    /// Whether the caller sees to it that an admin and the break-glass keys remain, by the end.
    pub(crate) is_guarded_by_caller: bool,
    pub(crate) warnings: Vec<String>,
    touched: BTreeMap<Name, Touched>,
    pub(crate) removed: Vec<ClusterRow>,
    /// People being changed. Once the change is recorded, their new keys are rebuilt in the lists.
    changing: Vec<PersonName>,
    /// People whose accounts the commit must look at again, by cluster. `None` is all clusters.
    pub(crate) changed_accounts: BTreeMap<Option<Name>, BTreeSet<PersonId>>,
    must_keep_admin: bool,
    /// The clusters that the next audit record concerns, besides those that its event shows.
    pub(crate) concerned: BTreeSet<Name>,
    /// The clusters whose nodes must witness this write even if their list stays. `None` is all.
    pub(crate) witnesses: BTreeSet<Option<Name>>,
    /// The standing access that this write gives in clusters which require approval for it.
    pub(crate) to_approve: BTreeMap<Name, Vec<ChangeStep>>,
    pub(crate) recorded: Vec<Recorded>,
    last_record: Option<Record>,
}

/// One of a write's audit records.
pub(crate) struct Recorded {
    pub action: &'static str,
    pub cluster: Option<Name>,
    pub effect: Effect,
}

/// A cluster that this write changes, and whose list therefore gets a new generation.
pub(crate) struct Touched {
    pub cluster: ClusterRow,
    /// Keys whose grants or bans have changed.
    pub keys: BTreeSet<Fingerprint>,
    pub accounts: BTreeMap<PersonId, Option<AccountRecord>>,
    /// The nodes to wake, besides those that the list's differences show.
    pub audience: Audience,
}

impl Service {
    pub(crate) async fn begin(&self, actor: &Actor) -> Result<Write<'_>> {
        self.begin_at(Priority::Ordinary, actor).await
    }

    pub(crate) async fn begin_at(&self, priority: Priority, actor: &Actor) -> Result<Write<'_>> {
        let mut db = self.store.write_at(priority).await?;
        // Asked with the lock, because it is the writes queued behind a revocation that would delay it.
        if priority == Priority::Ordinary && self.fleet.is_delivering_bans() {
            drop(db);
            self.fleet.give_way_to_bans().await;
            db = self.store.write_at(priority).await?;
        }
        // Authenticate again: the previous write may have removed the actor's permissions.
        let actor = match &actor.credential {
            Some(credential) => Actor::identify(&mut db, credential.digest, actor.address).await?,
            None => actor.clone(),
        };
        Ok(Write::new(self, db, actor))
    }
}

impl<'a> Write<'a> {
    pub(crate) fn new(service: &'a Service, mut db: Db, actor: Actor) -> Self {
        db.now = service.now();
        let origin = actor.origin(db.now);
        Self {
            service,
            actor,
            db,
            origin,
            is_dry_run: false,
            is_replaying: false,
            is_guarded_by_caller: false,
            warnings: Vec::new(),
            touched: BTreeMap::new(),
            removed: Vec::new(),
            changing: Vec::new(),
            changed_accounts: BTreeMap::new(),
            must_keep_admin: false,
            concerned: BTreeSet::new(),
            witnesses: BTreeSet::new(),
            to_approve: BTreeMap::new(),
            recorded: Vec::new(),
            last_record: None,
        }
    }

    pub(crate) async fn cluster(&mut self, name: &str) -> Result<ClusterRow> {
        let stored = find_cluster(&mut self.db, name).await?;
        Ok(self.as_touched(&stored).clone())
    }

    /// The cluster with the settings and the generation that the commit will give it.
    pub(crate) fn as_committed(&self, cluster: &ClusterRow) -> ClusterRow {
        let is_touched = self.touched.contains_key(&cluster.name);
        let cluster = self.as_touched(cluster);
        ClusterRow { counter: cluster.counter + u64::from(is_touched), ..cluster.clone() }
    }

    /// Returns the cluster including this write's uncommitted changes to it.
    pub(crate) fn as_touched<'c>(&'c self, cluster: &'c ClusterRow) -> &'c ClusterRow {
        self.touched.get(&cluster.name).map_or(cluster, |touched| &touched.cluster)
    }

    pub(crate) async fn remove_cluster(&mut self, cluster: &ClusterRow) -> Result<()> {
        self.touched.remove(&cluster.name);
        self.removed.push(cluster.clone());
        Ok(self.db.delete_cluster(&cluster.name).await?)
    }

    /// Cancels the check requested so far by [`Self::require_remaining_admin`], but not later ones.
    pub(crate) fn cancel_admin_check(&mut self) {
        self.must_keep_admin = false;
    }

    /// Marks the cluster as changed, so its list gets a new generation. [`Self::finish`] saves any
    /// edits to the returned `cluster`, and rebuilds the list's records for the returned `keys`.
    pub(crate) fn touch(&mut self, cluster: &ClusterRow) -> &mut Touched {
        let untouched = || Touched {
            cluster: cluster.clone(),
            keys: BTreeSet::new(),
            accounts: BTreeMap::new(),
            audience: Audience::default(),
        };
        self.touched.entry(cluster.name.clone()).or_insert_with(untouched)
    }

    /// Marks these keys' records for rebuilding in the named cluster's list, if the cluster exists.
    pub(crate) async fn touch_keys(
        &mut self,
        cluster: &Name,
        keys: impl IntoIterator<Item = Fingerprint> + Send,
    ) -> Result<()> {
        if let Some(cluster) = self.db.cluster(cluster.as_str()).await? {
            self.touch(&cluster).keys.extend(keys);
        }
        Ok(())
    }

    /// Returns the clusters that this write has changed so far, with those changes.
    pub(crate) fn touched(&self) -> Vec<ClusterRow> {
        self.touched.values().map(|touched| touched.cluster.clone()).collect()
    }

    pub(crate) fn touched_keys(&self, cluster: &Name) -> Vec<Fingerprint> {
        self.touched.get(cluster).into_iter().flat_map(|touched| &touched.keys).copied().collect()
    }

    /// Call this before changing a person or their keys. It marks for rebuilding their account and the
    /// keys that their grants cover, both now and after the change, and requires that an admin remains.
    pub(crate) async fn before_changing(&mut self, person: &PersonName) -> Result<()> {
        self.require_remaining_admin().await?;
        self.changing.push(person.clone());
        self.touch_accounts(None, std::slice::from_ref(person)).await?;
        self.touch_keys_of(std::slice::from_ref(person)).await
    }

    async fn touch_keys_of(&mut self, people: &[PersonName]) -> Result<()> {
        let mut listed = self.db.covered_keys_of(people).await?;
        listed.sort_unstable();
        for keys in listed.chunk_by(|a, b| a.0 == b.0) {
            self.touch_keys(&keys[0].0, Vec::from_iter(keys.iter().map(|(_, key)| *key))).await?;
        }
        Ok(())
    }

    /// Makes [`Self::record`] fail if the change removes the last admin. Call it before the change.
    pub(crate) async fn require_remaining_admin(&mut self) -> Result<()> {
        if !(self.must_keep_admin || self.is_replaying || self.is_guarded_by_caller) {
            self.must_keep_admin = has_admin(&mut self.db).await?;
        }
        Ok(())
    }

    /// Call this for a change to something that a source may own. `what` names it in the warning.
    pub(crate) fn warn_if_owned(&mut self, owner: &Option<Name>, what: impl std::fmt::Display) {
        self.warnings.extend(owner.iter().map(|source| {
            format!("the source `{source}` owns {what}, so its next apply will undo this unless you change its files too")
        }));
    }

    /// Adds an audit record without the checks of [`Self::record`].
    pub(crate) async fn record_side_effect(
        &mut self,
        cluster: Option<&Name>,
        event: Event,
    ) -> Result<()> {
        if self.is_replaying {
            return Ok(());
        }
        Box::pin(self.note_standing_access(cluster, &event)).await?;
        self.append(self.entry(&self.actor, cluster, &event)?).await?;
        let effect = event.effect();
        // A node's heads name its enrolment, so that it can prove that the database has forgotten it.
        if effect.takes > Reach::Nothing || matches!(event, Event::NodeEnrolled { .. }) {
            self.witnesses.insert(cluster.cloned());
        }
        self.recorded.push(Recorded { action: event.action(), cluster: cluster.cloned(), effect });
        Ok(())
    }

    pub(crate) async fn append(&mut self, mut entry: Entry) -> Result<()> {
        self.db.append_audit(std::slice::from_mut(&mut entry)).await?;
        self.follow(&entry).await
    }

    /// Takes `entry`, which is in the trail, as the record of what has just been changed.
    pub(crate) async fn follow(&mut self, entry: &Entry) -> Result<()> {
        self.last_record = Some(entry.record());
        self.show_to_clusters(entry).await
    }

    pub(crate) fn entry(
        &self,
        actor: &Actor,
        cluster: Option<&Name>,
        event: &Event,
    ) -> Result<Entry> {
        Ok(Entry {
            seq: 0,
            hash: String::new(),
            at: self.origin.at,
            actor: actor.name.clone(),
            address: actor.address.map(|address| address.to_string()),
            action: event.action().into(),
            cluster: cluster.map(Name::to_string),
            detail: event.detail(actor.permissions.workload.as_ref())?,
        })
    }

    /// Completes a change: checks that an admin remains if that was required, ends short grants
    /// that depended on what the change removed, and adds the change's audit record.
    pub(crate) async fn record(&mut self, cluster: Option<&Name>, event: Event) -> Result<()> {
        self.check_pending().await?;
        if event.can_end_short_grants() {
            self.end_orphaned_short_grants().await?;
        }
        self.record_side_effect(cluster, event).await
    }

    /// Runs the deferred last-admin check, and marks changed people's new keys for rebuilding.
    pub(crate) async fn check_pending(&mut self) -> Result<()> {
        if std::mem::take(&mut self.must_keep_admin) && !has_admin(&mut self.db).await? {
            let error = Error::new(Code::LastAdmin, "this would remove the last admin");
            return Err(error.hint("make another one first"));
        }
        let changing = std::mem::take(&mut self.changing);
        self.touch_keys_of(&changing).await
    }

    /// Records the event and commits, for a write that does not go through [`Service::run`].
    pub(crate) async fn commit(mut self, cluster: Option<&Name>, event: Event) -> Result<()> {
        self.record(cluster, event).await?;
        self.finish().await
    }

    /// Gives each touched cluster its new list and generation. Returns those clusters.
    pub(crate) async fn build_lists(&mut self) -> Result<Vec<ClusterRow>> {
        let mut clusters = Vec::new();
        let Some(record) = self.last_record else { return Ok(clusters) };
        self.list_changed_accounts().await?;
        for Touched { mut cluster, keys, accounts, mut audience } in
            std::mem::take(&mut self.touched).into_values()
        {
            audience.everyone |= self.is_replaying;
            cluster.root = lists::rebuild(&mut self.db, &cluster, keys, &mut audience).await?;
            cluster.root =
                lists::set_accounts(&mut self.db, &cluster, accounts, &mut audience).await?;
            cluster.counter += 1;
            cluster.change = cluster.change.then(record.hash.0);
            cluster.record = Some(record);
            self.db.make_due(&mut cluster, audience).await?;
            self.db.update_cluster(&mut cluster).await?;
            self.db.insert_change(&cluster).await?;
            clusters.push(cluster);
        }
        Ok(clusters)
    }

    /// Like [`Self::finish`], but also commits bookkeeping that needs no audit record.
    pub(crate) async fn finish_even_unrecorded(self) -> Result<()> {
        if self.last_record.is_some() { self.finish().await } else { Ok(self.db.commit().await?) }
    }

    /// Builds the new lists and commits. Rolls back if this is a dry run or nothing was recorded.
    pub(crate) async fn finish(mut self) -> Result<()> {
        let Some(record) = self.last_record else { return Ok(()) };
        self.check_pending().await?;
        let mut clusters = self.build_lists().await?;
        if self.is_dry_run {
            return Ok(());
        }
        for name in &self.witnesses {
            clusters.extend(self.db.set_record(name.as_ref(), record).await?);
        }
        let Service { store, fleet, audit_log, .. } = self.service;
        self.db.save_time(&store.clock).await?;
        self.db.commit().await?;
        store.clear_fault();
        self.removed.iter().for_each(|cluster| fleet.clusters.forget(cluster));
        clusters.into_iter().for_each(|cluster| fleet.clusters.publish(cluster));
        for Recorded { action, cluster, .. } in &self.recorded {
            tracing::info!(actor = %self.actor.name, cluster = cluster.as_ref().map(Name::as_str), "{action}");
        }
        audit_log.catch_up_with(record.seq).await;
        Ok(())
    }
}
