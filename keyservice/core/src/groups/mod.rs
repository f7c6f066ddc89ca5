//! Groups and their members. Only admins change them, since a group can have access in any cluster.

pub mod sql;

use std::collections::{BTreeMap, BTreeSet};

use keylist::PersonName;
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::people::{ChangeMembers, CreateGroup, Group};
use keyvouch_api::roles::RoleBinding;

use crate::access::effects::{Subjects, Watched};
use crate::grants::rules::Expiry;
use crate::near_miss::{Kind, missing};
use crate::people::names::Names;
use crate::prelude::*;

row! {
    pub struct HeldGrant {
        pub cluster: Name,
        pub grant as _: TeamGrant,
    }
}

impl Service {
    pub async fn groups(&self, actor: &Actor, paging: Paging) -> Result<Listing<Group>> {
        actor.authorize(Action::ViewAnyCluster)?;
        Ok(self.store.read().await?.groups(Window::of(paging)?).await?)
    }

    pub async fn group(&self, actor: &Actor, name: &str) -> Result<Group> {
        actor.authorize(Action::ViewAnyCluster)?;
        find(&mut self.store.read().await?, name).await
    }

    /// What a group gives its members, in the clusters that the actor may view.
    pub async fn group_holdings(
        &self,
        actor: &Actor,
        group: &Name,
    ) -> Result<(Vec<HeldGrant>, Vec<RoleBinding>)> {
        let scope = actor.view_scope()?;
        let held = |table| {
            let rows =
                sql!("SELECT * FROM {table} WHERE group_name = $group").among(scope.as_deref());
            rows.then(sql!("ORDER BY seq"))
        };
        let mut db = self.store.read().await?;
        Ok((db.all(held("team_grants")).await?, db.all(held("role_bindings")).await?))
    }
}

impl Change for CreateGroup {
    type Outcome = Group;

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Group> {
        let Self { name } = self;
        if write.db.group(name.as_str()).await?.is_some() {
            return Err(Error::exists(format!("the group {name}"), "group show"));
        }
        write.db.insert_group(&name, &write.origin).await?;
        let group = find(&mut write.db, name.as_str()).await?;
        write.record(None, Event::GroupCreated { group: name }).await?;
        Ok(group)
    }
}

#[derive(Clone)]
pub struct ChangeGroup<'a>(pub &'a str, pub ChangeMembers);

impl Change for ChangeGroup<'_> {
    type Outcome = Group;

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    async fn prepare(&self, _: &Service, _: &Actor) -> Result<Urgency> {
        let ChangeMembers { add, remove, from_provider, ttl, expires_at, .. } = &self.1;
        Ok(match from_provider {
            Some(_) => urgency(usize::MAX, 0),
            None if ttl.is_some() || expires_at.is_some() => urgency(remove.len() + add.len(), 0),
            None => urgency(remove.len(), add.len()),
        })
    }

    fn is_dry_run(&self) -> bool {
        self.1.dry_run == Some(true)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Group> {
        let Self(
            name,
            ChangeMembers { add, remove, from_provider, ttl, expires_at, never_expires, .. },
        ) = self;
        let expiry = Expiry::read(ttl, expires_at, never_expires, write.origin.at)?;
        if add.is_empty() && expiry != Expiry::Unchanged {
            return Err(Error::invalid("add", "an expiry is for the people who are named here")
                .hint("name them"));
        }
        let group = find(&mut write.db, name).await?;
        if let Some(value) = from_provider {
            write.set_from_provider(&group, value).await?;
        }
        let add = existing(&mut write.db, &add).await?;
        let remove = existing(&mut write.db, &remove).await?;
        if let Some(event) = write.change_members(&group.name, (&add, expiry), &remove).await? {
            write.record(None, event).await?;
        }
        find(&mut write.db, name).await
    }
}

impl Watched for ChangeGroup<'_> {
    fn wants_effects(&self) -> bool {
        let ChangeMembers { remove, ttl, expires_at, never_expires, .. } = &self.1;
        !remove.is_empty() || ttl.is_some() || expires_at.is_some() || never_expires.is_some()
    }

    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let ChangeMembers { add, remove, from_provider, .. } = &self.1;
        let mut people = existing(db, &[&add[..], remove].concat()).await?;
        if from_provider.is_some() {
            let group = find(db, self.0).await?;
            people.extend(db.members(&group.name).await?);
            people.extend(db.claimed_groups().await?.into_iter().map(|(person, _)| person));
        }
        Ok(Subjects::of_people(people))
    }
}

/// The urgency of a change that removes and adds at most this many members.
pub(crate) fn urgency(removed: usize, added: usize) -> Urgency {
    match removed {
        0 => Urgency::Long("group.members"),
        _ if removed.saturating_add(added) <= limits::URGENT_MEMBERS => Urgency::Urgent,
        _ => Urgency::BulkRemoval("group.members", limits::BULK_REMOVAL_GIVES_WAY),
    }
}

/// Removes a group with its grants and roles.
#[derive(Clone)]
pub struct RemoveGroup<'a>(pub &'a str);

impl Change for RemoveGroup<'_> {
    type Outcome = Group;
    const URGENCY: Urgency = Urgency::BulkRemoval("group.remove", limits::BULK_REMOVAL_GIVES_WAY);

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Group> {
        let removed = find(&mut write.db, self.0).await?;
        let Group { name: group, owner, .. } = removed.clone();
        write.warn_if_owned(&owner, format_args!("the group {group}"));
        if !write.db.clusters_approved_by(&group).await?.is_empty() {
            write.warnings.push(format!(
                "{group} approves requests, and nobody can until a group has that name again"
            ));
        }
        let members = write.remove_group(&group).await?;
        write.record(None, Event::GroupRemoved { group, members }).await.map(|()| removed)
    }
}

impl Watched for RemoveGroup<'_> {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let group = find(db, self.0).await?;
        Ok(Subjects::of_people(db.members(&group.name).await?))
    }
}

impl Write<'_> {
    /// Like [`Self::store_members`], for a group whose members the admins decide.
    pub(crate) async fn change_members(
        &mut self,
        name: &Name,
        add: (&[PersonName], Expiry),
        remove: &[PersonName],
    ) -> Result<Option<Event>> {
        let Some(group) = self.db.group(name.as_str()).await? else { return Ok(None) };
        let is_providers = group.from_provider.is_some() || group.scim_id.is_some();
        if is_providers && !(add.0.is_empty() && remove.is_empty()) {
            return Err(Error::conflict(format!("the identity provider decides who is in {name}"))
                .hint(
                    "change it there, or to stop someone at once run `keyvouch person suspend`",
                ));
        }
        let event = self.store_members(name, add, remove).await?;
        if event.is_some() {
            self.warn_if_owned(&group.owner, format_args!("the group {name}"));
        }
        Ok(event)
    }

    /// Adds members or moves their expiry, and removes others; a person in both lists is removed.
    /// Returns the audit event, or `None` if nothing changed.
    pub(crate) async fn store_members(
        &mut self,
        group: &Name,
        (add, expiry): (&[PersonName], Expiry),
        remove: &[PersonName],
    ) -> Result<Option<Event>> {
        let inside =
            BTreeMap::from_iter(self.db.members_among(group, &[add, remove].concat()).await?);
        let mut removed = BTreeSet::from_iter(remove);
        let (mut added, mut renewed) = (Vec::new(), Vec::new());
        for &person in BTreeSet::from_iter(add).difference(&removed) {
            match inside.get(person).filter(|end| end.is_none_or(|at| at > self.origin.at)) {
                None => added.push(person.clone()),
                Some(&end) if end != expiry.or(end) => renewed.push(person.clone()),
                Some(&Some(at)) if expiry == Expiry::Unchanged => {
                    self.warnings
                        .push(format!("the membership of {person} in {group} still ends at {at}"));
                }
                Some(_) => {}
            }
        }
        removed.retain(|person| inside.contains_key(person));
        let removed = Vec::from_iter(removed.into_iter().cloned());
        let staying = [&added[..], &renewed].concat();
        if staying.is_empty() && removed.is_empty() {
            return Ok(None);
        }
        let expires_at = expiry.or(None);
        self.touch_members(group, &[&staying[..], &removed].concat()).await?;
        self.db.put_members(group, &staying, expires_at, &self.origin).await?;
        self.db.delete_members(group, &removed).await?;
        Ok(Some(Event::MembersChanged {
            group: group.clone(),
            added,
            renewed,
            expires_at,
            removed,
            by: self.origin.author(),
        }))
    }

    /// Removes the group, and returns its former members.
    pub(crate) async fn remove_group(&mut self, group: &Name) -> Result<Vec<PersonName>> {
        let members = self.db.members(group).await?;
        self.touch_members(group, &members).await?;
        self.db.delete_group(group).await?;
        Ok(members)
    }

    /// Marks these people's keys for rebuilding in the list of each cluster where the group has a
    /// grant, since joining or leaving the group changes their access.
    async fn touch_members(&mut self, group: &Name, people: &[PersonName]) -> Result<()> {
        self.require_remaining_admin().await?;
        if !people.is_empty() {
            self.concerned.extend(self.db.clusters_open_to(group).await?);
        }
        self.touch_accounts_of_members(group, people).await?;
        let keys =
            Vec::from_iter(self.db.keys_of(people).await?.into_iter().map(|key| key.fingerprint));
        if !keys.is_empty() {
            for cluster in self.db.clusters_of_group(group).await? {
                self.touch_keys(&cluster, keys.clone()).await?;
            }
        }
        Ok(())
    }
}

/// Returns the stored spelling of each name. Fails if a person does not exist.
pub(crate) async fn existing(db: &mut Db, given: &[PersonName]) -> Result<Vec<PersonName>> {
    let names = Names::load(db, given).await?;
    let mut stored = Vec::new();
    for name in given {
        match names.person(name)? {
            Some(known) => stored.push(known.clone()),
            None => return Err(missing(db, Kind::Person, name.as_str()).await),
        }
    }
    Ok(stored)
}

pub(crate) async fn find(db: &mut Db, name: &str) -> Result<Group> {
    match db.group(name).await? {
        Some(found) => Ok(found),
        None => Err(missing(db, Kind::Group, name).await),
    }
}
