//! Granting single keys, and removing those grants.

mod attribution;
mod batch;
pub mod import;
pub mod pages;
pub(crate) mod proposal;
pub mod sql;

use std::collections::HashSet;

use keylist::decision::{Form, Refusal, judge};
use keylist::{Span, Time};
use keyvouch_api::PartialListing;
use keyvouch_api::import::Import;
use keyvouch_api::keys::{AddKey, AddKeys, AddedKey, AddedKeys, KeyFilter, KeyGrant};
use keyvouch_api::people::Standing;

use self::batch::{Granted, Kind};
use crate::audit::event::KeySummary;
use crate::nodes::census::{Census, Detail};
use crate::prelude::*;

impl Service {
    pub async fn keys(
        &self,
        actor: &Actor,
        cluster: &str,
        filter: KeyFilter,
    ) -> Result<PartialListing<KeyGrant>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        let window = Window::new(filter.limit, filter.after)?;
        let listing = db.key_grants(&cluster.name, &filter, window).await?;
        describe_listing(&mut db, &cluster, listing, filter.unused_for).await
    }

    pub async fn key(&self, actor: &Actor, cluster: &str, id: &str) -> Result<KeyGrant> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        let mut grant = find(&mut db, &cluster, id).await?;
        describe(&mut db, &cluster, std::slice::from_mut(&mut grant), None).await?;
        Ok(grant)
    }
}

/// Fills in how many nodes each grant matches, and why none admits it. Returns for each whether its
/// nodes have recorded all logins since `recorded_since`.
pub(crate) async fn describe(
    db: &mut Db,
    cluster: &ClusterRow,
    grants: &mut [KeyGrant],
    recorded_since: Option<Time>,
) -> Result<Vec<bool>> {
    let keys = Vec::from_iter(grants.iter().map(|grant| grant.fingerprint));
    let banned = HashSet::<_>::from_iter(
        db.banned_keys(&cluster.name, &keys).await?.into_iter().map(|ban| ban.0),
    );
    let selectors = Vec::from_iter(grants.iter().map(|grant| grant.nodes.clone()));
    let detail = if recorded_since.is_some() { Detail::Logins } else { Detail::Labels };
    let counts = Census::counts(db, &cluster.name, &selectors, detail).await?;
    let people = Vec::from_iter(grants.iter().filter_map(|grant| grant.person.clone()));
    let expiries = db.expiries(&people).await?;
    let held_back = db.held_back_among(&people).await?;
    for (grant, (count, _)) in grants.iter_mut().zip(&counts) {
        grant.person_expires_at =
            grant.person.as_ref().and_then(|name| expiries.get(name)).copied();
        let refusal = judge(
            &grant.public_key,
            &proposal::as_listed(grant),
            &cluster.situation(None, db.now),
            Form::Any,
        )
        .err();
        let refusal = banned.contains(&grant.fingerprint).then_some(Refusal::Revoked).or(refusal);
        let person = grant.person.as_ref().filter(|_| !grant.break_glass);
        let held = person.and_then(|name| Standing::HeldBack(*held_back.get(name)?).why_not(name));
        grant.nodes_matched = Some(*count);
        grant.refused = refusal.map(|why| why.to_string()).or(held);
    }
    Ok(counts
        .into_iter()
        .map(|(_, unrecorded_at)| unrecorded_at.is_none() || unrecorded_at < recorded_since)
        .collect())
}

/// With `unused_for`, leaves out the grants whose use in that time may have gone unrecorded.
async fn describe_listing(
    db: &mut Db,
    cluster: &ClusterRow,
    mut listing: Listing<KeyGrant>,
    unused_for: Option<Span>,
) -> Result<PartialListing<KeyGrant>> {
    let since = unused_for.map(|span| db.now - span);
    let are_recorded = describe(db, cluster, &mut listing.items, since).await?;
    let left_out = are_recorded
        .contains(&false)
        .then(|| "grants for nodes that have not recorded all logins in that time".into());
    let mut are_recorded = are_recorded.into_iter();
    listing.items.retain(|_| are_recorded.next() == Some(true));
    Ok(listing.leaving_out(left_out))
}

#[derive(Clone)]
pub struct GrantKey<'a>(pub &'a str, pub AddKey);

impl Change for GrantKey<'_> {
    type Outcome = AddedKey;
    const URGENCY: Urgency = Urgency::Long("key.add");

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<AddedKey> {
        let Self(cluster, key) = self;
        let added =
            write.apply(GrantKeys(cluster, AddKeys { keys: vec![key], dry_run: false })).await;
        Ok(added.map_err(Error::of_only_item)?.items.remove(0))
    }
}

/// Grants all of the keys or none. A refusal lists every bad key.
#[derive(Clone)]
pub struct GrantKeys<'a>(pub &'a str, pub AddKeys);

impl Change for GrantKeys<'_> {
    type Outcome = AddedKeys;

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    fn is_dry_run(&self) -> bool {
        self.1.dry_run
    }

    async fn prepare(&self, _: &Service, _: &Actor) -> Result<Urgency> {
        Ok(batch::urgency("key.add", self.1.keys.len()))
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<AddedKeys> {
        let Self(cluster, request) = self;
        let request = Import {
            keys: request.keys,
            grants: Vec::new(),
            dry_run: request.dry_run,
            skip_invalid: false,
        };
        let Granted { items, .. } =
            batch::grant(write, cluster, &request, Kind::Add, |_, key| key).await?;
        Ok(AddedKeys { created: items.iter().filter(|key| key.created).count(), items, next: None })
    }
}

#[derive(Clone)]
pub struct RemoveKey<'a>(pub &'a str, pub &'a str);

impl Change for RemoveKey<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(cluster, id) = self;
        let cluster = write.cluster(cluster).await?;
        let grant = find(&mut write.db, &cluster, id).await?;
        write.warn_if_owned(&grant.owner, "this grant");
        write.remove_key_grants(&cluster.name, std::slice::from_ref(&grant.id)).await?;
        write.record(Some(&cluster.name), Event::KeyRemoved(KeySummary::of(&grant, None))).await
    }
}

impl Write<'_> {
    /// Stores the grant's terms and person.
    pub(crate) async fn update_key_grant(
        &mut self,
        cluster: &ClusterRow,
        grant: &KeyGrant,
        ttl: Option<Span>,
    ) -> Result<()> {
        self.touch(cluster).keys.insert(grant.fingerprint);
        Ok(self.db.update_key_grant(grant, ttl).await?)
    }

    /// Removes the key grants with these ids, ignoring ids that are not in the cluster.
    pub(crate) async fn remove_key_grants(&mut self, cluster: &Name, ids: &[Name]) -> Result<()> {
        let (ids, keys): (Vec<_>, Vec<_>) =
            self.db.keys_of_grants(cluster, ids).await?.into_iter().unzip();
        self.db.delete_key_grants(&ids).await?;
        if keys.is_empty() { Ok(()) } else { self.touch_keys(cluster, keys).await }
    }
}

pub(crate) async fn find(db: &mut Db, cluster: &ClusterRow, id: &str) -> Result<KeyGrant> {
    let listed_by = format!("key list {}", cluster.name);
    db.key_grant(&cluster.name, id)
        .await?
        .ok_or_else(|| Error::not_found("grant with the id", id, &listed_by))
}
