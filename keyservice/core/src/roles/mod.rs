//! Giving roles to people, groups and bots. Nobody can give a higher role than they hold.

pub mod sql;

use keyvouch_api::roles::{AddRole, Role, RoleBinding};

use crate::access::effects::{Requesters, Subjects, Watched};
use crate::clusters::lookup::find_cluster;
use crate::grants::rules::{Expiry, outlasts};
use crate::prelude::*;
use crate::{people, secret};

impl Service {
    pub async fn role_bindings(
        &self,
        actor: &Actor,
        paging: Paging,
    ) -> Result<Listing<RoleBinding>> {
        let scope = actor.view_scope()?;
        let mut db = self.store.read().await?;
        Ok(db.role_bindings(scope.as_deref(), Window::of(paging)?).await?)
    }

    pub async fn role_binding(&self, actor: &Actor, id: &str) -> Result<RoleBinding> {
        actor.authorize(Action::ViewAnyCluster)?;
        let binding = find_binding(&mut self.store.read().await?, id).await?;
        actor.authorize(Action::view(&binding.cluster)).map(|()| binding)
    }
}

/// Adds a role. Returns the binding, and whether it is new.
impl Change for AddRole {
    type Outcome = (RoleBinding, bool);

    fn action(&self) -> Action<'_> {
        Action::hand_out(self.role, &self.cluster)
    }

    fn is_dry_run(&self) -> bool {
        self.dry_run == Some(true)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<(RoleBinding, bool)> {
        let Self { person, group, bot, role, cluster, ttl, expires_at, never_expires, .. } = self;
        let expiry = Expiry::read(ttl, expires_at, never_expires, write.origin.at)?;
        check_scope(&mut write.db, role, &cluster).await?;
        if role == Role::Provisioner && bot.is_none() {
            return Err(Error::invalid("role", "only a bot or a token can be a provisioner")
                .hint("name a bot"));
        }
        let person = people::check_holder(&mut write.db, &person, &group, &bot).await?;
        let binding = RoleBinding {
            id: secret::id("b"),
            person,
            group,
            bot,
            role,
            cluster,
            expires_at: expiry.or(None),
            owner: None,
            created_at: write.origin.at,
            created_by: write.origin.by.clone(),
        };
        match write.db.same_role_binding(&binding).await? {
            Some(over) if over.expires_at.is_some_and(|at| at <= write.origin.at) => {
                write.db.delete_role_binding(&over.id).await?;
                write
                    .record_side_effect(binding.cluster.as_ref(), Event::RoleRemoved(over))
                    .await?;
            }
            Some(same) => return Ok((write.set_role_expiry(same, expiry).await?, false)),
            None => {}
        }
        write.check_own_role_lasts(&binding)?;
        write.db.insert_role_binding(&binding, &write.origin).await?;
        let event = Event::RoleAdded { binding: binding.clone(), by: write.origin.author() };
        write.record(binding.cluster.as_ref(), event).await?;
        Ok((binding, true))
    }
}

impl Watched for AddRole {
    fn wants_effects(&self) -> bool {
        self.ttl.is_some() || self.expires_at.is_some() || self.never_expires.is_some()
    }

    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let person = people::check_holder(db, &self.person, &self.group, &self.bot).await?;
        Ok(Subjects {
            cluster: self.cluster.clone(),
            requesters: person.map_or(Requesters::All, Requesters::Only),
            ..Subjects::default()
        })
    }
}

impl Write<'_> {
    async fn set_role_expiry(&mut self, old: RoleBinding, expiry: Expiry) -> Result<RoleBinding> {
        let before = old.expires_at;
        let binding = RoleBinding { expires_at: expiry.or(before), ..old };
        if binding.expires_at != before {
            if outlasts(binding.expires_at, before) {
                self.check_own_role_lasts(&binding)?;
            }
            self.require_remaining_admin().await?;
            self.db.set_role_expiry(&binding).await?;
            self.warn_if_owned(&binding.owner, "this role");
            let event = Event::RoleExpiryChanged { before, binding: binding.clone() };
            self.record(binding.cluster.as_ref(), event).await?;
        }
        Ok(binding)
    }

    /// Otherwise anybody could undo the expiry of their own role.
    fn check_own_role_lasts(&self, binding: &RoleBinding) -> Result<()> {
        let cluster = binding.cluster.as_ref().map(Name::as_str);
        let needed = if binding.role == Role::Viewer { Role::Operator } else { binding.role };
        match self.actor.permissions.end_of_role(needed, cluster) {
            Some(end) if outlasts(binding.expires_at, Some(end)) => Err(Error::forbidden(format!(
                "your own role ends at {end}, and you cannot give one for longer"
            ))
            .field("expires_at")
            .hint("give an expiry, or ask an admin")),
            _ => Ok(()),
        }
    }
}

#[derive(Clone)]
pub struct RemoveRole<'a>(pub &'a str);

impl Change for RemoveRole<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::OperateAnyCluster
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(id) = self;

        let binding = find_binding(&mut write.db, id).await?;
        write.actor.authorize(Action::hand_out(binding.role, &binding.cluster))?;
        write.require_remaining_admin().await?;
        write.warn_if_owned(&binding.owner, "this role");
        write.db.delete_role_binding(&binding.id).await?;
        write.record(binding.cluster.as_ref(), Event::RoleRemoved(binding.clone())).await
    }
}

impl Watched for RemoveRole<'_> {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let RoleBinding { cluster, person, .. } = find_binding(db, self.0).await?;
        Ok(Subjects {
            cluster,
            requesters: person.map_or(Requesters::All, Requesters::Only),
            ..Subjects::default()
        })
    }
}

async fn find_binding(db: &mut Db, id: &str) -> Result<RoleBinding> {
    db.role_binding(id).await?.ok_or_else(|| Error::not_found("role with the id", id, "role list"))
}

/// Checks that the cluster, if given, exists, and that the role can be limited to one cluster.
pub(crate) async fn check_scope(db: &mut Db, role: Role, cluster: &Option<Name>) -> Result<()> {
    match cluster {
        Some(_) if role == Role::Admin => {
            Err(Error::invalid("cluster", "an admin is one of all clusters").hint("leave it out"))
        }
        Some(_) if role == Role::Provisioner => {
            Err(Error::invalid("cluster", "people and groups belong to no cluster")
                .hint("leave it out"))
        }
        Some(cluster) => find_cluster(db, cluster.as_str()).await.map(drop),
        None => Ok(()),
    }
}
