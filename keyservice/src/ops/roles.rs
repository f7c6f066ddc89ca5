//! Handing out roles: to people and groups, and as API tokens. Nobody hands out more than they hold.

use keylist::{Digest, Name};

use super::actor::Actor;
use super::terms::lifetime;
use super::write::Write;
use super::{Error, Result, Service, find_cluster, people, window};
use crate::api::roles::{AddRole, CreateToken, NewToken, Role, RoleBinding, Token};
use crate::api::{Listing, Paging};
use crate::secret;
use crate::store::Db;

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
        AddRole { person, group, role, cluster }: AddRole,
    ) -> Result<(RoleBinding, bool)> {
        let mut write = self.begin_handing_out(actor, role, cluster.as_ref()).await?;
        people::check_holder(&mut write.db, &person, &group).await?;
        let (created_at, created_by) = (write.origin.at, write.origin.by.clone());
        let binding = RoleBinding {
            id: secret::id("b"),
            person,
            group,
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
        let mut write = self.begin(actor).await?;
        let binding = find_binding(&mut write.db, id).await?;
        write.actor.require_to_hand_out(binding.role, binding.cluster.as_ref())?;
        write.keep_an_admin().await?;
        write.db.delete_role_binding(&binding.id).await?;
        write.commit("role.remove", binding.cluster.as_ref(), &binding).await.map(drop)
    }

    pub async fn tokens(&self, actor: &Actor, paging: Paging) -> Result<Listing<Token>> {
        let scope = actor.scope(Role::Viewer)?;
        Ok(self
            .store
            .read()
            .await?
            .tokens(scope.as_deref(), window(paging.limit, paging.after)?)
            .await?)
    }

    pub async fn token(&self, actor: &Actor, id: &str) -> Result<Token> {
        actor.require_any(Role::Viewer)?;
        let token = find_token(&mut self.store.read().await?, id).await?;
        actor.require(Role::Viewer, token.cluster.as_ref().map(Name::as_str)).map(|()| token)
    }

    pub async fn create_token(
        &self,
        actor: &Actor,
        CreateToken { name, role, cluster, ttl }: CreateToken,
    ) -> Result<NewToken> {
        let mut write = self.begin_handing_out(actor, role, cluster.as_ref()).await?;
        let asked =
            ttl.map(|ttl| lifetime("ttl", ttl)).transpose()?.map(|ttl| write.origin.at + ttl);
        // A token cannot renew itself by making another. A person's role has no such end.
        let own = write
            .actor
            .credential
            .iter()
            .filter(|own| own.sign_in.is_none())
            .find_map(|own| own.expires_at);
        let new =
            write.issue_token(name, role, cluster, asked.into_iter().chain(own).min()).await?;
        write.commit("token.create", new.details.cluster.as_ref(), &new.details).await?;
        Ok(new)
    }

    pub async fn remove_token(&self, actor: &Actor, id: &str) -> Result<()> {
        actor.require_any(Role::Operator)?;
        let mut write = self.begin(actor).await?;
        let token = find_token(&mut write.db, id).await?;
        write.actor.require_to_hand_out(token.role, token.cluster.as_ref())?;
        write.keep_an_admin().await?;
        write.db.delete_token(&token.id).await?;
        write.commit("token.remove", token.cluster.as_ref(), &token).await.map(drop)
    }

    async fn begin_handing_out(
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
                return Err(Error::invalid(
                    "cluster",
                    "an admin is one of all clusters; leave it out",
                ));
            }
            Some(cluster) => drop(
                find_cluster(&mut write.db, &write.actor, Role::Operator, cluster.as_str()).await?,
            ),
            None => {}
        }
        Ok(write)
    }
}

impl Write<'_> {
    pub(super) async fn issue_token(
        &mut self,
        name: Name,
        role: Role,
        cluster: Option<Name>,
        expires_at: Option<keylist::Time>,
    ) -> Result<NewToken> {
        let (created_at, created_by) = (self.origin.at, self.origin.by.clone());
        let details =
            Token { id: secret::id("t"), name, role, cluster, expires_at, created_at, created_by };
        let token = secret::token("kva");
        self.db.insert_token(&details, Digest::of(&token), &self.origin).await?;
        Ok(NewToken { details, token })
    }
}

async fn find_binding(db: &mut Db, id: &str) -> Result<RoleBinding> {
    db.role_binding(id).await?.ok_or_else(|| Error::not_found("role with the id", id, "role list"))
}

async fn find_token(db: &mut Db, id: &str) -> Result<Token> {
    db.token(id).await?.ok_or_else(|| Error::not_found("token with the id", id, "token list"))
}
