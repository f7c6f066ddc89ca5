//! Groups and their members. Only admins change them, since a group reaches into any cluster.

use std::collections::BTreeSet;

use serde_json::json;

use super::actor::Actor;
use super::{Error, Kind, Result, Service, window};
use crate::api::people::{ChangeMembers, CreateGroup, Group};
use crate::api::roles::Role;
use crate::api::{Listing, Paging};
use crate::store::Db;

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
            return Err(Kind::Conflict
                .because(format!("name: the group {name} exists; see `keyvouch group show`")));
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
        ChangeMembers { add, remove }: ChangeMembers,
    ) -> Result<Group> {
        let mut write = self.begin_as_admin(actor).await?;
        let group = find(&mut write.db, name).await?.name;
        let named = [&add[..], &remove].concat();
        let existing = BTreeSet::from_iter(write.db.existing_people(&named).await?);
        if let Some(unknown) = named.iter().find(|person| !existing.contains(person)) {
            return Err(Error::not_found("person", unknown.as_str(), "person list"));
        }
        write.changing(&named).await?;
        write.db.insert_members(&group, &add, &write.origin).await?;
        write.db.delete_members(&group, &remove).await?;
        let changed = find(&mut write.db, name).await?;
        write
            .commit(
                "group.members",
                None,
                &json!({ "group": group, "added": add, "removed": remove }),
            )
            .await?;
        Ok(changed)
    }

    /// Its grants and roles go too.
    pub async fn remove_group(&self, actor: &Actor, name: &str) -> Result<()> {
        let mut write = self.begin_as_admin(actor).await?;
        let group = find(&mut write.db, name).await?.name;
        let members = write.db.members(&group).await?;
        write.changing(&members).await?;
        write.db.delete_group(&group).await?;
        write
            .commit("group.remove", None, &json!({ "group": group, "members": members }))
            .await
            .map(drop)
    }
}

pub(super) async fn find(db: &mut Db, name: &str) -> Result<Group> {
    db.group(name).await?.ok_or_else(|| Error::not_found("group", name, "group list"))
}
