//! Who may request a short grant: an operator freely, others only within an on-request grant.

use keylist::accounts::{PersonId, Privileges};
use keylist::{Account, Options, Selector, Span, Time};
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::roles::Role;
use keyvouch_api::ssh::Ask;

use super::options;
use super::options::Use;
use crate::nodes::sql::NodeRow;
use crate::prelude::*;

const DEFAULT_TTL: Span = Span::from_secs(300);

/// An actor's roles and grants in one cluster.
pub struct Rights {
    pub cluster: Name,
    pub is_operator: bool,
    is_viewer: bool,
    login: Option<Account>,
    person_id: Option<PersonId>,
    /// When the person's access ends.
    expires_at: Option<Time>,
    /// When the actor stops being an operator.
    role_ends_at: Option<Time>,
    /// The unexpired grants, ordinary and on-request, to the actor or their groups, oldest first.
    grants: Vec<TeamGrant>,
}

/// The account, options and expiry with which an actor may log in to one node.
pub struct Authorization<'a> {
    pub account: Account,
    pub options: Option<Options>,
    pub expires_at: Time,
    pub basis: Option<&'a TeamGrant>,
    /// Set if the on-request grant is for this person's own account.
    pub person_id: Option<PersonId>,
    pub privileges: Privileges,
}

fn selects(grant: &TeamGrant, node: &NodeRow) -> bool {
    Selector::includes(&grant.nodes, &node.name, &node.labels)
}

impl Rights {
    /// Loads the actor's rights in the cluster `only`, or in every cluster where the actor has any.
    pub async fn load(db: &mut Db, actor: &Actor, only: Option<&Name>) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        let mut login = None;
        let mut person_id = None;
        let permissions = &actor.permissions;
        if let Some(sign_in) = actor.sign_in() {
            login = db.person(sign_in.person.as_str()).await?.and_then(|person| person.login);
            person_id = db.person_ids(std::slice::from_ref(&sign_in.person)).await?.pop();
        }
        let clusters = db.cluster_names().await?.into_iter();
        for cluster in clusters.filter(|name| only.is_none_or(|only| only == name)) {
            let grants = match (actor.sign_in(), permissions.bot_with_grants()) {
                _ if permissions.banned_in.contains(&cluster) => continue,
                (Some(sign_in), _) => db.team_grants_held_by(&cluster, &sign_in.person).await?,
                (None, Some(bot)) => db.team_grants_of_bot(&cluster, bot).await?,
                (None, None) => Vec::new(),
            };
            let is_operator = actor.may(Action::AskForAnyAccount(cluster.as_str()));
            let is_viewer = actor.may(Action::View(Some(cluster.as_str())));
            if is_viewer || !grants.is_empty() {
                all.push(Self {
                    role_ends_at: permissions.end_of_role(Role::Operator, Some(cluster.as_str())),
                    cluster,
                    is_operator,
                    is_viewer,
                    login: login.clone(),
                    person_id: person_id.clone(),
                    expires_at: permissions.expires_at,
                    grants,
                });
            }
        }
        if all.is_empty() && !actor.may(Action::View(None)) {
            let scope = only.map_or("any cluster".into(), |name| format!("cluster {name}"));
            let cause = format!("you have no role or grant in {scope}, or are revoked there");
            return Err(Error::forbidden(cause).hint("ask an operator for an on-request grant"));
        }
        Ok(all)
    }

    pub fn may_see(&self, node: &NodeRow) -> bool {
        self.is_viewer || self.grants.iter().any(|grant| selects(grant, node))
    }

    /// Decides whether the request is allowed on this node. `usual` is the default account.
    pub fn authorize(
        &self,
        node: &NodeRow,
        (ask, purpose): (&Ask, &Use<'_>),
        usual: Option<&Account>,
        now: Time,
    ) -> Result<Authorization<'_>> {
        let preferred =
            [ask.account.as_ref(), usual, self.login.as_ref(), ask.default_account.as_ref()];
        let preferred = preferred.into_iter().flatten().next();
        let end_after = |ttl: Span| self.expires_at.into_iter().fold(now + ttl, Time::min);
        let wants_sudo = ask.sudo == Some(true);
        if self.is_operator && !wants_sudo {
            let unnamed = || Error::invalid("account", "is missing").hint("write ACCOUNT@NODE");
            return Ok(Authorization {
                account: preferred.cloned().ok_or_else(unnamed)?,
                options: options::narrowed(None, purpose)?,
                expires_at: self
                    .role_ends_at
                    .into_iter()
                    .fold(end_after(ask.ttl.unwrap_or(DEFAULT_TTL)), Time::min),
                basis: None,
                person_id: None,
                privileges: Privileges::default(),
            });
        }

        let mut offers: Vec<_> = (self.grants.iter().filter(|grant| selects(grant, node)))
            .filter_map(|g| Some((g, g.max_ttl?, g.account.as_ref().or(self.login.as_ref())?)))
            .filter(|(grant, ..)| !wants_sudo || grant.privileges.has_sudo())
            .filter(|(.., account)| ask.account.as_ref().is_none_or(|asked| asked == *account))
            .collect();
        offers.sort_by_key(|(.., account)| Some(*account) != preferred);
        let mut refusal = None;
        for (grant, max_ttl, account) in offers {
            match check(grant, max_ttl, ask, purpose) {
                Ok(options) => {
                    let end = end_after(ask.ttl.unwrap_or(DEFAULT_TTL).min(max_ttl));
                    let expires_at = grant.expires_at.map_or(end, |at| at.min(end));
                    let account = account.clone();
                    let person_id = self.person_id.clone().filter(|_| grant.account.is_none());
                    let privileges = match purpose {
                        _ if wants_sudo => grant.privileges.clone(),
                        Use::Login | Use::Task { .. } => Privileges {
                            unix_groups: grant.privileges.unix_groups.clone(),
                            ..Privileges::default()
                        },
                        Use::Tunnel(_) | Use::Probe => Privileges::default(),
                    };
                    return Ok(Authorization {
                        account,
                        options,
                        expires_at,
                        basis: Some(grant),
                        person_id,
                        privileges,
                    });
                }
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        let account = ask.account.as_ref().map(|account| format!("{account}@")).unwrap_or_default();
        Err(refusal.unwrap_or_else(|| {
            let with = if wants_sudo { " with sudo" } else { "" };
            Error::forbidden(format!(
                "you have no on-request grant{with} for {account}{}",
                node.name
            ))
            .hint(format!("ask an operator of {} for one", self.cluster))
        }))
    }
}

/// Returns the short grant's sshd options, or fails if the on-request grant forbids the request.
fn check(grant: &TeamGrant, max_ttl: Span, ask: &Ask, to: &Use<'_>) -> Result<Option<Options>> {
    let has_reason = ask.reason.as_ref().is_some_and(|reason| !reason.as_str().trim().is_empty());
    let (field, rule) = if grant.tasks_only && !matches!(to, Use::Task { .. }) {
        ("task", "allows tasks only; add --task".into())
    } else if ask.ttl.is_some_and(|ttl| ttl > max_ttl) {
        ("ttl", format!("allows {max_ttl} at most; ask for less"))
    } else if grant.needs_reason && !has_reason {
        ("reason", "demands one; add --reason".into())
    } else {
        return options::narrowed(grant.options.as_ref(), to);
    };
    Err(Error::forbidden(format!("the on-request grant {} {rule}", grant.id)).field(field))
}
