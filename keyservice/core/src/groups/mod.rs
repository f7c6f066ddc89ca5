//! Groups and their members. Only admins change them, since a group reaches into any cluster.

pub mod sql;

use std::collections::BTreeSet;

use keylist::{Name, PersonName};
use keyvouch_api::people::{ChangeMembers, CreateGroup, Group};
use keyvouch_api::roles::Role;
use keyvouch_api::{Listing, Paging, limits};
use serde_json::{Value, json};

use crate::auth::actor::Actor;
use crate::db::{Db, Priority};
use crate::error::{Code, Error, Result};
use crate::page::window;
use crate::people::names::Names;
use crate::service::Service;
use crate::write::{Write, giving_way, removing_in_bulk};

impl Service {
    pub async fn groups(&self, actor: &Actor, paging: Paging) -> Result<Listing<Group>> {
        actor.require_any(Role::Viewer)?;
        Ok(self.store.read().await?.groups(window(paging.limit, paging.after)?).await?)
    }

    pub async fn group(&self, actor: &Actor, name: &str) -> Result<Group> {
        actor.require_any(Role::Viewer)?;
        find(&mut self.store.read().await?, name).await
    }

    pub async fn create_group(
        &self,
        actor: &Actor,
        CreateGroup { name }: CreateGroup,
    ) -> Result<Group> {
        let mut write = self.begin_as_admin(actor).await?;
        if write.db.group(name.as_str()).await?.is_some() {
            return Err(Error::new(Code::Exists, format!("the group {name} exists"))
                .field("name")
                .hint("see `keyvouch group show`"));
        }
        write.db.insert_group(&name, &write.origin).await?;
        let group = find(&mut write.db, name.as_str()).await?;
        write.commit("group.create", None, &json!({ "group": name })).await?;
        Ok(group)
    }

    pub async fn change_members(
        &self,
        actor: &Actor,
        name: &str,
        request: ChangeMembers,
    ) -> Result<Group> {
        let attempt = |priority| self.try_to_change_members(priority, actor, name, &request);
        match request.remove.len() {
            0 => giving_way("group.members", || attempt(Priority::Ordinary)).await,
            count if count + request.add.len() <= limits::URGENT_MEMBERS => {
                attempt(Priority::Urgent).await
            }
            _ => removing_in_bulk(limits::BULK_REMOVAL_GIVES_WAY, "group.members", attempt).await,
        }
    }

    async fn try_to_change_members(
        &self,
        priority: Priority,
        actor: &Actor,
        name: &str,
        ChangeMembers { add, remove }: &ChangeMembers,
    ) -> Result<Group> {
        let mut write = self.begin_as_admin_at(priority, actor).await?;
        write.db.allow_interruption();
        let group = find(&mut write.db, name).await?.name;
        let (add, remove) =
            (existing(&mut write.db, add).await?, existing(&mut write.db, remove).await?);
        let detail = write.change_members(&group, &add, &remove).await?;
        let changed = find(&mut write.db, name).await?;
        if let Some(detail) = detail {
            write.commit("group.members", None, &detail).await?;
        }
        Ok(changed)
    }

    /// Its grants and roles go too.
    pub async fn remove_group(&self, actor: &Actor, name: &str) -> Result<()> {
        removing_in_bulk(limits::BULK_REMOVAL_GIVES_WAY, "group.remove", |priority| async move {
            let mut write = self.begin_as_admin_at(priority, actor).await?;
            write.db.allow_interruption();
            let group = find(&mut write.db, name).await?.name;
            let members = write.remove_group(&group).await?;
            write
                .commit("group.remove", None, &json!({ "group": group, "members": members }))
                .await
                .map(drop)
        })
        .await
    }
}

impl Write<'_> {
    /// Someone who is named twice ends up outside. Returns the detail of the audit record, unless
    /// nobody came or went.
    pub(crate) async fn change_members(
        &mut self,
        group: &Name,
        add: &[PersonName],
        remove: &[PersonName],
    ) -> Result<Option<Value>> {
        let inside =
            BTreeSet::from_iter(self.db.members_among(group, &[add, remove].concat()).await?);
        let (mut added, mut removed) = (BTreeSet::from_iter(add), BTreeSet::from_iter(remove));
        added.retain(|person| !inside.contains(person) && !removed.contains(person));
        removed.retain(|person| inside.contains(person));
        let [added, removed] =
            [added, removed].map(|people| Vec::from_iter(people.into_iter().cloned()));
        if added.is_empty() && removed.is_empty() {
            return Ok(None);
        }
        self.touch_members(group, &[&added[..], &removed].concat()).await?;
        self.db.insert_members(group, &added, &self.origin).await?;
        self.db.delete_members(group, &removed).await?;
        Ok(Some(json!({ "group": group, "added": added, "removed": removed })))
    }

    /// Returns who was in it.
    pub(crate) async fn remove_group(&mut self, group: &Name) -> Result<Vec<PersonName>> {
        let members = self.db.members(group).await?;
        self.touch_members(group, &members).await?;
        self.db.delete_group(group).await?;
        Ok(members)
    }

    /// Has the commit rebuild these people's keys, in just the clusters that the group is let into.
    async fn touch_members(&mut self, group: &Name, people: &[PersonName]) -> Result<()> {
        self.keep_an_admin().await?;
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

/// The people of these names, as they spell them.
async fn existing(db: &mut Db, given: &[PersonName]) -> Result<Vec<PersonName>> {
    let names = Names::load(db, given).await?;
    let unknown = |name: &PersonName| Error::not_found("person", name.as_str(), "person list");
    given.iter().map(|name| names.person(name)?.cloned().ok_or_else(|| unknown(name))).collect()
}

pub(crate) async fn find(db: &mut Db, name: &str) -> Result<Group> {
    db.group(name).await?.ok_or_else(|| Error::not_found("group", name, "group list"))
}
