//! What an actor may do. Operations and the console's buttons both ask [`Actor::authorize`].

use keylist::Name;
use keyvouch_api::roles::{Role, Token};

use super::actor::Actor;
use crate::error::{Error, Result};

/// Something that needs permission. A `&str` is a cluster unless noted; `None` is all clusters.
#[derive(Debug, Clone, Copy)]
pub enum Action<'a> {
    /// Anything that affects only the actor's own credential, keys or short grants.
    SelfService,
    View(Option<&'a str>),
    /// Viewing what all clusters share, such as people and groups.
    ViewAnyCluster,
    /// Viewing the person with this name.
    ViewPerson(&'a str),
    /// A preliminary check, for a change whose cluster is unknown until its target is loaded.
    OperateAnyCluster,
    ChangeCluster(&'a str),
    ManageGrants(Option<&'a str>),
    ManageNodes(&'a str),
    ManageJoinTokens(&'a str),
    /// Getting a short grant without an on-request grant.
    AskForAnyAccount(&'a str),
    Revoke(&'a str),
    /// Giving or removing this role, through either a role binding or an API token.
    HandOut(Role, Option<&'a str>),
    /// Rotating the token with this id.
    RotateToken(&'a str),
    /// Changing the keys and sign-ins of the person of this name.
    ActFor(&'a str),
    CreateCluster,
    RemoveCluster(&'a str),
    ResumeCluster(&'a str),
    GiveJoinTokenToBot(&'a str),
    AddJoinRule(&'a str),
    /// Changing who must approve in a cluster, and giving standing access there with no approval.
    OverrideApprovals,
    /// Managing people, groups, invitations and everybody's sign-ins.
    ManagePeople,
    /// Managing bots, their issuers and trusts, and the tokens that belong to no person.
    ManageBots,
    ManageSso,
    ManageWebhooks,
    /// Using SCIM. An admin may not, so that nobody leaves an admin's token at a provider.
    Provision,
    RevokeEverywhere,
    LiftRevocation,
    ArchiveAudit,
}

impl<'a> Action<'a> {
    /// Viewing something that belongs to `cluster`, or to all clusters for `None`.
    pub fn view(cluster: &'a Option<Name>) -> Self {
        Self::View(cluster.as_ref().map(Name::as_str))
    }

    pub fn hand_out(role: Role, cluster: &'a Option<Name>) -> Self {
        Self::HandOut(role, cluster.as_ref().map(Name::as_str))
    }

    /// Removing a token needs the same role as creating it.
    pub fn end(token: &'a Token) -> Self {
        Self::hand_out(token.role.unwrap_or(Role::Admin), &token.cluster)
    }
}

impl Actor {
    /// Fails unless the actor may do this. Anything that no role allows is denied.
    pub fn authorize(&self, action: Action) -> Result<()> {
        use Action::*;
        match action {
            Provision if self.permissions.is_provisioner() => Ok(()),
            Provision => Err(Error::forbidden("SCIM needs a token of the role provisioner")
                .hint("make one with `keyvouch token create scim --role provisioner`")),
            _ if self.permissions.is_only_provisioner() => {
                Err(Error::forbidden("the role provisioner may use only /scim/v2"))
            }
            SelfService => Ok(()),
            ViewPerson(person) | ActFor(person) if self.is(person) => Ok(()),
            RotateToken(id) if self.token().is_some_and(|own| own.as_str() == id) => Ok(()),

            ViewAnyCluster | ViewPerson(_) => self.require_anywhere(Role::Viewer),
            OperateAnyCluster | RotateToken(_) => self.require_anywhere(Role::Operator),
            View(cluster) => self.require(Role::Viewer, cluster),
            ManageGrants(cluster) => self.require(Role::Operator, cluster),
            ChangeCluster(cluster)
            | ManageNodes(cluster)
            | ManageJoinTokens(cluster)
            | AskForAnyAccount(cluster)
            | Revoke(cluster) => self.require(Role::Operator, Some(cluster)),
            HandOut(Role::Provisioner, _) => self.require(Role::Admin, None),
            HandOut(role, cluster) => self.require(role.max(Role::Operator), cluster),
            RemoveCluster(cluster)
            | ResumeCluster(cluster)
            | GiveJoinTokenToBot(cluster)
            | AddJoinRule(cluster) => self.require(Role::Admin, Some(cluster)),
            ActFor(_) | CreateCluster | ManagePeople | ManageBots | ManageSso | ManageWebhooks
            | OverrideApprovals | RevokeEverywhere | LiftRevocation | ArchiveAudit => {
                self.require(Role::Admin, None)
            }
        }
    }

    pub fn may(&self, action: Action) -> bool {
        self.authorize(action).is_ok()
    }

    /// Returns the clusters that the actor may view, or `None` for all, including future ones.
    pub(crate) fn view_scope(&self) -> Result<Option<Vec<Name>>> {
        self.authorize(Action::ViewAnyCluster)?;
        let viewing = self.permissions.roles.iter().filter(|held| held.role.includes(Role::Viewer));
        Ok(viewing.map(|held| held.cluster.clone()).collect())
    }

    /// Fails unless the actor has at least `role` in `cluster`, or in all clusters for `None`.
    fn require(&self, role: Role, cluster: Option<&str>) -> Result<()> {
        let refuse = |scope: &str, hint| {
            Err(Error::forbidden(format!("this needs the role {role}{scope}")).hint(hint))
        };
        match cluster {
            _ if self.permissions.has(role, cluster) => Ok(()),
            Some(name)
                if self.permissions.banned_in.iter().any(|banned| banned.as_str() == name) =>
            {
                refuse(
                    &format!(" in cluster {name}, where you or your key are revoked"),
                    "use another key, or ask another admin",
                )
            }
            _ if role == Role::Admin => refuse("", "ask an admin"),
            Some(name) => refuse(&format!(" in cluster {name:.64}"), "ask an admin"),
            None => refuse(" in all clusters", "ask an admin"),
        }
    }

    fn require_anywhere(&self, role: Role) -> Result<()> {
        if self.permissions.roles.iter().any(|held| held.role.includes(role)) {
            return Ok(());
        }
        let cause = format!("this needs the role {role} in some cluster");
        Err(Error::forbidden(cause).hint("ask an admin"))
    }
}
