//! Handing out roles to people, groups and bots. Nobody hands out more than they hold.

pub mod sql;

use keylist::Name;
use keyvouch_api::roles::{AddRole, Role, RoleBinding};
use keyvouch_api::{Listing, Paging};

use crate::auth::actor::Actor;
use crate::clusters::lookup::find_cluster;
use crate::db::{Db, Priority};
use crate::error::{Error, Result};
use crate::page::window;
use crate::service::Service;
use crate::write::Write;
use crate::{people, secret};

impl Service {
    pub async fn role_bindings(
        &self,
        actor: &Actor,
        paging: Paging,
    ) -> Result<Listing<RoleBinding>> {
        let scope = actor.scope(Role::Viewer)?;
        Ok(self
            .store
            .read()
            .await?
            .role_bindings(scope.as_deref(), window(paging.limit, paging.after)?)
            .await?)
    }

    pub async fn role_binding(&self, actor: &Actor, id: &str) -> Result<RoleBinding> {
        actor.require_any(Role::Viewer)?;
        let binding = find_binding(&mut self.store.read().await?, id).await?;
        actor.require(Role::Viewer, binding.cluster.as_ref().map(Name::as_str)).map(|()| binding)
    }

    /// Returns the binding, and whether it is new.
    pub async fn add_role(
        &self,
        actor: &Actor,
        AddRole { person, group, bot, role, cluster }: AddRole,
    ) -> Result<(RoleBinding, bool)> {
        let mut write = self.begin_handing_out(actor, role, cluster.as_ref()).await?;
        let person = people::check_holder(&mut write.db, &person, &group, &bot).await?;
        let (created_at, created_by) = (write.origin.at, write.origin.by.clone());
        let binding = RoleBinding {
            id: secret::id("b"),
            person,
            group,
            bot,
            role,
            cluster,
            created_at,
            created_by,
        };
        if let Some(same) = write.db.same_role_binding(&binding).await? {
            return Ok((same, false));
        }
        write.db.insert_role_binding(&binding, &write.origin).await?;
        write.commit("role.add", binding.cluster.as_ref(), &binding).await?;
        Ok((binding, true))
    }

    pub async fn remove_role(&self, actor: &Actor, id: &str) -> Result<()> {
        actor.require_any(Role::Operator)?;
        let mut write = self.begin_at(Priority::Urgent, actor).await?;
        let binding = find_binding(&mut write.db, id).await?;
        write.actor.require_to_hand_out(binding.role, binding.cluster.as_ref())?;
        write.keep_an_admin().await?;
        write.db.delete_role_binding(&binding.id).await?;
        write.commit("role.remove", binding.cluster.as_ref(), &binding).await.map(drop)
    }

    pub(crate) async fn begin_handing_out(
        &self,
        actor: &Actor,
        role: Role,
        cluster: Option<&Name>,
    ) -> Result<Write<'_>> {
        actor.require_to_hand_out(role, cluster)?;
        let mut write = self.begin(actor).await?;
        write.actor.require_to_hand_out(role, cluster)?;
        match cluster {
            Some(_) if role == Role::Admin => {
                return Err(Error::invalid("cluster", "an admin is one of all clusters")
                    .hint("leave it out"));
            }
            Some(cluster) => drop(
                find_cluster(&mut write.db, &write.actor, Role::Operator, cluster.as_str()).await?,
            ),
            None => {}
        }
        Ok(write)
    }
}

async fn find_binding(db: &mut Db, id: &str) -> Result<RoleBinding> {
    db.role_binding(id).await?.ok_or_else(|| Error::not_found("role with the id", id, "role list"))
}
