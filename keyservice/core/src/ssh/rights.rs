//! Who may request a short grant: an operator for any account, others only within an on-request grant.
//! Either may need an approval first.

use keylist::accounts::{PersonId, Privileges};
use keylist::{Account, Options, Selector, Span, Time};
use keyvouch_api::approvals::{AccessRequest, CreateRequest, RequestState};
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::roles::Role;
use keyvouch_api::ssh::Ask;

use super::options;
use super::options::Use;
use crate::approvals::filing::{Offer, open_requests_of};
use crate::approvals::rule::ApprovalRule;
use crate::nodes::census::{Census, Detail};
use crate::nodes::sql::NodeRow;
use crate::prelude::*;

const DEFAULT_TTL: Span = Span::from_secs(300);
pub(super) const LONGEST_TTL: Span = Span::from_secs(86_400);

/// An actor's roles and grants in one cluster.
pub struct Rights {
    pub cluster: Name,
    is_operator: bool,
    /// Set if the cluster holds its operators to approval.
    rule: Option<ApprovalRule>,
    is_viewer: bool,
    login: Option<Account>,
    person_id: Option<PersonId>,
    /// When the person's access ends.
    expires_at: Option<Time>,
    /// When the actor stops being an operator.
    role_ends_at: Option<Time>,
    /// The unexpired grants, ordinary and on-request, to the actor or their groups, oldest first.
    grants: Vec<TeamGrant>,
    /// The actor's open requests. Only [`Self::with_requests`] loads them.
    requests: Vec<AccessRequest>,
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
    /// The request that allows it, and when its connections must end.
    pub approval: Option<(&'a AccessRequest, Time)>,
}

pub enum Verdict<'a> {
    Allowed(Authorization<'a>),
    NeedsApproval(Account, Offer),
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
        let clusters = match only {
            Some(name) => Vec::from_iter(db.cluster(name.as_str()).await?),
            None => db.all_clusters().await?,
        };
        for ClusterRow { name: cluster, approvers, approvals, .. } in clusters {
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
                    rule: ApprovalRule::stored(&approvers, approvals),
                    requests: Vec::new(),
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

    pub async fn with_requests(mut self, db: &mut Db, actor: &Actor) -> Result<Self> {
        if self.rule.is_some() || self.grants.iter().any(|grant| grant.approvals.is_some()) {
            self.requests = open_requests_of(db, actor, &self.cluster).await?;
        }
        Ok(self)
    }

    pub fn requests_for<'a>(
        &'a self,
        node: &NodeRow,
        account: &Account,
        state: RequestState,
    ) -> impl Iterator<Item = &'a AccessRequest> {
        self.requests.iter().filter(move |request| {
            (request.state, request.account.as_ref()) == (state, Some(account))
                && Selector::includes(&request.nodes, &node.name, &node.labels)
        })
    }

    pub fn may_see(&self, node: &NodeRow) -> bool {
        self.is_viewer || self.grants.iter().any(|grant| selects(grant, node))
    }

    /// The selectors by which [`Self::may_see`] goes.
    pub fn selectors(&self) -> impl Iterator<Item = &keylist::Selector> {
        self.grants.iter().filter_map(|grant| grant.nodes.as_ref())
    }

    /// Whether the actor may give a short grant to anybody's key.
    pub fn is_free_operator(&self) -> bool {
        self.is_operator && self.rule.is_none()
    }

    /// The on-request grants for `account` or for any, each with its `max_ttl` and its account.
    fn on_request(
        &self,
        account: Option<&Account>,
        sudo: bool,
    ) -> impl Iterator<Item = (&TeamGrant, Span, &Account)> {
        (self.grants.iter())
            .filter_map(|g| Some((g, g.max_ttl?, g.account.as_ref().or(self.login.as_ref())?)))
            .filter(move |(grant, _, own)| {
                (!sudo || grant.privileges.has_sudo()) && account.is_none_or(|asked| asked == *own)
            })
    }

    fn offer_of_role(&self, sudo: bool) -> Option<Offer> {
        let rule = self.rule.clone().filter(|_| self.is_operator && !sudo)?;
        Some(Offer { grant: None, nodes: None, max_ttl: LONGEST_TTL, rule })
    }

    /// What lets the actor file this request: the grant that reaches most of its nodes, or else the role.
    pub async fn offer_for(&self, db: &mut Db, request: &CreateRequest) -> Result<Offer> {
        let CreateRequest { account, nodes, ttl, .. } = request;
        let sudo = request.sudo == Some(true);
        let grants = self
            .on_request(Some(account), sudo)
            .filter_map(|(grant, max_ttl, _)| offer(grant, max_ttl));
        let offers = Vec::from_iter(grants.chain(self.offer_of_role(sudo)));
        let selectors =
            Vec::from_iter(offers.iter().filter_map(|offer| offer.nodes.as_ref()).chain(nodes));
        let census = Census::take(db, &self.cluster, &selectors, Detail::Labels).await?;
        let reach = |offer: &Offer| -> u64 {
            census
                .matching(nodes.as_ref())
                .filter(|class| class.matches(offer.nodes.as_ref()))
                .map(|class| class.count)
                .sum()
        };
        let may_overlap = |offer: &Offer| {
            offer.nodes.iter().zip(nodes).all(|(own, asked)| own.may_overlap(asked))
        };
        let rank = |offer: &Offer| {
            (
                reach(offer) > 0,
                ttl.is_none_or(|ttl| ttl <= offer.max_ttl),
                offer.grant.is_some(),
                reach(offer),
            )
        };
        match offers.into_iter().filter(may_overlap).rev().max_by_key(rank) {
            Some(offer) if nodes.is_some() && reach(&offer) == 0 => {
                Err(Error::invalid("nodes", "it matches no node that you may ask for")
                    .hint("see `keyvouch hosts`"))
            }
            Some(offer) => Ok(offer),
            None if self.is_free_operator() && !sudo
                || self
                    .on_request(Some(account), sudo)
                    .any(|(grant, ..)| grant.approvals.is_none()) =>
            {
                Err(Error::conflict(format!("you need no approval for {account}"))
                    .hint("run `keyvouch ssh`"))
            }
            None => Err(self.no_grant(&format!("{account} on those nodes"), sudo)),
        }
    }

    fn no_grant(&self, target: &str, sudo: bool) -> Error {
        let with = if sudo { " with sudo" } else { "" };
        Error::forbidden(format!("you have no on-request grant{with} for {target}"))
            .hint(format!("ask an operator of {} for one", self.cluster))
    }

    /// Decides whether the request is allowed on this node. `usual` is the default account.
    pub fn authorize(
        &self,
        node: &NodeRow,
        (ask, purpose): (&Ask, &Use<'_>),
        usual: Option<&Account>,
        now: Time,
    ) -> Result<Verdict<'_>> {
        let preferred = ask.preferred_account(usual, self.login.as_ref());
        let unnamed = || Error::invalid("account", "is missing").hint("write ACCOUNT@NODE");
        let wants_sudo = ask.sudo == Some(true);
        let approval = |basis: Option<&Name>, account: &Account| {
            let covers = |request: &&AccessRequest| {
                request.grant.as_ref() == basis && (request.sudo || !wants_sudo)
            };
            self.requests_for(node, account, RequestState::Approved)
                .filter(covers)
                .max_by_key(|request| request.expires_at)
        };
        let allow = |account: &Account, basis, options, request| {
            Verdict::Allowed(self.authorization(
                account,
                basis,
                options,
                request,
                (ask, purpose),
                now,
            ))
        };
        if self.is_free_operator() && !wants_sudo {
            return Ok(allow(
                preferred.ok_or_else(unnamed)?,
                None,
                options::narrowed(None, purpose)?,
                None,
            ));
        }

        let offers = self.on_request(ask.account.as_ref(), wants_sudo);
        let mut offers = Vec::from_iter(offers.filter(|(grant, ..)| selects(grant, node)));
        offers.sort_by_key(|(grant, _, account)| {
            (Some(*account) != preferred, grant.approvals.is_some())
        });
        let mut refusal = None;
        let mut unapproved = None;
        for (grant, max_ttl, account) in offers {
            match (check(grant, max_ttl, ask, purpose), offer(grant, max_ttl)) {
                (Err(error), _) => refusal = refusal.or(Some(error)),
                (Ok(options), None) => return Ok(allow(account, Some(grant), options, None)),
                (Ok(options), Some(offer)) => match approval(Some(&grant.id), account) {
                    None => {
                        unapproved =
                            unapproved.or(Some(Verdict::NeedsApproval(account.clone(), offer)))
                    }
                    request => return Ok(allow(account, Some(grant), options, request)),
                },
            }
        }
        if let Some((offer, account)) = self.offer_of_role(wants_sudo).zip(preferred) {
            match approval(None, account) {
                None => {
                    unapproved = unapproved.or(Some(Verdict::NeedsApproval(account.clone(), offer)))
                }
                request => {
                    return Ok(allow(account, None, options::narrowed(None, purpose)?, request));
                }
            }
        }
        let account = ask.account.as_ref().map(|account| format!("{account}@")).unwrap_or_default();
        unapproved.ok_or_else(|| match refusal {
            Some(error) => error,
            None if self.offer_of_role(wants_sudo).is_some() => unnamed(),
            None => self.no_grant(&format!("{account}{}", node.name), wants_sudo),
        })
    }

    /// What an on-request grant gives, or else the role.
    fn authorization<'a>(
        &self,
        account: &Account,
        basis: Option<&'a TeamGrant>,
        options: Option<Options>,
        request: Option<&'a AccessRequest>,
        (ask, purpose): (&Ask, &Use<'_>),
        now: Time,
    ) -> Authorization<'a> {
        let ends = [self.expires_at, basis.map_or(self.role_ends_at, |grant| grant.expires_at)];
        let at_the_latest = |end: Time| ends.into_iter().flatten().fold(end, Time::min);
        let approval = request.map(|request| (request, at_the_latest(request.expires_at)));
        let expires_at = match approval {
            Some((_, end)) => ask.ttl.map_or(end, |ttl| end.min(now + ttl)),
            None => {
                let ttl = basis
                    .and_then(|grant| grant.max_ttl)
                    .into_iter()
                    .fold(ask.ttl.unwrap_or(DEFAULT_TTL), Span::min);
                at_the_latest(now + ttl)
            }
        };
        let privileges = match (basis, purpose) {
            (Some(grant), _) if ask.sudo == Some(true) => grant.privileges.clone(),
            (Some(grant), Use::Login | Use::Task { .. }) => Privileges {
                unix_groups: grant.privileges.unix_groups.clone(),
                ..Privileges::default()
            },
            _ => Privileges::default(),
        };
        let person_id =
            self.person_id.clone().filter(|_| basis.is_some_and(|grant| grant.account.is_none()));
        Authorization {
            account: account.clone(),
            options,
            expires_at,
            basis,
            person_id,
            privileges,
            approval,
        }
    }
}

/// `None` if the grant needs no approval.
fn offer(grant: &TeamGrant, max_ttl: Span) -> Option<Offer> {
    let rule = ApprovalRule::stored(&grant.approvers, grant.approvals)?;
    Some(Offer {
        grant: Some(grant.id.clone()),
        nodes: grant.nodes.clone(),
        max_ttl: max_ttl.min(LONGEST_TTL),
        rule,
    })
}

/// Returns the short grant's sshd options, or fails if the on-request grant forbids the request.
fn check(grant: &TeamGrant, max_ttl: Span, ask: &Ask, to: &Use<'_>) -> Result<Option<Options>> {
    // A request for approval has a reason of its own.
    let has_reason = grant.approvals.is_some()
        || ask.reason.as_ref().is_some_and(|reason| !reason.as_str().trim().is_empty());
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
